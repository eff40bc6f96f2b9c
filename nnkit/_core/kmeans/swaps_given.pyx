"""Swaps of medoids, priced from rows of a matrix of distances."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.kmeans.swaps cimport Reached, Swaps
from nnkit._core.runtime.matrix cimport address, value
from nnkit._core.runtime.team cimport Team, ceil_div, lowest_bit
from nnkit._core.runtime.tiles cimport Matrix

cdef enum:
    # Distances that are compared with their bounds at once. A multiple of 64.
    RUN = 512


cdef inline uint64_t as_bits(const uint8_t* flags) noexcept nogil:
    """Return a bit for each of 64 bytes that are 0 or 1."""
    cdef uint64_t eight, bits = 0
    cdef int i
    for i in range(8):
        memcpy(&eight, flags + 8 * i, 8)
        bits |= (eight * 0x0102040810204080ULL) >> 56 << 8 * i
    return bits


cdef void list_within(const cython.floating* distances, const float* bounds, Py_ssize_t n,
                      Reached* out) noexcept nogil:
    """List the distances that, in float32, are within their bounds."""
    cdef uint8_t[RUN] flags
    cdef Reached found = Reached(out.rows, out.distances, 0)
    cdef Py_ssize_t run, i, row, first, size
    cdef uint64_t bits
    for run in range(ceil_div(n, RUN)):
        first, size = run * RUN, min(RUN, n - run * RUN)
        memset(flags + size, 0, RUN - size)
        for i in range(size):
            flags[i] = <float>distances[first + i] <= bounds[first + i]
        for i in range(ceil_div(size, 64)):
            bits = as_bits(flags + 64 * i)
            while bits:
                row, bits = first + 64 * i + lowest_bit(bits), bits & (bits - 1)
                found.rows[found.n], found.distances[found.n] = row, distances[row]
                found.n += 1
    out.n = found.n


@cython.final
cdef class GivenSwaps(Swaps):
    """For any symmetric, finite distances.

    `distances_from(rows)` returns a C-contiguous matrix of n columns, and the numbers of its rows
    that hold the distances from `rows`.
    """

    cdef object distances_from
    cdef Matrix block
    cdef const int64_t[::1] lines
    cdef double[:, ::1] table  # from each row to each medoid
    cdef float[::1] bounds  # each row's distance to its second

    def __init__(self, distances_from, medoids, weights, Team team):
        block, lines = distances_from(medoids)
        self.distances_from, self.bounds = distances_from, np.empty(len(weights), np.float32)
        self.table = np.ascontiguousarray(block[lines].T, np.float64)
        super().__init__(medoids, weights, 1, team)

    cdef int prepare(self) except -1:
        block, self.lines = self.distances_from(np.asarray(self.candidates))
        return self.hold_matrix(&self.block, block)

    cdef int keep_candidates(self, kept) except -1:
        self.lines = np.asarray(self.lines)[kept]
        return Swaps.keep_candidates(self, kept)

    cdef void reach(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef const void* line = address(&self.block, self.lines[first], 0)
        if self.block.single:
            list_within(<const float*>line, &self.bounds[0], self.n, self.scratch[worker].reached)
        else:
            list_within(<const double*>line, &self.bounds[0], self.n, self.scratch[worker].reached)

    cdef void to_medoids(self, Py_ssize_t row, double* distances) noexcept nogil:
        cdef Py_ssize_t place
        for place in range(self.k):
            distances[place] = self.table[row, place]

    cdef void adopt(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.table[i, self.place] = value(&self.block, self.lines[self.adopted], i)

    cdef void reranked(self, Py_ssize_t row) noexcept nogil:
        self.bounds[row] = <float>self.rankings[row].second  # rounding keeps the order
