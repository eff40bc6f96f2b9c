"""The product tile, for contiguous float64 vectors."""

from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport Matrix


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double total
    cdef Matrix row = Matrix(<void*>x, 1, n, n, 1, False), out = Matrix(&total, 1, 1, 1, 1, False)
    cdef Matrix column = Matrix(<void*>y, n, 1, 1, n, False)
    tiles.multiply(&row, &column, &out, False)
    return total
