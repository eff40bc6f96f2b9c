"""A k-means run on rows in memory, where the sums follow only the labels that change."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.kmeans.centres import medians

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.cluster._points import Points


class Labelling:
    """A `Run` on `Points`."""

    def __init__(self, points: Points, algorithm: str, k: int) -> None:
        self._points, self._labels = points, np.empty(points.n_rows, np.int64)
        self._assigner = points.assigner(algorithm, k)
        self._middles = (
            _Medians(points, k) if points.metric.name == "manhattan" else points.means(k)
        )

    def assign(self, centres: Doubles) -> None:
        self._centres = centres
        self._assigner.assign(self._points.embed(centres), self._labels)

    def update(self) -> int:
        return self._middles.update(self._labels)

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._middles.centres()

    def farthest(self, centres: Doubles, most: int) -> Floats:
        giving = self._points.variety(self._labels, len(centres)).is_varied
        return self._points.farthest(centres, self._labels, giving, most).rows

    def finish(self) -> tuple[Ids, float]:
        return self._labels, self._points.inertia(self._centres, self._labels)


class _Medians:
    """Follows labels as `Means` does, with each column's weighted median."""

    def __init__(self, points: Points, k: int) -> None:
        self._points, self._labels = points, np.full(len(points.values), -1)
        self._medians, self._sizes = np.zeros((k, points.values.shape[1])), np.zeros(k)

    def update(self, labels: Ids) -> int:
        points, moved = self._points, labels != self._labels
        weights, counted = points.weights, points.counted_rows()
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
        return self._medians.copy(), self._sizes
