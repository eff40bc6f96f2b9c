"""Mean distances from sparse points to clusters, summed as the scan goes."""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.metric.distance cimport ROOT
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport TERM_LANES, Finish
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.scan cimport FullScan, QueryGroup

# The relative error of a key that is not evaluated again.
cdef double TOLERANCE = 1e-11


@cython.final
cdef class SparseMeanDistances(FullScan):
    cdef const int64_t[::1] starts, labels
    cdef double[::1] own, other
    cdef double[:, ::1] sums  # for each worker, over the part of a cluster that it has passed

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        cdef Finish root = Finish(False, True, 0, INFINITY)
        cdef double[TERM_LANES] sums
        cdef Py_ssize_t s, lane, cluster, stop, point = 0
        self.finish_keys(group, first, n, n_found)
        if self.metric.report == ROOT:
            tiles.store_distances(&root, group.keys, n * TERM_LANES, group.keys)
        while point < n:
            cluster = self.labels[first + point]
            stop = min(self.starts[cluster + 1] - first, n)
            for lane in range(TERM_LANES):
                sums[lane] = 0 if first + point == self.starts[cluster] else (
                    self.sums[group.worker, lane]
                )
            for s in range(point, stop):
                for lane in range(TERM_LANES):
                    sums[lane] += group.keys[s * TERM_LANES + lane]
            for lane in range(TERM_LANES):
                self.sums[group.worker, lane] = sums[lane]
            if first + stop == self.starts[cluster + 1]:
                self.close(group, cluster)
            point = stop

    cdef void close(self, QueryGroup* group, Py_ssize_t cluster) noexcept nogil:
        cdef Py_ssize_t lane, row, size = self.starts[cluster + 1] - self.starts[cluster]
        cdef double total
        for lane in range(group.n_queries):
            row, total = group.queries[lane], self.sums[group.worker, lane]
            if cluster == self.labels[row]:
                self.own[row] = total / max(size - 1, 1)
            else:
                self.other[row] = min(self.other[row], total / size)


def mean_distances(Postings postings, labels, starts, Team team, bint verbose=False):
    """Return the (n,) mean distances to the rest of each point's cluster, and to the nearest other.

    Both are times a constant of the metric. Points are sorted by their (n,) `labels`, and cluster c
    begins at `starts[c]`, of (k + 1,).
    """
    cdef SparseMeanDistances job = SparseMeanDistances()
    job.bind(postings, None, team)
    job.trust_within(TOLERANCE, 0)
    job.labels, job.starts, job.sums = labels, starts, np.empty((job.n_workers, TERM_LANES))
    job.own = own = np.zeros(len(labels))
    job.other = other = np.full(len(labels), INFINITY)
    job.label = "silhouette" if verbose else None
    job.run(team)
    return own, other
