"""The brute-force index."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from nnkit._core.brute.nearest import nearest, nearest_symmetric
from nnkit._core.brute.scan import Table
from nnkit._core.brute.screen import Screen, can_screen, choose_frame
from nnkit._core.brute.within import within
from nnkit._core.runtime.copies import earliest_copies, first_copies
from nnkit._core.runtime.growth import with_room
from nnkit.index._base import Index
from nnkit.index._source import Source, check_source
from nnkit.index._sparse import SparseEngine

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Bits, Doubles, Floats, Ids, Mask, Steps
    from nnkit.index._engine import Engine, Settings

# Shortlists hold row numbers in 32 bits, hash tables in 31, and an engine may double.
_MOST_SCREENED_ROWS = 2**30 - 1
# Fewer queries than this do not repay quantising the points, or looking for copies among them.
FEW_QUERIES = 32
# Nor does a search of fewer differences than this in all.
_FEW_TERMS = 1 << 19
# Rows looked at for signs of copies. A pile that a sample of this size misses costs little.
_COPY_SAMPLE = 512


class BruteForce(Index):
    """An exact index that looks at every point: the fastest in many dimensions.

    It never holds the matrix of distances. Most points are ruled out in 8-bit arithmetic, under
    a proven error bound, and the rest are decided in float64.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The points, which are copied. Sparse ones stay sparse, and each insert then rebuilds.
    metric : str, default "euclidean"
        As for `knn`.
    p : float, default 2
        The power of ``metric="minkowski"``, at least 1.
    n_jobs : int, optional
        The number of threads for building and for queries; by default, every usable core.
    verbose : bool, default False
        Show a progress bar for each search.

    See Also
    --------
    Index : The search methods.
    build_index : Chooses between this and `KDTree`.

    Examples
    --------
    >>> BruteForce([[0, 0], [3, 4], [9, 9]]).query([3, 0], k=2)
    Neighbors(distances=array([3., 4.]), indices=array([0, 1]))
    """

    _KIND = "brute_force"

    def __init__(
        self,
        X: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float = 2,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(check_source(X, metric, p, n_jobs, verbose, sparse=True), {})

    @classmethod
    def _restore(cls, source: Source, saved: Settings) -> Self:
        return cls._assemble(source, {})

    def _new_engine(self, source: Source) -> Engine:
        return SparseEngine(source) if source.columns.is_sparse else BruteEngine(source)


class BruteEngine:
    """Brute force as an `Engine`. Deleted rows stay in place, and are masked.

    Given `n_queries`, it serves one search of that size and borrows the user's data.
    """

    most_deleted = 0.2  # they are still scanned

    def __init__(self, source: Source, n_queries: int | None = None) -> None:
        self._team = team = source.team
        self._distance = source.metric.distance
        self._storage = points = source.by_row(borrow=n_queries is not None)
        self.dtype = points.dtype
        n, d = points.shape

        screen = None
        self._first_copies: Ids | None = None
        if n > 0 and (n_queries is None or n_queries >= max(FEW_QUERIES, _FEW_TERMS / (n * d))):
            if n <= _MOST_SCREENED_ROWS and can_screen(self._distance, d):
                screen = Screen(*choose_frame(points)).write(points, 0, team)
            sample = first_copies(points[:: n // _COPY_SAMPLE + 1], team)
            if np.bincount(sample).max() > 2:
                self._first_copies = first_copies(points, team)
        self.table = Table(points, source.columns.magnitude, self._distance, screen)
        self.live = pack(np.ones(n, dtype=np.bool))
        self.n_deleted = 0

    def nearest(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> None:
        table, skip_own = self.table, queries is None
        bits = self.contenders(allowed, rows.shape[-1] + skip_own)
        if queries is None:
            queries = table.points
        search = (bits, skip_own, max_distance, distances, rows, self._team)
        everything = bits is self.live and self.n_deleted == 0
        if not (queries is table.points and everything and nearest_symmetric(table, *search)):
            nearest(table, queries, magnitude, *search)

    def within(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        radii: Doubles,
        hits: Hits,
    ) -> None:
        queries = self.table.points if queries is None else queries
        within(self.table, queries, magnitude, self._bits(allowed), radii, hits, self._team)

    def points(self) -> Floats:
        return self.table.points

    def plan_insert(self, points: Floats, magnitude: float) -> Steps:
        first, screen = len(self.table.points), self.table.screen
        n = first + len(points)
        storage = with_room(self._storage, n)
        storage[first:n] = points
        if screen is not None:
            screen.write(storage[first:n], first, self._team)
        table = Table(storage[:n], magnitude, self._distance, screen)
        live = with_room(self.live, n // 64 + 1)
        return [
            partial(np.bitwise_xor.at, live, *locate(np.arange(first, n))),
            partial(vars(self).update, _storage=storage, table=table, live=live),
        ]

    def plan_delete(self, rows: Ids) -> Steps:
        return [
            partial(np.bitwise_xor.at, self.live, *locate(rows)),
            partial(setattr, self, "n_deleted", self.n_deleted + len(rows)),
        ]

    def live_rows(self) -> Ids:
        """Return the rows that have not been deleted."""
        return np.flatnonzero(
            np.unpackbits(self.live.astype("<u8").view(np.uint8), bitorder="little")
        )

    def contenders(self, allowed: Mask | None, k: int) -> Bits:
        """Return the rows that can be among anyone's k nearest."""
        if self._first_copies is None:
            return self._bits(allowed)
        # Equal points tie, so no bound rules them out; but only the first k can be chosen.
        return earliest_copies(self._first_copies, self._bits(allowed), k)

    def _bits(self, allowed: Mask | None) -> Bits:
        return self.live if allowed is None else pack(allowed) & self.live[: len(allowed) // 64 + 1]


def pack(mask: Mask) -> Bits:
    """Return a mask as 64-bit words, the first entry in the lowest bit."""
    words = np.zeros(len(mask) // 64 + 1, dtype="<u8")
    words.view(np.uint8)[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return words.astype(np.uint64, copy=False)


def locate(rows: Ids) -> tuple[Ids, Bits]:
    """Return the word that holds each row, and its bit there."""
    return rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64)
