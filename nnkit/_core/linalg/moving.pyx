"""Copying, transposing and adding up matrices, on threads."""

cimport cython
cimport numpy as cnp

from nnkit._core.runtime.matrix cimport add_to, part, transposed
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, clamp
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

ctypedef fused Given:
    float
    double

ctypedef fused Wanted:
    float
    double

cdef enum:
    # A patch stays in the level-1 cache, whichever way it is read.
    PATCH_VALUES = 1024
    PATCH_SIDE = 32


cdef inline void copy_as(const Given* values, Wanted* out, Matrix source, Matrix to) noexcept nogil:
    cdef Py_ssize_t _, j
    for _ in range(source.n):
        if source.column_step == 1 and to.column_step == 1:
            for j in range(source.d):
                out[j] = <Wanted>values[j]
        else:
            for j in range(source.d):
                out[j * to.column_step] = <Wanted>values[j * source.column_step]
        values, out = values + source.row_step, out + to.row_step


cdef void copy(const Matrix* source, const Matrix* to) noexcept nogil:
    """Copy a matrix that fits in the cache. Each side has any steps and either precision."""
    cdef bint by_columns = source.n > source.d and source.column_step * to.column_step != 1
    cdef Matrix a = transposed(source) if by_columns else source[0]
    cdef Matrix b = transposed(to) if by_columns else to[0]
    if a.single and b.single:
        copy_as(<const float*>a.data, <float*>b.data, a, b)
    elif a.single:
        copy_as(<const float*>a.data, <double*>b.data, a, b)
    elif b.single:
        copy_as(<const double*>a.data, <float*>b.data, a, b)
    else:
        copy_as(<const double*>a.data, <double*>b.data, a, b)


@cython.final
cdef class Patches(Spans):
    """Passes over the patches of `out`."""

    cdef Matrix source, out
    cdef Py_ssize_t height, width, n_across
    cdef bint onto

    cdef int cover(self, Pass method, Py_ssize_t width, Py_ssize_t size, double nanoseconds,
                   Team team) except -1:
        """Make a pass, in patches of at most this width and size, that takes so long a value."""
        if self.out.n == 0 or self.out.d == 0:
            return 0
        self.width = min(width, size, self.out.d)
        self.height = min(size // self.width, self.out.n)
        self.n_across = ceil_div(self.out.d, self.width)
        self.cut(ceil_div(self.out.n, self.height) * self.n_across,
                 nanoseconds * self.height * self.width, team)
        self.each(method)
        return 0

    cdef inline Matrix patch(self, const Matrix* matrix, Py_ssize_t number,
                             Py_ssize_t top) noexcept nogil:
        cdef Py_ssize_t i = number // self.n_across * self.height
        cdef Py_ssize_t j = number % self.n_across * self.width
        return part(matrix, top + i, min(self.height, self.out.n - i), j,
                    min(self.width, self.out.d - j))

    cdef Py_ssize_t copy(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t before) noexcept nogil:
        cdef Matrix source, to
        for first in range(first, stop):
            source, to = self.patch(&self.source, first, 0), self.patch(&self.out, first, 0)
            copy(&source, &to)
        return 0

    cdef Py_ssize_t add(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t before) noexcept nogil:
        cdef double[PATCH_VALUES] values
        cdef Matrix to, terms, sums
        cdef Py_ssize_t p
        for first in range(first, stop):
            to = self.patch(&self.out, first, 0)
            sums = Matrix(&values[0], to.n, to.d, to.d, 1, False)
            terms = to if self.onto else self.patch(&self.source, first, 0)
            copy(&terms, &sums)
            for p in range(not self.onto, self.source.n // self.out.n):
                terms = self.patch(&self.source, first, p * self.out.n)
                add_to(&sums, &terms)
            copy(&sums, &to)
        return 0


def copied(cnp.ndarray source, cnp.ndarray out, Team team):
    """Fill and return `out`. Both are (n, d), with any strides and either precision."""
    cdef Patches job = Patches()
    job.hold_matrix(&job.source, source)
    job.hold_matrix(&job.out, out)
    cdef bint by_rows = job.source.column_step == job.out.column_step == 1
    cdef Py_ssize_t width = max(PATCH_VALUES // max(job.out.n, 1), PATCH_SIDE)
    job.cover(<Pass>Patches.copy, PATCH_VALUES if by_rows else width, PATCH_VALUES, 1, team)
    return out


cdef int add_parts(const Matrix* parts, cnp.ndarray totals, bint onto, Team team) except -1:
    """Add up, in order and in float64, matrices of the shape of `totals` that are stacked."""
    cdef Patches job = Patches()
    job.source, job.onto = parts[0], onto
    job.hold_matrix(&job.out, totals)
    cdef Py_ssize_t n_parts = parts.n // max(job.out.n, 1)
    return job.cover(<Pass>Patches.add, PATCH_VALUES, PATCH_VALUES // clamp(n_parts // 8, 1, 4),
                     0.3 * n_parts, team)
