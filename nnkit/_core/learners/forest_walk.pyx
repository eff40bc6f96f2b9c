"""Scoring rows by an isolation forest's nodes as they stand, which needs no preparation.

That suits a few rows, and rows with more columns than their paths will read.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport exp2
from libc.stdint cimport INT64_MIN, int64_t, uint8_t

from nnkit._core.learners.forest_node cimport (
    ABREAST, STEP_TREES, IsolationNode, ordered, within_memory,
)
from nnkit._core.runtime.matrix cimport address, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div
from nnkit._core.runtime.tiles cimport Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows

cnp.import_array()

cdef enum:
    # Runs of ABREAST rows in a task.
    TASK_RUNS = 8


cdef inline int64_t key_of(double x) noexcept nogil:
    """Return an integer of the same order, which is 0 for 0, and the least for a gap."""
    return <int64_t>ordered(x) ^ INT64_MIN if x == x else INT64_MIN


@cython.final
cdef class ScoreByWalk(Job):
    """A step takes a run of rows through a run of trees."""

    cdef Matrix data
    cdef CsrRows sparse  # the data instead, or None
    cdef int64_t[:, ::1] keys  # of each worker's run of sparse rows, by column
    cdef const IsolationNode* nodes
    cdef const double* lengths
    cdef const int64_t* starts  # of each tree's nodes
    cdef const uint8_t* gaps_right  # or NULL
    cdef double[::1] scores
    cdef Py_ssize_t n_trees
    cdef int depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_parts = ceil_div(self.n_trees, STEP_TREES)
        cdef Py_ssize_t i, first = (task * TASK_RUNS + step // n_parts) * ABREAST
        cdef Py_ssize_t n = min(ABREAST, self.scores.shape[0] - first)
        cdef Py_ssize_t tree = step % n_parts * STEP_TREES
        cdef Py_ssize_t stop = min(tree + STEP_TREES, self.n_trees)
        cdef double* totals = &self.scores[first]
        cdef int64_t* keys
        cdef Matrix rows
        if self.sparse is not None:
            keys = &self.keys[worker, 0]
            rows = Matrix(keys, n, self.sparse.csr.d, 1, ABREAST, False)
            self.spread(keys, first, n, True)
            if self.gaps_right == NULL:
                self.walk(rows, tree, stop, totals, True, False)
            else:
                self.walk(rows, tree, stop, totals, True, True)
            self.spread(keys, first, n, False)
        else:
            rows = part(&self.data, first, n, 0, self.data.d)
            self.walk(rows, tree, stop, totals, False, self.gaps_right != NULL)
        if stop < self.n_trees:
            return True
        for i in range(n):
            totals[i] = exp2(-totals[i] / self.n_trees)
        return step + 1 < TASK_RUNS * n_parts and first + n < self.scores.shape[0]

    cdef void spread(self, int64_t* keys, Py_ssize_t first, Py_ssize_t n,
                     bint writes) noexcept nogil:
        """Write some sparse rows' keys, or else put the zeros back."""
        cdef const Csr* csr = &self.sparse.csr
        cdef Py_ssize_t i, s
        for i in range(n):
            for s in range(csr.offsets[first + i], csr.offsets[first + i + 1]):
                keys[<int64_t>csr.columns[s] * ABREAST + i] = key_of(csr.values[s]) if writes else 0

    cdef inline void walk(self, Matrix rows, Py_ssize_t first, Py_ssize_t stop, double* totals,
                          bint are_keys, bint has_gaps) noexcept nogil:
        cdef (const void*)[ABREAST] values
        cdef size_t[ABREAST] at
        cdef const IsolationNode* nodes
        cdef Py_ssize_t i, tree, place, start
        cdef size_t goes_right, differs
        cdef int64_t key
        for i in range(ABREAST):
            values[i] = address(&rows, min(i, rows.n - 1), 0)
        for tree in range(first, stop):
            start = self.starts[tree]
            nodes = self.nodes + start
            for i in range(ABREAST):
                at[i] = 0
            for _ in range(self.depth):
                for i in range(ABREAST):
                    place = nodes[at[i]].column
                    if are_keys:
                        key = (<int64_t*>rows.data)[place * ABREAST + i]
                    elif rows.single:
                        key = key_of((<float*>values[i])[place * rows.column_step])
                    else:
                        key = key_of((<double*>values[i])[place * rows.column_step])
                    goes_right = (<int64_t>nodes[at[i]].threshold ^ INT64_MIN) < key
                    if has_gaps:
                        differs = goes_right ^ self.gaps_right[start + at[i]]
                        goes_right ^= differs & <size_t>(key == INT64_MIN)
                    at[i] = nodes[at[i]].link + goes_right
            for i in range(rows.n):
                totals[i] += self.lengths[start + at[i]]


def score_by_walk(data, nodes, lengths, sizes, int depth, gaps_right, int n_workers, Team team,
                  bint verbose):
    """Do as `forest_score.score` does, with the same bits."""
    cdef ScoreByWalk job = ScoreByWalk()
    job.n_trees, job.depth = len(sizes), depth
    if isinstance(data, np.ndarray):
        job.hold_matrix(&job.data, data)
    else:
        n_workers = within_memory(n_workers, 8 * ABREAST * data.shape[1])
        job.sparse = CsrRows(data, measured=False)
        job.keys = np.zeros((n_workers, ABREAST * data.shape[1]), np.int64)
    job.hold_array(&job.nodes, nodes)
    job.hold_array(&job.lengths, lengths)
    job.hold_array(&job.starts, np.cumsum(sizes) - sizes)
    job.hold_array(&job.gaps_right, gaps_right)
    job.scores = scores = np.zeros(len(data))
    job.label = "score" if verbose else None
    team.run(job, ceil_div(len(data), TASK_RUNS * ABREAST), n_workers)
    return scores
