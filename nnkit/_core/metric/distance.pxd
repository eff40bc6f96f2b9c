"""The canonical distance, in two stages: a key summed over columns, and its report.

Searches prune on keys and decide on reported distances. Several keys can share one report,
and tiles sum in other orders, so every bound on a key is loosened by the metric's `slack`.
"""

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_PI, asin, fabs, sin, sqrt
from libc.stdint cimport int64_t

from nnkit._core.metric.formulas cimport Formula, minkowski
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport MINKOWSKI, Matrix, Norm, Summand


cdef enum Report:
    KEY
    ROOT
    HALF  # cosine
    ARC  # great circle, from a squared chord


cdef struct DistanceView:
    Norm norm
    Formula formula  # NULL if the tiles give canonical keys
    Report report
    double radius  # of the sphere
    double slack
    Summand summand  # for sparse rows


cdef class Distance(Arena):
    cdef DistanceView metric
    cdef readonly bint has_tree_bounds


cpdef Distance squared_euclidean(Py_ssize_t d)
cdef void canonical_distances(const DistanceView* metric, const Matrix* queries, Py_ssize_t query,
                              const Matrix* data, const int64_t* points, Py_ssize_t n,
                              double* out) noexcept nogil


cdef inline double report(const DistanceView* metric, double key) noexcept nogil:
    if metric.report == ROOT:
        return sqrt(key)
    if metric.report == KEY:
        return key
    if metric.report == HALF:
        return min(0.5 * key, 2.0)
    return 2 * asin(min(0.5 * sqrt(key), 1.0)) * metric.radius


cdef inline double settle_zero_rows(const DistanceView* metric, double key, const Matrix* a,
                                    Py_ssize_t i, const Matrix* b, Py_ssize_t j) noexcept nogil:
    """Make the cosine key between a zero row and any other exactly 2.

    A zero row is embedded on an axis of its own, the last, so its key is 2 to rounding already.
    """
    if metric.report == HALF and fabs(key - 2) <= 2 * metric.slack:
        if value(a, i, a.d - 1) != value(b, j, b.d - 1):
            return 2
    return key


cdef inline double keyed_distance(const DistanceView* metric, double key, const Matrix* a,
                                  Py_ssize_t i, const Matrix* b, Py_ssize_t j) noexcept nogil:
    """Return the canonical distance of a pair to which a leaf scan gave this key."""
    if metric.norm.kind == MINKOWSKI:
        return minkowski(metric.norm.p, a, i, b, j, metric.norm.periods)
    return report(metric, settle_zero_rows(metric, key, a, i, b, j))


cdef inline double loosened(const DistanceView* metric, double key) noexcept nogil:
    """Return a key above which every point reports a greater distance than this key does."""
    return key * (1 + metric.slack) + DBL_MIN


cdef inline double nominal_key(const DistanceView* metric, double distance) noexcept nogil:
    cdef double chord
    if metric.report == ROOT:
        return distance * distance
    if metric.report == KEY:
        return distance
    if metric.report == HALF:
        return 2 * distance
    if distance > 4 * metric.radius:
        return INFINITY
    chord = 2 * sin(0.5 * min(distance / metric.radius, M_PI))
    return chord * chord


cdef inline double outer_key(const DistanceView* metric, double distance) noexcept nogil:
    """Return a key above which every point is further than `distance`."""
    return loosened(metric, nominal_key(metric, distance))


cdef inline double inner_key(const DistanceView* metric, double distance) noexcept nogil:
    """Return a key up to which every point is within `distance`. It may be negative."""
    return nominal_key(metric, distance) * (1 - metric.slack) - DBL_MIN
