"""Swapping a medoid for another row, by FasterPAM (Schubert and Rousseeuw 2021).

A candidate can change the cost only of the rows that it reaches: those to which it is nearer than
their second medoid. One pass over those prices its swap with every medoid at once.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, frexp, ldexp, rint
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._core.runtime.team cimport Job, Team, ceil_div

cdef enum:
    # Sums are compared to this many bits, so that rounding neither makes a swap nor breaks a tie.
    COMPARED_BITS = 32
    # Distances to medoids in a task that ranks rows.
    TASK_DISTANCES = 4096


cdef inline double rounded(double total) noexcept nogil:
    cdef int exponent
    cdef double fraction = frexp(total, &exponent)
    return ldexp(rint(fraction * (1LL << COMPARED_BITS)), exponent - COMPARED_BITS)


cdef inline double margin(const Ranking* row) noexcept nogil:
    """Return the cost of moving to the second medoid. With none, every candidate reaches it."""
    return row.weight * (row.second - row.first) if row.second < INFINITY else 0


cdef inline void enter(Ranking* row, Py_ssize_t place, double distance) noexcept nogil:
    if distance < row.first:
        row.second, row.second_place = row.first, row.first_place
        row.first, row.first_place = distance, place
    elif distance < row.second:
        row.second, row.second_place = distance, place


cdef class Swaps(Job):
    """The (k,) `medoids` of n rows, whose (n,) `weights` are at most 1.

    Subclasses supply the distances. A task weighs a group of candidates, or ranks stale rows.
    """

    def __init__(self, medoids, const double[::1] weights, Py_ssize_t group, Team team):
        cdef Py_ssize_t i, worker
        cdef Reached* reached
        self.medoids, self.n, self.k = np.array(medoids, np.int64), len(weights), len(medoids)
        self.group, self.team, self.n_workers = group, team, team.workers(100.0 * self.n)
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
        self.margins, self.stale = np.empty(self.k), np.arange(self.n, dtype=np.int64)
        self.n_stale = self.n
        self.refresh()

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
        cdef Py_ssize_t i, n_swaps = 0
        cdef Offer offer
        self.candidates = candidates
        self.savings = savings = np.empty(len(candidates))
        self.prepare()
        self.team.run(self, ceil_div(len(candidates), self.group), self.n_workers)
        for i in np.lexsort((turns, -savings))[:np.count_nonzero(savings)]:
            with nogil:
                self.reach(0, i, 1)
                offer = self.best_offer(0, 0, i)
            if offer.saving > 0:
                self.swap(offer.place, i, &self.scratch.reached[0])
                n_swaps += 1
        return n_swaps

    cdef int prepare(self) except -1:
        """Get ready for new `candidates`."""
        return 0

    cdef void reach(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Fill the worker's `reached`, for up to a group of the candidates."""

    cdef Offer best_offer(self, int worker, Py_ssize_t member, Py_ssize_t candidate) noexcept nogil:
        """Price one of that group. If it saves anything, its listed distances are true ones."""
        return self.price(&self.scratch[worker].reached[member], self.scratch[worker].by_medoid)

    cdef void to_medoids(self, Py_ssize_t row, double* distances) noexcept nogil:
        """Write a row's distance to each medoid."""

    cdef void adopt(self, Py_ssize_t place, Py_ssize_t candidate) noexcept nogil:
        """Note that a candidate has become a medoid."""

    cdef void reranked(self, Py_ssize_t row) noexcept nogil:
        """Note that a row's ranking has changed."""

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.group, run = ceil_div(TASK_DISTANCES, self.k)
        if self.n_stale:
            for i in range(task * run, min((task + 1) * run, self.n_stale)):
                self.rank(self.stale[i], self.scratch[worker].by_medoid)
            return False
        cdef Py_ssize_t n = min(self.group, self.candidates.shape[0] - first)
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
        cdef double farther, rise, rises, margins, cost, gain = 0, least = INFINITY
        cdef Py_ssize_t i = 0, place = 0, own
        memset(sums, 0, 2 * self.k * sizeof(double))
        while i < reached.n:  # a run of one medoid's rows is summed in registers
            own = self.rankings[reached.rows[i]].first_place
            margins, rises = sums[2 * own], sums[2 * own + 1]
            while i < reached.n and self.rankings[reached.rows[i]].first_place == own:
                row = self.rankings + reached.rows[i]
                farther = row.weight * (min(reached.distances[i], row.second) - row.first)
                rise = 0.5 * (farther + fabs(farther))
                gain, margins, rises = gain + (rise - farther), margins + margin(row), rises + rise
                i += 1
            sums[2 * own], sums[2 * own + 1] = margins, rises
        for i in range(self.k):
            cost = (self.margins[i] - sums[2 * i]) + sums[2 * i + 1]
            if cost < gain and rounded(cost) < least:
                least, place = rounded(cost), i
        return Offer(max(rounded(gain) - least, 0.0), place)

    cdef int swap(self, Py_ssize_t place, Py_ssize_t candidate, const Reached* reached) except -1:
        cdef Py_ssize_t i, listed = 0
        cdef double distance
        cdef Ranking* row
        self.medoids[place] = self.candidates[candidate]
        with nogil:
            self.adopt(place, candidate)
            for i in range(self.n):
                row, distance = self.rankings + i, INFINITY
                if listed < reached.n and reached.rows[listed] == i:
                    distance, listed = reached.distances[listed], listed + 1
                if distance < row.second:
                    if row.first_place == place:
                        row.first, row.first_place = row.second, row.second_place
                    enter(row, place, distance)
                    self.reranked(i)
                elif row.first_place == place or row.second_place == place:
                    self.stale[self.n_stale] = i
                    self.n_stale += 1
        return self.refresh()

    cdef void rank(self, Py_ssize_t row, double* distances) noexcept nogil:
        cdef Ranking ranking = Ranking(INFINITY, INFINITY, self.rankings[row].weight, 0, 0)
        cdef Py_ssize_t place
        self.to_medoids(row, distances)
        for place in range(self.k):
            enter(&ranking, place, distances[place])
        self.rankings[row] = ranking
        self.reranked(row)

    cdef int refresh(self) except -1:
        """Rank the stale rows, and sum the margins."""
        cdef Py_ssize_t i
        self.team.run(self, ceil_div(self.n_stale, ceil_div(TASK_DISTANCES, self.k)),
                      min(self.n_workers, self.team.workers(10.0 * self.n_stale * self.k)))
        self.n_stale, self.margins[:] = 0, 0
        for i in range(self.n):
            self.margins[self.rankings[i].first_place] += margin(self.rankings + i)
        return 0
