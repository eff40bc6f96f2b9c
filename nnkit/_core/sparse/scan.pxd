from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport TERM_LANES, BitMetric, Sieve, Term
from nnkit._core.sparse.postings cimport Lists, Postings
from nnkit._core.sparse.rows cimport Csr, CsrRows

cdef enum:
    # Points whose keys are held at once.
    CHUNK = 1024
    # The first chunks are shorter, since bounds tighten fastest there.
    FIRST_CHUNK = 64


cdef struct QueryGroup:  # up to TERM_LANES queries, on their way through the points
    double[CHUNK * TERM_LANES] keys
    int32_t[CHUNK * TERM_LANES] found
    Sieve sieve
    double[TERM_LANES] bounds  # a query whose bound is -infinity wants no more points
    int64_t[TERM_LANES] queries
    bint[TERM_LANES] is_zero  # of directions
    Term* terms
    int32_t* columns  # of each term
    int32_t* slots  # for a scan of the rows: of each column, as `gather_terms` takes them
    const Lists* lists
    Py_ssize_t n_queries, n_terms, next_point
    int worker


cdef struct Candidate:  # a pair that is perhaps within bounds, and the range of its key
    Py_ssize_t lane, query, point
    double lower, upper


cdef class SparseScan(Job):
    cdef Postings postings
    cdef const Lists* lists
    cdef CsrRows rows
    cdef DistanceView metric
    cdef Csr queries, points
    cdef const int64_t[::1] asked  # the queries that search, in order
    cdef BitMetric counted  # if keys follow from counts, and so are exact
    cdef double share  # of a pair's sizes, by which its key may be off
    cdef bint later_only  # whether a point, as a query, may skip those before it
    cdef QueryGroup** groups
    cdef int n_workers

    cdef int bind(self, Postings postings, queries, Team team, asked=*) except -1
    cdef int run(self, Team team) except -1
    cdef void gather(self, QueryGroup* group, Py_ssize_t first) noexcept nogil
    cdef Py_ssize_t sift(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n) noexcept nogil
    cdef void list_terms(self, QueryGroup* group) noexcept nogil
    cdef void begin(self, QueryGroup* group) noexcept nogil
    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil
    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil
    cdef void finish(self, QueryGroup* group) noexcept nogil
    cdef double measure(self, const Candidate* pair) noexcept nogil
    cdef double distance(self, Py_ssize_t query, int64_t point) noexcept nogil
    cdef void merge_lanes(self, const QueryGroup* group, int64_t point,
                          double* keys) noexcept nogil
    cdef bint is_within(self, const Candidate* pair, double radius) noexcept nogil


cdef class FullScan(SparseScan):
    cdef double doubtful  # the bound on the keys that are evaluated again

    cdef void trust_within(self, double tolerance, double least) noexcept
    cdef void finish_keys(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                          Py_ssize_t n_found) noexcept nogil
