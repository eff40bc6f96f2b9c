"""What k-means needs of its rows, wherever they are, and the starts that need no more than that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nnkit._metric import METRIC_NAMES, Metric
from nnkit._validation import check_choice

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.cluster._points import Points

# What each similarity's centres minimise.
_OBJECTIVES = {"euclidean": "sqeuclidean", "cosine": "cosine", "manhattan": "manhattan"}


def check_objective(metric: str, n_features: int) -> Metric:
    """Validate a k-means metric, and return the distance whose sum it minimises."""
    known = [name for name, main in METRIC_NAMES.items() if main in _OBJECTIVES]
    return Metric(_OBJECTIVES[METRIC_NAMES[check_choice(metric, "metric", known)]], 2, n_features)


class Run(Protocol):
    """The labels of one run of Lloyd's iterations."""

    def assign(self, centres: Doubles) -> None:
        """Label each row with its nearest centre, and of equals the first."""

    def update(self) -> int:
        """Follow the labels, and return how many have changed, or some more unless that is 0."""

    def centres(self) -> tuple[Doubles, Doubles]:
        """Return the clusters' middles and weights."""

    def farthest(self, centres: Doubles, most: int) -> Floats:
        """Return the distinct rows that are farthest from the centres that their labels name.

        A cluster of equal rows has none to give, even if rounding keeps its centre off them.
        """

    def finish(self) -> tuple[Any, float]:
        """Return the labels, and the objective."""


class Data(ABC):
    """Rows to cluster."""

    values: Any
    metric: Metric
    team: Team
    n_rows: int

    @property
    @abstractmethod
    def variance(self) -> float:
        """The mean of the columns' variances, against which a centre's movement is judged."""

    @abstractmethod
    def run(self, algorithm: str, k: int, counts_moves: bool) -> Run:
        """Begin a run. It must count the labels that change exactly only if it `counts_moves`."""

    @abstractmethod
    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        """Return k centres to begin from: random rows, or ones that are `spread` out."""

    def embed(self, centres: Floats) -> Floats:
        """Return centres in the form that is compared with the points."""
        return self.metric.points(centres, "centres", self.team)

    def as_centres(self, rows: Floats) -> Doubles:
        """Return rows as float64 in the data's columns: for cosine, as unit vectors."""
        d = self.values.shape[1]
        return np.ascontiguousarray(
            self.embed(np.ascontiguousarray(rows[:, :d]))[:, :d], np.float64
        )


class LocalData(Data):
    """Rows that this process can read. Weights are scaled by a power of two to be at most 1."""

    weights: Doubles | None

    @cached_property
    def is_evenly_weighted(self) -> bool:
        """Whether rows are drawn as they would be without weights."""
        return self.weights is None or bool(np.ptp(self.weights) == 0)

    @abstractmethod
    def take(self, rows: Ids) -> Floats:
        """Return a few rows, dense."""

    @abstractmethod
    def parts(self) -> Iterable[tuple[slice, Points]]:
        """Yield the rows in pieces that are in memory."""

    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        return self.take(self.plus_plus(k, None, rng) if spread else self._random_rows(k, rng))

    def plus_plus(self, k: int, n_trials: int | None, rng: np.random.Generator) -> Ids:
        """Return the k distinct rows that greedy k-means++ picks."""
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        first = int(rng.choice(self.n_rows, p=weights / weights.sum()))
        shares = rng.random((k - 1, n_trials or 2 + int(math.log(k))))
        return _completed(np.array(self._spread(weights, first, shares), np.int64), k)

    def _spread(self, weights: Doubles, first: int, shares: Doubles) -> list[int]:
        """Do as `_core._kmeans_seed.seed` does, in two passes for each row."""
        chosen, costs = [first], np.full(self.n_rows, math.inf)
        for draws in shares:
            newest = self.take(np.array(chosen[-1:]))
            for rows, points in self.parts():
                np.minimum(costs[rows], points.distances_from(newest)[0], out=costs[rows])
            sums = np.cumsum(weights * costs)
            if sums[-1] == 0:
                break
            trials = np.searchsorted(
                sums, np.minimum(draws * sums[-1], np.nextafter(sums[-1], 0)), "right"
            )
            candidates, gains = self.take(trials), np.zeros(len(trials))
            for rows, points in self.parts():
                saved = np.maximum(costs[rows] - points.distances_from(candidates), 0)
                gains += np.einsum("ij,j->i", saved, weights[rows])
            chosen.append(int(trials[np.argmax(gains)]))
        return chosen

    def _random_rows(self, k: int, rng: np.random.Generator) -> Ids:
        if self.weights is None or self.is_evenly_weighted:
            return rng.choice(self.n_rows, k, replace=False)
        odds = self.weights / self.weights.sum()
        return _completed(
            rng.choice(len(odds), min(k, int(np.count_nonzero(odds))), False, odds), k
        )


def _completed(rows: Ids, k: int) -> Ids:
    """Add other rows, if there were fewer than k worth choosing."""
    if len(rows) == k:
        return rows
    return np.append(rows, np.setdiff1d(np.arange(k), rows)[: k - len(rows)])
