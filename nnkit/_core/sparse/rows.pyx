"""Sparse rows, with the same directions and the same canonical distances as dense ones.

A zero adds nothing to an accumulator, so skipping it changes no bit.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from nnkit._core.metric.distance cimport HALF, Distance, DistanceView, report
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport TERM_LANES, Term

from nnkit._core.runtime.growth import with_room

cnp.import_array()


def appended(arrays, Py_ssize_t n, more):
    """Return the offsets, columns and values of n rows, with those of `more` rows after them.

    Only spare room is written to, so the first n rows may be in use meanwhile.
    """
    end = int(arrays[0][n])
    return (_written(arrays[0], n + 1, np.add(more[0][1:], end, dtype=np.int64)),
            _written(arrays[1], end, more[1]), _written(arrays[2], end, more[2]))


def _written(array, Py_ssize_t first, items):
    array = with_room(array, first + len(items))
    array[first:first + len(items)] = items
    return array


cdef class CsrRows(Arena):
    """A valid (n, d) CSR matrix, with ascending columns, as kernels read it."""

    def __init__(self, matrix):
        arrays = (
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
        )
        cdef double[::1] sizes = np.empty(matrix.shape[0])
        cdef Py_ssize_t i
        self.adopt(arrays, sizes.base, matrix.shape[0], matrix.shape[1])
        with nogil:
            for i in range(self.csr.n):
                sizes[i] = squared_length(row_of(&self.csr, i))
                self.longest = max(self.longest, row_of(&self.csr, i).n)

    cdef int adopt(self, arrays, sizes, Py_ssize_t n, Py_ssize_t d) except -1:
        self.arrays, self.sizes, self.csr.n, self.csr.d = arrays, sizes, n, d
        self.hold_array(&self.csr.offsets, arrays[0])
        self.hold_array(&self.csr.columns, arrays[1])
        self.hold_array(&self.csr.values, arrays[2])
        return self.hold_array(&self.csr.sizes, sizes)

    cdef CsrRows followed_by(self, CsrRows more):
        cdef CsrRows longer = CsrRows.__new__(CsrRows)
        cdef Py_ssize_t n = self.csr.n
        longer.adopt(appended(self.arrays, n, more.arrays), _written(self.sizes, n, more.sizes),
                     n + more.csr.n, self.csr.d)
        longer.longest = max(self.longest, more.longest)
        return longer


cdef double squared_length(SparseRow row) noexcept nogil:
    cdef double high = 0, low = 0
    cdef Py_ssize_t s
    for s in range(row.n):
        add_unrounded(&high, &low, row.values[s] * row.values[s])
    return high + low


cdef inline double in_order(const double* sums) noexcept nogil:
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]


cdef double merged_key(const DistanceView* metric, SparseRow a, SparseRow b,
                       double scale) noexcept nogil:
    """Return the canonical sum of squares, of differences that are first multiplied by `scale`."""
    cdef Py_ssize_t s = 0, t = 0
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double[2] factors = [0, 1]  # in place of a branch that could not be predicted
    cdef double gap
    cdef int32_t left, right
    while s < a.n and t < b.n:
        left, right = a.columns[s], b.columns[t]
        gap = scale * (a.values[s] * factors[left <= right] - b.values[t] * factors[right <= left])
        sums[min(left, right) & 7] += gap * gap
        s += left <= right
        t += right <= left
    if s == a.n:
        a, s = b, t
    for s in range(s, a.n):
        gap = a.values[s] * scale
        sums[a.columns[s] & 7] += gap * gap
    return in_order(sums)


cdef void merged_keys(const DistanceView* metric, const Term* terms, const int32_t* columns,
                      Py_ssize_t n_terms, SparseRow row, double* keys) noexcept nogil:
    """Write the `merged_key` of one row with each of the rows that the terms interleave."""
    cdef double[8][TERM_LANES] sums
    cdef Py_ssize_t lane, s = 0, t = 0
    cdef int64_t left, right
    cdef double value, factor
    cdef double[2] factors = [0, 1]
    memset(sums, 0, sizeof(sums))
    while s < n_terms and t < row.n:
        left, right = columns[s], row.columns[t]
        value, factor = row.values[t] * factors[right <= left], factors[left <= right]
        add_gaps(sums[min(left, right) & 7], terms[s].weights, factor, value)
        s += left <= right
        t += right <= left
    for s in range(s, n_terms):
        add_gaps(sums[columns[s] & 7], terms[s].weights, 1, 0)
    for t in range(t, row.n):
        add_gaps(sums[row.columns[t] & 7], &sums[0][0], 0, row.values[t])
    for s in range(1, 8):
        for lane in range(TERM_LANES):
            sums[0][lane] += sums[s][lane]
    memcpy(keys, sums[0], sizeof(sums[0]))


cdef inline void add_gaps(double* sums, const double* weights, double factor,
                          double value) noexcept nogil:
    cdef double[TERM_LANES] gaps
    cdef Py_ssize_t lane
    for lane in range(TERM_LANES):
        gaps[lane] = weights[lane] * factor - value
    for lane in range(TERM_LANES):
        sums[lane] += gaps[lane] * gaps[lane]


cdef double sparse_key(const DistanceView* metric, const Csr* a, Py_ssize_t i, const Csr* b,
                       Py_ssize_t j, double scale) noexcept nogil:
    """Return the `merged_key` of two embedded points."""
    if metric.report == HALF and marks_zero(a, i) != marks_zero(b, j):
        return 2
    return merged_key(metric, row_of(a, i), row_of(b, j), scale)


def paired(Distance distance, starts, ends):
    """Return the (n,) canonical distances between the matching rows of two (n, d) CSR matrices."""
    cdef CsrRows a = CsrRows(starts), b = CsrRows(ends)
    cdef double[::1] out = np.empty(a.csr.n)
    cdef Py_ssize_t i
    with nogil:
        for i in range(a.csr.n):
            out[i] = report(&distance.metric, sparse_key(&distance.metric, &a.csr, i, &b.csr, i, 1))
    return out.base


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
