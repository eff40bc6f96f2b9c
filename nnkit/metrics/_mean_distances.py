"""Each row's mean distance to the rest of its cluster, and to the nearest other cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from nnkit._core.kmeans.centres import Means, own_distances
from nnkit._core.linalg.products import padded, product
from nnkit._core.metric.distance import Distance, squared_euclidean
from nnkit._core.metric.pairwise import pairwise
from nnkit._core.metric.silhouette import mean_distances
from nnkit._core.runtime.team import Team
from nnkit._core.sparse import pairwise as sparse_pairwise
from nnkit._core.sparse import silhouette as sparse_silhouette
from nnkit._core.sparse.postings import Postings
from nnkit._linalg.origin import safe_origin

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Sparse
    from nnkit._metrics.metric import Metric

# Smaller clusters cost less to evaluate than to rule out.
_LARGE_CLUSTER = 64
# The bound from a cluster's covariance saves time only if it has this many rows for each column.
_ROWS_PER_COLUMN = 16
# Distances from rows to clusters that are held at once.
_BATCH_ENTRIES = 1 << 19
_CACHED_VALUES = 1 << 15
# A mean this many cluster radii from the origin is rounded too coarsely to measure distances to.
_FAR_FROM_ORIGIN = 1e4


def _batches(n: int, width: int) -> list[slice]:
    step = _BATCH_ENTRIES // width + 1
    return [slice(first, min(first + step, n)) for first in range(0, n, step)]


def _own_and_other(means: Doubles, labels: Ids, sizes: Ids) -> tuple[Doubles, Doubles]:
    """Return each row's mean distance to the rest of its cluster, and to the nearest other.

    `means` has a column for each cluster, and is overwritten. A row's mean for its own cluster
    includes the 0 to itself, which is corrected for here.
    """
    mine = (np.arange(len(means)), labels)
    own = means[mine] * (sizes[labels] / np.maximum(sizes[labels] - 1, 1))
    means[mine] = np.inf
    return own, means.min(axis=1)


def from_matrix(D: Floats, order: Ids, labels: Ids, starts: Ids) -> tuple[Doubles, Doubles]:
    """Return both mean distances from an (n, n) matrix, in the `order` that sorts rows by label."""
    own, other, sizes = np.empty(len(D)), np.empty(len(D)), np.diff(starts)
    for rows in _batches(len(D), len(D)):
        block = D[np.ix_(order[rows], order)]
        np.fill_diagonal(block[:, rows], 0)
        means = np.add.reduceat(block, starts[:-1], axis=1, dtype=np.float64) / sizes
        own[rows], other[rows] = _own_and_other(means, labels[rows], sizes)
    return own, other


def from_sparse(
    points: Sparse, labels: Ids, starts: Ids, metric: Metric, team: Team, verbose: bool
) -> tuple[Doubles, Doubles]:
    """Return both mean distances, times some constant, for sparse points sorted by label."""
    if metric.record.is_squared:
        own, other = _from_sparse_moments(points.astype(np.float64), labels, starts, team)
        squares = points.power(2, np.float64).sum(axis=1)
        if (_FAR_FROM_ORIGIN**2 * np.maximum(own, other) >= squares).all():
            return own, other
    postings = Postings(points, metric.distance)
    return sparse_silhouette.mean_distances(postings, labels, starts, team, verbose)


def _from_sparse_moments(
    points: Sparse, labels: Ids, starts: Ids, team: Team
) -> tuple[Doubles, Doubles]:
    """Do as `SortedClusters._from_moments` does. The means have no more entries than the rows."""
    (n, d), sizes = points.shape, np.diff(starts)
    means = csr_array(
        (points.data, points.indices, points.indptr[starts]), (len(sizes), d), copy=True
    )
    means.sum_duplicates()
    means.data /= np.repeat(sizes, np.diff(means.indptr))
    postings, batches = Postings(means, squared_euclidean(d)), _batches(n, len(sizes))

    def to_means(rows: slice) -> Doubles:
        squares = np.empty((rows.stop - rows.start, len(sizes)))
        sparse_pairwise.pairwise(postings, points[rows], squares, team)
        return squares

    own, other = np.empty(n), np.empty(n)
    for rows in batches:
        own[rows] = np.take_along_axis(to_means(rows), labels[rows, None], axis=1)[:, 0]
    spreads = np.add.reduceat(own, starts[:-1]) / sizes
    for rows in batches:
        own[rows], other[rows] = _own_and_other(to_means(rows) + spreads, labels[rows], sizes)
    return own, other


class SortedClusters:
    """Points sorted by label, the largest cluster first, with each cluster's mean and spread."""

    def __init__(
        self, points: Floats, labels: Ids, starts: Ids, metric: Metric, team: Team
    ) -> None:
        self.points, self.labels, self.starts, self.sizes = points, labels, starts, np.diff(starts)
        self.metric, self.team = metric, team
        self.squared = squared_euclidean(points.shape[1])
        self._covariances: dict[int, Floats] = {}

    def mean_distances(self, verbose: bool) -> tuple[Doubles, Doubles]:
        """Return each point's mean distance to the rest of its cluster and the nearest other."""
        if self.metric.record.is_squared:
            return self._from_moments()
        n, n_large = len(self.points), int(np.count_nonzero(self.sizes >= _LARGE_CLUSTER))
        spans = np.unique(np.append(np.arange(n_large + 1), len(self.sizes)))
        own, other = np.zeros(n), np.full(n, np.inf)
        is_bounded = n_large > 1 and self.metric.record.is_norm
        if is_bounded:
            means, spreads = self._moments(self.points)
        for rows in _batches(n, len(spans)):
            wanted = np.ones((rows.stop - rows.start, len(spans) - 1), np.bool)
            if is_bounded:
                wanted[:, :n_large] = self._may_matter(rows, means[:n_large], spreads[:n_large])
            given = (self.points, self.labels, self.starts, spans, rows.start, wanted)
            mean_distances(self.metric.distance, *given, own, other, self.team, verbose)
        return own, other

    def _moments(self, points: Floats) -> tuple[Doubles, Doubles]:
        tracker = Means(points, None, len(self.sizes), self.team)
        tracker.update(self.labels)
        means = tracker.centres()[0]
        squares = own_distances(self.squared, points, means, self.labels, self.team)
        return means, np.add.reduceat(squares, self.starts[:-1]) / self.sizes

    def _to_means(self, distance: Distance, points: Floats, means: Doubles) -> Doubles:
        out = np.empty((len(points), len(means)))
        pairwise(distance, points, means, 1, out, self.team)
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

        A norm is convex, so the mean distance to a cluster is at least the distance to its mean.
        The upper bound is the root mean square distance if Euclidean, and otherwise the distance
        to the mean plus a bound on the cluster's mean radius.
        """
        points, mine = self.points[rows], self.labels[rows, None] == np.arange(len(means))
        d, power = points.shape[1], self.metric.power
        assert power is not None
        lowers = self._to_means(self.metric.distance, points, means)
        if power == 2:
            uppers = np.sqrt(lowers**2 + spreads)
        else:
            uppers = lowers + np.sqrt(spreads) * d ** max(1 / power - 0.5, 0)
        rounding = 1e-9 * uppers + 1e-15 * np.abs(means).sum(axis=1)
        least_upper = np.where(mine, np.inf, uppers + rounding).min(axis=1, keepdims=True)
        matters: Mask = np.array(lowers - rounding <= least_upper, np.bool) & ~mine
        for c in range(len(means) if power == 2 else 0):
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
            self._covariances[cluster] = product(features.T, features, self.team)
        lifted = np.full((len(points), len(mean) + 1), unit)
        np.subtract(points, mean, out=lifted[:, :-1])
        lifted *= (unit / roots / roots)[:, None]
        variances = np.vecdot(product(lifted, self._covariances[cluster], self.team), lifted)
        return np.asarray(1 / np.sqrt(1 + variances / self.sizes[cluster]))
