"""The clusterers as functions, under scikit-learn's names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkit.cluster._density.dbscan import DBSCAN
from nnkit.cluster._kmeans.model import KMeans
from nnkit.cluster._spectral.model import SpectralClustering

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Ids
    from nnkit._metrics.own import MetricLike


def dbscan(
    X: Any,
    eps: float = 0.5,
    *,
    metric: MetricLike = "minkowski",
    sample_weight: ArrayLike | None = None,
    **kwargs: Any,
) -> tuple[Ids, Ids]:
    """Cluster the rows of ``X`` by `DBSCAN`.

    Parameters
    ----------
    X, sample_weight
        As for `DBSCAN.fit`.
    eps, metric, **kwargs
        The parameters of `DBSCAN`.

    Returns
    -------
    core_samples : ndarray of int64, shape (n_cores,)
        The row numbers of the core points.
    labels : ndarray of int64, shape (n,)
        -1 for noise.

    Examples
    --------
    >>> dbscan([[0], [1], [5]], 1.5, min_samples=2)
    (array([0, 1]), array([ 0,  0, -1]))
    """
    model = DBSCAN(eps, metric=metric, **kwargs).fit(X, sample_weight=sample_weight)
    return model.core_sample_indices_, model.labels_


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    return_n_iter: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Cluster the rows of ``X`` by `KMeans`.

    Parameters
    ----------
    X, sample_weight
        As for `KMeans.fit`.
    n_clusters, **kwargs
        The parameters of `KMeans`.
    return_n_iter : bool, default False

    Returns
    -------
    centres : ndarray of float64, shape (n_clusters, d)
    labels : ndarray of int64, shape (n,)
    inertia : float
    n_iter : int
        Only with ``return_n_iter``.

    Examples
    --------
    >>> centres, labels, inertia = k_means([[0], [2], [9]], 2, init=[[0], [9]])
    >>> centres.tolist(), labels.tolist(), inertia
    ([[1.0], [9.0]], [0, 0, 1], 2.0)
    """
    model = KMeans(n_clusters, **kwargs).fit(X, sample_weight=sample_weight)
    found = model.cluster_centers_, model.labels_, model.inertia_
    return (*found, model.n_iter_) if return_n_iter else found


def spectral_clustering(affinity: Any, **kwargs: Any) -> Ids:
    """Cut a graph of similarities by `SpectralClustering`.

    Parameters
    ----------
    affinity : array-like or sparse matrix of shape (n, n)
        With no negative entry.
    **kwargs
        The other parameters of `SpectralClustering`.

    Returns
    -------
    ndarray of int64, shape (n,)
        Each row's cluster.

    Examples
    --------
    >>> path = [[0, 9, 0, 0], [9, 0, 1, 0], [0, 1, 0, 9], [0, 0, 9, 0]]
    >>> spectral_clustering(path, n_clusters=2, random_state=0).tolist()
    [0, 0, 1, 1]
    """
    return SpectralClustering(affinity="precomputed", **kwargs).fit(affinity).labels_
