"""Products of a sparse matrix and a thin dense one, and the sums along its rows."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from nnkit._core.graphs.edges cimport EdgeSpans, Graph, weight_of
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport Matrix, SparseRows

from nnkit._core.linalg.products import padded_zeros
from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    TASK_ENTRIES = 1 << 12


def block_zeros(Py_ssize_t n, Py_ssize_t k):
    """Return (n, k) float64 zeros for sparse products, which need less padding if k is small."""
    if k > 4:
        return padded_zeros((n, k), np.float64)
    return aligned_zeros(4 * n, np.float64).reshape(n, 4)[:, :k]


@cython.final
cdef class SparseProduct(SteadyJob):
    """Borrows a valid (n, d) CSR matrix, of under 2 ** 31 columns. Products are times `unit`."""

    cdef object values
    cdef SparseRows rows
    cdef const int64_t[::1] starts  # of each task
    cdef Matrix b, out, left
    cdef void* quotients
    cdef double unit, scale, keep
    cdef Team team

    def __init__(self, matrix, Team team, double unit=1):
        offsets = np.ascontiguousarray(matrix.indptr, np.int64)
        self.values = np.ascontiguousarray(matrix.data)
        self.hold_array(&self.rows.offsets, offsets)
        self.hold_array(&self.rows.columns, np.ascontiguousarray(matrix.indices, np.int32))
        self.hold_array(&self.rows.values, self.values)
        work = offsets + np.arange(len(offsets))
        self.starts = np.searchsorted(work, np.append(np.arange(0, work.max(), TASK_ENTRIES),
                                                      work.max())).astype(np.int64)
        self.team, self.unit = team, unit

    def multiply(self, cnp.ndarray b, cnp.ndarray out, double scale=1, double keep=0):
        """Set the (n, k) `out` to `scale * matrix @ b + keep * out`, for a (d, k) `b`.

        Both are of the matrix's dtype, and are padded or from `block_zeros`.
        """
        self.hold_matrix(&self.b, b)
        self.hold_matrix(&self.out, out)
        self.scale, self.keep = scale * self.unit, keep
        self.run()
        return out

    def ratios(self, cnp.ndarray left, cnp.ndarray right):
        """Return the (nnz,) stored entries, each divided by that entry of `left @ right.T`.

        `left` is (n, k) and `right` is (d, k). Both are padded with zeros.
        """
        ratios = np.empty_like(self.values)
        self.hold_matrix(&self.left, left)
        self.hold_matrix(&self.b, right)
        self.hold_array(&self.quotients, ratios)
        self.run()
        return ratios

    def multiply_ratios(self, cnp.ndarray left, cnp.ndarray right, cnp.ndarray out):
        """Set `out` to the matrix of `ratios` times (d, k) `right`. It and `left` are (n, k)."""
        self.hold_matrix(&self.out, out)
        self.scale, self.keep = self.unit, 0
        self.ratios(left, right)
        return out

    cdef int run(self) except -1:
        cdef double nanoseconds = len(self.values) * (1 + 0.1 * self.b.d)
        try:
            return self.share_out(self.team, len(self.starts) - 1, self.team.workers(nanoseconds))
        finally:
            self.out.data = NULL
            self.hold_array(&self.quotients, None)

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = self.starts[task], stop = self.starts[task + 1]
        cdef SparseRows rows = self.rows
        if self.quotients != NULL:
            tiles.divide_sparse(&self.rows, first, stop, &self.left, &self.b, self.quotients)
            rows.values = self.quotients
        if self.out.data != NULL:
            tiles.multiply_sparse(&rows, first, stop, &self.b, self.scale, self.keep, &self.out)
        return False


@cython.final
cdef class RowMoments(EdgeSpans):
    cdef double[:, ::1] sums
    cdef double unit

    cdef Py_ssize_t add(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Graph rows = self.graph
        cdef int64_t i, at
        cdef double x, total, square
        for i in range(first, stop):
            total = square = 0
            for at in range(rows.offsets[i], rows.offsets[i + 1]):
                x = weight_of(&rows, at) * self.unit
                total, square = total + x, square + x * x
            self.sums[0, i], self.sums[1, i] = total, square
        return 0


def row_moments(matrix, Team team, double unit=1):
    """Return the (2, n) sums of the rows of `unit` times a CSR matrix, and of their squares."""
    cdef RowMoments job = RowMoments()
    job.start(matrix, 1, team)
    job.sums, job.unit = (sums := np.empty((2, job.n))), unit
    job.each(<Pass>RowMoments.add)
    return sums
