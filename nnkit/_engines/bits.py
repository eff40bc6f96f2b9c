"""The scan of packed rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._engines.brute import BruteEngine
from nnkit._metrics.metric import Metric
from nnkit._validation import Bits, as_given, from_words

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids, Values
    from nnkit._engines.protocol import State
    from nnkit._metrics.dataset import Dataset


class BitsEngine(BruteEngine):
    """It holds only the rows' words, which are also their points."""

    def __init__(
        self,
        dataset: Dataset,
        n_queries: int | None = None,
        layout: State | None = None,
        lazy: bool = False,
    ) -> None:
        words = dataset.by_row(borrow=n_queries is not None)
        super().__init__(dataset.with_points(words), n_queries, layout, lazy)

    def nearest_few(self, point: object, k: object) -> tuple[Doubles, Ids] | None:
        columns = self.columns
        if not (type(point) is Bits and columns.were_bits and point.n_bits == columns.width):
            return None
        words: Any = point.words
        is_flat = words.ndim == 1
        if not (type(k) is int and 0 < k <= self.size and (is_flat or words.shape[:-1] == (1,))):
            return None
        return self.nearest(words[None] if is_flat else words, k, flat=is_flat)

    def rows_at(self, rows: Ids | slice) -> Any:
        return as_given(from_words(self._held(rows), self.columns.width), self.columns.were_bits)

    def _to_hold(self, values: Values) -> Values:
        points = self.metric.points(values, "X", self.team)
        if points.dtype == self.dtype:
            return points
        if self.columns.were_bits:
            raise ValueError("X has values other than 0 and 1, but the index holds Bits.")
        return values  # under Hamming's metric, for which the engine gives way to a plain one

    def _joined(self, top: Values, bottom: Values) -> Values:
        if bottom.dtype != self.dtype:
            top = from_words(top, self.columns.width).unpack()
        return np.concatenate([top, bottom])

    def _rebuilt(self, dataset: Dataset, kept: Ids) -> Any:
        if dataset.values.dtype == self.dtype:
            return BitsEngine(dataset)
        return BruteEngine(dataset._replace(metric=Metric(self.metric.name, 2, self.columns.width)))

    def state(self) -> State:
        return super().state() | {"were_bits": self.columns.were_bits}
