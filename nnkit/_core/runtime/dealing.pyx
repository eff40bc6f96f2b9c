"""The step that every sort on threads begins with: dealing entries into buckets, in order."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.runtime.spans cimport Pass, Spans


cdef class Dealing(Spans):
    """Each item has some entries. Subclasses know their buckets, and what to store for them."""

    cdef void count(self, Py_ssize_t first, Py_ssize_t stop, int64_t* counts) noexcept nogil:
        """Add 1 to a bucket's count for each entry of these items."""

    cdef void deal(self, Py_ssize_t first, Py_ssize_t stop, int64_t* places) noexcept nogil:
        """Store each entry of these items at its bucket's place, and move that place on."""

    cdef int deal_out(self, Py_ssize_t n_buckets) except -1:
        """Deal the items that have been `cut`, and fill `bucket_starts`."""
        self.n_buckets = n_buckets
        self.places = <int64_t*>self.allocate(self.n_spans * n_buckets * sizeof(int64_t))
        self.bucket_starts = <int64_t*>self.allocate((n_buckets + 1) * sizeof(int64_t))
        self.each(<Pass>count_span)
        add_up(self.places, self.n_spans, n_buckets, self.bucket_starts)
        self.each(<Pass>deal_span)
        return 0


cdef Py_ssize_t count_span(Dealing job, Py_ssize_t first, Py_ssize_t stop,
                           Py_ssize_t _) noexcept nogil:
    cdef int64_t* counts = job.places + first // job.span_items * job.n_buckets
    memset(counts, 0, job.n_buckets * sizeof(int64_t))
    job.count(first, stop, counts)
    return 0


cdef void add_up(int64_t* places, Py_ssize_t n_spans, Py_ssize_t n_buckets,
                 int64_t* starts) noexcept:
    """Turn the spans' counts into places within buckets, and find where each bucket starts."""
    cdef int64_t* sizes = starts + 1
    cdef Py_ssize_t _, i
    memset(starts, 0, (n_buckets + 1) * sizeof(int64_t))
    for _ in range(n_spans):
        for i in range(n_buckets):
            places[i], sizes[i] = sizes[i], sizes[i] + places[i]
        places += n_buckets
    for i in range(n_buckets):
        sizes[i] += starts[i]


cdef Py_ssize_t deal_span(Dealing job, Py_ssize_t first, Py_ssize_t stop,
                          Py_ssize_t _) noexcept nogil:
    cdef int64_t* places = job.places + first // job.span_items * job.n_buckets
    cdef Py_ssize_t i
    for i in range(job.n_buckets):
        places[i] += job.bucket_starts[i]
    job.deal(first, stop, places)
    return 0
