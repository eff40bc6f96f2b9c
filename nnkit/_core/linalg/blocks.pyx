"""Sums over blocks of rows, in an order that does not depend on the threads."""

import numpy as np

from libc.string cimport memset

from nnkit._core.linalg.moving cimport add_parts
from nnkit._core.runtime.matrix cimport item_size, part
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, round_up

from nnkit._core.linalg.products import padded_zeros

cdef enum:
    # Enough for 64 threads to finish together.
    USUAL_TASKS = 96
    # The rows that are summed at the data's precision, at most.
    MOST_ROWS = 2048
    # A task takes this long, at least and at most. It takes longer for each sum that it hands on.
    LEAST_NANOSECONDS = 8_000
    MOST_NANOSECONDS = 8_000_000
    SUM_NANOSECONDS = 6
    # The tasks in a round, at most, and the values that their sums may hold.
    MOST_PARTS = 1024
    PARTS_VALUES = 1 << 22


cdef class BlockSums(SteadyJob):
    """A task adds the terms of a few blocks of rows to its own sums, which are then added in order.

    A job is planned once, and may be run often.
    """

    cdef int plan(self, Py_ssize_t n_rows, Py_ssize_t block_rows, double nanoseconds, tuple sums,
                  tuple scratch, object dtype, Team team, Py_ssize_t task_rows=0) except -1:
        """Get ready for rows that each take this long, given the shapes of sums and scratch."""
        cdef Py_ssize_t size = sums[0] * sums[1] + 1
        cdef Py_ssize_t least = <Py_ssize_t>((LEAST_NANOSECONDS + SUM_NANOSECONDS * size)
                                             / nanoseconds)
        cdef Py_ssize_t most = min(<Py_ssize_t>(MOST_NANOSECONDS / nanoseconds), MOST_ROWS)
        cdef Py_ssize_t usual = n_rows // (USUAL_TASKS * block_rows) * block_rows
        self.task_rows = task_rows or round_up(clamp(max(usual, least), 1, most), block_rows)
        self.n_parts = clamp(ceil_div(n_rows, self.task_rows), 1,
                             clamp(PARTS_VALUES // size, 4, MOST_PARTS))
        self.n_rows, self.block_rows, self.team = n_rows, block_rows, team
        self.n_workers = min(team.workers(n_rows * nanoseconds), self.n_parts)
        self.n_sums, self.scratch_rows = sums[0], scratch[0]
        self.hold_matrix(&self.partial, padded_zeros((self.n_parts * self.n_sums, sums[1]), dtype))
        self.hold_matrix(&self.scratch,
                         padded_zeros((self.n_workers * self.scratch_rows, scratch[1]), dtype))
        self.scalars = <double*>self.allocate(self.n_parts * sizeof(double))
        self.totals = np.zeros(sums)
        return 0

    cdef double add_up(self) except? -1:
        """Overwrite the float64 `totals`, and return the sum of what the blocks returned."""
        cdef Py_ssize_t task, n_tasks
        cdef double total = 0
        cdef Matrix parts
        self.first_row = 0
        while self.first_row < self.n_rows:
            n_tasks = min(ceil_div(self.n_rows - self.first_row, self.task_rows), self.n_parts)
            self.share_out(self.team, n_tasks, self.n_workers)
            parts = part(&self.partial, 0, n_tasks * self.n_sums, 0, self.partial.d)
            add_parts(&parts, self.totals, self.first_row > 0, self.team)
            for task in range(n_tasks):
                total += self.scalars[task]
            self.first_row += n_tasks * self.task_rows
        return total

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = self.first_row + task * self.task_rows
        cdef Py_ssize_t stop = min(first + self.task_rows, self.n_rows)
        cdef Matrix sums = part(&self.partial, task * self.n_sums, self.n_sums, 0, self.partial.d)
        cdef Matrix scratch = part(&self.scratch, worker * self.scratch_rows, self.scratch_rows, 0,
                                   self.scratch.d)
        cdef double total = 0
        memset(sums.data, 0, sums.n * sums.row_step * item_size(sums.single))
        while first < stop:
            total += self.block(first, min(self.block_rows, stop - first), &scratch, &sums)
            first += self.block_rows
        self.scalars[task] = total
        return False

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        """Add the terms of n rows to the padded `sums`, and return one more term."""
        return 0
