"""Lightest edges out of components that may be very far from the rest, in a KD-tree.

Across a gap a million times the points' spacing, nearly every edge ties to rounding. The usual walk
must visit all ties, since its threads race. Here one thread takes a whole component in order, so it
can skip any node that is not strictly nearer. Its bound is the canonical distance to the nearest
point of the node's box, which rounding cannot put above that to any point within.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.kdtree.build cimport Node, Tree, TreeView
from nnkit._core.linkage.boruvka cimport EdgeSearch, Edges, SpanningForest
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances
from nnkit._core.runtime.matrix cimport read_row
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Matrix

cdef enum:
    STEP_POINTS = 64


@cython.final
cdef class Remote(Job):
    """A task is a component. A worker's scratch is two rows: a point, and one to compare."""

    cdef Edges edges
    cdef TreeView tree
    cdef DistanceView metric
    cdef int64_t[::1] marks
    cdef const int64_t[::1] points, starts
    cdef double[:, :, ::1] scratch

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, point, first = self.starts[task] + step * STEP_POINTS
        cdef Py_ssize_t stop = min(first + STEP_POINTS, self.starts[task + 1])
        cdef Matrix pair = Matrix(&self.scratch[worker, 0, 0], 2, self.tree.points.d,
                                  self.scratch.shape[2], 1, False)
        cdef int64_t component = self.edges.components[self.points[first]]
        cdef EdgeSearch probe
        for i in range(first, stop):
            point = self.points[i]
            probe = EdgeSearch(point, component, -1, 0, self.edges.bounds[component])
            if self.edges.weights[point] < probe.limit:
                read_row(&self.tree.points, point, <double*>pair.data)
                self.visit(&pair, &probe, 0)
                self.edges.targets[point] = probe.target
                self.edges.weights[point] = self.edges.bounds[component] = probe.limit
        return stop < self.starts[task + 1]

    cdef void visit(self, const Matrix* pair, EdgeSearch* probe, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        cdef const double* box = self.tree.boxes + 2 * pair.d * at
        cdef const double* own = <double*>pair.data
        cdef double* other = <double*>pair.data + pair.row_step
        cdef Py_ssize_t j, slot, side
        cdef double weight, far
        if self.marks[at] == probe.component:
            return
        for j in range(pair.d):
            other[j] = min(max(own[j], box[j]), box[pair.d + j])
            if self.metric.norm.periods != NULL:  # the way round is shortest to the far end
                far = box[j] if own[j] - box[j] > box[pair.d + j] - own[j] else box[pair.d + j]
                if self.metric.norm.periods[j] - fabs(own[j] - far) < fabs(own[j] - other[j]):
                    other[j] = far
        if self.weigh(pair, probe) >= probe.limit:
            return
        if node.axis >= 0:
            side = own[node.axis] > node.split
            self.visit(pair, probe, node.link + side)
            self.visit(pair, probe, node.link + 1 - side)
            return
        for slot in range(node.link, node.link + node.count):
            if self.edges.components[slot] != probe.component:
                read_row(&self.tree.points, slot, other)
                weight = max(self.weigh(pair, probe), self.edges.cores[slot])
                if weight < probe.limit:
                    probe.target, probe.limit = slot, weight

    cdef inline double weigh(self, const Matrix* pair, const EdgeSearch* probe) noexcept nogil:
        cdef int64_t second = 1
        cdef double[VECTOR_PAD] length
        canonical_distances(&self.metric, pair, 0, pair, &second, 1, length)
        return max(length[0], self.edges.cores[probe.point])


cdef object find_isolated(SpanningForest forest, double reach):
    """Mark the points of each component that lists no edge out within reach, but the largest.

    Only the lists of neighbours are read. The forest's bounds and targets depend on how threads
    have raced, so a choice based on them would not be repeatable.
    """
    cdef const int64_t* components = forest.edges.components
    cdef uint8_t[::1] isolated = np.ones(len(forest.components), dtype=np.uint8)
    cdef Py_ssize_t i, s
    isolated[forest.largest] = False
    with nogil:
        for i in range(isolated.shape[0]):
            for s in range(forest.lengths.shape[1] if isolated[components[i]] else 0):
                if forest.lengths[i, s] <= reach:
                    isolated[components[i]] &= components[forest.neighbours[i, s]] == components[i]
    return isolated.base.view(np.bool)[forest.components]


def search(SpanningForest forest, Tree tree, Distance distance, points, double reach, Team team):
    """Find the lightest edges out of the components that list none within `reach`.

    `points` is (m,). Return those of them that lie in other components, and must still search.
    """
    cdef Remote job = Remote()
    is_isolated = find_isolated(forest, reach)
    served = np.flatnonzero(is_isolated)
    job.points = served = served[np.argsort(forest.components[served], kind="stable")]
    owners = forest.components[served]
    job.starts = np.flatnonzero(np.diff(owners, prepend=-1, append=-2))
    forest.bounds[owners], forest.targets[served] = INFINITY, -1
    cdef int n_workers = team.workers(300.0 * len(served))
    job.hold(&job.edges, forest)
    job.hold(&job.tree, tree)
    job.edges, job.tree, job.metric = forest.edges, tree.view, distance.metric
    job.marks = forest.node_marks(tree)
    job.scratch = np.zeros((n_workers, 2, tree.view.points.d + VECTOR_PAD))
    team.run(job, len(job.starts) - 1, n_workers)
    return points[~is_isolated[points]]
