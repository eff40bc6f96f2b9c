"""Placing new rows in a map, each by its own neighbours alone."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, log1p, pow
from libc.stdint cimport int64_t

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team

cdef enum:
    # A row tries its nearest few neighbours' places, and settles from the best.
    PLACES_TRIED = 4
    N_STEPS = 10

# A neighbour with less than this share of the nearest one's weight is left out.
cdef double FAINT = 1e-6


@cython.final
cdef class Settle(Spans):
    cdef const float[:, :] map, weights
    cdef const int64_t[:, :] neighbours
    cdef double[:, :, ::1] places  # of each row: its place, and the sum that gives the next
    cdef double a, b

    cdef Py_ssize_t settle(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, k, tried, best
        cdef double cost, least
        for i in range(first, stop):
            k, best, least = self.weights.shape[1], 0, INFINITY
            while self.weights[i, k - 1] < FAINT * self.weights[i, 0]:
                k -= 1
            for tried in range(min(PLACES_TRIED, k)):
                self.move_to(i, tried)
                cost = self.cost(i, k)
                if cost < least:
                    best, least = tried, cost
            self.move_to(i, best)
            for _ in range(N_STEPS):
                self.move_to_mean(i, k)
        return 0

    cdef void move_to(self, Py_ssize_t i, Py_ssize_t s) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.map.shape[1]):
            self.places[i, 0, j] = self.map[self.neighbours[i, s], j]

    cdef inline double square(self, Py_ssize_t i, Py_ssize_t s) noexcept nogil:
        cdef Py_ssize_t j
        cdef double gap, total = 0
        for j in range(self.map.shape[1]):
            gap = self.map[self.neighbours[i, s], j] - self.places[i, 0, j]
            total += gap * gap
        return total

    cdef double cost(self, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t s
        cdef double total = 0
        for s in range(k):
            total += self.weights[i, s] * log1p(self.a * pow(self.square(i, s), self.b))
        return total

    cdef void move_to_mean(self, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, s, d = self.map.shape[1]
        cdef double softening = 0.1 * pow(self.a, -1 / self.b)  # keeps the pull finite at r = 0
        cdef double square, pull, total = 0
        for j in range(d):
            self.places[i, 1, j] = 0
        for s in range(k):
            square = self.square(i, s) + softening
            pull = self.weights[i, s] / (square + pow(square, 1 - self.b) / self.a)
            total += pull
            for j in range(d):
                self.places[i, 1, j] += pull * self.map[self.neighbours[i, s], j]
        for j in range(d):
            self.places[i, 0, j] = self.places[i, 1, j] / total


def settled(positions, neighbours, weights, double a, double b, Team team):
    """Return the (m, d) places that minimise sum(w log(1 + a r ** 2b)), by reweighted means.

    `positions` is (n, d). `neighbours` and `weights` are (m, k), with the greatest weight first.
    """
    cdef Settle job = Settle()
    job.map, job.neighbours, job.weights, job.a, job.b = positions, neighbours, weights, a, b
    job.places = places = np.empty((len(weights), 2, positions.shape[1]))
    job.cut(len(weights), 20.0 * weights.shape[1] * (10 + positions.shape[1]), team)
    job.each(<Pass>Settle.settle)
    return places[:, 0]
