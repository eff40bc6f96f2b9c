/* AVX-512 with VNNI. See vector.h for what each operation means. */
#include <immintrin.h>

/* 24 accumulators, of 32 registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, CODE_LIMIT = 127, CODE_BIAS = 128 };

INLINE unsigned at_most64(f64v a, f64v b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
INLINE unsigned at_most32(f32v a, f32v b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE f64v min64(f64v a, f64v b) { return _mm512_min_pd(a, b); }
INLINE f64v max64(f64v a, f64v b) { return _mm512_max_pd(a, b); }
INLINE f32v min32(f32v a, f32v b) { return _mm512_min_ps(a, b); }
INLINE f32v max32(f32v a, f32v b) { return _mm512_max_ps(a, b); }
INLINE i32v max_i32(i32v a, i32v b) { return (i32v)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE f64v fma64(f64v a, f64v b, f64v c) { return _mm512_fmadd_pd(a, b, c); }
INLINE f32v fma32(f32v a, f32v b, f32v c) { return _mm512_fmadd_ps(a, b, c); }
INLINE f64v sqrt64(f64v a) { return _mm512_sqrt_pd(a); }
INLINE f32v sqrt32(f32v a) { return _mm512_sqrt_ps(a); }
INLINE f32v reciprocal32(f32v a) { return _mm512_rcp14_ps(a); }
INLINE f32v alternate(f32v a, f32v b, int odd)
{
    const i32v evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)(evens + odd), b);
}
INLINE f64v widen(f32half a) { return _mm512_cvtps_pd(a); }
/* On Zen 4 and 5 the zeroing form waits for whatever its register last held. */
INLINE f64v compress(f64v a, unsigned bits) { return _mm512_mask_compress_pd(a, bits, a); }

INLINE f64v swap_lanes(f64v a, int gap)
{
    return gap == 4   ? _mm512_shuffle_f64x2(a, a, 0x4e)
           : gap == 2 ? _mm512_permutex_pd(a, 0x4e)
                      : _mm512_permute_pd(a, 0x55);
}

INLINE i64v count_below(i64v counts, f64v a, f64v b)
{
    return (i64v)_mm512_mask_add_epi64((__m512i)counts, _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ),
                                       (__m512i)counts, _mm512_set1_epi64(1));
}

INLINE u8v look_up(u8v tables, u8v nibbles)
{
    return (u8v)_mm512_shuffle_epi8((__m512i)tables, (__m512i)nibbles);
}

INLINE u64v count_ones(u64v a)
{
    const u8v ones = (u8v)_mm512_broadcast_i32x4(
        _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    u8v counts = look_up(ones, (u8v)a & 15) + look_up(ones, (u8v)(a >> 4) & 15);
    return (u64v)_mm512_sad_epu8((__m512i)counts, _mm512_setzero_si512());
}

INLINE void fold_sums(u16v even, u16v odd, i32v *out)
{
    __m512i a = (__m512i)even, b = (__m512i)odd;
    __m512i pairs =
        _mm512_add_epi16(_mm512_shuffle_i64x2(a, b, 0x44), _mm512_shuffle_i64x2(a, b, 0xee));
    pairs = _mm512_shuffle_i64x2(pairs, pairs, 0xd8); /* even, odd, even, odd */
    out[0] = (i32v)_mm512_cvtepi16_epi32(
        _mm256_add_epi16(_mm512_castsi512_si256(pairs), _mm512_extracti64x4_epi64(pairs, 1)));
}

INLINE f32v narrow_both(f64v a, f64v b)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1);
}

INLINE i32v dot_words(i32v sums, i32v a, i32v b)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    /* With the intrinsic, gcc 12 copies and spills every accumulator on every step. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(biased_bytes), "v"(signed_bytes));
    return sums;
}

INLINE i32v pack_bytes(i32v a, i32v b, i32v c, i32v d)
{
    const i32v order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b),
                                       _mm512_packs_epi32((__m512i)c, (__m512i)d));
    return (i32v)_mm512_permutexvar_epi32((__m512i)order, bytes);
}
