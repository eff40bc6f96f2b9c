from libc.stdint cimport int64_t, uint64_t

from nnkit._core.brute.screen cimport Screen
from nnkit._core.runtime.spans cimport Spans

cdef enum:
    # Twice as many would rule out only about 5% more of the panels that are left.
    PLACE_WIDTH = 8
    # Points that share a box: those of one word of `allowed`, which are whole panels.
    BOX_POINTS = 64
    # Boxes in a chunk, which has a box of its own.
    CHUNK_BOXES = 8


cdef class Places:
    cdef readonly object coordinates
    cdef float[:, ::1] at
    cdef float[::1] slacks


cdef class SortedPanels(Spans):
    cdef Screen source, screen
    cdef Places places
    cdef const int64_t[::1] rows
    cdef const uint64_t[::1] allowed_rows
    cdef uint64_t[::1] allowed
    cdef double[:, ::1] boxes, chunk_boxes
    cdef float[:, ::1] middles

    cdef Py_ssize_t fill(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t before) noexcept nogil
    cdef void enclose(self, Py_ssize_t chunk) noexcept nogil
