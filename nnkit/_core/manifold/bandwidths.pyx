"""Weights exp(-rate * gap) for each row's neighbours, with the rate that meets a target."""

import numpy as np

cimport cython
from libc.math cimport exp, fabs, log

from nnkit._core.runtime.team cimport Job, Team, ceil_div

cdef enum:
    TASK_VALUES = 1 << 10
    MAX_STEPS = 100


@cython.final
cdef class Calibrate(Job):
    cdef const double[:, :] distances
    cdef const double[:] origins
    cdef float[:, ::1] weights
    cdef double[:, ::1] gaps
    cdef double target
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.task_rows
        for i in range(first, min(first + self.task_rows, self.weights.shape[0])):
            self.calibrate(i, &self.gaps[worker, 0])
        return False

    cdef void calibrate(self, Py_ssize_t i, double* gaps) noexcept nogil:
        """Solve for the logarithm of the rate, by Newton's method within a bracket."""
        cdef Py_ssize_t j, k = self.weights.shape[1]
        cdef bint gaussian = self.origins is None
        cdef double unit = self.distances[i, k - 1] or 1, nearest = self.distances[i, 0] / unit
        cdef double x, w, rate, total, mean, square, excess, slope
        cdef double low = -40, high = 200, at = 1.5
        for j in range(k):
            x = self.distances[i, j] / unit
            gaps[j] = (x - nearest) * (x + nearest) if gaussian else max(
                x - self.origins[i] / unit, 0.0
            )
        at -= log(gaps[k - 1]) if gaps[k - 1] > 0 else 0
        for _ in range(MAX_STEPS):
            rate, total, mean, square = exp(at), 0, 0, 0
            for j in range(k):
                x = min(rate * gaps[j], 60.0)
                self.weights[i, j] = w = exp(-x) if x < 60 else 0
                total, mean, square = total + w, mean + w * x, square + w * x * x
            mean /= total or 1
            excess = log(total or 1e-300) + gaussian * mean - self.target
            slope = square / total - mean * mean if gaussian else mean
            if fabs(excess) < 1e-6 or (excess > 0 and mean == 0):  # only ties may be left
                break
            low, high = (at, high) if excess > 0 else (low, at)
            x = at + max(-3.0, min(excess / max(slope, 1e-9), 3.0))
            at = x if low < x < high else 0.5 * (low + high)
        for j in range(k if gaussian else 0):
            self.weights[i, j] /= total


def calibrate(distances, origins, double target, Team team):
    """Return (n, k) float32 weights for (n, k) `distances`, which ascend in each row.

    `origins` is (n,) or None. With no `origins` they are Gaussian, and sum to 1 with a perplexity
    of `target`. Otherwise they fall exponentially beyond each row's origin, and sum to `target`.
    """
    cdef Calibrate job = Calibrate()
    cdef int n_workers = team.workers(50.0 * distances.size)
    job.distances, job.origins, job.target = distances, origins, log(target)
    job.weights = weights = np.empty(distances.shape, dtype=np.float32)
    job.gaps = np.empty((n_workers, distances.shape[1] + 16))
    job.task_rows = ceil_div(TASK_VALUES, distances.shape[1])
    team.run(job, ceil_div(len(distances), job.task_rows), n_workers)
    return weights
