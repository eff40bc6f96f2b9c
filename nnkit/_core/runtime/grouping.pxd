from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.dealing cimport Dealing
from nnkit._core.runtime.team cimport Team


cdef class Grouping(Dealing):
    cdef int32_t* keys
    cdef int64_t* order
    cdef int64_t* starts  # of each key's items in `order`, and then their end
    cdef int64_t* dealt  # items, each followed by the `shift` bits of its key that buckets ignore
    cdef int shift

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
    cdef int group(self, Py_ssize_t n, Py_ssize_t n_keys, double nanoseconds, int64_t* order,
                   Team team) except -1
    cdef Py_ssize_t refine(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
