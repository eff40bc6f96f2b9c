"""Approximate search by multi-probe hashing (Lv, Josephson, Wang, Charikar and Li 2007).

Each stage passes fewer rows to a dearer one. Buckets give candidates, likeliest bucket first.
Their sketches pick the finalists. The int8 screen and the canonical distance then find the true
k nearest among those.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core._brute_scan cimport Table
from nnkit._core._lsh_tables cimport (
    BUCKET_PAD, PLANE_SPREAD, Sketches, Tables, bucket_of, table_key,
)
from nnkit._core._metric cimport Metric, canonical_distances
from nnkit._core._order cimport sort_hits
from nnkit._core._runtime cimport Job, Team, ceil_div, fetch_add, is_set, prefetch, tiles
from nnkit._core._screen cimport query_codes
from nnkit._core._tiles cimport MAX_TILE_ROWS, SKETCH_PLANES, VECTOR_PAD, Codes, Matrix, Sketch

cnp.import_array()

cdef enum:
    MAX_BITS = 32
    # Candidates sifted under one bound.
    SIFT_RUN = 512
    # Buckets are ranked by sorting their costs into levels, this many to a bit.
    LEVELS_PER_BIT = 8
    N_LEVELS = 256

# A neighbour's odds of lying across a plane halve with each 1 / SHARPNESS of a typical margin.
cdef double SHARPNESS = 12


cdef struct Probe:
    const uint32_t* rows
    uint32_t key, size
    float cost  # minus log2 of the odds that a neighbour is in this bucket
    int level


cdef inline float rough_log2(float x) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &x, sizeof(bits))
    return (bits - (127 << 23)) * <float>2.0 ** -23


cdef struct Worker:
    Codes tile, query
    int32_t* products
    Sketch[MAX_TILE_ROWS] sketches
    Probe* probes
    uint8_t* seen  # a bit for each row, all clear between queries
    uint32_t* candidates
    double* keys  # the finalists
    int64_t* rows
    double* scratch
    Py_ssize_t n_finalists
    double bound


@cython.final
cdef class Search(Job):
    """A task is a tile of queries, which are hashed together, and a step is one of them."""

    cdef Sketches sketches
    cdef Tables tables
    cdef Metric metric
    cdef Matrix data, queries
    cdef const uint64_t* live
    cdef const int64_t* own_rows  # that each query skips; or NULL
    cdef Py_ssize_t k, n_candidates, n_finalists
    cdef const int64_t[:, ::1] flips
    cdef double max_distance
    cdef double* distances
    cdef int64_t* rows
    cdef Worker** workers
    cdef int64_t n_sifted

    cdef Worker* new_worker(self) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Py_ssize_t d = self.data.d, n_groups = self.sketches.screen.codes.n_groups
        cdef Py_ssize_t seen_bytes = self.data.n // 8 + 1
        cdef Py_ssize_t n_probes = self.tables.n_tables * len(self.flips)
        cdef Py_ssize_t capacity = 2 * self.n_finalists + SIFT_RUN + VECTOR_PAD
        worker.tile = query_codes(self, tiles.tile_rows, d)
        worker.query = query_codes(self, 1, 4 * n_groups)
        worker.query.width, worker.query.limit, worker.query.bias = 1, tiles.code_limit, 0
        worker.products = <int32_t*>self.allocate(4 * (tiles.tile_rows * SKETCH_PLANES + d + 64))
        worker.probes = <Probe*>self.allocate(n_probes * sizeof(Probe))
        worker.seen = <uint8_t*>memset(self.allocate(seen_bytes), 0, seen_bytes)
        worker.candidates = <uint32_t*>self.allocate(4 * (self.n_candidates + SIFT_RUN))
        worker.keys = <double*>self.allocate(capacity * sizeof(double))
        worker.rows = <int64_t*>self.allocate(capacity * sizeof(int64_t))
        worker.scratch = <double*>self.allocate((capacity + d) * sizeof(double))
        return worker

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t first = task * tiles.tile_rows
        cdef Py_ssize_t n = min(tiles.tile_rows, self.queries.n - first)
        if step == 0:
            self.sketches.hash_tile(&self.queries, first, n, &worker.tile, worker.products,
                                    worker.sketches)
        self.list_probes(worker, step)
        self.pick_finalists(worker, worker.sketches + step,
                            self.own_rows[first + step] if self.own_rows else -1)
        self.decide(worker, first + step)
        return step + 1 < n

    cdef void list_probes(self, Worker* worker, Py_ssize_t r) noexcept nogil:
        """List the buckets near that of the tile's query r, in every table."""
        cdef const int32_t* products = worker.products + r * SKETCH_PLANES
        cdef double[MAX_BITS + VECTOR_PAD] costs, ranked_costs
        cdef int64_t[MAX_BITS + VECTOR_PAD] bits, ranked_bits
        cdef Py_ssize_t table, b, i, n_bits = self.tables.n_bits, n = self.flips.shape[0]
        cdef const int64_t* picks
        cdef const Probe* parent
        cdef Probe* probes
        cdef double scale = SHARPNESS * worker.tile.scale[r] / (
            <double>PLANE_SPREAD * worker.sketches[r].length or 1
        )
        memset(costs, 0, sizeof(costs))
        for table in range(self.tables.n_tables):
            picks, probes = &self.tables.picks[table, 0], worker.probes + table * n
            for b in range(n_bits):  # made distinct, which spares the sort its ties
                costs[b], bits[b] = (fabs(products[picks[b]]) + b / 64.0) * scale, 1LL << b
            tiles.sort_short(costs, bits, n_bits, ranked_costs, ranked_bits)
            probes[0].key, probes[0].cost = table_key(worker.sketches + r, picks, n_bits), 0
            for i in range(1, n):
                parent, b = probes + self.flips[i, 0], self.flips[i, 1]
                probes[i].key = parent.key ^ ranked_bits[b]
                probes[i].cost = parent.cost + ranked_costs[b]
            for i in range(n):
                probes[i].key = bucket_of(probes[i].key, n_bits, self.tables.slot_bits)
                prefetch(&self.tables.spans[table, probes[i].key, 0])

    cdef Py_ssize_t choose_probes(self, Worker* worker) noexcept nogil:
        """Keep the buckets whose rows are each likeliest, up to the budget; return how many."""
        cdef Py_ssize_t table, i, per_table = self.flips.shape[0], budget = self.n_candidates
        cdef Probe* probe = worker.probes
        cdef const uint32_t* span
        cdef int64_t[N_LEVELS] sizes
        memset(sizes, 0, sizeof(sizes))
        for table in range(self.tables.n_tables):
            for _ in range(per_table):
                span = &self.tables.spans[table, probe.key, 0]
                probe.rows, probe.size = &self.tables.rows[table, span[0]], min(span[1], budget)
                probe.level = <int>min(LEVELS_PER_BIT * (probe.cost + rough_log2(probe.size + 1)),
                                       N_LEVELS - 1.0)
                sizes[probe.level] += probe.size
                probe += 1

        cdef Py_ssize_t last = 0, n_chosen = 0
        while sizes[last] < budget and last < N_LEVELS - 1:
            budget, last = budget - sizes[last], last + 1
        for i in range(self.tables.n_tables * per_table):
            probe = worker.probes + n_chosen
            probe[0] = worker.probes[i]
            prefetch(probe.rows)
            if probe.level == last:
                probe.size = min(probe.size, budget)
                budget -= probe.size
            n_chosen += (probe.level <= last) & (probe.size > 0)
        return n_chosen

    cdef Py_ssize_t list_candidates(self, Worker* worker, int64_t own) noexcept nogil:
        """List the distinct rows in the chosen buckets, and return how many."""
        cdef uint32_t* candidates = worker.candidates
        cdef uint8_t* seen = worker.seen
        cdef const Probe* probe
        cdef Py_ssize_t i, copied, total = 0, n = 0
        cdef uint32_t row
        for i in range(self.choose_probes(worker)):
            probe, copied = worker.probes + i, 0
            while copied < probe.size:  # whole runs, since most buckets then need no loop
                memcpy(candidates + total + copied, probe.rows + copied, 4 * BUCKET_PAD)
                copied += BUCKET_PAD
            total += probe.size

        if own >= 0:
            seen[own >> 3] = 1 << (own & 7)
        for i in range(total):
            candidates[n] = row = candidates[i]
            n += not (seen[row >> 3] >> (row & 7)) & 1
            seen[row >> 3] |= 1 << (row & 7)
        for i in range(n):
            seen[candidates[i] >> 3] = 0
        seen[max(own, 0) >> 3] = 0
        return n

    cdef void pick_finalists(self, Worker* worker, const Sketch* sketch,
                             int64_t own) noexcept nogil:
        cdef uint32_t* candidates = worker.candidates
        cdef Py_ssize_t row, unlisted = self.tables.n_rows
        cdef Py_ssize_t n = self.list_candidates(worker, own), done = 0
        if n < self.n_finalists:  # the query is far from every bucket, so all sketches are read
            n = unlisted = 0

        worker.n_finalists, worker.bound = 0, INFINITY
        while done < n:
            self.sift(worker, sketch, candidates + done, min(n - done, SIFT_RUN))
            done += SIFT_RUN
        fetch_add(&self.n_sifted, n + self.data.n - unlisted)
        n = 0
        for row in range(unlisted, self.data.n):
            candidates[n] = row
            n += is_set(self.live, row) & (row != own)
            if n == SIFT_RUN or row == self.data.n - 1:
                self.sift(worker, sketch, candidates, n)
                n = 0
        self.trim(worker)

    cdef inline void sift(self, Worker* worker, const Sketch* sketch, const uint32_t* rows,
                          Py_ssize_t n) noexcept nogil:
        worker.n_finalists += tiles.sift_sketches(
            sketch, self.sketches.sketches, self.sketches.cosines, rows, n, worker.bound,
            worker.keys + worker.n_finalists, worker.rows + worker.n_finalists,
        )
        if worker.n_finalists > 2 * self.n_finalists:
            self.trim(worker)

    cdef inline void trim(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t n = worker.n_finalists
        if n > self.n_finalists:
            worker.bound = tiles.kth_smallest(worker.keys, n, self.n_finalists, worker.scratch)
            n = tiles.keep_within(worker.keys, worker.rows, n, worker.bound)
            worker.n_finalists = min(n, self.n_finalists)

    cdef void decide(self, Worker* worker, Py_ssize_t query) noexcept nogil:
        cdef const Codes* codes = &self.sketches.screen.codes
        cdef double* keys = worker.keys
        cdef int64_t* rows = worker.rows
        cdef Py_ssize_t i, n = worker.n_finalists, k = self.k
        tiles.quantise(&self.sketches.screen.frame, &self.queries, query, &worker.query, 0,
                       <float*>worker.scratch)
        tiles.screen_rows(&worker.query, codes, rows, n, keys)
        for i in range(n):
            worker.scratch[i] = keys[i] + codes.error[rows[i]]
            keys[i] -= codes.error[rows[i]]
        n = tiles.keep_within(keys, rows, n, 2.0 * worker.query.error[0]
                              + tiles.kth_smallest(worker.scratch, n, k, worker.scratch))
        canonical_distances(&self.metric, &self.queries, query, &self.data, rows, n, keys)
        n = tiles.keep_within(keys, rows, n, self.max_distance)
        sort_hits(keys, rows, n)
        for i in range(k):
            self.distances[query * k + i] = keys[i] if i < n else INFINITY
            self.rows[query * k + i] = rows[i] if i < n else -1


def nearest(Table table, cnp.ndarray live, Sketches sketches, Tables tables,
            const int64_t[:, ::1] flips, Py_ssize_t n_candidates, Py_ssize_t n_finalists,
            cnp.ndarray queries, cnp.ndarray own_rows, double max_distance, cnp.ndarray distances,
            cnp.ndarray rows, Team team):
    """Fill the (m, k) outputs, and return the number of sketches that were compared.

    There must be more live rows than `n_finalists`, which is at least k. Each table's probe i is
    probe `flips[i, 0]` with one more bit flipped: the least certain but `flips[i, 1]`. Rows that
    came after the tables were filled are candidates for every query.
    """
    cdef Search job = Search()
    job.sketches, job.tables, job.metric = sketches, tables, table.metric
    job.hold_array(&job.live, live)
    job.hold_matrix(&job.data, table.points)
    job.hold_matrix(&job.queries, queries)
    job.hold_array(&job.own_rows, own_rows)
    job.k = cnp.PyArray_DIM(distances, cnp.PyArray_NDIM(distances) - 1)
    job.n_candidates, job.n_finalists, job.max_distance = n_candidates, n_finalists, max_distance
    job.flips = flips
    job.hold_array(&job.distances, distances)
    job.hold_array(&job.rows, rows)

    cdef Py_ssize_t n_tasks = ceil_div(job.queries.n, tiles.tile_rows)
    cdef int worker, n_workers = team.workers(job.queries.n * (5e3 + 5 * n_candidates))
    n_workers = min(n_workers, n_tasks)
    job.workers = <Worker**>job.allocate(n_workers * sizeof(Worker*))
    for worker in range(n_workers):
        job.workers[worker] = job.new_worker()
    team.run(job, n_tasks, n_workers, "search")
    return job.n_sifted
