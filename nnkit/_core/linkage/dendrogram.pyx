"""Trees of merges, in SciPy's form: row i of Z joins two nodes at a height, into node n + i."""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from nnkit._core.runtime.sets cimport find, flatten, join
from nnkit._core.runtime.spans cimport Pass, Spans, lower_to
from nnkit._core.runtime.team cimport Team, prefetch

from nnkit._core.runtime.arrays import ramp

cdef enum:
    # How many edges ahead the ends' sets are fetched.
    LOOK_AHEAD = 12
    # Edges that are walked between looks at Ctrl-C.
    STEP_EDGES = 1 << 18


cdef struct Cluster:
    double node, size


@cython.final
cdef class Merging(Spans):
    """Edges wait in the rows of Z. Threads do all but the walk through them."""

    cdef const int64_t[:, ::1] ends
    cdef const double[::1] heights
    cdef const int64_t* order
    cdef double[:, ::1] Z
    cdef int64_t* parents
    cdef Cluster* clusters  # by root

    cdef Py_ssize_t start(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.parents[i], self.clusters[i] = i, Cluster(i, 1)
        return 0

    cdef Py_ssize_t line_up(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, edge
        for i in range(first, stop):
            edge = self.order[i] if self.order else i
            self.Z[i, 0], self.Z[i, 1] = self.ends[edge, 0], self.ends[edge, 1]
            self.Z[i, 2] = self.heights[edge]
        return 0

    cdef Py_ssize_t walk(self, Py_ssize_t first, Py_ssize_t n, Py_ssize_t m) noexcept nogil:
        """Take a step of edges from `first`, after m merges of n points. Return the new m."""
        # The larger set keeps its root, so that two steps nearly always reach one, with no branch.
        cdef int64_t* parents = self.parents
        cdef Cluster* clusters = self.clusters
        cdef double* Z = &self.Z[0, 0]
        cdef Py_ssize_t i, side, a, b, swapped, last = self.Z.shape[0] - 1
        cdef Cluster x, y
        for i in range(first, min(first + STEP_EDGES, last + 1)):
            for side in range(2):
                prefetch(parents + <int64_t>Z[4 * min(i + 3 * LOOK_AHEAD, last) + side])
                prefetch(parents + parents[<int64_t>Z[4 * min(i + 2 * LOOK_AHEAD, last) + side]])
                prefetch(clusters
                         + parents[parents[<int64_t>Z[4 * min(i + LOOK_AHEAD, last) + side]]])
            a = find(parents, parents[parents[<int64_t>Z[4 * i]]])
            b = find(parents, parents[parents[<int64_t>Z[4 * i + 1]]])
            if a == b:
                continue
            x, y = clusters[a], clusters[b]
            Z[4 * m], Z[4 * m + 1] = min(x.node, y.node), max(x.node, y.node)
            Z[4 * m + 2], Z[4 * m + 3] = Z[4 * i + 2], x.size + y.size
            swapped = (a ^ b) & -<int64_t>(y.size > x.size)
            a, b = a ^ swapped, b ^ swapped
            parents[b], clusters[a] = a, Cluster(n + m, x.size + y.size)
            m += 1
        return m


def from_edges(Py_ssize_t n, ends, heights, Team team, order=None):
    """Merge the clusters at the ends of each edge in turn, unless they are one already.

    `ends` is (m, 2), and `heights` and any `order` of the edges are (m,). Return Z, which is
    (n_merges, 4).
    """
    cdef Merging job = Merging()
    job.ends, job.heights = np.ascontiguousarray(ends), heights
    job.hold_array(&job.order, order)
    job.parents = <int64_t*>job.allocate(n * sizeof(int64_t))
    job.clusters = <Cluster*>job.allocate(n * sizeof(Cluster))
    job.Z = Z = np.empty((len(ends), 4))
    job.cut(n, 5, team)
    job.each(<Pass>Merging.start)
    job.cut(len(ends), 10, team)
    job.each(<Pass>Merging.line_up)
    cdef Py_ssize_t first, m = 0
    for first in range(0, len(ends), STEP_EDGES):
        with nogil:
            m = job.walk(first, n, m)
        PyErr_CheckSignals()
    return Z if m == len(Z) else Z[:m].copy()


def join_edges(int64_t[::1] roots, const int64_t[::1] tails, const int64_t[::1] heads):
    """Add edges from (m,) `tails` to (m,) `heads` to the connected components in `roots`.

    `roots` is (n,), and holds the least point of each point's component, before and after.
    """
    cdef Py_ssize_t i
    with nogil:
        for i in range(tails.shape[0]):
            join(&roots[0], tails[i], heads[i])
        flatten(&roots[0], roots.shape[0])


@cython.final
cdef class Numbering(Spans):
    cdef const int64_t[::1] names
    cdef int64_t[::1] firsts, numbers  # of each name

    cdef Py_ssize_t seek(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            lower_to(&self.firsts[self.names[i] + 1], i)
        return 0

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n = 0
        for i in range(first, stop):
            n += self.firsts[self.names[i] + 1] == i
        return n

    cdef Py_ssize_t number(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            if self.firsts[self.names[i] + 1] == i:
                self.numbers[self.names[i]], n = n, n + 1
        return 0


def by_first_row(const int64_t[::1] names, Py_ssize_t n_names, Team team):
    """Number the (n,) `names`, which are below `n_names`, in order of first appearance.

    Return an (n_names + 1,) table from name to number, with -1 for unused names. Its last entry is
    -1, so that the name -1 maps to itself.
    """
    cdef Numbering job = Numbering()
    job.names, job.firsts = names, ramp(n_names + 1, team, INT64_MAX, 0)  # from the name -1 on
    job.firsts[0], job.numbers = -1, ramp(n_names + 1, team, -1, 0)
    job.cut(len(names), 5, team)
    job.each(<Pass>Numbering.seek)
    job.each(<Pass>Numbering.count)
    job.each(<Pass>Numbering.number)
    return job.numbers.base


def find_faults(const double[:, ::1] Z):
    """Check an (m, 4) Z from outside.

    Return whether it merges each node exactly once, and the first row that merges one before it is
    made or has no valid height, or else -1.
    """
    cdef Py_ssize_t i, side, wrong = -1, m = len(Z)
    cdef uint8_t[::1] seen = np.zeros(2 * m, np.uint8)
    cdef double node
    for i in range(m - 1, -1, -1):
        for side in range(2):
            node = Z[i, side]
            if not 0 <= node < 2 * m or <Py_ssize_t>node != node or seen[<Py_ssize_t>node]:
                return False, -1
            seen[<Py_ssize_t>node] = True
            if node > m + i or not Z[i, 2] >= 0:
                wrong = i
    return True, wrong


def peaks(const double[:, ::1] Z):
    """Return the (n - 1,) greatest heights within each merge's subtree, for an (n - 1, 4) Z."""
    cdef Py_ssize_t i, side, n = len(Z) + 1
    cdef double[::1] highest = np.array(Z[:, 2])
    with nogil:
        for i in range(n - 1):
            for side in range(2):
                if Z[i, side] >= n:
                    highest[i] = max(highest[i], highest[<Py_ssize_t>Z[i, side] - n])
    return highest.base


def first_rows(const double[:, ::1] Z):
    """Return the lowest point under each node of an (n - 1, 4) Z.

    The result is (2 n - 1,): the n points themselves, and then the merges.
    """
    cdef Py_ssize_t i, n = len(Z) + 1
    cdef int64_t[::1] rows = np.arange(2 * n - 1, dtype=np.int64)
    with nogil:
        for i in range(n - 1):
            rows[n + i] = min(rows[<Py_ssize_t>Z[i, 0]], rows[<Py_ssize_t>Z[i, 1]])
    return rows.base


def subtree_sums(const double[:, ::1] Z, values):
    """Return the (n - 1,) sums of (n - 1,) `values` over each subtree of an (n - 1, 4) Z."""
    cdef Py_ssize_t i, side, n = len(Z) + 1
    cdef double[::1] sums = np.array(values, dtype=np.float64)
    with nogil:
        for i in range(n - 1):
            for side in range(2):
                if Z[i, side] >= n:
                    sums[i] += sums[<Py_ssize_t>Z[i, side] - n]
    return sums.base


def inherited(const double[:, ::1] Z, values, inherits):
    """Return a value for each merge: its own or, if it `inherits`, its parent's result.

    Z is (n - 1, 4). `values`, the mask `inherits` and the result are (n - 1,).
    """
    cdef Py_ssize_t i, side, child, n = len(Z) + 1
    cdef const uint8_t[::1] marks = inherits.view(np.uint8)
    cdef double[::1] out = np.array(values)
    with nogil:
        for i in range(n - 2, -1, -1):
            for side in range(2):
                child = <Py_ssize_t>Z[i, side] - n
                if child >= 0 and marks[child]:
                    out[child] = out[i]
    return out.base


def cut(const double[:, ::1] Z, made):
    """Return the (n,) highest nodes over the points, if only the merges marked in `made` happen.

    Z is (n - 1, 4) and `made` is (n - 1,).
    """
    cdef Py_ssize_t i, n = len(Z) + 1
    cdef const uint8_t[::1] is_made = made.view(np.uint8)
    cdef int64_t[::1] tops = np.arange(2 * n - 1, dtype=np.int64)
    with nogil:
        for i in range(n - 2, -1, -1):
            if is_made[i]:
                tops[<Py_ssize_t>Z[i, 0]] = tops[<Py_ssize_t>Z[i, 1]] = tops[n + i]
    return tops.base[:n]
