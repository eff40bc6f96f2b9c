/* One instruction set's table. Meson compiles this file once per set, defining TABLE,
 * ISA_NAME and ISA_HEADER; the tiles are included so that they stay private to each copy. */
#include "vector.h"

#include "bits.c"
#include "boxes.c"
#include "cells.c"
#include "columns.c"
#include "cuts.c"
#include "rows.c"
#include "ratios.c"
#include "gaps.c"
#include "direct.c"
#include "matrices.c"
#include "order.c"
#include "products.c"
#include "factors.c"
#include "forces.c"
#include "screen.c"
#include "axes.c"
#include "sketch.c"
#include "sparse.c"
#include "stored.c"
#include "unequal.c"
#include "vicinity.c"

#include "centres.c"

#include "nearest.c"
#include "bundles.c"

const Tiles TABLE = {
    .name = ISA_NAME,
    .tile_rows = TILE_ROWS,
    .panel_width = TILE_VECTORS * LANES32,
    .code_limit = CODE_LIMIT,
    .code_bias = CODE_BIAS,
    .sums_runs = SUMS_RUNS,
    .largest_magnitude = largest_magnitude,
    .row_keys = row_keys,
    .matching_keys = matching_keys,
    .ratio_keys = ratio_keys,
    .decode_row = decode_row,
    .gap_keys = gap_keys,
    .pack_panels = pack_panels,
    .direct_keys = direct_keys,
    .direct_sweep = direct_sweep,
    .store_distances = store_distances,
    .centre_points = centre_points,
    .fill_rows = fill_rows,
    .quantise = quantise,
    .screen_sweep = screen_sweep,
    .screen_uppers = screen_uppers,
    .product_sweep = product_sweep,
    .product_uppers = product_uppers,
    .screen_rows = screen_rows,
    .list_pairs = list_pairs,
    .refine_sweep = refine_sweep,
    .shorten = shorten,
    .project_codes = project_codes,
    .sift_sketches = sift_sketches,
    .count_bit_pairs = count_bit_pairs,
    .sift_bit_rows = sift_bit_rows,
    .slice_bits = slice_bits,
    .sift_slices = sift_slices,
    .count_slices = count_slices,
    .unequal_keys = unequal_keys,
    .mix_row = mix_row,
    .code_slot = code_slot,
    .make_tables = make_tables,
    .squared_gap = squared_gap,
    .scan_panels = scan_panels,
    .pack_gaps = pack_gaps,
    .list_gaps = list_gaps,
    .refine_rows = refine_rows,
    .scan_leaf = scan_leaf,
    .column_range = column_range,
    .mark_left = mark_left,
    .partition = partition,
    .touch_box = touch_box,
    .enclose_box = enclose_box,
    .touch_plane = touch_plane,
    .take_sides = take_sides,
    .gather_near = gather_near,
    .sift_near = sift_near,
    .list_marked = list_marked,
    .apply_cuts = apply_cuts,
    .gather_bundle = gather_bundle,
    .weigh_bundle = weigh_bundle,
    .has_slack = has_slack,
    .spend_slack = spend_slack,
    .renew_slack = renew_slack,
    .compare_centres = compare_centres,
    .rank_centres = rank_centres,
    .sum_savings = sum_savings,
    .label_leaf = label_leaf,
    .add_row = add_row,
    .nearest_keys = nearest_keys,
    .code_centres = code_centres,
    .list_nearest = list_nearest,
    .add_moves = add_moves,
    .multiply = multiply,
    .divide = divide,
    .multiply_symmetric = multiply_symmetric,
    .multiply_sparse = multiply_sparse,
    .spread_terms = spread_terms,
    .gather_terms = gather_terms,
    .sift_overlaps = sift_overlaps,
    .centre_rows = centre_rows,
    .apply_contrast = apply_contrast,
    .descend = descend,
    .sum_logs = sum_logs,
    .divide_sparse = divide_sparse,
    .attract = attract,
    .repel = repel,
    .repel_sampled = repel_sampled,
    .kth_smallest = kth_smallest,
    .keep_within = keep_within,
    .sort_short = sort_short,
    .sort_ids = sort_ids,
};
