"""The coordinates of sparse rows along some axes, worked in float64."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memset

from nnkit._core.linalg.moving cimport copy
from nnkit._core.linalg.projection cimport finish
from nnkit._core.runtime.matrix cimport part, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport Matrix, SparseRows

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import padded_zeros, product

cnp.import_array()

cdef enum:
    # The entries of a row that are taken at once, and the rows that are stored at once.
    RUN = 128
    BLOCK = 32
    TASK_NANOSECONDS = 20_000
    # The rows that say which columns are full.
    SAMPLE = 32


def full_columns(rows):
    """Return the columns that over half of a sample of the rows use.

    Any other column's mean is about its spread at most, and can be subtracted from a sum.
    """
    offsets, columns = rows.indptr, rows.indices
    cdef Py_ssize_t i, n = len(offsets) - 1, stride = n // SAMPLE + 1
    if n < 2:
        return columns.astype(np.int64)
    found = np.concatenate([columns[offsets[i]:offsets[i + 1]] for i in range(0, n, stride)])
    found, counts = np.unique(found, return_counts=True)
    return found[2 * counts > ceil_div(n, stride)].astype(np.int64)


@cython.final
cdef class SparseProjection(Job):
    """Subtracts the centre from the `full` columns as it reads them, and its image from the rest.

    If it `gathers`, the axes have any strides, and it copies those rows of them that it needs.
    """

    cdef Matrix values, axes, out, scratch
    cdef const int64_t* offsets
    cdef const int32_t* columns
    cdef const int64_t* full  # and then INT32_MAX
    cdef const double* centre
    cdef const double* offset
    cdef Py_ssize_t task_rows, scratch_rows
    cdef bint gathers, overflowed

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.task_rows + step * BLOCK, i, k = self.out.d
        cdef Py_ssize_t stop = min((task + 1) * self.task_rows, self.out.n)
        cdef Matrix out = part(&self.out, first, min(BLOCK, stop - first), 0, k), row
        cdef Matrix sums = part(&self.scratch, worker * self.scratch_rows, out.n, 0, k)
        cdef Matrix room = part(&self.scratch, worker * self.scratch_rows + BLOCK, RUN, 0, k)
        memset(sums.data, 0, sums.n * sums.row_step * sizeof(double))
        for i in range(out.n):
            row = part(&sums, i, 1, 0, k)
            self.add_row(first + i, &room, &row)
        if finish(&sums, self.offset, &out):
            self.overflowed = True
        return first + BLOCK < stop

    cdef void add_row(self, Py_ssize_t i, const Matrix* room, const Matrix* sums) noexcept nogil:
        cdef int32_t[RUN] columns
        cdef double[RUN] values
        cdef int64_t at = self.offsets[i], end = self.offsets[i + 1]
        cdef const int64_t* full = self.full
        cdef const int32_t* stored = self.columns
        cdef Matrix entries = self.values
        cdef Py_ssize_t n
        while at < end or full[0] < INT32_MAX:
            n = 0
            while n < RUN:
                if at < end and stored[at] < full[0]:
                    columns[n], values[n] = stored[at], value(&entries, 0, at)
                    at += 1
                elif full[0] < INT32_MAX:
                    columns[n], values[n] = full[0], -self.centre[full[0]]
                    if at < end and stored[at] == full[0]:
                        values[n] += value(&entries, 0, at)
                        at += 1
                    full += 1
                else:
                    break
                n += 1
            self.add_run(columns, values, n, room, sums)

    cdef inline void add_run(self, int32_t* columns, const double* values, Py_ssize_t n,
                             const Matrix* room, const Matrix* sums) noexcept nogil:
        cdef int64_t[2] ends = [0, n]
        cdef SparseRows run
        cdef Matrix source, to
        cdef Py_ssize_t at
        for at in range(n if self.gathers else 0):
            source, to = part(&self.axes, columns[at], 1, 0, room.d), part(room, at, 1, 0, room.d)
            copy(&source, &to)
            columns[at] = at
        run.offsets, run.columns, run.values = ends, columns, values
        tiles.multiply_sparse(&run, 0, 1, room if self.gathers else &self.axes, 1, 1, sums)


def project_sparse(rows, cnp.ndarray centre, cnp.ndarray axes, cnp.ndarray out, Team team):
    """As `project`, for CSR rows whose columns ascend, and an `out` with contiguous rows."""
    cdef SparseProjection job = SparseProjection()
    job.hold_matrix(&job.out, out)
    cdef Py_ssize_t n = job.out.n, k = job.out.d, n_entries = len(rows.data)
    if n == 0 or k == 0:
        return False
    full = np.empty(0, np.int64)
    if centre.any():
        rest, full = centre.copy(), full_columns(rows)
        rest[full] = 0
        offset = product(rest[None], np.asfortranarray(axes, np.float64), team)
        job.hold_array(&job.offset, offset[0].copy())
    job.hold_array(&job.full, np.concatenate([full, [INT32_MAX]]))
    job.hold_array(&job.centre, centre)
    job.hold_array(&job.offsets, np.ascontiguousarray(rows.indptr, np.int64))
    job.hold_array(&job.columns, np.ascontiguousarray(rows.indices, np.int32))
    job.hold_matrix(&job.values, rows.data[None])
    n_entries += n * len(full)
    job.gathers = 4 * n_entries < len(axes)
    if not job.gathers:
        axes = copied(axes, padded_zeros((len(axes), k), np.float64), team)
    job.hold_matrix(&job.axes, axes)
    cdef double nanoseconds = (n_entries + 8 * n) * (2 + 0.2 * k)
    job.task_rows = BLOCK * clamp(<Py_ssize_t>(TASK_NANOSECONDS * n / nanoseconds / BLOCK), 1, n)
    job.scratch_rows = BLOCK + RUN * job.gathers
    cdef int n_workers = min(team.workers(nanoseconds), ceil_div(n, job.task_rows))
    job.hold_matrix(&job.scratch, padded_zeros((n_workers * job.scratch_rows, k), np.float64))
    team.run(job, ceil_div(n, job.task_rows), n_workers)
    return job.overflowed
