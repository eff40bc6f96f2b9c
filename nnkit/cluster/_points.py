"""Data that is ready for k-means: what is worked out for one fit serves any later one."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nnkit._core import _screen
from nnkit._core._brute_scan import Table
from nnkit._core._kdtree_build import Tree
from nnkit._core._kmeans_centres import Means, own_distances
from nnkit._core._kmeans_filter import Filter
from nnkit._core._kmeans_screened import Screened
from nnkit._core._kmeans_seed import seed
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._metric import METRIC_NAMES, Metric
from nnkit._validation import check_choice
from nnkit.index._brute import BruteEngine, pack
from nnkit.index._source import Source

if TYPE_CHECKING:
    from nnkit._core._types import Doubles, Floats, Ids
    from nnkit._validation import Columns

# What each similarity's centres minimise.
_OBJECTIVES = {"euclidean": "sqeuclidean", "cosine": "cosine", "manhattan": "manhattan"}
# The tree wins up to this many columns, given enough rows for each centre.
_TREE_COLUMNS, _TREE_ROWS_PER_CENTRE = 5, 60
_LEAF_SIZE = 64


def check_objective(metric: str, n_features: int) -> Metric:
    """Validate a k-means metric, and return the distance whose sum it minimises."""
    known = [name for name, main in METRIC_NAMES.items() if main in _OBJECTIVES]
    return Metric(_OBJECTIVES[METRIC_NAMES[check_choice(metric, "metric", known)]], 2, n_features)


class Assigner(Protocol):
    """Labels points with their nearest centre, and of equals the first."""

    def assign(self, centres: Floats, labels: Ids) -> None:
        """Update `labels`, which must be as the last call left them, for embedded centres."""


class Points:
    """Borrowed rows with their weights, which are scaled by a power of two to be at most 1."""

    def __init__(
        self, values: Floats, columns: Columns, metric: Metric, weights: Doubles | None, team: Team
    ) -> None:
        self.values, self.metric, self.team = values, metric, Team(team.n_jobs)
        self.embedded = metric.points(values, "X", team)
        self._source = Source(self.team, metric, self.embedded, columns)
        self._screens = _screen.applies(metric.distance, metric.n_coordinates)
        self.weights, self.weight_exponent = weights, 0
        if weights is not None:
            self.weight_exponent = math.frexp(weights.max())[1]
            self.weights = np.ldexp(weights, -self.weight_exponent)

    def like(self, values: Floats) -> Points:
        """Return other rows, unweighted, under the same metric."""
        return Points(values, self._source.columns, self.metric, None, self.team)

    def sample(self, size: int, rng: np.random.Generator) -> Points:
        """Draw rows with replacement, in proportion to their weights."""
        if self.weights is None:
            return self.like(self.values[rng.integers(len(self.values), size=size)])
        cumulative = self._cumulative_weights
        return self.like(self.values[np.searchsorted(cumulative, rng.random(size), side="right")])

    @cached_property
    def _cumulative_weights(self) -> Doubles:
        sums = np.cumsum(np.asarray(self.weights))
        return np.asarray(sums / sums[-1])

    def gaps(self, centres: Floats, which: Ids) -> Doubles:
        """Return what it would cost to move each of these centres to the nearest other."""
        embedded, shape = self.embed(centres), (len(which), 2)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        engine = BruteEngine(self._source._replace(values=embedded), len(which))
        engine.nearest(
            embedded[which], self._source.columns.magnitude, None, math.inf, distances, rows
        )
        return distances[:, 1]

    def embed(self, centres: Floats) -> Floats:
        """Return centres in the form that is compared with the points."""
        return self.metric.points(centres, "centres", self.team)

    def distances(self, centres: Floats, labels: Ids) -> Doubles:
        """Return each point's term of the objective, before weighting."""
        embedded = self.embed(centres)
        return own_distances(self.metric.distance, self.embedded, embedded, labels, self.team)

    def inertia(self, centres: Floats, labels: Ids) -> float:
        """Return the objective."""
        terms = self.distances(centres, labels)
        total = terms.sum() if self.weights is None else (terms * self.weights).sum()
        return float(total) * math.ldexp(1, self.weight_exponent)

    def nearest(self, centres: Floats) -> Ids:
        """Label the points once."""
        labels = np.empty(len(self.values), np.int64)
        _Search(self._source).assign(self.embed(centres), labels)
        return labels

    @cached_property
    def variance(self) -> float:
        """The mean of the columns' variances, against which a centre's movement is judged."""
        n, d = self.embedded.shape
        together, means = np.zeros(n, np.int64), Means(self.embedded, self.weights, 1, self.team)
        means.update(together)
        squared = Distance("sqeuclidean", 2, d)
        terms = own_distances(squared, self.embedded, means.centres()[0], together, self.team)
        return float(np.average(terms, weights=self.weights)) / int(self.values.shape[1])

    def assigner(self, algorithm: str, k: int) -> Assigner:
        """Return a new assigner for one run."""
        n, d = self.embedded.shape
        if algorithm == "auto" and self.metric.name == "sqeuclidean":
            few_columns = d <= _TREE_COLUMNS and n >= _TREE_ROWS_PER_CENTRE * k
            algorithm = "kdtree" if few_columns else "elkan"
        if algorithm == "kdtree":
            return Filter(self._tree, k, self.metric.distance, self.team)
        if not self._screens:
            return _Search(self._source)
        bounded = algorithm != "lloyd"
        return Screened(self.embedded, self._row_codes, self.metric.distance, bounded, self.team)

    def plus_plus(self, k: int, n_trials: int | None, rng: np.random.Generator) -> Ids:
        """Return the k distinct rows that greedy k-means++ picks."""
        n = len(self.values)
        weights = np.ones(n) if self.weights is None else self.weights
        first = int(rng.choice(n, p=weights / weights.sum()))
        shares = rng.random((k - 1, n_trials or 2 + int(math.log(k))))
        rows = seed(self._table, pack(np.ones(n, np.bool)), weights, first, shares, self.team)
        return self._completed(np.array(rows, np.int64), k)

    def random_rows(self, k: int, rng: np.random.Generator) -> Ids:
        """Return k distinct rows, drawn in proportion to their weights."""
        if self.weights is None:
            return rng.choice(len(self.values), k, replace=False)
        odds = self.weights / self.weights.sum()
        return self._completed(
            rng.choice(len(odds), min(k, int(np.count_nonzero(odds))), False, odds), k
        )

    def _completed(self, rows: Ids, k: int) -> Ids:
        """Add other rows, if there were fewer than k worth choosing."""
        if len(rows) == k:
            return rows
        return np.append(rows, np.setdiff1d(np.arange(k), rows)[: k - len(rows)])

    @cached_property
    def _frame(self) -> tuple[Doubles, float]:
        return _screen.choose_frame(self.embedded)

    @cached_property
    def _row_codes(self) -> _screen.Screen:
        return _screen.Screen(*self._frame, True, False).write(self.embedded, 0, self.team)

    @cached_property
    def _table(self) -> Table:
        screen = None
        if self._screens:
            screen = _screen.Screen(*self._frame).write(self.embedded, 0, self.team)
        return Table(self.embedded, self._source.columns.magnitude, self.metric.distance, screen)

    @cached_property
    def _tree(self) -> Tree:
        rows = np.arange(len(self.values), dtype=np.int64)
        return Tree(self._source.by_column(), rows, _LEAF_SIZE, True, self.team)


class _Search:
    """Assigns by an ordinary search, which keeps nothing between calls."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def assign(self, centres: Floats, labels: Ids) -> None:
        points, magnitude = self._source.values, self._source.columns.magnitude
        if len(points):
            engine = BruteEngine(self._source._replace(values=centres), len(points))
            distances = np.empty((len(points), 1))
            engine.nearest(points, magnitude, None, math.inf, distances, labels[:, None])
