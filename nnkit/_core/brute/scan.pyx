"""The brute-force loop: blocks of queries pass over chunks of points, and nothing else is kept.

Pairs are ruled out in the cheapest way that works: by the int8 screen, of short rows first if it
has axes; by direct tiles where there is no screen, or it lets too many through; or not at all, if
queries are too few for tiles or the metric has none. That last is the plain scan, which serves any
metric. Packed rows are sifted by counts of bits instead.
Subclasses of `Scan` say how far each query reaches, and decide on what is left.
"""

cimport numpy as cnp
from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint32_t, uint64_t

from nnkit._core.brute.screen cimport (
    Gauge, Screen, coding_bytes, panel_bytes, product_bound, query_codes, refining_cost,
    sweeping_cost,
)
from nnkit._core.brute.sift cimport aim, can_sift, list_found
from nnkit._core.metric.bits cimport describe, make_slices, repays_slicing
from nnkit._core.metric.direct cimport (
    MAX_TILE_COLUMNS, chunk_points, is_slow, repays_packing, suits_single, tile_of_rows,
    workers_for,
)
from nnkit._core.metric.distance cimport Distance, outer_key
from nnkit._core.metric.gaps cimport gap_floor, gap_margin
from nnkit._core.metric.stored cimport as_stored, decoded_bytes, stored_points, stored_scratch_bytes
from nnkit._core.runtime.matrix cimport item_size, part, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, is_set, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, MAX_SURVIVORS, MAX_TILE_ROWS, MINUS_PRODUCT, SLICE_POINTS,
    UNTILED, BitQuery, Matrix, Survivor, Sweep,
)

cnp.import_array()

cdef enum:
    # Queries that share each reading and packing of a chunk, at most.
    BLOCK_QUERIES = 480
    # With fewer queries than this for each thread, the threads split the points instead.
    LEAST_BLOCK_QUERIES = 48
    # Besides its sweep, a query costs about as much as this many evaluations.
    QUERY_EVALUATIONS = 12
    # Points in a step, at most. Even if all of them tie, a step then takes tens of milliseconds.
    MAX_CHUNK = 2048
    # A chunk of short rows has at least this many, which repay the setting up of a sweep.
    LEAST_SHORT_CHUNK = 256
    # Fewer queries than this do not repay laying out a chunk's codes in panels.
    LEAST_PANEL_QUERIES = 20
    # Chunks are visited this prime apart. Taken in order, sorted data could bring ever nearer
    # points, which no bound found so far would rule out.
    CHUNK_STRIDE = 1_000_000_007
    # Float32 keys with gaps may err by one part in this, but for one query in this.
    COARSE_RATIO = 64


cdef class ScanPoints:
    """C-contiguous (n, d) points, their largest magnitude and their screen, which may be None.

    Only searches for neighbours take `StoredPoints` in place of an array.
    """

    def __init__(self, points, double magnitude, Distance distance, Screen screen):
        self.points, self.magnitude, self.screen = points, magnitude, screen
        self.distance = distance  # which owns what `metric` points into
        self.metric, self.stored = distance.metric, as_stored(points)
        self.rows = &self.stored.rows


cdef class Scan(Job):
    """A task is a block of queries with a slice of the points, and a step is a chunk of those."""

    cdef int bind(self, ScanPoints table, cnp.ndarray queries, cnp.ndarray allowed, bint screened,
                  Team team) except -1:
        """Take the inputs. `allowed` has a bit for each point, and then zeros.

        `queries` of None stands for the points.
        """
        self.scanned, self.metric, self.stored = table, table.metric, table.rows
        self.products = self.metric.norm.kind == MINUS_PRODUCT
        self.hold_array(&self.allowed, allowed)
        self.data = self.queries = table.rows.points
        if queries is not None:
            self.hold_matrix(&self.queries, queries)
        if screened and table.screen is not None:
            self.frame, self.codes = &table.screen.frame, &table.screen.codes
            if table.screen.axes is not None:
                self.short_codes = &table.screen.short.codes
                self.most_refined = (
                    sweeping_cost(self.data.d) - sweeping_cost(4 * self.short_codes.n_groups)
                ) / refining_cost(self.data.d)
        self.single = suits_single(&self.metric.norm, &self.data, &self.queries, table.magnitude)
        self.tiled = repays_packing(&self.metric.norm, self.queries.n, self.data.d)
        if self.metric.norm.ratio:  # whose tiles give only lower bounds, from any points
            self.single, self.tiled = True, self.data.d <= MAX_TILE_COLUMNS and self.queries.n > 2

        # Rough nanoseconds, for a pair in a direct tile and for a canonical distance.
        self.pair_cost = (self.data.d + 4) * 0.16 * item_size(self.single) / tiles.panel_width
        self.evaluation_cost = 20 + 0.15 * self.data.d
        if is_slow(&self.metric.norm):
            self.pair_cost *= 4 if self.metric.norm.ratio else 16
        if self.metric.norm.kind == UNTILED:
            self.evaluation_cost *= 8
        if self.metric.norm.n_bits:
            self.sifted = can_sift(&self.metric.norm) and not self.queries.single
            self.evaluation_cost = 5 + 0.4 * self.queries.d
            # A query evaluates about a thousand rows while its limit is still loose.
            self.pair_cost = self.evaluation_cost * (0.03 + 1000. / (self.data.n + 1000))
        cdef Py_ssize_t n_evaluated = min(self.data.n, <Py_ssize_t>QUERY_EVALUATIONS)
        self.n_workers = workers_for(
            &self.metric.norm, team,
            self.pair_cost * self.data.n * (self.queries.n + 16) / (1 if self.codes == NULL else 4)
            + self.evaluation_cost * n_evaluated * self.queries.n
        )
        if not self.tiled:
            self.pair_cost = self.evaluation_cost
        return 0

    cdef int plan(self, Py_ssize_t most_queries, Py_ssize_t least_points) except -1:
        """Cut the work into equal tasks, within these sizes of a block and of a slice."""
        cdef Py_ssize_t m = self.queries.n, n = self.data.n, d = self.data.d
        self.chunk = chunk_points(d, MAX_CHUNK)
        self.panel_points = chunk_points(d * item_size(self.single), MAX_CHUNK)
        if self.codes == NULL:
            self.chunk = self.panel_points
        if self.short_codes != NULL:
            self.chunk = max(self.chunk, <Py_ssize_t>LEAST_SHORT_CHUNK)
        if self.sifted:
            self.chunk = round_up(self.chunk, SLICE_POINTS)
        most_queries = clamp(<Py_ssize_t>(2e7 / (self.pair_cost * self.chunk)), 1,
                             clamp(most_queries, 1, BLOCK_QUERIES))

        self.n_slices = 1
        if m < self.n_workers * LEAST_BLOCK_QUERIES:
            self.n_slices = clamp(n // max(least_points, self.chunk), 1, self.n_workers)
        self.slice_size = round_up(ceil_div(n, self.n_slices), MAX_PANEL_WIDTH)
        self.n_slices = ceil_div(n, self.slice_size)
        cdef Py_ssize_t n_blocks = round_up(ceil_div(m, most_queries),
                                            ceil_div(self.n_workers, self.n_slices))
        self.block_size = ceil_div(m, n_blocks)
        if self.block_size > tiles.tile_rows:
            self.block_size = round_up(self.block_size, tiles.tile_rows)

        cdef QueryBlock* block
        cdef int worker
        cdef Py_ssize_t packed = self.panel_points * d * item_size(self.single) if self.tiled else 0
        if self.short_codes != NULL and self.block_size >= LEAST_PANEL_QUERIES:
            packed = max(packed, panel_bytes(self.codes, self.chunk))
        self.blocks = <QueryBlock**>self.allocate(self.n_workers * sizeof(QueryBlock*))
        for worker in range(self.n_workers):
            block = self.blocks[worker] = <QueryBlock*>self.allocate(sizeof(QueryBlock))
            block.worker, block.sweep.allowed, block.slices = worker, self.allowed, NULL
            if self.data.data == NULL:
                block.decoded = self.allocate(stored_scratch_bytes(self.stored))
                block.unpacked = self.allocate(
                    decoded_bytes(self.stored, self.panel_points if self.tiled else MAX_TILE_ROWS)
                )
            if self.metric.norm.gaps and self.tiled:
                block.floors = <double*>self.allocate(self.block_size * sizeof(double))
            if self.products:
                block.gauges = <Gauge*>self.allocate(self.block_size * sizeof(Gauge))
            if self.codes != NULL:
                block.codes = query_codes(self, self.block_size, d)
                block.bounds = <float*>self.allocate(self.block_size * sizeof(float))
                block.scratch = <float*>self.allocate(coding_bytes(d))
                block.swept = self.codes[0]
            if self.short_codes != NULL:
                block.codes.run_starts = NULL  # as for the points
                block.row_codes = self.scanned.screen.query_rows(self, self.block_size)
                block.short_codes = query_codes(self, self.block_size,
                                                4 * self.short_codes.n_groups)
            if self.sifted:
                block.bit_queries = <BitQuery*>self.allocate(self.block_size * sizeof(BitQuery))
                if repays_slicing(&self.metric.norm, &self.queries, self.block_size, n):
                    block.slices = make_slices(self, d, self.block_size)
            if self.tiled:
                block.rows = self.allocate(tiles.tile_rows * d * sizeof(double))
            if packed:
                block.panels = self.allocate(packed)
        return 0

    cdef int run(self, Team team) except -1:
        return team.run(self, ceil_div(self.queries.n, self.block_size) * self.n_slices,
                        self.n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef QueryBlock* block = self.blocks[worker]
        if step == 0:
            self.start(block, task)
        cdef Py_ssize_t n_chunks = ceil_div(block.end - block.begin, self.chunk)
        if step >= n_chunks:
            self.end(block)
            return False

        cdef Py_ssize_t first = block.begin + step * CHUNK_STRIDE % n_chunks * self.chunk
        cdef Py_ssize_t stop = min(first + self.chunk, block.end), tile = 0
        # The screen may waste half of what direct tiles would cost up to this chunk. It gets a head
        # start, since bounds begin loose.
        cdef double allowance = (self.pair_cost * block.n * (block.end - block.begin)
                                 * (0.05 + 0.5 * (step + 1) / n_chunks))
        # While bounds are still infinite, short codes would leave every pair.
        block.leading = self.short_codes != NULL
        block.n_refined = stop - first if step == 0 and self.limit(block, 0) == INFINITY else 0
        while block.screening and tile < block.n:
            block.sweep.n_rows = min(tiles.tile_rows, block.n - tile)
            self.choose_codes(block, tile, first, stop)
            if step == 0 and not block.leading:
                block.sweep.next, block.sweep.stop = first, stop
                self.look_ahead(block, tile)
            self.screen_tile(block, tile, first, stop)
            tile += tiles.tile_rows
            if block.n_wasted * self.evaluation_cost > allowance:
                self.leave_screen(block)
                block.screening, self.left_screen = False, True
        if self.sifted:
            self.compare_bits(block, first, stop)
        elif tile < block.n and self.tiled:
            self.compare_directly(block, tile, first, stop)
        elif tile < block.n:
            self.compare_pairs(block, tile, first, stop)
        return True

    cdef void choose_codes(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                           Py_ssize_t stop) noexcept nogil:
        """Give up short codes for the rest of a chunk, if they have left too many of its pairs."""
        if (block.leading and block.n - tile >= LEAST_PANEL_QUERIES
                and block.n_refined > self.most_refined * (tile + 1) * (stop - first)):
            block.swept = self.scanned.screen.as_panels(first, stop, block.panels)
            block.leading = False

    cdef Matrix query_points(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        """Return n of a block's queries, from its i-th. They last until `unpacked` is next used."""
        if self.queries.data == NULL:
            return stored_points(self.stored, block.first + i, n, block.unpacked)
        return part(&self.queries, block.first + i, n, 0, self.queries.d)

    cdef void start(self, QueryBlock* block, Py_ssize_t task) noexcept nogil:
        cdef Matrix query
        cdef Py_ssize_t i
        cdef uint32_t* columns = NULL if block.slices == NULL else block.slices.columns
        block.first = task // self.n_slices * self.block_size
        block.n = min(self.block_size, self.queries.n - block.first)
        block.slice = task % self.n_slices
        block.begin = block.slice * self.slice_size
        block.end = min(block.begin + self.slice_size, self.data.n)
        if self.later_only:
            block.begin = clamp(block.first - block.first % MAX_PANEL_WIDTH, block.begin, block.end)
        block.screening, block.n_wasted = self.codes != NULL, 0
        self.begin(block)
        for i in range(block.n if self.sifted else 0):
            columns = describe(block.bit_queries + i, &self.queries, block.first + i, columns)
        for i in range(block.n if self.metric.norm.gaps and self.tiled else 0):
            query = self.query_points(block, i, 1)
            block.floors[i] = gap_floor(&self.metric.norm, &query, 0)
        for i in range(block.n if block.screening else 0):
            query = self.query_points(block, i, 1)
            if self.products:
                block.gauges[i] = self.scanned.screen.code_for_products(&query, &block.codes, i,
                                                                        block.scratch)
                block.bounds[i] = product_bound(block.gauges + i, self.limit(block, i))
            else:
                tiles.quantise(self.frame, &query, 0, &block.codes, i, block.scratch)
                block.bounds[i] = screen_bound(&self.metric, self.frame, self.limit(block, i))
        i = 0
        while self.short_codes != NULL and i < block.n:
            query = self.query_points(block, i, min(tiles.tile_rows, block.n - i))
            self.scanned.screen.code_tile(&query, &block.row_codes, &block.short_codes, i,
                                          block.scratch)
            i += query.n

    cdef void screen_tile(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                          Py_ssize_t stop) noexcept nogil:
        block.sweep.next, block.sweep.stop = first, stop
        while block.sweep.next < stop:
            if self.products:
                tiles.product_sweep(&block.codes, tile, block.bounds + tile, self.codes,
                                    &block.sweep)
            elif block.leading:
                tiles.list_pairs(&block.short_codes, tile, block.bounds + tile, self.short_codes,
                                 NULL, &block.sweep)
                block.n_refined += block.sweep.n_survivors
                tiles.refine_sweep(&block.row_codes, tile, block.bounds + tile, self.codes, NULL,
                                   &block.sweep)
            else:
                tiles.screen_sweep(&block.codes, tile, block.bounds + tile, &block.swept, NULL,
                                   &block.sweep)
            self.take_screened(block, tile)

    cdef bint estimates_suffice(self, QueryBlock* block) noexcept nogil:
        """Say whether float32 is fine enough for nearly all of a block's queries, with gaps."""
        cdef Py_ssize_t i, n_coarse = 0
        for i in range(block.n):
            n_coarse += (COARSE_RATIO * block.floors[i]
                         >= min(outer_key(&self.metric, self.limit(block, i)), 1e30))
        return COARSE_RATIO * n_coarse <= block.n

    cdef double direct_floor(self, const Matrix* queries, Py_ssize_t i) noexcept nogil:
        """Return the error in a query's direct keys that is not relative to the keys themselves."""
        cdef double total = 0
        cdef Py_ssize_t j
        if not self.products:
            return FLT_MIN if self.single else 0
        # Products cancel, so their rounding is relative to the sum of their magnitudes.
        for j in range(queries.d):
            total += fabs(value(queries, i, j))
        return 4 * self.metric.slack * (total * self.scanned.magnitude) + DBL_MIN

    cdef void compare_directly(self, QueryBlock* block, Py_ssize_t first_tile, Py_ssize_t first,
                               Py_ssize_t stop) noexcept nogil:
        cdef double[MAX_TILE_ROWS] bounds, floors
        cdef Matrix points, queries
        cdef const Survivor* survivor
        cdef const void* rows
        cdef Py_ssize_t tile, r, s, d = self.data.d
        # Bounds are widened by the error of a float32 key: `margin` covers the rounding of d
        # differences and their sum, and `floors` cover the rest.
        cdef double margin = 1 + (d + 8) * 2.0 ** -23 if self.single else 1
        cdef bint single = self.single, rounds_gaps = False
        if self.metric.norm.gaps and self.estimates_suffice(block):
            single, rounds_gaps, margin = True, True, gap_margin(d)
        while first < stop:
            block.sweep.stop = min(first + self.panel_points, stop)
            points = stored_points(self.stored, first, block.sweep.stop - first, block.unpacked)
            tiles.pack_panels(&points, 0, points.n, single, block.panels)
            tile = first_tile
            while tile < block.n:
                block.sweep.next, block.sweep.n_rows = first, min(tiles.tile_rows, block.n - tile)
                queries = self.query_points(block, tile, block.sweep.n_rows)
                rows = tile_of_rows(&queries, 0, single, block.rows)
                for r in range(block.sweep.n_rows):
                    floors[r] = (block.floors[tile + r] if rounds_gaps
                                 else self.direct_floor(&queries, r))
                    bounds[r] = (outer_key(&self.metric, self.limit(block, tile + r))
                                 * margin + floors[r])
                while block.sweep.next < block.sweep.stop:
                    tiles.direct_sweep(&self.metric.norm, single, rows, block.panels, first, d,
                                       bounds, &block.sweep)
                    if bounds[0] == INFINITY:
                        put_best_first(&block.sweep)
                    for s in range(block.sweep.n_survivors):
                        survivor = block.sweep.survivors + s
                        r = survivor.row
                        if survivor.estimate <= bounds[r] or bounds[r] > 1e38:
                            block.points[0] = survivor.point
                            self.take(block, tile + r, 1)
                            bounds[r] = (outer_key(&self.metric, self.limit(block, tile + r))
                                         * margin + floors[r])
                tile += tiles.tile_rows
            first = block.sweep.stop

    cdef void compare_pairs(self, QueryBlock* block, Py_ssize_t first_query, Py_ssize_t first,
                            Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, point, n
        for i in range(first_query, block.n):
            n = 0
            for point in range(first, stop):
                block.points[n] = point
                n += is_set(self.allowed, point)
                if n == MAX_SURVIVORS or point == stop - 1:
                    self.take(block, i, n)
                    n = 0

    cdef void compare_bits(self, QueryBlock* block, Py_ssize_t first,
                           Py_ssize_t stop) noexcept nogil:
        cdef uint64_t[SLICE_POINTS >> 6] found
        cdef Py_ssize_t i, n, size = SLICE_POINTS
        cdef Matrix rows
        if block.slices == NULL and self.limit(block, 0) == INFINITY:
            size = 64  # a few rows set a limit, which spares most of the others an evaluation
        while first < stop:
            rows = part(&self.data, first, min(stop - first, size), 0, self.data.d)
            size = min(3 * size, <Py_ssize_t>SLICE_POINTS)
            if block.slices != NULL:
                tiles.slice_bits(&rows, &block.slices.panel)
            for i in range(block.n):
                aim(block.bit_queries + i, &self.metric.norm, self.limit(block, i))
                if block.slices != NULL:
                    tiles.sift_slices(block.bit_queries + i, &block.slices.panel, found)
                else:
                    tiles.sift_bit_rows(block.bit_queries + i, &rows, found)
                n = list_found(found, self.allowed, first, rows.n, block.points)
                while n:
                    self.take(block, i, n)
                    n = list_found(found, self.allowed, first, rows.n, block.points)
            first += rows.n

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        """Get ready for a new block."""

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        """Return the greatest reported distance that may still matter to query i."""
        return 0

    cdef void look_ahead(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        """Tighten a tile's first bounds from the sweep's points, before it screens any."""

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        """Deal with the sweep's survivors, for the queries from `tile` on."""

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        """Evaluate the first n of `block.points` for query i, and keep those that qualify."""

    cdef void leave_screen(self, QueryBlock* block) noexcept nogil:
        """Decide on any survivors of the screen that were put off."""

    cdef void end(self, QueryBlock* block) noexcept nogil:
        """Finish a block."""


cdef inline void put_best_first(Sweep* sweep) noexcept nogil:
    """Begin each row's run of survivors with its least, whose distance may rule out the others."""
    cdef Survivor* survivors = sweep.survivors
    cdef int best, s = 0, first
    cdef double least
    while s < sweep.n_survivors:
        first = best = s
        least = INFINITY
        while s < sweep.n_survivors and survivors[s].row == survivors[first].row:
            best = s if survivors[s].estimate < least else best
            least, s = min(least, survivors[s].estimate), s + 1
        survivors[first], survivors[best] = survivors[best], survivors[first]
