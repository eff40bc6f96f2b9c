/* Hamming's distance between rows of any numbers. */
#include "vector.h"

INLINE ptrdiff_t count_unequal(const void *a, int a_single, const void *b, int b_single,
                               ptrdiff_t d)
{
    i32v counts = {0}; /* a float64 counts in two lanes */
    ptrdiff_t j = 0;
    if (a_single && b_single)
        for (; j + LANES32 <= d; j += LANES32)
            counts -= (i32v)(load32(element(a, j, 1)) != load32(element(b, j, 1)));
    else
        for (; j + LANES64 <= d; j += LANES64)
            counts -= (i32v)(get_lanes(a, j, a_single) != get_lanes(b, j, b_single));
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        counts += (i32v)swap_lanes((f64v)counts, gap);
    ptrdiff_t total = counts[0] + (a_single && b_single ? counts[1] : 0);
    for (; j < d; j++)
        total += get(a, j, a_single) != get(b, j, b_single);
    return total;
}

INLINE void unequal_as(int query_single, int data_single, const Matrix *queries, ptrdiff_t query,
                       const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys)
{
    const void *own = element(queries->data, query * queries->row_step, query_single);
    for (ptrdiff_t i = 0; i < n; i++) {
        const void *row = element(data->data, points[i] * data->row_step, data_single);
        keys[i] = count_unequal(own, query_single, row, data_single, data->d) / (double)data->d;
    }
}

static void unequal_keys(const Norm *norm, const Matrix *queries, ptrdiff_t query,
                         const Matrix *data, const int64_t *points, ptrdiff_t n, double *keys)
{
    (void)norm;
    if (queries->single && data->single)
        unequal_as(1, 1, queries, query, data, points, n, keys);
    else if (queries->single)
        unequal_as(1, 0, queries, query, data, points, n, keys);
    else if (data->single)
        unequal_as(0, 1, queries, query, data, points, n, keys);
    else
        unequal_as(0, 0, queries, query, data, points, n, keys);
}
