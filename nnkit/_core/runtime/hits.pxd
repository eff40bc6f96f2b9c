from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Arena

cdef enum:
    # As a query's first row, from an approximate search: it needs a scan.
    LEFT_TO_SCAN = -2


cdef struct Hit:
    int64_t query, id
    double distance


cdef struct Stash:
    Hit* hits
    Py_ssize_t size, capacity


cdef class Hits(Arena):
    cdef readonly object counts
    cdef int64_t* tally
    cdef bint pairs, counting, filling
    cdef Stash** stashes
    cdef int n_stashes
    cdef const int64_t[::1] offsets
    cdef double[::1] distances
    cdef int64_t[::1] ids

    cdef int open(self, int n_workers) except -1
    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil
    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil
