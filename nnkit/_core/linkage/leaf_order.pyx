"""The order of a tree's leaves that makes neighbours nearest (Bar-Joseph, Gifford, Jaakkola 2001).

Leaves are numbered as the tree first lists them, so each node covers a range. `costs[u, w]` is the
least sum of gaps along the smallest subtree that holds both, in an order that has them as its ends.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Job, Team, ceil_div

cdef enum:
    # Ends that share each reading of a block of the matrices.
    TASK_ENDS = 8


cdef struct Node:
    int64_t first, middle, stop  # its children's ranges of leaves. A leaf's `middle` is its `stop`.


cdef struct Range:
    int64_t first, stop


cdef inline Range far_ends(Node node, int64_t end) noexcept nogil:
    """Return the leaves that can be at one end of a subtree, if this one is at the other."""
    if node.middle == node.stop:
        return Range(node.first, node.stop)
    return Range(node.middle, node.stop) if end < node.middle else Range(node.first, node.middle)


cdef inline void lower(double* totals, double cost, const double* gaps, Range among) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(among.first, among.stop):
        totals[j] = min(totals[j], cost + gaps[j])


@cython.final
cdef class EndCosts(Job):
    """The costs across one node. A task is some ends in its left child."""

    cdef const double[:, ::1] gaps
    cdef double[:, ::1] costs
    cdef double[:, :, ::1] entries  # by worker and end: the cost of reaching each right-hand leaf
    cdef Node left, right

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Range among = Range(self.right.first, self.right.stop), far
        cdef Py_ssize_t u, m, k, first = self.left.first + task * TASK_ENDS
        cdef Py_ssize_t stop = min(first + TASK_ENDS, self.left.stop)
        for u in range(first, stop):
            for k in range(among.first, among.stop):
                self.entries[worker, u - first, k] = self.costs[u, k] = INFINITY
        for m in range(self.left.first, self.left.stop):
            far = far_ends(self.left, m)
            for u in range(max(first, far.first), min(stop, far.stop)):
                lower(&self.entries[worker, u - first, 0], self.costs[u, m], &self.gaps[m, 0],
                      among)
        for k in range(among.first, among.stop):
            for u in range(first, stop):
                lower(&self.costs[u, 0], self.entries[worker, u - first, k], &self.costs[k, 0],
                      far_ends(self.right, k))
        for k in range(among.first, among.stop):
            for u in range(first, stop):
                self.costs[k, u] = self.costs[u, k]
        return False

    cdef (int64_t, int64_t) inner_ends(self, int64_t u, int64_t w) noexcept nogil:
        """Return the two leaves that meet in the middle of the best order from u to w."""
        cdef Range lefts = far_ends(self.left, u), rights = far_ends(self.right, w)
        cdef int64_t m, k, best_m = lefts.first, best_k = rights.first
        cdef double cost, least = INFINITY
        for m in range(lefts.first, lefts.stop):
            for k in range(rights.first, rights.stop):
                cost = self.costs[u, m] + self.gaps[m, k] + self.costs[w, k]
                if cost < least:
                    least, best_m, best_k = cost, m, k
        return best_m, best_k


def leaf_starts(const double[:, ::1] Z):
    """Return the (2 n - 1,) place of each node's first leaf, as an (n - 1, 4) Z lists them."""
    cdef Py_ssize_t i, left, n = len(Z) + 1
    cdef int64_t[::1] starts = np.zeros(2 * n - 1, np.int64)
    for i in range(n - 2, -1, -1):
        left = <Py_ssize_t>Z[i, 0]
        starts[left] = starts[n + i]
        starts[<Py_ssize_t>Z[i, 1]] = starts[left] + (1 if left < n else <int64_t>Z[left - n, 3])
    return starts.base


def reorder(double[:, ::1] Z, const int64_t[::1] starts, const double[:, ::1] gaps, Team team):
    """Swap children in Z, given its `leaf_starts` and the (n, n) distances in that order."""
    cdef Py_ssize_t i, n = len(Z) + 1
    cdef EndCosts job = EndCosts()
    cdef Node* nodes = <Node*>job.allocate((2 * n - 1) * sizeof(Node))
    cdef int n_threads = team.size()
    cdef double work
    job.gaps, job.costs = gaps, np.zeros((n, n))
    job.entries = np.empty((n_threads, TASK_ENDS, n))
    for i in range(n):
        nodes[i] = Node(starts[i], starts[i] + 1, starts[i] + 1)
    for i in range(n - 1):
        job.left, job.right = nodes[<Py_ssize_t>Z[i, 0]], nodes[<Py_ssize_t>Z[i, 1]]
        nodes[n + i] = Node(job.left.first, job.right.first, job.right.stop)
        work = 0.2 * Z[i, 3] * (job.left.stop - job.left.first) * (job.right.stop - job.right.first)
        team.run(job, ceil_div(job.left.stop - job.left.first, TASK_ENDS),
                 min(team.workers(work), n_threads))

    # From the root down, the leaves that each node begins and ends with.
    cdef int64_t[:, ::1] ends = np.empty((2 * n - 1, 2), np.int64)
    cdef int64_t u, w, m, k, left, right, middle = job.right.first
    u, w = divmod(np.argmin(job.costs.base[:middle, middle:]), n - middle)
    ends[2 * n - 2, 0], ends[2 * n - 2, 1] = u, middle + w
    cdef int side
    with nogil:
        for i in range(n - 2, -1, -1):
            left, right = <int64_t>Z[i, 0], <int64_t>Z[i, 1]
            job.left, job.right = nodes[left], nodes[right]
            side = ends[n + i, 0] > ends[n + i, 1]  # where the left child goes
            u, w = ends[n + i, side], ends[n + i, 1 - side]
            m, k = job.inner_ends(u, w)
            Z[i, side], ends[left, side], ends[left, 1 - side] = left, u, m
            Z[i, 1 - side], ends[right, side], ends[right, 1 - side] = right, k, w
