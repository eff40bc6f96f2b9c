"""Reading a flat clustering from HDBSCAN's tree of clusters, in which parents come first."""

from math import fsum

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from nnkit._core.runtime.spans cimport Pass, Spans, lower_to
from nnkit._core.runtime.team cimport Team


def most_stable(const int64_t[::1] parents, const double[::1] stabilities, eligible):
    """Mark the `eligible` clusters that are as stable as the best choice of their descendants.

    Each array is (n_clusters,).
    """
    cdef uint8_t[::1] marks = eligible.astype(np.uint8)
    cdef const int64_t[::1] n_children = np.bincount(parents[1:], minlength=len(parents))
    cdef double[::1] below = np.zeros(len(parents))
    cdef dict terms = {}  # of the sums of three or more, which would depend on their order
    cdef Py_ssize_t cluster
    cdef double best
    for cluster in range(len(parents) - 1, -1, -1):
        best = fsum(terms.pop(cluster)) if n_children[cluster] > 2 else below[cluster]
        marks[cluster] &= stabilities[cluster] >= best
        best = stabilities[cluster] if marks[cluster] else best
        below[parents[cluster]] += best
        if n_children[parents[cluster]] > 2:
            terms.setdefault(parents[cluster], []).append(best)
    return marks.base.view(np.bool)


def highest_marked(const int64_t[::1] parents, marked, passing):
    """Return each cluster's highest marked ancestor, counting itself, or -1 if it has none.

    A cluster that is `passing` first passes any mark to its parent. Each array is (n_clusters,).
    """
    cdef uint8_t[::1] marks = marked.astype(np.uint8), passes = passing.view(np.uint8)
    cdef int64_t[::1] owners = np.full(len(parents), -1, np.int64)
    cdef Py_ssize_t cluster
    for cluster in range(len(parents) - 1, 0, -1):
        marks[parents[cluster]] |= marks[cluster] & passes[cluster]
    for cluster in range(len(parents)):
        owners[cluster] = owners[parents[cluster]]
        if owners[cluster] < 0 and marks[cluster]:
            owners[cluster] = cluster
    return owners.base


def least_below(const int64_t[::1] parents, values):
    """Return the least of the (n_clusters,) `values` in each cluster's subtree."""
    cdef double[::1] least = np.array(values)
    cdef Py_ssize_t cluster
    for cluster in range(len(parents) - 1, 0, -1):
        least[parents[cluster]] = min(least[parents[cluster]], least[cluster])
    return least.base


@cython.final
cdef class PointsInClusters(Spans):
    """Passes over points, each of which is in one of the `homes` down to one of the `heights`."""

    cdef const int64_t[::1] homes, owners
    cdef const double[::1] heights
    cdef int64_t[::1] names, lowest
    cdef const double[::1] levels  # of each cluster
    cdef double[::1] shares

    def __init__(self, homes, heights, Team team):
        self.homes, self.heights = homes, heights
        self.cut(len(homes), 4, team)

    cdef Py_ssize_t lower(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, bits  # positive floats have the order of their bits
        for i in range(first, stop):
            if self.heights[i] > 0:
                memcpy(&bits, &self.heights[i], sizeof(double))
                lower_to(&self.lowest[self.homes[i]], bits)
        return 0

    cdef Py_ssize_t name(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, owner
        for i in range(first, stop):
            owner = self.owners[self.homes[i]]
            self.names[i] = owner | -<int64_t>(self.heights[i] > self.levels[max(owner, 0)])
        return 0

    cdef Py_ssize_t share(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        cdef double peak, height
        for i in range(first, stop):
            peak, height = self.levels[self.homes[i]] if self.homes[i] >= 0 else 0, self.heights[i]
            self.shares[i] = (peak / height if height > peak
                              else (height < INFINITY) & (self.homes[i] >= 0))
        return 0


def least_heights(parents, births, homes, exits, Team team):
    """Return the least height above 0 at which each cluster loses a point or splits.

    `parents` and `births` are (n_clusters,), and `homes` and `exits` are (n,).
    """
    cdef PointsInClusters job = PointsInClusters(homes, exits, team)
    lowest = np.full(len(parents), INFINITY)
    lowest[parents[1:]] = births[1:]
    job.lowest = lowest.view(np.int64)
    job.each(<Pass>PointsInClusters.lower)
    return lowest


def owning_clusters(owners, limits, homes, exits, Team team):
    """Return the owner of each point's home, or -1 if it has none or leaves above its limit.

    `owners` and `limits` are (n_clusters,), and `homes`, `exits` and the result are (n,).
    """
    cdef PointsInClusters job = PointsInClusters(homes, exits, team)
    job.owners, job.levels, job.names = owners, limits, np.empty(len(homes), np.int64)
    job.each(<Pass>PointsInClusters.name)
    return job.names.base


def shares_of_peak(peaks, clusters, heights, Team team):
    """Return the densities at (m,) `heights` over those at their `clusters`' peaks, up to 1.

    `peaks` has a height for each cluster. The cluster -1 gives 0.
    """
    cdef PointsInClusters job = PointsInClusters(clusters, heights, team)
    job.levels, job.shares = peaks, np.empty(len(clusters))
    job.each(<Pass>PointsInClusters.share)
    return job.shares.base
