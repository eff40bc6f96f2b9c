"""Making a graph symmetric, from each edge and its mirror image."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport exp
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from nnkit._core.graphs.edges cimport EdgeSpans, Graph, set_edge, weight_of
from nnkit._core.runtime.dealing cimport Dealing
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Job, Team, ceil_div
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

cdef enum:
    # Edges are dealt into at most this many buckets, each of which then sorts within the cache.
    MOST_BUCKETS = 256
    # The rows of a task of a dense matrix, and the columns of a step.
    BAND_ROWS = 16
    STEP_COLUMNS = 4096

# exp(-x) is 0 from here on.
cdef double VANISHING = 746


@cython.final
cdef class Transpose(Dealing):
    """A stable counting sort of the edges: by their heads' high bits, and then within a bucket."""

    cdef EdgeSpans edges
    cdef Graph dealt  # by bucket, with each edge's tail for its head
    cdef int32_t[::1] dealt_heads
    cdef int shift

    cdef void count(self, Py_ssize_t first, Py_ssize_t stop, int64_t* counts) noexcept nogil:
        cdef Graph graph = self.edges.graph
        cdef int64_t edge
        for edge in range(graph.offsets[first], graph.offsets[stop]):
            counts[graph.heads[edge] >> self.shift] += 1

    cdef void deal(self, Py_ssize_t first, Py_ssize_t stop, int64_t* places) noexcept nogil:
        cdef Graph graph = self.edges.graph, dealt = self.dealt
        cdef int64_t i, edge, at, head, shift = self.shift
        for i in range(first, stop):
            for edge in range(graph.offsets[i], graph.offsets[i + 1]):
                head = graph.heads[edge]
                at = places[head >> shift]
                places[head >> shift], self.dealt_heads[at] = at + 1, head
                set_edge(&dealt, at, i, weight_of(&graph, edge))

    cdef Py_ssize_t sort(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Graph dealt = self.dealt, out = self.edges.out
        cdef int64_t* ends = out.offsets + 1
        cdef int64_t i, edge, at = self.bucket_starts[first]
        for edge in range(self.bucket_starts[first], self.bucket_starts[stop]):
            ends[self.dealt_heads[edge]] += 1
        for i in range(first << self.shift, min(stop << self.shift, self.edges.n)):
            ends[i], at = at, at + ends[i]
        for edge in range(self.bucket_starts[first], self.bucket_starts[stop]):
            at = ends[self.dealt_heads[edge]]
            ends[self.dealt_heads[edge]] = at + 1
            set_edge(&out, at, dealt.heads[edge], weight_of(&dealt, edge))
        return 0


def transposed(graph, Team team, spare=None):
    """Return the transpose of an (n, d) CSR matrix. Each of its rows is in order.

    It takes over the memory of any `spare` matrix, of the same size and type.
    """
    cdef Transpose job = Transpose()
    cdef Py_ssize_t n = graph.shape[0], d = graph.shape[1], n_edges = graph.size
    job.edges = EdgeSpans()
    job.edges.start(graph, 4, team)
    job.edges.n = d
    job.edges.make_room(n_edges if spare is None else 0, graph.dtype)
    if spare is not None:
        job.edges.out_heads = np.ascontiguousarray(spare.indices, np.int32)
        job.edges.out_weights = np.ascontiguousarray(spare.data)
        job.hold_array(&job.edges.out.heads, job.edges.out_heads)
        job.hold_array(&job.edges.out.weights, job.edges.out_weights)
    job.dealt_heads, job.dealt.single = np.empty(n_edges, np.int32), job.edges.graph.single
    job.hold_array(&job.dealt.heads, np.empty(n_edges, np.int32))
    job.hold_array(&job.dealt.weights, np.empty(n_edges, graph.dtype))
    job.cut(n, 4 + 4.0 * n_edges / n, team)
    job.shift = ((graph.shape[1] - 1) // min(job.n_spans, MOST_BUCKETS)).bit_length()
    job.deal_out(((d - 1) >> job.shift) + 1)
    job.cut(job.n_buckets, 4.0 * n_edges / job.n_buckets, team)
    job.each(<Pass>Transpose.sort)
    return job.edges.result()


@cython.final
cdef class Merge(EdgeSpans):
    """Combines two graphs whose rows are in order."""

    cdef Graph other
    cdef double of_sum, of_product

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        return self.merge(first, stop, 0, False)

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        return self.merge(first, stop, at, True)

    cdef inline Py_ssize_t merge(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at,
                                 bint writes) noexcept nogil:
        """Which row is ahead is hard to predict, and so no branch depends on it."""
        cdef Graph a = self.graph, b = self.other, out = self.out
        cdef int64_t i, s, t, a_end, b_end
        cdef int32_t a_head, b_head
        cdef double x, y, weight, of_sum = self.of_sum, of_product = self.of_product
        for i in range(first, stop):
            s, a_end, t, b_end = a.offsets[i], a.offsets[i + 1], b.offsets[i], b.offsets[i + 1]
            while s < a_end or t < b_end:
                a_head, x, b_head, y = INT32_MAX, 0, INT32_MAX, 0
                if s < a_end:
                    a_head, x = a.heads[s], weight_of(&a, s)
                if t < b_end:
                    b_head, y = b.heads[t], weight_of(&b, t)
                x, y = x * <int>(a_head <= b_head), y * <int>(b_head <= a_head)
                s, t = s + (a_head <= b_head), t + (b_head <= a_head)
                weight = of_sum * x + of_sum * y + of_product * x * y
                weight = <float>weight if a.single else weight
                if weight != 0:
                    if writes:
                        set_edge(&out, at, min(a_head, b_head), weight)
                    at += 1
            if writes:
                out.offsets[i + 1] = at
        return at


def merged(A, B, double of_sum, double of_product, Team team):
    """Return `of_sum * (A + B) + of_product * A * B`, for (n, n) CSR graphs with rows in order."""
    cdef Merge job = Merge()
    job.start(A, 8, team)
    job.hold_graph(&job.other, B)
    job.of_sum, job.of_product = of_sum, of_product
    job.make_room(job.each(<Pass>Merge.count), A.dtype)
    job.each(<Pass>Merge.write)
    return job.result()


def symmetrised(graph, double of_sum, double of_product, Team team, bint overwrite=False):
    """Return `of_sum * (G + G.T) + of_product * G * G.T`, for an (n, n) CSR graph G.

    Entries are multiplied one by one. The result has its rows in order, and stores no 0. An edge
    may be listed again only with a weight of 0. With `overwrite`, G is left unfit for use.
    """
    mirrored = transposed(graph, team)
    ordered = transposed(mirrored, team, graph if overwrite else None)
    return merged(ordered, mirrored, of_sum, of_product, team)


@cython.final
cdef class MirrorDense(Job):
    """A task is a band of rows, from the diagonal on, and the same band of columns."""

    cdef Matrix given, out
    cdef double scale  # of the distances in a Gaussian, or 0 to take the mean

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Matrix given = self.given, out = self.out
        cdef Py_ssize_t i, j, top = task * BAND_ROWS, left = top + step * STEP_COLUMNS
        cdef double x
        for j in range(left, min(left + STEP_COLUMNS, out.n)):
            for i in range(top, min(top + BAND_ROWS, j + 1)):
                x = value(&given, j, i)
                if self.scale:
                    x = (self.scale * x) * (self.scale * x)
                    x = exp(-x) if x < VANISHING else 0
                else:
                    x = 0.5 * x + 0.5 * value(&given, i, j)
                assign(&out, i, j, x)
                assign(&out, j, i, x)
        return left + STEP_COLUMNS < out.n


cdef object mirror_dense(given, out, double scale, Team team):
    cdef MirrorDense job = MirrorDense()
    job.hold_matrix(&job.given, given)
    job.hold_matrix(&job.out, out)
    job.scale = scale
    team.run(job, ceil_div(len(out), BAND_ROWS), team.workers(3.0 * out.size))
    return out


def mean_with_transpose(graph, Team team):
    """Return `(graph + graph.T) / 2`, for an (n, n) graph that is CSR or dense."""
    if isinstance(graph, np.ndarray):
        return mirror_dense(graph, np.empty(graph.shape, graph.dtype), 0, team)
    return symmetrised(graph, 0.5, 0, team)


def to_gaussians(distances, double scale, Team team):
    """Turn each of the (n, n) symmetric distances d into exp(-(scale d)²), for a scale above 0."""
    return mirror_dense(distances, distances, scale, team)
