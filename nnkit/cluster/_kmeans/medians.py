"""The centres of k-medians."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit.cluster._kmeans.data import LocalData


class Medians:
    """Keeps each cluster's weighted column medians up to date, with the interface of `Means`."""

    def __init__(
        self, points: LocalData, k: int, write: Callable[[Ids, Ids, Ids, Doubles], None]
    ) -> None:
        self._write = write
        self._points, self._labels = points, np.full(len(points.values), -1)
        self._medians, self._sizes = np.zeros((k, points.values.shape[1])), np.zeros(k)

    def update(self, labels: Ids) -> int:
        points, moved = self._points, labels != self._labels
        counted = points.counted_rows()
        sizes = np.bincount(labels[counted], minlength=len(self._sizes))
        changed = np.intersect1d(
            np.append(labels[moved], self._labels[moved]), np.flatnonzero(sizes)
        )
        order, starts = (
            counted[np.argsort(labels[counted], kind="stable")],
            np.append(0, np.cumsum(sizes)),
        )
        self._write(order, starts, changed, self._medians)
        self._labels, self._sizes = labels.copy(), sizes.astype(np.float64)
        return int(np.count_nonzero(moved))

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._medians.copy(), self._sizes
