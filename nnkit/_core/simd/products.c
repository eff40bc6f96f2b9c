/* Matrix products for use within jobs, where BLAS and its threads must not be called. */
#include "vector.h"

/* Sums start from 0 and are added to `out` afterwards, so a caller bounds their rounding error by
 * the depth that it passes at once. */
#define MULTIPLY_TILE(real, vector, bits)                                                      \
    INLINE void multiply_tile##bits(int n_vectors, const Matrix *a, ptrdiff_t i, const real *b, \
                                    ptrdiff_t b_step, real *out, ptrdiff_t out_step, int add)  \
    {                                                                                          \
        const ptrdiff_t n_rows = a->n - i, step = a->column_step;                              \
        const real *rows[TILE_ROWS];                                                           \
        vector sums[TILE_ROWS][TILE_VECTORS], x[TILE_VECTORS];                                 \
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {                                           \
            rows[r] = (const real *)a->data + (r < n_rows ? i + r : i) * a->row_step;          \
            UNROLL for (int v = 0; v < n_vectors; v++)                                         \
                sums[r][v] = (vector){0};                                                      \
        }                                                                                      \
        ptrdiff_t at = 0, left = a->d;                                                         \
        do {                                                                                   \
            UNROLL for (int v = 0; v < n_vectors; v++)                                         \
                x[v] = load##bits(b + v * LANES##bits);                                        \
            UNROLL for (int r = 0; r < TILE_ROWS; r++)                                         \
                UNROLL for (int v = 0; v < n_vectors; v++)                                     \
                    sums[r][v] = fma##bits(splat##bits(rows[r][at]), x[v], sums[r][v]);        \
            at += step, b += b_step;                                                           \
        } while (--left);                                                                      \
        UNROLL for (int r = 0; r < TILE_ROWS; r++)                                             \
            if (r < n_rows)                                                                    \
                UNROLL for (int v = 0; v < n_vectors; v++) {                                   \
                    real *to = out + (i + r) * out_step + v * LANES##bits;                     \
                    store##bits(to, add ? sums[r][v] + load##bits(to) : sums[r][v]);           \
                }                                                                              \
    }                                                                                          \
                                                                                               \
    static void multiply##bits(const Matrix *a, const Matrix *b, const Matrix *out, int add)   \
    {                                                                                          \
        const Matrix left = *a;                                                                \
        for (ptrdiff_t j = 0; j < b->d; j += TILE_VECTORS * LANES##bits) {                     \
            const ptrdiff_t n_left = (b->d - j + LANES##bits - 1) / LANES##bits;               \
            UNROLL for (int n = 1; n <= TILE_VECTORS; n++)                                     \
                if (n == (n_left < TILE_VECTORS ? n_left : TILE_VECTORS))                      \
                    for (ptrdiff_t i = 0; i < left.n; i += TILE_ROWS)                          \
                        multiply_tile##bits(n, &left, i, (const real *)b->data + j,            \
                                            b->row_step, (real *)out->data + j, out->row_step, \
                                            add);                                              \
        }                                                                                      \
    }
MULTIPLY_TILE(float, f32v, 32)
MULTIPLY_TILE(double, f64v, 64)

static void multiply(const Matrix *a, const Matrix *b, const Matrix *out, int add)
{
    a->single ? multiply32(a, b, out, add) : multiply64(a, b, out, add);
}
