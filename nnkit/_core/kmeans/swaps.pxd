from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS


cdef struct Ranking:
    # A row's two nearest medoids, by their places in `medoids`, and its distances to them.
    double first, second, weight
    int32_t first_place, second_place


cdef struct Reached:
    # Ascending rows, among them all that a candidate reaches, and their distances to it.
    int64_t* rows
    double* distances
    Py_ssize_t n


cdef struct Offer:
    # What the best swap of a candidate saves, or 0; and the place of the medoid that it replaces.
    double saving
    Py_ssize_t place


cdef struct Scratch:
    Reached[MAX_TILE_ROWS] reached
    double* by_medoid  # two numbers for each


cdef enum:
    # A task ranks a multiple of this many rows.
    RANKED_ROWS = 16


cdef class Swaps(Job):
    cdef int64_t[::1] medoids
    cdef const int64_t[::1] candidates
    cdef Ranking* rankings
    cdef double[::1] margins  # of each medoid's rows, summed in their order
    cdef double[::1] savings  # of the candidates
    cdef Scratch* scratch
    cdef Py_ssize_t n, k, group, task_rows
    cdef Py_ssize_t first_weighed, stop_weighed
    cdef Py_ssize_t place, adopted  # of the swap that is being made; -1 before the first
    cdef bint is_grouped  # whether a medoid's rows tend to be together
    cdef bint is_ranking
    cdef Team team
    cdef int n_workers

    cdef Py_ssize_t make_swaps(self, candidates, turns) except -1
    cdef int weigh(self, Py_ssize_t first, Py_ssize_t stop) except -1
    cdef Py_ssize_t next_saver(self, Py_ssize_t first) except -1
    cdef Offer price(self, const Reached* reached, double* sums) noexcept nogil
    cdef int rank_all(self) except -1
    cdef void follow_swap(self, Py_ssize_t first, Py_ssize_t stop, double* distances) noexcept nogil
    cdef void rank(self, Py_ssize_t row, double* distances) noexcept nogil

    cdef int prepare(self) except -1
    cdef int keep_candidates(self, kept) except -1
    cdef void reach(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil
    cdef Offer best_offer(self, int worker, Py_ssize_t member, Py_ssize_t candidate) noexcept nogil
    cdef void to_medoids(self, Py_ssize_t row, double* distances) noexcept nogil
    cdef void adopt(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
    cdef void reranked(self, Py_ssize_t row) noexcept nogil
    cdef void ranked(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
