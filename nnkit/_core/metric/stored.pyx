"""Points that are held as the rows they were given as, and decoded when they are read."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.team cimport Arena, tiles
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
        """Decode a slice, or (m,) row numbers from 0, into new (m, d) points."""
        if self.rows.points.data != NULL:
            raise SystemError("Rows that are their own points need no decoding.")
        if isinstance(which, slice):
            which = np.arange(*which.indices(len(self)))
        cdef const int64_t[::1] listed = np.ascontiguousarray(which, np.int64)
        cdef cnp.ndarray points = np.empty((len(listed), self.rows.points.d), self.dtype)
        cdef Arena arena = Arena()
        cdef Matrix out
        cdef Py_ssize_t i
        arena.hold_matrix(&out, points)
        with nogil:
            for i in range(listed.shape[0]):
                if not 0 <= listed[i] < self.rows.points.n:
                    raise IndexError(f"There is no row {listed[i]}.")
                tiles.decode_row(&self.rows, listed[i], address(&out, i, 0))
        return points


cdef StoredPoints as_stored(points):
    """Return an array of points, or `StoredPoints`, as the latter."""
    return points if isinstance(points, StoredPoints) else StoredPoints(points)
