from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport Distance, DistanceView
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.team cimport Arena, Team
from nnkit._core.runtime.tiles cimport SparseRows
from nnkit._core.sparse.rows cimport CsrRows


cdef struct Lists:  # for each column, those of the points from `first` to `stop` that use it
    SparseRows points  # with NULL for their offsets, if the lists are yet to be made
    const int32_t* used  # the columns that have a list, or NULL if all do
    Py_ssize_t n_used, first, stop


cdef class Segment(Arena):
    cdef Lists lists


cdef class Postings(Arena):
    cdef CsrRows rows
    cdef Distance distance
    cdef DistanceView metric
    cdef list segments
    cdef Lists* lists  # of each segment
    cdef Py_ssize_t n_scans  # that have been made without lists

    cdef int adopt(self, CsrRows rows, Distance distance, list segments) except -1
    cdef const Lists* lists_for(self, Py_ssize_t n_scans, Team team) except NULL


cdef inline (int64_t, int64_t) list_of(const Lists* lists, int32_t column) noexcept nogil:
    """Return where a column's list begins and ends."""
    cdef int64_t slot = column
    if lists.used != NULL:
        slot = count_below(lists.used, lists.n_used, column)
        if slot == lists.n_used or lists.used[slot] != column:
            return 0, 0
    return lists.points.offsets[slot], lists.points.offsets[slot + 1]
