"""Distances between the rows of two tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnkit._core.metric.centred import pairwise
from nnkit._core.metric.pairwise import paired
from nnkit._core.sparse.pairwise import paired as sparse_paired
from nnkit._core.sparse.pairwise import pairwise as sparse_pairwise
from nnkit._core.sparse.postings import Postings
from nnkit._core.system.limits import require_memory
from nnkit._metrics.dataset import check_dataset, joint_params
from nnkit._metrics.gaps import mark_unshared
from nnkit._metrics.keywords import read_keywords
from nnkit._metrics.metric import Metric, check_place_order, is_precomputed
from nnkit._metrics.table import cells_of
from nnkit._validation import Bits, as_sparse, check_companion, check_table, check_team, is_sparse

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.metric.stored import StoredPoints
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats
    from nnkit._metrics.dataset import Dataset
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

# Fewer values than this are embedded beforehand, since their points stay in the cache.
_LEAST_DECODED = 1 << 17


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: MetricLike = "euclidean",
    *,
    p: float = 2,
    metric_params: MetricParams = None,
    out: Floats | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    ensure_all_finite: bool | str = True,
    **kwargs: Any,
) -> Floats:
    """Compute the distance from every row of ``X`` to every row of ``Y``.

    Each entry is within 1e-5 (float32) or 1e-12 (float64) of the true distance, relatively.
    Equal rows give exactly 0.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    Y : array-like or sparse matrix of shape (m, d), optional
        By default ``X`` itself, and the matrix is exactly symmetric.
    metric, p, metric_params
        As for `knn`. With ``"precomputed"``, ``X`` holds the distances already. It is checked,
        and returned as floats. It must be square, or have a column for each row of ``Y``.
    out : ndarray of shape (n, m), optional
        A float32 or float64 array to fill. Its dtype sets the accuracy.
    n_jobs : int, optional
        The number of threads; by default, every core that the process may use.
    verbose : bool, default False
        Show a progress bar.
    ensure_all_finite : bool or "allow-nan", default True
        Accepted for scikit-learn's sake. The metric decides whether values may be missing.
    **kwargs
        More ``metric_params``, such as ``VI``; or ``squared=True``, for ``"euclidean"``.

    Returns
    -------
    ndarray of shape (n, m)
        ``out`` if given. Otherwise float32 if both inputs are stored as float32 and the metric is
        not a count, else float64.

    Raises
    ------
    MemoryError
        If the matrix would not fit.
    ValueError
        If its dtype cannot hold one of the distances.

    References
    ----------
    Deza and Deza (2009). Encyclopedia of Distances. Springer.

    Examples
    --------
    >>> pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    metric, metric_params = read_keywords(metric, metric_params, kwargs)
    if is_precomputed(metric):
        if p != 2 or metric_params or out is not None:
            raise ValueError("metric='precomputed' takes no p, metric_params or out.")
        return _given_distances(X, Y, check_team(n_jobs))
    if Y is not None and Y is not X:
        metric_params = joint_params(metric, metric_params, X, Y, check_team(n_jobs))
    data = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True)
    if Y is not None and Y is not X and data.metric.params:
        Metric(metric, p, data.columns.width, metric_params)  # X and Y could each give a default
    if is_sparse(Y) and not data.columns.is_sparse:
        data.metric.check(cast("Floats", Y), "Y")
        data = check_dataset(
            as_sparse(data.values, "X"), metric, p, metric_params, n_jobs, sparse=True
        )
    team, rule, columns = data.team, data.metric, data.columns
    x = y = data.values
    magnitude = columns.magnitude
    if Y is not None and Y is not X:
        check_place_order(rule.name, Y, "Y")
        y, magnitude, is_point = check_companion(Y, "Y", columns, team, sparse=True)
        if is_point:
            raise ValueError("Y must be 2-D, a row for each point: use reshape(1, -1) for one.")
    shape = (len(x), len(y))
    dtype = np.dtype(np.float64) if rule.record.counts_bits else np.result_type(x.dtype, y.dtype)
    dtype = dtype if out is None else _check_out(out, shape)

    if out is not None and out.flags.carray and not _overlaps(out, x, y):
        matrix = out
    else:
        require_memory(
            shape[0] * shape[1] * dtype.itemsize,
            f"A {shape[0]:,} x {shape[1]:,} matrix of distances",
            "Use knn or query_radius, or pass a memory-mapped array as out.",
        )
        matrix = np.empty(shape, dtype)
    if not _fill_distances(rule, *_points(rule, x, y, team), magnitude, matrix, team, verbose):
        raise _out_of_range(dtype)
    mark_unshared(rule, matrix)
    if out is None or out is matrix:
        return matrix
    out[...] = matrix
    return out


def _points(metric: Metric, x: Floats, y: Floats, team: Team) -> tuple[Any, Any]:
    """Return the points of two validated tables. Many directions are decoded only as needed."""
    is_large = metric.record.report == "half" and x.size + y.size >= _LEAST_DECODED

    def points(values: Floats, name: str) -> Floats | StoredPoints:
        if is_large and isinstance(values, np.ndarray):
            return metric.stored_points(values, metric.terms(values, team))
        return metric.points(values, name, team)

    first = points(x, "X")
    return first, first if y is x else points(y, "Y")


def _fill_distances(
    metric: Metric,
    x: Any,
    y: Any,
    magnitude: float,
    out: Floats,
    team: Team,
    verbose: bool = False,
) -> bool:
    """Fill `out` for embedded points, both dense or both sparse. Say if it holds every distance."""
    if not is_sparse(x):
        return pairwise(metric.distance, x, y, magnitude, out, team, verbose)
    postings = Postings(y, metric.distance, team)
    return sparse_pairwise(postings, None if y is x else x, out, team, verbose)


def distances_to(points: Dataset, others: Floats) -> Doubles:
    """Return the distance from each embedded point to each of some others."""
    out, magnitude = np.empty((points.n_rows, len(others))), points.columns.magnitude
    _fill_distances(points.metric, points.values, others, magnitude, out, points.team)
    return out


def all_distances(dataset: Dataset) -> Doubles:
    """Return the square matrix of the distances between validated rows."""
    points = dataset.by_row(borrow=True)
    return distances_to(dataset.with_points(points), points)


def paired_distances(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
    **kwargs: Any,
) -> Floats:
    """Compute the distance from each row of ``X`` to the matching row of ``Y``.

    Parameters
    ----------
    X, Y : array-like or sparse matrix of shape (n, d), (1, d) or (d,)
        A single point, on either side, is paired with every row of the other.
    metric, p, metric_params, n_jobs, **kwargs
        As for `pairwise_distances`.

    Returns
    -------
    ndarray of shape (n,)
        float32 or float64, as for `pairwise_distances`.

    References
    ----------
    Deza and Deza (2009). Encyclopedia of Distances. Springer.

    Examples
    --------
    >>> paired_distances([[0, 0], [1, 1]], [[3, 4], [1, 2]]).tolist()
    [5.0, 1.0]
    """
    metric, metric_params = read_keywords(metric, metric_params, kwargs)
    team = check_team(n_jobs)
    x, columns, _ = check_table(
        X, "X", team, accept_point=True, sparse=True, cells=cells_of(metric)
    )
    if is_sparse(Y) and not columns.is_sparse:
        x, columns = as_sparse(x, "X"), columns._replace(is_sparse=True)
    metric_params = joint_params(metric, metric_params, X, Y, team)
    if not columns.is_sparse:
        columns = columns._replace(categorical=tuple(range(columns.width)))
    y, _, _ = check_companion(Y, "Y", columns, team, sparse=True)
    if len(x) != len(y) and 1 not in (len(x), len(y)):
        raise ValueError(f"X has {len(x)} rows and Y has {len(y)}: they must match, or one be 1.")
    rule = Metric(metric, p, columns.width, metric_params, is_packed=isinstance(x, Bits))
    check_place_order(rule.name, X, "X")
    check_place_order(rule.name, Y, "Y")
    dtype = np.float64 if rule.record.counts_bits else np.result_type(x, y)
    out = np.empty(len(y) if len(x) == 1 else len(x), dtype)
    if columns.is_sparse:
        rule.check(x, "X" if is_sparse(X) else "Y")
    kernel = sparse_paired if columns.is_sparse else paired
    if not kernel(rule.distance, *_points(rule, x, y, team), out[:, None], team):
        raise _out_of_range(out.dtype)
    mark_unshared(rule, out)
    return out


def _given_distances(X: Any, Y: Any, team: Team) -> Floats:
    """Validate precomputed distances. A sparse matrix stays as it is, with its stored zeros."""
    values = check_table(X, "X", team, sparse=True).values
    wanted = len(values) if Y is None else np.shape(Y)[0]
    if values.shape[1] != wanted:
        raise ValueError(
            f"Precomputed distances need a column for each of the {wanted} rows of "
            f"{'X' if Y is None else 'Y'}, but X has shape {values.shape}."
        )
    if len(values) and values.min() < 0:
        raise ValueError(f"Negative values in data: X has a distance of {values.min():g}.")
    return cast("Floats", X.astype(values.dtype, copy=False)) if is_sparse(X) else values


def _check_out(out: Any, shape: tuple[int, int]) -> np.dtype[Any]:
    if not isinstance(out, np.ndarray) or out.dtype not in (np.float32, np.float64):
        raise TypeError("out must be a NumPy array of dtype float32 or float64.")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    return np.dtype(out.dtype)


def _overlaps(out: Floats, *tables: Any) -> bool:
    arrays = (x.packed if isinstance(x, Bits) else x for x in tables if not is_sparse(x))
    return any(np.may_share_memory(out, values) for values in arrays)


def _out_of_range(dtype: np.dtype[Any]) -> ValueError:
    advice = "Convert the data to float64, or rescale it." if dtype == np.float32 else "Rescale it."
    return ValueError(f"The data has a distance too large or too small for {dtype}. {advice}")
