"""The means that fill gaps: of each gap's donors, and of whole columns."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Job, Team, clamp
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # Parts of the rows that are summed apart: at most, their rows at least, and values in all.
    MOST_PARTS = 256
    PART_ROWS = 32
    PARTS_VALUES = 1 << 19


@cython.final
cdef class DonorMeans(Spans):
    cdef Matrix points
    cdef const int64_t[:, ::1] donors
    cdef const int64_t[::1] columns
    cdef const double[:, ::1] weights
    cdef double[::1] fills

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t gap, s
        cdef double weight, total, total_weight
        for gap in range(first, stop):
            total = total_weight = 0
            for s in range(self.donors.shape[1]):
                if self.donors[gap, s] >= 0:
                    weight = 1 if self.weights is None else self.weights[gap, s]
                    total += weight * value(&self.points, self.donors[gap, s], self.columns[gap])
                    total_weight += weight
            self.fills[gap] = total / total_weight
        return 0


def donor_means(cnp.ndarray points, donors, columns, weights, Team team):
    """Return the mean of each of the (g,) `columns` of `points`, over that gap's donors.

    `donors` is (g, k), with -1 for one that is lacking. `weights` is too, or None for equal ones.
    """
    cdef DonorMeans job = DonorMeans()
    job.hold_matrix(&job.points, points)
    job.donors, job.columns, job.weights = donors, columns, weights
    job.fills = fills = np.empty(len(columns))
    job.cut(len(columns), 4 * donors.shape[1], team)
    job.each(<Pass>DonorMeans.write)
    return fills


@cython.final
cdef class ColumnSums(Job):
    cdef Matrix rows
    cdef double[:, :, ::1] sums  # for each part, the counts and then the totals

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix rows = self.rows
        cdef Py_ssize_t i, j, n_parts = self.sums.shape[0], stop = (task + 1) * rows.n // n_parts
        cdef Py_ssize_t first = task * rows.n // n_parts + step * PART_ROWS
        cdef double* counts = &self.sums[task, 0, 0]
        cdef double* totals = &self.sums[task, 1, 0]
        cdef double x
        for i in range(first, min(first + PART_ROWS, stop)):
            for j in range(rows.d):
                x = value(&rows, i, j)
                counts[j] += 1.0 if x == x else 0.0
                totals[j] += x if x == x else 0.0
        return first + PART_ROWS < stop


def present_sums(cnp.ndarray rows, Team team):
    """Return the (d,) numbers and sums of the values that are not NaN, in (n, d) rows."""
    cdef ColumnSums job = ColumnSums()
    job.hold_matrix(&job.rows, rows)
    cdef Py_ssize_t d = job.rows.d
    cdef Py_ssize_t n_parts = clamp(min(job.rows.n // PART_ROWS, PARTS_VALUES // d), 1, MOST_PARTS)
    job.sums = sums = np.zeros((n_parts, 2, d + 8))  # no two parts share a cache line
    team.run(job, n_parts, team.workers(rows.size))
    counts, totals = sums.sum(axis=0)[:, :d]
    return counts.astype(np.int64), totals
