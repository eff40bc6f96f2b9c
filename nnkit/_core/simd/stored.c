/* Decoding stored rows. The loops have no branches, and the compiler turns them into vectors. */
#include "vector.h"

INLINE float float_of_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* A subnormal is read with a leading 1, which is then subtracted. No float32 here is subnormal,
 * which some CPUs are slow with. Infinities and NaN, which no valid row holds, come out finite. */
INLINE float float_of_half(uint32_t half)
{
    uint32_t bits = (half & 0x7fff) << 13, tiny = -(uint32_t)(bits < 1u << 23);
    uint32_t sign = (half & 0x8000) << 16;
    return float_of_bits((bits + (112u << 23) + (tiny & 1u << 23)) | sign) -
           float_of_bits(tiny & (113u << 23 | sign));
}

INLINE float narrow_value(ValueType type, const void *row, ptrdiff_t j)
{
    return type == FLOAT32   ? ((const float *)row)[j]
           : type == FLOAT16 ? float_of_half(((const uint16_t *)row)[j])
           : type == UINT8   ? ((const uint8_t *)row)[j]
                             : ((const int8_t *)row)[j];
}

INLINE void decode_narrow(ValueType type, const void *restrict row, ptrdiff_t d,
                          const double *terms, void *restrict point)
{
    if (!terms) {
        for (ptrdiff_t j = 0; j < d; j++)
            ((float *)point)[j] = narrow_value(type, row, j);
        return;
    }
    /* Two products give the quotient's very bits, several times as fast; see docs/exactness.md. */
    const double divisor = terms[0] ? terms[0] : 1, factor = terms[1], inverse = 1 / divisor;
    uint64_t bits;
    double high;
    memcpy(&bits, &inverse, sizeof bits);
    bits &= ~(uint64_t)0 << 24;
    memcpy(&high, &bits, sizeof high);
    const double low = (1 - high * divisor) / divisor;
    for (ptrdiff_t j = 0; j < d; j++) {
        double x = narrow_value(type, row, j);
        ((double *)point)[j] = (x * high + x * low) * factor;
    }
}

static void decode_row(const StoredRows *rows, ptrdiff_t row, void *point)
{
    const void *values = (const char *)rows->values + row * rows->row_bytes;
    const double *terms = rows->terms ? rows->terms + 2 * row : NULL;
    const ptrdiff_t d = rows->width;
    if (rows->type == FLOAT64) {
        const double divisor = terms[0] ? terms[0] : 1, factor = terms[1];
        for (ptrdiff_t j = 0; j < d; j++)
            ((double *)point)[j] = ((const double *)values)[j] / divisor * factor;
    } else if (rows->type == FLOAT32) {
        decode_narrow(FLOAT32, values, d, terms, point);
    } else if (rows->type == FLOAT16) {
        decode_narrow(FLOAT16, values, d, terms, point);
    } else if (rows->type == UINT8) {
        decode_narrow(UINT8, values, d, terms, point);
    } else {
        decode_narrow(INT8, values, d, terms, point);
    }
    if (terms)
        ((double *)point)[d] = terms[0] == 0;
}
