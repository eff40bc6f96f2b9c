/* Logarithms and powers of two, across lanes. */
#ifndef NNKIT_POWERS_H
#define NNKIT_POWERS_H

#include "vector.h"

/* Adding this to a small double leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p52
#define LOG_2 0.6931471805599453

/* For x >= 0. Zero and subnormal numbers count as the least normal one. Unless it may be `fused`,
 * it gives the same bits on every instruction set. */
INLINE f64v log2_as(int fused, f64v x)
{
    /* x = m * 2^e with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)). */
    const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    u64v bits = (u64v)max64(x, splat64(DBL_MIN)) + (one - root_half);
    f64v e = (f64v)((bits >> 52) + (u64v)splat64(ROUNDER)) - (ROUNDER + 1023);
    f64v m = (f64v)((bits & 0xfffffffffffff) + root_half);
    f64v s = (m - 1) / (m + 1), series = {0};
    UNROLL for (int n = 19; n > 0; n -= 2)
        series = fused ? fma64(series, s * s, splat64(2 / LOG_2 / n))
                       : series * (s * s) + 2 / LOG_2 / n;
    return fused ? fma64(series, s, e) : series * s + e;
}

INLINE f64v log2_64(f64v x) { return log2_as(1, x); }

/* For y < 1000. Results below 2^-1000 count as that. */
INLINE f64v exp2_64(f64v y)
{
    y = max64(y, splat64(-1000));
    f64v rounded = y + ROUNDER, r = (y - (rounded - ROUNDER)) * LOG_2;
    double coefficient = 1.0 / 479001600; /* 1 / 12! */
    f64v series = splat64(coefficient);
    UNROLL for (int n = 12; n > 0; n--)
        series = fma64(series, r, splat64(coefficient *= n));
    return (f64v)((u64v)series + ((u64v)rounded << 52));
}

/* To about 1e-6, for normal x > 0. */
INLINE f32v log2_32(f32v x)
{
    i32v e = ((i32v)x - 0x3f3504f3) >> 23;
    f32v m = (f32v)((i32v)x - e * 0x800000) - 1;
    /* A least-squares fit of log2(1 + m) / m, for 1 + m from sqrt(1/2) to sqrt(2). */
    static const float terms[] = {0.165191593f, -0.270955527f, 0.298267059f, -0.359201142f,
                                  0.48040166f, -0.721368453f, 1.44270102f};
    f32v series = splat32(terms[0]);
    UNROLL for (int n = 1; n < 7; n++)
        series = fma32(series, m, splat32(terms[n]));
    return fma32(series, m, __builtin_convertvector(e, f32v));
}

/* To about 2e-7. Exponents are limited to 60 either way, so that no square leaves the range. */
INLINE f32v exp2_32(f32v y)
{
    y = min32(max32(y, splat32(-60)), splat32(60));
    f32v rounded = y + 0x1.8p23f, r = (y - (rounded - 0x1.8p23f)) * (float)LOG_2;
    float coefficient = 1.0f / 720;
    f32v series = splat32(coefficient);
    UNROLL for (int n = 6; n > 0; n--)
        series = fma32(series, r, splat32(coefficient *= n));
    return (f32v)((u32v)series + ((u32v)rounded << 23));
}

#endif
