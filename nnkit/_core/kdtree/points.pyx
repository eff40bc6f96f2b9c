"""Finding a tree's points among its slots."""

import numpy as np

from libc.stdint cimport int64_t

from nnkit._core.kdtree.build cimport Node, Tree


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
