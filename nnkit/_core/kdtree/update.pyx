"""Inserting and deleting points, with partial rebuilds (Overmars 1983; Galperin and Rivest 1993).

Midpoint trees are lopsided by design, so balance cannot say when to rebuild. A subtree is rebuilt
once it has taken as many points as it was built with, or is down to half of them. Each rebuild is
thus paid for by updates in proportion to its size.

An `Update` is first worked out in slots and nodes that no query can reach. Its commit cannot fail.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from nnkit._core.kdtree.build cimport (
    DESCENTS, LEAF, MAX_DEPTH, PILE, UNSPLIT, Node, Tree, TreeView, descend, fit_box, merge_boxes,
)
from nnkit._core.runtime.matrix cimport address, assign, item_size, value
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, prefetch
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.runtime.growth import with_room

cnp.import_array()

cdef enum:
    # A rebuild that starts above this depth ends within MAX_DEPTH.
    DEEPEST_REBUILD = MAX_DEPTH - 48
    FEW_LEAVING = 16
    # How many edits ahead a leaf is prefetched.
    LOOKAHEAD = 12
    # Subtrees at this depth are edited in parallel, and this many points descend in one task.
    PART_DEPTH = 5
    ROUTED_POINTS = 16 * DESCENTS


cdef struct Upkeep:
    int64_t parent
    int64_t credit  # points that may still arrive: at a leaf, its free slots
    int64_t least  # points that must remain
    int64_t stamp  # the last update to reach this node, which set the fields below
    int64_t n_moving  # points that arrive or leave
    int64_t first  # at a leaf, the first of them in the batch; or -1


cdef class Ledger(Arena):
    """What updates need to know about a tree of the rows 0 to n - 1, and queries do not."""

    cdef Tree tree
    cdef object upkeep_array, leaf_array
    cdef Upkeep* upkeep  # of each node
    cdef int64_t* leaves  # of each row
    cdef int64_t n_updates

    def __init__(self, Tree tree):
        self.tree = tree
        self.upkeep_array = np.zeros((0, sizeof(Upkeep)), dtype=np.uint8)
        self.leaf_array = np.zeros(0, dtype=np.int64)
        self.make_room(tree.view.nodes[0].count)
        with nogil:
            self.adopt(0, -1)

    cdef int make_room(self, Py_ssize_t n_rows) except -1:
        self.upkeep_array = with_room(self.upkeep_array, self.tree.n_nodes)
        self.hold_array(&self.upkeep, self.upkeep_array)
        self.leaf_array = with_room(self.leaf_array, n_rows)
        self.hold_array(&self.leaves, self.leaf_array)
        return 0

    def slots_of(self, const int64_t[::1] rows):
        """Return the (m,) slots that hold (m,) rows. A deleted row's means nothing."""
        cdef int64_t[::1] slots = np.zeros(len(rows), dtype=np.int64)
        cdef const int64_t* held
        cdef const Node* leaf
        cdef Py_ssize_t i, s
        with nogil:
            for i in range(rows.shape[0]):
                leaf = self.tree.view.nodes + self.leaves[rows[i]]
                if leaf.axis >= 0 or leaf.count == 0:
                    continue
                held = self.tree.view.rows + leaf.link
                s = find(held, leaf.count, rows[i]) if leaf.axis == PILE else 0
                while s + 1 < leaf.count and held[s] != rows[i]:
                    s += 1
                slots[i] = leaf.link + s
        return slots.base

    cdef void adopt(self, Py_ssize_t at, Py_ssize_t parent) noexcept nogil:
        """Enter a newly built subtree."""
        cdef const Node* node = self.tree.view.nodes + at
        cdef Py_ssize_t slot
        if node.axis >= 0:
            self.upkeep[at] = Upkeep(parent, node.count, node.count // 2, 0, 0, -1)
            self.adopt(node.link, at)
            self.adopt(node.link + 1, at)
        else:
            self.upkeep[at] = Upkeep(parent, 0, 0, 0, 0, -1)
            for slot in range(node.link, node.link + node.count):
                self.leaves[self.tree.view.rows[slot]] = at


@cython.final
cdef class Update(Job):
    """Inserts (m, d) `points` as these ascending (m,) `rows` or, with no points, deletes them.

    A `deferred` delete is committed after an insert that has been planned but not yet committed. So
    it is worked out only then, and rebuilds nothing, which could fail. Later updates do that.
    """

    cdef Ledger ledger
    cdef TreeView* tree
    cdef Matrix points
    cdef bint inserting, deferred
    cdef const int64_t[::1] rows
    cdef int64_t[::1] following  # the next of the batch in the same leaf; or -1
    cdef int64_t[::1] edited, rebuilt, spare_slots  # nodes: children come before their parents
    cdef Py_ssize_t n_edited, n_rebuilt, first_built
    cdef Py_ssize_t[(1 << PART_DEPTH) + 1] part_ends  # in `edited`, after a 0
    cdef int64_t[1 << PART_DEPTH] crown  # the edited nodes above the parts
    cdef Py_ssize_t n_parts, n_crown
    cdef int n_workers
    cdef bint committing
    cdef Team team

    def __init__(self, Ledger ledger, cnp.ndarray points, const int64_t[::1] rows, Team team,
                 bint deferred=False):
        self.ledger, self.tree, self.rows = ledger, &ledger.tree.view, rows
        self.inserting, self.deferred = points is not None, deferred
        if self.inserting:
            self.hold_matrix(&self.points, points)
        self.following, self.rebuilt, self.spare_slots = np.empty((3, len(rows)), dtype=np.int64)
        self.team, self.n_workers = team, team.workers(200.0 * len(rows))
        if deferred:
            self.edited = np.empty(min(ledger.tree.n_nodes, (MAX_DEPTH + 1) * len(rows)), np.int64)
            return
        ledger.n_updates += 1
        if self.inserting:
            team.run(self, ceil_div(len(rows), ROUTED_POINTS), self.n_workers)
        with nogil:
            self.n_edited = self.route()
        self.edited, self.n_edited = np.empty(self.n_edited, dtype=np.int64), 0
        with nogil:
            self.plan(0)
        if self.n_rebuilt:
            self.rebuild(team)
        ledger.make_room(rows[len(rows) - 1] + 1)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        """Find some points' leaves or, once committing, edit a part."""
        cdef Py_ssize_t i = task * ROUTED_POINTS, stop = min(i + ROUTED_POINTS, self.rows.shape[0])
        if self.committing:
            stop = self.part_ends[task + 1]
            for i in range(self.part_ends[task], stop):
                self.fetch(self.edited[min(i + LOOKAHEAD, stop - 1)])
                self.edit(self.edited[i])
            return False
        while i < stop:
            descend(self.tree, &self.points, i, min(stop - i, DESCENTS), &self.following[i], NULL)
            i += DESCENTS
        return False

    cdef inline bint reaches(self, Py_ssize_t at) noexcept nogil:
        return self.ledger.upkeep[at].stamp == self.ledger.n_updates

    cdef inline Py_ssize_t new_count(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t n_moving = self.ledger.upkeep[at].n_moving
        return self.tree.nodes[at].count + (n_moving if self.inserting else -n_moving)

    cdef Py_ssize_t route(self) noexcept nogil:
        """Link the batch into a list for each leaf, and stamp those leaves and their ancestors.

        Return the number of nodes stamped.
        """
        cdef Upkeep* upkeep = self.ledger.upkeep
        cdef int64_t* leaves = &self.following[0]
        cdef Py_ssize_t i, at, leaf, m = self.rows.shape[0], n_reached = 0
        for i in range(0 if self.inserting else m):
            leaves[i] = self.ledger.leaves[self.rows[i]]
        for i in range(m - 1, -1, -1):
            prefetch(upkeep + leaves[max(i - LOOKAHEAD, 0)])
            prefetch(upkeep + max(upkeep[leaves[max(i - LOOKAHEAD // 2, 0)]].parent, 0))
            at = leaf = leaves[i]
            while at >= 0 and not self.reaches(at):
                upkeep[at].stamp = self.ledger.n_updates
                upkeep[at].n_moving, upkeep[at].first = 0, -1
                at, n_reached = upkeep[at].parent, n_reached + 1
            upkeep[leaf].n_moving += 1
            self.following[i], upkeep[leaf].first = upkeep[leaf].first, i
        return n_reached

    cdef bint plan(self, Py_ssize_t at) noexcept nogil:
        """List the work below a node. Return whether some rebuild there starts too deep."""
        cdef const Node* node = self.tree.nodes + at
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t child, n_edited = self.n_edited, n_rebuilt = self.n_rebuilt
        cdef Py_ssize_t n_parts = self.n_parts, n_crown = self.n_crown
        cdef bint worn, too_deep = False
        if node.axis >= 0:
            prefetch(self.tree.nodes + node.link)
            for child in range(node.link, node.link + 2):
                if self.reaches(child):
                    too_deep |= self.plan(child)
                    upkeep.n_moving += self.ledger.upkeep[child].n_moving
        if self.inserting:
            worn = upkeep.n_moving > upkeep.credit or node.axis == PILE and not self.joins_pile(at)
        else:
            worn = self.new_count(at) < upkeep.least and not self.deferred
        if worn or (too_deep and at == 0):
            self.rebuilt[n_rebuilt], self.n_edited, self.n_rebuilt = at, n_edited, n_rebuilt + 1
            self.n_parts, self.n_crown = n_parts, n_crown
            return node.depth > DEEPEST_REBUILD
        if node.depth < PART_DEPTH:
            self.crown[self.n_crown], self.n_crown = at, self.n_crown + 1
        else:
            self.edited[self.n_edited], self.n_edited = at, self.n_edited + 1
        if node.depth == PART_DEPTH:
            self.n_parts += 1
            self.part_ends[self.n_parts] = self.n_edited
        return too_deep

    cdef bint joins_pile(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t j, i = self.ledger.upkeep[at].first, d = self.points.d
        while i >= 0:
            for j in range(d):
                if value(&self.points, i, j) != self.tree.boxes[2 * d * at + j]:
                    return False
            i = self.following[i]
        return True

    cdef int rebuild(self, Team team) except -1:
        """Build a detached subtree for each node in `rebuilt`."""
        cdef Tree tree = self.ledger.tree
        cdef Py_ssize_t i, at, count, room, slot
        self.first_built = tree.add_nodes(self.n_rebuilt + self.n_rebuilt % 2)
        for i in range(self.n_rebuilt):
            at = self.rebuilt[i]
            room = count = self.new_count(at)
            if count <= tree.leaf_size:
                room = min(2 * count + 8, tree.leaf_size)
            elif self.tree.nodes[at].axis == PILE:
                room += count // 2
            self.spare_slots[i] = room - count
            slot = tree.add_slots(max(room, self.tree.nodes[at].count), team)  # copied, then thinned
            self.tree.nodes[self.first_built + i] = Node(0, slot, count, UNSPLIT,
                                                         self.tree.nodes[at].depth)
            self.gather(at, slot)
        tree.split(self.first_built, self.new_count(0), team)
        for at in range(self.first_built, tree.n_nodes):
            if self.tree.nodes[at].axis == PILE:
                slot = self.tree.nodes[at].link
                tree.rows[slot:slot + self.tree.nodes[at].count].sort()
        return 0

    cdef Py_ssize_t gather(self, Py_ssize_t at, Py_ssize_t slot) noexcept nogil:
        """Copy the points that a subtree will hold to `slot` onwards, and return the next slot."""
        cdef const Node* node = self.tree.nodes + at
        if node.axis >= 0:
            return self.gather(node.link + 1, self.gather(node.link, slot))
        slot = self.copy_staying(at, slot)
        return self.copy_arriving(at, slot) if self.inserting and self.reaches(at) else slot

    cdef Py_ssize_t copy_staying(self, Py_ssize_t leaf, Py_ssize_t slot) noexcept nogil:
        cdef const Matrix* points = &self.tree.points
        cdef Node* node = self.tree.nodes + leaf
        cdef Py_ssize_t j
        memcpy(self.tree.rows + slot, self.tree.rows + node.link, node.count * sizeof(int64_t))
        for j in range(points.d):
            memcpy(address(points, slot, j), address(points, node.link, j),
                   node.count * item_size(points.single))
        if self.inserting or not self.reaches(leaf):
            return slot + node.count
        self.thin(leaf, slot)
        return slot + self.new_count(leaf)

    cdef Py_ssize_t copy_arriving(self, Py_ssize_t leaf, Py_ssize_t slot) noexcept nogil:
        cdef Py_ssize_t j, i = self.ledger.upkeep[leaf].first
        while i >= 0:
            for j in range(self.points.d):
                assign(&self.tree.points, slot, j, value(&self.points, i, j))
            self.tree.rows[slot] = self.rows[i]
            i, slot = self.following[i], slot + 1
        return slot

    def commit(self):
        """Make the update visible."""
        cdef Py_ssize_t i, j, at, built, width = 2 * self.tree.points.d
        if self.deferred:
            self.ledger.n_updates += 1
            self.route()
            self.plan(0)
        for i in range(self.n_rebuilt):
            at, built = self.rebuilt[i], self.first_built + i
            self.tree.nodes[at] = self.tree.nodes[built]
            for j in range(width):
                self.tree.boxes[width * at + j] = self.tree.boxes[width * built + j]
            self.ledger.adopt(at, self.ledger.upkeep[at].parent)
            if self.tree.nodes[at].axis < 0:
                self.ledger.upkeep[at].credit = self.spare_slots[i]
        self.committing = True
        self.team.run_whole(self, self.n_parts, self.n_workers)
        for i in range(self.n_crown):
            self.edit(self.crown[i])

    cdef inline void fetch(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        cdef Py_ssize_t j, last = node.link + node.count - (not self.inserting)
        prefetch(self.tree.boxes + 2 * self.tree.points.d * at)
        if node.axis == LEAF:
            prefetch(self.tree.rows + last)
            for j in range(min(self.tree.points.d, 8)):
                prefetch(address(&self.tree.points, last, j))
            for j in range(0, 0 if self.inserting else min(node.count, 64), 8):
                prefetch(self.tree.rows + node.link + j)

    cdef inline void edit(self, Py_ssize_t at) noexcept nogil:
        cdef Node* node = self.tree.nodes + at
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t j, slot, d = self.tree.points.d, end = node.link + node.count
        cdef double* box = self.tree.boxes + 2 * d * at
        cdef bint shrinks = False
        if node.axis >= 0:
            merge_boxes(self.tree, at)
        elif self.inserting:
            for slot in range(end, self.copy_arriving(at, end)):
                self.ledger.leaves[self.tree.rows[slot]] = at
                for j in range(d):
                    box[j] = min(box[j], value(&self.tree.points, slot, j))
                    box[d + j] = max(box[d + j], value(&self.tree.points, slot, j))
        else:
            shrinks = self.thin(at, node.link)
            upkeep.credit += upkeep.n_moving
        node.count = self.new_count(at)
        upkeep.credit -= upkeep.n_moving * self.inserting
        for j in range(d * shrinks):
            fit_box(self.tree, at, j)

    cdef bint thin(self, Py_ssize_t at, Py_ssize_t first) noexcept nogil:
        """Take the batch out of a leaf's points, or a copy. Return whether its box may shrink."""
        cdef Matrix points = self.tree.points
        cdef int64_t* rows = self.tree.rows
        cdef const double* box = self.tree.boxes + 2 * points.d * at
        cdef const Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t j, slot = first, last = first + self.tree.nodes[at].count - 1
        cdef int64_t row, i = upkeep.first
        cdef bint shrinks = False
        if self.tree.nodes[at].axis == PILE:
            self.thin_pile(at, rows + first)
            return self.new_count(at) == 0
        for _ in range(upkeep.n_moving):
            if upkeep.n_moving <= FEW_LEAVING:
                slot, row, i = first, self.rows[i], self.following[i]
                while rows[slot] != row:
                    slot += 1
            else:  # one pass finds them all
                while rows[slot] != self.rows[find(&self.rows[0], len(self.rows), rows[slot])]:
                    slot += 1
            for j in range(points.d):
                shrinks |= not box[j] < value(&points, slot, j) < box[points.d + j]
                assign(&points, slot, j, value(&points, last, j))
            rows[slot], last = rows[last], last - 1
        return shrinks

    cdef void thin_pile(self, Py_ssize_t at, int64_t* rows) noexcept nogil:
        """Close the gaps in a pile's rows. Its coordinates are all the same, and stay."""
        cdef Py_ssize_t count = self.tree.nodes[at].count, i = self.ledger.upkeep[at].first
        cdef Py_ssize_t run, kept = find(rows, count, self.rows[i]), read = kept + 1
        while i >= 0:
            i = self.following[i]
            run = count - read if i < 0 else find(rows + read, count - read, self.rows[i])
            memmove(rows + kept, rows + read, run * sizeof(int64_t))
            kept, read = kept + run, read + run + 1


cdef inline Py_ssize_t find(const int64_t* ascending, Py_ssize_t n, int64_t row) noexcept nogil:
    """Return the place of `row` among n > 0 rows, or some valid place if it is absent."""
    cdef Py_ssize_t half, low = 0
    while n > 1:
        half = n // 2
        low += half * (ascending[low + half] <= row)
        n -= half
    return low
