"""The id of each of an engine's rows.

Engines know rows, and users know ids. Both ascend in order of arrival, so they break ties alike.
Rows are renumbered whenever the engine is rebuilt, which keeps memory in step with live points.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.runtime.growth import with_room
from nnkit._validation import check_mask

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Ids, Mask
    from nnkit._engines.protocol import Engine


class RowIds(NamedTuple):
    """The ids at one moment. `of_rows` has room to spare, and is None while each id is its row."""

    next_id: int
    of_rows: Ids | None = None

    @staticmethod
    def listed(ids: Ids, next_id: int) -> RowIds:
        """Give a new engine's rows these ascending ids."""
        return RowIds(next_id, None if next_id == len(ids) else ids)

    @staticmethod
    def restore(ids: Any, next_id: Any, n_rows: int) -> RowIds:
        """Validate ids from a file or a pickle, and give them to a new engine's rows."""
        ids = np.array(ids, order="C")
        if ids.dtype != np.int64 or ids.shape != (n_rows,) or type(next_id) is not int:
            raise ValueError("its ids do not match its points")
        ends = np.concatenate([[-1], ids, [next_id]])
        if not (0 <= next_id < 2**62 and (ends[1:] > ends[:-1]).all()):
            raise ValueError("its ids are out of order or range")
        return RowIds.listed(ids, next_id)

    def live(self, engine: Engine) -> Ids:
        """Return a new array of the ids in use."""
        if self.of_rows is None:
            return np.arange(engine.n_rows, dtype=np.int64)[engine.live()]
        return self.of_rows[: engine.n_rows][engine.live()].copy()

    def allowed_rows(self, where: ArrayLike, engine: Engine) -> Mask:
        """Validate a mask over ids, and return it as a mask over rows."""
        mask = check_mask(where, self.next_id)
        return mask if self.of_rows is None else mask[self.of_rows[: engine.n_rows]]

    def name(self, rows: Ids) -> Ids:
        """Turn rows into ids in place, leaving -1 as it is."""
        if self.of_rows is not None and len(self.of_rows):
            np.copyto(rows, self.of_rows[rows], where=rows >= 0)
        return rows

    def rows_of(self, ids: Ids, engine: Engine) -> Ids:
        """Return the rows of some ids, which must all be in use."""
        rows, known = ids, (ids >= 0) & (ids < engine.n_rows)
        if self.of_rows is not None:
            rows = np.searchsorted(self.of_rows[: engine.n_rows], ids).astype(np.int64, copy=False)
            known = rows < engine.n_rows
            known[known] = self.of_rows[rows[known]] == ids[known]
        if engine.alive is not None:
            known[known] = engine.alive[rows[known]]
        if not known.all():
            culprit = ids[np.argmin(known)]
            reason = (
                "has been deleted already" if 0 <= culprit < self.next_id else "was never given"
            )
            raise ValueError(f"ids holds {culprit}, which is not in the index: that id {reason}.")
        return rows

    def after_insert(self, ids: Ids, before: Engine, after: Engine) -> RowIds:
        """Return the ids once these are added, by the same engine or by a rebuilt one."""
        next_id, n = self.next_id + len(ids), before.n_rows
        if after is not before:
            return RowIds.listed(np.append(self.live(before), ids), next_id)
        if self.of_rows is None:
            return RowIds(next_id)
        of_rows = with_room(self.of_rows, n + len(ids))
        of_rows[n : n + len(ids)] = ids
        return RowIds(next_id, of_rows)

    def after_delete(self, ids: Ids, before: Engine, after: Engine) -> RowIds:
        """Return the ids once these are removed, by the same engine or by a rebuilt one."""
        if after is before:
            return RowIds(*self)  # `iter_nearest` detects updates by this object's identity
        return RowIds.listed(np.setdiff1d(self.live(before), ids, True), self.next_id)
