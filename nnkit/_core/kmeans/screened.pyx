"""Assigning points to their nearest centres through the int8 screen.

With bounds, a point is skipped while the centres' drifts cannot have changed its label (Elkan
2003), with a lower bound for each group of centres (Ding and others 2015).
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from nnkit._core.brute.screen cimport Screen
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances, nominal_key
from nnkit._core.runtime.matrix cimport address, item_size
from nnkit._core.runtime.order cimport precedes
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, N_GROUPS, Codes, Matrix

cnp.import_array()

cdef enum:
    # The most rows in a task, and the most multiplications of codes.
    TASK_ROWS = 1024
    TASK_PRODUCTS = 1 << 27

# The squared estimate for the centres that pad the last group, above that of any real one.
cdef float FAR = 1e37


cdef struct Worker:
    int64_t* doubtful
    float* squares
    int64_t* rivals
    double* distances
    Py_ssize_t waiting, n_rivals


@cython.final
cdef class ScreenedAssigner:
    """Labels the rows of C-contiguous (n, d) `points`, whose row-wise codes are in `screen`."""

    cdef object points, previous
    cdef Screen screen, centre_screen
    cdef Distance distance
    cdef float[::1] uppers, lowers
    cdef bint keeps_bounds
    cdef Team team

    def __init__(self, points, Screen screen, Distance distance, bint keeps_bounds, Team team):
        self.points, self.screen, self.distance = points, screen, distance
        self.keeps_bounds, self.team = keeps_bounds, team
        self.centre_screen = Screen(screen.centre, screen.frame.unit)
        self.uppers = np.empty(len(points), dtype=np.float32)
        self.lowers = np.empty(len(points) * N_GROUPS, dtype=np.float32)

    def assign(self, cnp.ndarray centres, cnp.ndarray labels):
        """Update the (n,) `labels`, as the last call left them, for (k, d) float64 centres."""
        cdef Assign job = Assign()
        cdef Py_ssize_t c, k = len(centres), padded = round_up(k, N_GROUPS)
        self.centre_screen.write(centres, 0, self.team)
        job.owner, job.metric, job.padded = self, self.distance.metric, padded
        job.hold_array(&job.labels, labels)
        job.hold_matrix(&job.data, self.points)
        job.hold_matrix(&job.centres, centres)
        job.points, job.codes = &self.screen.codes, &self.centre_screen.codes
        for c in range(k, padded):
            job.codes.square[c] = FAR
        for c in range(k):
            job.group_errors[c % N_GROUPS] = max(job.group_errors[c % N_GROUPS], job.codes.error[c])
        if self.previous is not None:
            job.hold_matrix(&job.previous, self.previous)
            job.measure_drifts()

        cdef Py_ssize_t row_cost = padded * (job.data.d + 32)
        cdef int worker, n_workers = self.team.workers(job.data.n * (30 + 0.003 * row_cost))
        job.task_rows = clamp(min(TASK_PRODUCTS // row_cost, job.data.n // (8 * n_workers)),
                              MAX_TILE_ROWS, TASK_ROWS)
        job.workers = <Worker**>job.allocate(n_workers * sizeof(Worker*))
        for worker in range(n_workers):
            job.workers[worker] = <Worker*>job.allocate(sizeof(Worker))
            job.workers[worker][0] = Worker(
                <int64_t*>job.allocate((job.task_rows + 2 * MAX_TILE_ROWS) * sizeof(int64_t)),
                <float*>job.allocate(tiles.tile_rows * padded * sizeof(float)),
                <int64_t*>job.allocate((padded + 1) * sizeof(int64_t)),
                <double*>job.allocate(padded * sizeof(double)), 0, 0,
            )
        self.team.run(job, ceil_div(job.data.n, job.task_rows), n_workers)
        if self.keeps_bounds:
            self.previous = centres


@cython.final
cdef class Assign(Job):
    cdef ScreenedAssigner owner
    cdef DistanceView metric
    cdef Matrix data, centres, previous
    cdef const Codes* points
    cdef const Codes* codes  # of the centres
    cdef int64_t* labels
    cdef float* drifts  # NULL while there are no bounds
    cdef float[N_GROUPS] group_drifts, group_errors
    cdef Py_ssize_t padded, task_rows
    cdef Worker** workers

    cdef int measure_drifts(self) except -1:
        cdef int64_t c
        cdef double key
        self.drifts = <float*>self.allocate(self.centres.n * sizeof(float))
        for c in range(self.centres.n):
            tiles.row_keys(self.metric.norm.kind, &self.previous, c, &self.centres, &c, 1, &key)
            self.drifts[c] = self.above(key)
            self.group_drifts[c % N_GROUPS] = max(self.group_drifts[c % N_GROUPS], self.drifts[c])
        return 0

    cdef inline float above(self, double key) noexcept nogil:
        return sqrt(key) * self.owner.screen.frame.unit * (1 + 1e-6) + self.owner.screen.frame.floor

    cdef inline float below(self, double key) noexcept nogil:
        return min(sqrt(key) * self.owner.screen.frame.unit * (1 - 1e-6), 1e18) - (
            self.owner.screen.frame.floor
        )

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef int64_t* rows = worker.doubtful
        cdef Py_ssize_t first = task * self.task_rows, n = min(self.task_rows, self.data.n - first)
        cdef Py_ssize_t i, r
        if self.drifts != NULL:
            n = tiles.loosen_bounds(self.labels, self.drifts, self.group_drifts, first, first + n,
                                    &self.owner.uppers[0], &self.owner.lowers[0], rows)
        else:
            for i in range(n):
                rows[i] = first + i
        for i in range(n, n + 2 * MAX_TILE_ROWS):
            rows[i] = first
        i = 0
        while i < n:
            tiles.estimate_centres(self.points, rows + i, self.codes, self.padded, worker.squares)
            for r in range(min(tiles.tile_rows, n - i)):
                self.label_row(worker, rows[i + r], worker.squares + r * self.padded)
            i += tiles.tile_rows
        self.settle(worker)
        return False

    cdef inline void label_row(self, Worker* worker, Py_ssize_t row,
                               const float* squares) noexcept nogil:
        cdef float* lowers = &self.owner.lowers[row * N_GROUPS]
        cdef float least_lower, error = self.points.error[row]
        cdef Py_ssize_t best = tiles.split_off_best(squares, self.padded, self.group_errors, error,
                                                    lowers, &least_lower)
        cdef float upper = sqrt(max(squares[best], 0)) + self.codes.error[best] + error
        if least_lower > upper:
            self.labels[row], self.owner.uppers[row] = best, upper
            return
        # The screen cannot tell. The row is prefetched now, and evaluated when the next such row
        # comes or the task ends, by which time it is in cache.
        cdef Py_ssize_t line
        for line in range(min(self.data.d * item_size(self.data.single) >> 6, 64) + 1):
            prefetch(<char*>address(&self.data, row, 0) + 64 * line)
        self.settle(worker)
        worker.waiting = row
        worker.n_rivals = tiles.list_rivals(squares, self.codes.error, self.group_errors,
                                            self.padded, error, upper, lowers, worker.rivals)
        while worker.rivals[worker.n_rivals - 1] >= self.centres.n:
            worker.n_rivals -= 1

    cdef void settle(self, Worker* worker) noexcept nogil:
        """Evaluate the waiting row's rivals, and tighten its bounds."""
        cdef Py_ssize_t group, i, row = worker.waiting, n = worker.n_rivals, winner = 0
        if n == 0:
            return
        cdef float* lowers = &self.owner.lowers[row * N_GROUPS]
        cdef const int64_t* rivals = worker.rivals
        cdef double* distances = worker.distances
        worker.n_rivals = 0
        canonical_distances(&self.metric, &self.data, row, &self.centres, rivals, n, distances)
        for i in range(1, n):
            if precedes(distances[i], rivals[i], distances[winner], rivals[winner]):
                winner = i
        self.labels[row] = rivals[winner]
        self.owner.uppers[row] = self.above(nominal_key(&self.metric, distances[winner]))
        for i in range(n):
            group = rivals[i] % N_GROUPS
            if i != winner:
                lowers[group] = min(lowers[group],
                                    self.below(nominal_key(&self.metric, distances[i])))
