"""Lightest edges out of components, by brute force."""

cimport cython
from libc.stdint cimport int64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints, screen_bound
from nnkit._core.linkage.boruvka cimport (
    EdgeSearch, Edges, SpanningForest, begin_probe, end_probe, offer,
)
from nnkit._core.metric.distance cimport canonical_distances
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Survivor


@cython.final
cdef class LightestByScan(Scan):
    cdef Edges edges
    cdef const int64_t[::1] points
    cdef EdgeSearch* probes  # of each query

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(block.first, block.first + block.n):
            self.probes[i] = begin_probe(&self.edges, self.points[i])

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        cdef EdgeSearch* probe = self.probes + block.first + i
        probe.limit = min(probe.limit, self.edges.bounds[probe.component])
        return probe.limit

    cdef void screen_tile(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                          Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, n_open = 0
        for i in range(tile, tile + block.sweep.n_rows):
            block.bounds[i] = screen_bound(&self.metric, self.frame, self.limit(block, i))
            n_open += (self.edges.weights[self.points[block.first + i]]
                       <= self.probes[block.first + i].limit)
        if n_open:
            Scan.screen_tile(self, block, tile, first, stop)

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        cdef const Survivor* survivor
        cdef Py_ssize_t s, i
        for s in range(block.sweep.n_survivors):
            survivor = block.sweep.survivors + s
            i = tile + survivor.row
            if survivor.estimate <= (<double>block.bounds[i] + block.codes.error[i]
                                     + self.codes.error[survivor.point]):
                block.points[0] = survivor.point
                self.take(block, i, 1)

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        cdef EdgeSearch* probe = self.probes + block.first + i
        cdef Py_ssize_t s
        for s in range(n):
            if (self.edges.components[block.points[s]] == probe.component
                    or self.edges.cores[block.points[s]] > probe.limit):
                continue
            canonical_distances(&self.metric, &self.queries, block.first + i, &self.data,
                                block.points + s, 1, block.distances)
            block.n_wasted += block.distances[0] > probe.limit
            offer(&self.edges, probe, block.points[s], block.distances[0])
            if block.screening:
                block.bounds[i] = screen_bound(&self.metric, self.frame, probe.limit)

    cdef void end(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(block.first, block.first + block.n):
            end_probe(&self.edges, self.probes + i)


def search(SpanningForest forest, ScanPoints table, allowed, points, Team team):
    """Find the lightest edges out from these (m,) points.

    `allowed` has a bit for each of the n points, and need not mask the searchers' own components.
    """
    cdef LightestByScan job = LightestByScan()
    job.hold(&job.edges, forest)
    job.edges, job.points = forest.edges, points
    job.probes = <EdgeSearch*>job.allocate(len(points) * sizeof(EdgeSearch))
    job.bind(table, table.points[points], allowed, True, team)
    job.plan(job.queries.n, job.data.n)
    job.run(team)
