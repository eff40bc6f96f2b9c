"""Graphs of a table's own rows, under scikit-learn's names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkit._estimators.holders import held_rows
from nnkit._estimators.search import check_mode
from nnkit._validation import check_flag
from nnkit.neighbors._unsupervised import NearestNeighbors

if TYPE_CHECKING:
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float = 2,
    metric_params: MetricParams = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to its nearest rows, in a sparse matrix.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        Or a tree, an index or a fitted neighbours estimator, as for `NearestNeighbors.fit`.
    n_neighbors : int
    mode : {"connectivity", "distance"}, default "connectivity"
        Whether entries are ones or distances.
    metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.
    include_self : bool or "auto", default False
        Whether a row may be its own neighbour. ``"auto"`` allows it for ``"connectivity"``.

    Returns
    -------
    sparse matrix of shape (n, n)
        Each row's entries are in order of distance, and a distance of 0 is stored.

    See Also
    --------
    knn_graph : The same neighbours as arrays, which may be approximate.

    Examples
    --------
    >>> kneighbors_graph([[0], [1], [5]], 1, mode="distance").toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """
    model = NearestNeighbors(
        n_neighbors=n_neighbors, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    queries = _queries(X, include_self, mode)
    return model.fit(X).kneighbors_graph(queries, mode=mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float = 2,
    metric_params: MetricParams = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to the rows within a radius, boundary included, in a sparse matrix.

    Parameters
    ----------
    X, mode, metric, p, metric_params, include_self, n_jobs
        As for `kneighbors_graph`.
    radius : float

    Returns
    -------
    sparse matrix of shape (n, n)
        Each row's entries are in order of distance, and a distance of 0 is stored.

    Examples
    --------
    >>> radius_neighbors_graph([[0], [1], [5]], 1).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    model = NearestNeighbors(
        radius=radius, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    queries = _queries(X, include_self, mode)
    return model.fit(X).radius_neighbors_graph(queries, mode=mode)


def _queries(X: Any, include_self: bool | str, mode: str) -> Any:
    """Return the rows to ask about, or None for each to leave itself out."""
    is_connectivity = check_mode(mode) == "connectivity"
    if not (
        is_connectivity if include_self == "auto" else check_flag(include_self, "include_self")
    ):
        return None
    return held_rows(X)
