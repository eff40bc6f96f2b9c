"""The metrics that follow from counts of bits: those two rows share, their own, and the width."""

from libc.float cimport DBL_MIN

from nnkit._core.runtime.tiles cimport (
    DICE, HAMMING, JACCARD, ROGERS_TANIMOTO, RUSSELL_RAO, SOKAL_SNEATH, BitMetric,
)


cdef inline double share_of(double part, double whole) noexcept nogil:
    """Divide whole numbers, taking 0 / 0 for 0."""
    return part / (whole + DBL_MIN)  # which changes no other, and leaves the loop in vectors


cdef inline double bit_distance(BitMetric metric, double common, double a, double b,
                                double width) noexcept nogil:
    """Return the distance between rows that have a and b bits set, `common` of them in both.

    Each is one division of exact integers, so equal fractions tie.
    """
    cdef double crossed, differing = a + b - 2 * common
    if metric == HAMMING:
        return differing / width
    if metric == JACCARD:
        return share_of(differing, differing + common)
    if metric == DICE:
        return share_of(differing, differing + 2 * common)
    if metric == SOKAL_SNEATH:
        return share_of(2 * differing, 2 * differing + common)
    if metric == ROGERS_TANIMOTO:
        return 2 * differing / (width + differing)
    if metric == RUSSELL_RAO:
        return (width - common) / width
    crossed = (a - common) * (b - common)  # Yule's
    return share_of(2 * crossed, common * (width - differing - common) + crossed)
