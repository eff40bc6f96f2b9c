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

from nnkit._core.brute.scan cimport Table, screen_bound
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.metric.distance cimport canonical_distances
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, VECTOR_PAD, Codes, Matrix, Survivor, Sweep

cnp.import_array()

cdef enum:
    # Rows in a block, at most. Sums go block by block, so it must not depend on the threads.
    BLOCK_ROWS = 2048
    BLOCK_VALUES = 1 << 19


@cython.final
cdef class Seeding(Job):
    """A task is a block of rows. It adopts the last round's winner, or weighs this one's trials."""

    cdef Table table
    cdef Matrix data
    cdef const double[::1] weights
    cdef const uint64_t* everything
    cdef double[::1] costs, block_costs
    cdef float[::1] bounds
    cdef double[:, ::1] gains  # of each block and trial
    cdef uint64_t[:, ::1] closer  # for each trial, a bit for each row that may gain
    cdef int64_t[::1] trials
    cdef Codes codes
    cdef Sweep** sweeps
    cdef float* scratch
    cdef Py_ssize_t block, winner

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t trial, first = task * self.block
        cdef Py_ssize_t stop = min(first + self.block, self.data.n)
        if self.winner >= 0:
            self.gain(self.winner, first, stop, True)
            self.block_costs[task] = self.total(first, stop)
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
                     bint adopt) noexcept nogil:
        """Return how much a trial lowers the cost of these rows and, to `adopt` it, do so."""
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
            total += self.weights[row] * max(self.costs[row] - distances[i], 0.0)
            if adopt and distances[i] < self.costs[row]:
                self.costs[row] = distances[i]
                if self.table.screen is not None:
                    self.bounds[row] = screen_bound(&self.table.metric, &self.table.screen.frame,
                                                    distances[i])
        return total

    cdef double total(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef double[4] sums = [0, 0, 0, 0]
        cdef Py_ssize_t i, j
        for i in range(first >> 2, ceil_div(stop, 4)):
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
        for i in range(block * self.block, min((block + 1) * self.block, self.data.n)):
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


def seed(Table table, everything, weights, Py_ssize_t first_row, const double[:, ::1] shares,
         Team team):
    """Return `first_row` and one more for each row of uniform `shares`, while any cost is left.

    `everything` has a bit for each point, and `weights` are at most 1.
    """
    cdef Seeding job = Seeding()
    job.table = table
    job.hold_matrix(&job.data, table.points)
    job.hold_array(&job.everything, everything)
    cdef Py_ssize_t i, t, n = job.data.n, d = job.data.d, n_trials = shares.shape[1]
    job.block = 64 * clamp(BLOCK_VALUES // (64 * d), 1, BLOCK_ROWS // 64)
    cdef Py_ssize_t n_blocks = ceil_div(n, job.block), padded = round_up(n, 64)
    cdef int n_workers = team.workers(n * (3 + 0.03 * d))
    job.weights = np.append(weights, np.zeros(padded - n))
    job.costs = np.append(np.full(n, INFINITY), np.zeros(padded - n))
    job.bounds, job.block_costs = np.zeros(padded, dtype=np.float32), np.empty(n_blocks)
    job.gains, job.closer = np.empty((n_blocks, n_trials)), np.tile(everything, (n_trials, 1))
    job.trials = np.full(n_trials, first_row, dtype=np.int64)
    job.codes = query_codes(job, n_trials, d)
    job.scratch = <float*>job.allocate((d + VECTOR_PAD) * sizeof(float))
    job.sweeps = <Sweep**>job.allocate(n_workers * sizeof(Sweep*))
    for i in range(n_workers):
        job.sweeps[i] = <Sweep*>job.allocate(sizeof(Sweep))
        job.sweeps[i].allowed = job.everything

    chosen = [first_row]
    for i in range(len(shares)):
        team.run(job, n_blocks, n_workers)
        for t in range(n_trials):
            job.trials[t] = job.draw(shares[i, t])
            if job.trials[t] < 0:
                return chosen
            if table.screen is not None:
                tiles.quantise(&table.screen.frame, &job.data, job.trials[t], &job.codes, t,
                               job.scratch)
        job.winner = -1
        team.run(job, n_blocks, n_workers)
        job.winner = job.best_trial()
        chosen.append(job.trials[job.winner])
    return chosen
