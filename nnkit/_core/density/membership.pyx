"""Soft membership of HDBSCAN's clusters (McInnes, Healy and Astels 2017).

A row hangs from a node of the condensed tree at some height. It meets each selected cluster at the
greater of that height and the one at which their branches part. Its weight for a cluster falls
with that meeting height, and with its distance to the cluster's nearest exemplar.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, exp, sqrt
from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Job, Team, ceil_div

cdef enum:
    TASK_VALUES = 1 << 14

# Distances within this factor may differ only by their rounding.
cdef double SAME_GAP = 1 + 1e-11


cdef inline double closeness(double height, double peak) noexcept nogil:
    """Return 1 / (1 - peak / height), which is 1 far from a peak and without bound at it."""
    return 1 + peak / (height - peak) if height > peak else DBL_MAX


@cython.final
cdef class Memberships(Job):
    cdef const int64_t[::1] parents, selected, homes, offsets
    cdef const double[::1] births, peaks, heights
    cdef const double[:, ::1] distances
    cdef double[:, ::1] partings, out
    cdef Py_ssize_t task_rows
    cdef bint gentle

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * self.task_rows
        for i in range(first, min(first + self.task_rows, self.out.shape[0])):
            self.find_partings(self.homes[i], &self.partings[worker, 0])
            self.find_gaps(&self.distances[i, 0], &self.out[i, 0])
            self.weigh(i, &self.partings[worker, 0], &self.out[i, 0])
        return False

    cdef void find_partings(self, Py_ssize_t home, double* partings) noexcept nogil:
        """Give each node the height at which it branches off the path from the root to `home`."""
        cdef Py_ssize_t node
        for node in range(1, self.parents.shape[0]):
            partings[node] = self.births[node]
        while home > 0:
            partings[home], home = 0, self.parents[home]
        partings[0] = 0
        for node in range(1, self.parents.shape[0]):
            partings[node] = max(partings[node], partings[self.parents[node]])

    cdef void find_gaps(self, const double* distances, double* gaps) noexcept nogil:
        """Give each cluster the least of its run of distances. NaN counts as infinity."""
        cdef Py_ssize_t cluster, j
        cdef double least
        for cluster in range(self.selected.shape[0]):
            least = INFINITY
            for j in range(self.offsets[cluster], self.offsets[cluster + 1]):
                least = distances[j] if distances[j] < least else least
            gaps[cluster] = least

    cdef void weigh(self, Py_ssize_t i, const double* partings, double* row) noexcept nogil:
        """Turn a row of gaps into memberships, which sum to its strength in the closest cluster."""
        cdef Py_ssize_t j, k = self.selected.shape[0]
        cdef double height = self.heights[i], peak = self.peaks[self.homes[i]]
        cdef double first = INFINITY, gap = INFINITY, nearest = INFINITY, their_peak = 0
        cdef double meeting, ratio, most, total = 0, last = -1, factor = 0
        for j in range(k):
            meeting, nearest = max(height, partings[self.selected[j]]), min(nearest, row[j])
            if meeting < first or (meeting == first and row[j] < gap):
                first, gap = meeting, row[j]
        for j in range(k):
            if partings[self.selected[j]] <= first and row[j] <= gap * SAME_GAP:
                their_peak = max(their_peak, self.peaks[self.selected[j]])
        most = closeness(first, peak)
        for j in range(k):
            meeting = max(height, partings[self.selected[j]])
            if nearest == 0:  # the row is an exemplar
                factor = row[j] == 0
            elif first < meeting == INFINITY:
                factor, last = 0, meeting
            elif meeting != last and self.gentle:
                last, factor = meeting, exp(exp(-max(meeting / peak, 1.0)))
            elif meeting != last:
                last, factor = meeting, exp(2 * max(closeness(meeting, peak) - most, -400.0))
            ratio = 1 if row[j] == nearest else max(nearest / row[j], DBL_MIN)
            row[j] = factor * (ratio if self.gentle else sqrt(ratio))
            total += row[j]
        factor = min(their_peak / first, 1.0) / total
        for j in range(k):
            row[j] *= factor


def memberships(tree, peaks, homes, heights, distances, offsets, bint gentle, out, Team team):
    """Fill (m, k) `out` for rows that hang from (m,) `homes` of a `CondensedTree` at `heights`.

    `peaks` is each node's least height, which is finite and above 0. Columns `offsets[j]` to
    `offsets[j + 1]` of the (m, e) `distances` are to cluster j's exemplars. `gentle` weights depend
    on little but those.
    """
    cdef Memberships job = Memberships()
    cdef Py_ssize_t row_cost = distances.shape[1] + 3 * len(peaks) + 16 * len(tree.selected)
    cdef int n_workers = team.workers(0.5 * row_cost * len(out))
    job.parents, job.births, job.selected = tree.parents, tree.births, tree.selected
    job.peaks, job.homes, job.heights, job.gentle = peaks, homes, heights, gentle
    job.distances, job.offsets, job.out = distances, offsets, out
    job.partings = np.empty((n_workers, len(peaks) + 16))
    job.task_rows = ceil_div(TASK_VALUES, row_cost)
    team.run(job, ceil_div(len(out), job.task_rows), n_workers)
