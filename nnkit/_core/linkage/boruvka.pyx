"""Borůvka's rounds (1926): every component but the largest takes its lightest edge out.

Most points find theirs in a short list of nearest neighbours, or keep the last round's. The others
search only if they could still beat their component's best.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.runtime.sets cimport find, join
from nnkit._core.runtime.team cimport Job, Team, ceil_div

cdef enum:
    TASK_POINTS = 4096


@cython.final
cdef class SpanningForest(Job):
    """A spanning tree as it grows, given each point's nearest `neighbours` and their `lengths`.

    Those are (n, k), and `cores` is (n,). Edges go into the (n - 1, 2) `ends` and the (n - 1,)
    `heights`.
    """

    def __init__(self, cores, lengths, neighbours, Team team):
        cdef Py_ssize_t n = len(cores)
        self.components = components = np.arange(n, dtype=np.int64)
        self.targets = targets = np.full(n, -1, dtype=np.int64)
        self.hold_array(&self.edges.cores, cores)
        self.hold_array(&self.edges.components, components)
        self.hold_array(&self.edges.targets, targets)
        self.hold_array(&self.edges.weights, np.zeros(n))
        self.bounds = np.full(n, INFINITY)
        self.hold_array(&self.edges.bounds, self.bounds)
        self.lengths, self.neighbours, self.team = lengths, neighbours, team
        self.parents, self.roots = np.array(components), np.array(components)
        self.sizes, self.picks = np.ones(n, dtype=np.int64), np.array(targets)
        self.spent, self.n_missing = np.zeros(n, dtype=np.uint8), n - 1
        self.ends, self.heights = np.empty((n - 1, 2), dtype=np.int64), np.empty(n - 1)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Edges edges = self.edges
        cdef Py_ssize_t i, first = task * TASK_POINTS
        for i in range(first, min(first + TASK_POINTS, self.spent.shape[0])):
            if self.round == 0:
                edges.components[i] = self.parents[edges.components[i]]
            elif (edges.targets[i] >= 0
                  and edges.components[edges.targets[i]] != edges.components[i]):
                lower_bound(&edges, edges.components[i], edges.weights[i])
            else:
                edges.targets[i] = -1
                if not self.spent[i] and edges.components[i] != self.largest:
                    self.consult(i)
        return False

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

    def begin_round(self):
        """Return the (m,) points that must search, ascending."""
        cdef Py_ssize_t i, m = 0, n = len(self.spent)
        cdef Edges edges = self.edges
        self.team.run(self, ceil_div(n, TASK_POINTS), self.team.workers(10.0 * n), 2)
        cdef int64_t[::1] listed = np.empty(n, dtype=np.int64)
        with nogil:
            for i in range(n):
                listed[m] = i
                m += ((edges.targets[i] < 0) & (edges.components[i] != self.largest)
                      & (edges.weights[i] <= edges.bounds[edges.components[i]]))
        return listed.base[:m]

    def end_round(self):
        """Add each component's lightest edge, unless it would close a cycle.

        A cycle of lightest edges has one weight throughout, so any one of them may be left out.
        """
        cdef Edges edges = self.edges
        cdef int64_t[:, ::1] ends = self.ends
        cdef double[::1] heights = self.heights
        cdef int64_t* parents = &self.parents[0]
        cdef int64_t* picks = &self.picks[0]
        cdef Py_ssize_t i, c, root, pick, n = self.spent.shape[0], n_roots = self.n_missing + 1
        with nogil:
            for i in range(n):
                if edges.targets[i] >= 0:
                    c = edges.components[i]
                    if picks[c] < 0 or edges.weights[i] < edges.weights[picks[c]]:
                        picks[c] = i
            for i in range(n_roots):
                c = self.roots[i]
                pick, picks[c], edges.bounds[c] = picks[c], -1, INFINITY
                if c != self.largest and join(parents, c, edges.components[edges.targets[pick]]):
                    root = n - 1 - self.n_missing
                    ends[root, 0], ends[root, 1] = pick, edges.targets[pick]
                    heights[root], self.n_missing = edges.weights[pick], self.n_missing - 1
            pick = self.largest = 0
            for i in range(n_roots):
                c = self.roots[i]
                root = parents[c] = find(parents, c)
                if root == c:
                    self.roots[pick], pick = c, pick + 1
                else:
                    self.sizes[root] += self.sizes[c]
                if self.sizes[root] > self.sizes[self.largest]:
                    self.largest = root
