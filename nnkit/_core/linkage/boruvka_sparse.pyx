"""Lightest edges out of components, among sparse rows."""

cimport cython
from libc.math cimport INFINITY

from nnkit._core.linkage.boruvka cimport (
    EdgeSearch, Edges, SpanningForest, begin_probe, end_probe, offer,
)
from nnkit._core.metric.distance cimport outer_key
from nnkit._core.runtime.team cimport Team
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.scan cimport Candidate, QueryGroup, SparseScan


@cython.final
cdef class LightestSparse(SparseScan):
    cdef Edges edges
    cdef EdgeSearch* probes  # of each point

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            self.probes[group.queries[lane]] = begin_probe(&self.edges, group.queries[lane])
            self.tighten(group, lane)

    cdef void tighten(self, QueryGroup* group, Py_ssize_t lane) noexcept nogil:
        cdef EdgeSearch* probe = self.probes + group.queries[lane]
        probe.limit = min(probe.limit, self.edges.bounds[probe.component])
        group.bounds[lane] = outer_key(&self.metric, probe.limit)
        if self.edges.weights[probe.point] > probe.limit:
            group.bounds[lane] = -INFINITY

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        cdef EdgeSearch* probe = self.probes + pair.query
        if (self.edges.components[pair.point] != probe.component
                and self.edges.cores[pair.point] <= probe.limit):
            offer(&self.edges, probe, pair.point, self.measure(pair))
            self.tighten(group, pair.lane)

    cdef void finish(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            end_probe(&self.edges, self.probes + group.queries[lane])


def search(SpanningForest forest, Postings postings, points, Team team):
    """Find the lightest edges out from these (m,) points."""
    cdef LightestSparse job = LightestSparse()
    job.hold(&job.edges, forest)
    job.bind(postings, None, team, points)
    job.edges = forest.edges
    job.probes = <EdgeSearch*>job.allocate(job.points.n * sizeof(EdgeSearch))
    job.run(team)
