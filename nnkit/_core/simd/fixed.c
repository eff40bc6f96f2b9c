/* Manhattan keys of float32 points, in 32-bit fixed point.
 *
 * |a - b| = 2 max(a, b) - a - b, which takes two operations for each term where a difference takes
 * three. Integer sums lose nothing when that cancels, and may wrap on the way to a key that fits.
 * So the only error is from rounding the points, at most one unit for each column.
 */
#include "vector.h"

INLINE int32_t to_fixed(float x, double centre, double unit)
{
    return (int32_t)(((x - centre) * unit + 0x1.8p52) - 0x1.8p52);
}

static void fix_panels(const Frame *frame, void *panels, ptrdiff_t n, ptrdiff_t d, int32_t *totals)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        int32_t sums[WIDTH] = {0}, fixed[WIDTH];
        for (ptrdiff_t j = 0; j < d; j++) {
            float *column = (float *)panels + i * d + j * WIDTH;
            for (int c = 0; c < WIDTH; c++)
                sums[c] += fixed[c] = to_fixed(column[c], frame->centre[j], frame->unit);
            memcpy(column, fixed, sizeof fixed);
        }
        memcpy(totals + i, sums, sizeof sums);
    }
}

INLINE void sum_maxima(const int32_t *rows, const int32_t *panel, ptrdiff_t d, uint32_t *out)
{
    u32v sums[TILE_ROWS][TILE_VECTORS] = {0};
    ptrdiff_t j = 0;
    do {
        i32v x[TILE_VECTORS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            x[v] = load_i32(panel + (j * TILE_VECTORS + v) * LANES32);
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] += (u32v)max_i32(x[v], rows[r * d + j] + (i32v){0});
    } while (++j < d);
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            store32(out + (r * TILE_VECTORS + v) * LANES32, (f32v)sums[r][v]);
}

static void fixed_keys(const Frame *frame, const float *rows, int n_rows, int32_t *scratch,
                       const int32_t *panels, const int32_t *totals, ptrdiff_t n, ptrdiff_t d,
                       double *keys, ptrdiff_t key_step)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const double *centre = frame->centre, unit = frame->unit, scale = 1 / unit;
    int32_t row_totals[TILE_ROWS] = {0};
    for (int r = 0; r < n_rows; r++)
        for (ptrdiff_t j = 0; j < d; j++)
            row_totals[r] += scratch[r * d + j] = to_fixed(rows[r * d + j], centre[j], unit);
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        uint32_t maxima[TILE_ROWS * WIDTH];
        sum_maxima(scratch, panels + i * d, d, maxima);
        for (int r = 0; r < n_rows; r++)
            for (int c = 0; c < WIDTH; c++)
                keys[r * key_step + i + c] =
                    scale * (2 * maxima[r * WIDTH + c] - row_totals[r] - totals[i + c]);
    }
}
