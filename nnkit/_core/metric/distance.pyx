"""A metric as the kernels see it. `nnkit._metrics.table` says how each one is put together."""

import numpy as np

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from nnkit._core.metric.bits cimport bit_keys, find_bit_metric
from nnkit._core.metric.formulas cimport find_formula
from nnkit._core.runtime.team cimport Arena, tiles
from nnkit._core.runtime.tiles cimport (
    ABSOLUTE_GAP, ANY_GAP, BRAY_CURTIS, CANBERRA, GOWER, JENSEN_SHANNON, MAX_ABSOLUTE, MINKOWSKI,
    MINUS_PRODUCT, NAN_SQUARES, NEGATED_PRODUCT, NO_GAPS, NO_RATIO, NO_SUMMAND, PRODUCT,
    RELATIVE_GAP, SQUARED_GAP, SUM_ABSOLUTE, SUM_SQUARES, UNTILED, GapScale, Matrix,
)

cdef dict TILED = {
    "squares": SUM_SQUARES,
    "absolute": SUM_ABSOLUTE,
    "largest": MAX_ABSOLUTE,
    "minkowski": MINKOWSKI,
    "product": PRODUCT,
    "minus_product": MINUS_PRODUCT,
}
cdef dict RATIOS = {
    "canberra": CANBERRA,
    "braycurtis": BRAY_CURTIS,
    "jensenshannon": JENSEN_SHANNON,
}
cdef dict SUMMANDS = {
    "squares": SQUARED_GAP,
    "absolute": ABSOLUTE_GAP,
    "canberra": RELATIVE_GAP,
    "hamming": ANY_GAP,
    "minus_product": NEGATED_PRODUCT,
}
cdef dict GAPS = {"nan_squares": NAN_SQUARES, "gower": GOWER}
cdef dict REPORTS = {"key": KEY, "root": ROOT, "half": HALF, "arc": ARC}


cdef class Distance(Arena):
    """A `formula` over the d coordinates of two points, and the way to `report` its key.

    If it `counts_bits`, the coordinates are bits, which a dense point packs into words.
    """

    def __init__(self, str formula, str report, Py_ssize_t d, double p=2, double radius=1,
                 bint counts_bits=False):
        self.metric.norm.kind, self.metric.norm.p = TILED.get(formula, UNTILED), p
        self.metric.report, self.metric.radius = REPORTS[report], radius
        self.metric.summand = SUMMANDS.get(formula, SQUARED_GAP if counts_bits else NO_SUMMAND)
        self.metric.norm.gaps = GAPS.get(formula, NO_GAPS)
        if counts_bits:
            self.metric.norm.counted, self.metric.norm.n_bits = find_bit_metric(formula), d
            self.metric.formula = bit_keys
        elif self.metric.norm.kind in (MINKOWSKI, UNTILED):
            self.metric.formula = find_formula(formula)
        self.has_tree_bounds = self.metric.norm.kind not in (PRODUCT, MINUS_PRODUCT, UNTILED)
        self.has_tree_bounds &= p >= 1
        self.metric.norm.ratio = RATIOS.get(formula, NO_RATIO)
        # Two sums of d positive terms, in any order, differ by 2 d units of rounding at most.
        # The rest covers roots, powers and arcs many times over. A root of p < 1 magnifies it.
        self.metric.slack = (d + 1024) * 2.0 ** -50 / min(p, 1)

    def scale_by(self, const double[::1] factors, const double[::1] weights):
        """Give the formula "gower" its (d,) factors, and its (d,) weights, which are at most 1."""
        cdef GapScale* scales = <GapScale*>self.allocate(len(factors) * sizeof(GapScale))
        cdef Py_ssize_t j
        for j in range(len(factors)):
            scales[j] = GapScale(factors[j], weights[j], min(max(factors[j], FLT_MIN), FLT_MAX),
                                 weights[j])
        self.metric.norm.scales = scales

    def in_box(self, periods):
        """Make a norm periodic, with (d,) float64 `periods` that are infinite where it is open."""
        self.hold_array(&self.metric.norm.periods, periods)
        if self.metric.formula == NULL:
            self.metric.formula = find_formula("periodic")

    def span(self, double distance):
        """Return a length, between embedded points, that covers this reported distance."""
        cdef double key = outer_key(&self.metric, distance)
        return sqrt(key) if self.metric.norm.kind == SUM_SQUARES else key

    def measure_by(self, callback):
        """Give the formula "own" its function, from a (d,) query and (n, d) rows to (n,) keys."""
        self.hold(&self.metric.norm.callback, callback)
        self.metric.norm.callback = <void*>callback

    def reported(self, const double[::1] keys):
        """Return the distances that these (n,) keys stand for."""
        cdef double[::1] distances = np.empty(len(keys))
        cdef Py_ssize_t i
        for i in range(len(keys)):
            distances[i] = report(&self.metric, keys[i])
        return distances.base


cpdef Distance squared_euclidean(Py_ssize_t d):
    """Return the squared Euclidean distance between points of d coordinates."""
    return Distance("squares", "key", d)


cdef void canonical_distances(const DistanceView* metric, const Matrix* queries, Py_ssize_t query,
                              const Matrix* data, const int64_t* points, Py_ssize_t n,
                              double* out) noexcept nogil:
    """Write the reported distances from one query to the listed points. Rows are contiguous."""
    cdef Py_ssize_t i
    if metric.formula != NULL:
        metric.formula(&metric.norm, queries, query, data, points, n, out)
    else:
        tiles.row_keys(metric.norm.kind, queries, query, data, points, n, out)
    for i in range(n):
        out[i] = report(metric, settle_zero_rows(metric, out[i], queries, query, data, points[i]))
