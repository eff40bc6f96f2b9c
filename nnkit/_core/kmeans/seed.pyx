"""Greedy k-means++ (Arthur and Vassilvitskii 2007).

Each round draws rows in proportion to their cost, and keeps the one that lowers the total most.
One pass serves all of a round's trials, and the screen spares it the points that cannot gain.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from nnkit._core.brute.scan cimport ScanPoints, screen_bound
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.metric.distance cimport canonical_distances
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, VECTOR_PAD, Codes, Matrix, Survivor, Sweep

cnp.import_array()

cdef enum:
    # Rows in a block, at most. Blocks fix the order of sums, so their size must not depend on the
    # number of threads.
    BLOCK_ROWS = 2048
    BLOCK_VALUES = 1 << 19


cdef class Seeding(Job):
    """The rounds, on the cost of each row. Subclasses supply the distances to the trials."""

    cdef const double[::1] weights
    cdef double[::1] costs, block_costs
    cdef double[:, ::1] gains  # of each block and trial
    cdef int64_t[::1] trials
    cdef Py_ssize_t n, block

    def __init__(self, weights, Py_ssize_t d, Py_ssize_t n_trials):
        self.n, self.block = len(weights), 64 * clamp(BLOCK_VALUES // (64 * d), 1, BLOCK_ROWS // 64)
        padding = np.zeros(round_up(self.n, 64) - self.n)
        self.weights = np.append(weights, padding)
        self.costs = np.append(np.full(self.n, INFINITY), padding)
        self.block_costs = np.empty(ceil_div(self.n, self.block))
        self.gains = np.empty((len(self.block_costs), n_trials))
        self.trials = np.empty(n_trials, dtype=np.int64)

    def choose(self, Py_ssize_t first_row, const double[:, ::1] shares):
        """Return `first_row` and one more for each round, while any cost is left.

        `shares` are uniform random numbers, of shape (n_rounds, n_trials).
        """
        cdef Py_ssize_t i, t, winner = 0
        chosen, self.trials[0] = [first_row], first_row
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

    cdef int adopt(self, Py_ssize_t trial) except -1:
        """Lower `costs` to the distances from this trial, and set `block_costs`."""
        raise NotImplementedError

    cdef int weigh(self) except -1:
        """Set `gains`."""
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
        cdef Py_ssize_t trial, i, best = 0
        cdef double gain, most = -1
        for trial in range(len(self.trials)):
            gain = 0
            for i in range(len(self.block_costs)):
                gain += self.gains[i, trial]
            if gain > most:
                best, most = trial, gain
        return best


@cython.final
cdef class GivenSeeding(Seeding):
    """For rows that are sparse, or not all in memory. The (n,) `weights` are at most 1.

    `distances_from(rows)` goes through the data in parts. For a part of m rows, it yields the
    number of the first, and the (len(rows), m) distances from `rows` to the part.
    """

    cdef object distances_from

    def __init__(self, distances_from, weights, Py_ssize_t d, Py_ssize_t n_trials):
        super().__init__(weights, d, n_trials)
        self.distances_from = distances_from

    cdef int adopt(self, Py_ssize_t trial) except -1:
        cdef const double[:, ::1] distances
        cdef Py_ssize_t i, first
        for first, distances in self.distances_from(np.array([self.trials[trial]])):
            for i in range(distances.shape[1]):
                self.costs[first + i] = min(self.costs[first + i], distances[0, i])
        for i in range(len(self.block_costs)):
            self.block_costs[i] = self.total(i)
        return 0

    cdef int weigh(self) except -1:
        cdef const double[:, ::1] distances
        cdef Py_ssize_t row, first, trial
        self.gains[:] = 0
        for first, distances in self.distances_from(np.array(self.trials)):
            with nogil:
                for row in range(first, first + distances.shape[1]):
                    for trial in range(distances.shape[0]):
                        self.gains[row // self.block, trial] += self.saving(
                            row, distances[trial, row - first]
                        )
        return 0


@cython.final
cdef class ScreenedSeeding(Seeding):
    """For n dense rows in memory. The (n,) `weights` are at most 1.

    `everything` has a set bit for each row. A task is a block of rows. It adopts the last round's
    winner, or weighs this one's trials.
    """

    cdef ScanPoints table
    cdef Matrix data
    cdef const uint64_t* everything
    cdef float[::1] bounds
    cdef uint64_t[:, ::1] closer  # for each trial, a bit for each row that may gain
    cdef Codes codes
    cdef Sweep** sweeps
    cdef float* scratch
    cdef Py_ssize_t winner  # -1 while weighing
    cdef Team team
    cdef int n_workers

    def __init__(self, ScanPoints table, everything, weights, Py_ssize_t n_trials, Team team):
        cdef Py_ssize_t worker, d = table.points.shape[1]
        super().__init__(weights, d, n_trials)
        self.table, self.team, self.n_workers = table, team, team.workers(self.n * (3 + 0.03 * d))
        self.hold_matrix(&self.data, table.points)
        self.hold_array(&self.everything, everything)
        self.bounds = np.zeros(len(self.costs), dtype=np.float32)
        self.closer = np.tile(everything, (n_trials, 1))
        self.codes = query_codes(self, n_trials, d)
        self.scratch = <float*>self.allocate((d + VECTOR_PAD) * sizeof(float))
        self.sweeps = <Sweep**>self.allocate(self.n_workers * sizeof(Sweep*))
        for worker in range(self.n_workers):
            self.sweeps[worker] = <Sweep*>self.allocate(sizeof(Sweep))
            self.sweeps[worker].allowed = self.everything

    cdef int adopt(self, Py_ssize_t trial) except -1:
        self.winner = trial
        return self.team.run(self, len(self.block_costs), self.n_workers)

    cdef int weigh(self) except -1:
        cdef Py_ssize_t t
        for t in range(0 if self.table.screen is None else len(self.trials)):
            tiles.quantise(&self.table.screen.frame, &self.data, self.trials[t], &self.codes, t,
                           self.scratch)
        self.winner = -1
        return self.team.run(self, len(self.block_costs), self.n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t trial, first = task * self.block
        cdef Py_ssize_t stop = min(first + self.block, self.data.n)
        if self.winner >= 0:
            self.gain(self.winner, first, stop, True)
            self.block_costs[task] = self.total(task)
            return False
        if self.table.screen is not None:
            self.screen(self.sweeps[worker], first, stop)
        for trial in range(self.trials.shape[0]):
            self.gains[task, trial] = self.gain(trial, first, stop, False)
        return False

    cdef void screen(self, Sweep* sweep, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef float[MAX_TILE_ROWS] none
        cdef const Survivor* survivor
        cdef Py_ssize_t s, tile = 0, n_trials = self.trials.shape[0]
        for s in range(n_trials):
            memset(&self.closer[s, first >> 6], 0, 8 * ceil_div(stop - first, 64))
        memset(none, 0, sizeof(none))
        while tile < n_trials:
            sweep.next, sweep.stop = first, stop
            sweep.n_rows = min(tiles.tile_rows, n_trials - tile)
            while sweep.next < stop:
                tiles.screen_sweep(&self.codes, tile, none, &self.table.screen.codes,
                                   &self.bounds[0], sweep)
                for s in range(sweep.n_survivors):
                    survivor = sweep.survivors + s
                    self.closer[tile + survivor.row, survivor.point >> 6] |= (
                        1ULL << (survivor.point & 63)
                    )
            tile += tiles.tile_rows

    cdef double gain(self, Py_ssize_t trial, Py_ssize_t first, Py_ssize_t stop,
                     bint is_winner) noexcept nogil:
        """Return what a trial would save on these rows. If `is_winner`, lower their costs too."""
        cdef int64_t[BLOCK_ROWS] rows
        cdef double[BLOCK_ROWS] distances
        cdef Py_ssize_t i, row, n = 0
        cdef uint64_t bits
        cdef double total = 0
        for i in range(first >> 6, ceil_div(stop, 64)):
            bits = self.closer[trial, i]
            while bits:
                rows[n], n, bits = 64 * i + lowest_bit(bits), n + 1, bits & (bits - 1)
        if n == 0:
            return 0
        canonical_distances(&self.table.metric, &self.data, self.trials[trial], &self.data, rows, n,
                            distances)
        for i in range(n):
            row = rows[i]
            total += self.saving(row, distances[i])
            if is_winner and distances[i] < self.costs[row]:
                self.costs[row] = distances[i]
                if self.table.screen is not None:
                    self.bounds[row] = screen_bound(&self.table.metric, &self.table.screen.frame,
                                                    distances[i])
        return total
