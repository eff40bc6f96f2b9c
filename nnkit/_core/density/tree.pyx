"""DBSCAN's core points and their clusters, in a KD-tree whose rows are its slots.

Neither visits each pair of neighbours. A count stops once it is enough, and takes whole nodes.
Clusters are found within each half of a node and then across them, which is skipped wherever both
sides are known to lie in one cluster.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from nnkit._core.kdtree.boxes cimport greatest_key, least_key
from nnkit._core.kdtree.build cimport MAX_DEPTH, PILE, Node, Tree, TreeView, fit_box, merge_boxes
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.kdtree.upward cimport Upward, subtrees_of
from nnkit._core.metric.distance cimport (
    Distance, DistanceView, inner_key, keyed_distance, outer_key,
)
from nnkit._core.runtime.matrix cimport assign, read_row, value
from nnkit._core.runtime.sets cimport find, join
from nnkit._core.runtime.team cimport Job, Team, lowest_bit, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, VECTOR_PAD

from nnkit._core.runtime.arrays import ramp, to_roots

cdef enum:
    # In place of the second node of a pair: find a node's clusters, or note that it has one.
    SOLVE = -1
    CONCLUDE = -2
    # Values read in a step.
    STEP_VALUES = 1 << 22
    # Subtrees to solve apart, unless they would have fewer points than this. Every two must meet.
    SUBTREES = 96
    SUBTREE_POINTS = 128


@cython.final
cdef class NodeWeights(Upward):
    cdef const int64_t[::1] weights
    cdef int64_t[::1] totals

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* leaf = self.tree.nodes + at
        cdef int64_t slot, total = 0
        for slot in range(leaf.link, leaf.link + leaf.count):
            total += self.weights[slot]
        self.totals[at] = total

    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil:
        self.totals[at] = self.totals[left] + self.totals[left + 1]


@cython.final
cdef class CoresInTree(TreeSearch):
    """Finds core points. A lane's `settled` is the weight found within eps so far."""

    cdef const int64_t[::1] weights
    cdef int64_t[::1] totals  # of each node
    cdef uint8_t[::1] is_core
    cdef int64_t needed
    cdef double eps, outer, inner

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef int lane
        worker.walk.encloses = True
        for lane in range(worker.walk.queries.n):
            worker.walk.packet.bounds[lane], worker.walk.packet.inner[lane] = self.outer, self.inner

    cdef Py_ssize_t visit(self, Worker* worker, const Node* node, uint32_t lanes) noexcept nogil:
        cdef Py_ssize_t n_read = 0
        cdef int index
        while lanes:
            index, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            if node.axis >= 0:
                worker.lanes[index].settled += self.totals[node - self.tree.nodes]
            else:
                n_read += self.count(worker, index, node)
            if worker.lanes[index].settled >= self.needed:
                self.is_core[worker.lanes[index].row], worker.walk.packet.bounds[index] = True, -1
        return n_read

    cdef inline Py_ssize_t count(self, Worker* worker, int index, const Node* leaf) noexcept nogil:
        cdef Lane* lane = worker.lanes + index
        cdef Py_ssize_t i, n = distinct_points(leaf)
        cdef int64_t total = lane.settled
        for i in range(scan(&self.metric, worker, index, leaf.link, n, 0)):
            if lane.keys[i] <= self.inner or self.eps >= slot_distance(
                &self.metric, &worker.walk, index, lane.keys[i], lane.slots[i]
            ):
                total += (self.totals[leaf - self.tree.nodes] if leaf.axis == PILE
                          else self.weights[lane.slots[i]])
                if total >= self.needed:
                    break
        lane.settled = total
        return n


def find_cores(Tree tree, Distance distance, double eps, weights, int64_t needed, Team team,
               bint verbose=False):
    """Return an (n,) mask of the points with `needed` weight within eps.

    `weights` is (n,). Leaves other than piles hold at most LEAF_RUN points.
    """
    cdef CoresInTree job = CoresInTree()
    job.prepare_own(tree, distance, 8, LEAF_RUN, team)
    job.weights, job.needed, job.totals = weights, needed, np.empty(tree.n_nodes, dtype=np.int64)
    job.eps, job.outer, job.inner = eps, outer_key(&job.metric, eps), inner_key(&job.metric, eps)
    job.is_core = is_core = np.zeros(len(weights), dtype=np.uint8)
    cdef NodeWeights sums = NodeWeights()
    sums.weights, sums.totals = job.weights, job.totals
    sums.climb(tree, 2.0 * len(weights), team)
    job.label = "core points" if verbose else None
    job.run(team)
    return is_core.view(np.bool)


@cython.final
cdef class Thinning(Upward):
    """Drops points from a tree, each of whose rows was its slot."""

    cdef const uint8_t[::1] keep

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        cdef const TreeView* tree = &self.tree
        cdef Node* node = tree.nodes + at
        cdef Py_ssize_t j, slot, end = node.link
        for slot in range(node.link, node.link + node.count):
            if end < slot:
                tree.rows[end] = slot
                for j in range(tree.points.d):
                    assign(&tree.points, end, j, value(&tree.points, slot, j))
            end += self.keep[slot]
        if end < node.link + node.count:
            node.count = end - node.link
            for j in range(tree.points.d):
                fit_box(tree, at, j)

    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil:
        self.tree.nodes[at].count = self.tree.nodes[left].count + self.tree.nodes[left + 1].count
        merge_boxes(&self.tree, at)


cdef struct Pair:
    int64_t a, b


cdef struct Linker:
    Pair[6 * MAX_DEPTH] stack
    Py_ssize_t n_stacked, next_subtree
    double[LEAF_RUN + VECTOR_PAD] keys
    int64_t[LEAF_RUN + VECTOR_PAD] slots
    double* query


@cython.final
cdef class LinksInTree(Job):
    """Joins core points that are within eps. A task is a subtree.

    The first round finds the clusters within it, and the second links it to each later subtree.
    """

    cdef TreeView tree
    cdef DistanceView metric
    cdef double eps, outer, inner
    cdef int64_t* parents  # by row
    cdef int64_t[::1] leaders  # a row of each node that is known to lie in one cluster, or -1
    cdef int64_t[::1] subtrees
    cdef Linker** linkers

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Linker* linker = self.linkers[worker]
        cdef Py_ssize_t work = 0
        cdef Pair pair
        if step == 0:
            linker.n_stacked, linker.next_subtree = 0, task + 1
            if self.round == 0:
                push(linker, self.subtrees[task], SOLVE)
        while work < STEP_VALUES:
            if linker.n_stacked == 0:
                if self.round == 0 or linker.next_subtree == self.subtrees.shape[0]:
                    return False
                push(linker, self.subtrees[task], self.subtrees[linker.next_subtree])
                linker.next_subtree += 1
            linker.n_stacked -= 1
            pair = linker.stack[linker.n_stacked]
            if pair.b == CONCLUDE:
                self.conclude(pair.a)
            elif pair.b == SOLVE:
                work += self.solve(linker, pair.a) * (self.tree.points.d + 8)
            else:
                work += (self.meet(linker, pair.a, pair.b) + 16) * (self.tree.points.d + 8)
        return True

    cdef Py_ssize_t solve(self, Linker* linker, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        cdef Py_ssize_t slot, stop = node.link + node.count, n_apart = node.count
        cdef const double* box = self.box(at)
        if node.count == 0:
            return 0
        if node.axis >= 0:
            push(linker, at, CONCLUDE)
            push(linker, node.link, node.link + 1)
            push(linker, node.link + 1, SOLVE)
            push(linker, node.link, SOLVE)
            return 0
        if node.axis == PILE or self.diagonal(box) <= self.inner:
            for slot in range(node.link, stop):
                self.parents[self.tree.rows[slot]] = self.tree.rows[node.link]
        else:
            for slot in range(node.link, stop):
                read_row(&self.tree.points, slot, linker.query)
                n_apart -= self.reach(linker, slot, slot + 1, stop - slot - 1, False)
                if n_apart == 1:
                    break
            else:
                return node.count * node.count
        self.leaders[at] = self.tree.rows[node.link]
        return node.count * min(node.count, LEAF_RUN)

    cdef void conclude(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t left = self.tree.nodes[at].link
        if self.tree.nodes[left].count == 0:
            self.leaders[at] = self.leaders[left + 1]
        elif self.tree.nodes[left + 1].count == 0 or self.united(left, left + 1):
            self.leaders[at] = self.leaders[left]

    cdef inline bint united(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        return self.leaders[a] >= 0 and self.holds(b, self.leaders[a])

    cdef inline bint holds(self, Py_ssize_t at, int64_t row) noexcept nogil:
        """Say whether all of a node is known to be in this row's cluster."""
        return (self.leaders[at] >= 0
                and find(self.parents, self.leaders[at]) == find(self.parents, row))

    cdef Py_ssize_t meet(self, Linker* linker, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        cdef const Node* nodes = self.tree.nodes
        cdef Py_ssize_t slot, near, n_read = 0, d = self.tree.points.d
        if nodes[a].count == 0 or nodes[b].count == 0 or self.united(a, b):
            return 0
        if self.gap(self.box(a), self.box(a) + d, b) > self.outer:
            return 0
        if nodes[a].axis >= 0 or nodes[b].axis >= 0:
            if nodes[a].axis < 0 or (nodes[b].axis >= 0
                                     and self.diagonal(self.box(b)) > self.diagonal(self.box(a))):
                a, b = b, a
            near = self.box(b)[nodes[a].axis] + self.box(b)[d + nodes[a].axis] > 2 * nodes[a].split
            push(linker, nodes[a].link + 1 - near, b)
            push(linker, nodes[a].link + near, b)
            return 0
        for slot in range(nodes[a].link, nodes[a].link + distinct_points(nodes + a)):
            read_row(&self.tree.points, slot, linker.query)
            if (self.gap(linker.query, linker.query, b) > self.outer
                    or self.holds(b, self.tree.rows[slot])):
                continue
            n_read += distinct_points(nodes + b)
            if self.reach(linker, slot, nodes[b].link, distinct_points(nodes + b),
                          self.leaders[b] >= 0) and self.united(a, b):
                break
        return n_read

    cdef Py_ssize_t reach(self, Linker* linker, Py_ssize_t slot, Py_ssize_t first, Py_ssize_t n,
                          bint once) noexcept nogil:
        """Join a slot to those of a run that are within eps. Return how many sets that merged."""
        cdef Py_ssize_t i, n_merged = 0
        for i in range(tiles.scan_leaf(&self.metric.norm, linker.query, &self.tree.points, first, n,
                                       self.outer, linker.keys, linker.slots)):
            if linker.keys[i] <= self.inner or self.eps >= keyed_distance(
                &self.metric, linker.keys[i], &self.tree.points, slot, &self.tree.points,
                linker.slots[i],
            ):
                n_merged += join(self.parents, self.tree.rows[slot],
                                 self.tree.rows[linker.slots[i]])
                if once:
                    break
        return n_merged

    cdef inline const double* box(self, Py_ssize_t at) noexcept nogil:
        return self.tree.boxes + 2 * self.tree.points.d * at

    cdef inline double gap(self, const double* low, const double* high,
                           Py_ssize_t at) noexcept nogil:
        """Return a key below that of any pair from a box and a node."""
        return least_key(&self.metric.norm, low, high, self.box(at), self.tree.points.d)

    cdef inline double diagonal(self, const double* box) noexcept nogil:
        """Return a key above that of any pair within a box."""
        cdef Py_ssize_t d = self.tree.points.d
        return greatest_key(&self.metric.norm, box, box + d, box, d)


cdef inline void push(Linker* linker, int64_t a, int64_t b) noexcept nogil:
    linker.stack[linker.n_stacked] = Pair(a, b)
    linker.n_stacked += 1


def link_cores(Tree tree, Distance distance, double eps, is_core, Team team,
               bint verbose=False):
    """Drop all but the core points from the tree. Return the least row of each row's cluster.

    The mask `is_core` and the result are (n,).
    """
    cdef Thinning thinning = Thinning()
    thinning.keep, parents = is_core.view(np.uint8), ramp(len(is_core), team)
    thinning.climb(tree, 2.0 * len(parents) * tree.view.points.d, team)
    cdef LinksInTree job = LinksInTree()
    job.hold(&job.tree, tree)
    job.hold_array(&job.parents, parents)
    job.tree, job.metric = tree.view, distance.metric
    job.eps, job.outer, job.inner = eps, outer_key(&job.metric, eps), inner_key(&job.metric, eps)
    cdef Py_ssize_t n = job.tree.nodes[0].count
    cdef int worker, n_workers = team.workers(20.0 * n * job.tree.points.d)
    job.leaders = ramp(tree.n_nodes, team, -1, 0)
    job.subtrees = subtrees_of(tree, max(n // SUBTREES, SUBTREE_POINTS))
    job.linkers = <Linker**>job.allocate(n_workers * sizeof(Linker*))
    for worker in range(n_workers):
        job.linkers[worker] = <Linker*>job.allocate(sizeof(Linker))
        job.linkers[worker].query = <double*>job.allocate(job.tree.points.d * sizeof(double))
    job.label = "clusters" if verbose else None
    team.run(job, len(job.subtrees), n_workers, 2)
    return to_roots(parents, team)
