"""Radius search in a KD-tree."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t

from nnkit._core.kdtree.build cimport PILE, Node, Tree
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.metric.distance cimport Distance, inner_key, outer_key
from nnkit._core.runtime.hits cimport Hits
from nnkit._core.runtime.team cimport Team, lowest_bit
from nnkit._core.runtime.tiles cimport LEAF_RUN, SHORT_IDS

cnp.import_array()


@cython.final
cdef class TreeWithin(TreeSearch):
    """A lane's `n` is the hits that it has yet to hand over, and `settled` those only counted."""

    cdef const double[:] radii
    cdef Hits hits

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef int lane
        cdef double radius
        worker.walk.encloses = self.hits.counting and not self.hits.pairs and self.allowed == NULL
        for lane in range(worker.walk.queries.n):
            radius = self.radii[worker.lanes[lane].row]
            worker.walk.packet.bounds[lane] = outer_key(&self.metric, radius)
            worker.walk.packet.inner[lane] = inner_key(&self.metric, radius)

    cdef Py_ssize_t visit(self, Worker* worker, const Node* node, uint32_t lanes) noexcept nogil:
        cdef Py_ssize_t n_read = 0
        while lanes:
            if node.axis >= 0:
                worker.lanes[lowest_bit(lanes)].settled += node.count
            elif worker.walk.encloses:
                n_read += self.count(worker, lowest_bit(lanes), node)
            else:
                self.collect(worker, lowest_bit(lanes), node)
                n_read += 4 * node.count  # a hit costs more than a scanned point
            lanes &= lanes - 1
        return n_read

    cdef inline Py_ssize_t count(self, Worker* worker, int index, const Node* leaf) noexcept nogil:
        """Count a leaf's hits, and a pile's by its first point. Return the points read."""
        cdef Lane* lane = worker.lanes + index
        cdef double inner = worker.walk.packet.inner[index]
        cdef Py_ssize_t weight = leaf.count if leaf.axis == PILE else 1
        cdef Py_ssize_t first = leaf.link, stop = first + leaf.count + 1 - weight
        cdef Py_ssize_t i, found, total = 0
        while first < stop:
            found = scan(&self.metric, worker, index, first, min(stop - first, LEAF_RUN), 0)
            for i in range(found):
                total += lane.keys[i] <= inner or self.radii[lane.row] >= slot_distance(
                    &self.metric, &worker.walk, index, lane.keys[i], lane.slots[i]
                )
            first += LEAF_RUN
        lane.settled += weight * total
        return stop - leaf.link

    cdef inline void collect(self, Worker* worker, int index, const Node* leaf) noexcept nogil:
        cdef Lane* lane = worker.lanes + index
        cdef double* keys = lane.keys
        cdef int64_t* slots = lane.slots
        cdef const int64_t* rows = self.tree.rows
        cdef const uint8_t* allowed = self.allowed
        cdef double distance, radius = self.radii[lane.row]
        # Hits that go by id need no distance, unless they are near the boundary.
        cdef double sure = worker.walk.packet.inner[index] if self.hits.by_id else -1
        cdef bint is_kept
        cdef int64_t row, least_row = lane.row + 1 if self.hits.pairs else 0
        cdef Py_ssize_t i, found, first = leaf.link, stop = first + leaf.count, n = lane.n
        while first < stop:
            found = scan(&self.metric, worker, index, first, min(stop - first, LEAF_RUN), n)
            for i in range(n, n + found):
                row = rows[slots[i]]
                is_kept = (row >= least_row) & (allowed == NULL or allowed[row] != 0)
                if keys[i] > sure:
                    distance = slot_distance(&self.metric, &worker.walk, index, keys[i], slots[i])
                    keys[n], is_kept = distance, is_kept & (distance <= radius)
                slots[n] = row
                n += is_kept
            first += LEAF_RUN
            if n > SHORT_IDS:
                self.hits.add(worker.index, lane.row, lane.keys, lane.slots, n)
                n = 0
        lane.n = n

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef Lane* lane
        cdef int index
        for index in range(worker.walk.queries.n):
            lane = worker.lanes + index
            if worker.walk.encloses:
                self.hits.add_count(lane.row, lane.settled)
            else:
                self.hits.add(worker.index, lane.row, lane.keys, lane.slots, lane.n)


def within(Tree tree, Distance distance, cnp.ndarray queries, cnp.ndarray query_rows,
           cnp.ndarray allowed, const double[:] radii, Hits hits, Team team, bint verbose=False):
    """Give `hits` the points within each query's radius.

    `queries` is (m, d) and `radii` is (m,). `allowed` is a mask with an entry for each row, or
    None. Given (m,) `query_rows`, query i goes by the number `query_rows[i]` in `radii` and `hits`,
    which must be long enough.
    """
    cdef TreeWithin job = TreeWithin()
    job.radii, job.hits = radii, hits
    job.prepare(tree, distance, queries, query_rows, allowed, 32, SHORT_IDS + LEAF_RUN, team)
    hits.open(job.n_workers)
    job.label = "search" if verbose else None
    job.run(team)
