from libc.stdint cimport int64_t, uint8_t

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.tiles cimport Matrix


cdef class Clusters(Spans):
    cdef readonly object ends, costs
    cdef int64_t[:, ::1] merged
    cdef double[::1] merge_costs
    cdef Py_ssize_t n, n_merged, n_absorbed
    cdef int64_t[::1] nearest  # of each cluster, when it last searched
    cdef double[::1] gaps  # the cost of merging with that one
    cdef double[::1] sizes, reached  # `reached` is the cost at which a cluster was made
    cdef const int64_t[::1] first_sizes
    cdef int64_t[::1] changed, searched  # times, in merges
    # For rounds of merges:
    cdef int64_t[::1] live, chosen
    cdef uint8_t[::1] is_chosen  # by place in `live`
    cdef Py_ssize_t n_live
    cdef bint has_ties
    cdef double factor, scale  # that turn costs into heights

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1
    cdef int absorb(self, int64_t a, int64_t b) except -1
    cdef int absorb_all(self) except -1
    cdef int look(self, int64_t a) except -1
    cdef bint knows_nearest(self, int64_t a) noexcept nogil
    cdef int64_t record(self, Py_ssize_t time, int64_t a, int64_t b, double cost) noexcept nogil
    cdef int64_t merge(self, int64_t a, int64_t b, double cost) noexcept
    cdef double monotone(self, int64_t a, int64_t b) noexcept nogil
    cdef int follow_chains(self) except -1

    cdef Py_ssize_t start(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t choose(self, Pass test) except -1
    cdef Py_ssize_t gather(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil
    cdef Py_ssize_t are_live(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t are_stale(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t are_mutual(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t pair_off(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil
    cdef Py_ssize_t root(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil


cdef class CentreClusters(Clusters):
    cdef Matrix centres  # by slot
    cdef int64_t[::1] slots  # of each cluster
    cdef bint ward, median

    cdef double lightness_of(self, double size) noexcept nogil
    cdef double move_centre(self, int64_t a, int64_t b) noexcept nogil
    cdef bint is_worn(self, double least_live) noexcept


cdef inline bint is_better(double cost, int64_t other, double best, int64_t nearest,
                           int64_t own) noexcept nogil:
    """Order the clusters that one could merge with.

    Ties go to the least exclusive or of the two clusters' numbers. That is the same from both
    sides, so equidistant clusters pair off, instead of all choosing the first.
    """
    return cost < best or (cost == best and (other ^ own) < (nearest ^ own))
