"""Building a KD-tree (Bentley 1975), with the midpoint rule of Maneewongvatana and Mount (1999).

Points are partitioned in place, column by column. The partition is stable, so rows ascend within
every node, and of the values that tie at a median the lower rows go left.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport log2
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.team cimport Arena, Job, Team, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    # Levels that midpoints may waste on outliers before medians take over.
    SPARE_DEPTH = 24
    # A subtree of up to this many values is one task, and stays in a core's cache.
    SUBTREE_VALUES = 1 << 17
    # Threads that may share one node's columns. Each needs scratch memory for a whole column.
    MAX_SHARES = 4

NODE = np.dtype([("split", "f8"), ("link", "i8"), ("count", "i8"), ("axis", "i4"), ("depth", "i4")])


def empty_points(Py_ssize_t n, Py_ssize_t d, dtype):
    """Return an (n, d) array with the layout that a tree needs: by column, and padded."""
    # An odd number of cache lines between columns spreads a leaf over the cache's sets.
    cdef Py_ssize_t length = round_up(n + VECTOR_PAD, 32) + 64 // np.dtype(dtype).itemsize
    return aligned_zeros(d * length, dtype).reshape(d, length)[:, :n].T


cdef class Tree(Arena):
    """A KD-tree that takes over (n, d) `points`, from `empty_points`, and ascending (n,) `rows`."""

    def __init__(self, cnp.ndarray points, cnp.ndarray rows, Py_ssize_t leaf_size, bint midpoint,
                 Team team):
        self.points, self.rows, self.leaf_size, self.midpoint = points, rows, leaf_size, midpoint
        self.hold_matrix(&self.view.points, points)
        self.hold_array(&self.view.rows, rows)
        cdef Py_ssize_t n = self.view.points.n
        self.nodes, self.boxes = np.zeros(0, dtype=NODE), np.zeros((0, 2, self.view.points.d))
        self.add_nodes(2)  # one stays unused, so that siblings share a cache line
        self.view.nodes[0] = Node(0, 0, n, LEAF, 0)
        self.split(0, n, team)

    @property
    def n_slots(self):
        """The slots in use, or left behind by updates."""
        return self.view.points.n

    cdef Py_ssize_t add_nodes(self, Py_ssize_t n) except -1:
        """Return the first of n new nodes, which are all zeros."""
        cdef Py_ssize_t first = self.n_nodes, capacity = max(first + n, first + first // 2)
        if first + n > len(self.nodes):
            nodes = aligned_zeros(capacity, NODE)
            boxes = np.empty((capacity, 2, self.view.points.d))
            nodes[:first], boxes[:first] = self.nodes[:first], self.boxes[:first]
            self.nodes, self.boxes = nodes, boxes
            self.hold_array(&self.view.nodes, nodes)
            self.hold_array(&self.view.boxes, boxes)
        self.n_nodes += n
        return first

    cdef Py_ssize_t add_slots(self, Py_ssize_t n) except -1:
        """Return the first of n new slots."""
        cdef Py_ssize_t first = self.view.points.n, capacity = max(first + n, first + first // 2)
        if first + n > len(self.rows):
            points = empty_points(capacity, self.view.points.d, self.points.dtype)
            rows = np.empty(capacity, dtype=np.int64)
            points[:first], rows[:first] = self.points[:first], self.rows[:first]
            self.points, self.rows = points, rows
            self.hold_matrix(&self.view.points, points)
            self.hold_array(&self.view.rows, rows)
        self.view.points.n = first + n
        return first

    cdef int split(self, Py_ssize_t first_node, Py_ssize_t n_points, Team team) except -1:
        """Grow a subtree from each leaf from `first_node` on, in a tree of `n_points` in all."""
        cdef Splitter job = Splitter(self, first_node, n_points, team)
        # Each pass splits large nodes once, and small ones all the way down. A task has its
        # own run of nodes to fill; if that runs out, the next pass carries on.
        while True:
            roots = first_node + np.flatnonzero(
                self.nodes["axis"][first_node:self.n_nodes] == UNSPLIT
            )
            if len(roots) == 0:
                return 0
            first_node = self.n_nodes
            job.run(self, roots, team)


cdef class Boxes(Job):
    """Fits the boxes of a run of leaves. A task is an axis."""

    cdef TreeView tree
    cdef Py_ssize_t first, stop

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t node
        for node in range(self.first, self.stop):
            fit_box(&self.tree, node, task)
        return False


cdef inline double side(const TreeView* tree, Py_ssize_t node, Py_ssize_t j) noexcept nogil:
    cdef const double* low = tree.boxes + 2 * node * tree.points.d + j
    return low[tree.points.d] - low[0]


cdef inline Py_ssize_t widest_axis(const TreeView* tree, Py_ssize_t node) noexcept nogil:
    cdef Py_ssize_t j, widest = 0
    for j in range(1, tree.points.d):
        widest = j if side(tree, node, j) > side(tree, node, widest) else widest
    return widest


cdef inline void classify(const TreeView* tree, Py_ssize_t node,
                          Py_ssize_t leaf_size) noexcept nogil:
    if tree.nodes[node].count > leaf_size:
        tree.nodes[node].axis = UNSPLIT if side(tree, node, widest_axis(tree, node)) > 0 else PILE


cdef inline bint allows_midpoint(const Node* node, Py_ssize_t n) noexcept nogil:
    """Keep the depth within SPARE_DEPTH + 2 log2(n) + 1, even on exponentially spaced data."""
    return node.depth < SPARE_DEPTH or node.depth < SPARE_DEPTH + 2 * log2(<double>n / node.count)


cdef struct Room:
    # What a task may use.
    Py_ssize_t next_node, stop_node
    double* scratch
    uint8_t* marks


cdef class Splitter(Job):
    """Splits nodes. In the first round a large node is cut, and in the second its columns move.

    While large nodes are too few to go round, several tasks share each one's columns.
    """

    cdef TreeView tree
    cdef Py_ssize_t leaf_size, n_points, n_shares
    cdef bint midpoint
    cdef const int64_t[::1] roots, node_starts, scratch_starts
    cdef double[:, ::1] scratch
    cdef uint8_t[::1] marks

    def __init__(self, Tree tree, Py_ssize_t first_node, Py_ssize_t n_points, Team team):
        self.tree, self.leaf_size, self.midpoint = tree.view, tree.leaf_size, tree.midpoint
        self.n_points = n_points
        self.hold(&self.tree, tree)
        cdef Py_ssize_t node, n = 0
        for node in range(first_node, tree.n_nodes):
            n += self.tree.nodes[node].count
        cdef Boxes boxes = Boxes()
        boxes.hold(&boxes.tree, tree)
        boxes.tree, boxes.first, boxes.stop = self.tree, first_node, tree.n_nodes
        team.run(boxes, self.tree.points.d, team.workers(0.1 * n * self.tree.points.d))
        for node in range(first_node, tree.n_nodes):
            classify(&self.tree, node, self.leaf_size)
        self.scratch = np.empty((1, 0))

    cdef int run(self, Tree tree, roots, Team team) except -1:
        counts = tree.nodes["count"][roots]
        values = counts * (self.tree.points.d + 1)
        small = values <= SUBTREE_VALUES
        quotas = np.where(small, 2 * (7 * counts // (4 * self.leaf_size) + 1), 2)
        self.node_starts = np.cumsum(np.append(tree.add_nodes(quotas.sum()), quotas))
        self.scratch_starts = np.cumsum(np.append(0, counts + VECTOR_PAD))
        self.tree, self.roots = tree.view, roots

        cdef int n_workers = team.workers(np.where(small, 4 * values, values).sum())
        cdef Py_ssize_t i, length = self.scratch_starts[len(roots)]
        self.n_shares = clamp(n_workers * counts.max() * 3 // (2 * counts.sum()), 1,
                              min(n_workers, MAX_SHARES))
        if length > self.scratch.shape[1] or self.n_shares > self.scratch.shape[0]:
            self.scratch = np.empty((self.n_shares, length + length // 8))
            self.marks = np.empty(self.scratch.shape[1], dtype=np.uint8)
        team.run(self, len(roots) * self.n_shares, n_workers, 1 if small.all() else 2)
        for i in np.flatnonzero(~small):
            self.end_split(self.roots[i])
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i = task // self.n_shares, share = task % self.n_shares
        cdef Py_ssize_t root = self.roots[i], at = self.scratch_starts[i], d = self.tree.points.d
        cdef Room room = Room(self.node_starts[i], self.node_starts[i + 1],
                              &self.scratch[share, at], &self.marks[at])
        cdef Py_ssize_t j = share + step * self.n_shares
        if self.tree.nodes[root].count * (d + 1) <= SUBTREE_VALUES:
            if self.round == 0 and share == 0:
                self.split_down(root, &room)
        elif self.round == 0:
            if share == 0:
                self.begin_split(root, &room)
        elif j <= d:
            self.move_column(root, j, &room)
            return True
        return False

    cdef void split_down(self, Py_ssize_t node, Room* room) noexcept nogil:
        cdef Py_ssize_t j
        if self.tree.nodes[node].axis != UNSPLIT or room.next_node == room.stop_node:
            return
        self.begin_split(node, room)
        for j in range(self.tree.points.d + 1):
            self.move_column(node, j, room)
        self.end_split(node)
        self.split_down(self.tree.nodes[node].link, room)
        self.split_down(self.tree.nodes[node].link + 1, room)

    cdef void begin_split(self, Py_ssize_t at, Room* room) noexcept nogil:
        """Choose the cut, mark the points that go left, and make the children."""
        cdef Node* node = self.tree.nodes + at
        cdef Py_ssize_t n_left = 0
        if self.midpoint:
            node.axis = widest_axis(&self.tree, at)
            if allows_midpoint(node, self.n_points):
                n_left = self.mark_midpoint(at, room)
        else:
            node.axis = node.depth % self.tree.points.d
            while side(&self.tree, at, node.axis) == 0:
                node.axis = (node.axis + 1) % self.tree.points.d
        if n_left == 0:
            n_left = self.mark_median(node, room)

        self.tree.nodes[room.next_node] = Node(0, node.link, n_left, LEAF, node.depth + 1)
        self.tree.nodes[room.next_node + 1] = Node(0, node.link + n_left, node.count - n_left,
                                                   LEAF, node.depth + 1)
        node.link = room.next_node
        room.next_node += 2

    cdef Py_ssize_t mark_midpoint(self, Py_ssize_t at, Room* room) noexcept nogil:
        """Return how many points go left, or 0 if the midpoint is a poor cut."""
        cdef const Node* node = self.tree.nodes + at
        cdef const double* low = self.tree.boxes + 2 * at * self.tree.points.d + node.axis
        cdef Py_ssize_t n_left = tiles.mark_left(
            address(&self.tree.points, node.link, node.axis), node.count, self.tree.points.single,
            0.5 * (low[0] + low[self.tree.points.d]), 0, room.marks,
        )
        # Peeling a few points at a time off small nodes would multiply nearly empty leaves.
        if node.count <= 4 * self.leaf_size:
            if 8 * min(n_left, node.count - n_left) < self.leaf_size:
                return 0
        return n_left

    cdef Py_ssize_t mark_median(self, const Node* node, Room* room) noexcept nogil:
        cdef const void* column = address(&self.tree.points, node.link, node.axis)
        cdef bint single = self.tree.points.single
        cdef Py_ssize_t i, half = node.count // 2
        for i in range(node.count):
            room.scratch[i] = value(&self.tree.points, node.link + i, node.axis)
        cdef double median = tiles.kth_smallest(room.scratch, node.count, half + 1, room.scratch)
        cdef Py_ssize_t below = tiles.mark_left(column, node.count, single, median, 0, room.marks)
        if below < half:
            tiles.mark_left(column, node.count, single, median, half - below, room.marks)
        return half

    cdef inline void move_column(self, Py_ssize_t at, Py_ssize_t j, Room* room) noexcept nogil:
        """Partition column j. The rows count as one more column."""
        cdef Py_ssize_t left = self.tree.nodes[at].link
        if j == self.tree.points.d:
            tiles.partition(self.tree.rows + self.tree.nodes[left].link, self.tree.nodes[at].count,
                            False, room.marks, room.scratch)
            return
        tiles.partition(address(&self.tree.points, self.tree.nodes[left].link, j),
                        self.tree.nodes[at].count, self.tree.points.single, room.marks,
                        room.scratch)
        fit_box(&self.tree, left, j)
        fit_box(&self.tree, left + 1, j)

    cdef inline void end_split(self, Py_ssize_t at) noexcept nogil:
        cdef Node* node = self.tree.nodes + at
        cdef Py_ssize_t d = self.tree.points.d
        # Halfway across the gap between the children, so that a query meets the nearer first.
        cdef const double* left_high = self.tree.boxes + (2 * node.link + 1) * d + node.axis
        node.split = 0.5 * (left_high[0] + left_high[d])
        classify(&self.tree, node.link, self.leaf_size)
        classify(&self.tree, node.link + 1, self.leaf_size)
