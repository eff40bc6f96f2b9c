"""The nearest sparse points to each query, and those within a radius."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from nnkit._core.metric.distance cimport loosened, outer_key, report
from nnkit._core.runtime.hits cimport Hits
from nnkit._core.runtime.order cimport precedes, sift_down, sort_hits
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport NEGATED_PRODUCT, TERM_LANES, VECTOR_PAD
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.rows cimport counted_by
from nnkit._core.sparse.scan cimport Candidate, QueryGroup, SparseScan


cdef enum:
    # With this many of a group's queries to evaluate a point for, one merge serves them all.
    LEAST_TOGETHER = 3


cdef struct Waiting:  # a query's candidates, with bounds on their keys
    double* lowers
    double* uppers
    int64_t* points
    Py_ssize_t size
    double deferred  # the least key that a point may have, of those that were passed over


cdef class NearestScan(SparseScan):
    """Each query's output is a heap, which takes every candidate at once."""

    cdef const uint8_t[::1] allowed
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] ids
    cdef double max_distance
    cdef bint skip_own
    cdef Py_ssize_t k

    def __init__(self, Postings postings, queries, allowed, double max_distance, distances, ids,
                 Team team, asked=None):
        self.bind(postings, queries, team, asked)
        self.allowed, self.skip_own = allowed.view("u1"), queries is None
        self.distances, self.ids, self.k = distances, ids, ids.shape[1]
        self.max_distance = max_distance

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane, query, i
        for lane in range(group.n_queries):
            query = group.queries[lane]
            group.bounds[lane] = outer_key(&self.metric, self.reach(query))
            for i in range(self.k):  # stand-ins, which any qualifying point precedes
                self.distances[query, i], self.ids[query, i] = self.max_distance, INT64_MAX - i

    cdef double reach(self, Py_ssize_t query) noexcept nogil:
        return self.max_distance

    cdef bint may_list(self, Py_ssize_t query, Py_ssize_t point) noexcept nogil:
        return self.allowed[point] and not (self.skip_own and point == query)

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        if self.may_list(pair.query, pair.point):
            self.offer(group, pair.lane, pair.point, self.measure(pair))

    cdef void offer(self, QueryGroup* group, Py_ssize_t lane, int64_t point,
                    double distance) noexcept nogil:
        cdef double* distances = &self.distances[group.queries[lane], 0]
        cdef int64_t* ids = &self.ids[group.queries[lane], 0]
        if not precedes(distance, point, distances[0], ids[0]):
            return
        sift_down(distances, ids, self.k, 0, distance, point)
        group.bounds[lane] = min(group.bounds[lane], outer_key(&self.metric, distances[0]))
        if distances[0] == 0 and ids[0] < self.points.n and self.metric.summand != NEGATED_PRODUCT:
            group.bounds[lane] = -INFINITY  # later copies can only tie, and lose

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            self.sort(group.queries[lane])

    cdef void sort(self, Py_ssize_t query) noexcept nogil:
        cdef Py_ssize_t i
        sort_hits(&self.distances[query, 0], &self.ids[query, 0], self.k)
        for i in range(self.k):
            if self.ids[query, i] >= self.points.n:
                self.distances[query, i], self.ids[query, i] = INFINITY, -1


@cython.final
cdef class SparseNearest(NearestScan):
    """Candidates wait, since most are soon ruled out for free.

    A unit row ties with all those that share no column with it, and only evaluating them can order
    them. So any large tie is passed over, and a query to which it mattered is marked as `tied`.
    """

    cdef Py_ssize_t capacity
    cdef Waiting** waiting
    cdef double** scratch
    cdef uint8_t[::1] tied

    cdef int run(self, Team team) except -1:
        self.capacity = 2 * self.k + 16
        cdef Py_ssize_t worker, lane, n_bytes = 8 * (self.capacity + VECTOR_PAD)
        self.waiting = <Waiting**>self.allocate(self.n_workers * sizeof(Waiting*))
        self.scratch = <double**>self.allocate(self.n_workers * sizeof(double*))
        for worker in range(self.n_workers):
            self.scratch[worker] = <double*>self.allocate(n_bytes)
            self.waiting[worker] = <Waiting*>self.allocate(TERM_LANES * sizeof(Waiting))
            for lane in range(min(TERM_LANES, self.queries.n)):
                self.waiting[worker][lane] = Waiting(<double*>self.allocate(n_bytes),
                                                     <double*>self.allocate(n_bytes),
                                                     <int64_t*>self.allocate(n_bytes), 0, 0)
        return NearestScan.run(self, team)

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker]
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            waiting[lane].size, waiting[lane].deferred = 0, INFINITY
        NearestScan.begin(self, group)

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + pair.lane
        if not self.may_list(pair.query, pair.point):
            return
        waiting.lowers[waiting.size], waiting.uppers[waiting.size] = pair.lower, pair.upper
        waiting.points[waiting.size] = pair.point
        waiting.size += 1
        if waiting.size == self.capacity:
            self.prune(group, pair.lane)

    cdef void prune(self, QueryGroup* group, Py_ssize_t lane) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + lane
        cdef Py_ssize_t s
        if waiting.size < self.k:
            return
        cdef double kth = tiles.kth_smallest(waiting.uppers, waiting.size, self.k,
                                             self.scratch[group.worker])
        self.keep_within(group, lane, loosened(&self.metric, kth))
        if 4 * waiting.size <= 3 * self.capacity:
            return
        for s in range(waiting.size):  # they tie, or nearly
            if waiting.uppers[s] >= kth:
                waiting.deferred = min(waiting.deferred, 2 * waiting.lowers[s] - waiting.uppers[s])
        self.keep_within(group, lane, nextafter(waiting.deferred, -INFINITY))

    cdef void keep_within(self, QueryGroup* group, Py_ssize_t lane, double bound) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + lane
        cdef Py_ssize_t s, kept = 0
        group.bounds[lane] = bound = min(group.bounds[lane], bound)
        for s in range(waiting.size):
            waiting.lowers[kept], waiting.uppers[kept] = waiting.lowers[s], waiting.uppers[s]
            waiting.points[kept] = waiting.points[s]
            kept += waiting.lowers[kept] <= bound
        waiting.size = kept

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane, query, s
        cdef Waiting* waiting
        for lane in range(group.n_queries):
            query, waiting = group.queries[lane], self.waiting[group.worker] + lane
            self.prune(group, lane)
            for s in range(waiting.size):
                self.offer(group, lane, waiting.points[s], self.distance(query, waiting.points[s]))
            if INFINITY > waiting.deferred <= outer_key(&self.metric, self.distances[query, 0]):
                self.tied[query] = True
            else:
                self.sort(query)


@cython.final
cdef class TiedNearest(NearestScan):
    """Searches again, within the k-th distance that each heap holds."""

    cdef double reach(self, Py_ssize_t query) noexcept nogil:
        return self.distances[query, 0]

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        cdef double[TERM_LANES] keys
        cdef Py_ssize_t s, lane, query, point, start, stop = 0
        cdef double distance
        while stop < n_found:
            start, point = stop, group.found[stop] // TERM_LANES
            while stop < n_found and group.found[stop] // TERM_LANES == point:
                stop += 1
            point += first
            if stop - start >= LEAST_TOGETHER:
                self.merge_lanes(group, point, keys)
            for s in range(start, stop):
                lane = group.found[s] % TERM_LANES
                query = group.queries[lane]
                distance = (report(&self.metric, keys[lane]) if stop - start >= LEAST_TOGETHER
                            else self.distance(query, point))
                if distance <= self.distances[query, 0] and self.may_list(query, point):
                    self.offer(group, lane, point, distance)


def nearest(Postings postings, queries, allowed, double max_distance, distances, ids, Team team,
            bint verbose=False):
    """Fill the (m, k) outputs for (m, d) CSR `queries`. `allowed` is an (n,) mask.

    `queries` of None are the points, which each skip their own row.
    """
    given = (postings, queries, allowed, max_distance, distances, ids, team)
    tied = np.zeros(len(ids), np.uint8)
    cdef NearestScan job
    if counted_by(&postings.metric):
        job = NearestScan(*given)
    else:
        job = SparseNearest(*given)
        (<SparseNearest>job).tied = tied
    job.label = "search" if verbose else None
    job.run(team)
    if len(asked := np.flatnonzero(tied)):
        job = TiedNearest(*given, asked)
        job.label = "ties" if verbose else None
        job.run(team)


@cython.final
cdef class SparseWithin(SparseScan):
    cdef const uint8_t[::1] allowed
    cdef const double[:] radii
    cdef Hits hits

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            group.bounds[lane] = outer_key(&self.metric, self.radii[group.queries[lane]])

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        cdef int64_t query = pair.query, point = pair.point
        if not self.allowed[point] or (self.hits.pairs and point <= query):
            return
        if self.hits.counting:
            self.hits.add_count(query, self.is_within(pair, self.radii[query]))
            return
        cdef double distance = self.measure(pair)
        if distance <= self.radii[query]:
            self.hits.add(group.worker, query, &distance, &point, 1)


def within(Postings postings, queries, allowed, radii, Hits hits, Team team, bint verbose=False):
    """Give `hits` the points within each query's radius.

    `queries` is an (m, d) CSR matrix, or None for the points themselves. `radii` is (m,), and
    `allowed` is an (n,) mask.
    """
    cdef SparseWithin job = SparseWithin()
    job.bind(postings, queries, team)
    job.allowed, job.radii, job.hits = allowed.view("u1"), radii, hits
    job.later_only = hits.pairs
    hits.open(job.n_workers)
    job.label = "search" if verbose else None
    job.run(team)
