"""Growing isolation trees (Liu, Ting and Zhou 2008)."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t

from nnkit._core.learners.forest_node cimport IsolationNode, ordered
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.random cimport stream, uniform
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport Matrix

cnp.import_array()

NODE = np.dtype([("threshold", "u8"), ("column", "u4"), ("link", "u4")])


cdef struct Sapling:
    IsolationNode* nodes
    double* lengths
    int64_t* columns
    double* scratch
    Py_ssize_t size
    uint64_t random


@cython.final
cdef class Grow(Job):
    cdef Matrix data
    cdef int64_t[:, ::1] samples, columns
    cdef IsolationNode[:, ::1] nodes
    cdef double[:, ::1] lengths, scratch
    cdef int64_t[::1] sizes
    cdef const double[::1] average_lengths
    cdef uint64_t seed
    cdef int depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Sapling tree = Sapling(&self.nodes[task, 0], &self.lengths[task, 0],
                                    &self.columns[task, 0], &self.scratch[worker, 0], 1,
                                    stream(self.seed, task))
        self.split(&tree, 0, &self.samples[task, 0], self.samples.shape[1], self.columns.shape[1],
                   0)
        self.sizes[task] = tree.size
        return False

    cdef void split(self, Sapling* tree, Py_ssize_t at, int64_t* rows, Py_ssize_t n,
                    Py_ssize_t n_columns, int depth) noexcept nogil:
        """Cut at random in one of the tree's first `n_columns` columns that varies.

        A column found to be constant is swapped out of those, so no descendant tries it again.
        """
        cdef int64_t* columns = tree.columns
        cdef Py_ssize_t i, pick, column = 0, n_left = 0
        cdef double cut, low = 0, high = 0
        while low == high and n > 1 and n_columns > 0 and depth < self.depth:
            pick = <Py_ssize_t>(uniform(&tree.random) * n_columns)
            column, low, high = columns[pick], INFINITY, -INFINITY
            for i in range(n):
                tree.scratch[i] = value(&self.data, rows[i], column)
                low, high = min(low, tree.scratch[i]), max(high, tree.scratch[i])
            if low == high:
                n_columns -= 1
                columns[pick], columns[n_columns] = columns[n_columns], column
        if low == high:
            tree.nodes[at] = IsolationNode(UINT64_MAX, columns[0], at)
            tree.lengths[at] = depth + self.average_lengths[n]
            return

        cut = low + uniform(&tree.random) * (high - low)
        cut = cut if cut < high else low
        for i in range(n):
            rows[i], rows[n_left] = rows[n_left], rows[i]
            n_left += tree.scratch[i] <= cut
        cdef Py_ssize_t left = tree.size
        tree.nodes[at], tree.lengths[at], tree.size = IsolationNode(ordered(cut), column,
                                                                    left), 0, left + 2
        self.split(tree, left, rows, n_left, n_columns, depth + 1)
        self.split(tree, left + 1, rows + n_left, n - n_left, n_columns, depth + 1)


def grow(cnp.ndarray data, samples, columns, average_lengths, int depth, uint64_t seed, Team team):
    """Grow a tree on each row of `samples`, with that row of `columns`. Both are shuffled.

    `data` is (n, d), `samples` is (n_trees, n_samples) and `columns` is (n_trees, n_columns).
    `average_lengths` has an entry for each size of leaf from 0 to n_samples. Return the trees'
    (n_nodes,) nodes end to end, their (n_nodes,) path lengths, which are 0 but at leaves, and the
    (n_trees,) sizes.
    """
    cdef Grow job = Grow()
    n_trees, n_samples = samples.shape
    cdef int n_workers = team.workers(10.0 * depth * samples.size)
    job.hold_matrix(&job.data, data)
    job.samples, job.columns = samples, columns
    job.average_lengths, job.depth, job.seed = average_lengths, depth, seed
    job.nodes = nodes = np.empty((n_trees, 2 * n_samples), dtype=NODE)
    job.lengths = lengths = np.empty(nodes.shape)
    job.sizes = sizes = np.empty(n_trees, dtype=np.int64)
    job.scratch = np.empty((n_workers, n_samples + 8))
    team.run(job, n_trees, n_workers)
    used = np.arange(2 * n_samples) < sizes[:, None]
    return nodes[used], lengths[used], sizes
