"""The scan of dense rows."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.brute.nearest import nearest, nearest_symmetric
from nnkit._core.brute.scan import ScanPoints
from nnkit._core.brute.screen import Screen, choose_frame
from nnkit._core.brute.within import within
from nnkit._core.runtime.copies import earliest_copies, first_copies
from nnkit._core.runtime.growth import with_room
from nnkit._engines.protocol import Engine

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids, Mask, Steps
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset

# Shortlists hold row numbers in 32 bits, hash tables in 31, and an engine may double.
_MOST_SCREENED_ROWS = 2**30 - 1
# Fewer queries than this do not repay quantising the points, or looking for copies among them.
FEW_QUERIES = 32
# Nor does a search of fewer differences than this in all.
_FEW_TERMS = 1 << 19
# Rows looked at for signs of copies. A pile that a sample of this size misses costs little.
_COPY_SAMPLE = 512


class BruteEngine(Engine):
    """Rows in order of arrival, with their codes. Deleted rows stay in place, and are masked.

    Given `n_queries`, it serves one search of that size and borrows the user's data.
    """

    KIND = "brute_force"

    def __init__(self, dataset: Dataset, n_queries: int | None = None, **settings: Any) -> None:
        super().__init__(dataset, **settings)
        self._storage = points = dataset.by_row(borrow=n_queries is not None)
        self.dtype, (n, d), screen = points.dtype, points.shape, None
        self._first_copies: Ids | None = None
        if n > 0 and (n_queries is None or n_queries >= max(FEW_QUERIES, _FEW_TERMS / (n * d))):
            if n <= _MOST_SCREENED_ROWS and self.metric.allows_screen:
                screen = Screen(*choose_frame(points)).write(points, 0, self.team)
            sample = first_copies(points[:: n // _COPY_SAMPLE + 1], self.team)
            if np.bincount(sample).max() > 2:
                self._first_copies = first_copies(points, self.team)
        self.table = ScanPoints(points, self.columns.magnitude, self.metric.distance, screen)
        self.live_bits = pack(np.ones(n, dtype=np.bool))

    def points(self) -> Floats:
        return self.table.points

    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        table, skip_own = self.table, queries is None
        bits = self.contenders(allowed, found.indices.shape[-1] + skip_own)
        if queries is None:
            queries = table.points
        search = (bits, skip_own, max_distance, *found, self.team, verbose)
        everything = bits is self.live_bits and self.alive is None
        if not (queries is table.points and everything and nearest_symmetric(table, *search)):
            nearest(table, queries, *search)

    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        queries = self.table.points if queries is None else queries
        within(self.table, queries, self._bits(allowed), radii, hits, self.team, verbose)

    def _plan_insert(self, points: Floats, magnitude: float) -> Steps | None:
        first, n, screen = self.n_rows, self.n_rows + len(points), self.table.screen
        storage = with_room(self._storage, n)
        storage[first:n] = points
        if screen is not None:
            screen.write(storage[first:n], first, self.team)
        table = ScanPoints(storage[:n], magnitude, self.metric.distance, screen)
        bits = with_room(self.live_bits, n // 64 + 1)
        return [
            partial(np.bitwise_xor.at, bits, *locate(np.arange(first, n))),
            self._step(_storage=storage, table=table, live_bits=bits),
        ]

    def _plan_delete(self, rows: Ids) -> Steps | None:
        return [partial(np.bitwise_xor.at, self.live_bits, *locate(rows))]

    def contenders(self, allowed: Mask | None, k: int) -> BitMask:
        """Return the rows that can be among anyone's k nearest."""
        if self._first_copies is None:
            return self._bits(allowed)
        # Equal points tie, so no bound rules them out; but only the first k can be chosen.
        return earliest_copies(self._first_copies, self._bits(allowed), k)

    def _bits(self, allowed: Mask | None) -> BitMask:
        if allowed is None:
            return self.live_bits
        return pack(allowed) & self.live_bits[: len(allowed) // 64 + 1]


def pack(mask: Mask) -> BitMask:
    """Return a mask as 64-bit words, the first entry in the lowest bit."""
    words = np.zeros(len(mask) // 64 + 1, dtype="<u8")
    words.view(np.uint8)[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return words.astype(np.uint64, copy=False)


def locate(rows: Ids) -> tuple[Ids, BitMask]:
    """Return the word that holds each row, and its bit there."""
    return rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64)
