"""The scan of sparse rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.growth import with_room
from nnkit._core.sparse.postings import Postings
from nnkit._core.sparse.rows import appended, compact
from nnkit._core.sparse.search import nearest, within
from nnkit._engines.protocol import Engine

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Sparse, Steps
    from nnkit._engines.protocol import State
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset


class SparseEngine(Engine):
    """Points and queries are sparse. Deletes mask rows, and inserts add a segment of lists."""

    KIND = "brute_force"

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        rows: Sparse = dataset.values  # validation copies sparse rows
        self._table_type, self._width = type(rows), rows.shape[1]
        self._arrays = rows.indptr.astype(np.int64), rows.indices, rows.data  # with room to spare
        self.postings = Postings(dataset.by_row(borrow=True), self.metric.distance, self.team)
        self.dtype, self._everything = rows.dtype, np.ones(self.n_rows, np.bool)

    def _held(self, rows: Ids | slice) -> Sparse:
        offsets, columns, values = self._arrays
        starts, stops = offsets[: self.n_rows][rows], offsets[1 : self.n_rows + 1][rows]
        offsets = np.append(0, np.cumsum(stops - starts))
        places: Ids | slice = slice(offsets[-1])
        if not (isinstance(rows, slice) and rows == slice(None)):
            places = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
        parts = values[places], columns[places], compact(offsets)
        return self._table_type(parts, shape=(len(starts), self._width))

    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        mask, (distances, rows) = self._mask(allowed), np.atleast_2d(*found)
        nearest(self.postings, queries, mask, max_distance, distances, rows, self.team, verbose)

    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        within(self.postings, queries, self._mask(allowed), radii, hits, self.team, verbose)

    def _mask(self, allowed: Mask | None) -> Mask:
        live = (self._everything if self.alive is None else self.alive)[: self.n_rows]
        return live if allowed is None else live & allowed

    def _plan_insert(self, values: Sparse, magnitude: float) -> Steps:
        n_rows = self.n_rows + len(values)
        arrays = appended(self._arrays, self.n_rows, (values.indptr, values.indices, values.data))
        everything = with_room(self._everything, n_rows)
        everything[self.n_rows : n_rows] = True
        postings = self.postings.followed_by(self._points_for(values))
        return [self._step(_arrays=arrays, _everything=everything, postings=postings)]

    def _plan_delete(self, rows: Ids) -> Steps:
        return []

    def _joined(self, top: Sparse, bottom: Sparse) -> Sparse:
        from scipy.sparse import csr_array, vstack

        # `vstack` would take a table, which has a length, for a list of rows, and read each.
        return type(top)(vstack([csr_array(top), csr_array(bottom)], "csr"))

    def state(self) -> State:
        state = super().state()
        key = "points" if self.is_embedded else "rows"
        points = state[key]
        columns, offsets = points.indices.astype(np.int64), points.indptr.astype(np.int64)
        return state | {key: points.data, "columns": columns, "offsets": offsets}


def from_parts(values: Doubles, columns: Ids, offsets: Ids, width: int) -> Sparse:
    """Return the sparse matrix that a saved index describes. It is yet to be validated."""
    from scipy.sparse import csr_array

    if columns.dtype != np.int64 or offsets.dtype != np.int64 or offsets.ndim != 1:
        raise ValueError("its sparse points have the wrong shape or type")
    if len(offsets) == 0 or offsets[-1] != values.size or (np.diff(offsets) < 0).any():
        raise ValueError("its sparse points' offsets do not match their values")
    return csr_array((values, columns, offsets), shape=(len(offsets) - 1, width))
