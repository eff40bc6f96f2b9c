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

/* Lower bounds on the distances to two vectors of float64 points, whose powers are taken together
 * in float32. That is several times as fast for a p that is not whole. */
INLINE void minkowski_bounds(double p, const double *query, const double *columns, ptrdiff_t step,
                             ptrdiff_t d, double *bounds)
{
#define GAP(v) abs64(load64(columns + j * step + v * LANES64) - query[j])
    f64v largest[2] = {0}, inverse[2];
    for (ptrdiff_t j = 0; j < d; j++)
        UNROLL for (int v = 0; v < 2; v++)
            largest[v] = max64(largest[v], GAP(v));
    UNROLL for (int v = 0; v < 2; v++)
        inverse[v] = 1 / max64(largest[v], splat64(DBL_MIN));

    f32v total = {0};
    for (ptrdiff_t j = 0; j < d; j++) {
        /* The ratios' upper halves, less the gap between the two exponents' biases, round them down
         * to float32. Those below its range are left out. */
        i32v halves = (i32v)alternate((f32v)(GAP(0) * inverse[0]), (f32v)(GAP(1) * inverse[1]), 1);
        f32v ratio = (f32v)((max_i32(halves, (i32v){0} + (897 << 20)) - (896 << 20)) << 3);
        total += (f32v)((i32v)exp2_32(log2_32(ratio) * (float)p) & (halves >= 897 << 20));
    }
    const double share = 1 - (1 + p) * 0x1p-16 - d * 0x1p-23;
    UNROLL for (int v = 0; v < 2; v++) {
        f64v sum = max64(get_lanes(&total, v * LANES64, 1) * share, splat64(1));
        store64(bounds + v * LANES64, largest[v] * exp2_64(log2_64(sum) / p));
    }
#undef GAP
}

#endif
