"""Borůvka's rounds (1926): every component but the largest takes its lightest edge out.

Most points find theirs in a short list of nearest neighbours, or keep the last round's. The others
search only if they could still beat their component's best.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from nnkit._core.kdtree.build cimport Tree
from nnkit._core.kdtree.upward cimport Upward
from nnkit._core.runtime.order cimport precedes
from nnkit._core.runtime.sets cimport find, join, load_link, swap_link
from nnkit._core.runtime.spans cimport Pass, Spans, lower_to
from nnkit._core.runtime.team cimport Team, fetch_add

from nnkit._core.runtime.arrays import marked


@cython.final
cdef class NodeMarks(Upward):
    cdef const int64_t* components
    cdef int64_t[::1] marks

    cdef void leaf(self, Py_ssize_t at) noexcept nogil:
        cdef const int64_t* components = self.components + self.tree.nodes[at].link
        cdef int64_t i, others = 0
        for i in range(self.tree.nodes[at].count):
            others |= components[0] ^ components[i]
        self.marks[at] = -1 if others else components[0]

    cdef void inner(self, Py_ssize_t at, Py_ssize_t left) noexcept nogil:
        self.marks[at] = self.marks[left] if self.marks[left] == self.marks[left + 1] else -1


@cython.final
cdef class SpanningForest(Spans):
    """A spanning tree as it grows, given each point's nearest `neighbours` and their `lengths`.

    Those are (n, k) with contiguous rows, and `cores` is (n,). Edges go into the (n - 1, 2) `ends`
    and the (n - 1,) `heights`.
    """

    def __init__(self, cores, lengths, neighbours, Team team):
        cdef Py_ssize_t n = len(cores)
        self.components, self.targets = np.empty(n, np.int64), np.empty(n, np.int64)
        self.bounds = np.empty(n)
        self.hold_array(&self.edges.cores, cores)
        self.hold_array(&self.edges.components, self.components)
        self.hold_array(&self.edges.targets, self.targets)
        self.hold_array(&self.edges.weights, np.empty(n))
        self.hold_array(&self.edges.bounds, self.bounds)
        self.lengths, self.neighbours, self.n_missing = lengths, neighbours, n - 1
        self.parents, self.heirs, self.sizes, self.picks, self.roots, self.next_roots = [
            np.empty(n, np.int64) for _ in range(6)
        ]
        self.spent, self.must_search, self.is_left_out = np.empty((3, n), np.uint8)
        self.added = self.ends = np.empty((n - 1, 2), np.int64)
        self.added_weights = self.heights = np.empty(n - 1)
        self.cut(n, 20, team)
        self.each(<Pass>SpanningForest.start)

    cdef Py_ssize_t start(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Edges edges = self.edges
        cdef Py_ssize_t i
        for i in range(first, stop):
            edges.components[i] = self.parents[i] = self.roots[i] = i
            edges.targets[i] = self.picks[i] = -1
            edges.weights[i], edges.bounds[i], self.sizes[i] = 0, INFINITY, 1
            self.spent[i] = self.is_left_out[i] = False
        return 0

    cdef object node_marks(self, Tree tree):
        """Return each node's one component, or -1, in a tree whose slots are the points."""
        cdef NodeMarks job = NodeMarks()
        job.hold_array(&job.components, self.components)
        job.marks = marks = np.empty(tree.n_nodes, np.int64)
        job.climb(tree, 2.0 * len(self.components), self.team)
        return marks

    def begin_round(self):
        """Return the (m,) points that must search, ascending."""
        self.cut(len(self.components), 10, self.team)
        self.each(<Pass>SpanningForest.recall)
        self.each(<Pass>SpanningForest.mark_searchers)
        return marked(np.asarray(self.must_search), self.team)

    cdef Py_ssize_t recall(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Edges edges = self.edges
        cdef Py_ssize_t i
        for i in range(first, stop):
            if edges.targets[i] >= 0 and edges.components[edges.targets[i]] != edges.components[i]:
                lower_bound(&edges, edges.components[i], edges.weights[i])
            else:
                edges.targets[i] = -1
                if not self.spent[i] and edges.components[i] != self.largest:
                    self.consult(i)
        return 0

    cdef void consult(self, Py_ssize_t i) noexcept nogil:
        cdef const Edges* edges = &self.edges
        cdef const int64_t* neighbours = &self.neighbours[i, 0]
        cdef const double* lengths = &self.lengths[i, 0]
        cdef Py_ssize_t s, k = self.lengths.shape[1]
        cdef int64_t target = -1, own = edges.components[i]
        cdef double weight, least, best = INFINITY
        for s in range(k):
            least = max(lengths[s], edges.cores[i])
            if least >= best:
                break
            if edges.components[neighbours[s]] != own:
                weight = max(least, edges.cores[neighbours[s]])
                if weight < best:
                    best, target = weight, neighbours[s]
        least = max(lengths[k - 1], edges.cores[i])  # of any edge that is not listed
        if best <= least:
            edges.targets[i], edges.weights[i] = target, best
        else:
            edges.weights[i], self.spent[i] = max(edges.weights[i], least), target < 0
        lower_bound(edges, own, best)

    cdef Py_ssize_t mark_searchers(self, Py_ssize_t first, Py_ssize_t stop,
                                   Py_ssize_t _) noexcept nogil:
        cdef Edges edges = self.edges
        cdef uint8_t* must_search = &self.must_search[0]
        cdef int64_t i, largest = self.largest
        for i in range(first, stop):
            must_search[i] = ((edges.targets[i] < 0) & (edges.components[i] != largest)
                              & (edges.weights[i] <= edges.bounds[edges.components[i]]))
        return 0

    def end_round(self):
        """Add each component's lightest edge, unless it would close a cycle.

        A cycle of lightest edges has one weight throughout, so any one of them may be left out.
        """
        cdef Py_ssize_t n = len(self.components)
        self.cut(n, 4, self.team)
        self.each(<Pass>SpanningForest.pick)
        self.cut(self.n_missing + 1, 40, self.team)
        self.each(<Pass>SpanningForest.hook)
        cdef Py_ssize_t n_added = self.each(<Pass>SpanningForest.tally)
        self.leading = INT64_MAX
        self.each(<Pass>SpanningForest.record)
        self.roots, self.next_roots = self.next_roots, self.roots
        self.n_missing, self.largest = self.n_missing - n_added, self.leading % n
        self.cut(n, 2, self.team)
        self.each(<Pass>SpanningForest.rename)

    cdef Py_ssize_t pick(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Find the point with each component's lightest edge, and of equals the least."""
        cdef Edges edges = self.edges
        cdef int64_t* pick
        cdef int64_t i, rival
        for i in range(first, stop):
            if (edges.targets[i] < 0) | (edges.weights[i] > edges.bounds[edges.components[i]]):
                continue
            pick = &self.picks[edges.components[i]]
            rival = load_link(pick)
            while ((rival < 0 or precedes(edges.weights[i], i, edges.weights[rival], rival))
                   and not swap_link(pick, rival, i)):
                rival = load_link(pick)
        return 0

    cdef int64_t chosen(self, int64_t component) noexcept nogil:
        return self.edges.components[self.edges.targets[self.picks[component]]]

    cdef Py_ssize_t hook(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Join components. Any edge may close a cycle, but the greatest component's is left out."""
        cdef int64_t i, own, other, greatest
        for i in range(first, stop):
            own = greatest = self.roots[i]
            if own != self.largest:
                other = self.chosen(own)
                if join(&self.parents[0], own, other):
                    continue
                while other != own:
                    greatest, other = max(greatest, other), self.chosen(other)
            self.is_left_out[greatest] = True
        return 0

    cdef Py_ssize_t tally(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, own, heir, n_added = 0
        for i in range(first, stop):
            own = self.roots[i]
            heir = find(&self.parents[0], own)
            self.heirs[own] = heir
            if heir != own:
                fetch_add(&self.sizes[heir], self.sizes[own])
            n_added += not self.is_left_out[own]
        return n_added

    cdef Py_ssize_t record(self, Py_ssize_t first, Py_ssize_t stop,
                           Py_ssize_t before) noexcept nogil:
        """List the edges, and the new components: each has one old one that adds no edge."""
        cdef int64_t i, at, own, heir, point, leading = INT64_MAX, n = self.sizes.shape[0]
        for i in range(first, stop):
            own = self.roots[i]
            point, heir = self.picks[own], self.heirs[own]
            if self.is_left_out[own]:
                self.next_roots[i - before] = heir
                leading = min(leading, (n - self.sizes[heir]) * n + heir)
            else:
                at, before = n - 1 - self.n_missing + before, before + 1
                self.added[at, 0], self.added[at, 1] = point, self.edges.targets[point]
                self.added_weights[at] = self.edges.weights[point]
            self.picks[own], self.edges.bounds[own], self.is_left_out[own] = -1, INFINITY, False
        lower_to(&self.leading, leading)
        return 0

    cdef Py_ssize_t rename(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* components = self.edges.components
        cdef Py_ssize_t i
        for i in range(first, stop):
            components[i] = self.heirs[components[i]]
        return 0
