"""What each query's neighbours say about its class or its value.

Query i owns the entries from `offsets[i]` to `offsets[i + 1]`, nearest first. Sums run in that
order, so that nothing depends on how the classes are numbered.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Job, Team, ceil_div


cdef class Poll(Job):
    cdef const int64_t[::1] offsets, rows
    cdef const double[::1] weights  # None for equal ones
    cdef Py_ssize_t task_queries
    cdef int n_workers

    def __init__(self, offsets, rows, weights, Team team):
        self.offsets, self.rows, self.weights = offsets, rows, weights
        self.task_queries = ceil_div(1 << 15, len(rows) // len(offsets) + 1)
        self.n_workers = team.workers(3.0 * len(rows))

    cdef int run(self, Team team) except -1:
        return team.run(self, ceil_div(len(self.offsets) - 1, self.task_queries), self.n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t query, first = task * self.task_queries
        for query in range(first, min(first + self.task_queries, self.offsets.shape[0] - 1)):
            self.answer(worker, query, self.offsets[query], self.offsets[query + 1])
        return False

    cdef void answer(self, int worker, Py_ssize_t query, Py_ssize_t first,
                     Py_ssize_t stop) noexcept nogil:
        pass


cdef class Vote(Poll):
    cdef const int64_t[::1] classes
    cdef int64_t[::1] winners
    cdef double[:, ::1] tallies, shares

    cdef void answer(self, int worker, Py_ssize_t query, Py_ssize_t first,
                     Py_ssize_t stop) noexcept nogil:
        cdef double* tally = &self.tallies[worker, 0]
        cdef double weight, total = 0, most = 0, runner_up = 0
        cdef Py_ssize_t i, c, winner = -1
        for i in range(first, stop):
            weight = 1 if self.weights is None else self.weights[i]
            tally[self.classes[self.rows[i]]] += weight
            total += weight
        for i in range(first, stop):
            c = self.classes[self.rows[i]]
            if tally[c] > most:
                winner, most, runner_up = c, tally[c], most
            else:
                runner_up = max(runner_up, tally[c])
            if self.shares is not None and tally[c] > 0:
                self.shares[query, c] = tally[c] / total
            tally[c] = 0
        self.winners[query] = winner
        if self.shares is not None and winner >= 0 and most / total == runner_up / total:
            self.shares[query, winner] = nextafter(most / total, INFINITY)


def vote(offsets, rows, weights, classes, Py_ssize_t n_classes, shares, Team team):
    """Return each query's winning class, or -1 if it has no votes, and fill `shares` if given.

    `offsets` is (m + 1,), `rows` and any `weights` are (offsets[m],), and `classes` is (n,). The
    result is (m,), and `shares` is (m, n_classes) and starts as zeros.

    A tie goes to the class with the nearest member, whose share is then raised by its last bit.
    """
    cdef Vote job = Vote(offsets, rows, weights, team)
    job.classes, job.shares = classes, shares
    job.winners = winners = np.empty(len(offsets) - 1, dtype=np.int64)
    job.tallies = np.zeros((job.n_workers, n_classes + 16))
    job.run(team)
    return winners


cdef class Average(Poll):
    cdef const double[:, ::1] targets
    cdef double[:, ::1] means

    cdef void answer(self, int worker, Py_ssize_t query, Py_ssize_t first,
                     Py_ssize_t stop) noexcept nogil:
        cdef double weight, total = 0
        cdef Py_ssize_t i, j
        for i in range(first, stop):
            weight = 1 if self.weights is None else self.weights[i]
            total += weight
            for j in range(self.targets.shape[1]):
                self.means[query, j] += weight * self.targets[self.rows[i], j]
        for j in range(self.targets.shape[1]):
            self.means[query, j] = self.means[query, j] / total if total > 0 else NAN


def average(offsets, rows, weights, targets, Team team):
    """Return each query's weighted mean of the rows of `targets`, or NaN if it has no votes.

    `offsets` is (m + 1,), and `rows` and any `weights` are (offsets[m],). `targets` is
    (n, n_targets) and the result is (m, n_targets).
    """
    cdef Average job = Average(offsets, rows, weights, team)
    job.targets = targets
    job.means = means = np.zeros((len(offsets) - 1, targets.shape[1]))
    job.run(team)
    return means
