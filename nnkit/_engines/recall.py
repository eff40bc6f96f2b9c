"""Measuring recall against the exact neighbours of a sample of the points."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._engines.protocol import Engine

# A row's near-copies are this many times as near as any other row, and at most so many.
_LEAP, _MOST_COPIES = 3, 118


class RecallSample:
    """Some live rows as queries, each with its k nearest among the other rows."""

    def __init__(self, engine: Engine, rows: Ids, k: int) -> None:
        self.rows, self.queries = np.ascontiguousarray(rows), engine.points_at(rows)
        distances, found = engine.nearest(self.queries, k + 1, exact=True)
        # Each query drops itself or, if lower duplicates crowd it out, its last neighbour.
        others = found != rows[:, None]
        others[others.all(axis=1), -1] = False
        self.distances = distances[others].reshape(-1, k)
        self.neighbours = found[others].reshape(-1, k)

    def recall(self, distances: Doubles) -> tuple[float, float]:
        """Return the share of these neighbours that are true or tie, and its standard error."""
        return _recall(distances, self.distances[:, -1])


class FreshSample:
    """Some live rows that stand for new queries, and so leave out their own copies, near or exact.

    Those would be found at no cost. A row with too many to list is left out of the sample.
    """

    def __init__(self, engine: Engine, rows: Ids, k: int) -> None:
        width = min(_MOST_COPIES + k, engine.size - 1)
        near = RecallSample(engine, rows, width)
        distances, places = near.distances, np.arange(width)
        # The copies end at the last leap in distance that leaves k neighbours beyond it.
        leaps = distances[:, 1 : width - k + 1] > _LEAP * distances[:, : width - k]
        leaps &= engine.metric.is_distance  # under any other metric, copies are not the nearest
        n_copies = np.max(leaps * places[1 : width - k + 1], axis=1, initial=0)
        self._limits = distances[np.arange(len(rows)), n_copies + k - 1]
        kept = self._limits > engine.metric.least
        copies = np.where(places < n_copies[:, None], near.neighbours, -1)[:, : n_copies.max()]
        self.queries, self._limits = near.queries[kept], self._limits[kept]
        self.skipped = np.column_stack([rows, copies])[kept]

    def recall(self, distances: Doubles) -> tuple[float, float]:
        """Do as `RecallSample.recall` does."""
        return _recall(distances, self._limits)


def _recall(distances: Doubles, limits: Doubles) -> tuple[float, float]:
    return mean_and_error((distances <= limits[:, None]).mean(axis=1))


def mean_and_error(shares: Doubles) -> tuple[float, float]:
    """Return the mean of a sample and its standard error."""
    return float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))
