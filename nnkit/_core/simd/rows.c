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
