"""The pass that takes sparse queries over all the points.

Each column lists the points that use it, so a product costs only the columns that both rows have.
A few queries share each walk down a list. A key from products is off by up to a share of
|q|^2 + |x|^2, so it only screens.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int64_t

from nnkit._core.metric.distance cimport Distance, report
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport TERM_LANES, Term
from nnkit._core.sparse.rows cimport CsrRows, sparse_key

cnp.import_array()


cdef class Postings(Arena):
    """Embedded (n, d) CSR points, by row and by column."""

    def __init__(self, points, Distance distance):
        self.rows, self.metric = CsrRows(points), distance.metric
        offsets, columns, values = self.rows.arrays
        n, d = points.shape
        if d > len(columns):  # hashed features leave most columns unused
            self.used, columns = np.unique(columns, return_inverse=True)
            points = type(points)((values, columns, offsets), shape=(n, len(self.used) + 1))
        transpose = points.tocsc()
        self.hold_array(&self.lists.offsets, np.ascontiguousarray(transpose.indptr, np.int64))
        self.hold_array(&self.lists.columns, np.ascontiguousarray(transpose.indices, np.int32))
        self.hold_array(&self.lists.values, np.ascontiguousarray(transpose.data, np.float64))

    def slots(self, columns):
        """Return the (m,) numbers of the lists of (m,) columns. Unused ones may share a list."""
        if self.used is None:
            return columns
        slots = np.searchsorted(self.used, columns).astype(np.int32)
        slots[np.append(self.used, np.int32(-1))[slots] != columns] = len(self.used)
        return slots


cdef class SparseScan(Job):
    """A task is a group of queries, and a step a chunk of points. Neither side may be empty."""

    cdef int bind(self, Postings postings, queries, Team team) except -1:
        """Prepare for these embedded queries, or with None for the points themselves."""
        self.postings, self.metric = postings, postings.metric
        self.rows = postings.rows if queries is None else CsrRows(queries)
        self.queries, self.points = self.rows.csr, postings.rows.csr
        self.slots = postings.slots(self.rows.arrays[1])
        cdef Py_ssize_t n_groups = ceil_div(self.queries.n, TERM_LANES)
        cdef double group_cost = 4.0 * self.points.n + 0.5 * self.points.offsets[self.points.n]
        self.n_workers = min(team.workers(n_groups * group_cost), n_groups)
        self.groups = <QueryGroup**>self.allocate(self.n_workers * sizeof(QueryGroup*))
        for worker in range(self.n_workers):
            self.groups[worker] = <QueryGroup*>self.allocate(sizeof(QueryGroup))
            self.groups[worker].worker = worker
            self.groups[worker].terms = <Term*>self.allocate(
                TERM_LANES * self.rows.longest * sizeof(Term)
            )
        return 0

    cdef int run(self, Team team) except -1:
        return team.run(self, ceil_div(self.queries.n, TERM_LANES), self.n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef QueryGroup* group = self.groups[worker]
        cdef Py_ssize_t lane, first = step * CHUNK, n = min(CHUNK, self.points.n - first)
        if step == 0:
            group.first, group.share = task * TERM_LANES, self.metric.slack
            group.n_queries = min(TERM_LANES, self.queries.n - group.first)
            for lane in range(TERM_LANES):
                group.squares[lane] = self.queries.squares[group.first + lane % group.n_queries]
                group.bounds[lane] = -INFINITY
            self.list_terms(group)
            self.begin(group)
        tiles.spread_terms(group.terms, group.n_terms, &self.postings.lists, first, first + n,
                           group.keys)
        self.take(group, first, n, tiles.sift_dots(group.keys, self.points.squares + first, n,
                                                   group.squares, group.bounds, group.share,
                                                   group.found))
        if first + n < self.points.n:
            return True
        self.finish(group)
        return False

    cdef void list_terms(self, QueryGroup* group) noexcept nogil:
        """Merge the queries' columns in ascending order, so that q.x and x.q have the same bits."""
        cdef const int64_t* offsets = self.queries.offsets + group.first
        cdef int64_t[TERM_LANES] at
        cdef int64_t[TERM_LANES] heads
        cdef int64_t column, ended = <int64_t>INT32_MAX + 1
        cdef Py_ssize_t lane, slot = 0
        cdef Term* term
        for lane in range(group.n_queries):
            at[lane] = offsets[lane]
        group.n_terms = 0
        while True:
            column = ended
            for lane in range(group.n_queries):
                heads[lane] = ended
                if at[lane] < offsets[lane + 1]:
                    heads[lane] = self.queries.columns[at[lane]]
                column = min(column, heads[lane])
            if column == ended:
                return
            term = group.terms + group.n_terms
            for lane in range(TERM_LANES):
                term.weights[lane] = 0
                if lane < group.n_queries and heads[lane] == column:
                    term.weights[lane], slot = self.queries.values[at[lane]], self.slots[at[lane]]
                    at[lane] += 1
            term.next = self.postings.lists.offsets[slot]
            term.end = self.postings.lists.offsets[slot + 1]
            group.n_terms += term.next < term.end

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        """Set the group's bounds."""

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        """Use the keys of n points from `first`. `found` lists those perhaps within bounds."""

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        pass

    cdef double distance(self, Py_ssize_t query, int64_t point) noexcept nogil:
        return report(&self.metric,
                      sparse_key(&self.metric, &self.queries, query, &self.points, point, 1))
