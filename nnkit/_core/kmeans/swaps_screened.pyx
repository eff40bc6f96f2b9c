"""Swaps of medoids among dense points, most of which the int8 screen shows not to pay."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from nnkit._core.brute.scan cimport ScanPoints, screen_bound
from nnkit._core.brute.screen cimport query_codes
from nnkit._core.kmeans.swaps cimport RANKED_ROWS, Offer, Reached, Scratch, Swaps
from nnkit._core.metric.distance cimport ROOT, canonical_distances, outer_key, report
from nnkit._core.runtime.team cimport Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, MAX_TILE_ROWS, SUM_SQUARES, VECTOR_PAD, Codes, Matrix, Survivor, Sweep,
)

from nnkit._core.runtime.arrays import inverse

cdef enum:
    # With smaller clusters, measuring a candidate against the pivots costs more than it saves.
    LEAST_PIVOT_ROWS = 64


cdef struct Span:
    # Rows around one pivot, which no candidate reaches if its key to that passes `limit`. Each
    # multiple of RANKED_ROWS, which divides 64, begins a span.
    Py_ssize_t first, stop, pivot
    double limit


cdef struct Screening:
    Codes codes
    float* row
    double* keys  # to the pivots: a candidate's, and the least of its group's
    uint64_t* allowed
    Sweep sweep


cdef inline void list_survivors(const Sweep* sweep, Reached* lists) noexcept nogil:
    """Add survivors to their candidates' lists. They come in runs, which keep a count in hand."""
    cdef const Survivor* survivor = &sweep.survivors[0]
    cdef const Survivor* end = survivor + sweep.n_survivors
    cdef Reached reached
    cdef int member
    while survivor < end:
        member = survivor.row
        reached = lists[member]
        while survivor < end and survivor.row == member:
            reached.rows[reached.n] = survivor.point
            reached.distances[reached.n] = survivor.estimate
            reached.n, survivor = reached.n + 1, survivor + 1
        lists[member].n = reached.n


@cython.final
cdef class ScreenedSwaps(Swaps):
    """For dense points with a screen, which the `table` holds in an (n,) `order`.

    The screen lists the rows that a candidate may reach, with lower bounds on their distances.
    Only if it would save anything at those bounds are the canonical distances taken.

    The first medoids stay as pivots, and the triangle inequality spares the screen the rows around
    far ones. So the order should keep their clusters together.
    """

    cdef ScanPoints table
    cdef Matrix data
    cdef object order, places
    cdef float[::1] bounds
    cdef double[::1] radii, seconds  # each row's Euclidean lengths to its pivot and second medoid
    cdef int64_t[::1] pivots
    cdef Span* spans
    cdef Py_ssize_t* first_spans  # of each RANKED_ROWS
    cdef Py_ssize_t n_spans
    cdef bint has_pivots
    cdef Screening* screenings

    def __init__(self, ScanPoints table, order, medoids, weights, Team team):
        cdef Py_ssize_t worker, n = len(order)
        cdef Screening* own
        self.table, self.order, self.places = table, order, inverse(order, team)
        self.hold_matrix(&self.data, table.points)
        self.bounds = np.zeros(round_up(n, MAX_PANEL_WIDTH), dtype=np.float32)
        self.radii, self.seconds = np.empty((2, n))
        self.is_grouped = True
        super().__init__(self.places[medoids], weights[order], tiles.tile_rows, team)
        self.pivots, self.has_pivots = np.array(self.medoids), n >= LEAST_PIVOT_ROWS * self.k
        self.cut_spans()
        self.screenings = <Screening*>self.allocate(self.n_workers * sizeof(Screening))
        for worker in range(self.n_workers):
            own = self.screenings + worker
            own.codes = query_codes(self, self.group, self.data.d)
            own.row = <float*>self.allocate((self.data.d + VECTOR_PAD) * sizeof(float))
            own.keys = <double*>self.allocate(2 * self.k * sizeof(double))
            own.sweep.allowed = own.allowed = <uint64_t*>self.allocate(8 * ceil_div(n, 64))

    def result(self):
        medoids, cost = Swaps.result(self)
        return self.order[medoids], cost

    def labels(self):
        return Swaps.labels(self)[self.places]

    def improve(self, candidates):
        turns = np.argsort(self.places[candidates])  # neighbours skip the same spans
        return self.make_swaps(self.places[candidates[turns]], turns)

    cdef int cut_spans(self) except -1:
        cdef Py_ssize_t i, pivot
        self.spans = <Span*>self.allocate(self.n * sizeof(Span))
        self.first_spans = <Py_ssize_t*>self.allocate(ceil_div(self.n, RANKED_ROWS) * 8)
        for i in range(self.n):
            pivot = self.rankings[i].first_place
            self.radii[i] = sqrt(outer_key(&self.table.metric, self.rankings[i].first))
            if i % RANKED_ROWS == 0:
                self.first_spans[i // RANKED_ROWS] = self.n_spans
            if i % RANKED_ROWS == 0 or pivot != self.spans[self.n_spans - 1].pivot:
                self.spans[self.n_spans] = Span(i, i, pivot, 0)
                self.n_spans += 1
            self.spans[self.n_spans - 1].stop = i + 1
        self.ranked(0, self.n)
        return 0

    cdef void ranked(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Span* span = self.spans + self.first_spans[first // RANKED_ROWS]
        cdef Py_ssize_t i
        cdef double limit
        while first < stop:
            limit = 0
            for i in range(span.first, span.stop):
                limit = max(limit, self.radii[i] + self.seconds[i])
            span.limit = limit * limit * (1 + self.table.metric.slack)
            first, span = span.stop, span + 1

    cdef void allow_spans(self, Screening* own, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef double* least = own.keys + self.k
        cdef Py_ssize_t i, pivot
        cdef Span span
        for pivot in range(self.k):
            least[pivot] = INFINITY if self.has_pivots else 0
        for i in range(first, first + n * self.has_pivots):
            tiles.row_keys(SUM_SQUARES, &self.data, self.candidates[i], &self.data,
                           &self.pivots[0], self.k, own.keys)
            for pivot in range(self.k):
                least[pivot] = min(least[pivot], own.keys[pivot])
        memset(own.allowed, 0, 8 * ceil_div(self.n, 64))
        for i in range(self.n_spans):
            span = self.spans[i]
            own.allowed[span.first >> 6] |= ((least[span.pivot] <= span.limit)
                                             * ((1ULL << span.stop - span.first) - 1)
                                             << (span.first & 63))

    cdef void reach(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef float[MAX_TILE_ROWS] none
        cdef Screening* own = self.screenings + worker
        cdef Sweep* sweep = &own.sweep
        cdef Py_ssize_t i
        for i in range(n):
            tiles.quantise(&self.table.screen.frame, &self.data, self.candidates[first + i],
                           &own.codes, i, own.row)
            none[i], self.scratch[worker].reached[i].n = 0, 0
        self.allow_spans(own, first, n)
        sweep.next, sweep.stop, sweep.n_rows = 0, self.n, n
        while sweep.next < self.n:
            tiles.screen_sweep(&own.codes, 0, none, &self.table.screen.codes, &self.bounds[0],
                               sweep)
            list_survivors(sweep, self.scratch[worker].reached)

    cdef Offer best_offer(self, int worker, Py_ssize_t member, Py_ssize_t candidate) noexcept nogil:
        cdef Scratch* scratch = self.scratch + worker
        cdef Reached reached = scratch.reached[member]
        cdef const float* errors = self.table.screen.codes.error
        cdef double length, error = self.screenings[worker].codes.error[member]
        cdef double scale = 1 / self.table.screen.frame.unit
        cdef bint is_length = self.table.metric.report == ROOT
        cdef Py_ssize_t i
        for i in range(reached.n):
            length = reached.distances[i] - error - errors[reached.rows[i]]
            length = scale * length if length > 0 else 0
            reached.distances[i] = (length if is_length
                                    else report(&self.table.metric, length * length))
        cdef Offer offer = self.price(&reached, scratch.by_medoid)
        if offer.saving == 0:
            return offer
        canonical_distances(&self.table.metric, &self.data, self.candidates[candidate], &self.data,
                            reached.rows, reached.n, reached.distances)
        return self.price(&reached, scratch.by_medoid)

    cdef void to_medoids(self, Py_ssize_t row, double* distances) noexcept nogil:
        canonical_distances(&self.table.metric, &self.data, row, &self.data, &self.medoids[0],
                            self.k, distances)

    cdef void reranked(self, Py_ssize_t row) noexcept nogil:
        self.bounds[row] = screen_bound(&self.table.metric, &self.table.screen.frame,
                                        self.rankings[row].second)
        self.seconds[row] = sqrt(outer_key(&self.table.metric, self.rankings[row].second))
