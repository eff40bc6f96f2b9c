"""Approximate search by multi-probe hashing (Lv, Josephson, Wang, Charikar and Li 2007).

Each stage passes fewer rows to a dearer one. Buckets give candidates, likeliest bucket first.
Their sketches pick the finalists. The int8 screen and the canonical distance then find the true
k nearest among those.

A query first spends the effort that was tuned on a sample of the data. If what it finds shows it to
be unlike that sample, it goes on until its own evidence suffices (Aumüller, Christiani, Pagh and
Vesterli 2019): the neighbours so far bound the angle to any better one, and so the chance of a
miss.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_SQRT1_2, erfc, log, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._core.brute.scan cimport ScanPoints
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.lsh.probes cimport (
    N_TAILS, TAIL_STEPS, Probe, Probes, RankedBits, Tail, begin_probes, list_probes, miss_chance,
    read_buckets,
)
from nnkit._core.lsh.tables cimport BUCKET_PAD, PLANE_SPREAD, HashTables, Sketches
from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.metric.stored cimport prefetch_stored, stored_distances, stored_scratch_bytes
from nnkit._core.runtime.hits cimport LEFT_TO_SCAN
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Job, Team, ceil_div, is_set, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_TILE_ROWS, SKETCH_PLANES, VECTOR_PAD, Codes, Matrix, Sketch,
)

cnp.import_array()

cdef enum:
    # Candidates sifted under one bound: at first, and by a query that searches on.
    TUNED_RUN = 512
    SIFT_RUN = 2048
    # A query's largest code. Every instruction set multiplies up to this exactly, so all agree.
    QUERY_LIMIT = 64
    # The neighbours by which a query is judged.
    N_JUDGED = 10
    N_PREFETCHED = 32

# Rounding to 8 bits moves a point by less than this share of its length.
cdef double ROUNDING = 0.02
# Each round of probes brings the rows read to so many times as many.
cdef double FIRST_GROWTH = 2.5, LEAST_GROWTH = 1.25, MOST_GROWTH = 3

cdef Tail[N_TAILS] TAILS
for _step in range(N_TAILS):
    TAILS[_step].same = 1 - 0.5 * erfc(M_SQRT1_2 * _step / <double>TAIL_STEPS)
    TAILS[_step].odds = 1 / TAILS[_step].same - 1


cdef struct Plan:
    Py_ssize_t n_candidates, n_finalists  # the tuned effort
    double most_reach, most_offset  # the `strangeness` up to which that is trusted
    double most_missed  # the chance that a stranger query must get below,
    Py_ssize_t most_candidates, most_finalists  # within this effort
    Py_ssize_t per_probe  # candidates for each probe that a table lists


cdef struct Worker:
    Codes tile, query
    int32_t* products
    Sketch[MAX_TILE_ROWS] sketches
    const Sketch* sketch  # the current query's
    Probes probes
    uint8_t* seen  # a bit for each row, all clear between queries
    uint32_t* candidates
    double* keys  # of the `n_sifted` candidates that have passed the sift
    int64_t* sifted
    double* estimates  # the screen's, of the finalists that may be among the nearest
    int64_t* rows
    double* scratch
    void* decoded
    Py_ssize_t index, n_candidates, n_finalists, n_kept, n_sifted
    double bound  # on the keys of the tuned number of finalists
    double reach, mean_reach  # in the frame's units: squares, of the k-th distance and of all k
    bint gave_up
    int64_t n_compared  # sketches, for all its queries


@cython.final
cdef class HashSearch(Job):
    """A task is a tile of queries, which are hashed together, and a step is one of them."""

    cdef Sketches sketches
    cdef HashTables tables
    cdef DistanceView metric
    cdef ScanPoints table
    cdef Matrix data, queries  # of the first, only the shape is read
    cdef const uint64_t* live
    cdef const int64_t[:, ::1] skipped  # for each query, padded with -1; or None
    cdef const int64_t* flips
    cdef const float[:, ::1] cosines
    cdef double[:, ::1] strangeness  # for each query; or None
    cdef Plan plan
    cdef Py_ssize_t k, n_flips
    cdef double max_distance
    cdef double* distances
    cdef int64_t* rows
    cdef Worker** workers

    cdef Worker* new_worker(self) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Py_ssize_t d = self.data.d, n_groups = self.sketches.screen.codes.n_groups
        cdef Py_ssize_t seen_bytes = self.data.n // 8 + 1, n_tables = self.tables.n_tables
        cdef Py_ssize_t capacity = self.k + 2 * (self.plan.n_finalists + SIFT_RUN) + VECTOR_PAD
        worker.tile = query_codes(self, tiles.tile_rows, d)
        worker.query = query_codes(self, 1, 4 * n_groups)
        worker.query.width, worker.query.limit, worker.query.bias = 1, QUERY_LIMIT, 0
        worker.tile.run_starts = worker.query.run_starts = NULL  # as in `Sketches.write`
        worker.products = <int32_t*>self.allocate(4 * (tiles.tile_rows * SKETCH_PLANES + d + 64))
        worker.probes = Probes(
            self.flips, <RankedBits*>self.allocate(n_tables * sizeof(RankedBits)),
            <Probe*>self.allocate(n_tables * self.n_flips * sizeof(Probe)),
            <Probe**>self.allocate((n_tables * self.n_flips + 1) * sizeof(Probe*)),
            <float*>self.allocate(self.n_flips * sizeof(float)), n_tables, 0, 0,
        )
        worker.seen = <uint8_t*>memset(self.allocate(seen_bytes), 0, seen_bytes)
        worker.candidates = <uint32_t*>self.allocate(
            4 * (self.plan.most_candidates + self.data.n - self.tables.n_rows + BUCKET_PAD)
        )
        worker.keys = <double*>self.allocate(capacity * sizeof(double))
        worker.sifted = <int64_t*>self.allocate(capacity * sizeof(int64_t))
        worker.estimates = <double*>self.allocate(capacity * sizeof(double))
        worker.rows = <int64_t*>self.allocate(capacity * sizeof(int64_t))
        worker.scratch = <double*>self.allocate((capacity + d) * sizeof(double))
        worker.decoded = self.allocate(stored_scratch_bytes(self.table.rows))
        worker.n_compared = 0
        return worker

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t i, first = task * tiles.tile_rows
        cdef Py_ssize_t n = min(tiles.tile_rows, self.queries.n - first)
        if step == 0:
            self.sketches.hash_tile(&self.queries, first, n, &worker.tile, worker.products,
                                    worker.sketches)
        worker.index, worker.sketch = first + step, worker.sketches + step
        worker.reach = worker.mean_reach = INFINITY
        worker.n_candidates = worker.n_finalists = worker.n_kept = worker.gave_up = 0
        tiles.quantise(&self.sketches.screen.frame, &self.queries, worker.index, &worker.query, 0,
                       <float*>worker.scratch)
        begin_probes(&worker.probes, self.tables, worker.sketch,
                     worker.products + step * SKETCH_PLANES,
                     worker.tile.scale[step] / (<double>PLANE_SPREAD * worker.sketch.length or 1))
        self.mark_skipped(worker, True)
        self.spend_effort(worker)
        if not self.is_familiar(worker):
            self.search_on(worker)
        elif self.k < N_JUDGED:
            self.prune(worker, self.k)
        self.mark_skipped(worker, False)
        for i in range(worker.n_candidates):
            worker.seen[worker.candidates[i] >> 3] = 0
        self.decide(worker)
        return step + 1 < n

    cdef void mark_skipped(self, Worker* worker, bint is_seen) noexcept nogil:
        cdef Py_ssize_t i, row
        for i in range(0 if self.skipped is None else self.skipped.shape[1]):
            row = self.skipped[worker.index, i]
            if row >= 0:
                worker.seen[row >> 3] = is_seen * (worker.seen[row >> 3] | 1 << (row & 7))

    cdef void spend_effort(self, Worker* worker) noexcept nogil:
        """Screen the tuned number of finalists."""
        cdef Py_ssize_t row
        worker.n_sifted, worker.bound = 0, INFINITY
        for row in range(self.tables.n_rows, self.data.n):  # they came after the tables were filled
            worker.candidates[worker.n_candidates] = row
            worker.n_candidates += is_set(self.live, row) & ~(worker.seen[row >> 3] >> (row & 7))
        self.probe(worker, 0, self.plan.n_candidates)
        self.sift_all(worker, 0, False)
        self.trim(worker)
        memcpy(worker.rows, worker.sifted, worker.n_sifted * sizeof(int64_t))
        self.screen(worker, worker.n_sifted)
        self.prune(worker, max(self.k, N_JUDGED))

    cdef bint is_familiar(self, Worker* worker) noexcept nogil:
        """Measure the query's strangeness, and compare it with the plan's.

        Let r be the mean squared distance to its neighbours. The reach is r over the query's
        squared length, which sets the angles to them. The offset is the squared distance to their
        mean, over r. It nears 1 if they all lie to one side, where one unlucky plane can part the
        query from them all.
        """
        cdef const Codes* codes = &self.sketches.screen.codes
        cdef Py_ssize_t i, j, n = 0, d = self.data.d
        cdef const uint8_t* row
        cdef float* gaps = <float*>worker.scratch
        cdef float share
        cdef uint8_t bias = codes.bias
        cdef double kth, total = 0, offset = 0, reach = INFINITY
        if worker.n_kept >= max(self.k, N_JUDGED):
            kth = tiles.kth_smallest(worker.estimates, worker.n_kept, N_JUDGED, worker.scratch)
            share, row = worker.query.scale[0], worker.query.bytes
            for j in range(d):
                gaps[j] = share * <int8_t>row[j]
            for i in range(worker.n_kept):
                if worker.estimates[i] <= kth and n < N_JUDGED:
                    n, total = n + 1, total + worker.estimates[i] ** 2 / <double>N_JUDGED
                    row = codes.bytes + 4 * codes.n_groups * worker.rows[i]
                    share = codes.scale[worker.rows[i]] / <float>N_JUDGED
                    for j in range(d):
                        gaps[j] -= share * <int8_t>(row[j] - bias)
            memset(gaps + d, 0, 4 * sizeof(float))
            for j in range(0, d, 4):
                offset += ((gaps[j] * gaps[j] + gaps[j + 1] * gaps[j + 1])
                           + (gaps[j + 2] * gaps[j + 2] + gaps[j + 3] * gaps[j + 3]))
            offset, reach = offset / (total or 1), total / (worker.query.square[0] or 1e-30)
        if self.strangeness is not None:
            self.strangeness[worker.index, 0], self.strangeness[worker.index, 1] = reach, offset
        return reach <= self.plan.most_reach and offset <= self.plan.most_offset

    cdef void search_on(self, Worker* worker) noexcept nogil:
        """Read more and more buckets until a miss is unlikely, or a scan would be cheaper."""
        cdef Py_ssize_t first, spent = self.plan.n_candidates, budget
        cdef double missed, growth = FIRST_GROWTH
        worker.n_kept = 0
        self.sift_all(worker, 0, True)
        while not worker.gave_up and spent * growth <= self.plan.most_candidates:
            budget = <Py_ssize_t>(spent * min(growth, MOST_GROWTH))
            first = worker.n_candidates
            self.probe(worker, spent, budget)
            self.sift_all(worker, first, True)
            spent, missed = budget, self.chance_of_a_miss(worker)
            if missed <= self.plan.most_missed:
                return
            # At best, the logarithm of that chance falls in proportion to the rows read.
            growth = max(log(self.plan.most_missed) / log(min(missed, 0.8)), LEAST_GROWTH)
        worker.gave_up = True

    cdef double chance_of_a_miss(self, Worker* worker) noexcept nogil:
        """Return the chance of a miss at the widest angle that a point within reach can make."""
        cdef double length = worker.sketch.length, shortest = self.sketches.shortest
        cdef double other, cosine
        other = max(sqrt(max(length * length - worker.mean_reach, 0.0)), shortest)
        cosine = (length * length + other * other - worker.mean_reach) / (2 * length * other)
        if not cosine > 0:
            return 1
        return miss_chance(&worker.probes, self.tables.n_bits,
                           cosine / sqrt(max(1 - cosine * cosine, 1e-6)), TAILS)

    cdef void probe(self, Worker* worker, Py_ssize_t spent, Py_ssize_t budget) noexcept nogil:
        """Add the unseen rows of the next buckets to the candidates."""
        cdef uint32_t* candidates = worker.candidates + worker.n_candidates
        cdef uint8_t* seen = worker.seen
        cdef Py_ssize_t i, n = 0
        cdef uint32_t row
        list_probes(&worker.probes, self.tables,
                    min(budget // self.plan.per_probe + 1, self.n_flips))
        for i in range(read_buckets(&worker.probes, budget - spent, spent == 0, candidates)):
            candidates[n] = row = candidates[i]
            n += not (seen[row >> 3] >> (row & 7)) & 1
            seen[row >> 3] |= 1 << (row & 7)
        worker.n_candidates += n

    cdef void sift_all(self, Worker* worker, Py_ssize_t first, bint by_reach) noexcept nogil:
        """Sift the candidates from `first` on."""
        cdef Py_ssize_t n
        worker.n_compared += worker.n_candidates - first
        while first < worker.n_candidates and not worker.gave_up:
            n = min(worker.n_candidates - first, SIFT_RUN if by_reach else TUNED_RUN)
            if by_reach:
                self.sift_by_reach(worker, worker.candidates + first, n)
            else:
                self.sift_by_count(worker, worker.candidates + first, n)
            first += n

    cdef void sift_by_count(self, Worker* worker, const uint32_t* rows,
                            Py_ssize_t n) noexcept nogil:
        worker.n_sifted += tiles.sift_sketches(
            worker.sketch, self.sketches.sketches, &self.cosines[0, 0], rows, n, worker.bound,
            worker.keys + worker.n_sifted, worker.sifted + worker.n_sifted,
        )
        if worker.n_sifted > 2 * self.plan.n_finalists:
            self.trim(worker)

    cdef inline void trim(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t n = worker.n_sifted, most = self.plan.n_finalists
        if n > most:
            worker.bound = tiles.kth_smallest(worker.keys, n, most, worker.scratch)
            n = tiles.keep_within(worker.keys, worker.sifted, n, worker.bound)
            worker.n_sifted = min(n, most)

    cdef void sift_by_reach(self, Worker* worker, const uint32_t* rows,
                            Py_ssize_t n) noexcept nogil:
        """Screen the rows whose sketches may be within reach, in waves that each shorten it."""
        cdef Py_ssize_t i, left, wave = self.plan.n_finalists
        cdef double cut
        n = tiles.sift_sketches(worker.sketch, self.sketches.sketches, &self.cosines[1, 0], rows, n,
                                worker.reach, worker.keys, worker.sifted)
        while n and not worker.gave_up:
            cut = INFINITY
            if n > 2 * wave:
                cut = tiles.kth_smallest(worker.keys, n, wave, worker.scratch)
            memcpy(worker.scratch, worker.keys, n * sizeof(double))
            memcpy(worker.rows + worker.n_kept, worker.sifted, n * sizeof(int64_t))
            left = tiles.keep_within(worker.scratch, worker.rows + worker.n_kept, n, cut)
            self.screen(worker, left)
            self.prune(worker, self.k)
            left = 0
            for i in range(tiles.keep_within(worker.keys, worker.sifted, n, worker.reach)):
                worker.keys[left], worker.sifted[left] = worker.keys[i], worker.sifted[i]
                left += worker.keys[left] > cut
            n, wave = left, 2 * wave

    cdef void screen(self, Worker* worker, Py_ssize_t n) noexcept nogil:
        """Estimate the distances to the n finalists that follow the kept rows, and keep them."""
        tiles.screen_rows(&worker.query, &self.sketches.screen.codes, worker.rows + worker.n_kept,
                          n, worker.estimates + worker.n_kept)
        worker.n_finalists += n
        worker.n_kept += n

    cdef void prune(self, Worker* worker, Py_ssize_t k) noexcept nogil:
        """Drop the kept rows that cannot be among the k nearest, and shorten the reach."""
        cdef const Codes* codes = &self.sketches.screen.codes
        cdef double* estimates = worker.estimates
        cdef int64_t* rows = worker.rows
        cdef int64_t* nearest = <int64_t*>worker.scratch
        cdef Py_ssize_t i, n = worker.n_kept, n_nearest = 0
        cdef double kth, bound, rounding, total = 0
        if n < k:
            return
        kth = bound = tiles.kth_smallest(estimates, n, k, worker.scratch)
        for i in range(n):
            nearest[n_nearest] = i
            n_nearest += estimates[i] <= kth
        for i in nearest[:n_nearest]:
            total += estimates[i] ** 2
            bound = max(bound, estimates[i] + codes.error[rows[i]])
        rounding = (ROUNDING * worker.sketch.length) ** 2
        worker.reach, worker.mean_reach = kth * kth + rounding, total / n_nearest + rounding
        bound, worker.n_kept = bound + 2.0 * worker.query.error[0], 0
        for i in range(n):
            estimates[worker.n_kept], rows[worker.n_kept] = estimates[i], rows[i]
            worker.n_kept += estimates[i] - codes.error[rows[i]] <= bound
        worker.gave_up = (worker.n_kept > self.plan.n_finalists + SIFT_RUN
                          or worker.n_finalists > self.plan.most_finalists)

    cdef void decide(self, Worker* worker) noexcept nogil:
        cdef double* keys = worker.estimates
        cdef Py_ssize_t i, n = worker.n_kept, first = worker.index * self.k
        if worker.gave_up or n < self.k:
            self.rows[first] = LEFT_TO_SCAN
            return
        for i in range(min(n, N_PREFETCHED)):
            prefetch_stored(self.table.rows, worker.rows[i])
        stored_distances(self.table.rows, &self.metric, &self.queries, worker.index, worker.rows, n,
                         keys, worker.decoded)
        n = tiles.keep_within(keys, worker.rows, n, self.max_distance)
        sort_hits(keys, worker.rows, n)
        for i in range(self.k):
            self.distances[first + i] = keys[i] if i < n else INFINITY
            self.rows[first + i] = worker.rows[i] if i < n else -1


def nearest(ScanPoints table, cnp.ndarray live, Sketches sketches, HashTables tables, Plan plan,
            cnp.ndarray flips, cosines, cnp.ndarray queries, skipped, double max_distance,
            cnp.ndarray distances, cnp.ndarray rows, strangeness, Team team, bint verbose=False):
    """Fill the (m, k) outputs for (m, d) `queries`; return how many sketches were compared.

    A query that hashing cannot serve gets only `UNANSWERED`, as the first of its `rows`. `live` has
    a bit for each of the n points. `skipped` is (m, n_skipped), padded with -1, or None. `flips` is
    (n_probes, 2). `cosines` has two rows and a column for each Hamming distance: the expected
    cosine, and the greatest likely one. `strangeness` is an (m, 2) output, or None.
    """
    cdef HashSearch job = HashSearch()
    job.sketches, job.tables, job.metric, job.skipped = sketches, tables, table.metric, skipped
    job.hold_array(&job.live, live)
    job.table, job.data = table, table.rows.points
    job.hold_matrix(&job.queries, queries)
    job.k = cnp.PyArray_DIM(distances, cnp.PyArray_NDIM(distances) - 1)
    job.plan, job.n_flips, job.max_distance = plan, len(flips), max_distance
    job.hold_array(&job.flips, flips)
    job.cosines, job.strangeness = cosines, strangeness
    job.hold_array(&job.distances, distances)
    job.hold_array(&job.rows, rows)

    cdef Py_ssize_t n_tasks = ceil_div(job.queries.n, tiles.tile_rows)
    cdef int worker, n_workers = team.workers(job.queries.n * (5e3 + 5 * plan.n_candidates))
    n_workers = min(n_workers, n_tasks)
    job.workers = <Worker**>job.allocate(n_workers * sizeof(Worker*))
    for worker in range(n_workers):
        job.workers[worker] = job.new_worker()
    job.label = "search" if verbose else None
    team.run(job, n_tasks, n_workers)
    return sum([job.workers[worker].n_compared for worker in range(n_workers)])
