/* The metrics that divide by the size of what they compare: Canberra, Bray-Curtis, Jensen-Shannon.
 *
 * `ratio_keys` is their canonical form, with columns across lanes. Nothing in it is fused or
 * approximated, so it gives the same bits on every instruction set. `ratio_bounds` is for searches:
 * it works in float32, with points across lanes, and is never above the canonical key.
 */
#include "powers.h"

/* With t = (x - q) / (x + q), a column adds (x + q) t² g(t²) to twice the Jensen-Shannon key, where
 * g(u) = 1/2 + u/12 + u²/30 + ... The logarithms cancel for small t, so the series serves there. */
INLINE f64v jensen_shannon_term(f64v x, f64v q)
{
    f64v size = x + q, inverse = 1 / max64(size, splat64(DBL_MIN));
    f64v t = (x - q) * inverse, u = t * t, series = {0};
    UNROLL for (int n = 16; n > 0; n -= 2)
        series = series * u + 1.0 / (n * (n - 1));
    f64v logs = x * log2_as(0, 2 * x * inverse) + q * log2_as(0, 2 * q * inverse);
    return select64((i64v)(u < 1.0 / 64), size * u * series, logs * LOG_2);
}

INLINE void add_ratio(Ratio ratio, f64v x, f64v q, f64v *sum, f64v *divisor)
{
    if (ratio == CANBERRA) {
        f64v size = abs64(x) + abs64(q);
        *sum += abs64(x - q) / select64((i64v)(size > 0), size, splat64(1));
    } else if (ratio == BRAY_CURTIS) {
        *sum += abs64(x - q);
        *divisor += abs64(x + q);
    } else {
        *sum += jensen_shannon_term(x, q);
    }
}

INLINE f64v ratio_key(Ratio ratio, f64v sum, f64v divisor)
{
    if (ratio != BRAY_CURTIS)
        return ratio == CANBERRA ? sum : 0.5 * sum;
    /* Opposite rows have a divisor of 0. They get a finite key, which clusterings can merge. */
    f64v key = select64((i64v)(sum < 0x1p100 * divisor), sum / divisor, splat64(0x1p100));
    return select64((i64v)(sum == 0), sum, key);
}

/* Lanes from column j on, with zeros past the last column. Those add nothing to any sum. */
INLINE f64v last_lanes(const void *row, ptrdiff_t j, ptrdiff_t d, int single)
{
    f64v lanes = {0};
    UNROLL for (int lane = 0; lane < LANES64; lane++)
        if (j + lane < d)
            lanes[lane] = get(row, j + lane, single);
    return lanes;
}

INLINE void ratios_of_list(Ratio ratio, const Matrix *queries, ptrdiff_t query, const Matrix *data,
                           const int64_t *points, ptrdiff_t n, double *keys)
{
    const int query_single = queries->single, single = data->single;
    const ptrdiff_t d = data->d, whole = d - d % ACCUMULATORS;
    const void *q = element(queries->data, query * queries->row_step, query_single);
    f64v tail[ROW_VECTORS];
    UNROLL for (int v = 0; v < ROW_VECTORS; v++)
        tail[v] = last_lanes(q, whole + v * LANES64, d, query_single);

    for (ptrdiff_t i = 0; i < n; i++) {
        const void *x = element(data->data, points[i] * data->row_step, single);
        f64v sums[ROW_VECTORS] = {0}, divisors[ROW_VECTORS] = {0};
        for (ptrdiff_t j = 0; j < whole; j += ACCUMULATORS)
            UNROLL for (int v = 0; v < ROW_VECTORS; v++)
                add_ratio(ratio, get_lanes(x, j + v * LANES64, single),
                          get_lanes(q, j + v * LANES64, query_single), sums + v, divisors + v);
        UNROLL for (int v = 0; v < ROW_VECTORS; v++)
            if (whole + v * LANES64 < d)
                add_ratio(ratio, last_lanes(x, whole + v * LANES64, d, single), tail[v], sums + v,
                          divisors + v);
        double sum = 0, divisor = 0;
        UNROLL for (int a = 0; a < ACCUMULATORS; a++) {
            sum += sums[a / LANES64][a % LANES64];
            divisor += divisors[a / LANES64][a % LANES64];
        }
        keys[i] = ratio_key(ratio, splat64(sum), splat64(divisor))[0];
    }
}

#define FOR_RATIO(ratio, call, ...)                           \
    ((ratio) == CANBERRA      ? call(CANBERRA, __VA_ARGS__)    \
     : (ratio) == BRAY_CURTIS ? call(BRAY_CURTIS, __VA_ARGS__) \
                              : call(JENSEN_SHANNON, __VA_ARGS__))

static void ratio_keys(const Norm *norm, const Matrix *queries, ptrdiff_t query, const Matrix *data,
                       const int64_t *points, ptrdiff_t n, double *keys)
{
    FOR_RATIO(norm->ratio, ratios_of_list, queries, query, data, points, n, keys);
}

INLINE void ratios_of_panel(Ratio ratio, const double *rows, const double *panel, ptrdiff_t d,
                            double *keys, ptrdiff_t key_step)
{
    for (int r = 0; r < TILE_ROWS; r++) {
        f64v totals[TILE_VECTORS] = {0}, total_divisors[TILE_VECTORS] = {0};
        for (int a = 0; a < ACCUMULATORS; a++) {
            f64v sums[TILE_VECTORS] = {0}, divisors[TILE_VECTORS] = {0};
            for (ptrdiff_t j = a; j < d; j += ACCUMULATORS)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    add_ratio(ratio, load64(panel + (j * TILE_VECTORS + v) * LANES64),
                              splat64(rows[r * d + j]), sums + v, divisors + v);
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                totals[v] += sums[v], total_divisors[v] += divisors[v];
        }
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            store64(keys + r * key_step + v * LANES64,
                    ratio_key(ratio, totals[v], total_divisors[v]));
    }
}

/* Fills a tile of `direct_keys` with the same keys, from points across lanes. */
static void ratio_tile(Ratio ratio, const double *rows, const double *panel, ptrdiff_t d,
                       double *keys, ptrdiff_t key_step)
{
    FOR_RATIO(ratio, ratios_of_panel, rows, panel, d, keys, key_step);
}

/* Added to divisors. It keeps reciprocals finite, and hides values that float32 rounds badly. */
#define LEAST_SIZE 0x1p-120f

INLINE void add_rough_ratio(Ratio ratio, f32v x, f32v q, f32v *sum, f32v *divisor)
{
    f32v gap = x - q;
    if (ratio == CANBERRA) {
        *sum = fma32(abs32(gap), reciprocal32(abs32(x) + LEAST_SIZE + abs32(q)), *sum);
    } else if (ratio == BRAY_CURTIS) {
        *sum += abs32(gap);
        *divisor += abs32(x + q);
    } else { /* 1/2 + 0.0748 u + 0.1063 u⁴ is below g(u), by 1.8% at most */
        f32v t = gap * reciprocal32(x + LEAST_SIZE + q), u = t * t;
        f32v rest = fma32(u * u, u * 0.1063f, splat32(0.0748f));
        *sum = fma32(gap * t, fma32(u, rest, splat32(0.5f)), *sum);
    }
}

/* Takes off the errors of the reciprocals, of the sums and of rounding the points to float32.
 * docs/exactness.md derives them. */
INLINE f32v ratio_bound(Ratio ratio, f32v sum, f32v divisor, ptrdiff_t d)
{
    const float rounding = (float)(d + 16) * 0x1p-23f;
    if (ratio == CANBERRA)
        return sum * (1 - 0x1p-11f - rounding) - (float)d * 0x1p-22f;
    if (ratio == JENSEN_SHANNON)
        return sum * (0.5f * (1 - 0x1p-8f - rounding)) - 0x1p-36f;
    f32v error = (sum + divisor) * 0x1p-22f + LEAST_SIZE;
    return (sum - error) / (divisor + error) * (1 - 2 * rounding);
}

INLINE void bounds_of_rows(Ratio ratio, int n_rows, const float *rows, const float *panel,
                           ptrdiff_t d, float *bounds)
{
    f32v sums[2][TILE_VECTORS] = {0}, divisors[2][TILE_VECTORS] = {0};
    for (ptrdiff_t j = 0; j < d; j++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            UNROLL for (int r = 0; r < n_rows; r++)
                add_rough_ratio(ratio, load32(panel + (j * TILE_VECTORS + v) * LANES32),
                                splat32(rows[r * d + j]), &sums[r][v], &divisors[r][v]);
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            f32v bound = ratio_bound(ratio, sums[r][v], divisors[r][v], d);
            /* A value beyond float32's range leaves NaN, and no bound but 0. */
            store32(bounds + (r * TILE_VECTORS + v) * LANES32, (f32v)((i32v)bound & (bound > 0)));
        }
}

INLINE void bounds_of_panel(Ratio ratio, const float *rows, int n_rows, const float *panel,
                            ptrdiff_t d, float *bounds)
{
    int r = 0;
    for (; r + 2 <= n_rows; r += 2)
        bounds_of_rows(ratio, 2, rows + r * d, panel, d, bounds + r * TILE_VECTORS * LANES32);
    if (r < n_rows)
        bounds_of_rows(ratio, 1, rows + r * d, panel, d, bounds + r * TILE_VECTORS * LANES32);
}

/* Fills a tile of `direct_sweep`. */
static void ratio_bounds(Ratio ratio, const float *rows, int n_rows, const float *panel,
                         ptrdiff_t d, float *bounds)
{
    FOR_RATIO(ratio, bounds_of_panel, rows, n_rows, panel, d, bounds);
}
