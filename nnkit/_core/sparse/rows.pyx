"""Sparse rows, with the same directions and the same canonical distances as dense ones.

A zero adds nothing to an accumulator, so skipping it changes no bit.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, DistanceView
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport (
    ABSOLUTE_GAP, NEGATED_PRODUCT, SQUARED_GAP, TERM_LANES, Summand, Term,
)
from nnkit._core.sparse.summands cimport counted_key, summand_of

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

    def __init__(self, matrix, Summand kind=SQUARED_GAP, bint measured=True):
        """Rows that are not `measured` have no sizes, and serve only for reading cells."""
        arrays = (
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
        )
        cdef double[::1] sizes = np.empty(matrix.shape[0])
        cdef Py_ssize_t i
        self.adopt(arrays, sizes.base, matrix.shape[0], matrix.shape[1])
        with nogil:
            for i in range(self.csr.n if measured else 0):
                sizes[i] = size_of(kind, row_of(&self.csr, i))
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


cdef double size_of(Summand kind, SparseRow row) noexcept nogil:
    cdef double high = 0, low = 0
    cdef Py_ssize_t s
    kind = SQUARED_GAP if kind == NEGATED_PRODUCT else kind
    for s in range(row.n):
        add_unrounded(&high, &low, summand_of(kind, row.values[s], 0))
    return high + low


cdef inline double in_order(const double* sums) noexcept nogil:
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]


cdef inline double merge_pair(Summand kind, SparseRow a, SparseRow b, double scale) noexcept nogil:
    cdef Py_ssize_t s = 0, t = 0
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double[2] factors = [0, 1]  # in place of a branch that could not be predicted
    cdef double x, y
    cdef int32_t left, right
    while s < a.n and t < b.n:
        left, right = a.columns[s], b.columns[t]
        x, y = a.values[s] * factors[left <= right], b.values[t] * factors[right <= left]
        sums[min(left, right) & 7] += (summand_of(kind, x, y) if scale == 1
                                       else summand_of(kind, scale * (x - y), 0))
        s += left <= right
        t += right <= left
    if s == a.n:
        a, s = b, t
    for s in range(s, a.n):
        sums[a.columns[s] & 7] += summand_of(kind, scale * a.values[s], 0)
    return in_order(sums)


cdef double merged_key(Summand kind, SparseRow a, SparseRow b, double scale) noexcept nogil:
    """Return the canonical sum. Only squared gaps may first be multiplied by a `scale`."""
    if kind == SQUARED_GAP and scale == 1:  # as constants, which makes a loop for each
        return merge_pair(SQUARED_GAP, a, b, 1)
    if kind == ABSOLUTE_GAP:
        return merge_pair(ABSOLUTE_GAP, a, b, 1)
    return merge_pair(kind, a, b, scale)


cdef inline void add_lanes(Summand kind, double* sums, const double* weights, double factor,
                           double value) noexcept nogil:
    cdef double[TERM_LANES] summands
    cdef Py_ssize_t lane
    for lane in range(TERM_LANES):
        summands[lane] = summand_of(kind, weights[lane] * factor, value)
    for lane in range(TERM_LANES):
        sums[lane] += summands[lane]


cdef inline void merge_group(Summand kind, const Term* terms, const int32_t* columns,
                             Py_ssize_t n_terms, SparseRow row, double* keys) noexcept nogil:
    cdef double[8][TERM_LANES] sums
    cdef double[TERM_LANES] zeros
    cdef double[2] factors = [0, 1]
    cdef Py_ssize_t lane, s = 0, t = 0
    cdef int32_t left, right
    for lane in range(TERM_LANES):
        zeros[lane] = keys[lane] = 0
    memset(sums, 0, sizeof(sums))
    while s < n_terms and t < row.n:
        left, right = columns[s], row.columns[t]
        add_lanes(kind, sums[min(left, right) & 7], terms[s].weights, factors[left <= right],
                  row.values[t] * factors[right <= left])
        s += left <= right
        t += right <= left
    for s in range(s, n_terms):
        add_lanes(kind, sums[columns[s] & 7], terms[s].weights, 1, 0)
    for t in range(t, row.n):
        add_lanes(kind, sums[row.columns[t] & 7], zeros, 1, row.values[t])
    for s in range(8):
        for lane in range(TERM_LANES):
            keys[lane] += sums[s][lane]


cdef void merged_keys(Summand kind, const Term* terms, const int32_t* columns, Py_ssize_t n_terms,
                      SparseRow row, double* keys) noexcept nogil:
    """Write the `merged_key` of one row with each of the rows that the terms interleave."""
    if kind == SQUARED_GAP:
        merge_group(SQUARED_GAP, terms, columns, n_terms, row, keys)
    elif kind == ABSOLUTE_GAP:
        merge_group(ABSOLUTE_GAP, terms, columns, n_terms, row, keys)
    else:
        merge_group(kind, terms, columns, n_terms, row, keys)


cdef double sparse_key(const DistanceView* metric, const Csr* a, Py_ssize_t i, const Csr* b,
                       Py_ssize_t j, double scale) noexcept nogil:
    """Return the canonical key of two embedded points."""
    if metric.report == HALF and marks_zero(a, i) != marks_zero(b, j):
        return 2
    cdef double key = merged_key(metric.summand, row_of(a, i), row_of(b, j), scale)
    if counted_by(metric):
        return counted_key(counted_by(metric), key, a.sizes[i], b.sizes[j], a.d)
    return key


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
