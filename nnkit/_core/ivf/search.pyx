"""Approximate search in an inverted file (Sivic and Zisserman 2003), on short codes.

A query estimates its squared distance to every centre. A cell's gap is its excess over the least.
The query then probes in rounds: its nearest cell, and those within a gap that follows from its own
k-th distance so far, and from the cells that its best rows are in. So it works harder where
neighbours are far or scattered: on a strange query, under a filter, or in a region that has been
emptied. The rows whose estimates could be among the k least are estimated again from 8-bit codes,
and those that still could be are evaluated exactly.

In each round a block of queries is turned into lists of visitors, so that each cell is read once.
A query meets its cells in the same order whatever its block, and so gets the same answer.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.brute.scan cimport ScanPoints
from nnkit._core.ivf.cells cimport Cells, Mixer, panel_at
from nnkit._core.metric.stored cimport stored_distances, stored_scratch_bytes
from nnkit._core.runtime.hits cimport LEFT_TO_SCAN
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport (
    Job, Team, ceil_div, clamp, fetch_add, is_set, lowest_bit, prefetch, round_up, tiles,
)
from nnkit._core.runtime.tiles cimport (
    MAX_PLANES, MAX_VISITORS, MIX_ALIGNMENT, PANEL_SLOTS, VECTOR_PAD, Codes, Matrix, PanelHead,
    RowHead, StoredRows, Visitor,
)

cnp.import_array()

cdef enum:
    # Larger blocks of queries read the cells fewer times, but crowd them out of the cache and
    # cost page faults. So a block holds a sixth of what the cells do, within these limits.
    LEAST_BLOCK_BYTES = 8 << 20
    MOST_BLOCK_BYTES = 64 << 20
    # All threads' blocks may hold twice as much as the cells, or this.
    LEAST_TEAM_BYTES = 32 << 20
    # The bytes that are fetched early: of each array that a visit reads, and of a stored row.
    FETCHED_START = 512
    FETCHED_ROW = 4096
    # The rows whose finer codes are fetched while the query is coded.
    FETCHED_CODES = 12
    # A list is cut at no lower rank than this. The noise in a few estimates would mislead.
    LEAST_RANK = 8
    # Visits that are listed at once, for each query of a block.
    ROUND_VISITS = 48
    # Panels that are scanned between looks at the hits, at most.
    PANEL_RUN = 16
    # Coordinates that a step compares, about 5 ms of them.
    STEP_VALUES = 1 << 29
    # A round reads at most this many times the slots read before it, give or take a few cells.
    # Its gap comes from a k-th estimate that may still be far too large.
    ROUND_GROWTH = 6
    MOST_HALVINGS = 8

# The coding error of a slot as a share of its residual's length, for each number of planes.
cdef double[MAX_PLANES] SLOT_ERRORS = [0.75, 0.37, 0.2]
# The deviation of a table's entries, of which eight must sum within a byte even for the query's
# own row; and their rounding error as a share of that.
cdef double TABLE_SPREAD = 5, TABLE_ERROR = 0.07
# Below this share of the square home, over the width, an estimate is mostly noise.
cdef double LEAST_SHARE = 4
# A query's limit blends the gap that its distances predict with those that its best rows show.
# More of the second spares a few slots, but costs recall on queries unlike the data.
cdef double PREDICTED_WEIGHT = 0.5, SCATTER_WEIGHT = 2.5
# The finer codes keep the rows within this many deviations of the k-th.
cdef double FINE_DEVIATIONS = 4
# Centres within this many of the nearest are measured exactly.
cdef double CENTRE_DEVIATIONS = 3.5
# Beyond this mean square, a query's coordinates have lost digits that its neighbours need.
cdef double FAR_SQUARE = 1e6
# A query that would read this share of the slots is left to the scan.
cdef double MOST_SLOTS = 0.4


cdef enum Phase:
    RANKING
    PLANNING
    VISITING
    REFINING
    FINISHING


cdef struct Seeker:
    # One query's progress. Squares are in the mixer's units.
    double* found  # estimates, with the row in their low bits; then, once refined, only the rows
    float square, factor  # of its length; and that of its tables
    float bound  # no greater estimate matters
    float kth  # the estimate of the k-th nearest
    float group_square  # to the nearest group
    float home  # the square to the nearest centre that it has visited
    float reached  # every cell up to this gap has been listed; infinity once no more are wanted
    float scatter  # the mean gap of its leading rows' cells
    int n, n_pruned, prune_at
    bint is_lost
    bint is_settled  # its scatter is final
    Py_ssize_t n_slots


cdef struct Worker:
    Seeker* seekers
    float* mixed
    uint32_t* gaps
    uint8_t* tables
    uint8_t* ranking_tables  # of a tile of queries, for all the planes of the centres
    float* estimates  # a row for each visitor
    int32_t* cells  # of each visit
    int32_t* askers
    int32_t* spare
    int32_t* ends  # of each cell's visits
    double* keys  # as long as two lists
    Codes fine
    void* decoded
    Visitor[MAX_VISITORS] tile
    uint16_t* hits
    Phase phase
    Py_ssize_t first, n, n_listed, next


@cython.final
cdef class CellSearch(Job):
    """One search of `cells`, whose centres are the slots of `groups`, with those `offsets`.

    `homes` has the two cells of each row, and `codes` its finer codes, with a row to spare. `loads`
    counts the live slots of each cell, and then of all: deleted rows decide nothing. `reach` scales
    the gaps that are probed. A row is refined if its estimate is within this many `deviations` of
    the k-th. A task is a block of queries.
    """

    cdef Mixer mixer
    cdef Cells groups, cells
    cdef ScanPoints table
    cdef Matrix queries
    cdef const float* offsets
    cdef const uint8_t* codes
    cdef const int64_t* loads
    cdef const int32_t* homes
    cdef const uint64_t* allowed
    cdef const int64_t* skipped
    cdef double* distances
    cdef int64_t* rows
    cdef Worker** workers
    cdef char* workers_memory
    cdef double reach, deviations, max_distance
    cdef Py_ssize_t k, n_skipped, n_rows, width, n_gaps, row_step, block, capacity, n_visits
    cdef Py_ssize_t most_slots, usual_slots, table_bytes
    cdef readonly int64_t n_slots, n_unanswered

    def __init__(self, Mixer mixer, Cells groups, cnp.ndarray offsets, Cells cells,
                 cnp.ndarray homes, cnp.ndarray codes, cnp.ndarray loads, double reach,
                 double deviations):
        self.hold_array(&self.homes, homes)
        self.hold_array(&self.offsets, offsets)
        self.hold_array(&self.codes, codes)
        self.hold_array(&self.loads, loads)
        self.mixer, self.groups, self.cells, self.width = mixer, groups, cells, mixer.width
        self.reach, self.deviations = reach, deviations
        self.table_bytes = 4 * self.width * cells.n_planes
        self.n_gaps = round_up(cells.n, MIX_ALIGNMENT)
        self.row_step = max(self.n_gaps + PANEL_SLOTS, PANEL_RUN * PANEL_SLOTS)
        self.usual_slots = 2 * self.loads[cells.n] // cells.n
        self.most_slots = <Py_ssize_t>(MOST_SLOTS * self.loads[cells.n])

    def run(self, ScanPoints table, cnp.ndarray allowed, cnp.ndarray queries, cnp.ndarray skipped,
            double max_distance, cnp.ndarray distances, cnp.ndarray rows, Team team, bint verbose):
        """Fill the (m, k) outputs for m > 0 embedded queries. Return how many are UNANSWERED.

        `allowed` has a bit for each row, or is None for all. Query i leaves out the rows in
        `skipped[i]`, if given, up to the first -1.
        """
        self.table, self.n_rows, self.max_distance = table, table.rows.points.n, max_distance
        self.k = cnp.PyArray_DIM(rows, cnp.PyArray_NDIM(rows) - 1)
        self.n_skipped = 0 if skipped is None else cnp.PyArray_DIM(skipped, 1)
        self.hold_matrix(&self.queries, queries)
        self.hold_array(&self.allowed, allowed)
        self.hold_array(&self.skipped, skipped)
        self.hold_array(&self.distances, distances)
        self.hold_array(&self.rows, rows)
        # A margin takes in more rows, about as its square.
        self.capacity = (self.k + 32) * <Py_ssize_t>min(8 + 4 * self.deviations ** 2, 80)
        self.label = "search" if verbose else None

        cdef Py_ssize_t m = self.queries.n
        cdef int worker, n_workers = team.workers(2e4 * m)
        cdef Py_ssize_t cell_bytes = self.cells.firsts[self.cells.n] * self.cells.panel_bytes
        cdef Py_ssize_t room = min(max(2 * cell_bytes, <Py_ssize_t>LEAST_TEAM_BYTES) // n_workers,
                                   clamp(cell_bytes // 6, LEAST_BLOCK_BYTES, MOST_BLOCK_BYTES))
        room //= self.query_bytes()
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
        return (4 * self.width + self.table_bytes + 2 * self.n_gaps
                + 8 * (self.capacity + VECTOR_PAD))

    cdef Worker* new_worker(self, char* memory) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Py_ssize_t i, padded = self.capacity + VECTOR_PAD
        worker.mixed, worker.gaps = <float*>memory, <uint32_t*>memory + self.block * self.width
        worker.tables = <uint8_t*>(worker.gaps + self.block * self.n_gaps // 2)
        cdef double* lists = <double*>(worker.tables + self.block * self.table_bytes)
        worker.seekers = <Seeker*>self.allocate(self.block * sizeof(Seeker))
        for i in range(self.block):
            worker.seekers[i].found = lists + i * padded
        worker.estimates = <float*>self.allocate(4 * MAX_VISITORS * max(self.row_step, self.width))
        worker.keys = <double*>self.allocate(2 * padded * sizeof(double))
        worker.hits = <uint16_t*>self.allocate(2 * MAX_VISITORS * self.row_step)
        worker.cells = <int32_t*>self.allocate(4 * (3 * self.n_visits + self.cells.n + 1))
        worker.askers = worker.cells + self.n_visits
        worker.spare = worker.askers + self.n_visits
        worker.ends = worker.spare + self.n_visits
        worker.decoded = self.allocate(stored_scratch_bytes(self.table.rows))
        worker.ranking_tables = <uint8_t*>self.allocate(MAX_VISITORS * MAX_PLANES * 4 * self.width)
        cdef float* terms = <float*>self.allocate(self.width + 128)
        memset(terms, 0, self.width + 128)
        worker.fine = Codes(<uint8_t*>(terms + 16), terms, terms + 1, terms + 2,
                            <int32_t*>terms + 3, self.width // 4, 1, tiles.code_limit, 0, NULL)
        return worker

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t n, work = 0
        if step == 0:
            worker.first, worker.phase, worker.next = task * self.block, RANKING, 0
            worker.n = min(self.block, self.queries.n - worker.first)
        while work < STEP_VALUES:
            if worker.phase == RANKING:
                n = min(MAX_VISITORS, worker.n - worker.next)
                self.rank_cells(worker, worker.next, n)
                worker.next, work = worker.next + n, work + n * self.n_gaps * self.width
                if worker.next == worker.n:
                    worker.phase = PLANNING
            elif worker.phase == PLANNING:
                worker.phase = VISITING if self.plan_round(worker) else REFINING
                worker.next, work = 0, work + 32 * worker.n * self.n_gaps
            elif worker.phase == VISITING:
                work += self.visit(worker)
                if worker.next == worker.n_listed:
                    worker.phase = PLANNING
            elif worker.phase == REFINING:
                work += self.refine(worker, worker.next)
                worker.next += 1
                if worker.next == worker.n:
                    worker.phase, worker.next = FINISHING, 0
            else:
                work += self.finish(worker, worker.next)
                worker.next += 1
                if worker.next == worker.n:
                    return False
        return True

    cdef void rank_cells(self, Worker* worker, Py_ssize_t first, int n) noexcept nogil:
        """Start n queries, and estimate their gaps."""
        cdef Py_ssize_t r, group, cell, size, done = 0, width = self.width
        cdef Seeker* seeker
        cdef uint8_t* tables
        cdef float* estimates
        cdef float* mixed
        cdef float square
        for r in range(n):
            mixed, seeker = worker.mixed + (first + r) * width, worker.seekers + first + r
            tables = worker.ranking_tables + r * MAX_PLANES * 4 * width
            self.mixer.write(&self.queries, worker.first + first + r, True, mixed, worker.estimates)
            seeker.factor = tiles.make_tables(mixed, width, self.groups.n_planes, TABLE_SPREAD,
                                              tables)
            seeker.square = width * (0.25 * TABLE_SPREAD * seeker.factor) ** 2
            memcpy(worker.tables + (first + r) * self.table_bytes, tables, self.table_bytes)
            seeker.group_square, worker.tile[r] = INFINITY, Visitor(tables, seeker.factor, 0)
        for group in range(self.groups.n):
            size = self.groups.counts[group]
            tiles.scan_panels(worker.tile, n, width * self.groups.n_planes, self.groups.bytes,
                              self.groups.listed + self.groups.firsts[group],
                              ceil_div(size, PANEL_SLOTS), worker.estimates + done, self.row_step,
                              worker.hits)
            for r in range(n):
                square = tiles.squared_gap(worker.mixed + (first + r) * width,
                                           self.groups.middles + group * width, width)
                seeker, estimates = worker.seekers + first + r, worker.estimates + r * self.row_step
                seeker.group_square = min(seeker.group_square, square)
                for cell in range(done, done + size):
                    estimates[cell] += square
            done += size
        for r in range(n):
            seeker, estimates = worker.seekers + first + r, worker.estimates + r * self.row_step
            for cell in range(self.cells.n, self.n_gaps):
                estimates[cell] = INFINITY
            self.write_gaps(worker, first + r, estimates)
            seeker.bound = seeker.kth = seeker.home = INFINITY
            seeker.n = seeker.n_pruned = seeker.n_slots = 0
            seeker.prune_at, seeker.reached = 4 * self.k + 56, -1
            seeker.is_lost = seeker.is_settled = False
            if not seeker.square < FAR_SQUARE * width:
                give_up(seeker)
            # The cosine marks a zero row in a last coordinate, which is not mixed.
            if self.queries.d > self.mixer.d and value(&self.queries, worker.first + first + r,
                                                       self.mixer.d):
                give_up(seeker)

    cdef void write_gaps(self, Worker* worker, Py_ssize_t i, float* estimates) noexcept nogil:
        """Pack a query's gaps, with exact squares for the centres that noise could have put first.

        Where cells are small beside their groups, those are all the cells that matter.
        """
        cdef const Seeker* seeker = worker.seekers + i
        cdef uint32_t* gaps = worker.gaps + i * self.n_gaps // 2
        cdef double least = tiles.pack_gaps(estimates, self.n_gaps, gaps), far = seeker.group_square
        cdef double noise = self.deviation(seeker, self.groups, max(least, 0.25 * far), far, far)
        cdef Py_ssize_t v, cell
        if not noise < FLT_MAX / CENTRE_DEVIATIONS:
            return
        for v in range(tiles.list_gaps(gaps, self.n_gaps, -1, CENTRE_DEVIATIONS * noise,
                                       worker.cells)):
            cell = worker.cells[v]
            estimates[cell] = self.offsets[cell] + tiles.squared_gap(
                worker.mixed + i * self.width, self.cells.middles + cell * self.width, self.width
            )
        tiles.pack_gaps(estimates, self.n_gaps, gaps)

    cdef float next_gap(self, Worker* worker, Py_ssize_t i) noexcept nogil:
        """Return the gap to probe up to in this round.

        A neighbour at the distance r lies across the bisector of two centres only if their gap is
        within some multiple of r times their distance, for which the way home stands. Neighbours
        that are farther than home are spread over more cells than that predicts. The second
        cells of the best rows so far show how far this query's really are spread.
        """
        cdef Seeker* seeker = worker.seekers + i
        if seeker.reached < 0:
            return 0
        if seeker.kth == INFINITY:
            return max(2 * seeker.reached, 0.05 * seeker.home, 1e-6 * self.width)
        cdef double square = self.kth_square(seeker), home = max(seeker.home, 0.25 * square)
        cdef double limit = sqrt(square / home) * max(square, home) if square else 0
        # So are those of a query that is nearer to the middle of the data than to them.
        if self.mixer.length == 0 and 2 * square > seeker.square:
            limit *= sqrt(2 * square / max(seeker.square, 0.5 * square))
        if not seeker.is_settled:
            seeker.scatter = self.mean_gap(worker, i, limit)
        limit = self.reach * (PREDICTED_WEIGHT * limit + SCATTER_WEIGHT * seeker.scatter)
        # The list is still loose after one cell, so half the way comes first.
        seeker.is_settled |= seeker.reached >= 0.45 * limit
        return limit if seeker.is_settled else 0.5 * limit

    cdef float mean_gap(self, Worker* worker, Py_ssize_t i, float most) noexcept nogil:
        """Return the mean gap, each up to `most`, of both the cells of query i's leading rows."""
        cdef const uint32_t* gaps = worker.gaps + i * self.n_gaps // 2
        cdef const int64_t* keyed_rows = <int64_t*>worker.keys
        cdef Py_ssize_t s, n = 0
        cdef uint32_t row, cell
        cdef float total = 0
        for s in range(2 * copy_leading(worker.seekers + i, worker.keys)):
            # A file that was not verified may hold any row, and any cell.
            row = min(<uint32_t>keyed_rows[s >> 1], <uint32_t>self.n_rows - 1)
            cell = self.homes[2 * <Py_ssize_t>row + (s & 1)]
            if cell < self.cells.n:
                total, n = total + min(gap_at(gaps, cell), most), n + 1
        return total / max(n, 1)

    cdef inline double kth_square(self, const Seeker* seeker) noexcept nogil:
        """Return the square to the k-th neighbour. Noise may have put its estimate near 0.

        Far from the origin, the tables' rounding is most of that noise.
        """
        # Estimates for inner products are offset, so no squares at all.
        cdef double least = seeker.home * (1 if self.mixer.length > 0 else LEAST_SHARE / self.width)
        return max(seeker.kth, least) + self.deviation(seeker, self.cells, 0, 0, seeker.home)

    cdef bint plan_round(self, Worker* worker) noexcept nogil:
        """List each cell's next visitors, and return whether there are any."""
        cdef Py_ssize_t i, v, n, n_slots, most, total = 0
        cdef Seeker* seeker
        cdef float gap, listed
        for i in range(worker.n):
            seeker = worker.seekers + i
            if i + 2 < worker.n and total + self.n_gaps <= self.n_visits:
                self.prefetch_plans(worker, i + 1)
            while seeker.reached < INFINITY and total + self.n_gaps <= self.n_visits:
                self.prune(worker, seeker)
                gap = self.next_gap(worker, i)
                if seeker.is_lost or not seeker.reached < gap < INFINITY:
                    seeker.reached = INFINITY
                    break
                most = ROUND_GROWTH * (seeker.n_slots + self.usual_slots)
                for _ in range(MOST_HALVINGS):
                    n = tiles.list_gaps(worker.gaps + i * self.n_gaps // 2, self.n_gaps,
                                        seeker.reached, gap, worker.cells + total)
                    listed, n_slots, gap = gap, 0, 0.5 * (seeker.reached + gap)
                    for v in range(total, total + n):
                        worker.askers[v] = i
                        n_slots += self.loads[worker.cells[v]]
                    if n_slots <= most or seeker.reached < 0:
                        break
                seeker.reached = listed
                if seeker.n_slots + n_slots > self.most_slots:
                    give_up(seeker)
                elif n:
                    seeker.n_slots, total = seeker.n_slots + n_slots, total + n
                    break
        worker.n_listed = total
        if worker.n > 1:
            self.sort_visits(worker)
        return total > 0

    cdef inline void prefetch_plans(self, Worker* worker, Py_ssize_t i) noexcept nogil:
        """Fetch what planning reads for query i, which needs its list pruned; and the next list."""
        cdef Seeker* seeker = worker.seekers + i
        cdef Py_ssize_t s
        if seeker[1].n > seeker[1].n_pruned:
            prefetch_run(seeker[1].found, min(8 * seeker[1].n, FETCHED_ROW))
        if seeker.is_settled or seeker.is_lost:
            return
        prefetch_run(worker.gaps + i * self.n_gaps // 2, min(2 * self.n_gaps, FETCHED_ROW))
        self.prune(worker, seeker)
        for s in range(copy_leading(seeker, worker.keys)):
            prefetch(self.homes + 2 * <Py_ssize_t><uint32_t>(<int64_t*>worker.keys)[s])

    cdef void sort_visits(self, Worker* worker) noexcept nogil:
        """Order the visits by cell, and those of a cell by query."""
        cdef Py_ssize_t v, cell
        memset(worker.ends, 0, 4 * (self.cells.n + 1))
        for v in range(worker.n_listed):
            worker.ends[worker.cells[v] + 1] += 1
        for cell in range(self.cells.n):
            worker.ends[cell + 1] += worker.ends[cell]
        for v in range(worker.n_listed):
            worker.spare[worker.ends[worker.cells[v]]] = worker.askers[v]
            worker.ends[worker.cells[v]] += 1
        worker.askers, worker.spare, v = worker.spare, worker.askers, 0
        for cell in range(self.cells.n):
            while v < worker.ends[cell]:
                worker.cells[v], v = cell, v + 1

    cdef Py_ssize_t visit(self, Worker* worker) noexcept nogil:
        """Take the next tile of visitors through their cell, and return the work done."""
        cdef Py_ssize_t cell = worker.cells[worker.next], size = self.cells.counts[cell]
        cdef Py_ssize_t r, width = self.width
        cdef Py_ssize_t n_left = worker.ends[cell] - worker.next if worker.n > 1 else 1
        cdef int n = 3 if 4 < n_left < 7 else min(n_left, <Py_ssize_t>MAX_VISITORS)
        cdef const int32_t* visitors = worker.askers + worker.next
        cdef const int32_t* listed = self.cells.listed + self.cells.firsts[cell]
        cdef Py_ssize_t done = 0, run = PANEL_RUN, n_panels = ceil_div(size, PANEL_SLOTS)
        cdef float[MAX_VISITORS] squares
        cdef Seeker* seeker
        for r in range(n):
            seeker = worker.seekers + visitors[r]
            squares[r] = tiles.squared_gap(worker.mixed + visitors[r] * width,
                                           self.cells.middles + cell * width, width)
            worker.tile[r] = Visitor(worker.tables + visitors[r] * self.table_bytes, seeker.factor,
                                     0)
            seeker.home = min(seeker.home, squares[r])
            run = run if seeker.bound < INFINITY else 6
            prefetch(seeker.found + seeker.n)
        worker.next += n
        self.prefetch_visits(worker, cell)
        while done < n_panels:
            run = min(run, n_panels - done)
            for r in range(n):
                # A little over, so that rounding leaves the decision to the query's own test.
                seeker = worker.seekers + visitors[r]
                worker.tile[r].bound = (seeker.bound - squares[r]
                                        + 1e-6 * (fabs(seeker.bound) + squares[r]))
            tiles.scan_panels(worker.tile, n, width * self.cells.n_planes, self.cells.bytes,
                              listed + done, run, worker.estimates, PANEL_RUN * PANEL_SLOTS,
                              worker.hits)
            for r in range(n):
                self.take_hits(worker, r, visitors[r], squares[r], listed + done, run,
                               size - done * PANEL_SLOTS)
            done, run = done + run, PANEL_RUN
        return n * (size + 64) * width

    cdef inline void prefetch_visits(self, const Worker* worker, Py_ssize_t cell) noexcept nogil:
        """Fetch the start of what the next tile reads. The CPU follows on from there."""
        cdef Py_ssize_t v, asker, following, row_start = min(4 * self.width, FETCHED_START)
        cdef Py_ssize_t stop = min(worker.next + MAX_VISITORS * (worker.n > 1), worker.n_listed)
        if worker.next == worker.n_listed:
            return
        following = worker.cells[worker.next]
        if following != cell and self.cells.counts[following]:
            prefetch_run(self.cells.middles + following * self.width, row_start)
            prefetch_run(panel_at(self.cells, self.cells.listed[self.cells.firsts[following]]),
                         FETCHED_START)
        for v in range(worker.next, stop):
            asker = worker.askers[v]
            prefetch(worker.seekers + asker)
            prefetch_run(worker.mixed + asker * self.width, row_start)
            prefetch_run(worker.tables + asker * self.table_bytes, row_start)

    cdef inline void take_hits(self, Worker* worker, Py_ssize_t r, Py_ssize_t i, float square,
                               const int32_t* listed, Py_ssize_t n_panels,
                               Py_ssize_t n_slots) noexcept nogil:
        """Add visitor r's hits among the first `n_slots` of some panels to query i's list."""
        cdef Seeker* seeker = worker.seekers + i
        cdef const float* estimates = worker.estimates + r * PANEL_RUN * PANEL_SLOTS
        cdef uint16_t* hits = worker.hits + r * n_panels
        cdef bint is_picky = self.allowed != NULL or self.n_skipped > 0
        cdef const char* panels = self.cells.bytes
        cdef double* found = seeker.found
        cdef Py_ssize_t p = 0, n = seeker.n, panel_bytes = self.cells.panel_bytes
        cdef uint64_t bits, place
        cdef uint32_t row
        cdef float estimate, bound = seeker.bound
        n_slots = min(n_slots, n_panels * PANEL_SLOTS)
        while p * PANEL_SLOTS < n_slots:  # four panels at once, which spares branches
            memcpy(&bits, hits + p, 8)
            bits &= ~0ULL >> max(64 - (n_slots - p * PANEL_SLOTS), 0)
            while bits:
                place, bits = p * PANEL_SLOTS + lowest_bit(bits), bits & (bits - 1)
                row = (<PanelHead*>(panels + listed[place >> 4] * panel_bytes)).row[place & 15]
                if is_picky and not self.admits(worker.first + i, row):
                    continue
                estimate = estimates[place] + square
                found[n] = keyed(estimate, row)
                n += estimate <= bound
                if n >= seeker.prune_at:
                    seeker.n = n
                    self.prune(worker, seeker)
                    n, bound = seeker.n, seeker.bound
            p += 4
        seeker.n = n

    cdef inline bint admits(self, Py_ssize_t query, int64_t row) noexcept nogil:
        cdef const int64_t* skipped = self.skipped + query * self.n_skipped
        cdef Py_ssize_t s
        if self.allowed != NULL and not (row < self.n_rows and is_set(self.allowed, row)):
            return False
        for s in range(self.n_skipped):
            if skipped[s] < 0 or skipped[s] == row:
                return skipped[s] != row
        return True

    cdef void prune(self, Worker* worker, Seeker* seeker) noexcept nogil:
        """Lower a list's bound, and drop the rows beyond it."""
        cdef Py_ssize_t n = seeker.n, rank = max(2 * self.k, LEAST_RANK)  # a row may come twice
        if n == seeker.n_pruned or n < rank:
            return
        seeker.kth = tiles.kth_smallest(worker.keys, copy_leading(seeker, worker.keys), rank,
                                        worker.keys + self.capacity + VECTOR_PAD)
        cdef double square = self.kth_square(seeker)
        seeker.bound = min(seeker.bound, <float>(seeker.kth + self.deviations * self.deviation(
            seeker, self.cells, square, seeker.home, max(seeker.home, square)
        )))
        n = keep_keyed(seeker.found, n, seeker.bound)
        seeker.n = seeker.n_pruned = n
        seeker.prune_at = min(2 * n + 32, self.capacity)
        if 4 * n > 3 * self.capacity:  # the codes cannot tell these rows apart
            give_up(seeker)

    cdef inline double deviation(self, const Seeker* seeker, Cells cells, double to_slot,
                                 double to_centre, double residual) noexcept nogil:
        """Return the deviation of an estimate, given three squares: of the sides of its triangle.

        A slot's error is at right angles to its residual, so it counts in proportion to the area of
        that triangle of query, slot and centre. The tables' rounding adds a little.
        """
        cdef double error = SLOT_ERRORS[cells.n_planes - 1]
        cdef double rounding = TABLE_ERROR * TABLE_ERROR * seeker.square * residual
        return 2 * sqrt((error * error * to_slot * to_centre + rounding) / self.width)

    cdef Py_ssize_t refine(self, Worker* worker, Py_ssize_t i) noexcept nogil:
        """Cut a query's list to the distinct rows that the finer codes leave in doubt."""
        cdef Seeker* seeker = worker.seekers + i
        cdef int64_t* rows = <int64_t*>seeker.found
        cdef Py_ssize_t n = keep_distinct(rows, seeker.n, self.n_rows, <uint32_t*>worker.keys)
        seeker.n = n
        if n <= self.k:
            return 0
        cdef Py_ssize_t s, n_bytes = sizeof(RowHead) + self.width
        for s in range(min(n, <Py_ssize_t>FETCHED_CODES)):
            prefetch_run(self.codes + rows[s] * n_bytes, n_bytes)
        self.mixer.quantise(worker.mixed + i * self.width, &worker.fine, worker.estimates)
        tiles.refine_rows(&worker.fine, self.codes, self.width, rows, n, worker.keys)
        cdef double kth = tiles.kth_smallest(worker.keys, n, self.k, worker.keys + self.capacity
                                             + VECTOR_PAD)
        cdef double error = worker.fine.error[0], length = sqrt(max(kth, self.kth_square(seeker)))
        seeker.n = tiles.keep_within(worker.keys, rows, n, kth + error * (
            error + FINE_DEVIATIONS * 2 * length / sqrt(self.width)
        ))
        return 16 * n * self.width

    cdef inline void fetch(self, const int64_t* rows, Py_ssize_t first,
                           Py_ssize_t stop) noexcept nogil:
        cdef const StoredRows* stored = self.table.rows
        cdef Py_ssize_t s
        for s in range(first, stop):
            prefetch_run(<char*>stored.values + rows[s] * stored.row_bytes,
                         min(stored.row_bytes, FETCHED_ROW))

    cdef Py_ssize_t finish(self, Worker* worker, Py_ssize_t i) noexcept nogil:
        """Evaluate a query's list into its outputs, and return the work done."""
        cdef Seeker* seeker = worker.seekers + i
        cdef Py_ssize_t s, k = self.k, query = worker.first + i
        cdef bint is_near
        cdef double* distances = self.distances + query * k
        cdef int64_t* rows = self.rows + query * k
        cdef int64_t* listed = <int64_t*>seeker.found
        cdef int64_t* coming = <int64_t*>seeker[1].found if i + 1 < worker.n else NULL
        cdef Py_ssize_t n_coming = seeker[1].n if i + 1 < worker.n else 0
        self.fetch(listed, 0, seeker.n if i == 0 else 0)
        for s in range(ceil_div(max(seeker.n, n_coming), 2)):
            self.fetch(coming, 2 * s, min(2 * s + 2, n_coming))
            stored_distances(self.table.rows, &self.table.metric, &self.queries, query,
                             listed + 2 * s, clamp(seeker.n - 2 * s, 0, 2), worker.keys + 2 * s,
                             worker.decoded)
        sort_hits(worker.keys, listed, seeker.n)
        for s in range(min(seeker.n, k)):
            is_near = worker.keys[s] <= self.max_distance
            distances[s] = worker.keys[s] if is_near else INFINITY
            rows[s] = listed[s] if is_near else -1
        if seeker.n < k:
            rows[0] = LEFT_TO_SCAN
            fetch_add(&self.n_unanswered, 1)
        fetch_add(&self.n_slots, seeker.n_slots)
        return 64 * (seeker.n + 1) * self.width


cdef inline void prefetch_run(const void* start, Py_ssize_t n_bytes) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((n_bytes + 63) >> 6):
        prefetch(<char*>start + 64 * line)


cdef inline float gap_at(const uint32_t* gaps, uint32_t cell) noexcept nogil:
    """Read one of the gaps that `pack_gaps` wrote."""
    cdef uint32_t bits = gaps[cell >> 5 << 4 | cell & 15] >> (cell & 16) << 16
    cdef float gap
    memcpy(&gap, &bits, 4)
    return gap


cdef inline double keyed(double estimate, uint32_t row) noexcept nogil:
    """Return an estimate to six digits, with a row in its low bits."""
    cdef uint64_t bits
    memcpy(&bits, &estimate, 8)
    bits = bits >> 32 << 32 | row
    memcpy(&estimate, &bits, 8)
    return estimate


cdef inline Py_ssize_t keep_keyed(double* found, Py_ssize_t n, double bound) noexcept nogil:
    """Keep those of n keyed estimates that may be within a bound, and return how many."""
    return tiles.keep_within(found, <int64_t*>found, n, bound + 2e-6 * fabs(bound) + FLT_MIN)


cdef inline Py_ssize_t copy_leading(const Seeker* seeker, double* out) noexcept nogil:
    """Copy the part of a list that is within its last k-th estimate, and return its length."""
    memcpy(out, seeker.found, seeker.n * sizeof(double))
    return keep_keyed(out, seeker.n, seeker.kth)


cdef inline Py_ssize_t keep_distinct(int64_t* found, Py_ssize_t n, Py_ssize_t n_rows,
                                     uint32_t* seen) noexcept nogil:
    """Turn n keyed estimates into their distinct rows, and return how many. `seen` holds 4 n."""
    cdef Py_ssize_t s, place, kept = 0, size = 4 * n
    cdef uint32_t row
    memset(seen, 255, size * sizeof(uint32_t))
    for s in range(n):
        row = <uint32_t>found[s]
        if row >= n_rows:  # a file that was not verified may hold any row
            continue
        place = <uint64_t><uint32_t>(row * 0x9E3779B1U) * size >> 32
        while (seen[place] < n_rows) & (seen[place] != row):
            place = place + 1 if place + 1 < size else 0
        found[kept], kept, seen[place] = row, kept + (seen[place] != row), row
    return kept


cdef inline void give_up(Seeker* seeker) noexcept nogil:
    seeker.is_lost, seeker.reached, seeker.bound = True, INFINITY, -INFINITY
    seeker.n = seeker.n_pruned = 0
