"""The centres of k-medians."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.arrays import marked, take
from nnkit._core.runtime.grouping import by_label

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit.cluster._kmeans.data import LocalData


class Medians:
    """Keeps each cluster's weighted column medians up to date, with the interface of `Means`."""

    def __init__(
        self, points: LocalData, k: int, write: Callable[[Ids, Ids, Ids, Doubles], None]
    ) -> None:
        self._write, self._counted = write, points.counted_rows()
        self._points, self._labels = points, np.full(len(points.values), -1)
        self._medians, self._sizes = np.zeros((k, points.values.shape[1])), np.zeros(k, np.intp)

    def update(self, labels: Ids) -> int:
        team, k = self._points.team, len(self._sizes)
        moved = marked(labels != self._labels, team)
        touched = np.zeros(k + 1, np.bool)  # the last is for rows that had no label
        touched[labels[moved]] = touched[self._labels[moved]] = True
        self._labels[moved] = labels[moved]
        order, starts = by_label(take(labels, self._counted, team), k, team)
        self._sizes = np.diff(starts)
        changed = np.flatnonzero(touched[:k] & (self._sizes > 0))
        self._write(take(self._counted, order, team), starts, changed, self._medians)
        return len(moved)

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._medians.copy(), self._sizes.astype(np.float64)
