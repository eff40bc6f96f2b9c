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


cdef enum:
    # A step reads about this many values, or one column of a larger node.
    STEP_VALUES = 1 << 18
    # Enough buds for a tree of 2 ** 30 rows.
    MOST_BUDS = 32


cdef struct Bud:  # a leaf that may yet be cut
    int64_t* rows
    Py_ssize_t at, n
    Py_ssize_t n_columns  # the tree's first so many may vary here
    int depth


cdef struct Sapling:
    IsolationNode* nodes
    double* lengths
    uint8_t* gaps_right
    int64_t* columns
    double* scratch
    uint8_t* stored  # of each column, whether any of the tree's sparse rows has it
    Py_ssize_t size
    uint64_t random
    Py_ssize_t n_buds
    Bud[MOST_BUDS] buds  # a stack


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
    cdef Sapling** trees  # the one that each worker is growing
    cdef uint64_t seed
    cdef int depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Sapling* tree = self.trees[worker]
        cdef Py_ssize_t n_read = 0
        if step == 0:
            self.plant(tree, worker, task)
        while tree.n_buds and n_read < STEP_VALUES:
            n_read += tree.buds[tree.n_buds - 1].n
            self.split(tree)
        if tree.n_buds == 0:
            self.mark_stored(tree, task, False)
            self.sizes[task] = tree.size
        return tree.n_buds > 0

    cdef void plant(self, Sapling* tree, int worker, Py_ssize_t task) noexcept nogil:
        tree.nodes, tree.lengths = &self.nodes[task, 0], &self.lengths[task, 0]
        tree.gaps_right, tree.columns = &self.gaps_right[task, 0], &self.columns[task, 0]
        tree.scratch, tree.random = &self.scratch[worker, 0], stream(self.seed, task)
        tree.stored = NULL if self.sparse is None else &self.stored[worker, 0]
        tree.size, tree.n_buds = 1, 0
        self.mark_stored(tree, task, True)
        self.sprout(tree, &self.samples[task, 0], 0, self.samples.shape[1], self.columns.shape[1],
                    0)

    cdef inline void sprout(self, Sapling* tree, int64_t* rows, Py_ssize_t at, Py_ssize_t n,
                            Py_ssize_t n_columns, int depth) noexcept nogil:
        """Make a leaf, and put it on the stack if it may be cut."""
        tree.lengths[at] = depth + self.average_lengths[n]
        tree.nodes[at] = IsolationNode(UINT64_MAX, tree.columns[0], at)
        tree.buds[tree.n_buds] = Bud(rows, at, n, n_columns, depth)
        tree.n_buds += (n > 1) & (n_columns > 0) & (depth < self.depth)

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

    cdef inline void split(self, Sapling* tree) noexcept nogil:
        """Take the top bud, and cut it at random in a random column, if that varies.

        A column found to be constant is swapped out of the bud's, so no descendant tries it again.
        One that has both values and gaps varies.
        """
        tree.n_buds -= 1
        cdef Bud bud = tree.buds[tree.n_buds]
        cdef int64_t* columns = tree.columns
        cdef int64_t* rows = bud.rows
        cdef Py_ssize_t i, at = bud.at, n = bud.n, n_left = 0, n_gaps = 0
        cdef const double* values = tree.scratch
        cdef double x, cut, low = INFINITY, high = -INFINITY
        cdef bint gaps_left = False
        cdef Py_ssize_t pick = <Py_ssize_t>(uniform(&tree.random) * bud.n_columns)
        cdef Py_ssize_t column = columns[pick]
        for i in range(self.read(tree, rows, n, column)):
            x = values[i]
            low, high = x if x < low else low, x if x > high else high
            n_gaps += x != x
        if not (low < high or 0 < n_gaps < n):
            bud.n_columns -= 1
            columns[pick], columns[bud.n_columns] = columns[bud.n_columns], column
            self.sprout(tree, rows, at, n, bud.n_columns, bud.depth)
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
        self.sprout(tree, rows + n_left, left + 1, n - n_left, bud.n_columns, bud.depth + 1)
        self.sprout(tree, rows, left, n_left, bud.n_columns, bud.depth + 1)


def grow(data, samples, columns, average_lengths, int depth, uint64_t seed, Team team):
    """Grow a tree on each row of `samples`, with that row of `columns`. Both are shuffled.

    `data` is (n, d), dense or CSR, `samples` is (n_trees, n_samples) and `columns` is
    (n_trees, n_columns). `average_lengths` has an entry for each size of node from 0 to n_samples.
    Return the trees' (n_nodes,) nodes end to end, the (n_nodes,) path length that is expected of a
    row at each, the (n_trees,) sizes, and an (n_nodes,) mask of the nodes that send NaN right.
    """
    cdef Grow job = Grow()
    n_trees, n_samples = samples.shape
    cdef int worker, n_workers = team.workers(10.0 * depth * samples.size)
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
    job.trees = <Sapling**>job.allocate(n_workers * sizeof(Sapling*))
    for worker in range(n_workers):
        job.trees[worker] = <Sapling*>job.allocate(sizeof(Sapling))
    team.run(job, n_trees, n_workers)
    nodes, lengths, gaps_right = [
        np.concatenate([tree[:size] for tree, size in zip(trees, sizes.tolist())])
        for trees in (nodes.view("V16"), lengths, gaps_right)
    ]
    return nodes.view(NODE), lengths, sizes, gaps_right.view(bool)
