"""Passes over the rows of a graph, which is a square matrix of floats: CSR, or dense."""

import numpy as np

cimport numpy as cnp

from nnkit._core.runtime.spans cimport Spans
from nnkit._core.runtime.team cimport Team

cnp.import_array()


cdef class EdgeSpans(Spans):
    """Reads one `graph` of n vertices, and may write another of the same kind to `out`."""

    cdef int hold_graph(self, Graph* graph, matrix) except -1:
        if isinstance(matrix, np.ndarray):
            offsets, heads = np.arange(len(matrix) + 1, dtype=np.int64) * len(matrix), None
            weights = np.ascontiguousarray(matrix)
        else:
            offsets = np.ascontiguousarray(matrix.indptr, np.int64)
            heads = np.ascontiguousarray(matrix.indices, np.int32)
            weights = np.ascontiguousarray(matrix.data)
        self.hold_array(&graph.offsets, offsets)
        self.hold_array(&graph.heads, heads)
        self.hold_array(&graph.weights, weights)
        graph.single = weights.dtype == np.float32
        return 0

    cdef int start(self, matrix, double nanoseconds, Team team) except -1:
        """Get ready for passes that take about this long for each edge."""
        self.given, self.n = matrix, matrix.shape[0]
        self.hold_graph(&self.graph, matrix)
        return self.cut(self.n, nanoseconds * (1 + matrix.size / max(self.n, 1)), team)

    cdef int make_room(self, Py_ssize_t n_edges, dtype) except -1:
        """Allocate `out`. A pass must set the offset at which each of its rows ends."""
        self.out_offsets = np.zeros(self.n + 1, np.int64)
        self.out_weights = np.empty(n_edges, dtype)
        self.out_heads = None if self.graph.heads == NULL else np.empty(n_edges, np.int32)
        self.hold_array(&self.out.offsets, self.out_offsets)
        self.hold_array(&self.out.heads, self.out_heads)
        self.hold_array(&self.out.weights, self.out_weights)
        self.out.single = self.out_weights.dtype == np.float32
        return 0

    cdef object result(self):
        """Return `out`, in the type that was given."""
        if self.out_heads is None:
            return self.out_weights.reshape(self.n, self.n)
        # SciPy would widen the heads to match wide offsets.
        offsets = self.out_offsets.astype(np.int32 if len(self.out_heads) < 1LL << 31 else np.int64)
        shape = self.n, self.given.shape[0]  # which differ only for a transpose
        return type(self.given)((self.out_weights, self.out_heads, offsets), shape)
