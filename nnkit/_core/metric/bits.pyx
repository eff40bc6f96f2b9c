"""The formula for packed rows, whose 64-bit words take the place of float64 coordinates.

Under Hamming's metric one side may instead be float32, with a column for each bit. That holds the
rows that are not all zeros and ones.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from nnkit._core.metric.counts cimport bit_distance
from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.team cimport Arena, count_bits, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    DICE, HAMMING, JACCARD, N_SLOPES, ROGERS_TANIMOTO, RUSSELL_RAO, SLICE_GROUP, SLICE_POINTS,
    SOKAL_SNEATH, START_PLANES, YULE, BitMetric, BitQuery, Matrix, Norm,
)

cdef enum:
    RUN = 256  # points that are counted before any is divided
    SLICE_BYTES = SLICE_POINTS >> 3

cdef dict NAMES = {
    "hamming": HAMMING,
    "jaccard": JACCARD,
    "dice": DICE,
    "sokalsneath": SOKAL_SNEATH,
    "rogerstanimoto": ROGERS_TANIMOTO,
    "russellrao": RUSSELL_RAO,
    "yule": YULE,
}


cdef BitMetric find_bit_metric(str name) except *:
    return NAMES[name]


cdef void bit_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, const Matrix* data,
                   const int64_t* points, Py_ssize_t n, double* keys) noexcept nogil:
    cdef const uint64_t* words = <const uint64_t*>address(queries, query, 0)
    cdef int32_t[RUN] differing, common
    cdef int32_t own = 0  # only Yule's needs more of the two rows' counts than their sum
    cdef int64_t itself = query
    cdef Py_ssize_t i, size
    if queries.single or data.single:
        for i in range(n):
            keys[i] = (unequal_share(queries, query, data, points[i]) if queries.single
                       else unequal_share(data, points[i], queries, query))
        return
    if norm.counted == YULE:
        tiles.count_bit_pairs(words, queries, &itself, 1, differing, &own)
    while n > 0:
        size = min(n, <Py_ssize_t>RUN)
        tiles.count_bit_pairs(words, data, points, size, differing,
                              NULL if norm.counted == HAMMING else &common[0])
        finish(norm, own, differing, common, size, keys)
        points, keys, n = points + size, keys + size, n - size


cdef Slices* make_slices(Arena arena, Py_ssize_t n_words, Py_ssize_t n_queries) except NULL:
    cdef Slices* slices = <Slices*>arena.allocate(sizeof(Slices))
    slices.panel.columns = arena.allocate((64 * n_words + 1) * SLICE_BYTES)
    slices.panel.starts = arena.allocate(N_SLOPES * START_PLANES * SLICE_BYTES)
    slices.columns = <uint32_t*>arena.allocate(n_queries * 64 * n_words * sizeof(uint32_t))
    return slices


cdef uint32_t* describe(BitQuery* query, const Matrix* queries, Py_ssize_t i,
                        uint32_t* columns) noexcept nogil:
    """Set up query i, and return the end of its list of `columns`, which may be NULL for none."""
    cdef const uint64_t* words = <const uint64_t*>address(queries, i, 0)
    cdef Py_ssize_t w, n = 0
    cdef uint64_t word
    query[0] = BitQuery(words, columns, 0, 0, 0, -1)
    if columns == NULL:
        for w in range(queries.d):
            query.count += count_bits(words[w])
        return NULL
    for w in range(queries.d):
        word = words[w]
        while word:
            columns[n], n = (64 * w + lowest_bit(word)) * SLICE_BYTES, n + 1
            word &= word - 1
    query.count = n
    for w in range(n, round_up(n, SLICE_GROUP)):
        columns[w] = 64 * queries.d * SLICE_BYTES
    return columns + round_up(n, SLICE_GROUP)


cdef void sliced_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, Slices* slices,
                      Py_ssize_t n, double* keys) noexcept nogil:
    """Do as `bit_keys` does, for the n points in a panel."""
    cdef int32_t[SLICE_POINTS] differing, common
    cdef BitQuery described
    describe(&described, queries, query, slices.columns)
    tiles.count_slices(&described, &slices.panel, differing, common)
    finish(norm, described.count, differing, common, n, keys)


cdef void finish(const Norm* norm, double own, const int32_t* differing, const int32_t* common,
                 Py_ssize_t n, double* keys) noexcept nogil:
    # The two usual metrics are constants here, so that their divisions are made in vectors.
    if norm.counted == HAMMING:
        divide(HAMMING, norm.n_bits, own, differing, common, n, keys)
    elif norm.counted == JACCARD:
        divide(JACCARD, norm.n_bits, own, differing, common, n, keys)
    else:
        divide(norm.counted, norm.n_bits, own, differing, common, n, keys)


cdef inline void divide(BitMetric metric, double width, double own, const int32_t* differing,
                        const int32_t* common, Py_ssize_t n, double* keys) noexcept nogil:
    cdef Py_ssize_t i
    cdef double both
    for i in range(n):
        both = 0 if metric == HAMMING else common[i]
        keys[i] = bit_distance(metric, both, own, differing[i] + 2 * both - own, width)


cdef double unequal_share(const Matrix* numbers, Py_ssize_t i, const Matrix* packed,
                          Py_ssize_t j) noexcept nogil:
    cdef const float* values = <const float*>address(numbers, i, 0)
    cdef const uint8_t* octets = <const uint8_t*>address(packed, j, 0)
    cdef Py_ssize_t c, total = 0
    for c in range(numbers.d):
        total += values[c] != (octets[c >> 3] >> (7 - (c & 7)) & 1)
    return total / <double>numbers.d
