"""Radius search by brute force."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints
from nnkit._core.metric.distance cimport inner_key
from nnkit._core.metric.stored cimport stored_distances
from nnkit._core.runtime.hits cimport Hits
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Survivor

cnp.import_array()


@cython.final
cdef class BruteWithin(Scan):
    cdef const double[:] radii
    cdef Hits hits

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.radii[block.first + i]

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        cdef const Survivor* survivor
        cdef Py_ssize_t r, s, n, counted
        cdef double inner
        for r in range(block.sweep.n_rows if block.sweep.n_survivors else 0):
            # A point that is surely inside is counted without its distance.
            inner = -INFINITY
            if self.hits.counting and not self.products:
                inner = (sqrt(max(inner_key(&self.metric, self.limit(block, tile + r)), 0.0))
                         * self.frame.unit - block.codes.error[tile + r])
            n = counted = 0
            for s in range(block.sweep.n_survivors):
                survivor = block.sweep.survivors + s
                if survivor.row != r or not self.wanted(block.first + tile + r, survivor.point):
                    continue
                if survivor.estimate + self.codes.error[survivor.point] < inner:
                    counted += 1
                else:
                    block.points[n] = survivor.point
                    n += 1
            if counted:
                self.hits.add_count(block.first + tile + r, counted)
            self.take(block, tile + r, n)

    cdef inline bint wanted(self, int64_t query, int64_t point) noexcept nogil:
        return not self.later_only or point > query

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t s, kept = 0, query = block.first + i
        stored_distances(self.stored, &self.metric, &self.queries, query, block.points, n,
                         block.distances, block.decoded)
        for s in range(n):
            block.distances[kept], block.points[kept] = block.distances[s], block.points[s]
            kept += (block.distances[s] <= self.radii[query]) & self.wanted(query, block.points[s])
        block.n_wasted += n - kept
        if kept:
            self.hits.add(block.worker, query, block.distances, block.points, kept)


def within(ScanPoints table, cnp.ndarray queries, cnp.ndarray allowed,
           const double[:] radii, Hits hits, Team team, bint verbose=False):
    """Give `hits` the points within each query's radius. Neither side may be empty.

    `queries` is (m, d), or None for the points, and `radii` is (m,). `allowed` has a bit for each
    of the n points.
    """
    cdef BruteWithin job = BruteWithin()
    job.radii, job.hits, job.later_only = radii, hits, hits.pairs
    job.bind(table, queries, allowed, True, team)
    job.plan(job.queries.n, 1)
    hits.open(job.n_workers)
    job.label = "search" if verbose else None
    job.run(team)
