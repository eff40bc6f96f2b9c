from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport Finish, Matrix

cdef enum:
    # Columns of the output that a task covers, at most: a tile's keys stay in the level-1 cache.
    MAX_CHUNK = 512
    # A mirror image costs about as much as computing this many columns again.
    MIRROR_COLUMNS = 48


cdef bint enter(const DistanceView* metric, double distance, const Matrix* x, Py_ssize_t i,
                const Matrix* y, Py_ssize_t j, const Matrix* out, Py_ssize_t row,
                Py_ssize_t column) noexcept nogil


cdef inline double least_square(bint single) noexcept nogil:
    """Return the least sum of squares that has lost no accuracy to underflow."""
    return 1e-28 if single else 1e-290


cdef inline void mirror(Matrix out, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                        Py_ssize_t n_columns) noexcept nogil:
    """Copy a block of a square matrix to the other side of its diagonal."""
    cdef Py_ssize_t i, j
    out.column_step = 1
    for j in range(column, column + n_columns):
        for i in range(first, stop):
            assign(&out, j, i, value(&out, i, j))


cdef struct Scratch:
    void* rows
    void* panels
    double* keys


cdef class Pairwise(Job):
    cdef DistanceView metric
    cdef Matrix x, y, out
    cdef Finish finish
    cdef Scratch* scratch
    cdef bint single, tiled, mirrored, unrepresentable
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
