/* Tiles for PCA, ICA and NMF, in either precision. Rows are contiguous, and all but the data's
 * are padded to whole cache lines. */
#include "powers.h"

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

#define CONTRAST(real, vector, bits)                                                        \
    static void apply_contrast##bits(Contrast kind, real alpha, Matrix s, real *slopes)     \
    {                                                                                       \
        for (ptrdiff_t j = 0; j < s.d; j += LANES##bits) {                                  \
            vector total = load##bits(slopes + j);                                          \
            for (ptrdiff_t i = 0; i < s.n; i++) {                                           \
                real *at = (real *)s.data + i * s.row_step + j;                             \
                vector x = load##bits(at), g;                                               \
                if (kind == LOG_COSH) {                                                     \
                    vector y = min##bits(x * (alpha * (real)(2 / LOG_2)), splat##bits(60)); \
                    g = 1 - 2 / (exp2_##bits(y) + 1);                                       \
                    total += alpha * (1 - g * g);                                           \
                } else if (kind == GAUSSIAN) {                                              \
                    vector bell = exp2_##bits(x * x * (real)(-0.5 / LOG_2));                \
                    g = x * bell;                                                           \
                    total += bell - x * g;                                                  \
                } else {                                                                    \
                    g = x * x * x;                                                          \
                    total += 3 * x * x;                                                     \
                }                                                                           \
                store##bits(at, g);                                                         \
            }                                                                               \
            store##bits(slopes + j, total);                                                 \
        }                                                                                   \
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

/* A lane stops by its own test, so its answer does not depend on the others. */
#define DESCEND(real, vector, integers, bits)                                                     \
    static void descend##bits(Matrix gram, Matrix targets, Matrix factor, int n_sweeps, real tol, \
                              vector *x)                                                          \
    {                                                                                             \
        const ptrdiff_t k = factor.n;                                                             \
        vector *slopes = x + k;                                                                   \
        for (ptrdiff_t j = 0; j < factor.d; j += LANES##bits) {                                   \
            integers moving = ~(integers){0};                                                     \
            for (ptrdiff_t r = 0; r < k; r++) {                                                   \
                x[r] = load##bits((real *)factor.data + r * factor.row_step + j);                 \
                slopes[r] = load##bits((real *)targets.data + r * targets.row_step + j);          \
            }                                                                                     \
            for (ptrdiff_t r = 0; r < k; r++) {                                                   \
                const real *g = (real *)gram.data + r * gram.row_step;                            \
                for (ptrdiff_t s = 0; s < k; s++)                                                 \
                    slopes[s] = fma##bits(splat##bits(g[s]), -x[r], slopes[s]);                   \
            }                                                                                     \
            for (int sweep = 0; sweep < n_sweeps; sweep++) {                                      \
                vector moved = {0}, size = {0};                                                   \
                for (ptrdiff_t r = 0; r < k; r++) {                                               \
                    const real *g = (real *)gram.data + r * gram.row_step;                        \
                    const real inverse = g[r] > 0 ? 1 / g[r] : 0;                                 \
                    vector step = max##bits(slopes[r] * inverse, -x[r]);                          \
                    step = (vector)((integers)step & moving);                                     \
                    x[r] += step;                                                                 \
                    moved += g[r] * step * step, size += g[r] * x[r] * x[r];                      \
                    for (ptrdiff_t s = 0; s < k; s++)                                             \
                        slopes[s] = fma##bits(splat##bits(g[s]), -step, slopes[s]);               \
                }                                                                                 \
                moving &= (integers)(moved > tol * tol * size);                                   \
                if (at_most##bits(moved, tol * tol * size) == (1u << LANES##bits) - 1)            \
                    break;                                                                        \
            }                                                                                     \
            for (ptrdiff_t r = 0; r < k; r++)                                                     \
                store##bits((real *)factor.data + r * factor.row_step + j, x[r]);                 \
        }                                                                                         \
    }
DESCEND(float, f32v, i32v, 32)
DESCEND(double, f64v, i64v, 64)

static void descend(const Matrix *gram, const Matrix *targets, const Matrix *factor, int n_sweeps,
                    double tol, void *scratch)
{
    if (factor->single)
        descend32(*gram, *targets, *factor, n_sweeps, (float)tol, scratch);
    else
        descend64(*gram, *targets, *factor, n_sweeps, tol, scratch);
}

/* One Newton step makes the reciprocal good to a few units of rounding, and beats a division. */
INLINE f32v quotient32(f32v a, f32v b)
{
    f32v rough = reciprocal32(b), guess = a * rough;
    return fma32(fma32(-guess, b, a), rough, guess);
}

INLINE f64v quotient64(f64v a, f64v b) { return a / b; }

#define RATIOS(real, vector, bits)                                                                 \
    static double divide##bits(Matrix data, Matrix model, int with_loss)                           \
    {                                                                                              \
        const vector least = splat##bits(LEAST_MODEL);                                             \
        double loss = 0;                                                                           \
        for (ptrdiff_t i = 0; i < data.n; i++) {                                                   \
            const real *row = (real *)data.data + i * data.row_step;                               \
            real *out = (real *)model.data + i * model.row_step;                                   \
            vector terms = {0};                                                                    \
            for (ptrdiff_t j = 0; j < data.d; j += LANES##bits) {                                  \
                vector x = load##bits(row + j);                                                    \
                vector ratio = quotient##bits(x, max##bits(load##bits(out + j), least));           \
                __builtin_prefetch(row + j + data.d);                                              \
                store##bits(out + j, ratio);                                                       \
                if (with_loss)                                                                     \
                    terms += x * log2_##bits(max##bits(ratio, least));                             \
            }                                                                                      \
            for (int lane = 0; with_loss && lane < LANES##bits; lane++)                            \
                loss += terms[lane];                                                               \
        }                                                                                          \
        return loss * LOG_2;                                                                       \
    }                                                                                              \
                                                                                                   \
    static void sample##bits(SparseRows a, ptrdiff_t first, ptrdiff_t stop, Matrix left,           \
                             Matrix right, real *out)                                              \
    {                                                                                              \
        for (ptrdiff_t i = first; i < stop; i++)                                                   \
            for (int64_t s = a.offsets[i]; s < a.offsets[i + 1]; s++) {                            \
                const real *x = (real *)left.data + i * left.row_step;                             \
                const real *y = (real *)right.data + a.columns[s] * right.row_step;                \
                vector sums = {0};                                                                 \
                for (ptrdiff_t j = 0; j < left.d; j += LANES##bits)                                \
                    sums = fma##bits(load##bits(x + j), load##bits(y + j), sums);                  \
                real model = total##bits(sums);                                                    \
                out[s] = ((real *)a.values)[s] / (model > LEAST_MODEL ? model : LEAST_MODEL);      \
            }                                                                                      \
    }
#define LEAST_MODEL 1e-30f
RATIOS(float, f32v, 32)
RATIOS(double, f64v, 64)

static double divide(const Matrix *data, const Matrix *model, int with_loss)
{
    return data->single ? divide32(*data, *model, with_loss) : divide64(*data, *model, with_loss);
}

static void divide_sparse(const SparseRows *a, ptrdiff_t first, ptrdiff_t stop, const Matrix *left,
                          const Matrix *right, void *out)
{
    if (left->single)
        sample32(*a, first, stop, *left, *right, out);
    else
        sample64(*a, first, stop, *left, *right, out);
}
