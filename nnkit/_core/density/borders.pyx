"""DBSCAN's border points, in a KD-tree of the core points."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from nnkit._core.density.tree cimport distinct_points
from nnkit._core.kdtree.build cimport Node, Tree
from nnkit._core.kdtree.search cimport Lane, TreeSearch, Worker, scan, slot_distance
from nnkit._core.metric.distance cimport Distance, outer_key
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Team, lowest_bit
from nnkit._core.runtime.tiles cimport LEAF_RUN


@cython.final
cdef class BordersInTree(TreeSearch):
    """A lane's `settled` is its nearest slot so far, or -1. Their distance is in the scratch."""

    cdef double eps
    cdef int64_t[::1] names

    cdef void begin(self, Worker* worker) noexcept nogil:
        cdef int lane
        for lane in range(worker.walk.queries.n):
            worker.lanes[lane].settled, worker.scratch[lane] = -1, self.eps
            worker.walk.packet.bounds[lane] = outer_key(&self.metric, self.eps)

    cdef Py_ssize_t visit(self, Worker* worker, const Node* leaf, uint32_t lanes) noexcept nogil:
        cdef Py_ssize_t i, n_read = 0, n = distinct_points(leaf)
        cdef Lane* lane
        cdef double length
        cdef int index
        while lanes:
            index, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            lane, n_read = worker.lanes + index, n_read + n
            for i in range(scan(&self.metric, worker, index, leaf.link, n, 0)):
                length = slot_distance(&self.metric, &worker.walk, index, lane.keys[i],
                                       lane.slots[i])
                if length < worker.scratch[index] or length == worker.scratch[index] and (
                    lane.settled < 0 or self.sorts_first(lane.slots[i], lane.settled)
                ):
                    lane.settled, worker.scratch[index] = lane.slots[i], length
                    worker.walk.packet.bounds[index] = outer_key(&self.metric, length)
        return n_read

    cdef bint sorts_first(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.tree.points.d):
            if value(&self.tree.points, a, j) != value(&self.tree.points, b, j):
                return value(&self.tree.points, a, j) < value(&self.tree.points, b, j)
        return False

    cdef void end(self, Worker* worker) noexcept nogil:
        cdef const Lane* lane
        cdef int index
        for index in range(worker.walk.queries.n):
            lane = worker.lanes + index
            self.names[lane.row] = (self.names[self.tree.rows[lane.settled]] if lane.settled >= 0
                                    else -1)


def attach_borders(Tree tree, Distance distance, double eps, points, rows, names, Team team):
    """Give (m,) `rows` the `names` of their nearest points in the tree within eps, or else -1.

    Their coordinates are the (m, d) `points`. Of equals, the one whose coordinates sort first wins.
    Leaves other than piles hold at most LEAF_RUN points.
    """
    cdef BordersInTree job = BordersInTree()
    job.prepare(tree, distance, points, rows, None, 1, LEAF_RUN, team)
    job.eps, job.names = eps, names
    job.run(team)
