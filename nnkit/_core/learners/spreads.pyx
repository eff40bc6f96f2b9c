"""The spread of labelled rows about their classes' means, and of those about the overall mean."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up
from nnkit._core.runtime.tiles cimport Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows, SparseRow, row_of

cdef enum:
    STEP_ROWS = 256
    TASK_COLUMNS = 512
    # Finding a sparse row's entries in a run of columns costs about as much as adding this many.
    SEARCH_ENTRIES = 8


cdef inline void add_squares(const cython.floating* row, const double* mean, Py_ssize_t d,
                             double* squares) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        squares[j] += (row[j] - mean[j]) * (row[j] - mean[j])


@cython.final
cdef class ClassSquares(Job):
    """A task is a run of columns, in a slab of dense rows or in all the sparse ones."""

    cdef Matrix data
    cdef Csr sparse
    cdef const int64_t[::1] codes, counts
    cdef const double[:, ::1] means
    cdef double[:, ::1] squares  # of each slab
    cdef int32_t[:, ::1] n_stored  # of each class and column
    cdef Py_ssize_t slab_rows, width, n_runs

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, slab = task // self.n_runs, left = task % self.n_runs * self.width
        cdef Py_ssize_t width = min(self.width, self.means.shape[1] - left)
        cdef Py_ssize_t first = slab * self.slab_rows + step * STEP_ROWS
        cdef Py_ssize_t stop = min((slab + 1) * self.slab_rows, self.codes.shape[0])
        cdef double* squares = &self.squares[slab, left]
        cdef const double* mean
        for i in range(first, min(first + STEP_ROWS, stop)):
            mean = &self.means[self.codes[i], left]
            if self.data.data == NULL:
                self.add_entries(i, left, left + width)
            elif self.data.single:
                add_squares(<const float*>address(&self.data, i, left), mean, width, squares)
            else:
                add_squares(<const double*>address(&self.data, i, left), mean, width, squares)
        if first + STEP_ROWS < stop:
            return True
        if self.data.data == NULL:
            self.add_zeros(left, left + width)
        return False

    cdef void add_entries(self, Py_ssize_t i, Py_ssize_t left, Py_ssize_t right) noexcept nogil:
        cdef SparseRow row = row_of(&self.sparse, i)
        cdef Py_ssize_t j, s = count_below(row.columns, row.n, <int32_t>left), c = self.codes[i]
        cdef double gap
        while s < row.n and row.columns[s] < right:
            j = row.columns[s]
            gap = row.values[s] - self.means[c, j]
            self.squares[0, j] += gap * gap
            self.n_stored[c, j] += 1
            s += 1

    cdef void add_zeros(self, Py_ssize_t left, Py_ssize_t right) noexcept nogil:
        cdef Py_ssize_t c, j
        cdef double count
        cdef double* squares = &self.squares[0, 0]
        for c in range(self.means.shape[0]):
            count = self.counts[c]
            for j in range(left, right):
                squares[j] += (count - self.n_stored[c, j]) * self.means[c, j] * self.means[c, j]


def class_squares(points, codes, counts, means, Team team):
    """Return each column's sum of squares about the (k, d) `means` that (n,) `codes` name.

    The (n, d) `points` are C-contiguous or `CsrRows`, and the classes have (k,) `counts`.
    """
    cdef ClassSquares job = ClassSquares()
    cdef Py_ssize_t n = len(codes), d = means.shape[1], n_entries, work = n * d
    job.codes, job.counts, job.means = codes, counts, means
    if isinstance(points, CsrRows):
        job.hold(&job.sparse, points)
        job.sparse, job.n_stored = (<CsrRows>points).csr, np.zeros(means.shape, np.int32)
        n_entries = job.sparse.offsets[n]
        work = SEARCH_ENTRIES * n_entries + means.size
        job.slab_rows = n
        job.width = round_up(ceil_div(d, clamp(work // (n * SEARCH_ENTRIES ** 2), 1, MANY_TASKS)),
                             16)
    else:
        job.hold_matrix(&job.data, points)
        job.slab_rows, job.width = max(STEP_ROWS, ceil_div(n, MANY_TASKS)), TASK_COLUMNS
    job.n_runs = ceil_div(d, job.width)
    job.squares = squares = np.zeros((ceil_div(n, job.slab_rows), round_up(d, 16)))
    team.run(job, len(squares) * job.n_runs, team.workers(0.5 * work))
    return squares[:, :d].sum(axis=0)


@cython.final
cdef class Shrinkage(Spans):
    cdef const double[:, ::1] centroids
    cdef const double[::1] overall, class_errors, column_errors
    cdef double[:, ::1] deviations, shrunk
    cdef double threshold

    cdef Py_ssize_t shrink(self, Py_ssize_t first, Py_ssize_t stop,
                           Py_ssize_t before) noexcept nogil:
        cdef Py_ssize_t c, j, d = self.centroids.shape[1]
        cdef double error, deviation, pull
        for c in range(first // d, ceil_div(stop, d)):
            for j in range(max(first - c * d, 0), min(stop - c * d, d)):
                error = self.class_errors[c] * self.column_errors[j]
                deviation = (self.centroids[c, j] - self.overall[j]) / error if error > 0 else 0
                if self.shrunk is not None:
                    pull = max(min(deviation, self.threshold), -self.threshold)
                    deviation -= pull
                    self.shrunk[c, j] = (self.overall[j] if error > 0 and deviation == 0
                                         else self.centroids[c, j] - error * pull)
                self.deviations[c, j] = deviation
        return 0


def shrink(centroids, overall, class_errors, column_errors, threshold, Team team):
    """Move (k, d) centroids towards the (d,) `overall` mean by any `threshold` of standard errors.

    Return them, and the standard errors by which they still deviate. Each of those is the product
    of one of the (k,) `class_errors` and one of the (d,) `column_errors`.
    """
    cdef Shrinkage job = Shrinkage()
    shrunk = None if threshold is None else np.empty(centroids.shape)
    job.centroids, job.overall = centroids, overall
    job.class_errors, job.column_errors = class_errors, column_errors
    job.deviations, job.shrunk, job.threshold = np.empty(centroids.shape), shrunk, threshold or 0
    job.cut(centroids.size, 2, team)
    job.each(<Pass>Shrinkage.shrink)
    return centroids if shrunk is None else shrunk, job.deviations.base
