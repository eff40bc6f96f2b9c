"""The products [1, X] @ planes in float64, and their signs as packed bits."""

cimport numpy as cnp
from libc.stdint cimport uint8_t

from nnkit._core.metric.direct cimport tile_of_rows
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_PANEL_WIDTH, PRODUCT, Matrix, Norm

cnp.import_array()

cdef enum:
    # Multiplications in a task, about 1 ms of them.
    TASK_VALUES = 1 << 24


cdef class Products(Job):
    cdef Matrix points, normals
    cdef const double[::1] biases
    cdef void* panels
    cdef double* scratch
    cdef double* products  # the output, or NULL for `bits`
    cdef uint8_t* bits
    cdef Py_ssize_t n_planes, width, task_rows, scratch_step

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Norm norm = Norm(PRODUCT, 0)
        cdef double* sums = self.scratch + worker * self.scratch_step
        cdef double* rows = sums + tiles.tile_rows * self.width
        cdef Py_ssize_t r, first = task * self.task_rows
        cdef Py_ssize_t stop = min(first + self.task_rows, self.points.n)
        while first < stop:
            tiles.direct_keys(&norm, False, tile_of_rows(&self.points, first, False, rows),
                              self.panels, self.n_planes, self.points.d, sums, self.width)
            for r in range(min(tiles.tile_rows, stop - first)):
                self.write(first + r, sums + r * self.width)
            first += tiles.tile_rows
        return False

    cdef void write(self, Py_ssize_t i, const double* sums) noexcept nogil:
        cdef const double* biases = &self.biases[0]
        cdef Py_ssize_t j, byte, n_bytes = ceil_div(self.n_planes, 8)
        cdef uint8_t bits
        if self.products != NULL:
            for j in range(self.n_planes):
                self.products[i * self.n_planes + j] = sums[j] + biases[j]
            return
        for byte in range(n_bytes):
            bits = 0
            for j in range(8 * byte, min(8 * byte + 8, self.n_planes)):
                bits |= (sums[j] + biases[j] >= 0) << (7 - j % 8)
            self.bits[i * n_bytes + byte] = bits


def project(cnp.ndarray points, cnp.ndarray planes, cnp.ndarray out, Team team):
    """Fill `out` with the products if it is float64, or with their packed signs if it is uint8."""
    cdef Products job = Products()
    job.hold_matrix(&job.points, points)
    job.hold_matrix(&job.normals, planes[1:].T.copy())
    cdef const Matrix* normals = &job.normals
    job.biases, job.n_planes = planes[0].copy(), normals.n
    if cnp.PyArray_TYPE(out) == cnp.NPY_UINT8:
        job.hold_array(&job.bits, out)
    else:
        job.hold_array(&job.products, out)
    job.width = round_up(normals.n, MAX_PANEL_WIDTH)
    job.panels = job.allocate(job.width * normals.d * sizeof(double))
    tiles.pack_panels(normals, 0, normals.n, False, job.panels)

    cdef Py_ssize_t row_cost = job.width * (normals.d + 16)
    cdef int n_workers = team.workers(0.05 * row_cost * job.points.n)
    job.task_rows = tiles.tile_rows * clamp(TASK_VALUES // (row_cost * tiles.tile_rows), 1, 256)
    job.scratch_step = round_up(tiles.tile_rows * (job.width + normals.d), 8)
    job.scratch = <double*>job.allocate(n_workers * job.scratch_step * sizeof(double))
    team.run(job, ceil_div(job.points.n, job.task_rows), n_workers)
