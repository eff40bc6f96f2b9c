/* The vocabulary that tiles are written in: GCC/Clang vector types, and the few operations
 * that each isa_*.h header supplies because the operators cannot express them. */
#ifndef NNKIT_VECTOR_H
#define NNKIT_VECTOR_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "tiles.h"

/* Tiles take flags such as `single` as constants, and are specialised by inlining. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
/* Stops the compiler from reordering a sum of integers, which it does by spilling the terms. */
#ifdef __x86_64__
#define IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define IN_REGISTER(vector) __asm__("" : "+w"(vector))
#endif

enum { LANES64 = VECTOR_BYTES / 8, LANES32 = VECTOR_BYTES / 4 };

typedef double f64v __attribute__((vector_size(VECTOR_BYTES)));
typedef float f32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t i64v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64v __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t i16v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t u8v __attribute__((vector_size(VECTOR_BYTES)));
typedef float f32half __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Each header defines TILE_ROWS, TILE_VECTORS, CODE_LIMIT, CODE_BIAS and:
 *   at_most64, at_most32   a bit per lane where a <= b
 *   min64, max64, min32, max32, max_i32   for values that are not NaN
 *   fma64, fma32           a * b + c, fused or not
 *   sqrt64, sqrt32, widen  the root; float32 lanes as float64
 *   reciprocal32           1 / a, to 12 bits or more
 *   alternate              every second lane of a and then of b
 *   swap_lanes             lane i exchanged with lane i ^ gap
 *   count_below            counts + 1 in the lanes where a < b
 *   compress               the lanes whose bit is set, moved to the front
 *   look_up                within each 16 bytes, the entries of `tables` that `nibbles` number
 *   count_ones             the bits that are set in each 64-bit lane
 *   fold_sums              16 signed totals, over every 16 bytes, of `even`'s lanes and `odd`'s
 *   narrow_both            the lanes of a and then of b, as float32
 *   dot_words              sums + the dot products of two 16-bit codes and two others
 *   dot_bytes              sums + the dot products of four codes plus CODE_BIAS, and four codes
 *   pack_bytes             the lanes of four vectors, each from -128 to 127, as bytes in order
 * Where `dot_bytes` is two multiplications, it defines HALF_DOTS and gives them separately:
 *   half_dots              the dot products of each two of those codes, in 16 bits
 *   add_halves             sums + each two such lanes, taken as signed
 */
#include ISA_HEADER

#define LOADER(name, type)            \
    INLINE type name(const void *p)   \
    {                                 \
        type v;                       \
        memcpy(&v, p, sizeof v);      \
        return v;                     \
    }
LOADER(load64, f64v)
LOADER(load32, f32v)
LOADER(load_half, f32half)
LOADER(load_i64, i64v)
LOADER(load_i32, i32v)

INLINE void store64(void *p, f64v v) { memcpy(p, &v, sizeof v); }
INLINE void store32(void *p, f32v v) { memcpy(p, &v, sizeof v); }

INLINE f64v splat64(double x) { return x - (f64v){0}; }
INLINE f32v splat32(float x) { return x - (f32v){0}; }
INLINE f64v abs64(f64v v) { return (f64v)((i64v)v & INT64_MAX); }
INLINE f32v abs32(f32v v) { return (f32v)((i32v)v & INT32_MAX); }

/* `where` is the result of a vector comparison. */
INLINE f64v select64(i64v where, f64v yes, f64v no)
{
    return (f64v)((where & (i64v)yes) | (~where & (i64v)no));
}

INLINE i64v lane_numbers(void)
{
    static const int64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return load_i64(numbers);
}

/* A bit for each 64-bit lane that is in use when n > 0 elements remain. */
INLINE unsigned live_lanes(ptrdiff_t n) { return (1u << (n < LANES64 ? n : LANES64)) - 1; }

INLINE double least_lane(f64v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v = min64(v, swap_lanes(v, gap));
    return v[0];
}

INLINE double greatest_lane(f64v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v = max64(v, swap_lanes(v, gap));
    return v[0];
}

INLINE double total64(f64v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v += swap_lanes(v, gap);
    return v[0];
}

INLINE float total32(f32v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v += (f32v)swap_lanes((f64v)v, gap);
    return v[0] + v[1];
}

/* Access to arrays that are float32 if `single` and float64 if not, as float64. */
INLINE void *element(const void *base, ptrdiff_t i, int single)
{
    return (char *)base + i * (single ? 4 : 8);
}

INLINE double get(const void *base, ptrdiff_t i, int single)
{
    return single ? ((const float *)base)[i] : ((const double *)base)[i];
}

INLINE void put(void *base, ptrdiff_t i, int single, double x)
{
    if (single)
        ((float *)base)[i] = (float)x;
    else
        ((double *)base)[i] = x;
}

INLINE f64v get_lanes(const void *base, ptrdiff_t i, int single)
{
    return single ? widen(load_half(element(base, i, 1))) : load64(element(base, i, 0));
}

INLINE void put_lanes(void *base, ptrdiff_t i, int single, f64v v)
{
    if (single) {
        f32half narrow = __builtin_convertvector(v, f32half);
        memcpy(element(base, i, 1), &narrow, sizeof narrow);
    } else {
        store64(element(base, i, 0), v);
    }
}

/* A difference along column j, up to its sign. In a periodic box, it goes the shorter way round. */
INLINE f64v nearest_image(f64v difference, const double *periods, ptrdiff_t j)
{
    return periods ? min64(abs64(difference), periods[j] - abs64(difference)) : difference;
}

/* One step of the canonical sum. The build turns contraction off, so nothing is fused. */
INLINE f64v canonical_term(NormKind kind, f64v difference)
{
    return kind == SUM_SQUARES ? difference * difference : abs64(difference);
}

INLINE f64v canonical_add(NormKind kind, f64v total, f64v term)
{
    return kind == MAX_ABSOLUTE ? max64(total, term) : total + term;
}

/* Expands `call(kind, ...)` once for each of the three plain norms, with the kind a constant.
 * Any other kind stops the program, since it would get a wrong answer. */
#define FOR_KIND(kind, call, ...)                               \
    ((kind) == SUM_SQUARES    ? call(SUM_SQUARES, __VA_ARGS__)  \
     : (kind) == SUM_ABSOLUTE ? call(SUM_ABSOLUTE, __VA_ARGS__) \
                              : ((kind) == MAX_ABSOLUTE ? (void)0 : __builtin_trap(), \
                                 call(MAX_ABSOLUTE, __VA_ARGS__)))

/* The `allowed` bits of the panel that begins at `point`. Widths divide 64. */
INLINE uint64_t allowed_in_panel(const Sweep *sweep, ptrdiff_t point, int width)
{
    return sweep->allowed[point >> 6] >> (point & 63) & ~(uint64_t)0 >> (64 - width);
}

#endif
