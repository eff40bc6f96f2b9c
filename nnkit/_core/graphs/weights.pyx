"""Sums of a graph's weights, and graphs that are made from it row by row.

Each takes an (n, n) graph, which is CSR or dense unless it says otherwise.
"""

import numpy as np

cimport cython
from libc.float cimport FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY, exp, isnan, log
from libc.stdint cimport int64_t

from nnkit._core.graphs.edges cimport EdgeSpans, Graph, head_of, set_edge, weight_of
from nnkit._core.runtime.spans cimport Pass
from nnkit._core.runtime.team cimport Team

from nnkit._core.runtime.arrays import inverse


@cython.final
cdef class RowTotals(EdgeSpans):
    cdef double[::1] totals

    cdef Py_ssize_t sums(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, edge
        cdef double total
        for i in range(first, stop):
            total = 0
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                total += weight_of(&self.graph, edge)
            self.totals[i] = total
        return 0

    cdef Py_ssize_t entropies(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, edge
        cdef double total
        for i in range(first, stop):
            total = 0
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                total -= weight_of(&self.graph, edge) * log(weight_of(&self.graph, edge))
            self.totals[i] = total
        return 0

    cdef Py_ssize_t peaks(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, edge
        cdef double peak
        for i in range(first, stop):
            peak = 0
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                if head_of(&self.graph, i, edge) != i:
                    peak = max(peak, weight_of(&self.graph, edge))
            self.totals[i] = peak
        return 0


cdef object row_totals(graph, Pass method, Team team):
    cdef RowTotals job = RowTotals()
    job.start(graph, 2, team)
    job.totals = totals = np.empty(job.n)
    job.each(method)
    return totals


def row_sums(graph, Team team):
    """Return the (n,) sums of each row's weights."""
    return row_totals(graph, <Pass>RowTotals.sums, team)


def row_entropies(graph, Team team):
    """Return the (n,) sums of -w log w, for a CSR graph of positive weights."""
    return row_totals(graph, <Pass>RowTotals.entropies, team)


def row_peaks(graph, Team team):
    """Return the (n,) greatest weights off the diagonal, or 0 for a row with none."""
    return row_totals(graph, <Pass>RowTotals.peaks, team)


@cython.final
cdef class Prune(EdgeSpans):
    cdef double unit, least

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, edge, n = 0
        for i in range(first, stop):
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                n += self.graph.heads == NULL or self.keeps(i, edge)
        return n

    cdef inline bint keeps(self, Py_ssize_t i, int64_t edge) noexcept nogil:
        cdef bint is_heavy = weight_of(&self.graph, edge) > self.least
        return is_heavy & (head_of(&self.graph, i, edge) != i)

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef int64_t i, edge
        cdef bint keeps
        for i in range(first, stop):
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                keeps = self.keeps(i, edge)
                if self.graph.heads == NULL or keeps:
                    set_edge(&self.out, at, head_of(&self.graph, i, edge),
                             weight_of(&self.graph, edge) * <int>keeps / self.unit)
                    at += 1
            self.out.offsets[i + 1] = at
        return 0


def pruned(graph, double least, double unit, Team team):
    """Return in float64 the weights that are above `least` and off the diagonal, over `unit`."""
    cdef Prune job = Prune()
    job.start(graph, 3, team)
    job.unit, job.least = unit, least
    job.make_room(job.each(<Pass>Prune.count), np.float64)
    job.each(<Pass>Prune.write)
    return job.result()


@cython.final
cdef class Weaken(EdgeSpans):
    cdef double[::1] logs  # at first, the differences
    cdef double unlike, unknown

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        # In logarithms, so that a row with only unlike neighbours keeps them at any penalty.
        cdef int64_t i, edge
        cdef double strongest, x
        for i in range(first, stop):
            strongest = -INFINITY
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                x = self.logs[edge]
                x = self.unknown if isnan(x) else self.unlike * x
                self.logs[edge] = x = log(max(weight_of(&self.graph, edge), FLT_MIN)) - x
                strongest = max(strongest, x)
            for edge in range(self.graph.offsets[i], self.graph.offsets[i + 1]):
                x = exp(self.logs[edge] - strongest)
                set_edge(&self.out, edge, self.graph.heads[edge], x if x >= FLT_EPSILON else 0)
            self.out.offsets[i + 1] = self.graph.offsets[i + 1]
        return 0


def weakened(graph, differences, double unlike, double unknown, Team team):
    """Multiply a CSR graph's weights by exp(-penalty), and make each row's greatest 1.

    An edge's penalty is `unlike` times its entry of `differences`, which are overwritten, or
    `unknown` if that is NaN.
    """
    cdef Weaken job = Weaken()
    job.start(graph, 12, team)
    job.logs, job.unlike, job.unknown = differences, unlike, unknown
    job.make_room(graph.size, graph.dtype)
    job.each(<Pass>Weaken.write)
    return job.result()


@cython.final
cdef class LaplacianRows(EdgeSpans):
    cdef const int64_t[::1] order, numbers
    cdef const double[::1] scales, diagonal

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t i, n = 0
        for i in range(first, stop):
            n += 1 + self.graph.offsets[self.order[i] + 1] - self.graph.offsets[self.order[i]]
        return n

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef Graph graph = self.graph, out = self.out
        cdef int64_t i, j, edge
        for i in range(first, stop):
            set_edge(&out, at, i, self.diagonal[i])
            for edge in range(graph.offsets[self.order[i]], graph.offsets[self.order[i] + 1]):
                j, at = self.numbers[graph.heads[edge]], at + 1
                set_edge(&out, at, j, -weight_of(&graph, edge) * self.scales[i] * self.scales[j])
            out.offsets[i + 1] = at = at + 1
        return 0

    cdef Py_ssize_t overwrite(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef double* row
        for i in range(first, stop):
            row = <double*>self.graph.weights + i * self.n
            for j in range(self.n):
                row[j] = -row[j] * self.scales[i] * self.scales[j]
            row[i] = self.diagonal[i]
        return 0


def laplacian(graph, order, scales, diagonal, Team team):
    """Return the (n,) `diagonal`, less the weights times the (n,) `scales` of both their ends.

    A CSR graph's vertices are first put in this (n,) `order`, and each row of the result begins
    with its diagonal entry. A dense graph is of float64, keeps its order, and is overwritten.
    """
    cdef LaplacianRows job = LaplacianRows()
    job.start(graph, 3, team)
    job.scales, job.diagonal = scales, diagonal
    if job.graph.heads == NULL:
        job.each(<Pass>LaplacianRows.overwrite)
        return graph
    job.order, job.numbers = order, inverse(order, team)
    job.make_room(job.each(<Pass>LaplacianRows.count), np.float64)
    job.each(<Pass>LaplacianRows.write)
    return job.result()
