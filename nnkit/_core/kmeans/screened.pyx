"""Assigning points to their nearest centres through the int8 screen.

Points are sorted by cluster, and go across SIMD lanes in bundles. A bundle has a slack for each
centre: how much further that is from each of its points than the point's own centre, at least.
It skips the centre until drifts have spent that. These are the bounds of Elkan (2003), shared by
neighbours, which makes them small and keeps the tiles full. docs/exactness.md has the proofs.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from nnkit._core.brute.screen cimport Screen
from nnkit._core.kmeans.bounds cimport above, below, drift
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances, nominal_key
from nnkit._core.runtime.matrix cimport address, item_size
from nnkit._core.runtime.order cimport precedes
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, lowest_bit, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport BUNDLE, VECTOR_PAD, Bundle, Codes, Contender, Matrix

from nnkit._core.runtime.arrays import ramp, take
from nnkit._core.runtime.sort import stable_order

cnp.import_array()

cdef enum:
    # At most: the bundles in a task, and its products of codes.
    TASK_BUNDLES = 64
    TASK_PRODUCTS = 1 << 28
    # Slack takes at most this many bytes for a row, and these for each of its columns.
    ROW_BYTES = 64
    COLUMN_BYTES = 4
    # Up to this many centres, a second look at the slack costs less than a tile that is half full.
    FEW_CENTRES = 128
    # Contenders are compared in float32 only up to this many, and from this many columns on.
    MOST_COMPARED = 4
    LEAST_COMPARED_COLUMNS = 64
    # An exact upper bound rises by the whole drift, and is kept if it gains this many drifts.
    LEAST_GAINED_DRIFTS = 3

# Distances and drifts count as this at most, which spends any slack. So none is infinite.
cdef float FAR = 1e30


cdef struct Doubts:
    # The lanes of a bundle that the codes left with several contenders.
    Py_ssize_t bundle, n_contenders
    uint32_t lanes
    Contender* contenders


cdef struct Worker:
    Bundle bundle, short
    Doubts found, waiting
    int32_t* listed
    float* lowers
    float* slack  # for bundles that keep none
    int64_t* rivals
    double* distances


cdef enum Stage:
    MEASURING  # the centres
    GUESSING  # by the short rows
    LABELLING


@cython.final
cdef class ScreenedAssigner(SteadyJob):
    """Labels the rows of C-contiguous (n, d) `points` with k centres.

    `screen` has the points' codes, by row and as queries. If it has axes, a centre whose slack is
    spent meets the short rows first.
    """

    cdef Distance distance
    cdef Screen screen, centre_codes
    cdef Matrix data, centres, previous
    cdef int64_t* labels
    # By place in the bundles, the last of which is filled by repeating a row. A row's owner is its
    # label, kept here to be read in order.
    cdef int64_t[::1] rows, owners
    cdef float[::1] uppers
    cdef float[:, ::1] slack  # centre c has column c >> shift
    cdef float[::1] drifts, group_drifts, no_drifts
    cdef float[:, ::1] framed  # the centres, as `compare_centres` reads them
    cdef Py_ssize_t k, n_bundles, n_groups, task_bundles
    cdef int shift, n_workers
    cdef bint keeps_bounds, is_sorted, is_fresh
    cdef Stage stage
    cdef Worker** workers
    cdef Team team

    def __init__(self, cnp.ndarray points, Screen screen, Py_ssize_t k, Distance distance,
                 bint keeps_bounds, Team team):
        self.screen, self.k, self.distance = screen, k, distance
        self.keeps_bounds, self.team = keeps_bounds, team
        self.hold_matrix(&self.data, points)
        cdef Py_ssize_t n = self.data.n, d = self.data.d
        self.centre_codes = Screen(screen.centre, screen.frame.unit, by_row=True, as_queries=True,
                                   axes=screen.axes)
        self.centre_codes.codes.limit, self.centre_codes.codes.bias = tiles.code_limit, 0
        if screen.axes is not None:
            self.centre_codes.short.codes.limit = tiles.code_limit
            self.centre_codes.short.codes.bias = 0
        self.n_bundles = ceil_div(n, BUNDLE)
        self.rows = ramp(BUNDLE * self.n_bundles, team)
        self.rows[n:] = n - 1
        self.owners = np.empty(len(self.rows), np.int64)
        self.uppers = np.empty(len(self.rows), np.float32)
        while 4 * (k >> self.shift) > BUNDLE * (ROW_BYTES + COLUMN_BYTES * d):
            self.shift += 1
        self.n_groups = ((k - 1) >> self.shift) + 1
        self.drifts = np.zeros(k, np.float32)
        self.group_drifts, self.no_drifts = np.zeros((2, round_up(self.n_groups, VECTOR_PAD)),
                                                     np.float32)
        self.slack = np.empty((self.n_bundles * keeps_bounds, len(self.no_drifts)), np.float32)
        self.framed = np.zeros((k, 4 * screen.codes.n_groups), np.float32)
        cdef Py_ssize_t row_cost = (k + 8) * (d + 100)
        self.task_bundles = clamp(min(TASK_PRODUCTS // (BUNDLE * row_cost),
                                      self.n_bundles // (3 * MANY_TASKS // 2)), 1, TASK_BUNDLES)
        self.n_workers = team.workers(n * (20 + 0.05 * d + 0.002 * row_cost))
        self.workers = <Worker**>self.allocate(self.n_workers * sizeof(Worker*))
        for worker in range(self.n_workers):
            self.workers[worker] = self.new_worker()

    cdef Worker* new_worker(self) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Py_ssize_t room = self.k + 2 * VECTOR_PAD
        memset(worker, 0, sizeof(Worker))
        self.equip(&worker.bundle, self.data.d)
        if self.screen.axes is not None:
            self.equip(&worker.short, self.screen.axes.projection.width)
        worker.found.contenders = <Contender*>self.allocate(room * sizeof(Contender))
        worker.waiting.contenders = <Contender*>self.allocate(room * sizeof(Contender))
        worker.listed = <int32_t*>self.allocate(room * sizeof(int32_t))
        worker.lowers = <float*>self.allocate(room * BUNDLE * sizeof(float))
        worker.slack = <float*>self.allocate(room * sizeof(float))
        worker.rivals = <int64_t*>self.allocate(room * sizeof(int64_t))
        worker.distances = <double*>self.allocate(room * sizeof(double))
        return worker

    cdef int equip(self, Bundle* bundle, Py_ssize_t d) except -1:
        bundle.n_groups = ceil_div(d, 4)
        bundle.codes = <int32_t*>self.allocate(4 * BUNDLE * (bundle.n_groups + VECTOR_PAD))
        return 0

    def assign(self, cnp.ndarray centres, cnp.ndarray labels):
        """Update the (n,) `labels`, as the last call left them, for (k, d) float64 centres."""
        self.hold_matrix(&self.centres, centres)
        self.hold_array(&self.labels, labels)
        self.centre_codes.write(centres, 0, self.team)
        self.stage = MEASURING
        self.share_out(self.team, self.n_groups, self.team.workers(self.k * (50 + self.data.d)))
        if self.previous.data == NULL:
            if self.keeps_bounds and self.screen.axes is not None:
                self.run(GUESSING)
                self.sort()
        elif not self.is_sorted:
            self.sort()
        self.run(LABELLING)
        self.is_fresh = False
        if self.keeps_bounds:
            self.hold_matrix(&self.previous, centres)

    cdef int run(self, Stage stage) except -1:
        self.stage = stage
        return self.share_out(self.team, ceil_div(self.n_bundles, self.task_bundles),
                              self.n_workers)

    cdef int sort(self) except -1:
        """Make new bundles, in order of cluster and then of distance. They have no slack."""
        cdef Py_ssize_t n = self.data.n
        keys = np.asarray(self.owners)[:n] << 32 | np.asarray(self.uppers)[:n].view(np.uint32)
        order = stable_order(keys, self.team)
        order = np.append(order, np.full(len(self.rows) - n, order[n - 1]))
        self.rows = take(np.asarray(self.rows), order, self.team)
        self.owners = take(np.asarray(self.owners), order, self.team)
        self.is_sorted = self.is_fresh = True
        return 0

    cdef bint work(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if self.stage == MEASURING:
            self.measure(task)
            return False
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t at = task * self.task_bundles
        cdef Py_ssize_t following, stop = min(at + self.task_bundles, self.n_bundles)
        if self.stage == GUESSING:
            for at in range(at, stop):
                self.guess(worker, at)
            return False
        # While one bundle is sifted, the next one's codes and the last one's rows are on their way.
        at = self.next_in_doubt(worker, at, stop)
        while at < stop:
            following = self.next_in_doubt(worker, at + 1, stop)
            self.fetch_places(BUNDLE * min(at + 3, self.n_bundles - 1))
            self.sift(worker, at, &self.rows[BUNDLE * following] if following < stop else NULL)
            self.settle(worker)
            worker.found, worker.waiting = worker.waiting, worker.found
            at = following
        self.settle(worker)
        return False

    cdef inline void fetch_places(self, Py_ssize_t first) noexcept nogil:
        prefetch(&self.uppers[first])
        prefetch(&self.rows[first])
        prefetch(&self.rows[first + BUNDLE // 2])
        prefetch(&self.owners[first])
        prefetch(&self.owners[first + BUNDLE // 2])

    cdef void measure(self, Py_ssize_t group) noexcept nogil:
        """Find how far a group's centres have moved, and put them in the frame."""
        cdef Py_ssize_t c, j, run = self.screen.codes.n_groups
        cdef const double* origin = self.screen.frame.centre
        cdef const double* centre
        cdef double unit = self.screen.frame.unit
        cdef float* out
        cdef float most = 0
        for c in range(group << self.shift, min((group + 1) << self.shift, self.k)):
            if self.previous.data != NULL:
                self.drifts[c] = min(drift(&self.screen.frame, &self.previous, &self.centres, c),
                                     FAR)
                most = max(most, self.drifts[c])
            centre, out = <const double*>address(&self.centres, c, 0), &self.framed[c, 0]
            for j in range(self.data.d):
                out[(j & 3) * run + (j >> 2)] = (centre[j] - origin[j]) * unit
        self.group_drifts[group] = most

    cdef inline void clear(self, Bundle* bundle, float* slack) noexcept nogil:
        """Begin with no bounds."""
        cdef Py_ssize_t g, lane
        for lane in range(BUNDLE):
            bundle.uppers[lane] = FAR
        memset(slack, 0, self.n_groups * sizeof(float))
        for g in range(self.n_groups, self.no_drifts.shape[0]):
            slack[g] = INFINITY

    cdef inline void loosen(self, Py_ssize_t at, float* uppers) noexcept nogil:
        """Write a bundle's upper bounds after the drifts."""
        cdef const float* before = &self.uppers[BUNDLE * at]
        cdef const int64_t* owners = &self.owners[BUNDLE * at]
        cdef const float* drifts = &self.drifts[0]
        cdef float up = 1 + 2.0 ** -22
        cdef int lane
        for lane in range(BUNDLE):
            uppers[lane] = min((before[lane] + drifts[owners[lane]]) * up, FAR)

    cdef inline float rise(self, Py_ssize_t at, const float* uppers) noexcept nogil:
        """Return the most by which new upper bounds exceed a bundle's last."""
        cdef const float* before = &self.uppers[BUNDLE * at]
        cdef float most = 0
        cdef int lane
        for lane in range(BUNDLE):
            most = max(most, uppers[lane] - before[lane])
        return most

    cdef Py_ssize_t next_in_doubt(self, Worker* worker, Py_ssize_t at,
                                  Py_ssize_t stop) noexcept nogil:
        """Pass over bundles whose slack outlasts the drifts, without a look at their codes."""
        cdef float[BUNDLE] uppers
        cdef const float* drifts = &self.group_drifts[0]
        cdef float rise
        while at < stop and self.is_sorted and not self.is_fresh:
            if not tiles.has_slack(&self.slack[at, 0], drifts, 0, self.n_groups):
                break
            self.loosen(at, uppers)
            rise = self.rise(at, uppers)
            if not tiles.has_slack(&self.slack[at, 0], drifts, rise, self.n_groups):
                break
            tiles.spend_slack(&self.slack[at, 0], drifts, rise, self.n_groups, worker.listed)
            memcpy(&self.uppers[BUNDLE * at], uppers, sizeof(uppers))
            at += 1
        return at

    cdef inline Py_ssize_t expand(self, int32_t* listed, Py_ssize_t n) noexcept nogil:
        """Turn a list of groups into one of their centres, and pad it. Return its length."""
        cdef Py_ssize_t i, c, first, size = 1 << self.shift, length = n
        if self.shift:
            for i in range(n):
                first = listed[i] = listed[i] << self.shift
                for c in range(first + 1, min(first + size, self.k)):
                    listed[length], length = c, length + 1
        memset(listed + length, 0, VECTOR_PAD * sizeof(int32_t))
        return length

    cdef inline Py_ssize_t list_spent(self, float* slack, const float* drifts, float rise,
                                      int32_t* listed) noexcept nogil:
        cdef Py_ssize_t n = tiles.spend_slack(slack, drifts, rise, self.n_groups, listed)
        return self.expand(listed, n)

    cdef inline Py_ssize_t list_owners(self, Py_ssize_t at, float* slack,
                                       int32_t* listed) noexcept nogil:
        cdef Py_ssize_t i, group, n = 0
        for i in range(BUNDLE * at, BUNDLE * (at + 1)):
            group = listed[n] = self.owners[i] >> self.shift
            n += slack[group] < INFINITY
            slack[group] = INFINITY
        return self.expand(listed, n)

    cdef void guess(self, Worker* worker, Py_ssize_t at) noexcept nogil:
        """Give each of a bundle's rows an owner that is near it on the axes."""
        cdef Py_ssize_t n
        self.clear(&worker.short, worker.slack)
        n = self.list_spent(worker.slack, &self.no_drifts[0], 0, worker.listed)
        self.weigh_on_axes(worker, at, worker.listed, n, worker.lowers)
        tiles.renew_slack(&worker.short, worker.listed, n, worker.lowers, self.shift, worker.slack,
                          worker.found.contenders)
        self.keep(at, &worker.short)

    cdef void sift(self, Worker* worker, Py_ssize_t at, const int64_t* next_rows) noexcept nogil:
        """Label a bundle as far as codes can tell, and leave the rest in `found`.

        Its owners are weighed first, since upper bounds then rise by far less than the drifts.
        """
        cdef Bundle* bundle = &worker.bundle
        cdef const Codes* points = &self.screen.codes
        cdef const Codes* centres = &self.centre_codes.codes
        cdef const float* drifts = &self.group_drifts[0]
        cdef float* slack = &self.slack[at, 0] if self.is_sorted else worker.slack
        cdef Py_ssize_t n_first = 0
        cdef float rise = 0
        tiles.gather_bundle(points, &self.rows[BUNDLE * at], bundle)
        if self.is_sorted and not self.is_fresh:
            self.loosen(at, bundle.uppers)
        else:
            self.clear(bundle, slack)
        if self.is_sorted:
            n_first = self.list_owners(at, slack, worker.listed)
            if self.k <= FEW_CENTRES and self.screen.axes is None:
                n_first += self.list_spent(slack, drifts, 0, worker.listed + n_first)
                drifts = &self.no_drifts[0]
            tiles.weigh_bundle(bundle, centres, worker.listed, n_first, worker.lowers, points,
                               next_rows)
            rise, next_rows = self.rise(at, bundle.uppers), NULL
        cdef int32_t* others = worker.listed + n_first
        cdef float* lowers = worker.lowers + BUNDLE * n_first
        cdef Py_ssize_t n = self.list_spent(slack, drifts, rise, others)
        if n and self.is_sorted and self.screen.axes is not None:
            n = self.thin_on_axes(worker, at, others, n, lowers)
        tiles.weigh_bundle(bundle, centres, others, n, lowers, points, next_rows)
        worker.found.bundle = at
        worker.found.n_contenders = tiles.renew_slack(
            bundle, worker.listed, n_first + n, worker.lowers, self.shift, slack,
            worker.found.contenders,
        )
        self.compare(worker, slack)
        self.keep(at, bundle)

    cdef inline void weigh_on_axes(self, Worker* worker, Py_ssize_t at, const int32_t* listed,
                                   Py_ssize_t n, float* lowers) noexcept nogil:
        tiles.gather_bundle(&self.screen.short.codes, &self.rows[BUNDLE * at], &worker.short)
        tiles.weigh_bundle(&worker.short, &self.centre_codes.short.codes, listed, n, lowers, NULL,
                           NULL)

    cdef Py_ssize_t thin_on_axes(self, Worker* worker, Py_ssize_t at, int32_t* listed,
                                 Py_ssize_t n, float* lowers) noexcept nogil:
        """Renew listed centres' slack from the short rows, and list those that still have none."""
        cdef float* slack = &self.slack[at, 0]
        cdef Contender* left = worker.found.contenders
        cdef Py_ssize_t i
        self.weigh_on_axes(worker, at, listed, n, lowers)
        worker.short.uppers = worker.bundle.uppers  # short rows give no upper bounds
        n = tiles.renew_slack(&worker.short, listed, n, lowers, self.shift, slack, left)
        for i in range(n):
            slack[left[i].centre >> self.shift] = 0
        return self.list_spent(slack, &self.no_drifts[0], 0, listed)

    cdef inline void keep(self, Py_ssize_t at, const Bundle* bundle) noexcept nogil:
        cdef const int64_t* rows = &self.rows[BUNDLE * at]
        cdef int64_t* owners = &self.owners[BUNDLE * at]
        cdef int lane
        memcpy(&self.uppers[BUNDLE * at], bundle.uppers, sizeof(bundle.uppers))
        for lane in range(BUNDLE):
            if not self.is_sorted or owners[lane] != bundle.labels[lane]:
                self.labels[rows[lane]] = owners[lane] = bundle.labels[lane]

    cdef inline Py_ssize_t list_rivals(self, const Doubts* doubts, int lane,
                                       int64_t* rivals) noexcept nogil:
        """List the places of a lane's contenders."""
        cdef Py_ssize_t i, n = 0
        for i in range(doubts.n_contenders):
            rivals[n] = i
            n += doubts.contenders[i].lanes >> lane & 1
        return n

    cdef void compare(self, Worker* worker, float* slack) noexcept nogil:
        """Strike out the contenders that lose to another, and fetch the rows still in doubt."""
        cdef Doubts* doubts = &worker.found
        cdef Contender* best
        cdef Contender* other
        cdef uint32_t seen = 0, shared = 0
        cdef Py_ssize_t i, n, n_left, row
        cdef int lane, verdict, most = MOST_COMPARED * (self.data.d >= LEAST_COMPARED_COLUMNS)
        for i in range(doubts.n_contenders):
            shared |= seen & doubts.contenders[i].lanes
            seen |= doubts.contenders[i].lanes
        doubts.lanes = shared
        while shared:
            lane, shared = lowest_bit(shared), shared & (shared - 1)
            row = self.rows[BUNDLE * doubts.bundle + lane]
            n = n_left = self.list_rivals(doubts, lane, worker.rivals)
            best = doubts.contenders + worker.rivals[0]
            for i in range(1, n if n <= most else 0):
                other = doubts.contenders + worker.rivals[i]
                verdict = tiles.compare_centres(
                    &self.screen.frame, &self.screen.codes, row, &self.framed[best.centre, 0],
                    &self.framed[other.centre, 0],
                    self.length(best.centre) + self.length(other.centre),
                )
                if verdict > 0:
                    best, other = other, best
                if verdict:
                    other.lanes ^= 1 << lane
                    slack[other.centre >> self.shift], n_left = 0, n_left - 1
            if n_left == 1:
                worker.bundle.labels[lane] = best.centre
                doubts.lanes ^= 1 << lane
            else:
                for i in range(min(self.data.d * item_size(self.data.single) >> 6, 64) + 1):
                    prefetch(<char*>address(&self.data, row, 0) + 64 * i)

    cdef inline float length(self, Py_ssize_t c) noexcept nogil:
        return sqrt(self.centre_codes.codes.square[c]) + self.centre_codes.codes.error[c]

    cdef void settle(self, Worker* worker) noexcept nogil:
        """Evaluate the contenders of the waiting rows, and put the losers back in the slack."""
        cdef const DistanceView* metric = &self.distance.metric
        cdef Doubts* doubts = &worker.waiting
        cdef int64_t* rivals = worker.rivals
        cdef double* distances = worker.distances
        cdef float* slack
        cdef float upper, lower
        cdef Py_ssize_t i, n, place, winner
        cdef int lane
        while doubts.lanes:
            lane, doubts.lanes = lowest_bit(doubts.lanes), doubts.lanes & (doubts.lanes - 1)
            place, winner = BUNDLE * doubts.bundle + lane, 0
            n = self.list_rivals(doubts, lane, rivals)
            for i in range(n):
                rivals[i] = doubts.contenders[rivals[i]].centre
            canonical_distances(metric, &self.data, self.rows[place], &self.centres, rivals, n,
                                distances)
            for i in range(1, n):
                if precedes(distances[i], rivals[i], distances[winner], rivals[winner]):
                    winner = i
            self.labels[self.rows[place]] = self.owners[place] = rivals[winner]
            upper = above(&self.screen.frame, nominal_key(metric, distances[winner]))
            if upper + LEAST_GAINED_DRIFTS * self.drifts[rivals[winner]] < self.uppers[place]:
                self.uppers[place] = upper
            for i in range(n if self.is_sorted else 0):
                if i != winner:
                    slack = &self.slack[doubts.bundle, rivals[i] >> self.shift]
                    lower = below(&self.screen.frame, nominal_key(metric, distances[i]))
                    slack[0] = min(slack[0], lower - self.uppers[place])
