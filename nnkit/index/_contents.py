"""An index's points at one moment, and the step from one such state to the next.

Engines know rows, and users know ids. Both ascend in order of arrival, so they break ties alike.
Rows are renumbered whenever the engine is rebuilt, which keeps memory in step with live points.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.runtime.growth import with_room
from nnkit._validation import check_mask
from nnkit.index._sparse import stacked

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Mask, Steps
    from nnkit._validation import Columns
    from nnkit.index._engine import Engine

    Build = Callable[[Floats, Columns], Engine]

# A larger batch is taken by rebuilding, which Ctrl-C can stop at any point.
_LARGEST_BATCH = 1 << 20


class Contents(NamedTuple):
    """An engine, and the id of each of its rows.

    The arrays have room to spare and are shared with later states. Both are None while every id
    is its row. The engine is rebuilt once it has doubled since `n_built`, if not sooner.
    """

    engine: Engine
    columns: Columns
    size: int
    n_rows: int
    n_built: int
    next_id: int
    ids: Ids | None = None
    alive: Mask | None = None

    @staticmethod
    def fresh(engine: Engine, columns: Columns, n: int) -> Contents:
        """Describe a new engine of n rows, whose ids are its rows."""
        return Contents(engine, columns, n, n, n, n)

    def with_ids(self, ids: Ids, next_id: int) -> Contents:
        """Give a fresh state its ascending ids."""
        if next_id == self.n_rows:
            return self
        return self._replace(next_id=next_id, ids=ids, alive=np.ones(len(ids), dtype=np.bool))

    def live_rows(self) -> Mask | slice:
        """Return an index that picks the live ones out of all the rows."""
        if self.alive is None or self.size == self.n_rows:
            return slice(None)
        return self.alive[: self.n_rows]

    def live_ids(self) -> Ids:
        """Return a new array of the ids in use."""
        if self.ids is None:
            return np.arange(self.n_rows, dtype=np.int64)
        return self.ids[: self.n_rows][self.live_rows()].copy()

    def allowed_rows(self, where: ArrayLike) -> Mask:
        """Validate a mask over ids, and return it as a mask over rows."""
        mask = check_mask(where, self.next_id)
        return mask if self.ids is None else mask[self.ids[: self.n_rows]]

    def name(self, rows: Ids) -> None:
        """Turn rows into ids in place, leaving -1 as it is."""
        if self.ids is not None and self.n_rows:
            np.copyto(rows, self.ids[rows], where=rows >= 0)

    def plan_insert(
        self, points: Floats, new_ids: Ids, columns: Columns, build: Build
    ) -> tuple[Contents, Steps]:
        """Return the state with more points, and the steps that bring the engine to it."""
        m = len(points)
        with np.errstate(over="ignore", under="ignore"):
            stored = points.astype(self.engine.dtype, copy=False)
        widens = stored.dtype.itemsize < points.dtype.itemsize and bool((stored != points).sum())
        n_rows, next_id = self.n_rows + m, self.next_id + m

        steps = None
        if not widens and m <= _LARGEST_BATCH and n_rows <= 2 * self.n_built:
            steps = self.engine.plan_insert(stored, columns.magnitude)
        if steps is None:
            parts = self.engine.points()[self.live_rows()], points if widens else stored
            engine = build(stacked(*parts) if columns.is_sparse else np.concatenate(parts), columns)
            state = Contents.fresh(engine, columns, self.size + m)
            return state.with_ids(np.append(self.live_ids(), new_ids), next_id), []

        ids, alive = self.ids, self.alive
        if ids is not None and alive is not None:
            ids, alive = with_room(ids, n_rows), with_room(alive, n_rows)
            ids[self.n_rows : n_rows], alive[self.n_rows : n_rows] = new_ids, True
        size = self.size + m
        state = Contents(self.engine, columns, size, n_rows, self.n_built, next_id, ids, alive)
        return state, steps

    def plan_delete(self, doomed: Ids, build: Build) -> tuple[Contents, Steps]:
        """Return the state without these distinct, ascending ids, and the steps to it."""
        ids = self.live_ids() if self.ids is None else self.ids
        alive = np.ones(self.n_rows, dtype=np.bool) if self.alive is None else self.alive
        rows = np.searchsorted(ids[: self.n_rows], doomed).astype(np.int64, copy=False)
        known = rows < self.n_rows
        known[known] = (ids[rows[known]] == doomed[known]) & alive[rows[known]]
        if not known.all():
            culprit = doomed[np.argmin(known)]
            reason = (
                "has been deleted already" if 0 <= culprit < self.next_id else "was never given"
            )
            raise ValueError(f"ids holds {culprit}, which is not in the index: that id {reason}.")

        size, steps = self.size - len(rows), None
        if len(rows) <= _LARGEST_BATCH and size >= (1 - self.engine.most_deleted) * self.n_rows:
            steps = self.engine.plan_delete(rows)
        if steps is None:
            kept = alive[: self.n_rows].copy()
            kept[rows] = False
            engine = build(self.engine.points()[kept], self.columns)
            state = Contents.fresh(engine, self.columns, size)
            return state.with_ids(ids[: self.n_rows][kept], self.next_id), []
        steps.append(partial(alive.__setitem__, rows, False))
        return self._replace(size=size, ids=ids, alive=alive), steps
