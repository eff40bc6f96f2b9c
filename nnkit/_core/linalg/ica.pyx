"""A step of FastICA, in one pass over the data."""

cimport cython
cimport numpy as cnp

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.runtime.matrix cimport address, part, transposed
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport CUBE, GAUSSIAN, LOG_COSH, Contrast, Matrix

cnp.import_array()

cdef enum:
    # Enough points to repay adding up the lanes of a dot product.
    BLOCK_POINTS = 480


@cython.final
cdef class FixedPoint(BlockSums):
    """Takes k directions W to E[g(Wx) x'] - E[g'(Wx)] W, over the columns x of `white`.

    `white` is (d, n) and padded, and k <= d. The last row of the sums is for g'.
    """

    cdef Matrix white, directions
    cdef Contrast contrast
    cdef double alpha
    cdef object dtype

    def __init__(self, cnp.ndarray white, Py_ssize_t k, str contrast, double alpha, Team team):
        cdef Py_ssize_t d = len(white)
        self.hold_matrix(&self.white, white)
        self.alpha, self.dtype = alpha, white.dtype
        self.contrast = {"logcosh": LOG_COSH, "exp": GAUSSIAN, "cube": CUBE}[contrast]
        self.plan(self.white.d, BLOCK_POINTS, (k + 1) * (d + 12) * white.itemsize / 80, (k + 1, d),
                  (k, BLOCK_POINTS), white.dtype, team)

    def __call__(self, cnp.ndarray W):
        cdef Py_ssize_t k = len(W)
        self.hold_matrix(&self.directions, W.astype(self.dtype, "C"))
        self.add_up()
        return (self.totals[:k] - self.totals[k, :k, None] * W) / self.n_rows

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef Matrix columns = part(&self.white, 0, self.white.n, first, n)
        cdef Matrix rows = transposed(&columns), sources = part(scratch, 0, scratch.n, 0, n)
        tiles.multiply(&self.directions, &columns, &sources, False)
        tiles.apply_contrast(self.contrast, self.alpha, &sources, address(sums, sources.n, 0))
        tiles.multiply(&sources, &rows, sums, True)
        return 0
