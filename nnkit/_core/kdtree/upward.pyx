"""Working something out for each node of a KD-tree, from the leaves up, on threads."""

import numpy as np

from libc.stdint cimport int64_t

from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team

cdef enum:
    SUBTREES = 128


cdef Py_ssize_t list_subtrees(const Node* nodes, Py_ssize_t at, Py_ssize_t most,
                              int64_t* out) noexcept:
    if nodes[at].axis < 0 or nodes[at].count <= most:
        out[0] = at
        return 1
    cdef Py_ssize_t n = list_subtrees(nodes, nodes[at].link, most, out)
    return n + list_subtrees(nodes, nodes[at].link + 1, most, out + n)


cdef object subtrees_of(Tree tree, Py_ssize_t most):
    """Return the highest nodes that are leaves or have at most this many points, left to right."""
    cdef int64_t[::1] listed = np.empty(tree.n_nodes, np.int64)
    return listed.base[:list_subtrees(tree.view.nodes, 0, most, &listed[0])]


cdef class Upward(Spans):
    """Subclasses say what to do at a leaf, and at an inner node once its children are done.

    They may lower a node's count of points.
    """

    cdef int climb(self, Tree tree, double nanoseconds, Team team) except -1:
        """Visit the nodes, which takes about this long in all."""
        cdef Py_ssize_t most = -1
        self.hold(&self.tree, tree)
        self.tree = tree.view
        if team.workers(nanoseconds) > 1:
            most = self.tree.nodes[0].count // SUBTREES
            self.subtrees = subtrees_of(tree, most)
            self.cut(len(self.subtrees), nanoseconds / len(self.subtrees), team)
            self.each(<Pass>Upward.fold_subtrees)
        with nogil:
            self.fold(0, most)
        return 0

    cdef Py_ssize_t fold_subtrees(self, Py_ssize_t first, Py_ssize_t stop,
                                  Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.fold(self.subtrees[i], -1)
        return 0

    cdef void fold(self, Py_ssize_t at, Py_ssize_t done) noexcept nogil:
        """Visit a subtree, but for the `subtrees_of` at most `done` points, if that is not -1."""
        cdef const Node* node = self.tree.nodes + at
        if done >= 0 and (node.axis < 0 or node.count <= done):
            return
        if self.stale != NULL:
            if not self.stale[at]:
                return
            self.stale[at] = False
        if node.axis < 0:
            self.leaf(at)
            return
        self.fold(node.link, done)
        self.fold(node.link + 1, done)
        self.inner(at, node.link)

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        pass

    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil:
        pass
