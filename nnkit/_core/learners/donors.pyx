"""For each gap in some rows, the nearest rows that have a value in its column.

One scan serves all of a row's gaps. It reaches as far as the gap whose donors are furthest.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, isnan
from libc.stdint cimport INT64_MAX, int64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints
from nnkit._core.metric.distance cimport canonical_distances
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.order cimport precedes, sift_down, sort_hits
from nnkit._core.runtime.team cimport Team

cnp.import_array()


@cython.final
cdef class Donors(Scan):
    """Each gap has a heap, in its row of the output."""

    cdef const int64_t[::1] offsets, columns, sizes
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] ids
    cdef double[::1] limits  # of each query

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t gap, s
        for gap in range(self.offsets[block.first], self.offsets[block.first + block.n]):
            for s in range(self.sizes[gap]):  # stand-ins, which any finite distance precedes
                self.distances[gap, s], self.ids[gap, s] = DBL_MAX, INT64_MAX - s

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.limits[block.first + i]

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t gap, s, query = block.first + i
        cdef double* distances
        cdef int64_t* ids
        cdef double limit = 0
        canonical_distances(&self.metric, &self.queries, query, &self.data, block.points, n,
                            block.distances)
        for gap in range(self.offsets[query], self.offsets[query + 1]):
            distances, ids = &self.distances[gap, 0], &self.ids[gap, 0]
            for s in range(n):
                if (precedes(block.distances[s], block.points[s], distances[0], ids[0])
                        and not isnan(value(&self.data, block.points[s], self.columns[gap]))):
                    sift_down(distances, ids, self.sizes[gap], 0, block.distances[s],
                              block.points[s])
            limit = max(limit, distances[0])
        self.limits[query] = limit

    cdef void end(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t gap, s
        for gap in range(self.offsets[block.first], self.offsets[block.first + block.n]):
            sort_hits(&self.distances[gap, 0], &self.ids[gap, 0], self.sizes[gap])
            for s in range(self.ids.shape[1]):
                if s >= self.sizes[gap] or self.ids[gap, s] >= self.data.n:
                    self.distances[gap, s], self.ids[gap, s] = INFINITY, -1


def nearest_donors(ScanPoints table, cnp.ndarray allowed, cnp.ndarray queries, offsets, columns,
                   sizes, cnp.ndarray distances, cnp.ndarray ids, Team team):
    """Fill the (g, k) outputs with the donors of g gaps, nearest first, and then (inf, -1).

    `queries` is (m, d), with m > 0, and query i has the gaps from `offsets[i]` to the next. A gap
    has an entry in `columns`, and one in `sizes`: the donors that it wants, from 1 to k. `allowed`
    has a bit for each of the n points.
    """
    cdef Donors job = Donors()
    job.offsets, job.columns, job.sizes = offsets, columns, sizes
    job.distances, job.ids, job.limits = distances, ids, np.full(len(queries), DBL_MAX)
    job.bind(table, queries, allowed, False, team)
    job.plan(job.queries.n, job.data.n)
    job.run(team)
