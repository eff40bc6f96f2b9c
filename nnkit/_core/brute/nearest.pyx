"""The k nearest neighbours by brute force."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints, screen_bound
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.brute.shortlist cimport (
    Candidate, Shortlists, Tally, clear, evaluate, finish, finish_row, kth_distance, offer, prime,
    settle, shortlist_capacity,
)
from nnkit._core.metric.direct cimport CHUNK_BYTES
from nnkit._core.metric.stored cimport stored_scratch_bytes
from nnkit._core.runtime.matrix cimport item_size
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, VECTOR_PAD, Codes, Survivor, Sweep
from nnkit._core.system.scheduler cimport give_way

cnp.import_array()


cdef extern from * nogil:
    """
    #define read_published(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
    #define publish(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
    """
    int64_t read_published(const int64_t* at)
    void publish(int64_t* at, int64_t value)

cdef enum:
    # Memory that shortlists may take beyond what the size of the data allows.
    SHORTLIST_BYTES = 40 << 20
    # Columns evaluated in finishing one block, about 50 ms of them.
    FINISH_VALUES = 1 << 28
    # A self-search has this many blocks for each thread, if it can, so that none waits for another.
    BLOCKS_PER_THREAD = 8
    # With fewer blocks in all, it is not worth halving.
    LEAST_SYMMETRIC_BLOCKS = 16
    # Its blocks hold this many times the codes if they are swept short, and so are seldom read.
    SHORT_BLOCK_FACTOR = 3


cdef class BruteNearest(Scan):
    def __init__(self, ScanPoints table, cnp.ndarray queries, cnp.ndarray allowed, bint skip_own,
                 double max_distance, cnp.ndarray distances, cnp.ndarray ids, Team team,
                 bint verbose):
        cdef Py_ssize_t k = cnp.PyArray_DIM(distances, cnp.PyArray_NDIM(distances) - 1)
        # Where a large share of the points must be evaluated anyway, a screen saves nothing.
        self.bind(table, queries, allowed, 8 * k < table.rows.points.n, team)
        self.max_distance, self.label = max_distance, "search" if verbose else None
        self.shared.metric, self.shared.frame = &self.metric, self.frame
        self.shared.rows, self.shared.queries = self.stored, &self.queries
        self.shared.k = self.shared.heap_step = k
        self.shared.skip_own = skip_own
        self.hold_array(&self.shared.distances, distances)
        self.hold_array(&self.shared.ids, ids)
        if self.codes != NULL:
            self.shared.capacity = shortlist_capacity(k)
            self.shared.point_errors = self.codes.error

    cdef int make_lists(self) except -1:
        cdef Py_ssize_t padded = self.shared.capacity + VECTOR_PAD
        cdef Shortlists* lists
        cdef int worker
        self.lists = <Shortlists**>self.allocate(self.n_workers * sizeof(Shortlists*))
        for worker in range(self.n_workers):
            lists = self.lists[worker] = <Shortlists*>self.allocate(sizeof(Shortlists))
            lists[0] = self.shared
            if self.data.data == NULL:
                lists.decoded = self.allocate(stored_scratch_bytes(self.stored))
            lists.keys = <double*>self.allocate(padded * sizeof(double))
            lists.points = <int64_t*>self.allocate(padded * sizeof(int64_t))
        return 0

    cdef int make_room(self, Shortlists* lists, Py_ssize_t n) except -1:
        lists.tallies = <Tally*>self.allocate(n * sizeof(Tally))
        lists.candidates = <Candidate*>self.allocate(n * lists.capacity * sizeof(Candidate))
        return 0

    cdef Py_ssize_t finishable(self) noexcept:
        """Return how many queries one step can finish."""
        return FINISH_VALUES // (self.shared.k * (self.data.d + 1000)) + 1

    cdef int equip(self, Py_ssize_t most_queries, Py_ssize_t least_points) except -1:
        """Do as `plan` does, and give each worker the lists for a block."""
        cdef Py_ssize_t list_bytes = (self.shared.capacity + 2) * sizeof(Candidate)
        self.plan(min(most_queries, SHORTLIST_BYTES // (self.n_workers * list_bytes),
                      self.finishable()), least_points)
        self.make_lists()
        cdef int worker
        for worker in range(self.n_workers):
            self.make_room(self.lists[worker], self.block_size)
        return 0

    cdef int search(self, Team team) except -1:
        cdef Py_ssize_t k = self.shared.k, m = self.queries.n
        self.equip(m, max(16 * k, m * k // 4))
        if self.n_slices > 1:
            self.slice_distances = <double*>self.allocate(m * self.n_slices * k * sizeof(double))
            self.slice_ids = <int64_t*>self.allocate(m * self.n_slices * k * sizeof(int64_t))
        self.run(team)
        if self.n_slices > 1:
            with nogil:
                self.merge_slices()
        return 0

    cdef void merge_slices(self) noexcept nogil:
        cdef Py_ssize_t i, s, n, k = self.shared.k, width = self.n_slices * k
        cdef double* distances
        cdef int64_t* ids
        for i in range(self.queries.n):
            distances, ids, n = self.slice_distances + i * width, self.slice_ids + i * width, 0
            for s in range(width):
                distances[n], ids[n] = distances[s], ids[s]
                n += ids[s] >= 0
            finish_row(distances, ids, n, k)
            memcpy(self.shared.distances + i * k, distances, k * sizeof(double))
            memcpy(self.shared.ids + i * k, ids, k * sizeof(int64_t))

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        cdef Shortlists* lists = self.lists[block.worker]
        cdef Py_ssize_t at = (block.first * self.n_slices + block.slice) * lists.k
        lists.first, lists.heap_step = block.first, self.n_slices * lists.k
        if self.n_slices > 1:
            lists.distances, lists.ids = self.slice_distances + at, self.slice_ids + at
        else:
            lists.distances, lists.ids = self.shared.distances + at, self.shared.ids + at
        self.clear_lists(block)

    cdef void clear_lists(self, QueryBlock* block) noexcept nogil:
        cdef Shortlists* lists = self.lists[block.worker]
        cdef Py_ssize_t i
        lists.bounds, lists.query_errors = block.bounds, block.codes.error
        lists.gauges, lists.n_settled_early = block.gauges, 0
        for i in range(block.n):
            clear(lists, i, self.max_distance)

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return kth_distance(self.lists[block.worker], i)

    cdef void look_ahead(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        prime_tile(self.lists[block.worker], &block.codes, tile, &block.swept, &block.sweep)

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        cdef Shortlists* lists = self.lists[block.worker]
        cdef const Survivor* survivor
        cdef int s
        for s in range(block.sweep.n_survivors):
            survivor = block.sweep.survivors + s
            offer(lists, tile + survivor.row, survivor.point, <float>survivor.estimate)
        block.n_wasted = lists.n_settled_early

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        evaluate(self.lists[block.worker], i, block.points, n, block.distances)

    cdef void leave_screen(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(block.n):
            settle(self.lists[block.worker], i)

    cdef void end(self, QueryBlock* block) noexcept nogil:
        finish(self.lists[block.worker], 0, block.n)


cdef inline void prime_tile(Shortlists* lists, const Codes* queries, Py_ssize_t tile,
                            const Codes* points, Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t[MAX_TILE_ROWS] rows
    cdef Py_ssize_t r
    for r in range(MAX_TILE_ROWS):
        rows[r] = tile + r
    prime(lists, rows, queries, tile, points, sweep)


@cython.final
cdef class SymmetricNearest(BruteNearest):
    """A self-search that screens each pair once, for both of its points.

    Blocks meet as in a round-robin tournament, so that no two tasks of a round share a block.
    In the first round each block meets itself, and in the last it is finished. No barrier parts the
    rounds. A task waits only for its own blocks, whose last tasks began about a round ago.
    """

    cdef Codes own_codes, own_short_codes
    cdef int64_t* rounds_done  # by each block
    cdef Sweep** sweeps
    cdef Py_ssize_t n_blocks
    cdef bint abandoned

    cdef bint pays(self) noexcept:
        """Choose the blocks, and say whether there are enough and every shortlist fits at once."""
        cdef Py_ssize_t n = self.data.n, d = self.data.d
        # A block is whole tiles and whole panels, and a panel's width is even.
        cdef Py_ssize_t unit = tiles.tile_rows * tiles.panel_width // (2 - tiles.tile_rows % 2)
        cdef Py_ssize_t size = CHUNK_BYTES * (1 if self.short_codes == NULL else SHORT_BLOCK_FACTOR)
        size = clamp(min(size // d, n // (BLOCKS_PER_THREAD * self.n_workers)), unit, 2048)
        size = min(size, max(unit, self.finishable() // 2))
        # Each query has its own units for products, so one estimate cannot serve both points.
        if self.codes == NULL or self.products:
            return False
        if n < unit * max(2 * self.n_workers, <int>LEAST_SYMMETRIC_BLOCKS):
            return False
        self.block_size = size - size % unit
        self.n_blocks = round_up(ceil_div(n, self.block_size), 2)
        cdef Py_ssize_t spare = 150 + d * item_size(self.data.single) // 2
        return n * (self.shared.capacity * <Py_ssize_t>sizeof(Candidate) - spare) < SHORTLIST_BYTES

    cdef int search(self, Team team) except -1:
        cdef Py_ssize_t i, n = self.data.n, padded = self.n_blocks * self.block_size
        cdef Codes* short_codes = NULL
        if self.short_codes == NULL:
            self.own_codes = query_codes(self, n, self.data.d)
        else:
            self.own_codes = self.scanned.screen.query_rows(self, n)
            self.own_short_codes = query_codes(self, n, 4 * self.short_codes.n_groups)
            short_codes = &self.own_short_codes
        self.scanned.screen.code_all(self.scanned.stored, &self.own_codes, short_codes, 0, team)
        self.share_errors()
        self.shared.bounds = <float*>self.allocate(padded * sizeof(float))
        self.make_room(&self.shared, n)
        self.make_lists()
        cdef float bound = screen_bound(&self.metric, self.frame, self.max_distance)
        for i in range(padded):
            self.shared.bounds[i] = bound
        self.sweeps = <Sweep**>self.allocate(self.n_workers * sizeof(Sweep*))
        for i in range(self.n_workers):
            self.sweeps[i] = <Sweep*>self.allocate(sizeof(Sweep))
            self.sweeps[i].allowed = self.allowed
        self.hold_array(&self.rounds_done, np.zeros(self.n_blocks, np.int64))
        return team.run(self, self.n_blocks // 2 * (self.n_blocks + 1), self.n_workers)

    cdef int share_errors(self) except -1:
        """Give the lists errors that hold whichever point of a pair was coded as the query.

        Queries may have finer codes than points. Only the sum of a pair's errors is used, so any
        shift from one side to the other is valid. The median gap between a point's two errors keeps
        the sums tight.
        """
        cdef float[:, ::1] errors = np.empty((2, self.data.n), dtype=np.float32)
        memcpy(&errors[0, 0], self.own_codes.error, self.data.n * sizeof(float))
        memcpy(&errors[1, 0], self.codes.error, self.data.n * sizeof(float))
        as_query, as_point = errors.base
        with np.errstate(invalid="ignore"):  # a point that has no code has infinite errors
            shift = np.median(np.nan_to_num((as_point - as_query)[::self.data.n // 256 + 1]))
        self.hold_array(&self.shared.query_errors, np.maximum(as_query, as_point - shift))
        self.hold_array(&self.shared.point_errors, np.maximum(as_point, as_query + shift))
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t last = self.n_blocks - 1, half = self.n_blocks // 2
        cdef Py_ssize_t turn = task // half, seat = task % half
        # The last block stays put while the others turn in a circle.
        cdef Py_ssize_t a = (turn + seat) % last, b = (turn + last - seat) % last if seat else last
        if self.abandoned:
            return False
        if min(read_published(self.rounds_done + a), read_published(self.rounds_done + b)) < turn:
            give_way()
            return True
        if 0 < turn <= last:
            self.meet(worker, a, b, turn)
        else:
            self.take_alone(worker, a, turn)
            self.take_alone(worker, b, turn)
        publish(self.rounds_done + a, turn + 1)
        publish(self.rounds_done + b, turn + 1)
        return False

    cdef void take_alone(self, int worker, Py_ssize_t a, Py_ssize_t turn) noexcept nogil:
        """Do a block's first round, or its last."""
        cdef Py_ssize_t i, first = a * self.block_size
        cdef Py_ssize_t stop = min(first + self.block_size, self.data.n)
        if turn:
            finish(self.lists[worker], first, stop)
            return
        for i in range(first, stop):
            clear(self.lists[worker], i, self.max_distance)
        self.meet(worker, a, a, turn)

    cdef void meet(self, int worker, Py_ssize_t a, Py_ssize_t b, Py_ssize_t turn) noexcept nogil:
        cdef Shortlists* lists = self.lists[worker]
        cdef Sweep* sweep = self.sweeps[worker]
        cdef const Survivor* survivor
        cdef const float* point_bounds = NULL if a == b else lists.bounds
        cdef Py_ssize_t s, n = self.data.n
        cdef Py_ssize_t tile = a * self.block_size, stop = min(tile + self.block_size, n)
        # As in `Scan.step`, but giving up here means starting again with an ordinary search, so a
        # screen that wastes evaluations must be dropped sooner.
        cdef double allowance = (self.pair_cost * n * n / self.n_workers
                                 * (0.02 + 0.3 * turn / self.n_blocks))
        sweep.stop = min((b + 1) * self.block_size, n)
        while tile < stop and not self.abandoned:
            sweep.next, sweep.n_rows = b * self.block_size, min(tiles.tile_rows, stop - tile)
            if a == b and self.short_codes == NULL:
                prime_tile(lists, &self.own_codes, tile, self.codes, sweep)
            while sweep.next < sweep.stop:
                if self.short_codes == NULL:
                    tiles.screen_sweep(&self.own_codes, tile, lists.bounds + tile, self.codes,
                                       point_bounds, sweep)
                else:
                    tiles.list_pairs(&self.own_short_codes, tile, lists.bounds + tile,
                                     self.short_codes, point_bounds, sweep)
                    tiles.refine_sweep(&self.own_codes, tile, lists.bounds + tile, self.codes,
                                       point_bounds, sweep)
                for s in range(sweep.n_survivors):
                    survivor = sweep.survivors + s
                    offer(lists, tile + survivor.row, survivor.point, <float>survivor.estimate)
                    if a != b:
                        offer(lists, survivor.point, tile + survivor.row, <float>survivor.estimate)
            tile += tiles.tile_rows
            if lists.n_settled_early * self.evaluation_cost > allowance:
                self.abandoned = True


def nearest(ScanPoints table, cnp.ndarray queries, cnp.ndarray allowed, bint skip_own,
            double max_distance, cnp.ndarray distances, cnp.ndarray ids, Team team, bint verbose):
    """Fill the (m, k) outputs for (m, d) `queries`, with m > 0, and return the finished job.

    `allowed` has a bit for each of the n points. For one query, the outputs may be (k,). With
    `skip_own`, query i is point i and skips it. `queries` of None stands for the points.
    """
    cdef BruteNearest job = BruteNearest(table, queries, allowed, skip_own, max_distance, distances,
                                         ids, team, verbose)
    job.search(team)
    return job


def nearest_symmetric(ScanPoints table, cnp.ndarray everything, bint skip_own, double max_distance,
                      cnp.ndarray distances, cnp.ndarray ids, Team team, bint verbose):
    """Try to search the points against themselves in half the time; return whether it did.

    The outputs are (n, k), and hold no answer if it did not. `everything` has a set bit for each of
    the n points.
    """
    cdef SymmetricNearest job = SymmetricNearest(table, None, everything, skip_own,
                                                 max_distance, distances, ids, team, verbose)
    if not job.pays():
        return False
    job.search(team)
    return not job.abandoned
