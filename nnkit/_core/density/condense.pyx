"""HDBSCAN's tree of clusters, from a linkage matrix in which heights never rise on the way down.

Connected merges at one height are a level, which splits all at once. Whatever a merge takes from
those above it is a root in some forest, which threads can find together. Merges are numbered from
the last, so that those forests' parents come first.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, fetch_add

from nnkit._core.runtime.arrays import marked, to_roots


@cython.final
cdef class Condensing(Spans):
    cdef const double[:, :] Z  # from the last merge
    cdef Py_ssize_t least
    cdef double[::1] peaks  # the greatest finite height in each span
    cdef double unit  # and in all
    # Of each merge:
    cdef int64_t[::1] places  # twice its parent, plus its side
    cdef int64_t[::1] levels  # the top merge of its level
    cdef int64_t[::1] n_large, n_staying  # if it is such a top, the large parts and their points
    cdef int64_t[::1] heads  # the top merge of its cluster
    cdef int64_t[::1] anchors  # the lowest merge over it, or itself, whose level is large
    cdef uint8_t[::1] is_head
    cdef int64_t[::1] clusters  # if it is a head
    cdef double[::1] gains  # to its cluster's stability
    # Of each point, and of each cluster:
    cdef int64_t[::1] homes
    cdef double[::1] exits
    cdef double[::1] births, deaths, stabilities

    cdef inline bint is_large(self, Py_ssize_t merge) noexcept nogil:
        return self.Z[merge, 3] >= self.least

    cdef inline bint is_large_top(self, Py_ssize_t merge) noexcept nogil:
        return (self.levels[merge] == merge) & self.is_large(merge)

    cdef Py_ssize_t link(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Tell nodes their parents. A point's waits in `homes`."""
        cdef Py_ssize_t merge, side, node, n = self.homes.shape[0]
        cdef int64_t* homes = &self.homes[0]
        cdef int64_t* places = &self.places[0]
        for merge in range(first, stop):
            self.n_large[merge] = self.n_staying[merge] = 0
            for side in range(2):
                node = <Py_ssize_t>self.Z[merge, side]
                (homes + node if node < n else places + (2 * n - 2 - node))[0] = 2 * merge + side
        return 0

    cdef Py_ssize_t level(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t merge, above
        cdef double unit = DBL_MIN
        for merge in range(first, stop):
            above = self.places[merge] >> 1
            self.levels[merge] = above if self.Z[merge, 2] == self.Z[above, 2] else merge
            if unit < self.Z[merge, 2] < INFINITY:
                unit = self.Z[merge, 2]
        self.peaks[first // self.span_items] = unit
        return 0

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t merge, level
        for merge in range(max(first, 1), stop):
            if self.is_large_top(merge):
                level = self.levels[self.places[merge] >> 1]
                fetch_add(&self.n_large[level], 1)
                fetch_add(&self.n_staying[level], <int64_t>self.Z[merge, 3])
        return 0

    cdef Py_ssize_t split(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t merge, above
        for merge in range(first, stop):
            above = self.places[merge] >> 1
            self.is_head[merge] = (merge == 0) | (self.is_large_top(merge)
                                                  & (self.n_large[self.levels[above]] > 1))
            self.heads[merge] = merge if self.is_head[merge] else above
            self.anchors[merge] = merge if self.is_large(self.levels[merge]) else above
        return 0

    cdef Py_ssize_t weigh(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Find the gains, and replace each merge's head by its cluster."""
        cdef Py_ssize_t merge, home, size
        for merge in range(first, stop):
            home = self.heads[merge] = self.clusters[self.heads[merge]]
            self.gains[merge] = 0
            if self.is_large_top(merge):
                size = <int64_t>self.Z[merge, 3]
                size -= self.n_staying[merge] if self.n_large[merge] == 1 else 0
                self.gains[merge] = size * (self.unit / self.Z[merge, 2]
                                            - self.unit / self.births[home])
                if self.n_large[merge] != 1:
                    self.deaths[home] = self.Z[merge, 2]
        return 0

    cdef Py_ssize_t place(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t point, merge
        for point in range(first, stop):
            merge = self.homes[point] >> 1
            self.homes[point] = self.heads[merge]
            self.exits[point] = self.Z[self.anchors[merge], 2] if self.is_large(0) else 0
        return 0


def condense(Z, Py_ssize_t least, Team team):
    """Follow clusters of at least `least` points down the tree.

    Return each point's last cluster and the height at which it left; and each cluster's parent,
    size, heights of birth and of its last level, and stability. Cluster 0 is the root, and parents
    come first.

    Z is (n - 1, 4). The first two results are (n,), and the other five are (n_clusters,).
    """
    cdef Condensing job = Condensing()
    cdef Py_ssize_t merge, m = len(Z)
    job.Z = Z = Z[::-1]
    places, levels, heads, anchors, clusters = [np.empty(m, np.int64) for _ in range(5)]
    job.places, job.levels, job.heads, job.anchors = places, levels, heads, anchors
    job.n_large, job.n_staying = np.empty((2, m), np.int64)
    job.is_head, job.gains, job.least = np.empty(m, np.uint8), np.empty(m), least
    job.homes, job.exits, places[0] = np.empty(m + 1, np.int64), np.empty(m + 1), 0
    job.cut(m, 40, team)
    job.each(<Pass>Condensing.link)
    job.peaks = peaks = np.empty(job.n_spans)
    job.each(<Pass>Condensing.level)
    job.unit = peaks.max()
    to_roots(levels, team)
    job.each(<Pass>Condensing.count)
    job.each(<Pass>Condensing.split)
    to_roots(heads, team)
    to_roots(anchors, team)

    tops = marked(job.is_head.base, team)
    tops = tops[np.argsort(places[tops], kind="stable")]
    clusters[tops], above = np.arange(len(tops)), places[tops] >> 1
    parents, births = clusters[heads[above]], Z[above, 2]
    births[0], job.clusters, job.births = INFINITY, clusters, births
    job.deaths, job.stabilities = np.zeros(len(tops)), np.zeros(len(tops))
    job.each(<Pass>Condensing.weigh)
    with nogil:
        for merge in range(m):  # in order, so that the sums repeat
            job.stabilities[job.heads[merge]] += job.gains[merge]
    job.cut(m + 1, 8, team)
    job.each(<Pass>Condensing.place)
    sizes = Z[tops, 3].astype(np.int64)
    return (job.homes.base, job.exits.base, parents, sizes, births, job.deaths.base,
            job.stabilities.base)
