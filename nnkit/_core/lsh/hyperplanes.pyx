"""The products [1, X] @ planes in float64, and their signs as packed bits."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t

from nnkit._core.metric.distance cimport Distance
from nnkit._core.metric.pairwise cimport Pairwise
from nnkit._core.runtime.team cimport Team, ceil_div

cnp.import_array()


@cython.final
cdef class PlaneProducts(Pairwise):
    """A matrix of products with the planes' normals, which is stored as products or as bits."""

    cdef const double[::1] biases
    cdef double[:, ::1] products
    cdef uint8_t[:, ::1] bits

    def __init__(self, cnp.ndarray points, cnp.ndarray planes):
        self.metric, self.tiled = Distance("product", "key", len(planes) - 1).metric, True
        self.hold_matrix(&self.x, points)
        self.hold_matrix(&self.y, planes[1:].T.copy())
        self.biases, self.products, self.bits = planes[0].copy(), None, None

    cdef void store(self, double* keys, Py_ssize_t i, Py_ssize_t column,
                    Py_ssize_t n) noexcept nogil:
        cdef const double* biases = &self.biases[column]
        cdef Py_ssize_t j, byte
        cdef uint8_t bits
        if self.bits is None:
            for j in range(n):
                self.products[i, column + j] = keys[j] + biases[j]
            return
        for byte in range(ceil_div(n, 8)):
            bits = 0
            for j in range(8 * byte, min(8 * byte + 8, n)):
                bits |= (keys[j] + biases[j] >= 0) << (7 - j % 8)
            self.bits[i, column // 8 + byte] = bits


def project(cnp.ndarray points, cnp.ndarray planes, cnp.ndarray out, Team team):
    """Fill `out` for (n, d) points and (d + 1, m) planes.

    `out` takes the (n, m) products if it is float64, or their packed signs, (n, ceil(m / 8)), if it
    is uint8.
    """
    cdef PlaneProducts job = PlaneProducts(points, planes)
    if cnp.PyArray_TYPE(out) == cnp.NPY_UINT8:
        job.bits = out
    else:
        job.products = out
    job.run(team)
