"""Rows to choose medoids from, and where their distances come from.

What is worked out for one fit serves any later one.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.kmeans.seed import GivenSeeding, ScreenedSeeding, Seeding
from nnkit._core.kmeans.swaps_given import GivenSwaps
from nnkit._core.kmeans.swaps_screened import ScreenedSwaps
from nnkit._core.system.limits import fits, require_memory
from nnkit._engines.brute import pack
from nnkit._engines.centres import nearest_of
from nnkit._engines.precomputed import Precomputed
from nnkit._engines.scans import scan_engine
from nnkit._estimators.copies import Distinct
from nnkit._metrics.dataset import take_rows
from nnkit._metrics.gaps import require_every_pair
from nnkit._metrics.metric import Metric
from nnkit._streaming import Block
from nnkit.cluster._kmeans.blockwise import BlockReader
from nnkit.cluster._kmeans.dense import scan_points
from nnkit.metrics._distances import distances_to

if TYPE_CHECKING:
    from nnkit._core.brute.scan import ScanPoints
    from nnkit._core.kmeans.swaps import Swaps
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.dataset import Dataset
    from nnkit.cluster._kmeans.dense import DenseData

# A larger matrix is not held. Its rows are made again, a block at a time, in each pass.
_MATRIX_BYTES = 1 << 31
# Up to this many rows and columns, a matrix costs less than the screen's passes do.
_UNSCREENED_ROWS, _UNSCREENED_COLUMNS = 1024, 32


class MedoidRows(ABC):
    """The rows that may become medoids: those with any weight, and of copies the first.

    They are numbered from 0. `rows` has their numbers in the data, and `places` says which of them
    each row of the data is, or -1. `weights` include their copies', and are scaled to at most 1.
    """

    def __init__(self, weights: Doubles, distinct: Distinct, team: Team) -> None:
        counted = np.flatnonzero(weights)
        self.rows, self.places, self.team = counted[distinct.rows], np.full(len(weights), -1), team
        self.places[counted] = distinct.places
        totals = np.bincount(distinct.places, weights[counted])
        self.weights: Doubles = np.ldexp(totals, -math.frexp(totals.max())[1])

    @abstractmethod
    def distances_from(self, some: Ids) -> tuple[Floats, Ids]:
        """Return a matrix, and its lines that hold the distances from some of the rows to all."""

    @abstractmethod
    def nearest(self, medoids: Ids) -> tuple[Doubles, Ids]:
        """Do as `nearest_of` does for all the data, given the medoids' numbers in it."""

    def seeding(self, weights: Doubles, n_trials: int) -> Seeding:
        """Return the kernel of k-means++ for these rows."""

        def distances_from(some: Ids) -> list[tuple[int, Doubles]]:
            matrix, lines = self.distances_from(some)
            return [(0, matrix[lines].astype(np.float64, copy=False))]

        return GivenSeeding(distances_from, weights, 1, n_trials, self.team)

    def swaps(self, medoids: Ids) -> Swaps:
        """Return the kernel that improves these medoids."""
        k, n = len(medoids), len(self.rows)
        require_memory(24 * k * n, f"The distances from {n:,} rows to {k:,} medoids", "Use fewer.")
        return GivenSwaps(self.distances_from, medoids, self.weights, self.team)

    def with_means(self) -> DenseData | None:
        """Return the rows as k-means sees them, if a cluster's medoid lies near its mean."""
        return None


class _MatrixRows(MedoidRows):
    """Rows that are known by a dense, symmetric matrix of their distances."""

    def __init__(self, matrix: Floats, weights: Doubles, team: Team) -> None:
        super().__init__(weights, Distinct.led_by(np.arange(np.count_nonzero(weights))), team)
        self._matrix = matrix

    def distances_from(self, some: Ids) -> tuple[Floats, Ids]:
        if len(self.rows) == len(self._matrix):
            return self._matrix, some
        return self._matrix[np.ix_(self.rows[some], self.rows)], np.arange(len(some))

    def nearest(self, medoids: Ids) -> tuple[Doubles, Ids]:
        return least_in_rows(self._matrix[:, medoids])


class _PointRows(MedoidRows):
    """Dense or sparse points, under any metric."""

    def __init__(self, data: Dataset, weights: Doubles) -> None:
        self._data = data.with_points(data.by_row(borrow=True))
        require_every_pair(data.metric, data.values, data.team, "k-medoids")
        distinct = Distinct.under(data.metric, self._some(np.flatnonzero(weights)), data.team)
        super().__init__(weights, distinct, data.team)
        self._points = self._some(self.rows)

    def _some(self, rows: Ids) -> Floats:
        points = self._data.values
        return points if len(rows) == len(points) else take_rows(points, rows)

    def distances_from(self, some: Ids) -> tuple[Floats, Ids]:
        if self._matrix is not None:
            return self._matrix, some
        return self._distances(take_rows(self._points, some)), np.arange(len(some))

    def nearest(self, medoids: Ids) -> tuple[Doubles, Ids]:
        return nearest_of(self._data, take_rows(self._data.values, medoids))

    def with_means(self) -> DenseData | None:
        metric, columns = self._data.metric, self._data.columns
        if not metric.allows_screen:
            return None
        read = BlockReader(Metric("sqeuclidean", 2, metric.n_coordinates))
        return read(Block(self._points, 0, self.weights, columns, self.team))

    @cached_property
    def _matrix(self) -> Doubles | None:
        n_bytes = 8 * len(self.rows) ** 2
        return self._distances(self._points) if n_bytes <= _MATRIX_BYTES and fits(n_bytes) else None

    def _distances(self, points: Floats) -> Doubles:
        return distances_to(self._data.with_points(points), self._points)


class _ScreenedRows(_PointRows):
    """Dense points whose distances the int8 screen bounds. No matrix is made."""

    def seeding(self, weights: Doubles, n_trials: int) -> Seeding:
        everything = pack(np.ones(len(self.rows), np.bool))
        return ScreenedSeeding(self._table, everything, weights, n_trials, self.team)

    def swaps(self, medoids: Ids) -> Swaps:
        points = self._data.with_points(self._points)
        engine = scan_engine(points.with_points(self._points[medoids]), points.n_rows)
        distances, nearest = engine.nearest(self._points, min(len(medoids), 2))
        order = np.argsort(distances.sum(axis=1))
        labels = nearest[order, 0].astype(np.min_scalar_type(len(medoids)))
        order = order[np.argsort(labels, kind="stable")]
        table = scan_points(points.with_points(take_rows(self._points, order)))
        return ScreenedSwaps(table, order, medoids, self.weights, self.team)

    @cached_property
    def _table(self) -> ScanPoints:
        return scan_points(self._data.with_points(self._points))


def medoid_rows(data: Dataset | Precomputed, weights: Doubles | None, team: Team) -> MedoidRows:
    """Return the rows of validated data. A matrix is dense and symmetric."""
    weights = np.ones(data.n_rows) if weights is None else weights
    if isinstance(data, Precomputed):
        return _MatrixRows(data.matrix(), weights, team)
    is_screened = data.metric.allows_screen and not data.columns.is_sparse
    is_small = data.n_rows <= _UNSCREENED_ROWS and data.columns.width <= _UNSCREENED_COLUMNS
    return (_ScreenedRows if is_screened and not is_small else _PointRows)(data, weights)


def least_in_rows(distances: Floats) -> tuple[Doubles, Ids]:
    """Do as `nearest_of` does, given each point's distances to the centres."""
    return distances.min(axis=1).astype(np.float64), distances.argmin(axis=1)
