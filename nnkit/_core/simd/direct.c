/* Keys from direct differences, tiled like a matrix product.
 *
 * Every term is positive, so the error is relative to the key itself: offsets and far
 * clusters cost no accuracy, equal rows give exactly 0, and swapping the sides changes no bit.
 * A panel holds a few vectors' worth of points by column. Its vectors are typed f64v here,
 * whichever precision they hold.
 */
#include "minkowski.h"

/* Columns summed at the tile's own precision before the sum moves to float64. A float32 key
 * is then within (128 + 3) * 2^-24 < 1e-5 of the truth. */
enum { COLUMN_RUN = 128 };

typedef f64v Tile[TILE_ROWS][TILE_VECTORS];

INLINE int lanes_of(int single) { return single ? LANES32 : LANES64; }

/* Transposes a square of values, with a row in each vector. */
INLINE void transpose32(f32v *x)
{
    UNROLL for (int round = 1; round < LANES32; round *= 2) {
        f32v dealt[LANES32];
        UNROLL for (int r = 0; r < LANES32; r++)
            dealt[r] = alternate(x[2 * r % LANES32], x[2 * r % LANES32 + 1], 2 * r / LANES32);
        UNROLL for (int r = 0; r < LANES32; r++)
            x[r] = dealt[r];
    }
}

INLINE void transpose64(f64v *x)
{
    UNROLL for (int gap = 1; gap < LANES64; gap *= 2) {
        const i64v later = (i64v)((lane_numbers() & gap) != 0);
        UNROLL for (int r = 0; r < LANES64; r++)
            if (r & gap) {
                const f64v a = x[r - gap], b = x[r];
                x[r - gap] = select64(later, swap_lanes(b, gap), a);
                x[r] = select64(later, b, swap_lanes(a, gap));
            }
    }
}

/* Moves a vector's worth of columns from j, of as many rows, into a panel's lanes. */
INLINE void pack_square(int source_single, int single, const void *const *rows, ptrdiff_t j,
                        f64v *out)
{
    if (single) {
        f32v x[LANES32];
        UNROLL for (int r = 0; r < LANES32; r++)
            x[r] = source_single ? load32(element(rows[r], j, 1))
                                 : narrow_both(get_lanes(rows[r], j, 0),
                                               get_lanes(rows[r], j + LANES64, 0));
        transpose32(x);
        UNROLL for (int c = 0; c < LANES32; c++)
            store32(out + (j + c) * TILE_VECTORS, x[c]);
    } else {
        f64v x[LANES64];
        UNROLL for (int r = 0; r < LANES64; r++)
            x[r] = get_lanes(rows[r], j, source_single);
        transpose64(x);
        UNROLL for (int c = 0; c < LANES64; c++)
            store64(out + (j + c) * TILE_VECTORS, x[c]);
    }
}

INLINE void pack_as(int source_single, int single, const Matrix *data, ptrdiff_t first,
                    ptrdiff_t n, void *panels)
{
    const int lanes = lanes_of(single), width = TILE_VECTORS * lanes;
    const ptrdiff_t d = data->d;
    for (ptrdiff_t i = 0; i < (n + width - 1) / width * width; i += lanes) {
        const void *rows[LANES32];
        UNROLL for (int r = 0; r < lanes; r++) /* the last point fills the last panel */
            rows[r] = element(data->data, (first + (i + r < n ? i + r : n - 1)) * data->row_step,
                              source_single);
        void *out = element(panels, i / width * width * d + i % width, single);
        if (d >= lanes) {
            for (ptrdiff_t j = 0; j < d; j += lanes) /* the last square may overlap another */
                pack_square(source_single, single, rows, j + lanes < d ? j : d - lanes, out);
            continue;
        }
        for (ptrdiff_t j = 0; j < d; j++)
            UNROLL for (int r = 0; r < lanes; r++)
                if (single && source_single) /* as bits, which may be an integer's */
                    memcpy(element(out, j * width + r, 1), element(rows[r], j, 1), sizeof(float));
                else
                    put(out, j * width + r, single, get(rows[r], j, source_single));
    }
}

static void pack_panels(const Matrix *data, ptrdiff_t first, ptrdiff_t n, int single, void *panels)
{
    if (single && data->single)
        pack_as(1, 1, data, first, n, panels);
    else if (single)
        pack_as(0, 1, data, first, n, panels);
    else if (data->single)
        pack_as(1, 0, data, first, n, panels);
    else
        pack_as(0, 0, data, first, n, panels);
}

INLINE f32v add_difference32(NormKind kind, f32v total, f32v x, f32v q)
{
    f32v gap = x - q;
    return kind == SUM_SQUARES    ? fma32(gap, gap, total)
           : kind == SUM_ABSOLUTE ? total + abs32(gap)
                                  : max32(total, abs32(gap));
}

INLINE f64v add_difference64(NormKind kind, f64v total, f64v x, f64v q)
{
    if (kind == PRODUCT) /* not fused, so that terms which cancel give exactly 0 */
        return total + x * q;
    if (kind == MINUS_PRODUCT)
        return total - x * q;
    f64v gap = x - q;
    return kind == SUM_SQUARES ? fma64(gap, gap, total) : canonical_add(kind, total, abs64(gap));
}

INLINE void sum_tile(NormKind kind, int single, const void *rows, const void *panel, ptrdiff_t d,
                     ptrdiff_t begin, ptrdiff_t end, Tile tile)
{
    /* The sums keep their own type until the end: gcc holds a cast one twice, and spills. */
#define SUM(real, vector, bits)                                                               \
    vector sums[TILE_ROWS][TILE_VECTORS], x[TILE_VECTORS];                                    \
    EACH sums[r][v] = (vector){0};                                                            \
    do {                                                                                      \
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)                                         \
            x[v] = load##bits((const char *)panel + (j * TILE_VECTORS + v) * VECTOR_BYTES);   \
        EACH sums[r][v] = add_difference##bits(kind, sums[r][v], x[v],                        \
                                               splat##bits(((const real *)rows)[r * d + j])); \
    } while (++j < end);                                                                      \
    EACH tile[r][v] = (f64v)sums[r][v];
#define EACH \
    UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
    ptrdiff_t j = begin;
    if (single) {
        SUM(float, f32v, 32)
    } else {
        SUM(double, f64v, 64)
    }
#undef EACH
#undef SUM
}

INLINE void periodic_tile(NormKind kind, const double *periods, const double *rows, int n_rows,
                          const double *panel, ptrdiff_t d, double *keys, ptrdiff_t key_step)
{
    for (int r = 0; r < n_rows; r++) {
        f64v sums[TILE_VECTORS] = {0};
        for (ptrdiff_t j = 0; j < d; j++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                f64v x = load64(panel + (j * TILE_VECTORS + v) * LANES64);
                f64v term = canonical_term(kind, nearest_image(x - rows[r * d + j], periods, j));
                sums[v] = canonical_add(kind, sums[v], term);
            }
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            store64(keys + r * key_step + v * LANES64, sums[v]);
    }
}

/* Any power, and any norm in a periodic box. */
static void minkowski_tile(const Norm *norm, const double *rows, int n_rows, const double *panel,
                           ptrdiff_t d, double *keys, ptrdiff_t key_step)
{
    const double *periods = norm->periods;
    if (periods && norm->kind != MINKOWSKI) {
        FOR_KIND(norm->kind, periodic_tile, periods, rows, n_rows, panel, d, keys, key_step);
        return;
    }
    for (int r = 0; r < n_rows; r++)
        for (int i = 0; i < TILE_VECTORS * LANES64; i += LANES64)
            store64(keys + r * key_step + i,
                    minkowski_lanes(norm->p, periods, rows + r * d, panel + i,
                                    TILE_VECTORS * LANES64, d, 0));
}

/* A sweep needs only lower bounds on the keys. */
static void minkowski_sweep_tile(const Norm *norm, const double *rows, int n_rows,
                                 const double *panel, ptrdiff_t d, double *keys, ptrdiff_t width)
{
    const double p = norm->p;
    if (norm->kind != MINKOWSKI || norm->periods || p == 0.5 || p > 64 || p == (int)p) {
        minkowski_tile(norm, rows, n_rows, panel, d, keys, width);
        return;
    }
    _Static_assert(TILE_VECTORS % 2 == 0, "vectors are taken in pairs");
    for (int r = 0; r < n_rows; r++)
        for (int i = 0; i < width; i += 2 * LANES64)
            minkowski_bounds(p, rows + r * d, panel + i, width, d, keys + r * width + i);
}

INLINE void keys_of_panels(NormKind kind, int single, const void *rows, const void *panels,
                           ptrdiff_t n, ptrdiff_t d, double *keys, ptrdiff_t key_step)
{
    const int width = TILE_VECTORS * lanes_of(single);
    for (ptrdiff_t i = 0; i < n; i += width)
        for (ptrdiff_t j = 0; j < d; j += COLUMN_RUN) {
            Tile tile, spilled;
            sum_tile(kind, single, rows, element(panels, i * d, single), d, j,
                     j + COLUMN_RUN < d ? j + COLUMN_RUN : d, tile);
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    spilled[r][v] = tile[r][v];
            for (int r = 0; r < TILE_ROWS; r++)
                UNROLL for (int c = 0; c < width; c += LANES64) {
                    double *key = keys + r * key_step + i + c;
                    f64v sum = get_lanes(spilled[r], c, single);
                    store64(key, j ? canonical_add(kind, load64(key), sum) : sum);
                }
        }
}

static void direct_keys(const Norm *norm, int single, const void *rows, const void *panels,
                        ptrdiff_t n, ptrdiff_t d, double *keys, ptrdiff_t key_step)
{
    if (norm->kind == MINKOWSKI || norm->periods)
        for (ptrdiff_t i = 0; i < n; i += TILE_VECTORS * LANES64)
            minkowski_tile(norm, rows, TILE_ROWS, element(panels, i * d, 0), d, keys + i, key_step);
    else if (norm->gaps)
        for (ptrdiff_t i = 0; i < n; i += TILE_VECTORS * LANES64)
            gap_tile(norm, rows, element(panels, i * d, 0), d, keys + i, key_step);
    else if (norm->ratio)
        for (ptrdiff_t i = 0; i < n; i += TILE_VECTORS * LANES64)
            ratio_tile(norm->ratio, rows, element(panels, i * d, 0), d, keys + i, key_step);
    else if (norm->kind == PRODUCT)
        keys_of_panels(PRODUCT, 0, rows, panels, n, d, keys, key_step);
    else if (norm->kind == MINUS_PRODUCT)
        keys_of_panels(MINUS_PRODUCT, 0, rows, panels, n, d, keys, key_step);
    else if (single)
        FOR_KIND(norm->kind, keys_of_panels, 1, rows, panels, n, d, keys, key_step);
    else
        FOR_KIND(norm->kind, keys_of_panels, 0, rows, panels, n, d, keys, key_step);
}

INLINE void sweep_panels(NormKind kind, int single, const Norm *norm, const void *rows,
                         const void *panels, ptrdiff_t first, ptrdiff_t d, const double *bounds,
                         Sweep *sweep)
{
    const int lanes = lanes_of(single), width = TILE_VECTORS * lanes;
    f64v limits[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; r++) {
        double bound = r < sweep->n_rows ? bounds[r] : NAN; /* which fails every test */
        limits[r] = single ? (f64v)splat32((float)bound) : splat64(bound);
    }

    ptrdiff_t point = sweep->next;
    int found = 0;
    for (; point < sweep->stop && found < SURVIVOR_BATCH; point += width) {
        uint64_t allowed = allowed_in_panel(sweep, point, width), hits[TILE_ROWS], any = 0;
        if (!allowed)
            continue;
        const void *panel = element(panels, (point - first) * d, single);
        Tile tile, spilled;
        if (kind == UNTILED && norm->gaps && single) {
            gap_estimates(norm, rows, panel, d, (float *)tile);
        } else if (kind == UNTILED && norm->gaps) {
            gap_tile(norm, rows, panel, d, (double *)tile, width);
        } else if (kind == UNTILED) {
            memset(tile, 0, sizeof tile);
            ratio_bounds(norm->ratio, rows, sweep->n_rows, panel, d, (float *)tile);
        } else if (kind == MINKOWSKI) {
            memset(tile, 0, sizeof tile);
            minkowski_sweep_tile(norm, rows, sweep->n_rows, panel, d, (double *)tile, width);
        } else {
            sum_tile(kind, single, rows, panel, d, 0, d, tile);
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            hits[r] = 0;
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                uint64_t bits = single ? at_most32((f32v)tile[r][v], (f32v)limits[r])
                                       : at_most64(tile[r][v], limits[r]);
                hits[r] |= bits << v * lanes;
                spilled[r][v] = tile[r][v];
            }
            any |= hits[r];
        }
        if (any & allowed)
            for (int r = 0; r < sweep->n_rows; r++)
                for (uint64_t bits = hits[r] & allowed; bits; bits &= bits - 1) {
                    int lane = __builtin_ctzll(bits);
                    sweep->survivors[found++] =
                        (Survivor){get(spilled[r], lane, single), point + lane, r};
                }
    }
    sweep->next = point;
    sweep->n_survivors = found;
}

static void direct_sweep(const Norm *norm, int single, const void *rows, const void *panels,
                         ptrdiff_t first, ptrdiff_t d, const double *bounds, Sweep *sweep)
{
    if (norm->kind == MINKOWSKI || norm->periods)
        sweep_panels(MINKOWSKI, 0, norm, rows, panels, first, d, bounds, sweep);
    else if (norm->gaps && single)
        sweep_panels(UNTILED, 1, norm, rows, panels, first, d, bounds, sweep);
    else if (norm->gaps)
        sweep_panels(UNTILED, 0, norm, rows, panels, first, d, bounds, sweep);
    else if (norm->kind == MINUS_PRODUCT)
        sweep_panels(MINUS_PRODUCT, 0, 0, rows, panels, first, d, bounds, sweep);
    else if (norm->ratio)
        sweep_panels(UNTILED, 1, norm, rows, panels, first, d, bounds, sweep);
    else if (single)
        FOR_KIND(norm->kind, sweep_panels, 1, 0, rows, panels, first, d, bounds, sweep);
    else
        FOR_KIND(norm->kind, sweep_panels, 0, 0, rows, panels, first, d, bounds, sweep);
}

static int store_distances(const Finish *finish, const double *keys, ptrdiff_t n, void *out)
{
    const Finish f = *finish;
    f64v least = splat64(f.low), greatest = splat64(f.high);
    ptrdiff_t i = 0;
    for (; i + LANES64 <= n; i += LANES64) {
        f64v key = load64(keys + i);
        least = min64(least, key);
        greatest = max64(greatest, key);
        put_lanes(out, i, f.single, f.root ? sqrt64(key) : key);
    }
    int doubtful = least_lane(least) < f.low || greatest_lane(greatest) > f.high;
    for (; i < n; i++) {
        doubtful |= keys[i] < f.low || keys[i] > f.high;
        put(out, i, f.single, f.root ? sqrt(keys[i]) : keys[i]);
    }
    return doubtful;
}
