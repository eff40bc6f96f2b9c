from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.matrix cimport address, item_size, value
from nnkit._core.runtime.team cimport Arena, Team, prefetch, tiles
from nnkit._core.runtime.tiles cimport Matrix

cdef enum:
    # Values of `Node.axis` for nodes without children.
    LEAF = -1
    PILE = -2  # equal points, any number of them, in order of id
    UNSPLIT = -3  # only while building
    # No tree is deeper: see `allows_midpoint`.
    MAX_DEPTH = 160
    # Points that `descend` together, so that their loads overlap.
    DESCENTS = 16


cdef struct Node:
    double split  # left <= split <= right along `axis`
    int64_t link  # the left child, with the right one after it; or a leaf's first slot
    int64_t count  # points in the subtree
    int32_t axis
    int32_t depth


cdef struct TreeView:
    Matrix points  # a row for each slot, stored by column
    int64_t* rows  # of each slot
    Node* nodes  # the root first
    double* boxes  # of each node: d lows, then d highs, tight around its points


cdef class Tree(Arena):
    cdef readonly object points, rows, nodes, boxes  # with room to spare after updates
    cdef readonly Py_ssize_t n_nodes
    cdef Py_ssize_t leaf_size
    cdef bint midpoint
    cdef TreeView view  # `points.n` counts the slots that have been handed out

    cdef Py_ssize_t add_nodes(self, Py_ssize_t n) except -1
    cdef Py_ssize_t add_slots(self, Py_ssize_t n, Team team) except -1
    cdef int make_slots(self, Py_ssize_t n, Py_ssize_t d, dtype, bint zeroed=*) except -1
    cdef int fill(self, points, rows, bint is_listed, Team team) except -1
    cdef int split(self, Py_ssize_t first_node, Py_ssize_t n_points, Team team) except -1


cdef inline void fit_box(const TreeView* tree, Py_ssize_t node, Py_ssize_t j) noexcept nogil:
    """Fit a leaf's box to its points along axis j.

    An empty leaf gets a low of infinity and a high of minus infinity, so no query reaches it.
    """
    cdef double* low = tree.boxes + 2 * node * tree.points.d + j
    if tree.nodes[node].count == 0:
        low[0], low[tree.points.d] = INFINITY, -INFINITY
    else:
        tiles.column_range(address(&tree.points, tree.nodes[node].link, j), tree.nodes[node].count,
                           tree.points.single, low, low + tree.points.d)


cdef inline void merge_boxes(const TreeView* tree, Py_ssize_t node) noexcept nogil:
    """Fit an inner node's box to its children's."""
    cdef Py_ssize_t j, d = tree.points.d
    cdef double* box = tree.boxes + 2 * d * node
    cdef const double* left = tree.boxes + 2 * d * tree.nodes[node].link
    for j in range(d):
        box[j] = min(left[j], left[2 * d + j])
        box[d + j] = max(left[d + j], left[3 * d + j])


cdef inline void fetch_children(const TreeView* tree, const Node* node) noexcept nogil:
    cdef const double* boxes = tree.boxes + 2 * tree.points.d * node.link
    prefetch(tree.nodes + node.link)
    prefetch(boxes)
    prefetch(boxes + 4 * tree.points.d - 1)


cdef inline void fetch_leaf(const TreeView* tree, const Node* leaf) noexcept nogil:
    """Prefetch a leaf's rows and points, or the first of them."""
    cdef Py_ssize_t size = item_size(tree.points.single), n = min(leaf.count, 128), j, line
    for j in range(min(tree.points.d, 8)):
        for line in range((n * size + 95) >> 6):
            prefetch(<char*>address(&tree.points, leaf.link, j) + 64 * line)
    for line in range((n + 11) >> 3):
        prefetch(tree.rows + leaf.link + 8 * line)


cdef inline void descend_as(bint single, const Node* nodes, Matrix points, Py_ssize_t first,
                            Py_ssize_t n, int64_t* leaves, int64_t* places) noexcept nogil:
    cdef const Node* node
    cdef int64_t inner, right, left, moving = 1
    cdef Py_ssize_t i
    points.single = single
    for i in range(n):
        leaves[i] = 0
    while moving:
        moving = 0
        for i in range(n):
            node = nodes + leaves[i]
            inner = -<int64_t>(node.axis >= 0)  # a mask, so that nothing here branches
            right = (value(&points, first + i, node.axis & inner) > node.split) & inner
            left = leaves[i] + ((node.link - leaves[i]) & inner)
            leaves[i] = left + right
            if places != NULL:
                places[i] += nodes[left].count & -right
            moving |= inner


cdef inline void descend(const TreeView* tree, const Matrix* points, Py_ssize_t first, Py_ssize_t n,
                         int64_t* leaves, int64_t* places) noexcept nogil:
    """Find the leaves of n <= DESCENTS points. Add to any `places` the points left of each."""
    if points.single:
        descend_as(True, tree.nodes, points[0], first, n, leaves, places)
    else:
        descend_as(False, tree.nodes, points[0], first, n, leaves, places)
