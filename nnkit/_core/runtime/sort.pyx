"""A stable sort on threads.

A sample cuts the keys into buckets (Frazer and McKellar 1970). Within one they are spread about
evenly, so a counting sort on the leading bits of their range leaves few out of order.
"""

import numpy as np

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.runtime.dealing cimport Dealing
from nnkit._core.runtime.random cimport stream
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Team

cdef enum:
    # Buckets are numbered in a byte. With fewer keys than BUCKET_KEYS in each, there are fewer.
    MOST_BUCKETS = 256
    BUCKET_KEYS = 512
    SAMPLES_PER_BUCKET = 4
    # The bins of one counting sort, at most, and the keys that are left to insertion.
    MOST_BINS = 2048
    FEW_KEYS = 24
    # Keys whose buckets are sought together, so that their loads overlap.
    GROUP = 8


cdef struct Entry:
    int64_t key, place


cdef void sort_entries(Entry* entries, Entry* spare, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, at
    cdef Entry entry
    if n > FEW_KEYS:
        sort_roughly(entries, spare, n)
    for i in range(1, n):
        entry, at = entries[i], i
        while at and entries[at - 1].key > entry.key:
            entries[at], at = entries[at - 1], at - 1
        entries[at] = entry


cdef void sort_roughly(Entry* entries, Entry* spare, Py_ssize_t n) noexcept nogil:
    """Leave no entry as many as FEW_KEYS from its place."""
    cdef Py_ssize_t[MOST_BINS + 1] ends
    cdef Py_ssize_t i, at, start = 0
    cdef int64_t low = INT64_MAX, high = INT64_MIN
    cdef int shift = 0
    for i in range(n):
        low, high = min(low, entries[i].key), max(high, entries[i].key)
    cdef uint64_t origin = low, extent = <uint64_t>high - origin
    if extent == 0:
        return
    while extent >> shift >= <uint64_t>min(4 * n, MOST_BINS):
        shift += 1
    cdef Py_ssize_t n_bins = (extent >> shift) + 1
    memset(ends, 0, (n_bins + 1) * sizeof(Py_ssize_t))
    for i in range(n):
        ends[((<uint64_t>entries[i].key - origin) >> shift) + 1] += 1
    for i in range(n_bins):
        ends[i + 1] += ends[i]
    for i in range(n):
        at = (<uint64_t>entries[i].key - origin) >> shift
        spare[ends[at]] = entries[i]
        ends[at] += 1
    memcpy(entries, spare, n * sizeof(Entry))
    for i in range(n_bins):
        if ends[i] - start > FEW_KEYS:
            sort_roughly(entries + start, spare + start, ends[i] - start)
        start = ends[i]


@cython.final
cdef class Sort(Dealing):
    cdef const int64_t[::1] bits
    cdef bint of_floats
    cdef int64_t[MOST_BUCKETS] floors  # the least key of each bucket
    cdef uint8_t[::1] buckets  # of each key
    cdef Entry* entries
    cdef Entry* spare
    cdef int64_t[::1] order

    cdef inline int64_t key(self, Py_ssize_t i) noexcept nogil:
        cdef int64_t bits = self.bits[i]
        return INT64_MIN - bits if self.of_floats & (bits < 0) else bits

    cdef void choose_floors(self, Py_ssize_t n_buckets) noexcept:
        cdef Py_ssize_t i, n = SAMPLES_PER_BUCKET * n_buckets
        for i in range(n):
            self.entries[i].key = self.key(stream(0, i) % <uint64_t>self.bits.shape[0])
        sort_entries(self.entries, self.spare, n)
        self.floors[0] = INT64_MIN
        for i in range(1, n_buckets):  # a key that is drawn again gets a bucket to itself
            self.floors[i] = max(self.entries[SAMPLES_PER_BUCKET * i].key,
                                 min(self.floors[i - 1], INT64_MAX - 1) + 1)

    cdef void count(self, Py_ssize_t first, Py_ssize_t stop, int64_t* counts) noexcept nogil:
        cdef int64_t[GROUP] keys, found
        cdef Py_ssize_t i, half
        while first < stop:
            for i in range(GROUP):
                keys[i], found[i] = self.key(min(first + i, stop - 1)), 0
            half = self.n_buckets >> 1
            while half:
                for i in range(GROUP):
                    found[i] += half & -<int64_t>(self.floors[found[i] + half] <= keys[i])
                half >>= 1
            for i in range(min(GROUP, stop - first)):
                self.buckets[first + i] = found[i]
                counts[found[i]] += 1
            first += GROUP

    cdef void deal(self, Py_ssize_t first, Py_ssize_t stop, int64_t* places) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.entries[places[self.buckets[i]]] = Entry(self.key(i), i)
            places[self.buckets[i]] += 1

    cdef Py_ssize_t finish(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef const int64_t* starts = self.bucket_starts
        cdef Py_ssize_t i
        for i in range(first, stop):
            sort_entries(self.entries + starts[i], self.spare + starts[i],
                         starts[i + 1] - starts[i])
        for i in range(starts[first], starts[stop]):
            self.order[i] = self.entries[i].place
        return 0


def stable_order(keys, Team team):
    """Return `np.argsort(keys, kind="stable")`, for (n,) int64, or float64 with no NaN."""
    cdef Sort job = Sort()
    cdef Py_ssize_t n = len(keys), n_buckets = 1
    job.bits, job.of_floats = np.ascontiguousarray(keys).view(np.int64), keys.dtype.kind == "f"
    job.order = order = np.empty(n, np.int64)
    job.entries = <Entry*>job.allocate(n * sizeof(Entry))
    job.spare = <Entry*>job.allocate(n * sizeof(Entry))
    job.buckets = np.empty(n, np.uint8)
    while n_buckets < min(n // BUCKET_KEYS, MOST_BUCKETS):
        n_buckets *= 2
    if n_buckets > 1:
        job.choose_floors(n_buckets)
    job.cut(n, 8, team)
    job.deal_out(n_buckets)
    job.cut(n_buckets, 15.0 * n / n_buckets, team)
    job.each(<Pass>Sort.finish)
    return order
