"""t-SNE's repulsion, by Barnes and Hut's method (1986) with a list of bodies for each leaf.

Points drift, so a tree's boxes are fitted again at each use. As its leaves come to overlap, the
lists lengthen, up to all the points; the tree is rebuilt before that has cost more than a build.
"""

import numpy as np

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, int64_t

from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport BODY_GROUP, Body, Matrix

cdef enum:
    # Bodies that are listed before they are applied, and leaves in a task.
    LIST_LENGTH = 1024
    TASK_LEAVES = 8

# The kernel is flat near 0, so a cell that is small enough counts as one body even from within.
cdef float SMOOTH_SQUARE = 0.2
# A build takes as long as one use with this much more `cover`.
cdef double BUILD_COVER = 0.25


cdef struct Cell:
    Body body
    float[3] low, high
    float reach  # the squared distance beyond which it counts as one body
    int is_leaf
    int64_t link, count


@cython.final
cdef class Repulsion(Job):
    """For maps of up to three dimensions. A cell that subtends less than `angle` is one body."""

    cdef Tree tree
    cdef Cell* cells
    cdef Body* bodies  # of each slot
    cdef int64_t[::1] leaves
    cdef int32_t[:, ::1] queues  # of each worker
    cdef double[::1] totals  # of each task
    cdef const float[:, ::1] map
    cdef float[:, ::1] forces
    cdef Py_ssize_t n_leaves
    cdef double opening, fresh_cover, excess
    cdef Team team

    def __init__(self, double angle, Team team):
        self.opening, self.team = angle * angle, team

    def evaluate(self, positions, forces):
        """Set `forces` to each point's sum of w² (y - y'), and return the sum of all pairs' w.

        `positions` and `forces` are (n, d) float32, and w is 1 / (1 + |y - y'|²).
        """
        self.map, self.forces = positions, forces
        if self.tree is not None:
            self.excess += max(self.cover() - self.fresh_cover, 0)
        if self.tree is None or self.excess > BUILD_COVER:
            self.rebuild(positions)
            self.fresh_cover, self.excess = self.cover(), 0
        self.totals = totals = np.zeros(ceil_div(self.n_leaves, TASK_LEAVES))
        self.team.run(self, len(totals), len(self.queues))
        return totals.sum()

    cdef int rebuild(self, positions) except -1:
        cdef Py_ssize_t n = len(positions)
        self.tree = Tree(np.asarray(positions, np.float32), None, BODY_GROUP, True, self.team)
        self.hold_array(&self.cells, np.zeros(self.tree.n_nodes * sizeof(Cell), dtype=np.int8))
        self.hold_array(&self.bodies, np.zeros((n, 4), dtype=np.float32))
        self.leaves = np.empty(self.tree.n_nodes, dtype=np.int64)
        n_workers = self.team.workers(0.1 * n * min(n, 1000))
        self.queues = np.empty((n_workers, self.tree.n_nodes + 2), dtype=np.int32)
        return 0

    cdef double cover(self) noexcept:
        """Fit the cells, and return about how many leaves a point in the map has to open."""
        cdef Py_ssize_t i
        cdef double total = 0
        self.n_leaves = 0
        with nogil:
            self.fit(0)
            for i in range(self.n_leaves):
                total += max(self.cells[self.leaves[i]].reach - SMOOTH_SQUARE, 0)
        return total / (self.cells[0].reach + SMOOTH_SQUARE)

    cdef void fit(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.view.nodes + at
        cdef Cell* cell = self.cells + at
        cdef const Cell* left = self.cells + node.link
        cdef const Matrix* points = &self.tree.view.points
        cdef Py_ssize_t j, slot
        cdef float x, low, high, side = 0
        cdef double total
        cell.is_leaf, cell.link, cell.count = node.axis < 0, node.link, node.count
        cell.body.mass = node.count
        if cell.is_leaf:
            self.leaves[self.n_leaves], self.n_leaves = at, self.n_leaves + 1
        else:
            self.fit(node.link)
            self.fit(node.link + 1)
        for j in range(points.d):
            if cell.is_leaf:
                low = high = self.map[self.tree.view.rows[node.link], j]
                total = 0
                for slot in range(node.link, node.link + node.count):
                    x = self.map[self.tree.view.rows[slot], j]
                    (<float*>points.data)[j * points.column_step + slot] = x
                    self.bodies[slot].place[j], self.bodies[slot].mass = x, 1
                    low, high, total = min(low, x), max(high, x), total + x
            else:
                low, high = min(left.low[j], left[1].low[j]), max(left.high[j], left[1].high[j])
                total = (<double>left.body.place[j] * left.count
                         + <double>left[1].body.place[j] * left[1].count)
            cell.low[j], cell.high[j], cell.body.place[j] = low, high, total / node.count
            side += (high - low) * (high - low)
        # The mean squared side, limited so that a large cell is never one body to a point in it.
        cell.reach = min(side / min(points.d * self.opening, 0.99), FLT_MAX) if side > 0 else 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t place = task * TASK_LEAVES + step
        cdef const Cell* leaf = self.cells + self.leaves[place]
        cdef Py_ssize_t group
        for group in range(ceil_div(leaf.count, BODY_GROUP)):
            self.totals[task] += self.push(worker, leaf, leaf.link + group * BODY_GROUP,
                                           min(BODY_GROUP, leaf.count - group * BODY_GROUP))
        return step + 1 < TASK_LEAVES and place + 1 < self.n_leaves

    cdef double push(self, int worker, const Cell* leaf, Py_ssize_t first,
                     Py_ssize_t n) noexcept nogil:
        """Set the forces on n of a leaf's slots from `first`, and return their sum of w.

        The walk goes a level at a time. No branch depends on a cell, so none is mispredicted.
        """
        cdef int32_t* queue = &self.queues[worker, 0]
        cdef Body[LIST_LENGTH] listed
        cdef int32_t[LIST_LENGTH] opened
        cdef int32_t[LIST_LENGTH] fates  # 0 is one body, 1 is split, and 2 is an opened leaf
        cdef float[4 * BODY_GROUP] sums
        cdef const Matrix* points = &self.tree.view.points
        cdef Py_ssize_t i, j, length, n_opened, size, head = 0, tail = 1
        cdef const Cell* cell
        cdef float gap, square
        cdef int32_t at, fate
        cdef double total = 0
        queue[0] = 0
        for i in range(4 * BODY_GROUP):
            sums[i] = 0
        while head < tail:
            size, length, n_opened = min(tail - head, LIST_LENGTH), 0, 0
            for i in range(size):
                cell, square = self.cells + queue[head + i], SMOOTH_SQUARE
                for j in range(3):
                    gap = min(max(cell.body.place[j], leaf.low[j]), leaf.high[j])
                    gap -= cell.body.place[j]
                    square += gap * gap
                fates[i] = (square <= cell.reach) << cell.is_leaf
            for i in range(size):
                at, fate = queue[head + i], fates[i]
                cell = self.cells + at
                listed[length], opened[n_opened] = cell.body, at
                queue[tail], queue[tail + 1] = cell.link, cell.link + 1
                length, n_opened = length + (fate == 0), n_opened + (fate >> 1)
                tail += 2 * (fate & 1)
            head += size
            for i in range(n_opened):
                cell = self.cells + opened[i]
                tiles.repel(points, first, n, self.bodies + cell.link, cell.count, False, sums)
            tiles.repel(points, first, n, listed, length, head == tail, sums)
        for i in range(n):
            total += sums[3 * BODY_GROUP + i]
            for j in range(self.forces.shape[1]):
                self.forces[self.tree.view.rows[first + i], j] = sums[j * BODY_GROUP + i]
        return total
