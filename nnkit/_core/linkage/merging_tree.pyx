"""Ward, centroid and median linkage, on a KD-tree of the clusters' centres.

Costs are as `CentreClusters` defines them. Merges wait for the next search. Each merged centre then
moves within its leaf, and the boxes above are fitted again.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint32_t

from nnkit._core.kdtree.build cimport Node, Tree, TreeView, fit_box, merge_boxes
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan
from nnkit._core.kdtree.upward cimport Upward
from nnkit._core.kdtree.walk cimport Walk
from nnkit._core.linkage.merging cimport CentreClusters, is_better
from nnkit._core.metric.distance cimport loosened, squared_euclidean
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Team, lowest_bit, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, PACKET

from nnkit._core.runtime.arrays import marked, take


cdef struct Seekers:
    double[PACKET] reach, lightness  # `reach` is a little over the best cost so far
    double[PACKET] costs
    int64_t[PACKET] nearest
    const double* lightest


cdef uint32_t set_bounds(Walk* walk, int64_t node, uint32_t lanes) noexcept nogil:
    cdef const Seekers* seekers = <Seekers*>walk.context
    cdef double lightest = seekers.lightest[node]
    cdef int lane
    for lane in range(walk.queries.n):
        walk.packet.bounds[lane] = seekers.reach[lane] * (seekers.lightness[lane] + lightest)
    return lanes if lightest > 0 else 0  # 0 marks an empty node


@cython.final
cdef class CheapestInTree(TreeSearch):
    cdef double[::1] lightness  # of each slot
    cdef double* lightest  # of each node
    cdef int64_t[::1] nearest
    cdef double[::1] gaps

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef Seekers* seekers = <Seekers*>worker.walk.context
        cdef int lane
        worker.walk.unbounded = ~0U
        for lane in range(worker.walk.queries.n):
            seekers.reach[lane] = seekers.costs[lane] = INFINITY
            seekers.lightness[lane] = self.lightness[worker.lanes[lane].row]

    cdef Py_ssize_t visit(self, Worker* worker, const Node* leaf, uint32_t lanes) noexcept nogil:
        cdef Seekers* seekers = <Seekers*>worker.walk.context
        cdef const int64_t* rows = self.tree.rows
        cdef Py_ssize_t i, first, stop = leaf.link + leaf.count, n_read = 0
        cdef const Lane* lane
        cdef double cost, best, own
        cdef int64_t nearest
        cdef int index
        while lanes:
            index, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            lane, first, own = worker.lanes + index, leaf.link, seekers.lightness[index]
            best, nearest = seekers.costs[index], seekers.nearest[index]
            while first < stop:
                for i in range(scan(&self.metric, worker, index, first,
                                    min(stop - first, LEAF_RUN), 0)):
                    cost = lane.keys[i] / (own + self.lightness[lane.slots[i]])
                    if is_better(cost, rows[lane.slots[i]], best, nearest, rows[lane.row]):
                        if lane.slots[i] != lane.row:
                            best, nearest = cost, rows[lane.slots[i]]
                first += LEAF_RUN
            if best < INFINITY:
                seekers.costs[index], seekers.nearest[index] = best, nearest
                seekers.reach[index] = loosened(&self.metric, best)
                worker.walk.unbounded &= ~(1U << index)
            n_read += leaf.count
        return n_read

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef const Seekers* seekers = <Seekers*>worker.walk.context
        cdef int64_t cluster
        cdef int lane
        for lane in range(worker.walk.queries.n):
            cluster = self.tree.rows[worker.lanes[lane].row]
            self.nearest[cluster], self.gaps[cluster] = seekers.nearest[lane], seekers.costs[lane]


@cython.final
cdef class Refitting(Upward):
    """Brings a tree up to date with the merges since the last search, which share no cluster."""

    cdef CentreClusters clusters
    cdef Py_ssize_t n_applied
    cdef double[::1] lightness  # of each slot
    cdef double[::1] lightest  # of each node; 0 if it is empty
    cdef int64_t[::1] parents  # of each node
    cdef int64_t[::1] leaves  # of each cluster
    cdef bint is_new

    cdef Py_ssize_t apply(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, a, b
        for i in range(self.n_applied + first, self.n_applied + stop):
            a, b = self.clusters.merged[i, 0], self.clusters.merged[i, 1]
            self.lightness[self.clusters.slots[a]] = self.clusters.move_centre(
                a, b, self.clusters.sizes[a]
            )
            self.tree.rows[self.clusters.slots[b]] = -1
            self.mark(self.leaves[a])
            self.mark(self.leaves[b])
        return 0

    cdef inline void mark(self, Py_ssize_t at) noexcept nogil:
        while not self.stale[at]:  # whichever thread marks a node goes on to its parent
            self.stale[at], at = True, self.parents[at]

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        cdef const TreeView* tree = &self.tree
        cdef Node* leaf = tree.nodes + at
        cdef Py_ssize_t j, slot, cluster, last = leaf.link + leaf.count - 1
        cdef double least
        for slot in range(last, leaf.link - 1, -1):
            cluster = tree.rows[slot]
            if self.is_new:
                self.clusters.slots[cluster], self.leaves[cluster] = slot, at
                self.lightness[slot] = self.clusters.lightness_of(self.clusters.sizes[cluster])
            elif cluster < 0:
                if slot < last:
                    for j in range(tree.points.d):
                        assign(&tree.points, slot, j, value(&tree.points, last, j))
                    self.lightness[slot], tree.rows[slot] = self.lightness[last], tree.rows[last]
                    self.clusters.slots[tree.rows[slot]], tree.rows[last] = slot, -1
                last -= 1
        leaf.count, self.lightest[at] = last + 1 - leaf.link, 0
        for j in range(0 if self.is_new else tree.points.d):
            fit_box(tree, at, j)
        if leaf.count:
            tiles.column_range(&self.lightness[leaf.link], leaf.count, False, &least,
                               &self.lightest[at])

    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil:
        self.parents[left] = self.parents[left + 1] = at
        self.lightest[at] = max(self.lightest[left], self.lightest[left + 1])
        merge_boxes(&self.tree, at)


@cython.final
cdef class TreeClusters(CentreClusters):
    """Takes over a float64 tree of n centres, whose rows are its slots. `sizes` is (n,)."""

    cdef Tree tree
    cdef CheapestInTree job
    cdef Refitting refitting
    cdef int64_t[::1] listed  # slots

    def __init__(self, Tree tree, sizes, str method, Team team):
        super().__init__(sizes, method, team)
        self.refitting, self.listed = Refitting(), np.empty(self.n, dtype=np.int64)
        self.refitting.leaves = np.empty(self.n, dtype=np.int64)
        self.adopt(tree)

    cdef int adopt(self, Tree tree) except -1:
        cdef CheapestInTree job = CheapestInTree()
        cdef Refitting refitting = self.refitting
        cdef Seekers* seekers
        cdef int worker
        self.tree, self.job, self.centres = tree, job, tree.view.points
        job.prepare_own(tree, squared_euclidean(tree.view.points.d), 1, LEAF_RUN,
                        self.team)
        job.nearest, job.gaps = self.nearest, self.gaps
        job.lightness = refitting.lightness = np.empty(len(tree.rows))
        refitting.lightest = lightest = np.empty(tree.n_nodes)
        job.hold_array(&job.lightest, lightest)
        refitting.parents = np.zeros(tree.n_nodes, dtype=np.int64)
        refitting.hold_array(&refitting.stale, np.ones(tree.n_nodes, dtype=np.uint8))
        refitting.is_new = True
        self.catch_up(8.0 * len(tree.rows))
        refitting.is_new = False
        for worker in range(job.n_workers):
            seekers = <Seekers*>job.allocate(sizeof(Seekers))
            seekers.lightest = job.lightest
            job.workers[worker].walk.narrow, job.workers[worker].walk.context = set_bounds, seekers
        return 0

    cdef int catch_up(self, double nanoseconds) except -1:
        """Apply the merges that wait, and fit the stale nodes, which takes about this long."""
        cdef Refitting refitting = self.refitting
        cdef Py_ssize_t n = self.n_merged - refitting.n_applied
        refitting.clusters = self  # only for now, so that no cycle delays freeing them
        try:
            refitting.cut(n, nanoseconds / max(n, 1), self.team)
            refitting.each(<Pass>Refitting.apply)
            refitting.n_applied = self.n_merged
            return refitting.climb(self.tree, nanoseconds, self.team)
        finally:
            refitting.clusters = None

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        self.catch_up((self.n_merged - self.refitting.n_applied) * (60.0 + 20 * self.centres.d))
        if self.is_worn():
            self.rebuild()
        for i in range(n):  # clusters are numbered in the first tree's order, so runs are compact
            self.listed[i] = self.slots[clusters[i]]
        return self.job.run_listed(&self.listed[0], n, self.team)

    cdef int rebuild(self) except -1:
        live = marked(self.tree.rows >= 0, self.team)
        points = take(self.tree.points, live, self.team)
        rows = take(self.tree.rows, live, self.team)
        return self.adopt(Tree(points, rows, self.tree.leaf_size, True, self.team))

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        return 0
