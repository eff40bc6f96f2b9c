"""Points that are held as the rows they were given as, and decoded when they are read."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Arena, Team, tiles
from nnkit._core.runtime.tiles cimport FLOAT16, FLOAT32, FLOAT64, INT8, UINT8, Matrix

cnp.import_array()

cdef dict TYPES = {
    np.dtype(np.float64): FLOAT64,
    np.dtype(np.uint64): FLOAT64,  # the words of packed rows
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float16): FLOAT16,
    np.dtype(np.uint8): UINT8,
    np.dtype(np.int8): INT8,
}


cdef class StoredPoints(Arena):
    """The points that (n, d) `values` stand for, which are read as an array's rows are.

    With (n, 2) or (n, 4) float64 `terms` from `embed`, they are (n, d + 1) directions. With (d,)
    float64 `factors`, they are the values times those. With neither, they are the values, in
    float32 at least. Values that need decoding are C-contiguous.
    """

    def __init__(self, cnp.ndarray values, cnp.ndarray terms=None, cnp.ndarray factors=None):
        cdef Py_ssize_t n = cnp.PyArray_DIM(values, 0), d = cnp.PyArray_DIM(values, 1)
        cdef bint is_plain = terms is None and factors is None
        cdef bint single = is_plain and values.itemsize < 8
        self.dtype = np.dtype(np.float32 if single else np.float64)
        self.rows.type, self.rows.width = TYPES[values.dtype], d
        self.rows.row_bytes = d * values.itemsize
        if is_plain and values.itemsize >= 4:
            self.hold_matrix(&self.rows.points, values)
            self.rows.values = self.rows.points.data
            return
        self.hold_array(&self.rows.values, values)
        self.hold_array(&self.rows.terms, terms)
        self.hold_array(&self.rows.factors, factors)
        self.rows.n_terms = 0 if terms is None else cnp.PyArray_DIM(terms, 1)
        d += terms is not None
        self.rows.points = Matrix(NULL, n, d, d, 1, single)

    @property
    def shape(self):
        return self.rows.points.n, self.rows.points.d

    def __len__(self):
        return self.rows.points.n

    def __getitem__(self, which):
        return self.decoded(which, Team(1))

    def decoded(self, which, Team team):
        """Decode a slice, or (m,) row numbers from 0, into new (m, d) points."""
        if self.rows.points.data != NULL:
            raise SystemError("Rows that are their own points need no decoding.")
        if isinstance(which, slice):
            which = np.arange(*which.indices(len(self)))
        cdef Decoding job = Decoding()
        job.stored, job.listed = self, np.ascontiguousarray(which, np.int64)
        points = np.empty((len(job.listed), self.rows.points.d), self.dtype)
        job.hold_matrix(&job.out, points)
        job.cut(job.out.n, 10 + 0.5 * job.out.d, team)
        if job.each(<Pass>Decoding.write):
            raise IndexError(f"Row numbers must be from 0 to {len(self) - 1}.")
        return points


@cython.final
cdef class Decoding(Spans):
    cdef StoredPoints stored
    cdef const int64_t[::1] listed
    cdef Matrix out

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Return whether any of these rows is not there."""
        cdef Py_ssize_t i
        for i in range(first, stop):
            if not 0 <= self.listed[i] < self.stored.rows.points.n:
                return True
            tiles.decode_row(&self.stored.rows, self.listed[i], address(&self.out, i, 0))
        return False


cdef StoredPoints as_stored(points):
    """Return an array of points, or `StoredPoints`, as the latter."""
    return points if isinstance(points, StoredPoints) else StoredPoints(points)
