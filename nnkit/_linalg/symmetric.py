"""The eigenpairs of a dense symmetric matrix, to the same bits on any number of threads."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.secular import secular_eigenpairs
from nnkit._core.linalg.tridiagonal import tridiagonalise
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

# LAPACK alone is the faster up to this size, and up to this one for a tridiagonal matrix.
_SMALL, _SMALL_TRIDIAGONAL = 160, 48
# It pays to find the wanted vectors one by one if they are under one in this many.
_FEW = 24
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
        values, rows = _of_tridiagonal(*tridiagonalise(reflectors, team), k, team)
        for first in range(1, size, _PANEL):
            _reflect(rows, reflectors[first : first + _PANEL], first, team)
    return np.ldexp(values, exponent), rows


def _of_tridiagonal(diagonal: Floats, beside: Floats, k: int, team: Team) -> tuple[Floats, Floats]:
    size = len(diagonal)
    if _FEW * k < size:
        wanted = (size - k, size - 1)
        values, vectors = linalg.eigh_tridiagonal(diagonal, beside, select="i", select_range=wanted)
        if len(values) == k:  # LAPACK can come back short among equal values
            return values[::-1], padded(vectors.T[::-1])
    return _by_halves(diagonal, beside, k, team)


def _by_halves(diagonal: Floats, beside: Floats, k: int, team: Team) -> tuple[Floats, Floats]:
    """Solve the halves without the rank-one term that joins them, and add that (Cuppen 1981)."""
    if (size := len(diagonal)) <= _SMALL_TRIDIAGONAL:
        values, vectors = linalg.eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")
        return values, padded(vectors.T)
    half = (size + 8) // 16 * 8  # whole cache lines
    link, diagonal = float(beside[half - 1]), diagonal.copy()
    diagonal[half - 1 : half + 1] -= abs(link)
    top_values, top = _by_halves(diagonal[:half], beside[: half - 1], size, team)
    bottom_values, bottom = _by_halves(diagonal[half:], beside[half:], size, team)
    z = np.append(top[:, -1], math.copysign(1, link) * bottom[:, 0]) * math.sqrt(abs(link))
    values, mixing = secular_eigenpairs(np.append(top_values, bottom_values), z, k, team)
    rows = padded_zeros(mixing.shape, np.float64)
    product(mixing[:, :half], top, team, out=rows[:, :half])
    product(mixing[:, half:], bottom, team, out=rows[:, half:])
    return values, rows


def _reflect(rows: Floats, panel: Floats, first: int, team: Team) -> None:
    """Multiply by I - v v' for each row v of a panel, in turn. Row i has `first + i` entries."""
    size = first + len(panel) - 1
    panel, rows = padded(np.tril(panel[:, :size], first - 1)), rows[:, :size]
    mixing = linalg.lapack.dtrtri(np.triu(product(panel, panel.T, team)), unitdiag=True)[0]
    np.fill_diagonal(mixing, 1)
    amounts = product(product(rows, panel.T, team), padded(-mixing), team)
    product(amounts, panel, team, out=rows, add=True)
