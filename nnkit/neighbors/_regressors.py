"""Predicting numbers by the neighbours' mean."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from nnkit._core.learners.votes import average
from nnkit._estimators.protocol import all_or_nothing
from nnkit._estimators.search import IndexedEstimator, KNeighborsSearch, RadiusSearch
from nnkit._estimators.targets import check_responses
from nnkit._estimators.weights import Weights, check_weighting, weigh
from nnkit._names import public

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


class Averager(RegressorMixin, IndexedEstimator):
    """A regressor whose subclass supplies `_neighbourhoods`."""

    weights: Weights

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _fit_responses(self, X: ArrayLike, y: ArrayLike, k: int) -> Self:
        check_weighting(self.weights)
        self._fit_index(X, k)
        self._responses = check_responses(y, self.n_samples_fit_)
        return self

    def predict(self, X: ArrayLike | None) -> Doubles:
        """Predict the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, n) if precomputed, or None
            None stands for the training rows, each leaving itself out.

        Returns
        -------
        ndarray of float64, shape (m,) or (m, n_outputs)
        """
        ballots = weigh(self._neighbourhoods(X), self.weights)
        means = average(*ballots, self._responses.reshape(self.n_samples_fit_, -1), self._team())
        if n_lonely := np.count_nonzero(np.isnan(means[:, 0])):
            message = f"{n_lonely} row(s) have no neighbors within the radius; predicting NaN."
            warnings.warn(message, stacklevel=2)
        return means.reshape(len(means), *self._responses.shape[1:])


@public
class KNeighborsRegressor(Averager, KNeighborsSearch):
    """Predict the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Stone, C. J. (1977). Consistent nonparametric regression. The Annals of Statistics 5(4).

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index a copy of ``X``, with targets ``y``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs)

        Returns
        -------
        self
        """
        return self._fit_responses(X, y, self._default_k())


@public
class RadiusNeighborsRegressor(Averager, RadiusSearch):
    """Predict the mean target of the training rows within a radius, or NaN with a warning.

    Parameters
    ----------
    radius : float, default 1.0
    weights
        As for `RadiusNeighborsClassifier`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    Examples
    --------
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index a copy of ``X``, with targets ``y``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs)

        Returns
        -------
        self
        """
        self._default_radius()
        return self._fit_responses(X, y, 10)
