from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport Finish, Matrix

cdef enum:
    # Columns of the output that a task covers, at most: a tile's keys stay in the level-1 cache.
    MAX_CHUNK = 512


cdef class Entries(Job):
    cdef DistanceView metric
    cdef Matrix x, y, out
    cdef bint unrepresentable

    cdef void evaluate(self, Py_ssize_t i, int64_t j, Py_ssize_t row,
                       Py_ssize_t column) noexcept nogil
    cdef void enter(self, double distance, Py_ssize_t i, int64_t j, Py_ssize_t row,
                    Py_ssize_t column) noexcept nogil


cdef struct Scratch:
    void* rows
    void* panels
    double* keys
    int32_t[MAX_CHUNK] totals  # of each point in the panels, in fixed point


cdef class Pairwise(Entries):
    cdef Finish finish
    cdef Scratch* scratch
    cdef bint single, tiled, mirrored
    cdef Py_ssize_t chunk, band, n_bands, step_rows

    cdef int run(self, Team team) except -1
    cdef void* make_panels(self) except NULL
    cdef Py_ssize_t pair_cost(self) noexcept
    cdef void fill_plainly(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                           Py_ssize_t n_columns) noexcept nogil
    cdef void pack(self, Scratch* scratch, Py_ssize_t column, Py_ssize_t n) noexcept nogil
    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil
    cdef void store(self, double* keys, Py_ssize_t i, Py_ssize_t column,
                    Py_ssize_t n) noexcept nogil
    cdef void mirror(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                     Py_ssize_t n_columns) noexcept nogil
    cdef void plan_finish(self) noexcept
