"""Growing isolation trees (Liu, Ting and Zhou 2008)."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t

from nnkit._core.learners.forest_node cimport IsolationNode, ordered
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.random cimport stream, uniform
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport Matrix
from nnkit._core.sparse.rows cimport CsrRows, SparseRow, row_of

cnp.import_array()

NODE = np.dtype([("threshold", "u8"), ("column", "u4"), ("link", "u4")])


cdef struct Sapling:
    IsolationNode* nodes
    double* lengths
    uint8_t* gaps_right
    int64_t* columns
    double* scratch
    uint8_t* stored  # of each column, whether any of the tree's sparse rows has it
    Py_ssize_t size
    uint64_t random


cdef inline double sparse_value(SparseRow row, int32_t column) noexcept nogil:
    cdef Py_ssize_t at = count_below(row.columns, row.n, column)
    return row.values[at] if at < row.n and row.columns[at] == column else 0


@cython.final
cdef class Grow(Job):
    cdef Matrix data
    cdef CsrRows sparse  # the data instead, or None
    cdef uint8_t[:, ::1] gaps_right, stored
    cdef int64_t[:, ::1] samples, columns
    cdef IsolationNode[:, ::1] nodes
    cdef double[:, ::1] lengths, scratch
    cdef int64_t[::1] sizes
    cdef const double[::1] average_lengths
    cdef uint64_t seed
    cdef int depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Sapling tree = Sapling(&self.nodes[task, 0], &self.lengths[task, 0],
                                    &self.gaps_right[task, 0], &self.columns[task, 0],
                                    &self.scratch[worker, 0], NULL, 1, stream(self.seed, task))
        if self.sparse is not None:
            tree.stored = &self.stored[worker, 0]
        self.mark_stored(&tree, task, True)
        self.split(&tree, 0, &self.samples[task, 0], self.samples.shape[1], self.columns.shape[1],
                   0)
        self.mark_stored(&tree, task, False)
        self.sizes[task] = tree.size
        return False

    cdef void mark_stored(self, Sapling* tree, Py_ssize_t task, bint mark) noexcept nogil:
        cdef Py_ssize_t i, row, s
        for i in range(self.samples.shape[1] if tree.stored != NULL else 0):
            row = self.samples[task, i]
            for s in range(self.sparse.csr.offsets[row], self.sparse.csr.offsets[row + 1]):
                tree.stored[self.sparse.csr.columns[s]] = mark

    cdef inline Py_ssize_t read(self, Sapling* tree, const int64_t* rows, Py_ssize_t n,
                                Py_ssize_t column) noexcept nogil:
        """Put a column's values in the scratch. Return n, or 0 if they are known to be zeros."""
        cdef Py_ssize_t i
        if tree.stored == NULL:
            for i in range(n):
                tree.scratch[i] = value(&self.data, rows[i], column)
        elif tree.stored[column]:
            for i in range(n):
                tree.scratch[i] = sparse_value(row_of(&self.sparse.csr, rows[i]), column)
        else:
            return 0
        return n

    cdef void split(self, Sapling* tree, Py_ssize_t at, int64_t* rows, Py_ssize_t n,
                    Py_ssize_t n_columns, int depth) noexcept nogil:
        """Cut at random in one of the tree's first `n_columns` columns that varies.

        A column found to be constant is swapped out of those, so no descendant tries it again.
        One that has both values and gaps varies.
        """
        cdef int64_t* columns = tree.columns
        cdef Py_ssize_t i, pick, column = 0, n_left = 0, n_gaps = 0
        cdef const double* values = tree.scratch
        cdef double x, cut, low = 0, high = 0
        cdef bint varies = False, gaps_left = False
        while not varies and n > 1 and n_columns > 0 and depth < self.depth:
            pick = <Py_ssize_t>(uniform(&tree.random) * n_columns)
            column, low, high, n_gaps = columns[pick], INFINITY, -INFINITY, 0
            for i in range(self.read(tree, rows, n, column)):
                x = values[i]
                low, high = x if x < low else low, x if x > high else high
                n_gaps += x != x
            varies = low < high or 0 < n_gaps < n
            if not varies:
                n_columns -= 1
                columns[pick], columns[n_columns] = columns[n_columns], column
        tree.lengths[at] = depth + self.average_lengths[n]
        if not varies:
            tree.nodes[at] = IsolationNode(UINT64_MAX, columns[0], at)
            return

        cut = low + uniform(&tree.random) * (high - low)
        cut = cut if cut < high else low
        if n_gaps and low < high:
            gaps_left = uniform(&tree.random) < 0.5
        for i in range(n):
            rows[i], rows[n_left] = rows[n_left], rows[i]
            n_left += (values[i] <= cut) | (gaps_left & (values[i] != values[i]))
        # Where the sample has no gap, a later one follows most of the rows.
        tree.gaps_right[at] = not gaps_left if n_gaps else 2 * n_left <= n
        cdef Py_ssize_t left = tree.size
        tree.nodes[at], tree.size = IsolationNode(ordered(cut), column, left), left + 2
        self.split(tree, left, rows, n_left, n_columns, depth + 1)
        self.split(tree, left + 1, rows + n_left, n - n_left, n_columns, depth + 1)


def grow(data, samples, columns, average_lengths, int depth, uint64_t seed, Team team):
    """Grow a tree on each row of `samples`, with that row of `columns`. Both are shuffled.

    `data` is (n, d), dense or CSR, `samples` is (n_trees, n_samples) and `columns` is
    (n_trees, n_columns). `average_lengths` has an entry for each size of node from 0 to n_samples.
    Return the trees' (n_nodes,) nodes end to end, the (n_nodes,) path length that is expected of a
    row at each, the (n_trees,) sizes, and an (n_nodes,) mask of the nodes that send NaN right.
    """
    cdef Grow job = Grow()
    n_trees, n_samples = samples.shape
    cdef int n_workers = team.workers(10.0 * depth * samples.size)
    if isinstance(data, np.ndarray):
        job.hold_matrix(&job.data, data)
    else:
        job.sparse = CsrRows(data, measured=False)
        job.stored = np.zeros((n_workers, data.shape[1]), dtype=np.uint8)
    job.samples, job.columns = samples, columns
    job.average_lengths, job.depth, job.seed = average_lengths, depth, seed
    job.nodes = nodes = np.empty((n_trees, 2 * n_samples), dtype=NODE)
    job.lengths = lengths = np.empty(nodes.shape)
    job.gaps_right = gaps_right = np.zeros(nodes.shape, dtype=np.uint8)
    job.sizes = sizes = np.empty(n_trees, dtype=np.int64)
    job.scratch = np.empty((n_workers, n_samples + 8))
    team.run(job, n_trees, n_workers)
    nodes, lengths, gaps_right = [
        np.concatenate([tree[:size] for tree, size in zip(trees, sizes.tolist())])
        for trees in (nodes.view("V16"), lengths, gaps_right)
    ]
    return nodes.view(NODE), lengths, sizes, gaps_right.view(bool)
