"""The local outlier factor's means over each row's neighbours."""

import numpy as np

cimport cython
from libc.float cimport DBL_MAX
from libc.stdint cimport int64_t

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team


@cython.final
cdef class NeighbourMeans(Spans):
    cdef const double[:, :] distances
    cdef const int64_t[:, :] neighbours
    cdef const double[:] theirs, own
    cdef double[::1] means

    def __init__(self, neighbours, theirs, Team team):
        self.neighbours, self.theirs, self.means = neighbours, theirs, np.empty(len(neighbours))
        self.cut(len(neighbours), 2 * neighbours.shape[1], team)

    cdef Py_ssize_t reaches(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, s, k = self.neighbours.shape[1]
        cdef double total
        for i in range(first, stop):
            total = 0
            for s in range(k):
                total += max(self.theirs[self.neighbours[i, s]], self.distances[i, s])
            self.means[i] = total / k
        return 0

    cdef Py_ssize_t ratios(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, s, k = self.neighbours.shape[1]
        cdef double total
        for i in range(first, stop):
            total = 0
            for s in range(k):
                total += self.own[i] / self.theirs[self.neighbours[i, s]]
            self.means[i] = min(total / k, DBL_MAX)
        return 0


def mean_reaches(distances, neighbours, reaches, Team team):
    """Return the (m,) means of (m, k) distances, each raised to its neighbour's own reach."""
    cdef NeighbourMeans job = NeighbourMeans(neighbours, reaches, team)
    job.distances = distances
    job.each(<Pass>NeighbourMeans.reaches)
    return job.means.base


def mean_ratios(own, neighbours, theirs, Team team):
    """Return the finite means of the (m,) `own` values over those of (m, k) neighbours."""
    cdef NeighbourMeans job = NeighbourMeans(neighbours, theirs, team)
    job.own = own
    job.each(<Pass>NeighbourMeans.ratios)
    return job.means.base
