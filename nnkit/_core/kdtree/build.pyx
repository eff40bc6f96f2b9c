"""Building a KD-tree (Bentley 1975), with the midpoint rule of Maneewongvatana and Mount (1999).

A large tree takes its upper cuts, the crown, from the tree of a sample. One pass sorts the points
into the crown's buckets, and each bucket then becomes a subtree within one core's cache.

There, points are partitioned in place, column by column. Both steps are stable, so rows keep their
order within a leaf, and of the values that tie at a median the earlier rows go left.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, log2, nextafter
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memset

from nnkit._core.runtime.grouping cimport Grouping
from nnkit._core.runtime.matrix cimport address, assign, part, value
from nnkit._core.runtime.random cimport stream
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Arena, Job, Team, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD

cnp.import_array()

cdef enum:
    # Levels that midpoints may waste on outliers before medians take over.
    SPARE_DEPTH = 24
    # A subtree of up to this many values is split in one step, and stays in a core's cache.
    SUBTREE_VALUES = 1 << 17
    # A crown has about this many buckets, and more only to keep them as small as that.
    USUAL_BUCKETS = 128
    MOST_BUCKETS = 4096
    # Smaller buckets than this would not repay their samples.
    BUCKET_POINTS = 1024
    BUCKET_SAMPLES = 32
    # Up to this many coordinates, a crown cuts a pile free on every side.
    FENCED_COLUMNS = 8
    # Rows that are copied together, while the next ones are fetched.
    COPIED_ROWS = 32
    # Points that go down a crown together.
    ROUTED_POINTS = 128

NODE = np.dtype([("split", "f8"), ("link", "i8"), ("count", "i8"), ("axis", "i4"), ("depth", "i4")])


cdef cnp.ndarray aligned(shape, dtype, strides, Py_ssize_t n_bytes, bint zeroed):
    """Return an array that begins on a cache line."""
    cdef cnp.npy_intp size = n_bytes + 64
    cdef cnp.ndarray memory = (cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, 0) if zeroed
                               else cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0))
    return np.ndarray(shape, dtype, memory, -<uintptr_t>cnp.PyArray_GETPTR1(memory, 0) % 64,
                      strides)


cdef class Tree(Arena):
    """A KD-tree of a copy of (n, d) `points`, which may be stored in any order.

    Their (n,) `rows` ascend, or are None for 0 to n - 1.
    """

    def __init__(self, cnp.ndarray points, cnp.ndarray rows, Py_ssize_t leaf_size, bint midpoint,
                 Team team):
        cdef Py_ssize_t n = cnp.PyArray_DIM(points, 0), d = cnp.PyArray_DIM(points, 1)
        cdef Py_ssize_t bucket = max(min(n // USUAL_BUCKETS, SUBTREE_VALUES // (2 * d + 2)),
                                     n // MOST_BUCKETS, BUCKET_POINTS, 8 * leaf_size)
        cdef Crown crown = None
        self.leaf_size, self.midpoint = leaf_size, midpoint
        self.make_slots(n, d, points.dtype)
        if midpoint and n >= 4 * bucket:
            crown = Crown(points, BUCKET_SAMPLES * n // bucket, team)
            crown.group(n, crown.n_leaves, 10, self.view.rows, team)
        self.fill(points, rows, crown is not None, team)
        # This leaves room for the whole tree, as a rule.
        self.add_nodes(2 + 9 * quota(n, leaf_size) // 8 + (4 * crown.n_leaves if crown else 0))
        self.n_nodes = 2  # one stays unused, so that siblings share a cache line
        if crown is None:
            self.view.nodes[0] = Node(0, 0, n, UNSPLIT, 0)
        else:
            crown.count_points(0)
            crown.lay_out(self, 0, 0, 0)
        cdef Py_ssize_t at, n_crowned = self.n_nodes
        self.split(0, n, team)
        for at in range(n_crowned - 1 if crown else -1, -1, -1):
            if at != 1 and self.view.nodes[at].axis >= 0:
                merge_boxes(&self.view, at)
                place_split(&self.view, at)

    @property
    def n_slots(self):
        """The slots in use, or left behind by updates."""
        return self.view.points.n

    cdef Py_ssize_t add_nodes(self, Py_ssize_t n) except -1:
        """Return the first of n new nodes, which are all zeros."""
        cdef Py_ssize_t first = self.n_nodes, capacity = max(first + n, first + first // 2)
        cdef cnp.npy_intp[3] shape = [capacity, 2, self.view.points.d]
        if first == 0 or first + n > len(self.nodes):
            nodes = aligned(capacity, NODE, None, capacity * sizeof(Node), True)
            boxes = cnp.PyArray_EMPTY(3, shape, cnp.NPY_DOUBLE, 0)
            if first:
                nodes[:first], boxes[:first] = self.nodes[:first], self.boxes[:first]
            self.nodes, self.boxes = nodes, boxes
            self.hold_array(&self.view.nodes, nodes)
            self.hold_array(&self.view.boxes, boxes)
        self.n_nodes += n
        return first

    cdef Py_ssize_t add_slots(self, Py_ssize_t n, Team team) except -1:
        """Return the first of n new slots."""
        cdef Py_ssize_t first = self.view.points.n
        cdef Tree larger
        if first + n > len(self.rows):  # this tree changes only once the copy is whole
            larger = Tree.__new__(Tree)
            # A run of inserts moves nearly every leaf, once, to where it has room to grow.
            larger.make_slots(first + max(n, 2 * self.view.nodes[0].count), self.view.points.d,
                              self.points.dtype, True)
            larger.view.points.n = first
            larger.fill(self.points, self.rows, False, team)
            self.points, self.rows = larger.points, larger.rows
            self.hold_matrix(&self.view.points, self.points)
            self.hold_array(&self.view.rows, self.rows)
        self.view.points.n = first + n
        return first

    cdef int make_slots(self, Py_ssize_t n, Py_ssize_t d, dtype, bint zeroed=False) except -1:
        """Allocate n slots, by column and padded. Unless `zeroed`, they must all be filled."""
        cdef Py_ssize_t j, size = dtype.itemsize
        # An odd number of cache lines between columns spreads a leaf over the cache's sets.
        cdef Py_ssize_t length = round_up(n + VECTOR_PAD, 32) + 64 // size
        cdef cnp.npy_intp n_rows = n
        self.points = aligned((n, d), dtype, (size, length * size), d * length * size, zeroed)
        self.rows = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT64, 0)
        self.hold_matrix(&self.view.points, self.points)
        self.hold_array(&self.view.rows, self.rows)
        for j in range(0 if zeroed else d):
            memset(address(&self.view.points, n, j), 0, (length - n) * size)
        return 0

    cdef int fill(self, points, rows, bint is_listed, Team team) except -1:
        """Copy points and their rows to the slots: in order, or those whose places they hold."""
        cdef Fill job = Fill.__new__(Fill)
        job.hold(&job.tree, self)
        job.hold_matrix(&job.source, points)
        job.hold_array(&job.rows, rows)
        job.tree, job.is_listed = self.view, is_listed
        job.cut(self.view.points.n, 2 + 2 * self.view.points.d, team)
        return job.each(<Pass>Fill.copy)

    cdef int split(self, Py_ssize_t first_node, Py_ssize_t n_points, Team team) except -1:
        """Grow a subtree from each UNSPLIT node from `first_node` on, in a tree of `n_points`."""
        cdef Splitter job = Splitter.__new__(Splitter)
        job.hold(&job.tree, self)
        job.leaf_size, job.midpoint, job.n_points = self.leaf_size, self.midpoint, n_points
        while job.list_roots(self, first_node):
            first_node = self.n_nodes
            job.run(self, team)
            job.has_boxes = True
        return 0


@cython.final
cdef class Fill(Spans):
    cdef TreeView tree
    cdef Matrix source
    cdef const int64_t* rows
    cdef bint is_listed

    cdef Py_ssize_t copy(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* places = self.tree.rows
        cdef Py_ssize_t slot
        for slot in range(first, first if self.is_listed else stop):
            places[slot] = slot
        if self.source.single:
            self.copy_as(True, first, stop)
        else:
            self.copy_as(False, first, stop)
        for slot in range(first, stop if self.rows != NULL else first):
            places[slot] = self.rows[places[slot]]
        return 0

    cdef inline void copy_as(self, bint single, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Matrix source = self.source, out = self.tree.points
        cdef const int64_t* places = self.tree.rows
        cdef Py_ssize_t slot, j, last
        source.single = out.single = single
        out.row_step = 1
        while first < stop:
            last = min(first + COPIED_ROWS, stop)
            for slot in range(last, min(last + COPIED_ROWS, stop) if self.is_listed else last):
                prefetch(address(&source, places[slot], 0))
                prefetch(address(&source, places[slot], source.d - 1))
            for j in range(source.d):
                for slot in range(first, last):
                    assign(&out, slot, j, value(&source, places[slot], j))
            first = last


cdef inline Py_ssize_t below(const Node* nodes, Py_ssize_t at, const Matrix* points,
                             Py_ssize_t i) noexcept nogil:
    return nodes[at].link + (value(points, i, nodes[at].axis) > nodes[at].split)


@cython.final
cdef class Crown(Grouping):
    """The tree of a sample, whose leaves are the buckets.

    A leaf sends every point back to itself, so that a descent needs no test for one. Its `depth`
    holds its bucket's number.
    """

    cdef Tree sample
    cdef Matrix points
    cdef Py_ssize_t n_leaves

    def __init__(self, cnp.ndarray points, Py_ssize_t n_samples, Team team):
        self.hold_matrix(&self.points, points)
        cdef Py_ssize_t i, stride = self.points.n // n_samples
        cdef Tree sample = Tree.__new__(Tree)
        self.sample, sample.leaf_size, sample.midpoint = sample, BUCKET_SAMPLES, True
        sample.make_slots(n_samples, self.points.d, points.dtype)
        for i in range(n_samples):
            sample.view.rows[i] = i * self.points.n // n_samples + stream(0, i) % <uint64_t>stride
        sample.fill(points, None, True, team)
        sample.add_nodes(2)
        sample.view.nodes[0] = Node(0, 0, n_samples, UNSPLIT, 0)
        sample.split(0, n_samples, team)
        for i in range(sample.n_nodes if self.points.d <= FENCED_COLUMNS else 0):
            if sample.view.nodes[i].axis == PILE:
                self.fence(i)
        self.number(0)

    cdef int fence(self, Py_ssize_t pile) except -1:
        """Give a pile a bucket to itself, or cuts would peel others off it a few at a time."""
        cdef Py_ssize_t face, at = pile, d = self.points.d, link = self.sample.add_nodes(4 * d)
        cdef Node* nodes = self.sample.view.nodes
        cdef const double* point = self.sample.view.boxes + 2 * d * pile
        for face in range(2 * d):
            nodes[at] = Node(point[face] if face >= d else nextafter(point[face], -INFINITY), link,
                             0, face % d, 0)
            nodes[link].axis = nodes[link + 1].axis = LEAF
            at, link = link + (face < d), link + 2
        return 0

    cdef void number(self, Py_ssize_t at) noexcept:
        cdef Node* node = self.sample.view.nodes + at
        if node.axis >= 0:
            self.number(node.link)
            self.number(node.link + 1)
        else:
            node[0], self.n_leaves = Node(INFINITY, at, 0, 0, self.n_leaves), self.n_leaves + 1

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        while first < stop:
            if self.points.single:
                self.route(True, first, min(stop - first, ROUTED_POINTS))
            else:
                self.route(False, first, min(stop - first, ROUTED_POINTS))
            first += ROUTED_POINTS

    cdef inline void route(self, bint single, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Take n points down a level at a time: at first all, and then those yet to arrive."""
        cdef const Node* nodes = self.sample.view.nodes
        cdef Matrix points = part(&self.points, first, n, 0, self.points.d)
        cdef int32_t* places = self.keys + first
        cdef uint8_t[ROUTED_POINTS] moving
        cdef Py_ssize_t i, point, at, n_moving = n, n_levels = <int>log2(self.n_leaves) - 1
        points.single = single
        for i in range(n):
            places[i], moving[i] = 0, i
        for _ in range(n_levels):
            for i in range(n):
                places[i] = below(nodes, places[i], &points, i)
        while n_moving:
            at = 0
            for i in range(n_moving):
                point = moving[i]
                places[point], moving[at] = below(nodes, places[point], &points, point), point
                at += nodes[places[point]].link != places[point]
            n_moving = at
        for i in range(n):
            places[i] = nodes[places[i]].depth

    cdef Py_ssize_t count_points(self, Py_ssize_t at) noexcept:
        """Once they are grouped, count all the points under a node in place of the samples."""
        cdef Node* node = self.sample.view.nodes + at
        if node.link != at:
            node.count = self.count_points(node.link) + self.count_points(node.link + 1)
        else:
            node.count = self.starts[node.depth + 1] - self.starts[node.depth]
        return node.count

    cdef int lay_out(self, Tree tree, Py_ssize_t at, Py_ssize_t target, int depth) except -1:
        """Copy a subtree to a tree's node, without the cuts that have an empty side."""
        cdef const Node* nodes = self.sample.view.nodes
        cdef const Node* node = nodes + at
        while nodes + node.link != node and not 0 < nodes[node.link].count < node.count:
            node = nodes + node.link + (nodes[node.link].count == 0)
        if nodes + node.link == node:
            tree.view.nodes[target] = Node(0, self.starts[node.depth], node.count, UNSPLIT, depth)
            return 0
        cdef Py_ssize_t link = tree.add_nodes(2)
        tree.view.nodes[target] = Node(0, link, node.count, node.axis, depth)
        self.lay_out(tree, node.link, link, depth + 1)
        return self.lay_out(tree, node.link + 1, link + 1, depth + 1)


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


cdef inline void place_split(const TreeView* tree, Py_ssize_t at) noexcept nogil:
    """Cut halfway across the gap between the children, so that a query meets the nearer first."""
    cdef Node* node = tree.nodes + at
    cdef const double* left_high = tree.boxes + (2 * node.link + 1) * tree.points.d + node.axis
    node.split = 0.5 * (left_high[0] + left_high[tree.points.d])


cdef inline Py_ssize_t quota(Py_ssize_t count, Py_ssize_t leaf_size) noexcept nogil:
    """Return a number of nodes that nearly always holds the subtree of this many points."""
    return 2 * (7 * count // (4 * leaf_size) + 1) if count > leaf_size else 0


cdef struct Room:
    # A task's node, and what it may use.
    Py_ssize_t root, next_node, stop_node
    double* scratch
    uint8_t* marks


@cython.final
cdef class Splitter(Job):
    """One pass splits large nodes once, a column in each step, and small ones all the way down.

    A task has its own run of nodes to fill. If that runs out, the next pass carries on.
    """

    cdef TreeView tree
    cdef Py_ssize_t leaf_size, n_points, n_roots
    cdef bint midpoint, has_boxes
    cdef Room* rooms
    cdef Py_ssize_t worker_step  # between the workers' scratch, or 0 if each task has its own

    cdef Py_ssize_t list_roots(self, Tree tree, Py_ssize_t first_node) except -1:
        cdef Py_ssize_t at, n = 0
        for at in range(first_node, tree.n_nodes):
            n += tree.view.nodes[at].axis == UNSPLIT
        self.rooms, self.n_roots = <Room*>self.allocate(n * sizeof(Room)), 0
        for at in range(first_node, tree.n_nodes if n else 0):
            if tree.view.nodes[at].axis == UNSPLIT:
                self.rooms[self.n_roots].root, self.n_roots = at, self.n_roots + 1
        return n

    cdef inline bint is_small(self, Py_ssize_t count) noexcept nogil:
        return count * (self.tree.points.d + 1) <= SUBTREE_VALUES

    cdef int run(self, Tree tree, Team team) except -1:
        cdef Py_ssize_t i, count, length, total = 0, longest = 0, next_node = tree.n_nodes
        cdef double work = 0
        self.tree = tree.view
        for i in range(self.n_roots):
            count = self.tree.nodes[self.rooms[i].root].count
            self.rooms[i].next_node = next_node
            next_node += quota(count, self.leaf_size) if self.is_small(count) else 2
            self.rooms[i].stop_node = next_node
            length = round_up(count + VECTOR_PAD, 64)
            total, longest = total + length, max(longest, length)
            work += count * (self.tree.points.d + 1) * (4 if self.is_small(count) else 1)
        tree.add_nodes(next_node - tree.n_nodes)
        self.tree = tree.view

        cdef int n_workers = min(team.workers(work), self.n_roots)
        self.worker_step = longest if n_workers * longest < total else 0
        cdef Arena arena = Arena.__new__(Arena)
        total = min(total, n_workers * longest)
        cdef double* scratch = <double*>arena.allocate(total * (sizeof(double) + 1))
        cdef uint8_t* marks = <uint8_t*>(scratch + total)
        for i in range(self.n_roots):
            self.rooms[i].scratch, self.rooms[i].marks = scratch, marks
            if self.worker_step == 0:
                length = round_up(self.tree.nodes[self.rooms[i].root].count + VECTOR_PAD, 64)
                scratch, marks = scratch + length, marks + length
        return team.run(self, self.n_roots, n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Room room = self.rooms[task]
        cdef Node* node = self.tree.nodes + room.root
        cdef Py_ssize_t j
        room.scratch += worker * self.worker_step
        room.marks += worker * self.worker_step
        if step > self.tree.points.d + 1:
            self.end_split(room.root)
            return False
        if step > 0:
            self.move_column(room.root, step - 1, &room)
            return True
        if not self.has_boxes:
            node.axis = LEAF
            for j in range(self.tree.points.d):
                fit_box(&self.tree, room.root, j)
            classify(&self.tree, room.root, self.leaf_size)
        if node.axis == UNSPLIT and not self.is_small(node.count):
            self.begin_split(room.root, &room)
            return True
        self.split_down(room.root, &room)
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
        place_split(&self.tree, at)
        classify(&self.tree, self.tree.nodes[at].link, self.leaf_size)
        classify(&self.tree, self.tree.nodes[at].link + 1, self.leaf_size)
