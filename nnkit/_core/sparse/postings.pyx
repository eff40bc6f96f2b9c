"""Sparse points by column: each column lists the points that use it.

New points get lists of their own, in a segment, which absorbs the segments before it that are not
over twice its size (Bentley and Saxe 1980). So there are few, and a point moves only log n times.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport Distance
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport NO_SUMMAND
from nnkit._core.sparse.rows cimport CsrRows

cnp.import_array()

cdef enum:
    # A wider table lists only the columns that it uses, and must search for each.
    COLUMNS_PER_VALUE = 4


cdef class Segment(Arena):
    """The lists of the rows from `first` on."""

    def __init__(self, CsrRows rows, Py_ssize_t first):
        cdef const int64_t* offsets = rows.csr.offsets
        cdef Py_ssize_t i, s, at, start = offsets[first], n_lists = rows.csr.d
        columns = rows.arrays[1][start:offsets[rows.csr.n]]
        if n_lists > COLUMNS_PER_VALUE * len(columns):  # a short segment, or hashed words
            used, columns = np.unique(columns, return_inverse=True)
            self.lists.n_used = n_lists = len(used)
            self.hold_array(&self.lists.used, used)
        starts = np.zeros(n_lists + 1, np.int64)
        np.cumsum(np.bincount(columns, minlength=n_lists), out=starts[1:])
        cdef const int32_t[::1] slots = columns.astype(np.int32, copy=False)
        cdef int64_t[::1] ends = starts.copy()
        cdef int32_t[::1] points = np.empty(len(columns), np.int32)
        cdef double[::1] values = np.empty(len(columns))
        with nogil:
            for i in range(first, rows.csr.n):
                for s in range(offsets[i], offsets[i + 1]):
                    at = ends[slots[s - start]]
                    points[at], values[at], ends[slots[s - start]] = i, rows.csr.values[s], at + 1
        self.hold_array(&self.lists.points.offsets, starts)
        self.hold_array(&self.lists.points.columns, points.base)
        self.hold_array(&self.lists.points.values, values.base)
        self.lists.first, self.lists.stop = first, rows.csr.n


cdef class Postings(Arena):
    """Embedded (n, d) CSR points, by row and by column. They never change."""

    def __init__(self, points, Distance distance):
        if distance.metric.summand == NO_SUMMAND:
            raise SystemError("This formula has no kernel for sparse rows.")
        rows = CsrRows(points, distance.metric.summand)
        self.adopt(rows, distance, [Segment(rows, 0)])

    cdef int adopt(self, CsrRows rows, Distance distance, list segments) except -1:
        self.rows, self.distance, self.metric, self.segments = (
            rows, distance, distance.metric, segments
        )
        self.lists = <Lists*>self.allocate(len(segments) * sizeof(Lists))
        for i, segment in enumerate(segments):
            self.lists[i] = (<Segment>segment).lists
        return 0

    def followed_by(self, points):
        """Return these points and then some more. Only the latest such result may be used."""
        cdef CsrRows rows = self.rows.followed_by(CsrRows(points, self.metric.summand))
        cdef Py_ssize_t kept = len(self.segments), first = self.rows.csr.n
        while kept and first - self.lists[kept - 1].first <= 2 * (rows.csr.n - first):
            kept -= 1
            first = self.lists[kept].first
        cdef Postings longer = Postings.__new__(Postings)
        longer.adopt(rows, self.distance, [*self.segments[:kept], Segment(rows, first)])
        return longer
