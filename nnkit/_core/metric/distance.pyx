from libc.math cimport fabs, pow, sqrt
from libc.stdint cimport int64_t

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport MAX_ABSOLUTE, MINKOWSKI, SUM_ABSOLUTE, SUM_SQUARES, Matrix

cdef double EARTH_RADIUS_KM = 6371.0088

cdef dict STAGES = {
    "euclidean": (SUM_SQUARES, ROOT),
    "sqeuclidean": (SUM_SQUARES, KEY),
    "manhattan": (SUM_ABSOLUTE, KEY),
    "chebyshev": (MAX_ABSOLUTE, KEY),
    "minkowski": (MINKOWSKI, KEY),
    "cosine": (SUM_SQUARES, HALF),
    "haversine": (SUM_SQUARES, ARC),
    "geo_km": (SUM_SQUARES, ARC),
}


cdef class Distance:
    """A metric as the kernels see it, between embedded points of `d` coordinates."""

    def __init__(self, str name, double p, Py_ssize_t d):
        self.metric.norm.kind, self.metric.report = STAGES[name]
        self.metric.norm.p = p
        self.metric.radius = EARTH_RADIUS_KM if name == "geo_km" else 1
        # Two sums of d positive terms, in any order, differ by 2 d units of rounding at most.
        # The rest covers roots, powers and arcs many times over.
        self.metric.slack = (d + 1024) * 2.0 ** -50

    def span(self, double distance):
        """Return a length, between embedded points, that covers this reported distance."""
        cdef double key = outer_key(&self.metric, distance)
        return sqrt(key) if self.metric.norm.kind == SUM_SQUARES else key


cdef double minkowski(double p, const Matrix* a, Py_ssize_t i, const Matrix* b,
                      Py_ssize_t j) noexcept nogil:
    """Return the canonical Minkowski distance, scaled so that no power overflows."""
    cdef double largest = 0, total = 0
    cdef double[8] sums
    cdef Py_ssize_t c
    for c in range(a.d):
        largest = max(largest, fabs(value(a, i, c) - value(b, j, c)))
    if largest == 0:
        return 0
    for c in range(8):
        sums[c] = 0
    for c in range(a.d):
        sums[c & 7] += pow(fabs(value(a, i, c) - value(b, j, c)) / largest, p)
    for c in range(8):
        total += sums[c]
    return largest * pow(total, 1 / p)


cdef void canonical_distances(const Metric* metric, const Matrix* queries, Py_ssize_t query,
                              const Matrix* data, const int64_t* points, Py_ssize_t n,
                              double* out) noexcept nogil:
    """Write the reported distances from one query to the listed points. Rows are contiguous."""
    cdef Py_ssize_t i
    if metric.norm.kind == MINKOWSKI:
        for i in range(n):
            out[i] = minkowski(metric.norm.p, queries, query, data, points[i])
        return
    tiles.row_keys(metric.norm.kind, queries, query, data, points, n, out)
    for i in range(n):
        out[i] = report(metric, settle_zero_rows(metric, out[i], queries, query, data, points[i]))
