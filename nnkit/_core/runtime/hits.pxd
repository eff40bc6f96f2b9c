from libc.stdint cimport int32_t, int64_t, uint8_t

from nnkit._core.runtime.team cimport Arena

cdef enum:
    # As a query's first row, from an approximate search: it needs a scan.
    LEFT_TO_SCAN = -2


cdef struct Stash:
    # Runs of hits: a query, a number n, n ids and then any distances, which take two words each.
    int32_t* words
    Py_ssize_t size, capacity, most, n_read


cdef class Hits(Arena):
    cdef readonly object counts
    cdef int64_t* tally
    cdef Py_ssize_t n_queries, longest
    cdef readonly bint pairs
    cdef bint by_id, counting, filling, has_pieces, runs_ascend
    cdef Stash** stashes
    cdef int n_stashes
    cdef int64_t* offsets
    cdef double* distances
    cdef int64_t* ids
    cdef uint8_t* is_sorted  # of each query

    cdef int open(self, int n_workers) except -1
    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil
    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil
    cdef void add_ascending(self, int worker, const int32_t* run) noexcept nogil
    cdef void place(self, const int32_t* run) noexcept nogil
