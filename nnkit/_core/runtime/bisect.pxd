"""The one binary search. No branch depends on the numbers, so none is mispredicted."""

from libc.stdint cimport int32_t, int64_t

ctypedef fused Number:
    int32_t
    int64_t
    double


cdef inline Py_ssize_t count_below(const Number* ascending, Py_ssize_t n,
                                   Number limit) noexcept nogil:
    """Return how many of n numbers are below a limit, which is the place of the first other."""
    cdef Py_ssize_t half, count = 0, n_answers = n + 1
    while n_answers > 1:
        half = n_answers >> 1
        count += half & -<Py_ssize_t>(ascending[count + half - 1] < limit)
        n_answers -= half
    return count
