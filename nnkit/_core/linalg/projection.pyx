"""The coordinates of rows along some axes."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite

from nnkit._core.linalg.moving cimport copy
from nnkit._core.runtime.matrix cimport address, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport Frame, Matrix

from nnkit._core.linalg.products import padded, padded_zeros

cnp.import_array()

cdef enum:
    # The depth and the axes that are taken at once, and the values in a block of rows.
    DEPTH = 1024
    STRIP = 192
    BLOCK_VALUES = 2048
    LEAST_ROWS = 24
    # From this depth, dot products repay adding up their lanes.
    DOT_DEPTH = 192
    TASK_PRODUCTS = 1 << 18
    # With fewer products than this for a row, float64 takes no longer.
    FEW_PRODUCTS = 512


@cython.final
cdef class Projection(Job):
    """A task is some blocks of rows, and a step is a strip of the axes."""

    cdef Matrix data, axes, out, centred, sums
    cdef const double* centre
    cdef const double* offset
    cdef Py_ssize_t block_rows, task_rows
    cdef bint overflowed

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.task_rows, left = step * STRIP
        cdef Py_ssize_t stop = min(first + self.task_rows, self.data.n)
        while first < stop:
            self.block(worker, first, min(self.block_rows, stop - first), left,
                       min(STRIP, self.axes.d - left))
            first += self.block_rows
        return left + STRIP < self.axes.d

    cdef void block(self, int worker, Py_ssize_t first, Py_ssize_t n, Py_ssize_t left,
                    Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j = 0
        cdef Frame frame
        cdef Matrix rows, axes, centred, sums = part(&self.sums, worker * self.block_rows, n, 0, k)
        cdef Matrix out = part(&self.out, first, n, left, k)
        while j < self.data.d:
            rows = part(&self.data, first, n, j, min(DEPTH, self.data.d - j))
            axes = part(&self.axes, j, rows.d, left, k)
            centred = part(&self.centred, worker * self.block_rows, n, 0, rows.d)
            frame = Frame(self.centre + j, 1, 0)
            tiles.centre_rows(&frame, &rows, &centred)
            tiles.multiply(&centred, &axes, &sums, j > 0)
            j += DEPTH
        if finish(&sums, self.offset + left if self.offset != NULL else NULL, &out):
            self.overflowed = True


cdef bint finish(const Matrix* sums, const double* offset, const Matrix* to) noexcept nogil:
    """Store sums, less any offset, and say whether they overflowed."""
    cdef Frame frame = Frame(offset, 1, 0)
    cdef Matrix out = to[0]
    cdef Py_ssize_t i
    if offset == NULL:
        copy(sums, to)
    else:
        tiles.centre_rows(&frame, sums, to)
    if out.row_step == out.d:
        out.n, out.d = 1, out.n * out.d
    for i in range(out.n if out.single and out.column_step == 1 else 0):
        if not isfinite(tiles.largest_magnitude(address(&out, i, 0), out.d, True)):
            return True
    return False


def project(cnp.ndarray data, centre, cnp.ndarray axes, cnp.ndarray out, Team team, offset=None,
            bint precise=True):
    """Fill `out` with `(data - centre) @ axes - offset`. No row's answer depends on the others.

    `data` is (n, d), `centre` is (d,), `axes` is (d, k), `offset` is (k,) and `out` is (n, k).
    Only `out`'s having contiguous rows allows an offset, and lets this return True for an overflow.
    Rows are centred in float64. Unless `precise`, products have the data's precision.
    """
    cdef Projection job = Projection()
    job.hold_matrix(&job.data, data)
    job.hold_matrix(&job.out, out)
    job.hold_array(&job.centre, centre)
    job.hold_array(&job.offset, offset)
    cdef Py_ssize_t n = job.data.n, d = min(job.data.d, DEPTH), k = min(job.out.d, STRIP)
    if n == 0 or k == 0:
        return False
    dtype = np.float64 if precise or d * k < FEW_PRODUCTS else data.dtype
    if d < DOT_DEPTH:
        axes = padded(axes, dtype)
    elif n > LEAST_ROWS:  # aligned rows load faster, to the same bits
        axes = padded(axes.T, dtype).T
    else:
        axes = np.asfortranarray(axes, dtype)
    job.hold_matrix(&job.axes, axes)
    job.block_rows = min(round_up(ceil_div(BLOCK_VALUES, d + k + 8), LEAST_ROWS), n)
    job.task_rows = job.block_rows * clamp(TASK_PRODUCTS // (job.block_rows * (d + 8) * (k + 8)), 1,
                                           n)
    cdef Py_ssize_t n_tasks = ceil_div(n, job.task_rows)
    cdef int n_workers = min(team.workers(0.04 * n * (job.data.d + 8) * (job.out.d + 8)), n_tasks)
    job.hold_matrix(&job.centred, padded_zeros((n_workers * job.block_rows, max(d, 1)), dtype))
    job.hold_matrix(&job.sums, padded_zeros((n_workers * job.block_rows, k), dtype))
    team.run(job, n_tasks, n_workers)
    return job.overflowed
