"""The centres of labelled points, and each point's distance to its own.

Sums change only for the points that move. They have twice float64's precision, so a mean does
not remember what has passed through its cluster, and a pile's mean is the pile itself.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.kmeans.sums cimport Divisor, add_entry, divisor, mean_of
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances
from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Job, Team, ceil_div, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows, add_unrounded

cnp.import_array()

cdef enum:
    STEP_VALUES = 1 << 18
    # Columns whose medians are gathered together, from the same cache lines.
    MEDIAN_COLUMNS = 8


@cython.final
cdef class Means(Job):
    """The weighted means of k clusters of (n, d) points, C-contiguous or as `CsrRows`.

    `weights` is (n,) or None. Each cluster belongs to one task, which adds and removes its points
    in order of row, so the sums do not depend on the number of tasks.
    """

    cdef Matrix data
    cdef Csr sparse
    cdef const double[::1] weights
    cdef int64_t[::1] counted, moved
    cdef const int64_t[::1] labels
    cdef double[:, ::1] sums  # d high parts and d low parts, and the weight's two, and a count
    cdef Py_ssize_t n_moved, n_tasks, row_values
    cdef Team team

    def __init__(self, points, weights, Py_ssize_t k, Team team):
        self.weights, self.team = weights, team
        if isinstance(points, CsrRows):
            self.hold(&self.sparse, points)
            self.sparse = (<CsrRows>points).csr
            self.data.n, self.data.d = self.sparse.n, self.sparse.d
            self.row_values = 16 * ceil_div(self.sparse.offsets[self.sparse.n], self.sparse.n + 1)
        else:
            self.hold_matrix(&self.data, points)
            self.row_values = self.data.d
        self.counted = np.full(self.data.n, -1, dtype=np.int64)
        self.moved = np.empty(self.data.n + 1, dtype=np.int64)
        self.sums = np.zeros((k, round_up(2 * self.data.d + 3, 16)))

    def update(self, const int64_t[::1] labels):
        """Bring the sums up to date with (n,) `labels`, and return how many labels changed."""
        cdef Py_ssize_t i, n = 0
        cdef int64_t* moved = &self.moved[0]
        cdef int64_t* counted = &self.counted[0]
        with nogil:
            for i in range(self.data.n):
                if labels[i] != counted[i]:
                    moved[n] = i
                    n += 1
        self.labels, self.n_moved = labels, n
        self.n_tasks = min(self.team.workers(n * 0.4 * self.row_values), len(self.sums))
        self.team.run(self, self.n_tasks, self.n_tasks)
        for i in range(n):
            counted[moved[i]] = labels[moved[i]]
        return n

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, row, run = ceil_div(STEP_VALUES, self.row_values + 16)
        for i in range(step * run, min((step + 1) * run, self.n_moved)):
            row = self.moved[i]
            if self.data.data != NULL:
                prefetch(address(&self.data, self.moved[min(i + 8, self.n_moved - 1)], 0))
            if self.counted[row] >= 0 and self.owner(self.counted[row]) == task:
                self.add(row, self.counted[row], -1)
            if self.owner(self.labels[row]) == task:
                self.add(row, self.labels[row], 1)
        return (step + 1) * run < self.n_moved

    cdef inline Py_ssize_t owner(self, Py_ssize_t cluster) noexcept nogil:
        return <unsigned>cluster % <unsigned>self.n_tasks

    cdef inline void add(self, Py_ssize_t row, Py_ssize_t cluster, double sign) noexcept nogil:
        cdef Py_ssize_t s, j, d = self.data.d
        cdef double* sums = &self.sums[cluster, 0]
        cdef double weight = 1 if self.weights is None else self.weights[row]
        if self.data.data != NULL:
            tiles.add_row(address(&self.data, row, 0), d, self.data.single, sign * weight, sums,
                          sums + d)
        else:
            for s in range(self.sparse.offsets[row], self.sparse.offsets[row + 1]):
                j = self.sparse.columns[s]
                add_entry(self.sparse.values + s, sign * weight, sums + j, sums + d + j)
        if self.weights is None:
            sums[2 * d] += sign
        else:
            tiles.add_row(&weight, 1, False, sign, sums + 2 * d, sums + 2 * d + 1)
        sums[2 * d + 2] += sign * (weight > 0)
        if sums[2 * d + 2] == 0:
            for j in range(2 * d + 2):
                sums[j] = 0

    def centres(self):
        """Return the (k, d) means, which are 0 for empty clusters, and the (k,) weights."""
        return means_of(self.totals(), self.team)

    def totals(self):
        """Return a view of the (k, 2 d + 3) sums, which `add_totals` and `means_of` read."""
        return np.asarray(self.sums)[:, :2 * self.data.d + 3]


def add_totals(a, b):
    """Return the totals of two sets of points together. All three are (k, 2 d + 3)."""
    cdef double[:, :] out = np.array(a)
    cdef const double[:, :] more = b
    cdef Py_ssize_t c, j, high, low, d = (out.shape[1] - 3) // 2
    for c in range(out.shape[0]):
        for j in range(d + 1):
            high, low = (j, d + j) if j < d else (2 * d, 2 * d + 1)
            out[c, low] += more[c, low]
            add_unrounded(&out[c, high], &out[c, low], more[c, high])
        out[c, 2 * d + 2] += more[c, 2 * d + 2]
    return np.asarray(out)


@cython.final
cdef class Quotients(Job):
    cdef const double[:, :] totals
    cdef double[:, ::1] means
    cdef double[::1] weights

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t j, d = self.means.shape[1]
        cdef const double* sums = &self.totals[task, 0]
        cdef double* out = &self.means[task, 0]
        cdef Divisor by = divisor(sums[2 * d], sums[2 * d + 1])
        self.weights[task] = by.weight
        if by.weight > 0:
            for j in range(d):
                out[j] = mean_of(sums[j], sums[d + j], by)
        else:
            memset(out, 0, d * sizeof(double))
        return False


def means_of(totals, Team team):
    """Return (k, d) means and (k,) weights for (k, 2 d + 3) totals, whose rows are contiguous."""
    cdef Quotients job = Quotients()
    means, weights = np.empty((len(totals), (totals.shape[1] - 3) // 2)), np.empty(len(totals))
    job.totals, job.means, job.weights = totals, means, weights
    team.run(job, len(means), team.workers(2.0 * means.size))
    return means, weights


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
    """Write the medians of the (m,) listed `clusters` into their rows of the (k, d) `out`.

    `points` is (n, d), `weights` is (n,) or None, `order` lists rows of `points`, and `starts` is
    (k + 1,). Cluster c is `order[starts[c]:starts[c + 1]]`.
    """
    cdef Medians job = Medians()
    cdef int n_workers = min(team.workers(3.0 * points.size), len(clusters) + 1)
    longest = np.diff(starts).max() + VECTOR_PAD
    job.hold_matrix(&job.data, points)
    job.weights, job.medians = weights, out
    job.order, job.starts, job.clusters = order, starts, clusters
    job.columns = np.empty((n_workers, min(MEDIAN_COLUMNS, job.data.d) + 1, longest))
    job.rows = np.empty((n_workers, longest), dtype=np.int64)
    team.run(job, len(clusters), n_workers)


@cython.final
cdef class OwnDistances(Job):
    cdef DistanceView metric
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
    """Return the (n,) distances from (n, d) points to the (k, d) centres that (n,) labels name."""
    cdef OwnDistances job = OwnDistances()
    job.metric, job.labels = distance.metric, labels
    job.hold_matrix(&job.data, points)
    job.hold_matrix(&job.centres, centres)
    job.out = out = np.empty(len(points))
    job.task_rows = ceil_div(STEP_VALUES, job.data.d + 50)
    team.run(job, ceil_div(job.data.n, job.task_rows),
             team.workers(job.data.n * (10 + 0.2 * job.data.d)))
    return out
