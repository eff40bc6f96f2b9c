"""The eigenpairs of a diagonal matrix plus z z', from the roots of its secular equation.

The roots are exact for a z that is near the given one, and vectors made from that z are orthogonal
however close the roots are (Gu and Eisenstat 1994).
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs, hypot, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.linalg.vectors cimport dot
from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.linalg.products import padded_zeros

cnp.import_array()

cdef double ROUNDING = 2.0 ** -53
# Entries are near 1, at most. A matrix counts as at least this large, which keeps squares in range.
cdef double LEAST_SIZE = 1e-40


cdef struct Rotation:
    Py_ssize_t first, second
    double cosine, sine


@cython.final
cdef class Secular(Spans):
    """Solves 1 + sum(z² / (diagonal - x)) = 0. The poles are the coordinates that z couples.

    Root j follows pole j. It is held as the nearer pole and an offset, so that its distance from
    any pole keeps its digits.
    """

    cdef double[::1] diagonal, z
    cdef double[::1] poles, weights, origins, offsets  # in ascending order
    cdef int64_t[::1] places  # of the poles, on the diagonal
    cdef int64_t[::1] wanted  # for each row of `vectors`, a root, or else ~ an uncoupled place
    cdef Rotation* rotations
    cdef Py_ssize_t n_poles, n_rotations
    cdef Matrix vectors  # which are scratch until they are written

    cdef void deflate(self, const int64_t[::1] order, double length, double tol) noexcept:
        """List the poles. Set z to 0 where it is negligible, or can be rotated onto a neighbour."""
        cdef Py_ssize_t i, at, last
        cdef double both, cosine, sine, gap
        for at in range(len(order)):
            i = order[at]
            if fabs(self.z[i]) * length <= tol:
                self.z[i] = 0
                continue
            if self.n_poles:
                last = self.places[self.n_poles - 1]
                both, gap = hypot(self.z[last], self.z[i]), self.diagonal[i] - self.diagonal[last]
                cosine, sine = self.z[i] / both, -self.z[last] / both
                if fabs(gap * cosine * sine) <= tol:
                    self.rotations[self.n_rotations] = Rotation(last, i, cosine, sine)
                    self.n_rotations, self.n_poles = self.n_rotations + 1, self.n_poles - 1
                    self.z[last], self.z[i] = 0, both
                    self.diagonal[last] += gap * sine * sine
                    self.diagonal[i] -= gap * sine * sine
            self.places[self.n_poles] = i
            self.poles[self.n_poles], self.weights[self.n_poles] = self.diagonal[i], self.z[i]
            self.n_poles += 1

    cdef Py_ssize_t solve(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        for first in range(first, stop):
            self.origins[first], self.offsets[first] = self.root(first)
        return 0

    cdef (double, double) root(self, Py_ssize_t j) noexcept nogil:
        """Each step models the terms on either side by one pole. Bisection keeps it in bounds."""
        cdef Py_ssize_t n_left = j + 1, n_right = self.n_poles - n_left
        cdef const double* z = &self.weights[0]
        cdef double* terms = <double*>address(&self.vectors, j, 0)
        cdef double origin = self.poles[j], left, right, left_slope, right_slope, value, near, far
        # The other pole, from the origin. The last root is within |z|² of its own.
        cdef double gap = self.poles[j + 1] - origin if n_right else 4 * dot(z, z, n_left)
        cdef double low = 0, high = gap, x = gap / 2
        while low < x < high:
            divide(z, &self.poles[0], origin, x, terms, self.n_poles)
            left, right = dot(terms, z, n_left), dot(terms + n_left, z + n_left, n_right)
            left_slope = dot(terms, terms, n_left)
            right_slope = dot(terms + n_left, terms + n_left, n_right)
            value = 1 + left + right
            if fabs(value) <= 4 * ROUNDING * (1 - left + right):
                break
            if value < 0 and high == gap and n_right:
                origin, gap, x, high = self.poles[j + 1], -gap, -x, 0
            low, high = (x, high) if value < 0 else (low, x)
            near, far = (left_slope, right_slope) if gap > 0 else (right_slope, left_slope)
            near = model_root(value + x * near - (gap - x) * far, x * x * near,
                              (gap - x) * (gap - x) * far, gap)
            if fabs(near - x) <= 2 * ROUNDING * fabs(x):
                break
            x = near if low < near < high else (low + high) / 2
        return origin, x

    cdef Py_ssize_t refit(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Find the z for which the roots are exact."""
        cdef Py_ssize_t i, j
        cdef double square, pole
        for i in range(first, stop):
            square, pole = 1, self.poles[i]
            for j in range(self.n_poles):
                square *= ((self.origins[j] - pole + self.offsets[j])
                           / (self.poles[j] - pole if j != i else 1))
            self.z[self.places[i]] = copysign(sqrt(square), self.weights[i])
        return 0

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t r, i, j, n = self.vectors.d
        cdef double* row
        cdef double scale, x, y
        cdef Rotation turn
        for r in range(first, stop):
            row, j = <double*>address(&self.vectors, r, 0), self.wanted[r]
            if j < 0:
                memset(row, 0, n * sizeof(double))
                row[~j] = 1
            else:
                divide(&self.z[0], &self.diagonal[0], self.origins[j], self.offsets[j], row, n)
                scale = 1 / sqrt(dot(row, row, n))
                for i in range(n):
                    row[i] *= scale
            for i in range(self.n_rotations - 1, -1, -1):
                turn = self.rotations[i]
                x, y = row[turn.first], row[turn.second]
                row[turn.first] = turn.cosine * x - turn.sine * y
                row[turn.second] = turn.sine * x + turn.cosine * y
        return 0


cdef inline void divide(const double* z, const double* poles, double origin, double offset,
                        double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = z[i] / (poles[i] - origin - offset)


cdef inline double model_root(double rest, double near, double far, double gap) noexcept nogil:
    """Return the root of `rest - near / x + far / (gap - x)` that is between 0 and the gap."""
    cdef double middle = rest * gap + near + far
    cdef double spread = sqrt(fabs(middle * middle - 4 * rest * near * gap))
    return 2 * near * gap / (middle + spread) if middle > 0 else (middle - spread) / (2 * rest)


def secular_eigenpairs(cnp.ndarray diagonal, cnp.ndarray z, Py_ssize_t k, Team team):
    """Return the k greatest eigenvalues of diag(`diagonal`) + z z', and their vectors as rows."""
    cdef Secular job = Secular()
    cdef Py_ssize_t n = len(z)
    job.diagonal, job.z = diagonal, z = diagonal.copy(), z.copy()
    job.poles, job.weights, job.origins, job.offsets = ascending = np.empty((4, n))
    job.places, job.rotations = np.empty(n, np.int64), <Rotation*>job.allocate(n * sizeof(Rotation))
    job.hold_matrix(&job.vectors, vectors := padded_zeros((n, n), np.float64))
    cdef double square = dot(&job.z[0], &job.z[0], n)
    job.deflate(diagonal.argsort(kind="stable"), sqrt(square),
                8 * ROUNDING * max(np.abs(diagonal).max(), square, LEAST_SIZE))
    uncoupled = np.flatnonzero(z == 0)
    job.cut(job.n_poles, 200 + 4 * job.n_poles, team)
    job.each(<Pass>Secular.solve)
    job.each(<Pass>Secular.refit)
    values = np.append(ascending[2:, :job.n_poles].sum(axis=0), diagonal[uncoupled])
    order = np.argsort(-values, kind="stable")[:k]
    job.wanted = np.append(np.arange(job.n_poles), ~uncoupled)[order]
    diagonal[uncoupled] = INFINITY  # or a root could fall on one
    job.cut(len(order), n + 2 * job.n_rotations, team)
    job.each(<Pass>Secular.write)
    return values[order], vectors[:k]
