"""Putting points in the order of the leaves that they fall in: a counting sort on threads."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, prefetch

cdef enum:
    # Counters in all the spans, at most, which one thread adds up.
    MOST_COUNTERS = 1 << 17
    MANY_SPANS = 200
    LEAST_SPAN = 512
    # A dealt item has its key's low bits above this many.
    ITEM_BITS = 47


cdef class Grouping(Spans):
    """A stable sort of items by small keys, which a subclass finds.

    Items are dealt into bands of keys. If a band has several keys, it is then sorted on its own.
    """

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Fill this part of `keys`."""

    cdef int group(self, Py_ssize_t n, Py_ssize_t n_keys, double nanoseconds, int64_t* order,
                   Team team) except -1:
        """List n > 0 items in `order`. Keys are below `n_keys` <= 2**17, and take this long."""
        self.cut(n, nanoseconds + 4, team)
        # Longer spans than usual deal longer runs, and share fewer cache lines.
        self.span_items = max(self.span_items * (1 + (self.n_spans > MANY_SPANS)), LEAST_SPAN)
        self.n_spans = ceil_div(n, self.span_items)
        while n_keys >> self.shift > max(min(n // 2, MOST_COUNTERS) // self.n_spans, 2):
            self.shift += 1
        self.n_bands = ((n_keys - 1) >> self.shift) + 1
        self.keys, self.order = <int32_t*>self.allocate(n * sizeof(int32_t)), order
        self.places = <int64_t*>self.allocate(self.n_spans * self.n_bands * sizeof(int64_t))
        self.band_starts = <int64_t*>self.allocate((self.n_bands + 1) * sizeof(int64_t))
        self.starts, self.dealt = self.band_starts, order
        if self.shift:
            self.dealt = <int64_t*>self.allocate(n * sizeof(int64_t))
            self.starts = <int64_t*>self.allocate(((self.n_bands << self.shift) + 1)
                                                  * sizeof(int64_t))
        self.each(<Pass>Grouping.count)
        self.add_up()
        self.each(<Pass>Grouping.deal)
        if self.shift:
            self.starts[0] = 0
            self.cut(self.n_bands, 4.0 * n / self.n_bands, team)
            self.each(<Pass>Grouping.refine)
        return 0

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* counts = self.places + first // self.span_items * self.n_bands
        cdef Py_ssize_t i
        self.find_keys(first, stop)
        memset(counts, 0, self.n_bands * sizeof(int64_t))
        for i in range(first, stop):
            counts[self.keys[i] >> self.shift] += 1
        return 0

    cdef void add_up(self) noexcept:
        """Turn the counts into places within bands, and find where each band starts."""
        cdef int64_t* sizes = self.band_starts + 1
        cdef int64_t* places
        cdef Py_ssize_t span, band, n_bands = self.n_bands
        memset(self.band_starts, 0, (n_bands + 1) * sizeof(int64_t))
        for span in range(self.n_spans):
            places = self.places + span * n_bands
            for band in range(n_bands):
                places[band], sizes[band] = sizes[band], sizes[band] + places[band]
        for band in range(n_bands):
            sizes[band] += self.band_starts[band]

    cdef Py_ssize_t deal(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* places = self.places + first // self.span_items * self.n_bands
        cdef int64_t i, band, low_bits = (1 << self.shift) - 1
        for band in range(self.n_bands):
            places[band] += self.band_starts[band]
            prefetch(self.dealt + places[band])
        for i in range(first, stop):
            band = self.keys[i] >> self.shift
            self.dealt[places[band]] = (self.keys[i] & low_bits) << ITEM_BITS | i
            prefetch(self.dealt + places[band] + 8)
            places[band] += 1
        return 0

    cdef Py_ssize_t refine(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t* ends  # of the band's keys, once its items have been placed
        cdef int64_t band, i, key, at
        for band in range(first, stop):
            ends, at = self.starts + (band << self.shift) + 1, self.band_starts[band]
            memset(ends, 0, sizeof(int64_t) << self.shift)
            for i in range(at, self.band_starts[band + 1]):
                ends[self.dealt[i] >> ITEM_BITS] += 1
            for key in range(1 << self.shift):
                ends[key], at = at, at + ends[key]
            for i in range(self.band_starts[band], at):
                key = self.dealt[i] >> ITEM_BITS
                self.order[ends[key]] = self.dealt[i] - (key << ITEM_BITS)
                ends[key] += 1
        return 0
