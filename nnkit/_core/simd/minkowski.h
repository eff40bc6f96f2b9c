/* Minkowski distances with points across lanes, to about 1e-15. */
#ifndef NNKIT_MINKOWSKI_H
#define NNKIT_MINKOWSKI_H

#include "powers.h"

INLINE f64v integer_power(f64v x, unsigned p)
{
    f64v power = p & 1 ? x : splat64(1);
    while (p >>= 1) {
        x *= x;
        if (p & 1)
            power *= x;
    }
    return power;
}

/* Distances from `query` to the points whose column j begins at columns[j * step]. */
INLINE f64v minkowski_lanes(double p, const double *periods, const double *query,
                            const void *columns, ptrdiff_t step, ptrdiff_t d, int single)
{
#define GAP(j) abs64(nearest_image(get_lanes(columns, j * step, single) - query[j], periods, j))
    f64v largest = {0}, total = {0};
    for (ptrdiff_t j = 0; j < d; j++)
        largest = max64(largest, GAP(j));

    f64v divisor = select64((i64v)(largest > 0), largest, splat64(1));
    unsigned whole = p <= 64 && p == (int)p ? (unsigned)p : 0;
    for (ptrdiff_t j = 0; j < d; j++) {
        f64v ratio = GAP(j) / divisor;
        total += whole      ? integer_power(ratio, whole)
                 : p == 0.5 ? sqrt64(ratio)
                            : (f64v)((i64v)exp2_64(log2_64(ratio) * p) & (ratio >= DBL_MIN));
    }
    return largest * exp2_64(log2_64(max64(total, splat64(1))) / p);
#undef GAP
}

#endif
