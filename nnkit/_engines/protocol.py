"""What every engine does. A subclass supplies the layout, and searches it into given outputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from nnkit._core.runtime.growth import read_only, with_room
from nnkit._engines.results import Neighbors
from nnkit._metrics.dataset import Dataset
from nnkit._validation import GREATEST_MAGNITUDE, magnitude_of

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps, Values

State: TypeAlias = dict[str, Any]
"""Named JSON values and arrays."""

# A larger batch is taken by rebuilding, which Ctrl-C can stop at any point.
_LARGEST_BATCH = 1 << 20


class Engine(ABC):
    """A searchable set of rows, which queries meet as embedded points. All arguments are valid.

    Points are known by row: 0, 1, 2 and on, in order of arrival. A deleted row keeps its number
    until the engine is rebuilt. `queries` of None stands for the points themselves, and `allowed`
    is a mask over rows.
    """

    KIND: ClassVar[str]
    """Its name in saved files."""
    SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The keywords of its constructor, which a rebuild or a saved state passes again."""
    MOST_DELETED: ClassVar[float] = 0.2
    """The share of deleted rows beyond which a new engine is better."""
    LAYOUT: ClassVar[str | None] = None
    """The tag of the layouts that it can use, which names their version and their geometry."""

    dtype: np.dtype[Any]
    """Of the rows that it holds."""
    is_approximate = False

    def __init__(self, dataset: Dataset, **settings: Any) -> None:
        self.team, self.metric, self.columns = dataset.team, dataset.metric, dataset.columns
        self.settings = settings
        # Such an engine holds only the points: the rows as given were lost, or are not needed.
        self.is_embedded = dataset.is_embedded and self.metric.embedding is not None
        self.size = self.n_rows = self._n_built = dataset.n_rows
        self.alive: Mask | None = None  # of each row, with room to spare; None until a delete

    def prepare(self) -> None:  # noqa: B027  Most engines put nothing off.
        """Do now whatever it has put off until many queries came."""

    def live(self) -> Mask | slice:
        """Return an index that picks the live ones out of all the rows."""
        return slice(None) if self.alive is None else self.alive[: self.n_rows]

    @abstractmethod
    def _held(self, rows: Ids | slice) -> Values:
        """Return some rows as they were given or, if it `is_embedded`, their points."""

    def _points_for(self, held: Values) -> Floats:
        """Return the points for rows in the form that `_held` gives."""
        return held if self.is_embedded else self.metric.points(held, "X", self.team)

    def rows_at(self, rows: Ids | slice) -> Values:
        """Return some rows as they were given, or else their directions. A slice may be a view."""
        return self.metric.rows_for(self._held(rows)) if self.is_embedded else self._held(rows)

    def points_at(self, rows: Ids | slice) -> Floats:
        """Return some rows' points, C-contiguous. A slice may be a view."""
        return self._points_for(self._held(rows))

    def points(self) -> Floats:
        """Return every row's point, perhaps as a view. A deleted row's means nothing."""
        return self.points_at(slice(None))

    def spaced_points(self, step: int) -> Floats:
        """Return one in every `step` of the live points."""
        return self.points_at(self.live_rows()[::step])

    def live_rows(self) -> Ids:
        """Return the numbers of the live rows."""
        return np.arange(self.n_rows, dtype=np.int64)[self.live()]

    def nearest(
        self,
        queries: Floats | None,
        k: int,
        max_distance: float = math.inf,
        allowed: Mask | None = None,
        verbose: bool = False,
        flat: bool = False,
        exact: bool = False,
    ) -> Neighbors:
        """Return each query's k nearest rows: of shape (m, k), or (k,) for one if `flat`.

        The live points, as queries, each skip their own row.
        """
        m = self.n_rows if queries is None else len(queries)
        shape = k if flat else (m, k)
        found = Neighbors(np.empty(shape), np.empty(shape, np.int64))
        if m:
            search = self._approximate if self.is_approximate and not exact else self._search
            search(queries, allowed, max_distance, found, verbose)
        if queries is None and self.alive is not None:
            return Neighbors(found.distances[self.live()], found.indices[self.live()])
        return found

    @abstractmethod
    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Fill `found` exactly, for one query or more. The answers for deleted rows are dropped."""

    def _approximate(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Do the same to the recall that was asked for, if the engine `is_approximate`."""
        raise NotImplementedError

    @abstractmethod
    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        """Give `hits` the rows within each query's radius. Neither side is empty."""

    def nearest_few(self, point: object, k: object) -> tuple[Doubles, Ids] | None:
        """Return the parts of `Neighbors`, if there is a short cut for this one point and k.

        Neither has been validated. None leaves the search to `nearest`.
        """
        return None

    def within_few(self, point: object, r: object) -> tuple[Ids, Doubles, Ids] | None:
        """Do the same for the parts of `RadiusNeighbors`."""
        return None

    def count_few(self, point: object, r: object) -> Ids | None:
        """Do the same for the (1,) count."""
        return None

    def plan_insert(self, values: Values, magnitude: float) -> tuple[Self, Steps]:
        """Do as `plan_upsert` does, deleting nothing."""
        return self.plan_upsert(np.empty(0, np.int64), values, magnitude)

    def plan_delete(self, rows: Ids) -> tuple[Self, Steps]:
        """Do as `plan_upsert` does, adding nothing."""
        return self.plan_upsert(rows, None, self.columns.magnitude)

    def plan_upsert(self, rows: Ids, values: Values | None, magnitude: float) -> tuple[Self, Steps]:
        """Return the engine without these live, ascending rows and with new ones, as given.

        That is this one, whose answers do not change until the steps have run, or else a new one,
        of the rows that stay and then the new rows.
        """
        n_new = 0 if values is None else len(values)
        added = None if values is None or n_new == 0 else self._to_hold(values)
        size, n_rows, steps = self.size - len(rows) + n_new, self.n_rows + n_new, None
        if (
            (added is None or added.dtype == self.dtype)
            and max(len(rows), n_new) <= _LARGEST_BATCH
            and n_rows <= 2 * self._n_built
            and size >= (1 - self.MOST_DELETED) * n_rows
        ):
            steps = self._plan_update(rows, added, magnitude)
        if steps is None:
            return self._renewed(rows, added, magnitude), []
        alive = self.alive
        if alive is None and len(rows):
            alive = np.ones(n_rows, np.bool)
        if alive is not None:
            alive = with_room(alive, n_rows)
            alive[self.n_rows : n_rows] = True
            steps.append(partial(alive.__setitem__, rows, False))
        columns = self.columns
        if magnitude != columns.magnitude:
            columns = columns._replace(magnitude=magnitude)
        return self, [*steps, self._step(columns=columns, size=size, n_rows=n_rows, alive=alive)]

    def _to_hold(self, values: Values) -> Values:
        """Return new rows in the engine's form: in its dtype, or the next that changes no value."""
        if self.is_embedded:
            return self.metric.points(values, "X", self.team)
        if values.dtype == self.dtype:
            return values
        for dtype in (self.dtype, np.promote_types(self.dtype, np.float32)):
            with np.errstate(all="ignore"):
                held = values.astype(dtype, copy=False)
            if np.can_cast(values.dtype, dtype) or not (held != values).sum():
                return held
        return values

    def _plan_update(self, rows: Ids, values: Values | None, magnitude: float) -> Steps | None:
        """Return the steps that change the layout, or None to be rebuilt.

        Both parts are planned against today's layout. An engine in which one would undo the other
        overrides this.
        """
        deleting = self._plan_delete(rows) if len(rows) else []
        if deleting is None or values is None:
            return deleting
        inserting = self._plan_insert(values, magnitude)
        return None if inserting is None else deleting + inserting

    @abstractmethod
    def _plan_insert(self, values: Values, magnitude: float) -> Steps | None:
        """Return the steps that add rows, in the form that `_held` gives, or None to be rebuilt."""

    @abstractmethod
    def _plan_delete(self, rows: Ids) -> Steps | None:
        """Return the steps that take rows out of the layout, or None to be rebuilt."""

    def _step(self, **attributes: Any) -> partial[None]:
        """Return a step that sets these attributes, and runs no bytecode."""
        return partial(vars(self).update, attributes)

    def _joined(self, top: Values, bottom: Values) -> Values:
        return np.concatenate([top, bottom])

    def _renewed(self, deleted: Ids, added: Values | None, magnitude: float) -> Self:
        kept = self.live_rows()
        kept = np.delete(kept, np.searchsorted(kept, deleted))
        is_all = added is not None and len(kept) == self.n_rows  # joining will copy them
        values = self._held(slice(None) if is_all else kept)
        if added is not None:
            values = self._joined(values, added)
        check_held(values, self.team, self.metric.takes_gaps)  # a file may not have been verified
        columns = self.columns._replace(magnitude=magnitude)
        dataset = Dataset(self.team, self.metric, values, columns, True, self.is_embedded)
        return self._rebuilt(dataset, kept)

    def _rebuilt(self, dataset: Dataset, kept: Ids) -> Self:
        """Return an engine of `dataset`, which begins with the `kept` rows of this one."""
        return type(self)(dataset, **self.settings)

    def state(self) -> State:
        """Return the live rows and the settings, which later updates leave alone."""
        live = slice(None) if self.size == self.n_rows else self.live_rows()
        return {
            "kind": self.KIND,
            **self.metric.state(),
            "column_names": self.columns.names,
            "n_jobs": self.team.n_jobs,
            "points" if self.is_embedded else "rows": self._held(live),
            **self.settings,
        }

    def layout(self) -> State:
        """Return a cache that spares a rebuild of `state`, which later updates leave alone."""
        if self.LAYOUT is None:
            return {}
        if self.size < self.n_rows:
            return self._compacted().layout()
        return {"tag": self.LAYOUT, "magnitude": self.columns.magnitude, **self._layout()}

    def _compacted(self) -> Self:
        """Return an engine with the same `state`, and no deleted row."""
        state = self.state()
        values = state["points" if self.is_embedded else "rows"]
        check_held(values, self.team, self.metric.takes_gaps)  # a file may not have been verified
        dataset = Dataset(self.team, self.metric, values, self.columns, True, self.is_embedded)
        return self.restore(dataset, state)

    def _layout(self) -> State:
        """Return the cache of an engine that has a `LAYOUT`, and no deleted row."""
        raise NotImplementedError

    @classmethod
    def restore(cls, dataset: Dataset, state: State, layout: State | None = None) -> Self:
        """Build an engine from an untrusted `state`, and any `layout` that has the engine's tag.

        With a layout, nothing is known of the dataset's values but their shape and type.
        """
        settings = {name: state[name] for name in cls.SETTINGS}
        return (
            cls(dataset, **settings) if layout is None else cls(dataset, layout=layout, **settings)
        )


def check_held(values: Values, team: Team, gaps: bool = False) -> float:
    """Validate rows that a file or a pickle held, and return their largest magnitude."""
    magnitude = magnitude_of(values, team, gaps)
    if not magnitude <= GREATEST_MAGNITUDE:
        raise ValueError("The saved index's points are out of range.")
    return magnitude


def saved_array(layout: State, name: str, dtype: Any, shape: tuple[int, ...]) -> Values:
    """Return a read-only view of an array in an untrusted layout, without reading its values."""
    array = layout[name]
    if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (np.dtype(dtype), shape):
        raise ValueError(f"its layout's {name} have the wrong shape or type")
    return read_only(np.require(array, None, ["C", "A", "E"]))
