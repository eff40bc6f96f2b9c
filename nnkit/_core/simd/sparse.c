/* Products with sparse rows. */
#include "vector.h"

/* Vectors of a sparse row's sum that are held at once. */
enum { SPARSE_VECTORS = 4 };

#define MULTIPLY_SPARSE(real, vector, bits)                                                      \
    INLINE void sparse_run##bits(int n_vectors, const SparseRows *a, ptrdiff_t i, const real *b, \
                                 ptrdiff_t b_step, real scale, real keep, real *out)             \
    {                                                                                            \
        vector sums[SPARSE_VECTORS] = {0};                                                       \
        for (int64_t s = a->offsets[i]; s < a->offsets[i + 1]; s++)                              \
            UNROLL for (int v = 0; v < n_vectors; v++)                                           \
                sums[v] = fma##bits(splat##bits(((const real *)a->values)[s]),                   \
                                    load##bits(b + a->columns[s] * b_step + v * LANES##bits),    \
                                    sums[v]);                                                    \
        UNROLL for (int v = 0; v < n_vectors; v++, out += LANES##bits)                           \
            store##bits(out, scale * sums[v] + keep * load##bits(out));                          \
    }                                                                                            \
                                                                                                 \
    static void multiply_sparse##bits(SparseRows a, ptrdiff_t first, ptrdiff_t stop, Matrix b,   \
                                      real scale, real keep, Matrix out)                         \
    {                                                                                            \
        for (ptrdiff_t j = 0; j < b.d; j += SPARSE_VECTORS * LANES##bits) {                      \
            const ptrdiff_t n_left = (b.d - j + LANES##bits - 1) / LANES##bits;                  \
            UNROLL for (int n = 1; n <= SPARSE_VECTORS; n++)                                     \
                if (n == (n_left < SPARSE_VECTORS ? n_left : SPARSE_VECTORS))                    \
                    for (ptrdiff_t i = first; i < stop; i++)                                     \
                        sparse_run##bits(n, &a, i, (const real *)b.data + j, b.row_step, scale,  \
                                         keep, (real *)out.data + i * out.row_step + j);         \
        }                                                                                        \
    }
MULTIPLY_SPARSE(float, f32v, 32)
MULTIPLY_SPARSE(double, f64v, 64)

static void multiply_sparse(const SparseRows *a, ptrdiff_t first, ptrdiff_t stop, const Matrix *b,
                            double scale, double keep, const Matrix *out)
{
    if (b->single)
        multiply_sparse32(*a, first, stop, *b, (float)scale, (float)keep, *out);
    else
        multiply_sparse64(*a, first, stop, *b, scale, keep, *out);
}

static void spread_terms(Term *terms, ptrdiff_t n_terms, const SparseRows *postings,
                         ptrdiff_t first, ptrdiff_t stop, double *dots)
{
    const int32_t *rows = postings->columns;
    const double *values = postings->values;
    memset(dots, 0, (stop - first) * TERM_LANES * sizeof *dots);
    for (Term *term = terms; term < terms + n_terms; term++) {
        f64v weights[TERM_LANES / LANES64];
        memcpy(weights, term->weights, sizeof weights);
        int64_t at = term->next;
        if (term + 8 < terms + n_terms) {
            __builtin_prefetch(rows + term[8].next);
            __builtin_prefetch(values + term[8].next);
        }
        for (const int64_t end = term->end; at < end && rows[at] < stop; at++) {
            double *to = dots + (rows[at] - first) * TERM_LANES;
            const f64v value = splat64(values[at]);
            UNROLL for (int v = 0; v < TERM_LANES / LANES64; v++)
                store64(to + v * LANES64, load64(to + v * LANES64) + value * weights[v]);
        }
        term->next = at;
    }
}

static ptrdiff_t sift_dots(double *dots, const double *squares, ptrdiff_t n,
                           const double *lane_squares, const double *bounds, double share,
                           int32_t *found)
{
    ptrdiff_t n_found = 0;
    for (ptrdiff_t i = 0; i < n; i++, dots += TERM_LANES) {
        unsigned lanes = 0;
        UNROLL for (int j = 0; j < TERM_LANES; j += LANES64) {
            f64v total = load64(lane_squares + j) + squares[i], key = total - 2 * load64(dots + j);
            store64(dots + j, key);
            lanes |= at_most64(key - share * total, load64(bounds + j)) << j;
        }
        for (; lanes; lanes &= lanes - 1)
            found[n_found++] = i * TERM_LANES + __builtin_ctz(lanes);
    }
    return n_found;
}
