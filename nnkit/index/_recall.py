"""Measuring recall against the exact neighbours of a sample of the points."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from nnkit._core._types import Doubles, Ids
    from nnkit.index._brute import BruteEngine


class RecallSample:
    """Some live rows as queries, each with its k nearest among the other rows."""

    def __init__(self, scan: BruteEngine, rows: Ids, k: int) -> None:
        self.rows, self.queries = np.ascontiguousarray(rows), scan.points()[rows]
        shape = (len(rows), k + 1)
        distances, found = np.empty(shape), np.empty(shape, np.int64)
        scan.nearest(self.queries, scan.table.magnitude, None, math.inf, distances, found)
        # Each query drops itself or, if lower duplicates crowd it out, its last neighbour.
        others = found != rows[:, None]
        others[others.all(axis=1), -1] = False
        self.distances = distances[others].reshape(-1, k)
        self.neighbours = found[others].reshape(-1, k)

    def recall(self, distances: Doubles) -> tuple[float, float]:
        """Return the share of these neighbours that are true or tie, and its standard error."""
        return mean_and_error((distances <= self.distances[:, -1:]).mean(axis=1))


def mean_and_error(shares: Doubles) -> tuple[float, float]:
    """Return the mean of a sample and its standard error."""
    return float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))
