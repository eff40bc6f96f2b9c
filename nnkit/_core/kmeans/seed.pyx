"""Greedy k-means++ (Arthur and Vassilvitskii 2007).

Each round draws rows in proportion to their cost, and keeps the one that lowers the total most.
One pass of the screen bounds what each of a round's trials would gain, and finds the points that
may gain. Only the trials that may be the best are evaluated, and only on those points.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from nnkit._core.brute.scan cimport ScanPoints, screen_bound
from nnkit._core.brute.screen cimport Screen, coding_bytes, query_codes
from nnkit._core.metric.distance cimport canonical_distances, report
from nnkit._core.runtime.matrix cimport part, read_row
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, VECTOR_PAD, Codes, Matrix, Survivor, Sweep

from nnkit._core.metric.embed import embed

cnp.import_array()

cdef enum:
    # Rows in a block, at most. Blocks fix the order of sums, so their size must not depend on the
    # number of threads.
    BLOCK_ROWS = 2048
    BLOCK_VALUES = 1 << 19
    # Smaller tables have smaller blocks, down to this many values, so as to have many.
    LEAST_BLOCK_VALUES = 1 << 14


cdef class Seeding(SteadyJob):
    """The rounds, on the cost of each row. Subclasses supply the distances to the trials."""

    cdef const double[::1] weights
    cdef double[::1] costs, block_costs
    cdef double[:, ::1] gains  # of each block and trial
    cdef int64_t[::1] trials
    cdef Py_ssize_t n, block
    cdef int n_workers  # for `run_blocks`
    cdef Team team

    def __init__(self, weights, Py_ssize_t d, Py_ssize_t n_trials, Team team):
        self.n, self.team = len(weights), team
        self.block = 64 * clamp(
            clamp(self.n // MANY_TASKS, LEAST_BLOCK_VALUES // d, BLOCK_VALUES // d) // 64, 1,
            BLOCK_ROWS // 64,
        )
        self.weights = np.concatenate([weights, np.zeros(round_up(self.n, 64) - self.n)])
        self.costs = np.empty(len(self.weights))
        self.block_costs = np.empty(ceil_div(self.n, self.block))
        self.gains = np.empty((len(self.block_costs), n_trials))
        self.trials = np.empty(n_trials, dtype=np.int64)

    def choose(self, double first_share, const double[:, ::1] shares):
        """Return a row drawn by its weight, and one more for each round, while any cost is left.

        The shares are uniform random numbers, and `shares` is (n_rounds, n_trials).
        """
        cdef Py_ssize_t i, t, winner = 0
        self.costs[:] = 1
        for i in range(len(self.block_costs)):
            self.block_costs[i] = self.total(i)
        self.trials[0] = self.draw(first_share)
        self.costs[:self.n] = INFINITY
        chosen = [self.trials[0]]
        for i in range(len(shares)):
            self.adopt(winner)
            for t in range(len(self.trials)):
                self.trials[t] = self.draw(shares[i, t])
                if self.trials[t] < 0:
                    return chosen
            self.weigh()
            winner = self.best_trial()
            chosen.append(self.trials[winner])
        return chosen

    cdef int run_blocks(self) except -1:
        return self.share_out(self.team, len(self.block_costs), self.n_workers)

    cdef int adopt(self, Py_ssize_t trial) except -1:
        """Lower `costs` to the distances from this trial, and set `block_costs`."""
        raise NotImplementedError

    cdef int weigh(self) except -1:
        """Set `gains`. Those of a trial that is not the best may be too high, but not the best."""
        raise NotImplementedError

    cdef inline double saving(self, Py_ssize_t row, double distance) noexcept nogil:
        return self.weights[row] * max(self.costs[row] - distance, 0.0)

    cdef double total(self, Py_ssize_t block) noexcept nogil:
        cdef double[4] sums = [0, 0, 0, 0]
        cdef Py_ssize_t i, j, first = block * self.block
        for i in range(first >> 2, ceil_div(min(first + self.block, self.n), 4)):
            for j in range(4):
                sums[j] += self.weights[4 * i + j] * self.costs[4 * i + j]
        return (sums[0] + sums[1]) + (sums[2] + sums[3])

    cdef Py_ssize_t draw(self, double share) noexcept:
        """Return the row at this share of the total cost, or -1 if there is no cost."""
        cdef Py_ssize_t i, block = -1, row = -1
        cdef double left = 0
        for i in range(len(self.block_costs)):
            left += self.block_costs[i]
        left *= share
        for i in range(len(self.block_costs)):
            if self.block_costs[i] > 0:
                block = i
                if left < self.block_costs[i]:
                    break
                left -= self.block_costs[i]
        if block < 0:
            return -1
        for i in range(block * self.block, min((block + 1) * self.block, self.n)):
            if self.weights[i] * self.costs[i] > 0:
                row, left = i, left - self.weights[i] * self.costs[i]
                if left < 0:
                    break
        return row

    cdef Py_ssize_t best_trial(self) noexcept:
        cdef Py_ssize_t trial, best = 0
        cdef double gain, most = -1
        for trial in range(len(self.trials)):
            gain = self.gain_of(trial)
            if gain > most:
                best, most = trial, gain
        return best

    cdef double gain_of(self, Py_ssize_t trial) noexcept:
        cdef Py_ssize_t i
        cdef double gain = 0
        for i in range(self.gains.shape[0]):
            gain += self.gains[i, trial]
        return gain


@cython.final
cdef class GivenSeeding(Seeding):
    """For rows that are sparse, or not all in memory. The (n,) `weights` are at most 1.

    `distances_from(rows)` goes through the data in parts. For a part of m rows, it yields the
    number of the first, and the (len(rows), m) distances from `rows` to the part.
    """

    cdef object distances_from
    cdef const double[:, ::1] distances  # of the last part, which may be all the rows
    cdef Py_ssize_t first, winner  # the part's first row; and -1 while weighing

    def __init__(self, distances_from, weights, Py_ssize_t d, Py_ssize_t n_trials, Team team):
        super().__init__(weights, d, n_trials, team)
        self.distances_from, self.distances = distances_from, np.empty((0, 0))

    cdef int adopt(self, Py_ssize_t trial) except -1:
        if self.winner < 0 and self.distances.shape[1] == self.n:
            self.winner = trial
            return self.read_part()
        self.winner = 0
        for self.first, self.distances in self.distances_from(np.array([self.trials[trial]])):
            self.read_part()
        return 0

    cdef int weigh(self) except -1:
        self.gains[:], self.winner = 0, -1
        for self.first, self.distances in self.distances_from(np.array(self.trials)):
            self.read_part()
        return 0

    cdef int read_part(self) except -1:
        cdef Py_ssize_t m = self.distances.shape[1]
        cdef int n_workers = self.team.workers(m * (1 + (self.winner < 0) * len(self.trials)))
        return self.share_out(
            self.team, ceil_div(self.first + m, self.block) - self.first // self.block, n_workers
        )

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t row, trial, start = self.first, block = start // self.block + task
        cdef Py_ssize_t first = max(block * self.block, start)
        cdef Py_ssize_t stop = min((block + 1) * self.block, start + self.distances.shape[1])
        cdef double gain
        if self.winner >= 0:
            for row in range(first, stop):
                self.costs[row] = min(self.costs[row], self.distances[self.winner, row - start])
            self.block_costs[block] = self.total(block)
            return False
        for trial in range(self.distances.shape[0]):
            gain = self.gains[block, trial]
            for row in range(first, stop):
                gain += self.saving(row, self.distances[trial, row - start])
            self.gains[block, trial] = gain
        return False


@cython.final
cdef class LaneSeeding(Seeding):
    """For (n, d) short rows, under squared distances. The (n,) `weights` are at most 1.

    Every distance is evaluated, with the rows across SIMD lanes. A task is a block of rows.
    """

    cdef Matrix columns
    cdef double[:, ::1] queries
    cdef Py_ssize_t winner  # -1 while weighing

    def __init__(self, points, weights, Py_ssize_t n_trials, Team team):
        super().__init__(weights, points.shape[1], n_trials, team)
        self.queries = np.empty((n_trials, points.shape[1]))
        self.n_workers = team.workers(self.n * (1 + 0.1 * (n_trials + 2) * (points.shape[1] + 2)))
        columns = np.zeros((points.shape[1], len(self.costs) + VECTOR_PAD), points.dtype).T
        embed(points, None, columns[:self.n], team)
        self.hold_matrix(&self.columns, columns)

    cdef int adopt(self, Py_ssize_t trial) except -1:
        self.winner = trial
        return self.run(trial, trial + 1)

    cdef int weigh(self) except -1:
        self.winner = -1
        return self.run(0, len(self.trials))

    cdef int run(self, Py_ssize_t first, Py_ssize_t stop) except -1:
        cdef Py_ssize_t t
        for t in range(first, stop):
            read_row(&self.columns, self.trials[t], &self.queries[t, 0])
        return self.run_blocks()

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t trial
        if self.winner >= 0:
            self.savings(task, self.winner)
            self.block_costs[task] = self.total(task)
        else:
            for trial in range(self.trials.shape[0]):
                self.gains[task, trial] = self.savings(task, trial)
        return False

    cdef inline double savings(self, Py_ssize_t task, Py_ssize_t trial) noexcept nogil:
        cdef Py_ssize_t first = task * self.block
        return tiles.sum_savings(&self.columns, first, min(self.block, self.n - first),
                                 &self.queries[trial, 0], &self.weights[0], &self.costs[0],
                                 self.winner >= 0)


cdef enum Stage:
    WEIGHING  # every trial: by the screen, if there is one
    EVALUATING
    ADOPTING


@cython.final
cdef class ScreenedSeeding(Seeding):
    """For n dense rows in memory. The (n,) `weights` are at most 1.

    `everything` has a set bit for each row. A task is a block of rows.
    """

    cdef ScanPoints table
    cdef Screen screen
    cdef Matrix data
    cdef const uint64_t* everything
    cdef float[::1] bounds
    cdef uint64_t[:, ::1] closer  # for each trial, a bit for each row that may gain
    # From the start of each block, the distances to those rows: of the `leader`, and of `trial`.
    cdef double* kept
    cdef double* found
    cdef Codes codes, short_codes
    cdef Sweep** sweeps
    cdef float* scratch
    cdef Stage stage
    cdef Py_ssize_t trial, leader

    def __init__(self, ScanPoints table, everything, weights, Py_ssize_t n_trials, Team team):
        cdef Py_ssize_t worker, d = table.points.shape[1]
        super().__init__(weights, d, n_trials, team)
        self.table, self.screen, self.leader = table, table.screen, -1
        self.n_workers = team.workers(self.n * (5 + 0.05 * d))
        self.hold_matrix(&self.data, table.points)
        self.hold_array(&self.everything, everything)
        self.bounds = np.zeros(len(self.costs), dtype=np.float32)
        self.closer = np.tile(everything, (n_trials, 1))
        self.kept = <double*>self.allocate(self.n * sizeof(double))
        self.found = <double*>self.allocate(self.n * sizeof(double))
        if self.screen is not None and self.screen.axes is not None:
            self.codes = self.screen.query_rows(self, n_trials)
            self.short_codes = query_codes(self, n_trials, self.screen.axes.projection.width)
        else:
            self.codes = query_codes(self, n_trials, d)
        self.scratch = <float*>self.allocate(coding_bytes(d))
        self.sweeps = <Sweep**>self.allocate(self.n_workers * sizeof(Sweep*))
        for worker in range(self.n_workers):
            self.sweeps[worker] = <Sweep*>self.allocate(sizeof(Sweep))
            self.sweeps[worker].allowed = self.everything

    cdef int adopt(self, Py_ssize_t trial) except -1:
        self.trial = trial
        return self.run(ADOPTING)

    cdef int weigh(self) except -1:
        cdef Py_ssize_t t
        cdef Matrix row
        self.leader = -1
        if self.screen is None:
            return self.run(WEIGHING)
        for t in range(len(self.trials)):
            row = part(&self.data, self.trials[t], 1, 0, self.data.d)
            self.screen.code_tile(&row, &self.codes,
                                  NULL if self.screen.axes is None else &self.short_codes, t,
                                  self.scratch)
        self.run(WEIGHING)
        # The highest bound gives way to its true gain, until a true gain is the highest.
        evaluated = set() if len(self.trials) > 1 else {0}
        self.trial = self.best_trial()
        while self.trial not in evaluated:
            evaluated.add(self.trial)
            self.run(EVALUATING)
            if self.leader < 0 or self.gain_of(self.trial) > self.gain_of(self.leader):
                self.leader, self.kept, self.found = self.trial, self.found, self.kept
            self.trial = self.best_trial()
        return 0

    cdef int run(self, Stage stage) except -1:
        self.stage = stage
        return self.run_blocks()

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t trial, first = task * self.block
        cdef Py_ssize_t stop = min(first + self.block, self.data.n)
        if self.stage == ADOPTING:
            self.lower_costs(first, stop)
            self.block_costs[task] = self.total(task)
        elif self.stage == EVALUATING:
            self.gains[task, self.trial] = self.gain(self.trial, first, stop)
        elif self.screen is None:
            for trial in range(self.trials.shape[0]):
                self.gains[task, trial] = self.gain(trial, first, stop)
        else:
            self.bound_gains(self.sweeps[worker], first, stop, &self.gains[task, 0])
        return False

    cdef void bound_gains(self, Sweep* sweep, Py_ssize_t first, Py_ssize_t stop,
                          double* gains) noexcept nogil:
        cdef float[MAX_TILE_ROWS] none
        cdef double[MAX_TILE_ROWS] sums
        cdef Py_ssize_t s, tile = 0, n_trials = self.trials.shape[0]
        for s in range(n_trials):
            memset(&self.closer[s, first >> 6], 0, 8 * ceil_div(stop - first, 64))
        memset(none, 0, sizeof(none))
        while tile < n_trials:
            memset(sums, 0, sizeof(sums))
            sweep.next, sweep.stop = first, stop
            sweep.n_rows = min(tiles.tile_rows, n_trials - tile)
            while sweep.next < stop:
                if self.screen.axes is None:
                    tiles.screen_sweep(&self.codes, tile, none, &self.screen.codes,
                                       &self.bounds[0], sweep)
                else:
                    tiles.screen_sweep(&self.short_codes, tile, none, &self.screen.short.codes,
                                       &self.bounds[0], sweep)
                    tiles.refine_sweep(&self.codes, tile, none, &self.screen.codes,
                                       &self.bounds[0], sweep)
                self.note_survivors(sweep, tile, sums)
            for s in range(sweep.n_rows):
                gains[tile + s] = sums[s] * (1 + 1e-9)  # whatever the order of the true sum
            tile += tiles.tile_rows

    cdef inline void note_survivors(self, const Sweep* sweep, Py_ssize_t tile,
                                    double* sums) noexcept nogil:
        cdef const Survivor* survivor
        cdef Py_ssize_t s
        cdef double lower, scale = (1 - 1e-6) / self.screen.frame.unit
        for s in range(sweep.n_survivors):
            survivor = sweep.survivors + s
            self.closer[tile + survivor.row, survivor.point >> 6] |= 1ULL << (survivor.point & 63)
            lower = scale * max(survivor.estimate - self.codes.error[tile + survivor.row]
                                - self.screen.codes.error[survivor.point], 0.0)
            sums[survivor.row] += self.saving(survivor.point,
                                              report(&self.table.metric, lower * lower))

    cdef inline Py_ssize_t list_closer(self, Py_ssize_t trial, Py_ssize_t first, Py_ssize_t stop,
                                       int64_t* rows) noexcept nogil:
        cdef Py_ssize_t i, n = 0
        cdef uint64_t bits
        for i in range(first >> 6, ceil_div(stop, 64)):
            bits = self.closer[trial, i]
            while bits:
                rows[n], n, bits = 64 * i + lowest_bit(bits), n + 1, bits & (bits - 1)
        return n

    cdef inline void measure(self, Py_ssize_t trial, const int64_t* rows, Py_ssize_t n,
                             double* distances) noexcept nogil:
        if n > 0:
            canonical_distances(&self.table.metric, &self.data, self.trials[trial], &self.data,
                                rows, n, distances)

    cdef double gain(self, Py_ssize_t trial, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Return what a trial would save on these rows."""
        cdef int64_t[BLOCK_ROWS] rows
        cdef Py_ssize_t i, n = self.list_closer(trial, first, stop, rows)
        cdef double total = 0
        self.measure(trial, rows, n, self.found + first)
        for i in range(n):
            total += self.saving(rows[i], self.found[first + i])
        return total

    cdef void lower_costs(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef int64_t[BLOCK_ROWS] rows
        cdef Py_ssize_t i, n = self.list_closer(self.trial, first, stop, rows)
        cdef double* distances = self.kept + first
        if self.trial != self.leader:
            self.measure(self.trial, rows, n, distances)
        for i in range(n):
            if distances[i] < self.costs[rows[i]]:
                self.costs[rows[i]] = distances[i]
                if self.screen is not None:
                    self.bounds[rows[i]] = screen_bound(&self.table.metric, &self.screen.frame,
                                                        distances[i])
