"""Linkage in which only clusters that an edge of a graph joins may merge.

Edge e is the two arcs 2 e and 2 e + 1, and each cluster has a linked list of the arcs that leave
it. When a merge makes two edges parallel, one takes over and the other is cut.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.linkage.merging cimport CentreClusters, is_better
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport SUM_SQUARES

cnp.import_array()

cdef enum:
    NONE = -1
    # Arcs that are followed between pauses for Ctrl-C and other threads.
    PAUSE_ARCS = 1 << 16


cdef struct Arc:
    int64_t head, next  # a head of NONE: it is cut, and waits to be dropped from its list


@cython.final
cdef class GraphClusters(CentreClusters):
    """Clusters of these (n,) `sizes`, in a connected graph whose (m, 2) `edges` are distinct.

    It takes over the (n, d) centres, or for other linkages the (m,) lengths, as float64 `values`.
    """

    cdef Arc* arcs
    cdef int64_t[::1] lists
    cdef int64_t[::1] marks  # while two merge, the edge from the first to each cluster
    cdef double[::1] lengths
    cdef bint of_centres, complete, by_size
    cdef Py_ssize_t n_followed

    def __init__(self, sizes, const int64_t[:, ::1] edges, cnp.ndarray values, str method,
                 Team team):
        super().__init__(sizes, method, team)
        cdef Py_ssize_t n = self.n
        self.of_centres, self.slots = cnp.PyArray_NDIM(values) == 2, np.arange(n, dtype=np.int64)
        self.complete, self.by_size = method == "complete", method == "average"
        if self.of_centres:
            self.hold_matrix(&self.centres, values)
        else:
            self.lengths = values
        self.lists, self.marks = np.full((2, n), NONE, np.int64)
        self.arcs = <Arc*>self.allocate(2 * len(edges) * sizeof(Arc))
        cdef int64_t arc
        for arc in range(2 * len(edges)):
            self.arcs[arc].head = edges[arc >> 1, 1 - (arc & 1)]
            self.attach(arc, edges[arc >> 1, arc & 1])

    cdef inline void attach(self, int64_t arc, int64_t a) noexcept:
        self.arcs[arc].next, self.lists[a] = self.lists[a], arc

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        for i in range(n):
            self.find_nearest(clusters[i])
            if self.n_followed > PAUSE_ARCS:
                with nogil:
                    self.n_followed = 0
                PyErr_CheckSignals()
        return 0

    cdef void find_nearest(self, int64_t a) noexcept:
        cdef int64_t* link = &self.lists[a]
        cdef int64_t other, best = a
        cdef double cost, least = INFINITY, lightness = self.lightness_of(self.sizes[a])
        while link[0] != NONE:
            other = self.arcs[link[0]].head
            if other == NONE:
                link[0] = self.arcs[link[0]].next
                continue
            if self.of_centres:
                tiles.row_keys(SUM_SQUARES, &self.centres, a, &self.centres, &other, 1, &cost)
                cost /= lightness + self.lightness_of(self.sizes[other])
            else:
                cost = self.lengths[link[0] >> 1]
            if is_better(cost, other, least, best, a):
                least, best = cost, other
            link = &self.arcs[link[0]].next
            self.n_followed += 1
        self.nearest[a], self.gaps[a] = best, least

    cdef void mark(self, int64_t a, bint is_on) noexcept:
        cdef int64_t arc = self.lists[a]
        while arc != NONE:
            if self.arcs[arc].head != NONE:
                self.marks[self.arcs[arc].head] = arc >> 1 if is_on else NONE
            arc = self.arcs[arc].next

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        cdef double share = (self.sizes[a] - self.sizes[b]) / self.sizes[a] if self.by_size else 0.5
        cdef int64_t arc, edge, other, following = self.lists[b]
        cdef double x, y
        if self.of_centres:
            self.move_centre(a, b)
        self.mark(a, True)
        while following != NONE:
            arc = following
            other, following = self.arcs[arc].head, self.arcs[arc].next
            if other == NONE:
                continue
            if other != a and self.marks[other] == NONE:
                self.arcs[arc ^ 1].head = a
                self.attach(arc, a)
                continue
            self.arcs[arc ^ 1].head = NONE
            if other != a and not self.of_centres:
                edge = self.marks[other]
                x, y = self.lengths[edge], self.lengths[arc >> 1]
                self.lengths[edge] = max(x, y) if self.complete else y + share * (x - y)
        self.mark(a, False)
        return 0
