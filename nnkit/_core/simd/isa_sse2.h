/* SSE2, which every x86-64 CPU has. See vector.h for what each operation means. */
#include <emmintrin.h>

enum { TILE_ROWS = 4, TILE_VECTORS = 2, CODE_LIMIT = 127, CODE_BIAS = 128 };

INLINE unsigned at_most64(f64v a, f64v b) { return _mm_movemask_pd(_mm_cmple_pd(a, b)); }
INLINE unsigned at_most32(f32v a, f32v b) { return _mm_movemask_ps(_mm_cmple_ps(a, b)); }
INLINE f64v min64(f64v a, f64v b) { return _mm_min_pd(a, b); }
INLINE f64v max64(f64v a, f64v b) { return _mm_max_pd(a, b); }
INLINE f32v max32(f32v a, f32v b) { return _mm_max_ps(a, b); }
INLINE i32v dot_pairs(i16v a, i16v b) { return (i32v)_mm_madd_epi16((__m128i)a, (__m128i)b); }
INLINE i32v max_i32(i32v a, i32v b) { return b ^ ((a ^ b) & (a > b)); }
INLINE f64v fma64(f64v a, f64v b, f64v c) { return a * b + c; }
INLINE f32v fma32(f32v a, f32v b, f32v c) { return a * b + c; }
INLINE f64v sqrt64(f64v a) { return (f64v){sqrt(a[0]), sqrt(a[1])}; }
INLINE f32v sqrt32(f32v a) { return (f32v){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])}; }
INLINE f32v min32(f32v a, f32v b) { return -max32(-a, -b); }
INLINE f32v reciprocal32(f32v a) { return 1 / a; }
INLINE f32v alternate(f32v a, f32v b, int odd)
{
    return (f32v){a[odd], a[2 + odd], b[odd], b[2 + odd]};
}
INLINE f64v widen(f32half a) { return __builtin_convertvector(a, f64v); }
INLINE i64v count_below(i64v counts, f64v a, f64v b) { return counts - (i64v)(a < b); }
INLINE f64v swap_lanes(f64v a, int gap) { return (f64v){a[gap], a[0]}; }
INLINE f64v compress(f64v a, unsigned bits) { return (f64v){a[~bits & 1], a[1]}; }

INLINE u8v look_up(u8v tables, u8v nibbles)
{
    u8v found;
    for (int i = 0; i < VECTOR_BYTES; i++)
        found[i] = tables[nibbles[i]];
    return found;
}

INLINE u64v count_ones(u64v a)
{
    a -= a >> 1 & UINT64_MAX / 3;
    a = (a & UINT64_MAX / 5) + (a >> 2 & UINT64_MAX / 5);
    return (u64v)_mm_sad_epu8((__m128i)((a + (a >> 4)) & UINT64_MAX / 17), _mm_setzero_si128());
}

INLINE void fold_sums(u16v even, u16v odd, i32v *out)
{
    UNROLL for (int half = 0; half < 2; half++) {
        __m128i sums = (__m128i)(half ? odd : even);
        out[2 * half] = (i32v)_mm_unpacklo_epi16(sums, sums) >> 16;
        out[2 * half + 1] = (i32v)_mm_unpackhi_epi16(sums, sums) >> 16;
    }
}

INLINE f32v narrow_both(f64v a, f64v b)
{
    return _mm_movelh_ps(_mm_cvtpd_ps(a), _mm_cvtpd_ps(b));
}

INLINE i32v dot_words(i32v sums, i32v a, i32v b) { return sums + dot_pairs((i16v)a, (i16v)b); }

INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    u16v u = (u16v)biased_bytes, s = (u16v)signed_bytes;
    return sums + dot_pairs((i16v)(u & 0xff), (i16v)(s << 8) >> 8) +
           dot_pairs((i16v)(u >> 8), (i16v)s >> 8);
}

INLINE i32v pack_bytes(i32v a, i32v b, i32v c, i32v d)
{
    return (i32v)_mm_packs_epi16(_mm_packs_epi32((__m128i)a, (__m128i)b),
                                 _mm_packs_epi32((__m128i)c, (__m128i)d));
}
