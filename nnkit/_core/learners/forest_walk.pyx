"""Scoring rows by an isolation forest's nodes as they stand, which needs no preparation.

That suits a few rows, and rows with more columns than their paths will read.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport exp2
from libc.stdint cimport int64_t, uint8_t

from nnkit._core.learners.forest_node cimport (
    ABREAST, STEP_TREES, IsolationNode, ordered, within_memory,
)
from nnkit._core.runtime.matrix cimport address, assign, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div
from nnkit._core.runtime.tiles cimport Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows

cnp.import_array()

cdef enum:
    # Runs of ABREAST rows in a task.
    TASK_RUNS = 8


@cython.final
cdef class ScoreByWalk(Job):
    """A step takes a run of rows through a run of trees."""

    cdef Matrix data  # the rows; or, if they are sparse, zeros in which each worker spreads a run
    cdef CsrRows sparse
    cdef const IsolationNode* nodes
    cdef const double* lengths
    cdef const int64_t* starts  # of each tree's nodes
    cdef const uint8_t* gaps_right  # or NULL
    cdef double[::1] scores
    cdef Py_ssize_t n_trees, width
    cdef int depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_parts = ceil_div(self.n_trees, STEP_TREES)
        cdef Py_ssize_t i, first = (task * TASK_RUNS + step // n_parts) * ABREAST
        cdef Py_ssize_t n = min(ABREAST, self.scores.shape[0] - first)
        cdef Py_ssize_t tree = step % n_parts * STEP_TREES
        cdef Py_ssize_t stop = min(tree + STEP_TREES, self.n_trees)
        cdef double* totals = &self.scores[first]
        cdef Matrix rows
        if self.sparse is None:
            rows = part(&self.data, first, n, 0, self.width)
        else:
            rows = part(&self.data, 0, n, worker * self.width, self.width)
            self.spread(&rows, first, 1)
        if self.gaps_right != NULL:
            self.walk(rows, tree, stop, totals, rows.single, True)
        elif rows.single:
            self.walk(rows, tree, stop, totals, True, False)
        else:
            self.walk(rows, tree, stop, totals, False, False)
        if self.sparse is not None:
            self.spread(&rows, first, 0)
        if stop < self.n_trees:
            return True
        for i in range(n):
            totals[i] = exp2(-totals[i] / self.n_trees)
        return step + 1 < TASK_RUNS * n_parts and first + n < self.scores.shape[0]

    cdef void spread(self, const Matrix* rows, Py_ssize_t first, bint writes) noexcept nogil:
        """Write some sparse rows' values, or else put the zeros back."""
        cdef const Csr* csr = &self.sparse.csr
        cdef Py_ssize_t i, s
        for i in range(rows.n):
            for s in range(csr.offsets[first + i], csr.offsets[first + i + 1]):
                assign(rows, i, csr.columns[s], csr.values[s] if writes else 0)

    cdef inline void walk(self, Matrix rows, Py_ssize_t first, Py_ssize_t stop, double* totals,
                          bint single, bint has_gaps) noexcept nogil:
        cdef (const void*)[ABREAST] values
        cdef size_t[ABREAST] at
        cdef const IsolationNode* nodes
        cdef Py_ssize_t i, tree, place, start
        cdef size_t goes_right, differs
        cdef double x
        for i in range(ABREAST):
            values[i] = address(&rows, min(i, rows.n - 1), 0)
        for tree in range(first, stop):
            start = self.starts[tree]
            nodes = self.nodes + start
            for i in range(ABREAST):
                at[i] = 0
            for _ in range(self.depth):
                for i in range(ABREAST):
                    place = nodes[at[i]].column * rows.column_step
                    x = (<float*>values[i])[place] if single else (<double*>values[i])[place]
                    goes_right = nodes[at[i]].threshold < ordered(x)
                    if has_gaps:
                        differs = goes_right ^ self.gaps_right[start + at[i]]
                        goes_right ^= differs & <size_t>(x != x)
                    at[i] = nodes[at[i]].link + goes_right
            for i in range(rows.n):
                totals[i] += self.lengths[start + at[i]]


def score_by_walk(data, nodes, lengths, sizes, int depth, gaps_right, int n_workers, Team team,
                  bint verbose):
    """Do as `forest_score.score` does, with the same bits."""
    cdef ScoreByWalk job = ScoreByWalk()
    job.n_trees, job.width, job.depth = len(sizes), data.shape[1], depth
    if isinstance(data, np.ndarray):
        job.hold_matrix(&job.data, data)
    else:
        job.sparse, n_workers = CsrRows(data), within_memory(n_workers, 8 * ABREAST * job.width)
        job.hold_matrix(&job.data, np.zeros((n_workers * job.width, min(len(data), ABREAST))).T)
    job.hold_array(&job.nodes, nodes)
    job.hold_array(&job.lengths, lengths)
    job.hold_array(&job.starts, np.cumsum(sizes) - sizes)
    job.hold_array(&job.gaps_right, gaps_right)
    job.scores = scores = np.zeros(len(data))
    job.label = "score" if verbose else None
    team.run(job, ceil_div(len(data), TASK_RUNS * ABREAST), n_workers)
    return scores
