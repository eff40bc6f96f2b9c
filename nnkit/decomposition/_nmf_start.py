"""Starting factors for NMF."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import padded_zeros, product
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.symmetric import eigenpairs

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats
    from nnkit.decomposition._nmf_data import Dense, Sparse

_SPARE_VECTORS, _POWER_ITERATIONS = 10, 3
# A squared singular value below this share of the first is beyond the rank.
_ROUNDING = 1e-14


def start(
    data: Dense | Sparse, k: int, init: str, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return W' and H: random, or the SVD's positive parts (Boutsidis and Gallopoulos 2008)."""
    if init == "random":
        n, d = data.shape
        mean = data.total / (n * d)
        size = math.sqrt(mean / k)
        W, H = rng.standard_normal((n, k)), rng.standard_normal((k, d))
        return size * np.abs(W.T), size * np.abs(H)

    with serial_blas(min(k + _SPARE_VECTORS, *data.shape)):
        pairs = _leading_pairs(data, k, rng)
    norms = np.array([[_lengths(np.maximum(x, 0)), _lengths(np.minimum(x, 0))] for x in pairs])
    positive = norms[:, 0].prod(axis=0) >= norms[:, 1].prod(axis=0)
    lengths = np.maximum(np.where(positive, norms[:, 0], norms[:, 1]), 1e-15)
    balance = np.where(positive, 1, -1) * np.sqrt(lengths[1] / lengths[0])
    for factor, scales in zip(pairs, (balance, 1 / balance), strict=True):
        factor *= scales[:, None]
        np.maximum(factor, 0, out=factor)
        if init != "nndsvd":  # zeros are filled in the factors' own units, the root of the data's
            shares = 1 if init == "nndsvda" else rng.random(factor.shape) / 100
            factor += (factor == 0) * (shares * factor.mean())
    return pairs


def _lengths(rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _leading_pairs(data: Dense | Sparse, k: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return rows whose outer products are the SVD's first k terms, nearly (Halko and others)."""
    (n, d), team = data.shape, data.team
    size = min(k + _SPARE_VECTORS, n, d)
    basis = _widened(np.eye(d) if size == d else rng.standard_normal((size, d)), team)
    for _ in range(_POWER_ITERATIONS if size < d else 0):
        basis = _orthonormal(data.after(_orthonormal(data.times(basis), team)), team)
    left = _widened(data.times(basis), team)
    squares, turn = eigenpairs(product(left, left.T, team, lower=True), k, team)
    turn = turn * (squares > _ROUNDING * squares[0])[:, None]
    return product(turn, left, team), product(turn, basis, team)


def _widened(rows: Floats, team: Team) -> Floats:
    return copied(rows, padded_zeros(rows.shape, np.float64), team)


def _orthonormal(rows: Floats, team: Team) -> Floats:
    """Return orthonormal rows with the same span, and zeros for those beyond its rank."""
    rows = _widened(rows, team)
    squares, axes = eigenpairs(product(rows, rows.T, team, lower=True), len(rows), team)
    lengths = np.sqrt(np.where(squares > _ROUNDING * squares[0], squares, np.inf))
    return product(axes / lengths[:, None], rows, team)
