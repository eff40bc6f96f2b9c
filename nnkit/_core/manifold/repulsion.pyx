"""t-SNE's repulsion, by Barnes and Hut's method (1986) with a list of bodies for each group.

A group is a largest subtree of up to BODY_GROUP points, which fill the lanes of a tile.

Points drift, so a tree's boxes are fitted again at each use. As its leaves come to overlap, the
lists lengthen, up to all the points; the tree is rebuilt before that has cost more than a build.
"""

import numpy as np

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport BODY_GROUP, Body, Matrix

cdef enum:
    # Cells that are looked at before their bodies are applied, and groups in a task.
    LIST_CELLS = 64
    TASK_GROUPS = 8
    # Smaller leaves leave fewer points to be taken one by one, and take longer to walk to.
    LEAF_POINTS = 16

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


cdef struct Group:
    int64_t cell, first_slot
    double area  # the sum of its leaves' reaches, beyond what is smooth


cdef inline float squared_gap(const Cell* cell, const Cell* box, Py_ssize_t j) noexcept nogil:
    cdef float gap = min(max(cell.body.place[j], box.low[j]), box.high[j]) - cell.body.place[j]
    return gap * gap


@cython.final
cdef class Cells(Spans):
    """A tree of the points as they once lay, with a cell for each node and a body for each slot."""

    cdef Tree tree
    cdef Cell* cells
    cdef Body* bodies
    cdef Group* groups
    cdef int64_t* parents  # the cells above the groups, each after its children
    cdef Py_ssize_t n_groups, n_parents
    cdef const float[:, ::1] map
    cdef double opening

    def __init__(self, positions, double angle, Team team):
        cdef Py_ssize_t n = len(positions)
        self.tree = Tree(positions, None, LEAF_POINTS if angle else BODY_GROUP, True, team)
        self.cells = <Cell*>self.allocate(self.tree.n_nodes * sizeof(Cell))
        self.groups = <Group*>self.allocate(self.tree.n_nodes * sizeof(Group))
        self.parents = <int64_t*>self.allocate(self.tree.n_nodes * sizeof(int64_t))
        self.hold_array(&self.bodies, np.zeros((n + LEAF_POINTS, 4), dtype=np.float32))
        self.list_groups(0, 0)
        self.opening = angle * angle
        self.cut(self.n_groups, 5.0 * positions.size / self.n_groups, team)

    cdef void list_groups(self, Py_ssize_t at, Py_ssize_t first_slot) noexcept:
        cdef const Node* nodes = self.tree.view.nodes
        if nodes[at].axis < 0 or nodes[at].count <= BODY_GROUP:
            self.groups[self.n_groups], self.n_groups = Group(at, first_slot, 0), self.n_groups + 1
            return
        self.list_groups(nodes[at].link, first_slot)
        self.list_groups(nodes[at].link + 1, first_slot + nodes[nodes[at].link].count)
        self.parents[self.n_parents], self.n_parents = at, self.n_parents + 1

    cdef double fit(self, positions) except -1:
        """Fit the cells, and return about how many leaves a point in the map has to open."""
        cdef Py_ssize_t i
        cdef double total = 0
        self.map = positions
        self.each(<Pass>Cells.fit_groups)
        for i in range(self.n_parents):
            self.fit_parent(self.parents[i])
        for i in range(self.n_groups):
            total += self.groups[i].area
        return total / (self.cells[0].reach + SMOOTH_SQUARE)

    cdef Py_ssize_t fit_groups(self, Py_ssize_t first, Py_ssize_t stop,
                               Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.groups[i].area = self.fit_subtree(self.groups[i].cell)
        return 0

    cdef double fit_subtree(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.view.nodes + at
        cdef Cell* cell = self.cells + at
        cdef Py_ssize_t j, slot, d = self.map.shape[1]
        cdef float x
        cdef float[3] low = [FLT_MAX, FLT_MAX, FLT_MAX], high = [-FLT_MAX, -FLT_MAX, -FLT_MAX]
        cdef double[3] totals = [0, 0, 0]
        cdef double area
        if node.axis >= 0:
            area = self.fit_subtree(node.link) + self.fit_subtree(node.link + 1)
            self.fit_parent(at)
            return area
        for slot in range(node.link, node.link + node.count):
            self.bodies[slot].mass = 1
            for j in range(3):
                x = self.map[self.tree.view.rows[slot], j] if j < d else 0
                self.bodies[slot].place[j] = x
                low[j], high[j], totals[j] = min(low[j], x), max(high[j], x), totals[j] + x
        for j in range(3):
            cell.low[j], cell.high[j], cell.body.place[j] = low[j], high[j], totals[j] / node.count
        self.describe(cell, node)
        return max(cell.reach - SMOOTH_SQUARE, 0)

    cdef inline void fit_parent(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.view.nodes + at
        cdef const Cell* left = self.cells + node.link
        cdef Cell* cell = self.cells + at
        cdef double share = <double>left.count / node.count
        cdef Py_ssize_t j
        for j in range(3):
            cell.low[j] = min(left.low[j], left[1].low[j])
            cell.high[j] = max(left.high[j], left[1].high[j])
            cell.body.place[j] = share * left.body.place[j] + (1 - share) * left[1].body.place[j]
        self.describe(cell, node)

    cdef inline void describe(self, Cell* cell, const Node* node) noexcept nogil:
        cdef float side = 0
        cdef Py_ssize_t j, d = self.tree.view.points.d
        for j in range(3):
            side += (cell.high[j] - cell.low[j]) * (cell.high[j] - cell.low[j])
        cell.is_leaf, cell.link, cell.count = node.axis < 0, node.link, node.count
        cell.body.mass = node.count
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
        self.totals = totals = np.zeros(ceil_div(self.fitted.n_groups, TASK_GROUPS))
        self.forces = forces
        self.team.run(self, len(totals), len(self.queues))
        return totals.sum()

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t part, place = task * TASK_GROUPS + step
        cdef const Group* group = self.fitted.groups + place
        cdef const Cell* own = self.fitted.cells + group.cell
        for part in range(ceil_div(own.count, BODY_GROUP)):  # only a pile has several
            self.totals[task] += self.push(worker, own[0], group.first_slot + part * BODY_GROUP,
                                           min(BODY_GROUP, own.count - part * BODY_GROUP))
        return step + 1 < TASK_GROUPS and place + 1 < self.fitted.n_groups

    cdef double push(self, int worker, Cell own, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Set the forces on n of a group's slots from `first`, and return their sum of w.

        The walk goes a level at a time. No branch depends on a cell, so none is mispredicted.
        """
        cdef int32_t* queue = &self.queues[worker, 0]
        cdef Body[2 * LIST_CELLS * LEAF_POINTS] listed
        cdef int32_t[LIST_CELLS] opened
        cdef int32_t[LIST_CELLS] fates  # 0 is one body, 1 is split, and 2 is an opened leaf
        cdef float[4 * BODY_GROUP] sums
        cdef float[3 * BODY_GROUP] columns
        cdef Matrix points = Matrix(&columns[0], n, self.forces.shape[1], 1, BODY_GROUP, True)
        cdef const int64_t* rows = self.fitted.tree.view.rows
        cdef const Cell* cells = self.fitted.cells
        cdef const Body* bodies = self.fitted.bodies
        cdef Py_ssize_t i, j, n_opened, size, length = 0, head = 0, tail = 1
        cdef const Cell* cell
        cdef float square
        cdef int32_t at, fate
        cdef double total = 0
        queue[0] = 0
        for i in range(BODY_GROUP):
            for j in range(3):
                columns[j * BODY_GROUP + i] = bodies[first + min(i, n - 1)].place[j]
        for i in range(4 * BODY_GROUP):
            sums[i] = 0
        while head < tail:
            size, n_opened = min(tail - head, LIST_CELLS), 0
            for i in range(size):
                cell = cells + queue[head + i]
                square = SMOOTH_SQUARE + squared_gap(cell, &own, 0) + squared_gap(cell, &own, 1)
                if points.d == 3:
                    square += squared_gap(cell, &own, 2)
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
                if cell.count <= LEAF_POINTS:
                    memcpy(listed + length, bodies + cell.link, LEAF_POINTS * sizeof(Body))
                    length += cell.count
                else:
                    tiles.repel(&points, 0, n, bodies + cell.link, cell.count, False, sums)
            if length >= LIST_CELLS * LEAF_POINTS or head == tail:
                tiles.repel(&points, 0, n, listed, length, head == tail, sums)
                length = 0
        for i in range(n):
            total += sums[3 * BODY_GROUP + i]
            for j in range(self.forces.shape[1]):
                self.forces[rows[first + i], j] = sums[j * BODY_GROUP + i]
        return total
