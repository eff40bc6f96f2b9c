"""The scan of dense rows."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from nnkit._core.brute.axes import Axes
from nnkit._core.brute.nearest import nearest, nearest_symmetric
from nnkit._core.brute.scan import ScanPoints
from nnkit._core.brute.screen import GEOMETRY, Screen, choose_frame, choose_query_error
from nnkit._core.brute.sorted import nearest_sorted
from nnkit._core.brute.within import within
from nnkit._core.runtime.copies import earliest_copies, first_copies
from nnkit._core.runtime.growth import with_room
from nnkit._core.runtime.lock import SharedLock
from nnkit._engines.leading import TYPICAL_K, choose_axes, queries_for_survey
from nnkit._engines.protocol import Engine, saved_array
from nnkit._engines.sorting import sort_search
from nnkit._metrics.dataset import Dataset

if TYPE_CHECKING:
    from nnkit._core.metric.stored import StoredPoints
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids, Mask, Steps, Values
    from nnkit._engines.protocol import State
    from nnkit._engines.results import Neighbors

# Shortlists hold row numbers in 32 bits, hash tables in 31, and an engine may double.
_MOST_SCREENED_ROWS = 2**30 - 1
# Fewer queries than this do not repay quantising the points, or looking for copies among them.
FEW_QUERIES = 32
# Nor does a search of fewer differences than this in all.
_FEW_TERMS = 1 << 19
# Nor does one of so few rows that comparing a query with them all costs less than coding it.
_FEW_ROWS = 64
# A call reads every row, which costs as much as this many more queries in it.
_CALL_QUERIES = 6
# One search embeds its rows beforehand only up to this many values, which take 16 MB.
_MOST_EMBEDDED = 1 << 21
# Rows looked at for signs of copies. A pile that a sample of this size misses costs little.
_COPY_SAMPLE = 512
# Gathering a row costs as much as comparing this many queries with it. It pays below this share
# of a masked scan, which skips only the panels that hold no allowed row.
GATHER_WORK, _GATHERED_SHARE = 30, 0.4


class BruteEngine(Engine):
    """Rows in order of arrival, with their codes. Deleted rows stay in place, and are masked.

    It holds each row once, as it was given, and kernels decode its point from that and its terms.
    Given `n_queries`, it serves one search of that size, and embeds or borrows the user's data.
    Given a `layout`, it uses those arrays in place. If it is `lazy`, it codes its rows, and later
    looks for leading axes, only once enough queries have come to repay each.
    """

    KIND = "brute_force"
    LAYOUT: ClassVar[str | None] = f"scan 2 {GEOMETRY}"
    _SEEKS_AXES: ClassVar[bool] = True

    def __init__(
        self,
        dataset: Dataset,
        n_queries: int | None = None,
        layout: State | None = None,
        lazy: bool = False,
        **settings: Any,
    ) -> None:
        if n_queries is not None and _spares_points(dataset):
            dataset = dataset._replace(is_ours=True)
        elif n_queries is not None:
            dataset = dataset.with_points(dataset.by_row(borrow=True))
        super().__init__(dataset, **settings)
        self._storage: Values = dataset.kept()
        self.dtype = self._storage.dtype
        self._first_copies: Ids | None = None
        self._contending: tuple[tuple[int, int, int], BitMask] | None = None
        # The queries so far, and how many would repay the next step of `prepare`.
        self._n_asked, self._due, self._preparing = 0.0, math.inf, SharedLock()
        if layout is None:
            self._terms, screen = self._terms_for(self._storage), None
            if self.n_rows > _FEW_ROWS:
                n_terms = self.n_rows * self.metric.n_coordinates
                self._due = max(FEW_QUERIES, _FEW_TERMS / n_terms)
        else:
            screen = self._adopt(layout)
        self.table = self._table(self._storage, self._terms, self.columns.magnitude, screen)
        # An engine is rebuilt before it doubles, so every update finds room in this one array.
        self.live_bits = np.zeros(2 * self.n_rows // 64 + 1, np.uint64)
        self.live_bits[: self.n_rows // 64] = 2**64 - 1
        self.live_bits[self.n_rows // 64] = (1 << self.n_rows % 64) - 1
        self._is_prepared = layout is not None or self.n_rows == 0
        if not lazy:
            self.prepare(math.inf if n_queries is None else n_queries)

    @classmethod
    def restore(cls, dataset: Dataset, state: State, layout: State | None = None) -> Self:
        return cls(dataset, layout=layout, lazy=True)

    def prepare(
        self, n_queries: float = math.inf, k: int = TYPICAL_K, queries: Floats | None = None
    ) -> None:
        self._n_asked += n_queries
        # Any table gives the same answers, so other threads go on with the one that they find.
        if self._is_due() and not self._preparing.has_writer():
            with self._preparing.writing():
                if self._is_due():
                    self._code(k, queries)

    def _is_due(self) -> bool:
        return self._n_asked >= self._due and not self._is_prepared

    def _code(self, k: int, queries: Floats | None) -> None:
        """Code the rows, on leading axes if those are due and would pay, and look for copies."""
        n, screen, points = self.n_rows, self.table.screen, self.table.points
        values, due = self._storage[:n], math.inf
        if self._can_screen():
            frame, axes, error = choose_frame(points), None, 0.0
            if not self.metric.is_distance:
                error = choose_query_error(points)
            elif self._SEEKS_AXES:
                due = queries_for_survey(*points.shape)
            if self._n_asked >= due < math.inf:
                axes = choose_axes(points, *frame, queries, self._n_asked, k, self.team)
                due = math.inf
            if screen is None or axes is not None:
                screen = Screen(*frame, query_error=error, axes=axes).write(points, 0, self.team)
        if self.table.screen is None:
            sample = first_copies(values[:: n // _COPY_SAMPLE + 1], self.team)
            if np.bincount(sample).max() > 2:
                self._first_copies = first_copies(values, self.team)
        table = ScanPoints(points, self.table.magnitude, self.metric.distance, screen)
        self._step(table=table, _due=due, _is_prepared=due == math.inf)()

    def _can_screen(self) -> bool:
        return 0 < self.n_rows <= _MOST_SCREENED_ROWS and self.metric.allows_screen

    def _layout(self) -> State:
        self.prepare()
        screen, n = self.table.screen, self.n_rows
        layout = {} if screen is None else screen.layout(n)
        if self._terms.shape[1]:
            layout["row_terms"] = self._terms[:n]
        if self._first_copies is not None:
            layout["first_copies"] = self._first_copies
        return layout

    def _adopt(self, layout: State) -> Screen | None:
        """Take a saved layout. Only the shapes of its arrays keep kernels within bounds."""
        n, take = self.n_rows, partial(saved_array, layout)
        shape: tuple[int, ...] = (n, 0 if self.is_embedded else self.metric.n_terms)
        self._terms = take("row_terms", np.float64, shape) if shape[1] else np.empty(shape)
        if "first_copies" in layout:  # of the rows that it was built with
            shape = (min(len(layout["first_copies"]), n),)
            self._first_copies = take("first_copies", np.int64, shape)
        if not self._can_screen():
            return None
        unit, error = float(layout["unit"]), float(layout["query_error"])
        if not (2.0**-540 < unit < 2.0**540 and 0 <= error < 1e3):
            raise ValueError("its layout's frame is out of range")
        if (error == 0) != self.metric.is_distance:
            raise ValueError("its layout is for another metric")
        centre = take("centre", np.float64, (self.metric.n_coordinates,))
        axes = None
        if "axes" in layout and not error:
            words = take("axes", np.int16, (len(layout["axes"]), len(centre)))
            axes = Axes(centre, unit, words, float(layout["skew"]), float(layout["usual_tail"]))
        return Screen(centre, unit, query_error=error, axes=axes).adopt(n, take)

    def _terms_for(self, held: Values) -> Doubles:
        return np.empty((len(held), 0)) if self.is_embedded else self.metric.terms(held, self.team)

    def _stored(self, held: Values, terms: Doubles) -> Floats | StoredPoints:
        return held if self.is_embedded else self.metric.stored_points(held, terms)

    def _table(
        self, held: Values, terms: Doubles, magnitude: float, screen: Screen | None
    ) -> ScanPoints:
        return ScanPoints(self._stored(held, terms), magnitude, self.metric.distance, screen)

    def _held(self, rows: Ids | slice) -> Values:
        return self._storage[: self.n_rows][rows]

    def points_at(self, rows: Ids | slice) -> Floats:
        points = self.table.points
        if isinstance(points, np.ndarray):
            return np.ascontiguousarray(points[rows])
        return points.decoded(rows, self.team)

    def points(self) -> Floats:
        points = self.table.points
        return points if isinstance(points, np.ndarray) else self.points_at(slice(None))

    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        if allowed is not None and queries is not None and self._gathers(allowed, len(queries)):
            self._search_gathered(queries, allowed, max_distance, found)
            return
        k = found.indices.shape[-1]
        self._expect(queries, k)
        table, skip_own = self.table, queries is None
        bits = self.contenders(allowed, k + skip_own)
        search = (bits, skip_own, max_distance, *found, self.team, verbose)
        everything = bits is self.live_bits and self.alive is None
        is_own = queries is None or queries is table.points
        others = None if is_own else queries
        if self.metric.is_distance and (sorting := sort_search(table, others, bits, k, self.team)):
            panels, places, order = sorting
            nearest_sorted(table, queries, panels, places, order, *search)
        elif not (is_own and everything and nearest_symmetric(table, *search)):
            nearest(table, queries, *search)

    def _expect(self, queries: Floats | None, k: int) -> None:
        if not self._is_prepared:
            self.prepare(
                _CALL_QUERIES + (self.size if queries is None else len(queries)), k, queries
            )

    def _gathers(self, allowed: Mask, n_queries: int) -> bool:
        """Say whether so few rows are allowed that it pays to copy them out."""
        n_allowed = np.count_nonzero(allowed)
        return bool(
            n_allowed * (n_queries + GATHER_WORK) < _GATHERED_SHARE * n_queries * len(allowed)
        )

    def _search_gathered(
        self, queries: Floats, allowed: Mask, max_distance: float, found: Neighbors
    ) -> None:
        rows = np.flatnonzero(
            allowed if self.alive is None else allowed & self.alive[: self.n_rows]
        )
        k = min(found.indices.shape[-1], len(rows))
        found.distances[:], found.indices[:] = np.inf, -1
        if k:
            points = Dataset(self.team, self.metric, self.points_at(rows), self.columns, True, True)
            near = BruteEngine(points, len(queries)).nearest(queries, k, max_distance)
            found.distances[..., :k] = near.distances
            found.indices[..., :k] = np.append(rows, -1)[near.indices]

    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        self._expect(queries, TYPICAL_K)
        within(self.table, queries, self._bits(allowed), radii, hits, self.team, verbose)

    def _plan_insert(self, values: Values, magnitude: float) -> Steps | None:
        self.prepare()
        first, n, screen = self.n_rows, self.n_rows + len(values), self.table.screen
        storage, terms = with_room(self._storage, n), with_room(self._terms, n)
        storage[first:n] = values
        terms[first:n] = self._terms_for(storage[first:n])
        if screen is not None:
            screen.write(self._stored(storage[first:n], terms[first:n]), first, self.team)
        table = self._table(storage[:n], terms[:n], magnitude, screen)
        return [
            partial(np.bitwise_xor.at, self.live_bits, *locate(np.arange(first, n))),
            self._step(_storage=storage, _terms=terms, table=table),
        ]

    def _plan_delete(self, rows: Ids) -> Steps | None:
        return [partial(np.bitwise_xor.at, self.live_bits, *locate(rows))]

    def contenders(self, allowed: Mask | None, k: int) -> BitMask:
        """Return the rows that can be among anyone's k nearest."""
        if self._first_copies is None:
            return self._bits(allowed)
        # Equal points tie, so no bound rules them out; but only the first k can be chosen.
        if allowed is not None:
            return earliest_copies(self._first_copies, self._bits(allowed), k)
        known, moment = self._contending, (k, self.n_rows, self.size)
        if known is None or known[0] != moment:  # finding them costs many single queries
            known = self._contending = (
                moment,
                earliest_copies(self._first_copies, self.live_bits, k),
            )
        return known[1]

    def _bits(self, allowed: Mask | None) -> BitMask:
        if allowed is None:
            return self.live_bits
        return pack(allowed) & self.live_bits[: len(allowed) // 64 + 1]


def _spares_points(dataset: Dataset) -> bool:
    """Say whether even one search should decode its points, and not hold them."""
    embedding, size = dataset.metric.embedding, dataset.n_rows * dataset.columns.width
    can_decode = embedding is not None and embedding.n_terms is not None
    return can_decode and not dataset.is_embedded and size > _MOST_EMBEDDED


def pack(mask: Mask) -> BitMask:
    """Return a mask as 64-bit words, the first entry in the lowest bit."""
    words = np.zeros(len(mask) // 64 + 1, dtype="<u8")
    words.view(np.uint8)[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return words.astype(np.uint64, copy=False)


def locate(rows: Ids) -> tuple[Ids, BitMask]:
    """Return the word that holds each row, and its bit there."""
    return rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64)
