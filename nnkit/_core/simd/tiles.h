/* The table of register tiles. There is one table per instruction set.
 *
 * A tile does a fixed piece of arithmetic on buffers that its caller owns. It allocates
 * nothing and knows nothing of threads.
 */
#ifndef NNKIT_TILES_H
#define NNKIT_TILES_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* Spare elements after a buffer marked "padded": whole vectors pass its end. */
    VECTOR_PAD = 16,
    /* The largest `tile_rows` and `panel_width` of any table. */
    MAX_TILE_ROWS = 6,
    MAX_PANEL_WIDTH = 64,
    /* Rows that products take together. Every `tile_rows` divides it. */
    BLOCK_ROWS = 60,
    /* A scan hands back after this many survivors, so that its bounds can tighten. */
    SURVIVOR_BATCH = 32,
    MAX_SURVIVORS = SURVIVOR_BATCH + MAX_TILE_ROWS * MAX_PANEL_WIDTH,
    /* Lists up to this long are ordered by counting ranks, which has no branches. */
    SHORT_LIST = 32,
    SHORT_IDS = 256,
    /* Queries that walk a tree together. A set of them is a 32-bit mask. */
    PACKET = 32,
    /* k-means takes short centres in runs of this length, and long points in bundles of this. */
    CENTRE_RUN = 4,
    BUNDLE = 16,
    PRIME_GROUPS = MAX_PANEL_WIDTH,
    /* Slots in one `scan_leaf`, at most. */
    LEAF_RUN = 128,
    /* Codes that are stored by row are padded to a multiple of this many columns. */
    ROW_ALIGNMENT = 64,
    /* Groups of codes whose products are summed in 16 bits, where a table `sums_runs`. */
    RUN_GROUPS = 16,
    /* Coordinates in a short row, at most. */
    MAX_SHORT_WIDTH = 128,
};

/* What is summed over columns. The sum, a "key", rises with the reported distance.
 * PRODUCT is the dot product, which only `direct_keys` takes. MINUS_PRODUCT is its negative, which
 * rows.c and direct.c take. Both need float64 tiles. No tile takes UNTILED. */
typedef enum {
    SUM_SQUARES, SUM_ABSOLUTE, MAX_ABSOLUTE, MINKOWSKI, PRODUCT, MINUS_PRODUCT, UNTILED
} NormKind;

/* The metrics that follow from counts of bits. metric/counts.pxd defines them. */
typedef enum {
    UNCOUNTED, HAMMING, JACCARD, DICE, SOKAL_SNEATH, ROGERS_TANIMOTO, RUSSELL_RAO, YULE
} BitMetric;

/* The UNTILED keys that ratios.c knows. */
typedef enum { NO_RATIO, CANBERRA, BRAY_CURTIS, JENSEN_SHANNON } Ratio;

/* The UNTILED keys that skip gaps, which gaps.c knows. */
typedef enum { NO_GAPS, NAN_SQUARES, GOWER } Gaps;

/* A column's term under GOWER is min(|difference| * factor, weight). */
typedef struct {
    double factor, weight;
    float factor32, weight32;
} GapScale;

typedef struct {
    NormKind kind;
    Ratio ratio;
    void *callback; /* the Python object that measures, if the metric is the user's own */
    double p;
    Gaps gaps;
    const GapScale *scales; /* of each column, under GOWER */
    BitMetric counted;
    ptrdiff_t n_bits; /* in a row, if it is counted */
    /* NULL, or the length of a periodic box along each column, with infinity where it is open.
     * Points are then float64, from 0 to that length. `row_keys` knows of no box. */
    const double *periods;
} Norm;

/* n points of d coordinates, float32 if `single` and float64 if not. Steps count elements. */
typedef struct {
    void *data;
    ptrdiff_t n, d, row_step, column_step;
    int single;
} Matrix;

typedef enum { FLOAT64, FLOAT32, FLOAT16, UINT8, INT8 } ValueType;

/* Contiguous rows of `width` values, which stand for points. With `terms`, a row stands for its
 * direction in float64: row / terms[0] * terms[1], and then whether terms[0] is 0. Any terms[2] and
 * terms[3] are first subtracted from the row. With `factors`, it stands for row * factors in
 * float64. With neither, a row narrower than float32 stands for the same values in float32. */
typedef struct {
    Matrix points; /* their shape and precision; `data` is NULL unless they are the rows */
    const void *values;
    const double *terms;   /* `n_terms` for each row, or NULL */
    const double *factors; /* one for each column, or NULL */
    ptrdiff_t width, row_bytes, n_terms;
    ValueType type;
} StoredRows;

/* Compressed sparse rows. */
typedef struct {
    const int64_t *offsets;
    const int32_t *columns;
    const void *values;
} SparseRows;

/* A column that some sparse queries use: their values there, and the postings left to visit. */
enum { TERM_LANES = 8 };
typedef struct {
    double weights[TERM_LANES];
    int64_t next, end;
} Term;

/* What a column adds to the key of two sparse rows; sparse/summands.pxd defines each. A row's size
 * is its key to a row of zeros or, for the product, its squared length. */
typedef enum {
    NO_SUMMAND, SQUARED_GAP, ABSOLUTE_GAP, RELATIVE_GAP, ANY_GAP, NEGATED_PRODUCT
} Summand;

/* For each query: its size, and the line that a key must not pass, against the pair's sizes. */
typedef struct {
    double sizes[TERM_LANES], slopes[TERM_LANES], limits[TERM_LANES];
} Sieve;

/* Points are quantised as (x - centre) * unit. `floor` is added to every error. */
typedef struct {
    const double *centre;
    double unit, floor;
} Frame;

/* Quantised points. Each run of `width` points holds `n_groups` groups of four columns,
 * with the points side by side within a group. */
typedef struct {
    uint8_t *bytes;
    float *scale, *square, *error;
    int32_t *start; /* cancels the bias that is added to the other side's codes */
    ptrdiff_t n_groups, width;
    int limit, bias;
    /* As `start`, for each half of each run of groups, in 16 bits, and side by side as groups are.
     * Sweeps need them on both sides if the table `sums_runs`. Otherwise they may be NULL. */
    int32_t *run_starts;
} Codes;

/* Nearly orthonormal axes, in 16-bit integers that count `step`. They are in panels as codes are,
 * with two columns to a group, and are followed by zeros up to a multiple of MAX_PANEL_WIDTH. */
typedef struct {
    const int16_t *words;
    ptrdiff_t n_groups, width; /* of a short row: one more than the axes */
    double step;
    double skew; /* bounds the norm of their Gram matrix less the identity */
    double usual_tail; /* is subtracted from every tail */
} Projection;

typedef struct {
    double estimate;
    int64_t point;
    int row;
} Survivor;

/* The 16-bit codes of n centres, in panels: for each pair of columns, the centres side by side.
 * Each centre has a length, and two bounds on its square. All are padded to whole vectors. */
typedef struct {
    Frame frame;
    int32_t *pairs;
    float *lengths, *lows, *highs;
    ptrdiff_t n;
} WordCodes;

/* Room for a tile of rows, which begins as zeros; for the codes of NEAREST_ROWS and another tile;
 * and for their bounds to each centre. Columns are padded to a multiple of twice VECTOR_PAD. */
enum { NEAREST_ROWS = 30 };
typedef struct {
    float *values;
    int32_t *words;
    float *lowers;
} WordScratch;

/* One tile of queries passing over the points from `next`, a panel's first, to `stop`. */
typedef struct {
    ptrdiff_t next, stop;
    int n_rows, n_survivors;
    const uint64_t *allowed; /* a bit per point, and zeros after the last */
    Survivor survivors[MAX_SURVIVORS];
} Sweep;

/* Points across lanes, which k-means labels together. Each has the terms of its code, and an upper
 * bound on the distance to its nearest centre. */
typedef struct {
    float scale[BUNDLE], square[BUNDLE], error[BUNDLE], uppers[BUNDLE];
    int32_t labels[BUNDLE];
    int32_t *codes; /* a panel of `n_groups` groups, padded by VECTOR_PAD more */
    ptrdiff_t n_groups;
} Bundle;

/* A centre, and a bit for each lane of a bundle to which it may be the nearest. */
typedef struct {
    int32_t centre;
    uint32_t lanes;
} Contender;

/* Queries across lanes, each with the keys that matter to it. */
typedef struct {
    double bounds[PACKET], inner[PACKET];
    double *columns; /* d rows of PACKET */
    ptrdiff_t d;
    NormKind kind;
    double l2_share; /* a Minkowski distance is at least this share of the Euclidean one */
    const double *periods; /* as in a Norm */
} Packet;

/* The frame of a box, in which a point x is (x - centre) * unit, taking its nearest image if the
 * box's reach `crosses` a face of a periodic one. If it `wraps`, so do gaps within the frame. */
enum { NEAR_COLUMNS = 4 };
typedef struct {
    NormKind kind;
    int crosses, wraps;
    ptrdiff_t d, step; /* between float32 columns, which are padded by 64 */
    double centre[NEAR_COLUMNS], periods[NEAR_COLUMNS], unit;
    double halves[NEAR_COLUMNS], outer, inner; /* its half sides and two keys, in the frame */
} Vicinity;

/* Queries on each side of a plane. Those that are `far` from it mind which side comes first. */
typedef struct {
    uint32_t right, far;
} Sides;

/* A point's side of each of SKETCH_BITS planes through the centre, and its distance from there.
 * It fills one cache line. Planes are padded to whole panels. */
enum { SKETCH_BITS = 480, SKETCH_PLANES = 512 };
typedef struct {
    uint32_t bits[SKETCH_BITS / 32];
    float length;
} Sketch;

enum {
    SLICE_POINTS = 512, /* in a panel of packed rows. A slice has a bit for each. */
    SLICE_GROUP = 16,   /* columns that are added at once */
    MAX_SLICED_WORDS = 256,
    SLOPE_BITS = 24,
    /* Slopes from 0 to a half are rounded down to this many bits, to be sliced. */
    LEVEL_BITS = 5,
    N_SLOPES = (1 << LEVEL_BITS) / 2 + 1,
    START_PLANES = 15 + LEVEL_BITS,
};

/* A packed query with `count` bits set, and the line that a point must reach to be within `limit`:
 * common bits >= slope * the point's bits + least. Those two have SLOPE_BITS binary places. */
typedef struct {
    const uint64_t *words;
    const uint32_t *columns; /* the byte offsets of its bits' slices, padded to whole groups */
    int64_t count, slope, least;
    double limit;
} BitQuery;

/* Packed rows, with a slice for each column and then a slice of zeros, for padding. */
typedef struct {
    void *columns;
    void *starts; /* START_PLANES slices for each of N_SLOPES */
    int32_t counts[SLICE_POINTS], fewest, most; /* of the bits set in a row */
} BitPanel;

/* An inverted file keeps a few bits of each residual's coordinates, in panels. A panel is a
 * `PanelHead` and then each plane of bits: for every eight coordinates, a byte for each slot. */
enum { PANEL_SLOTS = 16, MIX_ALIGNMENT = 32, MAX_VISITORS = 4, MAX_PLANES = 3 };
typedef struct {
    float scale[PANEL_SLOTS], square[PANEL_SLOTS];
    uint32_t row[PANEL_SLOTS];
} PanelHead;

/* A query at one cell. Its estimates leave out its squared distance to the centre. */
typedef struct {
    const uint8_t *tables;
    float factor, bound;
} Visitor;

/* What comes before the d bytes that are a row's finer codes. */
typedef struct {
    float scale, square;
} RowHead;

/* A tree's inner node, for a block of points whose values are ranks, stored by column. */
enum { CUT_BLOCK = 256 };
typedef struct {
    uint32_t place; /* of its column in the block */
    int16_t rank;   /* greater ones go right */
    int16_t first_leaf, n_left_leaves;
} Cut;

typedef enum { LOG_COSH, GAUSSIAN, CUBE } Contrast;

/* Points that are pushed at once in t-SNE. In UMAP, each of SAMPLE_GROUP points is pushed by
 * N_SAMPLES others, which are SAMPLE_STRIDE apart so that no two of the group share one. */
enum { BODY_GROUP = 32, SAMPLE_GROUP = 16, N_SAMPLES = 32, SAMPLE_STRIDE = SAMPLE_GROUP + 1 };

/* In a map, similarity is 1 / (1 + a r^2b). */
typedef struct {
    float a, b;
} Curve;

/* Some points of a map, taken as one. */
typedef struct {
    float place[3], mass;
} Body;

/* How `store_distances` writes a key: at which precision, and whether as its root. */
typedef struct {
    int single, root;
    double low, high; /* keys outside this range need a second look */
} Finish;

/* How matrices.c gets a key from two centred points. Only MAXIMA is for Manhattan's, in float32. */
typedef enum { PRODUCTS, DIFFERENCES, MAXIMA } Pairing;

/* Columns are summed in runs, and runs in slabs, which keeps the chain of roundings short. */
enum { SUM_RUN = 32, SUM_SLAB = 512 };

/* A key is multiplied by `factor`. It is then accurate from `least` plus a `share` of the points'
 * sizes, and is stored as its `root` or else as `most` at most. Only MAXIMA uses the frame's unit. */
typedef struct {
    Pairing pairing;
    int single, root;
    ptrdiff_t d;
    Frame frame;
    double factor, least, share, most;
} Recipe;

/* Points in a recipe's frame and precision. A size is a squared length or, for MAXIMA, a sum. */
typedef struct {
    void *values, *sizes;
} Centred;

typedef struct {
    const char *name;
    int tile_rows;   /* queries in a tile */
    int panel_width; /* points in a panel of codes or float32; half as many in float64 */
    int code_limit;  /* the largest code that the dot product takes without saturating */
    int code_bias;   /* what it needs added to the other side's codes */
    int sums_runs;   /* whether sweeps need codes with `run_starts` */

    /* rows.c */
    /* NaN if any value is NaN. */
    double (*largest_magnitude)(const void *values, ptrdiff_t n, int single);
    /* Canonical keys from one query to listed points. Rows are contiguous; not MINKOWSKI. */
    void (*row_keys)(NormKind kind, const Matrix *queries, ptrdiff_t query,
                     const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys);
    /* The same from each of a's rows to the matching row of b. Either may have a row step of 0. */
    void (*matching_keys)(NormKind kind, const Matrix *a, const Matrix *b, double *keys);

    /* ratios.c: the same for a `ratio`. `direct_sweep` has float32 lower bounds on these. */
    void (*ratio_keys)(const Norm *norm, const Matrix *queries, ptrdiff_t query,
                       const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys);

    /* gaps.c: canonical keys over shared columns. `direct_keys` gives the same bits. */
    void (*gap_keys)(const Norm *norm, const Matrix *queries, ptrdiff_t query, const Matrix *data,
                     const int64_t *points, ptrdiff_t n, double *keys);

    /* stored.c */
    /* Writes the point that a row stands for, if that is not the row itself. */
    void (*decode_row)(const StoredRows *rows, ptrdiff_t row, void *point);

    /* direct.c: keys from differences, at the precision that `single` names. `rows` is a
     * tile of contiguous queries. MINKOWSKI needs float64. */
    void (*pack_panels)(const Matrix *data, ptrdiff_t first, ptrdiff_t n, int single,
                        void *panels);
    void (*direct_keys)(const Norm *norm, int single, const void *rows, const void *panels,
                        ptrdiff_t n, ptrdiff_t d, double *keys, ptrdiff_t key_step);
    /* Survivors have a key within their row's bound. `panels` begins at point `first`. */
    void (*direct_sweep)(const Norm *norm, int single, const void *rows, const void *panels,
                         ptrdiff_t first, ptrdiff_t d, const double *bounds, Sweep *sweep);
    /* Returns whether any key needs a second look. */
    int (*store_distances)(const Finish *finish, const double *keys, ptrdiff_t n, void *out);

    /* matrices.c. Under MAXIMA, every point's magnitudes must sum to less than 2^31. */
    /* Writes contiguous rows, and adds to their sizes. A point with a further coordinate that is
     * not 0 gets a size of NaN, which leaves all its pairs in doubt. */
    void (*centre_points)(const Recipe *recipe, const Matrix *points, const Centred *out);
    /* Adds to a tile of `out` the slab from `begin`, which is all that the points hold. The last
     * slab turns the sums into distances, and lists the places of those that need a second look, as
     * if `out` were contiguous. It returns how many. Sizes are padded to a whole panel. */
    ptrdiff_t (*fill_rows)(const Recipe *recipe, const Centred *rows, const Centred *panels,
                           ptrdiff_t begin, const Matrix *out, int32_t *doubtful);

    /* screen.c. `scratch` holds d floats, padded. */
    void (*quantise)(const Frame *frame, const Matrix *data, ptrdiff_t row, const Codes *codes,
                     ptrdiff_t point, float *scratch);
    /* Survivors may lie within their row's bound or, if `point_bounds` is given, their own.
     * Bounds and estimates are distances in the frame's units. */
    void (*screen_sweep)(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                         const Codes *points, const float *point_bounds, Sweep *sweep);
    /* For each row, PRIME_GROUPS bounds on the estimate plus error of as many distinct points,
     * or infinity. Only panels that are wholly within the sweep and allowed are read. */
    void (*screen_uppers)(const Codes *queries, ptrdiff_t first_query, const Codes *points,
                          const Sweep *sweep, double *uppers);
    /* As those two, for estimates of minus the dot product. */
    void (*product_sweep)(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                          const Codes *points, Sweep *sweep);
    void (*product_uppers)(const Codes *queries, ptrdiff_t first_query, const Codes *points,
                           const Sweep *sweep, double *uppers);
    /* Estimates from one query to listed points, both stored by row. Here it is the query's
     * codes that are plain, and the points' that are biased. */
    void (*screen_rows)(const Codes *query, const Codes *points, const int64_t *rows, ptrdiff_t n,
                        double *estimates);

    /* axes.c */
    /* Writes the short rows of up to a tile of points, and their errors, in the frame's units.
     * `scratch` holds four times d padded floats. */
    void (*shorten)(const Frame *frame, const Projection *axes, const Matrix *points,
                    float *short_rows, float *errors, float *scratch);
    /* As `screen_sweep`, but for many survivors, which get no estimates. */
    void (*list_pairs)(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                       const Codes *points, const float *point_bounds, Sweep *sweep);
    /* Estimates a sweep's survivors again, and keeps those that `screen_sweep` would. Both sides
     * are by row and aligned. The queries' codes are biased. */
    void (*refine_sweep)(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                         const Codes *points, const float *point_bounds, Sweep *sweep);

    /* sketch.c */
    /* The exact products of a tile of queries with SKETCH_PLANES planes, a row for each query. */
    void (*project_codes)(const Codes *queries, ptrdiff_t first_query, const Codes *planes,
                          int32_t *products);
    /* Keeps the listed rows whose sketches put them within `bound` of the query's, and returns
     * how many. Keys are squared distances, made distinct by the row. `cosines` is indexed by
     * the number of bits that differ. */
    ptrdiff_t (*sift_sketches)(const Sketch *query, const Sketch *sketches, const float *cosines,
                               const uint32_t *rows, ptrdiff_t n, double bound, double *keys,
                               int64_t *kept);

    /* bits.c. Rows are contiguous, and a matrix's columns are 64-bit words. */
    /* Counts the bits that differ and, unless `common` is NULL, those set in both rows. */
    void (*count_bit_pairs)(const uint64_t *query, const Matrix *data, const int64_t *points,
                            ptrdiff_t n, int32_t *differing, int32_t *common);
    /* Writes a slice with the rows that may reach the query's line, of 1 to SLICE_POINTS. */
    void (*sift_bit_rows)(const BitQuery *query, const Matrix *rows, uint64_t *found);
    void (*slice_bits)(const Matrix *rows, BitPanel *panel);
    /* As `sift_bit_rows`, but the bits beyond the rows mean nothing. */
    void (*sift_slices)(const BitQuery *query, const BitPanel *panel, uint64_t *found);
    /* As `count_bit_pairs`, for all SLICE_POINTS. */
    void (*count_slices)(const BitQuery *query, const BitPanel *panel, int32_t *differing,
                         int32_t *common);

    /* unequal.c: the formula for the share of the columns that differ. Rows are contiguous. */
    void (*unequal_keys)(const Norm *norm, const Matrix *queries, ptrdiff_t query,
                         const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys);

    /* cells.c. Rows have d float32 coordinates, a multiple of MIX_ALIGNMENT. */
    /* Rotates a row in place, so that its coordinates are about normal. `scratch` holds d. */
    void (*mix_row)(float *row, const float *signs, ptrdiff_t d, float *scratch);
    float (*squared_gap)(const float *row, const float *centre, ptrdiff_t d);
    /* Codes a row's residual into a slot. `offset` is added to every estimate for it. */
    void (*code_slot)(const float *row, const float *centre, ptrdiff_t d, int n_planes,
                      float offset, PanelHead *panel, int slot);
    /* Writes a query's product with every four bits of code, in 4 d bytes for each plane, and
     * returns the `factor` for those. The entries have a root mean square of `spread`. */
    float (*make_tables)(const float *row, ptrdiff_t d, int n_planes, float spread,
                         uint8_t *tables);
    /* Estimates squared distances to the slots of n listed panels, each with n_bits. `estimates`
     * has a row for each visitor. So has `hits`: n sets of the slots within its bound. */
    void (*scan_panels)(const Visitor *visitors, int n_visitors, ptrdiff_t n_bits,
                        const void *panels, const int32_t *listed, ptrdiff_t n, float *estimates,
                        ptrdiff_t step, uint16_t *hits);
    /* Writes each estimate's excess over the least, in 16 bits, and returns the least. n is a
     * multiple of MIX_ALIGNMENT. */
    float (*pack_gaps)(const float *estimates, ptrdiff_t n, uint32_t *gaps);
    /* Lists the places of the gaps above `low` and up to `high`, ascending; returns how many. */
    ptrdiff_t (*list_gaps)(const uint32_t *gaps, ptrdiff_t n, float low, float high,
                           int32_t *places);
    /* Estimates squared distances from a query's plain codes, which are padded with zeros, to the
     * listed rows' biased ones. There is a spare row after the last. */
    void (*refine_rows)(const Codes *query, const void *codes, ptrdiff_t d, const int64_t *rows,
                        ptrdiff_t n, double *estimates);

    /* columns.c: points stored by column (row_step 1), padded. */
    /* Writes the keys within `bound`, with their slots, and returns how many. Keys are
     * canonical, except that MINKOWSKI's agree to rounding. The outputs are padded. */
    ptrdiff_t (*scan_leaf)(const Norm *norm, const double *query, const Matrix *points,
                           ptrdiff_t first, ptrdiff_t n, double bound, double *keys,
                           int64_t *slots);
    void (*column_range)(const void *column, ptrdiff_t n, int single, double *low, double *high);
    /* Marks the values below `split`, and the first `ties` that equal it; returns how many.
     * `marks` holds n bytes, in a form that only `partition` reads. */
    ptrdiff_t (*mark_left)(const void *column, ptrdiff_t n, int single, double split,
                           ptrdiff_t ties, uint8_t *marks);
    /* Moves marked values first, keeping their order. Any 8-byte type passes as float64.
     * `scratch` holds n doubles, padded. */
    void (*partition)(void *column, ptrdiff_t n, int single, const uint8_t *marks,
                      void *scratch);

    /* boxes.c: which of a packet's `lanes` pass a test. A box is d lows, then d highs.
     * Keys agree with canonical ones to rounding. */
    /* Some of the box may be within the lane's bound. */
    uint32_t (*touch_box)(const Packet *packet, const double *box, uint32_t lanes);
    /* All of the box is within the lane's inner key. */
    uint32_t (*enclose_box)(const Packet *packet, const double *box, uint32_t lanes);
    /* The plane is within the lane's bound. */
    uint32_t (*touch_plane)(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes);
    Sides (*take_sides)(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes);

    /* vicinity.c. Not MINKOWSKI. */
    /* Writes the points within the outer key of the box, and their slots; returns how many. */
    ptrdiff_t (*gather_near)(const Vicinity *vicinity, const Matrix *points, ptrdiff_t first,
                             ptrdiff_t n, float *columns, int64_t *slots);
    /* Marks as `sure` the points within the inner key of a query, a bit for each. If others may be
     * within the outer one, it marks all those as `near`, and returns 1. */
    int (*sift_near)(const Vicinity *vicinity, const float *query, const float *columns,
                     ptrdiff_t n, uint64_t *near, uint64_t *sure);
    /* Copies the marked ids, and returns how many. Both arrays are padded. */
    ptrdiff_t (*list_marked)(const uint64_t *marks, ptrdiff_t n_words, const int32_t *ids,
                             int32_t *out);

    /* cuts.c: the leaf that each point reaches. Cuts come before their descendants. */
    void (*apply_cuts)(const Cut *cuts, ptrdiff_t n_cuts, const int16_t *ranks, int16_t *leaves);

    /* bundles.c. Codes are by row, and the points' are biased. Lists of centres are padded with
     * any others. A bundle has a slack for each group of centres, which kmeans/screened.pyx
     * explains. It is padded, and infinite there and for any group that is listed. */
    void (*gather_bundle)(const Codes *points, const int64_t *rows, Bundle *bundle);
    /* Writes a BUNDLE of lower bounds for each listed centre, padded, and tightens `uppers`.
     * Meanwhile it fetches the codes of any `next_rows` of `points`. */
    void (*weigh_bundle)(Bundle *bundle, const Codes *centres, const int32_t *listed, ptrdiff_t n,
                         float *lowers, const Codes *points, const int64_t *next_rows);
    /* Says whether each of n groups' slack outlasts its drift and `rise` together. */
    int (*has_slack)(const float *slack, const float *drifts, float rise, ptrdiff_t n);
    /* Takes those off, and lists the groups that have none left. `listed` is padded. */
    ptrdiff_t (*spend_slack)(float *slack, const float *drifts, float rise, ptrdiff_t n,
                             int32_t *listed);
    /* Lists the contenders among weighed centres, and labels each lane with one. The other pairs
     * go back in the slack, where centre c is in group c >> shift. */
    ptrdiff_t (*renew_slack)(Bundle *bundle, const int32_t *listed, ptrdiff_t n,
                             const float *lowers, int shift, float *slack, Contender *contenders);
    /* Returns -1 if a point's code proves that centre `a` is nearer than `b`, 1 if it proves the
     * opposite, and otherwise 0. They are in the frame, and their lengths sum to at most `lengths`.
     * Column j is at place j / 4 of run j % 4, and a run has the points' `n_groups`. */
    int (*compare_centres)(const Frame *frame, const Codes *points, ptrdiff_t row, const float *a,
                           const float *b, float lengths);

    /* centres.c */
    /* Guesses listed points' labels in float32, and writes by how much at least the next centre is
     * further. Each CENTRE_RUN of `centres` is by column, in the frame. `rows` is padded with
     * copies, four times over, and `columns` holds two pads of points. */
    void (*rank_centres)(const Frame *frame, const Matrix *points, const int64_t *rows, ptrdiff_t n,
                         const float *centres, ptrdiff_t k, float *columns, int64_t *labels,
                         float *leads);
    /* Sums what the weighted costs of n points, stored by column, exceed their canonical keys from
     * `query` by, and if it `adopts` lowers them to those. All are padded, the weights by zeros. */
    double (*sum_savings)(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const double *query,
                          const double *weights, double *costs, int adopts);
    /* The first of the candidates with the least canonical key, for points stored by column.
     * `labels` is padded. */
    void (*label_leaf)(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const double *centres,
                       const int64_t *candidates, ptrdiff_t n_candidates, int64_t *labels);
    /* Adds weight * row to sums that are each the unrounded total of a high and a low part. */
    void (*add_row)(const void *row, ptrdiff_t d, int single, double weight, double *high,
                    double *low);
    /* Does so to one cluster's totals, as kmeans/centres.pyx lays them out. A move is twice a
     * row's number, plus 1 if the row is leaving. `weights` may be NULL. */
    void (*add_moves)(const Matrix *points, const double *weights, const int64_t *moves,
                      ptrdiff_t n, double *sums);

    /* nearest.c. Rows are contiguous, and centres are float64. */
    /* Writes each row's least canonical key, and the first centre that has it; or -1, if an earlier
     * one is within a share `slack`. `columns` holds VECTOR_PAD rows. The outputs are padded. */
    void (*nearest_keys)(NormKind kind, const Matrix *rows, const Matrix *centres, double slack,
                         double *columns, int64_t *labels, double *keys);
    /* Codes the panel of centres that begins at `first`. */
    void (*code_centres)(const WordCodes *codes, const Matrix *centres, ptrdiff_t first,
                         const WordScratch *scratch);
    /* For up to NEAREST_ROWS rows in turn, lists the centres that may be nearest, ascending, and
     * writes where its list ends. The `n_ahead` rows that follow are prefetched. */
    void (*list_nearest)(const WordCodes *codes, const Matrix *rows, ptrdiff_t n_ahead,
                         const WordScratch *scratch, int64_t *rivals, ptrdiff_t *ends);

    /* products.c */
    /* Sets `out` to a b, or adds that. All have one precision, and `a` has columns and any steps.
     * Rows of `b` and `out` are contiguous, and padded to whole cache lines. Or else `b` has a
     * row step of 1 and `a` has contiguous rows, and then `out` has any steps and none is padded. */
    void (*multiply)(const Matrix *a, const Matrix *b, const Matrix *out, int add);
    /* Sets `out` to data / (a b), where all but `a` have padded rows. */
    void (*divide)(const Matrix *data, const Matrix *a, const Matrix *b, const Matrix *out);
    /* Adds to y the terms of a x that come from some rows of a symmetric a's lower triangle. */
    void (*multiply_symmetric)(const Matrix *a, ptrdiff_t first, ptrdiff_t stop, const double *x,
                               double *y);

    /* sparse.c */
    /* Sets some rows of `out` to scale a b + keep out, where `a` has the same precision. */
    void (*multiply_sparse)(const SparseRows *a, ptrdiff_t first, ptrdiff_t stop, const Matrix *b,
                            double scale, double keep, const Matrix *out);
    /* Writes the overlaps of the terms' queries with some points, TERM_LANES for each point, and
     * moves the terms past those points. `postings` is the points' transpose, in float64. An
     * overlap is the product, or else half of what the shared columns take off the two sizes' sum. */
    void (*spread_terms)(Summand kind, Term *terms, ptrdiff_t n_terms, const SparseRows *postings,
                         ptrdiff_t first, ptrdiff_t stop, double *overlaps);
    /* Writes the same overlaps from the points' rows. A column's slot is 0, or its term's number
     * plus 1. A term of zeros comes before the first. */
    void (*gather_terms)(Summand kind, const Term *terms, const int32_t *slots,
                         const SparseRows *points, ptrdiff_t first, ptrdiff_t stop,
                         double *overlaps);
    /* Turns those overlaps into keys, and lists the places of the keys that pass the sieve. */
    ptrdiff_t (*sift_overlaps)(Summand kind, double *overlaps, const double *sizes, ptrdiff_t n,
                               const Sieve *sieve, int32_t *found);

    /* factors.c */
    /* Sets `to` to (from - centre) * unit, at its own precision. Neither need be padded. */
    void (*centre_rows)(const Frame *frame, const Matrix *from, const Matrix *to);
    /* Replaces each s with g(s), and adds each row's sum of g'(s) to `slopes`. */
    void (*apply_contrast)(Contrast kind, double alpha, const Matrix *sources, void *slopes);
    /* Sweeps the coordinates of each column x >= 0 to lower x'Gx / 2 - b'x, until x changes by a
     * share `tol`. `slopes` holds b - Gx, and is kept up to date. */
    void (*descend)(const Matrix *gram, const Matrix *slopes, const Matrix *factor, int n_sweeps,
                    double tol);
    /* The sum of data * log(ratios), where the data's rows are padded with zeros. */
    double (*sum_logs)(const Matrix *data, const Matrix *ratios);
    /* Divides the stored entries of some rows by those of left * right'. */
    void (*divide_sparse)(const SparseRows *data, ptrdiff_t first, ptrdiff_t stop,
                          const Matrix *left, const Matrix *right, void *out);

    /* forces.c */
    /* UMAP's pull or, with no curve, t-SNE's in up to three dimensions, and if asked its sum of
     * weight * log(1 + r^2). A row of `graph` interleaves the edges of SAMPLE_GROUP points, and
     * `forces` is written for whole groups. `scratch` is aligned: 96 floats for each dimension. */
    double (*attract)(const Curve *curve, const SparseRows *graph, ptrdiff_t first, ptrdiff_t stop,
                      const Matrix *map, int with_loss, float *forces, float *scratch);
    /* For up to BODY_GROUP points stored by column, adds t-SNE's pushes to the first rows of `out`,
     * and similarities to its fourth. With `own`, it leaves out each point's own, of 1. */
    void (*repel)(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const Body *bodies,
                  ptrdiff_t n_bodies, int own, float *out);
    /* Adds to up to SAMPLE_GROUP points' forces their strength times the mean of UMAP's pushes from
     * `others`, which are stored by column, from `first` on. `scratch` is as for `attract`. */
    void (*repel_sampled)(const Curve *curve, const float *points, ptrdiff_t n,
                          const Matrix *others, ptrdiff_t first, const float *strengths,
                          float *forces, float *scratch);

    /* order.c: all inputs are padded. */
    /* k counts from 1. `scratch` holds n doubles, padded, and may be `values` itself. */
    double (*kth_smallest)(const double *values, ptrdiff_t n, ptrdiff_t k, double *scratch);
    /* Drops the pairs whose key exceeds `bound`; returns how many are left. */
    ptrdiff_t (*keep_within)(double *keys, int64_t *ids, ptrdiff_t n, double bound);
    /* Orders up to SHORT_LIST pairs by (key, id). The outputs are other, unpadded buffers. */
    void (*sort_short)(const double *keys, const int64_t *ids, ptrdiff_t n, double *out_keys,
                       int64_t *out_ids);
    /* Writes up to SHORT_IDS distinct ids in ascending order, `step` elements apart. */
    void (*sort_ids)(const int32_t *ids, ptrdiff_t n, int64_t *out, ptrdiff_t step);
} Tiles;

#endif
