"""Where radius searches put what they find.

The size of the output is unknown until the search ends, and must be checked before it is
allocated. So a first pass counts, and stashes the hits while they are few. If the stash
overflows, the search runs again and writes straight into the output.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.spans cimport Pass, Spans, lower_to
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, clamp, fetch_add, prefetch, tiles
from nnkit._core.runtime.tiles cimport SHORT_IDS, VECTOR_PAD
from nnkit._core.system.pages cimport malloc_huge

cnp.import_array()

UNANSWERED = LEFT_TO_SCAN
# 48 MB, which all threads draw on. More would spare more searches their second pass.
STASHED_WORDS = 12 << 20

cdef enum:
    # The stash has this much more room for each query.
    QUERY_WORDS = 32
    # It has this much less for each worker's own scratch memory, down to a half.
    WORKER_WORDS = 1 << 17
    # A worker's pages grow between these sizes, so that little of the stash is left unfilled.
    LEAST_PAGE_WORDS = 256
    MOST_PAGE_WORDS = 1 << 19
    # Hits in a sorting task, on average.
    TASK_HITS = 1 << 14
    # Hits that all the workers may hold while sorting, beyond a share of the output.
    SCRATCH_HITS = 1 << 19
    # Stashed runs are fetched this many queries ahead.
    RUNS_AHEAD = 12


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
        cdef Page* page
        cdef int worker
        for worker in range(self.n_workers):
            while self.pages[worker] != NULL:
                page, self.pages[worker] = self.pages[worker], self.pages[worker].earlier
                free(page)

    cdef int open(self, int n_workers) except -1:
        """Get ready for a search on this many threads."""
        if self.pages == NULL:
            self.room = <int64_t*>self.allocate(sizeof(int64_t))
            self.room[0] = STASHED_WORDS
            self.room[0] -= min(<int64_t>WORKER_WORDS * n_workers, self.room[0] // 2)
            self.room[0] += QUERY_WORDS * self.n_queries
            self.pages = <Page**>self.allocate(n_workers * sizeof(Page*))
            while self.n_workers < n_workers:
                self.pages[self.n_workers] = NULL
                self.n_workers += 1
        return 0

    cdef void add_count(self, int64_t query, Py_ssize_t n) noexcept nogil:
        """Count hits without naming them. A search may do so once `counting` is set."""
        fetch_add(self.tally + query, n)

    cdef void add(self, int worker, int64_t query, const double* distances, const int64_t* ids,
                  Py_ssize_t n) noexcept nogil:
        """Record some of a query's hits, in any order and from any thread."""
        cdef int32_t[2 + 3 * SHORT_IDS + VECTOR_PAD] run
        cdef Py_ssize_t i, at
        cdef int32_t* stashed
        if n == 0:
            return
        if not self.filling:
            fetch_add(self.tally + query, n)
            stashed = take_room(self, worker, n)
            if stashed != NULL and not write_run(self, query, distances, ids, n, stashed):
                self.counting = True
        elif n <= SHORT_IDS and write_run(self, query, distances, ids, n, run):
            self.place(run)
        else:
            at = claim(self, query, &n)
            for i in range(n):
                self.ids[((at + i) << self.pairs) + self.pairs] = ids[i]
            if not self.by_id:
                memcpy(self.distances + at, distances, n * sizeof(double))

    cdef void add_ascending(self, int worker, const int32_t* run) noexcept nogil:
        """Do as `add` does, for a run of ascending ids, in a search that never calls `add`.

        All the runs of one query must come from one thread.
        """
        cdef int32_t* stashed
        if run[1] == 0:
            return
        if self.filling:
            self.place(run)
            return
        if not self.runs_ascend:
            self.runs_ascend = True
        self.tally[run[0]] += run[1]
        stashed = take_room(self, worker, run[1])
        if stashed != NULL:
            memcpy(stashed, run, run_words(self, run[1]) * sizeof(int32_t))

    cdef void place(self, const int32_t* run) noexcept nogil:
        """Put a run in the output. A query's only run is sorted now, while it is in cache."""
        cdef Py_ssize_t i, query = run[0], n = run[1], at = self.offsets[query]
        cdef bint is_whole = (n == self.offsets[query + 1] - at
                              and (n <= SHORT_IDS or self.runs_ascend))
        if not is_whole:
            at = claim(self, query, &n)
        cdef int64_t* ids = self.ids + (at << self.pairs)
        if self.pairs:
            for i in range(n):
                ids[2 * i], ids[2 * i + 1] = query, run[2 + i]
        else:
            for i in range(n):
                ids[i] = run[2 + i]
        if is_whole and self.by_id and not self.runs_ascend:
            tiles.sort_ids(run + 2, n, ids + self.pairs, 1 + self.pairs)
        if not self.by_id:
            memcpy(self.distances + at, run + 2 + run[1], n * sizeof(double))
            if is_whole:
                sort_hits(self.distances + at, ids, n)
        self.is_sorted[query] = is_whole

    def sum_counts(self, Team team):
        """After the first pass, return the (n_queries + 1,) offsets of the output, and its size."""
        cdef Offsets job = Offsets.__new__(Offsets)
        offsets = zeros(self.n_queries + 1)
        self.hold_array(&self.offsets, offsets)
        self.only_runs = <const int32_t**>self.allocate(self.n_queries * (sizeof(int32_t*) + 1))
        self.is_sorted = <uint8_t*>(self.only_runs + self.n_queries)
        job.hits = self
        job.cut(self.n_queries, 4, team)
        job.each(<Pass>Offsets.count)
        job.each(<Pass>Offsets.write)
        self.longest = -job.minus_longest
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
        cdef SortRows rows
        self.counting, self.filling = False, True
        if overflowed:
            search(self)
        else:
            unstash(self, team)
        if self.has_pieces:
            if self.by_id:  # each worker then needs scratch memory for the longest row
                n_workers = min(n_workers, 2 + (self.offsets[self.n_queries] // 8 + SCRATCH_HITS)
                                // (self.longest + 1))
            rows = SortRows(self, n_workers)
            team.run(rows, ceil_div(self.n_queries, rows.task_rows), n_workers)


cdef inline object zeros(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_INT64, 0)


cdef inline Py_ssize_t run_words(Hits hits, Py_ssize_t n) noexcept nogil:
    return 2 + (n if hits.by_id else 3 * n)


cdef inline int32_t* take_room(Hits hits, int worker, Py_ssize_t n) noexcept nogil:
    """Return a place in the stash for a run of n hits, or NULL if it has overflowed."""
    cdef Page* page = hits.pages[worker]
    cdef Py_ssize_t size = run_words(hits, n)
    if hits.counting:
        return NULL
    if page == NULL or page.size + size > page.capacity:
        page = new_page(hits, page, size)
        if page == NULL:
            hits.counting = True
            return NULL
        hits.pages[worker] = page
    page.size += size
    return <int32_t*>(page + 1) + page.size - size


cdef Page* new_page(Hits hits, Page* earlier, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t n_before = 0 if earlier == NULL else earlier.n_before + earlier.capacity
    cdef Py_ssize_t capacity = max(size, clamp(n_before // 2, LEAST_PAGE_WORDS, MOST_PAGE_WORDS))
    cdef Page* page = NULL
    if fetch_add(hits.room, -capacity) >= capacity:
        # Faulting in small pages would take a tenth of a large search.
        page = <Page*>malloc_huge(sizeof(Page) + (capacity + VECTOR_PAD) * sizeof(int32_t))
    if page != NULL:
        page[0] = Page(earlier, 0, capacity, n_before)
    return page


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


@cython.final
cdef class Offsets(Spans):
    """Adds up the counts, and clears what the second pass will use."""

    cdef Hits hits
    cdef int64_t minus_longest

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, total = 0, longest = 0
        for i in range(first, stop):
            total, longest = total + self.hits.tally[i], max(longest, self.hits.tally[i])
        lower_to(&self.minus_longest, -longest)
        return total

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            at += self.hits.tally[i]
            self.hits.offsets[i + 1], self.hits.tally[i] = at, 0
            self.hits.only_runs[i], self.hits.is_sorted[i] = NULL, False
        return 0


@cython.final
cdef class Unstash(Spans):
    """Places whole runs by query: it costs less to read out of order than to write so."""

    cdef Hits hits
    cdef const Page** pages
    cdef bint is_small  # whether all the output stays in cache, so that any order will do

    cdef Py_ssize_t find(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Note where each query's only run is in some pages, and place the other runs."""
        cdef const int64_t* offsets = self.hits.offsets
        cdef const int32_t* run
        cdef const int32_t* end
        cdef Py_ssize_t i
        for i in range(first, stop):
            run = <const int32_t*>(self.pages[i] + 1)
            end = run + self.pages[i].size
            while run < end:
                prefetch(run + 512)
                prefetch(run + 528)
                if not self.is_small and run[1] == offsets[run[0] + 1] - offsets[run[0]]:
                    self.hits.only_runs[run[0]] = run
                else:
                    self.hits.place(run)
                run += run_words(self.hits, run[1])
        return 0

    cdef Py_ssize_t place(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef const int32_t** runs = self.hits.only_runs
        cdef const int64_t* offsets = self.hits.offsets
        cdef Py_ssize_t row, ahead, line
        for row in range(first, stop):
            ahead = min(row + RUNS_AHEAD, stop - 1)
            if runs[ahead] != NULL:
                for line in range(min(2 + (run_words(self.hits, offsets[ahead + 1] - offsets[ahead])
                                           >> 4), 16)):
                    prefetch(runs[ahead] + 16 * line)
            if runs[row] != NULL:
                self.hits.place(runs[row])
        return 0


cdef Py_ssize_t list_pages(Hits hits, const Page** pages) noexcept:
    """Count the stash's pages, and list them unless `pages` is NULL."""
    cdef Py_ssize_t worker, n = 0
    cdef const Page* page
    for worker in range(hits.n_workers):
        page = hits.pages[worker]
        while page != NULL:
            if pages != NULL:
                pages[n] = page
            page, n = page.earlier, n + 1
    return n


cdef int unstash(Hits hits, Team team) except -1:
    cdef Py_ssize_t total = hits.offsets[hits.n_queries], n_pages = list_pages(hits, NULL)
    if total == 0:
        return 0
    cdef Unstash job = Unstash.__new__(Unstash)
    job.hits, job.is_small = hits, total <= TASK_HITS
    job.pages = <const Page**>job.allocate(n_pages * sizeof(Page*))
    list_pages(hits, job.pages)
    job.cut(n_pages, 4.0 * total / n_pages, team)
    job.each(<Pass>Unstash.find)
    if not job.is_small:
        job.cut(hits.n_queries, 10.0 * total / hits.n_queries, team)
        job.each(<Pass>Unstash.place)
    return 0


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
