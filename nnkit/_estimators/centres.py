"""What k-means and nearest centroids share: their metrics, and dense centres of sparse rows."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.kmeans.centres import medians
from nnkit._core.kmeans.sparse import SparseCentres
from nnkit._core.runtime.grouping import by_label
from nnkit._core.sparse.rows import CsrRows
from nnkit._engines.sparse import SparseEngine
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.table import CENTRE_METRICS, MAIN_NAMES
from nnkit._validation import Columns, as_dense, as_sparse, check_choice, is_sparse

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Sparse
    from nnkit._metrics.metric import Metric


def check_centre_metric(metric: Any) -> str:
    """Validate a metric under which rows have a centre, and return its main name."""
    try:
        return MAIN_NAMES[check_choice(metric, "metric", CENTRE_METRICS)]
    except ValueError as error:
        raise type(error)(
            f"{error} Only those have a centre. KMedoids clusters around rows, under any metric."
        ) from None


def medians_of(rows: Any, weights: Doubles | None, team: Team) -> Doubles:
    """Return each column's median. Of sparse rows, only columns that are half full are read."""
    n, d = rows.shape
    out = np.zeros((1, d))
    if is_sparse(rows):
        odds = np.ones(n) if weights is None else weights
        filled = np.bincount(rows.indices, np.repeat(odds, np.diff(rows.indptr)), d)
        full = np.flatnonzero(filled > 0.499 * odds.sum())
        out[0, full] = medians_of(as_dense(rows[:, full], "X"), weights, team)
    elif d:
        medians(rows, weights, np.arange(n), np.array([0, n]), np.array([0]), out, team)
    return np.asarray(out[0])


def class_medians(rows: Any, codes: Ids, counts: Ids, team: Team) -> Doubles:
    """Return the medians of the rows with each code, of which there are `counts`, all above 0."""
    order, starts = by_label(codes, len(counts), team)
    if is_sparse(rows):
        return np.array([medians_of(rows[x], None, team) for x in np.split(order, starts[1:-1])])
    out = np.empty((len(counts), rows.shape[1]))
    medians(rows, None, order, starts, np.arange(len(counts)), out, team)
    return out


class SparsePoints:
    """Embedded sparse rows, to compare with dense centres at the cost of the rows' entries.

    Centres are embedded too. Except for `search`, the metric's key is a sum of squares.
    """

    def __init__(self, points: Sparse, metric: Metric, team: Team) -> None:
        self._points, self._metric, self._team = points, metric, team
        self._kernel: tuple[int, SparseCentres] | None = None

    @cached_property
    def rows(self) -> CsrRows:
        """The points, as kernels read them."""
        return CsrRows(self._points, team=self._team)

    def _against(self, centres: Floats) -> SparseCentres:
        """Return the kernel, with these centres. Its memory serves again for as many others."""
        if self._kernel is None or self._kernel[0] != len(centres):
            k = len(centres)
            self._kernel = k, SparseCentres(self.rows, self._metric.distance, k, self._team)
        return self._kernel[1].take(np.ascontiguousarray(centres, np.float64))

    def assign(self, centres: Floats, labels: Ids) -> None:
        """Write each point's nearest centre, and of equals the first."""
        self._assign(self._against(centres), centres, labels)

    def _assign(self, kernel: SparseCentres, centres: Floats, labels: Ids) -> None:
        if kernel.label(labels):
            doubtful = np.flatnonzero(labels < 0)
            labels[doubtful] = self.search(centres, doubtful)

    def search(self, centres: Floats, rows: Ids | slice) -> Ids:
        """Return some points' nearest centres, by the search of sparse rows, under any metric."""
        columns = Columns(self._metric.n_features, None, math.inf, True)
        stored = as_sparse(centres, "centres", embedded=True)
        engine = SparseEngine(Dataset(self._team, self._metric, stored, columns, True, True))
        return engine.nearest(self._points[rows], 1).indices.ravel()

    def nearest(self, centres: Floats) -> Ids:
        """Return each point's nearest centre, and of equals the first."""
        labels = np.empty(self._points.shape[0], np.int64)
        self.assign(centres, labels)
        return labels

    def nearest_with_distances(self, centres: Floats) -> tuple[Ids, Doubles]:
        """Return those, and the distances to them."""
        kernel, labels = self._against(centres), np.empty(self._points.shape[0], np.int64)
        self._assign(kernel, centres, labels)
        return labels, kernel.measure_own(labels)

    def distances(self, centres: Floats) -> Doubles:
        """Return the distance from each point to each centre, as `pairwise_distances` would."""
        return self._against(centres).measure()
