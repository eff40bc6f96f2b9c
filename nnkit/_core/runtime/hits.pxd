from libc.stdint cimport int32_t, int64_t, uint8_t

from nnkit._core.runtime.team cimport Arena

cdef enum:
    # As a query's first row, from an approximate search: it needs a scan.
    LEFT_TO_SCAN = -2


cdef struct Page:
    # Runs of hits follow it: a query, a number n, n ids and any distances, in two words each.
    Page* earlier
    Py_ssize_t size, capacity, n_before  # in words: the last, in its worker's earlier pages


cdef class Hits(Arena):
    cdef readonly object counts
    cdef int64_t* tally
    cdef Py_ssize_t n_queries, longest
    cdef readonly bint pairs
    cdef bint by_id, counting, filling, has_pieces, runs_ascend
    cdef Page** pages  # each worker's latest
    cdef int n_workers
    cdef int64_t* room  # the words that new pages may yet take
    cdef int64_t* offsets
    cdef double* distances
    cdef int64_t* ids
    cdef uint8_t* is_sorted  # of each query
    cdef const int32_t** only_runs  # of each query, if one in the stash has all its hits

    cdef int open(self, int n_workers) except -1
    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil
    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil
    cdef void add_ascending(self, int worker, const int32_t* run) noexcept nogil
    cdef void place(self, const int32_t* run) noexcept nogil
