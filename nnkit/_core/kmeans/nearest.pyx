"""Each point's nearest centre, in one pass that keeps nothing of the points.

Few, short centres are all evaluated, with points across lanes. Others are screened in 16 bits,
which usually leaves only one.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_MAX
from libc.math cimport frexp, ldexp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, Distance, DistanceView, canonical_distances, report
from nnkit._core.runtime.matrix cimport part
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_ABSOLUTE, MAX_PANEL_WIDTH, MAX_TILE_ROWS, NEAREST_ROWS, SUM_ABSOLUTE, SUM_SQUARES,
    VECTOR_PAD, Matrix, WordCodes, WordScratch,
)

cnp.import_array()

cdef enum:
    # The screen's bounds assume this many columns at most.
    MOST_COLUMNS = 1 << 16
    # With more centres, or more values in them, a search by 8-bit codes is faster.
    MOST_CENTRES = 4096
    MOST_VALUES = 1 << 21
    # Points go across lanes up to this many columns, beyond which they leave the level-1 cache.
    LANE_COLUMNS = 256
    # The values of the centres up to which lanes beat the screen or, without one, a scan. The first
    # doubles with the widest vectors, and again if distances are wanted, which lanes give anyway.
    LANE_VALUES = 160
    UNSCREENED_VALUES = 1024
    # Turning rows into columns costs as much as this many centres, so fewer count as so many.
    LEAST_CENTRES = 5
    # Fewer points than this repay neither, and are evaluated pair by pair.
    LEAST_POINTS = 4
    # Centres whose median is the screen's origin.
    SAMPLE = 9
    # Points that go to `nearest_keys` at once: a multiple of VECTOR_PAD, and NEAREST_ROWS at least.
    LANE_ROWS = 128
    STEP_NANOSECONDS = 20_000


cdef struct Worker:
    WordScratch words
    double* columns
    int64_t* rivals
    double* distances


cdef inline double middle(double a, double b, double c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


@cython.final
cdef class NearestCentres(Job):
    """A task labels some points or, before that, codes a panel of centres for the screen."""

    cdef DistanceView metric
    cdef Matrix points, centres
    cdef WordCodes codes
    cdef int64_t* labels
    cdef double* distances  # NULL if they are not wanted
    cdef int64_t* everything
    cdef Worker* workers
    cdef Py_ssize_t run_rows, step_rows, task_rows
    cdef bint screens, is_coding

    cdef int run(self, Team team) except -1:
        cdef Py_ssize_t c, n = self.points.n, k = self.centres.n, d = self.points.d
        cdef Py_ssize_t lane_values = (LANE_VALUES << (tiles.panel_width == MAX_PANEL_WIDTH)
                                       << (self.distances != NULL))
        self.screens = (self.metric.norm.kind == SUM_SQUARES and n >= LEAST_POINTS
                        and max(k, LEAST_CENTRES) * d > lane_values)
        cdef double row_time = 20 + 0.2 * d + 0.01 * k * (d + 16)
        if not self.screens:
            row_time = 2 + 0.2 * d + 0.06 * k * (d + 2)
        self.run_rows = NEAREST_ROWS if self.screens else LANE_ROWS
        self.step_rows = self.run_rows * clamp(
            <Py_ssize_t>(STEP_NANOSECONDS / (self.run_rows * row_time)), 1, 16
        )
        # Once there are plenty, tasks grow longer, and so read more memory in order.
        self.task_rows = self.step_rows * clamp(n // (4 * MANY_TASKS * self.step_rows), 1, 32)
        cdef Py_ssize_t n_tasks = ceil_div(n, self.task_rows)
        cdef int worker, n_workers = min(team.workers(n * row_time), n_tasks)
        self.everything = <int64_t*>self.allocate(k * sizeof(int64_t))
        for c in range(k):
            self.everything[c] = c
        self.workers = <Worker*>self.allocate(n_workers * sizeof(Worker))
        for worker in range(n_workers):
            self.equip(self.workers + worker)
        if self.screens:
            self.code_centres(team, min(n_workers, team.workers(0.8 * k * d)))
        return team.run(self, n_tasks, n_workers)

    cdef int equip(self, Worker* worker) except -1:
        cdef Py_ssize_t k = round_up(self.centres.n, VECTOR_PAD)
        cdef Py_ssize_t d = round_up(self.points.d, 2 * VECTOR_PAD)
        worker.distances = <double*>self.allocate(k * sizeof(double))
        if self.points.d <= LANE_COLUMNS:
            worker.columns = <double*>self.allocate(VECTOR_PAD * d * sizeof(double))
        if self.screens:
            worker.rivals = <int64_t*>self.allocate(NEAREST_ROWS * k * sizeof(int64_t))
            worker.words = WordScratch(
                <float*>self.allocate(MAX_TILE_ROWS * d * sizeof(float)),
                <int32_t*>self.allocate((NEAREST_ROWS + MAX_TILE_ROWS) * d // 2 * sizeof(int32_t)),
                <float*>self.allocate((NEAREST_ROWS + MAX_TILE_ROWS) * k * sizeof(float)),
            )
            memset(worker.words.values, 0, MAX_TILE_ROWS * d * sizeof(float))
        return 0

    cdef int code_centres(self, Team team, int n_workers) except -1:
        cdef Py_ssize_t k = round_up(self.centres.n, VECTOR_PAD)
        self.choose_frame()
        self.codes.n = self.centres.n
        self.codes.pairs = <int32_t*>self.allocate(k * ceil_div(self.centres.d, 2) * 4)
        self.codes.lengths = <float*>self.allocate(3 * k * sizeof(float))
        self.codes.lows, self.codes.highs = self.codes.lengths + k, self.codes.lengths + 2 * k
        self.is_coding = True
        team.run(self, ceil_div(self.centres.n, tiles.panel_width), n_workers)
        self.is_coding = False
        return 0

    cdef int choose_frame(self) except -1:
        """Take medians over some centres, so that a far one sets neither origin nor unit.

        Float32 points are centred in float32, which must then hold both.
        """
        cdef Py_ssize_t i, j, d = self.centres.d
        cdef double* origin = <double*>self.allocate(d * sizeof(double))
        cdef Matrix point = Matrix(origin, 1, d, d, 1, False)
        cdef int64_t[SAMPLE] sample
        cdef const double* x[SAMPLE]
        cdef double[SAMPLE] gaps
        cdef int exponent
        for i in range(SAMPLE):
            sample[i] = i * self.centres.n // SAMPLE
            x[i] = <double*>self.centres.data + sample[i] * d
        for j in range(d):
            origin[j] = middle(middle(x[0][j], x[1][j], x[2][j]), middle(x[3][j], x[4][j], x[5][j]),
                               middle(x[6][j], x[7][j], x[8][j]))
        for j in range(d if self.points.single else 0):
            origin[j] = <float>middle(-FLT_MAX, origin[j], FLT_MAX)
        tiles.row_keys(MAX_ABSOLUTE, &point, 0, &self.centres, sample, SAMPLE, gaps)
        spreads = sorted([gaps[i] for i in range(SAMPLE) if gaps[i]] or [1])
        frexp(spreads[len(spreads) // 2], &exponent)
        exponent = clamp(exponent, -120, 120) if self.points.single else max(exponent, -400)
        self.codes.frame.centre, self.codes.frame.unit = origin, ldexp(1, -exponent)
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* own = self.workers + worker
        if self.is_coding:
            tiles.code_centres(&self.codes, &self.centres, task * tiles.panel_width, &own.words)
            return False
        cdef Py_ssize_t i, n, first = task * self.task_rows + step * self.step_rows
        cdef Py_ssize_t stop = min((task + 1) * self.task_rows, self.points.n)
        cdef Py_ssize_t pause = min(first + self.step_rows, stop)
        while first < pause:
            n = min(self.run_rows, stop - first)
            if self.screens:
                self.screen(own, first, n, min(self.run_rows, stop - first - n))
            elif n >= LEAST_POINTS:
                self.evaluate(own, first, n)
            else:
                for i in range(first, stop):
                    self.settle(own, i, self.everything, self.centres.n)
            first += n
        return first < stop

    cdef void screen(self, Worker* own, Py_ssize_t first, Py_ssize_t n,
                     Py_ssize_t n_ahead) noexcept nogil:
        cdef Matrix rows = part(&self.points, first, n, 0, self.points.d)
        cdef Py_ssize_t[NEAREST_ROWS] ends
        cdef Py_ssize_t i, start = 0
        tiles.list_nearest(&self.codes, &rows, n_ahead, &own.words, own.rivals, ends)
        if rows.d <= LANE_COLUMNS and 3 * (ends[n - 1] - n) > n * self.centres.n:
            self.evaluate(own, first, n)  # the bounds are loose here, as beside a fill value
            return
        for i in range(n):
            if ends[i] - start == 1 and self.distances == NULL:
                self.labels[first + i] = own.rivals[start]
            else:
                self.settle(own, first + i, own.rivals + start, ends[i] - start)
            start = ends[i]

    cdef void evaluate(self, Worker* own, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Matrix rows = part(&self.points, first, n, 0, self.points.d)
        cdef DistanceView metric = self.metric
        cdef int64_t[LANE_ROWS] labels
        cdef double[LANE_ROWS] keys
        cdef Py_ssize_t i
        # From a cosine key of 2, a report may be settled or capped, and so tie with a later one.
        cdef double most = 2 - 8 * metric.slack if metric.report == HALF else 1e308
        tiles.nearest_keys(metric.norm.kind, &rows, &self.centres, metric.slack, own.columns,
                           labels, keys)
        for i in range(n):
            if labels[i] < 0 or keys[i] > most:
                self.settle(own, first + i, self.everything, self.centres.n)
            else:
                self.labels[first + i] = labels[i]
                if self.distances != NULL:
                    self.distances[first + i] = report(&metric, keys[i])

    cdef void settle(self, Worker* own, Py_ssize_t row, const int64_t* rivals,
                     Py_ssize_t n) noexcept nogil:
        """Take the first of the nearest among some ascending centres."""
        cdef Py_ssize_t i, best = 0
        canonical_distances(&self.metric, &self.points, row, &self.centres, rivals, n,
                            own.distances)
        for i in range(1, n):
            if own.distances[i] < own.distances[best]:
                best = i
        self.labels[row] = rivals[best]
        if self.distances != NULL:
            self.distances[row] = own.distances[best]


def can_label(Distance distance, Py_ssize_t k, Py_ssize_t d):
    """Say whether `nearest_centres` suits k centres of d coordinates, under this metric."""
    if distance.metric.formula != NULL or k == 0:
        return False
    if distance.metric.norm.kind == SUM_SQUARES:
        return k <= MOST_CENTRES and k * d <= MOST_VALUES and d <= MOST_COLUMNS
    is_tiled = distance.metric.norm.kind in (SUM_ABSOLUTE, MAX_ABSOLUTE)
    return is_tiled and d <= LANE_COLUMNS and k * d <= UNSCREENED_VALUES


def nearest_centres(Distance distance, cnp.ndarray points, centres, bint measures, Team team):
    """Return the distances from C-contiguous (n, d) points to the nearest of (k, d) centres.

    There are none unless it `measures`. Also return which centre that is, and of equals the first.
    """
    cdef NearestCentres job = NearestCentres.__new__(NearestCentres)
    labels, distances = np.empty(len(points), np.int64), np.empty(len(points) * measures)
    job.metric = distance.metric
    job.hold_matrix(&job.points, points)
    job.hold_matrix(&job.centres, np.ascontiguousarray(centres, np.float64))
    job.hold_array(&job.labels, labels)
    job.hold_array(&job.distances, distances if measures else None)
    if len(points):
        job.run(team)
    return distances, labels
