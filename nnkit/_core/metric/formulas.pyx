"""The canonical form of each distance that `row_keys` has no tile for.

A formula is all that a metric needs: every search and matrix can fall back on it. It must be
symmetric, and add the term for column j to accumulator j mod 8, as docs/exactness.md says.
Only those with gaps have another order.
"""

import numpy as np

from libc.math cimport fabs, pow
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport read_row, value
from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport MAX_ABSOLUTE, SUM_SQUARES, Matrix, Norm

from nnkit._core.runtime.team import step_errors


cdef Formula find_formula(str name) except NULL:
    if name == "minkowski":
        return minkowski_keys
    if name == "periodic":
        return periodic_keys
    if name in ("nan_squares", "gower"):
        return tiles.gap_keys
    if name == "hamming":
        return tiles.unequal_keys
    if name in ("canberra", "braycurtis", "jensenshannon"):
        return tiles.ratio_keys
    if name == "own":
        return own_keys
    raise ValueError(f"There is no formula named {name!r}.")


cdef inline double gap_along(Py_ssize_t c, const Matrix* a, Py_ssize_t i, const Matrix* b,
                             Py_ssize_t j, const double* periods) noexcept nogil:
    """Return the gap in column c: in a periodic box, the shorter way round."""
    cdef double gap = fabs(value(a, i, c) - value(b, j, c))
    return gap if periods == NULL else min(gap, periods[c] - gap)


cdef double minkowski(double p, const Matrix* a, Py_ssize_t i, const Matrix* b,
                      Py_ssize_t j, const double* periods=NULL) noexcept nogil:
    """Return the canonical Minkowski distance, scaled so that no power overflows."""
    cdef double largest = 0, total = 0
    cdef double[8] sums
    cdef Py_ssize_t c
    for c in range(a.d):
        largest = max(largest, gap_along(c, a, i, b, j, periods))
    if largest == 0:
        return 0
    for c in range(8):
        sums[c] = 0
    for c in range(a.d):
        sums[c & 7] += pow(gap_along(c, a, i, b, j, periods) / largest, p)
    for c in range(8):
        total += sums[c]
    return largest * pow(total, 1 / p)


cdef void minkowski_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query,
                         const Matrix* data, const int64_t* points, Py_ssize_t n,
                         double* keys) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        keys[i] = minkowski(norm.p, queries, query, data, points[i], norm.periods)


cdef void periodic_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query,
                        const Matrix* data, const int64_t* points, Py_ssize_t n,
                        double* keys) noexcept nogil:
    """The keys of `row_keys`, in a periodic box. Each accumulator is finished in turn."""
    cdef bint is_largest = norm.kind == MAX_ABSOLUTE, is_squared = norm.kind == SUM_SQUARES
    cdef Matrix a = queries[0], b = data[0]
    cdef Py_ssize_t i, j, c
    cdef double gap, total, key
    for i in range(n):
        key = 0
        for c in range(min(a.d, 8)):
            total, j = 0, c
            while j < a.d:
                gap = gap_along(j, &a, query, &b, points[i], norm.periods)
                gap = gap * gap if is_squared else gap
                total = max(total, gap) if is_largest else total + gap
                j += 8
            key = max(key, total) if is_largest else key + total
        keys[i] = key


cdef void own_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, const Matrix* data,
                   const int64_t* points, Py_ssize_t n, double* keys) noexcept nogil:
    """Ask the user's metric. Once it has raised, every key is 0, until the job stops."""
    cdef Py_ssize_t i
    for i in range(n):
        keys[i] = 0
    with gil:
        errors = step_errors()
        try:
            if n and not errors:
                ask(<object>norm.callback, queries, query, data, points, n, keys)
        except BaseException as error:
            errors.append(error)


cdef int ask(measure, const Matrix* queries, Py_ssize_t query, const Matrix* data,
             const int64_t* points, Py_ssize_t n, double* keys) except -1:
    copies = np.empty((n + 1, data.d))
    cdef double[:, ::1] rows = copies
    cdef Py_ssize_t i
    for i in range(n):
        read_row(data, points[i], &rows[i, 0])
    read_row(queries, query, &rows[n, 0])
    cdef const double[::1] answers = measure(copies[n], copies[:n])
    for i in range(n):
        keys[i] = answers[i]
    return 0
