"""Approximate search in an inverted file (Sivic and Zisserman 2003), on 4-bit codes.

A query estimates its squared distance to every centre. A cell's gap is its excess over the least.
The query then probes in rounds: its nearest cell, and those within a gap that follows from its own
k-th distance so far. So it works harder where neighbours are far: on a strange query, under a
filter, or in a region that has been emptied. The rows whose estimates could be among the k least
are evaluated exactly.

In each round a block of queries is turned into lists of visitors, so that each cell is read once.
A query meets its cells in the same order whatever its block, and so gets the same answer.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from nnkit._core.brute.scan cimport ScanPoints
from nnkit._core.ivf.cells cimport Cells, Mixer, panel_at
from nnkit._core.metric.stored cimport prefetch_stored, stored_distances, stored_scratch_bytes
from nnkit._core.runtime.hits cimport LEFT_TO_SCAN
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport (
    Job, Team, ceil_div, fetch_add, is_set, lowest_bit, prefetch, round_up, tiles,
)
from nnkit._core.runtime.tiles cimport (
    MAX_VISITORS, MIX_ALIGNMENT, PANEL_SLOTS, VECTOR_PAD, Matrix, PanelHead, Visitor,
)

cnp.import_array()

cdef enum:
    # What a block of queries may hold, for each thread and in all. Larger blocks share more cells.
    BLOCK_BYTES = 32 << 20
    TEAM_BYTES = 256 << 20
    # Visits that are listed at once, for each query of a block.
    ROUND_VISITS = 48
    # Panels that are scanned between looks at the hits, at most.
    PANEL_RUN = 16
    # Coordinates that a step compares, about 5 ms of them.
    STEP_VALUES = 1 << 29
    SEEN_BITS = 12

# The coding error of a slot, as a share of its residual's length.
cdef double SLOT_ERROR = 0.11
# Beyond this square, a query's coordinate has lost digits that its neighbours need.
cdef double FAR_SQUARE = 1e6
# A query that would read this share of the slots is left to the scan.
cdef double MOST_SLOTS = 0.4


cdef enum Phase:
    RANKING
    PLANNING
    VISITING
    FINISHING


cdef struct Seeker:
    # One query's progress. Squares are in the mixer's units.
    double* estimates
    int64_t* rows
    float bound  # no greater estimate matters
    float kth  # the k-th least estimate
    float home  # the square to the nearest centre that it has visited
    float reached  # every cell up to this gap has been listed; infinity once no more are wanted
    int n, n_pruned, prune_at
    bint is_lost
    Py_ssize_t n_slots


cdef struct Worker:
    Seeker* seekers
    float* mixed
    uint32_t* gaps
    float* estimates  # a row for each visitor
    int32_t* cells  # of each visit, in the order of listing
    int32_t* askers
    int32_t* visitors  # the askers, sorted by cell
    int32_t* ends  # of each cell's visitors
    double* scratch  # as long as a list
    void* decoded
    Visitor[MAX_VISITORS] tile
    uint16_t[1 << SEEN_BITS] seen
    uint16_t* hits
    Phase phase
    Py_ssize_t first, n, next, cell


@cython.final
cdef class CellSearch(Job):
    """One search of `cells`, whose centres are the slots of `groups`, in order.

    `reach` scales the gaps that are probed. A row is evaluated if its estimate is within this many
    `deviations` of the k-th. A task is a block of queries.
    """

    cdef Mixer mixer
    cdef Cells groups, cells
    cdef ScanPoints table
    cdef Matrix queries
    cdef const uint64_t* allowed
    cdef const int64_t* skipped
    cdef double* distances
    cdef int64_t* rows
    cdef Worker** workers
    cdef char* workers_memory
    cdef double reach, deviations, max_distance, spread
    cdef Py_ssize_t k, n_skipped, n_rows, width, n_gaps, row_step, block, capacity, n_visits
    cdef Py_ssize_t most_slots
    cdef readonly int64_t n_slots, n_unanswered

    def __init__(self, Mixer mixer, Cells groups, Cells cells, double reach, double deviations):
        self.mixer, self.groups, self.cells, self.width = mixer, groups, cells, mixer.width
        self.reach, self.deviations = reach, deviations
        # By the Cauchy-Schwarz inequality, no product of codes then passes 16 bits.
        self.spread = min(32767 / (3.5 * self.width) - 0.5, 20.0)
        self.n_gaps = round_up(cells.n, MIX_ALIGNMENT)
        self.row_step = max(self.n_gaps + PANEL_SLOTS, PANEL_RUN * PANEL_SLOTS)
        self.most_slots = <Py_ssize_t>(MOST_SLOTS * PANEL_SLOTS * cells.firsts[cells.n])

    def run(self, ScanPoints table, cnp.ndarray allowed, cnp.ndarray queries, cnp.ndarray skipped,
            double max_distance, cnp.ndarray distances, cnp.ndarray rows, Team team, bint verbose):
        """Fill the (m, k) outputs for m > 0 embedded queries. Return how many are UNANSWERED.

        `allowed` has a bit for each row. Query i leaves out the rows in `skipped[i]`, if given.
        """
        self.table, self.n_rows, self.max_distance = table, table.rows.points.n, max_distance
        self.k = cnp.PyArray_DIM(rows, cnp.PyArray_NDIM(rows) - 1)
        self.n_skipped = 0 if skipped is None else cnp.PyArray_DIM(skipped, 1)
        self.hold_matrix(&self.queries, queries)
        self.hold_array(&self.allowed, allowed)
        self.hold_array(&self.skipped, skipped)
        self.hold_array(&self.distances, distances)
        self.hold_array(&self.rows, rows)
        self.capacity, self.label = 3 * self.k + 128, "search" if verbose else None

        cdef Py_ssize_t m = self.queries.n
        cdef int worker, n_workers = team.workers(2e4 * m)
        cdef Py_ssize_t room = min(BLOCK_BYTES, TEAM_BYTES // n_workers) // self.query_bytes()
        self.block = ceil_div(m, round_up(ceil_div(m, room + 1), n_workers))
        self.n_visits = ROUND_VISITS * self.block + self.n_gaps
        self.workers = <Worker**>self.allocate(n_workers * sizeof(Worker*))
        cdef Py_ssize_t n_bytes = round_up(self.block * self.query_bytes(), 64)
        cdef char* memory
        if m > MAX_VISITORS:  # NumPy asks for huge pages, which spare most of the page faults
            self.hold_array(&self.workers_memory, np.empty(n_workers * n_bytes + 64, np.uint8))
            memory = <char*>round_up(<Py_ssize_t>self.workers_memory, 64)
        else:
            memory = <char*>self.allocate(n_workers * n_bytes)
        for worker in range(n_workers):
            self.workers[worker] = self.new_worker(memory + worker * n_bytes)
        team.run(self, ceil_div(m, self.block), n_workers)
        return self.n_unanswered

    cdef inline Py_ssize_t query_bytes(self) noexcept nogil:
        return 4 * self.width + 2 * self.n_gaps + 16 * (self.capacity + VECTOR_PAD)

    cdef Worker* new_worker(self, char* memory) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Py_ssize_t i, padded = self.capacity + VECTOR_PAD
        worker.mixed, worker.gaps = <float*>memory, <uint32_t*>memory + self.block * self.width
        cdef double* lists = <double*>(worker.gaps + self.block * self.n_gaps // 2)
        worker.seekers = <Seeker*>self.allocate(self.block * sizeof(Seeker))
        for i in range(self.block):
            worker.seekers[i].estimates = lists + 2 * i * padded
            worker.seekers[i].rows = <int64_t*>lists + (2 * i + 1) * padded
        worker.estimates = <float*>self.allocate(4 * max(MAX_VISITORS * self.row_step, self.width))
        worker.scratch = <double*>self.allocate(padded * sizeof(double))
        worker.hits = <uint16_t*>self.allocate(2 * MAX_VISITORS * self.row_step // PANEL_SLOTS)
        worker.cells = <int32_t*>self.allocate(4 * (3 * self.n_visits + self.cells.n + 1))
        worker.askers = worker.cells + self.n_visits
        worker.visitors = worker.askers + self.n_visits
        worker.ends = worker.visitors + self.n_visits
        worker.decoded = self.allocate(stored_scratch_bytes(self.table.rows))
        cdef uint32_t* codes = <uint32_t*>self.allocate(MAX_VISITORS * self.width)
        for i in range(MAX_VISITORS):
            worker.tile[i].codes, worker.tile[i].bound = codes + i * self.width // 4, 0
        memset(worker.seen, 0, sizeof(worker.seen))
        return worker

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t n, work = 0
        if step == 0:
            worker.first, worker.phase, worker.next = task * self.block, RANKING, 0
            worker.n = min(self.block, self.queries.n - worker.first)
        while work < STEP_VALUES:
            if worker.phase == RANKING:
                n = min(tiles.n_visitors, worker.n - worker.next)
                self.rank_cells(worker, worker.next, n)
                worker.next, work = worker.next + n, work + n * self.n_gaps * self.width
                if worker.next == worker.n:
                    worker.phase = PLANNING
            elif worker.phase == PLANNING:
                worker.phase = VISITING if self.plan_round(worker) else FINISHING
                worker.next, worker.cell, work = 0, 0, work + 32 * worker.n * self.n_gaps
            elif worker.phase == VISITING:
                work += self.visit(worker)
                if worker.next == worker.ends[self.cells.n - 1]:
                    worker.phase = PLANNING
            else:
                work += self.finish(worker, worker.next)
                worker.next += 1
                if worker.next == worker.n:
                    return False
        return True

    cdef void rank_cells(self, Worker* worker, Py_ssize_t first, int n) noexcept nogil:
        """Start n queries, and estimate their gaps."""
        cdef Py_ssize_t r, group, cell = 0, width = self.width
        cdef const int32_t* listed
        cdef Seeker* seeker
        cdef float* estimates
        for r in range(n):
            self.mixer.write(&self.queries, worker.first + first + r, True,
                             worker.mixed + (first + r) * width, worker.estimates)
        for group in range(self.groups.n):
            for r in range(n):
                tiles.code_visitor(worker.mixed + (first + r) * width,
                                   self.groups.middles + group * width, width, self.spread,
                                   worker.tile + r)
            listed = self.groups.listed + self.groups.firsts[group]
            tiles.scan_panels(worker.tile, n, width, self.groups.bytes, listed,
                              ceil_div(self.groups.counts[group], PANEL_SLOTS),
                              worker.estimates + cell, self.row_step, worker.hits,
                              <char*>panel_at(self.groups, listed[0] + 1))
            cell += self.groups.counts[group]
        for r in range(n):
            seeker, estimates = worker.seekers + first + r, worker.estimates + r * self.row_step
            for cell in range(self.cells.n, self.n_gaps):
                estimates[cell] = INFINITY
            tiles.pack_gaps(estimates, self.n_gaps, worker.gaps + (first + r) * self.n_gaps // 2)
            seeker.bound = seeker.kth = seeker.home = INFINITY
            seeker.n = seeker.n_pruned = seeker.n_slots = 0
            seeker.prune_at, seeker.reached, seeker.is_lost = self.k + 22, -1, False
            if not tiles.largest_magnitude(worker.mixed + (first + r) * width, width,
                                           True) ** 2 < FAR_SQUARE:
                give_up(seeker)

    cdef float next_gap(self, Seeker* seeker) noexcept nogil:
        """Return the gap to probe up to in this round.

        A neighbour at the distance r lies across the bisector of two centres only if their gap is
        within some multiple of r times their distance, for which the way home stands. Neighbours
        that are farther than home are spread over more cells than that predicts.
        """
        if seeker.reached < 0:
            return 0
        if seeker.kth == INFINITY:
            return max(2 * seeker.reached, 0.05 * seeker.home, 1e-6 * self.width)
        cdef double square = self.kth_square(seeker), home = max(seeker.home, 0.25 * square)
        cdef double limit = self.reach * sqrt(square / home) * max(square, home) if square else 0
        # The k-th estimate is still loose after one cell, so half the way comes first.
        return limit if seeker.reached >= 0.45 * limit else 0.5 * limit

    cdef inline double kth_square(self, const Seeker* seeker) noexcept nogil:
        # Estimates for inner products are offset, and may be far below the distance.
        return max(seeker.kth, seeker.home if self.mixer.length > 0 else 0)

    cdef bint plan_round(self, Worker* worker) noexcept nogil:
        """List each cell's next visitors, and return whether there are any."""
        cdef Py_ssize_t i, v, n, n_slots, total = 0
        cdef Seeker* seeker
        cdef float gap
        for i in range(worker.n):
            seeker = worker.seekers + i
            while seeker.reached < INFINITY and total + self.n_gaps <= self.n_visits:
                self.prune(worker, seeker)
                gap = self.next_gap(seeker)
                if seeker.is_lost or not seeker.reached < gap < INFINITY:
                    seeker.reached = INFINITY
                    break
                n = tiles.list_gaps(worker.gaps + i * self.n_gaps // 2, self.n_gaps, seeker.reached,
                                    gap, worker.cells + total)
                seeker.reached, n_slots = gap, 0
                for v in range(total, total + n):
                    worker.askers[v] = i
                    n_slots += self.cells.counts[worker.cells[v]]
                if seeker.n_slots + n_slots > self.most_slots:
                    give_up(seeker)
                elif n:
                    seeker.n_slots, total = seeker.n_slots + n_slots, total + n
                    break
        if total == 0:
            return False
        memset(worker.ends, 0, 4 * (self.cells.n + 1))
        for v in range(total):
            worker.ends[worker.cells[v] + 1] += 1
        for i in range(self.cells.n):
            worker.ends[i + 1] += worker.ends[i]
        for v in range(total):
            worker.visitors[worker.ends[worker.cells[v]]] = worker.askers[v]
            worker.ends[worker.cells[v]] += 1
        return True

    cdef Py_ssize_t visit(self, Worker* worker) noexcept nogil:
        """Take the next tile of visitors through their cell, and return the work done."""
        while worker.ends[worker.cell] <= worker.next:
            worker.cell += 1
        cdef Py_ssize_t cell = worker.cell, width = self.width, size = self.cells.counts[cell]
        cdef Py_ssize_t r, n_left = worker.ends[cell] - worker.next
        cdef int n = ceil_div(n_left, ceil_div(n_left, tiles.n_visitors))
        cdef const int32_t* visitors = worker.visitors + worker.next
        cdef const int32_t* listed = self.cells.listed + self.cells.firsts[cell]
        cdef Py_ssize_t done = 0, run = PANEL_RUN, n_panels = ceil_div(size, PANEL_SLOTS)
        cdef Seeker* seeker
        for r in range(n):
            seeker = worker.seekers + visitors[r]
            tiles.code_visitor(worker.mixed + visitors[r] * width,
                               self.cells.middles + cell * width, width, self.spread,
                               worker.tile + r)
            seeker.home = min(seeker.home, worker.tile[r].square)
            run = run if seeker.bound < INFINITY else 2
            prefetch(seeker.estimates + seeker.n)
            prefetch(seeker.rows + seeker.n)
        worker.next += n
        self.prefetch_visitors(worker)
        while done < n_panels:
            run = min(run, n_panels - done, <Py_ssize_t>PANEL_RUN)
            for r in range(n):
                worker.tile[r].bound = worker.seekers[visitors[r]].bound
            tiles.scan_panels(worker.tile, n, width, self.cells.bytes, listed + done, run,
                              worker.estimates, PANEL_RUN * PANEL_SLOTS, worker.hits,
                              <char*>panel_at(self.cells, listed[done] + 1))
            for r in range(n):
                self.take_hits(worker, r, visitors[r], listed + done, run,
                               size - done * PANEL_SLOTS)
            done, run = done + run, 2 * run
        return n * (size + 64) * width

    cdef inline void prefetch_visitors(self, const Worker* worker) noexcept nogil:
        cdef Py_ssize_t v, j
        for v in range(worker.next, min(worker.next + tiles.n_visitors,
                                        worker.ends[self.cells.n - 1])):
            prefetch(worker.seekers + worker.visitors[v])
            for j in range(min(self.width >> 4, 8)):
                prefetch(worker.mixed + worker.visitors[v] * self.width + 16 * j)

    cdef inline void take_hits(self, Worker* worker, Py_ssize_t r, Py_ssize_t i,
                               const int32_t* listed, Py_ssize_t n_panels,
                               Py_ssize_t n_slots) noexcept nogil:
        """Add visitor r's hits among the first `n_slots` of some panels to query i's list."""
        cdef Seeker* seeker = worker.seekers + i
        cdef const float* estimates = worker.estimates + r * PANEL_RUN * PANEL_SLOTS
        cdef const PanelHead* panel
        cdef Py_ssize_t p, slot, row
        cdef uint32_t bits
        for p in range(n_panels):
            bits = worker.hits[r * n_panels + p]
            if bits == 0:
                continue
            bits &= (1U << min(n_slots - p * PANEL_SLOTS, PANEL_SLOTS)) - 1
            panel = panel_at(self.cells, listed[p])
            while bits:
                slot, bits = lowest_bit(bits), bits & (bits - 1)
                row = panel.row[slot]
                # A file that was not verified may hold any row.
                if row < self.n_rows and is_set(self.allowed, row) and not self.skips(
                    worker.first + i, row
                ):
                    seeker.estimates[seeker.n] = estimates[p * PANEL_SLOTS + slot]
                    seeker.rows[seeker.n] = row
                    seeker.n += estimates[p * PANEL_SLOTS + slot] <= seeker.bound
                    if seeker.n >= seeker.prune_at:
                        self.prune(worker, seeker)

    cdef inline bint skips(self, Py_ssize_t query, int64_t row) noexcept nogil:
        cdef const int64_t* skipped = self.skipped + query * self.n_skipped
        cdef Py_ssize_t s
        for s in range(self.n_skipped):
            if skipped[s] < 0 or skipped[s] == row:
                return skipped[s] == row
        return False

    cdef void prune(self, Worker* worker, Seeker* seeker) noexcept nogil:
        """Drop the rows that a list has twice, lower its bound, and drop those beyond that."""
        cdef Py_ssize_t s, place, n = 0, k = self.k
        cdef int64_t* rows = seeker.rows
        cdef int64_t row
        cdef bint is_new
        if seeker.n == seeker.n_pruned or seeker.n < k:
            return
        for s in range(seeker.n):
            # The table is never cleared: an entry counts only if it leads to the same row.
            row = rows[s]
            place = <uint32_t>(row * 0x9E3779B1U) >> (32 - SEEN_BITS)
            is_new = (worker.seen[place] >= n) | (rows[min(worker.seen[place], n)] != row)
            worker.seen[place] = n if is_new else worker.seen[place]
            rows[n], seeker.estimates[n] = row, seeker.estimates[s]
            n += is_new
        if n >= k:
            seeker.kth = tiles.kth_smallest(seeker.estimates, n, k, worker.scratch)
            seeker.bound = min(seeker.bound, <float>(seeker.kth + self.margin(seeker)))
            n = tiles.keep_within(seeker.estimates, rows, n, seeker.bound)
        seeker.n = seeker.n_pruned = n
        seeker.prune_at = min(max(n, k) + 16 + n // 2, self.capacity)
        if 4 * n > 3 * self.capacity:  # the codes cannot tell these rows apart
            give_up(seeker)

    cdef inline double margin(self, const Seeker* seeker) noexcept nogil:
        """Return how far above the k-th estimate a neighbour's may be.

        A slot's error is at right angles to its residual, so it counts in proportion to the area of
        the triangle of query, row and centre. The query's rounding adds a little.
        """
        cdef double square = self.kth_square(seeker), home = seeker.home
        cdef double rounding = (home + square) / (12 * self.spread * self.spread)
        return 2 * self.deviations * sqrt(
            home * (SLOT_ERROR * SLOT_ERROR * square + rounding) / self.width
        )

    cdef Py_ssize_t finish(self, Worker* worker, Py_ssize_t i) noexcept nogil:
        """Evaluate a query's list into its outputs, and return the work done."""
        cdef Seeker* seeker = worker.seekers + i
        cdef Py_ssize_t s, n = 0, k = self.k, query = worker.first + i
        cdef double* distances = self.distances + query * k
        cdef int64_t* rows = self.rows + query * k
        for s in range(seeker.n if i == 0 else 0):
            prefetch_stored(self.table.rows, seeker.rows[s])
        for s in range(seeker[1].n if i + 1 < worker.n else 0):
            prefetch_stored(self.table.rows, seeker[1].rows[s])
        stored_distances(self.table.rows, &self.table.metric, &self.queries, query, seeker.rows,
                         seeker.n, seeker.estimates, worker.decoded)
        sort_hits(seeker.estimates, seeker.rows, seeker.n)
        for s in range(seeker.n):
            if n < k and (s == 0 or seeker.rows[s] != seeker.rows[s - 1]):
                distances[n], rows[n], n = seeker.estimates[s], seeker.rows[s], n + 1
        for s in range(n):
            if not distances[s] <= self.max_distance:
                distances[s], rows[s] = INFINITY, -1
        if n < k:
            rows[0] = LEFT_TO_SCAN
            fetch_add(&self.n_unanswered, 1)
        fetch_add(&self.n_slots, seeker.n_slots)
        return 64 * (seeker.n + 1) * self.width


cdef inline void give_up(Seeker* seeker) noexcept nogil:
    seeker.is_lost, seeker.reached, seeker.bound = True, INFINITY, -INFINITY
    seeker.n = seeker.n_pruned = 0
