"""The silhouette (Rousseeuw 1987), exactly and in linear memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.kmeans.centres import Means, own_distances
from nnkit._core.linalg.products import padded, product
from nnkit._core.metric.distance import Distance
from nnkit._core.metric.pairwise import pairwise
from nnkit._core.metric.silhouette import mean_distances
from nnkit._core.runtime.team import Team
from nnkit._estimators.precomputed import Precomputed, refuse_distances_as_points
from nnkit._estimators.targets import check_labels
from nnkit._linalg.origin import safe_origin
from nnkit._metric import METRIC_NAMES
from nnkit._validation import as_dense, check_choice, check_count, check_seed, check_team
from nnkit.index._source import check_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Seed
    from nnkit._metric import Metric

# Smaller clusters cost less to evaluate than to rule out.
_LARGE_CLUSTER = 64
# A cluster repays its covariance if it has this many rows for each column.
_ROWS_PER_COLUMN = 16
# Distances from rows to clusters that are held at once.
_BATCH_ENTRIES = 1 << 19
_CACHED_VALUES = 1 << 15
# A mean this many times its cluster's radius has lost digits that the distances to it need.
_FAR_FROM_ORIGIN = 1e4


def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float = 2,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Doubles:
    """Measure how much nearer each row is to its own cluster than to any other.

    With a the mean distance to the rest of its cluster, and b that to the nearest other cluster,
    a row scores ``(b - a) / max(a, b)``. One that is alone in its cluster scores 0.

    Parameters
    ----------
    X : array-like of shape (n, d), or (n, n) if precomputed
    labels : array-like of shape (n,)
        From 2 to n - 1 distinct values.
    metric : str, default "euclidean"
        Any of `knn`'s, or ``"precomputed"``.
    p, n_jobs, verbose
        As for `knn`.

    Returns
    -------
    ndarray of float64, shape (n,)
        From -1 to 1.

    Examples
    --------
    >>> silhouette_samples([[0], [1], [4]], ["a", "a", "b"]).round(2).tolist()
    [0.75, 0.67, 0.0]
    """
    return _silhouettes(X, labels, metric, p, check_team(n_jobs, verbose), None, None)


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float = 2,
    sample_size: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> float:
    """Return the mean of `silhouette_samples`.

    Parameters
    ----------
    X, labels, metric, p, n_jobs, verbose
        As for `silhouette_samples`.
    sample_size : int, optional
        Use only this many random rows. Time grows with the square of the rows.
    random_state : None, int, Generator or RandomState

    Returns
    -------
    float

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [9], [10]], [0, 0, 1, 1]), 2)
    0.89
    """
    team = check_team(n_jobs, verbose)
    return float(_silhouettes(X, labels, metric, p, team, sample_size, random_state).mean())


def _silhouettes(
    X: Any, labels: ArrayLike, metric: str, p: float, team: Team, size: int | None, seed: Seed
) -> Doubles:
    rule = None
    if check_choice(metric, "metric", [*METRIC_NAMES, "precomputed"]) == "precomputed":
        values = _every_distance(Precomputed(X, team, square=True))
    else:
        source = check_source(X, metric, p, team.n_jobs, False)
        refuse_distances_as_points(source.values)
        values, rule = source.by_row(borrow=True), source.metric
    if len(values) < 3:
        raise ValueError(f"X has {len(values)} rows, but a silhouette needs 3.")
    names = check_labels(labels, len(values), "labels")
    if names.size != len(values):
        raise ValueError(f"labels must have shape ({len(values)},), not {names.shape}.")
    if size is not None and check_count(size, "sample_size") < len(values):
        rows = np.random.default_rng(check_seed(seed)).choice(len(values), size, replace=False)
        names, values = names[rows], values[rows] if rule else values[np.ix_(rows, rows)]
    return silhouettes(values, names.ravel(), rule, team)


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
    return as_dense(D, "X")


def silhouettes(points: Floats, names: Any, metric: Metric | None, team: Team) -> Doubles:
    """Score embedded points or, with no metric, the rows of a matrix of distances."""
    _, codes, sizes = np.unique(names, return_inverse=True, return_counts=True)
    if not 2 <= len(sizes) < len(points):
        raise ValueError(
            f"Number of labels is {len(sizes)}, but must be from 2 to {len(points) - 1}."
        )
    largest_first = np.argsort(-sizes, kind="stable")
    codes, sizes = np.argsort(largest_first)[codes], sizes[largest_first]
    order = np.argsort(codes, kind="stable")
    labels, starts = codes[order], np.append(0, np.cumsum(sizes))
    if metric is None:
        own, other = _from_matrix(points, order, labels, starts)
    else:
        own, other = _Clusters(points[order], labels, starts, metric, team).mean_distances()
    larger, scores = np.maximum(own, other), np.empty(len(points))
    defined = (larger > 0) & (sizes[labels] > 1)
    scores[order] = np.divide(other - own, larger, out=np.zeros(len(points)), where=defined)
    return scores


def _batches(n: int, width: int) -> list[slice]:
    step = _BATCH_ENTRIES // width + 1
    return [slice(first, min(first + step, n)) for first in range(0, n, step)]


def _own_and_other(means: Doubles, labels: Ids, sizes: Ids) -> tuple[Doubles, Doubles]:
    """Split rows of mean distances to whole clusters, in which each row counted itself as 0."""
    mine = (np.arange(len(means)), labels)
    own = means[mine] * (sizes[labels] / np.maximum(sizes[labels] - 1, 1))
    means[mine] = np.inf
    return own, means.min(axis=1)


def _from_matrix(D: Floats, order: Ids, labels: Ids, starts: Ids) -> tuple[Doubles, Doubles]:
    own, other, sizes = np.empty(len(D)), np.empty(len(D)), np.diff(starts)
    for rows in _batches(len(D), len(D)):
        block = D[np.ix_(order[rows], order)]
        np.fill_diagonal(block[:, rows], 0)
        means = np.add.reduceat(block, starts[:-1], axis=1, dtype=np.float64) / sizes
        own[rows], other[rows] = _own_and_other(means, labels[rows], sizes)
    return own, other


class _Clusters:
    """Points sorted by label, the largest cluster first, with each cluster's mean and spread."""

    def __init__(
        self, points: Floats, labels: Ids, starts: Ids, metric: Metric, team: Team
    ) -> None:
        self.points, self.labels, self.starts, self.sizes = points, labels, starts, np.diff(starts)
        self.metric, self.team, self.quiet = metric, team, Team(team.n_jobs)
        self.squared = Distance("sqeuclidean", 2, points.shape[1])
        self._covariances: dict[int, Floats] = {}

    def mean_distances(self) -> tuple[Doubles, Doubles]:
        """Return each point's mean distance to the rest of its cluster and the nearest other."""
        if self.metric.name in ("sqeuclidean", "cosine"):
            return self._from_moments()
        n, n_large = len(self.points), int(np.count_nonzero(self.sizes >= _LARGE_CLUSTER))
        spans = np.unique(np.append(np.arange(n_large + 1), len(self.sizes)))
        own, other = np.zeros(n), np.full(n, np.inf)
        means, spreads = self._moments(self.points)
        for rows in _batches(n, len(spans)):
            wanted = np.ones((rows.stop - rows.start, len(spans) - 1), np.bool)
            if n_large > 1:
                wanted[:, :n_large] = self._may_matter(rows, means[:n_large], spreads[:n_large])
            arrays = (self.points, self.labels, self.starts, spans)
            mean_distances(self.metric.distance, *arrays, rows.start, wanted, own, other, self.team)
        return own, other

    def _moments(self, points: Floats) -> tuple[Doubles, Doubles]:
        tracker = Means(points, None, len(self.sizes), self.quiet)
        tracker.update(self.labels)
        means = tracker.centres()[0]
        squares = own_distances(self.squared, points, means, self.labels, self.quiet)
        return means, np.add.reduceat(squares, self.starts[:-1]) / self.sizes

    def _to_means(self, distance: Distance, points: Floats, means: Doubles) -> Doubles:
        out = np.empty((len(points), len(means)))
        pairwise(distance, points, means, 1, out, self.quiet)
        return out

    def _from_moments(self) -> tuple[Doubles, Doubles]:
        """Use the identity that the mean squared distance is that to the mean, plus the spread."""
        points = self.points - safe_origin(self.points)
        means, spreads = self._moments(points)
        # A cluster that is still far from the origin is measured from one of its own rows.
        sizes = np.abs(means).max(axis=1)
        far = np.flatnonzero((spreads > 0) & (sizes > _FAR_FROM_ORIGIN * np.sqrt(spreads)))
        if len(far):
            anchors = self.points[self.starts[:-1]].astype(np.float64)
            offsets, spreads = self._moments(self.points - anchors[self.labels])
        own, other = np.empty(len(points)), np.empty(len(points))
        for rows in _batches(len(points), len(means)):
            squares = self._to_means(self.squared, points[rows], means)
            for c in far:
                moved = self.points[rows] - anchors[c]
                squares[:, c] = self._to_means(self.squared, moved, offsets[c : c + 1])[:, 0]
            squares += spreads
            own[rows], other[rows] = _own_and_other(squares, self.labels[rows], self.sizes)
        return own, other

    def _may_matter(self, rows: slice, means: Doubles, spreads: Doubles) -> Mask:
        """Mark each row's own cluster, and those that could be its nearest other.

        A norm is convex, so the mean distance to a cluster is at least that to its mean. It is at
        most the root of the mean square in Euclidean space, or else that plus the mean radius.
        """
        points, mine = self.points[rows], self.labels[rows, None] == np.arange(len(means))
        d = points.shape[1]
        if self.metric.is_angular:
            return np.ones(mine.shape, np.bool)
        lowers = self._to_means(self.metric.distance, points, means)
        if self.metric.name == "euclidean":
            uppers = np.sqrt(lowers**2 + spreads)
        else:
            power = 1 if self.metric.name == "manhattan" else self.metric.p
            uppers = lowers + np.sqrt(spreads) * d ** max(1 / power - 0.5, 0)
        rounding = 1e-9 * uppers + 1e-15 * np.abs(means).sum(axis=1)
        least_upper = np.where(mine, np.inf, uppers + rounding).min(axis=1, keepdims=True)
        matters: Mask = np.array(lowers - rounding <= least_upper, np.bool) & ~mine
        for c in range(len(means) if self.metric.name == "euclidean" else 0):
            if self.sizes[c] >= _ROWS_PER_COLUMN * d and spreads[c] > 0:
                doubtful = np.flatnonzero(matters[:, c] & (uppers[:, c] > least_upper[:, 0]))
                for listed in np.array_split(doubtful, len(doubtful) * d // _CACHED_VALUES + 1):
                    roots = uppers[listed, c]
                    lower = roots * self._least_share(
                        c, points[listed], means[c], roots, spreads[c]
                    )
                    matters[listed, c] = ~(lower - rounding[listed, c] > least_upper[listed, 0])
        matters |= mine
        return matters

    def _least_share(
        self, cluster: int, points: Floats, mean: Doubles, roots: Doubles, spread: float
    ) -> Doubles:
        """Bound the mean distance D to a cluster from below, as a share of the root mean square.

        By Hölder's inequality, E[D] >= E[D²] ** 1.5 / E[D⁴] ** 0.5. The variance of D² is a
        quadratic form in a row's offset from the mean.
        """
        unit = np.sqrt(spread)
        if cluster not in self._covariances:
            members = (self.points[self.starts[cluster] : self.starts[cluster + 1]] - mean) / unit
            features = padded(np.column_stack([-2 * members, np.vecdot(members, members) - 1]))
            self._covariances[cluster] = product(features.T, features, self.quiet)
        lifted = np.full((len(points), len(mean) + 1), unit)
        np.subtract(points, mean, out=lifted[:, :-1])
        lifted *= (unit / roots / roots)[:, None]
        variances = np.vecdot(product(lifted, self._covariances[cluster], self.quiet), lifted)
        return np.asarray(1 / np.sqrt(1 + variances / self.sizes[cluster]))
