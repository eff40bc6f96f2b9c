"""The clusters that could be a point's nearest other, by their mean distance D under a norm.

A norm is convex, so D is at least the distance to the cluster's mean. It is at most the root mean
square distance if Euclidean, and otherwise that to the mean plus a bound on the mean radius.

For large Euclidean clusters, Hölder's inequality gives E[d] >= E[d²] ** 1.5 / E[d⁴] ** 0.5. The
variance of d² is a quadratic form in a point's offset from the mean.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.matrix cimport read_row, transposed
from nnkit._core.runtime.team cimport Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport BLOCK_ROWS, Matrix

cnp.import_array()

cdef enum:
    # A cluster's quadratic form saves time only if it has this many rows for each column.
    ROWS_PER_COLUMN = 16


@cython.final
cdef class Rivals(Job):
    """The first k clusters of (n, d) points that are sorted by label, the largest cluster first.

    It takes their (k, d) means, and their (k,) mean squared Euclidean distances to those.
    """

    cdef Matrix points
    cdef const int64_t[::1] labels, starts
    cdef const double[:, ::1] means, lowers
    cdef const double[::1] spreads, radii, roundings
    cdef double[:, :, ::1] forms, scratch
    cdef uint8_t[:, ::1] wanted
    cdef bint is_euclidean
    cdef Py_ssize_t first

    def __init__(self, cnp.ndarray points, labels, starts, means, spreads, double power, Team team):
        self.hold_matrix(&self.points, points)
        self.labels, self.starts, self.means, self.spreads = labels, starts, means, spreads
        cdef Py_ssize_t d = self.points.d, width = round_up(d + 1, 8), n_forms = 0
        self.is_euclidean = power == 2
        self.radii = np.sqrt(spreads) * <double>d ** max(1 / power - 0.5, 0.0)
        self.roundings = 1e-15 * np.abs(means).sum(axis=1)
        if self.is_euclidean:
            n_forms = np.count_nonzero(np.diff(starts)[:len(means)] >= ROWS_PER_COLUMN * d)
        n_workers = team.workers(self.points.n * (5.0 * len(means) + 0.1 * d * d * min(n_forms, 2)))
        n_workers = min(n_workers, ceil_div(self.points.n, 4 * BLOCK_ROWS))
        self.forms = np.zeros((n_forms, d + 1, width))
        self.scratch = np.zeros((n_workers, 2 * BLOCK_ROWS if n_forms else 0, width))
        team.run(Forms(self), n_forms, n_workers)

    def mark(self, Py_ssize_t first, lowers, wanted, Team team):
        """Mark the own and the rival clusters of m points from `first`, in k columns of `wanted`.

        `lowers` has their (m, k) distances to the means.
        """
        self.first, self.lowers, self.wanted = first, lowers, wanted.view("u1")
        team.run(self, ceil_div(len(lowers), BLOCK_ROWS), len(self.scratch))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef double[BLOCK_ROWS] least
        cdef Py_ssize_t[BLOCK_ROWS] listed
        cdef Py_ssize_t i, c, n, top = task * BLOCK_ROWS, k = self.means.shape[0]
        cdef Py_ssize_t stop = min(top + BLOCK_ROWS, self.lowers.shape[0])
        for i in range(top, stop):
            least[i - top] = INFINITY
            for c in range(k):
                if c != self.labels[self.first + i]:
                    least[i - top] = min(least[i - top], self.upper(i, c) + self.rounding(i, c))
            for c in range(k):
                self.wanted[i, c] = (c == self.labels[self.first + i]
                                     or self.lowers[i, c] - self.rounding(i, c) <= least[i - top])
        for c in range(self.forms.shape[0]):
            n = 0
            for i in range(top, stop if self.spreads[c] > 0 else top):
                listed[n] = i
                if self.wanted[i, c] and c != self.labels[self.first + i]:
                    n += self.upper(i, c) > least[i - top]
            if n:
                self.rule_out(worker, c, listed, n, least, top)
        return False

    cdef inline double upper(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        cdef double lower = self.lowers[i, c]
        return sqrt(lower * lower + self.spreads[c]) if self.is_euclidean else lower + self.radii[c]

    cdef inline double rounding(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        return 1e-9 * (self.lowers[i, c] + self.radii[c]) + self.roundings[c]

    cdef inline Matrix table(self, double* values, Py_ssize_t n) noexcept nogil:
        return Matrix(values, n, self.points.d + 1, self.forms.shape[2], 1, False)

    cdef void offset(self, Py_ssize_t i, Py_ssize_t c, double factor, double* out) noexcept nogil:
        """Write a point's offset from a cluster's mean, times a factor."""
        cdef Py_ssize_t j
        read_row(&self.points, i, out)
        for j in range(self.points.d):
            out[j] = (out[j] - self.means[c, j]) * factor

    cdef void rule_out(self, int worker, Py_ssize_t c, const Py_ssize_t* listed, Py_ssize_t n,
                       const double* least, Py_ssize_t top) noexcept nogil:
        cdef Py_ssize_t s, i, j, d = self.points.d, size = self.starts[c + 1] - self.starts[c]
        cdef Matrix lifted = self.table(&self.scratch[worker, 0, 0], n)
        cdef Matrix formed = self.table(&self.scratch[worker, BLOCK_ROWS, 0], n)
        cdef Matrix form = self.table(&self.forms[c, 0, 0], d + 1)
        cdef double root, variance, unit = self.radii[c]
        for s in range(n):
            root = self.upper(listed[s], c)
            self.offset(self.first + listed[s], c, unit / root / root, &self.scratch[worker, s, 0])
            self.scratch[worker, s, d] = (unit / root) * (unit / root)
        tiles.multiply(&lifted, &form, &formed, False)
        for s in range(n):
            i, variance = listed[s], 0
            for j in range(d + 1):
                variance += self.scratch[worker, s, j] * self.scratch[worker, BLOCK_ROWS + s, j]
            if self.upper(i, c) / sqrt(1 + variance / size) - self.rounding(i, c) > least[i - top]:
                self.wanted[i, c] = False


@cython.final
cdef class Forms(Job):
    """A task sums one cluster's quadratic form, in units of its radius. A step adds some rows."""

    cdef Rivals of

    def __init__(self, Rivals of):
        self.of = of

    cdef bint step(self, int worker, Py_ssize_t c, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.of.points.d, first = self.of.starts[c] + step * BLOCK_ROWS
        cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK_ROWS, self.of.starts[c + 1] - first)
        cdef Matrix features = self.of.table(&self.of.scratch[worker, 0, 0], n)
        cdef Matrix columns = transposed(&features)
        cdef Matrix form = self.of.table(&self.of.forms[c, 0, 0], d + 1)
        cdef double* row
        cdef double square
        if not self.of.spreads[c] > 0:
            return False
        for i in range(n):
            row, square = &self.of.scratch[worker, i, 0], 0
            self.of.offset(first + i, c, -2 / self.of.radii[c], row)
            for j in range(d):
                square += row[j] * row[j]
            row[d] = 0.25 * square - 1
        tiles.multiply(&columns, &features, &form, True)
        return first + n < self.of.starts[c + 1]
