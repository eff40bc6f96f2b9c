"""The int8 codes that screen Euclidean distances and inner products; docs/exactness.md has proofs.

The bound holds for any centre and unit, and for points of any size. They only decide how tight
it is, so they come from a sample and never need to change.
"""

import sys

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, frexp, ldexp, sqrt
from libc.stdint cimport int32_t, uint8_t, uintptr_t
from libc.string cimport memset

from nnkit._core.brute.axes cimport Axes, underflow_floor
from nnkit._core.metric.distance cimport Distance
from nnkit._core.metric.stored cimport StoredPoints, as_stored, stored_points, stored_scratch_bytes
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, MAX_SHORT_WIDTH, MAX_TILE_ROWS, MINUS_PRODUCT, ROW_ALIGNMENT, SUM_SQUARES,
    Codes, Frame, Matrix, StoredRows,
)

from nnkit._core.runtime.copies import first_copies
from nnkit._core.runtime.growth import with_room

cnp.import_array()

cdef enum:
    # Beyond this, products of codes could overflow 32 bits.
    MAX_CODED_COLUMNS = 65536
    # Rows that fix the frame. Their mean is off by about a tenth of the data's spread.
    FRAME_SAMPLE = 128
    # A small table gives an eighth of its rows, but at least this many.
    LEAST_FRAME_SAMPLE = 32
    # Among fewer points, a poor frame costs less than guarding against one.
    LEAST_GUARDED_POINTS = 4096
    FAR_RADII = 16
    # Values in a task: 2 MB of codes at most, so that threads seldom fault in the same huge page.
    TASK_VALUES = 1 << 21
    LEAST_TASKS = 96
    # A task is a multiple of this many tiles, so that few cache lines are shared between two.
    TASK_TILES = 8

# What a saved screen must have in common with this machine's.
GEOMETRY = f"{tiles.panel_width}/{tiles.code_limit}/{tiles.code_bias}/{sys.byteorder}"
# About how long a product of codes takes, against AVX2's.
cdef double TILE_TIME = {"avx512": 0.55, "avxvnni": 0.75}.get(tiles.name.decode(), 1)
# The dtypes of the arrays in `terms`, by their names in a layout.
TERMS = {"code_scales": "f4", "code_squares": "f4", "code_errors": "f4", "code_starts": "i4",
         "code_runs": "i4"}


def can_screen(Distance distance, Py_ssize_t d):
    """Say whether points of `d` coordinates can be screened under this metric."""
    if distance.metric.norm.periods != NULL:
        return False
    return distance.metric.norm.kind in (SUM_SQUARES, MINUS_PRODUCT) and d <= MAX_CODED_COLUMNS


cpdef double sweeping_cost(Py_ssize_t d) noexcept nogil:
    """Return rough nanoseconds for a pair in a sweep of d codes."""
    return (0.15 + 0.0066 * d) * TILE_TIME


cpdef double refining_cost(Py_ssize_t d) noexcept nogil:
    """Return rough nanoseconds for a pair that short rows leave to its d codes."""
    return 10 + 0.018 * d


def shortening_cost(Py_ssize_t d, Py_ssize_t width):
    """Return rough nanoseconds for making the short row of a point of d coordinates."""
    return d * (0.3 + 0.011 * round_up(width, tiles.panel_width) * TILE_TIME)


def choose_frame(points):
    """Return a (d,) centre and a unit that suit (n, d) points, for n > 0."""
    cdef int exponent
    cdef Py_ssize_t size = clamp(len(points) // 8, LEAST_FRAME_SAMPLE, FRAME_SAMPLE)
    sample = points[::ceil_div(len(points), size)]
    is_guarded = len(points) >= LEAST_GUARDED_POINTS
    sample = _sorted_bulk(np.ascontiguousarray(sample)) if is_guarded else np.sort(sample, axis=0)
    # Trimmed, so that an outlier cannot drag the centre away from everything else.
    sample = sample[len(sample) // 16:len(sample) - len(sample) // 16]
    frexp(np.ptp(sample[[0, len(sample) - 1]].astype(np.float64), axis=0).max(), &exponent)
    return sample.mean(axis=0, dtype=np.float64), ldexp(1, -max(exponent, -530))


def choose_query_error(points):
    """Return the error that a screen of (n, d) points' products allows a query of length 1.

    Any value above 0 is valid. The bound is tightest for queries whose own error is this one.
    """
    sample = np.abs(points[::ceil_div(len(points), FRAME_SAMPLE)], dtype=np.float64)
    sample /= np.maximum(sample.max(axis=1, keepdims=True), 1e-300)
    # Rounding to steps of 1 / 127 has a variance of a twelfth of their square.
    squares = max(np.median(np.square(sample).sum(axis=1)), 1)
    return 2.0 ** -10 + sqrt(sample.shape[1] / (12.0 * squares)) / 127


cdef object _sorted_bulk(sample):
    """Sort each column of the distinct rows near their median. Even a common fill value is far."""
    sample = sample[np.unique(first_copies(sample, Team(1)))]
    ordered = np.sort(sample, axis=0)
    radii = np.abs(sample - ordered[len(sample) // 2].astype(np.float64)).max(axis=1)
    is_near = radii <= FAR_RADII * np.sort(radii)[len(radii) // 2]
    return ordered if is_near.all() else np.sort(sample[is_near], axis=0)


cdef class Screen(Arena):
    """The codes of points: in panels for sweeps or, `by_row`, for fetching one at a time.

    `centre` is (d,). Codes by row can be swept against panels only if made `as_queries`. With a
    `query_error` above 0, it screens inner products, and its errors hold only for queries from
    `code_for_products`.

    With `axes` in the same frame, sweeps read the panels of short rows instead. The codes that
    they would have read are then laid out by row, for `refine_sweep`.
    """

    def __init__(self, cnp.ndarray centre, double unit, bint by_row=False, bint as_queries=False,
                 double query_error=0, Axes axes=None):
        cdef Py_ssize_t d = len(centre)
        self.hold_array(&self.frame.centre, centre)
        self.centre, self.frame.unit, self.frame.floor = centre, unit, underflow_floor(d, unit)
        self.query_error, self.axes = query_error, axes
        if query_error:
            self.hold_array(&self.origin, np.zeros(d))
            # A canonical product rounds in proportion to the length of the point before centring.
            self.frame.floor += 2.0 ** -36 * sqrt(d) * <double>np.abs(centre).max() * unit
        self.codes.n_groups = ceil_div(d, 4)
        self.codes.width, self.codes.limit = tiles.panel_width, tiles.code_limit
        if by_row or axes is not None:
            self.codes.n_groups = round_up(d, ROW_ALIGNMENT) // 4
            self.codes.width = 1
        if by_row:
            self.codes.limit, self.codes.bias = 127, tiles.code_bias
        if axes is not None:
            self.short = Screen(np.zeros(axes.projection.width), 1, by_row, as_queries)
        self.groups = np.zeros((0, 4 * self.codes.n_groups), dtype=np.uint8)
        self.terms = [np.zeros(0, dtype) for dtype in TERMS.values()]
        # Codes that are never swept are finer without the limit that runs set.
        is_swept = axes is None and (as_queries or not by_row)
        n_runs = count_runs(self.codes.n_groups) if is_swept else 0
        self.terms[4] = np.zeros((0, n_runs), np.int32)

    def write(self, points, Py_ssize_t first, Team team):
        """Quantise (m, d) points, C-contiguous or stored, into the places from `first` on."""
        self.make_room(first + len(points))
        self.code_all(points, &self.codes, NULL if self.axes is None else &self.short.codes, first,
                      team)
        cdef Py_ssize_t i
        for i in range(first, first + len(points) if self.query_error else first):
            self.codes.error[i] += self.query_error * sqrt(self.codes.square[i])
        return self

    cdef int make_room(self, Py_ssize_t n) except -1:
        cdef Py_ssize_t capacity = round_up(n, MAX_PANEL_WIDTH)
        self.groups, *self.terms = [with_room(x if x.flags.writeable else x[:capacity], capacity)
                                    for x in (self.groups, *self.terms)]
        self.point_at_arrays()
        return 0 if self.axes is None else self.short.make_room(n)

    cdef int point_at_arrays(self) except -1:
        self.hold_array(&self.codes.bytes, self.groups)
        self.hold_array(&self.codes.scale, self.terms[0])
        self.hold_array(&self.codes.square, self.terms[1])
        self.hold_array(&self.codes.error, self.terms[2])
        self.hold_array(&self.codes.start, self.terms[3])
        runs = self.terms[4]
        return self.hold_array(&self.codes.run_starts, runs if runs.size else None)

    def layout(self, Py_ssize_t n):
        """Return the frame, and the first n points' codes in whole panels. No write alters them."""
        cdef Py_ssize_t capacity = round_up(n, MAX_PANEL_WIDTH)
        layout = {"centre": self.centre, "unit": self.frame.unit, "query_error": self.query_error}
        for name, array in zip(("codes", *TERMS), (self.groups, *self.terms)):
            array.flags.writeable = False  # in place, since other threads may be reading the fields
            layout[name] = array[:capacity]
        if self.axes is not None:
            short = self.short.layout(n)
            layout |= self.axes.layout() | {"short_" + x: short[x] for x in ("codes", *TERMS)}
        return layout

    def adopt(self, Py_ssize_t n, take, prefix=""):
        """Use the saved codes of n points in place. `take(name, dtype, shape)` gives each array."""
        cdef Py_ssize_t capacity = round_up(n, MAX_PANEL_WIDTH)
        self.groups = take(prefix + "codes", np.uint8, (capacity, 4 * self.codes.n_groups))
        self.terms = [take(prefix + name, term.dtype, (capacity, *term.shape[1:]))
                      for name, term in zip(TERMS, self.terms)]
        self.point_at_arrays()
        if self.axes is not None:
            self.short.adopt(n, take, "short_")
        return self

    cdef Codes query_rows(self, Arena arena, Py_ssize_t n) except *:
        """Do as `query_codes` does, but by row, for a screen with axes."""
        cdef Codes codes = query_codes(arena, n, 4 * self.codes.n_groups)
        codes.width, codes.run_starts = 1, NULL
        return codes

    cdef void code_tile(self, const Matrix* points, const Codes* codes, const Codes* short_codes,
                        Py_ssize_t place, float* scratch) noexcept nogil:
        """Code up to a tile of points from `place` on and, if there are axes, their short rows."""
        cdef float[MAX_TILE_ROWS * MAX_SHORT_WIDTH] values
        cdef float[MAX_TILE_ROWS] errors
        cdef Py_ssize_t r
        for r in range(points.n):
            tiles.quantise(&self.frame, points, r, codes, place + r, scratch)
        if short_codes == NULL:
            return
        cdef Py_ssize_t width = self.axes.projection.width
        cdef Matrix short_rows = Matrix(&values[0], points.n, width, width, 1, True)
        tiles.shorten(&self.frame, &self.axes.projection, points, values, errors, scratch)
        for r in range(points.n):
            tiles.quantise(&self.short.frame, &short_rows, r, short_codes, place + r, scratch)
            short_codes.error[place + r] += errors[r]

    cdef int code_all(self, points, const Codes* codes, const Codes* short_codes, Py_ssize_t first,
                      Team team) except -1:
        cdef Quantise job = Quantise()
        job.screen, job.points = self, as_stored(points)
        job.codes, job.short_codes, job.first = codes, short_codes, first
        cdef const Matrix* data = &job.points.rows.points
        cdef int n_workers = team.workers((0.3 if short_codes == NULL else 1) * data.n
                                          * (data.d + 100))
        job.task_rows = round_up(
            min(ceil_div(TASK_VALUES, data.d + 100), ceil_div(data.n, LEAST_TASKS)),
            TASK_TILES * tiles.tile_rows,
        )
        job.scratch = <char*>job.allocate(n_workers * coding_bytes(data.d))
        job.decoded = <char*>job.allocate(n_workers * stored_scratch_bytes(&job.points.rows))
        return team.run(job, ceil_div(data.n, job.task_rows), n_workers)

    cdef Codes as_panels(self, Py_ssize_t first, Py_ssize_t stop, void* scratch) noexcept nogil:
        """Return codes that a sweep can read from `first` to `stop`, for a screen with axes."""
        cdef Codes panels = self.codes
        panels.width = tiles.panel_width
        panels.n_groups = ceil_div(self.axes.projection.n_groups, 2)  # which hold two columns each
        # It points to where the panel of row 0 would be.
        panels.bytes = <uint8_t*>(<uintptr_t>scratch - 4 * first * panels.n_groups)
        cdef const int32_t* rows = <int32_t*>self.codes.bytes
        cdef int32_t* out = <int32_t*>scratch
        cdef Py_ssize_t g, lane, row_step = self.codes.n_groups
        while first < stop:
            for g in range(panels.n_groups):
                for lane in range(panels.width):
                    out[lane] = rows[(first + lane) * row_step + g]
                out += panels.width
            first += panels.width
        return panels

    cdef Gauge code_for_products(self, const Matrix* query, const Codes* codes, Py_ssize_t place,
                                 float* scratch) noexcept nogil:
        """Code a (1, d) query, scaled to a length within 1 and an error within `query_error`."""
        cdef double largest = tiles.largest_magnitude(query.data, query.d, query.single)
        cdef Frame frame = Frame(self.origin, 1 / max(largest, 2.0 ** -1000), 2.0 ** -40)
        cdef double offset = 0
        cdef Py_ssize_t j
        for j in range(query.d):
            offset += value(query, 0, j) * self.frame.centre[j]
        tiles.quantise(&frame, query, 0, codes, place, scratch)
        cdef double error = codes.error[place]
        cdef double shrink = 1 / max(sqrt(codes.square[place]) + error, error / self.query_error)
        cdef double scale = frame.unit * shrink * self.frame.unit
        if largest < 2.0 ** -1000 or not scale < 2.0 ** 1000:  # products may underflow
            codes.scale[place], codes.error[place] = 0, INFINITY
            return Gauge(0, 0)
        codes.scale[place], codes.error[place] = <float>(codes.scale[place] * shrink), 0
        return Gauge(offset, scale)

    def alike(self):
        """Return an empty screen for sweeps, with this one's frame and axes."""
        return Screen(self.centre, self.frame.unit, axes=self.axes)

    def errors(self):
        """Return how far each point may be from its code, in the data's units.

        The result is (capacity,): an entry for each point written, and then spare room.
        """
        return self.terms[2] / np.float64(self.frame.unit)


cdef Codes query_codes(Arena arena, Py_ssize_t n, Py_ssize_t d) except *:
    """Make room for the codes of n queries: unsigned, and in tiles rather than panels."""
    cdef Py_ssize_t capacity = round_up(n, tiles.tile_rows), n_groups = ceil_div(d, 4)
    cdef Py_ssize_t n_runs = count_runs(n_groups)
    cdef float* terms = <float*>arena.allocate((4 + n_runs) * capacity * sizeof(float))
    cdef uint8_t* groups = <uint8_t*>arena.allocate(4 * n_groups * capacity)
    cdef Py_ssize_t tile_bytes = 4 * n_groups * tiles.tile_rows
    memset(groups + 4 * n_groups * capacity - tile_bytes, 0, tile_bytes)
    return Codes(groups, terms, terms + capacity, terms + 2 * capacity,
                 <int32_t*>terms + 3 * capacity, n_groups, tiles.tile_rows, 127, tiles.code_bias,
                 <int32_t*>terms + 4 * capacity)


cdef class Quantise(Job):
    cdef Screen screen
    cdef StoredPoints points
    cdef const Codes* codes
    cdef const Codes* short_codes
    cdef char* scratch
    cdef char* decoded
    cdef Py_ssize_t first, task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef const StoredRows* rows = &self.points.rows
        cdef Py_ssize_t i = task * self.task_rows, stop = min(i + self.task_rows, rows.points.n)
        cdef Matrix tile
        while i < stop:
            tile = stored_points(rows, i, min(tiles.tile_rows, stop - i),
                                 self.decoded + worker * stored_scratch_bytes(rows))
            self.screen.code_tile(&tile, self.codes, self.short_codes, self.first + i,
                                  <float*>(self.scratch + worker * coding_bytes(tile.d)))
            i += tile.n
        return False
