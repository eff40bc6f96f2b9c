"""The nearest neighbours in distances that the user has computed."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Matrix

cnp.import_array()


cdef class Select(Job):
    cdef Matrix values
    cdef const int64_t[::1] offsets, columns
    cdef double[:, ::1] distances, keys, scratch
    cdef int64_t[:, ::1] rows, listed
    cdef Py_ssize_t task_rows
    cdef bint skip_own

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.task_rows
        for i in range(first, min(first + self.task_rows, self.rows.shape[0])):
            self.select(i, &self.keys[worker, 0], &self.listed[worker, 0], &self.scratch[worker, 0])
        return False

    cdef void select(self, Py_ssize_t i, double* keys, int64_t* listed,
                     double* scratch) noexcept nogil:
        cdef Matrix values = self.values
        cdef Py_ssize_t j, n = 0, k = self.rows.shape[1], own = i if self.skip_own else -1
        for j in range(self.offsets[i], self.offsets[i + 1]):
            keys[n] = value(&values, 0, j)
            listed[n] = j - self.offsets[i] if self.columns is None else self.columns[j]
            n += listed[n] != own
        if n > k:
            n = tiles.keep_within(keys, listed, n, tiles.kth_smallest(keys, n, k, scratch))
        sort_hits(keys, listed, n)
        for j in range(k):
            self.distances[i, j] = keys[j] if j < n else INFINITY
            self.rows[i, j] = listed[j] if j < n else -1


def select(cnp.ndarray values, offsets, columns, bint skip_own, distances, rows, Team team):
    """Fill the (m, k) outputs with the smallest entries in each row of a matrix.

    `offsets` is (m + 1,), and marks the rows in the (nnz,) `values`. `columns` is (nnz,) and
    distinct within a row, or None if the matrix is dense.
    """
    cdef Select job = Select()
    cdef int n_workers = team.workers(3.0 * len(values))
    cdef Py_ssize_t longest = np.diff(offsets).max(initial=0) + VECTOR_PAD
    job.hold_matrix(&job.values, values.reshape(1, -1))
    job.offsets, job.columns = offsets, columns
    job.distances, job.rows, job.skip_own = distances, rows, skip_own
    job.keys, job.scratch = np.empty((2, n_workers, longest))
    job.listed = np.empty((n_workers, longest), dtype=np.int64)
    job.task_rows = ceil_div(1 << 16, longest)
    team.run(job, ceil_div(len(rows), job.task_rows), n_workers)
