"""Ruling out packed rows by counts of bits. docs/exactness.md says why none is lost."""

from libc.math cimport floor
from libc.stdint cimport int64_t, uint64_t

from nnkit._core.runtime.team cimport lowest_bit
from nnkit._core.runtime.tiles cimport (
    DICE, HAMMING, JACCARD, MAX_SURVIVORS, ROGERS_TANIMOTO, RUSSELL_RAO, SLICE_POINTS, SLOPE_BITS,
    YULE, BitQuery, Norm,
)


cdef inline bint can_sift(const Norm* norm) noexcept nogil:
    """Say whether a metric of bits has limits that `aim` can draw as lines."""
    return norm.counted != YULE


cdef inline void aim(BitQuery* query, const Norm* norm, double limit) noexcept nogil:
    """Give a query the line that every point within `limit` of it reaches.

    It comes of solving `bit_distance` for the common bits.
    """
    if limit == query.limit:
        return
    cdef double weight, slope, least, r = min(max(limit, 0.0), 1.0)
    if norm.counted == HAMMING or norm.counted == ROGERS_TANIMOTO:
        slope = 0.5
        least = 0.5 * (query.count - norm.n_bits * (r if norm.counted == HAMMING else r / (2 - r)))
    elif norm.counted == RUSSELL_RAO:
        slope, least = 0, norm.n_bits * (1 - r)
    else:  # the distance is w / (w + common), where w is the bits that differ, times a weight
        weight = 1 if norm.counted == JACCARD else 0.5 if norm.counted == DICE else 2
        slope = weight * (1 - r) / (r + 2 * weight * (1 - r))
        least = slope * query.count
    # Rounding moves a line by under 2^-16 of a bit, in rows of up to 2^31.
    query.limit, query.slope = limit, <int64_t>(slope * (1 << SLOPE_BITS))
    query.least = <int64_t>floor((least - 2.0 ** -10) * (1 << SLOPE_BITS))


cdef inline Py_ssize_t list_found(uint64_t* found, const uint64_t* allowed, Py_ssize_t first,
                                  Py_ssize_t n_rows, int64_t* points) noexcept nogil:
    """Move up to MAX_SURVIVORS allowed rows from a slice to a list, and return how many."""
    cdef Py_ssize_t w, n = 0
    cdef uint64_t word = 0
    for w in range(SLICE_POINTS // 64):
        word |= found[w]
    for w in range((n_rows + 63) >> 6 if word else 0):
        if n + 64 > MAX_SURVIVORS:
            break
        word, found[w] = found[w] & allowed[(first >> 6) + w], 0
        while word:
            points[n] = first + 64 * w + lowest_bit(word)
            n += points[n] < first + n_rows
            word &= word - 1
    return n
