from libc.math cimport sqrt

from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Frame, Projection


cdef class Axes(Arena):
    cdef readonly object centre, words
    cdef Frame frame
    cdef Projection projection


cdef inline double underflow_floor(Py_ssize_t d, double unit) noexcept nogil:
    """Return the error from underflow: in a frame's float32, and in a canonical sum of squares."""
    return 2.0 ** -40 + sqrt(d) * 2.0 ** -536 * unit


cdef inline Py_ssize_t shortening_floats(Py_ssize_t d) noexcept nogil:
    """Return the scratch of `tiles.shorten`: a row of floats, and then a tile of 16-bit rows."""
    return 4 * (d + VECTOR_PAD)
