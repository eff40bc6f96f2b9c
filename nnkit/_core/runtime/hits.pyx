"""Where radius searches put what they find.

The size of the output is unknown until the search ends, and must be checked before it is
allocated. So a first pass counts, and stashes the hits while they are few. If the stash
overflows, the search runs again and writes straight into the output.
"""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, fetch_add, prefetch, tiles
from nnkit._core.runtime.tiles cimport SHORT_IDS, VECTOR_PAD

cnp.import_array()

UNANSWERED = LEFT_TO_SCAN
# 48 MB, over all threads. More would spare more searches their second pass.
STASHED_WORDS = 12 << 20

cdef enum:
    # The stash has this much more room for each query.
    QUERY_WORDS = 32
    # Hits in a sorting task, on average.
    TASK_HITS = 1 << 14
    # Stashed runs whose places in the output are fetched together.
    RUNS_AHEAD = 16


cdef class Hits(Arena):
    """The hits of `n_queries` queries, which the (n_queries,) `counts` tallies.

    With `count_only`, nothing is stored. With `by_id`, only ids are, in ascending order, and a
    search need not work out distances. That holds for `pairs` too, where the queries are the
    indexed points, and searches pass on only the hits whose id is above the query's.
    """

    def __init__(self, Py_ssize_t n_queries, *, bint count_only=False, bint by_id=False,
                 bint pairs=False):
        self.n_queries, self.counts = n_queries, zeros(n_queries)
        self.hold_array(&self.tally, self.counts)
        self.counting, self.by_id, self.pairs = count_only, by_id or pairs, pairs

    def __dealloc__(self):
        cdef int worker
        for worker in range(self.n_stashes):
            free(self.stashes[worker].words)

    cdef int open(self, int n_workers) except -1:
        """Get ready for a search on this many threads."""
        cdef Py_ssize_t most = <Py_ssize_t>STASHED_WORDS + QUERY_WORDS * self.n_queries
        if self.stashes == NULL:
            self.stashes = <Stash**>self.allocate(n_workers * sizeof(Stash*))
            while self.n_stashes < n_workers:
                self.stashes[self.n_stashes] = <Stash*>self.allocate(sizeof(Stash))
                self.stashes[self.n_stashes][0] = Stash(NULL, 0, 0, most // n_workers, 0)
                self.n_stashes += 1
        return 0

    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil:
        """Count hits without naming them. A search may do so once `counting` is set."""
        fetch_add(self.tally + query, n)

    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil:
        """Record some of a query's hits, in any order and from any thread."""
        cdef int32_t[2 + 3 * SHORT_IDS + VECTOR_PAD] run
        cdef Py_ssize_t i, at, size = run_words(self, n)
        cdef Stash* stash
        if n == 0:
            return
        if not self.filling:
            fetch_add(self.tally + query, n)
            if not self.counting:
                stash = self.stashes[worker]
                if (reserve(stash, stash.size + size + VECTOR_PAD)
                        and write_run(self, query, distances, ids, n, stash.words + stash.size)):
                    stash.size += size
                else:
                    self.counting = True
        elif n <= SHORT_IDS and write_run(self, query, distances, ids, n, run):
            self.place(run)
        else:
            at = claim(self, query, &n)
            for i in range(n):
                self.ids[((at + i) << self.pairs) + self.pairs] = ids[i]
            if not self.by_id:
                memcpy(self.distances + at, distances, n * sizeof(double))

    cdef void place(self, const int32_t* run) noexcept nogil:
        """Put a run in the output. A query's only run is sorted now, while it is in cache."""
        cdef Py_ssize_t i, query = run[0], n = run[1], at = self.offsets[query]
        cdef bint is_whole = n <= SHORT_IDS and n == self.offsets[query + 1] - at
        if not is_whole:
            at = claim(self, query, &n)
        cdef int64_t* ids = self.ids + (at << self.pairs)
        if is_whole and self.by_id:
            tiles.sort_ids(run + 2, n, ids + self.pairs, 1 + self.pairs)
        else:
            for i in range(n):
                ids[(i << self.pairs) + self.pairs] = run[2 + i]
        for i in range(n if self.pairs else 0):
            ids[2 * i] = query
        if not self.by_id:
            memcpy(self.distances + at, run + 2 + run[1], n * sizeof(double))
            if is_whole:
                sort_hits(self.distances + at, ids, n)
        self.is_sorted[query] = is_whole

    def sum_counts(self):
        """After the first pass, return the (n_queries + 1,) offsets of the output, and its size."""
        cdef Py_ssize_t i
        offsets = zeros(self.n_queries + 1)
        self.hold_array(&self.offsets, offsets)
        for i in range(self.n_queries):
            self.offsets[i + 1] = self.offsets[i] + self.tally[i]
            self.longest = max(self.longest, self.tally[i])
        return offsets, self.offsets[self.n_queries]

    def gather(self, search, cnp.ndarray distances, cnp.ndarray ids, Team team):
        """Fill the outputs in sorted order, calling `search(self)` if the stash overflowed.

        Both have the size from `sum_counts`, and `distances` is None if hits go by id. For pairs,
        `ids` has two columns.
        """
        self.hold_array(&self.distances, distances)
        self.hold_array(&self.ids, ids)
        cdef int n_workers = team.workers(10.0 * self.offsets[self.n_queries])
        cdef bint overflowed = self.counting
        cdef Unstash unstash
        cdef SortRows rows
        self.is_sorted = <uint8_t*>self.allocate(self.n_queries)
        memset(self.is_sorted, 0, self.n_queries)
        memset(self.tally, 0, self.n_queries * sizeof(int64_t))
        self.counting, self.filling = False, True
        if overflowed:
            search(self)
        else:
            unstash = Unstash.__new__(Unstash)
            unstash.hits = self
            team.run(unstash, self.n_stashes, n_workers)
        if self.has_pieces:
            rows = SortRows(self, n_workers)
            team.run(rows, ceil_div(self.n_queries, rows.task_rows), n_workers)


cdef inline object zeros(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_INT64, 0)


cdef inline Py_ssize_t run_words(Hits hits, Py_ssize_t n) noexcept nogil:
    return 2 + (n if hits.by_id else 3 * n)


cdef inline bint write_run(Hits hits, int64_t query, const double* distances, const int64_t* ids,
                           Py_ssize_t n, int32_t* run) noexcept nogil:
    """Return whether its numbers fit in words."""
    cdef int64_t bits = query | n
    cdef Py_ssize_t i
    run[0], run[1] = query, n
    for i in range(n):
        run[2 + i] = ids[i]
        bits |= ids[i]
    if not hits.by_id:
        memcpy(run + 2 + n, distances, n * sizeof(double))
    return bits <= INT32_MAX


cdef inline Py_ssize_t claim(Hits hits, int64_t query, Py_ssize_t* n) noexcept nogil:
    """Return where n of a query's hits go in the output, to be sorted later.

    The caller's queries are not copied, so they may change between the passes. Any hits beyond the
    first count are dropped from n, so as not to overrun the output.
    """
    cdef Py_ssize_t at = hits.offsets[query] + fetch_add(hits.tally + query, n[0])
    n[0] = max(min(n[0], hits.offsets[query + 1] - at), 0)
    if not hits.has_pieces:  # writing it each time would pass its cache line between threads
        hits.has_pieces = True
    return at


cdef bint reserve(Stash* stash, Py_ssize_t size) noexcept nogil:
    if size <= stash.capacity:
        return True
    cdef Py_ssize_t most = stash.most, capacity = min(2 * size + 64, most)
    cdef void* words = realloc(stash.words, capacity * sizeof(int32_t)) if size <= most else NULL
    if words != NULL:
        stash.words, stash.capacity = <int32_t*>words, capacity
    return words != NULL


cdef class Unstash(Job):
    """A task is a stash. Its runs go all over the output, so their places are fetched ahead."""

    cdef Hits hits

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Stash* stash = self.hits.stashes[task]
        cdef Py_ssize_t i, n, stop = min(stash.n_read + 16 * TASK_HITS, stash.size)
        cdef (const int32_t*)[RUNS_AHEAD] runs
        while stash.n_read < stop:
            n = 0
            while n < RUNS_AHEAD and stash.n_read < stop:
                runs[n] = stash.words + stash.n_read
                prefetch(self.hits.offsets + runs[n][0])
                stash.n_read += run_words(self.hits, runs[n][1])
                n += 1
            for i in range(n):
                self.fetch(runs[i])
            for i in range(n):
                self.hits.place(runs[i])
        return stash.n_read < stash.size

    cdef inline void fetch(self, const int32_t* run) noexcept nogil:
        cdef Py_ssize_t line, at = self.hits.offsets[run[0]]
        for line in range(1 + (min(run[1], SHORT_IDS) << self.hits.pairs >> 3)):
            prefetch(self.hits.ids + (at << self.hits.pairs) + 8 * line)
            if not self.hits.by_id:
                prefetch(self.hits.distances + at + 8 * line)


cdef class SortRows(Job):
    """Sorts the hits of the queries that had several runs, or a long one."""

    cdef Hits hits
    cdef Py_ssize_t task_rows
    cdef double* keys
    cdef int64_t* ids

    def __init__(self, Hits hits, int n_workers):
        self.hits = hits
        self.task_rows = ceil_div(TASK_HITS, hits.offsets[hits.n_queries] // hits.n_queries + 1)
        if hits.by_id:
            self.keys = <double*>self.allocate(n_workers * hits.longest * sizeof(double))
            self.ids = <int64_t*>self.allocate(n_workers * hits.longest * sizeof(int64_t))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        # A row may be far longer than the average, so a step takes only what it can afford.
        cdef Py_ssize_t step_rows = ceil_div(16 * TASK_HITS, self.hits.longest + 1)
        cdef Py_ssize_t first = task * self.task_rows + step * step_rows
        cdef Py_ssize_t stop = min((task + 1) * self.task_rows, self.hits.n_queries)
        cdef Py_ssize_t row, at, n
        for row in range(first, min(first + step_rows, stop)):
            at = self.hits.offsets[row]
            n = 0 if self.hits.is_sorted[row] else self.hits.offsets[row + 1] - at
            if self.hits.by_id:
                self.sort_ids(worker, row, self.hits.ids + (at << self.hits.pairs), n)
            else:
                sort_hits(self.hits.distances + at, self.hits.ids + at, n)
        return first + step_rows < stop

    cdef void sort_ids(self, int worker, int64_t row, int64_t* out, Py_ssize_t n) noexcept nogil:
        cdef double* keys = self.keys + worker * self.hits.longest
        cdef int64_t* ids = self.ids + worker * self.hits.longest
        cdef Py_ssize_t i, pairs = self.hits.pairs
        for i in range(n):
            keys[i] = ids[i] = out[(i << pairs) + pairs]
        sort_hits(keys, ids, n)
        for i in range(n):
            out[i << pairs] = row  # which stays only in a pair
            out[(i << pairs) + pairs] = ids[i]
