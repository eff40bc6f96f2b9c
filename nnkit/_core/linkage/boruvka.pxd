from libc.stdint cimport int64_t, uint8_t

from nnkit._core.kdtree.build cimport Node
from nnkit._core.runtime.team cimport Job, Team


cdef struct Edges:
    # The weight of an edge is the greatest of its length and its two ends' cores.
    const double* cores
    int64_t* components  # of each point: its least member
    int64_t* targets  # of each point: the far end of its lightest edge out, or -1 if unknown
    double* weights  # of each point: that edge's, or a lower bound on it
    double* bounds  # of each component: the weight of some edge out


cdef struct EdgeSearch:
    # One point's search for its lightest edge out, and of equals the one to the least point.
    int64_t point, component, target
    double weight, limit


cdef class SpanningForest(Job):
    cdef Edges edges
    cdef readonly object components, targets, bounds, ends, heights
    cdef readonly Py_ssize_t n_missing
    cdef const double[:, ::1] lengths
    cdef const int64_t[:, ::1] neighbours
    cdef uint8_t[::1] spent
    cdef int64_t[::1] parents, sizes, picks, roots
    cdef int64_t largest
    cdef Team team

    cdef void consult(self, Py_ssize_t i) noexcept nogil


cdef inline int64_t mark_components(const Edges* edges, const Node* nodes, int64_t* marks,
                                    Py_ssize_t at) noexcept nogil:
    """Mark each node from `at` down with its one component, or -1. The points are the slots."""
    cdef const Node* node = nodes + at
    cdef int64_t slot, mark, others = 0
    if node.axis >= 0:
        mark = mark_components(edges, nodes, marks, node.link)
        others = mark ^ mark_components(edges, nodes, marks, node.link + 1)
    else:
        mark = edges.components[node.link]
        for slot in range(node.link, node.link + node.count):
            others |= mark ^ edges.components[slot]
    marks[at] = -1 if others else mark
    return marks[at]


cdef inline EdgeSearch begin_probe(const Edges* edges, int64_t point) noexcept nogil:
    cdef int64_t component = edges.components[point]
    return EdgeSearch(point, component, -1, 0, edges.bounds[component])


cdef inline void offer(const Edges* edges, EdgeSearch* probe, int64_t target,
                       double length) noexcept nogil:
    """Consider an edge to another component."""
    cdef double weight = max(length, edges.cores[probe.point], edges.cores[target])
    if weight > probe.limit:
        return
    if probe.target < 0 or weight < probe.weight or target < probe.target:
        probe.target, probe.weight, probe.limit = target, weight, weight
        lower_bound(edges, probe.component, weight)


cdef inline void lower_bound(const Edges* edges, int64_t component, double weight) noexcept nogil:
    # Threads race here, harmlessly. Whichever write wins is the weight of a real edge out, and only
    # heavier edges are pruned, so the lightest is always found.
    if weight < edges.bounds[component]:
        edges.bounds[component] = weight


cdef inline void end_probe(const Edges* edges, const EdgeSearch* probe) noexcept nogil:
    if probe.target >= 0 and probe.weight <= probe.limit:
        edges.targets[probe.point] = probe.target
    edges.weights[probe.point] = max(edges.weights[probe.point], probe.limit)
