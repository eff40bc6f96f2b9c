"""Distance matrices, and distances between matching rows."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport fabs
from libc.stdint cimport int64_t

from nnkit._core.metric.bits cimport Slices, make_slices, repays_slicing, sliced_keys
from nnkit._core.metric.direct cimport (
    MAX_TILE_COLUMNS, chunk_points, is_slow, repays_packing, suits_single, tile_of_rows,
    workers_for,
)
from nnkit._core.metric.distance cimport (
    ARC, HALF, KEY, ROOT, Distance, DistanceView, canonical_distances, report, settle_zero_rows,
)
from nnkit._core.metric.formulas cimport minkowski
from nnkit._core.metric.stored cimport StoredPoints, as_stored, decoded_bytes, stored_points
from nnkit._core.runtime.matrix cimport address, assign, item_size, part, value
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_ABSOLUTE, MAX_PANEL_WIDTH, MINUS_PRODUCT, SUM_SQUARES, Finish, Matrix,
)

cnp.import_array()

cdef enum:
    # Differences that a step takes, about 1 ms of them.
    STEP_VALUES = 1 << 25
    # Rows that share one packing of a chunk. Bands shrink until there are enough tasks.
    MOST_BAND_ROWS = 2048
    LEAST_BAND_ROWS = 120
    # Matching rows are taken in runs of up to this many, and of about this many values.
    RUN_ROWS = 256
    RUN_VALUES = 1 << 11
    TASK_RUNS = 16


cdef bint enter(const DistanceView* metric, double distance, const Matrix* x, Py_ssize_t i,
                const Matrix* y, Py_ssize_t j, const Matrix* out, Py_ssize_t row,
                Py_ssize_t column) noexcept nogil:
    """Store the canonical distance of x[i] and y[j], and say whether the output holds it."""
    cdef double stored, largest
    cdef bint flat = metric.report == ROOT or metric.report == KEY
    cdef bint lost = False
    cdef int64_t point = j
    if flat and metric.norm.kind == SUM_SQUARES and distance < 1e-145:
        # The squares may have underflowed, unless the rows are equal.
        tiles.row_keys(MAX_ABSOLUTE, x, i, y, &point, 1, &largest)
        if largest > 0:
            distance = largest = minkowski(2, x, i, y, j, metric.norm.periods)
            if metric.report == KEY:
                distance *= largest
                lost = fabs(distance / largest - largest) > 5e-13 * largest
    assign(out, row, column, distance)
    stored = value(out, row, column)
    # Angles and products are accurate absolutely, not relatively, so tiny ones may round to 0.
    if metric.norm.kind == MINUS_PRODUCT:
        flat, lost = False, fabs(stored) > DBL_MAX
    return not (lost or (flat and fabs(stored - distance) > 5e-6 * distance))


cdef Finish finish_for(const DistanceView* metric, bint single) noexcept:
    """Trust the keys that neither the tile nor the output rounds badly."""
    cdef bint angular = metric.report == HALF or metric.report == ARC
    cdef Finish finish = Finish(single, metric.report == ROOT, 0, DBL_MAX)
    if single and not angular:
        finish.low, finish.high = FLT_MIN, FLT_MAX
    if metric.norm.kind == SUM_SQUARES and not angular:
        finish.low = least_square(single)
    if metric.norm.kind == MINUS_PRODUCT:
        finish.low = -finish.high
    return finish


cdef class Pairwise(Job):
    """A task covers a band of rows and a chunk of columns."""

    def __init__(self, Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        self.metric = distance.metric
        self.hold_matrix(&self.x, x)
        self.hold_matrix(&self.y, y)
        self.hold_matrix(&self.out, out)
        self.finish = finish_for(&self.metric, self.out.single)

    cdef int run(self, Team team) except -1:
        """Fill the output, once `single`, `tiled` and `mirrored` are set."""
        cdef Py_ssize_t n = self.x.n, m = self.y.n, d = self.x.d, cost = self.pair_cost()
        cdef int worker, n_workers = workers_for(&self.metric.norm, team,
                                                 0.02 * cost * m * (n + 16))
        cdef Scratch* scratch
        if n == 0 or m == 0:
            return 0
        self.chunk = chunk_points(d * item_size(self.single), MAX_CHUNK)
        self.step_rows = tiles.tile_rows * clamp(
            STEP_VALUES // (cost * self.chunk * tiles.tile_rows), 1, 16
        )
        self.band = clamp(n * ceil_div(m, self.chunk) // (MANY_TASKS << self.mirrored),
                          LEAST_BAND_ROWS // (4 if is_slow(&self.metric.norm) else 1),
                          MOST_BAND_ROWS)
        self.band = round_up(ceil_div(n, ceil_div(n, self.band)), tiles.tile_rows)
        self.n_bands = ceil_div(n, self.band)
        n_workers = min(n_workers, self.n_bands * ceil_div(m, self.chunk))
        self.scratch = <Scratch*>self.allocate(n_workers * sizeof(Scratch))
        for worker in range(n_workers if self.tiled else 0):
            scratch = self.scratch + worker
            scratch.rows = self.allocate(tiles.tile_rows * d * sizeof(double))
            scratch.panels = self.make_panels()
            scratch.keys = <double*>self.allocate(tiles.tile_rows * self.chunk * sizeof(double))
        return team.run(self, self.n_bands * ceil_div(m, self.chunk), n_workers)

    cdef void* make_panels(self) except NULL:
        """Return a worker's room for what `pack` writes."""
        return self.allocate(min(self.chunk, round_up(self.y.n, MAX_PANEL_WIDTH)) * self.x.d
                             * sizeof(double))

    cdef Py_ssize_t pair_cost(self) noexcept:
        """Return the time for one entry, in differences."""
        return (self.x.d + 16) * (32 if is_slow(&self.metric.norm) else 1)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Scratch* scratch = self.scratch + worker
        cdef Py_ssize_t column = task // self.n_bands * self.chunk
        cdef Py_ssize_t n_columns = min(self.chunk, self.y.n - column)
        cdef Py_ssize_t top = task % self.n_bands * self.band
        cdef Py_ssize_t bottom = min(top + self.band, self.x.n)
        if self.mirrored:
            bottom = min(bottom, column + n_columns)
        cdef Py_ssize_t first = top + step * self.step_rows
        cdef Py_ssize_t stop = min(first + self.step_rows, bottom)
        if first >= stop:
            return False

        if self.tiled:
            if step == 0:
                self.pack(scratch, column, n_columns)
            self.fill(scratch, first, stop, column, n_columns)
        else:
            self.fill_plainly(first, stop, column, n_columns)
        if self.mirrored:
            mirror(self.out, first, min(stop, column), column, n_columns)
        return stop < bottom

    cdef void fill_plainly(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                           Py_ssize_t n_columns) noexcept nogil:
        cdef int64_t[MAX_CHUNK] points
        cdef double[MAX_CHUNK] distances
        cdef Py_ssize_t i, j, start
        cdef bint is_diagonal
        for j in range(n_columns):
            points[j] = column + j
        for i in range(first, stop):
            is_diagonal = self.mirrored and i >= column
            start = i - column if is_diagonal else 0
            canonical_distances(&self.metric, &self.x, i, &self.y, points + start,
                                n_columns - start, distances + start)
            for j in range(start, n_columns):
                if not enter(&self.metric, distances[j], &self.x, i, &self.y, points[j], &self.out,
                             i, points[j]):
                    self.unrepresentable = True
            if is_diagonal:
                mirror(self.out, i, i + 1, i, n_columns - start)

    cdef void pack(self, Scratch* scratch, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
        tiles.pack_panels(&self.y, column, n, self.single, scratch.panels)

    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil:
        cdef Py_ssize_t r
        while first < stop:
            tiles.direct_keys(&self.metric.norm, self.single,
                              tile_of_rows(&self.x, first, self.single, scratch.rows),
                              scratch.panels, n_columns, self.x.d, scratch.keys, self.chunk)
            for r in range(min(tiles.tile_rows, stop - first)):
                self.store(scratch.keys + r * self.chunk, first + r, column, n_columns)
            first += tiles.tile_rows

    cdef void store(self, double* keys, Py_ssize_t i, Py_ssize_t column,
                    Py_ssize_t n) noexcept nogil:
        cdef DistanceView metric = self.metric
        cdef Py_ssize_t j
        cdef int64_t point
        cdef double distance
        if metric.report == HALF or metric.report == ARC:
            for j in range(n):
                keys[j] = report(&metric, settle_zero_rows(&metric, keys[j], &self.x, i, &self.y,
                                                           column + j))
        if tiles.store_distances(&self.finish, keys, n, address(&self.out, i, column)):
            for j in range(n):
                if not self.finish.low <= keys[j] <= self.finish.high:
                    point = column + j
                    canonical_distances(&self.metric, &self.x, i, &self.y, &point, 1, &distance)
                    if not enter(&self.metric, distance, &self.x, i, &self.y, point, &self.out, i,
                                 point):
                        self.unrepresentable = True


cdef class SlicedBits(Pairwise):
    """Distances between packed rows, from slices of a chunk's points."""

    cdef void* make_panels(self) except NULL:
        return make_slices(self, self.x.d, 1)

    cdef Py_ssize_t pair_cost(self) noexcept:
        return 4 * self.x.d + 100

    cdef void pack(self, Scratch* scratch, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
        cdef Matrix rows = part(&self.y, column, n, 0, self.y.d)
        tiles.slice_bits(&rows, &(<Slices*>scratch.panels).panel)

    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            sliced_keys(&self.metric.norm, &self.x, i, <Slices*>scratch.panels, n_columns,
                        scratch.keys)
            self.store(scratch.keys, i, column, n_columns)


def pairwise(Distance distance, cnp.ndarray x, cnp.ndarray y, double magnitude, cnp.ndarray out,
             Team team, bint verbose=False):
    """Fill the (n, m) `out` from (n, d) and (m, d) points; return whether its dtype held them.

    All are C-contiguous, and `magnitude` is the largest coordinate on either side.
    """
    cdef Pairwise job = Pairwise(distance, x, y, out)
    cdef bint single = job.out.single and suits_single(&job.metric.norm, &job.x, &job.y, magnitude)
    cdef bint tiled = repays_packing(&job.metric.norm, job.x.n, job.x.d)
    if job.metric.norm.ratio:
        tiled = job.x.n >= tiles.tile_rows and job.x.d <= MAX_TILE_COLUMNS
    elif repays_slicing(&job.metric.norm, &job.x, job.x.n, job.y.n) and not job.y.single:
        job, tiled = SlicedBits(distance, x, y, out), True
    job.single, job.tiled, job.label = single, tiled, "distances" if verbose else None
    job.mirrored = x is y and job.pair_cost() >= MIRROR_COLUMNS + 16
    job.run(team)
    return not job.unrepresentable


@cython.final
cdef class Paired(Job):
    cdef DistanceView metric
    cdef StoredPoints x, y
    cdef Matrix out
    cdef Finish finish
    cdef Py_ssize_t run_rows, side_bytes
    cdef char* decoded
    cdef bint unrepresentable

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * TASK_RUNS * self.run_rows
        cdef Py_ssize_t stop = min(first + TASK_RUNS * self.run_rows, self.out.n)
        while first < stop:
            self.fill(first, min(self.run_rows, stop - first),
                      self.decoded + 2 * worker * self.side_bytes)
            first += self.run_rows
        return False

    cdef void fill(self, Py_ssize_t first, Py_ssize_t n, char* decoded) noexcept nogil:
        cdef const DistanceView* metric = &self.metric
        cdef Matrix a = run_of(self.x, first, n, decoded)
        cdef Matrix b = run_of(self.y, first, n, decoded + self.side_bytes)
        cdef double[RUN_ROWS] keys
        cdef double distance
        cdef int64_t i
        if metric.formula == NULL:
            tiles.matching_keys(metric.norm.kind, &a, &b, keys)
            if metric.report == ROOT or metric.report == KEY:
                if not tiles.store_distances(&self.finish, keys, n, address(&self.out, first, 0)):
                    return
        for i in range(n):
            if metric.formula == NULL:
                distance = report(metric, settle_zero_rows(metric, keys[i], &a, i, &b, i))
            else:
                canonical_distances(metric, &a, i, &b, &i, 1, &distance)
            if not enter(metric, distance, &a, i, &b, i, &self.out, first + i, 0):
                self.unrepresentable = True


cdef inline Matrix run_of(StoredPoints points, Py_ssize_t first, Py_ssize_t n,
                          void* decoded) noexcept nogil:
    """Return n points from `first`, or the only point n times."""
    if points.rows.points.n > 1:
        return stored_points(&points.rows, first, n, decoded)
    cdef Matrix point = stored_points(&points.rows, 0, 1, decoded)
    point.n, point.row_step = n, 0
    return point


def paired(Distance distance, x, y, cnp.ndarray out, Team team):
    """Fill the (n, 1) `out` with row-to-row distances; return whether its dtype held them.

    `x` and `y` are arrays or `StoredPoints`. Each is (n, d), or (1, d) for one point that is paired
    with every row.
    """
    cdef Paired job = Paired()
    job.metric, job.x, job.y = distance.metric, as_stored(x), as_stored(y)
    job.hold_matrix(&job.out, out)
    job.finish = finish_for(&job.metric, job.out.single)
    cdef Py_ssize_t d = job.x.rows.points.d
    cdef int n_workers = workers_for(&job.metric.norm, team, 0.3 * (d + 16) * job.out.n)
    job.run_rows = clamp(RUN_VALUES // d, 1, RUN_ROWS)
    job.side_bytes = round_up(max(decoded_bytes(&job.x.rows, job.run_rows),
                                  decoded_bytes(&job.y.rows, job.run_rows)), 64)
    job.decoded = <char*>job.allocate(2 * n_workers * job.side_bytes)
    team.run(job, ceil_div(job.out.n, TASK_RUNS * job.run_rows), n_workers)
    return not job.unrepresentable
