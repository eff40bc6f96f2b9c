from libc.stdint cimport int64_t

from nnkit._core.runtime.spans cimport Spans


cdef class Dealing(Spans):
    cdef Py_ssize_t n_buckets
    cdef int64_t* bucket_starts  # and then the last one's end
    cdef int64_t* places  # of each span's entries in each bucket

    cdef void count(self, Py_ssize_t first, Py_ssize_t stop, int64_t* counts) noexcept nogil
    cdef void deal(self, Py_ssize_t first, Py_ssize_t stop, int64_t* places) noexcept nogil
    cdef int deal_out(self, Py_ssize_t n_buckets) except -1
