"""Starting factors for NMF."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.linalg.products import padded, product

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats
    from nnkit.decomposition._nmf_data import Dense, Sparse

_SPARE_VECTORS, _POWER_ITERATIONS = 10, 3


def start(
    data: Dense | Sparse, k: int, init: str, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return W and H: random, or from the SVD's positive parts (Boutsidis and Gallopoulos 2008)."""
    if init == "random":
        n, d = data.shape
        mean = data.total / (n * d)
        size = math.sqrt(mean / k)
        W, H = rng.standard_normal((n, k)), rng.standard_normal((k, d))
        return size * np.abs(W), size * np.abs(H)

    left, right = _leading_pairs(data, k, rng)
    sides = [(np.maximum(sign * left, 0), np.maximum(sign * right, 0)) for sign in (1, -1)]
    norms = np.array([[np.linalg.norm(part, axis=1) for part in side] for side in sides])
    positive = (norms[0].prod(axis=0) >= norms[1].prod(axis=0))[:, None]
    Wt, H = (np.where(positive, sides[0][i], sides[1][i]) for i in (0, 1))
    lengths = np.maximum(np.where(positive.T, norms[0], norms[1]), 1e-15)
    balance = np.sqrt(lengths[1] / lengths[0])[:, None]
    Wt, H = Wt * balance, H / balance
    # Zeros are filled in the factors' own units, which are the root of the data's.
    for factor in (Wt, H) if init != "nndsvd" else ():
        zeros = factor == 0
        share = 1 if init == "nndsvda" else rng.random(np.count_nonzero(zeros)) / 100
        factor[zeros] = share * factor.mean()
    return Wt.T, H


def _leading_pairs(data: Dense | Sparse, k: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return rows whose outer products are the SVD's first k terms, nearly (Halko and others)."""
    basis: Floats = rng.standard_normal((min(k + _SPARE_VECTORS, *data.shape), data.shape[1]))
    for _ in range(_POWER_ITERATIONS):
        left = _orthonormal(data.times(basis.T), data.team)
        basis = _orthonormal(data.after(left.T).T, data.team).T
    left = padded(data.times(basis.T), np.float64)
    turn = padded(np.linalg.eigh(product(left.T, left, data.team))[1][:, : -k - 1 : -1])
    return product(left, turn, data.team).T, product(basis.T, turn, data.team).T


def _orthonormal(columns: Floats, team: Team) -> Floats:
    """Return orthonormal columns with the same span, and zeros for those beyond its rank."""
    columns = padded(columns, np.float64)
    squares, axes = np.linalg.eigh(product(columns.T, columns, team))
    lengths = np.sqrt(np.where(squares > 1e-14 * squares[-1], squares, np.inf))
    return product(columns, padded(axes / lengths), team)
