"""Mean distances from points to clusters, summed tile by tile so that no matrix is kept."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from nnkit._core.metric.bits cimport Slices, make_slices, repays_slicing, sliced_keys
from nnkit._core.metric.direct cimport chunk_points, is_slow, workers_for
from nnkit._core.metric.distance cimport (
    KEY, ROOT, Distance, DistanceView, canonical_distances, report,
)
from nnkit._core.runtime.matrix cimport part, read_row
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, UNTILED, Finish, Matrix

cnp.import_array()

cdef enum:
    # Rows that share each packing of a chunk, and the points in a chunk, at most.
    BLOCK_ROWS = 1024
    MAX_CHUNK = 512


cdef struct Worker:
    double* panels
    double* rows
    double* keys
    Slices* slices  # if the points are packed, and worth slicing
    double[BLOCK_ROWS] sums  # over the part of a cluster that earlier chunks held
    Py_ssize_t span, point, cluster  # where the next chunk begins


@cython.final
cdef class MeanDistances(Job):
    """A task is a block of rows, and a step is a chunk of one span."""

    cdef DistanceView metric
    cdef Matrix data
    cdef const int64_t[::1] starts, spans, labels
    cdef const uint8_t[:, ::1] wanted
    cdef double[::1] own, other
    cdef Py_ssize_t first, block, chunk
    cdef Worker** workers

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t[BLOCK_ROWS] listed
        cdef Py_ssize_t i, n = 0, top = task * self.block
        if step == 0:
            worker.span = worker.point = worker.cluster = 0
            memset(worker.sums, 0, sizeof(worker.sums))
        for i in range(top, min(top + self.block, self.wanted.shape[0])):
            listed[n] = i
            n += self.wanted[i, worker.span]
        cdef Py_ssize_t stop = self.starts[self.spans[worker.span + 1]]
        if n > 0:
            stop = min(stop, worker.point + self.chunk)
            if self.metric.norm.kind == UNTILED and not self.metric.norm.gaps:
                self.sweep_plainly(worker, listed, n, top, stop)
            else:
                self.sweep(worker, listed, n, top, stop)
        worker.point = stop
        if stop == self.data.n:
            return False
        while self.starts[worker.cluster + 1] <= stop:
            worker.cluster += 1
        worker.span += worker.cluster == self.spans[worker.span + 1]
        return True

    cdef void sweep_plainly(self, Worker* worker, const Py_ssize_t* listed, Py_ssize_t n,
                            Py_ssize_t top, Py_ssize_t stop) noexcept nogil:
        cdef int64_t[MAX_CHUNK] points
        cdef Py_ssize_t i, width = stop - worker.point
        cdef Matrix rows = part(&self.data, worker.point, width, 0, self.data.d)
        cdef bint sliced = repays_slicing(&self.metric.norm, &self.data, n, width)
        if sliced:
            tiles.slice_bits(&rows, &worker.slices.panel)
        for i in range(width):
            points[i] = worker.point + i
        for i in range(n):
            if sliced:
                sliced_keys(&self.metric.norm, &self.data, self.first + listed[i], worker.slices,
                            width, worker.keys)
            else:
                canonical_distances(&self.metric, &self.data, self.first + listed[i], &self.data,
                                    points, width, worker.keys)
            self.add(worker, self.first + listed[i], worker.sums + (listed[i] - top),
                     worker.keys - worker.point, stop)

    cdef void sweep(self, Worker* worker, const Py_ssize_t* listed, Py_ssize_t n, Py_ssize_t top,
                    Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t r, j, done = 0, d = self.data.d, width = stop - worker.point
        cdef Finish root = Finish(False, True, 0, INFINITY)
        cdef double* keys
        tiles.pack_panels(&self.data, worker.point, width, False, worker.panels)
        while done < n:
            for r in range(tiles.tile_rows):
                read_row(&self.data, self.first + listed[min(done + r, n - 1)], worker.rows + r * d)
            tiles.direct_keys(&self.metric.norm, False, worker.rows, worker.panels, width, d,
                              worker.keys, self.chunk)
            for r in range(min(tiles.tile_rows, n - done)):
                keys = worker.keys + r * self.chunk
                if self.metric.report == ROOT:
                    tiles.store_distances(&root, keys, width, keys)
                elif self.metric.report != KEY:
                    for j in range(width):
                        keys[j] = report(&self.metric, keys[j])
                self.add(worker, self.first + listed[done + r],
                         worker.sums + (listed[done + r] - top), keys - worker.point, stop)
            done += tiles.tile_rows

    cdef inline void add(self, Worker* worker, Py_ssize_t row, double* partial,
                         const double* distances, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t end, size, point = worker.point, cluster = worker.cluster
        while point < stop:
            end = min(self.starts[cluster + 1], stop)
            partial[0] += total(distances + point, end - point)
            if end == self.starts[cluster + 1]:
                size = end - self.starts[cluster]
                if cluster == self.labels[row]:
                    self.own[row] = partial[0] / max(size - 1, 1)
                else:
                    self.other[row] = min(self.other[row], partial[0] / size)
                partial[0] = 0
            point, cluster = end, cluster + 1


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


def mean_distances(Distance distance, cnp.ndarray points, labels, starts, spans, Py_ssize_t first,
                   wanted, own, other, Team team, bint verbose=False):
    """Find mean distances to the rest of their own cluster and the nearest other, for some rows.

    Points are sorted by label, and cluster c begins at `starts[c]`. Span s is the clusters from
    `spans[s]` to `spans[s + 1]`. Row `first + i` looks at the spans that row i of `wanted` marks,
    and `other` is only ever lowered.

    `points` is (n, d), and `labels`, `own` and `other` are (n,). `starts` is (k + 1,), `spans` is
    (n_spans + 1,) and `wanted` is (m, n_spans).
    """
    cdef MeanDistances job = MeanDistances()
    job.hold_matrix(&job.data, points)
    job.metric, job.first = distance.metric, first
    job.labels, job.starts, job.spans = labels, starts, spans
    job.wanted, job.own, job.other = wanted.view("u1"), own, other
    cdef Py_ssize_t d = job.data.d, pair_cost = d * (32 if is_slow(&job.metric.norm) else 1)
    cdef int worker, n_workers = workers_for(&job.metric.norm, team,
                                             0.02 * (pair_cost + 16) * len(wanted) * job.data.n)
    job.chunk = chunk_points(d * sizeof(double), MAX_CHUNK)
    job.block = clamp(min(len(wanted) // (4 * n_workers), (1 << 29) // (job.chunk * pair_cost)),
                      MAX_TILE_ROWS, BLOCK_ROWS)
    job.workers = <Worker**>job.allocate(n_workers * sizeof(Worker*))
    for worker in range(n_workers):
        job.workers[worker] = <Worker*>job.allocate(sizeof(Worker))
        job.workers[worker].panels = <double*>job.allocate(job.chunk * d * sizeof(double))
        job.workers[worker].rows = <double*>job.allocate(MAX_TILE_ROWS * d * sizeof(double))
        job.workers[worker].keys = <double*>job.allocate(MAX_TILE_ROWS * job.chunk * sizeof(double))
        if repays_slicing(&job.metric.norm, &job.data, job.block, job.chunk):
            job.workers[worker].slices = make_slices(job, d, 1)
    job.label = "silhouette" if verbose else None
    team.run(job, ceil_div(len(wanted), job.block), n_workers)
