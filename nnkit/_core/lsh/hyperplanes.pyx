"""The products [1, X] @ planes in float64: their medians, and their signs as packed bits."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_EPSILON, FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport uint8_t

from nnkit._core.metric.direct cimport tile_of_rows
from nnkit._core.metric.distance cimport Distance
from nnkit._core.metric.pairwise cimport Pairwise, Scratch
from nnkit._core.runtime.team cimport Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_PANEL_WIDTH, MAX_TILE_ROWS, VECTOR_PAD, Matrix

cnp.import_array()

cdef enum:
    # Float32 estimates pay for at least this many rows, of these many columns.
    LEAST_ESTIMATED_ROWS = 128
    LEAST_ESTIMATED_COLUMNS = 64
    MOST_ESTIMATED_COLUMNS = 2048

# Added to each factor of an error, it covers underflow in float32.
cdef double TINY = 1e-18


cdef class PlaneSigns(Pairwise):
    """A matrix of products with the planes' normals, which is stored as bits."""

    cdef const double[::1] biases
    cdef uint8_t[:, ::1] bits

    def __init__(self, cnp.ndarray points, cnp.ndarray planes, bits):
        self.metric, self.tiled = Distance("product", "key", len(planes) - 1).metric, True
        self.hold_matrix(&self.x, points)
        self.hold_matrix(&self.y, planes[1:].T.copy())
        self.biases, self.bits = planes[0].copy(), bits

    cdef void store(self, double* keys, Py_ssize_t i, Py_ssize_t column,
                    Py_ssize_t n) noexcept nogil:
        cdef const double* biases = &self.biases[column]
        cdef Py_ssize_t j, byte
        cdef uint8_t bits
        for byte in range(ceil_div(n, 8)):
            bits = 0
            for j in range(8 * byte, min(8 * byte + 8, n)):
                bits |= (keys[j] + biases[j] >= 0) << (7 - j % 8)
            self.bits[i, column // 8 + byte] = bits


@cython.final
cdef class EstimatedSigns(PlaneSigns):
    """The same bits. A tile is multiplied in float32, and again if that leaves a sign in doubt.

    Each of an estimate's d + 2 roundings is within 2^-24 of the sum of the terms' magnitudes.
    """

    cdef float[:, :, ::1] normals  # in panels
    cdef const double[::1] errors  # of each plane, for a point whose largest magnitude is 1

    def __init__(self, cnp.ndarray points, cnp.ndarray planes, bits):
        PlaneSigns.__init__(self, points, planes, bits)
        normals = np.zeros((self.x.d, round_up(self.y.n, tiles.panel_width)), np.float32)
        with np.errstate(over="ignore"):
            normals[:, :self.y.n] = planes[1:]
        self.normals = normals.reshape(self.x.d, -1, tiles.panel_width).swapaxes(0, 1).copy()
        self.errors = 0.51 * FLT_EPSILON * (self.x.d + 2) * np.abs(planes[1:]).sum(axis=0) + TINY

    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil:
        cdef double[MAX_TILE_ROWS] sizes
        cdef Py_ssize_t r, j, d = self.x.d, width = tiles.panel_width
        cdef Matrix rows = Matrix(NULL, 0, d, d, 1, True)
        cdef Scratch rest = scratch[0]
        while first < stop:
            rows.n, rows.data, j = min(tiles.tile_rows, stop - first), NULL, 0
            while j < n_columns:
                if rows.data == NULL:
                    rows.data = <void*>tile_of_rows(&self.x, first, True, scratch.rows)
                    for r in range(rows.n):
                        sizes[r] = tiles.largest_magnitude(<float*>rows.data + r * d, d, True)
                if not self.estimate(&rows, sizes, first, column + j, min(width, n_columns - j)):
                    rest.panels, rows.data = <double*>scratch.panels + j * d, NULL
                    Pairwise.fill(self, &rest, first, first + rows.n, column + j,
                                  min(width, n_columns - j))
                j += width
            first += rows.n

    cdef bint estimate(self, const Matrix* rows, const double* sizes, Py_ssize_t first,
                       Py_ssize_t column, Py_ssize_t n) noexcept nogil:
        """Store the signs for one panel of planes, and say whether they are sure."""
        cdef float[MAX_TILE_ROWS * MAX_PANEL_WIDTH] products
        cdef double[MAX_PANEL_WIDTH] keys
        cdef Py_ssize_t r, j, width = tiles.panel_width
        cdef Matrix normals = Matrix(&self.normals[column // width, 0, 0], rows.d, width, width, 1,
                                     True)
        cdef Matrix out = Matrix(&products[0], rows.n, width, width, 1, True)
        cdef double margin
        tiles.multiply(rows, &normals, &out, False)
        for r in range(rows.n):
            for j in range(n):
                keys[j] = products[r * width + j]
                margin = fabs(keys[j] + self.biases[column + j])
                if not (sizes[r] + TINY) * self.errors[column + j] < margin <= FLT_MAX:
                    return False
            self.store(keys, first + r, column, n)
        return True


def write_signs(cnp.ndarray points, cnp.ndarray planes, bits, Team team):
    """Fill the (n, ceil(m / 8)) `bits` for (n, d) points and (d + 1, m) planes."""
    cdef bint is_estimated = (len(points) >= LEAST_ESTIMATED_ROWS
                              and LEAST_ESTIMATED_COLUMNS < len(planes) <= MOST_ESTIMATED_COLUMNS)
    cdef PlaneSigns job = (EstimatedSigns if is_estimated else PlaneSigns)(points, planes, bits)
    job.run(team)


@cython.final
cdef class Medians(Job):
    cdef const double[:, ::1] products
    cdef double[:, ::1] scratch
    cdef double[::1] medians

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef const double* values = &self.products[task, 0]
        cdef double* scratch = &self.scratch[worker, 0]
        cdef Py_ssize_t n = self.products.shape[1] - VECTOR_PAD
        self.medians[task] = 0.5 * (tiles.kth_smallest(values, n, (n + 1) // 2, scratch)
                                    + tiles.kth_smallest(values, n, n // 2 + 1, scratch))
        return False


def median_products(cnp.ndarray points, cnp.ndarray normals, Team team):
    """Return the (m,) medians of the products of (n, d) points and (d, m) normals, for n > 0."""
    cdef Py_ssize_t n = len(points), m = len(normals.T)
    cdef int n_workers = team.workers(4.0 * n * m)
    products = np.empty((m, n + VECTOR_PAD))
    cdef Pairwise multiplying = Pairwise(Distance("product", "key", len(normals)), normals.T.copy(),
                                         points, products[:, :n])
    multiplying.tiled, multiplying.finish.low = True, -multiplying.finish.high
    multiplying.run(team)
    cdef Medians job = Medians()
    job.products, job.medians = products, np.empty(m)
    job.scratch = np.empty((n_workers, n + VECTOR_PAD))
    team.run(job, m, n_workers)
    return job.medians.base
