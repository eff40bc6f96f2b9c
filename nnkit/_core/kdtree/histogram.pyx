"""Counts of pairs by their distance, in a KD-tree (Gray and Moore 2001).

Bin b holds the pairs beyond radius b - 1 and up to radius b. A packet of queries and a node whose
pairs all fall in one bin are counted at once.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t

from nnkit._core.kdtree.boxes cimport greatest_key, least_key
from nnkit._core.kdtree.build cimport PILE, Node, Tree
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.kdtree.walk cimport Walk
from nnkit._core.metric.distance cimport Distance, inner_key, outer_key
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, lowest_bit, round_up, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, PACKET

cnp.import_array()

cdef enum:
    # Tasks, and the bins of them all, at most. Each task has its own, so sums have a fixed order.
    MAX_TASKS = 1024
    MAX_BINS = 1 << 22
    # Keys are taken a bin at a time, by vectors, while there are this many for each bin they span.
    KEYS_PER_PASS = 6


cdef struct Tally:
    void* job
    Worker* worker
    double* bins
    double* box  # around the packet's queries


cdef uint32_t take_whole(Walk* walk, int64_t node, uint32_t lanes) noexcept nogil:
    return (<Histogram>(<Tally*>walk.context).job).take_whole(<Tally*>walk.context, node, lanes)


@cython.final
cdef class Histogram(TreeSearch):
    """A lane's `row` is its query's place.

    If the queries are the tree's own slots, a packet skips the slots before it, and counts those
    after it twice.
    """

    cdef Py_ssize_t n_bins
    cdef bint is_own
    cdef const double[::1] radii
    cdef double[::1] inner, outer  # the keys of the radii
    cdef const double* weights  # by slot; NULL for ones
    cdef const double* query_weights
    cdef double[::1] totals  # of each node
    cdef int64_t[::1] starts  # each node's first slot
    cdef double[:, ::1] bins  # of each task

    cdef void weigh(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        if node.axis < 0:
            self.starts[at], self.totals[at] = node.link, self.weight_of(node.link, node.count)
            return
        self.weigh(node.link)
        self.weigh(node.link + 1)
        self.starts[at] = self.starts[node.link]
        self.totals[at] = self.totals[node.link] + self.totals[node.link + 1]

    cdef inline double weight_of(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t slot
        if self.weights == NULL:
            return n
        for slot in range(first, first + n):
            total += self.weights[slot]
        return total

    cdef inline double lane_weight(self, const Lane* lane) noexcept nogil:
        return 1 if self.query_weights == NULL else self.query_weights[lane.row]

    cdef inline Py_ssize_t bin_of(self, double key, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """Return the first of n bins that may hold a key, or else their last."""
        return first + count_below(&self.outer[first], n - 1, key)

    cdef inline int times(self, const Worker* worker, Py_ssize_t first,
                          Py_ssize_t n) noexcept nogil:
        """Return how often a packet counts a run of slots, or -1 if that differs among them."""
        cdef Py_ssize_t begin = worker.lanes[0].row, end = begin + worker.walk.queries.n
        if not self.is_own or begin <= first and first + n <= end:
            return 1
        return 0 if first + n <= begin else 2 if first >= end else -1

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef Tally* tally = <Tally*>worker.walk.context
        cdef double* box = tally.box
        cdef Py_ssize_t j, lane, d = self.queries.d
        tally.bins = &self.bins[worker.lanes[0].row // self.task_queries, 0]
        for j in range(d):
            tiles.column_range(worker.walk.packet.columns + j * PACKET, worker.walk.queries.n,
                               False, box + j, box + d + j)
        for lane in range(worker.walk.queries.n):
            worker.walk.packet.bounds[lane] = self.outer[self.n_bins - 1]
            worker.walk.packet.inner[lane] = self.inner[0]

    cdef uint32_t take_whole(self, Tally* tally, int64_t at, uint32_t lanes) noexcept nogil:
        """Count a node at once if that can be done, and return the lanes that must enter it."""
        cdef Py_ssize_t d = self.queries.d
        cdef const double* box = self.tree.boxes + 2 * d * at
        cdef int times = self.times(tally.worker, self.starts[at], self.tree.nodes[at].count)
        tally.worker.walk.encloses = times > 0
        if times <= 0:
            return lanes if times else 0
        cdef Py_ssize_t b = self.bin_of(
            least_key(&self.metric.norm, tally.box, tally.box + d, box, d), 0, self.n_bins
        )
        if greatest_key(&self.metric.norm, tally.box, tally.box + d, box, d) > self.inner[b]:
            return lanes
        self.take_all(tally, b, times * self.totals[at], lanes)
        return 0

    cdef inline void take_all(self, Tally* tally, Py_ssize_t b, double weight,
                              uint32_t lanes) noexcept nogil:
        while lanes:
            tally.bins[b] += weight * self.lane_weight(tally.worker.lanes + lowest_bit(lanes))
            lanes &= lanes - 1

    cdef Py_ssize_t visit(self, Worker* worker, const Node* node, uint32_t lanes) noexcept nogil:
        cdef Tally* tally = <Tally*>worker.walk.context
        cdef Py_ssize_t at = node - self.tree.nodes, first = self.starts[at]
        cdef Py_ssize_t stop = first + node.count, begin = worker.lanes[0].row
        cdef Py_ssize_t end = clamp(begin + worker.walk.queries.n, first, stop)
        if node.axis >= 0:
            self.take_all(tally, 0, self.times(worker, first, node.count) * self.totals[at], lanes)
        elif not self.is_own:
            self.read(tally, node, first, stop, 1, lanes)
        else:
            self.read(tally, node, clamp(begin, first, stop), end, 1, lanes)
            self.read(tally, node, end, stop, 2, lanes)
        return PACKET * LEAF_RUN

    cdef void read(self, Tally* tally, const Node* leaf, Py_ssize_t first, Py_ssize_t stop,
                   double times, uint32_t lanes) noexcept nogil:
        """Count some of a leaf's slots. Those of a pile go by their first."""
        cdef const double* weights = self.weights
        cdef Py_ssize_t n = stop - first
        cdef int lane
        if leaf.axis == PILE:
            times *= (self.totals[leaf - self.tree.nodes] if n == leaf.count
                      else self.weight_of(first, n))
            weights, n = NULL, min(n, 1)
        while lanes and n > 0:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            self.sort_out(tally, lane, scan(&self.metric, tally.worker, lane, first, n, 0), weights,
                          times * self.lane_weight(tally.worker.lanes + lane))

    cdef inline void sort_out(self, Tally* tally, int index, Py_ssize_t n, const double* weights,
                              double factor) noexcept nogil:
        """Put the n points in a lane's list in their bins."""
        cdef Lane* lane = tally.worker.lanes + index
        cdef Py_ssize_t i, b, kept, first = 0, last = self.n_bins - 1
        cdef double low, high, distance
        while n > 0:
            tiles.column_range(lane.keys, n, False, &low, &high)
            first = self.bin_of(low, first, last + 1 - first)
            last = self.bin_of(high, first, last + 1 - first)
            if weights != NULL or high > self.inner[last] or n < KEYS_PER_PASS * (last - first):
                break
            kept = 0 if first == last else tiles.keep_within(lane.keys, lane.slots, n,
                                                             self.outer[last - 1])
            tally.bins[last] += factor * (n - kept)
            n = kept
        for i in range(n):
            b = self.bin_of(lane.keys[i], first, last + 1 - first)
            if lane.keys[i] > self.inner[b]:
                distance = slot_distance(&self.metric, &tally.worker.walk, index, lane.keys[i],
                                         lane.slots[i])
                while distance > self.radii[b]:
                    b += 1
            tally.bins[b] += factor if weights == NULL else factor * weights[lane.slots[i]]


def histogram(Tree tree, Distance distance, cnp.ndarray queries, const double[::1] radii,
              cnp.ndarray weights, cnp.ndarray query_weights, Team team):
    """Return each task's sums for the (n_bins,) ascending `radii`, which are not negative.

    The tree is as built, with at most LEAF_RUN points in a leaf. The (m, d) `queries` lie near
    those beside them, or are None for its own points. Weights go by slot and by query, or are None
    for ones. Nothing is empty.
    """
    cdef Histogram job = Histogram()
    cdef Tally* tally
    cdef Py_ssize_t b, worker, n = len(radii)
    job.is_own, job.n_bins = queries is None, n
    queries = tree.points if queries is None else queries
    # Packets must not depend on the threads, as they would if there were too few to go round.
    team = team if len(queries) >= PACKET * team.size() else Team(1)
    job.prepare(tree, distance, queries, tree.rows, None, 1024, LEAF_RUN, team)
    job.query_rows = NULL
    job.task_queries = round_up(ceil_div(len(queries), clamp(MAX_BINS // n, 1, MAX_TASKS)), PACKET)
    # One more bin takes the pairs that prove to be beyond the last radius.
    job.bins = bins = np.zeros((ceil_div(len(queries), job.task_queries), n + 16))
    job.radii, job.inner, job.outer = np.append(radii, INFINITY), np.empty(n), np.empty(n)
    for b in range(n):
        job.inner[b] = inner_key(&job.metric, radii[b])
        job.outer[b] = outer_key(&job.metric, radii[b])
    job.hold_array(&job.weights, weights)
    job.hold_array(&job.query_weights, query_weights)
    job.totals, job.starts = np.empty(tree.n_nodes), np.empty(tree.n_nodes, np.int64)
    job.weigh(0)
    for worker in range(job.n_workers):
        tally = <Tally*>job.allocate(sizeof(Tally))
        tally[0] = Tally(<void*>job, job.workers[worker], NULL,
                         <double*>job.allocate(2 * job.queries.d * sizeof(double)))
        job.workers[worker].walk.narrow, job.workers[worker].walk.context = take_whole, tally
    job.run(team)
    return bins[:, :n]
