"""The k nearest neighbours by a scan that takes the nearest points first, and skips the far ones.

Points and queries are sorted so that runs of them have places close together. A tile of queries
sweeps only the panels whose box one of them reaches. Its bounds are nearly final after its first
chunk, so few of the later pairs survive the screen.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.brute.nearest cimport BruteNearest
from nnkit._core.brute.places cimport BOX_POINTS, CHUNK_BOXES, PLACE_WIDTH, Places, SortedPanels
from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints
from nnkit._core.brute.screen cimport refining_cost, sweeping_cost
from nnkit._core.brute.shortlist cimport Shortlists
from nnkit._core.metric.stored cimport stored_points
from nnkit._core.runtime.matrix cimport address, item_size, part
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport PACKET, SUM_SQUARES, Matrix, Packet, Sweep

cnp.import_array()

cdef enum:
    # Blocks differ in cost, so each thread takes several. Larger ones read the codes less often.
    BLOCKS_PER_THREAD = 12
    MOST_BLOCK_QUERIES = 240
    # A block's copy of its queries.
    BLOCK_BYTES = 1 << 20


cdef struct Tour:
    # What a worker holds for its block, besides the scan's own.
    Matrix queries
    Packet* packets  # of their places
    float* slacks
    int64_t* homes  # of each tile: the chunk that it sweeps first
    int64_t* chunks  # in the order of their visits
    double* gaps  # from each chunk's middle to the nearest tile, squared
    float* own_gaps  # and to one tile
    uint64_t* reached  # the allowed points in the boxes that the tile in hand reaches
    Py_ssize_t n_steps  # that were taken before the block fell back on the plain order, or 0


@cython.final
cdef class SortedNearest(BruteNearest):
    """A task is a run of the sorted queries. It copies them, and writes their answers back.

    A point that must skip itself seeks one neighbour more, and drops itself from those.
    """

    cdef SortedPanels panels
    cdef Places places  # of the queries
    cdef const int64_t[::1] order  # of the queries
    cdef Tour** tours
    cdef Py_ssize_t packet_size, n_chunks
    cdef bint drops_own
    cdef double refining, allowance  # nanoseconds: for a pair, and for a query's survivors in all
    cdef readonly bint left_order  # whether any block did

    cdef int search(self, Team team) except -1:
        cdef Py_ssize_t d = self.data.d, row_bytes = d * item_size(self.queries.single)
        self.drops_own, self.shared.skip_own = self.shared.skip_own, False
        self.shared.k = self.shared.heap_step = self.shared.k + self.drops_own
        self.packet_size = PACKET - PACKET % tiles.tile_rows
        self.n_chunks = self.panels.chunk_boxes.shape[0]
        self.refining, self.allowance = refining_cost(d), self.data.n * sweeping_cost(d)
        cdef Py_ssize_t size = min(self.queries.n // (BLOCKS_PER_THREAD * self.n_workers),
                                   BLOCK_BYTES // row_bytes)
        self.equip(clamp(size, self.packet_size, MOST_BLOCK_QUERIES), self.data.n)
        cdef int worker
        self.tours = <Tour**>self.allocate(self.n_workers * sizeof(Tour*))
        for worker in range(self.n_workers):
            self.tours[worker] = self.make_tour()
            self.lists[worker].queries = &self.tours[worker].queries
            self.lists[worker].distances = <double*>self.allocate(
                self.block_size * self.shared.k * sizeof(double))
            self.lists[worker].ids = <int64_t*>self.allocate(
                self.block_size * self.shared.k * sizeof(int64_t))
        return self.run(team)

    cdef Tour* make_tour(self) except NULL:
        cdef Py_ssize_t p, d = self.data.d, size = self.block_size
        cdef Py_ssize_t n_packets = ceil_div(size, self.packet_size)
        cdef Tour* tour = <Tour*>self.allocate(sizeof(Tour))
        tour.queries = Matrix(self.allocate(size * d * item_size(self.queries.single)), size, d, d,
                              1, self.queries.single)
        tour.packets = <Packet*>self.allocate(n_packets * sizeof(Packet))
        for p in range(n_packets):
            tour.packets[p].columns = <double*>self.allocate(PLACE_WIDTH * PACKET * sizeof(double))
            tour.packets[p].d, tour.packets[p].kind = PLACE_WIDTH, SUM_SQUARES
            tour.packets[p].periods = NULL
            memset(tour.packets[p].columns, 0, PLACE_WIDTH * PACKET * sizeof(double))
            memset(tour.packets[p].bounds, 0, PACKET * sizeof(double))
        tour.slacks = <float*>self.allocate(size * sizeof(float))
        tour.homes = <int64_t*>self.allocate(size * sizeof(int64_t))
        tour.chunks = <int64_t*>self.allocate(self.n_chunks * sizeof(int64_t))
        tour.gaps = <double*>self.allocate(self.n_chunks * sizeof(double))
        tour.own_gaps = <float*>self.allocate(self.n_chunks * sizeof(float))
        tour.reached = <uint64_t*>self.allocate(self.n_chunks * CHUNK_BOXES * sizeof(uint64_t))
        return tour

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef QueryBlock* block = self.blocks[worker]
        cdef Tour* tour = self.tours[worker]
        cdef Py_ssize_t p
        if step == 0:
            self.start(block, task)
            self.set_out(block, tour)
        elif tour.n_steps:
            return Scan.step(self, worker, task, step - tour.n_steps)
        elif step > self.n_chunks:
            self.end(block)
            return False
        else:
            for p in range(ceil_div(block.n, self.packet_size)):
                self.visit(block, tour, p, tour.chunks[step - 1])
        # The ordinary scan has better ways with so many survivors, and starts the block anew.
        if (block.n_refined * self.refining + block.n_wasted * self.evaluation_cost
                > block.n * self.allowance):
            tour.n_steps, self.left_order = step + 1, True
        return True

    cdef void begin(self, QueryBlock* block) noexcept nogil:
        cdef Matrix* copies = &self.tours[block.worker].queries
        cdef Matrix query
        cdef Py_ssize_t i, row
        for i in range(block.n):
            row = self.order[block.first + i]
            query = (stored_points(self.stored, row, 1, block.unpacked) if self.queries.data == NULL
                     else part(&self.queries, row, 1, 0, copies.d))
            memcpy(address(copies, i, 0), query.data, copies.d * item_size(copies.single))
        block.sweep.allowed, block.swept = self.allowed, self.codes[0]
        self.clear_lists(block)

    cdef Matrix query_points(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        return part(&self.tours[block.worker].queries, i, n, 0, self.data.d)

    cdef void set_out(self, QueryBlock* block, Tour* tour) noexcept nogil:
        """Sweep each tile's nearest chunk, and put all the chunks in order for the block."""
        cdef Py_ssize_t i, j, c, tile = 0
        for i in range(block.n):
            tour.slacks[i] = self.places.slacks[self.order[block.first + i]]
            for j in range(PLACE_WIDTH):
                tour.packets[i // self.packet_size].columns[j * PACKET + i % self.packet_size] = (
                    self.places.at[self.order[block.first + i], j])
        for c in range(self.n_chunks):
            tour.chunks[c], tour.gaps[c] = c, INFINITY
        tour.n_steps = block.n_refined = 0
        block.sweep.allowed, block.swept = &self.panels.allowed[0], self.panels.screen.codes
        while tile < block.n:
            tour.homes[tile] = self.find_home(tour, self.order[block.first + tile])
            if self.short_codes == NULL:
                self.aim(block, tile, tour.homes[tile])
                self.look_ahead(block, tile)
            self.sweep_chunk(block, tile, tour.homes[tile])
            tile += tiles.tile_rows
        sort_hits(tour.gaps, tour.chunks, self.n_chunks)
        block.sweep.allowed = tour.reached

    cdef Py_ssize_t find_home(self, Tour* tour, Py_ssize_t query) noexcept nogil:
        """Return the chunk whose middle is nearest to a query's place, and lower the `gaps`."""
        cdef Py_ssize_t c, j, home = 0, n = self.n_chunks
        cdef float* gaps = tour.own_gaps
        cdef const float* middles
        cdef float at, least = INFINITY
        memset(gaps, 0, n * sizeof(float))
        for j in range(PLACE_WIDTH):
            at, middles = self.places.at[query, j], &self.panels.middles[j, 0]
            for c in range(n):
                gaps[c] += (middles[c] - at) * (middles[c] - at)
        for c in range(n):
            tour.gaps[c] = min(tour.gaps[c], gaps[c])
            if gaps[c] < least:
                home, least = c, gaps[c]
        return home

    cdef void visit(self, QueryBlock* block, Tour* tour, Py_ssize_t p,
                    Py_ssize_t chunk) noexcept nogil:
        """Sweep the boxes of a chunk that each tile of packet p reaches."""
        cdef uint32_t[CHUNK_BOXES] touching
        cdef Packet* packet = tour.packets + p
        cdef Py_ssize_t i, b, first = p * self.packet_size, boxes = chunk * CHUNK_BOXES
        cdef Py_ssize_t n = min(self.packet_size, block.n - first), tile = first
        cdef uint32_t own, lanes = (<uint64_t>1 << n) - 1, reaching = 0
        cdef double reach
        for i in range(n):
            reach = <double>block.bounds[first + i] + tour.slacks[first + i]
            packet.bounds[i] = reach * reach
        lanes = tiles.touch_box(packet, &self.panels.chunk_boxes[chunk, 0], lanes)
        for b in range(CHUNK_BOXES if lanes else 0):
            touching[b] = tiles.touch_box(packet, &self.panels.boxes[boxes + b, 0], lanes)
            reaching |= touching[b]
        own = (1 << tiles.tile_rows) - 1
        while tile < first + n:
            if reaching & own and tour.homes[tile] != chunk:
                for b in range(CHUNK_BOXES):
                    tour.reached[boxes + b] = (self.panels.allowed[boxes + b]
                                               & -<uint64_t>(touching[b] & own != 0))
                self.sweep_chunk(block, tile, chunk)
            tile, own = tile + tiles.tile_rows, own << tiles.tile_rows

    cdef inline void aim(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t chunk) noexcept nogil:
        block.sweep.n_rows = min(tiles.tile_rows, block.n - tile)
        block.sweep.next = chunk * CHUNK_BOXES * BOX_POINTS
        block.sweep.stop = min(block.sweep.next + CHUNK_BOXES * BOX_POINTS, self.data.n)

    cdef void sweep_chunk(self, QueryBlock* block, Py_ssize_t tile,
                          Py_ssize_t chunk) noexcept nogil:
        cdef Sweep* sweep = &block.sweep
        cdef const int64_t* rows = &self.panels.rows[0]
        cdef const float* bounds = block.bounds + tile
        cdef int s
        self.aim(block, tile, chunk)
        while sweep.next < sweep.stop:
            if self.short_codes == NULL:
                tiles.screen_sweep(&block.codes, tile, bounds, &block.swept, NULL, sweep)
            else:
                tiles.list_pairs(&block.short_codes, tile, bounds, &block.swept, NULL, sweep)
            for s in range(sweep.n_survivors):
                sweep.survivors[s].point = rows[sweep.survivors[s].point]
            if self.short_codes != NULL:
                block.n_refined += sweep.n_survivors
                tiles.refine_sweep(&block.row_codes, tile, bounds, self.codes, NULL, sweep)
            self.take_screened(block, tile)

    cdef void end(self, QueryBlock* block) noexcept nogil:
        cdef const Shortlists* lists = self.lists[block.worker]
        cdef Py_ssize_t i, j, s, row, k = lists.k - self.drops_own
        BruteNearest.end(self, block)
        for i in range(block.n):
            row, s = self.order[block.first + i], i * lists.k
            for j in range(row * k, (row + 1) * k):
                s += self.drops_own and lists.ids[s] == row
                self.shared.distances[j], self.shared.ids[j] = lists.distances[s], lists.ids[s]
                s += 1


def nearest_sorted(ScanPoints table, cnp.ndarray queries, SortedPanels panels, Places places, order,
                   cnp.ndarray allowed, bint skip_own, double max_distance, cnp.ndarray distances,
                   cnp.ndarray ids, Team team, bint verbose):
    """Do as `nearest` does, for a Euclidean screen and a k below an eighth of the points.

    `panels` has the points, and the same `allowed`. The m queries have `places`, and are taken in
    the (m,) `order`.
    """
    cdef SortedNearest job = SortedNearest(table, queries, allowed, skip_own, max_distance,
                                           distances, ids, team, verbose)
    if job.codes == NULL or job.products:
        raise SystemError("A sorted scan needs the screen of distances.")
    job.panels, job.places, job.order = panels, places, order
    job.search(team)
    return job
