"""Steps of gradient descent on a map.

Every point moves itself, from the last step's positions, so threads cannot change the result.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_MIN
from libc.math cimport copysignf, fabsf, sqrt, sqrtf
from libc.stdint cimport int64_t, uint64_t

from nnkit._core.graphs.edges cimport EdgeSpans, Graph, set_edge, weight_of
from nnkit._core.runtime.random cimport next_bits, stream
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport (
    N_SAMPLES, SAMPLE_GROUP, SAMPLE_STRIDE, Curve, Matrix, SparseRows,
)

from nnkit._core.runtime.arrays import inverse

cnp.import_array()

cdef enum:
    TASK_ROWS = 128
    # The stretch of the shuffled map that one group's samples come from.
    SAMPLE_RUN = N_SAMPLES * SAMPLE_STRIDE

# t-SNE's longest step along an axis, which keeps a point from being thrown clear of its neighbours.
cdef float LONGEST_STEP = 5


@cython.final
cdef class Interleave(EdgeSpans):
    """Renumbers a graph, and lays out each group of points' first edges, then second, and so on.

    A point that runs out gets edges of weight 0.
    """

    cdef const int64_t[::1] order, numbers

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t group
        cdef int64_t n = 0
        for group in range(first, stop):
            n += SAMPLE_GROUP * self.longest(group)
        return n

    cdef int64_t longest(self, Py_ssize_t group) noexcept nogil:
        cdef const int64_t* offsets = self.graph.offsets
        cdef int64_t i, most = 0
        for i in range(group * SAMPLE_GROUP, min((group + 1) * SAMPLE_GROUP, self.n)):
            most = max(most, offsets[self.order[i] + 1] - offsets[self.order[i]])
        return most

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef Graph graph = self.graph, out = self.out
        cdef int64_t group, i, edge, place, end
        for group in range(first, stop):
            out.offsets[group + 1] = end = at + SAMPLE_GROUP * self.longest(group)
            for place in range(at, end):
                set_edge(&out, place, 0, 0)
            for i in range(group * SAMPLE_GROUP, min((group + 1) * SAMPLE_GROUP, self.n)):
                place = at + i % SAMPLE_GROUP
                for edge in range(graph.offsets[self.order[i]], graph.offsets[self.order[i] + 1]):
                    set_edge(&out, place, self.numbers[graph.heads[edge]], weight_of(&graph, edge))
                    place += SAMPLE_GROUP
            at = end
        return 0


cdef class Layout(Job):
    """Takes over (n, d) float32 `positions`, which an (n, n) CSR `graph` pulls together.

    The points are the graph's vertices in an (n,) `order`. A run of them is as slow as if each had
    the most edges of any.
    """

    cdef readonly object positions
    cdef object following
    cdef SparseRows graph
    cdef Matrix map
    cdef float* moved
    cdef float** scratch  # a task's forces, and then the tile's
    cdef int n_workers
    cdef Team team

    def __init__(self, graph, order, positions, Team team):
        cdef Interleave edges = Interleave()
        cdef Py_ssize_t n = len(order)
        edges.start(graph, 4, team)
        edges.cut(ceil_div(n, SAMPLE_GROUP), 4.0 * SAMPLE_GROUP * graph.size / n, team)
        edges.order, edges.numbers = order, inverse(order, team)
        edges.make_room(edges.each(<Pass>Interleave.count), np.float32)
        edges.each(<Pass>Interleave.write)
        self.hold_array(&self.graph.offsets, edges.out_offsets)
        self.hold_array(&self.graph.columns, edges.out_heads)
        self.hold_array(&self.graph.values, edges.out_weights)
        self.positions, self.following, self.team = positions, np.empty_like(positions), team
        self.n_workers = team.workers(15 * positions.size + graph.size)
        cdef Py_ssize_t n_bytes = (TASK_ROWS + 96) * positions.shape[1] * sizeof(float)
        cdef int worker
        self.scratch = <float**>self.allocate(self.n_workers * sizeof(float*))
        for worker in range(self.n_workers):
            self.scratch[worker] = <float*>self.allocate(n_bytes)

    cdef int advance(self) except -1:
        self.hold_matrix(&self.map, self.positions)
        self.hold_array(&self.moved, self.following)
        self.team.run(self, ceil_div(self.map.n, TASK_ROWS), self.n_workers)
        self.positions, self.following = self.following, self.positions
        return 0

    cdef inline double attract(self, int worker, const Curve* curve, Py_ssize_t first,
                               Py_ssize_t stop, bint with_loss) noexcept nogil:
        return tiles.attract(curve, &self.graph, first, stop, &self.map, with_loss,
                             self.scratch[worker], self.scratch[worker] + TASK_ROWS * self.map.d)


@cython.final
cdef class TsneLayout(Layout):
    """Descends with momentum and a gain for each coordinate (Jacobs 1988).

    `graph` is (n, n). `positions`, `velocities` and `pushes` are (n, d).
    """

    cdef readonly object velocities, pushes
    cdef float[::1] speeds, gains, repulsion
    cdef double[:, ::1] sums
    cdef float pull, push, rate, momentum
    cdef bint measures, backwards

    def __init__(self, graph, order, positions, Team team):
        super().__init__(graph, order, positions, team)
        self.velocities, self.pushes = np.zeros_like(positions), np.zeros_like(positions)
        self.speeds, self.repulsion = self.velocities.ravel(), self.pushes.ravel()
        self.gains = np.ones(positions.size, dtype=np.float32)
        self.sums = np.zeros((ceil_div(len(positions), TASK_ROWS), 2))

    def move(self, double exaggeration, double normaliser, double rate, double momentum,
             bint measures):
        """Take a step, once the caller has filled the (n, d) `pushes` with the repulsion.

        If it `measures`, return sum(p log(1 + r²)) and the length of the gradient.
        """
        self.pull, self.push = 4 * exaggeration, 4 / normaliser
        self.rate, self.momentum, self.measures = rate, momentum, measures
        self.backwards = not self.backwards  # the edges that were read last may still be cached
        self.advance()
        if measures:
            loss, square = np.sum(self.sums, axis=0)
            return loss, sqrt(square)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        task = self.sums.shape[0] - 1 - task if self.backwards else task
        cdef Py_ssize_t i, first = task * TASK_ROWS, stop = min(first + TASK_ROWS, self.map.n)
        cdef Py_ssize_t at = first * self.map.d
        cdef float* forces = self.scratch[worker]
        cdef float* speeds = &self.speeds[at]
        cdef float* gains = &self.gains[at]
        cdef const float* pushes = &self.repulsion[at]
        cdef const float* places = <float*>self.map.data + at
        cdef float* moved = self.moved + at
        cdef float pull = self.pull, push = self.push, rate = self.rate, momentum = self.momentum
        cdef float speed, bonus
        cdef double square = 0
        cdef Py_ssize_t size = (stop - first) * self.map.d
        self.sums[task, 0] = self.attract(worker, NULL, first, stop, self.measures)
        for i in range(size):
            forces[i] = pull * forces[i] + push * pushes[i]
        # A gain grows by 0.2 while its force keeps its sign, or else shrinks by a fifth. Written
        # so, in short loops, it vectorises; a branch would be mispredicted half of the time.
        for i in range(size):
            bonus = <float>0.1 + copysignf(0.1, forces[i] * speeds[i] - FLT_MIN)
            gains[i] = max(gains[i] * (<float>0.8 + bonus) + bonus, <float>0.01)
        for i in range(size):
            speed = momentum * speeds[i] + rate * gains[i] * forces[i]
            speeds[i] = copysignf(min(fabsf(speed), LONGEST_STEP), speed)
        for i in range(size):
            moved[i] = places[i] + speeds[i]
        for i in range(size if self.measures else 0):
            square += <double>forces[i] * forces[i]
        self.sums[task, 1] = square
        return False


@cython.final
cdef class Shuffle(Spans):
    """Copies a map by column in some order, and goes round that until the copy is full."""

    cdef const int64_t[::1] order
    cdef Matrix map
    cdef float[:, ::1] copy

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef const float* positions = <float*>self.map.data
        cdef Py_ssize_t i, j, n = self.map.n, d = self.map.d
        for j in range(d):
            for i in range(first, stop):
                self.copy[j, i] = positions[self.order[i if i < n else i % n] * d + j]
        return 0


@cython.final
cdef class UmapLayout(Layout):
    """Descends by Adam (Kingma and Ba 2015). Every edge pulls, and a few random points push.

    `graph` is (n, n), `positions` is (n, d) and the borrowed `strengths` are (n,). The pushing
    points come from a run of a shuffled copy of the map, so they need no gathering.
    """

    cdef Curve curve
    cdef const float[::1] strengths  # of each point's repulsion
    cdef float[::1] means, squares
    cdef Shuffle shuffle
    cdef uint64_t seed
    cdef float rate

    def __init__(self, graph, order, positions, double a, double b, strengths, Team team):
        super().__init__(graph, order, positions, team)
        self.curve, self.strengths = Curve(a, b), strengths
        self.means, self.squares = np.zeros((2, positions.size), dtype=np.float32)
        self.shuffle = Shuffle()
        self.shuffle.copy = np.empty((positions.shape[1], len(positions) + SAMPLE_RUN), np.float32)
        self.shuffle.cut(len(positions) + SAMPLE_RUN, 6 + 3 * positions.shape[1], team)

    def move(self, const int64_t[::1] shuffled, uint64_t seed, double rate):
        """Take a step, with the points `shuffled` into this (n,) order."""
        self.seed, self.rate, self.shuffle.order = seed, rate, shuffled
        self.shuffle.hold_matrix(&self.shuffle.map, self.positions)
        self.shuffle.each(<Pass>Shuffle.write)
        self.advance()

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, at, n = self.map.n, d = self.map.d, first = task * TASK_ROWS
        cdef Py_ssize_t stop = min(first + TASK_ROWS, n)
        cdef Matrix others = Matrix(&self.shuffle.copy[0, 0], n, d, 1, n + SAMPLE_RUN, True)
        cdef const float* positions = <float*>self.map.data
        cdef float* forces = self.scratch[worker]
        cdef uint64_t state = stream(self.seed, task)
        self.attract(worker, &self.curve, first, stop, False)
        at = first
        while at < stop:
            tiles.repel_sampled(&self.curve, positions + at * d, min(SAMPLE_GROUP, stop - at),
                                &others, (next_bits(&state) >> 32) * n >> 32, &self.strengths[at],
                                forces + (at - first) * d, forces + TASK_ROWS * d)
            at += SAMPLE_GROUP
        cdef float* means = &self.means[first * d]
        cdef float* squares = &self.squares[first * d]
        at = first * d
        for i in range((stop - first) * d):
            means[i] += <float>0.5 * (forces[i] - means[i])
            squares[i] += <float>0.1 * (forces[i] * forces[i] + <float>1e-14 - squares[i])
            self.moved[at + i] = positions[at + i] + self.rate * means[i] / sqrtf(squares[i])
        return False
