"""NMF's iterations. Each solver yields its best W' and H, and its latest objective if measured."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.linalg.nmf import LEAST_ENTRY, Update, solve
from nnkit._core.linalg.products import product
from nnkit.decomposition._nmf_data import Dense, Sparse, multiplicative

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.types import Floats

    Data = Dense | Sparse
    Iterates = Iterator[tuple[Floats, Floats, float | None]]

# A product with the data serves at most so many sweeps, or until the change is this small.
_INNER_SWEEPS, _INNER_TOL = 4, 0.01
_MOST_SWEEPS = 5000
# Measuring the divergence costs as much as a step, so it is done only once in this many steps.
_MEASURED_EVERY = 10
# An objective below this many times its rounding error is recomputed from the residuals.
_LEAST_ROUNDINGS = 1e4


class Penalty(NamedTuple):
    """The weights of a factor's sum, and of half its sum of squares."""

    l1: float
    l2: float

    def of(self, factor: Floats) -> float:
        """Return the factor's term of the objective."""
        if not (self.l1 or self.l2):
            return 0
        squares = float(np.einsum("ij,ij", factor, factor, dtype=np.float64))
        return self.l1 * float(factor.sum(dtype=np.float64)) + self.l2 * squares / 2


class _Alternation:
    """Improves each factor for the squared error, given the other one as it was last left ahead."""

    def __init__(
        self, data: Data, k: int, on_W: Penalty, on_H: Penalty, n_sweeps: int, tol: float
    ) -> None:
        self._data, self._on_W, self._on_H = data, on_W, on_H
        self._rounding = _LEAST_ROUNDINGS * float(np.finfo(data.dtype).eps)
        self.W = Update(
            _dense(data), (k, data.shape[0]), data.dtype, *on_W, n_sweeps, tol, data.team
        )
        self.H = Update(None, (k, data.shape[1]), data.dtype, *on_H, n_sweeps, tol, data.team)

    def for_H(self, Wt: Floats) -> tuple[Floats, Floats]:
        data = self._data
        return self.W.gram, self.W.with_data if isinstance(data, Dense) else data.after(Wt)

    def for_W(self, H: Floats) -> tuple[Floats, Floats]:
        return self.H.gram, _for_W(self._data, H)

    def objective(self, rest: float, Wt: Floats, H: Floats) -> float:
        """Return half the squared error plus penalties, given all but the data's own term.

        That loses digits to cancellation in a close fit, which is then measured directly.
        """
        data = self._data
        if (objective := data.square / 2 + rest) > self._rounding * data.square:
            return objective
        return data.squared_error(Wt, H) / 2 + self._on_W.of(Wt) + self._on_H.of(H)


def _dense(data: Data) -> Floats | None:
    return data.X if isinstance(data, Dense) else None


def _for_W(data: Data, H: Floats) -> Floats:
    return H if isinstance(data, Dense) else data.times(H)


def hals(data: Data, Wt: Floats, H: Floats, on_W: Penalty, on_H: Penalty) -> Iterates:
    """Coordinate descent with inner sweeps, and extrapolation (Ang and Gillis 2019)."""
    least, turns = np.inf, _Alternation(data, len(H), on_W, on_H, _INNER_SWEEPS, _INNER_TOL)
    Wt, H = data.padded(Wt), data.padded(H)
    Wt_ahead, H_ahead, best, reach, ceiling = Wt, H, (Wt, H), 0.5, 1.0
    turns.W.look_at(Wt)
    while True:
        H, H_ahead, _ = turns.H.improve(*turns.for_H(Wt_ahead), H_ahead, H, reach)
        Wt, Wt_ahead, value = turns.W.improve(*turns.for_W(H_ahead), Wt_ahead, Wt, reach)
        objective = turns.objective(value + on_H.of(H_ahead), Wt, H_ahead)
        if objective < least:
            least, best = objective, (Wt, H_ahead)
            reach, ceiling = min(1.05 * reach, ceiling), min(1.01 * ceiling, 1)
        else:
            Wt_ahead, H_ahead, reach, ceiling = Wt, H, reach / 1.5, reach
            turns.W.look_at(Wt)
        yield *best, objective


def frobenius_mu(data: Data, Wt: Floats, H: Floats, on_W: Penalty, on_H: Penalty) -> Iterates:
    """Multiplicative updates for the squared error (Lee and Seung 2001)."""
    turns, Wt, H = _Alternation(data, len(H), on_W, on_H, 0, 0), data.padded(Wt), data.padded(H)
    turns.H.look_at(H)
    while True:
        Wt = turns.W.improve(*turns.for_W(H), Wt)[0]
        H, _, value = turns.H.improve(*turns.for_H(Wt), H)
        yield Wt, H, turns.objective(value + on_W.of(Wt), Wt, H)


def divergence_mu(
    data: Data, Wt: Floats, H: Floats, on_W: Penalty, on_H: Penalty, measures: bool
) -> Iterates:
    """Multiplicative updates for the Kullback-Leibler divergence."""
    Wt, steps = data.divergence_steps(np.maximum(Wt, LEAST_ENTRY), *on_W, True)
    H = np.maximum(H, LEAST_ENTRY)
    for step in itertools.count(1):
        numerators, totals = steps(H, 1)
        multiplicative(H, numerators, totals + on_H.l1 + (on_H.l2 * H if on_H.l2 else 0))
        measured = measures and step % _MEASURED_EVERY == 0
        yield Wt, H, divergence(data, Wt, H) + on_W.of(Wt) + on_H.of(H) if measured else None


def divergence(data: Data, Wt: Floats, H: Floats) -> float:
    """Return the generalised Kullback-Leibler divergence of W H from the data."""
    model = (Wt.sum(axis=1, dtype=np.float64) * H.sum(axis=1, dtype=np.float64)).sum()
    return max(data.log_ratios(Wt, H) + float(model) - data.total, 0)


def least_squares(data: Data, H: Floats, on_W: Penalty) -> Floats:
    """Return the best W' for a padded H. Each row's answer is independent of the others."""
    gram, tol = product(H, H.T, data.team), 1e-5 if H.itemsize == 4 else 1e-9
    return solve(_dense(data), gram, _for_W(data, H), *on_W, _MOST_SWEEPS, tol, data.team)


def least_divergence(data: Data, H: Floats, on_W: Penalty, n_steps: int) -> Floats:
    """Return W' after this many multiplicative steps, from equal shares of each row's total."""
    shares = np.maximum(data.sizes[0] / (float(H.sum()) or 1), LEAST_ENTRY)
    Wt, steps = data.divergence_steps(np.broadcast_to(shares, (len(H), len(shares))), *on_W, False)
    steps(H, n_steps)
    return np.where(Wt > 2 * LEAST_ENTRY, Wt, 0)
