from libc.stdint cimport int64_t, uint8_t

from nnkit._core.kdtree.build cimport Tree, TreeView
from nnkit._core.runtime.spans cimport Spans
from nnkit._core.runtime.team cimport Team


cdef class Upward(Spans):
    cdef TreeView tree
    cdef uint8_t* stale  # marks the nodes to visit, until they are visited; NULL for all
    cdef int64_t[::1] subtrees

    cdef int climb(self, Tree tree, double nanoseconds, Team team) except -1
    cdef Py_ssize_t fold_subtrees(self, Py_ssize_t first, Py_ssize_t stop,
                                  Py_ssize_t _) noexcept nogil
    cdef void fold(self, Py_ssize_t at, Py_ssize_t done) noexcept nogil

    cdef void leaf(self, Py_ssize_t at) noexcept nogil
    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil


cdef object subtrees_of(Tree tree, Py_ssize_t most)
