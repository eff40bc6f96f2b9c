"""The orthonormal factor of a small matrix, by products alone.

This is the Newton-Schulz iteration, scaled so that small singular values grow faster.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, sqrt

from nnkit._core.linalg.moving cimport copy
from nnkit._core.runtime.matrix cimport address, part, transposed
from nnkit._core.runtime.team cimport Arena, tiles
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.linalg.products import padded_zeros

cnp.import_array()

cdef enum:
    # Enough for singular values that are 1e8 apart.
    MOST_STEPS = 48

# A guess at the least singular value, as a share of the greatest. A wrong one only costs steps.
cdef double GUESS = 0.03
# A step squares the error, and so one that starts from this little is the last.
cdef double LAST_ERROR = 1e-8


cdef class Polar(Arena):
    cdef Matrix given, scratch


cdef double row_sums(const Matrix* gram, double diagonal) noexcept nogil:
    """Return a bound on the eigenvalues' distances from `diagonal`, or NaN."""
    cdef Py_ssize_t i, j
    cdef double total, most = 0
    for i in range(gram.n):
        total = 0
        for j in range(gram.n):
            total += fabs((<double*>address(gram, i, 0))[j] - diagonal * (i == j))
        most = most if total <= most or most != most else total
    return most


def polar_factor(cnp.ndarray matrix):
    """Return the nearest matrix with orthonormal rows, to one that is square or wide.

    Return None if its rows are all but dependent, or their squares are out of range.
    """
    cdef Polar arena = Polar()
    arena.hold_matrix(&arena.given, matrix)
    cdef Py_ssize_t i, j, step, k = arena.given.n, d = arena.given.d
    scratch = padded_zeros((3 * k, d), np.float64)
    arena.hold_matrix(&arena.scratch, scratch)
    cdef Matrix rows = part(&arena.scratch, 0, k, 0, d), spare = part(&arena.scratch, k, k, 0, d)
    cdef Matrix gram = part(&arena.scratch, 2 * k, k, 0, k), columns
    cdef double least = GUESS, error = 1, stretch, scale
    cdef double* row
    copy(&arena.given, &rows)
    for step in range(MOST_STEPS):
        columns = transposed(&rows)
        tiles.multiply(&rows, &columns, &gram, False)
        scale = stretch = sqrt(3 / (1 + least + least * least))
        if step == 0:
            if not 1e-200 < (error := row_sums(&gram, 0)) < 1e200:
                return None
            scale, error = stretch / sqrt(error), 1
        elif least > 0.99 and (error := row_sums(&gram, 1)) < LAST_ERROR:
            scale = 1
        least *= stretch * (3 - (stretch * least) ** 2) / 2
        for i in range(k):
            row = <double*>address(&gram, i, 0)
            for j in range(k):
                row[j] *= -scale * scale * scale / 2
            row[i] += 1.5 * scale
        tiles.multiply(&gram, &rows, &spare, False)
        rows, spare = spare, rows
        if error < LAST_ERROR:
            return scratch[k:2 * k] if step % 2 == 0 else scratch[:k]
    return None
