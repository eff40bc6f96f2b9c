"""Each point's nearest neighbours within a few cells, for points that are sorted by cell."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t, uint64_t

from nnkit._core.brute.scan cimport ScanPoints
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.brute.shortlist cimport (
    Candidate, Shortlists, Tally, clear, finish, offer, prime, shortlist_capacity,
)
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, VECTOR_PAD, Codes, Matrix, Survivor, Sweep

cnp.import_array()

cdef enum:
    # A block's queries mostly share their cells, which fills the tiles; its lists stay in cache.
    BLOCK_QUERIES = 384
    BLOCK_NEIGHBOURS = 1 << 14
    # Pairs in a step, about 50 ms of them if every one must be evaluated.
    STEP_PAIRS = 1 << 19


cdef struct Worker:
    Shortlists lists
    Codes block, tile
    Sweep sweep
    double* cells  # of each visit, sorted; -1 for a query's own cell, so that it comes first
    int64_t* visits  # query * n_probes + rank
    float* scratch
    Py_ssize_t next_visit


@cython.final
cdef class Probed(Job):
    """A task is a block of queries. They visit each cell together, a tile at a time."""

    cdef ScanPoints table
    cdef Matrix data
    cdef const uint64_t* allowed
    cdef const int64_t[::1] starts, names
    cdef const int64_t[:, ::1] probes
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] rows
    cdef Py_ssize_t first, block_size
    cdef Worker** workers

    cdef Worker* new_worker(self) except NULL:
        cdef Worker* worker = <Worker*>self.allocate(sizeof(Worker))
        cdef Shortlists* lists = &worker.lists
        cdef Py_ssize_t m = self.block_size, k = self.rows.shape[1], d = self.data.d
        worker.block, worker.tile = query_codes(self, m, d), query_codes(self, 1, d)
        worker.block.width, worker.sweep.allowed = 1, self.allowed
        worker.cells = <double*>self.allocate(m * self.probes.shape[1] * sizeof(double))
        worker.visits = <int64_t*>self.allocate(m * self.probes.shape[1] * sizeof(int64_t))
        worker.scratch = <float*>self.allocate((d + VECTOR_PAD) * sizeof(float))
        lists.metric, lists.frame = &self.table.metric, &self.table.screen.frame
        lists.rows, lists.queries, lists.decoded = self.table.rows, &self.data, NULL
        lists.k, lists.heap_step, lists.capacity, lists.skip_own = k, k, shortlist_capacity(k), True
        lists.query_errors, lists.point_errors = worker.block.error, self.table.screen.codes.error
        lists.distances = <double*>self.allocate(m * k * sizeof(double))
        lists.ids = <int64_t*>self.allocate(m * k * sizeof(int64_t))
        lists.tallies = <Tally*>self.allocate(m * sizeof(Tally))
        lists.candidates = <Candidate*>self.allocate(m * lists.capacity * sizeof(Candidate))
        lists.bounds = <float*>self.allocate(m * sizeof(float))
        lists.keys = <double*>self.allocate((lists.capacity + VECTOR_PAD) * sizeof(double))
        lists.points = <int64_t*>self.allocate((lists.capacity + VECTOR_PAD) * sizeof(int64_t))
        lists.n_settled_early = 0
        return worker

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t first = task * self.block_size, n_pairs = 0
        cdef Py_ssize_t n = min(self.block_size, self.probes.shape[0] - first)
        cdef Py_ssize_t n_visits = n * self.probes.shape[1]
        if step == 0:
            self.begin(worker, first, n)
        while worker.next_visit < n_visits:
            if n_pairs > STEP_PAIRS:
                return True
            n_pairs += self.visit(worker, &self.probes[first, 0], n_visits)
        self.end(worker, n)
        return False

    cdef void begin(self, Worker* worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, rank, n_probes = self.probes.shape[1]
        worker.lists.first, worker.next_visit = self.first + first, 0
        for i in range(n):
            tiles.quantise(worker.lists.frame, &self.data, worker.lists.first + i, &worker.block,
                           i, worker.scratch)
            clear(&worker.lists, i, INFINITY)
            worker.lists.bounds[i] = INFINITY
            for rank in range(n_probes):
                worker.cells[i * n_probes + rank] = self.probes[first + i, rank] if rank else -1
                worker.visits[i * n_probes + rank] = i * n_probes + rank
        sort_hits(worker.cells, worker.visits, n * n_probes)

    cdef Py_ssize_t visit(self, Worker* worker, const int64_t* probes,
                          Py_ssize_t n_visits) noexcept nogil:
        """Sweep the next cell with up to a tile of its visitors; return the number of pairs."""
        cdef Py_ssize_t[MAX_TILE_ROWS] queries
        cdef float[MAX_TILE_ROWS] bounds
        cdef Py_ssize_t r, s, n = 0, cell = probes[worker.visits[worker.next_visit]]
        cdef bint at_home = worker.cells[worker.next_visit] < 0
        while (n < tiles.tile_rows and worker.next_visit < n_visits
               and probes[worker.visits[worker.next_visit]] == cell):
            queries[n] = worker.visits[worker.next_visit] // self.probes.shape[1]
            seat(&worker.block, queries[n], &worker.tile, n)
            n, worker.next_visit = n + 1, worker.next_visit + 1

        cdef Sweep* sweep = &worker.sweep
        cdef const Survivor* survivor
        cdef Py_ssize_t start = self.starts[cell], stop = self.starts[cell + 1]
        sweep.next, sweep.stop, sweep.n_rows = start, stop, n
        if at_home:
            prime(&worker.lists, queries, &worker.tile, 0, &self.table.screen.codes, sweep)
        sweep.next -= start % tiles.panel_width
        while sweep.next < stop:
            for r in range(n):
                bounds[r] = worker.lists.bounds[queries[r]]
            tiles.screen_sweep(&worker.tile, 0, bounds, &self.table.screen.codes, NULL, sweep)
            for s in range(sweep.n_survivors):
                survivor = sweep.survivors + s
                if start <= survivor.point < stop:  # panels straddle cells
                    offer(&worker.lists, queries[survivor.row], survivor.point,
                          <float>survivor.estimate)
        return n * (stop - start)

    cdef void end(self, Worker* worker, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, row, found, name, k = worker.lists.k
        finish(&worker.lists, 0, n)
        for i in range(n):
            name, found = self.names[worker.lists.first + i], 0
            for j in range(k):
                row = worker.lists.ids[i * k + j]
                self.distances[name, j] = worker.lists.distances[i * k + j]
                self.rows[name, j] = self.names[row] if row >= 0 else -1
                found += row >= 0
            sort_hits(&self.distances[name, 0], &self.rows[name, 0], found)


cdef inline void seat(const Codes* block, Py_ssize_t i, const Codes* tile,
                      Py_ssize_t r) noexcept nogil:
    cdef const uint32_t* groups = <uint32_t*>block.bytes + i * block.n_groups
    cdef Py_ssize_t g
    for g in range(block.n_groups):
        (<uint32_t*>tile.bytes)[g * tile.width + r] = groups[g]
    tile.scale[r], tile.square[r], tile.error[r] = block.scale[i], block.square[i], block.error[i]


def nearest_in_cells(ScanPoints table, allowed, starts, Py_ssize_t first, probes, names, distances,
                     rows, Team team, bint verbose=False):
    """Search for the points from `first` on, each in the cells that its row of `probes` lists.

    `probes` is (m, n_probes), with each point's own cell first, and the outputs are (n, k).
    `starts` is (n_cells + 1,), `names` is (n,), and `allowed` has a bit for each of the n points.

    Cell c is the points from `starts[c]` to `starts[c + 1]`. Point i is known as `names[i]`, both
    in the outputs and as their row.
    """
    cdef Probed job = Probed()
    job.table, job.first = table, first
    job.hold_matrix(&job.data, table.points)
    job.hold_array(&job.allowed, allowed)
    job.starts, job.probes, job.names = starts, probes, names
    job.distances, job.rows = distances, rows
    job.block_size = clamp(BLOCK_NEIGHBOURS // job.rows.shape[1], 1, BLOCK_QUERIES)
    cdef int worker, n_workers = team.workers(5e3 * len(probes))
    job.workers = <Worker**>job.allocate(n_workers * sizeof(Worker*))
    for worker in range(n_workers):
        job.workers[worker] = job.new_worker()
    job.label = "search" if verbose else None
    team.run(job, ceil_div(len(probes), job.block_size), n_workers)
