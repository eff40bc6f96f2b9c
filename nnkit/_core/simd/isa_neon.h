/* 64-bit Arm, with or without the dot-product extension. See vector.h for what each operation
 * means. */
#include <arm_neon.h>

/* 24 accumulators, of 32 registers. Products here are of two signed bytes. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, CODE_LIMIT = 127, CODE_BIAS = 0 };

INLINE unsigned at_most64(f64v a, f64v b)
{
    return vaddvq_u64((uint64x2_t)((a <= b) & (i64v){1, 2}));
}

INLINE unsigned at_most32(f32v a, f32v b)
{
    return vaddvq_u32((uint32x4_t)((a <= b) & (i32v){1, 2, 4, 8}));
}

/* Like x86's, these give b if either is NaN. */
INLINE f64v min64(f64v a, f64v b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
INLINE f64v max64(f64v a, f64v b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
INLINE f32v min32(f32v a, f32v b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE f32v max32(f32v a, f32v b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE i32v max_i32(i32v a, i32v b) { return vmaxq_s32(a, b); }
INLINE f64v fma64(f64v a, f64v b, f64v c) { return vfmaq_f64(c, a, b); }
INLINE f32v fma32(f32v a, f32v b, f32v c) { return vfmaq_f32(c, a, b); }
INLINE f64v sqrt64(f64v a) { return vsqrtq_f64(a); }
INLINE f32v sqrt32(f32v a) { return vsqrtq_f32(a); }

INLINE f32v reciprocal32(f32v a)
{
    float32x4_t rough = vrecpeq_f32(a);
    return rough * vrecpsq_f32(a, rough);
}

INLINE f32v alternate(f32v a, f32v b, int odd) { return odd ? vuzp2q_f32(a, b) : vuzp1q_f32(a, b); }
INLINE f64v widen(f32half a) { return vcvt_f64_f32(a); }
INLINE i64v count_below(i64v counts, f64v a, f64v b) { return counts - (i64v)(a < b); }
INLINE f64v swap_lanes(f64v a, int gap) { return (f64v){a[gap], a[0]}; }
INLINE f64v compress(f64v a, unsigned bits) { return (f64v){bits & 1 ? a[0] : a[1], a[1]}; }

INLINE u8v look_up(u8v tables, u8v nibbles)
{
    return (u8v)vqtbl1q_u8((uint8x16_t)tables, (uint8x16_t)nibbles);
}

INLINE u64v count_ones(u64v a)
{
    return (u64v)vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(vcntq_u8((uint8x16_t)a))));
}

INLINE void fold_sums(u16v even, u16v odd, i32v *out)
{
    UNROLL for (int half = 0; half < 2; half++) {
        int16x8_t sums = (int16x8_t)(half ? odd : even);
        out[2 * half] = vmovl_s16(vget_low_s16(sums)), out[2 * half + 1] = vmovl_high_s16(sums);
    }
}

INLINE f32v narrow_both(f64v a, f64v b)
{
    return vcvt_high_f32_f64(vcvt_f32_f64(a), b);
}

INLINE i32v dot_words(i32v sums, i32v a, i32v b)
{
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE i32v pack_bytes(i32v a, i32v b, i32v c, i32v d)
{
    return (i32v)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)a, (int16x8_t)b),
                           (int8x16_t)vuzp1q_s16((int16x8_t)c, (int16x8_t)d));
}

#ifdef __ARM_FEATURE_DOTPROD
INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    return vdotq_s32(sums, (int8x16_t)biased_bytes, (int8x16_t)signed_bytes);
}
#else
INLINE i32v dot_bytes(i32v sums, i32v biased_bytes, i32v signed_bytes)
{
    int8x16_t a = (int8x16_t)biased_bytes, b = (int8x16_t)signed_bytes;
    int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(a, b))); /* 2 * 127 * 127 fits */
}
#endif
