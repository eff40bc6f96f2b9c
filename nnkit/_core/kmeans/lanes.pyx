"""Assigning short rows to their nearest centres in float32, with the rows across SIMD lanes.

With bounds, a point is skipped while the centres' drifts cannot have used up its lead over the
next nearest (Hamerly 2010). docs/exactness.md proves the allowance for rounding.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.brute.axes cimport underflow_floor
from nnkit._core.kmeans.bounds cimport above, below, drift
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances, nominal_key
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport CENTRE_RUN, VECTOR_PAD, Frame, Matrix

import numpy as np

cnp.import_array()

cdef enum:
    # A task's rows stay between these. Within them, there are enough tasks for many threads.
    LEAST_TASK_ROWS = 256
    MOST_TASK_ROWS = 2048
    # The products of coordinates in a task, at most.
    TASK_PRODUCTS = 1 << 26


@cython.final
cdef class LaneAssigner(SteadyJob):
    """Labels the rows of C-contiguous (n, d) `points` with k centres, given a frame for them."""

    cdef Distance distance
    cdef Frame frame
    cdef Matrix data, centres, previous
    cdef int64_t* labels
    cdef int64_t* everything
    cdef float* leads  # each point's next nearest centre is at least this much further
    cdef float* losses  # what the last move may have taken off the leads in each cluster
    cdef float* framed  # the centres, as `rank_centres` reads them
    cdef char* scratch
    cdef Py_ssize_t task_rows, scratch_bytes
    cdef bint keeps_bounds
    cdef Team team
    cdef int n_workers

    def __init__(self, cnp.ndarray points, cnp.ndarray origin, double unit, Py_ssize_t k,
                 Distance distance, bint keeps_bounds, Team team):
        self.distance, self.keeps_bounds, self.team = distance, keeps_bounds, team
        self.hold_matrix(&self.data, points)
        cdef Py_ssize_t n = self.data.n, d = self.data.d
        self.hold_array(&self.frame.centre, origin)
        self.frame.unit, self.frame.floor = unit, underflow_floor(d, unit)
        self.hold_array(&self.everything, np.arange(k, dtype=np.int64))
        self.hold_array(&self.framed, np.full(round_up(k, CENTRE_RUN) * d, np.inf, np.float32))
        self.leads = <float*>self.allocate(n * sizeof(float))
        self.losses = <float*>self.allocate(k * sizeof(float))
        self.task_rows = round_up(
            min(clamp(n // (2 * MANY_TASKS), LEAST_TASK_ROWS, MOST_TASK_ROWS),
                ceil_div(TASK_PRODUCTS, k * d)), VECTOR_PAD
        )
        self.n_workers = team.workers(n * (5 + 0.4 * d + 0.02 * k * (d + 4)))
        self.scratch_bytes = round_up(max(8 * k, 2 * VECTOR_PAD * d * sizeof(float)), 64)
        self.scratch = <char*>self.allocate(self.n_workers * self.scratch_bytes)

    def assign(self, cnp.ndarray centres, cnp.ndarray labels):
        """Update the (n,) `labels`, as the last call left them, for (k, d) float64 centres."""
        cdef Py_ssize_t c, j, d = self.data.d, n_tasks = ceil_div(self.data.n, self.task_rows)
        self.hold_matrix(&self.centres, centres)
        self.hold_array(&self.labels, labels)
        for c in range(self.centres.n):
            for j in range(d):
                self.framed[(c // CENTRE_RUN * d + j) * CENTRE_RUN + c % CENTRE_RUN] = <float>(
                    (value(&self.centres, c, j) - self.frame.centre[j]) * self.frame.unit
                )
        if self.previous.data != NULL:
            self.measure_losses()
        self.share_out(self.team, n_tasks, self.n_workers)
        if self.keeps_bounds:
            self.hold_matrix(&self.previous, centres)

    cdef void measure_losses(self) noexcept:
        """Add to each centre's drift the greatest of the others'."""
        cdef float most = 0, next_most = 0
        cdef Py_ssize_t c
        for c in range(self.centres.n):
            self.losses[c] = drift(&self.frame, &self.previous, &self.centres, c)
            most, next_most = max(most, self.losses[c]), max(next_most, min(most, self.losses[c]))
        for c in range(self.centres.n):
            self.losses[c] += next_most if self.losses[c] == most else most

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef int64_t[MOST_TASK_ROWS + 4 * VECTOR_PAD] rows
        cdef Py_ssize_t first = task * self.task_rows
        cdef Py_ssize_t i, n = self.list_doubtful(first, min(first + self.task_rows, self.data.n),
                                                  rows)
        if n == 0:
            return False
        for i in range(n, n + 4 * VECTOR_PAD):
            rows[i] = rows[n - 1]
        cdef char* scratch = self.scratch + worker * self.scratch_bytes
        tiles.rank_centres(&self.frame, &self.data, rows, n, self.framed, self.centres.n,
                           <float*>scratch, self.labels, self.leads)
        for i in range(n):
            if self.leads[rows[i]] <= 0:
                self.settle(rows[i], <double*>scratch)
        return False

    cdef inline Py_ssize_t list_doubtful(self, Py_ssize_t first, Py_ssize_t stop,
                                         int64_t* rows) noexcept nogil:
        cdef const int64_t* labels = self.labels
        cdef const float* losses = self.losses
        cdef float* leads = self.leads
        cdef float lead, down = 1 - 2.0 ** -22
        cdef Py_ssize_t i, n = 0
        if self.previous.data == NULL:
            for i in range(stop - first):
                rows[i] = first + i
            return stop - first
        for i in range(first, stop):
            leads[i] = lead = (leads[i] - losses[labels[i]]) * down
            rows[n] = i
            n += lead <= 0
        return n

    cdef void settle(self, Py_ssize_t row, double* distances) noexcept nogil:
        """Evaluate every centre, for a point where float32 cannot tell."""
        cdef const DistanceView* metric = &self.distance.metric
        cdef Py_ssize_t c, best = 0
        cdef double second = INFINITY
        canonical_distances(metric, &self.data, row, &self.centres, self.everything, self.centres.n,
                            distances)
        for c in range(1, self.centres.n):
            second = min(second, max(distances[best], distances[c]))
            best = c if distances[c] < distances[best] else best
        self.labels[row] = best
        self.leads[row] = (below(&self.frame, nominal_key(metric, second))
                           - above(&self.frame, nominal_key(metric, distances[best])))
