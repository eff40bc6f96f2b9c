"""Copying some rows of a CSR matrix, on threads."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from nnkit._core.runtime.matrix cimport address, assign, item_size, value
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.sparse.rows import compact


@cython.final
cdef class Gather(Spans):
    cdef const int64_t[::1] starts, offsets  # of the listed rows: as they lie, and end to end
    cdef const char* columns
    cdef char* new_columns
    cdef Py_ssize_t column_size
    cdef Matrix values, out

    def __init__(self, matrix, rows):
        starts, offsets = matrix.indptr[:matrix.shape[0]][rows], np.zeros(len(rows) + 1, np.int64)
        np.cumsum(matrix.indptr[1:][rows] - starts, out=offsets[1:])
        self.starts, self.offsets = starts.astype(np.int64), offsets
        self.hold_array(&self.columns, np.ascontiguousarray(matrix.indices))
        self.column_size = matrix.indices.itemsize
        self.hold_matrix(&self.values, np.ascontiguousarray(matrix.data)[:, None])

    cdef Py_ssize_t copy(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n, size = self.column_size
        for i in range(first, stop):
            n = self.offsets[i + 1] - self.offsets[i]
            memcpy(self.new_columns + size * self.offsets[i], self.columns + size * self.starts[i],
                   size * n)
            memcpy(address(&self.out, self.offsets[i], 0), address(&self.values, self.starts[i], 0),
                   n * item_size(self.out.single))
        return 0

    cdef Py_ssize_t spread(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, j, s
        for i in range(first, stop):
            memset(address(&self.out, i, 0), 0, self.out.d * item_size(self.out.single))
            for s in range(self.starts[i], self.starts[i] + self.offsets[i + 1] - self.offsets[i]):
                j = ((<const int32_t*>self.columns)[s] if self.column_size == 4
                     else (<const int64_t*>self.columns)[s])
                assign(&self.out, i, j, value(&self.values, s, 0))
        return 0


def sparse_rows(matrix, rows, Team team):
    """Return `matrix[rows]`, for a valid CSR matrix of floats and (m,) integer `rows`."""
    cdef Gather job = Gather(matrix, rows)
    cdef Py_ssize_t m = len(rows), n_entries = job.offsets[m]
    values, columns = np.empty(n_entries, matrix.dtype), np.empty(n_entries, matrix.indices.dtype)
    job.hold_matrix(&job.out, values[:, None])
    job.hold_array(&job.new_columns, columns)
    job.cut(m, 40 + 2.0 * n_entries / max(m, 1), team)
    job.each(<Pass>Gather.copy)
    return type(matrix)((values, columns, compact(job.offsets.base)), shape=(m, matrix.shape[1]))


def dense_rows(matrix, rows, Team team):
    """Return those rows as an array. No column is stored twice."""
    cdef Gather job = Gather(matrix, rows)
    out = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    job.hold_matrix(&job.out, out)
    job.cut(len(rows), 40 + 0.5 * matrix.shape[1], team)
    job.each(<Pass>Gather.spread)
    return out
