"""Sums that are each the unrounded total of a high and a low part, and their means."""

from nnkit._core.runtime.team cimport tiles
from nnkit._core.sparse.rows cimport add_unrounded


cdef struct Divisor:
    double weight, rest  # a total weight, and what rounding it left out
    double upper, lower  # halves of the weight's bits


cdef inline void add_entry(const double* value, double weight, double* high,
                           double* low) noexcept nogil:
    """Do as `add_row` does, for one value."""
    if weight == 1 or weight == -1:
        add_unrounded(high, low, weight * value[0])
    else:
        tiles.add_row(value, 1, False, weight, high, low)


cdef inline double upper_half(double x) noexcept nogil:
    cdef double spread = 134217729.0 * x  # 2 ** 27 + 1
    return spread - (spread - x)


cdef inline Divisor divisor(double high, double low) noexcept nogil:
    cdef double weight = high + low, upper = upper_half(weight)
    return Divisor(weight, (high - weight) + low, upper, weight - upper)


cdef inline double mean_of(double high, double low, Divisor by) noexcept nogil:
    """Divide, and correct the quotient by its remainder, which is exact by Dekker's product.

    That needs neither a branch nor a fused product, so loops of it use vectors.
    """
    cdef double mean = (high + low) / by.weight, product = mean * by.weight
    cdef double upper = upper_half(mean), lower = mean - upper
    cdef double lost = (((upper * by.upper - product) + upper * by.lower + lower * by.upper)
                        + lower * by.lower)
    return mean + (((high - product) - lost) + low - mean * by.rest) / by.weight
