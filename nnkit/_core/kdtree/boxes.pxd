"""Bounds on the keys between the points of two boxes. They agree with canonical keys to rounding.

One box is given by its d lows and its d highs, and the other as a tree holds it. Neither is empty.
"""

from nnkit._core.runtime.tiles cimport MAX_ABSOLUTE, SUM_ABSOLUTE, SUM_SQUARES, Norm


cdef inline double least_key(const Norm* norm, const double* low, const double* high,
                             const double* box, Py_ssize_t d) noexcept nogil:
    """Return a key below that of any pair."""
    cdef Py_ssize_t j
    cdef double side, key = 0
    for j in range(d):
        side = max(low[j] - box[d + j], box[j] - high[j], 0.0)
        if norm.periods != NULL:
            side = min(side, norm.periods[j] - max(high[j] - box[j], box[d + j] - low[j]))
        if norm.kind == SUM_SQUARES:
            key += side * side
        else:
            key = key + side if norm.kind == SUM_ABSOLUTE else max(key, side)
    return key


cdef inline double greatest_key(const Norm* norm, const double* low, const double* high,
                                const double* box, Py_ssize_t d) noexcept nogil:
    """Return a key above that of any pair."""
    cdef Py_ssize_t j
    cdef double side, key = 0
    for j in range(d):
        side = max(high[j] - box[j], box[d + j] - low[j])
        if norm.periods != NULL:
            side = min(side, 0.5 * norm.periods[j],
                       norm.periods[j] - max(low[j] - box[d + j], box[j] - high[j]))
        if norm.kind == SUM_SQUARES:
            key += side * side
        else:
            key = max(key, side) if norm.kind == MAX_ABSOLUTE else key + side
    return key
