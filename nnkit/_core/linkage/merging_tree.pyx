"""Ward, centroid and median linkage, on a KD-tree of the clusters' centres.

Costs are as `CentreClusters` defines them. A merged centre stays in its leaf, and the boxes above
are fitted again before the next search.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t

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

# The share of a tree's centres that must remain, before it is built again.
cdef double LEAST_LIVE = 0.35

cdef enum:
    # A tree this small costs more to build again than to walk.
    FEW_NODES = 32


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
        cdef Py_ssize_t i, n, first, stop = leaf.link + leaf.count, n_read = 0
        cdef const Lane* lane
        cdef double* keys
        cdef const int64_t* slots
        cdef double[2] penalties = [0, INFINITY]  # for another cluster, and for itself
        cdef double least, best, own
        cdef int64_t nearest
        cdef int index
        while lanes:
            index, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            lane, first, own = worker.lanes + index, leaf.link, seekers.lightness[index]
            best, nearest = seekers.costs[index], seekers.nearest[index]
            while first < stop:
                n = scan(&self.metric, worker, index, first, min(stop - first, LEAF_RUN), 0)
                keys, slots, least = lane.keys, lane.slots, best
                for i in range(n):  # with no branch, since the first leaf's are hard to predict
                    keys[i] = (keys[i] / (own + self.lightness[slots[i]])
                               + penalties[slots[i] == lane.row])
                    least = min(least, keys[i])
                for i in range(n if least < INFINITY else 0):
                    if keys[i] == least and is_better(least, rows[slots[i]], best, nearest,
                                                      rows[lane.row]):
                        best, nearest = least, rows[slots[i]]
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
    """Drops the slots whose row is -1 from stale leaves, and fits the stale nodes again."""

    cdef int64_t[::1] slots, leaves  # of each cluster
    cdef double[::1] lightness  # of each slot
    cdef double[::1] lightest  # of each node; 0 if it is empty
    cdef int64_t[::1] parents  # of each node
    cdef bint is_new

    cdef inline void mark(self, Py_ssize_t at) noexcept nogil:
        while not self.stale[at]:  # whichever thread marks a node goes on to its parent
            self.stale[at], at = True, self.parents[at]

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        cdef const TreeView* tree = &self.tree
        cdef Node* leaf = tree.nodes + at
        cdef Py_ssize_t j, slot, last = leaf.link + leaf.count - 1
        cdef double least
        for slot in range(last, leaf.link - 1, -1):
            if self.is_new:
                self.leaves[tree.rows[slot]] = at
            elif tree.rows[slot] < 0:
                if slot < last:
                    for j in range(tree.points.d):
                        assign(&tree.points, slot, j, value(&tree.points, last, j))
                    self.lightness[slot], tree.rows[slot] = self.lightness[last], tree.rows[last]
                    self.slots[tree.rows[slot]], tree.rows[last] = slot, -1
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
    cdef const int64_t* seeking
    cdef int64_t[::1] listed  # their slots

    def __init__(self, Tree tree, sizes, str method, Team team):
        super().__init__(sizes, method, team)
        self.refitting, self.listed = Refitting(), np.empty(self.n, dtype=np.int64)
        self.refitting.slots, self.refitting.leaves = self.slots, np.empty(self.n, dtype=np.int64)
        self.adopt(tree)

    cdef int adopt(self, Tree tree) except -1:
        cdef CheapestInTree job = CheapestInTree()
        cdef Refitting refitting = self.refitting
        cdef Seekers* seekers
        cdef int worker
        self.tree, self.job, self.centres = tree, job, tree.view.points
        job.prepare_own(tree, squared_euclidean(tree.view.points.d), 1, LEAF_RUN,
                        self.team)
        job.query_nanoseconds *= 3  # few of a packet's queries share a leaf
        job.nearest, job.gaps = self.nearest, self.gaps
        job.lightness = refitting.lightness = np.empty(len(tree.rows))
        refitting.lightest = lightest = np.empty(tree.n_nodes)
        job.hold_array(&job.lightest, lightest)
        refitting.parents = np.zeros(tree.n_nodes, dtype=np.int64)
        refitting.hold_array(&refitting.stale, np.ones(tree.n_nodes, dtype=np.uint8))
        self.cut(len(tree.rows), 20, self.team)
        self.each(<Pass>TreeClusters.enter)
        refitting.is_new = True
        refitting.climb(tree, 10.0 * len(tree.rows), self.team)
        refitting.is_new = False
        for worker in range(job.n_workers):
            seekers = <Seekers*>job.allocate(sizeof(Seekers))
            seekers.lightest = job.lightest
            job.workers[worker].walk.narrow, job.workers[worker].walk.context = set_bounds, seekers
        return 0

    cdef Py_ssize_t enter(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t slot
        for slot in range(first, stop):
            self.slots[self.tree.view.rows[slot]] = slot
            self.job.lightness[slot] = self.lightness_of(self.sizes[self.tree.view.rows[slot]])
        return 0

    cdef int absorb_all(self) except -1:
        cdef Py_ssize_t n = self.n_merged - self.n_absorbed
        cdef double nanoseconds = 200 + 20 * self.centres.d
        self.cut(n, nanoseconds, self.team)
        self.each(<Pass>TreeClusters.move)
        self.n_absorbed = self.n_merged
        if self.is_worn(LEAST_LIVE) and self.tree.n_nodes > FEW_NODES:
            return self.rebuild()
        return self.refitting.climb(self.tree, n * nanoseconds, self.team)

    cdef Py_ssize_t move(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, a, b
        for i in range(self.n_absorbed + first, self.n_absorbed + stop):
            a, b = self.merged[i, 0], self.merged[i, 1]
            self.job.lightness[self.slots[a]] = self.move_centre(a, b)
            self.tree.view.rows[self.slots[b]] = -1
            self.refitting.mark(self.refitting.leaves[a])
            self.refitting.mark(self.refitting.leaves[b])
        return 0

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        # Clusters are numbered in the first tree's order, so a run of them is compact in any tree.
        self.seeking = clusters
        self.cut(n, 20, self.team)
        self.each(<Pass>TreeClusters.find_slots)
        return self.job.run_listed(&self.listed[0], n, self.team)

    cdef Py_ssize_t find_slots(self, Py_ssize_t first, Py_ssize_t stop,
                               Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.listed[i] = self.slots[self.seeking[i]]
        return 0

    cdef int rebuild(self) except -1:
        live = marked(self.tree.rows >= 0, self.team)
        points = take(self.tree.points, live, self.team)
        rows = take(self.tree.rows, live, self.team)
        return self.adopt(Tree(points, rows, self.tree.leaf_size, True, self.team))
