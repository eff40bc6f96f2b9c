"""Comparing a matrix of distances with its transpose."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Job, Team, ceil_div
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # A square of this side and its mirror image stay in the cache.
    SIDE = 128


@cython.final
cdef class Mirroring(Job):
    """A task is a band of rows, and a step a square of it, from the diagonal on."""

    cdef Matrix matrix
    cdef double slack, share
    cdef int64_t[::1] wrong  # of each band, the place of an entry that differs, or -1

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix matrix = self.matrix
        cdef Py_ssize_t i, j, top = task * SIDE, left = top + step * SIDE, n = matrix.n
        cdef double a, b, slack = self.slack, share = self.share
        for i in range(top, min(top + SIDE, n)):
            for j in range(left, min(left + SIDE, n)):
                a, b = value(&matrix, i, j), value(&matrix, j, i)
                if fabs(a - b) > slack + share * min(a, b):  # two infinities give NaN, and pass
                    self.wrong[task] = i * n + j
                    return False
        return left + SIDE < n


def asymmetric_entry(cnp.ndarray matrix, double slack, double share, Team team):
    """Return the row and column of an entry that differs from its mirror image, or None.

    In the (n, n) `matrix`, a pair may differ by `slack` and this `share` of the smaller.
    """
    cdef Mirroring job = Mirroring()
    job.hold_matrix(&job.matrix, matrix)
    job.slack, job.share = slack, share
    job.wrong = wrong = np.full(ceil_div(len(matrix), SIDE), -1, np.int64)
    team.run(job, len(wrong), team.workers(matrix.size))
    return next((divmod(int(place), len(matrix)) for place in wrong[wrong >= 0]), None)
