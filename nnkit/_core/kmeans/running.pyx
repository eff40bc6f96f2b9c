"""Running means that absorb a batch of sparse rows, with the bits that dense rows would give."""

import numpy as np

cimport cython
from libc.math cimport ldexp
from libc.stdint cimport int64_t

from nnkit._core.kmeans.sums cimport Divisor, corrected, divisor
from nnkit._core.runtime.team cimport Job, Team, tiles
from nnkit._core.sparse.rows cimport Csr, CsrRows

cdef enum:
    STEP_ROWS = 1024


@cython.final
cdef class Absorption(Job):
    """A task is a cluster. It sums its rows in a worker's scratch, which it leaves as zeros."""

    cdef Csr rows
    cdef const double[::1] row_weights
    cdef const int64_t[::1] order, starts
    cdef const double[:, ::1] before
    cdef double[:, ::1] after
    cdef double[::1] weights
    cdef double[:, :, ::1] sums  # the high and low parts of each column, and then of the weight
    cdef int exponent

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = self.starts[task] + step * STEP_ROWS
        for i in range(first, min(first + STEP_ROWS, self.starts[task + 1])):
            self.add(self.order[i], &self.sums[worker, 0, 0])
        if first + STEP_ROWS < self.starts[task + 1]:
            return True
        self.move(task, &self.sums[worker, 0, 0])
        return False

    cdef void add(self, Py_ssize_t row, double* sums) noexcept nogil:
        cdef double weight = 1 if self.row_weights is None else self.row_weights[row]
        cdef double* total = sums + 2 * self.rows.d
        cdef Py_ssize_t s, j
        tiles.add_row(&weight, 1, False, 1, total, total + 1)
        for s in range(self.rows.offsets[row], self.rows.offsets[row + 1]):
            j = 2 * <Py_ssize_t>self.rows.columns[s]
            tiles.add_row(self.rows.values + s, 1, False, weight, sums + j, sums + j + 1)

    cdef void move(self, Py_ssize_t cluster, double* sums) noexcept nogil:
        cdef Py_ssize_t j, d = self.after.shape[1]
        cdef Divisor by = divisor(sums[2 * self.rows.d], sums[2 * self.rows.d + 1])
        cdef const double* before = &self.before[cluster, 0]
        cdef double* after = &self.after[cluster, 0]
        cdef double high, low, mean, won = ldexp(by.weight, self.exponent)
        self.weights[cluster] += won
        cdef double share = won / self.weights[cluster] if won > 0 else 0
        for j in range(d):
            high, low, mean = sums[2 * j], sums[2 * j + 1], 0
            if high != 0 or low != 0:
                mean = corrected((high + low) / by.weight, high, low, by)
                sums[2 * j] = sums[2 * j + 1] = 0
            after[j] = before[j] + share * (mean - before[j])
        for j in range(2 * d, 2 * self.rows.d + 2):
            sums[j] = 0


def absorb(means, weights, CsrRows rows, row_weights, int exponent, labels, Team team):
    """Return (k, d) `means` and their (k,) `weights` anew, with n more rows that have (n,) `labels`.

    Those weigh `row_weights` times 2 ** `exponent`, or 1 for None. Only d of their columns count.
    """
    cdef Absorption job = Absorption()
    cdef int n_workers = min(team.workers(means.size + 10.0 * len(rows.arrays[1])), len(means))
    job.hold(&job.rows, rows)
    job.rows, job.row_weights, job.exponent = rows.csr, row_weights, exponent
    job.order = np.argsort(labels, kind="stable")
    job.starts = np.append(0, np.cumsum(np.bincount(labels, minlength=len(means))))
    job.before = means
    job.after, job.weights = moved = np.empty_like(means), np.array(weights)
    job.sums = np.zeros((n_workers, rows.csr.d + 8, 2))
    team.run(job, len(means), n_workers)
    return moved
