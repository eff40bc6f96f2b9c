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
from libc.string cimport memcpy, memmove, memset

from nnkit._core.kdtree.build cimport (
    DESCENTS, LEAF, MAX_DEPTH, PILE, UNSPLIT, Node, Tree, TreeView, descend, fetch_children,
    fit_box, merge_boxes,
)
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.matrix cimport address, assign, item_size, value
from nnkit._core.runtime.shares cimport Share, divide, take_item
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Job, Team, ceil_div, prefetch
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.runtime.growth import with_room

cnp.import_array()

cdef enum:
    # A rebuild that starts above this depth ends within MAX_DEPTH.
    DEEPEST_REBUILD = MAX_DEPTH - 48
    FEW_LEAVING = 16
    # How many points ahead a leaf is prefetched.
    LOOKAHEAD = 8
    # Levels above a leaf that are prefetched; in planning, only if a part has few points.
    FETCHED_LEVELS = 3
    FETCHED_POINTS = 256
    # The subtrees at this depth, and any leaves above it, are parts: a task plans or edits one.
    PART_DEPTH = 8
    N_PARTS = 1 << PART_DEPTH
    # Points that are located in one task, and subtrees that are gathered in one.
    TASK_POINTS = 4 * DESCENTS
    TASK_SUBTREES = 4
    # Values of `Upkeep.built` that are not nodes.
    KEPT = -1
    WORN = -2


cdef enum Stage:
    LOCATING
    PLANNING
    GATHERING
    COMMITTING


cdef struct Upkeep:
    int64_t parent
    int64_t credit  # points that may still arrive: at a leaf, its free slots
    int64_t least  # points that must remain
    int64_t part  # the turns from the root down to PART_DEPTH, as bits
    int64_t stamp  # the last update to reach this node, which set the fields below
    int64_t n_moving  # points that arrive or leave
    int64_t first  # at a leaf, the first of them in the batch; or -1
    int64_t built  # the node that will replace it


cdef struct Part:
    int64_t root
    int64_t first, stop  # its places in the update's `order`, and its room in `worn`
    int64_t n_worn
    bint too_deep


@cython.final
cdef class Ledger(Spans):
    """What updates need to know about a tree of the rows 0 to n - 1, and queries do not."""

    cdef Tree tree
    cdef object upkeep_array, leaf_array
    cdef Upkeep* upkeep  # of each node
    cdef int64_t* leaves  # of each row
    cdef int64_t n_updates
    cdef int64_t[N_PARTS] first_roots  # of the parts, as it was built; or 0, the root, for none

    def __init__(self, Tree tree, Team team):
        self.tree = tree
        self.upkeep_array = np.zeros((0, sizeof(Upkeep)), dtype=np.uint8)
        self.leaf_array = np.zeros(0, dtype=np.int64)
        self.make_room(tree.view.nodes[0].count)
        self.adopt(0, -1, 0, PART_DEPTH)
        self.cut(N_PARTS, 3.0 * tree.view.nodes[0].count / <int>N_PARTS, team)
        self.each(<Pass>Ledger.adopt_parts)

    cdef Py_ssize_t adopt_parts(self, Py_ssize_t first, Py_ssize_t stop,
                                Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t part, at
        for part in range(first, stop):
            at = self.first_roots[part]
            if at:
                self.adopt(at, self.upkeep[at].parent, part, -1)
        return 0

    cdef int make_room(self, Py_ssize_t n_rows) except -1:
        if self.tree.n_nodes > len(self.upkeep_array):
            self.upkeep_array = with_room(self.upkeep_array, len(self.tree.nodes))
            self.hold_array(&self.upkeep, self.upkeep_array)
        if n_rows > len(self.leaf_array):
            self.leaf_array = with_room(self.leaf_array, n_rows + n_rows // 2)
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

    cdef void adopt(self, Py_ssize_t at, Py_ssize_t parent, int64_t part,
                    int depth) noexcept nogil:
        """Enter a newly built subtree. Nodes at this depth only go in `first_roots`."""
        cdef const Node* node = self.tree.view.nodes + at
        cdef Py_ssize_t slot
        if node.depth == depth:
            self.first_roots[part], self.upkeep[at].parent = at, parent
        elif node.axis >= 0:
            self.upkeep[at] = Upkeep(parent, node.count, node.count // 2, part, 0, 0, -1, KEPT)
            self.adopt(node.link, at, part, depth)
            self.adopt(node.link + 1, at, part | N_PARTS >> 1 >> min(node.depth, PART_DEPTH), depth)
        else:
            self.upkeep[at] = Upkeep(parent, 0, 0, part, 0, 0, -1, KEPT)
            for slot in range(node.link, node.link + node.count):
                self.leaves[self.tree.view.rows[slot]] = at


@cython.final
cdef class Update(Job):
    """Inserts (m, d) `points` as these ascending (m,) `rows` or, with no points, deletes them.

    Threads plan and edit the parts, and one thread then does the same for the nodes above them.

    A `deferred` delete is committed after an insert that has been planned but not yet committed. So
    it is worked out only then, and rebuilds nothing, which could fail. Later updates do that.
    """

    cdef Ledger ledger
    cdef TreeView* tree
    cdef Matrix points
    cdef bint inserting, deferred
    cdef const int64_t* rows
    cdef Py_ssize_t m
    cdef int64_t* homes  # of each point of the batch: its leaf
    cdef int64_t* following  # the next of the batch in the same leaf; or -1
    cdef int64_t* order  # the batch, part by part
    cdef int64_t* worn  # the nodes to rebuild
    cdef int64_t* spare_slots  # of each of those
    cdef Part* parts  # those that the batch reaches, from left to right
    cdef Py_ssize_t n_parts, next_part, n_worn, first_built
    cdef Stage stage
    cdef Team team
    cdef int n_workers
    cdef Share* shares  # of the parts

    def __init__(self, Ledger ledger, cnp.ndarray points, cnp.ndarray rows, Team team,
                 bint deferred=False):
        cdef Py_ssize_t m = len(rows)
        self.ledger, self.tree, self.m = ledger, &ledger.tree.view, m
        self.hold_array(&self.rows, rows)
        self.inserting, self.deferred = points is not None, deferred
        if self.inserting:
            self.hold_matrix(&self.points, points)
        self.homes = <int64_t*>self.allocate(5 * m * sizeof(int64_t))
        self.following, self.order = self.homes + m, self.homes + 2 * m
        self.worn, self.spare_slots = self.homes + 3 * m, self.homes + 4 * m
        self.parts = <Part*>self.allocate(min(m, N_PARTS) * sizeof(Part))
        self.team, self.n_workers = team, team.workers(200.0 * m)
        self.shares = <Share*>self.allocate(self.n_workers * sizeof(Share))
        if deferred:
            return
        team.run(self, ceil_div(m, TASK_POINTS), self.n_workers)
        self.share_out()
        team.run(self, self.n_parts, self.n_workers)
        self.plan_above(0)
        if self.n_worn:
            self.rebuild()
        ledger.make_room(self.rows[m - 1] + 1)

    def commit(self):
        """Make the update visible."""
        if self.deferred:
            self.team.run_whole(self, ceil_div(self.m, TASK_POINTS), self.n_workers)
            self.share_out()
            self.team.run_whole(self, self.n_parts, self.n_workers)
            self.plan_above(0)
        self.stage = COMMITTING
        divide(self.shares, self.n_workers, self.n_parts)
        self.team.run_whole(self, self.n_parts, self.n_workers)
        self.settle(0, PART_DEPTH)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        cdef Part* part
        if self.stage == LOCATING:
            self.locate(task * TASK_POINTS, min((task + 1) * TASK_POINTS, self.m))
        elif self.stage == PLANNING:
            part = self.parts + take_item(self.shares, self.n_workers, worker)
            self.route(part)
            part.too_deep = self.plan(part.root, part)
        elif self.stage == GATHERING:
            for i in range(task * TASK_SUBTREES, min((task + 1) * TASK_SUBTREES, self.n_worn)):
                self.gather(self.worn[i], self.tree.nodes[self.first_built + i].link)
        else:
            part = self.parts + take_item(self.shares, self.n_workers, worker)
            self.edit_leaves(part)
            self.settle(part.root, MAX_DEPTH + 1)
        return False

    cdef inline bint is_part(self, Py_ssize_t at) noexcept nogil:
        return self.tree.nodes[at].axis < 0 or self.tree.nodes[at].depth == PART_DEPTH

    cdef inline bint reaches(self, Py_ssize_t at) noexcept nogil:
        return self.ledger.upkeep[at].stamp == self.ledger.n_updates

    cdef inline Py_ssize_t new_count(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t n_moving = self.ledger.upkeep[at].n_moving
        return self.tree.nodes[at].count + (n_moving if self.inserting else -n_moving)

    cdef void locate(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Find some points' leaves, and leave their parts' numbers in `following`."""
        cdef Py_ssize_t i = first
        if self.inserting:
            while i < stop:
                descend(self.tree, &self.points, i, min(stop - i, DESCENTS), self.homes + i, NULL)
                i += DESCENTS
        else:
            for i in range(first, stop):
                self.homes[i] = self.ledger.leaves[self.rows[i]]
        for i in range(first, stop):
            self.following[i] = self.ledger.upkeep[self.homes[i]].part

    cdef void share_out(self) noexcept:
        """Sort the batch by part, keeping its order."""
        cdef int64_t[N_PARTS] places
        cdef Py_ssize_t i, first = 0
        memset(places, 0, sizeof(places))
        for i in range(self.m):
            places[self.following[i]] += 1
        for i in range(N_PARTS):
            if places[i]:
                self.parts[self.n_parts] = Part(0, first, first + places[i], 0, False)
                self.n_parts += 1
                places[i], first = first, first + places[i]
        for i in range(self.m):
            self.order[places[self.following[i]]] = i
            places[self.following[i]] += 1
        self.ledger.n_updates += 1
        self.stage = PLANNING
        divide(self.shares, self.n_workers, self.n_parts)

    cdef inline void stamp(self, Py_ssize_t at) noexcept nogil:
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        upkeep.stamp, upkeep.n_moving, upkeep.first = self.ledger.n_updates, 0, -1
        upkeep.built = KEPT

    cdef void route(self, Part* part) noexcept nogil:
        """Link a part's points into a list for each leaf, and stamp the nodes that they reach."""
        cdef Upkeep* upkeep = self.ledger.upkeep
        cdef Py_ssize_t place, height, i, at, leaf
        for height in range(FETCHED_LEVELS if part.stop - part.first < FETCHED_POINTS else 0):
            for place in range(part.first, part.stop):
                at = self.homes[self.order[place]]
                for _ in range(height):
                    at = max(upkeep[at].parent, 0)
                prefetch(self.tree.nodes + at)
                prefetch(upkeep + at)
                prefetch(upkeep + (at ^ 1))
        for place in range(part.stop - 1, part.first - 1, -1):
            i = self.order[place]
            at = leaf = self.homes[i]
            while not self.reaches(at):
                self.stamp(at)
                if self.tree.nodes[at].depth <= PART_DEPTH:
                    part.root = at
                else:
                    at = upkeep[at].parent
            upkeep[leaf].n_moving += 1
            self.following[i], upkeep[leaf].first = upkeep[leaf].first, i

    cdef inline bint is_worn(self, Py_ssize_t at) noexcept nogil:
        cdef const Upkeep* upkeep = self.ledger.upkeep + at
        if not self.inserting:
            return self.new_count(at) < upkeep.least and not self.deferred
        return (upkeep.n_moving > upkeep.credit
                or self.tree.nodes[at].axis == PILE and not self.joins_pile(at))

    cdef bint plan(self, Py_ssize_t at, Part* part) noexcept nogil:
        """List the highest worn nodes from one down. Return whether any of them is too deep."""
        cdef const Node* node = self.tree.nodes + at
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t child, n_worn = part.n_worn
        cdef bint too_deep = False
        for child in range(node.link, node.link + 2 * (node.axis >= 0)):
            if self.reaches(child):
                too_deep |= self.plan(child, part)
                upkeep.n_moving += self.ledger.upkeep[child].n_moving
        if not self.is_worn(at):
            return too_deep
        upkeep.built = WORN
        self.worn[part.first + n_worn], part.n_worn = at, n_worn + 1
        return node.depth > DEEPEST_REBUILD

    cdef bint plan_above(self, Py_ssize_t at) noexcept nogil:
        """Do the same for the nodes above the parts, joining their lists into one."""
        cdef const Node* node = self.tree.nodes + at
        cdef const Part* part = self.parts + self.next_part
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t child, n_worn = self.n_worn
        cdef bint too_deep = False
        if self.is_part(at):
            memmove(self.worn + n_worn, self.worn + part.first, part.n_worn * sizeof(int64_t))
            self.n_worn, self.next_part = n_worn + part.n_worn, self.next_part + 1
            return part.too_deep
        self.stamp(at)
        for child in range(node.link, node.link + 2):
            if self.holds_next_part(child):
                too_deep |= self.plan_above(child)
                upkeep.n_moving += self.ledger.upkeep[child].n_moving
        if self.is_worn(at) or (too_deep and at == 0):
            self.worn[n_worn], self.n_worn = at, n_worn + 1
            return False
        return too_deep

    cdef inline bint holds_next_part(self, Py_ssize_t at) noexcept nogil:
        cdef const Upkeep* upkeep = self.ledger.upkeep
        return self.next_part < self.n_parts and (
            upkeep[self.parts[self.next_part].root].part
            < upkeep[at].part + (N_PARTS >> self.tree.nodes[at].depth)
        )

    cdef bint joins_pile(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t j, i = self.ledger.upkeep[at].first, d = self.points.d
        while i >= 0:
            for j in range(d):
                if value(&self.points, i, j) != self.tree.boxes[2 * d * at + j]:
                    return False
            i = self.following[i]
        return True

    cdef int rebuild(self) except -1:
        """Build a detached subtree for each node in `worn`."""
        cdef Tree tree = self.ledger.tree
        cdef Py_ssize_t i, at, count, room, first = self.tree.points.n, slot = first
        self.first_built = tree.add_nodes(self.n_worn + self.n_worn % 2)
        for i in range(self.n_worn):
            at = self.worn[i]
            room = count = self.new_count(at)
            if count <= tree.leaf_size:
                room = min(2 * count + 8, tree.leaf_size)
            elif self.tree.nodes[at].axis == PILE:
                room += count // 2
            self.spare_slots[i], self.ledger.upkeep[at].built = room - count, self.first_built + i
            self.tree.nodes[self.first_built + i] = Node(0, slot, count, UNSPLIT,
                                                         self.tree.nodes[at].depth)
            slot += max(room, self.tree.nodes[at].count)  # copied, then thinned
        tree.add_slots(slot - first, self.team)
        self.stage = GATHERING
        self.team.run(self, ceil_div(self.n_worn, TASK_SUBTREES),
                      self.team.workers(2.0 * (slot - first) * (self.tree.points.d + 1)))
        tree.split(self.first_built, self.new_count(0), self.team)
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

    cdef void edit_leaves(self, const Part* part) noexcept nogil:
        """Edit the leaves that are not worn. That does no harm in a subtree that is."""
        cdef Py_ssize_t place, i
        for place in range(part.first - LOOKAHEAD, part.stop):
            if place + LOOKAHEAD < part.stop:
                self.fetch(self.homes[self.order[place + LOOKAHEAD]])
            if place >= part.first:
                i = self.order[place]
                if (self.ledger.upkeep[self.homes[i]].first == i
                        and self.ledger.upkeep[self.homes[i]].built == KEPT):
                    self.edit(self.homes[i])

    cdef void settle(self, Py_ssize_t at, int depth) noexcept nogil:
        """Put rebuilt subtrees in place and refit the other inner nodes, down to a depth."""
        cdef Node* node = self.tree.nodes + at
        cdef Upkeep* upkeep = self.ledger.upkeep + at
        cdef Py_ssize_t built = upkeep.built, width = 2 * self.tree.points.d
        if not self.reaches(at) or node.depth >= depth:
            return
        if built >= 0:
            node[0] = self.tree.nodes[built]
            memcpy(self.tree.boxes + width * at, self.tree.boxes + width * built,
                   width * sizeof(double))
            self.ledger.adopt(at, upkeep.parent, upkeep.part, -1)
            if node.axis < 0:
                upkeep.credit = self.spare_slots[built - self.first_built]
        elif node.axis >= 0:
            self.settle(node.link, depth)
            self.settle(node.link + 1, depth)
            merge_boxes(self.tree, at)
            node.count = self.new_count(at)
            upkeep.credit -= upkeep.n_moving * self.inserting

    cdef inline void fetch(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        cdef Py_ssize_t j, last = node.link + node.count - (not self.inserting)
        cdef Py_ssize_t above = at
        for _ in range(FETCHED_LEVELS):
            prefetch(self.ledger.upkeep + (above ^ 1))
            above = max(self.ledger.upkeep[above].parent, 0)
            fetch_children(self.tree, self.tree.nodes + above)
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
        if self.inserting:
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
                while rows[slot] != self.rows[find(self.rows, self.m, rows[slot])]:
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
    return count_below(ascending, n - 1, row)
