"""Making rows orthonormal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from nnkit._core.linalg.polar import polar_factor
from nnkit._core.linalg.products import padded, product
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

# The polar iteration cannot be interrupted, and so takes no more entries than this.
_MOST_ENTRIES = 1 << 16


def nearest_orthonormal(matrix: Floats) -> Floats:
    """Return the nearest matrix with orthonormal rows, for one that is square or wide."""
    if matrix.size <= _MOST_ENTRIES and (found := polar_factor(matrix)) is not None:
        return found
    with serial_blas(max(matrix.shape)):
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return np.asarray(left @ right)


def straightened(rows: Floats, team: Team) -> tuple[Floats, Floats]:
    """Clear padded rows, which are far from dependent, each of the earlier ones.

    Return their lengths then, and their directions. Unlike reflections, this keeps each column's
    digits, however small the column is.
    """
    with serial_blas(len(rows)):
        factor = np.linalg.cholesky(product(rows, rows.T, team, lower=True))
        return factor.diagonal(), product(linalg.lapack.dtrtri(factor, lower=True)[0], rows, team)


def without(known: Floats, rows: Floats, team: Team) -> Floats:
    """Project out padded orthonormal rows, twice, which leaves the square of the rounding."""
    rows = padded(rows)
    for _ in range(2):
        product(-product(rows, known.T, team), known, team, out=rows, add=True)
    return rows
