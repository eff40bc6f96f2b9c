"""Sparse points by column: each column lists the points that use it.

New points get lists of their own, in a segment, which absorbs the segments before it that are not
over twice its size (Bentley and Saxe 1980). So there are few, and a point moves only log n times.

The first few scans read the rows instead, so that one small search does not pay for the lists.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport Distance
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, clamp
from nnkit._core.runtime.tiles cimport NO_SUMMAND, SparseRows
from nnkit._core.sparse.rows cimport CsrRows

cnp.import_array()

cdef enum:
    # A wider table lists only the columns that it uses, and must search for each.
    COLUMNS_PER_VALUE = 4
    # Making the lists costs as much as this many scans of the rows.
    UNLISTED_SCANS = 6
    # Rows are sorted in blocks, each with a count for every list. A block has this many entries for
    # each of its counts.
    MOST_BLOCKS = 64
    ENTRIES_PER_COUNT = 8
    STEP_ROWS = 4096


@cython.final
cdef class Transposing(Job):
    """A counting sort of entries by list. A task is a block of rows, which it counts or places."""

    cdef CsrRows rows
    cdef const int32_t[::1] slots  # each entry's list
    cdef int64_t[:, ::1] ends  # of each block's part of each list
    cdef int32_t[::1] points
    cdef double[::1] values
    cdef Py_ssize_t first, block_rows
    cdef bint is_placing

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef const int64_t* offsets = self.rows.csr.offsets
        cdef const double* values = self.rows.csr.values
        cdef int64_t* ends = &self.ends[task, 0]
        cdef Py_ssize_t i, s, at, start = offsets[self.first]
        cdef Py_ssize_t bottom = min(self.first + (task + 1) * self.block_rows, self.rows.csr.n)
        cdef Py_ssize_t top = min(self.first + task * self.block_rows + step * STEP_ROWS, bottom)
        cdef Py_ssize_t stop = min(top + STEP_ROWS, bottom)
        if not self.is_placing:
            for s in range(offsets[top] - start, offsets[stop] - start):
                ends[self.slots[s]] += 1
            return stop < bottom
        for i in range(top, stop):
            for s in range(offsets[i], offsets[i + 1]):
                at = ends[self.slots[s - start]]
                self.points[at], self.values[at], ends[self.slots[s - start]] = i, values[s], at + 1
        return stop < bottom


cdef class Segment(Arena):
    """The lists of the rows from `first` on."""

    def __init__(self, CsrRows rows, Py_ssize_t first, Team team=Team(1)):
        cdef Py_ssize_t n_lists = rows.csr.d
        columns = rows.arrays[1][rows.csr.offsets[first]:rows.csr.offsets[rows.csr.n]]
        if n_lists > COLUMNS_PER_VALUE * len(columns):  # a short segment, or hashed words
            used, columns = np.unique(columns, return_inverse=True)
            self.lists.n_used = n_lists = len(used)
            self.hold_array(&self.lists.used, used)
        cdef Transposing job = Transposing()
        cdef int n_workers = team.workers(2.0 * len(columns))
        cdef Py_ssize_t n_blocks = clamp(len(columns) // (ENTRIES_PER_COUNT * n_lists + 1), 1,
                                         MOST_BLOCKS)
        job.rows, job.first, job.block_rows = rows, first, ceil_div(rows.csr.n - first, n_blocks)
        job.slots = columns.astype(np.int32, copy=False)
        job.ends = ends = np.zeros((n_blocks, n_lists + 1), np.int64)
        team.run(job, n_blocks, n_workers)
        lengths = ends.sum(axis=0)
        starts = before = np.cumsum(lengths) - lengths
        for counts in ends:
            counts[:], before = before, before + counts
        job.points, job.values = np.empty(len(columns), np.int32), np.empty(len(columns))
        job.is_placing = True
        team.run(job, n_blocks, n_workers)
        self.hold_array(&self.lists.points.offsets, starts)
        self.hold_array(&self.lists.points.columns, job.points.base)
        self.hold_array(&self.lists.points.values, job.values.base)
        self.lists.first, self.lists.stop = first, rows.csr.n


cdef class Postings(Arena):
    """Embedded (n, d) CSR points, by row and by column. They never change."""

    def __init__(self, points, Distance distance, Team team=Team(1)):
        if distance.metric.summand == NO_SUMMAND:
            raise SystemError("This formula has no kernel for sparse rows.")
        self.adopt(CsrRows(points, distance.metric.summand, team), distance, [])

    cdef int adopt(self, CsrRows rows, Distance distance, list segments) except -1:
        cdef Lists* lists = <Lists*>self.allocate(max(len(segments), 1) * sizeof(Lists))
        lists[0] = Lists(SparseRows(NULL, NULL, NULL), NULL, 0, 0, rows.csr.n)
        for i, segment in enumerate(segments):
            lists[i] = (<Segment>segment).lists
        self.rows, self.distance, self.metric = rows, distance, distance.metric
        self.segments, self.lists = segments, lists
        return 0

    cdef const Lists* lists_for(self, Py_ssize_t n_scans, Team team) except NULL:
        """Return the lists for this many more scans, which last as long as the postings do."""
        cdef Segment segment
        with cython.critical_section(self):  # which, like the GIL, is given up while a job runs
            if not self.segments:
                self.n_scans += n_scans
                # A scan of the rows needs a slot for every column.
                if self.n_scans > UNLISTED_SCANS or self.rows.csr.d > len(self.rows.arrays[1]):
                    segment = Segment(self.rows, 0, team)
                    if not self.segments:  # unless another thread was faster
                        self.segments, self.lists = [segment], &segment.lists
            return self.lists

    def followed_by(self, points):
        """Return these points and then some more. Only the latest such result may be used."""
        cdef CsrRows rows = self.rows.followed_by(CsrRows(points, self.metric.summand))
        cdef Py_ssize_t kept = len(self.segments), first = self.rows.csr.n
        cdef Postings longer = Postings.__new__(Postings)
        longer.n_scans = self.n_scans
        if not kept:
            longer.adopt(rows, self.distance, [])
            return longer
        while kept and first - self.lists[kept - 1].first <= 2 * (rows.csr.n - first):
            kept -= 1
            first = self.lists[kept].first
        longer.adopt(rows, self.distance, [*self.segments[:kept], Segment(rows, first)])
        return longer
