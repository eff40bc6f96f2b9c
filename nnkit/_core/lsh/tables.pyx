"""Sketches of points by random hyperplanes (Charikar 2002), and hash tables keyed on their bits."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from nnkit._core.brute.screen cimport Screen, query_codes
from nnkit._core.metric.stored cimport StoredPoints, as_stored, stored_points, stored_scratch_bytes
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, is_set, tiles
from nnkit._core.runtime.tiles cimport SKETCH_BITS, SKETCH_PLANES, VECTOR_PAD, Codes, Matrix, Sketch

from nnkit._core.runtime.growth import with_room
from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

N_PLANES = SKETCH_BITS
# The largest entry of a plane that every instruction set multiplies exactly.
PLANE_LIMIT = 64

cdef enum:
    TASK_TILES = 32
    STEP_ROWS = 1 << 18


def draw_planes(rng, Py_ssize_t d):
    """Return (N_PLANES, d) random normals, in int8."""
    normals = np.rint(PLANE_SPREAD * rng.standard_normal((SKETCH_BITS, d)))
    return normals.clip(-PLANE_LIMIT, PLANE_LIMIT).astype(np.int8)


cdef class Sketches(Arena):
    """The sketches and row-wise codes of points.

    The (N_PLANES, d) int8 `planes` are the normals of planes through the (d,) `centre`.
    """

    def __init__(self, cnp.ndarray centre, double unit, planes):
        self.screen = Screen(centre, unit, True)
        self.storage = np.zeros((0, sizeof(Sketch)), dtype=np.uint8)
        cdef Py_ssize_t n_groups = ceil_div(len(centre), 4)
        padded = np.zeros((SKETCH_PLANES, 4 * n_groups), dtype=np.int8)
        padded[:SKETCH_BITS, :len(centre)] = planes
        panels = aligned_zeros(padded.size, np.int8)
        panels[:] = padded.reshape(-1, tiles.panel_width, n_groups, 4).swapaxes(1, 2).ravel()
        self.hold_array(&self.planes.bytes, panels)
        self.hold_array(&self.planes.start, -tiles.code_bias * padded.sum(axis=1, dtype=np.int32))
        self.planes.n_groups = n_groups
        self.shortest = INFINITY

    def write(self, points, Py_ssize_t first, Team team):
        """Hash C-contiguous (m, d) points, or `StoredPoints`, into the rows from `first` on."""
        self.screen.write(points, first, team)
        self.storage = with_room(self.storage, first + len(points))
        self.hold_array(&self.sketches, self.storage)
        cdef Hash job = Hash()
        job.owner, job.out = self, self.sketches + first
        job.stored = as_stored(points)
        job.points = job.stored.rows.points
        cdef int worker, n_workers = team.workers(job.points.n * (300 + 2.0 * job.points.d))
        job.decoded = <char*>job.allocate(n_workers * stored_scratch_bytes(&job.stored.rows))
        job.codes = <Codes*>job.allocate(n_workers * sizeof(Codes))
        job.products = <int32_t**>job.allocate(n_workers * sizeof(int32_t*))
        for worker in range(n_workers):
            job.codes[worker] = query_codes(job, tiles.tile_rows, job.points.d)
            job.codes[worker].run_starts = NULL  # so that every CPU gives the same codes
            job.products[worker] = <int32_t*>job.allocate(
                4 * (tiles.tile_rows * SKETCH_PLANES + job.points.d + VECTOR_PAD)
            )
        team.run(job, ceil_div(job.points.n, TASK_TILES * tiles.tile_rows), n_workers)
        cdef Py_ssize_t i
        for i in range(first, first + job.points.n):
            self.shortest = min(self.shortest, self.sketches[i].length)
        return self

    cdef void hash_tile(self, const Matrix* points, Py_ssize_t first, Py_ssize_t n,
                        const Codes* codes, int32_t* products, Sketch* out) noexcept nogil:
        """Sketch up to a tile of points. `products` doubles as the scratch for quantising."""
        cdef Py_ssize_t r, word, b
        cdef uint32_t bits
        for r in range(n):
            tiles.quantise(&self.screen.frame, points, first + r, codes, r, <float*>products)
        tiles.project_codes(codes, 0, &self.planes, products)
        for r in range(n):
            for word in range(SKETCH_BITS // 32):
                bits = 0
                for b in range(32):
                    bits |= (~<uint32_t>products[r * SKETCH_PLANES + 32 * word + b] >> 31) << b
                out[r].bits[word] = bits
            out[r].length = sqrt(codes.square[r])


cdef class Hash(Job):
    cdef Sketches owner
    cdef StoredPoints stored
    cdef Matrix points  # only its shape is read
    cdef char* decoded
    cdef Sketch* out
    cdef Codes* codes
    cdef int32_t** products

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = (task * TASK_TILES + step) * tiles.tile_rows
        cdef Py_ssize_t n = min(tiles.tile_rows, self.points.n - first)
        cdef char* scratch = self.decoded + worker * stored_scratch_bytes(&self.stored.rows)
        cdef Matrix tile = stored_points(&self.stored.rows, first, n, scratch)
        self.owner.hash_tile(&tile, 0, n, self.codes + worker, self.products[worker],
                             self.out + first)
        return step + 1 < TASK_TILES and first + n < self.points.n


cdef class HashTables:
    """The live ones of the first `n_rows` rows, ascending within each of 2 ** slot_bits buckets.

    `picks` is (n_tables, n_bits), and `live` has a bit for each row. Row t of `picks` names the
    bits that make up table t's key.
    """

    def __init__(self, Sketches sketches, picks, int slot_bits, live, Py_ssize_t n_rows,
                 Team team):
        self.sketches, self.picks, self.n_rows, self.slot_bits = sketches, picks, n_rows, slot_bits
        self.n_tables, self.n_bits = picks.shape
        self.starts = np.zeros((self.n_tables, (1 << slot_bits) + 1), dtype=np.uint32)
        self.rows = np.empty((self.n_tables, n_rows + BUCKET_PAD), dtype=np.uint32)
        cdef Fill job = Fill()
        cdef int n_workers = min(team.workers(15.0 * n_rows * self.n_tables), self.n_tables)
        job.tables = self
        job.hold_array(&job.live, live)
        job.buckets = <uint32_t*>job.allocate(n_workers * n_rows * sizeof(uint32_t))
        team.run(job, self.n_tables, n_workers)

    def remove(self, const int64_t[::1] dead, const uint64_t[::1] live):
        """Drop the (m,) `dead` rows. `live` has a bit for each row, already clear for those."""
        cdef Py_ssize_t table, i
        for table in range(self.n_tables):
            for i in range(len(dead)):
                if dead[i] < self.n_rows:
                    drop_dead(&self.starts[table, bucket_for(self, table, dead[i])],
                              &self.rows[table, 0], dead[i], &live[0])


cdef inline void drop_dead(uint32_t* start, uint32_t* table_rows, int64_t row,
                           const uint64_t* live) noexcept nogil:
    """Compact a bucket if it still lists this dead row: so once, however many rows it loses."""
    cdef uint32_t* rows = table_rows + (start[0] & START_MASK)
    cdef Py_ssize_t size = bucket_size(start, table_rows), kept = 0, span = size, j
    while span > 1:
        kept += span // 2 * (rows[kept + span // 2] <= row)
        span -= span // 2
    if size == 0 or rows[kept] != row:
        return
    kept = 0
    for j in range(size):
        rows[kept] = rows[j]
        kept += is_set(live, rows[j])
    start[0] |= ~<uint32_t>START_MASK
    table_rows[(start[1] & START_MASK) - 1] = kept


cdef inline uint32_t bucket_for(HashTables tables, Py_ssize_t table, Py_ssize_t row) noexcept nogil:
    return bucket_of(
        table_key(tables.sketches.sketches + row, &tables.picks[table, 0], tables.n_bits),
        tables.n_bits, tables.slot_bits,
    )


cdef class Fill(Job):
    """A task is a counting sort of one table: its first steps count, and the rest place."""

    cdef HashTables tables
    cdef const uint64_t* live
    cdef uint32_t* buckets

    cdef bint step(self, int worker, Py_ssize_t table, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, n = self.tables.n_rows, start = 0
        cdef Py_ssize_t n_runs = n // STEP_ROWS + 1, first = step % n_runs * STEP_ROWS
        cdef uint32_t* buckets = self.buckets + worker * n
        cdef uint32_t* ends = &self.tables.starts[table, 1]
        if step == n_runs:
            for i in range(self.tables.starts.shape[1] - 1):
                ends[i], start = start, start + ends[i]
        for i in range(first, min(first + STEP_ROWS, n)):
            if not is_set(self.live, i):
                continue
            if step < n_runs:
                buckets[i] = bucket_for(self.tables, table, i)
            else:
                self.tables.rows[table, ends[buckets[i]]] = i
            ends[buckets[i]] += 1
        return step + 1 < 2 * n_runs
