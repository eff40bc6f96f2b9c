"""Finding equal rows, by hashing them."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from nnkit._core.runtime.sets cimport join, load_link, swap_link
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, fetch_add, is_set, prefetch

from nnkit._core.runtime.arrays import ramp, to_roots

cnp.import_array()

cdef enum:
    # Rows that are hashed together, while their places in the table are fetched.
    BATCH = 32
    EMPTY = -1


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


@cython.final
cdef class FirstCopies(Spans):
    """Enters rows into a table with linear probing, or joins them to an equal row that is there.

    Which copy gets there is a race, but a set's root is its least member. An entry has a row in
    the bits of `mask`, and more of that row's hash in the others.
    """

    cdef const uint8_t[:, :] values  # a dense table's rows, or a sparse one's entries
    cdef const uint8_t[:, :] columns
    cdef const int64_t* offsets  # NULL if dense
    cdef int64_t[::1] table, parents

    cdef inline uint64_t hash_of(self, Py_ssize_t i) noexcept nogil:
        if self.offsets == NULL:
            return hash_bytes(&self.values[i, 0], self.values.shape[1])
        cdef Py_ssize_t at = self.offsets[i], n = self.offsets[i + 1] - at
        if n == 0:
            return 0
        return (hash_bytes(&self.values[at, 0], n * self.values.shape[1])
                + 3 * hash_bytes(&self.columns[at, 0], n * self.columns.shape[1]))

    cdef inline bint are_equal(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        if self.offsets == NULL:
            return memcmp(&self.values[i, 0], &self.values[j, 0], self.values.shape[1]) == 0
        cdef Py_ssize_t a = self.offsets[i], b = self.offsets[j], n = self.offsets[i + 1] - a
        return n == self.offsets[j + 1] - b and (n == 0 or not (
            memcmp(&self.values[a, 0], &self.values[b, 0], n * self.values.shape[1])
            or memcmp(&self.columns[a, 0], &self.columns[b, 0], n * self.columns.shape[1])
        ))

    cdef Py_ssize_t enter(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef uint64_t[BATCH] hashes
        cdef Py_ssize_t i, n_copies = 0
        while first < stop:
            for i in range(min(BATCH, stop - first)):
                hashes[i] = self.hash_of(first + i)
                prefetch(&self.table[hashes[i] & (self.table.shape[0] - 1)])
            for i in range(min(BATCH, stop - first)):
                n_copies += self.is_copy(first + i, hashes[i] & ~(1ULL << 63))
            first += BATCH
        return n_copies

    cdef inline bint is_copy(self, int64_t row, int64_t hashed) noexcept nogil:
        cdef int64_t* table = &self.table[0]
        cdef int64_t entry, mask = self.table.shape[0] - 1, place = hashed & mask
        while True:
            entry = load_link(table + place)
            if entry == EMPTY:
                if swap_link(table + place, EMPTY, (hashed & ~mask) | row):
                    return False
            elif (entry ^ hashed) & ~mask == 0 and self.are_equal(row, entry & mask):
                join(&self.parents[0], row, entry & mask)
                return True
            else:
                place = (place + 1) & mask


def first_copies(rows, Team team):
    """Return the (n,) numbers of the first row with the same bits as each of (n, d) `rows`.

    Each row is contiguous, or they are CSR with ascending columns and no stored zero.
    """
    cdef FirstCopies job = FirstCopies()
    cdef Py_ssize_t n = rows.shape[0]
    if isinstance(rows, cnp.ndarray):
        job.values = rows.view(np.uint8)
    else:
        job.values = np.ascontiguousarray(rows.data)[:, None].view(np.uint8)
        job.columns = np.ascontiguousarray(rows.indices)[:, None].view(np.uint8)
        job.hold_array(&job.offsets, rows.indptr.astype(np.int64))
    job.parents = firsts = ramp(n, team)
    job.table = ramp(1 << (3 * rows.shape[0] // 2 + 1).bit_length(), team, EMPTY, 0)
    job.cut(n, 15 + 0.3 * job.values.shape[0] * job.values.shape[1] / max(n, 1), team)
    return to_roots(firsts, team) if job.each(<Pass>FirstCopies.enter) else firsts


@cython.final
cdef class Groups(Spans):
    cdef const int64_t[::1] leaders
    cdef int64_t[::1] rows, sizes, places

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n = 0
        for i in range(first, stop):
            n += self.leaders[i] == i
        return n

    cdef Py_ssize_t number(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            if self.leaders[i] == i:
                self.rows[at], self.sizes[at], self.places[i] = i, 1, at
                at += 1
        return 0

    cdef Py_ssize_t follow(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, place = 0, run = 0  # a run of copies is added at once, to spare the line
        for i in range(first, stop):
            if self.leaders[i] != i:
                self.places[i] = self.places[self.leaders[i]]
                if self.places[i] != place and run:
                    fetch_add(&self.sizes[place], run)
                    run = 0
                place, run = self.places[i], run + 1
        if run:
            fetch_add(&self.sizes[place], run)
        return 0


def groups_of(const int64_t[::1] leaders, Team team):
    """Return the (m,) rows that lead themselves, their groups' sizes, and each row's group.

    `leaders` is (n,), and names only such rows.
    """
    cdef Groups job = Groups()
    job.leaders = leaders
    job.cut(len(leaders), 8, team)
    cdef Py_ssize_t m = job.each(<Pass>Groups.count)
    job.rows, job.sizes, job.places = parts = [np.empty(n, np.int64) for n in (m, m, len(leaders))]
    job.each(<Pass>Groups.number)
    if m < len(leaders):
        job.each(<Pass>Groups.follow)
    return parts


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


@cython.final
cdef class Reaches(Spans):
    cdef const double[:, :] distances
    cdef const int64_t[:, :] rows
    cdef const int64_t[::1] sizes, own
    cdef int64_t needed
    cdef double[::1] out

    cdef Py_ssize_t find(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, j, left
        for i in range(first, stop):
            j, left = 0, self.needed - self.own[i]
            while left > 0 and j < self.rows.shape[1]:
                left, j = left - self.sizes[self.rows[i, j]], j + 1
            self.out[i] = self.distances[i, j - 1] if j else 0
        return 0


def reach_of(distances, rows, counts, own, int64_t needed, Team team):
    """Return the (m,) distances at which lists of neighbours first hold `needed` points.

    `distances` and `rows` are (m, k), and each list starts with its entry of (m,) `own` points. Row
    r stands for `counts[r]` equal points, of (n,) `counts`. A list that holds too few gives its
    last distance.
    """
    cdef Reaches job = Reaches()
    job.distances, job.rows, job.sizes, job.own, job.needed = distances, rows, counts, own, needed
    job.out = out = np.empty(len(rows))
    job.cut(len(rows), 4 + 2 * job.rows.shape[1], team)
    job.each(<Pass>Reaches.find)
    return out
