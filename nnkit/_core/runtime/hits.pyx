"""Where radius searches put what they find.

The size of the output is unknown until the search ends, and must be checked before it is
allocated. So a first pass counts, and stashes the hits while they are few. If the stash
overflows, the search runs again and writes straight into the output.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport free, realloc

from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, fetch_add

cnp.import_array()

UNANSWERED = LEFT_TO_SCAN

cdef enum:
    # 48 MB, over all threads. More would spare more searches their second pass.
    STASHED_HITS = 1 << 21
    # Hits in a sorting task, on average.
    TASK_HITS = 1 << 14


cdef class Hits(Arena):
    """The hits of `n_queries` queries, which the (n_queries,) `counts` tallies.

    With `count_only`, nothing is stored. With `pairs`, the queries are the indexed points, and
    searches pass on only the hits whose id is above the query's.
    """

    def __init__(self, Py_ssize_t n_queries, *, bint count_only=False, bint pairs=False):
        self.counts = np.zeros(n_queries, dtype=np.int64)
        self.hold_array(&self.tally, self.counts)
        self.counting = count_only
        self.pairs = pairs

    def __dealloc__(self):
        cdef int worker
        for worker in range(self.n_stashes):
            free(self.stashes[worker].hits)

    cdef int open(self, int n_workers) except -1:
        """Get ready for a search on this many threads."""
        if self.stashes == NULL:
            self.stashes = <Stash**>self.allocate(n_workers * sizeof(Stash*))
            while self.n_stashes < n_workers:
                self.stashes[self.n_stashes] = <Stash*>self.allocate(sizeof(Stash))
                self.stashes[self.n_stashes][0] = Stash(NULL, 0, 0)
                self.n_stashes += 1
        return 0

    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil:
        """Count hits without naming them. A search may do so once `counting` is set."""
        fetch_add(self.tally + query, n)

    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil:
        """Record some of a query's hits, in any order and from any thread."""
        cdef Py_ssize_t i, at = fetch_add(self.tally + query, n)
        cdef Stash* stash
        if self.filling:
            at += self.offsets[query]
            # The caller's queries are not copied, so they may change between the passes. Any hits
            # beyond the first count are dropped, so as not to overrun the output.
            for i in range(min(n, self.offsets[query + 1] - at)):
                if self.pairs:
                    self.ids[2 * (at + i) + 1] = ids[i]
                else:
                    self.distances[at + i], self.ids[at + i] = distances[i], ids[i]
        elif not self.counting:
            stash = self.stashes[worker]
            if not reserve(stash, stash.size + n, STASHED_HITS // self.n_stashes):
                self.counting = True
                return
            for i in range(n):
                stash.hits[stash.size + i] = Hit(query, ids[i], distances[i])
            stash.size += n

    def gather(self, search, offsets, distances, ids, Team team):
        """Fill the outputs in sorted order, calling `search(self)` if the stash overflowed.

        `offsets` is (n_queries + 1,), and `distances` and `ids` are (offsets[-1],). For pairs,
        `ids` is the flattened (n_pairs, 2) output and `distances` is unused.
        """
        self.offsets, self.distances, self.ids = offsets, distances, ids
        cdef Py_ssize_t total = self.offsets[len(self.counts)]
        cdef Py_ssize_t longest = self.counts.max(initial=0)
        cdef bint overflowed = self.counting
        self.counts[:] = 0
        self.counting, self.filling = False, True
        if overflowed:
            search(self)
        else:
            team.run(Unstash(self), self.n_stashes, team.workers(5.0 * total))

        cdef int n_workers = team.workers(20.0 * total)
        cdef SortRows rows = SortRows(self, n_workers, longest)
        team.run(rows, ceil_div(len(self.counts), rows.task_rows), n_workers)


cdef bint reserve(Stash* stash, Py_ssize_t size, Py_ssize_t most) noexcept nogil:
    if size <= stash.capacity:
        return True
    cdef Py_ssize_t capacity = min(2 * size + 64, most)
    cdef Hit* hits = <Hit*>realloc(stash.hits, capacity * sizeof(Hit)) if size <= most else NULL
    if hits != NULL:
        stash.hits, stash.capacity = hits, capacity
    return hits != NULL


cdef class Unstash(Job):
    cdef Hits hits

    def __init__(self, Hits hits):
        self.hits = hits

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Stash* stash = self.hits.stashes[task]
        cdef Py_ssize_t i
        for i in range(stash.size):
            self.hits.add(worker, stash.hits[i].query, &stash.hits[i].distance,
                          &stash.hits[i].id, 1)
        return False


cdef class SortRows(Job):
    cdef Hits hits
    cdef Py_ssize_t n_rows, task_rows, longest
    cdef double* zeros
    cdef int64_t* partners

    def __init__(self, Hits hits, int n_workers, Py_ssize_t longest):
        self.hits, self.longest = hits, longest
        self.n_rows = len(hits.counts)
        self.task_rows = ceil_div(TASK_HITS, hits.offsets[self.n_rows] // (self.n_rows + 1) + 1)
        if hits.pairs:
            self.zeros = <double*>self.allocate(n_workers * longest * sizeof(double))
            self.partners = <int64_t*>self.allocate(n_workers * longest * sizeof(int64_t))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        # A row may be far longer than the average, so a step takes only what it can afford.
        cdef Py_ssize_t step_rows = ceil_div(16 * TASK_HITS, self.longest + 1)
        cdef Py_ssize_t first = task * self.task_rows + step * step_rows
        cdef Py_ssize_t stop = min((task + 1) * self.task_rows, self.n_rows)
        cdef Py_ssize_t row, at, n
        for row in range(first, min(first + step_rows, stop)):
            at = self.hits.offsets[row]
            n = self.hits.offsets[row + 1] - at
            if self.hits.pairs and n > 0:
                self.sort_pairs(worker, row, &self.hits.ids[2 * at], n)
            elif n > 1:
                sort_hits(&self.hits.distances[at], &self.hits.ids[at], n)
        return first + step_rows < stop

    cdef void sort_pairs(self, int worker, int64_t row, int64_t* pairs,
                         Py_ssize_t n) noexcept nogil:
        cdef double* zeros = self.zeros + worker * self.longest
        cdef int64_t* partners = self.partners + worker * self.longest
        cdef Py_ssize_t i
        for i in range(n):
            zeros[i], partners[i] = 0, pairs[2 * i + 1]
        sort_hits(zeros, partners, n)
        for i in range(n):
            pairs[2 * i], pairs[2 * i + 1] = row, partners[i]
