/* Tiles over contiguous rows, with columns across lanes. */
#include "vector.h"

static double largest_magnitude(const void *values, ptrdiff_t n, int single)
{
    /* Without its sign a float orders as an integer does, and NaN comes after infinity. */
#define LARGEST(real, integer, no_sign)                        \
    {                                                          \
        integer largest = 0, bits;                             \
        for (ptrdiff_t i = 0; i < n; i++) {                    \
            memcpy(&bits, (const real *)values + i, sizeof bits); \
            bits &= no_sign;                                   \
            largest = bits > largest ? bits : largest;         \
        }                                                      \
        real result;                                           \
        memcpy(&result, &largest, sizeof result);              \
        return result;                                         \
    }
    if (single)
        LARGEST(float, int32_t, INT32_MAX)
    LARGEST(double, int64_t, INT64_MAX)
#undef LARGEST
}

/* The canonical sum has eight accumulators. Several rows at once hide the adds' latency,
 * and have their cache misses overlap. */
enum { ACCUMULATORS = 8, ROW_VECTORS = ACCUMULATORS / LANES64, ROWS_AT_ONCE = LANES64 / 2 };

INLINE void keys_of_rows(NormKind kind, int query_single, int single, int n_rows,
                         const void *query, const Matrix *data, const int64_t *points,
                         double *keys)
{
    const void *rows[ROWS_AT_ONCE];
    f64v sums[ROWS_AT_ONCE][ROW_VECTORS] = {0};
    UNROLL for (int r = 0; r < n_rows; r++)
        rows[r] = element(data->data, points[r] * data->row_step, single);

    ptrdiff_t whole = data->d - data->d % ACCUMULATORS;
    for (ptrdiff_t j = 0; j < whole; j += ACCUMULATORS)
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
            f64v q = get_lanes(query, j + v * LANES64, query_single);
            UNROLL for (int r = 0; r < n_rows; r++) {
                f64v x = get_lanes(rows[r], j + v * LANES64, single);
                sums[r][v] = kind == MINUS_PRODUCT
                                 ? sums[r][v] - q * x
                                 : canonical_add(kind, sums[r][v], canonical_term(kind, q - x));
            }
        }

    UNROLL for (int r = 0; r < n_rows; r++) {
        double key = 0;
        UNROLL for (int a = 0; a < ACCUMULATORS; a++) {
            double sum = sums[r][a / LANES64][a % LANES64];
            if (whole + a < data->d) {
                double q = get(query, whole + a, query_single), x = get(rows[r], whole + a, single);
                double gap = fabs(q - x);
                sum = kind == SUM_SQUARES     ? sum + gap * gap
                      : kind == MINUS_PRODUCT ? sum - q * x
                      : kind == SUM_ABSOLUTE  ? sum + gap
                                              : (gap > sum ? gap : sum);
            }
            key = kind == MAX_ABSOLUTE ? (sum > key ? sum : key) : key + sum;
        }
        keys[r] = key;
    }
}

INLINE void keys_of_list(NormKind kind, int query_single, int single, const void *query,
                         const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys)
{
    ptrdiff_t i = 0;
    for (; i + ROWS_AT_ONCE <= n; i += ROWS_AT_ONCE)
        keys_of_rows(kind, query_single, single, ROWS_AT_ONCE, query, data, points + i, keys + i);
    if (ROWS_AT_ONCE > 2 && i + 2 <= n) {
        keys_of_rows(kind, query_single, single, ROWS_AT_ONCE / 2, query, data, points + i,
                     keys + i);
        i += 2;
    }
    for (; i < n; i++)
        keys_of_rows(kind, query_single, single, 1, query, data, points + i, keys + i);
}

INLINE void keys_of_kind(NormKind kind, int query_single, int single, const void *query,
                         const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys)
{
    if (kind == MINUS_PRODUCT)
        keys_of_list(MINUS_PRODUCT, query_single, single, query, data, points, n, keys);
    else
        FOR_KIND(kind, keys_of_list, query_single, single, query, data, points, n, keys);
}

static void row_keys(NormKind kind, const Matrix *queries, ptrdiff_t query, const Matrix *data,
                     const int64_t *points, ptrdiff_t n, double *keys)
{
    const void *q = element(queries->data, query * queries->row_step, queries->single);
    if (queries->single && data->single)
        keys_of_kind(kind, 1, 1, q, data, points, n, keys);
    else if (queries->single)
        keys_of_kind(kind, 1, 0, q, data, points, n, keys);
    else if (data->single)
        keys_of_kind(kind, 0, 1, q, data, points, n, keys);
    else
        keys_of_kind(kind, 0, 0, q, data, points, n, keys);
}

INLINE void keys_of_matches(NormKind kind, int a_single, int b_single, Matrix a, Matrix b,
                            double *keys)
{
    for (int64_t i = 0; i < a.n; i++)
        keys_of_rows(kind, a_single, b_single, 1, element(a.data, i * a.row_step, a_single), &b, &i,
                     keys + i);
}

static void matching_keys(NormKind kind, const Matrix *a, const Matrix *b, double *keys)
{
    if (kind == MINUS_PRODUCT || a->single != b->single)
        for (int64_t i = 0; i < a->n; i++)
            row_keys(kind, a, i, b, &i, 1, keys + i);
    else if (a->single)
        FOR_KIND(kind, keys_of_matches, 1, 1, *a, *b, keys);
    else
        FOR_KIND(kind, keys_of_matches, 0, 0, *a, *b, keys);
}
