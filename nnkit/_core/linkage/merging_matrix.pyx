"""Linkage on a square matrix of distances, by Lance and Williams's formulas.

For Ward, centroid and median linkage it holds the squared distances between centres, whose formula
needs nothing of the third cluster.

A merge would change a row and a column, and a column is scattered over memory. So merges are only
logged. A row catches up with the log when it is next read, while it is in cache.
"""

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.linkage.merging cimport Clusters, is_better
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, prefetch, tiles

cdef enum:
    # A row is read in runs, whose least entries say which to look into. Their length is a power of
    # 2, which balances the cost of a call against that of looking.
    LEAST_RUN = 32
    MOST_RUNS = 256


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
    cdef int64_t* n_applied  # to each row
    cdef int64_t* pending  # the merge that made a cluster, if its row has yet to show it
    cdef const int64_t* listed
    cdef int64_t[::1] nearest
    cdef double[::1] gaps
    cdef Py_ssize_t run_length
    cdef double* lightness  # for Ward, one over each cluster's size; 0 once it is gone
    cdef double lightest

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

    cdef void find_nearest(self, int64_t a) noexcept nogil:
        cdef double[MOST_RUNS] lows
        cdef Py_ssize_t run, best = 0, n = self.distances.shape[1], length = self.run_length
        cdef Py_ssize_t n_runs = ceil_div(n, length), own_run = a // length
        cdef double high, limit
        for run in range(n_runs):
            tiles.column_range(&self.distances[a, run * length], min(n - run * length, length),
                               False, lows + run, &high)
            best = run if is_better(lows[run], run, lows[best], best, own_run) else best
        self.nearest[a], self.gaps[a] = a, INFINITY
        self.look_into(a, best, lows[best])
        for run in range(n_runs if self.ward else 0):  # a further but lighter one may cost less
            limit = self.gaps[a] * (self.lightness[a] + self.lightest) * (1 + 1e-15) + DBL_MIN
            if lows[run] <= limit:
                self.look_into(a, run, limit)

    cdef inline void look_into(self, int64_t a, Py_ssize_t run, double limit) noexcept nogil:
        """Consider the clusters of one run whose entries are within a limit."""
        cdef const double* row = &self.distances[a, 0]
        cdef Py_ssize_t j, first = run * self.run_length
        cdef double cost
        for j in range(first, min(first + self.run_length, self.distances.shape[1])):
            if row[j] <= limit:
                cost = row[j] / (self.lightness[a] + self.lightness[j]) if self.ward else row[j]
                if is_better(cost, j, self.gaps[a], self.nearest[a], a):
                    self.nearest[a], self.gaps[a] = j, cost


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
        cdef Py_ssize_t a
        self.rows = RowUpdates()
        self.by_size = method in ("average", "ward", "centroid")
        self.of_centres = method in ("ward", "centroid", "median")
        self.rows.ward = method == "ward"
        self.rows.distances, self.rows.complete = distances, method == "complete"
        self.rows.scale = scale if self.of_centres else 0
        self.rows.log = <Merge*>self.rows.allocate(self.n * sizeof(Merge))
        self.rows.n_applied = <int64_t*>self.rows.allocate(self.n * sizeof(int64_t))
        self.rows.pending = <int64_t*>self.rows.allocate(self.n * sizeof(int64_t))
        self.rows.lightness = <double*>self.rows.allocate(self.n * sizeof(double))
        for a in range(self.n):
            self.rows.n_applied[a], self.rows.pending[a] = 0, -1
            self.rows.lightness[a] = 1 / self.sizes[a]
        self.rows.nearest, self.rows.gaps = self.nearest, self.gaps
        self.rows.run_length = LEAST_RUN
        while self.rows.run_length * min(self.rows.run_length // 2, MOST_RUNS) < self.n:
            self.rows.run_length *= 2

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef double low
        if self.rows.ward:
            tiles.column_range(self.rows.lightness, self.n, False, &low, &self.rows.lightest)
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
        self.rows.pending[a] = self.n_absorbed
        self.rows.lightness[a], self.rows.lightness[b] = 1 / self.sizes[a], 0
        return 0
