from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.spans cimport Spans
from nnkit._core.runtime.team cimport Team


cdef class Grouping(Spans):
    cdef int32_t* keys
    cdef int64_t* order
    cdef int64_t* starts  # of each key's items in `order`, and then their end
    cdef int64_t* dealt
    cdef int64_t* places  # of each span's items in each band
    cdef int64_t* band_starts
    cdef Py_ssize_t n_bands
    cdef int shift

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
    cdef int group(self, Py_ssize_t n, Py_ssize_t n_keys, double nanoseconds, int64_t* order,
                   Team team) except -1
    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef void add_up(self) noexcept
    cdef Py_ssize_t deal(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t refine(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
