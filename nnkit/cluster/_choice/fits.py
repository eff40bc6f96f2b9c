"""A table that is clustered again and again: by k-means, or by k-medoids if it has no centres."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._engines.precomputed import Precomputed
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._metrics.parameters import given_params
from nnkit._metrics.table import CENTRE_METRICS
from nnkit.cluster._kmeans.data import root_of
from nnkit.cluster._kmeans.model import KMeans
from nnkit.cluster._medoids.model import KMedoids
from nnkit.cluster._medoids.rows import medoid_rows
from nnkit.metrics._silhouette import silhouettes

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids
    from nnkit._metrics.parameters import MetricParams
    from nnkit.cluster._kmeans.dense import DenseData


class Fits(ABC):
    """Validated data, and what all its fits share."""

    STARTS: int
    """One start misses the best clustering too often for the ks to be compared fairly."""

    def __init__(self, template: KMeans | KMedoids, data: Dataset | Precomputed) -> None:
        self._template, self.data, self.n_rows = template, data, data.n_rows
        self._team = template._team()

    def fit(self, k: int, seed: int, roughly: bool = False) -> Any:
        """Return a model of k clusters, from a third of the starts if `roughly`."""
        model = copy.copy(self._template)
        model.n_clusters, model.random_state = k, seed
        model.n_init = self.STARTS // 3 if roughly else self.STARTS
        return self._fitted(model)

    @abstractmethod
    def _fitted(self, model: Any) -> Any:
        """Fit a copy of the template."""

    @abstractmethod
    def like(self, values: Floats) -> Fits:
        """Return the same for other rows, under the same metric."""

    @abstractmethod
    def labels_by(self, model: Any, rows: Ids) -> Ids:
        """Label all the data by a model of the `part` with these rows."""

    def finish(self, model: KMeans | KMedoids, X: Any) -> None:
        """Make a model of the data, which was given as `X`, ready for the user."""
        if isinstance(model, KMedoids):
            model._show_text(X)

    def extend(self, model: KMeans | KMedoids, rows: Ids) -> None:
        """Make a model of the `part` with these rows describe all the data."""
        model.labels_ = self.labels_by(model, rows)
        if isinstance(model, KMedoids):
            model.medoid_indices_ = rows[model.medoid_indices_]

    def part(self, rows: Ids) -> Fits:
        """Return the same for some of the rows."""
        assert isinstance(self.data, Dataset)
        return self.like(self.data.values[rows])

    def silhouette(self, rows: Ids, labels: Ids) -> float:
        """Return the mean silhouette of some rows, which have these labels."""
        data, team = self.data, self._team
        if isinstance(data, Precomputed):
            return float(silhouettes(data.matrix()[np.ix_(rows, rows)], labels, None, team).mean())
        points = data.metric.points(data.values[rows], "X", team)
        return float(silhouettes(points, labels, data.metric, team).mean())


class _MeanFits(Fits):
    STARTS = 6

    def __init__(self, template: KMeans | KMedoids, points: DenseData) -> None:
        metric = Metric(root_of(points.metric), 2, points.values.shape[1])
        super().__init__(
            template, Dataset(points.team, metric, points.values, points.columns, False)
        )
        self._points = points

    def _fitted(self, model: Any) -> Any:
        return model._fit_points(self._points)

    def like(self, values: Floats) -> Fits:
        return _MeanFits(self._template, self._points.like(values))

    def labels_by(self, model: Any, rows: Ids) -> Ids:
        return self._points.nearest(model.cluster_centers_)


class _MedoidFits(Fits):
    STARTS = 3

    def __init__(self, template: KMeans | KMedoids, data: Dataset | Precomputed) -> None:
        super().__init__(template, data)
        self._rows = medoid_rows(data, None, self._team)

    def _fitted(self, model: Any) -> Any:
        return model._fit_rows(self.data, self._rows)

    def like(self, values: Floats) -> Fits:
        assert isinstance(self.data, Dataset)
        return _MedoidFits(self._template, self.data._replace(values=values, is_ours=True))

    def part(self, rows: Ids) -> Fits:
        if isinstance(self.data, Dataset):
            return super().part(rows)
        return _MedoidFits(self._template, self.data.part(rows, rows, self._team))

    def labels_by(self, model: Any, rows: Ids) -> Ids:
        return self._rows.nearest(rows[model.medoid_indices_])[1]


def fits_of(X: Any, metric: Any, p: float, params: MetricParams, n_jobs: int | None) -> Fits:
    """Validate the data to cluster."""
    is_named = isinstance(metric, str)
    if p != 2 and not (is_named and metric == "minkowski"):
        raise ValueError(f"p={p} needs metric='minkowski'; metric={metric!r} has no power.")
    if is_named and metric in CENTRE_METRICS and not given_params(params):
        means = KMeans(1, metric=metric, n_jobs=n_jobs)
        return _MeanFits(means, means._training_points(X, None))
    medoids = KMedoids(
        1, metric=metric, p=None if p == 2 else p, metric_params=params, n_jobs=n_jobs
    )
    return _MedoidFits(medoids, medoids._training_data(X))
