"""Large distance matrices, from points that are centred and rounded to the output's precision.

That allows cheaper sums, whose error is relative to the points' sizes and not to their distance.
So a near pair gets a second look, from the points as they were. A trial on a sample chooses the
cheapest sum that leaves few such pairs, or else leaves the matrix to `pairwise.pyx`.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON, FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY, exp2, floor, log2
from libc.stdint cimport int32_t, int64_t, uintptr_t

from nnkit._core.metric.direct cimport CHUNK_BYTES, MAX_TILE_COLUMNS
from nnkit._core.metric.distance cimport (
    ARC, HALF, ROOT, Distance, DistanceView, canonical_distances,
)
from nnkit._core.metric.pairwise cimport MAX_CHUNK, MIRROR_COLUMNS, enter, least_square, mirror
from nnkit._core.metric.stored cimport StoredPoints, as_stored, decoded_bytes, stored_points
from nnkit._core.runtime.matrix cimport item_size, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    BLOCK_ROWS, DIFFERENCES, MAX_PANEL_WIDTH, MAX_TILE_ROWS, MAXIMA, PRODUCTS, SUM_ABSOLUTE,
    SUM_RUN, SUM_SLAB, SUM_SQUARES, Centred, Frame, Matrix, Pairing, Recipe, StoredRows,
)

from nnkit._core.metric import pairwise as plain

cnp.import_array()

cdef enum:
    # Rows in a task, at most. They share each reading of a chunk.
    BAND_ROWS = 4 * BLOCK_ROWS
    # Tasks shrink until there are this many, or they write this little of each row.
    MANY_TASKS = 64
    LEAST_CHUNK_BYTES = 256
    # The fewest terms in all, and rows on each side, that repay a trial and centring.
    LEAST_TERMS = 1 << 24
    LEAST_ROWS = 32
    LEAST_FIXED_ROWS = 256
    # A second look costs as much as 10 to 40 pairs. One pair in this many may need it, or in the
    # greater number if there is another pairing to try.
    DOUBT_RATIO = 100
    FIRST_DOUBT_RATIO = 300


cdef Recipe recipe_for(const DistanceView* metric, Pairing pairing, bint single,
                       Py_ssize_t d) noexcept nogil:
    """Return all but the frame, for points of d coordinates. docs/exactness.md has the bounds."""
    cdef Recipe recipe
    recipe.pairing, recipe.single, recipe.root = pairing, single, metric.report == ROOT
    recipe.d, recipe.least = d - (metric.report == HALF), least_square(single)
    recipe.frame, recipe.factor, recipe.most = Frame(NULL, 1, 0), 1, INFINITY
    if metric.report == HALF:
        recipe.factor, recipe.most = 0.5, 2
    # Both count roundings. A root halves a key's error, and the margin is for the last few.
    cdef double allowed = 1e-5 / FLT_EPSILON if single else 1e-12 / DBL_EPSILON
    cdef double chain = min(d, SUM_RUN) + ceil_div(min(d, SUM_SLAB), SUM_RUN) + d // SUM_SLAB + 1
    allowed *= 2 * 0.97 * (1 + recipe.root)
    if pairing == PRODUCTS:
        recipe.share = recipe.factor * (chain + 6 + (0 if single else d // 8 + 40)) / allowed
    else:
        recipe.share = recipe.factor * 8 / max(allowed - chain - 3, 1.0) ** 2
    return recipe


cdef void write_rows(const Recipe* recipe, const StoredRows* points, Py_ssize_t first, Py_ssize_t n,
                     Centred out, void* decoded) noexcept nogil:
    """Centre n points from `first`. `decoded` has room for one."""
    cdef Matrix point
    cdef Centred to
    cdef Py_ssize_t i
    for i in range(n):
        point, to = stored_points(points, first + i, 1, decoded), centred_from(recipe, out, i)
        tiles.centre_points(recipe, &point, &to)


cdef void write_panels(const Recipe* recipe, const StoredRows* points, Py_ssize_t first,
                       Py_ssize_t n, Centred out, void* decoded, void* rows) noexcept nogil:
    """Do the same into panels, by way of `rows`, which has room for one panel."""
    cdef Matrix run = Matrix(rows, 0, recipe.d, recipe.d, 1, recipe.single)
    while n > 0:
        run.n = min(n, panel_points(recipe))
        write_rows(recipe, points, first, run.n, Centred(rows, out.sizes), decoded)
        tiles.pack_panels(&run, 0, run.n, recipe.single, out.values)
        first, n, out = first + run.n, n - run.n, centred_from(recipe, out, run.n)


cdef inline Py_ssize_t panel_points(const Recipe* recipe) noexcept nogil:
    return tiles.panel_width if recipe.single else tiles.panel_width // 2


cdef struct Worker:
    Centred rows, panels  # of its task
    void* decoded
    void* unpacked
    int32_t[MAX_TILE_ROWS * MAX_CHUNK] doubtful


@cython.final
cdef class CentredMatrix(Job):
    """A task covers a band of rows and a chunk of columns, and a step adds a slab of coordinates.

    A side that several tasks would centre is centred beforehand, by `Centring`.
    """

    cdef DistanceView metric
    cdef Recipe recipe
    cdef StoredPoints x, y
    cdef Matrix out
    cdef Centred rows, panels
    cdef Worker** workers
    cdef Py_ssize_t band, chunk, n_bands, n_chunks, n_doubtful
    cdef bint mirrored, is_trial, unrepresentable

    def __init__(self, Distance distance, Pairing pairing, x, y, centre, double unit,
                 cnp.ndarray out):
        self.metric, self.x, self.y = distance.metric, as_stored(x), as_stored(y)
        self.hold_matrix(&self.out, out)
        self.recipe = recipe_for(&self.metric, pairing, self.out.single, self.x.rows.points.d)
        self.hold_array(&self.recipe.frame.centre, centre)
        self.mirrored = x is y and self.recipe.d >= MIRROR_COLUMNS
        if pairing == MAXIMA:  # rounding moves a key by a unit for each column, and halving by one
            self.recipe.frame.unit, self.recipe.factor = unit, 2 / unit
            self.recipe.least = max((self.recipe.d + 1) / unit / 0.9e-5, FLT_MIN)

    cdef void cut(self) noexcept:
        cdef Py_ssize_t n = self.out.n, m = self.out.d, width = panel_points(&self.recipe)
        cdef Py_ssize_t held = self.recipe.d if n <= BAND_ROWS else min(self.recipe.d, SUM_SLAB)
        cdef Py_ssize_t n_panels = CHUNK_BYTES // (width * held * item_size(self.out.single))
        self.band, n_panels = BAND_ROWS, clamp(n_panels, 1, MAX_CHUNK // width)
        while True:
            self.chunk = width * n_panels
            self.n_bands, self.n_chunks = ceil_div(n, self.band), ceil_div(m, self.chunk)
            if self.n_bands * self.n_chunks >= MANY_TASKS << self.mirrored:
                return
            if n_panels > 1 and self.chunk * item_size(self.out.single) > LEAST_CHUNK_BYTES:
                n_panels //= 2
            elif self.band > BLOCK_ROWS:
                self.band //= 2
            else:
                return

    cdef int run(self, Team team) except -1:
        cdef Py_ssize_t n = self.out.n, m = self.out.d, d = self.recipe.d
        cdef Py_ssize_t width = panel_points(&self.recipe), size = item_size(self.out.single)
        cdef int i, n_workers = team.workers((0.02 * n * m + n + m) * (d + 16))
        cdef Worker* worker
        self.cut()
        n_workers = min(n_workers, self.n_bands * self.n_chunks)
        self.workers = <Worker**>self.allocate(n_workers * sizeof(Worker*))
        for i in range(n_workers):
            worker = self.workers[i] = <Worker*>self.allocate(sizeof(Worker))
            worker.decoded = self.allocate(decoded_bytes(&self.x.rows, 1)
                                           + decoded_bytes(&self.y.rows, 1) + sizeof(double))
            worker.unpacked = self.allocate(min(width, m) * d * size)
            if self.n_chunks == 1:
                worker.rows = self.scratch(min(self.band, n))
            if self.n_bands == 1:
                worker.panels = self.scratch(min(self.chunk, round_up(m, width)))
        if self.n_chunks > 1:
            self.share(&self.rows, n)
            Centring(self, False).run(n, team, n_workers)
        if self.n_bands > 1:
            self.share(&self.panels, round_up(m, width))
            Centring(self, True).run(m, team, n_workers)
        return team.run(self, self.n_bands * self.n_chunks, n_workers)

    cdef Centred scratch(self, Py_ssize_t n) except *:
        cdef Py_ssize_t size = item_size(self.out.single)
        return Centred(self.allocate(n * self.recipe.d * size), self.allocate(n * size))

    cdef int share(self, Centred* points, Py_ssize_t n) except -1:
        """Make room for n points. NumPy asks for huge pages, which are far cheaper to touch."""
        cdef Py_ssize_t size = item_size(self.out.single)
        self.hold_array(&points.values, np.empty(n * self.recipe.d * size + 64, np.uint8))
        points.values = <void*>round_up(<uintptr_t>points.values, 64)
        points.sizes = self.allocate(n * size)
        return 0

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t i, n_doubtful, top = task % self.n_bands * self.band
        cdef Py_ssize_t column = task // self.n_bands * self.chunk
        cdef Py_ssize_t n_columns = min(self.chunk, self.out.d - column)
        cdef Py_ssize_t bottom = min(top + self.band,
                                     column + n_columns if self.mirrored else self.out.n)
        cdef Centred rows
        cdef Matrix tile
        if top >= bottom:
            return False
        if step == 0:
            self.fetch(worker, top, bottom - top, column, n_columns)
        i = top
        while i < bottom:
            rows = centred_from(&self.recipe, worker.rows, i - top)
            tile = part(&self.out, i, min(tiles.tile_rows, bottom - i), column, n_columns)
            n_doubtful = tiles.fill_rows(&self.recipe, &rows, &worker.panels, step * SUM_SLAB,
                                         &tile, worker.doubtful)
            self.look_again(worker, n_doubtful, i, column, n_columns)
            i += tile.n
        if (step + 1) * SUM_SLAB < self.recipe.d:
            return True
        if self.mirrored:
            mirror(self.out, top, min(bottom, column), column, n_columns)
        return False

    cdef void fetch(self, Worker* worker, Py_ssize_t top, Py_ssize_t n, Py_ssize_t column,
                    Py_ssize_t m) noexcept nogil:
        if self.n_chunks > 1:
            worker.rows = centred_from(&self.recipe, self.rows, top)
        else:
            write_rows(&self.recipe, &self.x.rows, top, n, worker.rows, worker.decoded)
        if self.n_bands > 1:
            worker.panels = centred_from(&self.recipe, self.panels, column)
        else:
            write_panels(&self.recipe, &self.y.rows, column, m, worker.panels, worker.decoded,
                         worker.unpacked)

    cdef void look_again(self, Worker* worker, Py_ssize_t n, Py_ssize_t top, Py_ssize_t column,
                         Py_ssize_t n_columns) noexcept nogil:
        cdef void* second = <char*>worker.decoded + round_up(decoded_bytes(&self.x.rows, 1), 8)
        cdef Py_ssize_t s, i, j
        cdef int64_t only = 0
        cdef double distance
        cdef Matrix a, b
        if self.is_trial:
            self.n_doubtful += n
            return
        for s in range(n):
            i, j = top + worker.doubtful[s] // n_columns, column + worker.doubtful[s] % n_columns
            a = stored_points(&self.x.rows, i, 1, worker.decoded)
            b = stored_points(&self.y.rows, j, 1, second)
            canonical_distances(&self.metric, &a, 0, &b, &only, 1, &distance)
            if not enter(&self.metric, distance, &a, 0, &b, 0, &self.out, i, j):
                self.unrepresentable = True


@cython.final
cdef class Centring(Job):
    """Writes a matrix's rows, or its panels. A task is the widest panel's number of points."""

    cdef CentredMatrix matrix
    cdef bint in_panels
    cdef Py_ssize_t n

    def __init__(self, CentredMatrix matrix, bint in_panels):
        self.matrix, self.in_panels = matrix, in_panels

    cdef int run(self, Py_ssize_t n, Team team, int n_workers) except -1:
        self.n = n
        return team.run(self, ceil_div(n, MAX_PANEL_WIDTH), n_workers)

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef const Recipe* recipe = &self.matrix.recipe
        cdef Worker* worker = self.matrix.workers[index]
        cdef Py_ssize_t first = task * MAX_PANEL_WIDTH
        cdef Py_ssize_t n = min(<Py_ssize_t>MAX_PANEL_WIDTH, self.n - first)
        if self.in_panels:
            write_panels(recipe, &self.matrix.y.rows, first, n,
                         centred_from(recipe, self.matrix.panels, first), worker.decoded,
                         worker.unpacked)
        else:
            write_rows(recipe, &self.matrix.x.rows, first, n,
                       centred_from(recipe, self.matrix.rows, first), worker.decoded)
        return False


cdef scattered(points, Py_ssize_t size, double step):
    """Return points that are spread by an irrational step, which no period in the data matches."""
    return points[(np.arange(1, size + 1) * step % 1 * len(points)).astype(np.intp)]


cdef middle_of(sample):
    """Return each column's median of medians of three, for a power of three of rows.

    Wild rows do not move it, and it is made of the data's own values, so whole numbers stay whole.
    """
    while len(sample) > 1:
        a, b, c = sample.reshape(3, -1, sample.shape[1])
        sample = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return sample.astype(np.float64)


cdef double fixed_unit(Distance manhattan, x, y, centre, Team team) except -1:
    """Return the greatest power of two that keeps every point's magnitudes' sum below 2^31."""
    cdef double radius = 1e-30
    for side in (x,) if x is y else (x, y):
        lengths = np.empty((len(side), 1))
        plain.paired(manhattan, side, centre.astype(side.dtype), lengths, team)
        radius = max(radius, lengths.max())
    return exp2(floor(log2(0.99 * 2.0 ** 31 / radius)))


cdef tuple worth_trying(const DistanceView* metric, x, y, bint single):
    """Return the pairings that may beat the plain tiles, the fastest first."""
    cdef Py_ssize_t n = len(x), m = len(y), d = x.shape[1], fewer = min(n, m)
    cdef bint is_large = <double>n * m * (d + 16) >= LEAST_TERMS
    cdef bint is_wide = d >= LEAST_CENTRED_COLUMNS
    if metric.formula != NULL or metric.report == ARC or fewer == 0:
        return ()
    if metric.norm.kind == SUM_ABSOLUTE:
        is_single = single and x.dtype == y.dtype == np.float32
        return (MAXIMA,) if is_single and is_wide and fewer >= LEAST_FIXED_ROWS else ()
    if metric.norm.kind != SUM_SQUARES or (d > MAX_TILE_COLUMNS and fewer < MAX_PANEL_WIDTH):
        return ()
    if isinstance(x, StoredPoints) or (is_large and metric.report == HALF):
        return PRODUCTS, DIFFERENCES  # the plain tiles would need all the points, in float64
    return (PRODUCTS, DIFFERENCES) if is_large and is_wide and fewer >= LEAST_ROWS else ()


cdef CentredMatrix after_trial(Distance distance, x, y, cnp.ndarray out, Team team):
    """Return a job that leaves few pairs in doubt, or None."""
    pairings = worth_trying(&distance.metric, x, y, out.itemsize == 4)
    if not pairings:
        return None
    cdef Py_ssize_t size = 40 if x.shape[1] <= 2 * SUM_SLAB else 13
    a, b = scattered(x, size, 0.7548776662), scattered(y, size + 1, 0.5698402910)
    centre, tried = middle_of(np.concatenate([a, b])), np.empty((size, size + 1), out.dtype)
    unit = fixed_unit(distance, x, y, centre, team) if MAXIMA in pairings else 1
    cdef CentredMatrix trial
    for pairing in pairings:
        trial = CentredMatrix(distance, pairing, a, b, centre, unit, tried)
        trial.is_trial = True
        trial.run(Team(1))
        ratio = FIRST_DOUBT_RATIO if pairing == PRODUCTS else DOUBT_RATIO
        if ratio * (trial.n_doubtful - 1) <= tried.size:  # one may be a row with itself
            return CentredMatrix(distance, pairing, x, y, centre, unit, out)
    return None


def pairwise(Distance distance, x, y, double magnitude, cnp.ndarray out, Team team,
             bint verbose=False):
    """Do as `pairwise.pairwise` does, for arrays or `StoredPoints`. Rows of `out` are contiguous.

    The last bits of an entry may depend on the other points, but never on the threads.
    """
    cdef CentredMatrix job = after_trial(distance, x, y, out, team)
    if job is not None:
        job.label = "distances" if verbose else None
        job.run(team)
        return not job.unrepresentable
    if isinstance(x, StoredPoints):
        x, y = (x[:],) * 2 if x is y else (x[:], y[:])
    return plain.pairwise(distance, x, y, magnitude, out, team, verbose)
