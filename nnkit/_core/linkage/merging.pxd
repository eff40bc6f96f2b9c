from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Arena, Team
from nnkit._core.runtime.tiles cimport Matrix


cdef class Clusters(Arena):
    cdef readonly object ends, costs
    cdef int64_t[:, ::1] merged
    cdef double[::1] merge_costs
    cdef Py_ssize_t n, n_merged
    cdef int64_t[::1] nearest  # of each cluster, when it last searched
    cdef double[::1] gaps  # the cost of merging with that one
    cdef double[::1] sizes, reached  # `reached` is the cost at which a cluster was made
    cdef int64_t[::1] changed, searched  # times, in merges

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1
    cdef int absorb(self, int64_t a, int64_t b) except -1
    cdef int look(self, const int64_t* clusters, Py_ssize_t n) except -1
    cdef bint knows_nearest(self, int64_t a) noexcept
    cdef int64_t merge(self, int64_t a, int64_t b, double cost) except -1
    cdef int follow_chains(self) except -1


cdef class CentreClusters(Clusters):
    cdef Matrix centres  # by slot
    cdef int64_t[::1] slots  # of each cluster
    cdef bint ward, median
    cdef Team team

    cdef double lightness_of(self, double size) noexcept nogil
    cdef double move_centre(self, int64_t a, int64_t b, double size) noexcept nogil
    cdef bint is_worn(self) noexcept


cdef inline bint is_better(double cost, int64_t other, double best, int64_t nearest,
                           int64_t own) noexcept nogil:
    """Order the clusters that one could merge with.

    Ties go to the least exclusive or of the two clusters' numbers. That is the same from both
    sides, so equidistant clusters pair off, instead of all choosing the first.
    """
    return cost < best or (cost == best and (other ^ own) < (nearest ^ own))
