"""Packed rows, whole or sliced. `BitQuery` and `BitPanel` are in simd/tiles.h."""

from libc.stdint cimport int64_t, uint32_t

from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport MAX_SLICED_WORDS, BitMetric, BitPanel, BitQuery, Matrix, Norm

cdef enum:
    # Slicing a panel takes about as long as these queries save by it.
    LEAST_SLICING_QUERIES = 8
    # In a panel with fewer points, most of the work would be on padding.
    LEAST_SLICED_POINTS = 96


cdef struct Slices:
    BitPanel panel
    uint32_t* columns  # room for some queries' lists


cdef BitMetric find_bit_metric(str name) except *
cdef void bit_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, const Matrix* data,
                   const int64_t* points, Py_ssize_t n, double* keys) noexcept nogil
cdef Slices* make_slices(Arena arena, Py_ssize_t n_words, Py_ssize_t n_queries) except NULL
cdef uint32_t* describe(BitQuery* query, const Matrix* queries, Py_ssize_t i,
                        uint32_t* columns) noexcept nogil
cdef void sliced_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, Slices* slices,
                      Py_ssize_t n, double* keys) noexcept nogil


cdef inline bint repays_slicing(const Norm* norm, const Matrix* queries, Py_ssize_t n_queries,
                                Py_ssize_t n_points) noexcept nogil:
    """Say whether these queries are packed, and so many should meet the points in slices."""
    return (norm.n_bits > 0 and not queries.single and queries.d <= MAX_SLICED_WORDS
            and n_queries >= LEAST_SLICING_QUERIES and n_points >= LEAST_SLICED_POINTS)
