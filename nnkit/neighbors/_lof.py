"""The local outlier factor (Breunig, Kriegel, Ng and Sander 2000)."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nnkit._core.learners.reaches import mean_ratios, mean_reaches
from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.contamination import check_contamination, offset, verdicts
from nnkit._estimators.copies import copy_leaders, listed_copies, noise_limit
from nnkit._estimators.graphs import check_graph
from nnkit._estimators.protocol import all_or_nothing
from nnkit._estimators.search import KNeighborsSearch
from nnkit._metrics.gaps import require_neighbours
from nnkit._names import public
from nnkit._validation import check_count, check_flag

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams
    from nnkit.index._graph import KnnGraph

_USUAL_LIMIT = 1.5
_BATCH_NEIGHBOURS = 1 << 20


def _judges_new_rows(model: LocalOutlierFactor) -> bool:
    if not model.novelty:
        raise AttributeError("New rows need novelty=True. For the training rows, use fit_predict.")
    return True


def _judges_training_rows(model: LocalOutlierFactor) -> bool:
    if model.novelty:
        raise AttributeError("fit_predict needs novelty=False. For new rows, use predict.")
    return True


@public
class LocalOutlierFactor(OutlierMixin, KNeighborsSearch):
    """Score rows by how much sparser their surroundings are than their neighbours'.

    A row with ``n_neighbors`` or more copies, equal or apart only by rounding, reaches as far as
    the nearest distinct row. So scores beside a pile stay finite and do not depend on units.

    Parameters
    ----------
    n_neighbors : int, default 20
    contamination : "auto" or float, default "auto"
        The share of the training rows to call outliers. ``"auto"`` calls those above 1.5.
    novelty : bool, default False
        Judge new rows with `predict`, rather than the training rows with `fit_predict`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n,)
        About 1 for an ordinary training row, and higher for a stranger one.
    negative_outlier_factor_ : ndarray of shape (n,)
        Those scores, negated.
    n_neighbors_ : int
    offset_ : float
        A negated score below this is an outlier.
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Breunig, M. M., Kriegel, H.-P., Ng, R. T. and Sander, J. (2000). LOF: identifying density-based
    local outliers. Proceedings of ACM SIGMOD.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        contamination: str | float = "auto",
        novelty: bool = False,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.novelty = novelty
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, *, graph: KnnGraph | None = None) -> Self:
        """Score the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : None
            Ignored.
        graph : KnnGraph, optional
            The neighbours of ``X`` from `knn_graph`, which spare the search.

        Returns
        -------
        self
        """
        contamination = check_contamination(self.contamination)
        check_flag(self.novelty, "novelty")
        wanted = check_count(self.n_neighbors, "n_neighbors")
        data = self._fit_index(X, wanted, least_rows=2)
        self.n_neighbors_ = k = min(wanted, self.n_samples_fit_ - 1)
        if wanted > self.n_samples_fit_:
            warnings.warn(
                f"n_neighbors is {wanted}, but there are only {k} other rows.", stacklevel=3
            )
        if graph is None:
            found = self._nearest(None, k)
        elif isinstance(data, Precomputed):
            raise ValueError("graph cannot be used with metric='precomputed'.")
        else:
            found = check_graph(graph, data.values, data.metric, k)

        require_neighbours(found.distances)
        self._reaches = found.distances[:, -1].copy()
        limit = noise_limit(data, self._reaches.min())
        if self._reaches.min() <= limit:
            self._reach_beyond_piles(data, found, limit)
        self._sparseness = self._mean_reach(found)
        self.outlier_scores_ = self._factors(found, self._sparseness)
        self.negative_outlier_factor_ = -self.outlier_scores_
        self.offset_ = offset(self.outlier_scores_, contamination, _USUAL_LIMIT)
        return self

    def _default_k(self) -> int:
        return self.n_neighbors_

    def _reach_beyond_piles(
        self, data: Dataset | Precomputed, found: Neighbors, limit: float
    ) -> None:
        if not isinstance(data, Precomputed) and not data.metric.record.separates_rows:
            leaders, piled = listed_copies(data, found), np.flatnonzero(self._reaches == 0)
        else:
            leaders = copy_leaders(found, limit)
            piled = np.flatnonzero(leaders[found.indices[:, -1]] == leaders)
        if isinstance(data, Precomputed):
            gaps = data.least_above(limit, piled)
        else:
            assert self._engine is not None
            # Only the first row of each set of copies is a query or a candidate neighbour.
            leads = leaders == np.arange(len(leaders))
            asking, pile_of = np.unique(leaders[piled], return_inverse=True)
            gaps, k = np.full(len(asking), np.inf), 1
            while k < np.count_nonzero(leads) and len(unmet := np.flatnonzero(np.isinf(gaps))):
                k = min(2 * k, len(leads))
                for batch in np.array_split(unmet, len(unmet) * k // _BATCH_NEIGHBOURS + 1):
                    points = data.metric.points(data.values[asking[batch]], "X", data.team)
                    near = self._engine.nearest(points, k, allowed=leads).distances
                    gaps[batch] = near.min(axis=1, where=near > limit, initial=np.inf)
            gaps = gaps[pile_of]
        # A pile with no distinct neighbour takes the least distance above rounding, or else a tiny
        # one: its density stays finite, and rows away from it get very high scores.
        least = found.distances.min(where=found.distances > limit, initial=np.inf)
        least = least if least < np.inf else max(limit, 2.0**-500)
        self._reaches[piled] = np.where(gaps < np.inf, gaps, least)

    def _mean_reach(self, found: Neighbors) -> Doubles:
        """Return the inverse of each row's local reachability density."""
        return mean_reaches(*found, self._reaches, self._team())

    def _factors(self, found: Neighbors, sparseness: Doubles) -> Doubles:
        return mean_ratios(sparseness, found.indices, self._sparseness, self._team())

    @available_if(_judges_training_rows)
    def fit_predict(self, X: ArrayLike, y: None = None, *, graph: KnnGraph | None = None) -> Ids:
        """Fit, and return -1 for each outlier in ``X`` and 1 for each other row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
            The training rows. The method exists only with ``novelty=False``.
        y : None
            Ignored.
        graph : KnnGraph, optional
            The neighbours of ``X`` from `knn_graph`, which spare the search.

        Returns
        -------
        ndarray of int64, shape (n,)
        """
        self.fit(X, graph=graph)
        return verdicts(self.negative_outlier_factor_ - self.offset_)

    @available_if(_judges_new_rows)
    def score_samples(self, X: ArrayLike) -> Doubles:
        """Return the negated factor of each new row: lower is stranger.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed
            New rows. The method exists only with ``novelty=True``.

        Returns
        -------
        ndarray of float64, shape (m,)
        """
        found = self.kneighbors(X)
        require_neighbours(found.distances)
        return -self._factors(found, self._mean_reach(found))

    @available_if(_judges_new_rows)
    def decision_function(self, X: ArrayLike) -> Doubles:
        """Return `score_samples` less ``offset_``: negative for outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed
            New rows. The method exists only with ``novelty=True``.

        Returns
        -------
        ndarray of float64, shape (m,)
        """
        return self.score_samples(X) - self.offset_

    @available_if(_judges_new_rows)
    def predict(self, X: ArrayLike | None = None) -> Ids:
        """Return -1 for each new row that is an outlier, and 1 for each other.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed, optional
            By default, the training rows are judged as `fit_predict` would. The method exists only
            with ``novelty=True``.

        Returns
        -------
        ndarray of int64, shape (m,)
        """
        if X is None:
            self._check_fitted()
            return verdicts(self.negative_outlier_factor_ - self.offset_)
        return verdicts(self.decision_function(X))
