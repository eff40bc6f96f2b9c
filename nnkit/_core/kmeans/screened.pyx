"""Assigning points to their nearest centres through the int8 screen.

With bounds, a pair is skipped while the centres' drifts cannot have made it the nearest (Elkan
2003). Where a bound for each centre would take too much memory, centres share them in groups
(Ding and others 2015). A point with many pairs in doubt is screened against all the centres.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint16_t

from nnkit._core.brute.screen cimport Screen
from nnkit._core.kmeans.bounds cimport above, below, drift
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances, nominal_key
from nnkit._core.runtime.matrix cimport address, item_size
from nnkit._core.runtime.order cimport precedes
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    GROUP_RUN, MAX_PANEL_WIDTH, MAX_TILE_ROWS, VECTOR_PAD, Bounds, Codes, Matrix,
)

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    # At most: the rows in a task; their codes, which must stay in cache; and products of codes.
    TASK_ROWS = 510
    TASK_BYTES = 1 << 17
    TASK_PRODUCTS = 1 << 28
    MANY_TASKS = 128
    # A point's bounds take at most one and a half times the memory of its float32 coordinates.
    GROUPS_PER_COLUMN = 3
    # A group that has travelled this many times the frame's diagonal leaves its bounds too few bits.
    MOST_TRAVEL = 4

# The squared length of the centres that pad the last panel, above that of any real one.
cdef float FAR = 1e37


cdef struct Worker:
    int32_t* scratch
    int32_t* rivals
    # The point that awaits its canonical distances to some contenders.
    Py_ssize_t waiting, n_contenders
    int64_t* contenders
    double* distances


cdef inline Codes* swept(Screen screen) noexcept nogil:
    return &screen.codes if screen.axes is None else &screen.short.codes


@cython.final
cdef class ScreenedAssigner(Job):
    """Labels the rows of C-contiguous (n, d) `points` with k centres.

    `screen` has the points' codes, by row and as queries. If it has axes, bounds are renewed from
    the short rows.
    """

    cdef Distance distance
    cdef Screen screen, centre_panels, centre_rows
    cdef Matrix data, centres, previous
    cdef Bounds bounds
    cdef float[::1] drifts, travel
    cdef int32_t[::1] lapsed  # the places of the bounds that must be dropped
    cdef Py_ssize_t n_lapsed, task_rows, most_listed
    cdef bint keeps_bounds
    cdef Worker** workers
    cdef Team team
    cdef int n_workers

    def __init__(self, cnp.ndarray points, Screen screen, Py_ssize_t k, Distance distance,
                 bint keeps_bounds, Team team):
        self.screen, self.distance = screen, distance
        self.keeps_bounds, self.team = keeps_bounds, team
        self.hold_matrix(&self.data, points)
        self.centre_panels = Screen(screen.centre, screen.frame.unit, axes=screen.axes)
        self.centre_rows = Screen(screen.centre, screen.frame.unit, by_row=True)
        self.centre_rows.codes.limit, self.centre_rows.codes.bias = tiles.code_limit, 0
        cdef Py_ssize_t n = self.data.n, d = self.data.d, padded = round_up(k, tiles.panel_width)
        cdef Py_ssize_t group_size = ceil_div(k, round_up(GROUPS_PER_COLUMN * d + 1, GROUP_RUN))
        self.make_bounds(k, round_up(ceil_div(k, group_size), GROUP_RUN))
        # In panels a pair takes about a third of the time, and every bound is renewed.
        self.most_listed = (padded * (d + 160) // (3 * (d + 230)) + 4) // group_size
        cdef Py_ssize_t row_cost = padded * (d + 160)
        self.task_rows = MAX_TILE_ROWS * tiles.tile_rows * clamp(
            min(TASK_BYTES // d, TASK_PRODUCTS // row_cost, n // MANY_TASKS, TASK_ROWS)
            // (MAX_TILE_ROWS * tiles.tile_rows), 1, TASK_ROWS
        )
        self.n_workers = team.workers(n * (50 + 0.003 * row_cost))
        self.equip_workers(round_up(k, MAX_PANEL_WIDTH) + 2 * MAX_PANEL_WIDTH)

    cdef int make_bounds(self, Py_ssize_t k, Py_ssize_t n_groups) except -1:
        self.bounds.n_centres, self.bounds.n_groups = k, n_groups
        groups = np.arange(max(round_up(k, GROUP_RUN), n_groups), dtype=np.int32) % n_groups
        runs, halves = divmod(groups, GROUP_RUN)
        halves, lanes = divmod(halves, GROUP_RUN // 2)
        self.hold_array(&self.bounds.places, GROUP_RUN * runs + 2 * lanes + halves)
        self.hold_array(&self.bounds.uppers, np.empty(self.data.n, np.float32))
        self.hold_array(&self.bounds.lowers, aligned_zeros(self.data.n * n_groups, np.uint16))
        self.travel = travel = np.zeros(len(groups), np.float32)
        self.drifts, self.lapsed = np.empty(k, np.float32), np.empty(n_groups, np.int32)
        return self.hold_array(&self.bounds.travel, travel)

    cdef int equip_workers(self, Py_ssize_t room) except -1:
        cdef Py_ssize_t tile_values = MAX_TILE_ROWS * (room + self.screen.codes.n_groups)
        cdef int worker
        self.workers = <Worker**>self.allocate(self.n_workers * sizeof(Worker*))
        for worker in range(self.n_workers):
            self.workers[worker] = <Worker*>self.allocate(sizeof(Worker))
            self.workers[worker][0] = Worker(
                <int32_t*>self.allocate(tile_values * sizeof(int32_t)),
                <int32_t*>self.allocate(room * sizeof(int32_t)), 0, 0,
                <int64_t*>self.allocate(room * sizeof(int64_t)),
                <double*>self.allocate(room * sizeof(double)),
            )
        return 0

    def assign(self, cnp.ndarray centres, cnp.ndarray labels):
        """Update the (n,) `labels`, as the last call left them, for (k, d) float64 centres."""
        cdef Py_ssize_t c
        self.hold_matrix(&self.centres, centres)
        self.hold_array(&self.bounds.labels, labels)
        self.centre_rows.write(centres, 0, self.team)
        self.centre_panels.write(centres, 0, self.team)
        for c in range(self.centres.n, round_up(self.centres.n, VECTOR_PAD)):
            swept(self.centre_panels).square[c] = FAR
        if self.previous.data != NULL:
            self.measure_travel()
        self.team.run(self, ceil_div(self.data.n, self.task_rows), self.n_workers)
        if self.keeps_bounds:
            self.hold_matrix(&self.previous, centres)

    cdef void measure_travel(self) noexcept:
        cdef Py_ssize_t group, c, k = self.centres.n, n_groups = self.bounds.n_groups
        cdef float travel, most
        self.n_lapsed = 0
        for group in range(min(k, n_groups)):
            most, c = 0, group
            while c < k:
                self.drifts[c] = drift(&self.screen.frame, &self.previous, &self.centres, c)
                most, c = max(most, self.drifts[c]), c + n_groups
            travel = (<double>self.travel[group] + most) * (1 + 2.0 ** -23)
            if travel > MOST_TRAVEL * sqrt(self.data.d):
                self.lapsed[self.n_lapsed], travel = self.bounds.places[group], 0
                self.n_lapsed += 1
            self.travel[group] = travel
        for c in range(n_groups, k):
            self.travel[c] = self.travel[c - n_groups]

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef int64_t[TASK_ROWS] rows
        cdef Py_ssize_t i, first = task * self.task_rows
        cdef Py_ssize_t n = min(self.task_rows, self.data.n - first)
        for i in range(n):
            rows[i] = first + i
        if self.previous.data != NULL:
            self.loosen(first, first + n)
            # A first look at the bounds spares some points' codes, unless those are the shorter.
            if 2 * self.bounds.n_groups <= self.data.d + 64:
                n = tiles.list_doubtful(&self.bounds, first, first + n, rows)
            n = self.label_rows(worker, rows, n, self.most_listed)
        tiles.renew_bounds(&self.bounds, swept(self.screen), swept(self.centre_panels), rows, n,
                           worker.scratch)
        self.label_rows(worker, rows, n, self.bounds.n_groups)
        self.settle(worker)
        return False

    cdef inline void loosen(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef float* uppers = self.bounds.uppers
        cdef uint16_t* lowers = self.bounds.lowers
        cdef float up = 1 + 2.0 ** -22
        cdef Py_ssize_t i, j
        for i in range(first, stop):
            uppers[i] = (uppers[i] + self.drifts[self.bounds.labels[i]]) * up
        for j in range(self.n_lapsed):
            for i in range(first, stop):
                lowers[i * self.bounds.n_groups + self.lapsed[j]] = 0

    cdef Py_ssize_t label_rows(self, Worker* worker, int64_t* rows, Py_ssize_t n,
                               Py_ssize_t most) noexcept nogil:
        """Label the rows that have at most `most` groups in doubt, and list the others."""
        cdef Py_ssize_t i, row, n_rivals, n_left = 0
        tiles.tighten_uppers(&self.bounds, &self.screen.codes, &self.centre_rows.codes, rows, n)
        for i in range(n):
            row = rows[i]
            n_rivals = tiles.list_rivals(&self.bounds, row, most, worker.scratch, worker.rivals)
            if n_rivals > 1:
                n_rivals = tiles.weigh_rivals(
                    &self.bounds, &self.screen.codes, &self.centre_rows.codes, row,
                    rows[min(i + 1, n - 1)], worker.rivals, n_rivals, worker.scratch,
                )
            if n_rivals == 1:
                self.bounds.labels[row] = worker.rivals[0]
            elif n_rivals > 1:
                self.defer(worker, row, n_rivals)
            else:
                rows[n_left] = row
                n_left += 1
        return n_left

    cdef inline void defer(self, Worker* worker, Py_ssize_t row, Py_ssize_t n) noexcept nogil:
        """Fetch a row that the codes leave in doubt, and meanwhile settle the last such row."""
        cdef Py_ssize_t i
        for i in range(min(self.data.d * item_size(self.data.single) >> 6, 64) + 1):
            prefetch(<char*>address(&self.data, row, 0) + 64 * i)
        self.settle(worker)
        worker.waiting, worker.n_contenders = row, n
        for i in range(n):
            worker.contenders[i] = worker.rivals[i]

    cdef void settle(self, Worker* worker) noexcept nogil:
        """Evaluate the waiting row's contenders, and put the losers back in its bounds."""
        cdef Py_ssize_t i, row = worker.waiting, n = worker.n_contenders, winner = 0
        if n == 0:
            return
        cdef const DistanceView* metric = &self.distance.metric
        cdef const int64_t* contenders = worker.contenders
        cdef double* distances = worker.distances
        worker.n_contenders = 0
        canonical_distances(metric, &self.data, row, &self.centres, contenders, n, distances)
        for i in range(1, n):
            if precedes(distances[i], contenders[i], distances[winner], contenders[winner]):
                winner = i
        self.bounds.labels[row] = contenders[winner]
        self.bounds.uppers[row] = above(&self.screen.frame, nominal_key(metric, distances[winner]))
        for i in range(n):
            if i != winner:
                tiles.keep_lower(&self.bounds, row, contenders[i],
                                 below(&self.screen.frame, nominal_key(metric, distances[i])))
