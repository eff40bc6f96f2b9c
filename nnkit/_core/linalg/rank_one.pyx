"""Products of a vector and a tall block of `block_zeros`, which centre sparse products."""

import numpy as np

cimport cython
cimport numpy as cnp

from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, round_up
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()


@cython.final
cdef class RankOne(Spans):
    """Rows are padded to a multiple of four columns, and four are taken at a time."""

    cdef Matrix block, rows
    cdef const double* weights

    cdef int prepare(self, cnp.ndarray block, weights, Team team) except -1:
        self.hold_matrix(&self.block, block)
        self.hold_array(&self.weights, weights)
        return self.cut(self.block.n, 0.4 * self.block.d, team)

    cdef Py_ssize_t add(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef double* out = <double*>address(&self.rows, first // self.span_items, 0)
        cdef const double* values
        cdef double[4] sums
        cdef Py_ssize_t i, j, quad
        for quad in range(ceil_div(self.block.d, 4)):
            sums[:] = [0, 0, 0, 0]
            for i in range(first, stop):
                values = <double*>self.block.data + i * self.block.row_step + 4 * quad
                for j in range(4):
                    sums[j] += self.weights[i] * values[j]
            for j in range(4):
                out[4 * quad + j] = sums[j]
        return 0

    cdef Py_ssize_t subtract(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef double* values
        cdef double[4] row
        cdef double weight
        cdef Py_ssize_t i, j, quad
        for quad in range(ceil_div(self.block.d, 4)):
            for j in range(4):
                row[j] = (<double*>self.rows.data)[4 * quad + j]
            for i in range(first, stop):
                values = <double*>self.block.data + i * self.block.row_step + 4 * quad
                weight = self.weights[i]
                for j in range(4):
                    values[j] -= weight * row[j]
        return 0


def weighted_sums(weights, cnp.ndarray block, Team team):
    """Return the (k,) `weights @ block`, for (n,) weights and an (n, k) block."""
    cdef RankOne job = RankOne()
    job.prepare(block, weights, team)
    job.hold_matrix(&job.rows, sums := np.empty((job.n_spans, round_up(job.block.d, 4))))
    job.each(<Pass>RankOne.add)
    return sums.sum(axis=0)[:job.block.d]


def subtract_outer(cnp.ndarray block, weights, row, Team team):
    """Subtract from each row of the (n, k) block its weight times a (k,) row."""
    cdef RankOne job = RankOne()
    job.prepare(block, weights, team)
    job.hold_matrix(&job.rows, rows := np.zeros((1, round_up(job.block.d, 4))))
    rows[0, :job.block.d] = row
    job.each(<Pass>RankOne.subtract)
