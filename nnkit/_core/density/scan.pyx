"""DBSCAN's core points and their clusters, by brute force.

Points are sorted by their places on a `line`, where neighbours are at most `reach` apart. Hits are
used at once, and never kept.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, nextafter, sqrt
from libc.stdint cimport int64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints
from nnkit._core.metric.distance cimport canonical_distances, inner_key
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.sets cimport find, join
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport MAX_PANEL_WIDTH, Survivor

from nnkit._core.runtime.arrays import ramp, to_roots


cdef class WindowScan(Scan):
    """Hands each pair within eps to `hit`, if it is `wanted`."""

    cdef const double[::1] line
    cdef double reach, eps, inner

    cdef int search(self, ScanPoints table, everything, line, double reach, double eps,
                    Team team) except -1:
        self.line, self.reach, self.eps = line, reach, eps
        self.bind(table, table.points, everything, True, team)
        if self.codes != NULL:
            self.inner = sqrt(max(inner_key(&self.metric, eps), 0.0)) * self.frame.unit
        self.plan(self.queries.n, self.data.n)
        return self.run(team)

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t first = self.n_before(self.line[block.first] - self.reach)
        block.begin = max(block.begin, first - first % MAX_PANEL_WIDTH)
        block.end = self.n_before(nextafter(self.line[block.first + block.n - 1] + self.reach,
                                            INFINITY))

    cdef Py_ssize_t n_before(self, double place) noexcept nogil:
        return count_below(&self.line[0], self.line.shape[0], place)

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.eps

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        cdef const Survivor* survivor
        cdef Py_ssize_t s, i
        for s in range(block.sweep.n_survivors):
            survivor = block.sweep.survivors + s
            i = tile + survivor.row
            if survivor.point >= block.sweep.stop:
                continue
            if (survivor.estimate + self.codes.error[survivor.point] + block.codes.error[i]
                    < self.inner):
                self.hit(block.first + i, survivor.point)
            else:
                block.points[0] = survivor.point
                self.take(block, i, 1)

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t s, query = block.first + i
        for s in range(n):
            if block.points[s] < block.end and self.wanted(query, block.points[s]):
                canonical_distances(&self.metric, &self.queries, query, &self.data,
                                    block.points + s, 1, block.distances)
                if block.distances[0] <= self.eps:
                    self.hit(query, block.points[s])
                else:
                    block.n_wasted += 1

    cdef bint wanted(self, int64_t query, int64_t point) noexcept nogil:
        return True

    cdef void hit(self, int64_t query, int64_t point) noexcept nogil:
        pass


@cython.final
cdef class CoresByScan(WindowScan):
    cdef const int64_t[::1] weights
    cdef int64_t[::1] missing

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.eps if self.missing[block.first + i] > 0 else 0

    cdef void screen_tile(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                          Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, n_open = 0
        for i in range(tile, tile + block.sweep.n_rows):
            if self.missing[block.first + i] > 0:
                n_open += 1
            else:
                block.bounds[i] = 0
        if n_open:
            Scan.screen_tile(self, block, tile, first, stop)

    cdef bint wanted(self, int64_t query, int64_t point) noexcept nogil:
        return self.missing[query] > 0

    cdef void hit(self, int64_t query, int64_t point) noexcept nogil:
        self.missing[query] -= self.weights[point]


@cython.final
cdef class LinksByScan(WindowScan):
    cdef int64_t* parents

    cdef bint wanted(self, int64_t query, int64_t point) noexcept nogil:
        return find(self.parents, query) != find(self.parents, point)

    cdef void hit(self, int64_t query, int64_t point) noexcept nogil:
        join(self.parents, query, point)


def find_cores(ScanPoints table, everything, line, double reach, double eps, weights,
               int64_t needed, Team team, bint verbose=False):
    """Return an (n,) mask of the points with `needed` weight within eps.

    `line` and `weights` are (n,). `everything` has a set bit for each point.
    """
    cdef CoresByScan job = CoresByScan()
    job.weights, job.label = weights, "core points" if verbose else None
    job.missing = missing = np.full(len(weights), needed, dtype=np.int64)
    job.search(table, everything, line, reach, eps, team)
    return missing <= 0


def link_cores(ScanPoints table, everything, line, double reach, double eps, Team team,
               bint verbose=False):
    """Return the (n,) least row of each row's cluster, for a table of n core points.

    `line` is (n,). `everything` has a set bit for each point.
    """
    parents = ramp(len(line), team)
    cdef LinksByScan job = LinksByScan()
    job.hold_array(&job.parents, parents)
    job.later_only, job.label = True, "clusters" if verbose else None
    job.search(table, everything, line, reach, eps, team)
    return to_roots(parents, team)
