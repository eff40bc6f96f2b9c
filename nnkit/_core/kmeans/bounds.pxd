"""Distances as float32 bounds in a frame's units, rounded outwards by more than any tie's width."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport SUM_SQUARES, Frame, Matrix


cdef inline float above(const Frame* frame, double key) noexcept nogil:
    return sqrt(key) * frame.unit * (1 + 1e-6) + frame.floor


cdef inline float below(const Frame* frame, double key) noexcept nogil:
    return min(sqrt(key) * frame.unit * (1 - 1e-6), 1e18) - frame.floor


cdef inline float drift(const Frame* frame, const Matrix* before, const Matrix* after,
                        int64_t centre) noexcept nogil:
    """Return a bound on how far a centre has moved."""
    cdef double key
    tiles.row_keys(SUM_SQUARES, before, centre, after, &centre, 1, &key)
    return above(frame, key)
