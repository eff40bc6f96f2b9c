"""The centres of labelled points, and each point's distance to its own.

Sums change only for the points that move. They have twice float64's precision, so a mean does
not remember what has passed through its cluster, and a pile's mean is the pile itself.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport fma
from libc.stdint cimport int64_t

from nnkit._core._matrix cimport address, as_matrix, value
from nnkit._core._metric cimport Distance, Metric, canonical_distances
from nnkit._core._order cimport sort_hits
from nnkit._core._runtime cimport Job, Team, ceil_div, prefetch, round_up, tiles
from nnkit._core._tiles cimport VECTOR_PAD, Matrix

cnp.import_array()

cdef enum:
    STEP_VALUES = 1 << 18
    # Columns whose medians are gathered together, from the same cache lines.
    MEDIAN_COLUMNS = 8


@cython.final
cdef class Means(Job):
    """The weighted means of k clusters of C-contiguous points. `weights` may be None.

    A task owns every n-th cluster and takes their moves in order, whatever n is.
    """

    cdef object points
    cdef Matrix data
    cdef const double[::1] weights
    cdef int64_t[::1] counted, moved
    cdef const int64_t[::1] labels
    cdef double[:, ::1] sums  # d high parts and d low parts, and the weight's two, and a count
    cdef Py_ssize_t n_moved, n_tasks
    cdef Team team

    def __init__(self, cnp.ndarray points, weights, Py_ssize_t k, Team team):
        self.points, self.data, self.weights, self.team = points, as_matrix(points), weights, team
        self.counted = np.full(len(points), -1, dtype=np.int64)
        self.moved = np.empty(len(points) + 1, dtype=np.int64)
        self.sums = np.zeros((k, round_up(2 * self.data.d + 3, 16)))

    def update(self, const int64_t[::1] labels):
        """Follow the labels, and return how many have changed."""
        cdef Py_ssize_t i, n = 0
        cdef int64_t* moved = &self.moved[0]
        cdef int64_t* counted = &self.counted[0]
        with nogil:
            for i in range(self.data.n):
                if labels[i] != counted[i]:
                    moved[n] = i
                    n += 1
        self.labels, self.n_moved = labels, n
        self.n_tasks = min(self.team.workers(n * 0.4 * self.data.d), len(self.sums))
        self.team.run(self, self.n_tasks, self.n_tasks)
        for i in range(n):
            counted[moved[i]] = labels[moved[i]]
        return n

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, row, run = ceil_div(STEP_VALUES, self.data.d + 16)
        for i in range(step * run, min((step + 1) * run, self.n_moved)):
            row = self.moved[i]
            prefetch(address(&self.data, self.moved[min(i + 8, self.n_moved - 1)], 0))
            if self.counted[row] >= 0 and self.owner(self.counted[row]) == task:
                self.add(row, self.counted[row], -1)
            if self.owner(self.labels[row]) == task:
                self.add(row, self.labels[row], 1)
        return (step + 1) * run < self.n_moved

    cdef inline Py_ssize_t owner(self, Py_ssize_t cluster) noexcept nogil:
        return <unsigned>cluster % <unsigned>self.n_tasks

    cdef inline void add(self, Py_ssize_t row, Py_ssize_t cluster, double sign) noexcept nogil:
        cdef Py_ssize_t j, d = self.data.d
        cdef double* sums = &self.sums[cluster, 0]
        cdef double weight = 1 if self.weights is None else self.weights[row]
        tiles.add_row(address(&self.data, row, 0), d, self.data.single, sign * weight, sums,
                      sums + d)
        if self.weights is None:
            sums[2 * d] += sign
        else:
            tiles.add_row(&weight, 1, False, sign, sums + 2 * d, sums + 2 * d + 1)
        sums[2 * d + 2] += sign * (weight > 0)
        if sums[2 * d + 2] == 0:
            for j in range(2 * d + 2):
                sums[j] = 0

    def centres(self):
        """Return the means, which are 0 for empty clusters, and the clusters' weights."""
        cdef Py_ssize_t c, j, d = self.data.d
        means, totals = np.zeros((len(self.sums), d)), np.empty(len(self.sums))
        cdef double[:, ::1] out = means
        cdef double[::1] weights = totals
        cdef double mean, rest
        cdef const double* sums
        for c in range(len(weights)):
            sums = &self.sums[c, 0]
            weights[c] = sums[2 * d] + sums[2 * d + 1]
            rest = (sums[2 * d] - weights[c]) + sums[2 * d + 1]
            for j in range(d if weights[c] > 0 else 0):
                out[c, j] = mean = (sums[j] + sums[d + j]) / weights[c]
                if sums[d + j] != 0 or rest != 0:  # a sum was rounded: correct the quotient
                    out[c, j] += (
                        fma(-mean, weights[c], sums[j]) + sums[d + j] - mean * rest
                    ) / weights[c]
        return means, totals


@cython.final
cdef class Medians(Job):
    """A task is a cluster, and a step a few of its columns."""

    cdef Matrix data
    cdef const double[::1] weights
    cdef const int64_t[::1] order, starts, clusters
    cdef double[:, ::1] medians
    cdef double[:, :, ::1] columns
    cdef int64_t[:, ::1] rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, j, c = self.clusters[task], first = step * MEDIAN_COLUMNS
        cdef Py_ssize_t n = self.starts[c + 1] - self.starts[c]
        cdef Py_ssize_t width = min(MEDIAN_COLUMNS, self.data.d - first)
        cdef const int64_t* members = &self.order[self.starts[c]]
        cdef double* column
        cdef double* scratch = &self.columns[worker, width, 0]
        for i in range(n):
            for j in range(width):
                self.columns[worker, j, i] = value(&self.data, members[i], first + j)
        for j in range(width):
            column = &self.columns[worker, j, 0]
            if self.weights is None:
                self.medians[c, first + j] = 0.5 * (
                    tiles.kth_smallest(column, n, (n + 1) // 2, scratch)
                    + tiles.kth_smallest(column, n, n // 2 + 1, scratch)
                )
            else:
                self.medians[c, first + j] = self.weighted(column, members, n,
                                                           &self.rows[worker, 0])
        return first + width < self.data.d

    cdef double weighted(self, double* column, const int64_t* members, Py_ssize_t n,
                         int64_t* rows) noexcept nogil:
        cdef double total = 0, below = 0
        cdef Py_ssize_t i
        for i in range(n):
            rows[i] = members[i]
            total += self.weights[rows[i]]
        sort_hits(column, rows, n)
        for i in range(n - 1):
            below += self.weights[rows[i]]
            if 2 * below >= total:
                return column[i] if 2 * below > total else 0.5 * (column[i] + column[i + 1])
        return column[n - 1]


def medians(cnp.ndarray points, weights, order, starts, clusters, out, Team team):
    """Write the medians of these clusters. Cluster c is `order[starts[c]:starts[c + 1]]`."""
    cdef Medians job = Medians()
    cdef int n_workers = min(team.workers(3.0 * points.size), len(clusters) + 1)
    longest = np.diff(starts).max() + VECTOR_PAD
    job.data, job.weights, job.medians = as_matrix(points), weights, out
    job.order, job.starts, job.clusters = order, starts, clusters
    job.columns = np.empty((n_workers, min(MEDIAN_COLUMNS, job.data.d) + 1, longest))
    job.rows = np.empty((n_workers, longest), dtype=np.int64)
    team.run(job, len(clusters), n_workers)


@cython.final
cdef class OwnDistances(Job):
    cdef Metric metric
    cdef Matrix data, centres
    cdef const int64_t[::1] labels
    cdef double[::1] out
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.task_rows
        for i in range(first, min(first + self.task_rows, self.data.n)):
            canonical_distances(&self.metric, &self.data, i, &self.centres, &self.labels[i], 1,
                                &self.out[i])
        return False


def own_distances(Distance distance, cnp.ndarray points, cnp.ndarray centres, labels, Team team):
    """Return the distance from each point to the centre that its label names."""
    cdef OwnDistances job = OwnDistances()
    job.metric, job.labels = distance.metric, labels
    job.data, job.centres = as_matrix(points), as_matrix(centres)
    job.out = out = np.empty(len(points))
    job.task_rows = ceil_div(STEP_VALUES, job.data.d + 50)
    team.run(job, ceil_div(job.data.n, job.task_rows),
             team.workers(job.data.n * (10 + 0.2 * job.data.d)))
    return out
