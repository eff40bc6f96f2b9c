"""DBSCAN."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_matrix, isspmatrix
from sklearn.base import ClusterMixin

from nnkit._core.density.given import nearest_cores
from nnkit._core.linkage.dendrogram import by_first_row
from nnkit._core.runtime.arrays import marked, take
from nnkit._engines.choice import wants_tree
from nnkit._engines.precomputed import check_points_or_matrix
from nnkit._engines.results import check_k
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing, check_weights
from nnkit._metrics.dataset import Dataset, take_rows
from nnkit._names import public
from nnkit._pickling import Parts
from nnkit._validation import as_given, as_public, check_count, check_positive, check_team
from nnkit.cluster._density.cores import (
    IntegerWeights,
    by_postings,
    by_scan,
    from_matrix,
    in_tree,
)
from nnkit.cluster._density.training import TrainingIndex
from nnkit.cluster._hierarchy.spanning import core_distances

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


@public
class DBSCAN(ClusterMixin, DistanceEstimator):
    """Find clusters as regions of at least a given density, in linear memory.

    A core point has ``min_samples`` points within ``eps``. Core points within ``eps`` of each other
    share a cluster. Any other point joins its nearest core point within ``eps``, or is noise.

    Parameters
    ----------
    eps : float, default 0.5
        The radius, boundary included. `k_distances` helps to choose it.
    min_samples : int, default 5
        It counts the point itself. With ``sample_weight``, it is a total weight.
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"`` for a dense or sparse matrix.
    p : float, optional
        The power of ``metric="minkowski"``, which may also be in ``metric_params``.
    metric_params : dict, optional
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default "auto"
        It affects only speed.
    leaf_size : int, default 30
        Accepted for scikit-learn's sake.
    n_jobs : int, optional
        The number of threads; by default, every usable core.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        -1 for noise. Clusters are numbered in the order of their first core rows.
    core_sample_indices_ : ndarray of int64, shape (n_cores,)
        The row numbers of the core points, ascending.
    components_ : ndarray of shape (n_cores, d)
        The core rows of ``X``, which are sparse if it is. If precomputed, they have n columns.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996). A density-based algorithm for discovering clusters in
    large spatial databases with noise. KDD.

    Examples
    --------
    >>> DBSCAN(1.5, min_samples=2).fit_predict([[0], [1], [5], [8], [9]]).tolist()
    [0, 0, -1, 1, 1]
    """

    _TAKES_INFINITY = True
    _PARTS: ClassVar[Parts] = {"_training": TrainingIndex.restore}

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of ``X``. The partition does not depend on their order.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            What each row counts towards ``min_samples``; by default 1. None may be negative.

        Returns
        -------
        self
        """
        self._eps = eps = check_positive(self.eps, "eps")
        min_samples = check_count(self.min_samples, "min_samples", 2**62)
        check_count(self.leaf_size, "leaf_size")
        data = self._check_data(X)
        n, team = data.n_rows, self._team()
        counted = IntegerWeights.of(check_weights(sample_weight, n), n, min_samples, team)
        self._training = None
        if isinstance(data, Dataset):
            tree = wants_tree(self.algorithm, data, min_samples)
            scan = by_postings if data.columns.is_sparse else by_scan
            cores, names = (in_tree if tree else scan)(data, eps, counted, self._verbose())
            listed = marked(cores, team)
            rows = as_public(take_rows(data.values, listed, team))
            self.components_ = as_given(rows, data.columns.were_bits)
            self._training = TrainingIndex(rows, data.metric, self.n_jobs)
        else:
            cores, names = from_matrix(data, eps, counted, team)
            listed = marked(cores, team)
            self.components_ = take_rows(data.matrix(), listed, team)
        if isspmatrix(X):
            self.components_ = csr_matrix(self.components_)
        self.core_sample_indices_ = listed
        self.labels_ = take(by_first_row(take(names, listed, team), n, team), names, team)
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Ids:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of int64, shape (n,)
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Ids:
        """Return the cluster of each row's nearest core point within ``eps``, or -1.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed
            Precomputed distances are from the new rows to all the training rows.

        Returns
        -------
        ndarray of int64, shape (m,)
        """
        self._check_fitted()
        cores = self.core_sample_indices_
        if self._training is None:
            is_core = np.isin(np.arange(len(self.labels_)), cores)
            nearest = nearest_cores(self._check_new_distances(X), self._eps, is_core, self._team())
        else:
            nearest = self._training.nearest(self._check_new(X)[0], self._eps)[1]
            nearest[nearest >= 0] = cores[nearest[nearest >= 0]]
        return np.where(nearest >= 0, self.labels_[nearest], -1)


def k_distances(
    X: ArrayLike,
    k: int,
    *,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
) -> Doubles:
    """Return every row's distance to its k-th nearest other row, ascending.

    With ``k = min_samples - 1``, the rows at up to ``eps`` are `DBSCAN`'s core points. A good
    ``eps`` is where the curve turns upward.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
    k : int
        At most n - 1.
    metric, p, metric_params, n_jobs
        As for `knn`, or ``"precomputed"``. A row of a sparse matrix that stores fewer than k others
        then gives infinity.

    Returns
    -------
    ndarray of float64, shape (n,)

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996). A density-based algorithm for discovering clusters in
    large spatial databases with noise. KDD.

    Examples
    --------
    >>> k_distances([[0], [1], [5]], 1).tolist()
    [1.0, 1.0, 4.0]
    """
    data = check_points_or_matrix(X, metric, p, metric_params, n_jobs, infinite=True)
    k = check_k(k, data.n_rows, 0, True)
    if not isinstance(data, Dataset):
        return np.sort(data.smallest(k, True, check_team(n_jobs)).distances[:, -1])
    data.metric.require_distance("k_distances")
    return np.sort(core_distances(data, k + 1))
