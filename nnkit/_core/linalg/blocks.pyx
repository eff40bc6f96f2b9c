"""Sums over blocks of rows, in an order that does not depend on the threads."""

import numpy as np

from libc.string cimport memset

from nnkit._core.runtime.matrix cimport add_to, item_size, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp
from nnkit._core.runtime.tiles cimport BLOCK_ROWS

from nnkit._core.linalg.products import padded_zeros

cdef enum:
    # Parts that are summed apart, at most, and the values that they may all hold.
    MAX_PARTS = 24
    PARTS_VALUES = 1 << 20
    # Blocks that are summed at the data's precision, at most, and the products that they may take.
    STEP_BLOCKS = 32
    STEP_PRODUCTS = 1 << 27


cdef class BlockSums(Job):
    """A task is a part of `data`. Subclasses add each of its blocks' terms to a matrix of sums."""

    cdef object add_up(self, Py_ssize_t n_sums, Py_ssize_t width, Py_ssize_t scratch_width,
                       Team team):
        """Return the (n_sums, width) totals. A block gets padded scratch rows of this width."""
        cdef Py_ssize_t n_blocks = ceil_div(self.data.n, BLOCK_ROWS)
        cdef Py_ssize_t row_cost = (self.data.d + 16) * (scratch_width + 16)
        cdef Py_ssize_t n_parts = clamp(min(PARTS_VALUES // (n_sums * width), n_blocks // 8), 2,
                                        MAX_PARTS)
        cdef int n_workers = min(team.workers(0.02 * self.data.n * row_cost), n_parts)
        dtype = np.float32 if self.data.single else np.float64
        self.hold_matrix(&self.partial, padded_zeros((n_workers * n_sums, width), dtype))
        self.hold_matrix(&self.scratch,
                         padded_zeros((n_workers * BLOCK_ROWS, scratch_width), dtype))
        self.totals = totals = np.zeros((n_parts, n_sums, width))
        self.part_blocks = ceil_div(n_blocks, n_parts)
        self.step_blocks = clamp(STEP_PRODUCTS // (BLOCK_ROWS * row_cost), 1, STEP_BLOCKS)
        team.run(self, n_parts, n_workers)
        return totals.sum(axis=0)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_sums = self.totals.shape[1]
        cdef Py_ssize_t first = (task * self.part_blocks + step * self.step_blocks) * BLOCK_ROWS
        cdef Py_ssize_t end = min((task + 1) * self.part_blocks * BLOCK_ROWS, self.data.n)
        cdef Py_ssize_t stop = min(first + self.step_blocks * BLOCK_ROWS, end)
        cdef Matrix rows, scratch
        cdef Matrix sums = part(&self.partial, worker * n_sums, n_sums, 0, self.partial.d)
        memset(sums.data, 0, n_sums * sums.row_step * item_size(sums.single))
        while first < stop:
            rows = part(&self.data, first, min(BLOCK_ROWS, stop - first), 0, self.data.d)
            scratch = part(&self.scratch, worker * BLOCK_ROWS, rows.n, 0, self.scratch.d)
            self.block(first, &rows, &scratch, &sums)
            first += BLOCK_ROWS
        rows = Matrix(&self.totals[task, 0, 0], n_sums, sums.d, sums.d, 1, False)
        add_to(&rows, &sums)
        return stop < end

    cdef void block(self, Py_ssize_t first, const Matrix* rows, Matrix* scratch,
                    const Matrix* sums) noexcept nogil:
        pass
