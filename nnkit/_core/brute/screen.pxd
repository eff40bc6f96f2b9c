from nnkit._core.runtime.team cimport Arena, Team
from nnkit._core.runtime.tiles cimport Codes, Frame


cdef class Screen(Arena):
    cdef readonly object centre, groups, terms
    cdef Frame frame
    cdef Codes codes


cdef Codes query_codes(Arena arena, Py_ssize_t n, Py_ssize_t d) except *
cdef int quantise_all(const Frame* frame, points, const Codes* codes, Py_ssize_t first,
                      Team team) except -1
