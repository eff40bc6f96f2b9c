"""Breadth-first search: a graph's components, and an order that keeps neighbours near."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from nnkit._core.graphs.edges cimport EdgeSpans, Graph, weight_of
from nnkit._core.runtime.team cimport prefetch

cdef enum:
    # How far along the queue rows are fetched early.
    ROWS_AHEAD = 8


def breadth_first(graph, const int64_t[::1] starts):
    """Return the (n,) vertices in the order that they are reached, and each one's component.

    The (n, n) graph is symmetric. `starts` lists every vertex, and each search begins at the first
    of them that has not been reached. In a dense graph, 0 is no edge.
    """
    cdef EdgeSpans holder = EdgeSpans()
    holder.hold_graph(&holder.graph, graph)
    cdef Graph g = holder.graph
    cdef Py_ssize_t n = len(starts), start, i, j, done = 0, reached = 0
    cdef int64_t edge
    cdef int32_t component = -1
    cdef int64_t[::1] queue = np.empty(n + 1, np.int64)
    cdef int32_t[::1] labels = np.full(n, -1, np.int32)
    with nogil:
        for start in range(n):
            if labels[starts[start]] >= 0:
                continue
            component += 1
            queue[reached], labels[starts[start]], reached = starts[start], component, reached + 1
            while done < reached < n:
                i, done = queue[done], done + 1
                if g.heads == NULL:
                    for j in range(n):
                        if labels[j] < 0 and weight_of(&g, i * n + j) > 0:
                            queue[reached], labels[j], reached = j, component, reached + 1
                    continue
                prefetch(g.heads + g.offsets[queue[min(done + ROWS_AHEAD, reached - 1)]])
                for edge in range(g.offsets[i], g.offsets[i + 1]):
                    queue[reached] = j = g.heads[edge]
                    reached, labels[j] = reached + (labels[j] < 0), component
    return np.asarray(queue)[:n], np.asarray(labels).astype(np.int64)
