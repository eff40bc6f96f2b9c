from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.team cimport Arena, Job, Team
from nnkit._core.runtime.tiles cimport TERM_LANES, SparseRows, Term
from nnkit._core.sparse.rows cimport Csr, CsrRows

cdef enum:
    # Points whose products are held at once.
    CHUNK = 1024


cdef class Postings(Arena):
    cdef CsrRows rows
    cdef DistanceView metric
    cdef object used
    cdef SparseRows lists


cdef struct QueryGroup:  # up to TERM_LANES queries, on their way through the points
    double[CHUNK * TERM_LANES] keys
    int32_t[CHUNK * TERM_LANES] found
    double[TERM_LANES] squares, bounds
    double share
    Term* terms
    Py_ssize_t first, n_queries, n_terms
    int worker


cdef class SparseScan(Job):
    cdef Postings postings
    cdef CsrRows rows
    cdef DistanceView metric
    cdef Csr queries, points
    cdef const int32_t[::1] slots
    cdef QueryGroup** groups
    cdef int n_workers

    cdef int bind(self, Postings postings, queries, Team team) except -1
    cdef int run(self, Team team) except -1
    cdef void list_terms(self, QueryGroup* group) noexcept nogil
    cdef void begin(self, QueryGroup* group) noexcept nogil
    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil
    cdef void finish(self, QueryGroup* group) noexcept nogil
    cdef double distance(self, Py_ssize_t query, int64_t point) noexcept nogil
