from libc.stdint cimport int64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan
from nnkit._core.brute.shortlist cimport Shortlists
from nnkit._core.runtime.team cimport Team


cdef class BruteNearest(Scan):
    cdef Shortlists shared  # what is the same for every worker; the heaps are the output
    cdef Shortlists** lists
    cdef double max_distance
    cdef double* slice_distances  # the heaps instead, if the points are sliced: (m, n_slices, k)
    cdef int64_t* slice_ids

    cdef int make_lists(self) except -1
    cdef int make_room(self, Shortlists* lists, Py_ssize_t n) except -1
    cdef int equip(self, Py_ssize_t most_queries, Py_ssize_t least_points) except -1
    cdef Py_ssize_t finishable(self) noexcept
    cdef int search(self, Team team) except -1
    cdef void merge_slices(self) noexcept nogil
    cdef void clear_lists(self, QueryBlock* block) noexcept nogil
