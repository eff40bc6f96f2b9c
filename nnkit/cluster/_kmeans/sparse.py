"""Sparse rows, ready for k-means. Their centres are dense."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.kmeans.centres import Means
from nnkit._core.kmeans.seed import GivenSeeding, Seeding
from nnkit._core.kmeans.sparse import SparseAssigner, own_distances
from nnkit._core.runtime.limits import require_memory
from nnkit._core.sparse.pairwise import pairwise
from nnkit._core.sparse.postings import Postings
from nnkit._core.sparse.rows import CsrRows
from nnkit._core.sparse.search import nearest
from nnkit._validation import as_dense, as_sparse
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
        return as_dense(self.values[rows], "The centres")

    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        d = self.values.shape[1]
        require_memory(_CENTRE_COPIES * 8 * k * d, f"{k:,} centres of {d:,} columns", "Use fewer.")
        return super().start(k, spread, rng)

    def seeding(self, weights: Doubles, n_trials: int) -> Seeding:
        def distances_from(rows: Ids) -> list[tuple[int, Doubles]]:
            return [(0, self.distances_from(self.take(rows)))]

        return GivenSeeding(distances_from, weights, self.metric.n_coordinates, n_trials)

    def _own_distances(self, distance: Distance, embedded: Floats, labels: Ids) -> Doubles:
        centres = embedded.astype(np.float64, copy=False)
        return own_distances(distance, self._rows, centres, labels, self.team)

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
        out = np.empty((len(rows), self.n_rows))
        pairwise(self._postings, self.embed(as_sparse(rows, "X")), out, self.team)
        return out

    def means(self, k: int) -> Means:
        return Means(self._rows, self.weights, k, self.team)

    def nearest(self, centres: Floats) -> Ids:
        labels = np.empty(self.n_rows, np.int64)
        self.assigner("auto", len(centres)).assign(self.embed(centres), labels)
        return labels

    def assigner(self, algorithm: str, k: int) -> Assigner:
        return _Products(self, SparseAssigner(self._rows, self.metric.distance, k, self.team))

    @cached_property
    def _rows(self) -> CsrRows:
        return CsrRows(self.embedded)

    @cached_property
    def _postings(self) -> Postings:
        return Postings(self.embedded, self.metric.distance)


class _Products:
    """Assigns by dot products, and searches exactly for rows where rounding leaves a doubt."""

    def __init__(self, points: SparseData, assignment: SparseAssigner) -> None:
        self._points, self._assignment = points, assignment

    def assign(self, centres: Floats, labels: Ids) -> None:
        self._assignment.label(centres.astype(np.float64, copy=False), labels)
        points, doubtful = self._points, np.flatnonzero(labels < 0)
        if len(doubtful):
            postings = Postings(as_sparse(centres, "centres"), points.metric.distance)
            found = np.empty((len(doubtful), 1)), np.empty((len(doubtful), 1), np.int64)
            everyone = np.ones(len(centres), np.bool)
            nearest(postings, points.embedded[doubtful], everyone, math.inf, *found, points.team)
            labels[doubtful] = found[1][:, 0]
