"""Products of centred data, which is centred in cache and never copied."""

import numpy as np

cimport cython
cimport numpy as cnp

from nnkit._core.runtime.matrix cimport add_to, assign, item_size, part, transposed
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport BLOCK_ROWS, Frame, Matrix

from nnkit._core.linalg.products import padded, padded_zeros

cnp.import_array()

cdef enum:
    # Columns in a panel, rows summed at the data's precision, and rows in the level-1 cache.
    PANEL = 64
    SLAB = 2048
    RUN = 64
    # Tasks that a round should have. Their number must not depend on the threads.
    LEAST_TASKS = 16


@cython.final
cdef class Scatter(Job):
    """By turns, centres a few slabs of rows into panels, and multiplies pairs of panels."""

    cdef Matrix data, panels
    cdef Frame frame
    cdef double[:, :, ::1] sums  # for each slab of a round
    cdef Py_ssize_t first, n_panels, n_pairs
    cdef bint centring
    cdef void** scratch

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_runs = SLAB // RUN
        if self.centring:
            self.centre(task // n_runs, task % n_runs * RUN)
        else:
            self.multiply(worker, task // self.n_pairs, task % self.n_pairs)
        return False

    cdef inline Matrix panel(self, Py_ssize_t slab, Py_ssize_t p, Py_ssize_t row) noexcept nogil:
        """Return a run of a panel. After the data's columns comes one of ones."""
        return part(&self.panels, (slab * self.n_panels + p) * SLAB + row,
                    min(RUN, self.data.n - self.first - slab * SLAB - row), 0,
                    min(PANEL, self.data.d + 1 - p * PANEL))

    cdef void centre(self, Py_ssize_t slab, Py_ssize_t row) noexcept nogil:
        cdef Frame frame = self.frame
        cdef Matrix source, to = self.panel(slab, self.n_panels - 1, row)
        cdef Py_ssize_t i, p
        for i in range(to.n):
            assign(&to, i, to.d - 1, 1)
        for i in range(ceil_div(to.n, 4)):  # few rows at a time, which the CPU can prefetch
            for p in range(self.n_panels):
                to, frame.centre = self.panel(slab, p, row + 4 * i), self.frame.centre + p * PANEL
                source = part(&self.data, self.first + slab * SLAB + row + 4 * i, min(to.n, 4),
                              p * PANEL, min(PANEL, self.data.d - p * PANEL))
                tiles.centre_rows(&frame, &source, &to)

    cdef void multiply(self, int worker, Py_ssize_t slab, Py_ssize_t q) noexcept nogil:
        cdef Py_ssize_t i, p = 0, n = min(SLAB, self.data.n - self.first - slab * SLAB)
        cdef Matrix a, b, to, out = Matrix(self.scratch[worker], 0, 0, PANEL, 1, self.data.single)
        while q > p:
            q, p = q - p - 1, p + 1
        for i in range(ceil_div(n, RUN)):
            a, b = self.panel(slab, p, i * RUN), self.panel(slab, q, i * RUN)
            a = transposed(&a)
            tiles.multiply(&a, &b, &out, i > 0)
            out.n, out.d = a.n, b.d
        to = Matrix(&self.sums[slab, p * PANEL, q * PANEL], out.n, out.d, self.sums.shape[2], 1,
                    False)
        add_to(&to, &out)


def scatter(cnp.ndarray data, centre, double unit, Team team):
    """Return Y'Y, where Y is `(data - centre) * unit` and then a column of ones.

    `data` is (n, d) and `centre` is (d,). Only the lower triangle of the (d + 1, d + 1) result is
    valid.
    """
    cdef Scatter job = Scatter()
    job.hold_matrix(&job.data, data)
    job.hold_array(&job.frame.centre, centre)
    job.frame.unit = unit
    cdef Py_ssize_t n = job.data.n, d = job.data.d, size = item_size(job.data.single)
    job.n_panels = ceil_div(d + 1, PANEL)
    job.n_pairs = job.n_panels * (job.n_panels + 1) // 2
    cdef Py_ssize_t n_slabs = clamp(ceil_div(n, SLAB), 1, ceil_div(LEAST_TASKS, job.n_pairs))
    cdef int worker, n_workers = team.workers(n * (d + 16) * (0.3 + 0.01 * d))
    job.sums = sums = np.zeros((n_slabs, d + 1, d + 1))
    panels = padded_zeros((n_slabs * job.n_panels * SLAB, min(PANEL, d + 1)), data.dtype)
    job.hold_matrix(&job.panels, panels)
    job.scratch = <void**>job.allocate(n_workers * sizeof(void*))
    for worker in range(n_workers):
        job.scratch[worker] = job.allocate(PANEL * PANEL * size)
    while job.first < n:
        job.centring = True
        team.run(job, n_slabs * SLAB // RUN, n_workers)
        job.centring = False
        team.run(job, n_slabs * job.n_pairs, n_workers)
        job.first += n_slabs * SLAB
    return sums.sum(axis=0)


@cython.final
cdef class Project(Job):
    cdef Matrix data, axes, out
    cdef Frame frame, identity
    cdef double** scratch

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * BLOCK_ROWS, j = step * SLAB
        cdef Py_ssize_t n = min(BLOCK_ROWS, self.data.n - first), d = min(SLAB, self.data.d - j)
        cdef Frame frame = Frame(self.frame.centre + j, self.frame.unit, 0)
        cdef Matrix rows = part(&self.data, first, n, j, d)
        cdef Matrix axes = part(&self.axes, j, d, 0, self.axes.d)
        cdef Matrix centred = Matrix(self.scratch[worker], n, d, round_up(d, 8), 1, False)
        cdef Matrix sums = Matrix(self.scratch[worker] + BLOCK_ROWS * SLAB, n, axes.d,
                                  axes.row_step, 1, False)
        tiles.centre_rows(&frame, &rows, &centred)
        tiles.multiply(&centred, &axes, &sums, step > 0)
        if j + d < self.data.d:
            return True
        rows = part(&self.out, first, n, 0, axes.d)
        tiles.centre_rows(&self.identity, &sums, &rows)
        return False


def project(cnp.ndarray data, centre, axes, cnp.ndarray out, Team team):
    """Fill `out`, whose rows are contiguous, with `(data - centre) @ axes`, worked in float64.

    `data` is (n, d), `centre` is (d,), `axes` is (d, k) and `out` is (n, k).
    """
    cdef Project job = Project()
    job.hold_matrix(&job.data, data)
    job.hold_matrix(&job.axes, padded(axes, np.float64))
    job.hold_matrix(&job.out, out)
    job.hold_array(&job.frame.centre, centre)
    job.hold_array(&job.identity.centre, np.zeros(job.axes.d))
    job.frame.unit = job.identity.unit = 1
    cdef int worker, n_workers = team.workers(data.size * (0.3 + 0.04 * job.axes.d))
    job.scratch = <double**>job.allocate(n_workers * sizeof(double*))
    for worker in range(n_workers):
        job.scratch[worker] = <double*>job.allocate(
            BLOCK_ROWS * (SLAB + job.axes.row_step) * sizeof(double)
        )
    team.run(job, ceil_div(job.data.n, BLOCK_ROWS) if out.size else 0, n_workers)
    return out
