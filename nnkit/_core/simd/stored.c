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

INLINE double wide_value(ValueType type, const void *row, ptrdiff_t j)
{
    return type == FLOAT64 ? ((const double *)row)[j] : narrow_value(type, row, j);
}

INLINE void decode_as(ValueType type, const StoredRows *rows, ptrdiff_t row, double *restrict point)
{
    const void *values = (const char *)rows->values + row * rows->row_bytes;
    const double *terms = rows->terms ? rows->terms + rows->n_terms * row : NULL;
    const ptrdiff_t d = rows->width;
    if (rows->factors) {
        for (ptrdiff_t j = 0; j < d; j++)
            point[j] = wide_value(type, values, j) * rows->factors[j];
    } else if (rows->n_terms == 4) {
        const double divisor = terms[0] ? terms[0] : 1;
        for (ptrdiff_t j = 0; j < d; j++)
            point[j] = (wide_value(type, values, j) - terms[2] - terms[3]) / divisor * terms[1];
    } else if (type == FLOAT64) {
        const double divisor = terms[0] ? terms[0] : 1;
        for (ptrdiff_t j = 0; j < d; j++)
            point[j] = wide_value(type, values, j) / divisor * terms[1];
    } else {
        decode_narrow(type, values, d, terms, point);
    }
    if (terms)
        point[d] = terms[0] == 0;
}

static void decode_row(const StoredRows *rows, ptrdiff_t row, void *point)
{
    if (rows->type == FLOAT64)
        decode_as(FLOAT64, rows, row, point);
    else if (rows->type == FLOAT32)
        decode_as(FLOAT32, rows, row, point);
    else if (rows->type == FLOAT16)
        decode_as(FLOAT16, rows, row, point);
    else if (rows->type == UINT8)
        decode_as(UINT8, rows, row, point);
    else
        decode_as(INT8, rows, row, point);
}
