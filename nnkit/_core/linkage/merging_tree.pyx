"""Ward, centroid and median linkage, on a KD-tree of the clusters' centres.

Costs are as `CentreClusters` defines them. A merged centre stays in its leaf, and the boxes above
are fitted again before the next search.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint32_t

from nnkit._core.kdtree.build cimport Node, Tree, TreeView, fit_box, merge_boxes
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan
from nnkit._core.kdtree.walk cimport Walk
from nnkit._core.linkage.merging cimport CentreClusters, is_better
from nnkit._core.metric.distance cimport loosened, squared_euclidean
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.team cimport Team, lowest_bit, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, PACKET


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
cdef class TreeClusters(CentreClusters):
    """Takes over a float64 tree of n centres, whose rows are its slots. `sizes` is (n,)."""

    cdef Tree tree
    cdef CheapestInTree job
    cdef int64_t[::1] leaves  # of each cluster
    cdef int64_t[::1] parents  # of each node
    cdef uint8_t[::1] stale

    def __init__(self, Tree tree, sizes, str method, Team team):
        super().__init__(sizes, method, team)
        self.leaves = np.empty(self.n, dtype=np.int64)
        self.adopt(tree)

    cdef int adopt(self, Tree tree) except -1:
        cdef CheapestInTree job = CheapestInTree()
        cdef Seekers* seekers
        cdef int worker
        self.tree, self.job, self.centres = tree, job, tree.view.points
        job.prepare_own(tree, squared_euclidean(tree.view.points.d), 1, LEAF_RUN,
                        self.team)
        job.nearest, job.gaps = self.nearest, self.gaps
        job.lightness = np.ones(len(tree.rows))
        job.hold_array(&job.lightest, np.empty(tree.n_nodes))
        self.parents = np.empty(tree.n_nodes, dtype=np.int64)
        self.stale = np.ones(tree.n_nodes, dtype=np.uint8)
        self.enter(0, 0)
        for worker in range(job.n_workers):
            seekers = <Seekers*>job.allocate(sizeof(Seekers))
            seekers.lightest = job.lightest
            job.workers[worker].walk.narrow, job.workers[worker].walk.context = set_bounds, seekers
        return 0

    cdef void enter(self, Py_ssize_t at, Py_ssize_t parent) noexcept:
        cdef const Node* node = self.tree.view.nodes + at
        cdef int64_t slot, cluster
        self.parents[at] = parent
        if node.axis >= 0:
            self.enter(node.link, at)
            self.enter(node.link + 1, at)
            return
        for slot in range(node.link, node.link + node.count):
            cluster = self.tree.view.rows[slot]
            self.slots[cluster], self.leaves[cluster] = slot, at
            self.job.lightness[slot] = self.lightness_of(self.sizes[cluster])

    cdef double refit(self, Py_ssize_t at) noexcept:
        """Bring a node's box and its lightest cluster up to date, and return the latter."""
        cdef const Node* node = self.tree.view.nodes + at
        cdef double least, lightest = 1
        cdef Py_ssize_t j
        if not self.stale[at]:
            return self.job.lightest[at]
        if node.axis >= 0:
            lightest = max(self.refit(node.link), self.refit(node.link + 1))
            merge_boxes(&self.tree.view, at)
        else:
            for j in range(self.centres.d):
                fit_box(&self.tree.view, at, j)
            tiles.column_range(&self.job.lightness[node.link], max(node.count, 1), False, &least,
                               &lightest)
        self.stale[at], self.job.lightest[at] = False, lightest if node.count else 0
        return self.job.lightest[at]

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        if self.is_worn():
            self.rebuild()
        self.refit(0)
        if n == 1:
            return self.job.run_listed(&self.slots[clusters[0]], 1, self.team)
        cdef int64_t[::1] slots = np.sort(np.take(self.slots, <int64_t[:n]><int64_t*>clusters))
        return self.job.run_listed(&slots[0], n, self.team)

    cdef int rebuild(self) except -1:
        live = np.flatnonzero(self.tree.rows >= 0)
        points = self.tree.points.T.take(live, axis=1).T
        return self.adopt(Tree(points, self.tree.rows[live], self.tree.leaf_size, True, self.team))

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        cdef const TreeView* tree = &self.tree.view
        cdef Py_ssize_t j, at, gone = self.slots[b]
        self.job.lightness[self.slots[a]] = self.move_centre(a, b)
        for at in (self.leaves[a], self.leaves[b]):
            while not self.stale[at]:
                self.stale[at], at = True, self.parents[at]

        cdef Node* leaf = tree.nodes + self.leaves[b]
        leaf.count -= 1
        cdef Py_ssize_t last = leaf.link + leaf.count
        for j in range(tree.points.d):
            assign(&tree.points, gone, j, value(&tree.points, last, j))
        self.job.lightness[gone], self.slots[tree.rows[last]] = self.job.lightness[last], gone
        tree.rows[gone] = tree.rows[last]
        tree.rows[last] = -1
        return 0
