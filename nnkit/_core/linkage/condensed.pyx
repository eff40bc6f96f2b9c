"""Distances in SciPy's condensed form: the upper triangle of the matrix, row by row."""

cimport cython
cimport numpy as cnp

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Job, Team, ceil_div
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # Rows that are filled together, so that their mirror images are read in whole cache lines.
    BAND = 32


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
