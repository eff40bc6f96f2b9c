"""Brute force on sparse rows."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.sparse.scan import Postings
from nnkit._core.sparse.search import nearest, within

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Ids, Mask, Sparse, Steps
    from nnkit.index._source import Source


class SparseEngine:
    """An `Engine` whose points and queries are sparse. Deletes mask rows, and inserts rebuild."""

    most_deleted = 0.2  # they are still scanned

    def __init__(self, source: Source) -> None:
        self._team, self._points = source.team, source.by_row()
        self._postings = Postings(self._points, source.metric.distance)
        self._live = np.ones(len(self._points), np.bool)
        self.dtype = self._points.dtype

    def nearest(
        self,
        queries: Sparse | None,
        magnitude: float,
        allowed: Mask | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> None:
        mask, distances, rows = self._mask(allowed), np.atleast_2d(distances), np.atleast_2d(rows)
        nearest(self._postings, queries, mask, max_distance, distances, rows, self._team)

    def within(
        self,
        queries: Sparse | None,
        magnitude: float,
        allowed: Mask | None,
        radii: Doubles,
        hits: Hits,
    ) -> None:
        within(self._postings, queries, self._mask(allowed), radii, hits, self._team)

    def points(self) -> Sparse:
        return self._points

    def plan_insert(self, points: Sparse, magnitude: float) -> None:
        return None

    def plan_delete(self, rows: Ids) -> Steps:
        return [partial(self._live.__setitem__, rows, False)]

    def _mask(self, allowed: Mask | None) -> Mask:
        return self._live if allowed is None else self._live & allowed


def stacked(top: Sparse, bottom: Sparse) -> Sparse:
    """Return one table's rows and then another's, at the wider precision."""
    from scipy.sparse import vstack

    return type(top)(vstack([top, bottom], "csr"))


def from_parts(values: Doubles, columns: Ids, offsets: Ids, width: int) -> Sparse:
    """Return the sparse matrix that a saved index describes. It is yet to be validated."""
    from scipy.sparse import csr_array

    if columns.dtype != np.int64 or offsets.dtype != np.int64 or offsets.ndim != 1:
        raise ValueError("its sparse points have the wrong shape or type")
    if len(offsets) == 0 or offsets[-1] != values.size or (np.diff(offsets) < 0).any():
        raise ValueError("its sparse points' offsets do not match their values")
    return csr_array((values, columns, offsets), shape=(len(offsets) - 1, width))
