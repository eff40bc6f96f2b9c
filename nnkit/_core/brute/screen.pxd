from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs

from nnkit._core.runtime.team cimport Arena, Team
from nnkit._core.runtime.tiles cimport Codes, Frame, Matrix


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

    cdef int point_at_arrays(self) except -1
    cdef Gauge code_for_products(self, const Matrix* query, const Codes* codes, Py_ssize_t place,
                                 float* scratch) noexcept nogil


cdef Codes query_codes(Arena arena, Py_ssize_t n, Py_ssize_t d) except *
cdef int quantise_all(const Frame* frame, points, const Codes* codes, Py_ssize_t first,
                      Team team) except -1


cdef inline float product_bound(const Gauge* gauge, double distance) noexcept nogil:
    """Return minus an inner product as a bound in the screen's units, rounded up."""
    if gauge.scale == 0:
        return INFINITY
    # It is kept finite below, so that a point's infinite error still outweighs it.
    cdef double bound = max((distance + gauge.offset) * gauge.scale, -FLT_MAX)
    return <float>(bound + 1e-6 * fabs(bound))
