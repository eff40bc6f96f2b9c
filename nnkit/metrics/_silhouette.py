"""The silhouette (Rousseeuw 1987), exactly and in linear memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.grouping import by_label
from nnkit._core.runtime.team import Team
from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.matrices import refuse_distances_as_points
from nnkit._estimators.targets import check_labels
from nnkit._metrics.dataset import check_dataset, take_rows
from nnkit._metrics.gaps import require_every_pair, self_distances
from nnkit._metrics.keywords import read_keywords
from nnkit._metrics.metric import is_precomputed
from nnkit._metrics.parameters import check_params, given_params
from nnkit._validation import as_dense, check_count, check_seed, check_team, is_sparse
from nnkit.metrics._mean_distances import from_dense, from_matrix, from_sparse

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Seed
    from nnkit._metrics.metric import Metric
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Doubles:
    """Measure how much nearer each row is to its own cluster than to any other.

    With a the mean distance to the rest of its cluster, and b that to the nearest other cluster,
    a row scores ``(b - a) / max(a, b)``. One that is alone in its cluster scores 0.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
    labels : array-like of shape (n,)
        From 2 to n - 1 distinct values.
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"``.
    p, metric_params, n_jobs, verbose
        As for `knn`.
    **kwargs
        As for `pairwise_distances`.

    Returns
    -------
    ndarray of float64, shape (n,)
        From -1 to 1.

    References
    ----------
    Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. Journal of Computational and Applied Mathematics.

    Examples
    --------
    >>> silhouette_samples([[0], [1], [4]], ["a", "a", "b"]).round(2).tolist()
    [0.75, 0.67, 0.0]
    """
    metric, metric_params = read_keywords(metric, metric_params, kwargs)
    return _silhouettes(
        X, labels, metric, p, metric_params, check_team(n_jobs), verbose, None, None
    )


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    sample_size: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> float:
    """Return the mean of `silhouette_samples`.

    Parameters
    ----------
    X, labels, metric, p, metric_params, n_jobs, verbose, **kwargs
        As for `silhouette_samples`.
    sample_size : int, optional
        Use only this many random rows. Time grows with the square of the rows.
    random_state : None, int, Generator or RandomState

    Returns
    -------
    float
        From -1 to 1; higher means better separated clusters.

    References
    ----------
    Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. Journal of Computational and Applied Mathematics.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [9], [10]], [0, 0, 1, 1]), 2)
    0.89
    """
    metric, metric_params = read_keywords(metric, metric_params, kwargs)
    team = check_team(n_jobs)
    return float(
        _silhouettes(
            X, labels, metric, p, metric_params, team, verbose, sample_size, random_state
        ).mean()
    )


def _silhouettes(
    X: Any,
    labels: ArrayLike,
    metric: MetricLike,
    p: float,
    metric_params: MetricParams,
    team: Team,
    verbose: bool,
    size: int | None,
    seed: Seed,
) -> Doubles:
    rule = None
    if is_precomputed(metric):
        check_params(given_params(metric_params), (), "precomputed", 0, None)
        values = _every_distance(Precomputed(X, team, square=True))
    else:
        dataset = check_dataset(X, metric, p, metric_params, team.n_jobs, sparse=True)
        dataset.metric.require_distance("The silhouette")
        refuse_distances_as_points(dataset.values)
        require_every_pair(dataset.metric, dataset.values, team, "The silhouette")
        values, rule = dataset.by_row(borrow=True), dataset.metric
    if len(values) < 3:
        raise ValueError(f"X has {len(values)} rows, but a silhouette needs 3.")
    names = check_labels(labels, len(values), "labels")
    if names.size != len(values):
        raise ValueError(f"labels must have shape ({len(values)},), not {names.shape}.")
    if size is not None and check_count(size, "sample_size") < len(values):
        rows = np.random.default_rng(check_seed(seed)).choice(len(values), size, replace=False)
        names, values = names[rows], values[rows] if rule else values[np.ix_(rows, rows)]
    return silhouettes(values, names.ravel(), rule, team, verbose)


def _every_distance(distances: Precomputed) -> Floats:
    """Return the dense matrix. A sparse one may leave out only the zeros between equal rows."""
    D, slack = distances.matrix(), distances.zero_slack()
    if D.diagonal().max(initial=0) > slack:
        raise ValueError("The precomputed distances must have zeros on their diagonal.")
    if distances.columns is None:
        return np.asarray(D)
    totals, n = D.sum(axis=1, dtype=np.float64), distances.n_rows
    for row, stored in enumerate(np.split(distances.columns, distances.offsets[1:-1])[:n]):
        left_out = np.delete(np.arange(n), stored)
        unlike = left_out[np.abs(totals[left_out] - totals[row]) > 1e-5 * totals[row]]
        if len(unlike):
            raise ValueError(
                f"A silhouette needs every distance, but the sparse X lacks X[{row}, {unlike[0]}], "
                "which cannot be 0 since those rows differ."
            )
    return as_dense(D, "X", "Pass the rows, and their metric.")


def silhouettes(
    points: Floats, names: Any, metric: Metric | None, team: Team, verbose: bool = False
) -> Doubles:
    """Score embedded points or, with no metric, the rows of a matrix of distances."""
    _, codes, sizes = np.unique(names, return_inverse=True, return_counts=True)
    if not 2 <= len(sizes) < len(points):
        raise ValueError(
            f"Number of labels is {len(sizes)}, but must be from 2 to {len(points) - 1}."
        )
    largest_first = np.argsort(-sizes, kind="stable")
    codes, sizes = np.argsort(largest_first)[codes], sizes[largest_first]
    order, starts = by_label(codes, len(sizes), team)
    labels = codes[order]
    if metric is None:
        own, other = from_matrix(points, order, labels, starts, team)
    elif is_sparse(points):
        rows = take_rows(points, order, team)
        own, other = from_sparse(rows, labels, starts, metric, team, verbose)
    else:
        own, other = from_dense(points, order, labels, starts, metric, team, verbose)
        if metric.takes_gaps:
            own -= self_distances(metric, points, team)[order] / np.maximum(sizes[labels] - 1, 1)
    larger, scores = np.maximum(own, other), np.empty(len(points))
    defined = (larger > 0) & (sizes[labels] > 1)
    scores[order] = np.divide(other - own, larger, out=np.zeros(len(points)), where=defined)
    return scores
