from libc.stdint cimport int64_t

from nnkit._core.runtime.sets cimport load_link, swap_link
from nnkit._core.runtime.team cimport Job, Team

# A method that takes the items from `first` up to `stop`, and returns a count.
ctypedef Py_ssize_t (*Pass)(Spans job, Py_ssize_t first, Py_ssize_t stop,
                            Py_ssize_t before) noexcept nogil


cdef class Spans(Job):
    cdef Team team
    cdef Pass current
    cdef Py_ssize_t n_items, span_items, n_spans, capacity
    cdef Py_ssize_t* counts
    cdef int n_workers

    cdef int cut(self, Py_ssize_t n_items, double nanoseconds, Team team) except -1
    cdef Py_ssize_t each(self, Pass method) except -1


cdef inline void lower_to(int64_t* least, int64_t value) noexcept nogil:
    """Lower a minimum that threads share."""
    cdef int64_t seen = load_link(least)
    while value < seen and not swap_link(least, seen, value):
        seen = load_link(least)
