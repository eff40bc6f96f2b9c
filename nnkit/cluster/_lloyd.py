"""Lloyd's iterations (1982), from one start."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core._copies import first_copies
from nnkit._core._kmeans_centres import Means, medians, own_distances

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core._types import Doubles, Floats, Ids, Mask
    from nnkit.cluster._points import Points

# The farthest rows that are looked through for distinct ones, for each empty cluster.
_RESEED_CANDIDATES = 64


class Solution(NamedTuple):
    """Centres, the labels that they give, and their objective."""

    centres: Doubles
    labels: Ids
    inertia: float
    n_iter: int


def lloyd(
    points: Points,
    start: Floats,
    algorithm: str,
    iterations: Iterable[int],
    tol: float,
    label_tol: float,
) -> Solution:
    """Iterate until the centres or the labels have settled, or `iterations` runs out."""
    n, k = len(points.values), len(start)
    assigner, labels = points.assigner(algorithm, k), np.empty(n, np.int64)
    manhattan = points.metric.name == "manhattan"
    tracker = (
        _Medians(points, k) if manhattan else Means(points.embedded, points.weights, k, points.team)
    )
    centres, n_iter, reseeded = as_centres(points, start), 0, False
    assigner.assign(points.embed(centres), labels)
    for _ in iterations:
        n_iter += 1
        n_moved = tracker.update(labels)
        if n_moved == 0:
            break
        middles, weights = tracker.centres()
        previous, centres = centres, as_centres(points, middles)
        empty = weights <= 0
        centres[empty] = previous[empty]
        reseeded = bool(empty.any()) and _reseed(points, centres, labels, empty)
        assigner.assign(points.embed(centres), labels)
        shift = np.square(centres - previous).sum()
        labels_settled = n_iter > 1 and n_moved <= label_tol * n
        if not reseeded and (labels_settled or (tol > 0 and shift <= tol * points.variance)):
            break
    return Solution(centres, labels, points.inertia(centres, labels), n_iter)


def as_centres(points: Points, rows: Floats) -> Doubles:
    """Return a float64 copy of rows in the data's columns: for cosine, as unit vectors."""
    d = points.values.shape[1]
    return np.array(points.embed(np.ascontiguousarray(rows[:, :d]))[:, :d], np.float64)


def _reseed(points: Points, centres: Doubles, labels: Ids, empty: Mask) -> bool:
    """Move empty clusters to the distinct rows farthest from their centres, if there are any."""
    counted = np.arange(len(labels)) if points.weights is None else np.flatnonzero(points.weights)
    # A cluster of equal rows has nothing to give, even if rounding keeps its centre off them.
    members = np.zeros(len(centres), np.int64)
    members[labels[counted]] = counted
    distance, team = points.metric.distance, points.team
    apart = own_distances(distance, points.embedded, points.embedded[members], labels, team)
    varied = np.bincount(labels[counted], apart[counted] > 0, len(centres)) > 0
    counted = counted[varied[labels[counted]]]

    distances = points.distances(centres, labels)[counted]
    order = np.argsort(-distances, kind="stable")[: _RESEED_CANDIDATES * np.count_nonzero(empty)]
    rows = counted[order[distances[order] > 0]]
    rows = rows[np.unique(first_copies(points.embedded[rows], team))][: np.count_nonzero(empty)]
    centres[np.flatnonzero(empty)[: len(rows)]] = as_centres(points, points.values[rows])
    return len(rows) > 0


class _Medians:
    """Follows labels as `Means` does, with each column's weighted median."""

    def __init__(self, points: Points, k: int) -> None:
        self._points, self._labels = points, np.full(len(points.values), -1)
        self._medians, self._sizes = np.zeros((k, points.values.shape[1])), np.zeros(k)

    def update(self, labels: Ids) -> int:
        points, moved = self._points, labels != self._labels
        weights = points.weights
        counted = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
        sizes = np.bincount(labels[counted], minlength=len(self._sizes))
        changed = np.intersect1d(
            np.append(labels[moved], self._labels[moved]), np.flatnonzero(sizes)
        )
        order, starts = (
            counted[np.argsort(labels[counted], kind="stable")],
            np.append(0, np.cumsum(sizes)),
        )
        medians(points.values, weights, order, starts, changed, self._medians, points.team)
        self._labels, self._sizes = labels.copy(), sizes.astype(np.float64)
        return int(np.count_nonzero(moved))

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._medians, self._sizes
