"""Mean distances from points to clusters, summed as they come so that no whole matrix is kept.

Points are sorted by label, and each row meets them in that order. So it needs only one running
sum, over the part of a cluster that it has passed.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from nnkit._core.metric.centred cimport (
    LEAST_CENTRED_COLUMNS, centred_from, recipe_for, write_panels, write_rows,
)
from nnkit._core.metric.direct cimport chunk_points, is_slow
from nnkit._core.metric.distance cimport ROOT, Distance, DistanceView, canonical_distances
from nnkit._core.metric.stored cimport StoredPoints
from nnkit._core.runtime.matrix cimport address, read_row, value
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, MAX_TILE_ROWS, PRODUCTS, SUM_SLAB, Centred, Finish, Matrix, Recipe,
)

cnp.import_array()

cdef enum:
    # Rows that share each packing of a chunk, and the points in a chunk, at most.
    BLOCK_ROWS = 512
    MAX_CHUNK = 512
    # Blocks shrink until there are many, but not below this many rows.
    LEAST_BLOCK_ROWS = 180
    # A task reads this many rows of a given matrix, or this many of its columns.
    TASK_ROWS = 16
    TASK_COLUMNS = 128


cdef class Sums(Job):
    """Each of n points' mean distances to the rest of its `own` cluster and the nearest `other`.

    Cluster c begins at `starts[c]`, of (k + 1,). The other arrays are (n,).
    """

    cdef const int64_t[::1] starts, labels
    cdef double[::1] own, other, running

    def __init__(self, labels, starts, own, other):
        self.labels, self.starts, self.own, self.other = labels, starts, own, other
        self.running = np.zeros(len(labels))

    @cython.final
    cdef inline void add(self, Py_ssize_t row, const double* distances, Py_ssize_t point,
                         Py_ssize_t stop) noexcept nogil:
        """Take a row's distances to the points from `point` to `stop`."""
        cdef Py_ssize_t end, cluster = self.labels[point]
        while point < stop:
            end = min(self.starts[cluster + 1], stop)
            self.running[row] += total(distances, end - point)
            if end == self.starts[cluster + 1]:
                self.close(row, cluster)
            distances, point, cluster = distances + (end - point), end, cluster + 1

    @cython.final
    cdef inline void close(self, Py_ssize_t row, Py_ssize_t cluster) noexcept nogil:
        cdef Py_ssize_t size = self.starts[cluster + 1] - self.starts[cluster]
        if cluster == self.labels[row]:
            self.own[row] = self.running[row] / max(size - 1, 1)
        else:
            self.other[row] = min(self.other[row], self.running[row] / size)
        self.running[row] = 0


cdef inline double total(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double rest = 0
    cdef Py_ssize_t i, j
    for i in range(n >> 3):
        for j in range(8):
            sums[j] += values[8 * i + j]
    for i in range(n & ~7, n):
        rest += values[i]
    for j in range(8 if n >= 8 else 0):
        rest += sums[j]
    return rest


@cython.final
cdef class HalfSums(Sums):
    """Sums from blocks of the matrix. One above the diagonal serves its columns too."""

    cdef Matrix block
    cdef Py_ssize_t top, left, n_column_tasks

    def take(self, cnp.ndarray block, Py_ssize_t top, Py_ssize_t left, Team team):
        """Take the float64 distances from the points from `top` on to those from `left` on."""
        self.hold_matrix(&self.block, block)
        self.top, self.left = top, left
        self.n_column_tasks = ceil_div(self.block.d, TASK_COLUMNS) if left > top else 0
        team.run(self, self.n_column_tasks + ceil_div(self.block.n, TASK_ROWS),
                 team.workers(0.3 * block.size))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = (task - self.n_column_tasks) * TASK_ROWS
        if task < self.n_column_tasks:
            self.add_columns(task * TASK_COLUMNS, min((task + 1) * TASK_COLUMNS, self.block.d))
            return False
        for i in range(first, min(first + TASK_ROWS, self.block.n)):
            self.add(self.top + i, <double*>address(&self.block, i, 0), self.left,
                     self.left + self.block.d)
        return False

    cdef void add_columns(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef double* running = &self.running[self.left]
        cdef const double* row
        cdef Py_ssize_t i, j, cluster
        for i in range(self.block.n):
            row, cluster = <double*>address(&self.block, i, 0), self.labels[self.top + i]
            for j in range(first, stop):
                running[j] += row[j]
            if self.top + i + 1 == self.starts[cluster + 1]:
                for j in range(first, stop):
                    self.close(self.left + j, cluster)


@cython.final
cdef class GivenSums(Sums):
    """Sums from a whole matrix, whose diagonal counts as 0."""

    cdef Matrix matrix
    cdef const int64_t[::1] order

    def take(self, cnp.ndarray matrix, order, Team team):
        """Take the (n, n) distances, whose rows and columns the (n,) `order` sorts by label."""
        self.hold_matrix(&self.matrix, matrix)
        self.order = order
        team.run(self, ceil_div(self.matrix.n, TASK_ROWS), team.workers(0.5 * matrix.size))

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef double[MAX_CHUNK] run
        cdef Matrix matrix = self.matrix
        cdef const int64_t* order = &self.order[0]
        cdef Py_ssize_t i, j, first, stop, n = matrix.n
        for i in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, n)):
            stop = 0
            while stop < n:
                first, stop = stop, min(stop + MAX_CHUNK, n)
                for j in range(first, stop):
                    run[j - first] = value(&matrix, order[i], order[j])
                if first <= i < stop:
                    run[i - first] = 0
                self.add(i, run, first, stop)
        return False


cdef struct Worker:
    Recipe recipe  # whose centre is the chunk's first point
    Centred rows, panels
    double* unpacked
    double* keys
    int32_t[MAX_TILE_ROWS * MAX_CHUNK] doubtful
    Py_ssize_t span, point  # where the next chunk begins


@cython.final
cdef class WantedSums(Sums):
    """Sums over only some clusters, under a norm. A task is a block of rows, and a step a chunk."""

    cdef DistanceView metric
    cdef StoredPoints stored
    cdef Matrix data
    cdef const int64_t[::1] spans
    cdef const uint8_t[:, ::1] wanted
    cdef Py_ssize_t first, block, chunk
    cdef bint by_products
    cdef Worker* workers
    cdef int n_workers

    def bind(self, Distance distance, cnp.ndarray points, spans, Team team):
        """Take the (n, d) points. Span s is the clusters from `spans[s]` to `spans[s + 1]`."""
        self.metric, self.stored, self.spans = distance.metric, StoredPoints(points), spans
        self.data = self.stored.rows.points
        cdef Py_ssize_t i, d = self.data.d, row_bytes = d * sizeof(double)
        cdef Py_ssize_t slab_bytes = min(d, SUM_SLAB) * sizeof(double)
        cdef Worker* worker
        self.by_products = self.metric.report == ROOT and d >= LEAST_CENTRED_COLUMNS
        self.chunk = chunk_points(row_bytes, MAX_CHUNK)
        self.n_workers = min(team.workers(0.02 * (self.pair_cost() + 16) * self.data.n ** 2.0),
                             ceil_div(self.data.n, LEAST_BLOCK_ROWS))
        self.workers = <Worker*>self.allocate(self.n_workers * sizeof(Worker))
        for i in range(self.n_workers):
            worker = self.workers + i
            worker.recipe = recipe_for(&self.metric, PRODUCTS, False, d)
            worker.recipe.frame.centre = <double*>self.allocate(row_bytes)
            worker.rows = Centred(self.allocate(MAX_TILE_ROWS * row_bytes),
                                  self.allocate(MAX_TILE_ROWS * sizeof(double)))
            worker.panels = Centred(self.allocate(self.chunk * row_bytes),
                                    self.allocate(self.chunk * sizeof(double)))
            worker.unpacked = <double*>self.allocate(MAX_PANEL_WIDTH // 2 * slab_bytes)
            worker.keys = <double*>self.allocate(MAX_TILE_ROWS * self.chunk * sizeof(double))

    cdef Py_ssize_t pair_cost(self) noexcept:
        return self.data.d * (32 if is_slow(&self.metric.norm) else 1)

    def take(self, Py_ssize_t first, wanted, Team team, bint verbose=False):
        """Let row `first + i` meet the spans that row i of the (m, n_spans) `wanted` marks."""
        self.first, self.wanted = first, wanted.view("u1")
        self.block = clamp(len(wanted) // MANY_TASKS, LEAST_BLOCK_ROWS, BLOCK_ROWS)
        self.block = clamp((1 << 29) // (self.chunk * self.pair_cost()), MAX_TILE_ROWS, self.block)
        self.label = "silhouette" if verbose else None
        team.run(self, ceil_div(len(wanted), self.block), self.n_workers)

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers + index
        cdef Py_ssize_t[BLOCK_ROWS] listed
        cdef Py_ssize_t i, n = 0, top = task * self.block
        if step == 0:
            worker.span = worker.point = 0
        for i in range(top, min(top + self.block, self.wanted.shape[0])):
            listed[n] = self.first + i
            n += self.wanted[i, worker.span]
        cdef Py_ssize_t end = self.starts[self.spans[worker.span + 1]]
        cdef Py_ssize_t stop = min(end, worker.point + self.chunk) if n else end
        if n:
            self.sweep(worker, listed, n, stop - worker.point)
        worker.point = stop
        worker.span += stop == end
        return stop < self.data.n

    cdef void sweep(self, Worker* worker, const Py_ssize_t* listed, Py_ssize_t n,
                    Py_ssize_t width) noexcept nogil:
        cdef Matrix tile = Matrix(worker.keys, 0, width, self.chunk, 1, False)
        cdef Py_ssize_t r, slab
        if self.by_products:
            read_row(&self.data, worker.point, <double*>worker.recipe.frame.centre)
            for slab in range(ceil_div(self.data.d, SUM_SLAB)):
                write_panels(&worker.recipe, slab * SUM_SLAB, &self.stored.rows, worker.point,
                             width, self.panels_of(worker, slab), worker.unpacked)
        else:
            tiles.pack_panels(&self.data, worker.point, width, False, worker.panels.values)
        while n > 0:
            tile.n = min(tiles.tile_rows, n)
            if self.by_products:
                self.fill_by_products(worker, listed, &tile)
            else:
                self.fill_directly(worker, listed, &tile)
            for r in range(tile.n):
                self.add(listed[r], worker.keys + r * self.chunk, worker.point,
                         worker.point + width)
            listed, n = listed + tile.n, n - tile.n

    cdef inline Centred panels_of(self, Worker* worker, Py_ssize_t slab) noexcept nogil:
        return Centred(<double*>worker.panels.values + slab * SUM_SLAB * self.chunk,
                       worker.panels.sizes)

    cdef void fill_directly(self, Worker* worker, const Py_ssize_t* listed,
                            const Matrix* tile) noexcept nogil:
        cdef Finish root = Finish(False, True, 0, INFINITY)
        cdef Py_ssize_t r, d = self.data.d
        for r in range(tiles.tile_rows):
            read_row(&self.data, listed[min(r, tile.n - 1)], <double*>worker.rows.values + r * d)
        tiles.direct_keys(&self.metric.norm, False, worker.rows.values, worker.panels.values,
                          tile.d, d, worker.keys, self.chunk)
        for r in range(tile.n if self.metric.report == ROOT else 0):
            tiles.store_distances(&root, worker.keys + r * self.chunk, tile.d, address(tile, r, 0))

    cdef void fill_by_products(self, Worker* worker, const Py_ssize_t* listed,
                               const Matrix* tile) noexcept nogil:
        cdef const Recipe* recipe = &worker.recipe
        cdef Py_ssize_t r, s, slab, begin, n_doubtful = 0
        cdef int64_t point
        cdef Centred panels
        for slab in range(ceil_div(self.data.d, SUM_SLAB)):
            begin, panels = slab * SUM_SLAB, self.panels_of(worker, slab)
            for r in range(tile.n):
                write_rows(recipe, begin, &self.stored.rows, listed[r], 1,
                           centred_from(recipe, begin, worker.rows, r))
            n_doubtful = tiles.fill_rows(recipe, &worker.rows, &panels, begin, tile,
                                         worker.doubtful)
        for s in range(n_doubtful):
            r, point = worker.doubtful[s] // tile.d, worker.point + worker.doubtful[s] % tile.d
            canonical_distances(&self.metric, &self.data, listed[r], &self.data, &point, 1,
                                <double*>address(tile, r, point - worker.point))
