"""t-SNE's repulsion, by Barnes and Hut's method (1986) with a list of bodies for each leaf.

Points drift, so a tree's boxes are fitted again at each use. As its leaves come to overlap, the
lists lengthen, up to all the points; the tree is rebuilt before that has cost more than a build.
"""

import numpy as np

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, int64_t

from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.runtime.spans cimport Pass, Spans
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
cdef class Cells(Spans):
    """A tree of the points as they once lay, with a cell for each node and a body for each slot."""

    cdef Tree tree
    cdef Cell* cells
    cdef Body* bodies
    cdef int64_t[::1] leaves, parents  # the latter come after their children
    cdef const float[:, ::1] map
    cdef double opening

    def __init__(self, positions, double angle, Team team):
        cdef Py_ssize_t n = len(positions)
        self.tree = Tree(positions, None, BODY_GROUP, True, team)
        self.hold_array(&self.cells, np.zeros(self.tree.n_nodes * sizeof(Cell), dtype=np.int8))
        self.hold_array(&self.bodies, np.zeros((n, 4), dtype=np.float32))
        self.leaves, self.parents = np.empty((2, self.tree.n_nodes), dtype=np.int64)
        cdef Py_ssize_t[2] counts = [0, 0]
        self.list_nodes(0, counts)
        self.leaves, self.parents = self.leaves[:counts[0]], self.parents[:counts[1]]
        self.opening = angle * angle
        self.cut(counts[0], 5.0 * positions.size / counts[0], team)

    cdef void list_nodes(self, Py_ssize_t at, Py_ssize_t* counts) noexcept:
        cdef const Node* node = self.tree.view.nodes + at
        cdef Cell* cell = self.cells + at
        cell.is_leaf, cell.link, cell.count = node.axis < 0, node.link, node.count
        cell.body.mass = node.count
        if cell.is_leaf:
            self.leaves[counts[0]], counts[0] = at, counts[0] + 1
        else:
            self.list_nodes(node.link, counts)
            self.list_nodes(node.link + 1, counts)
            self.parents[counts[1]], counts[1] = at, counts[1] + 1

    cdef double fit(self, positions) except -1:
        """Fit the cells, and return about how many leaves a point in the map has to open."""
        cdef Py_ssize_t i
        cdef double total = 0
        self.map = positions
        self.each(<Pass>Cells.fit_leaves)
        for i in range(self.parents.shape[0]):
            self.fit_parent(self.cells + self.parents[i])
        for i in range(self.leaves.shape[0]):
            total += max(self.cells[self.leaves[i]].reach - SMOOTH_SQUARE, 0)
        return total / (self.cells[0].reach + SMOOTH_SQUARE)

    cdef Py_ssize_t fit_leaves(self, Py_ssize_t first, Py_ssize_t stop,
                               Py_ssize_t _) noexcept nogil:
        cdef const Matrix* points = &self.tree.view.points
        cdef Py_ssize_t i, j, slot
        cdef Cell* cell
        cdef float x, low, high
        cdef double total
        for i in range(first, stop):
            cell = self.cells + self.leaves[i]
            for j in range(points.d):
                low, high, total = FLT_MAX, -FLT_MAX, 0
                for slot in range(cell.link, cell.link + cell.count):
                    x = self.map[self.tree.view.rows[slot], j]
                    (<float*>points.data)[j * points.column_step + slot] = x
                    self.bodies[slot].place[j], self.bodies[slot].mass = x, 1
                    low, high, total = min(low, x), max(high, x), total + x
                cell.low[j], cell.high[j], cell.body.place[j] = low, high, total / cell.count
            self.set_reach(cell)
        return 0

    cdef inline void fit_parent(self, Cell* cell) noexcept nogil:
        cdef const Cell* left = self.cells + cell.link
        cdef double share = <double>left.count / cell.count
        cdef Py_ssize_t j
        for j in range(3):
            cell.low[j] = min(left.low[j], left[1].low[j])
            cell.high[j] = max(left.high[j], left[1].high[j])
            cell.body.place[j] = share * left.body.place[j] + (1 - share) * left[1].body.place[j]
        self.set_reach(cell)

    cdef inline void set_reach(self, Cell* cell) noexcept nogil:
        cdef float side = 0
        cdef Py_ssize_t j, d = self.tree.view.points.d
        for j in range(3):
            side += (cell.high[j] - cell.low[j]) * (cell.high[j] - cell.low[j])
        # The mean squared side, limited so that a large cell is never one body to a point in it.
        cell.reach = min(side / min(d * self.opening, 0.99), FLT_MAX) if side > 0 else 0


@cython.final
cdef class Repulsion(Job):
    """For maps of up to three dimensions. A cell that subtends less than `angle` is one body."""

    cdef Cells fitted
    cdef int32_t[:, ::1] queues  # of each worker
    cdef double[::1] totals  # of each task
    cdef float[:, ::1] forces
    cdef double angle, fresh_cover, excess
    cdef Team team

    def __init__(self, double angle, Team team):
        self.angle, self.team = angle, team

    def evaluate(self, positions, forces):
        """Set `forces` to each point's sum of w² (y - y'), and return the sum of all pairs' w.

        `positions` and `forces` are (n, d) float32, and w is 1 / (1 + |y - y'|²).
        """
        cdef Py_ssize_t n = len(positions)
        if self.fitted is not None:
            self.excess += max(self.fitted.fit(positions) - self.fresh_cover, 0)
        if self.fitted is None or self.excess > BUILD_COVER:
            self.fitted = Cells(positions, self.angle, self.team)
            self.fresh_cover, self.excess = self.fitted.fit(positions), 0
            n_workers = self.team.workers(0.1 * n * min(n, 1000))
            self.queues = np.empty((n_workers, self.fitted.tree.n_nodes + 2), dtype=np.int32)
        self.totals = totals = np.zeros(ceil_div(len(self.fitted.leaves), TASK_LEAVES))
        self.forces = forces
        self.team.run(self, len(totals), len(self.queues))
        return totals.sum()

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t place = task * TASK_LEAVES + step
        cdef const Cell* leaf = self.fitted.cells + self.fitted.leaves[place]
        cdef Py_ssize_t group
        for group in range(ceil_div(leaf.count, BODY_GROUP)):
            self.totals[task] += self.push(worker, leaf, leaf.link + group * BODY_GROUP,
                                           min(BODY_GROUP, leaf.count - group * BODY_GROUP))
        return step + 1 < TASK_LEAVES and place + 1 < self.fitted.leaves.shape[0]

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
        cdef const Matrix* points = &self.fitted.tree.view.points
        cdef const int64_t* rows = self.fitted.tree.view.rows
        cdef const Cell* cells = self.fitted.cells
        cdef const Body* bodies = self.fitted.bodies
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
                cell, square = cells + queue[head + i], SMOOTH_SQUARE
                for j in range(3):
                    gap = min(max(cell.body.place[j], leaf.low[j]), leaf.high[j])
                    gap -= cell.body.place[j]
                    square += gap * gap
                fates[i] = (square <= cell.reach) << cell.is_leaf
            for i in range(size):
                at, fate = queue[head + i], fates[i]
                cell = cells + at
                listed[length], opened[n_opened] = cell.body, at
                queue[tail], queue[tail + 1] = cell.link, cell.link + 1
                length, n_opened = length + (fate == 0), n_opened + (fate >> 1)
                tail += 2 * (fate & 1)
            head += size
            for i in range(n_opened):
                cell = cells + opened[i]
                tiles.repel(points, first, n, bodies + cell.link, cell.count, False, sums)
            tiles.repel(points, first, n, listed, length, head == tail, sums)
        for i in range(n):
            total += sums[3 * BODY_GROUP + i]
            for j in range(self.forces.shape[1]):
                self.forces[rows[first + i], j] = sums[j * BODY_GROUP + i]
        return total
