"""Agglomerative clustering as an estimator."""

from __future__ import annotations

import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from nnkit._core.linkage.dendrogram import peaks
from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._metrics.own import MetricLike
from nnkit._metrics.parameters import MetricParams
from nnkit._names import public
from nnkit._validation import check_choice, check_count, check_flag, check_real
from nnkit.cluster._hierarchy.connected import merge_connected
from nnkit.cluster._hierarchy.linkage import METHODS, label_merged, merge_all


@public
class AgglomerativeClustering(ClusterMixin, DistanceEstimator):
    """Merge the nearest clusters until a given number is left, or they are too far apart.

    Parameters
    ----------
    n_clusters : int or None, default 2
    distance_threshold : float, optional
        Clusters at this distance or more are not merged. It needs ``n_clusters=None``.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
        As for `linkage`; by default ``"ward"``.
    metric, p, metric_params, n_jobs
        As for `linkage`. A function of one argument is given ``X``, and returns all its distances.
    connectivity : array-like or sparse matrix of shape (n, n), or callable, optional
        Only clusters that a nonzero entry joins may merge. A callable makes it from ``X``. Single,
        complete, average and weighted linkage then look only at the distances along those edges.
        If it is in several parts, every two are joined where they are nearest, with a warning.
    memory, compute_full_tree, compute_distances
        Accepted for scikit-learn's sake. The whole tree is always built, with its distances.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered in the order of their first rows.
    linkage_matrix_ : ndarray of shape (n - 1, 4)
        For `cut_tree`, or SciPy's ``dendrogram``.
    children_ : ndarray of int64, shape (n - 1, 2)
        The two clusters of each merge.
    distances_ : ndarray of shape (n - 1,)
        The distance of each merge.
    n_clusters_, n_leaves_ : int
        The numbers of clusters and of rows.
    n_connected_components_ : int
        The parts that ``connectivity`` was in; 1 without it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Ward (1963). Hierarchical grouping to optimize an objective function. Journal of the American
    Statistical Association.

    Lance and Williams (1967). A general theory of classificatory sorting strategies: 1.
    Hierarchical systems. The Computer Journal.

    Examples
    --------
    >>> AgglomerativeClustering(2).fit_predict([[0], [1], [5]]).tolist()
    [0, 0, 1]
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        distance_threshold: float | None = None,
        linkage: str = "ward",
        metric: MetricLike = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
        connectivity: Any = None,
        memory: Any = None,
        compute_full_tree: str | bool = "auto",
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.linkage = linkage
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.connectivity = connectivity
        self.memory = memory
        self.compute_full_tree = compute_full_tree
        self.compute_distances = compute_distances

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Cluster the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
            Precomputed distances must be symmetric.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        method = check_choice(self.linkage, "linkage", METHODS)
        check_flag(self.compute_distances, "compute_distances")
        if self.compute_full_tree != "auto":
            check_flag(self.compute_full_tree, "compute_full_tree")
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Exactly one of n_clusters and distance_threshold must be None.")
        k = 0 if self.n_clusters is None else check_count(self.n_clusters, "n_clusters")
        threshold = 0 if k else check_real(self.distance_threshold, "distance_threshold", 0)

        data, team = self._check_data(X, max(k, 2), symmetric=True), self._team()
        if _makes_matrices(self.metric, self.metric_params):
            data = self._matrix_of(data)
        if self.connectivity is None:
            Z, n_parts = merge_all(data, method, team), 1
        else:
            graph = self.connectivity(X) if callable(self.connectivity) else self.connectivity
            Z, n_parts = merge_connected(data, graph, method, team)
            # Distances may fall from one merge to the next. This is scikit-learn's rule for that.
            k = k or 1 + int(np.count_nonzero(Z[:, 2] >= threshold))
        n = self.n_leaves_ = len(Z) + 1
        made = np.arange(n - 1) < n - k if k else peaks(Z) < threshold
        self.labels_, self.n_clusters_ = (
            label_merged(Z, made, team),
            n - int(np.count_nonzero(made)),
        )
        self.linkage_matrix_, self.n_connected_components_ = Z, n_parts
        self.children_, self.distances_ = Z[:, :2].astype(np.int64), Z[:, 2]
        return self

    def _matrix_of(self, data: Any) -> Precomputed:
        distances = data.metric.own(data.values, **self.metric_params or {})
        matrix = Precomputed(distances, self._team(), square=True).symmetric(self._team())
        if matrix.n_rows != data.n_rows:
            raise ValueError(f"metric returned {matrix.n_rows} rows, but X has {data.n_rows}.")
        return matrix


def _makes_matrices(metric: Any, params: MetricParams) -> bool:
    """Say whether a metric needs one argument, the table, as scikit-learn's does here."""
    if not callable(metric):
        return False
    try:
        call = inspect.signature(metric).bind(None, **params or {})
    except (TypeError, ValueError):
        return False
    return next(iter(call.arguments.values())) is None  # and not a tuple, for *args
