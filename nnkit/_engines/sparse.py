"""The scan of sparse rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.sparse.scan import Postings
from nnkit._core.sparse.search import nearest, within
from nnkit._engines.protocol import Engine

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Sparse, Steps
    from nnkit._engines.protocol import State
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset


class SparseEngine(Engine):
    """Points and queries are sparse. Deletes mask rows, and inserts rebuild."""

    KIND = "brute_force"

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self._rows: Sparse = dataset.values  # validation copies sparse rows
        self._points = dataset.by_row(borrow=True)
        self._postings = Postings(self._points, self.metric.distance)
        self.dtype, self._everything = self._rows.dtype, np.ones(self.n_rows, np.bool)

    def _held(self, rows: Ids | slice) -> Sparse:
        return self._rows if isinstance(rows, slice) and rows == slice(None) else self._rows[rows]

    def points(self) -> Sparse:
        return self._points

    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        mask, (distances, rows) = self._mask(allowed), np.atleast_2d(*found)
        nearest(self._postings, queries, mask, max_distance, distances, rows, self.team, verbose)

    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        within(self._postings, queries, self._mask(allowed), radii, hits, self.team, verbose)

    def _mask(self, allowed: Mask | None) -> Mask:
        live = self._everything if self.alive is None else self.alive
        return live if allowed is None else live & allowed

    def _plan_insert(self, values: Sparse, magnitude: float) -> None:
        return None

    def _plan_delete(self, rows: Ids) -> Steps:
        return []

    def _joined(self, top: Sparse, bottom: Sparse) -> Sparse:
        from scipy.sparse import vstack

        return type(top)(vstack([top, bottom], "csr"))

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
