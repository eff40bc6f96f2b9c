"""Lightest edges out of components, in a KD-tree whose rows are its slots.

Nodes that lie in one component are marked, and its own points skip them (March, Ram and Gray 2010).
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t

from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.kdtree.walk cimport Walk
from nnkit._core.linkage.boruvka cimport (
    EdgeSearch, Edges, SpanningForest, begin_probe, end_probe, offer,
)
from nnkit._core.metric.distance cimport Distance, outer_key
from nnkit._core.runtime.team cimport Team, lowest_bit
from nnkit._core.runtime.tiles cimport LEAF_RUN, PACKET


cdef struct EdgeSearches:
    EdgeSearch[PACKET] lanes
    uint32_t[PACKET] mates  # the lanes in the same component
    const int64_t* marks
    int64_t least, greatest  # of the components


cdef uint32_t leave_own(Walk* walk, int64_t node, uint32_t lanes) noexcept nogil:
    cdef const EdgeSearches* probes = <EdgeSearches*>walk.context
    cdef int64_t mark = probes.marks[node]
    cdef uint32_t left = lanes if probes.least <= mark <= probes.greatest else 0
    while left:
        if probes.lanes[lowest_bit(left)].component == mark:
            return lanes & ~probes.mates[lowest_bit(left)]
        left &= ~probes.mates[lowest_bit(left)]
    return lanes


@cython.final
cdef class LightestInTree(TreeSearch):
    cdef Edges edges
    cdef int64_t* marks  # of each node: its one component, or -1

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef EdgeSearches* probes = <EdgeSearches*>worker.walk.context
        cdef int lane, other, n = worker.walk.queries.n
        cdef uint32_t mates, left = (1ULL << n) - 1
        cdef int64_t component
        for lane in range(n):
            probes.lanes[lane] = begin_probe(&self.edges, worker.lanes[lane].row)
        probes.least, probes.greatest, worker.walk.unbounded = self.tree.points.n, 0, left
        while left:
            lane, mates = lowest_bit(left), 0
            component = probes.lanes[lane].component
            probes.least = min(probes.least, component)
            probes.greatest = max(probes.greatest, component)
            for other in range(lane, n):
                mates |= <uint32_t>(probes.lanes[other].component == component) << other
            for other in range(lane, n):
                if mates >> other & 1:
                    probes.mates[other] = mates
            left ^= mates
            self.tighten(worker, mates, probes.lanes[lane].limit)

    cdef void tighten(self, Worker* worker, uint32_t lanes, double limit) noexcept nogil:
        """Give the lanes of one component a new limit, and stop those that cannot meet it."""
        cdef EdgeSearch* probes = (<EdgeSearches*>worker.walk.context).lanes
        cdef double bound = outer_key(&self.metric, limit)
        cdef int lane
        if limit < INFINITY:
            worker.walk.unbounded &= ~lanes
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            probes[lane].limit = limit
            worker.walk.packet.bounds[lane] = (
                bound if self.edges.weights[probes[lane].point] <= limit else -1
            )

    cdef Py_ssize_t visit(self, Worker* worker, const Node* leaf, uint32_t lanes) noexcept nogil:
        cdef EdgeSearches* probes = <EdgeSearches*>worker.walk.context
        cdef Py_ssize_t i, first, stop = leaf.link + leaf.count, n_read = 0
        cdef const Lane* lane
        cdef EdgeSearch* probe
        cdef double limit
        cdef int index
        while lanes:
            index, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            lane, probe = worker.lanes + index, probes.lanes + index
            first, limit = leaf.link, probe.limit
            while first < stop and worker.walk.packet.bounds[index] >= 0:
                for i in range(scan(&self.metric, worker, index, first,
                                    min(stop - first, LEAF_RUN), 0)):
                    if self.edges.components[lane.slots[i]] != probe.component:
                        offer(&self.edges, probe, lane.slots[i], slot_distance(
                            &self.metric, &worker.walk, index, lane.keys[i], lane.slots[i]
                        ))
                first += LEAF_RUN
            if probe.limit < limit:
                self.tighten(worker, probes.mates[index], probe.limit)
            n_read += leaf.count
        return n_read

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef int lane
        for lane in range(worker.walk.queries.n):
            end_probe(&self.edges, (<EdgeSearches*>worker.walk.context).lanes + lane)


def search(SpanningForest forest, Tree tree, Distance distance, const int64_t[::1] points,
           Team team):
    """Find the lightest edges out from these (m,) ascending points, for m > 0."""
    cdef LightestInTree job = LightestInTree()
    cdef EdgeSearches* probes
    cdef int worker
    job.prepare_own(tree, distance, 1, LEAF_RUN, team)
    job.hold(&job.edges, forest)
    job.edges = forest.edges
    job.hold_array(&job.marks, forest.node_marks(tree))
    for worker in range(job.n_workers):
        probes = <EdgeSearches*>job.allocate(sizeof(EdgeSearches))
        probes.marks = job.marks
        job.workers[worker].walk.narrow, job.workers[worker].walk.context = leave_own, probes
    job.run_listed(&points[0], len(points), team)
