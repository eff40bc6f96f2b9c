"""Swapping a medoid for another row, by FasterPAM (Schubert and Rousseeuw 2021).

A candidate can change the cost only of the rows that it reaches: those to which it is nearer than
their second medoid. One pass over those prices its swap with every medoid at once.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, frexp, ldexp, rint
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp

cdef enum:
    # Sums are compared to this many bits, so that rounding neither makes a swap nor breaks a tie.
    COMPARED_BITS = 32
    # Distances to medoids in a task that ranks rows; and its rows, at most.
    TASK_DISTANCES = 8192
    TASK_ROWS = 128
    # About what a candidate costs for each row.
    PAIR_NANOSECONDS = 3
    # A candidate reaches about this many clusters' worth of rows, which each worker lists.
    REACHED_CLUSTERS = 4
    # Beyond a few workers, their lists share this much memory, and so much for each row.
    FEW_WORKERS = 4
    LIST_BYTES = 20_000_000
    LIST_BYTES_PER_ROW = 100


cdef inline double rounded(double total) noexcept nogil:
    cdef int exponent
    cdef double fraction = frexp(total, &exponent)
    return ldexp(rint(fraction * (1LL << COMPARED_BITS)), exponent - COMPARED_BITS)


cdef inline double margin(const Ranking* row) noexcept nogil:
    """Return the cost of moving to the second medoid. With none, every candidate reaches it."""
    return row.weight * (row.second - row.first) if row.second < INFINITY else 0


cdef inline double rise_of(const Ranking* row, double distance, double* gain) noexcept nogil:
    """Return what a row would pay if a candidate replaced its medoid, or add to the `gain`."""
    cdef double farther = row.weight * (min(distance, row.second) - row.first)
    cdef double rise = 0.5 * (farther + fabs(farther))
    gain[0] += rise - farther
    return rise


cdef inline void enter(Ranking* row, Py_ssize_t place, double distance) noexcept nogil:
    if distance < row.first:
        row.second, row.second_place = row.first, row.first_place
        row.first, row.first_place = distance, place
    elif distance < row.second:
        row.second, row.second_place = distance, place


cdef class Swaps(Job):
    """The (k,) `medoids` of n rows, whose (n,) `weights` are at most 1.

    Subclasses supply the distances. A task weighs a group of candidates, or ranks some rows.
    """

    def __init__(self, medoids, const double[::1] weights, Py_ssize_t group, Team team):
        cdef Py_ssize_t i, worker
        cdef Reached* reached
        self.medoids, self.n, self.k = np.array(medoids, np.int64), len(weights), len(medoids)
        self.group, self.team = group, team
        cdef double listed = 16.0 * group * self.n * min(1.0, <double>REACHED_CLUSTERS / self.k)
        cdef double room = (LIST_BYTES + <double>LIST_BYTES_PER_ROW * self.n) / listed
        self.n_workers = <int>min(team.workers(300.0 * self.n), max(room, <double>FEW_WORKERS))
        self.rankings = <Ranking*>self.allocate(self.n * sizeof(Ranking))
        self.scratch = <Scratch*>self.allocate(self.n_workers * sizeof(Scratch))
        for worker in range(self.n_workers):
            self.scratch[worker].by_medoid = <double*>self.allocate(2 * self.k * sizeof(double))
            for i in range(group):
                reached = &self.scratch[worker].reached[i]
                reached.rows = <int64_t*>self.allocate(self.n * sizeof(int64_t))
                reached.distances = <double*>self.allocate(self.n * sizeof(double))
        for i in range(self.n):
            self.rankings[i].weight = weights[i]
        self.task_rows = RANKED_ROWS * clamp(TASK_DISTANCES // (RANKED_ROWS * self.k), 1,
                                             TASK_ROWS // RANKED_ROWS)
        self.margins, self.place = np.empty(self.k), -1
        self.rank_all()

    def result(self):
        """Return the (k,) medoids, and the weighted sum of the distances to the nearest."""
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.n):
            total += self.rankings[i].weight * self.rankings[i].first
        return np.array(self.medoids), rounded(total)

    def labels(self):
        """Return the (n,) places of the rows' nearest medoids, or k where two are as near."""
        cdef int64_t[::1] labels = np.empty(self.n, np.int64)
        cdef const Ranking* row
        cdef Py_ssize_t i
        for i in range(self.n):
            row = self.rankings + i
            labels[i] = row.first_place if row.first < (1 - 1e-9) * row.second else self.k
        return labels.base

    def improve(self, candidates):
        """Make the swaps that lower the cost, among (m,) rows, best first. Return their number."""
        return self.make_swaps(candidates, np.arange(len(candidates)))

    cdef Py_ssize_t make_swaps(self, candidates, turns) except -1:
        """Do that, taking candidates that would save as much in the order of their `turns`."""
        cdef Py_ssize_t i = 0, n_swaps = 0
        cdef Offer offer
        self.candidates = candidates
        self.savings = savings = np.empty(len(candidates))
        self.prepare()
        self.weigh(0, len(candidates))
        if not savings.any():
            return 0
        self.keep_candidates(np.lexsort((turns, -savings))[:np.count_nonzero(savings)])
        while i < len(self.candidates):
            with nogil:
                self.reach(0, i, 1)
                offer = self.best_offer(0, 0, i)
            if offer.saving > 0:
                self.place, self.adopted, n_swaps = offer.place, i, n_swaps + 1
                self.medoids[offer.place] = self.candidates[i]
                self.rank_all()
            i = self.next_saver(i + 1)
        return n_swaps

    cdef int weigh(self, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Set the `savings` of some candidates."""
        cdef int n_workers = self.team.workers(<double>PAIR_NANOSECONDS * self.n * (stop - first))
        self.first_weighed, self.stop_weighed, self.is_ranking = first, stop, False
        return self.team.run(self, ceil_div(stop - first, self.group),
                             min(n_workers, self.n_workers))

    cdef Py_ssize_t next_saver(self, Py_ssize_t first) except -1:
        """Return the next candidate that still saves anything, looking further ahead each time."""
        cdef Py_ssize_t i, stop, n_ahead = self.group * self.n_workers
        while first < len(self.candidates):
            stop = min(first + n_ahead, len(self.candidates))
            self.weigh(first, stop)
            for i in range(first, stop):
                if self.savings[i] > 0:
                    return i
            first, n_ahead = stop, min(2 * n_ahead, 8 * self.group * self.n_workers)
        return first

    cdef int prepare(self) except -1:
        """Get ready for new `candidates`."""
        return 0

    cdef int keep_candidates(self, kept) except -1:
        """Keep only these of them, in this order."""
        self.candidates = np.asarray(self.candidates)[kept]
        return 0

    cdef void reach(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Fill the worker's `reached`, for up to a group of the candidates."""

    cdef Offer best_offer(self, int worker, Py_ssize_t member, Py_ssize_t candidate) noexcept nogil:
        """Price one of that group. If it saves anything, its listed distances are true ones."""
        return self.price(&self.scratch[worker].reached[member], self.scratch[worker].by_medoid)

    cdef void to_medoids(self, Py_ssize_t row, double* distances) noexcept nogil:
        """Write a row's distance to each medoid."""

    cdef void adopt(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Note, for some rows, that the `adopted` candidate has become the medoid at `place`."""

    cdef void reranked(self, Py_ssize_t row) noexcept nogil:
        """Note that a row's ranking has changed."""

    cdef void ranked(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Note that a task's rows have all followed a swap."""

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.task_rows, stop = min(first + self.task_rows, self.n)
        if self.is_ranking:
            if self.place >= 0:
                self.follow_swap(first, stop, self.scratch[worker].by_medoid)
            else:
                for i in range(first, stop):
                    self.rank(i, self.scratch[worker].by_medoid)
            return False
        first = self.first_weighed + task * self.group
        cdef Py_ssize_t n = min(self.group, self.stop_weighed - first)
        self.reach(worker, first, n)
        for i in range(n):
            self.savings[first + i] = self.best_offer(worker, i, first + i).saving
        return False

    cdef Offer price(self, const Reached* reached, double* sums) noexcept nogil:
        """Return the best swap. Lower bounds on the distances give an upper bound on its saving.

        The rows of the medoid that goes pay their margins, unless they are reached. Margins are
        taken back as a whole, so they cancel exactly when the second medoid is at a fill value.
        """
        cdef const Ranking* row
        cdef double rises, margins, cost, gain = 0, least = INFINITY
        cdef Py_ssize_t i = 0, place = 0, own
        memset(sums, 0, 2 * self.k * sizeof(double))
        while i < reached.n and not self.is_grouped:
            row = self.rankings + reached.rows[i]
            rises, margins = rise_of(row, reached.distances[i], &gain), margin(row)
            sums[2 * row.first_place] += margins
            sums[2 * row.first_place + 1] += rises
            i += 1
        while i < reached.n:  # a run of one medoid's rows is summed in registers
            own = self.rankings[reached.rows[i]].first_place
            margins, rises = sums[2 * own], sums[2 * own + 1]
            while i < reached.n and self.rankings[reached.rows[i]].first_place == own:
                row = self.rankings + reached.rows[i]
                rises += rise_of(row, reached.distances[i], &gain)
                margins += margin(row)
                i += 1
            sums[2 * own], sums[2 * own + 1] = margins, rises
        for i in range(self.k):
            cost = (self.margins[i] - sums[2 * i]) + sums[2 * i + 1]
            if cost < gain and rounded(cost) < least:
                least, place = rounded(cost), i
        return Offer(max(rounded(gain) - least, 0.0), place)

    cdef int rank_all(self) except -1:
        """Bring the rankings up to date, and sum the margins."""
        cdef Py_ssize_t i, own = 0
        cdef double total = 0, row_time = 10.0 * self.k if self.place < 0 else 40
        self.is_ranking = True
        self.team.run(self, ceil_div(self.n, self.task_rows),
                      min(self.n_workers, self.team.workers(row_time * self.n)))
        self.margins[:] = 0
        for i in range(self.n):
            if not self.is_grouped or self.rankings[i].first_place != own:
                self.margins[own], own = total, self.rankings[i].first_place
                total = self.margins[own]
            total += margin(self.rankings + i)
        self.margins[own] = total
        return 0

    cdef void follow_swap(self, Py_ssize_t first, Py_ssize_t stop,
                          double* distances) noexcept nogil:
        cdef Reached reached = self.scratch.reached[0]
        cdef Py_ssize_t i, place = self.place
        cdef Py_ssize_t listed = count_below(reached.rows, reached.n, <int64_t>first)
        cdef double distance
        cdef Ranking* row
        self.adopt(first, stop)
        for i in range(first, stop):
            row, distance = self.rankings + i, INFINITY
            if listed < reached.n and reached.rows[listed] == i:
                distance, listed = reached.distances[listed], listed + 1
            if distance < row.second:
                if row.first_place == place:
                    row.first, row.first_place = row.second, row.second_place
                enter(row, place, distance)
                self.reranked(i)
            elif row.first_place == place or row.second_place == place:
                self.rank(i, distances)
        self.ranked(first, stop)

    cdef void rank(self, Py_ssize_t row, double* distances) noexcept nogil:
        cdef Ranking ranking = Ranking(INFINITY, INFINITY, self.rankings[row].weight, 0, 0)
        cdef Py_ssize_t place
        self.to_medoids(row, distances)
        for place in range(self.k):
            enter(&ranking, place, distances[place])
        self.rankings[row] = ranking
        self.reranked(row)
