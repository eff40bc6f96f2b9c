"""A stable sort on threads.

A sample cuts the keys into buckets (Frazer and McKellar 1970). Within one they are spread about
evenly, so a counting sort on the leading bits of their range leaves few out of order.
"""

import numpy as np

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.runtime.random cimport stream
from nnkit._core.runtime.spans cimport Pass, Spans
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
cdef class Sort(Spans):
    cdef const int64_t[::1] bits
    cdef bint of_floats
    cdef Py_ssize_t n_buckets
    cdef int64_t[MOST_BUCKETS] floors  # the least key of each bucket
    cdef int64_t[MOST_BUCKETS + 1] starts
    cdef int64_t[:, ::1] places  # of each span's keys in each bucket
    cdef uint8_t[::1] buckets  # of each key
    cdef Entry* entries
    cdef Entry* spare
    cdef int64_t[::1] order

    cdef inline int64_t key(self, Py_ssize_t i) noexcept nogil:
        cdef int64_t bits = self.bits[i]
        return INT64_MIN - bits if self.of_floats & (bits < 0) else bits

    cdef void choose_floors(self) noexcept:
        cdef Py_ssize_t i, n = SAMPLES_PER_BUCKET * self.n_buckets
        for i in range(n):
            self.entries[i].key = self.key(stream(0, i) % <uint64_t>self.bits.shape[0])
        sort_entries(self.entries, self.spare, n)
        self.floors[0] = INT64_MIN
        for i in range(1, self.n_buckets):  # a key that is drawn again gets a bucket to itself
            self.floors[i] = max(self.entries[SAMPLES_PER_BUCKET * i].key,
                                 min(self.floors[i - 1], INT64_MAX - 1) + 1)

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* counts = &self.places[first // self.span_items, 0]
        cdef int64_t[GROUP] keys, found
        cdef Py_ssize_t i, half
        memset(counts, 0, self.n_buckets * sizeof(int64_t))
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
        return 0

    cdef void add_up(self) noexcept:
        """Turn the counts into places within buckets, and find where each bucket starts."""
        cdef int64_t* sizes = self.starts + 1
        cdef int64_t* places
        cdef Py_ssize_t span, i, n_buckets = self.n_buckets
        for span in range(self.n_spans):
            places = &self.places[span, 0]
            for i in range(n_buckets):
                places[i], sizes[i] = sizes[i], sizes[i] + places[i]
        for i in range(n_buckets):
            self.starts[i + 1] += self.starts[i]

    cdef Py_ssize_t deal(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* places = &self.places[first // self.span_items, 0]
        cdef Py_ssize_t i, bucket
        for i in range(first, stop):
            bucket = self.buckets[i]
            self.entries[self.starts[bucket] + places[bucket]] = Entry(self.key(i), i)
            places[bucket] += 1
        return 0

    cdef Py_ssize_t finish(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, start
        for i in range(first, stop):
            start = self.starts[i]
            sort_entries(self.entries + start, self.spare + start, self.starts[i + 1] - start)
        for i in range(self.starts[first], self.starts[stop]):
            self.order[i] = self.entries[i].place
        return 0


def stable_order(keys, Team team):
    """Return `np.argsort(keys, kind="stable")`, for (n,) int64, or float64 with no NaN."""
    cdef Sort job = Sort()
    cdef Py_ssize_t n = len(keys)
    job.bits, job.of_floats = np.ascontiguousarray(keys).view(np.int64), keys.dtype.kind == "f"
    job.order = order = np.empty(n, np.int64)
    job.entries = <Entry*>job.allocate(n * sizeof(Entry))
    job.spare = <Entry*>job.allocate(n * sizeof(Entry))
    job.n_buckets = 1
    while job.n_buckets < min(n // BUCKET_KEYS, MOST_BUCKETS):
        job.n_buckets *= 2
    if job.n_buckets > 1:
        job.choose_floors()
    job.cut(n, 8, team)
    job.buckets = np.empty(n, np.uint8)
    job.places = np.empty((job.n_spans, job.n_buckets), np.int64)
    job.each(<Pass>Sort.count)
    job.add_up()
    job.each(<Pass>Sort.deal)
    job.cut(job.n_buckets, 15.0 * n / job.n_buckets, team)
    job.each(<Pass>Sort.finish)
    return order
