/* AVX2 with FMA, and AVX-VNNI if it is compiled for that. See vector.h for each operation. */
#include <immintrin.h>

#ifdef __AVXVNNI__
enum { TILE_ROWS = 6, TILE_VECTORS = 2, CODE_LIMIT = 127, CODE_BIAS = 128 };
#else
/* vpmaddubsw saturates at 32767, which 2 * 255 * 64 does not reach. */
enum { TILE_ROWS = 5, TILE_VECTORS = 2, CODE_LIMIT = 64, CODE_BIAS = 128 };
#endif

INLINE unsigned at_most64(f64v a, f64v b) { return _mm256_movemask_pd((f64v)(a <= b)); }
INLINE unsigned at_most32(f32v a, f32v b) { return _mm256_movemask_ps((f32v)(a <= b)); }
INLINE f64v min64(f64v a, f64v b) { return _mm256_min_pd(a, b); }
INLINE f64v max64(f64v a, f64v b) { return _mm256_max_pd(a, b); }
INLINE f32v min32(f32v a, f32v b) { return _mm256_min_ps(a, b); }
INLINE f32v max32(f32v a, f32v b) { return _mm256_max_ps(a, b); }
INLINE i32v max_i32(i32v a, i32v b) { return (i32v)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE f64v fma64(f64v a, f64v b, f64v c) { return _mm256_fmadd_pd(a, b, c); }
INLINE f32v fma32(f32v a, f32v b, f32v c) { return _mm256_fmadd_ps(a, b, c); }
INLINE f64v sqrt64(f64v a) { return _mm256_sqrt_pd(a); }
INLINE f32v sqrt32(f32v a) { return _mm256_sqrt_ps(a); }
INLINE f32v reciprocal32(f32v a) { return _mm256_rcp_ps(a); }
INLINE f32v alternate(f32v a, f32v b, int odd)
{
    f32v mixed = odd ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_shuffle_ps(a, b, 0x88);
    return (f32v)_mm256_permute4x64_pd((__m256d)mixed, 0xd8);
}
INLINE f64v widen(f32half a) { return _mm256_cvtps_pd(a); }
INLINE i64v count_below(i64v counts, f64v a, f64v b) { return counts - (i64v)(a < b); }

INLINE f64v swap_lanes(f64v a, int gap)
{
    return gap == 2 ? _mm256_permute2f128_pd(a, a, 1) : _mm256_permute_pd(a, 5);
}

INLINE f64v compress(f64v a, unsigned bits)
{
#define PICK(a, b, c, d) {2 * a, 2 * a + 1, 2 * b, 2 * b + 1, 2 * c, 2 * c + 1, 2 * d, 2 * d + 1}
    static const i32v picks[16] = {
        PICK(0, 0, 0, 0), PICK(0, 0, 0, 0), PICK(1, 0, 0, 0), PICK(0, 1, 0, 0),
        PICK(2, 0, 0, 0), PICK(0, 2, 0, 0), PICK(1, 2, 0, 0), PICK(0, 1, 2, 0),
        PICK(3, 0, 0, 0), PICK(0, 3, 0, 0), PICK(1, 3, 0, 0), PICK(0, 1, 3, 0),
        PICK(2, 3, 0, 0), PICK(0, 2, 3, 0), PICK(1, 2, 3, 0), PICK(0, 1, 2, 3),
    };
#undef PICK
    return (f64v)_mm256_permutevar8x32_ps((f32v)a, (__m256i)picks[bits]);
}

INLINE u8v look_up(u8v tables, u8v nibbles)
{
    return (u8v)_mm256_shuffle_epi8((__m256i)tables, (__m256i)nibbles);
}

INLINE u64v count_ones(u64v a)
{
    const u8v ones = (u8v)_mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    u8v counts = look_up(ones, (u8v)a & 15) + look_up(ones, (u8v)(a >> 4) & 15);
    return (u64v)_mm256_sad_epu8((__m256i)counts, _mm256_setzero_si256());
}

INLINE void fold_sums(u16v even, u16v odd, i32v *out)
{
    UNROLL for (int half = 0; half < 2; half++) {
        __m256i sums = (__m256i)(half ? odd : even);
        __m128i upper = _mm256_extracti128_si256(sums, 1);
        __m128i total = _mm_add_epi16(_mm256_castsi256_si128(sums), upper);
        out[half] = (i32v)_mm256_cvtepi16_epi32(total);
    }
}

INLINE f32v narrow_both(f64v a, f64v b)
{
    return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a));
}

#ifdef __AVXVNNI__
/* In assembly for the reason in isa_avx512.h. Without {vex}, these would be AVX-512's forms. */
INLINE i32v dot_words(i32v sums, i32v a, i32v b)
{
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(biased_bytes), "x"(signed_bytes));
    return sums;
}
#else
INLINE i32v dot_words(i32v sums, i32v a, i32v b)
{
    return sums + (i32v)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#define HALF_DOTS
INLINE u16v half_dots(i32v biased_bytes, i32v signed_bytes)
{
    return (u16v)_mm256_maddubs_epi16((__m256i)biased_bytes, (__m256i)signed_bytes);
}

INLINE i32v add_halves(i32v sums, u16v halves)
{
    return dot_words(sums, (i32v)halves, (i32v)_mm256_set1_epi16(1));
}

INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    return add_halves(sums, half_dots(biased_bytes, signed_bytes));
}
#endif

INLINE i32v pack_bytes(i32v a, i32v b, i32v c, i32v d)
{
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                       _mm256_packs_epi32((__m256i)c, (__m256i)d));
    return (i32v)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}
