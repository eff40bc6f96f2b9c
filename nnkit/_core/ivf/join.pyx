"""An approximate self-search of rows that are sorted by their nearest centres, on the int8 screen.

A block of rows from one cell sweeps that cell, which gives each a k-th distance r. A row then
visits every cell whose squared distance exceeds its own cell's by at most `reach` times r². The
visitors of a cell are gathered into tiles, so that it is read once for the block. A row that would
visit most cells is left to the scan.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.brute.scan cimport ScanPoints
from nnkit._core.brute.screen cimport Screen, coding_bytes, query_codes
from nnkit._core.brute.shortlist cimport (
    Candidate, Shortlists, Tally, clear, finish, offer, prime, prune, shortlist_capacity,
)
from nnkit._core.metric.stored cimport stored_points, stored_scratch_bytes
from nnkit._core.runtime.hits cimport LEFT_TO_SCAN
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport (
    Job, Team, ceil_div, clamp, fetch_add, is_set, lowest_bit, prefetch, tiles,
)
from nnkit._core.runtime.tiles cimport (
    MAX_TILE_ROWS, SUM_SQUARES, VECTOR_PAD, Codes, Matrix, Survivor, Sweep,
)

cnp.import_array()

cdef enum:
    # A block has a bit in these words for each row, and its lists take about this much at most.
    BLOCK_WORDS = 8
    BLOCK_BYTES = 1 << 19
    # Pairs in a step. Even if all must be evaluated, it then takes tens of milliseconds.
    STEP_PAIRS = 1 << 20


cdef struct Worker:
    Py_ssize_t first, n, home  # its block
    Py_ssize_t next_cell, n_pairs
    uint64_t[BLOCK_WORDS] lost  # the rows that are left to the scan
    Shortlists lists
    Codes codes, tile  # of the block's rows, by row; and of those that `members` lists
    Py_ssize_t[MAX_TILE_ROWS] members
    float[MAX_TILE_ROWS] bounds
    double* home_squares
    uint64_t* visitors  # BLOCK_WORDS for each cell, which are cleared as it is visited
    uint64_t* allowed  # a bit for each point, valid only around the range being swept
    float* scratch
    Sweep sweep


@cython.final
cdef class CellJoin(Job):
    """Cell c has float64 `centres[c]`, and the table's rows from `starts[c]` to `starts[c + 1]`.

    The table has a Euclidean screen without axes. Its rows are reported by their (n,) `names`.
    Shortlists keep the rows within this many `deviations` of the k-th estimate.
    After a run, `n_wasted` counts the evaluations that finer codes would have spared.
    """

    cdef ScanPoints table
    cdef Screen centre_screen
    cdef Matrix centres
    cdef Codes point_codes, centre_codes
    cdef const int64_t[::1] starts, names, places
    cdef const int64_t[:, ::1] blocks
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] ids
    cdef Worker** workers
    cdef Team team
    cdef int n_workers
    cdef float error_share
    cdef double reach
    cdef readonly Py_ssize_t block_rows
    cdef readonly int64_t n_pairs, n_wasted, n_unanswered

    def __init__(self, ScanPoints table, cnp.ndarray centres, starts, names, Py_ssize_t k,
                 double deviations, Team team):
        cdef Screen screen = table.screen
        self.table, self.starts, self.names, self.team = table, starts, names, team
        self.hold_matrix(&self.centres, centres)
        self.centre_screen = Screen(screen.centre, screen.frame.unit).write(centres, 0, team)
        # Along the line to another point, a code's error has a deviation of its length over the
        # root of d. A list adds up four such errors, whose sum has twice that.
        self.error_share = 0.5 * deviations / sqrt(self.centres.d)
        self.point_codes, self.centre_codes = screen.codes, self.centre_screen.codes
        self.hold_array(&self.point_codes.error, screen.terms[2] * np.float32(self.error_share))
        self.hold_array(&self.centre_codes.error, np.zeros_like(self.centre_screen.terms[2]))
        self.block_rows = clamp(BLOCK_BYTES // (8 * shortlist_capacity(k) + 16 * k), 1,
                                64 * BLOCK_WORDS)
        self.n_workers = team.workers(2e3 * len(names))
        self.workers = <Worker**>self.allocate(self.n_workers * sizeof(Worker*))
        for i in range(self.n_workers):
            self.workers[i] = self.new_worker(k)

    cdef Worker* new_worker(self, Py_ssize_t k) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Shortlists* lists = &worker.lists
        cdef Py_ssize_t n = self.block_rows, d = self.centres.d, capacity = shortlist_capacity(k)
        cdef Py_ssize_t visitor_bytes = self.centres.n * BLOCK_WORDS * sizeof(uint64_t)
        memset(worker, 0, sizeof(Worker))
        worker.codes, worker.tile = query_codes(self, n, d), query_codes(self, 1, d)
        worker.codes.width = 1
        worker.home_squares = <double*>self.allocate((n + VECTOR_PAD) * sizeof(double))
        worker.visitors = <uint64_t*>memset(self.allocate(visitor_bytes), 0, visitor_bytes)
        worker.allowed = <uint64_t*>self.allocate((len(self.names) // 64 + 1) * sizeof(uint64_t))
        worker.sweep.allowed = worker.allowed
        worker.scratch = <float*>self.allocate(coding_bytes(d))
        lists.metric, lists.frame = &self.table.metric, &self.table.screen.frame
        lists.rows, lists.queries = self.table.rows, &self.table.rows.points
        lists.k, lists.heap_step, lists.capacity, lists.skip_own = k, k, capacity, True
        lists.query_errors, lists.point_errors = worker.codes.error, self.point_codes.error
        lists.decoded = self.allocate(stored_scratch_bytes(self.table.rows))
        lists.distances = <double*>self.allocate(n * k * sizeof(double))
        lists.ids = <int64_t*>self.allocate(n * k * sizeof(int64_t))
        lists.tallies = <Tally*>self.allocate(n * sizeof(Tally))
        lists.candidates = <Candidate*>self.allocate(n * capacity * sizeof(Candidate))
        lists.bounds = <float*>self.allocate(n * sizeof(float))
        lists.keys = <double*>self.allocate((capacity + VECTOR_PAD) * sizeof(double))
        lists.points = <int64_t*>self.allocate((capacity + VECTOR_PAD) * sizeof(int64_t))
        return worker

    def run(self, blocks, places, double reach, distances, ids, bint verbose):
        """Search for (m, 3) `blocks`: a first row, a number of rows up to `block_rows`, and a cell.

        Row i fills row `places[i]` of the outputs, which have k columns, or is UNANSWERED there.
        """
        self.blocks, self.places, self.reach = blocks, places, reach
        self.distances, self.ids, self.label = distances, ids, "search" if verbose else None
        self.n_pairs = self.n_wasted = self.n_unanswered = 0
        self.team.run(self, len(blocks), self.n_workers)

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        if step == 0:
            worker.first, worker.n = self.blocks[task, 0], self.blocks[task, 1]
            worker.home, worker.next_cell, worker.n_pairs = self.blocks[task, 2], 0, 0
            self.begin(worker)
            self.sweep_home(worker)
        cdef Py_ssize_t most_pairs = worker.n_pairs + STEP_PAIRS
        while worker.next_cell < self.centres.n:
            if worker.n_pairs > most_pairs:
                return True
            self.visit(worker, worker.next_cell)
            worker.next_cell += 1
        self.end(worker)
        return False

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef int64_t home = worker.home
        cdef Matrix point
        worker.lists.first, worker.lists.n_settled_early = worker.first, 0
        memset(worker.lost, 0, sizeof(worker.lost))
        for i in range(worker.n):
            point = stored_points(self.table.rows, worker.first + i, 1, worker.lists.decoded)
            tiles.quantise(worker.lists.frame, &point, 0, &worker.codes, i, worker.scratch)
            tiles.row_keys(SUM_SQUARES, &point, 0, &self.centres, &home, 1, worker.home_squares + i)
            worker.codes.error[i] *= self.error_share
            worker.lists.bounds[i] = INFINITY
            clear(&worker.lists, i, INFINITY)

    cdef void sweep_home(self, Worker* worker) noexcept nogil:
        """Sweep the block's own cell, and note which others each row will visit."""
        cdef Py_ssize_t r, n, done = 0
        while done < worker.n:
            n = min(tiles.tile_rows, worker.n - done)
            for r in range(n):
                enlist(worker, r, done + r)
            aim(worker, n, self.starts[worker.home], self.starts[worker.home + 1])
            prime(&worker.lists, worker.members, &worker.tile, 0, &self.point_codes, &worker.sweep)
            self.sweep_cell(worker, n, worker.home)
            self.choose_cells(worker, n)
            done += n
        memset(worker.visitors + worker.home * BLOCK_WORDS, 0, BLOCK_WORDS * sizeof(uint64_t))

    cdef void choose_cells(self, Worker* worker, int n) noexcept nogil:
        cdef double r, unit = worker.lists.frame.unit
        cdef Py_ssize_t s, i
        cdef Py_ssize_t[MAX_TILE_ROWS] n_cells
        cdef const Survivor* survivor
        for s in range(n):
            i, n_cells[s] = worker.members[s], 0
            if worker.lists.tallies[i].n_waiting >= worker.lists.k:
                prune(&worker.lists, i)
            r = worker.lists.bounds[i]
            worker.bounds[s] = sqrt(worker.home_squares[i] * unit * unit + self.reach * r * r)
        aim(worker, n, 0, self.centres.n)
        while worker.sweep.next < worker.sweep.stop:
            tiles.screen_sweep(&worker.tile, 0, worker.bounds, &self.centre_codes, NULL,
                               &worker.sweep)
            for s in range(worker.sweep.n_survivors):
                survivor = worker.sweep.survivors + s
                i = worker.members[survivor.row]
                worker.visitors[survivor.point * BLOCK_WORDS + (i >> 6)] |= 1ULL << (i & 63)
                n_cells[survivor.row] += 1
        for s in range(n):
            i = worker.members[s]
            worker.lost[i >> 6] |= <uint64_t>(2 * n_cells[s] > self.centres.n) << (i & 63)

    cdef inline void visit(self, Worker* worker, Py_ssize_t cell) noexcept nogil:
        cdef uint64_t* visitors = worker.visitors + cell * BLOCK_WORDS
        cdef Py_ssize_t word
        cdef int n = 0
        for word in range(ceil_div(worker.n, 64)):
            visitors[word] &= ~worker.lost[word]
            while visitors[word]:
                enlist(worker, n, 64 * word + lowest_bit(visitors[word]))
                visitors[word], n = visitors[word] & (visitors[word] - 1), n + 1
                if n == tiles.tile_rows:
                    self.sweep_cell(worker, n, cell)
                    n = 0
        if n:
            self.sweep_cell(worker, n, cell)

    cdef void sweep_cell(self, Worker* worker, int n, Py_ssize_t cell) noexcept nogil:
        """Offer a cell's survivors to the n members of the tile."""
        cdef const Survivor* survivor
        cdef Py_ssize_t s
        aim(worker, n, self.starts[cell], self.starts[cell + 1])
        worker.n_pairs += n * (self.starts[cell + 1] - self.starts[cell])
        while worker.sweep.next < worker.sweep.stop:
            for s in range(n):
                worker.bounds[s] = worker.lists.bounds[worker.members[s]]
            tiles.screen_sweep(&worker.tile, 0, worker.bounds, &self.point_codes, NULL,
                               &worker.sweep)
            for s in range(worker.sweep.n_survivors):
                survivor = worker.sweep.survivors + s
                offer(&worker.lists, worker.members[survivor.row], survivor.point,
                      <float>survivor.estimate)

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t i, s, k = worker.lists.k
        cdef double* distances
        cdef int64_t* ids
        cdef bint has_ties
        for i in range(worker.n):
            distances = &self.distances[self.places[worker.first + i], 0]
            ids, has_ties = &self.ids[self.places[worker.first + i], 0], False
            for s in range(ceil_div(k, 8) + 1):
                prefetch(distances + 8 * s)
                prefetch(ids + 8 * s)
            finish(&worker.lists, i, i + 1)
            if is_set(worker.lost, i) or worker.lists.tallies[i].n_vacant:
                ids[0] = LEFT_TO_SCAN
                fetch_add(&self.n_unanswered, 1)
                continue
            memcpy(distances, worker.lists.distances + i * k, k * sizeof(double))
            for s in range(k):
                ids[s] = self.names[worker.lists.ids[i * k + s]]
            for s in range(k - 1):
                has_ties |= distances[s] == distances[s + 1]
            if has_ties:  # which go by name
                sort_hits(distances, ids, k)
        fetch_add(&self.n_pairs, worker.n_pairs)
        fetch_add(&self.n_wasted, worker.lists.n_settled_early)


cdef inline void enlist(Worker* worker, Py_ssize_t r, Py_ssize_t i) noexcept nogil:
    """Make the block's row i the tile's row r."""
    cdef Py_ssize_t g, n_groups = worker.codes.n_groups, width = worker.tile.width
    cdef const int32_t* row = <int32_t*>worker.codes.bytes + i * n_groups
    cdef int32_t* column = <int32_t*>worker.tile.bytes + r
    for g in range(n_groups):
        column[g * width] = row[g]
    worker.members[r], worker.tile.scale[r] = i, worker.codes.scale[i]
    worker.tile.square[r], worker.tile.error[r] = worker.codes.square[i], worker.codes.error[i]


cdef inline void aim(Worker* worker, int n, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Get a sweep ready, for n rows and a range of points that need not begin a panel."""
    cdef Py_ssize_t word
    for word in range(first >> 6, stop >> 6):
        worker.allowed[word] = ~0ULL
    worker.allowed[stop >> 6] = (1ULL << (stop & 63)) - 1
    worker.allowed[first >> 6] &= ~0ULL << (first & 63)
    worker.sweep.next, worker.sweep.stop = first & -tiles.panel_width, stop
    worker.sweep.n_rows = n
