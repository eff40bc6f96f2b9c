"""Scoring rows by an isolation forest, without branches. Every way gives the same bits.

Small trees apply every one of their cuts to a block of rows at once, on 16-bit ranks. Larger ones
are descended, a fixed number of steps for each row. `forest_walk` takes few rows, or wide ones.

A block of rows is held as a lane of keys for each column that is cut. If there are gaps, a column
has two lanes, in which a gap is the least key and the greatest, and each node reads the one that
sends gaps its way.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport exp2, isnan
from libc.stdint cimport UINT64_MAX, int16_t, int32_t, int64_t, uint32_t, uint64_t

from nnkit._core.learners.forest_node cimport (
    ABREAST, STEP_TREES, IsolationNode, ordered, within_memory,
)
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport CUT_BLOCK, Cut, Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows

from nnkit._core.learners.forest_walk import score_by_walk

cnp.import_array()

cdef enum:
    # Preparing a node takes as long as blocks save on this many steps of descent.
    PREPARING_STEPS = 8
    # Ranking the cuts takes as long as descending with this many rows.
    LEAST_RANKED_ROWS = 4096


cdef inline void put_key(uint64_t* row, Py_ssize_t column, Py_ssize_t n_sides,
                         double x) noexcept nogil:
    if n_sides == 1:
        row[column * CUT_BLOCK] = ordered(x)
    else:
        row[2 * column * CUT_BLOCK] = 0 if isnan(x) else ordered(x)
        row[(2 * column + 1) * CUT_BLOCK] = UINT64_MAX if isnan(x) else ordered(x)


cdef class Score(Job):
    """A task is a block of rows, held by column, and a step is a run of trees."""

    cdef Matrix data
    cdef CsrRows sparse  # the data instead, or None
    cdef Py_ssize_t n_rows, n_sides  # lanes for each column
    cdef const int64_t[::1] columns  # that some node uses
    cdef const int32_t[::1] numbers  # of each sparse column among those, or -1
    cdef const uint32_t[::1] places  # of each node's lane in a block
    cdef const int64_t[::1] starts  # of each tree's nodes, and then their end
    cdef const double[::1] lengths
    cdef double[::1] scores
    cdef uint64_t[:, ::1] keys
    cdef double[:, ::1] totals

    def __init__(self, data, nodes, lengths, sizes, gaps_right, int n_workers):
        self.n_rows, self.n_sides = data.shape[0], 1 if gaps_right is None else 2
        used = np.zeros(data.shape[1], dtype=bool)
        used[nodes["column"]] = True
        self.columns = columns = np.flatnonzero(used)
        self.numbers = numbers = np.full(len(used), -1, dtype=np.int32)
        numbers[columns] = np.arange(len(columns))
        lanes = numbers[nodes["column"]].view(np.uint32)
        self.places = CUT_BLOCK * (lanes if gaps_right is None else 2 * lanes + gaps_right)
        self.keys = keys = np.zeros((n_workers, CUT_BLOCK * self.n_lanes() + 16), dtype=np.uint64)
        if isinstance(data, np.ndarray):
            self.hold_matrix(&self.data, data)
        else:
            self.sparse, keys[:] = CsrRows(data, measured=False), ordered(0)
        self.lengths, self.scores = lengths, np.empty(self.n_rows)
        self.starts = np.append(0, np.cumsum(sizes))
        self.totals = np.empty((n_workers, CUT_BLOCK + 16))

    cdef Py_ssize_t n_lanes(self) noexcept nogil:
        return self.n_sides * self.columns.shape[0]

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, j, first = task * CUT_BLOCK, n = min(CUT_BLOCK, self.n_rows - first)
        cdef Py_ssize_t n_trees = self.starts.shape[0] - 1
        cdef uint64_t* keys = &self.keys[worker, 0]
        cdef double* totals = &self.totals[worker, 0]
        if step == 0:
            if self.sparse is None:
                self.read_dense(keys, first, n)
            else:
                self.read_sparse(keys, first, n, False)
            for i in range(CUT_BLOCK):
                totals[i] = 0
            self.begin(worker)
        for j in range(step * STEP_TREES, min((step + 1) * STEP_TREES, n_trees)):
            self.add_tree(worker, j, n, totals)
        if (step + 1) * STEP_TREES < n_trees:
            return True
        if self.sparse is not None:
            self.read_sparse(keys, first, n, True)
        self.end(worker, first, n)
        return False

    cdef void read_dense(self, uint64_t* keys, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Matrix data = self.data
        cdef Py_ssize_t i, j, column, n_sides = self.n_sides
        for j in range(self.columns.shape[0]):
            column = self.columns[j]
            for i in range(n):
                put_key(keys + i, j, n_sides, value(&data, first + i, column))

    cdef void read_sparse(self, uint64_t* keys, Py_ssize_t first, Py_ssize_t n,
                          bint erase) noexcept nogil:
        """Write the stored values over keys that are all those of 0, or else put those back."""
        cdef const Csr* rows = &self.sparse.csr
        cdef Py_ssize_t i, j, s
        for i in range(n):
            for s in range(rows.offsets[first + i], rows.offsets[first + i + 1]):
                j = self.numbers[rows.columns[s]]
                if j >= 0:
                    put_key(keys + i, j, self.n_sides, 0 if erase else rows.values[s])

    cdef void begin(self, int worker) noexcept nogil:
        """Look at a new block's keys."""

    cdef void end(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            self.scores[first + i] = exp2(-self.totals[worker, i] / (self.starts.shape[0] - 1))

    cdef void add_tree(self, int worker, Py_ssize_t tree, Py_ssize_t n,
                       double* totals) noexcept nogil:
        """Add to the first n totals the lengths of the leaves that their rows reach."""


cdef class ScoreByDescent(Score):
    cdef const uint64_t[::1] thresholds
    cdef const uint32_t[::1] links
    cdef int depth

    cdef int prepare(self, nodes, int depth) except -1:
        self.thresholds, self.links = nodes["threshold"].copy(), nodes["link"].copy()
        self.depth = depth
        return 0

    cdef void add_tree(self, int worker, Py_ssize_t tree, Py_ssize_t n,
                       double* totals) noexcept nogil:
        cdef Py_ssize_t run, i, start = self.starts[tree]
        cdef const uint64_t* thresholds = &self.thresholds[start]
        cdef const uint32_t* places = &self.places[start]
        cdef const uint32_t* links = &self.links[start]
        cdef const uint64_t* keys
        cdef size_t[ABREAST] at
        for run in range(ceil_div(n, ABREAST)):
            keys = &self.keys[worker, run * ABREAST]
            for i in range(ABREAST):
                at[i] = 0
            for _ in range(self.depth):
                for i in range(ABREAST):
                    at[i] = links[at[i]] + <size_t>(thresholds[at[i]] < keys[places[at[i]] + i])
            for i in range(ABREAST):
                totals[run * ABREAST + i] += self.lengths[start + at[i]]


@cython.final
cdef class Savings(ScoreByDescent):
    """Credits each cut's column with the fall in the row's expected path length."""

    cdef double[:, ::1] saved  # for each column and each row of a block
    cdef double[:, ::1] out

    cdef void add_tree(self, int worker, Py_ssize_t tree, Py_ssize_t n,
                       double* totals) noexcept nogil:
        cdef Py_ssize_t i, at, child, place, start = self.starts[tree], shift = self.n_sides - 1
        cdef Py_ssize_t[CUT_BLOCK] reached
        cdef const uint64_t* keys = &self.keys[worker, 0]
        cdef double* saved = &self.saved[worker, 0]
        for i in range(n):
            reached[i] = start
        for _ in range(self.depth):
            for i in range(n):
                at = reached[i]
                place = self.places[at]
                child = start + self.links[at] + (self.thresholds[at] < keys[place + i])
                reached[i], place = child, (place >> shift) & -CUT_BLOCK
                saved[place + i] += self.lengths[at] - self.lengths[child]

    cdef void end(self, int worker, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j
        for j in range(self.columns.shape[0]):
            for i in range(n):
                self.out[j, first + i] = self.saved[worker, j * CUT_BLOCK + i]
                self.saved[worker, j * CUT_BLOCK + i] = 0


@cython.final
cdef class ScoreByRanks(Score):
    """Applies all of a tree's cuts to a block, comparing 16-bit ranks in place of values.

    A tree of s nodes has s // 2 cuts and s // 2 + 1 leaves. Both are listed from the place of its
    first node, in `cuts` and `leaf_lengths`.
    """

    cdef const uint64_t[::1] sorted_thresholds
    cdef const int64_t[::1] column_starts  # in those
    cdef Cut* cuts
    cdef double* leaf_lengths
    cdef int16_t** ranks

    cdef bint prepare(self, nodes, int n_workers) except -1:
        """List the cuts, unless some column has too many to rank."""
        inner = np.flatnonzero(nodes["threshold"] != np.iinfo(np.uint64).max)
        columns = np.asarray(self.places)[inner] // CUT_BLOCK
        counts = np.bincount(columns, minlength=self.n_lanes())
        if counts.max() >= 1 << 15:
            return False
        order = np.lexsort((nodes["threshold"][inner], columns))
        self.sorted_thresholds = nodes["threshold"][inner[order]]
        self.column_starts = starts = np.append(0, np.cumsum(counts))
        node_ranks = np.zeros(len(nodes), dtype=np.int16)
        node_ranks[inner[order]] = np.arange(len(inner)) - starts[columns[order]]

        self.cuts = <Cut*>self.allocate(len(nodes) * sizeof(Cut))
        self.leaf_lengths = <double*>self.allocate(len(nodes) * sizeof(double))
        cdef Py_ssize_t i, n_cuts
        cdef const IsolationNode[::1] node_view = nodes
        cdef const int16_t[::1] rank_view = node_ranks
        for i in range(len(self.starts) - 1):
            n_cuts = 0
            self.list_cuts(&node_view[0], &rank_view[0], self.starts[i], 0, 0, &n_cuts)
        self.ranks = <int16_t**>self.allocate(n_workers * sizeof(int16_t*))
        for i in range(n_workers):
            self.ranks[i] = <int16_t*>self.allocate(CUT_BLOCK * self.n_lanes() * sizeof(int16_t))
        return True

    cdef int list_cuts(self, const IsolationNode* nodes, const int16_t* ranks, Py_ssize_t start,
                       Py_ssize_t at, int first_leaf, Py_ssize_t* n_cuts) noexcept:
        """List a subtree, parents first, and return its number of leaves."""
        cdef Py_ssize_t left = nodes[start + at].link
        if left == at:
            self.leaf_lengths[start + first_leaf] = self.lengths[start + at]
            return 1
        cdef Cut* cut = self.cuts + start + n_cuts[0]
        n_cuts[0] += 1
        cdef int n_left = self.list_cuts(nodes, ranks, start, left, first_leaf, n_cuts)
        cut[0] = Cut(self.places[start + at], ranks[start + at], first_leaf, n_left)
        return n_left + self.list_cuts(nodes, ranks, start, left + 1, first_leaf + n_left, n_cuts)

    cdef void begin(self, int worker) noexcept nogil:
        """Replace each key by the number of its column's thresholds that are below it."""
        cdef const uint64_t* thresholds
        cdef const uint64_t* keys
        cdef size_t[ABREAST] low
        cdef Py_ssize_t j, run, at, i, half, n
        for j in range(self.n_lanes()):
            thresholds = &self.sorted_thresholds[0] + self.column_starts[j]
            for run in range(CUT_BLOCK // ABREAST):
                at = j * CUT_BLOCK + run * ABREAST
                keys, n = &self.keys[worker, at], self.column_starts[j + 1] - self.column_starts[j]
                for i in range(ABREAST):
                    low[i] = 0
                while n > 0:
                    half = (n + 1) >> 1
                    for i in range(ABREAST):
                        low[i] += half & -<size_t>(thresholds[low[i] + half - 1] < keys[i])
                    n -= half
                for i in range(ABREAST):
                    self.ranks[worker][at + i] = low[i]

    cdef void add_tree(self, int worker, Py_ssize_t tree, Py_ssize_t n,
                       double* totals) noexcept nogil:
        cdef Py_ssize_t i, start = self.starts[tree]
        cdef const double* lengths = self.leaf_lengths + start
        cdef int16_t[CUT_BLOCK] leaves
        tiles.apply_cuts(self.cuts + start, (self.starts[tree + 1] - start) // 2,
                         self.ranks[worker], leaves)
        for i in range(CUT_BLOCK):
            totals[i] += lengths[leaves[i]]


def score(data, nodes, lengths, sizes, int depth, gaps_right, Team team, bint verbose):
    """Return 2 ** -(the mean of `lengths` over the leaves that each row reaches).

    `data` is (n, d), dense or CSR, and the result is (n,). As from `grow`, `nodes`, `lengths` and
    `gaps_right` are (n_nodes,) and `sizes` is (n_trees,). `gaps_right` may be None if the data has
    no NaN.
    """
    cdef int n_workers = team.workers(0.5 * len(data) * len(sizes) * (depth + 2))
    cdef Score job = None
    # Reading a value into a block takes as long as blocks save on three steps.
    n_steps, n_sides = depth * len(sizes), 1 if gaps_right is None else 2
    if len(data) * (n_steps - 3 * n_sides * data.shape[1]) <= PREPARING_STEPS * len(nodes):
        return score_by_walk(data, nodes, lengths, sizes, depth, gaps_right, n_workers, team,
                             verbose)
    n_workers = within_memory(n_workers, 10 * CUT_BLOCK * n_sides * data.shape[1])
    # A step of descent costs as much as a vector of cuts, and ranking a value as 10 steps.
    ranked_steps = len(nodes) / (tiles.panel_width + 8) + 10 * min(data.shape[1], len(nodes))
    if (len(data) >= LEAST_RANKED_ROWS and 1 < sizes.max() < 1 << 15
            and ranked_steps < 0.8 * depth * len(sizes)):
        job = ScoreByRanks(data, nodes, lengths, sizes, gaps_right, n_workers)
        if not (<ScoreByRanks>job).prepare(nodes, n_workers):
            job = None
    if job is None:
        job = ScoreByDescent(data, nodes, lengths, sizes, gaps_right, n_workers)
        (<ScoreByDescent>job).prepare(nodes, depth)
    job.label = "score" if verbose else None
    team.run(job, ceil_div(len(data), CUT_BLOCK), n_workers)
    return job.scores.base


def savings(data, nodes, lengths, sizes, int depth, gaps_right, Team team):
    """Return the (u,) columns that nodes use, and the (u, n) path length that each saves each row.

    The arguments are as for `score`. A row's savings add up to the roots' `lengths` less its
    leaves'.
    """
    cdef int n_workers = team.workers(2.0 * len(data) * len(sizes) * (depth + 2))
    n_workers = within_memory(n_workers, 24 * CUT_BLOCK * min(data.shape[1], len(nodes)))
    cdef Savings job = Savings(data, nodes, lengths, sizes, gaps_right, n_workers)
    job.prepare(nodes, depth)
    job.saved = np.zeros((n_workers, CUT_BLOCK * len(job.columns) + 16))
    job.out = out = np.empty((len(job.columns), len(data)))
    team.run(job, ceil_div(len(data), CUT_BLOCK), n_workers)
    return np.asarray(job.columns), out
