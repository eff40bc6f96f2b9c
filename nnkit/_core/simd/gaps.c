/* Keys over the columns that two points share, with points across lanes. A gap is NaN.
 *
 * The canonical key adds its columns from left to right, so a tile gives the same bits as one pair.
 * The float32 tile only screens, within the bound of metric/gaps.pxd.
 */
#include "vector.h"

typedef struct {
    f64v total;
    f64v shared; /* Gower's weights; or else 2^52 plus the count, which adds up in the low bits */
} GapSums;

INLINE GapSums no_sums(Gaps gaps) { return (GapSums){{0}, splat64(gaps == GOWER ? 0 : 0x1p52)}; }

INLINE GapSums add_shared(Gaps gaps, const GapScale *scales, ptrdiff_t j, GapSums sums,
                          f64v difference)
{
    i64v is_shared = (i64v)(difference == difference);
    f64v gap = (f64v)((i64v)difference & is_shared);
    if (gaps == GOWER) {
        f64v weight = splat64(scales[j].weight);
        return (GapSums){sums.total + min64(abs64(gap) * scales[j].factor, weight),
                         sums.shared + (f64v)((i64v)weight & is_shared)};
    }
    return (GapSums){sums.total + gap * gap,
                     (f64v)((i64v)sums.shared - is_shared)};
}

/* Points that share nothing are as far apart as any can be. */
INLINE f64v gap_key(Gaps gaps, GapSums sums, ptrdiff_t d)
{
    if (gaps == GOWER)
        return select64((i64v)(sums.shared > 0), sums.total / sums.shared, splat64(1));
    f64v count = sums.shared - 0x1p52;
    return select64((i64v)(count > 0), sums.total * ((double)d / count), splat64(INFINITY));
}

INLINE void gap_tile_of(Gaps gaps, const GapScale *scales, const double *rows,
                        const double *panel, ptrdiff_t d, double *keys, ptrdiff_t key_step)
{
    for (int v = 0; v < TILE_VECTORS; v++) { /* one at a time, since each has two sums */
        GapSums sums[TILE_ROWS];
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            sums[r] = no_sums(gaps);
        for (ptrdiff_t j = 0; j < d; j++) {
            f64v x = load64(panel + (j * TILE_VECTORS + v) * LANES64);
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                sums[r] = add_shared(gaps, scales, j, sums[r], x - rows[r * d + j]);
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            store64(keys + r * key_step + v * LANES64, gap_key(gaps, sums[r], d));
    }
}

/* The canonical keys of a tile of rows and one float64 panel. */
static void gap_tile(const Norm *norm, const double *rows, const double *panel, ptrdiff_t d,
                     double *keys, ptrdiff_t key_step)
{
    if (norm->gaps == GOWER)
        gap_tile_of(GOWER, norm->scales, rows, panel, d, keys, key_step);
    else
        gap_tile_of(NAN_SQUARES, NULL, rows, panel, d, keys, key_step);
}

INLINE void gap_estimates_of(Gaps gaps, const GapScale *scales, const float *rows,
                             const float *panel, ptrdiff_t d, float *keys)
{
    for (int v = 0; v < TILE_VECTORS; v++) {
        f32v totals[TILE_ROWS] = {0}, weights[TILE_ROWS] = {0};
        i32v counts[TILE_ROWS] = {0};
        for (ptrdiff_t j = 0; j < d; j++) {
            f32v x = load32(panel + (j * TILE_VECTORS + v) * LANES32);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                f32v difference = x - rows[r * d + j];
                i32v is_shared = (i32v)(difference == difference);
                f32v gap = (f32v)((i32v)difference & is_shared);
                if (gaps == GOWER) {
                    f32v weight = splat32(scales[j].weight32);
                    totals[r] += min32(abs32(gap) * scales[j].factor32, weight);
                    weights[r] += (f32v)((i32v)weight & is_shared);
                } else {
                    totals[r] = fma32(gap, gap, totals[r]);
                    counts[r] -= is_shared;
                }
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            f32v shared = gaps == GOWER ? weights[r] : __builtin_convertvector(counts[r], f32v);
            f32v key = gaps == GOWER ? totals[r] / shared : totals[r] * ((float)d / shared);
            i32v is_none = (i32v)(shared == 0), far = (i32v)splat32(gaps == GOWER ? 1 : INFINITY);
            store32(keys + (r * TILE_VECTORS + v) * LANES32,
                    (f32v)((is_none & far) | (~is_none & (i32v)key)));
        }
    }
}

/* The same in float32, into a `Tile`. */
static void gap_estimates(const Norm *norm, const float *rows, const float *panel, ptrdiff_t d,
                          float *keys)
{
    if (norm->gaps == GOWER)
        gap_estimates_of(GOWER, norm->scales, rows, panel, d, keys);
    else
        gap_estimates_of(NAN_SQUARES, NULL, rows, panel, d, keys);
}

INLINE void gap_keys_of(Gaps gaps, int single, const GapScale *scales, const Matrix *queries,
                        ptrdiff_t query, const Matrix *data, const int64_t *points, ptrdiff_t n,
                        double *keys)
{
    for (ptrdiff_t i = 0; i < n; i += LANES64) {
        const void *rows[LANES64];
        UNROLL for (int r = 0; r < LANES64; r++)
            rows[r] = element(data->data, points[i + r < n ? i + r : i] * data->row_step, single);
        GapSums sums = no_sums(gaps);
        for (ptrdiff_t j = 0; j < data->d; j++) {
            f64v x = {0};
            UNROLL for (int r = 0; r < LANES64; r++)
                x[r] = get(rows[r], j, single);
            double q = get(queries->data, query * queries->row_step + j, queries->single);
            sums = add_shared(gaps, scales, j, sums, x - q);
        }
        f64v found = gap_key(gaps, sums, data->d);
        for (int r = 0; r < LANES64 && i + r < n; r++)
            keys[i + r] = found[r];
    }
}

static void gap_keys(const Norm *norm, const Matrix *queries, ptrdiff_t query, const Matrix *data,
                     const int64_t *points, ptrdiff_t n, double *keys)
{
#define KEYS(gaps, single) \
    gap_keys_of(gaps, single, norm->scales, queries, query, data, points, n, keys)
    if (norm->gaps == GOWER)
        data->single ? KEYS(GOWER, 1) : KEYS(GOWER, 0);
    else
        data->single ? KEYS(NAN_SQUARES, 1) : KEYS(NAN_SQUARES, 0);
#undef KEYS
}
