"""Plain loops over arrays, on threads."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, fetch_add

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
        for span in range(self.n_workers):
            cursor(self, span)[0] = span * self.n_spans // self.n_workers
        self.team.run(self, self.n_spans, self.n_workers)
        for span in range(self.n_spans):
            self.counts[span], total = total, total + self.counts[span]
        return total

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        # Each task takes some span: from its worker's own run, whose items the last pass left in
        # its cache, or else from another's.
        cdef Py_ssize_t span = fetch_add(cursor(self, worker), 1)
        while span >= (worker + 1) * self.n_spans // self.n_workers:
            worker = (worker + 1) % self.n_workers
            span = fetch_add(cursor(self, worker), 1)
        cdef Py_ssize_t first = span * self.span_items
        self.counts[span] = self.current(self, first, min(first + self.span_items, self.n_items),
                                         self.counts[span])
        return False


cdef inline int64_t* cursor(Spans job, Py_ssize_t worker) noexcept nogil:
    """Return the next span of a worker's run. Each is kept on its own line, after the counts."""
    return <int64_t*>(job.counts + job.n_spans + LINE * (worker + 1))
