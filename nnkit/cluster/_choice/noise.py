"""Rows like the data's but without clusters, to judge its clusters against."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._linalg.serial import serial_blas
from nnkit._metrics.metric import widened
from nnkit._validation import Bits, as_dense, as_sparse, has_gaps

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Sparse
    from nnkit._metrics.dataset import Dataset

# A table with a smaller share of entries is a matter of which are present, and fills no box.
_LEAST_FILLED = 0.1


class Noise:
    """Draws as many rows as the data has. Whether it is stored as sparse changes none of them."""

    def __init__(self, data: Dataset, sample: Ids, rng: np.random.Generator) -> None:
        self._data, self._sample, self._rng = data, sample, rng

    def draw(self) -> Floats:
        """Return rows that are uniform in a box or, where a box has no meaning, shuffled."""
        data = self._data
        if self._entries is not None:
            rows = self._shuffled(self._entries)
            return rows if data.columns.is_sparse else as_dense(rows, "X")
        rows = self._by_column() if data.metric.power is None else self._in_box()
        return as_sparse(rows, "X") if data.columns.is_sparse else rows

    @cached_property
    def _entries(self) -> Sparse | None:
        """The rows, if they are mostly zeros."""
        values: Any = self._data.values
        values = values.unpack() if isinstance(values, Bits) else values
        n_entries = values.nnz if self._data.columns.is_sparse else np.count_nonzero(values)
        is_filled = n_entries >= _LEAST_FILLED * values.shape[0] * values.shape[1]
        return None if is_filled or has_gaps(self._data.columns.cells) else as_sparse(values, "X")

    @cached_property
    def _values(self) -> Floats:
        data = self._data
        return as_dense(data.values, "X") if data.columns.is_sparse else widened(data.values)

    def _shuffled(self, rows: Sparse) -> Sparse:
        """Move each column's entries to other rows: all in one random order, each by its shift."""
        entries, (n, d) = rows.tocoo(), rows.shape
        places = self._rng.permutation(n)[entries.row] + self._rng.integers(n, size=d)[entries.col]
        entries.row = places % n
        # Some metrics have no meaning for an empty row, so the data's own stands in for one.
        is_empty = np.bincount(entries.row, minlength=n) == 0
        return as_sparse(entries + rows.multiply(is_empty[:, None]), "X")

    def _by_column(self) -> Floats:
        """Shuffle each column around its gaps. Draw fractions again, uniformly in their range."""
        rows = self._values.astype(np.float64)
        for column in rows.T:
            known = self._rng.permutation(column[~np.isnan(column)])
            if (known % 1).any():
                known = self._rng.uniform(known.min(), known.max(), len(known))
            column[~np.isnan(column)] = known
        return np.where(rows.any(axis=1, keepdims=True), rows, self._values)

    @cached_property
    def _box(self) -> tuple[Doubles, Doubles, Doubles]:
        """The data's bounding box on its principal axes: a corner, the axes and side lengths."""
        metric, values = self._data.metric, self._values
        if metric.is_unit:
            values = metric.points(values, "X", self._data.team)
            values = values if metric.pole else metric.rows_for(values)
        mean = values.mean(axis=0, dtype=np.float64)
        axes = np.linalg.svd(values[self._sample] - mean, full_matrices=False).Vh
        turned = (values - mean) @ axes.T
        return mean + turned.min(axis=0) @ axes, axes, np.ptp(turned, axis=0)

    @serial_blas()
    def _in_box(self) -> Floats:
        (corner, axes, lengths), metric = self._box, self._data.metric
        points = corner + (self._rng.random((self._data.n_rows, len(lengths))) * lengths) @ axes
        return metric.rows_for(points) if metric.pole else points
