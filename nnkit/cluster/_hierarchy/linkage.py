"""Agglomerative clustering's tree of merges, and cutting it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.linkage.dendrogram import by_first_row, cut, from_edges, peaks
from nnkit._core.linkage.merging_matrix import MatrixClusters
from nnkit._core.linkage.merging_scan import ScanClusters
from nnkit._core.linkage.merging_sparse import SparseClusters
from nnkit._core.linkage.merging_tree import TreeClusters
from nnkit._core.runtime.limits import require_memory
from nnkit._engines.choice import wants_tree
from nnkit._engines.kdtree import SlotTree
from nnkit._estimators.copies import Distinct
from nnkit._estimators.matrices import Precomputed, refuse_distances_as_points
from nnkit._linalg.origin import from_safe_origin
from nnkit._metrics.dataset import Dataset, check_dataset
from nnkit._metrics.metric import is_precomputed
from nnkit._validation import as_floats, check_choice, check_count, check_real, check_team
from nnkit.cluster._hierarchy.spanning import sorted_merges, spanning_tree, spanning_tree_of_matrix
from nnkit.metrics._distances import fill_distances

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.linkage.merging import Clusters
    from nnkit._core.runtime.types import Doubles, Ids, Mask
    from nnkit._metrics.parameters import MetricParams

_OF_CENTRES = ("ward", "centroid", "median")
METHODS = ("single", "complete", "average", "weighted", *_OF_CENTRES)


def linkage(
    X: Any,
    method: str = "single",
    *,
    metric: str = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
) -> Doubles:
    """Merge the two nearest clusters again and again, until one is left.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The distance between clusters, as SciPy defines them; by default ``"single"``. Complete,
        average and weighted linkage need 8 n² bytes. The last three are Euclidean only.
    metric : str, default "euclidean"
        Any of `knn`'s, or ``"precomputed"`` for a symmetric matrix.
    p, metric_params, n_jobs
        As for `knn`.

    Returns
    -------
    ndarray of float64, shape (n - 1, 4)
        SciPy's linkage matrix. Row i holds the two clusters that make cluster n + i, their
        distance, and its size.

    References
    ----------
    Ward (1963). Hierarchical grouping to optimize an objective function. Journal of the American
    Statistical Association.

    Lance and Williams (1967). A general theory of classificatory sorting strategies: 1.
    Hierarchical systems. The Computer Journal.

    Müllner (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Examples
    --------
    >>> linkage([[0], [1], [5]], "complete").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 5.0, 3.0]]
    """
    check_choice(method, "method", METHODS)
    if is_precomputed(metric):
        team = check_team(n_jobs)
        return merge_all(Precomputed(X, team, square=True).symmetric(team), method, n_jobs)
    dataset = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True)
    dataset.metric.require_distance("linkage")
    refuse_distances_as_points(dataset.values)
    return merge_all(dataset, method, n_jobs)


def merge_all(data: Dataset | Precomputed, method: str, n_jobs: int | None) -> Doubles:
    """Return the linkage matrix of validated data."""
    n = data.n_rows
    if n < 2:
        raise ValueError(f"X has n_samples={n}, but a linkage needs 2.")
    if method in _OF_CENTRES:
        if isinstance(data, Dataset):
            data.metric.require_open(f"{method.title()} linkage", "single or average linkage")
        if (
            not isinstance(data, Dataset)
            or not data.metric.record.is_norm
            or data.metric.power != 2
        ):
            raise ValueError(f"{method.title()} linkage needs points, and metric='euclidean'.")
        return _of_centres(data, method)

    team = check_team(n_jobs)
    if method == "single":
        if isinstance(data, Dataset):
            return spanning_tree(data).Z
        Z = spanning_tree_of_matrix(data, team).Z
        if n_gaps := np.count_nonzero(Z[:, 2] == np.inf):
            raise ValueError(
                f"The sparse distances fall into {n_gaps + 1} unconnected parts. Store more of "
                "them, or cluster each part alone."
            )
        return Z

    if isinstance(data, Dataset):
        points = data.by_row(borrow=True)
        distinct = Distinct.of(points, team)
        points, distances = points[distinct.rows], _empty_matrix(len(distinct.rows), method)
        fill_distances(data.metric, points, points, data.columns.magnitude, distances, team)
    elif data.columns is not None:
        raise TypeError(f"X is sparse, but {method} linkage needs every distance.")
    else:
        distinct = Distinct(np.arange(n), np.ones(n, np.int64), np.arange(n))
        distances = _empty_matrix(n, method)
        distances[:] = data.matrix()
    clusters = MatrixClusters(distances, distinct.counts, method, team)
    clusters.merge_mutual()
    return sorted_merges(n, *distinct.with_copies(clusters.ends, clusters.costs, np.zeros(n)))


def _empty_matrix(n: int, method: str) -> Doubles:
    advice = "Single, Ward, centroid and median linkage need none."
    require_memory(8 * n * n, f"The {n:,} x {n:,} distances for {method} linkage", advice)
    return np.empty((n, n))


def _of_centres(dataset: Dataset, method: str) -> Doubles:
    # Shift the points towards the origin, so that centres lose few digits to rounding, and scale
    # them to a magnitude near 1, so that squared distances cannot overflow.
    points, n = from_safe_origin(dataset.by_row(borrow=True)), dataset.n_rows
    values = points.data if dataset.columns.is_sparse else points
    exponent = math.frexp(max(points.max(), -points.min()))[1]
    np.ldexp(values, -exponent, out=values)
    del values
    distinct = Distinct.of(points, dataset.team)
    if len(distinct.rows) < n:
        points = points[distinct.rows]
    centres, team = dataset.with_points(points), dataset.team
    clusters: Clusters
    if dataset.columns.is_sparse:
        clusters = SparseClusters(points, distinct.counts, method, team)
    elif wants_tree("auto", centres, 1) or not dataset.metric.allows_screen:
        engine = SlotTree(centres)
        distinct = distinct.reordered(engine.order)
        clusters = TreeClusters(engine.tree, distinct.counts, method, team)
        del engine
    else:
        clusters = ScanClusters(points, distinct.counts, method, team)
    del points, centres
    if method == "ward":
        clusters.merge_mutual()
    else:
        clusters.merge_cheapest()
    heights = np.ldexp(np.sqrt(2 * clusters.costs), exponent)
    edges = distinct.with_copies(clusters.ends, heights, np.zeros(n))
    del clusters
    return (sorted_merges if method == "ward" else from_edges)(n, *edges)


def cut_tree(Z: ArrayLike, *, n_clusters: int | None = None, distance: float | None = None) -> Ids:
    """Label the points, by stopping a linkage at a number of clusters or at a distance.

    Parameters
    ----------
    Z : array-like of shape (n - 1, 4)
        A linkage matrix.
    n_clusters : int, optional
        Exactly this many clusters result, even if merges tie or their distances decrease.
    distance : float, optional
        A cluster is kept whole if no merge within it is above this. Give one of the two.

    Returns
    -------
    ndarray of int64, shape (n,)
        Clusters are numbered from 0, in the order of their first rows.

    References
    ----------
    Johnson (1967). Hierarchical clustering schemes. Psychometrika.

    Examples
    --------
    >>> cut_tree([[0, 1, 1, 2], [2, 3, 5, 3]], n_clusters=2).tolist()
    [0, 0, 1]
    """
    merges = check_linkage(Z)
    if (n_clusters is None) == (distance is None):
        raise ValueError("Give exactly one of n_clusters and distance.")
    if distance is not None:
        return label_merged(merges, peaks(merges) <= check_real(distance, "distance", 0))
    n = len(merges) + 1
    return label_merged(merges, np.arange(n - 1) < n - check_count(n_clusters, "n_clusters", n))


def label_merged(Z: Doubles, made: Mask) -> Ids:
    """Label the points as they stand once the marked merges are made."""
    tops = cut(Z, made)
    return by_first_row(tops, 2 * len(tops))[tops]


def check_linkage(Z: ArrayLike) -> Doubles:
    """Validate a linkage matrix."""
    merges = np.ascontiguousarray(as_floats(Z, "Z")[0], np.float64)
    if merges.ndim != 2 or merges.shape[1] != 4:
        raise ValueError(f"Z must be a linkage matrix of shape (n - 1, 4), not {merges.shape}.")
    m, children = len(merges), merges[:, :2]
    if not np.array_equal(np.sort(children, axis=None), np.arange(2 * m)):
        raise ValueError(f"Z must merge each of the clusters 0 to {2 * m - 1} exactly once.")
    wrong = (children.max(axis=1) > m + np.arange(m)) | ~(merges[:, 2] >= 0)
    if wrong.any():
        raise ValueError(
            f"Row {np.argmax(wrong)} of Z merges a cluster before it is made, or has a distance "
            "that is negative or NaN."
        )
    return merges
