"""Linkage on a square matrix of distances, by Lance and Williams's formulas.

For Ward, centroid and median linkage it holds the squared distances between centres, whose formula
needs nothing of the third cluster.

A merge would change a row and a column, and a column is scattered over memory. So merges are only
logged. A row catches up with the log when it is next read, while it is in cache.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.linkage.merging cimport Clusters, is_better
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, prefetch, tiles

cdef enum:
    # Entries whose least is taken at once. Only the best run is then read one by one.
    RUN = 128


cdef struct Merge:
    int a, b
    double share  # of a in the union's distances
    double loss  # what those lose, if they are between centres


cdef inline double combined(double x, double y, Merge merge, bint complete) noexcept nogil:
    return max(x, y) if complete else merge.share * x + (1 - merge.share) * y - merge.loss


@cython.final
cdef class RowUpdates(Spans):
    cdef double[:, ::1] distances
    cdef bint complete, ward
    cdef double scale  # of distances that are to be squared, or else 0
    cdef Merge* log
    cdef Py_ssize_t n_logged
    cdef int64_t[::1] n_applied  # to each row
    cdef int64_t[::1] pending  # the merge that made a cluster, if its row has yet to show it
    cdef const int64_t* listed
    cdef int64_t[::1] nearest
    cdef double[::1] gaps
    cdef double[::1] lightness  # for Ward, one over each cluster's size

    cdef Py_ssize_t search(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, a
        for i in range(first, stop):
            a = self.listed[i]
            if self.n_logged == 0:  # each row is searched once before any merge
                self.prepare(a)
            if self.pending[a] >= 0:
                self.unite(self.pending[a])
            self.catch_up(a, self.n_logged)
            self.find_nearest(a)
        return 0

    cdef void prepare(self, Py_ssize_t a) noexcept nogil:
        cdef double* row = &self.distances[a, 0]
        cdef double scale = self.scale
        cdef Py_ssize_t j
        for j in range(self.distances.shape[1] if scale else 0):
            row[j] = (scale * row[j]) * (scale * row[j])
        row[a] = INFINITY

    cdef void unite(self, Py_ssize_t time) noexcept nogil:
        cdef Merge merge = self.log[time]
        cdef double* row = &self.distances[merge.a, 0]
        cdef const double* other = &self.distances[merge.b, 0]
        cdef Py_ssize_t j
        cdef bint complete = self.complete
        self.catch_up(merge.a, time)
        self.catch_up(merge.b, time)
        for j in range(self.distances.shape[1]):
            row[j] = combined(row[j], other[j], merge, complete)
        self.pending[merge.a] = -1

    cdef void catch_up(self, Py_ssize_t a, Py_ssize_t time) noexcept nogil:
        cdef double* row = &self.distances[a, 0]
        cdef const Merge* log = self.log
        cdef bint complete = self.complete
        cdef Merge merge
        cdef Py_ssize_t t
        if time - self.n_applied[a] > self.distances.shape[1] // 64:  # fetch the row in order
            for t in range(self.distances.shape[1] // 8):
                prefetch(row + 8 * t)
        for t in range(self.n_applied[a], time):
            merge = log[t]
            row[merge.a] = combined(row[merge.a], row[merge.b], merge, complete)
            row[merge.b] = INFINITY
        self.n_applied[a] = time

    cdef const double* costs(self, int64_t a, Py_ssize_t first, Py_ssize_t n,
                             double* scratch) noexcept nogil:
        """Return the costs of merging with n clusters, from the first on."""
        cdef const double* row = &self.distances[a, first]
        if not self.ward:
            return row
        cdef const double* others = &self.lightness[first]
        cdef double own = self.lightness[a]
        cdef Py_ssize_t j
        for j in range(n):
            scratch[j] = row[j] / (own + others[j])
        return scratch

    cdef void find_nearest(self, int64_t a) noexcept nogil:
        cdef double[RUN] scratch
        cdef Py_ssize_t j, run, size, n = self.distances.shape[1]
        cdef double low, high, least = INFINITY
        cdef int64_t best = 0
        for run in range(ceil_div(n, RUN)):
            size = min(n - run * RUN, RUN)
            tiles.column_range(self.costs(a, run * RUN, size, scratch), size, False, &low, &high)
            if is_better(low, run, least, best, a // RUN):
                least, best = low, run
        run, size, best = best, min(n - best * RUN, RUN), -1
        cdef const double* costs = self.costs(a, run * RUN, size, scratch)
        for j in range(size):
            if costs[j] <= least and (best < 0 or is_better(least, run * RUN + j, least, best, a)):
                best = run * RUN + j
        self.nearest[a], self.gaps[a] = best, least


@cython.final
cdef class MatrixClusters(Clusters):
    """Takes over a symmetric (n, n) float64 matrix, for (n,) `sizes`.

    Costs are distances. But for linkages of centres they are multiplied by `scale`, squared, and
    halved for Ward.
    """

    cdef RowUpdates rows
    cdef bint by_size, of_centres

    def __init__(self, distances, double scale, sizes, str method, Team team):
        super().__init__(sizes, team)
        self.rows = RowUpdates()
        self.by_size = method in ("average", "ward", "centroid")
        self.of_centres = method in ("ward", "centroid", "median")
        self.rows.ward, self.rows.lightness = method == "ward", 1 / np.asarray(self.sizes)
        self.rows.distances, self.rows.complete = distances, method == "complete"
        self.rows.scale = scale if self.of_centres else 0
        self.rows.log = <Merge*>self.rows.allocate(self.n * sizeof(Merge))
        self.rows.n_applied = np.zeros(self.n, dtype=np.int64)
        self.rows.pending = np.full(self.n, -1, dtype=np.int64)
        self.rows.nearest, self.rows.gaps = self.nearest, self.gaps

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        self.rows.listed, self.rows.n_logged = clusters, self.n_merged
        self.rows.cut(n, 100 + self.n, self.team)
        return self.rows.each(<Pass>RowUpdates.search)

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        cdef double share = (self.sizes[a] - self.sizes[b]) / self.sizes[a] if self.by_size else 0.5
        cdef double loss = 0
        if self.of_centres:  # only the row that searched later is sure to be up to date
            loss = share * (1 - share) * (
                self.rows.distances[a, b] if self.searched[a] >= self.searched[b]
                else self.rows.distances[b, a]
            )
        self.rows.log[self.n_absorbed] = Merge(a, b, share, loss)
        self.rows.pending[a], self.rows.lightness[a] = self.n_absorbed, 1 / self.sizes[a]
        return 0
