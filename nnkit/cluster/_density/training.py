"""Finds the nearest training row. Ties go by coordinates, so the order of rows cannot matter."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.copies import reach_of
from nnkit._core.runtime.team import Team
from nnkit._estimators.copies import Distinct, coordinate_order
from nnkit._metrics.dataset import in_batches
from nnkit._metrics.metric import Metric
from nnkit._validation import as_public, as_sparse, check_team, is_sparse
from nnkit.index._auto import build_index

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.index._base import Index

_BATCH_NEIGHBOURS = 1 << 20


def nearest_by_coordinates(
    search: Callable[[Floats, int], tuple[Doubles, Ids]],
    coordinates: Callable[[Ids], Floats],
    n_points: int,
    queries: Floats,
) -> tuple[Doubles, Ids]:
    """Return each query's nearest point, or -1. Of equals, the one whose coordinates sort first."""
    lengths, nearest = np.full(len(queries), np.inf), np.full(len(queries), -1)
    pending, k = np.arange(len(queries) if n_points else 0), min(2, n_points)
    while len(pending):
        unsure = [pending[:0]]
        for batch in np.array_split(pending, len(pending) * k // _BATCH_NEIGHBOURS + 1):
            distances, rows = search(queries if len(batch) == len(queries) else queries[batch], k)
            lengths[batch], nearest[batch] = distances[:, 0], rows[:, 0]
            tied = np.flatnonzero(
                (distances[:, 0] == distances[:, min(1, k - 1)]) & (rows[:, 0] >= 0)
            )
            if len(tied) == 0:
                continue
            equal, rows = distances[tied] == distances[tied, :1], rows[tied]
            candidates, places = np.unique(rows[equal], return_inverse=True)
            ranks = np.full(rows.shape, len(candidates))
            ranks[equal] = np.argsort(coordinate_order(coordinates(candidates)))[places]
            nearest[batch[tied]] = rows[np.arange(len(tied)), ranks.argmin(axis=1)]
            unsure.append(batch[tied[equal[:, -1] & (k < n_points)]])
        pending, k = np.concatenate(unsure), min(4 * k, n_points)
    return lengths, nearest


class TrainingIndex:
    """Points that a model keeps for `predict`. They are indexed when it is first called."""

    def __init__(self, values: Floats, metric: Metric, n_jobs: int | None) -> None:
        self.values = as_sparse(values, "X") if is_sparse(values) else values
        self.metric, self._n_jobs = metric, n_jobs

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        values = as_public(self.values)
        return {"values": values, "metric": self.metric.state(), "n_jobs": self._n_jobs}

    @staticmethod
    def restore(state: dict[str, Any]) -> TrainingIndex:
        """Rebuild a `TrainingIndex` from its `state`."""
        return TrainingIndex(state["values"], Metric.restore(state["metric"]), state["n_jobs"])

    @cached_property
    def distinct(self) -> Distinct:
        """The points that `index` holds.

        A sparse query can tie with most of them, so sparse ones are put in the order for ties.
        """
        distinct = Distinct.of(self.values, check_team(self._n_jobs))
        if not is_sparse(self.values):
            return distinct
        return distinct.reordered(coordinate_order(self._points(distinct.rows)))

    @cached_property
    def _rows_or_none(self) -> Ids:
        """The row of each point that `index` holds, and last the -1 that it gives for none."""
        return np.append(self.distinct.rows, -1)

    def _points(self, rows: Ids) -> Floats:
        return self.metric.points(self.values[rows], "X", Team(1))

    @cached_property
    def index(self) -> Index:
        """An index of the distinct points."""
        points = self.values[self.distinct.rows]
        return build_index(points, **self.metric.options, n_jobs=self._n_jobs)

    def nearest(self, queries: Floats, max_distance: float) -> tuple[Doubles, Ids]:
        """Return the distance to each query's nearest point and its row, or -1."""
        rows = self.distinct.rows
        if is_sparse(self.values) and len(rows):
            distances, found = self.index.query(queries, 1, max_distance=max_distance)
            return distances[:, 0], self._rows_or_none[found[:, 0]]
        distances, found = nearest_by_coordinates(
            lambda batch, k: self.index.query(batch, k, max_distance=max_distance),
            lambda listed: self._points(rows[listed]),
            len(rows),
            queries,
        )
        return distances, self._rows_or_none[found]

    def surroundings(self, queries: Floats, k: int, team: Team) -> tuple[Doubles, Ids, Doubles]:
        """Do as `nearest` does, and add the distance within which each query has k rows."""
        counts, parts = self.distinct.counts, []
        width = min(max(k, 2), len(counts))
        for batch in in_batches(queries, _BATCH_NEIGHBOURS // width):
            distances, found = self.index.query(batch, width)
            reach = reach_of(distances, found, counts, np.zeros(len(found), np.int64), k, team)
            rows = self._rows_or_none[found[:, 0]]
            tied = np.flatnonzero(distances[:, 0] == distances[:, min(1, width - 1)])
            if len(tied) and not is_sparse(self.values):
                rows[tied] = self.nearest(batch[tied], math.inf)[1]
            parts.append((distances[:, 0].copy(), rows, reach))
        lengths, rows, reach = map(np.concatenate, zip(*parts, strict=True))
        return lengths, rows, reach
