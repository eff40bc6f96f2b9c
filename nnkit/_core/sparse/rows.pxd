from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport ANY_GAP, HAMMING, BitMetric, SparseRows, Summand, Term


cdef struct Csr:
    const int64_t* offsets
    const int32_t* columns
    const double* values
    const double* sizes  # of each row, as tiles.h defines them: by default, its squared length
    Py_ssize_t n, d


cdef struct SparseRow:
    const int32_t* columns
    const double* values
    Py_ssize_t n


cdef class CsrRows(Arena):
    cdef object arrays, sizes
    cdef Csr csr
    cdef Py_ssize_t longest

    cdef int adopt(self, arrays, sizes, Py_ssize_t n, Py_ssize_t d) except -1
    cdef CsrRows followed_by(self, CsrRows more)


cdef double size_of(Summand kind, SparseRow row) noexcept nogil
cdef double merged_key(Summand kind, SparseRow a, SparseRow b, double scale) noexcept nogil
cdef void merged_keys(Summand kind, const Term* terms, const int32_t* columns, Py_ssize_t n_terms,
                      SparseRow row, double* keys) noexcept nogil
cdef double sparse_key(const DistanceView* metric, const Csr* a, Py_ssize_t i, const Csr* b,
                       Py_ssize_t j, double scale) noexcept nogil


cdef inline BitMetric counted_by(const DistanceView* metric) noexcept nogil:
    """Return the metric that turns a count of differing columns into the key, if there is one."""
    return HAMMING if metric.summand == ANY_GAP else metric.norm.counted


cdef inline SparseRow row_of(const Csr* csr, Py_ssize_t i) noexcept nogil:
    cdef int64_t first = csr.offsets[i]
    return SparseRow(csr.columns + first, csr.values + first, csr.offsets[i + 1] - first)


cdef inline SparseRows for_tiles(const Csr* csr) noexcept nogil:
    return SparseRows(csr.offsets, csr.columns, csr.values)


cdef inline void add_unrounded(double* high, double* low, double term) noexcept nogil:
    """Add to `high`, and what that rounds away to `low` (Knuth's two-sum)."""
    cdef double total = high[0] + term, part = total - high[0]
    low[0] += (high[0] - (total - part)) + (term - part)
    high[0] = total


cdef inline bint marks_zero(const Csr* directions, Py_ssize_t i) noexcept nogil:
    """Say whether a direction is that of a zero row."""
    return directions.columns[directions.offsets[i]] == directions.d - 1
