"""Assigning points to their nearest centres by passing the centres down a KD-tree.

A centre is dropped from a box if it loses even at the corner that favours it most (Kanungo, Mount,
Netanyahu, Piatko, Silverman and Wu 2002). With one centre left, it takes the whole subtree.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from nnkit._core.kdtree.build cimport PILE, Node, Tree, TreeView
from nnkit._core.kdtree.upward cimport subtrees_of
from nnkit._core.metric.distance cimport Distance
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, VECTOR_PAD

cnp.import_array()

cdef enum:
    # The values in a task's points times the centres, at most: what it costs if none is dropped.
    TASK_VALUES = 1 << 26
    # Each task starts from all the centres, which only so many rows repay.
    LEAST_TASK_ROWS = 2000


@cython.final
cdef class TreeAssigner(SteadyJob):
    """Labels the points of a tree that has had no updates. A task is a subtree."""

    cdef TreeView tree
    cdef Team team
    cdef double slack
    cdef const int64_t[::1] roots
    cdef int64_t[::1] labels, slot_labels, node_labels
    cdef int64_t[:, ::1] candidates
    cdef const double[:, ::1] centres
    cdef int n_workers

    def __init__(self, Tree tree, Py_ssize_t k, Distance distance, Team team):
        self.hold(&self.tree, tree)
        self.tree, self.team, self.slack = tree.view, team, distance.metric.slack
        cdef Py_ssize_t n = self.tree.points.n, d = self.tree.points.d
        self.n_workers = team.workers(2.0 * n * d)
        self.roots = subtrees_of(
            tree, min(TASK_VALUES // (k * d), n // (2 * MANY_TASKS) + LEAST_TASK_ROWS)
        ).copy()
        self.slot_labels = np.full(n, -1, dtype=np.int64)
        self.node_labels = np.full(tree.n_nodes, -1, dtype=np.int64)
        depth = tree.nodes["depth"][:tree.n_nodes].max()
        self.candidates = np.empty((self.n_workers, (depth + 2) * k + 8), dtype=np.int64)
        np.asarray(self.candidates)[:, :k] = np.arange(k)

    def assign(self, centres, labels):
        """Update the (n,) `labels`, as the last call left them, for (k, d) float64 centres."""
        self.centres, self.labels = centres, labels
        self.share_out(self.team, len(self.roots), self.n_workers)

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        self.visit(self.roots[task], &self.candidates[worker, 0], self.centres.shape[0])
        return False

    cdef void visit(self, Py_ssize_t at, int64_t* candidates, Py_ssize_t n) noexcept nogil:
        """Label a subtree from n ascending candidates. Shorter lists are stacked after them."""
        cdef const Node* node = self.tree.nodes + at
        if n > 1:
            candidates, n = candidates + n, self.narrow(at, candidates, n)
        if n == 1 and self.node_labels[at] == candidates[0]:
            return
        self.node_labels[at] = candidates[0] if n == 1 else -1
        if node.axis >= 0:
            self.visit(node.link, candidates, n)
            self.visit(node.link + 1, candidates, n)
            return

        cdef int64_t[LEAF_RUN + VECTOR_PAD] found
        cdef Py_ssize_t i, run, first = node.link, stop = first + node.count
        cdef bint alike = n == 1 or node.axis == PILE
        found[0] = candidates[0]
        while first < stop:
            run = stop - first if alike else min(stop - first, LEAF_RUN)
            if n > 1:
                tiles.label_leaf(&self.tree.points, first, 1 if alike else run, &self.centres[0, 0],
                                 candidates, n, found)
            for i in range(run):
                if self.slot_labels[first + i] != found[0 if alike else i]:
                    self.slot_labels[first + i] = found[0 if alike else i]
                    self.labels[self.tree.rows[first + i]] = self.slot_labels[first + i]
            first += run

    cdef inline Py_ssize_t narrow(self, Py_ssize_t at, int64_t* candidates,
                                  Py_ssize_t n) noexcept nogil:
        """Append to the n candidates those that may be nearest in the box; return how many."""
        cdef Py_ssize_t i, j, kept = 0, d = self.tree.points.d
        cdef const double* low = self.tree.boxes + 2 * d * at
        cdef const double* high = low + d
        cdef const double* centres = &self.centres[0, 0]
        cdef const double* best = NULL
        cdef const double* centre
        cdef double key, lead, a, b, least = INFINITY, diagonal = 0
        for j in range(d):
            diagonal += (high[j] - low[j]) * (high[j] - low[j])
        for i in range(n):
            centre, key = centres + candidates[i] * d, 0
            for j in range(d):
                a = fabs((low[j] - centre[j]) + (high[j] - centre[j]))
                key += a * a
            best, least = centre if key <= least else best, min(key, least)
        for i in range(n):
            centre, key, lead = centres + candidates[i] * d, 0, 0
            for j in range(d):
                a = (low[j] - centre[j]) * (low[j] - centre[j])
                b = (high[j] - centre[j]) * (high[j] - centre[j])
                key += a + b
                lead += min(a - (low[j] - best[j]) * (low[j] - best[j]),
                            b - (high[j] - best[j]) * (high[j] - best[j]))
            # A centre is dropped only if `best` leads it by more than the rounding error, both of
            # these sums and of the canonical key of any point in the box.
            candidates[n + kept] = candidates[i]
            kept += not lead > self.slack * (key + least + diagonal) + DBL_MIN
        return kept
