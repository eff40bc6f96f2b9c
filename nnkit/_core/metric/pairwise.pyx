"""Distance matrices, and distances between matching rows."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport exp2, fabs, floor, log2
from libc.stdint cimport int32_t, int64_t, uint64_t

from nnkit._core.metric.direct cimport chunk_points, repays_packing, suits_single, tile_of_rows
from nnkit._core.metric.distance cimport (
    ARC, HALF, KEY, ROOT, Distance, Metric, canonical_distances, minkowski, report,
    settle_zero_rows,
)
from nnkit._core.runtime.matrix cimport address, assign, item_size, part, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    BLOCK_ROWS, MAX_ABSOLUTE, MAX_PANEL_WIDTH, MINKOWSKI, SUM_ABSOLUTE, SUM_SQUARES, Finish, Frame,
    Matrix,
)

cnp.import_array()

cdef enum:
    # Columns of the output that a task covers, at most: a tile's keys stay in the level-1 cache.
    MAX_CHUNK = 512
    # Differences that a step takes, about 1 ms of them.
    STEP_VALUES = 1 << 25
    # Rows that share one packing of a chunk, at most. Fewer balance the threads better.
    TASK_ROWS = 2048
    # A mirror image costs about as much as computing this many columns again.
    MIRROR_COLUMNS = 48
    # Products that an expansion sums in one run, which bounds their rounding.
    PRODUCT_RUN = 64
    # The fewest columns, and rows on each side, that repay planning a shortcut.
    LEAST_SHORTCUT_COLUMNS = 24
    LEAST_SHORTCUT_ROWS = 256
    LEAST_FIXED_ROWS = 512
    # Pairs that are tried first. A shortcut loses if more than one in 128 needs a second look.
    TRIAL_PAIRS = 512

# Sums of squares below these have lost accuracy to underflow.
cdef double LEAST_SINGLE_KEY = 1e-28
cdef double LEAST_DOUBLE_KEY = 1e-290


cdef class Entries(Job):
    """The careful evaluation of one entry, which both kinds of output fall back on."""

    cdef Metric metric
    cdef Matrix x, y, out
    cdef bint unrepresentable

    def __init__(self, Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        self.metric = distance.metric
        self.hold_matrix(&self.x, x)
        self.hold_matrix(&self.y, y)
        self.hold_matrix(&self.out, out)

    cdef void evaluate(self, Py_ssize_t i, int64_t j, Py_ssize_t row,
                       Py_ssize_t column) noexcept nogil:
        cdef double distance, stored, largest
        cdef bint flat = self.metric.report == ROOT or self.metric.report == KEY
        cdef bint lost = False
        canonical_distances(&self.metric, &self.x, i, &self.y, &j, 1, &distance)
        if flat and self.metric.norm.kind == SUM_SQUARES and distance < 1e-145:
            # The squares may have underflowed, unless the rows are equal.
            tiles.row_keys(MAX_ABSOLUTE, &self.x, i, &self.y, &j, 1, &largest)
            if largest > 0:
                distance = largest = minkowski(2, &self.x, i, &self.y, j)
                if self.metric.report == KEY:
                    distance *= largest
                    lost = fabs(distance / largest - largest) > 5e-13 * largest
        assign(&self.out, row, column, distance)
        stored = value(&self.out, row, column)
        # Angles are accurate absolutely, not relatively, so a tiny one may round to 0.
        if lost or (flat and fabs(stored - distance) > 5e-6 * distance):
            self.unrepresentable = True


cdef struct Scratch:
    void* rows
    void* panels
    double* keys
    int32_t[MAX_CHUNK] totals  # of each point in the panels, in fixed point


cdef class Pairwise(Entries):
    """A task covers a band of rows and a chunk of columns."""

    cdef Finish finish
    cdef Matrix packed  # y, as the panels hold it
    cdef Scratch* scratch
    cdef bint single, tiled, mirrored
    cdef Py_ssize_t chunk, band, n_bands, step_rows

    def __init__(self, Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        super().__init__(distance, x, y, out)
        self.packed = self.y

    cdef bint suits(self, x, y, Team team) except -1:
        """Get ready, or return False if a shortcut would not pay on this data."""
        return True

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
        cdef Py_ssize_t i, j
        if first >= stop:
            return False

        if self.tiled:
            if step == 0:
                self.pack(scratch, column, n_columns)
            self.fill(scratch, first, stop, column, n_columns)
        else:
            for j in range(column, column + n_columns):
                for i in range(first, stop):
                    self.evaluate(i, j, i, j)
        if self.mirrored:
            self.mirror(first, min(stop, column), column, n_columns)
        return stop < bottom

    cdef void pack(self, Scratch* scratch, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
        tiles.pack_panels(&self.packed, column, n, self.single, scratch.panels)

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
        cdef Metric metric = self.metric
        cdef Py_ssize_t j
        if metric.report == HALF or metric.report == ARC:
            for j in range(n):
                keys[j] = report(&metric, settle_zero_rows(&metric, keys[j], &self.x, i, &self.y,
                                                           column + j))
        if tiles.store_distances(&self.finish, keys, n, address(&self.out, i, column)):
            for j in range(n):
                if not self.finish.low <= keys[j] <= self.finish.high:
                    self.evaluate(i, column + j, i, column + j)

    cdef void mirror(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                     Py_ssize_t n_columns) noexcept nogil:
        cdef Matrix out = self.out
        cdef Py_ssize_t i, j
        out.column_step = 1
        for j in range(column, column + n_columns):
            for i in range(first, stop):
                assign(&out, j, i, value(&out, i, j))

    cdef void plan_finish(self) noexcept:
        """Trust the keys that neither the tile nor the output rounds badly."""
        cdef bint angular = self.metric.report == HALF or self.metric.report == ARC
        self.finish = Finish(self.out.single, self.metric.report == ROOT, 0, DBL_MAX)
        if self.out.single and not angular:
            self.finish.low, self.finish.high = FLT_MIN, FLT_MAX
        if self.metric.norm.kind == SUM_SQUARES and not angular:
            self.finish.low = LEAST_SINGLE_KEY if self.out.single else LEAST_DOUBLE_KEY


cdef class Expanded(Pairwise):
    """Float32 Euclidean distances from products, which take half the arithmetic of differences.

    A key's error is a share of |x|^2 + |y|^2, so the keys that are small beside that are evaluated
    again. The data is centred first if that makes them rare.
    """

    cdef Matrix centred_x
    cdef const float[::1] x_squares, y_squares
    cdef float share

    cdef bint suits(self, x, y, Team team) except -1:
        cdef Py_ssize_t d = self.x.d
        cdef double error = (PRODUCT_RUN + ceil_div(d, PRODUCT_RUN) + 6) * 2.0 ** -24
        self.share = error / (1.9e-5 if self.metric.report == ROOT else 0.9e-5)
        a, b = trial_pairs(x, y)
        keys = np.vecdot(a - b, a - b)
        for centre in (0, b.mean(axis=0)):
            totals = np.vecdot(a - centre, a - centre) + np.vecdot(b - centre, b - centre)
            if are_few(keys <= self.share * totals):
                break
        else:
            return False
        if np.any(centre):
            x, y = (x - centre,) * 2 if x is y else (x - centre, y - centre)
        self.hold_matrix(&self.centred_x, x)
        self.hold_matrix(&self.packed, y)
        squared, origin = Distance("sqeuclidean", 2, d), np.zeros(d, np.float32)
        self.x_squares = lengths(squared, x, origin, team).astype(np.float32)
        self.y_squares = lengths(squared, y, origin, team).astype(np.float32)
        return True

    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil:
        cdef Py_ssize_t i, j, run, width = tiles.panel_width, d = self.x.d, end = column + n_columns
        cdef Matrix a, b, dots = Matrix(scratch.keys, stop - first, width, width, 1, True)
        cdef Matrix panel = Matrix(scratch.panels, d, width, width, 1, True)
        cdef uint64_t doubtful
        while column < end:
            for run in range(ceil_div(d, PRODUCT_RUN)):
                j = run * PRODUCT_RUN
                a = part(&self.centred_x, first, dots.n, j, min(d - j, PRODUCT_RUN))
                b = part(&panel, j, a.d, 0, width)
                tiles.multiply(&a, &b, &dots, run > 0)
            for i in range(first, stop):
                doubtful = tiles.finish_expansion(
                    <float*>address(&dots, i - first, 0), &self.y_squares[column],
                    self.x_squares[i], self.share, self.finish.root, min(end - column, width),
                    <float*>address(&self.out, i, column),
                )
                while doubtful:
                    j, doubtful = column + lowest_bit(doubtful), doubtful & (doubtful - 1)
                    self.evaluate(i, j, i, j)
            column, panel.data = column + width, address(&panel, d, 0)


cdef class FixedPoint(Pairwise):
    """Float32 Manhattan distances in integers. Those of too few units are evaluated again."""

    cdef Frame frame
    cdef double least_key

    cdef bint suits(self, x, y, Team team) except -1:
        cdef Distance manhattan = Distance("manhattan", 1, self.x.d)
        a, b = trial_pairs(x, y)
        # With a value from each column, and a power of two, whole numbers stay exact.
        centre = np.partition(b[:31], 15, axis=0)[15]
        cdef double radius = max([lengths(manhattan, z, centre, team).max() for z in (x, y)])
        if radius == 0:
            return False
        self.hold_array(&self.frame.centre, centre.astype(np.float64))
        self.frame.unit = exp2(floor(log2(0.99 * 2.0 ** 31 / radius)))
        self.least_key = self.x.d / self.frame.unit / 0.9e-5
        return are_few(np.abs(a - b).sum(axis=1) < self.least_key)

    cdef void pack(self, Scratch* scratch, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
        Pairwise.pack(self, scratch, column, n)
        tiles.fix_panels(&self.frame, scratch.panels, n, self.x.d, scratch.totals)

    cdef void fill(self, Scratch* scratch, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t column,
                   Py_ssize_t n_columns) noexcept nogil:
        cdef int r, n_rows
        while first < stop:
            n_rows = min(tiles.tile_rows, stop - first)
            tiles.fixed_keys(&self.frame, <float*>address(&self.x, first, 0), n_rows,
                             <int32_t*>scratch.rows, <int32_t*>scratch.panels, scratch.totals,
                             n_columns, self.x.d, scratch.keys, self.chunk)
            for r in range(n_rows):
                self.store(scratch.keys + r * self.chunk, first + r, column, n_columns)
            first += n_rows

    cdef void plan_finish(self) noexcept:
        self.finish = Finish(True, False, max(self.least_key, FLT_MIN), FLT_MAX)


cdef tuple trial_pairs(x, y):
    places = np.arange(1, TRIAL_PAIRS + 1) * np.array([[0.7548776662], [0.5698402910]]) % 1
    return x[(places[0] * len(x)).astype(np.intp)], y[(places[1] * len(y)).astype(np.intp)]


cdef bint are_few(doubtful) except -1:
    return 128 * np.count_nonzero(doubtful) <= len(doubtful)


cdef object lengths(Distance distance, cnp.ndarray x, origin, Team team):
    """Return each row's distance from the origin, and then a panel of zeros."""
    found = np.zeros((len(x) + MAX_PANEL_WIDTH, 1))
    paired(distance, x, origin[None], found[:len(x)], team)
    return found[:, 0]


def pairwise(Distance distance, cnp.ndarray x, cnp.ndarray y, double magnitude, cnp.ndarray out,
             Team team):
    """Fill `out` with all distances; return whether its dtype held them. All are C-contiguous."""
    cdef Pairwise shortcut = None, job = Pairwise(distance, x, y, out)
    cdef Py_ssize_t n = job.x.n, m = job.y.n, d = job.x.d
    cdef Py_ssize_t pair_cost = (d + 16) * (32 if job.metric.norm.kind == MINKOWSKI else 1)
    cdef int worker, n_workers = team.workers(0.02 * pair_cost * m * (n + 16))
    if n == 0 or m == 0:
        return True

    cdef bint single = job.out.single and suits_single(&job.metric.norm, &job.x, &job.y, magnitude)
    cdef bint tiled = repays_packing(&job.metric.norm, n, d)
    cdef Py_ssize_t chunk = chunk_points(d * item_size(single), MAX_CHUNK)
    if single and tiled and d >= LEAST_SHORTCUT_COLUMNS and min(n, m) >= LEAST_SHORTCUT_ROWS:
        if job.metric.norm.kind == SUM_SQUARES:
            shortcut = Expanded(distance, x, y, out)
        elif job.metric.norm.kind == SUM_ABSOLUTE and min(n, m) >= LEAST_FIXED_ROWS:
            shortcut = FixedPoint(distance, x, y, out)
    if shortcut is not None and shortcut.suits(x, y, team):
        job = shortcut
    job.step_rows = BLOCK_ROWS if isinstance(job, Expanded) else tiles.tile_rows * clamp(
        STEP_VALUES // (pair_cost * chunk * tiles.tile_rows), 1, 16
    )
    job.single, job.tiled, job.chunk = single, tiled, chunk
    job.mirrored = x is y and pair_cost >= MIRROR_COLUMNS + 16
    job.plan_finish()
    job.n_bands = max(ceil_div(n, TASK_ROWS), ceil_div(4 * n_workers, ceil_div(m, job.chunk)))
    job.band = round_up(ceil_div(n, job.n_bands), tiles.tile_rows)
    cdef Scratch* scratch
    if job.tiled:
        job.scratch = <Scratch*>job.allocate(n_workers * sizeof(Scratch))
        for worker in range(n_workers):
            scratch = job.scratch + worker
            scratch.rows = job.allocate(tiles.tile_rows * d * sizeof(double))
            scratch.panels = job.allocate(min(chunk, round_up(m, MAX_PANEL_WIDTH)) * d
                                          * sizeof(double))
            scratch.keys = <double*>job.allocate(
                max(tiles.tile_rows * chunk, BLOCK_ROWS * MAX_PANEL_WIDTH) * sizeof(double)
            )
    team.run(job, job.n_bands * ceil_div(m, job.chunk), n_workers, "distances")
    return not job.unrepresentable


cdef class Paired(Entries):
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.out.n)):
            self.evaluate(i if self.x.n > 1 else 0, i if self.y.n > 1 else 0, i, 0)
        return False


def paired(Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out, Team team):
    """Fill the column `out` with row-to-row distances; return whether its dtype held them."""
    cdef Paired job = Paired(distance, x, y, out)
    cdef Py_ssize_t pair_cost = job.x.d + 50
    job.task_rows = ceil_div(STEP_VALUES // 64, pair_cost)
    team.run(job, ceil_div(job.out.n, job.task_rows), team.workers(0.2 * pair_cost * job.out.n))
    return not job.unrepresentable
