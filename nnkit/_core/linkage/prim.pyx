"""The minimum spanning tree of given distances, square or condensed (Prim 1957)."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memmove

from nnkit._core.linkage.condensed cimport row_start
from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.team cimport Job, Team, prefetch, tiles
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # How many rows ahead a column of the triangle is fetched.
    LOOK_AHEAD = 24
    # Weights whose least is taken at once. Only the best run is then read one by one.
    RUN = 128


@cython.final
cdef class Prim(Job):
    """One task, with a step for each edge."""

    cdef Matrix distances
    cdef bint is_square
    cdef const double[::1] cores
    cdef double alpha
    cdef int64_t[:, ::1] ends
    cdef double[::1] heights
    # The points that are not yet in the tree, in order, and each one's lightest edge into it.
    cdef int64_t[::1] outside
    cdef double[::1] weights
    cdef int64_t[::1] origins  # by point
    cdef Py_ssize_t n_before  # those that come before the tree's newest point

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix distances = self.distances
        cdef int64_t* outside = &self.outside[0]
        cdef double* weights = &self.weights[0]
        cdef Py_ssize_t i, n = self.cores.shape[0], n_left = n - 1 - step
        cdef int64_t point = self.ends[step - 1, 1] if step else 0
        cdef Py_ssize_t n_above = 0 if self.is_square else self.n_before
        cdef Py_ssize_t start = point * n if self.is_square else row_start(n, point)
        cdef double length, reach = self.alpha * (1 + 1e-15)
        for i in range(n_above):
            prefetch(address(&distances, 0,
                             row_start(n, outside[min(i + LOOK_AHEAD, n_above - 1)]) + point))
            length = value(&distances, 0, row_start(n, outside[i]) + point)
            if length <= reach * weights[i]:
                self.offer(point, i, length)
        for i in range(n_above, n_left):
            length = value(&distances, 0, start + outside[i])
            if length <= reach * weights[i]:
                self.offer(point, i, length)
        i = self.n_before = first_least(weights, n_left)
        self.ends[step, 0], self.ends[step, 1] = self.origins[outside[i]], outside[i]
        self.heights[step] = weights[i]
        memmove(outside + i, outside + i + 1, (n_left - 1 - i) * sizeof(int64_t))
        memmove(weights + i, weights + i + 1, (n_left - 1 - i) * sizeof(double))
        return n_left > 1

    cdef inline void offer(self, int64_t point, Py_ssize_t i, double length) noexcept nogil:
        cdef int64_t other = self.outside[i]
        cdef double weight = max(length / self.alpha, self.cores[point], self.cores[other])
        if weight < self.weights[i]:
            self.weights[i], self.origins[other] = weight, point


cdef inline Py_ssize_t first_least(const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t first = 0, best = 0
    cdef double low, high, least = INFINITY
    while first < n:
        tiles.column_range(values + first, min(n - first, RUN), False, &low, &high)
        if low < least:
            least, best = low, first
        first += RUN
    while values[best] > least:
        best += 1
    return best


def spanning_edges(cnp.ndarray distances, cores, double alpha, Team team):
    """Return the (n - 1, 2) ends and the (n - 1,) weights of a minimum spanning tree's edges.

    `distances` is (n n,) or (n (n - 1) / 2,), for n >= 2. An edge weighs the greatest of its length
    over `alpha` and its ends' entries of the (n,) `cores`.
    """
    cdef Prim job = Prim()
    cdef Py_ssize_t n = len(cores)
    job.hold_matrix(&job.distances, distances[None, :])
    job.is_square, job.cores, job.alpha = len(distances) == n * n, cores, alpha
    job.ends, job.heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    job.outside, job.origins = np.arange(1, n, dtype=np.int64), np.zeros(n, np.int64)
    job.weights = np.full(n - 1, INFINITY)
    team.run(job, 1, 1)
    return job.ends.base, job.heights.base
