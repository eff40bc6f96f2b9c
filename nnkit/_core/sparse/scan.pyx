"""The pass that takes sparse queries over all the points.

Each column lists the points that use it, so a product costs only the columns that both rows have.
A few queries share each walk down a list. A key from products is off by up to a share of
|q|^2 + |x|^2, so it only screens.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from nnkit._core.metric.distance cimport HALF, inner_key, report
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport TERM_LANES, Term
from nnkit._core.sparse.postings cimport Postings, first_from, list_of
from nnkit._core.sparse.rows cimport CsrRows, SparseRow, marks_zero, merged_keys, row_of, sparse_key


cdef class SparseScan(Job):
    """A task is a group of queries, and a step a chunk of points. Neither side may be empty."""

    cdef int bind(self, Postings postings, queries, Team team, asked=None) except -1:
        """Prepare for these embedded queries, or with None for the points themselves.

        Only the (m,) queries that are `asked` search; by default, all do.
        """
        self.postings, self.metric = postings, postings.metric
        self.rows = postings.rows if queries is None else CsrRows(queries)
        self.queries, self.points = self.rows.csr, postings.rows.csr
        self.asked = np.arange(self.queries.n, dtype=np.int64) if asked is None else asked
        self.share = self.metric.slack
        cdef Py_ssize_t n_groups = ceil_div(len(self.asked), TERM_LANES)
        cdef double group_cost = 4.0 * self.points.n + 0.5 * self.points.offsets[self.points.n]
        self.n_workers = min(team.workers(n_groups * group_cost), n_groups)
        self.groups = <QueryGroup**>self.allocate(self.n_workers * sizeof(QueryGroup*))
        for worker in range(self.n_workers):
            self.groups[worker] = <QueryGroup*>self.allocate(sizeof(QueryGroup))
            self.groups[worker].worker = worker
            self.groups[worker].terms = <Term*>self.allocate(
                TERM_LANES * self.rows.longest * (sizeof(Term) + sizeof(int32_t))
            )
            self.groups[worker].columns = <int32_t*>(
                self.groups[worker].terms + TERM_LANES * self.rows.longest
            )
        return 0

    cdef int run(self, Team team) except -1:
        return team.run(self, ceil_div(len(self.asked), TERM_LANES), self.n_workers)

    cdef void trust_within(self, double tolerance) noexcept:
        """Make a bound of 0 find the keys whose relative error may be over this."""
        # A product is rounded once for each shared column, and the rest of a key a few times.
        cdef Py_ssize_t n_roundings = min(self.rows.longest, self.postings.rows.longest) + 6
        self.share = n_roundings * 0.5 * DBL_EPSILON / tolerance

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
        tiles.spread_terms(group.terms, group.n_terms, &group.lists.points, first, first + n,
                           group.keys)
        self.take(group, first, n, tiles.sift_dots(group.keys, self.points.sizes + first, n,
                                                   group.sizes, group.bounds, self.share,
                                                   group.found))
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
            group.sizes[lane], group.bounds[lane] = self.queries.sizes[query], -INFINITY
            group.is_zero[lane] = self.metric.report == HALF and marks_zero(&self.queries, query)
        self.begin(group)
        group.lists, group.next_point = self.postings.lists, group.queries[0] * self.later_only
        while group.lists.stop <= group.next_point:
            group.lists += 1
        self.list_terms(group)

    cdef void list_terms(self, QueryGroup* group) noexcept nogil:
        """Merge the queries' columns in ascending order, so that q.x and x.q have the same bits."""
        cdef const int64_t* offsets = self.queries.offsets
        cdef int64_t[TERM_LANES] at
        cdef int64_t[TERM_LANES] heads
        cdef int64_t column, ended = <int64_t>INT32_MAX + 1
        cdef Py_ssize_t lane
        cdef Term* term
        for lane in range(group.n_queries):
            at[lane] = offsets[group.queries[lane]]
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
            term.next, term.end = list_of(group.lists, column)
            if group.next_point > group.lists.first:
                term.next = first_from(group.lists.points.columns, term.next, term.end,
                                       group.next_point)
            group.columns[group.n_terms] = column
            group.n_terms += 1

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        """Set the group's bounds."""

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        """Use the keys of n points from `first`. `found` lists those perhaps within bounds."""
        cdef Candidate pair
        cdef Py_ssize_t s, place
        cdef double error
        for s in range(n_found):
            place = group.found[s]
            pair.lane, pair.point = place % TERM_LANES, first + place // TERM_LANES
            error = self.share * (group.sizes[pair.lane] + self.points.sizes[pair.point])
            pair.lower, pair.upper = group.keys[place] - error, group.keys[place] + error
            if pair.lower <= group.bounds[pair.lane]:
                pair.query = group.queries[pair.lane]
                self.consider(group, &pair)

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        """Use one such pair, unless `take` is overridden. Points come in ascending order."""

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        pass

    cdef double distance(self, Py_ssize_t query, int64_t point) noexcept nogil:
        return report(&self.metric,
                      sparse_key(&self.metric, &self.queries, query, &self.points, point, 1))

    cdef void merge_lanes(self, const QueryGroup* group, int64_t point,
                          double* keys) noexcept nogil:
        """Write every query's canonical key to one point, in about the time that three take."""
        cdef SparseRow row = row_of(&self.points, point)
        cdef Py_ssize_t lane
        merged_keys(&self.metric, group.terms, group.columns, group.n_terms, row, keys)
        for lane in range(group.n_queries if self.metric.report == HALF else 0):
            if group.is_zero[lane] != marks_zero(&self.points, point):
                keys[lane] = 2

    cdef bint is_within(self, const Candidate* pair, double radius) noexcept nogil:
        return (pair.upper <= inner_key(&self.metric, radius)
                or self.distance(pair.query, pair.point) <= radius)
