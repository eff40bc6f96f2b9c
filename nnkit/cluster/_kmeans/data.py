"""The interface between k-means and its rows, and the choice of starting centres."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nnkit._core.runtime.copies import first_copies
from nnkit._estimators.centres import check_centre_metric
from nnkit._metrics.metric import Metric
from nnkit._metrics.table import METRICS

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.kmeans.seed import Seeding
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask


def check_objective(metric: Any, n_features: int) -> Metric:
    """Validate a k-means metric, and return the distance whose sum it minimises."""
    return Metric(METRICS[check_centre_metric(metric)].objective, 2, n_features)


def between_points(objective: Metric) -> Metric:
    """Return the metric of the embedded points. For places, that is the squared chord."""
    return Metric("sqeuclidean", 2, objective.n_coordinates) if objective.pole else objective


def root_of(objective: Metric) -> str:
    """Return the name of the metric whose centres minimise this objective."""
    return next(name for name, record in METRICS.items() if record.objective == objective.name)


class ClusterExamples(NamedTuple):
    """For each cluster: one of its rows, whether it has any, and whether they differ."""

    examples: Floats
    is_filled: Mask
    is_varied: Mask


class RankedRows(NamedTuple):
    """Rows, by descending score."""

    scores: Doubles
    rows: Floats


def distinct_rows(rows: Floats, metric: Metric, team: Team) -> Ids:
    """Return the first of each set of rows that the metric cannot tell apart."""
    return np.unique(first_copies(metric.points(rows, "X", team) + 0.0, team))  # -0 is 0


class Run(Protocol):
    """The labels of one run of Lloyd's iterations."""

    def assign(self, centres: Doubles) -> None:
        """Label each row with its nearest centre, and of equals the first."""

    def update(self) -> int:
        """Update the clusters from the labels.

        Return an upper bound on the number of labels that changed, which is 0 if none did.
        """

    def centres(self) -> tuple[Doubles, Doubles]:
        """Return each cluster's mean or median, and its total weight."""

    def farthest(self, centres: Doubles, most: int) -> Floats:
        """Return the distinct rows that are farthest from the centres that their labels name.

        They restart empty clusters. Clusters whose rows are all equal are skipped, even if
        rounding puts their centres slightly off those rows.
        """

    def finish(self) -> tuple[Any, float]:
        """Return the labels, and the objective."""


class KMeansData(ABC):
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
        """Begin a run. Its count of changed labels need be exact only if `counts_moves` is set."""

    @abstractmethod
    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        """Return k centres to begin from: random rows, or ones that are `spread` out."""

    def embed(self, centres: Floats) -> Floats:
        """Return centres in the form that is compared with the points."""
        return self.metric.points(centres, "centres", self.team)

    def as_centres(self, rows: Floats) -> Doubles:
        """Return rows as float64 centres: for cosine, as unit vectors."""
        points = rows if self.metric.pole else self.embed(np.ascontiguousarray(rows))
        return np.ascontiguousarray(points[:, : rows.shape[1]], np.float64)

    def as_means(self, centres: Doubles) -> Doubles:
        """Return centres in the coordinates that are averaged: for places, as unit vectors."""
        return np.asarray(self.embed(centres), np.float64) if self.metric.pole else centres

    def centres_at(self, means: Doubles) -> Doubles:
        """Return the centres that means of the points stand for."""
        return self.as_centres(self.metric.rows_for(means))


class LocalData(KMeansData):
    """Rows that this process can read. Weights are scaled by a power of two to be at most 1."""

    weights: Doubles | None

    @cached_property
    def is_evenly_weighted(self) -> bool:
        """Whether rows are drawn as they would be without weights."""
        return self.weights is None or bool(np.ptp(self.weights) == 0)

    def counted_rows(self) -> Ids:
        """Return the rows that have any weight."""
        return np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    @abstractmethod
    def take(self, rows: Ids) -> Floats:
        """Return a few rows, dense."""

    @abstractmethod
    def seeding(self, k: int, weights: Doubles, n_trials: int) -> Seeding:
        """Return the kernel with which k-means++ picks k of these rows."""

    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        return self.take(
            self.plus_plus(k, None, rng) if spread else random_rows(self._odds(), k, rng)
        )

    def plus_plus(self, k: int, n_trials: int | None, rng: np.random.Generator) -> Ids:
        """Return the k distinct rows that greedy k-means++ picks."""
        return plus_plus(partial(self.seeding, k), self._odds(), k, n_trials, rng)

    def _odds(self) -> Doubles:
        return np.ones(self.n_rows) if self.weights is None else self.weights


def plus_plus(
    seeding: Callable[[Doubles, int], Seeding],
    weights: Doubles,
    k: int,
    n_trials: int | None,
    rng: np.random.Generator,
) -> Ids:
    """Return k distinct rows by greedy k-means++, given what makes its kernel."""
    first, shares = rng.random(), rng.random((k - 1, n_trials or 2 + int(math.log(k))))
    chosen = seeding(weights, shares.shape[1]).choose(first, shares)
    return completed(np.array(chosen, np.int64), k)


def random_rows(weights: Doubles, k: int, rng: np.random.Generator) -> Ids:
    """Draw k distinct rows, in proportion to their weights."""
    if np.ptp(weights) == 0:
        return rng.choice(len(weights), k, replace=False)
    odds = weights / weights.sum()
    return completed(rng.choice(len(odds), min(k, int(np.count_nonzero(odds))), False, odds), k)


def completed(rows: Ids, k: int) -> Ids:
    """Add other rows, if there were fewer than k worth choosing."""
    if len(rows) == k:
        return rows
    return np.append(rows, np.setdiff1d(np.arange(k), rows)[: k - len(rows)])
