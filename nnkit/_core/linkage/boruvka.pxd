cimport cython
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.kdtree.build cimport Tree
from nnkit._core.runtime.spans cimport Spans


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


@cython.final
cdef class SpanningForest(Spans):
    cdef Edges edges
    cdef readonly object components, targets, bounds, ends, heights
    cdef readonly Py_ssize_t n_missing
    cdef int64_t[:, ::1] added
    cdef double[::1] added_weights
    cdef const double[:, :] lengths
    cdef const int64_t[:, :] neighbours
    cdef uint8_t[::1] spent, must_search  # of each point
    # Of each component. Its heir is the one that it becomes part of, and its pick is a point.
    cdef int64_t[::1] parents, heirs, sizes, picks
    cdef uint8_t[::1] is_left_out
    cdef int64_t[::1] roots, next_roots  # lists of the components
    cdef int64_t largest, leading  # the next largest leads, by its size and then its number

    cdef object node_marks(self, Tree tree)
    cdef void consult(self, Py_ssize_t i) noexcept nogil
    cdef int64_t chosen(self, int64_t component) noexcept nogil
    cdef Py_ssize_t start(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t recall(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t mark_searchers(self, Py_ssize_t first, Py_ssize_t stop,
                                   Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t pick(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t hook(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t tally(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil
    cdef Py_ssize_t record(self, Py_ssize_t first, Py_ssize_t stop,
                           Py_ssize_t before) noexcept nogil
    cdef Py_ssize_t rename(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil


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
