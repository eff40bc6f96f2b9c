"""Sparse points against dense centres, at the cost of the points' entries."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from nnkit._core.metric.distance cimport HALF, Distance, DistanceView, loosened, report
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport Matrix, SparseRows
from nnkit._core.sparse.rows cimport Csr, CsrRows, add_unrounded, for_tiles, marks_zero

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    # Columns of the centres, and points, in a task; and centres that are transposed together.
    TASK_COLUMNS = 1024
    TASK_ROWS = 32
    LINE = 8
    # Centres whose sums of squares hide each other's latency.
    SIDE_BY_SIDE = 4


@cython.final
cdef class SparseAssigner(Job):
    """By turns, transposes the centres' columns that the points use, and multiplies by them."""

    cdef CsrRows rows
    cdef DistanceView metric
    cdef Team team
    cdef const double[:, ::1] centres
    cdef double[:, ::1] transposed, part_squares
    cdef double[:, :, ::1] dots
    cdef const double[::1] squares
    cdef int32_t[::1] places, renumbered  # among the used columns: of each, or -1; and of each entry
    cdef int64_t[::1] labels
    cdef double[:, ::1] distances
    cdef uint8_t[::1] cancelled
    cdef bint transposing

    def __init__(self, CsrRows rows, Distance distance, Py_ssize_t k, Team team):
        self.rows, self.metric, self.team = rows, distance.metric, team
        width = LINE * ceil_div(k, LINE)
        self.transposed = aligned_zeros(self.renumber() * width, np.float64).reshape(-1, width)
        self.part_squares = np.empty((ceil_div(rows.csr.d, TASK_COLUMNS), k))
        self.dots = np.zeros((team.workers(0.2 * width * len(rows.arrays[1])), TASK_ROWS, width))

    cdef Py_ssize_t renumber(self) except -1:
        """Number the columns that have an entry. Return how many there are, or else 1."""
        cdef const int32_t* columns = self.rows.csr.columns
        cdef Py_ssize_t s, n_used = 0, n_entries = self.rows.csr.offsets[self.rows.csr.n]
        self.places = np.zeros(self.rows.csr.d, np.int32)
        self.renumbered = np.empty(n_entries + 1, np.int32)
        cdef int32_t* places = &self.places[0]
        cdef int32_t* renumbered = &self.renumbered[0]
        with nogil:
            for s in range(n_entries):
                places[columns[s]] = 1
            for s in range(self.rows.csr.d):
                n_used += places[s]
                places[s] = places[s] * n_used - 1
            for s in range(n_entries):
                renumbered[s] = places[columns[s]]
        return max(n_used, 1)

    def label(self, centres, labels):
        """Write each point's nearest centre, or -1 where another is too close to tell.

        `centres` is (k, d) and `labels` is (n,).
        """
        self.labels = labels
        self.multiply(centres)

    def measure(self, centres):
        """Return the (n, k) distances to (k, d) centres, with -1 where the products cancel.

        Return also a (k,) mask of the centres that have such an entry.
        """
        self.labels = None
        self.distances = distances = np.empty((self.rows.csr.n, len(centres)))
        self.cancelled = cancelled = np.zeros(len(centres), np.uint8)
        self.multiply(centres)
        return distances, cancelled.view(np.bool)

    cdef int multiply(self, centres) except -1:
        self.centres, self.transposing = centres, True
        self.team.run(self, len(self.part_squares), self.team.workers(centres.size))
        self.squares, self.transposing = np.sum(self.part_squares, axis=0), False
        return self.team.run(self, ceil_div(self.rows.csr.n, TASK_ROWS), len(self.dots))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if self.transposing:
            self.transpose(task, step * LINE)
            return (step + 1) * LINE < self.centres.shape[0]
        cdef Py_ssize_t i, first = task * TASK_ROWS, n = min(TASK_ROWS, self.rows.csr.n - first)
        cdef Py_ssize_t k = self.centres.shape[0], width = self.transposed.shape[1]
        cdef SparseRows rows = for_tiles(&self.rows.csr)
        cdef Matrix b = Matrix(&self.transposed[0, 0], self.transposed.shape[0], k, width, 1, False)
        cdef Matrix out = Matrix(&self.dots[worker, 0, 0], n, k, width, 1, False)
        rows.offsets, rows.columns = rows.offsets + first, &self.renumbered[0]
        tiles.multiply_sparse(&rows, 0, n, &b, 1, 0, &out)
        for i in range(n):
            if self.labels is None:
                self.store(first + i, &self.dots[worker, i, 0])
            else:
                self.labels[first + i] = self.decide(first + i, &self.dots[worker, i, 0])
        return False

    cdef void transpose(self, Py_ssize_t task, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t c, j, last = self.centres.shape[0] - 1
        cdef double[LINE] sums, unused
        cdef const double* sources[LINE]
        cdef double* line
        for c in range(LINE):
            sums[c], sources[c] = 0, &self.centres[min(first + c, last), 0]
        for j in range(task * TASK_COLUMNS, min((task + 1) * TASK_COLUMNS, self.rows.csr.d)):
            line = &self.transposed[self.places[j], first] if self.places[j] >= 0 else &unused[0]
            for c in range(LINE):
                line[c] = sources[c][j]
                sums[c] += line[c] * line[c]
        for c in range(min(LINE, last + 1 - first)):
            self.part_squares[task, first + c] = sums[c]

    cdef void store(self, Py_ssize_t row, const double* dots) noexcept nogil:
        cdef const Csr* points = &self.rows.csr
        # A product is rounded once for each entry, and a centre's square once for each term.
        cdef Py_ssize_t c, n_roundings = (points.offsets[row + 1] - points.offsets[row] + 6
                                          + min(points.d, TASK_COLUMNS) + points.d // TASK_COLUMNS)
        cdef double total, key, share = n_roundings * 0.5 * DBL_EPSILON / 9e-13
        for c in range(self.squares.shape[0]):
            total = points.sizes[row] + self.squares[c]
            key = total - 2 * dots[c]
            if key > share * total:
                self.distances[row, c] = report(&self.metric, key)
            else:
                self.distances[row, c], self.cancelled[c] = -1, True

    cdef int64_t decide(self, Py_ssize_t row, const double* dots) noexcept nogil:
        cdef double total, key, upper = INFINITY, lower = INFINITY, rival = INFINITY
        cdef Py_ssize_t c, best = 0
        if self.metric.report == HALF and marks_zero(&self.rows.csr, row):
            for c in range(self.squares.shape[0]):  # all tie but zero centres, whose product is 1
                best = c if dots[c] > dots[best] else best
            return best
        for c in range(self.squares.shape[0]):
            total = self.rows.csr.sizes[row] + self.squares[c]
            key = total - 2 * dots[c]
            if key - self.metric.slack * total < lower:
                best, rival = c, lower
                lower, upper = key - self.metric.slack * total, key + self.metric.slack * total
            else:
                rival = min(rival, key - self.metric.slack * total)
        return best if rival > loosened(&self.metric, upper) else -1


@cython.final
cdef class SparseOwnDistances(Job):
    """Distances from sparse points to their own centres, at the cost of the points' entries.

    The columns that a point lacks add the centre's whole sum of squares, less its squares in the
    point's columns. That difference cancels, so it is taken at twice float64's precision. In a
    first run, with no labels, each task sums the squares of a few centres, side by side.
    """

    cdef Csr points
    cdef DistanceView metric
    cdef const double[:, ::1] centres
    cdef const int64_t[::1] labels
    cdef double[:, ::1] squares
    cdef double[::1] out

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        if self.labels is not None:
            for i in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, self.points.n)):
                self.out[i] = report(&self.metric, self.key(i, self.labels[i]))
        else:
            self.sum_squares(task * SIDE_BY_SIDE)
        return False

    cdef void sum_squares(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t c, j, last = self.centres.shape[0] - 1
        cdef double[SIDE_BY_SIDE] high, low
        cdef const double* sources[SIDE_BY_SIDE]
        for c in range(SIDE_BY_SIDE):
            high[c], low[c], sources[c] = 0, 0, &self.centres[min(first + c, last), 0]
        for j in range(self.points.d):
            for c in range(SIDE_BY_SIDE):
                add_unrounded(&high[c], &low[c], sources[c][j] * sources[c][j])
        for c in range(min(SIDE_BY_SIDE, last + 1 - first)):
            self.squares[first + c, 0], self.squares[first + c, 1] = high[c], low[c]

    cdef double key(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        cdef double centre, near = 0, high = 0, low = 0
        cdef Py_ssize_t s
        for s in range(self.points.offsets[i], self.points.offsets[i + 1]):
            centre = self.centres[c, self.points.columns[s]]
            near += (self.points.values[s] - centre) * (self.points.values[s] - centre)
            add_unrounded(&high, &low, centre * centre)
        return near + max((self.squares[c, 0] - high) + (self.squares[c, 1] - low), 0.0)


def own_distances(Distance distance, CsrRows rows, centres, labels, Team team):
    """Return the (n,) distances from n rows to the (k, d) centres that (n,) labels name."""
    cdef SparseOwnDistances job = SparseOwnDistances()
    job.hold(&job.points, rows)
    job.points, job.metric, job.centres, job.labels = rows.csr, distance.metric, centres, None
    job.squares = np.empty((len(centres), 2))
    team.run(job, ceil_div(len(centres), SIDE_BY_SIDE), team.workers(2.0 * centres.size))
    job.labels = labels
    job.out = out = np.empty(rows.csr.n)
    team.run(job, ceil_div(rows.csr.n, TASK_ROWS), team.workers(3.0 * len(rows.arrays[1])))
    return out
