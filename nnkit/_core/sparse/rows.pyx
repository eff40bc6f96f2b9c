"""Sparse rows, with the same directions and the same canonical distances as dense ones.

A zero adds nothing to an accumulator, so skipping it changes no bit.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, DistanceView
from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Arena, Team, tiles
from nnkit._core.runtime.tiles cimport (
    ABSOLUTE_GAP, NEGATED_PRODUCT, SQUARED_GAP, TERM_LANES, Matrix, Summand, Term,
)
from nnkit._core.sparse.summands cimport counted_key, summand_of

from nnkit._core.runtime.growth import with_room

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

ctypedef fused real:
    float
    double


cdef class RowPass(Spans):
    """One pass over compressed rows."""

    cdef const int64_t[::1] offsets

    cdef int run(self, Pass method, offsets, Team team) except -1:
        cdef Py_ssize_t n = len(offsets) - 1
        self.offsets = np.ascontiguousarray(offsets, np.int64)
        self.cut(n, 1.5 + 1.5 * self.offsets[n] / max(n, 1), team)
        return self.each(method)


@cython.final
cdef class TidyCopy(RowPass):
    cdef const void* columns
    cdef const void* values
    cdef int32_t* new_columns
    cdef void* new_values
    cdef int64_t width
    cdef bint is_long, single

    cdef Py_ssize_t visit(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Return whether any of these rows is untidy."""
        cdef const int64_t* offsets = &self.offsets[first]
        cdef int64_t start = offsets[0], end = self.offsets[stop]
        return not (
            (copy_columns(<const int64_t*>self.columns, offsets, stop - first, self.width,
                          self.new_columns) if self.is_long else
             copy_columns(<const int32_t*>self.columns, offsets, stop - first, self.width,
                          self.new_columns))
            and (copy_values(<const float*>self.values, start, end, <float*>self.new_values)
                 if self.single else
                 copy_values(<const double*>self.values, start, end, <double*>self.new_values))
        )


cdef inline bint copy_columns(const index* columns, const int64_t* offsets, Py_ssize_t n,
                              int64_t width, int32_t* out) noexcept nogil:
    """Say whether each row's columns ascend, within the width.

    They do if they fall only where a row begins. Counting that needs no loop over each short row.
    """
    cdef Py_ssize_t i, s, first = offsets[0], stop = offsets[n], n_falls = 0
    cdef bint is_beyond = False
    if first < stop:
        out[first] = <int32_t>columns[first]
    for s in range(first + 1, stop):
        out[s] = <int32_t>columns[s]
        n_falls += columns[s] <= columns[s - 1]
    for i in range(n):
        if (s := offsets[i]) < offsets[i + 1]:
            is_beyond |= (columns[s] < 0) | (columns[offsets[i + 1] - 1] >= width)
            n_falls -= s > first and columns[s] <= columns[s - 1]
    return not (n_falls or is_beyond)


cdef inline bint copy_values(const real* values, int64_t start, int64_t end,
                             real* out) noexcept nogil:
    """Say whether none is 0."""
    cdef Py_ssize_t s
    cdef real zero = 0, one = 1, has_zero = 0  # as a float, which lets the compiler use vectors
    for s in range(start, end):
        out[s] = values[s]
        has_zero = one if values[s] == zero else has_zero
    return has_zero == 0


def tidy_copy(matrix, Team team):
    """Copy a CSR matrix's values, columns and offsets, or return None if they need tidying.

    They need none if they are valid, the values are floats other than 0, and columns ascend.
    """
    values, columns, offsets = matrix.data, matrix.indices, matrix.indptr
    if not (values.dtype in (np.float32, np.float64) and columns.dtype in (np.int32, np.int64)
            and values.flags.carray and columns.flags.carray and offsets.dtype.kind == "i"
            and offsets.shape == (matrix.shape[0] + 1,) and offsets[0] == 0
            and values.shape == columns.shape == (offsets[matrix.shape[0]],)
            and (offsets[1:] >= offsets[:matrix.shape[0]]).all()):
        return None
    cdef TidyCopy job = TidyCopy()
    parts = np.empty_like(values), np.empty(len(columns), np.int32), compact(offsets)
    job.hold_array(&job.values, values)
    job.hold_array(&job.columns, columns)
    job.hold_array(&job.new_values, parts[0])
    job.hold_array(&job.new_columns, parts[1])
    job.is_long, job.single = columns.itemsize == 8, values.itemsize == 4
    job.width = matrix.shape[1]
    return None if job.run(<Pass>TidyCopy.visit, offsets, team) else parts


def compact(offsets):
    """Copy offsets, in 32 bits if they fit. Otherwise SciPy widens the columns to match."""
    return offsets.astype(np.int32 if offsets[len(offsets) - 1] < 2 ** 31 else np.int64)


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


@cython.final
cdef class Sizes(RowPass):
    cdef CsrRows rows
    cdef Summand kind
    cdef double[::1] sizes

    cdef Py_ssize_t visit(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.sizes[i] = size_of(self.kind, row_of(&self.rows.csr, i))
        return 0


cdef class CsrRows(Arena):
    """A valid (n, d) CSR matrix, with ascending columns, as kernels read it."""

    def __init__(self, matrix, Summand kind=SQUARED_GAP, Team team=Team(1), bint measured=True):
        """The sizes are under this `kind` of summand. Rows that are not `measured` have none."""
        arrays = (
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
        )
        cdef Sizes job = Sizes()
        sizes = np.empty(matrix.shape[0]) if measured else None
        self.adopt(arrays, sizes, matrix.shape[0], matrix.shape[1])
        self.longest = (arrays[0][1:] - arrays[0][:self.csr.n]).max(initial=0)
        if measured:
            job.rows, job.kind, job.sizes = self, kind, sizes
            job.run(<Pass>Sizes.visit, arrays[0], team)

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


cdef inline double size_under(Summand kind, SparseRow row) noexcept nogil:
    """Add four terms at a time, so that each passes through three roundings of a sum in all."""
    cdef double high = 0, low = 0, rest = 0
    cdef const double* x
    cdef Py_ssize_t s
    for s in range(row.n >> 2):
        x = row.values + 4 * s
        add_unrounded(&high, &low, (summand_of(kind, x[0], 0) + summand_of(kind, x[2], 0))
                      + (summand_of(kind, x[1], 0) + summand_of(kind, x[3], 0)))
    for s in range(row.n & ~3, row.n):
        rest += summand_of(kind, row.values[s], 0)
    add_unrounded(&high, &low, rest)
    return high + low


cdef double size_of(Summand kind, SparseRow row) noexcept nogil:
    if kind == SQUARED_GAP or kind == NEGATED_PRODUCT:  # as a constant, which makes its own loop
        return size_under(SQUARED_GAP, row)
    return size_under(kind, row)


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
                           double x) noexcept nogil:
    cdef double[TERM_LANES] summands
    cdef Py_ssize_t lane
    for lane in range(TERM_LANES):
        summands[lane] = summand_of(kind, weights[lane] * factor, x)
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


@cython.final
cdef class Directions(RowPass):
    cdef const int32_t[::1] columns
    cdef const int64_t[::1] new_offsets
    cdef Matrix values
    cdef double[::1] unit

    cdef Py_ssize_t visit(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Matrix values = self.values
        cdef double[8] sums
        cdef double largest, factor, x
        cdef double* unit
        cdef Py_ssize_t i, s, start, n
        values.row_step = 1  # as a constant, which lets the compiler use vectors
        for i in range(first, stop):
            start, unit = self.offsets[i], &self.unit[self.new_offsets[i]]
            n, unit[0] = self.offsets[i + 1] - start, 1
            largest = tiles.largest_magnitude(address(&values, start, 0), n, values.single)
            for s in range(8):
                sums[s] = 0
            for s in range(n):
                unit[s] = x = value(&values, start + s, 0) / largest
                sums[self.columns[start + s] & 7] += x * x
            factor = 1 / sqrt(in_order(sums) or 1)
            for s in range(n):
                unit[s] *= factor
        return 0


def directions(matrix, Team team):
    """Return the (n, d + 1) unit vectors of an (n, d) CSR matrix that stores no zero.

    The last column is 1 for a zero row, and otherwise 0. They may share the matrix's columns.
    """
    cdef Directions job = Directions()
    cdef Py_ssize_t n = matrix.shape[0], d = matrix.shape[1]
    offsets, columns = matrix.indptr.astype(np.int64), matrix.indices
    job.columns = np.ascontiguousarray(columns, np.int32)
    if (is_zero := offsets[1:] == offsets[:n]).any():
        columns = np.insert(columns, offsets[:n][is_zero], d)
        offsets[1:] += np.cumsum(is_zero)
    job.new_offsets, job.unit = offsets, np.empty(len(columns))
    job.hold_matrix(&job.values, np.ascontiguousarray(matrix.data)[:, None])
    job.run(<Pass>Directions.visit, matrix.indptr, team)
    return type(matrix)((job.unit.base, columns, compact(offsets)), shape=(n, d + 1))
