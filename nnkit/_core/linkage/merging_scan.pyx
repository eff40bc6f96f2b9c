"""Ward, centroid and median linkage, by screening the clusters' centres.

Costs are as `CentreClusters` defines them. Centres are sorted lightest first, so that each chunk of
them has its own bound. A merged centre is coded again in place.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from nnkit._core.brute.scan cimport QueryBlock, Scan, ScanPoints, screen_bound
from nnkit._core.brute.screen cimport Screen
from nnkit._core.linkage.merging cimport CentreClusters, is_better
from nnkit._core.metric.distance cimport canonical_distances, loosened, squared_euclidean
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Team, fetch_add, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Survivor

from nnkit._core.brute.screen import choose_frame
from nnkit._core.runtime.arrays import take as take_rows
from nnkit._core.runtime.sort import stable_order

# The share of the coded centres that must remain, before they are coded again.
cdef double LEAST_LIVE = 0.6

cdef enum:
    # Survivors that may wait to be evaluated. Most are overtaken first.
    WAITING = 14
    BATCH_VALUES = 1 << 21


cdef struct Seeker:
    int64_t slot, nearest
    double cost, upper  # `upper` bounds the least cost, and counts those that wait
    int64_t[WAITING] waiting
    float[WAITING] lowers  # in the screen's units
    Py_ssize_t n_waiting


@cython.final
cdef class CheapestByScan(Scan):
    cdef const int64_t[::1] clusters  # of each slot
    cdef const double[::1] lightness
    cdef const double[::1] lightest  # from each slot on
    cdef Seeker* seekers  # of each query, for each slice

    cdef inline Seeker* seeker(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.seekers + block.slice * self.queries.n + block.first + i

    cdef inline double reach(self, const Seeker* seeker, double lightness) noexcept nogil:
        return loosened(&self.metric, seeker.upper * (self.lightness[seeker.slot] + lightness))

    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        return self.reach(self.seeker(block, i), self.lightest[0])

    cdef void screen_tile(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                          Py_ssize_t stop) noexcept nogil:
        self.set_bounds(block, tile, first)
        Scan.screen_tile(self, block, tile, first, stop)

    cdef void set_bounds(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(tile, tile + block.sweep.n_rows):
            block.bounds[i] = screen_bound(&self.metric, self.frame,
                                           self.reach(self.seeker(block, i), self.lightest[first]))

    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil:
        cdef const Survivor* survivor
        cdef Seeker* seeker
        cdef Py_ssize_t s, i
        cdef double error, lower, upper, both, unit = self.frame.unit
        for s in range(block.sweep.n_survivors):
            survivor = block.sweep.survivors + s
            i = tile + survivor.row
            seeker = self.seeker(block, i)
            error = block.codes.error[i] + self.codes.error[survivor.point]
            lower, upper = max(survivor.estimate - error, 0.0), (survivor.estimate + error) / unit
            both = self.lightness[seeker.slot] + self.lightness[survivor.point]
            if lower * lower > seeker.upper * both * unit * unit or survivor.point == seeker.slot:
                continue
            seeker.upper = min(seeker.upper, upper * upper / both)
            seeker.waiting[seeker.n_waiting] = survivor.point
            seeker.lowers[seeker.n_waiting] = lower * lower / both
            seeker.n_waiting += 1
            if seeker.n_waiting == WAITING and self.prune(seeker) > 3 * WAITING // 4:
                block.n_wasted += seeker.n_waiting
                self.settle(block, i)
        if block.sweep.next < block.sweep.stop:
            self.set_bounds(block, tile, block.sweep.next)

    cdef Py_ssize_t prune(self, Seeker* seeker) noexcept nogil:
        cdef Py_ssize_t s, n = 0
        for s in range(seeker.n_waiting):
            seeker.waiting[n], seeker.lowers[n] = seeker.waiting[s], seeker.lowers[s]
            n += seeker.lowers[s] <= seeker.upper * self.frame.unit * self.frame.unit + 1e-37
        seeker.n_waiting = n
        return n

    cdef void settle(self, QueryBlock* block, Py_ssize_t i) noexcept nogil:
        cdef Seeker* seeker = self.seeker(block, i)
        self.evaluate(block, i, seeker.waiting, self.prune(seeker))
        seeker.n_waiting = 0

    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
        self.evaluate(block, i, block.points, n)

    cdef void evaluate(self, QueryBlock* block, Py_ssize_t i, const int64_t* slots,
                       Py_ssize_t n) noexcept nogil:
        cdef Seeker* seeker = self.seeker(block, i)
        cdef Py_ssize_t s
        cdef double cost
        canonical_distances(&self.metric, &self.queries, block.first + i, &self.data, slots, n,
                            block.distances)
        for s in range(n):
            cost = block.distances[s] / (self.lightness[seeker.slot] + self.lightness[slots[s]])
            if slots[s] != seeker.slot and is_better(cost, self.clusters[slots[s]], seeker.cost,
                                                     seeker.nearest, self.clusters[seeker.slot]):
                seeker.cost, seeker.nearest = cost, self.clusters[slots[s]]
        seeker.upper = min(seeker.upper, seeker.cost)

    cdef void end(self, QueryBlock* block) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(block.n):
            self.settle(block, i)


@cython.final
cdef class ScanClusters(CentreClusters):
    """Takes over C-contiguous (n, d) float64 centres, of (n,) `sizes`.

    No coordinate exceeds 1 in magnitude, and d is small enough for a screen.
    """

    cdef ScanPoints table
    cdef int64_t[::1] clusters
    cdef uint64_t[::1] allowed  # a bit for each slot that still holds a cluster
    cdef double[::1] lightness, lightest
    cdef object frame
    cdef float[:, ::1] scratch  # for each span

    def __init__(self, points, sizes, str method, Team team):
        super().__init__(sizes, method, team)
        self.scratch = np.empty((0, 0), np.float32)
        self.frame = choose_frame(points)  # later centres lie among these
        self.adopt(points, np.arange(self.n), np.arange(self.n))

    cdef int adopt(self, points, slots, clusters) except -1:
        cdef Py_ssize_t slot, n = len(slots)
        order = stable_order(self.sizes.base[clusters], self.team)
        points, self.clusters = take_rows(points, slots[order], self.team), clusters[order]
        screen = Screen(*self.frame).write(points, 0, self.team)
        self.table = ScanPoints(points, 1, squared_euclidean(points.shape[1]), screen)
        self.hold_matrix(&self.centres, points)
        self.allowed, self.lightness = np.zeros(n // 64 + 1, dtype=np.uint64), np.empty(n)
        for slot in range(n):
            self.slots[self.clusters[slot]] = slot
            self.lightness[slot] = self.lightness_of(self.sizes[self.clusters[slot]])
            self.allowed[slot >> 6] |= 1ULL << (slot & 63)
        self.lightest = self.lightness.copy()
        return 0

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef Py_ssize_t first = 0, batch = BATCH_VALUES // (self.centres.d + 32) + 1
        if self.is_worn(LEAST_LIVE):
            slots = np.flatnonzero(np.asarray(self.clusters) >= 0)
            self.adopt(self.table.points, slots, np.take(self.clusters, slots))
        while first < n:
            self.search_batch(clusters + first, min(batch, n - first))
            first += batch
        return 0

    cdef int search_batch(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef CheapestByScan job = CheapestByScan()
        cdef Seeker* seeker
        cdef Py_ssize_t i, a
        cdef int64_t[::1] slots = np.empty(n, np.int64)
        for i in range(n):
            slots[i] = self.slots[clusters[i]]
        queries = take_rows(self.table.points, slots.base, self.team)
        job.bind(self.table, queries, self.allowed.base, True, self.team)
        job.plan(n, 1)
        job.clusters, job.lightness, job.lightest = self.clusters, self.lightness, self.lightest
        job.seekers = <Seeker*>job.allocate(n * job.n_slices * sizeof(Seeker))
        for i in range(n * job.n_slices):
            seeker, a = job.seekers + i, clusters[i % n]
            seeker.slot, seeker.nearest, seeker.n_waiting = self.slots[a], a, 0
            seeker.cost = seeker.upper = self.gaps[a] = INFINITY
        job.run(self.team)
        for i in range(n * job.n_slices):
            seeker, a = job.seekers + i, clusters[i % n]
            if is_better(seeker.cost, seeker.nearest, self.gaps[a], self.nearest[a], a):
                self.gaps[a], self.nearest[a] = seeker.cost, seeker.nearest
        return 0

    cdef int absorb_all(self) except -1:
        self.cut(self.n_merged - self.n_absorbed, 200 + 6 * self.centres.d, self.team)
        if len(self.scratch) < self.n_spans:
            self.scratch = np.empty((self.n_spans, self.centres.d + VECTOR_PAD), np.float32)
        self.each(<Pass>ScanClusters.move)
        self.n_absorbed = self.n_merged
        return 0

    cdef Py_ssize_t move(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, slot, gone
        for i in range(self.n_absorbed + first, self.n_absorbed + stop):
            slot, gone = self.slots[self.merged[i, 0]], self.slots[self.merged[i, 1]]
            self.lightness[slot] = self.move_centre(self.merged[i, 0], self.merged[i, 1])
            tiles.quantise(&self.table.screen.frame, &self.centres, slot, &self.table.screen.codes,
                           slot, &self.scratch[first // self.span_items, 0])
            fetch_add(<int64_t*>&self.allowed[gone >> 6], -(1ULL << (gone & 63)))
            self.clusters[gone] = -1
        return 0
