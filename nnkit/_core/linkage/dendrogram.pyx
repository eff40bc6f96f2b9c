"""Trees of merges, in SciPy's form: row i of Z joins two nodes at a height, into node n + i."""

import numpy as np

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.sets cimport find, flatten, join
from nnkit._core.runtime.team cimport prefetch


def from_edges(Py_ssize_t n, const int64_t[:, ::1] ends, const double[::1] heights):
    """Merge the clusters at the ends of each edge in turn, unless they are one already.

    `ends` is (m, 2) and `heights` is (m,). Return Z, which is (n_merges, 4).
    """
    cdef int64_t[::1] parents = np.arange(n, dtype=np.int64), nodes = np.arange(n, dtype=np.int64)
    cdef double[:, ::1] Z = np.empty((n - 1, 4))
    cdef Py_ssize_t i, a, b, m = 0
    with nogil:
        for i in range(ends.shape[0]):
            prefetch(&parents[ends[min(i + 16, ends.shape[0] - 1), 0]])
            prefetch(&parents[ends[min(i + 16, ends.shape[0] - 1), 1]])
            a, b = find(&parents[0], ends[i, 0]), find(&parents[0], ends[i, 1])
            if a != b:
                Z[m, 0], Z[m, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
                Z[m, 2] = heights[i]
                Z[m, 3] = ((1 if nodes[a] < n else Z[nodes[a] - n, 3])
                           + (1 if nodes[b] < n else Z[nodes[b] - n, 3]))
                parents[max(a, b)], nodes[min(a, b)], m = min(a, b), n + m, m + 1
    return Z.base[:m]


def join_edges(int64_t[::1] roots, const int64_t[::1] tails, const int64_t[::1] heads):
    """Add edges from (m,) `tails` to (m,) `heads` to the connected components in `roots`.

    `roots` is (n,), and holds the least point of each point's component, before and after.
    """
    cdef Py_ssize_t i
    with nogil:
        for i in range(tails.shape[0]):
            join(&roots[0], tails[i], heads[i])
        flatten(&roots[0], roots.shape[0])


def by_first_row(const int64_t[::1] names, Py_ssize_t n_names):
    """Number the (n,) `names`, which are below `n_names`, in order of first appearance.

    Return an (n_names + 1,) table from name to number, with -1 for unused names. Its last entry is
    -1, so that the name -1 maps to itself.
    """
    cdef int64_t[::1] numbers = np.full(n_names + 1, -1, dtype=np.int64)
    cdef Py_ssize_t i, n = 0
    with nogil:
        for i in range(names.shape[0]):
            if names[i] >= 0 and numbers[names[i]] < 0:
                numbers[names[i]], n = n, n + 1
    return numbers.base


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


def condense(const double[:, ::1] Z, Py_ssize_t least):
    """Follow clusters of at least `least` points down a tree in which heights never rise.

    Connected merges at one height are a level, which splits all at once. Return each point's last
    cluster and the height at which it left; and each cluster's parent, size, heights of birth and
    of its last level, and stability. Cluster 0 is the root, and parents come first.

    Z is (n - 1, 4). The first two results are (n,), and the other five are (n_clusters,).
    """
    cdef Py_ssize_t n = len(Z) + 1, most = 2 * (n // least) + 1
    cdef int64_t[::1] levels = np.arange(n - 1, dtype=np.int64)  # the top merge of each one's level
    cdef int64_t[::1] n_large = np.zeros(n - 1, dtype=np.int64)  # the parts that a level leaves
    cdef int64_t[::1] n_staying = np.zeros(n - 1, dtype=np.int64)
    cdef int64_t[::1] homes = np.zeros(2 * n - 1, dtype=np.int64)
    cdef double[::1] exits = np.zeros(2 * n - 1)
    cdef int64_t[::1] parents = np.zeros(most, dtype=np.int64), sizes = np.full(most, n, np.int64)
    cdef double[::1] births = np.full(most, INFINITY), deaths = np.zeros(most)
    cdef double[::1] stabilities = np.zeros(most)
    cdef Py_ssize_t i, side, child, level, home, size, n_clusters = 1
    cdef double unit = DBL_MIN  # the greatest finite height
    with nogil:
        for i in range(n - 2, -1, -1):
            if unit < Z[i, 2] < INFINITY:
                unit = Z[i, 2]
            for side in range(2):
                child = <Py_ssize_t>Z[i, side] - n
                if child >= 0 and Z[child, 2] == Z[i, 2]:
                    levels[child] = levels[i]
                elif child >= 0 and Z[child, 3] >= least:
                    n_large[levels[i]] += 1
                    n_staying[levels[i]] = <int64_t>Z[child, 3]

        for i in range(n - 2, -1, -1):
            level, home = levels[i], homes[n + i]
            if level == i and Z[i, 3] >= least:
                size = <int64_t>Z[i, 3] - (n_staying[i] if n_large[i] == 1 else 0)
                stabilities[home] += size * (unit / Z[i, 2] - unit / births[home])
                deaths[home] = Z[i, 2]
            for side in range(2):
                child = <Py_ssize_t>Z[i, side]
                homes[child] = home
                exits[child] = Z[i, 2] if Z[level, 3] >= least else exits[n + i]
                if (n_large[level] > 1 and child >= n and levels[child - n] != level
                        and Z[child - n, 3] >= least):
                    parents[n_clusters], sizes[n_clusters] = home, <int64_t>Z[child - n, 3]
                    births[n_clusters], homes[child] = Z[i, 2], n_clusters
                    n_clusters += 1
    clusters = parents.base, sizes.base, births.base, deaths.base, stabilities.base
    return (homes.base[:n], exits.base[:n], *[part[:n_clusters] for part in clusters])
