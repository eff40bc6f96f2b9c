"""Sparse points against dense centres, at the cost of the points' entries."""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, Distance, DistanceView, loosened, report
from nnkit._core.runtime.team cimport Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport Matrix, SparseRows
from nnkit._core.sparse.rows cimport (
    Csr, CsrRows, SparseRow, add_unrounded, for_tiles, marks_zero, row_of,
)

from nnkit._core.runtime.team import aligned_zeros

cdef enum:
    # Columns of the centres, and points, in a task; and centres that are transposed together.
    TASK_COLUMNS = 1024
    TASK_ROWS = 32
    LINE = 8
    # Centres that are read together, so that their sums hide each other's latency.
    SIDE_BY_SIDE = 4
    # With fewer entries than this for each column, transposing the centres does not pay.
    LEAST_ENTRIES = 3


cdef struct Entry:
    int32_t row, column
    double value


cdef enum Stage:
    SQUARING
    GATHERING
    TRANSPOSING
    LABELLING
    MEASURING
    MEASURING_OWN


@cython.final
cdef class SparseCentres(Job):
    """Compares n sparse `rows` with k centres at a time, under a sum of squares."""

    cdef CsrRows rows
    cdef DistanceView metric
    cdef Team team
    cdef Stage stage
    cdef const double[:, ::1] centres
    cdef double[:, ::1] squares  # of each centre's length, as a high and a low part
    cdef double[:, ::1] transposed
    cdef double[:, ::1] dots  # for every row if they are gathered, or else for each worker's
    cdef double[:, :, ::1] gathered  # each worker's, for a few centres
    cdef Entry* entries  # by column
    cdef double[:, ::1] distances
    cdef int64_t[::1] labels
    cdef Py_ssize_t k, n_entries
    cdef bint gathers, has_squares
    cdef int n_workers

    def __init__(self, CsrRows rows, Distance distance, Py_ssize_t k, Team team):
        self.rows, self.metric, self.k, self.team = rows, distance.metric, k, team
        self.n_entries = rows.csr.offsets[rows.csr.n]
        self.gathers = self.n_entries + rows.csr.n < LEAST_ENTRIES * rows.csr.d
        self.n_workers = team.workers(k * rows.csr.d + 0.2 * round_up(k, LINE) * self.n_entries)
        self.squares, self.dots = np.empty((k, 2)), None

    def take(self, centres):
        """Use these (k, d) centres from now on, and return self."""
        self.centres, self.has_squares = centres, False
        return self

    def label(self, labels):
        """Write the (n,) nearest centres, or -1 where another is too close to tell."""
        self.labels = labels
        self.multiply(LABELLING)

    def measure(self):
        """Return the (n, k) distances, within 1e-12 of the true ones."""
        self.distances = distances = np.empty((self.rows.csr.n, self.k))
        self.multiply(MEASURING)
        return distances

    def measure_own(self, labels):
        """Return the (n,) distances to the centres that (n,) labels name."""
        self.labels = labels
        self.distances = distances = np.empty((self.rows.csr.n, 1))
        if not self.has_squares:
            self.read_centres(SQUARING)
        self.run(MEASURING_OWN, ceil_div(self.rows.csr.n, TASK_ROWS),
                 self.team.workers(3.0 * self.n_entries))
        return distances.ravel()

    cdef int run(self, Stage stage, Py_ssize_t n_tasks, int n_workers) except -1:
        self.stage = stage
        return self.team.run(self, n_tasks, n_workers)

    cdef int read_centres(self, Stage stage) except -1:
        self.run(stage, ceil_div(self.k, SIDE_BY_SIDE), self.n_workers)
        self.has_squares = True
        return 0

    cdef int multiply(self, Stage stage) except -1:
        """Run a stage that needs each row's products with the centres."""
        cdef Py_ssize_t n = self.rows.csr.n, d = self.rows.csr.d, width = round_up(self.k, LINE)
        if self.dots is None:
            self.dots = np.zeros((n if self.gathers else self.n_workers * TASK_ROWS, width))
            if self.gathers:
                self.sort_entries()
            else:
                self.transposed = aligned_zeros(d * width, np.float64).reshape(d, width)
        self.read_centres(GATHERING if self.gathers else SQUARING)
        if not self.gathers:
            self.run(TRANSPOSING, ceil_div(d, TASK_COLUMNS), self.n_workers)
        return self.run(stage, ceil_div(n, TASK_ROWS), self.n_workers)

    cdef int sort_entries(self) except -1:
        """List the entries by column, so that gathering reads the centres in order."""
        cdef const Csr* csr = &self.rows.csr
        cdef int64_t[::1] places = np.zeros(csr.d + 1, np.int64)
        cdef Py_ssize_t i, s
        self.entries = <Entry*>self.allocate(self.n_entries * sizeof(Entry))
        self.gathered = np.empty((self.n_workers, csr.n + LINE, SIDE_BY_SIDE))
        with nogil:
            for s in range(self.n_entries):
                places[csr.columns[s] + 1] += 1
            for i in range(csr.d):
                places[i + 1] += places[i]
            for i in range(csr.n):
                for s in range(csr.offsets[i], csr.offsets[i + 1]):
                    self.entries[places[csr.columns[s]]] = Entry(i, csr.columns[s], csr.values[s])
                    places[csr.columns[s]] += 1
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if self.stage == SQUARING:
            self.sum_squares(task * SIDE_BY_SIDE)
        elif self.stage == GATHERING:
            self.sum_squares(task * SIDE_BY_SIDE)  # which brings the centres into the cache
            self.gather(task * SIDE_BY_SIDE, &self.gathered[worker, 0, 0])
        elif self.stage == TRANSPOSING:
            self.transpose(task, step * LINE)
            return (step + 1) * LINE < self.k
        else:
            self.compare(worker, task * TASK_ROWS)
        return False

    cdef inline const double* centre(self, Py_ssize_t c) noexcept nogil:
        """Return a centre. The last stands for any that would follow it in its group."""
        return &self.centres[min(c, self.k - 1), 0]

    cdef void sum_squares(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t c, j
        cdef double[SIDE_BY_SIDE] high, low
        cdef const double* sources[SIDE_BY_SIDE]
        for c in range(SIDE_BY_SIDE):
            high[c], low[c], sources[c] = 0, 0, self.centre(first + c)
        for j in range(self.rows.csr.d):
            for c in range(SIDE_BY_SIDE):
                add_unrounded(&high[c], &low[c], sources[c][j] * sources[c][j])
        for c in range(min(SIDE_BY_SIDE, self.k - first)):
            self.squares[first + c, 0], self.squares[first + c, 1] = high[c], low[c]

    cdef void gather(self, Py_ssize_t first, double* sums) noexcept nogil:
        cdef Py_ssize_t c, i, s
        cdef double[SIDE_BY_SIDE] terms
        cdef const double* sources[SIDE_BY_SIDE]
        cdef Entry entry
        for c in range(SIDE_BY_SIDE):
            sources[c] = self.centre(first + c)
        memset(sums, 0, self.rows.csr.n * sizeof(terms))
        for s in range(self.n_entries):
            entry = self.entries[s]
            for c in range(SIDE_BY_SIDE):
                terms[c] = entry.value * sources[c][entry.column]
            for c in range(SIDE_BY_SIDE):
                sums[SIDE_BY_SIDE * <Py_ssize_t>entry.row + c] += terms[c]
        for i in range(self.rows.csr.n):
            for c in range(SIDE_BY_SIDE):
                self.dots[i, first + c] = sums[SIDE_BY_SIDE * i + c]

    cdef void transpose(self, Py_ssize_t task, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t c, j
        cdef const double* sources[LINE]
        cdef double* line
        for c in range(LINE):
            sources[c] = self.centre(first + c)
        for j in range(task * TASK_COLUMNS, min((task + 1) * TASK_COLUMNS, self.rows.csr.d)):
            line = &self.transposed[j, first]
            for c in range(LINE):
                line[c] = sources[c][j]

    cdef void compare(self, int worker, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t i, n = min(TASK_ROWS, self.rows.csr.n - first)
        if self.stage == MEASURING_OWN:
            for i in range(first, first + n):
                self.distances[i, 0] = report(&self.metric, self.careful_key(i, self.labels[i]))
            return
        cdef Py_ssize_t width = self.dots.shape[1]
        cdef double* dots = &self.dots[first if self.gathers else worker * TASK_ROWS, 0]
        cdef SparseRows rows = for_tiles(&self.rows.csr)
        cdef Matrix b, out = Matrix(dots, n, self.k, width, 1, False)
        if not self.gathers:
            b = Matrix(&self.transposed[0, 0], self.rows.csr.d, self.k, width, 1, False)
            rows.offsets += first
            tiles.multiply_sparse(&rows, 0, n, &b, 1, 0, &out)
        for i in range(n):
            if self.stage == LABELLING:
                self.labels[first + i] = self.decide(first + i, dots + i * width)
            else:
                self.store(first + i, dots + i * width)

    cdef int64_t decide(self, Py_ssize_t row, const double* dots) noexcept nogil:
        cdef double total, key, upper = INFINITY, lower = INFINITY, rival = INFINITY
        cdef Py_ssize_t c, best = 0
        if self.metric.report == HALF and marks_zero(&self.rows.csr, row):
            for c in range(self.k):  # all tie but zero centres, whose product is 1
                best = c if dots[c] > dots[best] else best
            return best
        for c in range(self.k):
            total = self.rows.csr.sizes[row] + (self.squares[c, 0] + self.squares[c, 1])
            key = total - 2 * dots[c]
            if key - self.metric.slack * total < lower:
                best, rival = c, lower
                lower, upper = key - self.metric.slack * total, key + self.metric.slack * total
            else:
                rival = min(rival, key - self.metric.slack * total)
        return best if rival > loosened(&self.metric, upper) else -1

    cdef void store(self, Py_ssize_t row, const double* dots) noexcept nogil:
        # A product is rounded once for each entry, and the rest of a key a few times.
        cdef double share = (row_of(&self.rows.csr, row).n + 6) * 0.5 * DBL_EPSILON / 9e-13
        cdef double total, key
        cdef Py_ssize_t c
        for c in range(self.k):
            total = self.rows.csr.sizes[row] + (self.squares[c, 0] + self.squares[c, 1])
            key = total - 2 * dots[c]
            if key <= share * total:
                key = self.careful_key(row, c)
            self.distances[row, c] = report(&self.metric, key)

    cdef double careful_key(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        """Return a key from differences.

        The columns that a point lacks add the centre's whole sum of squares, less its squares in
        the point's columns. That difference cancels, so it is taken at twice float64's precision.
        """
        cdef SparseRow row = row_of(&self.rows.csr, i)
        cdef double centre, near = 0, high = 0, low = 0
        cdef Py_ssize_t s
        for s in range(row.n):
            centre = self.centres[c, row.columns[s]]
            near += (row.values[s] - centre) * (row.values[s] - centre)
            add_unrounded(&high, &low, centre * centre)
        return near + max((self.squares[c, 0] - high) + (self.squares[c, 1] - low), 0.0)
