/* Tiles for PCA, ICA and NMF, in either precision. Rows are contiguous, and all but the data's
 * are padded to whole cache lines. */
#include "powers.h"
#include "products.h"

INLINE void centre_as(int from_single, int single, const Frame *frame, Matrix from, Matrix to)
{
    const double *centre = frame->centre, unit = frame->unit;
    for (ptrdiff_t i = 0; i < from.n; i++) {
        const void *row = element(from.data, i * from.row_step, from_single);
        void *out = element(to.data, i * to.row_step, single);
        ptrdiff_t j = 0;
        for (; j + LANES64 <= from.d; j += LANES64)
            put_lanes(out, j, single, (get_lanes(row, j, from_single) - load64(centre + j)) * unit);
        for (; j < from.d; j++)
            put(out, j, single, (get(row, j, from_single) - centre[j]) * unit);
    }
}

static void centre_rows(const Frame *frame, const Matrix *from, const Matrix *to)
{
    if (from->single)
        to->single ? centre_as(1, 1, frame, *from, *to) : centre_as(1, 0, frame, *from, *to);
    else
        to->single ? centre_as(0, 1, frame, *from, *to) : centre_as(0, 0, frame, *from, *to);
}

#define CONTRAST(real, vector, bits)                                                    \
    /* Replaces a vector of s with g(s), and returns g'(s). */                          \
    INLINE vector contrast##bits(Contrast kind, real alpha, real *at)                   \
    {                                                                                   \
        const vector x = load##bits(at);                                                \
        vector g = x * x * x, slope = 3 * x * x;                                        \
        if (kind == LOG_COSH) {                                                         \
            vector y = min##bits(x * (alpha * (real)(2 / LOG_2)), splat##bits(60));     \
            g = 1 - 2 / (exp2_##bits(y) + 1);                                           \
            slope = fma##bits(-alpha * g, g, splat##bits(alpha));                       \
        } else if (kind == GAUSSIAN) {                                                  \
            vector bell = exp2_##bits(x * x * (real)(-0.5 / LOG_2));                    \
            g = x * bell;                                                               \
            slope = fma##bits(-x, g, bell);                                             \
        }                                                                               \
        store##bits(at, g);                                                             \
        return slope;                                                                   \
    }                                                                                   \
                                                                                        \
    static void apply_contrast##bits(Contrast kind, real alpha, Matrix s, real *slopes) \
    {                                                                                   \
        for (ptrdiff_t i = 0, j; i < s.n; i++) {                                        \
            real *row = (real *)s.data + i * s.row_step;                                \
            vector total = {0};                                                         \
            for (j = 0; j + LANES##bits <= s.d; j += LANES##bits)                       \
                total += contrast##bits(kind, alpha, row + j);                          \
            slopes[i] += total##bits(total);                                            \
            if (j < s.d)                                                                \
                total = contrast##bits(kind, alpha, row + j);                           \
            for (int lane = 0; j + lane < s.d; lane++)                                  \
                slopes[i] += total[lane];                                               \
        }                                                                               \
    }
CONTRAST(float, f32v, 32)
CONTRAST(double, f64v, 64)

static void apply_contrast(Contrast kind, double alpha, const Matrix *sources, void *slopes)
{
    if (sources->single)
        apply_contrast32(kind, (float)alpha, *sources, slopes);
    else
        apply_contrast64(kind, alpha, *sources, slopes);
}

/* Each coordinate waits for the last, so a few vectors of columns take turns. A lane stops by its
 * own test, so its answer does not depend on the others. */
#define DESCEND(real, vector, integers, bits)                                                    \
    INLINE void descend_group##bits(int n, ptrdiff_t first, Matrix gram, Matrix slopes,          \
                                    Matrix factor, int n_sweeps, real tol)                       \
    {                                                                                            \
        real *const xs = (real *)factor.data + first * LANES##bits;                              \
        real *const ys = (real *)slopes.data + first * LANES##bits;                              \
        integers moving[4];                                                                      \
        UNROLL for (int v = 0; v < n; v++)                                                       \
            moving[v] = ~(integers){0};                                                          \
        for (unsigned settled = 0; n_sweeps-- && settled != (1u << LANES##bits) - 1;) {          \
            vector moved[4] = {0}, size[4] = {0}, steps[4];                                      \
            for (ptrdiff_t r = 0; r < factor.n; r++) {                                           \
                const real *g = (real *)gram.data + r * gram.row_step;                           \
                const real own = g[r], inverse = own > 0 ? 1 / own : 0;                          \
                UNROLL for (int v = 0; v < n; v++) {                                             \
                    real *at = xs + r * factor.row_step + v * LANES##bits;                       \
                    vector x = load##bits(at);                                                   \
                    vector slope = load##bits(ys + r * slopes.row_step + v * LANES##bits);       \
                    steps[v] = (vector)((integers)max##bits(slope * inverse, -x) & moving[v]);   \
                    store##bits(at, x += steps[v]);                                              \
                    moved[v] = fma##bits(own * steps[v], steps[v], moved[v]);                    \
                    size[v] = fma##bits(own * x, x, size[v]);                                    \
                }                                                                                \
                for (ptrdiff_t s = 0; s < factor.n; s++) {                                       \
                    const vector pull = splat##bits(g[s]);                                       \
                    UNROLL for (int v = 0; v < n; v++) {                                         \
                        real *at = ys + s * slopes.row_step + v * LANES##bits;                   \
                        store##bits(at, fma##bits(-pull, steps[v], load##bits(at)));             \
                    }                                                                            \
                }                                                                                \
            }                                                                                    \
            settled = ~0u;                                                                       \
            UNROLL for (int v = 0; v < n; v++) {                                                 \
                moving[v] &= (integers)(moved[v] > tol * tol * size[v]);                         \
                settled &= at_most##bits(moved[v], tol * tol * size[v]);                         \
            }                                                                                    \
        }                                                                                        \
    }                                                                                            \
                                                                                                 \
    static void descend##bits(Matrix gram, Matrix slopes, Matrix factor, int n_sweeps, real tol) \
    {                                                                                            \
        const ptrdiff_t n_vectors = (factor.d + LANES##bits - 1) / LANES##bits;                  \
        COVER_ROWS(n_vectors, 4, descend_group##bits, gram, slopes, factor, n_sweeps, tol);      \
    }
DESCEND(float, f32v, i32v, 32)
DESCEND(double, f64v, i64v, 64)

static void descend(const Matrix *gram, const Matrix *slopes, const Matrix *factor, int n_sweeps,
                    double tol)
{
    if (factor->single)
        descend32(*gram, *slopes, *factor, n_sweeps, (float)tol);
    else
        descend64(*gram, *slopes, *factor, n_sweeps, tol);
}

#define RATIOS(real, vector, bits)                                                              \
    static double sum_logs##bits(Matrix data, Matrix ratios)                                    \
    {                                                                                           \
        double sum = 0;                                                                         \
        for (ptrdiff_t i = 0; i < data.n; i++) {                                                \
            const real *row = (real *)data.data + i * data.row_step;                            \
            const real *own = (real *)ratios.data + i * ratios.row_step;                        \
            vector terms = {0};                                                                 \
            for (ptrdiff_t j = 0; j < data.d; j += LANES##bits)                                 \
                terms += load##bits(row + j) *                                                  \
                         log2_##bits(max##bits(load##bits(own + j), splat##bits(LEAST_MODEL))); \
            for (int lane = 0; lane < LANES##bits; lane++)                                      \
                sum += terms[lane];                                                             \
        }                                                                                       \
        return sum * LOG_2;                                                                     \
    }                                                                                           \
                                                                                                \
    static void sample##bits(SparseRows a, ptrdiff_t first, ptrdiff_t stop, Matrix left,        \
                             Matrix right, real *out)                                           \
    {                                                                                           \
        for (ptrdiff_t i = first; i < stop; i++)                                                \
            for (int64_t s = a.offsets[i]; s < a.offsets[i + 1]; s++) {                         \
                const real *x = (real *)left.data + i * left.row_step;                          \
                const real *y = (real *)right.data + a.columns[s] * right.row_step;             \
                vector sums = {0};                                                              \
                for (ptrdiff_t j = 0; j < left.d; j += LANES##bits)                             \
                    sums = fma##bits(load##bits(x + j), load##bits(y + j), sums);               \
                real model = total##bits(sums);                                                 \
                out[s] = ((real *)a.values)[s] / (model > LEAST_MODEL ? model : LEAST_MODEL);   \
            }                                                                                   \
    }
RATIOS(float, f32v, 32)
RATIOS(double, f64v, 64)

static double sum_logs(const Matrix *data, const Matrix *ratios)
{
    return data->single ? sum_logs32(*data, *ratios) : sum_logs64(*data, *ratios);
}

static void divide_sparse(const SparseRows *a, ptrdiff_t first, ptrdiff_t stop, const Matrix *left,
                          const Matrix *right, void *out)
{
    if (left->single)
        sample32(*a, first, stop, *left, *right, out);
    else
        sample64(*a, first, stop, *left, *right, out);
}
