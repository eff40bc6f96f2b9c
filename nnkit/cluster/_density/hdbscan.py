"""HDBSCAN (Campello, Moulavi, Zimek and Sander 2015)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin

from nnkit._core.linkage.dendrogram import by_first_row, cut
from nnkit._core.system.limits import require_memory
from nnkit._estimators.fills import is_ordinary
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._metrics.dataset import Dataset, in_batches
from nnkit._names import public
from nnkit._pickling import Parts
from nnkit._validation import (
    as_dense,
    as_given,
    as_public,
    check_choice,
    check_count,
    check_flag,
    check_positive,
    check_real,
    is_sparse,
)
from nnkit.cluster._density.piles import Piles
from nnkit.cluster._density.selection import Selection
from nnkit.cluster._density.soft import soft_memberships
from nnkit.cluster._density.training import TrainingIndex
from nnkit.cluster._hierarchy.spanning import spanning_tree, spanning_tree_of_matrix
from nnkit.metrics._distances import pairwise_distances

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams
    from nnkit.cluster._density.tree import CondensedTree

_BATCH_ENTRIES = 1 << 22


class _Joins(NamedTuple):
    """Validated new rows, and the training row, height and cluster at which each joins the tree."""

    queries: Any
    anchors: Ids
    heights: Doubles
    labels: Ids


@public
class HDBSCAN(ClusterMixin, DistanceEstimator):
    """Find clusters of varying density: those that last longest as DBSCAN's radius shrinks.

    Parameters
    ----------
    min_cluster_size : int, default 5
    min_samples : int, optional
        The neighbours that measure a point's density, itself included; by default
        ``min_cluster_size``. More gives smoother clusters and more noise.
    cluster_selection_epsilon : float, default 0
        Clusters that part below this distance stay together.
    max_cluster_size : int, optional
        Larger clusters are passed over by ``"eom"``.
    metric, metric_params, algorithm, leaf_size, n_jobs, verbose
        As for `DBSCAN`. Precomputed distances must be symmetric. Points that only infinite or
        unstored distances connect are never joined.
    alpha : float, default 1
        Distances, but not core distances, are divided by this.
    cluster_selection_method : {"eom", "leaf"}, default "eom"
        The most stable clusters (excess of mass), or the smallest.
    allow_single_cluster : bool, default False
    store_centers : {None, "centroid", "medoid", "both"}, default None
        Set ``centroids_`` or ``medoids_``, weighted by ``probabilities_``. The centroid of
        latitudes and longitudes is taken on the sphere.
    copy : bool, default True
        Accepted for scikit-learn's sake. ``X`` is never changed.
    prediction_data : bool, default False
        Accepted for the hdbscan package's sake. Every fitted model can predict.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        -1 for noise. Clusters are numbered in the order of their first rows.
    probabilities_ : ndarray of shape (n,)
        From 0, for noise, to 1 at the heart of a cluster.
    outlier_scores_ : ndarray of shape (n,)
        GLOSH, from 0 to 1; higher is stranger.
    linkage_matrix_ : ndarray of shape (n - 1, 4)
        Single linkage under mutual reachability.
    condensed_tree_ : CondensedTree
        All the clusters that were chosen among.
    cluster_persistence_ : ndarray of shape (n_clusters,)
        From 0 to 1: the range of density over which a cluster keeps its average row, as a share of
        the greatest finite density in the data. A cluster that is only copies of one row has 1.
    exemplar_indices_ : list of n_clusters ndarrays of int64
        The rows at the peaks of each cluster's density. A long cluster has several peaks.
    exemplars_ : list of n_clusters arrays of shape (n_exemplars, d)
        Those rows themselves, unless distances were precomputed.
    centroids_, medoids_ : ndarray of shape (n_clusters, d)
        Each only if ``store_centers`` asks for it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Campello, Moulavi and Sander (2013). Density-based clustering based on hierarchical density
    estimates. PAKDD.

    Campello, Moulavi, Zimek and Sander (2015). Hierarchical density estimates for data clustering,
    visualization, and outlier detection. ACM Transactions on Knowledge Discovery from Data.

    McInnes, Healy and Astels (2017). hdbscan: hierarchical density based clustering. Journal of
    Open Source Software 2(11).

    Examples
    --------
    >>> HDBSCAN(3, min_samples=1).fit_predict([[0], [1], [2], [4], [6], [7], [8]]).tolist()
    [0, 0, 0, -1, 1, 1, 1]
    """

    _TAKES_INFINITY = True
    _were_bits = False
    _PARTS: ClassVar[Parts] = {"_training": TrainingIndex.restore, "_selection": Selection.restore}

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: MetricLike = "euclidean",
        metric_params: MetricParams = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        verbose: bool = False,
        prediction_data: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.verbose = verbose
        self.prediction_data = prediction_data

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Cluster the rows of ``X``. The partition does not depend on their order.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : None
            Ignored.

        Returns
        -------
        self
        """
        size = check_count(self.min_cluster_size, "min_cluster_size")
        if size < 2:
            raise ValueError("min_cluster_size must be at least 2, not 1.")
        k = size if self.min_samples is None else check_count(self.min_samples, "min_samples")
        most = self.max_cluster_size
        most_points = math.inf if most is None else check_count(most, "max_cluster_size")
        epsilon = check_real(self.cluster_selection_epsilon, "cluster_selection_epsilon", 0)
        check_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf"))
        single = check_flag(self.allow_single_cluster, "allow_single_cluster")
        self._min_samples, self._alpha = k, check_positive(self.alpha, "alpha", 1e-6, 1e6)
        check_count(self.leaf_size, "leaf_size")
        check_flag(self.copy, "copy")
        check_flag(self.prediction_data, "prediction_data")
        if self.store_centers is not None:
            check_choice(self.store_centers, "store_centers", ("centroid", "medoid", "both"))
            if self.metric == "precomputed":
                raise ValueError("store_centers needs coordinates, not precomputed distances.")

        data = self._check_data(X, max(k, 2), symmetric=True)
        self._training: TrainingIndex | None = None
        if isinstance(data, Dataset):
            spanning = spanning_tree(data, k, self._alpha, self.algorithm, self._verbose())
            self._training = TrainingIndex(data.kept(), data.metric, self.n_jobs)
            self._were_bits = data.columns.were_bits
        else:
            spanning = spanning_tree_of_matrix(data, self._team(), k, self._alpha)
        self.linkage_matrix_, self._cores = spanning.Z, spanning.cores

        tree = Piles(spanning, data, self._team()).condense(size, k, self._alpha, single)
        tree.look_past_fills(is_ordinary(data))
        by_mass = self.cluster_selection_method
        single &= tree.is_connected
        marks = tree.most_stable(most_points, single) if by_mass == "eom" else tree.leaves(single)
        owners = tree.select(marks, epsilon, single)
        self.labels_, self.probabilities_, self._limits, condensed = tree.flatten(owners, epsilon)
        self._selection = Selection(condensed, self.labels_.copy())
        self.outlier_scores_ = tree.outlier_scores()
        for name in ("centroids_", "medoids_"):
            vars(self).pop(name, None)
        if self.store_centers is not None and isinstance(data, Dataset):
            self._store_centres(data)
        return self

    def _store_centres(self, dataset: Dataset) -> None:
        order = np.argsort(self.labels_, kind="stable")
        groups = np.split(order, np.searchsorted(self.labels_[order], range(len(self._limits))))[1:]
        clusters = [(dataset.values[rows], self.probabilities_[rows]) for rows in groups]
        shape = (len(clusters), dataset.values.shape[1])
        what = f"The {shape[0]:,} centres of {shape[1]:,} columns"
        require_memory(24 * shape[0] * shape[1], what, "Leave store_centers as None.")
        if self.store_centers != "medoid":
            self.centroids_ = np.reshape([_centroid(*each, dataset) for each in clusters], shape)
        if self.store_centers != "centroid":
            self.medoids_ = np.reshape([_medoid(*cluster, dataset) for cluster in clusters], shape)

    @property
    def condensed_tree_(self) -> CondensedTree:
        """All the clusters that were chosen among."""
        self._check_fitted()
        return self._selection.tree

    @property
    def cluster_persistence_(self) -> Doubles:
        """How long each cluster lasts as the density rises, from 0 to 1."""
        self._check_fitted()
        return self._selection.persistence()

    @property
    def exemplar_indices_(self) -> list[Ids]:
        """The numbers of the rows at the peaks of each cluster's density."""
        self._check_fitted()
        return [rows.copy() for rows in self._selection.exemplars]

    @property
    def exemplars_(self) -> list[Floats]:
        """The rows at the peaks of each cluster's density."""
        self._check_fitted()
        if self._training is None:
            raise AttributeError("exemplars_ needs coordinates. Use exemplar_indices_.")
        tables = (as_public(self._training.values[rows]) for rows in self._selection.exemplars)
        return [as_given(table, self._were_bits) for table in tables]

    def predict(self, X: Any) -> Ids:
        """Return the cluster of each row's nearest training row, or -1 if that is out of reach.

        It is in reach if their mutual reachability distance is below that at which the cluster
        merges with another. The clusters do not change.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed
            Precomputed distances are from the new rows to all the training rows.

        Returns
        -------
        ndarray of int64, shape (m,)
        """
        return self._join(X).labels

    def predict_proba(self, X: Any) -> Doubles:
        """Return each row's membership of each cluster. What is left of 1 is its chance of none.

        A row joins the tree by its nearest training row. It leans to the clusters that it meets
        soonest there, and to those with an exemplar near it. A clustered training row's memberships
        sum to its entry in ``probabilities_``.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, n) if precomputed

        Returns
        -------
        ndarray of shape (m, n_clusters)
            Column j is for label j. Between close clusters, the largest may not be `predict`'s.
        """
        queries, anchors, heights, _ = self._join(X)
        return soft_memberships(
            self._selection, self._training, queries, anchors, heights, self._team()
        )

    def _join(self, X: Any) -> _Joins:
        self._check_fitted()
        queries: Any
        k, training = self._min_samples - 1, self._training
        if training is None:
            queries = self._check_new_distances(X)
            found = queries.nearest(max(k, 1), False, self._team())
            lengths, nearest = found.distances[:, 0], found.indices[:, 0]
            cores = found.distances[:, -1] * (k > 0)
        else:
            queries = self._check_new(X)[0]
            lengths, nearest, cores = training.surroundings(queries, k, self._team())
        reach = np.maximum(np.maximum(lengths / self._alpha, cores), self._cores[nearest])
        labels = self.labels_[nearest]
        if len(self._limits):
            labels[~((reach <= self._limits[labels]) & (reach < np.inf))] = -1
        heights = np.maximum(reach, self._selection.tree.exits[nearest])
        return _Joins(queries, nearest, heights, labels)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Ids:
        """Return DBSCAN's clusters of core points, for a radius just below ``cut_distance``.

        Parameters
        ----------
        cut_distance : float
            Only the merges of ``linkage_matrix_`` that are below this are made.
        min_cluster_size : int, default 5
            Clusters of fewer points than this are noise.

        Returns
        -------
        ndarray of int64, shape (n,)
            A label for each training row, and -1 for noise.
        """
        self._check_fitted()
        Z = self.linkage_matrix_
        tops = cut(Z, Z[:, 2] < check_real(cut_distance, "cut_distance", 0))
        tops[np.bincount(tops)[tops] < check_count(min_cluster_size, "min_cluster_size")] = -1
        return by_first_row(tops, 2 * len(tops), self._team())[tops]


def _centroid(X: Floats, shares: Doubles, dataset: Dataset) -> Doubles:
    """Return the weighted mean; for latitudes and longitudes, it is taken on the sphere."""
    if dataset.columns.is_sparse:
        return np.asarray(shares @ X / shares.sum())
    if dataset.metric.is_periodic:
        return _periodic_mean(X, shares, dataset.metric.params["boxsize"])
    if dataset.metric.record.cells == "mixed":
        raise ValueError("Categories have no mean. Use store_centers='medoid'.")
    if dataset.metric.takes_gaps:
        return _mean_of_present(X, shares)
    if dataset.metric.pole is None:
        return np.asarray(np.average(as_given(X, False), 0, shares))
    unit = math.radians(1) if dataset.metric.pole == 90 else 1
    latitude, longitude = unit * X.T.astype(np.float64)
    # As complex numbers, the places' projections on the plane of the equator.
    across = np.average(np.cos(latitude) * np.exp(1j * longitude), weights=shares)
    up = np.average(np.sin(latitude), weights=shares)
    return np.array([math.atan2(up, abs(across)) / unit, np.angle(across) / unit])


def _periodic_mean(X: Floats, shares: Doubles, sizes: Doubles) -> Doubles:
    """Return the mean of the images that are nearest to the circular mean, within the box."""
    mean = np.asarray(np.average(X, 0, shares), np.float64)
    for j in np.flatnonzero(sizes):
        turns = X[:, j] / sizes[j]
        middle = np.angle(np.average(np.exp(2j * np.pi * turns), weights=shares)) / (2 * np.pi)
        mean[j] = np.average(turns - np.rint(turns - middle), weights=shares) % 1 * sizes[j]
    return mean


def _mean_of_present(X: Floats, shares: Doubles) -> Doubles:
    """Return each column's weighted mean, without its NaN; or NaN, if it has nothing else."""
    means = np.ma.average(np.ma.masked_invalid(X), 0, np.broadcast_to(shares[:, None], X.shape))
    return np.asarray(np.ma.filled(means, np.nan))


def _medoid(X: Floats, shares: Doubles, dataset: Dataset) -> Floats:
    options = {**dataset.metric.options, "n_jobs": dataset.team.n_jobs}
    batches = in_batches(X, _BATCH_ENTRIES // len(X))
    blocks = (pairwise_distances(rows, X, **options) for rows in batches)
    totals = [
        _mean_of_present(D.T, shares) if dataset.metric.takes_gaps else np.einsum("ij,j", D, shares)
        for D in blocks
    ]
    best: Floats = as_given(X[[np.argmin(np.concatenate(totals))]], False)
    return np.array(as_dense(best, "A medoid") if is_sparse(best) else best, np.float64).ravel()
