"""Sparse rows, ready for k-means. Their centres are dense."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.kmeans.centres import Means
from nnkit._core.kmeans.running import absorb
from nnkit._core.kmeans.seed import GivenSeeding, Seeding
from nnkit._core.kmeans.sparse import SparseCentres
from nnkit._core.sparse.gather import dense_rows
from nnkit._core.sparse.pairwise import pairwise
from nnkit._core.sparse.postings import Postings
from nnkit._core.system.limits import require_memory
from nnkit._estimators.centres import SparsePoints, medians_of
from nnkit._metrics.dataset import take_rows
from nnkit._validation import as_sparse
from nnkit.cluster._kmeans.data import RankedRows
from nnkit.cluster._kmeans.dense import WINDOW_VALUES, Assigner, DenseData

if TYPE_CHECKING:
    from nnkit._core.metric.distance import Distance
    from nnkit._core.runtime.types import Doubles, Floats, Ids

# A fit holds this many arrays of the centres' size at once.
_CENTRE_COPIES = 7
# Far more than the relative rounding of any distance.
_CLOSE = 1e-6


class SparseData(DenseData):
    """Sparse rows behind the interface of `DenseData`. Work grows with the stored entries."""

    def take(self, rows: Ids) -> Floats:
        n_bytes = len(rows) * self.values.shape[1] * self.values.dtype.itemsize
        require_memory(n_bytes, "The centres as a dense array", "Use fewer.")
        return dense_rows(self.values, rows, self.team)

    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        d = self.values.shape[1]
        require_memory(_CENTRE_COPIES * 8 * k * d, f"{k:,} centres of {d:,} columns", "Use fewer.")
        return super().start(k, spread, rng)

    def seeding(self, k: int, weights: Doubles, n_trials: int) -> Seeding:
        def distances_from(rows: Ids) -> list[tuple[int, Doubles]]:
            return [(0, self._distances_from(take_rows(self.embedded, rows)))]

        return GivenSeeding(distances_from, weights, self.metric.n_coordinates, n_trials, self.team)

    def _own_distances(self, distance: Distance, embedded: Floats, labels: Ids) -> Doubles:
        kernel = SparseCentres(self._points.rows, distance, len(embedded), self.team)
        return kernel.take(np.ascontiguousarray(embedded, np.float64)).measure_own(labels)

    def _farthest_of(
        self, rows: Ids, distances: Doubles, centres: Floats, labels: Ids, most: int
    ) -> RankedRows:
        # Sparse and dense distances round differently. The leading candidates are measured again
        # as dense rows, so that both kinds of input choose the same ones.
        least = self.highest(rows, distances, most).scores.min(initial=math.inf)
        rows = rows[distances >= least * (1 - _CLOSE)]
        parts = np.array_split(rows, len(rows) * self.values.shape[1] // WINDOW_VALUES + 1)
        exact = [self.like(self.take(part)).distances(centres, labels[part]) for part in parts]
        return self.highest(rows, np.concatenate(exact), most)

    def distances_from(self, rows: Floats) -> Doubles:
        return self._distances_from(self.embed(as_sparse(rows, "X")))

    def _distances_from(self, points: Floats) -> Doubles:
        out = np.empty((len(points), self.n_rows))
        pairwise(self._postings, points, out, self.team)
        return out

    def means(self, k: int) -> Means:
        return Means(self._points.rows, self.weights, k, self.team)

    def absorb(self, means: Doubles, weights: Doubles, labels: Ids, out: Doubles) -> Doubles:
        rows = self._points.rows, self.weights, self.weight_exponent
        return absorb(means, weights, *rows, labels, out, self.team)

    def labelled(self, centres: Floats) -> tuple[Ids, float]:
        labels, terms = self._points.nearest_with_distances(self.embed(centres))
        return labels, self._total(terms)

    def nearest(self, centres: Floats) -> Ids:
        return self._points.nearest(self.embed(centres))

    def assigner(self, algorithm: str, k: int) -> Assigner:
        return self._points

    @cached_property
    def _points(self) -> SparsePoints:
        return SparsePoints(self.embedded, self.metric, self.team)

    @cached_property
    def _postings(self) -> Postings:
        return Postings(self.embedded, self.metric.distance)


class SparseMedianData(SparseData):
    """The same for k-medians. Their centres are sparse too, so rows search them as any others."""

    def _own_distances(self, distance: Distance, embedded: Floats, labels: Ids) -> Doubles:
        if distance is not self.metric.distance:  # the variance is Euclidean
            return super()._own_distances(distance, embedded, labels)
        return self.distances_from(embedded)[labels, np.arange(self.n_rows)]

    def medians(self, order: Ids, starts: Ids, clusters: Ids, out: Doubles) -> None:
        for c in clusters:
            rows = order[starts[c] : starts[c + 1]]
            weights = None if self.weights is None else self.weights[rows]
            out[c] = medians_of(self.values[rows], weights, self.team)

    def nearest(self, centres: Floats) -> Ids:
        return self._points.search(centres, slice(None))

    def labelled(self, centres: Floats) -> tuple[Ids, float]:
        labels = self.nearest(centres)
        return labels, self.inertia(centres, labels)

    def assigner(self, algorithm: str, k: int) -> Assigner:
        return self

    def assign(self, centres: Floats, labels: Ids) -> None:
        labels[:] = self.nearest(centres)
