"""Agglomerative clustering's tree of merges, and cutting it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.linkage.dendrogram import by_first_row, cut, find_faults, from_edges, peaks
from nnkit._core.linkage.leaf_order import leaf_starts, reorder
from nnkit._core.linkage.merging_matrix import MatrixClusters
from nnkit._core.linkage.merging_scan import ScanClusters
from nnkit._core.linkage.merging_sparse import SparseClusters
from nnkit._core.linkage.merging_tree import TreeClusters
from nnkit._core.linkage.prim import edges_by_column, edges_by_row, spanning_edges
from nnkit._core.runtime.arrays import ramp
from nnkit._core.runtime.team import Team
from nnkit._engines.choice import wants_tree
from nnkit._engines.kdtree import SlotTree
from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.copies import Distinct
from nnkit._estimators.matrices import refuse_distances_as_points
from nnkit._linalg.origin import from_safe_origin
from nnkit._metrics.dataset import Dataset, check_dataset, take_rows
from nnkit._metrics.gaps import require_every_pair
from nnkit._metrics.metric import is_precomputed
from nnkit._validation import (
    as_floats,
    check_choice,
    check_count,
    check_flag,
    check_real,
    check_team,
    magnitude_of,
)
from nnkit.cluster._hierarchy.given import Condensed, check_condensed, square_matrix
from nnkit.cluster._hierarchy.spanning import sorted_merges, spanning_tree, spanning_tree_of_matrix

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.linkage.merging import Clusters
    from nnkit._core.runtime.types import Doubles, Ids, Mask
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

OF_CENTRES = ("ward", "centroid", "median")
# A union may be nearer to a third cluster than its parts were to each other.
_INVERTING = ("centroid", "median")
METHODS = ("single", "complete", "average", "weighted", *OF_CENTRES)
# Up to this many rows, a matrix takes at most 32 MB. It is faster than searches among centres for
# few rows, and for so many more with each column: most where each merge needs its own search.
_MATRIX_ROWS, _FEW_ROWS = 2048, 200
_ROWS_PER_COLUMN = {"ward": 8, "centroid": 32, "median": 32}
# Up to about this many short rows, or half as many long ones, measuring every pair for single
# linkage costs less than setting up searches.
_PRIM_ROWS, _SHORT = 360, 64


def linkage(
    X: Any,
    method: str = "single",
    metric: MetricLike = "euclidean",
    optimal_ordering: bool = False,
    *,
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
) -> Doubles:
    """Merge the two nearest clusters again and again, until one is left.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        Or the n (n - 1) / 2 distances of SciPy's ``pdist``, in a 1-D array.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The distance between clusters, as SciPy defines them; by default ``"single"``. Complete,
        average and weighted linkage need 8 n² bytes. The last three are for Euclidean distances,
        and need as much if they are given those in place of points.
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"`` for a symmetric matrix. A 1-D ``X`` is taken to be in
        this metric already.
    optimal_ordering : bool, default False
        Swap the two clusters of some merges, so that the distances between neighbouring leaves have
        the least sum. It takes cubic time, and 16 n² bytes.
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

    Bar-Joseph, Gifford and Jaakkola (2001). Fast optimal leaf ordering for hierarchical
    clustering. Bioinformatics.

    Examples
    --------
    >>> linkage([[0], [1], [5]], "complete").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 5.0, 3.0]]
    """
    check_choice(method, "method", METHODS)
    is_ordered, team = check_flag(optimal_ordering, "optimal_ordering"), check_team(n_jobs)
    data: Dataset | Precomputed | Condensed
    if (is_matrix := is_precomputed(metric)) or _is_flat(X):
        if p != 2 or metric_params:
            raise ValueError("X holds distances already, so p and metric_params cannot apply.")
        is_square = is_matrix and not _is_flat(X)
        data = (
            Precomputed(X, team, square=True).symmetric(team)
            if is_square
            else check_condensed(X, team)
        )
    else:
        data = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True)
        data.metric.require_distance("linkage")
        refuse_distances_as_points(data.values)
    Z = merge_all(data, method, team)
    if is_ordered:
        starts = leaf_starts(Z)
        leaves = np.argsort(starts[: data.n_rows])
        gaps = square_matrix(data, team, "optimal_ordering", 2)[np.ix_(leaves, leaves)]
        reorder(Z, starts, gaps, team)
    return Z


def _is_flat(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and np.isscalar(X[0])
    return getattr(X, "ndim", None) == 1


def merge_all(data: Dataset | Precomputed | Condensed, method: str, team: Team) -> Doubles:
    """Return the linkage matrix of validated data."""
    n = data.n_rows
    if n < 2:
        raise ValueError(f"X has n_samples={n}, but a linkage needs 2.")
    if isinstance(data, Dataset) and method not in OF_CENTRES:
        require_every_pair(data.metric, data.values, team, "Linkage")
    if method == "single":
        return _single(data, team)
    if isinstance(data, Dataset) and method in OF_CENTRES:
        _require_euclidean(data, method)
        if not _suits_matrix(data, method):
            return _of_centres(data, method)
    return _by_matrix(data, method, team)


def _suits_matrix(dataset: Dataset, method: str) -> bool:
    n, d = dataset.values.shape
    if n <= d and not (dataset.columns.is_sparse or dataset.metric.allows_screen):
        return True  # the matrix is smaller than the centres
    return bool(n <= min(_MATRIX_ROWS, _FEW_ROWS + _ROWS_PER_COLUMN[method] * d))


def _by_matrix(data: Dataset | Precomputed | Condensed, method: str, team: Team) -> Doubles:
    n, scale, distinct = data.n_rows, 1.0, None
    if isinstance(data, Dataset):
        points = data.by_row(borrow=True)
        if (found := Distinct.under(data.metric, points, team)).has_copies:
            distinct, points = found, take_rows(points, found.rows, team)
        data = data.with_points(points)
        scale = _unit_scale(data.metric.extent(data.columns.magnitude))
    sizes = ramp(n, team, 1, 0) if distinct is None else distinct.counts
    distances = square_matrix(data, team, f"{method} linkage")
    clusters = MatrixClusters(distances, scale, sizes, method, team)
    _merge(clusters, method)
    if method in OF_CENTRES:
        clusters.take_roots(2 if method == "ward" else 1, scale)
    ends, heights = clusters.ends, clusters.costs
    if distinct is not None:
        ends, heights = distinct.with_copies(ends, heights, np.zeros(n), team)
    return _tree(n, ends, heights, method, team)


def _unit_scale(magnitude: float) -> float:
    """Return a power of 2 that brings a magnitude near 1, so that squares cannot overflow."""
    return math.ldexp(1, min(-math.frexp(magnitude)[1], 1023))


def _merge(clusters: Clusters, method: str) -> None:
    if method in _INVERTING:
        clusters.merge_cheapest()
    else:
        clusters.merge_mutual()


def _tree(n: int, ends: Ids, heights: Doubles, method: str, team: Team) -> Doubles:
    return (from_edges if method in _INVERTING else sorted_merges)(n, ends, heights, team)


def _single(data: Dataset | Precomputed | Condensed, team: Team) -> Doubles:
    if isinstance(data, Dataset):
        n, d = data.values.shape
        prim, most = edges_by_column, _PRIM_ROWS
        if d > _SHORT:
            prim, most = edges_by_row, _PRIM_ROWS // 2
        if n > most or data.columns.is_sparse or not data.metric.allows_tree:
            return spanning_tree(data).Z
        return sorted_merges(n, *prim(data.by_row(borrow=True), data.metric.distance, team), team)
    if isinstance(data, Condensed):
        edges = spanning_edges(data.values, np.zeros(data.n_rows), 1, team)
        return sorted_merges(data.n_rows, *edges, team)
    Z = spanning_tree_of_matrix(data, team).Z
    if n_gaps := np.count_nonzero(Z[:, 2] == np.inf):
        raise ValueError(
            f"The sparse distances fall into {n_gaps + 1} unconnected parts. Store more of "
            "them, or cluster each part alone."
        )
    return Z


def _require_euclidean(dataset: Dataset, method: str) -> None:
    dataset.metric.require_open(f"{method.title()} linkage", "single or average linkage")
    if not dataset.metric.record.is_norm or dataset.metric.power != 2:
        raise ValueError(
            f"{method.title()} linkage needs metric='euclidean', or a weighted form of it. "
            "'average' and 'complete' linkage take any metric."
        )


def as_centres(dataset: Dataset, method: str) -> tuple[Any, float]:
    """Return a float64 copy of Euclidean points, and the `_unit_scale` that it was multiplied by.

    They are shifted towards the origin first, so that centres lose few digits to rounding.
    """
    _require_euclidean(dataset, method)
    points = from_safe_origin(dataset.by_row(borrow=True), dataset.team)
    values = points.data if dataset.columns.is_sparse else points
    values *= (scale := _unit_scale(magnitude_of(points, dataset.team)))
    return points, scale


def _of_centres(dataset: Dataset, method: str) -> Doubles:
    (points, scale), n = as_centres(dataset, method), dataset.n_rows
    distinct = Distinct.of(points, dataset.team)
    if len(distinct.rows) < n:
        points = take_rows(points, distinct.rows, dataset.team)
    centres, team = dataset.with_points(points), dataset.team
    clusters: Clusters
    if dataset.columns.is_sparse:
        clusters = SparseClusters(points, distinct.counts, method, team)
    elif wants_tree("auto", centres, 1) or not dataset.metric.allows_screen:
        engine = SlotTree(centres)
        distinct = distinct.reordered(engine.order, team)
        clusters = TreeClusters(engine.tree, distinct.counts, method, team)
        del engine
    else:
        clusters = ScanClusters(points, distinct.counts, method, team)
    del points, centres
    _merge(clusters, method)
    clusters.take_roots(2, scale)
    edges = distinct.with_copies(clusters.ends, clusters.costs, np.zeros(n), team)
    del clusters
    return _tree(n, *edges, method, team)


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
        return label_merged(merges, peaks(merges) <= check_real(distance, "distance", 0), Team())
    n = len(merges) + 1
    return label_merged(
        merges, np.arange(n - 1) < n - check_count(n_clusters, "n_clusters", n), Team()
    )


def label_merged(Z: Doubles, made: Mask, team: Team) -> Ids:
    """Label the points as they stand once the marked merges are made."""
    tops = cut(Z, made)
    return by_first_row(tops, 2 * len(tops), team)[tops]


def check_linkage(Z: ArrayLike) -> Doubles:
    """Validate a linkage matrix."""
    merges = np.ascontiguousarray(as_floats(Z, "Z")[0], np.float64)
    if merges.ndim != 2 or merges.shape[1] != 4:
        raise ValueError(f"Z must be a linkage matrix of shape (n - 1, 4), not {merges.shape}.")
    m, (is_each_once, wrong) = len(merges), find_faults(merges)
    if not is_each_once:
        raise ValueError(f"Z must merge each of the clusters 0 to {2 * m - 1} exactly once.")
    if wrong >= 0:
        raise ValueError(
            f"Row {wrong} of Z merges a cluster before it is made, or has a distance "
            "that is negative or NaN."
        )
    return merges
