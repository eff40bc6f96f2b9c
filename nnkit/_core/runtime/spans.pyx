"""Plain loops over arrays, on threads."""

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memset

from nnkit._core.runtime.shares cimport Share, divide, take_item
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up

cdef enum:
    # The least work that repays handing out a span, and the most that may delay Ctrl-C.
    LEAST_NANOSECONDS = 4_000
    MOST_NANOSECONDS = 4_000_000
    # Enough for 64 threads to finish together.
    USUAL_SPANS = 256
    # Counters that fill a cache line.
    LINE = 8


cdef class Spans(Job):
    """Passes over a range of items, which is cut into spans by its size alone.

    Each pass is a method. Its `before` is the sum of what the earlier spans returned from the last
    pass. So a pass that counts, and then one that writes from `before` on, make a compaction.
    """

    cdef int cut(self, Py_ssize_t n_items, double nanoseconds, Team team) except -1:
        """Get ready for passes that take about this long for each item, all together."""
        cdef double total = n_items * nanoseconds
        cdef Py_ssize_t wanted = clamp(<Py_ssize_t>(total / LEAST_NANOSECONDS), 1,
                                       USUAL_SPANS + <Py_ssize_t>(total / MOST_NANOSECONDS))
        self.n_items, self.span_items = n_items, max(ceil_div(n_items, wanted), 1)
        self.n_spans = ceil_div(n_items, self.span_items)
        self.team, self.n_workers = team, team.workers(total)
        self.n_workers = clamp(self.n_spans, 1, self.n_workers)
        if self.capacity < self.n_spans + LINE * (self.n_workers + 1):
            self.capacity = self.n_spans + LINE * (self.n_workers + 1) + USUAL_SPANS
            self.counts = <Py_ssize_t*>self.allocate(self.capacity * sizeof(Py_ssize_t))
        memset(self.counts, 0, self.n_spans * sizeof(Py_ssize_t))
        return 0

    cdef Py_ssize_t each(self, Pass method) except -1:
        """Make a pass, and return the sum of what its spans returned."""
        cdef Py_ssize_t span, total = 0
        if self.n_spans == 1:  # no run is needed
            if self.n_items > 1:  # which take microseconds, too few to repay releasing the GIL
                total = method(self, 0, self.n_items, 0)
            else:
                with nogil:
                    total = method(self, 0, 1, 0)
            PyErr_CheckSignals()
            return total
        self.current = method
        divide(shares_of(self), self.n_workers, self.n_spans)
        self.team.run(self, self.n_spans, self.n_workers)
        for span in range(self.n_spans):
            self.counts[span], total = total, total + self.counts[span]
        return total

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t span = take_item(shares_of(self), self.n_workers, worker)
        cdef Py_ssize_t first = span * self.span_items
        self.counts[span] = self.current(self, first, min(first + self.span_items, self.n_items),
                                         self.counts[span])
        return False


cdef inline Share* shares_of(Spans job) noexcept nogil:
    """Return the workers' shares of the spans, which are kept after the counts."""
    return <Share*>(job.counts + round_up(job.n_spans, LINE))
