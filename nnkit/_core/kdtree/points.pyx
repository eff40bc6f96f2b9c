"""Reading a tree's points back out of its leaves."""

import numpy as np

from libc.stdint cimport int64_t

from nnkit._core.kdtree.build cimport Node, Tree, TreeView
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport Matrix


cdef void scatter(const TreeView* tree, Py_ssize_t at, const Matrix* out) noexcept nogil:
    cdef const Node* node = tree.nodes + at
    cdef Py_ssize_t slot, j
    if node.axis >= 0:
        scatter(tree, node.link, out)
        scatter(tree, node.link + 1, out)
        return
    for slot in range(node.link, node.link + node.count):
        for j in range(out.d):
            assign(out, tree.rows[slot], j, value(&tree.points, slot, j))


def points_by_row(Tree tree, Py_ssize_t n_rows):
    """Return the (n_rows, d) points in order of row, with zeros for the deleted rows."""
    points = np.zeros((n_rows, tree.view.points.d), dtype=tree.points.dtype)
    cdef Arena arena = Arena()
    cdef Matrix out
    arena.hold_matrix(&out, points)
    with nogil:
        scatter(&tree.view, 0, &out)
    return points


cdef int64_t* list_slots(const Node* nodes, Py_ssize_t at, int64_t* out) noexcept nogil:
    cdef Py_ssize_t i
    if nodes[at].axis >= 0:
        return list_slots(nodes, nodes[at].link + 1, list_slots(nodes, nodes[at].link, out))
    for i in range(nodes[at].count):
        out[i] = nodes[at].link + i
    return out + nodes[at].count


def live_slots(Tree tree):
    """Return the (n,) slots that hold points, from the leftmost leaf to the rightmost."""
    cdef int64_t[::1] slots = np.empty(tree.view.nodes[0].count, dtype=np.int64)
    if len(slots):
        list_slots(tree.view.nodes, 0, &slots[0])
    return slots.base
