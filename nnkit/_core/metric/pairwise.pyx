"""Distance matrices, and distances between matching rows."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport exp2, fabs, floor, log2
from libc.stdint cimport int32_t, int64_t

from nnkit._core.metric.bits cimport Slices, make_slices, repays_slicing, sliced_keys
from nnkit._core.metric.direct cimport (
    chunk_points, is_slow, repays_packing, suits_single, tile_of_rows, workers_for,
)
from nnkit._core.metric.distance cimport (
    ARC, HALF, KEY, ROOT, Distance, DistanceView, canonical_distances, report, settle_zero_rows,
)
from nnkit._core.metric.formulas cimport minkowski
from nnkit._core.runtime.matrix cimport address, assign, item_size, part, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_ABSOLUTE, MAX_PANEL_WIDTH, MINUS_PRODUCT, SUM_ABSOLUTE, SUM_SQUARES, Finish, Frame, Matrix,
)

cnp.import_array()

cdef enum:
    # Differences that a step takes, about 1 ms of them.
    STEP_VALUES = 1 << 25
    # Rows that share one packing of a chunk, at most. Fewer balance the threads better.
    TASK_ROWS = 2048
    # A mirror image costs about as much as computing this many columns again.
    MIRROR_COLUMNS = 48
    # The fewest columns, and rows on each side, that repay trying a narrower arithmetic.
    LEAST_TRIAL_COLUMNS = 24
    LEAST_TRIAL_ROWS = 512
    # Pairs that are tried first. Fixed point loses if more than one in 128 needs a second look.
    TRIAL_PAIRS = 512

# Sums of squares below these have lost accuracy to underflow.
cdef double LEAST_SINGLE_KEY = 1e-28
cdef double LEAST_DOUBLE_KEY = 1e-290
# The least cosine distance that is accurate between rounded unit vectors.
cdef double LEAST_ROUNDED = 1.0 / 64


cdef class Entries(Job):
    """The careful evaluation of one entry, which both kinds of output fall back on."""

    def __init__(self, Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        self.metric = distance.metric
        self.hold_matrix(&self.x, x)
        self.hold_matrix(&self.y, y)
        self.hold_matrix(&self.out, out)

    cdef void evaluate(self, Py_ssize_t i, int64_t j, Py_ssize_t row,
                       Py_ssize_t column) noexcept nogil:
        cdef double distance
        canonical_distances(&self.metric, &self.x, i, &self.y, &j, 1, &distance)
        self.enter(distance, i, j, row, column)

    cdef void enter(self, double distance, Py_ssize_t i, int64_t j, Py_ssize_t row,
                    Py_ssize_t column) noexcept nogil:
        cdef double stored, largest
        cdef bint flat = self.metric.report == ROOT or self.metric.report == KEY
        cdef bint lost = False
        if flat and self.metric.norm.kind == SUM_SQUARES and distance < 1e-145:
            # The squares may have underflowed, unless the rows are equal.
            tiles.row_keys(MAX_ABSOLUTE, &self.x, i, &self.y, &j, 1, &largest)
            if largest > 0:
                distance = largest = minkowski(2, &self.x, i, &self.y, j, self.metric.norm.periods)
                if self.metric.report == KEY:
                    distance *= largest
                    lost = fabs(distance / largest - largest) > 5e-13 * largest
        assign(&self.out, row, column, distance)
        stored = value(&self.out, row, column)
        # Angles and products are accurate absolutely, not relatively, so tiny ones may round to 0.
        if self.metric.norm.kind == MINUS_PRODUCT:
            flat, lost = False, fabs(stored) > DBL_MAX
        if lost or (flat and fabs(stored - distance) > 5e-6 * distance):
            self.unrepresentable = True


cdef class Pairwise(Entries):
    """A task covers a band of rows and a chunk of columns."""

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
        self.n_bands = max(ceil_div(n, TASK_ROWS), ceil_div(4 * n_workers, ceil_div(m, self.chunk)))
        self.band = round_up(ceil_div(n, self.n_bands), tiles.tile_rows)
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
            self.mirror(first, min(stop, column), column, n_columns)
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
                self.enter(distances[j], i, points[j], i, points[j])
            if is_diagonal:
                self.mirror(i, i + 1, i, n_columns - start)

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
        if self.metric.norm.kind == MINUS_PRODUCT:
            self.finish.low = -self.finish.high


cdef trial_pairs(x, y):
    """Return the two ends of pairs that are spread evenly over the matrix."""
    places = np.arange(1, TRIAL_PAIRS + 1) * np.array([[0.7548776662], [0.5698402910]]) % 1
    return x[(places[0] * len(x)).astype(np.intp)], y[(places[1] * len(y)).astype(np.intp)]


cdef class RoundedDirections(Pairwise):
    """Float32 cosine distances, from unit vectors that are rounded to float32 too.

    Rounding moves each by at most 2^-24, and so changes a squared chord c^2 by a share of
    2^-22 / c. From `LEAST_ROUNDED` on, that and the tile's own error total less than 1e-5.
    A nearer pair is evaluated again, from the vectors as they were.
    """

    cdef Entries unrounded

    def __init__(self, Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        rounded = x.astype(np.float32)
        Entries.__init__(self, distance, rounded, rounded if y is x else y.astype(np.float32), out)
        self.unrounded = Entries(distance, x, y, out)
        self.metric.slack = 1e-5  # so that a zero row's keys are still recognised

    cdef void evaluate(self, Py_ssize_t i, int64_t j, Py_ssize_t row,
                       Py_ssize_t column) noexcept nogil:
        self.unrounded.evaluate(i, j, row, column)

    cdef void plan_finish(self) noexcept:
        self.finish = Finish(True, False, LEAST_ROUNDED, FLT_MAX)


cdef bint are_mostly_apart(x, y) except -1:
    """Say whether few pairs of these unit vectors would be evaluated again after rounding."""
    a, b = trial_pairs(x, y)
    return 32 * np.count_nonzero(1 - np.einsum("ij,ij->i", a, b) < LEAST_ROUNDED) <= TRIAL_PAIRS


cdef class FixedPoint(Pairwise):
    """Float32 Manhattan distances, summed in integers.

    A distance of too few units to be accurate is evaluated again in floating point.
    """

    cdef Frame frame
    cdef double least_key

    cdef bint suits(self, Distance manhattan, x, y, Team team) except -1:
        """Choose the units, or return False if too many pairs would need a second look."""
        a, b = trial_pairs(x, y)
        # The centre is made of the data's own values and the unit is a power of two, so data of
        # whole numbers is converted without rounding.
        centre = np.partition(b[:31], 15, axis=0)[15]
        cdef double radius = 0
        for side in (x, y):
            lengths = np.empty((len(side), 1))
            paired(manhattan, side, centre[None, :], lengths, team)
            radius = max(radius, lengths.max())
        if radius == 0:
            return False
        self.hold_array(&self.frame.centre, centre.astype(np.float64))
        self.frame.unit = exp2(floor(log2(0.99 * 2.0 ** 31 / radius)))
        self.least_key = self.x.d / self.frame.unit / 0.9e-5
        return 128 * np.count_nonzero(np.abs(a - b).sum(axis=1) < self.least_key) <= TRIAL_PAIRS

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
    cdef FixedPoint fixed
    cdef bint single = job.out.single and suits_single(&job.metric.norm, &job.x, &job.y, magnitude)
    cdef bint tiled = repays_packing(&job.metric.norm, job.x.n, job.x.d)
    cdef bint large = job.x.d >= LEAST_TRIAL_COLUMNS and min(job.x.n, job.y.n) >= LEAST_TRIAL_ROWS
    if large and tiled and job.out.single and job.metric.report == HALF:
        if are_mostly_apart(x, y):
            job, single = RoundedDirections(distance, x, y, out), True
    elif large and tiled and single and job.metric.norm.kind == SUM_ABSOLUTE:
        fixed = FixedPoint(distance, x, y, out)
        if fixed.suits(distance, x, y, team):
            job = fixed
    elif repays_slicing(&job.metric.norm, &job.x, job.x.n, job.y.n) and not job.y.single:
        job, tiled = SlicedBits(distance, x, y, out), True
    job.single, job.tiled, job.label = single, tiled, "distances" if verbose else None
    job.mirrored = x is y and job.pair_cost() >= MIRROR_COLUMNS + 16
    job.plan_finish()
    job.run(team)
    return not job.unrepresentable


cdef class Paired(Entries):
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.out.n)):
            self.evaluate(i if self.x.n > 1 else 0, i if self.y.n > 1 else 0, i, 0)
        return False


def paired(Distance distance, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out, Team team):
    """Fill the (n, 1) `out` with row-to-row distances; return whether its dtype held them.

    `x` and `y` are each (n, d), or (1, d) for one point that is paired with every row.
    """
    cdef Paired job = Paired(distance, x, y, out)
    cdef Py_ssize_t pair_cost = job.x.d + 50
    job.task_rows = ceil_div(STEP_VALUES // 64, pair_cost)
    team.run(job, ceil_div(job.out.n, job.task_rows),
             workers_for(&job.metric.norm, team, 0.2 * pair_cost * job.out.n))
    return not job.unrepresentable
