/* Matrix products for use within jobs, where BLAS and its threads must not be called. */
#include "products.h"

/* A tile keeps MOST_SUMS vectors of sums in registers, beside up to MOST_ACROSS of one operand. */
enum { MOST_ACROSS = TILE_VECTORS == 4 ? 4 : 3, MOST_SUMS = TILE_VECTORS == 4 ? 24 : 12 };
enum { MOST_DOWN = 8, DOTS_DOWN = MOST_SUMS / MOST_ACROSS };
/* What becomes of a product: it is stored, added, or stored as a quotient. */
typedef enum { STORED, ADDED, DIVISOR } Fate;

INLINE int rows_beside(int n_vectors)
{
    return MOST_SUMS / n_vectors < MOST_DOWN ? MOST_SUMS / n_vectors : MOST_DOWN;
}

/* How many of the n that are left to take across a tile. One alone would be slow. */
INLINE int next_across(ptrdiff_t n)
{
    return n <= MOST_ACROSS ? n : MOST_ACROSS - (n == MOST_ACROSS + 1);
}

/* Lanes run along the rows of b. Sums start from 0 and are added to `out` afterwards, so a caller
 * bounds their rounding error by the depth that it passes at once. */
#define MULTIPLY(real, vector, bits)                                                             \
    INLINE void multiply_tile##bits(int n_rows, ptrdiff_t i, int n_vectors, ptrdiff_t j,         \
                                    Fate fate, Matrix a, Matrix b, Matrix out, Matrix data)      \
    {                                                                                            \
        const real *left = (real *)a.data + i * a.row_step, *right = (real *)b.data + j;         \
        vector sums[MOST_DOWN][MOST_ACROSS], x[MOST_ACROSS];                                     \
        UNROLL for (int r = 0; r < n_rows; r++)                                                  \
            UNROLL for (int v = 0; v < n_vectors; v++)                                           \
                sums[r][v] = (vector){0};                                                        \
        do {                                                                                     \
            UNROLL for (int v = 0; v < n_vectors; v++)                                           \
                x[v] = load##bits(right + v * LANES##bits);                                      \
            __builtin_prefetch((const char *)right + 256);                                       \
            UNROLL for (int r = 0; r < n_rows; r++)                                              \
                UNROLL for (int v = 0; v < n_vectors; v++)                                       \
                    sums[r][v] = fma##bits(splat##bits(left[r * a.row_step]), x[v], sums[r][v]); \
            left += a.column_step, right += b.row_step;                                          \
        } while (--a.d);                                                                         \
        UNROLL for (int r = 0; r < n_rows; r++)                                                  \
            UNROLL for (int v = 0; v < n_vectors; v++) {                                         \
                const ptrdiff_t column = j + v * LANES##bits;                                    \
                real *to = (real *)out.data + (i + r) * out.row_step + column;                   \
                vector sum = sums[r][v];                                                         \
                if (fate == DIVISOR) {                                                           \
                    const real *from = (real *)data.data + (i + r) * data.row_step + column;     \
                    __builtin_prefetch(from + a.n * data.row_step, 0, 2);                        \
                    sum = load##bits(from) / max##bits(sum, splat##bits(LEAST_MODEL));           \
                }                                                                                \
                store##bits(to, fate == ADDED ? sum + load##bits(to) : sum);                     \
            }                                                                                    \
    }                                                                                            \
                                                                                                 \
    INLINE void multiply##bits(Fate fate, Matrix a, Matrix b, Matrix out, Matrix data)           \
    {                                                                                            \
        for (ptrdiff_t j = 0, across; j < b.d; j += across * LANES##bits) {                      \
            across = next_across((b.d - j + LANES##bits - 1) / LANES##bits);                     \
            UNROLL for (int n = 1; n <= MOST_ACROSS; n++)                                        \
                if (n == across)                                                                 \
                    COVER_ROWS(a.n, rows_beside(n), multiply_tile##bits, n, j, fate, a, b, out,  \
                               data);                                                            \
        }                                                                                        \
    }
MULTIPLY(float, f32v, 32)
MULTIPLY(double, f64v, 64)

/* Lanes run along the depth, for the dot products of a's rows with b's. The last vector overlaps
 * the one before it, so that rows need no padding. */
#define DOTS(real, vector, integers, bits)                                                        \
    INLINE void dots_step##bits(int n_rows, int across, const real *left, ptrdiff_t left_step,    \
                                const real *right, ptrdiff_t right_step, integers kept,           \
                                vector sums[][MOST_ACROSS])                                       \
    {                                                                                             \
        vector x[MOST_ACROSS];                                                                    \
        UNROLL for (int c = 0; c < across; c++)                                                   \
            x[c] = (vector)((integers)load##bits(right + c * right_step) & kept);                 \
        UNROLL for (int r = 0; r < n_rows; r++) {                                                 \
            vector y = load##bits(left + r * left_step);                                          \
            IN_REGISTER(y);                                                                       \
            UNROLL for (int c = 0; c < across; c++)                                               \
                sums[r][c] = fma##bits(y, x[c], sums[r][c]);                                      \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    INLINE void dots_tile##bits(int n_rows, ptrdiff_t i, int across, ptrdiff_t j, Matrix a,       \
                                Matrix b, Matrix out, integers last, int add)                     \
    {                                                                                             \
        const real *left = (real *)a.data + i * a.row_step;                                       \
        const real *right = (real *)b.data + j * b.row_step;                                      \
        const ptrdiff_t ahead = n_rows + j / MOST_ACROSS % n_rows;                                \
        /* What lies beyond a's rows may be another thread's, which is writing it. */             \
        const real *coming = left + (i + ahead < a.n ? ahead : 0) * a.row_step;                   \
        vector sums[DOTS_DOWN][MOST_ACROSS];                                                      \
        UNROLL for (int r = 0; r < n_rows; r++)                                                   \
            UNROLL for (int c = 0; c < across; c++)                                               \
                sums[r][c] = (vector){0};                                                         \
        const ptrdiff_t end = a.d - LANES##bits;                                                  \
        for (ptrdiff_t at = 0; at < end; at += LANES##bits) {                                     \
            __builtin_prefetch(coming + at, 0, 2);                                                \
            dots_step##bits(n_rows, across, left + at, a.row_step, right + at, b.row_step,        \
                            ~(integers){0}, sums);                                                \
        }                                                                                         \
        dots_step##bits(n_rows, across, left + end, a.row_step, right + end, b.row_step, last,    \
                        sums);                                                                    \
        UNROLL for (int r = 0; r < n_rows; r++)                                                   \
            UNROLL for (int c = 0; c < across; c++) {                                             \
                real *to = (real *)out.data + (i + r) * out.row_step + (j + c) * out.column_step; \
                *to = total##bits(sums[r][c]) + (add ? *to : 0);                                  \
            }                                                                                     \
    }                                                                                             \
                                                                                                  \
    INLINE void dots_band##bits(int n_rows, ptrdiff_t i, Matrix a, Matrix b, Matrix out,          \
                                integers last, int add)                                           \
    {                                                                                             \
        for (ptrdiff_t j = 0, across; j < b.n; j += across) {                                     \
            across = next_across(b.n - j);                                                        \
            UNROLL for (int n = 1; n <= MOST_ACROSS; n++)                                         \
                if (n == across)                                                                  \
                    dots_tile##bits(n_rows, i, n, j, a, b, out, last, add);                       \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    static void dots##bits(Matrix a, Matrix b, Matrix out, int add)                               \
    {                                                                                             \
        integers last;                                                                            \
        for (int lane = 0; lane < LANES##bits; lane++)                                            \
            last[lane] = -(LANES##bits - 1 - lane <= (a.d - 1) % LANES##bits);                    \
        if (a.d >= LANES##bits)                                                                   \
            COVER_ROWS(a.n, DOTS_DOWN, dots_band##bits, a, b, out, last, add);                    \
        for (ptrdiff_t i = 0; a.d < LANES##bits && i < a.n; i++)                                  \
            for (ptrdiff_t j = 0; j < b.n; j++) {                                                 \
                const real *x = (real *)a.data + i * a.row_step;                                  \
                const real *y = (real *)b.data + j * b.row_step;                                  \
                real sum = 0, *to = (real *)out.data + i * out.row_step + j * out.column_step;    \
                for (ptrdiff_t at = 0; at < a.d; at++)                                            \
                    sum += x[at] * y[at];                                                         \
                *to = sum + (add ? *to : 0);                                                      \
            }                                                                                     \
    }
DOTS(float, f32v, i32v, 32)
DOTS(double, f64v, i64v, 64)

INLINE Matrix transpose_of(Matrix m)
{
    return (Matrix){m.data, m.d, m.n, m.column_step, m.row_step, m.single};
}

static void multiply(const Matrix *a, const Matrix *b, const Matrix *out, int add)
{
    void (*dots)(Matrix, Matrix, Matrix, int) = a->single ? dots32 : dots64;
    const Fate fate = add ? ADDED : STORED;
    if (b->row_step != 1)
        a->single ? multiply32(fate, *a, *b, *out, *out) : multiply64(fate, *a, *b, *out, *out);
    else if (a->n >= b->d) /* the longer side is read once, and the shorter stays in the cache */
        dots(*a, transpose_of(*b), *out, add);
    else
        dots(transpose_of(*b), *a, transpose_of(*out), add);
}

static void divide(const Matrix *data, const Matrix *a, const Matrix *b, const Matrix *out)
{
    a->single ? multiply32(DIVISOR, *a, *b, *out, *data) : multiply64(DIVISOR, *a, *b, *out, *data);
}

/* Each entry below the diagonal is read once, for its own row and for its mirror image's. */
INLINE void symmetric_rows(int n_rows, ptrdiff_t i, ptrdiff_t first, Matrix a, const double *x,
                           double *y)
{
    i += first;
    const double *rows = (double *)a.data + i * a.row_step;
    f64v sums[4] = {0}, own[4];
    UNROLL for (int r = 0; r < n_rows; r++)
        own[r] = splat64(x[i + r]);
    ptrdiff_t j = 0;
    for (; j + LANES64 <= i; j += LANES64) {
        f64v across = load64(x + j), mirrored = load64(y + j);
        UNROLL for (int r = 0; r < n_rows; r++) {
            f64v entries = load64(rows + r * a.row_step + j);
            IN_REGISTER(entries);
            sums[r] = fma64(entries, across, sums[r]);
            mirrored = fma64(entries, own[r], mirrored);
        }
        store64(y + j, mirrored);
    }
    UNROLL for (int r = 0; r < n_rows; r++) {
        const double *row = rows + r * a.row_step;
        double sum = total64(sums[r]) + row[i + r] * x[i + r];
        for (ptrdiff_t at = j; at < i + r; at++)
            sum += row[at] * x[at], y[at] += row[at] * x[i + r];
        y[i + r] += sum;
    }
}

static void multiply_symmetric(const Matrix *a, ptrdiff_t first, ptrdiff_t stop, const double *x,
                               double *y)
{
    COVER_ROWS(stop - first, 4, symmetric_rows, first, *a, x, y);
}
