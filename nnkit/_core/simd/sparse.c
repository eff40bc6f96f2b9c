/* Products and overlaps with sparse rows. */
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

/* Rows of 32 bytes are half a cache line, so twice as many stay in the cache. */
#define MULTIPLY_SHORT(real, bits)                                                               \
    static void multiply_short##bits(SparseRows a, ptrdiff_t first, ptrdiff_t stop, Matrix b,    \
                                     real scale, real keep, Matrix out)                          \
    {                                                                                            \
        typedef real row __attribute__((vector_size(32), aligned(sizeof(real))));                \
        for (ptrdiff_t i = first; i < stop; i++) {                                               \
            row sums = {0};                                                                      \
            for (int64_t s = a.offsets[i]; s < a.offsets[i + 1]; s++)                            \
                sums += ((const real *)a.values)[s] * ((const row *)b.data)[a.columns[s]];       \
            ((row *)out.data)[i] = scale * sums + keep * ((row *)out.data)[i];                   \
        }                                                                                        \
    }
MULTIPLY_SHORT(float, 32)
MULTIPLY_SHORT(double, 64)

static void multiply_sparse(const SparseRows *a, ptrdiff_t first, ptrdiff_t stop, const Matrix *b,
                            double scale, double keep, const Matrix *out)
{
    const int is_short = b->row_step == (b->single ? 8 : 4) && out->row_step == b->row_step;
    if (b->single)
        (is_short ? multiply_short32 : multiply_sparse32)(*a, first, stop, *b, (float)scale,
                                                          (float)keep, *out);
    else
        (is_short ? multiply_short64 : multiply_sparse64)(*a, first, stop, *b, scale, keep, *out);
}

/* What one column adds to the overlaps of queries with a point, whose value is not 0. */
INLINE f64v overlap(Summand kind, f64v queries, f64v value)
{
    const f64v zero = {0}, half = splat64(0.5);
    const f64v stored = select64((i64v)(queries != 0), half, zero);
    if (kind == ABSOLUTE_GAP)
        return abs64(max64(min64(value, max64(queries, zero)), min64(queries, zero)));
    if (kind == ANY_GAP)
        return stored + select64((i64v)(queries == value), half, zero);
    if (kind == RELATIVE_GAP)
        return stored + half - half * (abs64(queries - value) / (abs64(queries) + abs64(value)));
    return queries * value;
}

INLINE void spread_overlaps(Summand kind, Term *terms, ptrdiff_t n_terms,
                            const SparseRows *postings, ptrdiff_t first, ptrdiff_t stop,
                            double *overlaps)
{
    const int32_t *rows = postings->columns;
    const double *values = postings->values;
    for (Term *term = terms; term < terms + n_terms; term++) {
        f64v weights[TERM_LANES / LANES64];
        UNROLL for (int v = 0; v < TERM_LANES / LANES64; v++)
            weights[v] = load64(term->weights + v * LANES64);
        int64_t at = term->next;
        if (term + 8 < terms + n_terms) {
            __builtin_prefetch(rows + term[8].next);
            __builtin_prefetch(values + term[8].next);
        }
        for (const int64_t end = term->end; at < end && rows[at] < stop; at++) {
            double *to = overlaps + (rows[at] - first) * TERM_LANES;
            const f64v value = splat64(values[at]);
            UNROLL for (int v = 0; v < TERM_LANES / LANES64; v++, to += LANES64)
                store64(to, load64(to) + overlap(kind, weights[v], value));
        }
        term->next = at;
    }
}

/* Expands `call(kind, ...)` once for each kind of overlap, with the kind a constant. */
#define FOR_OVERLAP(kind, call, ...)                            \
    ((kind) == ABSOLUTE_GAP   ? call(ABSOLUTE_GAP, __VA_ARGS__) \
     : (kind) == ANY_GAP      ? call(ANY_GAP, __VA_ARGS__)      \
     : (kind) == RELATIVE_GAP ? call(RELATIVE_GAP, __VA_ARGS__) \
                              : call(SQUARED_GAP, __VA_ARGS__))

static void spread_terms(Summand kind, Term *terms, ptrdiff_t n_terms, const SparseRows *postings,
                         ptrdiff_t first, ptrdiff_t stop, double *overlaps)
{
    memset(overlaps, 0, (stop - first) * TERM_LANES * sizeof *overlaps);
    FOR_OVERLAP(kind, spread_overlaps, terms, n_terms, postings, first, stop, overlaps);
}

INLINE void gather_overlaps(Summand kind, const Term *terms, const int32_t *slots,
                            SparseRows points, ptrdiff_t first, ptrdiff_t stop, double *overlaps)
{
    for (ptrdiff_t i = first; i < stop; i++) {
        f64v sums[TERM_LANES / LANES64] = {0};
        for (int64_t s = points.offsets[i]; s < points.offsets[i + 1]; s++) {
            const double *weights = terms[slots[points.columns[s]] - 1].weights;
            const f64v value = splat64(((const double *)points.values)[s]);
            UNROLL for (int v = 0; v < TERM_LANES / LANES64; v++)
                sums[v] += overlap(kind, load64(weights + v * LANES64), value);
        }
        UNROLL for (int v = 0; v < TERM_LANES / LANES64; v++, overlaps += LANES64)
            store64(overlaps, sums[v]);
    }
}

static void gather_terms(Summand kind, const Term *terms, const int32_t *slots,
                         const SparseRows *points, ptrdiff_t first, ptrdiff_t stop,
                         double *overlaps)
{
    FOR_OVERLAP(kind, gather_overlaps, terms, slots, *points, first, stop, overlaps);
}

INLINE ptrdiff_t sift_keys(int negate, double *overlaps, const double *sizes, ptrdiff_t n,
                           const Sieve *sieve, int32_t *found)
{
    const Sieve own = *sieve; /* which no store can change, so it stays in registers */
    ptrdiff_t n_found = 0;
    for (ptrdiff_t i = 0; i < n; i++, overlaps += TERM_LANES) {
        const f64v size = splat64(sizes[i]);
        unsigned lanes = 0;
        UNROLL for (int j = 0; j < TERM_LANES; j += LANES64) {
            const f64v total = load64(own.sizes + j) + size, shared = load64(overlaps + j);
            const f64v key = negate ? 0 - shared : fma64(splat64(-2), shared, total);
            store64(overlaps + j, key);
            lanes |= at_most64(key, load64(own.slopes + j) * total + load64(own.limits + j)) << j;
        }
        for (; lanes; lanes &= lanes - 1)
            found[n_found++] = i * TERM_LANES + __builtin_ctz(lanes);
    }
    return n_found;
}

static ptrdiff_t sift_overlaps(Summand kind, double *overlaps, const double *sizes, ptrdiff_t n,
                               const Sieve *sieve, int32_t *found)
{
    return kind == NEGATED_PRODUCT ? sift_keys(1, overlaps, sizes, n, sieve, found)
                                   : sift_keys(0, overlaps, sizes, n, sieve, found);
}
