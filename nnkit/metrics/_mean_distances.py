"""Each row's mean distance to the rest of its cluster, and to the nearest other cluster."""

from __future__ import annotations

import math
from itertools import chain, combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from nnkit._core.kmeans.centres import Means, own_distances
from nnkit._core.metric import centred
from nnkit._core.metric.distance import Distance, squared_euclidean
from nnkit._core.metric.pairwise import pairwise
from nnkit._core.metric.rivals import Rivals
from nnkit._core.metric.silhouette import GivenSums, HalfSums, WantedSums
from nnkit._core.runtime.arrays import take
from nnkit._core.runtime.team import Team
from nnkit._core.sparse import pairwise as sparse_pairwise
from nnkit._core.sparse import silhouette as sparse_silhouette
from nnkit._core.sparse.postings import Postings
from nnkit._linalg.origin import safe_origin
from nnkit._metrics.metric import Metric
from nnkit._progress import counted

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Sparse

# Smaller clusters cost less to evaluate than to rule out.
_LARGE_CLUSTER = 64
# Unless bounds leave less than this share of the pairs, it is faster to take each pair once.
_MOST_WANTED = 0.5
# So are the pairs within a cluster, if it has this many rows, and terms in them all.
_HALVED_ROWS, _HALVED_TERMS = 1000, 1 << 26
# The sides of the blocks that those are taken in: for a few rows, and for more than eight blocks.
_SMALL_SIDE, _LARGE_SIDE = 1020, 2040
# Bounds are first tried on this many columns, of rows that have over eight times as many.
_TRIAL_COLUMNS = 96
# Distances from rows to clusters that are held at once.
_BATCH_ENTRIES = 1 << 19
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


def from_matrix(
    D: Floats, order: Ids, labels: Ids, starts: Ids, team: Team
) -> tuple[Doubles, Doubles]:
    """Return both mean distances from an (n, n) matrix, in the `order` that sorts rows by label."""
    own, other = np.zeros(len(D)), np.full(len(D), np.inf)
    GivenSums(labels, starts, own, other).take(D, order, team)
    return own, other


def from_dense(
    points: Floats, order: Ids, labels: Ids, starts: Ids, metric: Metric, team: Team, verbose: bool
) -> tuple[Doubles, Doubles]:
    """Do the same from (n, d) points."""
    n, d = points.shape
    # Sorting and bounding so few rows costs a good share of their matrix, which is no larger.
    if metric.record.is_norm and d > max(n, 8 * _TRIAL_COLUMNS):
        few = np.ascontiguousarray(points[:, :: d // _TRIAL_COLUMNS][order])
        norm = Metric("minkowski", metric.power, few.shape[1])
        if SortedClusters(few, labels, starts, norm, team).rivals() is None:
            D = np.empty((n, n))
            centred.pairwise(metric.distance, points, points, 1, D, team, verbose)
            return from_matrix(D, order, labels, starts, team)
    clusters = SortedClusters(take(points, order, team), labels, starts, metric, team)
    return clusters.mean_distances(verbose)


def from_sparse(
    points: Sparse, labels: Ids, starts: Ids, metric: Metric, team: Team, verbose: bool
) -> tuple[Doubles, Doubles]:
    """Return both mean distances, times some constant, for sparse points sorted by label."""
    if metric.record.is_squared:
        own, other = _from_sparse_moments(points.astype(np.float64), labels, starts, team)
        squares = points.power(2, np.float64).sum(axis=1)
        if (_FAR_FROM_ORIGIN**2 * np.maximum(own, other) >= squares).all():
            return own, other
    postings = Postings(points, metric.distance, team)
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
        self.n_large = int(np.count_nonzero(self.sizes >= _LARGE_CLUSTER))
        # Each large cluster is a span of clusters, and all the small ones are another.
        self.spans = np.array(sorted({*range(self.n_large + 1), len(self.sizes)}), np.int64)

    def mean_distances(self, verbose: bool) -> tuple[Doubles, Doubles]:
        """Return each point's mean distance to the rest of its cluster and the nearest other."""
        if self.metric.record.is_squared:
            return self._from_moments()
        own, other = np.zeros(len(self.points)), np.full(len(self.points), np.inf)
        if (batches := self.rivals()) is None:
            self._from_blocks(own, other, 0, len(own), verbose)
        else:
            self._from_rivals(own, other, batches, verbose)
        return own, other

    def rivals(self) -> Iterator[tuple[slice, Mask]] | None:
        """Return batches of rows with the spans that bounds leave them, unless that is too many."""
        if not self.metric.record.is_norm or self.n_large < 3:
            return None
        _, wanted = first = next(batches := self._bounded())
        shares = wanted[:: len(wanted) // 257 + 1].mean(axis=0)
        n_wanted = (shares * np.diff(self.starts[self.spans])).sum()
        return None if n_wanted > _MOST_WANTED * len(self.points) else chain([first], batches)

    def _bounded(self) -> Iterator[tuple[slice, Mask]]:
        points, distance, team = self.points, self.metric.distance, self.team
        means, spreads = (moment[: self.n_large] for moment in self._moments(points))
        assert self.metric.power is not None
        rivals = Rivals(points, self.labels, self.starts, means, spreads, self.metric.power, team)
        for rows in _batches(len(points), len(self.spans)):
            wanted = np.ones((rows.stop - rows.start, len(self.spans) - 1), np.bool)
            rivals.mark(rows.start, self._to_means(distance, points[rows], means), wanted, team)
            yield rows, wanted

    def _from_rivals(
        self, own: Doubles, other: Doubles, batches: Iterator[tuple[slice, Mask]], verbose: bool
    ) -> None:
        """Measure each point only to the clusters that bounds leave."""
        sums = WantedSums(self.labels, self.starts, own, other)
        sums.bind(self.metric.distance, self.points, self.spans, self.team)
        least = max(_HALVED_ROWS, (_HALVED_TERMS / self.points.shape[1]) ** 0.5)
        n_halved = int(np.count_nonzero(self.sizes >= least))
        for rows, wanted in batches:
            halved = np.flatnonzero(self.labels[rows] < n_halved)
            wanted[halved, self.labels[rows][halved]] = False
            sums.take(rows.start, wanted, self.team, verbose)
        for cluster in range(n_halved):
            self._from_blocks(own, other, self.starts[cluster], self.starts[cluster + 1], verbose)

    def _from_blocks(
        self, own: Doubles, other: Doubles, first: int, stop: int, verbose: bool
    ) -> None:
        """Go through the upper half of whole clusters' matrix. A distance serves both points."""
        n, sums = stop - first, HalfSums(self.labels, self.starts, own, other)
        side = math.ceil(n / math.ceil(n / (_SMALL_SIDE if n <= 8 * _SMALL_SIDE else _LARGE_SIDE)))
        parts = {top: self.points[top : min(top + side, stop)] for top in range(first, stop, side)}
        room, corners = np.empty((side, side)), list(combinations_with_replacement(parts, 2))
        for turn in counted(range(len(corners)), verbose, "silhouette"):
            top, left = corners[turn]
            block = room[: len(parts[top]), : len(parts[left])]
            centred.pairwise(self.metric.distance, parts[top], parts[left], 1, block, self.team)
            sums.take(block, top, left, self.team)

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
