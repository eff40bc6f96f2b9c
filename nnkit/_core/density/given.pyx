"""DBSCAN's three steps, on given distances. A row is its own neighbour, whatever its entry is."""

import numpy as np

cimport cython
from libc.float cimport DBL_MAX
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.sets cimport join
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.runtime.arrays import to_roots


@cython.final
cdef class GivenRows(Spans):
    """Passes over the rows of a `Precomputed` matrix, for their entries up to eps."""

    cdef Matrix values
    cdef const int64_t[::1] offsets, weights
    cdef const int64_t* columns  # NULL if dense
    cdef double eps
    cdef int64_t needed
    cdef uint8_t[::1] is_core
    cdef int64_t[::1] found

    def __init__(self, matrix, double eps, Team team):
        self.hold_matrix(&self.values, matrix.values[None, :])
        self.hold_array(&self.columns, matrix.columns)
        self.offsets, self.eps = matrix.offsets, min(eps, DBL_MAX)  # infinity is never in reach
        self.cut(matrix.n_rows, 10 + <double>self.values.d / max(matrix.n_rows, 1), team)

    cdef inline Py_ssize_t next_within(self, Py_ssize_t row, Py_ssize_t at) noexcept nogil:
        """Return the place of a row's first entry up to eps from `at` on, or else -1."""
        cdef Matrix values = self.values
        cdef Py_ssize_t place
        for place in range(at, self.offsets[row + 1]):
            if value(&values, 0, place) <= self.eps:
                return place
        return -1

    cdef inline int64_t column(self, Py_ssize_t row, Py_ssize_t at) noexcept nogil:
        return self.columns[at] if self.columns else at - self.offsets[row]

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t row, at, total
        for row in range(first, stop):
            total, at = self.weights[row], self.next_within(row, self.offsets[row])
            while at >= 0 and total < self.needed:
                total += self.weights[self.column(row, at)] * (self.column(row, at) != row)
                at = self.next_within(row, at + 1)
            self.is_core[row], self.found[row] = total >= self.needed, row
        return 0

    cdef Py_ssize_t link(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t row, at
        for row in range(first, stop):
            at = self.next_within(row, self.offsets[row]) if self.is_core[row] else -1
            while at >= 0:
                if self.is_core[self.column(row, at)]:
                    join(&self.found[0], row, self.column(row, at))
                at = self.next_within(row, at + 1)
        return 0

    cdef int64_t nearest_core(self, Py_ssize_t row) noexcept nogil:
        cdef int64_t best = -1, at = self.next_within(row, self.offsets[row])
        while at >= 0:
            if self.is_core[self.column(row, at)] and (
                best < 0 or value(&self.values, 0, at) < value(&self.values, 0, best)
            ):
                best = at
            at = self.next_within(row, at + 1)
        return self.column(row, best) if best >= 0 else -1

    cdef Py_ssize_t attach(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t row, core
        for row in range(first, stop):
            if not self.is_core[row]:
                core = self.nearest_core(row)
                self.found[row] = self.found[core] if core >= 0 else -1
        return 0

    cdef Py_ssize_t seek(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(first, stop):
            self.found[row] = self.nearest_core(row)
        return 0


def cluster(matrix, double eps, weights, int64_t needed, Team team):
    """Return an (n,) mask of the core rows, and the least core row of each row's cluster or -1.

    A core row has `needed` of the (n,) `weights` within eps.
    """
    cdef GivenRows job = GivenRows(matrix, eps, team)
    job.weights, job.needed, job.is_core = weights, needed, np.empty(len(weights), np.uint8)
    job.found = names = np.empty(len(weights), np.int64)
    job.each(<Pass>GivenRows.count)
    job.each(<Pass>GivenRows.link)
    to_roots(names, team)
    job.each(<Pass>GivenRows.attach)
    return job.is_core.base.view(np.bool), names


def nearest_cores(matrix, double eps, is_core, Team team):
    """Return the nearest core column within eps of each row, and of equals the first; or -1."""
    cdef GivenRows job = GivenRows(matrix, eps, team)
    job.is_core, job.found = is_core.view(np.uint8), np.empty(matrix.n_rows, np.int64)
    job.each(<Pass>GivenRows.seek)
    return job.found.base
