"""Listing items by their labels: a counting sort on threads."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.runtime.dealing cimport Dealing
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Team, ceil_div, prefetch

cdef enum:
    # Counters in all the spans, at most, which one thread adds up.
    MOST_COUNTERS = 1 << 17
    MANY_SPANS = 200
    LEAST_SPAN = 512


cdef class Grouping(Dealing):
    """A stable sort of items by small keys, which a subclass finds.

    If a bucket has several keys, it is sorted on its own once the items have been dealt.
    """

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Fill this part of `keys`."""

    cdef int group(self, Py_ssize_t n, Py_ssize_t n_keys, double nanoseconds, int64_t* order,
                   Team team) except -1:
        """List n > 0 items in `order`. Keys are below `n_keys`, and take this long to find."""
        self.cut(n, nanoseconds + 4, team)
        # Longer spans than usual deal longer runs, and share fewer cache lines.
        self.span_items = max(self.span_items * (1 + (self.n_spans > MANY_SPANS)), LEAST_SPAN)
        self.n_spans = ceil_div(n, self.span_items)
        while n_keys >> self.shift > max(min(n // 2, MOST_COUNTERS) // self.n_spans, 2):
            self.shift += 1
        self.keys, self.order = <int32_t*>self.allocate(n * sizeof(int32_t)), order
        self.dealt = <int64_t*>self.allocate(n * sizeof(int64_t)) if self.shift else order
        self.deal_out(((n_keys - 1) >> self.shift) + 1)
        self.starts = self.bucket_starts
        if self.shift:
            self.starts = <int64_t*>self.allocate(((self.n_buckets << self.shift) + 1)
                                                  * sizeof(int64_t))
            self.starts[0] = 0
            self.cut(self.n_buckets, 4.0 * n / self.n_buckets, team)
            self.each(<Pass>Grouping.refine)
        return 0

    cdef void count(self, Py_ssize_t first, Py_ssize_t stop, int64_t* counts) noexcept nogil:
        cdef Py_ssize_t i
        self.find_keys(first, stop)
        for i in range(first, stop):
            counts[self.keys[i] >> self.shift] += 1

    cdef void deal(self, Py_ssize_t first, Py_ssize_t stop, int64_t* places) noexcept nogil:
        cdef int64_t i, bucket, low_bits = (1 << self.shift) - 1
        for bucket in range(self.n_buckets):
            prefetch(self.dealt + places[bucket])
        for i in range(first, stop):
            bucket = self.keys[i] >> self.shift
            self.dealt[places[bucket]] = i << self.shift | self.keys[i] & low_bits
            prefetch(self.dealt + places[bucket] + 8)
            places[bucket] += 1

    cdef Py_ssize_t refine(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* ends  # of the bucket's keys, once its items have been placed
        cdef int64_t bucket, i, key, at, low_bits = (1 << self.shift) - 1
        for bucket in range(first, stop):
            ends, at = self.starts + (bucket << self.shift) + 1, self.bucket_starts[bucket]
            memset(ends, 0, sizeof(int64_t) << self.shift)
            for i in range(at, self.bucket_starts[bucket + 1]):
                ends[self.dealt[i] & low_bits] += 1
            for key in range(1 << self.shift):
                ends[key], at = at, at + ends[key]
            for i in range(self.bucket_starts[bucket], at):
                key = self.dealt[i] & low_bits
                self.order[ends[key]] = self.dealt[i] >> self.shift
                ends[key] += 1
        return 0


@cython.final
cdef class GivenLabels(Grouping):
    cdef const int64_t[::1] labels

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.keys[i] = self.labels[i]


def by_label(labels, Py_ssize_t n_labels, Team team):
    """Return the stable (n,) order of `labels`, and the (n_labels + 1,) places where each starts.

    Labels lie from 0 up to `n_labels`, which is below 2**31.
    """
    cdef GivenLabels job = GivenLabels()
    cdef int64_t[::1] order = np.empty(len(labels), np.int64)
    if len(labels) == 0:
        return order.base, np.zeros(n_labels + 1, np.int64)
    job.labels = np.ascontiguousarray(labels, np.int64)
    job.group(len(labels), n_labels, 1, &order[0], team)
    return order.base, np.array(<int64_t[:n_labels + 1]>job.starts)
