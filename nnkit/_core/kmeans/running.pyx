"""Running means that absorb a batch of sparse rows, with the bits that dense rows would give."""

import numpy as np

cimport cython
from libc.math cimport ldexp
from libc.stdint cimport int32_t, int64_t

from nnkit._core.kmeans.sums cimport Divisor, add_entry, divisor, mean_of
from nnkit._core.runtime.team cimport Job, Team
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
    cdef double[:, :, ::1] sums  # high part, low part and count: of each column, and of the weight
    cdef int32_t[:, ::1] touched  # how many columns have an entry, and then those
    cdef double[:, ::1] moved  # their new means
    cdef int exponent

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = self.starts[task] + step * STEP_ROWS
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
        cdef double mean, won = ldexp(by.weight, self.exponent)
        cdef Py_ssize_t i, j
        self.weights[cluster] += won
        cdef double share = won / self.weights[cluster] if won > 0 else 0
        total[0] = total[1] = 0
        for i in range(touched[0]):
            j = touched[i + 1]
            total, mean = sums + 3 * j, 0
            if won > 0:
                mean = mean_of(total[0], total[1], by)
            moved[i] = before[j] + share * (mean - before[j])
            total[0] = total[1] = total[2] = 0
        for j in range(self.after.shape[1] if won > 0 or after != before else 0):
            after[j] = before[j] + share * (0 - before[j])
        for i in range(touched[0]):
            after[touched[i + 1]] = moved[i]
        touched[0] = 0


def absorb(means, weights, CsrRows rows, row_weights, int exponent, labels, out, Team team):
    """Let n rows with (n,) `labels` join (k, d) `means`, and return the new (k,) `weights`.

    The new means go in `out`, which may be `means`. The rows weigh their (n,) `row_weights`, or 1
    for None, times 2 ** `exponent`. Only their first d columns count.
    """
    cdef Absorption job = Absorption()
    cdef int n_workers = min(team.workers(means.size + 10.0 * len(rows.arrays[1])), len(means))
    job.hold(&job.rows, rows)
    job.rows, job.row_weights, job.exponent = rows.csr, row_weights, exponent
    job.order = np.argsort(labels, kind="stable")
    job.starts = np.append(0, np.cumsum(np.bincount(labels, minlength=len(means))))
    job.before, job.after = means, out
    job.weights = weights = np.array(weights)
    job.sums = np.zeros((n_workers, rows.csr.d + 8, 3))
    job.touched = np.zeros((n_workers, rows.csr.d + 16), np.int32)
    job.moved = np.empty((n_workers, rows.csr.d))
    team.run(job, len(means), n_workers)
    return weights
