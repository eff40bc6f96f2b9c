"""Each row's nearest row of another table, under scikit-learn's names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._metrics.keywords import read_keywords
from nnkit._metrics.parameters import given_params
from nnkit._validation import check_integer
from nnkit.index._auto import knn_in_memory

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


def pairwise_distances_argmin_min(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    axis: int = 1,
    metric: MetricLike = "euclidean",
    metric_kwargs: MetricParams = None,
    n_jobs: int | None = None,
) -> tuple[Ids, Doubles]:
    """Find the nearest row of ``Y`` to each row of ``X``, without a matrix of distances.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    Y : array-like or sparse matrix of shape (m, d)
    axis : {1, 0}, default 1
        With 0, find the nearest row of ``X`` to each row of ``Y``.
    metric, n_jobs
        As for `knn`.
    metric_kwargs : dict, optional
        The metric's keywords, as `pairwise_distances` takes them.

    Returns
    -------
    rows : ndarray of int64, shape (n,), or (m,) with ``axis=0``
        Of equally near rows, the first.
    distances : ndarray of float64, of the same shape

    Examples
    --------
    >>> pairwise_distances_argmin_min([[0], [4]], [[5], [2]])
    (array([1, 0]), array([2., 1.]))
    """
    if check_integer(axis, "axis") not in (0, 1):
        raise ValueError(f"axis must be 0 or 1, not {axis}.")
    metric, params = read_keywords(metric, None, given_params(metric_kwargs))
    searched, asking, names = (Y, X, ("Y", "X")) if axis else (X, Y, ("X", "Y"))
    if asking is None:
        raise ValueError(f"{names[1]} must be a table, not None.")
    found = knn_in_memory(searched, asking, 1, metric, 2, params, n_jobs, names=names)
    if found.indices.ndim == 1:
        raise ValueError(f"{names[1]} must be 2-D: use reshape(1, -1) for one point.")
    return found.indices[:, 0], found.distances[:, 0]


def pairwise_distances_argmin(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    axis: int = 1,
    metric: MetricLike = "euclidean",
    metric_kwargs: MetricParams = None,
    n_jobs: int | None = None,
) -> Ids:
    """Return the rows that `pairwise_distances_argmin_min` finds, without their distances.

    Parameters
    ----------
    X, Y, axis, metric, metric_kwargs, n_jobs
        As for `pairwise_distances_argmin_min`.

    Returns
    -------
    ndarray of int64, shape (n,), or (m,) with ``axis=0``

    Examples
    --------
    >>> pairwise_distances_argmin([[0], [4]], [[5], [2]]).tolist()
    [1, 0]
    """
    return pairwise_distances_argmin_min(
        X, Y, axis=axis, metric=metric, metric_kwargs=metric_kwargs, n_jobs=n_jobs
    )[0]
