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
from libc.string cimport memset

from nnkit._core.metric.direct cimport CHUNK_BYTES, MAX_TILE_COLUMNS
from nnkit._core.metric.distance cimport (
    ARC, HALF, ROOT, Distance, DistanceView, canonical_distances,
)
from nnkit._core.metric.pairwise cimport MAX_CHUNK, MIRROR_COLUMNS, enter, least_square, mirror
from nnkit._core.metric.stored cimport StoredPoints, as_stored, decoded_bytes, stored_points
from nnkit._core.runtime.matrix cimport item_size, part
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    BLOCK_ROWS, DIFFERENCES, MAX_PANEL_WIDTH, MAX_TILE_ROWS, MAXIMA, PRODUCTS, SUM_ABSOLUTE,
    SUM_RUN, SUM_SLAB, SUM_SQUARES, Centred, Frame, Matrix, Pairing, Recipe, StoredRows,
)
from nnkit._core.system.pages cimport HUGE_PAGE

from nnkit._core.metric import pairwise as plain

cnp.import_array()

cdef enum:
    # Rows in a task, at most. They share each reading of a chunk.
    BAND_ROWS = 4 * BLOCK_ROWS
    # Tasks shrink until there are many, or they write this little of each row.
    LEAST_CHUNK_BYTES = 256
    # The fewest terms in all, and rows on each side, that repay a trial and centring.
    LEAST_TERMS = 1 << 24
    LEAST_ROWS = 32
    LEAST_FIXED_ROWS = 256
    # A second look costs as much as 10 to 40 pairs. One pair in this many may need it, or in the
    # greater number if there is another pairing to try.
    DOUBT_RATIO = 100
    FIRST_DOUBT_RATIO = 300
    # Tasks centre their shares this prime apart, so that threads seldom fault in the same page.
    SHARE_STRIDE = 1_000_000_007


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
    cdef double in_sizes = d // SUM_SLAB + (0 if single else min(d, SUM_SLAB) // 8 + 40)
    allowed *= 2 * 0.97 * (1 + recipe.root)
    if pairing == PRODUCTS:
        recipe.share = recipe.factor * (chain + 6 + in_sizes) / allowed
    else:
        recipe.share = recipe.factor * 8 / max(allowed - chain - 3, 1.0) ** 2
    return recipe


cdef void write_rows(const Recipe* recipe, Py_ssize_t begin, const StoredRows* points,
                     Py_ssize_t first, Py_ssize_t n, Centred out) noexcept nogil:
    """Centre the slab from `begin` of n points from `first`. Their sizes grow with each slab."""
    cdef double[SUM_SLAB + 1] decoded
    cdef Recipe slab = recipe[0]
    cdef StoredRows source = points[0]
    cdef Matrix run
    cdef Centred to
    cdef Py_ssize_t i
    slab.d, slab.frame.centre = slab_width(recipe, begin), recipe.frame.centre + begin
    source.points.d -= recipe.d - slab.d  # which keeps a direction's mark of a zero row
    if begin == 0:
        memset(out.sizes, 0, n * item_size(recipe.single))
    if source.points.data != NULL:
        run = part(&source.points, first, n, begin,
                   source.points.d if begin + slab.d == recipe.d else slab.d)
        tiles.centre_points(&slab, &run, &out)
        return
    source.values = <const char*>source.values + begin * (source.row_bytes // source.width)
    source.width = slab.d
    if source.factors != NULL:
        source.factors += begin
    for i in range(n):
        run, to = stored_points(&source, first + i, 1, decoded), centred_from(recipe, begin, out, i)
        tiles.centre_points(&slab, &run, &to)


cdef void write_panels(const Recipe* recipe, Py_ssize_t begin, const StoredRows* points,
                       Py_ssize_t first, Py_ssize_t n, Centred out, void* rows) noexcept nogil:
    """Do the same into panels, by way of `rows`, which has room for one panel."""
    cdef Py_ssize_t width = slab_width(recipe, begin)
    cdef Matrix run = Matrix(rows, 0, width, width, 1, recipe.single)
    while n > 0:
        run.n = min(n, panel_points(recipe))
        write_rows(recipe, begin, points, first, run.n, Centred(rows, out.sizes))
        tiles.pack_panels(&run, 0, run.n, recipe.single, out.values)
        first, n, out = first + run.n, n - run.n, centred_from(recipe, begin, out, run.n)


cdef inline Py_ssize_t panel_points(const Recipe* recipe) noexcept nogil:
    return tiles.panel_width if recipe.single else tiles.panel_width // 2


cdef struct Worker:
    void* rows  # of its task, unless they are shared
    void* panels
    void* unpacked
    void* decoded
    int32_t[MAX_TILE_ROWS * MAX_CHUNK] doubtful


@cython.final
cdef class CentredMatrix(Job):
    """Each slab of coordinates takes two rounds, so only one slab is ever held.

    In the second, a task adds the slab to a band of rows and a chunk of columns. In the first, the
    tasks share the centring of any side that several of them will read.
    """

    cdef DistanceView metric
    cdef Recipe recipe
    cdef StoredPoints x, y
    cdef Matrix out
    cdef Centred rows, panels
    cdef Worker** workers
    cdef Py_ssize_t band, chunk, n_bands, n_chunks, n_doubtful
    cdef bint mirrored, centres_once, is_trial, unrepresentable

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
        cdef Py_ssize_t n_panels = CHUNK_BYTES // (width * self.point_bytes())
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

    cdef Py_ssize_t point_bytes(self) noexcept:
        return slab_width(&self.recipe, 0) * item_size(self.out.single)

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
            worker.unpacked = self.allocate(min(width, m) * self.point_bytes())
            if self.n_chunks == 1:
                worker.rows = self.allocate(min(self.band, n) * self.point_bytes())
            if self.n_bands == 1:
                worker.panels = self.allocate(min(self.chunk, round_up(m, width))
                                              * self.point_bytes())
        self.share(n if self.n_chunks > 1 else 0, round_up(m, width) if self.n_bands > 1 else 0)
        self.centres_once = self.x is self.y and self.n_chunks > 1 and self.n_bands > 1
        self.panels.sizes = self.allocate(round_up(m, width) * size)
        self.rows.sizes = self.panels.sizes if self.centres_once else self.allocate(n * size)
        return team.run(self, self.n_bands * self.n_chunks, n_workers, 2 * ceil_div(d, SUM_SLAB))

    cdef int share(self, Py_ssize_t n_rows, Py_ssize_t n_in_panels) except -1:
        """Make room for both sides. NumPy asks for huge pages, which are far cheaper to touch."""
        cdef Py_ssize_t n_bytes = (n_rows + n_in_panels) * self.point_bytes()
        cdef Py_ssize_t unit = HUGE_PAGE if n_bytes >= HUGE_PAGE else 64
        self.hold_array(&self.panels.values, np.empty(round_up(n_bytes, unit) + unit, np.uint8))
        self.panels.values = <void*>round_up(<uintptr_t>self.panels.values, unit)
        self.rows.values = <char*>self.panels.values + n_in_panels * self.point_bytes()
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if self.round % 2:
            self.fill(self.workers[worker], task, self.round // 2 * SUM_SLAB)
        else:
            self.centre(self.workers[worker], task, self.round // 2 * SUM_SLAB)
        return False

    cdef void centre(self, Worker* worker, Py_ssize_t task, Py_ssize_t begin) noexcept nogil:
        cdef const Recipe* recipe = &self.recipe
        cdef Py_ssize_t panel, first, n_tasks = self.n_bands * self.n_chunks
        cdef Py_ssize_t width = panel_points(recipe), n_panels = ceil_div(self.out.d, width)
        cdef void* rows = worker.unpacked
        task = task * SHARE_STRIDE % n_tasks
        if self.n_bands > 1:
            for panel in range(task * n_panels // n_tasks, (task + 1) * n_panels // n_tasks):
                first = panel * width
                if self.centres_once:
                    rows = centred_from(recipe, begin, self.rows, first).values
                write_panels(recipe, begin, &self.y.rows, first, min(width, self.out.d - first),
                             centred_from(recipe, begin, self.panels, first), rows)
        if self.n_chunks > 1 and not self.centres_once:
            first = task * self.out.n // n_tasks
            write_rows(recipe, begin, &self.x.rows, first,
                       (task + 1) * self.out.n // n_tasks - first,
                       centred_from(recipe, begin, self.rows, first))

    cdef void fill(self, Worker* worker, Py_ssize_t task, Py_ssize_t begin) noexcept nogil:
        cdef const Recipe* recipe = &self.recipe
        cdef Py_ssize_t top = task % self.n_bands * self.band, i = top
        cdef Py_ssize_t column = task // self.n_bands * self.chunk
        cdef Py_ssize_t n_columns = min(self.chunk, self.out.d - column)
        cdef Py_ssize_t bottom = min(top + self.band,
                                     column + n_columns if self.mirrored else self.out.n)
        cdef Centred rows = centred_from(recipe, begin, self.rows, top)
        cdef Centred panels = centred_from(recipe, begin, self.panels, column)
        cdef Matrix tile
        if top >= bottom:
            return
        if self.n_chunks == 1:
            rows.values = worker.rows
            write_rows(recipe, begin, &self.x.rows, top, bottom - top, rows)
        if self.n_bands == 1:
            panels.values = worker.panels
            write_panels(recipe, begin, &self.y.rows, column, n_columns, panels, worker.unpacked)
        while i < bottom:
            tile = part(&self.out, i, min(tiles.tile_rows, bottom - i), column, n_columns)
            self.look_again(
                worker, tiles.fill_rows(recipe, &rows, &panels, begin, &tile, worker.doubtful), i,
                column, n_columns,
            )
            i, rows = i + tile.n, centred_from(recipe, begin, rows, tile.n)
        if self.mirrored and begin + SUM_SLAB >= recipe.d:
            mirror(self.out, top, min(bottom, column), column, n_columns)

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
