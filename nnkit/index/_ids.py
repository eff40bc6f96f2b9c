"""The id of each of an engine's rows, and the row of each id.

Engines know rows, which ascend in order of arrival, and users know ids, which may be in any order.
Rows are renumbered whenever the engine is rebuilt, which keeps memory in step with live points.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.growth import with_room
from nnkit._core.runtime.lookup import enter_rows, find_rows, name_rows
from nnkit._validation import ID_LIMIT, check_new_ids, check_where

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Ids, Mask, Steps
    from nnkit._engines.protocol import Engine, State
    from nnkit._validation import IdCollection

# A hash table is made at most half full, and made again beyond this share: memory against probes.
_MOST_FULL = 0.75
# Rows entered in a hash table between chances for Ctrl-C and for other threads.
_STEP_ROWS = 1 << 18


class RowIds:
    """The ids at one moment. Each update makes a new one, which may share this one's arrays.

    `of_rows` has room to spare. It is None while each id is its row, and `next_id` their number.
    The hash table that inverts it is made by the first lookup, and kept up from then on.
    """

    def __init__(self, next_id: int, of_rows: Ids | None = None, slots: Ids | None = None) -> None:
        self.next_id, self.of_rows, self._slots = next_id, of_rows, slots

    @staticmethod
    def given(ids: Any, n_rows: int) -> RowIds:
        """Validate the user's ids for a new engine's rows. None stands for the row numbers."""
        if ids is None:
            return RowIds(n_rows)
        own = check_new_ids(ids, n_rows)
        return RowIds._listed(own, int(own.max(initial=-1)) + 1)

    @staticmethod
    def _listed(ids: Ids, next_id: int) -> RowIds:
        return RowIds(next_id, None if _count_up(ids, 0, next_id) else ids)

    def state(self, engine: Engine) -> State:
        """Return what a file or a pickle holds, which later updates leave alone."""
        if self.of_rows is None and engine.size == engine.n_rows:
            return {"ids": None, "next_id": self.next_id}
        return {"ids": self._all(engine.n_rows)[engine.live()], "next_id": self.next_id}

    @staticmethod
    def restore(state: State, n_rows: int, verify: bool) -> RowIds:
        """Return the ids in an untrusted `state`. Unless `verify`, none of them is read."""
        ids, next_id = state["ids"], state["next_id"]
        if type(next_id) is not int or not n_rows <= next_id <= ID_LIMIT:
            raise ValueError("its next id is out of range")
        if ids is None and next_id == n_rows:
            return RowIds(next_id)
        if not isinstance(ids, np.ndarray) or ids.dtype != np.int64 or ids.shape != (n_rows,):
            raise ValueError("its ids do not match its points")
        if not verify:
            return RowIds(next_id, ids)
        own = check_new_ids(ids, n_rows)
        if int(own.max(initial=-1)) >= next_id:
            raise ValueError("its ids are out of range")
        return RowIds._listed(own, next_id)

    def _all(self, n_rows: int) -> Ids:
        return np.arange(n_rows, dtype=np.int64) if self.of_rows is None else self.of_rows[:n_rows]

    def live(self, engine: Engine) -> Ids:
        """Return a new array of the ids in use, in order of arrival."""
        return self._all(engine.n_rows)[engine.live()].copy()

    def name(self, rows: Ids) -> Ids:
        """Turn C-contiguous rows into ids in place, leaving -1 as it is."""
        if self.of_rows is not None:
            name_rows(rows.ravel(), self.of_rows)
        return rows

    def name_pairs(self, pairs: Ids, engine: Engine) -> Ids:
        """Turn sorted pairs of rows i < j into sorted pairs of ids i < j."""
        self.name(pairs)
        if self.of_rows is None or (np.diff(self.live(engine)) > 0).all():
            return pairs
        pairs.sort(axis=1)
        return pairs[np.lexsort(pairs.T[::-1])]

    def find(self, ids: Ids, engine: Engine) -> Ids:
        """Return the live row of each of (m,) ids, or -1 where it has none."""
        if self.of_rows is None:
            rows = np.where(ids.view(np.uint64) < engine.n_rows, ids, -1)  # negative ones wrap
        else:
            if self._slots is None:  # readers that race here make equal tables
                self._slots = _hash_table(self.of_rows, engine.n_rows)
            rows = find_rows(self._slots, self.of_rows, ids)
        if engine.alive is not None and engine.n_rows:
            rows[~engine.alive[rows]] = -1
        return rows

    def rows_of(self, ids: Ids, engine: Engine) -> Ids:
        """Return the rows of (m,) ids, which must all be in use."""
        rows = self.find(ids, engine)
        if rows.min(initial=0) < 0:
            culprit, reason = int(ids[rows.argmin()]), "was never given"
            if 0 <= culprit < self.next_id:
                doubt = "" if self.of_rows is None else f", or {reason}"
                reason = f"has been deleted already{doubt}"
            raise ValueError(f"ids holds {culprit}, which is not in the index: that id {reason}.")
        return rows

    def allowed_rows(self, where: IdCollection, engine: Engine) -> Mask:
        """Validate a mask over ids or a collection of them, and return a mask over rows."""
        chosen = check_where(where, self.next_id)
        if chosen.dtype != np.bool:
            rows, allowed = self.find(chosen, engine), np.zeros(engine.n_rows, np.bool)
            allowed[rows[rows >= 0]] = True
            return allowed
        if self.of_rows is None:
            return chosen
        return chosen.take(self._all(engine.n_rows), mode="clip")  # unverified ids may be any

    def unused(self, ids: Any, n_new: int, engine: Engine) -> Ids:
        """Validate the ids of rows to insert, or return the next ones if they are None."""
        if ids is None:
            if self.next_id + n_new > ID_LIMIT:
                raise ValueError(
                    f"There is no room for {n_new:,} more ids above {self.next_id - 1}, the "
                    "greatest so far. Pass ids of your own."
                )
            return np.arange(self.next_id, self.next_id + n_new, dtype=np.uint64).view(np.int64)
        own = check_new_ids(ids, n_new)
        if (taken := self.find(own, engine) >= 0).any():
            raise ValueError(
                f"ids holds {own[taken.argmax()]}, which is in the index already. "
                "To replace its point, use upsert."
            )
        return own

    def plan_update(
        self, removed: Ids, added: Ids, before: Engine, after: Engine
    ) -> tuple[RowIds, Steps]:
        """Return the ids once the steps have run, with some rows removed and some ids appended.

        `after` is the same engine as `before`, or a new one of the live rows.
        """
        first, stop = before.n_rows, before.n_rows + len(added)
        next_id = max(self.next_id, int(added[added.argmax()]) + 1) if len(added) else self.next_id
        if after is not before:
            kept = np.zeros(first, np.bool)
            kept[before.live()] = True
            kept[removed] = False
            return RowIds._listed(np.append(self._all(first)[kept], added), next_id), []
        if len(added) == 0 or (self.of_rows is None and _count_up(added, first, next_id)):
            return RowIds(next_id, self.of_rows, self._slots), []
        of_rows = with_room(self._all(first) if self.of_rows is None else self.of_rows, stop)
        of_rows[first:stop] = added
        if self._slots is None or stop > _MOST_FULL * len(self._slots):
            return RowIds(next_id, of_rows), []
        step = partial(enter_rows, self._slots, of_rows, first, stop)
        return RowIds(next_id, of_rows, self._slots), [step]


def _count_up(ids: Ids, first: int, stop: int) -> bool:
    """Say whether the ids are `range(first, stop)`."""
    return len(ids) == stop - first and not np.count_nonzero(ids != np.arange(first, stop))


def _hash_table(of_rows: Ids, n_rows: int) -> Ids:
    slots = np.full(1 << (2 * n_rows).bit_length(), -1, np.int64)
    for first in range(0, n_rows, _STEP_ROWS):
        enter_rows(slots, of_rows, first, min(first + _STEP_ROWS, n_rows))
    return slots
