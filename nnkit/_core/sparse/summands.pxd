"""The metrics of sparse rows. Each key is a sum over columns, to which two zeros add nothing."""

from libc.math cimport INFINITY, fabs

from nnkit._core.metric.counts cimport bit_distance
from nnkit._core.runtime.tiles cimport (
    ABSOLUTE_GAP, ANY_GAP, DICE, HAMMING, JACCARD, RELATIVE_GAP, ROGERS_TANIMOTO, RUSSELL_RAO,
    SOKAL_SNEATH, SQUARED_GAP, YULE, BitMetric, Summand,
)


cdef inline double summand_of(Summand kind, double x, double y) noexcept nogil:
    if kind == SQUARED_GAP:
        return (x - y) * (x - y)
    if kind == ABSOLUTE_GAP:
        return fabs(x - y)
    if kind == ANY_GAP:
        return x != y
    if kind == RELATIVE_GAP:
        return fabs(x - y) / (fabs(x) + fabs(y) + (x == 0 and y == 0))
    return -(x * y)


cdef inline double counted_key(BitMetric metric, double differing, double a, double b,
                               double width) noexcept nogil:
    """Return the distance between rows of a and b entries, given the columns that differ."""
    return bit_distance(metric, 0.5 * (a + b - differing), a, b, width)


cdef inline (double, double) counted_line(BitMetric metric, double radius, double a,
                                          double width) noexcept nogil:
    """Return a slope and a limit: within the radius, differing <= slope * (a + b) + limit."""
    cdef double slope = 0, limit = 0, r = min(radius, 1.0), rounding = 2.0 ** -40
    if radius < 0:
        return 0, -INFINITY
    if metric == HAMMING:
        limit = r * width
    elif metric == JACCARD:
        slope = r / (2 - r)
    elif metric == DICE:
        slope = r
    elif metric == SOKAL_SNEATH:
        slope = r / (4 - 3 * r)
    elif metric == ROGERS_TANIMOTO:
        limit = r * width / (2 - r)
    elif metric == RUSSELL_RAO:
        slope, limit = 1, 2 * width * (r - 1)
    elif metric == YULE and radius < 2 and a > 0:  # they share a column, or b is 0
        slope, limit = 1 - 1 / width, a / width
    else:
        slope = 1
    return slope + rounding, limit + rounding * width
