from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs

from nnkit._core.brute.axes cimport Axes, shortening_floats
from nnkit._core.runtime.team cimport Arena, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport RUN_GROUPS, Codes, Frame, Matrix


cdef struct Gauge:
    # In a screen of products, one query's distance D is (D + offset) * scale. A query that the
    # screen cannot serve has a scale of 0.
    double offset, scale


cdef class Screen(Arena):
    cdef readonly object centre, groups, terms
    cdef Frame frame
    cdef Codes codes
    cdef double query_error  # 0, unless it screens products
    cdef const double* origin
    cdef readonly Axes axes  # or None
    cdef Screen short  # of the short rows, if it has axes

    cdef int make_room(self, Py_ssize_t n) except -1
    cdef int point_at_arrays(self) except -1
    cdef Codes query_rows(self, Arena arena, Py_ssize_t n) except *
    cdef void code_tile(self, const Matrix* points, const Codes* codes, const Codes* short_codes,
                        Py_ssize_t place, float* scratch) noexcept nogil
    cdef int code_all(self, points, const Codes* codes, const Codes* short_codes, Py_ssize_t first,
                      Team team) except -1
    cdef Codes as_panels(self, Py_ssize_t first, Py_ssize_t stop, void* scratch) noexcept nogil
    cdef Gauge code_for_products(self, const Matrix* query, const Codes* codes, Py_ssize_t place,
                                 float* scratch) noexcept nogil


cdef Codes query_codes(Arena arena, Py_ssize_t n, Py_ssize_t d) except *
cpdef double sweeping_cost(Py_ssize_t d) noexcept nogil
cpdef double refining_cost(Py_ssize_t d) noexcept nogil


cdef inline Py_ssize_t count_runs(Py_ssize_t n_groups) noexcept nogil:
    """Return how many `run_starts` a point has, if it is coded for sweeps."""
    return ceil_div(n_groups, RUN_GROUPS) if tiles.sums_runs else 0


cdef inline Py_ssize_t coding_bytes(Py_ssize_t d) noexcept nogil:
    """Return the scratch that `code_tile` needs, in whole cache lines."""
    return 64 * ceil_div(shortening_floats(d), 16)


cdef inline Py_ssize_t panel_bytes(const Codes* codes, Py_ssize_t n) noexcept nogil:
    """Return the scratch that `as_panels` needs for n points, in whole panels."""
    return 4 * n * (codes.n_groups + count_runs(codes.n_groups))


cdef inline float product_bound(const Gauge* gauge, double distance) noexcept nogil:
    """Return minus an inner product as a bound in the screen's units, rounded up."""
    if gauge.scale == 0:
        return INFINITY
    # It is kept finite below, so that a point's infinite error still outweighs it.
    cdef double bound = max((distance + gauge.offset) * gauge.scale, -FLT_MAX)
    return <float>(bound + 1e-6 * fabs(bound))
