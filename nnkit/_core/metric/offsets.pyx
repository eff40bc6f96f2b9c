"""Sums of rows' offsets from their mean, of their squares and of their products.

Nothing is fused, and the shapes alone set the order. So they have the same bits on any machine.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.team cimport Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_PANEL_WIDTH, MAX_TILE_ROWS, PRODUCT, Matrix, Norm

cnp.import_array()

cdef enum:
    # Rows whose sums are scaled together. That many of the greatest squares do not overflow.
    RUN = 120


cdef class OffsetSums(BlockSums):
    cdef Matrix rows
    cdef const double* origin
    cdef const double* mean
    cdef double weight

    def __init__(self, cnp.ndarray rows, origin, mean, double weight):
        self.hold_matrix(&self.rows, rows)
        self.hold_array(&self.origin, origin)
        self.hold_array(&self.mean, mean)
        self.weight = weight

    @cython.final
    cdef inline void read(self, Py_ssize_t i, double* out) noexcept nogil:
        cdef Matrix rows = self.rows
        cdef const double* origin = self.origin
        cdef const double* mean = self.mean
        cdef Py_ssize_t j
        rows.column_step = 1  # as a constant, which lets the compiler use vectors
        for j in range(rows.d):
            out[j] = value(&rows, i, j) - origin[j] - mean[j]

    @cython.final
    cdef inline void add(self, const double* terms, Py_ssize_t n, void* sums) noexcept nogil:
        cdef double weight = self.weight
        cdef Py_ssize_t j
        for j in range(n):
            (<double*>sums)[j] += weight * terms[j]


@cython.final
cdef class Powers(OffsetSums):
    cdef bint squared

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef double* offsets = <double*>address(scratch, 0, 0)
        cdef double* terms = <double*>address(scratch, 1, 0)
        cdef Py_ssize_t i, j, d = self.rows.d
        cdef bint squared = self.squared
        memset(terms, 0, d * sizeof(double))
        for i in range(first, first + n):
            self.read(i, offsets)
            for j in range(d):
                terms[j] += offsets[j] * offsets[j] if squared else offsets[j]
        self.add(terms, d, sums.data)
        return 0


@cython.final
cdef class Products(OffsetSums):
    """Columns take the place of points, so a panel holds a few columns of each row in turn."""

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef Py_ssize_t i, j, r, left, top = 0, d = self.rows.d, width = tiles.panel_width // 2
        cdef Py_ssize_t step = scratch.row_step
        cdef double* panels = <double*>address(scratch, 0, 0)
        cdef double* keys = <double*>address(scratch, RUN, 0)
        cdef double* offsets = <double*>address(scratch, RUN + MAX_TILE_ROWS, 0)
        cdef double[MAX_TILE_ROWS * RUN] tile
        cdef const double* column
        cdef Norm norm
        memset(&norm, 0, sizeof(Norm))
        norm.kind = PRODUCT
        for i in range(n):
            self.read(first + i, offsets)
            for r in range(ceil_div(d, width)):
                for j in range(width):
                    panels[(r * n + i) * width + j] = offsets[r * width + j]
        while top < d:
            for r in range(tiles.tile_rows):
                j = min(top + r, d - 1)
                column = panels + (j - j % width) * n + j % width
                for i in range(n):
                    tile[r * n + i] = column[i * width]
            left = top - top % width
            tiles.direct_keys(&norm, False, tile, panels + left * n, d - left, n, keys, step)
            for r in range(min(tiles.tile_rows, d - top)):
                self.add(keys + r * step, d - left, address(sums, top + r, left))
            top += tiles.tile_rows
        return 0


def powers(cnp.ndarray rows, origin, mean, double weight, Team team, bint squared=False):
    """Return the (d,) sums of `rows - origin - mean`, or of its squares, times a weight.

    The (n, d) rows are C-contiguous floats, and the two (d,) points are float64.
    """
    cdef Powers job = Powers(rows, origin, mean, weight)
    cdef Py_ssize_t d = job.rows.d
    job.squared = squared
    job.plan(job.rows.n, RUN, 2 + 0.4 * d, (1, d), (2, d), float, team)
    job.add_up()
    return job.totals[0]


def products(cnp.ndarray rows, origin, mean, double weight, Team team):
    """Do the same for the (d, d) products of its columns, but only on and above the diagonal."""
    cdef Products job = Products(rows, origin, mean, weight)
    cdef Py_ssize_t d = job.rows.d
    job.plan(job.rows.n, RUN, (d + 4) * (1 + 0.02 * d), (d, d),
             (RUN + MAX_TILE_ROWS + 1, round_up(d, MAX_PANEL_WIDTH)), float, team)
    job.add_up()
    return job.totals
