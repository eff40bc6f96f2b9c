"""The nearest sparse points to each query, and those within a radius."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from nnkit._core.metric.distance cimport loosened, outer_key
from nnkit._core.runtime.hits cimport Hits
from nnkit._core.runtime.order cimport precedes, sift_down, sort_hits
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport TERM_LANES, VECTOR_PAD
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.scan cimport Candidate, QueryGroup, SparseScan


cdef struct Waiting:  # a query's candidates, with bounds on their keys
    double* lowers
    double* uppers
    int64_t* points
    Py_ssize_t size


@cython.final
cdef class SparseNearest(SparseScan):
    """Each query's output is a heap. Candidates wait, since most are soon ruled out for free."""

    cdef const uint8_t[::1] allowed
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] ids
    cdef double max_distance
    cdef bint skip_own
    cdef Py_ssize_t k, capacity
    cdef Waiting** waiting
    cdef double** scratch

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane, i
        for lane in range(group.n_queries):
            group.bounds[lane] = outer_key(&self.metric, self.max_distance)
            self.waiting[group.worker][lane].size = 0
            for i in range(self.k):  # stand-ins, which any qualifying point precedes
                self.distances[group.first + lane, i] = self.max_distance
                self.ids[group.first + lane, i] = INT64_MAX - i

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + pair.lane
        if not self.allowed[pair.point] or (self.skip_own and pair.point == pair.query):
            return
        waiting.lowers[waiting.size], waiting.uppers[waiting.size] = pair.lower, pair.upper
        waiting.points[waiting.size] = pair.point
        waiting.size += 1
        if waiting.size == self.capacity:
            self.prune(group, pair.lane)
            if 4 * waiting.size > 3 * self.capacity:  # they tie, or nearly
                self.settle(group, pair.lane)

    cdef void prune(self, QueryGroup* group, Py_ssize_t lane) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + lane
        cdef Py_ssize_t s, kept = 0
        if waiting.size < self.k:
            return
        group.bounds[lane] = min(group.bounds[lane], loosened(
            &self.metric,
            tiles.kth_smallest(waiting.uppers, waiting.size, self.k, self.scratch[group.worker]),
        ))
        for s in range(waiting.size):
            waiting.lowers[kept], waiting.uppers[kept] = waiting.lowers[s], waiting.uppers[s]
            waiting.points[kept] = waiting.points[s]
            kept += waiting.lowers[kept] <= group.bounds[lane]
        waiting.size = kept

    cdef void settle(self, QueryGroup* group, Py_ssize_t lane) noexcept nogil:
        cdef Waiting* waiting = self.waiting[group.worker] + lane
        cdef double* distances = &self.distances[group.first + lane, 0]
        cdef int64_t* ids = &self.ids[group.first + lane, 0]
        cdef Py_ssize_t s
        cdef double distance
        for s in range(waiting.size):
            distance = self.distance(group.first + lane, waiting.points[s])
            if precedes(distance, waiting.points[s], distances[0], ids[0]):
                sift_down(distances, ids, self.k, 0, distance, waiting.points[s])
        waiting.size = 0
        group.bounds[lane] = min(group.bounds[lane], outer_key(&self.metric, distances[0]))
        if distances[0] == 0 and ids[0] < self.points.n:  # later copies can only tie, and lose
            group.bounds[lane] = -INFINITY

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane, i, query
        for lane in range(group.n_queries):
            self.prune(group, lane)
            self.settle(group, lane)
            query = group.first + lane
            sort_hits(&self.distances[query, 0], &self.ids[query, 0], self.k)
            for i in range(self.k):
                if self.ids[query, i] >= self.points.n:
                    self.distances[query, i], self.ids[query, i] = INFINITY, -1


def nearest(Postings postings, queries, allowed, double max_distance, distances, ids, Team team,
            bint verbose=False):
    """Fill the (m, k) outputs for (m, d) CSR `queries`. `allowed` is an (n,) mask.

    `queries` of None are the points, which each skip their own row.
    """
    cdef SparseNearest job = SparseNearest()
    job.bind(postings, queries, team)
    job.allowed, job.skip_own, job.max_distance = allowed.view("u1"), queries is None, max_distance
    job.distances, job.ids, job.k = distances, ids, ids.shape[1]
    job.capacity = 2 * job.k + 16
    cdef Py_ssize_t worker, lane, n_bytes = 8 * (job.capacity + VECTOR_PAD)
    job.waiting = <Waiting**>job.allocate(job.n_workers * sizeof(Waiting*))
    job.scratch = <double**>job.allocate(job.n_workers * sizeof(double*))
    for worker in range(job.n_workers):
        job.scratch[worker] = <double*>job.allocate(n_bytes)
        job.waiting[worker] = <Waiting*>job.allocate(TERM_LANES * sizeof(Waiting))
        for lane in range(min(TERM_LANES, job.queries.n)):
            job.waiting[worker][lane] = Waiting(<double*>job.allocate(n_bytes),
                                                <double*>job.allocate(n_bytes),
                                                <int64_t*>job.allocate(n_bytes), 0)
    job.label = "search" if verbose else None
    job.run(team)


@cython.final
cdef class SparseWithin(SparseScan):
    cdef const uint8_t[::1] allowed
    cdef const double[:] radii
    cdef Hits hits

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            group.bounds[lane] = outer_key(&self.metric, self.radii[group.first + lane])

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        cdef int64_t query = pair.query, point = pair.point
        if not self.allowed[point] or (self.hits.pairs and point <= query):
            return
        if self.hits.counting:
            self.hits.add_count(query, self.is_within(pair, self.radii[query]))
            return
        cdef double distance = self.distance(query, point)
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
