"""The coordinates of sparse rows along some axes, worked in float64."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from nnkit._core.linalg.projection cimport finish
from nnkit._core.runtime.matrix cimport part, value
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport Matrix, SparseRows

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import product
from nnkit._core.linalg.sparse_products import block_zeros

cnp.import_array()

cdef enum:
    BLOCK_ROWS = 64
    TASK_NANOSECONDS = 10_000
    # The rows that say which columns are steady.
    SAMPLE = 32
    # How many times its spread a steady column's centre is, at least.
    STEADINESS = 256


def steady_columns(rows, const double[::1] centre):
    """Return the columns in which most of a sample of CSR rows are very near the centre.

    Any other column's centre is not far above its spread, and can be subtracted from a sum.
    """
    cdef Arena arena = Arena()
    cdef Matrix values
    cdef const int32_t* columns
    arena.hold_matrix(&values, rows.data[None])
    arena.hold_array(&columns, np.ascontiguousarray(rows.indices, np.int32))
    cdef const int64_t[::1] offsets = np.ascontiguousarray(rows.indptr, np.int64)
    cdef Py_ssize_t i, j, at, stride = (len(offsets) - 1) // SAMPLE + 1
    cdef Py_ssize_t n_sampled = ceil_div(len(offsets) - 1, stride)
    cdef uint8_t[::1] counts = np.zeros(len(centre), np.uint8)
    found = []
    for i in range(n_sampled):
        for at in range(offsets[i * stride], offsets[i * stride + 1]):
            j = columns[at]
            if STEADINESS * fabs(value(&values, 0, at) - centre[j]) < fabs(centre[j]):
                counts[j] += 1
                if counts[j] == 3 * n_sampled // 4 + 1:
                    found.append(j)
    return np.array(sorted(found), np.int64)


@cython.final
cdef class SparseProjection(Job):
    cdef SparseRows rows
    cdef Matrix axes, out, sums
    cdef const double* offset
    cdef Py_ssize_t task_rows
    cdef bint overflowed

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.task_rows + step * BLOCK_ROWS
        cdef Py_ssize_t stop = min((task + 1) * self.task_rows, self.out.n)
        cdef Matrix out = part(&self.out, first, min(BLOCK_ROWS, stop - first), 0, self.out.d)
        cdef Matrix sums = part(&self.sums, worker * BLOCK_ROWS, out.n, 0, out.d)
        cdef SparseRows rows = self.rows
        rows.offsets += first
        memset(sums.data, 0, sums.n * sums.row_step * sizeof(double))
        tiles.multiply_sparse(&rows, 0, out.n, &self.axes, 1, 0, &sums)
        if finish(&sums, self.offset, &out):
            self.overflowed = True
        return first + BLOCK_ROWS < stop


def project_sparse(rows, cnp.ndarray centre, cnp.ndarray axes, cnp.ndarray out, Team team):
    """As `project`, for CSR rows, and an `out` with contiguous rows.

    The centre's image is subtracted from the sums, so it must be 0 in any `steady_columns`.
    """
    cdef SparseProjection job = SparseProjection()
    job.hold_matrix(&job.out, out)
    cdef Py_ssize_t n = job.out.n, k = job.out.d, n_entries = len(rows.data)
    if n == 0 or k == 0:
        return False
    if centre.any():
        offset = product(centre[None], np.asfortranarray(axes, np.float64), team)
        job.hold_array(&job.offset, offset[0].copy())
    columns = rows.indices
    if 2 * n_entries < len(axes):
        axes, columns = axes[columns], np.arange(n_entries)
    job.hold_matrix(&job.axes, copied(axes, block_zeros(len(axes), k), team))
    job.hold_array(&job.rows.offsets, np.ascontiguousarray(rows.indptr, np.int64))
    job.hold_array(&job.rows.columns, np.ascontiguousarray(columns, np.int32))
    job.hold_array(&job.rows.values, np.ascontiguousarray(rows.data, np.float64))
    cdef double nanoseconds = (n_entries + 8 * n) * (1 + 0.2 * k)
    job.task_rows = round_up(clamp(<Py_ssize_t>(TASK_NANOSECONDS * n / nanoseconds), 1, n),
                             BLOCK_ROWS)
    cdef int n_workers = min(team.workers(nanoseconds), ceil_div(n, job.task_rows))
    job.hold_matrix(&job.sums, block_zeros(n_workers * BLOCK_ROWS, k))
    team.run(job, ceil_div(n, job.task_rows), n_workers)
    return job.overflowed
