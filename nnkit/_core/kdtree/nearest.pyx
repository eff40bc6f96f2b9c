"""The k nearest neighbours in a KD-tree."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from nnkit._core.kdtree.build cimport PILE, Node, Tree
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.metric.distance cimport Distance, loosened, outer_key
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Team, lowest_bit, prefetch, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, SHORT_LIST

cnp.import_array()


@cython.final
cdef class TreeNearest(TreeSearch):
    """Each lane lists the points whose key is close to its k-th smallest or below it.

    The first `settled` entries hold a distance and a row, and the next `n` a key and a slot.
    Entries are settled at the end, or sooner if ties fill the list.
    """

    cdef Py_ssize_t k
    cdef readonly Py_ssize_t n_scans  # the times that a query read a leaf, if on a single thread
    cdef double max_distance, max_key
    cdef double* distances
    cdef int64_t* rows

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t lane, at
        worker.walk.unbounded = ~0U
        for lane in range(worker.walk.queries.n):
            worker.walk.packet.bounds[lane], worker.lanes[lane].tighten_at = self.max_key, self.k
            at = worker.lanes[lane].row * self.k
            prefetch(self.distances + at)
            prefetch(self.distances + at + self.k - 1)
            prefetch(self.rows + at)
            prefetch(self.rows + at + self.k - 1)

    cdef Py_ssize_t visit(self, Worker* worker, const Node* leaf, uint32_t lanes) noexcept nogil:
        cdef Py_ssize_t n_read = 0, n_scans = 0
        while lanes:
            if leaf.axis == PILE:
                n_read += self.read_pile(worker, lowest_bit(lanes), leaf)
            else:
                n_read += self.read_leaf(worker, lowest_bit(lanes), leaf)
            lanes &= lanes - 1
            n_scans += 1
        if self.n_workers == 1:
            self.n_scans += n_scans
        return n_read

    cdef inline Py_ssize_t read_leaf(self, Worker* worker, int lane,
                                     const Node* leaf) noexcept nogil:
        cdef Py_ssize_t done = 0
        while done < leaf.count:
            self.read(worker, lane, leaf.link + done, min(leaf.count - done, LEAF_RUN))
            done += LEAF_RUN
        return leaf.count

    cdef Py_ssize_t read_pile(self, Worker* worker, int lane, const Node* pile) noexcept nogil:
        """Read a pile until k points are taken: the rest tie with those, and have higher ids."""
        cdef Py_ssize_t run, found, done = 0, taken = 0
        while done < pile.count and taken < self.k:
            run = min(pile.count - done, LEAF_RUN, LEAF_RUN if self.allowed else self.k)
            found = self.read(worker, lane, pile.link + done, run)
            if found < 0:
                break
            done, taken = done + run, taken + found
        return done

    cdef inline Py_ssize_t read(self, Worker* worker, int index, Py_ssize_t first,
                                Py_ssize_t n) noexcept nogil:
        """Add a run of slots to a list. Return how many it took, or -1 if none was in reach."""
        cdef Lane* lane = worker.lanes + index
        cdef Py_ssize_t found = scan(&self.metric, worker, index, first, n, lane.settled + lane.n)
        if found == 0:
            return -1
        if self.allowed != NULL or self.query_rows != NULL:
            found = self.filter(lane, found)
        lane.n += found
        if lane.n >= lane.tighten_at:
            self.tighten(worker, index)
        return found

    cdef inline Py_ssize_t filter(self, Lane* lane, Py_ssize_t n) noexcept nogil:
        """Drop the query itself, and points that are not allowed, from the n just scanned."""
        cdef int64_t row, own = lane.row if self.query_rows else -1
        cdef double* keys = lane.keys + lane.settled + lane.n
        cdef int64_t* slots = lane.slots + lane.settled + lane.n
        cdef Py_ssize_t i, kept = 0
        for i in range(n):
            row = self.tree.rows[slots[i]]
            keys[kept], slots[kept] = keys[i], slots[i]
            kept += (row != own) & (self.allowed == NULL or self.allowed[row] != 0)
        return kept

    cdef inline void tighten(self, Worker* worker, int index) noexcept nogil:
        cdef Lane* lane = worker.lanes + index
        cdef double* bound = worker.walk.packet.bounds + index
        cdef double* keys = lane.keys + lane.settled
        cdef Py_ssize_t k = self.k
        bound[0] = min(bound[0],
                       loosened(&self.metric, tiles.kth_smallest(keys, lane.n, k, worker.scratch)))
        worker.walk.unbounded &= ~(1U << index)
        lane.n = tiles.keep_within(keys, lane.slots + lane.settled, lane.n, bound[0])
        if lane.n > 2 * k + SHORT_LIST:
            self.settle(worker, index)
            sort_hits(lane.keys, lane.slots, lane.settled)
            lane.settled = min(lane.settled, k)
        # Selecting from a long list is put off until enough has changed.
        lane.tighten_at = max(k, lane.n + k // 4 if k > SHORT_LIST else 0)

    cdef inline void settle(self, Worker* worker, int index) noexcept nogil:
        cdef Lane* lane = worker.lanes + index
        cdef double* keys = lane.keys
        cdef int64_t* slots = lane.slots
        cdef Py_ssize_t i, n = lane.settled + lane.n
        for i in range(lane.settled, n):
            keys[i] = slot_distance(&self.metric, &worker.walk, index, keys[i], slots[i])
            slots[i] = self.tree.rows[slots[i]]
        if self.max_distance < INFINITY:
            n = tiles.keep_within(keys, slots, n, self.max_distance)
        lane.settled, lane.n = n, 0

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef int lane
        # Two passes, so that the sort does not wait on stores that have only just been issued.
        for lane in range(worker.walk.queries.n):
            self.settle(worker, lane)
        for lane in range(worker.walk.queries.n):
            self.write(worker.lanes + lane)

    cdef inline void write(self, Lane* lane) noexcept nogil:
        cdef double* distances = self.distances + lane.row * self.k
        cdef int64_t* rows = self.rows + lane.row * self.k
        cdef Py_ssize_t i, n = lane.settled
        if n == 1:
            distances[0], rows[0] = lane.keys[0], lane.slots[0]
        elif n <= min(self.k, SHORT_LIST):
            tiles.sort_short(lane.keys, lane.slots, n, distances, rows)
        else:
            sort_hits(lane.keys, lane.slots, n)
            memcpy(distances, lane.keys, min(n, self.k) * sizeof(double))
            memcpy(rows, lane.slots, min(n, self.k) * sizeof(int64_t))
        for i in range(n, self.k):
            distances[i], rows[i] = INFINITY, -1


def nearest(Tree tree, Distance distance, cnp.ndarray queries, cnp.ndarray query_rows,
            cnp.ndarray allowed, double max_distance, cnp.ndarray distances, cnp.ndarray rows,
            Team team, bint verbose=False):
    """Fill the (m, k) outputs for (m, d) `queries`, and return the finished job.

    `allowed` is a mask with an entry for each row, or None. Given (m,) `query_rows`, query i is the
    point of row `query_rows[i]`: it skips that point, and fills that row of the outputs, which must
    be long enough. For one query, the outputs may be (k,).
    """
    cdef TreeNearest job = TreeNearest.__new__(TreeNearest)
    job.k = cnp.PyArray_DIM(distances, cnp.PyArray_NDIM(distances) - 1)
    job.hold_array(&job.distances, distances)
    job.hold_array(&job.rows, rows)
    job.max_distance, job.max_key = max_distance, outer_key(&distance.metric, max_distance)
    # A list holds at most k settled entries, 2 k + SHORT_LIST that tie, k / 4 added since the last
    # selection, and one run of a leaf.
    job.prepare(tree, distance, queries, query_rows, allowed, job.k,
                4 * job.k + SHORT_LIST + LEAF_RUN, team)
    job.label = "search" if verbose else None
    job.run(team)
    return job
