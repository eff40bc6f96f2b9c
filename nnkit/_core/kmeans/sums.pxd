"""Means of sums that are each the unrounded total of a high and a low part."""

from libc.math cimport fma


cdef struct Divisor:
    double weight, rest  # a total weight, and what rounding it left out


cdef inline Divisor divisor(double high, double low) noexcept nogil:
    return Divisor(high + low, (high - (high + low)) + low)


cdef inline double corrected(double mean, double high, double low, Divisor by) noexcept nogil:
    """Correct the `mean`, which is (high + low) / by.weight, if either sum was rounded."""
    if low == 0 and by.rest == 0:
        return mean
    return mean + (fma(-mean, by.weight, high) + low - mean * by.rest) / by.weight
