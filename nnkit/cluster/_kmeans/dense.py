"""Rows in memory, ready for k-means: what is worked out for one fit serves any later one."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nnkit._core.brute.scan import ScanPoints
from nnkit._core.brute.screen import Screen, choose_frame
from nnkit._core.kdtree.build import Tree
from nnkit._core.kmeans.centres import Means, medians, own_distances
from nnkit._core.kmeans.filter import TreeAssigner
from nnkit._core.kmeans.lanes import LaneAssigner
from nnkit._core.kmeans.running import absorb_totals
from nnkit._core.kmeans.screened import ScreenedAssigner
from nnkit._core.kmeans.seed import LaneSeeding, ScreenedSeeding, Seeding
from nnkit._core.metric.distance import Distance, squared_euclidean
from nnkit._core.metric.pairwise import pairwise
from nnkit._core.runtime.team import Team
from nnkit._engines.brute import BruteEngine, pack
from nnkit._engines.centres import labels_of, nearest_of
from nnkit._metrics.dataset import Dataset, take_rows
from nnkit._validation import is_sparse
from nnkit.cluster._kmeans.data import (
    ClusterExamples,
    LocalData,
    RankedRows,
    between_points,
    distinct_rows,
)
from nnkit.cluster._kmeans.leading import LeadingAxes, lloyd_sweeps, seeding_sweeps
from nnkit.cluster._kmeans.medians import Medians

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit._metrics.metric import Metric
    from nnkit._validation import Columns

# The tree wins up to this many columns, given enough rows for each centre.
_TREE_COLUMNS, _TREE_ROWS_PER_CENTRE = 5, 60
_LEAST_TREE_CENTRES = 8  # for each column
_LEAF_SIZE = 64
# Lanes of float32 beat the screen on short rows, and on longer ones while the centres are few.
_SHORT_COLUMNS, _LANE_COLUMNS, _LANE_VALUES = 8, 96, 4500
_LANE_SEED_COLUMNS = 32
# Up to this `_search_work`, searching afresh is as fast as bounds are while the centres move far.
# Codes and bounds then wait for this many assignments, which cost about as much as making them.
_MOST_SEARCH_WORK, _EARLY_SEARCHES = 16_000, 6
# The search for distinct rows holds about this many values at once, to bound its memory.
WINDOW_VALUES = 1 << 20


class Assigner(Protocol):
    """Labels points with their nearest centre, and of equals the first."""

    def assign(self, centres: Floats, labels: Ids) -> None:
        """Update `labels`, which must be as the last call left them, for embedded centres."""


class DenseData(LocalData):
    """Dense rows, which are not copied.

    Weights are divided by 2 ** `weight_exponent`. All blocks of one table are given the same
    exponent, so that their sums can be added.
    """

    def __init__(
        self,
        values: Floats,
        columns: Columns,
        metric: Metric,
        weights: Doubles | None,
        team: Team,
        weight_exponent: int | None = None,
    ) -> None:
        self.values, self.metric, self.team = values, metric, team
        self.n_rows, self.embedded = len(values), metric.points(values, "X", team)
        self.columns, self._between = columns, between_points(metric)
        self._dataset = Dataset(self.team, self._between, self.embedded, columns, True, True)
        self._screens = metric.allows_screen
        if weight_exponent is None:
            weight_exponent = 0 if weights is None else math.frexp(weights.max())[1]
        self.weights = None if weights is None else np.ldexp(weights, -weight_exponent)
        self.weight_exponent = weight_exponent
        self._row_codes: Screen | None = None
        self._table: ScanPoints | None = None

    def run(self, algorithm: str, k: int, counts_moves: bool) -> _InMemoryRun:
        return _InMemoryRun(self, algorithm, k)

    def take(self, rows: Ids) -> Floats:
        return np.asarray(self.values[rows])

    def like(self, values: Floats) -> DenseData:
        """Return other rows, unweighted, under the same metric."""
        kind = type(self) if is_sparse(values) else DenseData
        return kind(
            values, self.columns._replace(is_sparse=is_sparse(values)), self.metric, None, self.team
        )

    def sample(self, size: int, rng: np.random.Generator) -> DenseData:
        """Draw rows with replacement, in proportion to their weights."""
        if self.is_evenly_weighted:
            rows = rng.integers(len(self.values), size=size)
        else:
            rows = np.searchsorted(self._cumulative_weights, rng.random(size), side="right")
        return self.like(take_rows(self.values, rows, self.team))

    @cached_property
    def _cumulative_weights(self) -> Doubles:
        sums = np.cumsum(np.asarray(self.weights))
        return np.asarray(sums / sums[-1])

    def are_apart(self, centres: Floats, which: Ids, gaps: Doubles, hub: int) -> Mask:
        """Say whether each of these centres is at least its gap from every other.

        Most are ruled out by their distance to one, the `hub`.
        """
        embedded, hubs = self.embed(centres), np.full(len(centres), hub)
        to_hub = own_distances(self._between.distance, embedded, embedded, hubs, self.team)
        apart: Mask = (to_hub[which] >= gaps) | (which == hub)
        if apart.any():
            columns = self.columns._replace(is_sparse=False)
            others = self._dataset._replace(values=embedded, columns=columns)
            found = BruteEngine(others, len(which)).nearest(embedded[which[apart]], 2)
            apart[apart] = found.distances[:, 1] >= gaps[apart]
        return apart

    def distances(self, centres: Floats, labels: Ids) -> Doubles:
        """Return each point's term of the sum that centres minimise, before weighting."""
        return self._own_distances(self._between.distance, self.embed(centres), labels)

    def _own_distances(self, distance: Distance, embedded: Floats, labels: Ids) -> Doubles:
        return own_distances(distance, self.embedded, embedded, labels, self.team)

    def distances_from(self, rows: Floats) -> Doubles:
        """Return the terms that each of a few rows would give as the only centre."""
        out, magnitude = np.empty((len(rows), self.n_rows)), self._dataset.columns.magnitude
        pairwise(self._between.distance, self.embed(rows), self.embedded, magnitude, out, self.team)
        return out

    def means(self, k: int) -> Means:
        """Return a new `Means`, which keeps k clusters' means up to date as labels change."""
        return Means(self.embedded, self.weights, k, self.team)

    def medians(self, order: Ids, starts: Ids, clusters: Ids, out: Doubles) -> None:
        """Write the listed clusters' medians. Cluster c is `order[starts[c]:starts[c + 1]]`."""
        medians(self.values, self.weights, order, starts, clusters, out, self.team)

    def absorb(self, means: Doubles, weights: Doubles, labels: Ids, out: Doubles) -> Doubles:
        """Let these rows join running means. Write those to `out`, and return their new weights."""
        tracker = self.means(len(means))
        tracker.update(labels)
        return absorb_totals(means, weights, tracker.totals(), self.weight_exponent, out, self.team)

    def examples(self, labels: Ids, k: int) -> ClusterExamples:
        """Return a row of each cluster, and whether the cluster has rows that differ from it."""
        rows, members = self.counted_rows(), np.full(k, -1)
        members[labels[rows]] = rows
        examples = self.take(members)
        apart = self.distances(examples, labels)[rows] > 0
        return ClusterExamples(examples, members >= 0, np.bincount(labels[rows], apart, k) > 0)

    def farthest(self, centres: Floats, labels: Ids, giving: Mask, most: int) -> RankedRows:
        """Return the distinct rows farthest from their centres, in clusters that `giving` marks."""
        distances, rows = self.distances(centres, labels), self.counted_rows()
        rows = rows[giving[labels[rows]] & (distances[rows] > 0)]
        return self._farthest_of(rows, distances[rows], centres, labels, most)

    def _farthest_of(
        self, rows: Ids, distances: Doubles, centres: Floats, labels: Ids, most: int
    ) -> RankedRows:
        return self.highest(rows, distances, most)

    def highest(self, rows: Ids, scores: Doubles, most: int) -> RankedRows:
        """Return the distinct ones of these rows that score highest, and of equals the earlier."""
        left, kept = np.argsort(-scores, kind="stable"), rows[:0]
        window = max(most, min(64 * most, WINDOW_VALUES // self.values.shape[1]))
        while len(left) and len(kept) < most:
            kept, left = np.append(kept, left[:window]), left[window:]
            kept = kept[distinct_rows(self.take(rows[kept]), self.metric, self.team)][:most]
        return RankedRows(scores[kept], self.take(rows[kept]))

    def inertia(self, centres: Floats, labels: Ids) -> float:
        """Return the objective. For places, it sums the squares of arcs, not of chords."""
        return self._objective(self.distances(centres, labels))

    def _objective(self, terms: Doubles) -> float:
        if self.metric.pole:
            terms = self.metric.distance.reported(terms) ** 2
        return self._total(terms)

    def labelled(self, centres: Floats) -> tuple[Ids, float]:
        """Return each point's nearest centre, and the objective."""
        terms, labels = nearest_of(self._dataset, self.embed(centres))
        return labels, self._objective(terms)

    def _total(self, terms: Doubles) -> float:
        total = terms.sum() if self.weights is None else (terms * self.weights).sum()
        return float(total) * math.ldexp(1, self.weight_exponent)

    def nearest(self, centres: Floats) -> Ids:
        """Label the points once."""
        return labels_of(self._dataset, self.embed(centres))

    @cached_property
    def variance(self) -> float:
        return self.moments()[2] / int(self.values.shape[1])

    def moments(self) -> tuple[float, Doubles, float]:
        """Return the embedded points' weight, their mean, and their mean squared distance to it."""
        together, means = np.zeros(self.n_rows, np.int64), self.means(1)
        means.update(together)
        mean, (weight,) = means.centres()
        squared = squared_euclidean(self.metric.n_coordinates)
        terms = self._own_distances(squared, mean, together)
        return weight, mean[0], weight and float(np.average(terms, weights=self.weights))

    def assigner(self, algorithm: str, k: int) -> Assigner:
        """Return a new assigner for one run."""
        n, d = self.embedded.shape
        if algorithm == "auto" and self._between.name == "sqeuclidean" and d <= _TREE_COLUMNS:
            has_regions = _LEAST_TREE_CENTRES * d <= k <= n // _TREE_ROWS_PER_CENTRE
            algorithm = "kdtree" if has_regions else algorithm
        distance, bounded = self._between.distance, algorithm != "lloyd"
        if algorithm == "kdtree":
            return TreeAssigner(self._tree, k, distance, self.team)
        if not self._screens:
            return _Search(self._dataset)
        if suits_lanes(k, d):
            return LaneAssigner(self.embedded, *self._frame, k, distance, bounded, self.team)
        if algorithm == "auto" and _search_work(k, d) <= _MOST_SEARCH_WORK:
            return _SearchFirst(self._dataset, partial(self.assigner, "elkan", k))
        if self._row_codes is None:
            axes = self._axes.best_for(lloyd_sweeps(k)) if bounded else None
            screen = Screen(*self._frame, by_row=True, as_queries=True, axes=axes)
            self._row_codes = screen.write(self.embedded, 0, self.team)
        return ScreenedAssigner(self.embedded, self._row_codes, k, distance, bounded, self.team)

    def seeding(self, k: int, weights: Doubles, n_trials: int) -> Seeding:
        if self._between.name == "sqeuclidean" and self.embedded.shape[1] <= _LANE_SEED_COLUMNS:
            return LaneSeeding(self.embedded, weights, n_trials, self.team)
        if self._table is None:
            screen = None
            if self._screens:
                screen = Screen(*self._frame, axes=self._axes.best_for(seeding_sweeps(k, n_trials)))
            self._table = scan_points(self._dataset, screen)
        everything = pack(np.ones(self.n_rows, np.bool))
        return ScreenedSeeding(self._table, everything, weights, n_trials, self.team)

    @cached_property
    def _frame(self) -> tuple[Doubles, float]:
        return choose_frame(self.embedded)

    @cached_property
    def _axes(self) -> LeadingAxes:
        return LeadingAxes(self.embedded, self._frame, self.team)

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._dataset.by_row(borrow=True), None, _LEAF_SIZE, True, self.team)


def suits_lanes(k: int, d: int) -> bool:
    """Say whether rows are ranked in float32, which keeps no more than one bound for each."""
    return d <= _SHORT_COLUMNS or (d <= _LANE_COLUMNS and k * (d + 4) <= _LANE_VALUES)


def _search_work(k: int, d: int) -> int:
    """Return a figure in proportion to the time that `labels_of` takes for a row."""
    return (d + 16) * (k + 60)


def scan_points(data: Dataset, screen: Screen | None = None) -> ScanPoints:
    """Return dense, embedded points, coded in an empty `screen` or any that the metric has."""
    points = data.values
    if data.metric.allows_screen:
        screen = (screen or Screen(*choose_frame(points))).write(points, 0, data.team)
    return ScanPoints(points, data.columns.magnitude, data.metric.distance, screen)


class _Search:
    """Assigns by an ordinary search, which keeps nothing between calls."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def assign(self, centres: Floats, labels: Ids) -> None:
        labels[:] = labels_of(self._dataset, centres)


class _SearchFirst:
    """Assigns by `_Search` at first, and then by an assigner that is costly to make."""

    def __init__(self, dataset: Dataset, make: Callable[[], Assigner]) -> None:
        self._assigner: Assigner = _Search(dataset)
        self._make, self._n_calls = make, 0

    def assign(self, centres: Floats, labels: Ids) -> None:
        if self._n_calls == _EARLY_SEARCHES:
            self._assigner = self._make()
        self._n_calls += 1
        self._assigner.assign(centres, labels)


class _InMemoryRun:
    """A `Run` that updates its sums only for the rows whose labels change."""

    def __init__(self, points: DenseData, algorithm: str, k: int) -> None:
        self._points, self._labels = points, np.empty(points.n_rows, np.int64)
        self._assigner = points.assigner(algorithm, k)
        self._middles = (
            Medians(points, k, points.medians)
            if points.metric.name == "manhattan"
            else points.means(k)
        )

    def assign(self, centres: Doubles) -> None:
        self._centres = centres
        self._assigner.assign(self._points.embed(centres), self._labels)

    def update(self) -> int:
        return self._middles.update(self._labels)

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._middles.centres()

    def farthest(self, centres: Doubles, most: int) -> Floats:
        giving = self._points.examples(self._labels, len(centres)).is_varied
        return self._points.farthest(centres, self._labels, giving, most).rows

    def finish(self) -> tuple[Ids, float]:
        return self._labels, self._points.inertia(self._centres, self._labels)
