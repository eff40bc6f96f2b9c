"""Sparse rows, with the same directions and the same canonical distances as dense ones.

A zero adds nothing to an accumulator, so skipping it changes no bit.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport HALF, DistanceView
from nnkit._core.runtime.team cimport Arena

cnp.import_array()


cdef class CsrRows(Arena):
    """A valid (n, d) CSR matrix, with ascending columns, as kernels read it."""

    def __init__(self, matrix):
        self.arrays = offsets, columns, values = (
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
        )
        cdef double[::1] out = np.empty(matrix.shape[0])
        self.hold_array(&self.csr.offsets, offsets)
        self.hold_array(&self.csr.columns, columns)
        self.hold_array(&self.csr.values, values)
        self.hold_array(&self.csr.squares, out.base)
        self.csr.n, self.csr.d = matrix.shape
        self.longest = np.diff(offsets).max(initial=0)
        cdef Py_ssize_t i, s
        cdef double high, low
        with nogil:
            for i in range(self.csr.n):
                high = low = 0
                for s in range(self.csr.offsets[i], self.csr.offsets[i + 1]):
                    add_unrounded(&high, &low, self.csr.values[s] * self.csr.values[s])
                out[i] = high + low


cdef inline double in_order(const double* sums) noexcept nogil:
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]


cdef double sparse_key(const DistanceView* metric, const Csr* a, Py_ssize_t i, const Csr* b,
                       Py_ssize_t j, double scale) noexcept nogil:
    """Return the canonical sum of squares, of differences that are first multiplied by `scale`."""
    cdef Py_ssize_t s = a.offsets[i], a_end = a.offsets[i + 1]
    cdef Py_ssize_t t = b.offsets[j], b_end = b.offsets[j + 1]
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double[2] factors = [0, 1]  # in place of a branch that could not be predicted
    cdef double gap
    cdef int32_t left, right
    if metric.report == HALF and marks_zero(a, i) != marks_zero(b, j):
        return 2
    while s < a_end and t < b_end:
        left, right = a.columns[s], b.columns[t]
        gap = scale * (a.values[s] * factors[left <= right] - b.values[t] * factors[right <= left])
        sums[min(left, right) & 7] += gap * gap
        s += left <= right
        t += right <= left
    if s == a_end:
        a, s, a_end = b, t, b_end
    for s in range(s, a_end):
        gap = a.values[s] * scale
        sums[a.columns[s] & 7] += gap * gap
    return in_order(sums)


def directions(matrix):
    """Return the (n, d + 1) unit vectors of an (n, d) CSR matrix that stores no zero.

    The last column is 1 for a zero row, and otherwise 0.
    """
    unit = matrix.data.astype(np.float64)
    cdef const int64_t[::1] offsets = np.ascontiguousarray(matrix.indptr, np.int64)
    cdef const int32_t[::1] columns = np.ascontiguousarray(matrix.indices, np.int32)
    cdef double[::1] values = unit
    cdef double[8] sums
    cdef double largest, factor
    cdef Py_ssize_t i, s, n = matrix.shape[0], d = matrix.shape[1]
    with nogil:
        for i in range(n):
            largest = 0
            for s in range(offsets[i], offsets[i + 1]):
                largest = max(largest, fabs(values[s]))
            for s in range(8):
                sums[s] = 0
            for s in range(offsets[i], offsets[i + 1]):
                values[s] /= largest
                sums[columns[s] & 7] += values[s] * values[s]
            factor = 1 / sqrt(in_order(sums) or 1)
            for s in range(offsets[i], offsets[i + 1]):
                values[s] *= factor
    is_zero = np.diff(offsets) == 0
    places = matrix.indptr[:n][is_zero]
    parts = (np.insert(unit, places, 1), np.insert(matrix.indices, places, d),
             np.add(offsets, np.append(0, np.cumsum(is_zero))))
    return type(matrix)(parts, shape=(n, d + 1))
