"""Finding equal rows, by hashing them."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from nnkit._core.runtime.team cimport Job, Team, ceil_div, is_set, prefetch

cnp.import_array()

cdef enum:
    STEP_VALUES = 1 << 20
    LOOKAHEAD = 16


cdef inline uint64_t hash_bytes(const uint8_t* row, Py_ssize_t n) noexcept nogil:
    # A sum of separately mixed terms, so that no multiplication waits for the last.
    cdef uint64_t term, total = 0
    cdef Py_ssize_t j
    cdef uint32_t word
    for j in range(n & ~3, n):
        total = (total + row[j]) * 0x9E3779B97F4A7C15ULL
    for j in range(n >> 2):
        memcpy(&word, row + 4 * j, 4)
        term = (word + (<uint64_t>j << 32)) * 0x9E3779B97F4A7C15ULL
        total += (term ^ (term >> 29)) * 0xBF58476D1CE4E5B9ULL
    return total ^ (total >> 32)


cdef class FirstCopies(Job):
    """One task, which enters the rows in order into a table with linear probing."""

    cdef const uint8_t[:, :] rows
    cdef int64_t[::1] table, firsts
    cdef uint64_t[::1] hashes

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n = self.rows.shape[0], n_bytes = self.rows.shape[1]
        cdef Py_ssize_t step_rows = ceil_div(STEP_VALUES, n_bytes // 4 + 32)
        cdef Py_ssize_t i, place, other, mask = self.table.shape[0] - 1
        cdef Py_ssize_t first = step * step_rows, stop = min(first + step_rows, n)
        for i in range(first, stop):
            self.hashes[i] = hash_bytes(&self.rows[i, 0], n_bytes)
        for i in range(first, stop):
            prefetch(&self.table[self.hashes[min(i + LOOKAHEAD, stop - 1)] & mask])
            place = self.hashes[i] & mask
            while self.table[place] >= 0:
                other = self.table[place]
                if self.hashes[other] == self.hashes[i] and memcmp(
                    &self.rows[i, 0], &self.rows[other, 0], n_bytes
                ) == 0:
                    break
                place = (place + 1) & mask
            else:
                self.table[place] = i
            self.firsts[i] = self.table[place]
        return stop < n


def first_copies(cnp.ndarray rows, Team team):
    """Return the (n,) numbers of the first row with the same bits as each of (n, d) `rows`.

    Each row is contiguous.
    """
    cdef FirstCopies job = FirstCopies()
    job.rows = rows.view(np.uint8)
    job.firsts = firsts = np.empty(len(rows), dtype=np.int64)
    job.hashes = np.empty(len(rows), dtype=np.uint64)
    job.table = np.full(1 << (3 * len(rows) // 2 + 1).bit_length(), -1, dtype=np.int64)
    team.run(job, 1, 1)
    return firsts


def earliest_copies(const int64_t[::1] firsts, const uint64_t[::1] allowed, Py_ssize_t k):
    """Return the bits of `allowed` with only the first k of each set of equal rows.

    `firsts` is (n,), from `first_copies`. `allowed` and the result have a bit for each row. Rows
    beyond the end of `firsts` are taken to be distinct, as are those whose entry is out of range.
    """
    bits = np.array(allowed)
    cdef uint64_t[::1] keep = bits
    cdef int64_t[::1] seen = np.zeros(firsts.shape[0], dtype=np.int64)
    cdef Py_ssize_t i
    with nogil:
        for i in range(firsts.shape[0]):
            if not 0 <= firsts[i] <= i:
                continue
            seen[firsts[i]] += is_set(&allowed[0], i)
            if seen[firsts[i]] > k:
                keep[i >> 6] &= ~(1ULL << (i & 63))
    return bits


def reach_of(const double[:, :] distances, const int64_t[:, :] rows, const int64_t[::1] counts,
             const int64_t[:] needed):
    """Return the (m,) distances at which lists of neighbours first hold `needed` points.

    `distances` and `rows` are (m, k), and `needed` is (m,). Row r stands for `counts[r]` equal
    points, of (n,) `counts`. A list that holds too few gives its last distance.
    """
    cdef double[::1] out = np.zeros(len(rows))
    cdef Py_ssize_t i, j, left
    with nogil:
        for i in range(rows.shape[0]):
            j, left = 0, needed[i]
            while left > 0 and j < rows.shape[1]:
                left, j = left - counts[rows[i, j]], j + 1
            if j:
                out[i] = distances[i, j - 1]
    return out.base
