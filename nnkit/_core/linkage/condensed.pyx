"""Distances in SciPy's condensed form: the upper triangle of the matrix, row by row."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, prefetch
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # Rows that are filled together, so that their mirror images are read in whole cache lines.
    BAND = 32
    # How many rows ahead a column of the triangle is fetched.
    LOOK_AHEAD = 24


cdef inline Py_ssize_t row_start(Py_ssize_t n, Py_ssize_t i) noexcept nogil:
    """Return the place of entry (i, j), for any j > i, less j."""
    return i * (2 * n - i - 3) // 2 - 1


@cython.final
cdef class Expansion(Job):
    cdef Matrix condensed
    cdef double[:, ::1] square

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix condensed = self.condensed
        cdef Py_ssize_t i, j, start, n = self.square.shape[0]
        cdef Py_ssize_t first = task * BAND, stop = min(first + BAND, n)
        for j in range(stop):
            start = row_start(n, j)
            for i in range(max(first, j + 1), stop):
                self.square[i, j] = value(&condensed, 0, start + i)
        for i in range(first, stop):
            start, self.square[i, i] = row_start(n, i), 0
            for j in range(i + 1, n):
                self.square[i, j] = value(&condensed, 0, start + j)
        return False


def expand(cnp.ndarray condensed, double[:, ::1] square, Team team):
    """Fill an (n, n) matrix from (n (n - 1) / 2,) distances."""
    cdef Expansion job = Expansion()
    job.hold_matrix(&job.condensed, condensed[None, :])
    job.square = square
    team.run(job, ceil_div(len(square), BAND), team.workers(4.0 * len(condensed)))


@cython.final
cdef class Prim(Job):
    """One task, with a step for each edge (Prim 1957)."""

    cdef Matrix condensed
    cdef int64_t[:, ::1] ends
    cdef double[::1] heights
    # The points that are not yet in the tree, in order, and each one's lightest edge into it.
    cdef int64_t[::1] outside, origins
    cdef double[::1] lengths

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix condensed = self.condensed
        cdef Py_ssize_t n = self.outside.shape[0], n_left = n - step
        cdef int64_t j, ahead, point = self.ends[step - 1, 1] if step else 0
        cdef Py_ssize_t i, kept = 0, own_start = row_start(n, point)
        cdef double length, least = INFINITY
        for i in range(n_left):
            j, ahead = self.outside[i], self.outside[min(i + LOOK_AHEAD, n_left - 1)]
            if j == point:
                continue
            if ahead < point:
                prefetch(address(&condensed, 0, row_start(n, ahead) + point))
            length = value(&condensed, 0, row_start(n, j) + point if j < point else own_start + j)
            if length < self.lengths[j]:
                self.lengths[j], self.origins[j] = length, point
            if self.lengths[j] < least:
                least, self.ends[step, 1] = self.lengths[j], j
            self.outside[kept], kept = j, kept + 1
        self.ends[step, 0], self.heights[step] = self.origins[self.ends[step, 1]], least
        return kept > 1


def spanning_edges(cnp.ndarray condensed, Py_ssize_t n, Team team):
    """Return the (n - 1, 2) ends and the (n - 1,) lengths of a minimum spanning tree's edges."""
    cdef Prim job = Prim()
    job.hold_matrix(&job.condensed, condensed[None, :])
    job.ends, job.heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    job.outside, job.origins = np.arange(n, dtype=np.int64), np.empty(n, np.int64)
    job.lengths = np.full(n, INFINITY)
    team.run(job, 1, 1)
    return job.ends.base, job.heights.base
