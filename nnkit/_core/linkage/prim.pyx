"""The minimum spanning tree of given distances, or of a few points (Prim 1957)."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memmove, memset

from nnkit._core.linkage.condensed cimport row_start
from nnkit._core.metric.distance cimport (
    Distance, DistanceView, canonical_distances, keyed_distance, outer_key,
)
from nnkit._core.runtime.matrix cimport address, assign, read_row, value
from nnkit._core.runtime.team cimport Job, Team, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, VECTOR_PAD, Matrix

cnp.import_array()

cdef enum:
    # How many rows ahead a column of the triangle is fetched.
    LOOK_AHEAD = 24
    # Weights whose least is taken at once. Only the best run is then read one by one.
    RUN = 128


cdef class Prim(Job):
    """One task, with a step for each edge."""

    cdef Py_ssize_t n
    cdef int64_t* ends
    cdef double* heights
    # The points that are not yet in the tree, in order, and each one's lightest edge into it.
    cdef int64_t* outside
    cdef double* weights
    cdef int64_t* origins  # by point
    cdef Py_ssize_t n_before  # those that come before the tree's newest point

    cdef object grow(self, Py_ssize_t n, Team team):
        cdef Py_ssize_t i
        ends, heights, self.n = np.empty((n - 1, 2), np.int64), np.empty(n - 1), n
        self.hold_array(&self.ends, ends)
        self.hold_array(&self.heights, heights)
        self.outside = <int64_t*>self.allocate(n * sizeof(int64_t))
        self.origins = <int64_t*>self.allocate(n * sizeof(int64_t))
        self.weights = <double*>self.allocate(n * sizeof(double))
        for i in range(n):
            self.outside[i], self.weights[i], self.origins[i] = i + 1, INFINITY, 0
        team.run(self, 1, 1)
        return ends, heights

    cdef void offer_edges(self, int64_t point, Py_ssize_t n_left) noexcept nogil:
        """Lower the weights of the points outside, by their edges to the newest one."""

    cdef void drop(self, Py_ssize_t i, Py_ssize_t last) noexcept nogil:
        """Remove the i-th of the points outside, so that the rest come before place `last`."""
        memmove(self.outside + i, self.outside + i + 1, (last - i) * sizeof(int64_t))
        memmove(self.weights + i, self.weights + i + 1, (last - i) * sizeof(double))
        self.n_before = i

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, n_left = self.n - 1 - step
        self.offer_edges(self.ends[2 * step - 1] if step else 0, n_left)
        i = first_least(self.weights, n_left)
        self.ends[2 * step] = self.origins[self.outside[i]]
        self.ends[2 * step + 1], self.heights[step] = self.outside[i], self.weights[i]
        self.drop(i, n_left - 1)
        return n_left > 1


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


@cython.final
cdef class PrimOfDistances(Prim):
    cdef Matrix distances
    cdef bint is_square
    cdef const double[::1] cores
    cdef double alpha

    cdef void offer_edges(self, int64_t point, Py_ssize_t n_left) noexcept nogil:
        cdef Matrix distances = self.distances
        cdef const int64_t* outside = self.outside
        cdef const double* weights = self.weights
        cdef Py_ssize_t i, n = self.n, n_above = 0 if self.is_square else self.n_before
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

    cdef inline void offer(self, int64_t point, Py_ssize_t i, double length) noexcept nogil:
        cdef int64_t other = self.outside[i]
        cdef double weight = max(length / self.alpha, self.cores[point], self.cores[other])
        if weight < self.weights[i]:
            self.weights[i], self.origins[other] = weight, point


def spanning_edges(cnp.ndarray distances, cores, double alpha, Team team):
    """Return the (n - 1, 2) ends and the (n - 1,) weights of a minimum spanning tree's edges.

    `distances` is (n n,) or (n (n - 1) / 2,), for n >= 2. An edge weighs the greatest of its length
    over `alpha` and its ends' entries of the (n,) `cores`.
    """
    cdef PrimOfDistances job = PrimOfDistances()
    cdef Py_ssize_t n = len(cores)
    job.hold_matrix(&job.distances, distances[None, :])
    job.is_square, job.cores, job.alpha = len(distances) == n * n, cores, alpha
    return job.grow(n, team)


@cython.final
cdef class PrimOfRows(Prim):
    cdef Matrix points
    cdef DistanceView metric
    cdef double* lengths

    cdef void offer_edges(self, int64_t point, Py_ssize_t n_left) noexcept nogil:
        cdef Py_ssize_t i
        canonical_distances(&self.metric, &self.points, point, &self.points, self.outside, n_left,
                            self.lengths)
        for i in range(n_left):
            if self.lengths[i] < self.weights[i]:
                self.weights[i], self.origins[self.outside[i]] = self.lengths[i], point


def edges_by_row(cnp.ndarray points, Distance distance, Team team):
    """Do as `spanning_edges` does, for the distances between C-contiguous (n, d) points."""
    cdef PrimOfRows job = PrimOfRows()
    job.hold_matrix(&job.points, points)
    job.metric = distance.metric
    job.lengths = <double*>job.allocate((job.points.n + VECTOR_PAD) * sizeof(double))
    return job.grow(job.points.n, team)


@cython.final
cdef class PrimOfColumns(Prim):
    """The points outside are stored like a KD-tree's leaf, in no order. The newest one is next."""

    cdef Matrix points
    cdef DistanceView metric
    cdef double* bounds  # on the key of an edge that could lower each weight
    cdef double* query

    cdef void offer_edges(self, int64_t point, Py_ssize_t n_left) noexcept nogil:
        cdef double[LEAF_RUN + VECTOR_PAD] keys
        cdef int64_t[LEAF_RUN + VECTOR_PAD] slots
        cdef double* bounds = self.bounds
        cdef Py_ssize_t s, i, first = 0
        cdef double length
        read_row(&self.points, n_left, self.query)
        while first < n_left:
            for s in range(tiles.scan_leaf(&self.metric.norm, self.query, &self.points, first,
                                           min(n_left - first, LEAF_RUN), INFINITY, keys, slots)):
                i = slots[s]
                if keys[s] > bounds[i]:
                    continue
                length = keyed_distance(&self.metric, keys[s], &self.points, n_left, &self.points,
                                        i)
                if length < self.weights[i]:
                    self.weights[i], self.origins[self.outside[i]] = length, point
                    bounds[i] = outer_key(&self.metric, length)
            first += LEAF_RUN

    cdef void drop(self, Py_ssize_t i, Py_ssize_t last) noexcept nogil:
        cdef Py_ssize_t j
        cdef double* column
        for j in range(self.points.d):
            column = <double*>address(&self.points, 0, j)
            column[i], column[last] = column[last], column[i]
        self.outside[i], self.weights[i] = self.outside[last], self.weights[last]
        self.bounds[i] = self.bounds[last]


def edges_by_column(cnp.ndarray points, Distance distance, Team team):
    """Do as `edges_by_row` does, but faster for short rows. The distance needs tree bounds."""
    cdef PrimOfColumns job = PrimOfColumns()
    cdef Matrix given
    job.hold_matrix(&given, points)
    cdef Py_ssize_t i, j, n = given.n, d = given.d
    cdef Py_ssize_t step = round_up(n + VECTOR_PAD, 16) + 8  # an odd number of cache lines
    job.points = Matrix(job.allocate(d * step * sizeof(double)), n, d, 1, step, False)
    memset(job.points.data, 0, d * step * sizeof(double))
    job.metric, job.query = distance.metric, <double*>job.allocate(d * sizeof(double))
    job.bounds = <double*>job.allocate(n * sizeof(double))
    for i in range(n):
        job.bounds[i] = INFINITY
        for j in range(d):
            assign(&job.points, i - 1 if i else n - 1, j, value(&given, i, j))
    return job.grow(n, team)
