"""Householder's reduction of a symmetric matrix, in panels.

It works from the last row up, so that what is left is always the top of the lower triangle.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport copysign, sqrt
from libc.string cimport memcpy, memset

from nnkit._core.linalg.vectors cimport dot
from nnkit._core.runtime.matrix cimport address, part, transposed
from nnkit._core.runtime.team cimport Job, Team, clamp, tiles
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.linalg.products import padded_zeros, product

cnp.import_array()

cdef enum:
    # Reflections that are applied to the matrix together.
    PANEL = 16
    # Each task of a product has its own sums, and so takes at least this many rows, on average.
    TASK_ROWS = 64
    MOST_TASKS = 128

# A row of less than this squared length has no digits to reflect. Entries are near 1, at most.
cdef double LEAST_SQUARE = 1e-290


@cython.final
cdef class Reduction(Job):
    """The matrix is `lower` less v w' + w v', for the `n_pairs` of v and w that are pending.

    A task multiplies some rows of `lower` by the newest v. The last task deals with the pairs.
    """

    cdef Matrix lower, pairs, parts
    cdef Py_ssize_t size, n_pairs, n_tasks
    cdef double* v

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef double[2 * PANEL] along
        cdef Matrix out = Matrix(&along[0], 1, 2 * self.n_pairs, 2 * PANEL, 1, False)
        cdef Matrix v = Matrix(self.v, 1, self.size, self.size, 1, False)
        cdef Matrix pairs = part(&self.pairs, 0, out.d, 0, self.size)
        cdef double* sums = <double*>address(&self.parts, task, 0)
        memset(sums, 0, self.size * sizeof(double))
        if task < self.n_tasks:
            tiles.multiply_symmetric(&self.lower, self.edge(task), self.edge(task + 1), self.v,
                                     sums)
        else:
            pairs = transposed(&pairs)
            tiles.multiply(&v, &pairs, &out, False)
            self.subtract_pairs(along, 1, sums, self.size)
        return False

    cdef inline Py_ssize_t edge(self, Py_ssize_t task) noexcept nogil:
        """Return the first row of a task. Tasks have equal areas."""
        if task == self.n_tasks:
            return self.size
        return <Py_ssize_t>(self.size * sqrt(<double>task / self.n_tasks)) // 4 * 4

    cdef void subtract_pairs(self, const double* along, Py_ssize_t step, double* out,
                             Py_ssize_t n) noexcept nogil:
        """Subtract each v times the amount of its w, and each w times that of its v."""
        cdef double[2 * PANEL] amounts
        cdef Py_ssize_t p
        cdef Matrix weights = Matrix(&amounts[0], 1, 2 * self.n_pairs, 2 * PANEL, 1, False)
        cdef Matrix pairs = part(&self.pairs, 0, weights.d, 0, n)
        cdef Matrix to = Matrix(out, 1, n, n, 1, False)
        for p in range(weights.d):
            amounts[p] = -along[(p ^ 1) * step]
        if weights.d:
            tiles.multiply(&weights, &pairs, &to, True)

    cdef double reflect(self, Py_ssize_t i, Team team) except? -1:
        """Turn row i's first i entries into a reflector, and return the one that it leaves."""
        cdef double* v = <double*>address(&self.lower, i, 0)
        cdef double* pair = <double*>address(&self.pairs, 2 * self.n_pairs, 0)
        cdef double* w = pair + self.pairs.row_step
        cdef double square = dot(v, v, i), left = -copysign(sqrt(square), v[i - 1]), scale
        cdef double one = 1
        cdef Py_ssize_t j
        scale = 1 / sqrt(square - left * v[i - 1]) if square > LEAST_SQUARE else 0
        v[i - 1] -= left
        for j in range(i):
            v[j] *= scale
        self.v, self.size, self.n_tasks = v, i, clamp(i // TASK_ROWS, 1, MOST_TASKS)
        team.run(self, self.n_tasks + 1, team.workers(2 * i * i))
        cdef Matrix ones = Matrix(&one, 1, self.n_tasks + 1, 0, 0, False)
        cdef Matrix parts = part(&self.parts, 0, ones.d, 0, i), to = Matrix(w, 1, i, i, 1, False)
        tiles.multiply(&ones, &parts, &to, False)
        scale = dot(v, w, i) / 2
        for j in range(i):
            w[j] -= scale * v[j]
        memcpy(pair, v, i * sizeof(double))
        self.n_pairs += 1
        return left


def tridiagonalise(cnp.ndarray matrix, Team team):
    """Return the diagonal and the subdiagonal of Q'AQ, given the padded lower triangle of A.

    Q is the product of I - v v' for each row v that is left below the diagonal, last row first.
    """
    cdef Reduction job = Reduction()
    cdef Py_ssize_t i, n = len(matrix)
    cdef double[::1] diagonal = np.empty(n), beside = np.empty(n - 1)
    cdef double* row
    job.hold_matrix(&job.lower, matrix)
    job.hold_matrix(&job.pairs, pairs := padded_zeros((2 * PANEL, n), np.float64))
    job.hold_matrix(&job.parts, padded_zeros((n // TASK_ROWS + 2, n), np.float64))
    partners = np.arange(2 * PANEL) ^ 1
    for i in range(n - 1, -1, -1):
        row = <double*>address(&job.lower, i, 0)
        job.subtract_pairs(<double*>address(&job.pairs, 0, i), job.pairs.row_step, row, i + 1)
        diagonal[i] = row[i]
        if i > 0:
            beside[i - 1] = job.reflect(i, team)
        if job.n_pairs == PANEL and i > 0:
            product(-pairs[partners, :i].T, pairs[:, :i], team, out=matrix[:i, :i], add=True,
                    lower=True)
            job.n_pairs = 0
    return np.asarray(diagonal), np.asarray(beside)
