"""The canonical form of each distance that `row_keys` has no tile for.

A formula is all that a metric needs: every search and matrix can fall back on it. It must be
symmetric, and add the term for column j to accumulator j mod 8, as docs/exactness.md says.
"""

from libc.math cimport fabs, pow
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport MAX_ABSOLUTE, SUM_SQUARES, Matrix, Norm


cdef Formula find_formula(str name) except NULL:
    if name == "minkowski":
        return minkowski_keys
    if name == "periodic":
        return periodic_keys
    if name == "canberra":
        return canberra_keys
    if name == "hamming":
        return tiles.unequal_keys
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
                total = max(total, gap) if is_largest else total + (gap * gap if is_squared else gap)
                j += 8
            key = max(key, total) if is_largest else key + total
        keys[i] = key


cdef inline void sum_terms(double (*term)(double, double) noexcept nogil, const Matrix* queries,
                           Py_ssize_t query, const Matrix* data, const int64_t* points,
                           Py_ssize_t n, double* keys) noexcept nogil:
    """Do as a `Formula` does, for a key that sums a term of each column's two values."""
    cdef Matrix a = queries[0], b = data[0]
    cdef double[8] sums
    cdef Py_ssize_t i, j, c
    a.column_step = b.column_step = 1  # as constants, which lets the compiler use vectors
    for i in range(n):
        for c in range(8):
            sums[c] = 0
        for j in range(a.d >> 3):
            for c in range(8):
                sums[c] += term(value(&a, query, 8 * j + c), value(&b, points[i], 8 * j + c))
        for j in range(a.d & ~7, a.d):
            sums[j & 7] += term(value(&a, query, j), value(&b, points[i], j))
        keys[i] = 0
        for c in range(8):
            keys[i] += sums[c]


cdef inline double canberra_term(double x, double y) noexcept nogil:
    cdef double size = fabs(x) + fabs(y)
    return fabs(x - y) / (size + (size == 0))


cdef void canberra_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query,
                        const Matrix* data, const int64_t* points, Py_ssize_t n,
                        double* keys) noexcept nogil:
    """Lance and Williams (1966)."""
    sum_terms(canberra_term, queries, query, data, points, n, keys)
