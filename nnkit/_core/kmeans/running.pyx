"""Running means that absorb a batch of rows. Sparse rows give the bits that dense ones would."""

import numpy as np

cimport cython
from libc.math cimport ldexp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from nnkit._core.kmeans.sums cimport Divisor, add_entry, divisor, mean_of
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.sparse.rows cimport Csr, CsrRows

from nnkit._core.runtime.grouping import by_label

cdef enum:
    STEP_ROWS = 1024


cdef class Absorption(Job):
    """A task is a cluster."""

    cdef const double[:, ::1] before
    cdef double[:, ::1] after
    cdef double[::1] weights
    cdef int exponent

    def __init__(self, means, weights, int exponent, out):
        self.before, self.after = means, out
        self.weights, self.exponent = np.array(weights), exponent

    cdef double join(self, Py_ssize_t cluster, double weight) noexcept nogil:
        """Add a batch's weight to a cluster's, and return its share. With none, copy the mean."""
        cdef double won = ldexp(weight, self.exponent)
        self.weights[cluster] += won
        if won > 0:
            return won / self.weights[cluster]
        if &self.after[0, 0] != &self.before[0, 0]:
            memcpy(&self.after[cluster, 0], &self.before[cluster, 0], 8 * self.after.shape[1])
        return 0


@cython.final
cdef class TotalsAbsorption(Absorption):
    cdef const double[:, :] totals

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t j, d = (self.totals.shape[1] - 3) // 2
        cdef const double* sums = &self.totals[task, 0]
        cdef const double* before = &self.before[task, 0]
        cdef double* after = &self.after[task, 0]
        cdef Divisor by = divisor(sums[2 * d], sums[2 * d + 1])
        cdef double share = self.join(task, by.weight)
        for j in range(self.after.shape[1] if by.weight > 0 else 0):
            after[j] = before[j] + share * (mean_of(sums[j], sums[d + j], by) - before[j])
        return False


def absorb_totals(means, weights, totals, int exponent, out, Team team):
    """Do as `absorb` does, given the rows' `Means.totals`."""
    cdef TotalsAbsorption job = TotalsAbsorption(means, weights, exponent, out)
    job.totals = totals
    team.run(job, len(means), team.workers(2.0 * means.size))
    return job.weights.base


@cython.final
cdef class SparseAbsorption(Absorption):
    """A cluster's rows are summed in a worker's scratch, which is left as zeros."""

    cdef Csr rows
    cdef const double[::1] row_weights
    cdef const int64_t[::1] order, starts
    cdef double[:, :, ::1] sums  # high part, low part and count: of each column, and of the weight
    cdef int32_t[:, ::1] touched  # how many columns have an entry (at first -1), and then those
    cdef double[:, ::1] moved  # their new means

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = self.starts[task] + step * STEP_ROWS
        if self.touched[worker, 0] < 0:
            memset(&self.sums[worker, 0, 0], 0, self.sums.strides[0])
            self.touched[worker, 0] = 0
        for i in range(first, min(first + STEP_ROWS, self.starts[task + 1])):
            self.add(self.order[i], &self.sums[worker, 0, 0], &self.touched[worker, 0])
        if first + STEP_ROWS < self.starts[task + 1]:
            return True
        self.move(task, &self.sums[worker, 0, 0], &self.touched[worker, 0], &self.moved[worker, 0])
        return False

    cdef void add(self, Py_ssize_t row, double* sums, int32_t* touched) noexcept nogil:
        cdef double weight = 1 if self.row_weights is None else self.row_weights[row]
        cdef double* total = sums + 3 * self.rows.d
        cdef Py_ssize_t s, j, n = touched[0]
        add_entry(&weight, 1, total, total + 1)
        for s in range(self.rows.offsets[row], self.rows.offsets[row + 1]):
            j = self.rows.columns[s]
            if j < self.after.shape[1]:
                total, touched[n + 1] = sums + 3 * j, j
                n += total[2] == 0
                total[2] += 1
                add_entry(self.rows.values + s, weight, total, total + 1)
        touched[0] = n

    cdef void move(self, Py_ssize_t cluster, double* sums, int32_t* touched,
                   double* moved) noexcept nogil:
        cdef double* total = sums + 3 * self.rows.d
        cdef Divisor by = divisor(total[0], total[1])
        cdef const double* before = &self.before[cluster, 0]
        cdef double* after = &self.after[cluster, 0]
        cdef double share = self.join(cluster, by.weight)
        cdef Py_ssize_t i, j
        total[0] = total[1] = 0
        for i in range(touched[0]):
            j = touched[i + 1]
            total, moved[i] = sums + 3 * j, before[j]
            if by.weight > 0:
                moved[i] += share * (mean_of(total[0], total[1], by) - before[j])
            total[0] = total[1] = total[2] = 0
        for j in range(self.after.shape[1] if by.weight > 0 else 0):
            after[j] = before[j] + share * (0 - before[j])
        for i in range(touched[0]):
            after[touched[i + 1]] = moved[i]
        touched[0] = 0


def absorb(means, weights, CsrRows rows, row_weights, int exponent, labels, out, Team team):
    """Let n rows with (n,) `labels` join (k, d) `means`, and return the new (k,) `weights`.

    The new means go in `out`, which may be `means`. The rows weigh their (n,) `row_weights`, or 1
    for None, times 2 ** `exponent`. Only their first d columns count.
    """
    cdef SparseAbsorption job = SparseAbsorption(means, weights, exponent, out)
    cdef int n_workers = min(team.workers(means.size + 10.0 * len(rows.arrays[1])), len(means))
    job.hold(&job.rows, rows)
    job.rows, job.row_weights = rows.csr, row_weights
    job.order, job.starts = by_label(labels, len(means), team)
    job.sums = np.empty((n_workers, rows.csr.d + 8, 3))
    job.touched = np.empty((n_workers, rows.csr.d + 16), np.int32)
    job.touched[:, 0] = -1
    job.moved = np.empty((n_workers, rows.csr.d))
    team.run(job, len(means), n_workers)
    return job.weights.base
