from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport Codes, Frame, Matrix, PanelHead


cdef class Mixer(Arena):
    cdef readonly object origin, signs
    cdef readonly double unit, length
    cdef readonly Py_ssize_t width
    cdef Frame frame, identity
    cdef const float* flips
    cdef Py_ssize_t d

    cdef void write(self, const Matrix* points, Py_ssize_t i, bint is_query, float* out,
                    float* scratch) noexcept nogil
    cdef void quantise(self, const float* mixed, const Codes* codes, float* scratch) noexcept nogil


cdef class Cells(Arena):
    cdef readonly object centres, sizes, starts, directory, panels
    cdef const float* middles
    cdef const int64_t* counts
    cdef const int64_t* firsts
    cdef const int32_t* listed
    cdef char* bytes
    cdef Py_ssize_t n, width, panel_bytes
    cdef int n_planes


cdef inline PanelHead* panel_at(Cells cells, Py_ssize_t panel) noexcept nogil:
    return <PanelHead*>(cells.bytes + panel * cells.panel_bytes)
