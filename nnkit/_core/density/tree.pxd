from nnkit._core.kdtree.build cimport PILE, Node


cdef inline Py_ssize_t distinct_points(const Node* leaf) noexcept nogil:
    return min(leaf.count, 1) if leaf.axis == PILE else leaf.count
