"""NMF's iterations. Each solver yields its best W and H, and its latest objective if measured."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.linalg.nmf import LEAST_ENTRY, descend
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit.decomposition._nmf_data import multiplicative, sum_of_squares

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats
    from nnkit.decomposition._nmf_data import Dense, Sparse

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
        return self.l1 * float(factor.sum(dtype=np.float64)) + self.l2 * sum_of_squares(factor) / 2


class _Quadratic:
    """The squared error, as a function of each column x of one factor: x'Gx / 2 - b'x."""

    def __init__(self, other: Floats, targets: Floats, penalty: Penalty, team: Team) -> None:
        self.gram, self.targets, self.team = _gram(other, team), targets, team
        if penalty.l2:
            self.gram[np.diag_indices(len(other))] += penalty.l2
        self.l1 = penalty.l1

    def descend(self, start: Floats, n_sweeps: int, tol: float) -> Floats:
        factor, targets = padded(start), padded(self.targets - self.l1) if self.l1 else self.targets
        descend(self.gram, targets, factor, n_sweeps, tol, self.team)
        return factor

    def multiply(self, factor: Floats) -> None:
        multiplicative(factor, self.targets, product(self.gram, factor, self.team) + self.l1)

    def value(self, factor: Floats) -> float:
        halves = product(self.gram / 2, factor, self.team)
        halves -= self.targets - self.l1 if self.l1 else self.targets
        return float(np.einsum("ij,ij->j", halves, factor).sum(dtype=np.float64))


def _gram(rows: Floats, team: Team) -> Floats:
    return product(rows, padded(rows.T), team)


def _for_H(data: Data, Wt: Floats, penalty: Penalty) -> _Quadratic:
    return _Quadratic(Wt, data.after(Wt), penalty, data.team)


def _for_W(data: Data, H: Floats, penalty: Penalty) -> _Quadratic:
    return _Quadratic(H, padded(data.times(H.T).T), penalty, data.team)


def _objective(data: Data, value: float, Wt: Floats, H: Floats, penalty: float) -> float:
    """Return half the squared error plus one factor's `penalty`, given its `_Quadratic.value`.

    The quick formula loses digits to cancellation in a close fit, which is then measured directly.
    """
    objective = data.square / 2 + value
    if objective > _LEAST_ROUNDINGS * np.finfo(data.dtype).eps * data.square:
        return objective
    return data.squared_error(Wt.T, H) / 2 + penalty


def hals(data: Data, W: Floats, H: Floats, on_W: Penalty, on_H: Penalty) -> Iterates:
    """Coordinate descent with inner sweeps, and extrapolation (Ang and Gillis 2019)."""
    least = np.inf
    Wt, H = padded(W.T, data.dtype), padded(H, data.dtype)
    Wt_ahead, H_ahead, best, reach, ceiling = Wt, H, (Wt.T, H), 0.5, 1.0
    while True:
        new_H = _for_H(data, Wt_ahead, on_H).descend(H_ahead, _INNER_SWEEPS, _INNER_TOL)
        H_ahead = np.maximum(new_H + reach * (new_H - H), 0)
        problem = _for_W(data, H_ahead, on_W)
        new_Wt = problem.descend(Wt_ahead, _INNER_SWEEPS, _INNER_TOL)
        objective = _objective(
            data, problem.value(new_Wt), new_Wt, H_ahead, on_W.of(new_Wt)
        ) + on_H.of(H_ahead)
        if objective < least:
            least, best = objective, (new_Wt.T, H_ahead)
            Wt_ahead = np.maximum(new_Wt + reach * (new_Wt - Wt), 0)
            reach, ceiling = min(1.05 * reach, ceiling), min(1.01 * ceiling, 1)
        else:
            Wt_ahead, H_ahead, reach, ceiling = new_Wt, new_H, reach / 1.5, reach
        Wt, H = new_Wt, new_H
        yield *best, objective


def frobenius_mu(data: Data, W: Floats, H: Floats, on_W: Penalty, on_H: Penalty) -> Iterates:
    """Multiplicative updates for the squared error (Lee and Seung 2001)."""
    Wt, H = padded(W.T, data.dtype), padded(H, data.dtype)
    while True:
        _for_W(data, H, on_W).multiply(Wt)
        problem = _for_H(data, Wt, on_H)
        problem.multiply(H)
        yield Wt.T, H, _objective(data, problem.value(H), Wt, H, on_H.of(H)) + on_W.of(Wt)


def divergence_mu(data: Data, W: Floats, H: Floats, on_W: Penalty, on_H: Penalty) -> Iterates:
    """Multiplicative updates for the Kullback-Leibler divergence."""
    W, H = padded(np.maximum(W, LEAST_ENTRY), data.dtype), np.maximum(H, LEAST_ENTRY)
    for step in itertools.count(1):
        numerators = data.divergence_step(W, H, *on_W, True)
        multiplicative(H, numerators, _totals(W)[:, None] + on_H.l1 + on_H.l2 * H)
        measured = step % _MEASURED_EVERY == 0
        yield W, H, divergence(data, W, H) + on_W.of(W) + on_H.of(H) if measured else None


def _totals(W: Floats) -> Floats:
    return np.asarray(np.einsum("ij->j", W, dtype=np.float64))


def divergence(data: Data, W: Floats, H: Floats) -> float:
    """Return the generalised Kullback-Leibler divergence of W H from the data."""
    excess = _totals(W) @ H.sum(axis=1, dtype=np.float64) - data.total
    return max(data.log_ratios(padded(W, data.dtype), H) + float(excess), 0)


def least_squares(data: Data, H: Floats, on_W: Penalty) -> Floats:
    """Return the best W for a fixed H. Each row's answer is independent of the others."""
    problem = _for_W(data, padded(H, data.dtype), on_W)
    start = padded_zeros(problem.targets.shape, data.dtype)
    return problem.descend(start, _MOST_SWEEPS, 1e-5 if data.dtype.itemsize == 4 else 1e-9).T


def least_divergence(data: Data, H: Floats, on_W: Penalty, n_steps: int) -> Floats:
    """Return W after this many multiplicative steps, from equal shares of each row's total."""
    totals = np.reshape(data.matrix.sum(axis=1), (-1, 1)) / (float(H.sum()) or 1)
    W = padded(np.maximum(np.repeat(totals, len(H), axis=1), LEAST_ENTRY), data.dtype)
    for _ in range(n_steps):
        data.divergence_step(W, H, *on_W, False)
    return np.where(W > 2 * LEAST_ENTRY, W, 0)
