"""The expectations in one step of FastICA, in one pass over the data."""

cimport cython
cimport numpy as cnp

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.runtime.matrix cimport address, transposed
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport CUBE, GAUSSIAN, LOG_COSH, Contrast, Matrix

from nnkit._core.linalg.products import padded

cnp.import_array()


@cython.final
cdef class Expectations(BlockSums):
    cdef Matrix directions
    cdef Contrast contrast
    cdef double alpha

    cdef void block(self, Py_ssize_t first, const Matrix* rows, Matrix* sources,
                    const Matrix* sums) noexcept nogil:
        cdef Matrix by_source = transposed(sources)
        tiles.multiply(rows, &self.directions, sources, False)
        tiles.apply_contrast(self.contrast, self.alpha, sources, address(sums, sources.d, 0))
        tiles.multiply(&by_source, rows, sums, True)


def expectations(cnp.ndarray data, W, str contrast, double alpha, Team team):
    """Return the (k, d) E[g(Wx) x'] and the (k,) E[g'(Wx)] over the rows x of `data`.

    `data` is (n, d) and padded, and W is (k, d) with k <= d.
    """
    cdef Expectations job = Expectations()
    job.hold_matrix(&job.data, data)
    job.hold_matrix(&job.directions, padded(W.T, data.dtype))
    job.alpha = alpha
    job.contrast = {"logcosh": LOG_COSH, "exp": GAUSSIAN, "cube": CUBE}[contrast]
    means = job.add_up(len(W) + 1, job.data.d, len(W), team) / len(data)
    return means[:len(W)], means[len(W), :len(W)]
