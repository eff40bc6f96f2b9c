from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.spans cimport Spans
from nnkit._core.runtime.team cimport Team


cdef struct Graph:
    int64_t* offsets
    int32_t* heads  # or NULL, if every row has an edge to every vertex
    void* weights
    bint single


cdef class EdgeSpans(Spans):
    cdef Graph graph, out
    cdef object given, out_offsets, out_heads, out_weights
    cdef Py_ssize_t n

    cdef int hold_graph(self, Graph* graph, matrix) except -1
    cdef int start(self, matrix, double nanoseconds, Team team) except -1
    cdef int make_room(self, Py_ssize_t n_edges, dtype) except -1
    cdef object result(self)


cdef inline Py_ssize_t head_of(const Graph* graph, Py_ssize_t i, int64_t edge) noexcept nogil:
    return edge - graph.offsets[i] if graph.heads == NULL else graph.heads[edge]


cdef inline double weight_of(const Graph* graph, int64_t edge) noexcept nogil:
    return (<float*>graph.weights)[edge] if graph.single else (<double*>graph.weights)[edge]


cdef inline void set_edge(const Graph* graph, int64_t edge, Py_ssize_t head,
                          double weight) noexcept nogil:
    if graph.heads != NULL:
        graph.heads[edge] = head
    if graph.single:
        (<float*>graph.weights)[edge] = weight
    else:
        (<double*>graph.weights)[edge] = weight
