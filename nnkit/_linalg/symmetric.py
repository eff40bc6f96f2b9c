"""The eigenpairs of a dense symmetric matrix, to the same bits on any number of threads."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.tridiagonal import tridiagonalise
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

# LAPACK alone is the faster up to this size.
_SMALL = 160
# It pays to find the wanted vectors one by one if they are under one in this many.
_FEW = 10
# Reflections that are undone at once.
_PANEL = 96


def eigenpairs(matrix: Floats, k: int, team: Team) -> tuple[Floats, Floats]:
    """Return up to k greatest eigenvalues, and their vectors as rows, from the lower triangle.

    No entry may be far larger than all of the diagonal.
    """
    size = len(matrix)
    with serial_blas(size):
        if size <= _SMALL:
            values, vectors = np.linalg.eigh(matrix)
            return values[: -k - 1 : -1], vectors.T[: -k - 1 : -1]
        exponent = max(math.frexp(np.abs(matrix.diagonal()).max())[1], -1000)
        reflectors = padded_zeros(matrix.shape, np.float64)
        np.multiply(matrix, 2.0**-exponent, out=reflectors)
        values, rows = _of_tridiagonal(*tridiagonalise(reflectors, team), k)
        rows = copied(rows, padded_zeros(rows.shape, np.float64), team)
        for first in range(1, size, _PANEL):
            _reflect(rows, reflectors[first : first + _PANEL], first, team)
    return np.ldexp(values, exponent), rows


def _of_tridiagonal(diagonal: Floats, beside: Floats, k: int) -> tuple[Floats, Floats]:
    size, values = len(diagonal), np.empty(0)
    if _FEW * k < size:
        wanted = (size - k, size - 1)
        values, vectors = linalg.eigh_tridiagonal(diagonal, beside, select="i", select_range=wanted)
    if len(values) != k:  # LAPACK can come back short among equal values
        values, vectors = linalg.eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")
    return values[: -k - 1 : -1], vectors.T[: -k - 1 : -1]


def _reflect(rows: Floats, panel: Floats, first: int, team: Team) -> None:
    """Multiply by I - v v' for each row v of a panel, in turn. Row i has `first + i` entries."""
    size = first + len(panel) - 1
    panel, rows = padded(np.tril(panel[:, :size], first - 1)), rows[:, :size]
    mixing = linalg.lapack.dtrtri(np.triu(product(panel, panel.T, team)), unitdiag=True)[0]
    np.fill_diagonal(mixing, 1)
    amounts = product(product(rows, panel.T, team), padded(-mixing), team)
    product(amounts, panel, team, out=rows, add=True)
