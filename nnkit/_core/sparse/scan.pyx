"""The pass that takes sparse queries over all the points.

Each column lists the points that use it. A key is the two rows' sizes less what their shared
columns take off, so it costs only those columns. A few queries share each walk down a list. Such a
key is off by up to a share of the sizes, so it only screens, unless it is a count.
"""

import numpy as np

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, inner_key, report
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport (
    NEGATED_PRODUCT, TERM_LANES, BitMetric, Sieve, SparseRows, Term,
)
from nnkit._core.sparse.postings cimport Postings, list_of
from nnkit._core.sparse.rows cimport (
    CsrRows, SparseRow, counted_by, for_tiles, marks_zero, merged_keys, row_of, sparse_key,
)
from nnkit._core.sparse.summands cimport counted_key, counted_line


cdef class SparseScan(Job):
    """A task is a group of queries, and a step a chunk of points. Neither side may be empty."""

    cdef int bind(self, Postings postings, queries, Team team, asked=None) except -1:
        """Prepare for these embedded queries, or with None for the points themselves.

        Only the (m,) queries that are `asked` search; by default, all do.
        """
        self.postings, self.metric, summand = postings, postings.metric, postings.metric.summand
        self.rows = postings.rows if queries is None else CsrRows(queries, summand, team)
        self.queries, self.points = self.rows.csr, postings.rows.csr
        self.asked = np.arange(self.queries.n, dtype=np.int64) if asked is None else asked
        self.counted = counted_by(&self.metric)
        self.share = 0 if self.counted else self.metric.slack
        cdef Py_ssize_t n_groups = ceil_div(len(self.asked), TERM_LANES)
        cdef double group_cost = 4.0 * self.points.n + 0.5 * self.points.offsets[self.points.n]
        self.n_workers = min(team.workers(n_groups * group_cost), n_groups)
        self.lists = postings.lists_for(n_groups, team)
        self.groups = <QueryGroup**>self.allocate(self.n_workers * sizeof(QueryGroup*))
        cdef Py_ssize_t n_terms = TERM_LANES * self.rows.longest
        cdef QueryGroup* group
        cdef int worker
        for worker in range(self.n_workers):
            group = self.groups[worker] = <QueryGroup*>self.allocate(sizeof(QueryGroup))
            group.worker, group.n_terms, group.slots = worker, 0, NULL
            group.terms = <Term*>self.allocate((n_terms + 1) * sizeof(Term)) + 1
            group.columns = <int32_t*>self.allocate(n_terms * sizeof(int32_t))
            if self.lists.points.offsets == NULL:
                group.slots = <int32_t*>self.allocate(self.points.d * sizeof(int32_t))
                memset(group.slots, 0, self.points.d * sizeof(int32_t))
                memset(group.terms - 1, 0, sizeof(Term))
        return 0

    cdef int run(self, Team team) except -1:
        return team.run(self, ceil_div(len(self.asked), TERM_LANES), self.n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef QueryGroup* group = self.groups[worker]
        cdef Py_ssize_t lane
        if step == 0:
            self.gather(group, task * TERM_LANES)
        elif group.next_point == group.lists.stop:
            group.lists += 1
            self.list_terms(group)
        cdef Py_ssize_t first = group.next_point
        cdef Py_ssize_t n = min(clamp(first, FIRST_CHUNK, CHUNK), group.lists.stop - first)
        group.next_point += n
        self.take(group, first, n, self.sift(group, first, n))
        for lane in range(group.n_queries if group.next_point < self.points.n else 0):
            if group.bounds[lane] > -INFINITY:
                return True
        self.finish(group)
        return False

    cdef void gather(self, QueryGroup* group, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t lane, query
        group.n_queries = min(TERM_LANES, self.asked.shape[0] - first)
        for lane in range(TERM_LANES):
            query = group.queries[lane] = self.asked[first + lane % group.n_queries]
            group.sieve.sizes[lane], group.bounds[lane] = self.queries.sizes[query], -INFINITY
            group.is_zero[lane] = self.metric.report == HALF and marks_zero(&self.queries, query)
        self.begin(group)
        group.lists, group.next_point = self.lists, group.queries[0] * self.later_only
        while group.lists.stop <= group.next_point:
            group.lists += 1
        self.list_terms(group)

    cdef Py_ssize_t sift(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Find the keys, or counts, of n points from `first`. Return how many are `found`."""
        cdef SparseRows rows = for_tiles(&self.points)
        cdef Py_ssize_t lane
        for lane in range(TERM_LANES):
            group.sieve.slopes[lane], group.sieve.limits[lane] = self.share, group.bounds[lane]
            if self.counted:
                group.sieve.slopes[lane], group.sieve.limits[lane] = counted_line(
                    self.counted, group.bounds[lane], group.sieve.sizes[lane], self.points.d
                )
        if group.slots == NULL:
            tiles.spread_terms(self.metric.summand, group.terms, group.n_terms, &group.lists.points,
                               first, first + n, group.keys)
        else:
            tiles.gather_terms(self.metric.summand, group.terms, group.slots, &rows, first,
                               first + n, group.keys)
        return tiles.sift_overlaps(self.metric.summand, group.keys, self.points.sizes + first, n,
                                   &group.sieve, group.found)

    cdef void list_terms(self, QueryGroup* group) noexcept nogil:
        """Merge the queries' columns in ascending order, so that q.x and x.q have the same bits."""
        cdef const int64_t* offsets = self.queries.offsets
        cdef int64_t[TERM_LANES] at
        cdef int64_t[TERM_LANES] heads
        cdef int64_t column, ended = <int64_t>INT32_MAX + 1
        cdef Py_ssize_t lane, s
        cdef Term* term
        for lane in range(group.n_queries):
            at[lane] = offsets[group.queries[lane]]
        for s in range(group.n_terms if group.slots != NULL else 0):
            group.slots[group.columns[s]] = 0
        group.n_terms = 0
        while True:
            column = ended
            for lane in range(group.n_queries):
                heads[lane] = ended
                if at[lane] < offsets[group.queries[lane] + 1]:
                    heads[lane] = self.queries.columns[at[lane]]
                column = min(column, heads[lane])
            if column == ended:
                return
            term = group.terms + group.n_terms
            for lane in range(TERM_LANES):
                term.weights[lane] = 0
                if lane < group.n_queries and heads[lane] == column:
                    term.weights[lane] = self.queries.values[at[lane]]
                    at[lane] += 1
            group.columns[group.n_terms] = column
            group.n_terms += 1
            if group.slots != NULL:
                group.slots[column] = group.n_terms
                continue
            term.next, term.end = list_of(group.lists, column)
            if group.next_point > group.lists.first:
                term.next += count_below(group.lists.points.columns + term.next,
                                         term.end - term.next, <int32_t>group.next_point)

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        """Set the group's bounds."""

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        """Use the keys of n points from `first`. `found` lists those perhaps within bounds."""
        cdef Candidate pair
        cdef Py_ssize_t s, place
        cdef double key, a, b
        for s in range(n_found):
            place = group.found[s]
            pair.lane, pair.point = place % TERM_LANES, first + place // TERM_LANES
            a, b = group.sieve.sizes[pair.lane], self.points.sizes[pair.point]
            key = group.keys[place]
            if self.counted:
                key = counted_key(self.counted, key, a, b, self.points.d)
            pair.lower, pair.upper = key - self.share * (a + b), key + self.share * (a + b)
            if pair.lower <= group.bounds[pair.lane]:
                pair.query = group.queries[pair.lane]
                self.consider(group, &pair)

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        """Use one such pair, unless `take` is overridden. Points come in ascending order."""

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        pass

    cdef double measure(self, const Candidate* pair) noexcept nogil:
        return pair.lower if self.counted else self.distance(pair.query, pair.point)

    cdef double distance(self, Py_ssize_t query, int64_t point) noexcept nogil:
        return report(&self.metric,
                      sparse_key(&self.metric, &self.queries, query, &self.points, point, 1))

    cdef void merge_lanes(self, const QueryGroup* group, int64_t point,
                          double* keys) noexcept nogil:
        """Write every query's canonical key to one point, in about the time that three take."""
        cdef SparseRow row = row_of(&self.points, point)
        cdef Py_ssize_t lane
        merged_keys(self.metric.summand, group.terms, group.columns, group.n_terms, row, keys)
        for lane in range(group.n_queries if self.metric.report == HALF else 0):
            if group.is_zero[lane] != marks_zero(&self.points, point):
                keys[lane] = 2

    cdef bint is_within(self, const Candidate* pair, double radius) noexcept nogil:
        return pair.upper <= inner_key(&self.metric, radius) or self.measure(pair) <= radius


cdef class FullScan(SparseScan):
    """A scan that uses every key. Those that have lost digits are the ones `found`."""

    cdef void trust_within(self, double tolerance, double least) noexcept:
        """Doubt the keys whose relative error may be over a tolerance, and any up to `least`."""
        # An overlap is rounded once for each shared column, and the rest of a key a few times.
        cdef Py_ssize_t n_roundings = min(self.rows.longest, self.postings.rows.longest) + 8
        self.share, self.doubtful = n_roundings * 0.5 * DBL_EPSILON / tolerance, least
        if self.counted or self.metric.summand == NEGATED_PRODUCT:  # merging would do no better
            self.share, self.doubtful = 0, -DBL_MAX

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            group.bounds[lane] = self.doubtful

    cdef void finish_keys(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                          Py_ssize_t n_found) noexcept nogil:
        """Turn any counts into keys, and evaluate the doubtful keys again."""
        cdef Py_ssize_t s, lane
        cdef BitMetric counted = self.counted
        cdef Sieve sieve = group.sieve
        cdef double size, width = self.points.d
        for s in range(n if counted else 0):
            size = self.points.sizes[first + s]
            for lane in range(TERM_LANES):
                group.keys[s * TERM_LANES + lane] = counted_key(
                    counted, group.keys[s * TERM_LANES + lane], sieve.sizes[lane], size, width
                )
        for s in range(n_found):
            group.keys[group.found[s]] = sparse_key(
                &self.metric, &self.queries, group.queries[group.found[s] % TERM_LANES],
                &self.points, first + group.found[s] // TERM_LANES, 1,
            )
