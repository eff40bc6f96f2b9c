"""What every engine does. A subclass supplies the layout, and searches it into given outputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from nnkit._core.runtime.growth import with_room
from nnkit._engines.results import Neighbors
from nnkit._metrics.dataset import Dataset

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps

State: TypeAlias = dict[str, Any]
"""Named JSON values and arrays."""

# A larger batch is taken by rebuilding, which Ctrl-C can stop at any point.
_LARGEST_BATCH = 1 << 20


class Engine(ABC):
    """A searchable set of embedded points. All arguments are valid.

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

    dtype: np.dtype[Any]
    is_approximate = False

    def __init__(self, dataset: Dataset, **settings: Any) -> None:
        self.team, self.metric, self.columns = dataset.team, dataset.metric, dataset.columns
        self.settings = settings
        self.size = self.n_rows = self._n_built = dataset.n_rows
        self.alive: Mask | None = None  # of each row, with room to spare; None until a delete

    def live(self) -> Mask | slice:
        """Return an index that picks the live ones out of all the rows."""
        return slice(None) if self.alive is None else self.alive[: self.n_rows]

    @abstractmethod
    def points(self) -> Floats:
        """Return every row's point, perhaps as a view. A deleted row's means nothing."""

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

    def plan_insert(self, points: Floats, magnitude: float) -> tuple[Self, Steps]:
        """Return the engine that holds these points too, once the steps have run.

        That is this one, whose answers do not change until then, or a new one of the live rows.
        """
        columns, n_rows = self.columns._replace(magnitude=magnitude), self.n_rows + len(points)
        with np.errstate(over="ignore", under="ignore"):
            stored = points.astype(self.dtype, copy=False)
        widens = stored.dtype.itemsize < points.dtype.itemsize and bool((stored != points).sum())
        steps = None
        if not widens and len(points) <= _LARGEST_BATCH and n_rows <= 2 * self._n_built:
            steps = self._plan_insert(stored, magnitude)
        if steps is None:
            joined = self._joined(self.points()[self.live()], points if widens else stored)
            return self._rebuilt(Dataset(self.team, self.metric, joined, columns, True, True)), []
        alive = self.alive
        if alive is not None:
            alive = with_room(alive, n_rows)
            alive[self.n_rows : n_rows] = True
        size = self.size + len(points)
        return self, [*steps, self._step(columns=columns, size=size, n_rows=n_rows, alive=alive)]

    def plan_delete(self, rows: Ids) -> tuple[Self, Steps]:
        """Likewise, for deleting live rows that ascend."""
        size, steps = self.size - len(rows), None
        alive = np.ones(self.n_rows, np.bool) if self.alive is None else self.alive
        if len(rows) <= _LARGEST_BATCH and size >= (1 - self.MOST_DELETED) * self.n_rows:
            steps = self._plan_delete(rows)
        if steps is None:
            kept = alive[: self.n_rows].copy()
            kept[rows] = False
            left = Dataset(self.team, self.metric, self.points()[kept], self.columns, True, True)
            return self._rebuilt(left), []
        steps += [partial(alive.__setitem__, rows, False), self._step(size=size, alive=alive)]
        return self, steps

    @abstractmethod
    def _plan_insert(self, points: Floats, magnitude: float) -> Steps | None:
        """Return the steps that add points of its dtype to the layout, or None to be rebuilt."""

    @abstractmethod
    def _plan_delete(self, rows: Ids) -> Steps | None:
        """Return the steps that take rows out of the layout, or None to be rebuilt."""

    def _step(self, **attributes: Any) -> partial[None]:
        """Return a step that sets these attributes, and runs no bytecode."""
        return partial(vars(self).update, attributes)

    def _joined(self, top: Floats, bottom: Floats) -> Floats:
        return np.concatenate([top, bottom])

    def _rebuilt(self, dataset: Dataset) -> Self:
        return type(self)(dataset, **self.settings)

    def state(self) -> State:
        """Return the live points and the settings, which later updates leave alone."""
        return {
            "kind": self.KIND,
            **self.metric.state(),
            "column_names": self.columns.names,
            "n_jobs": self.team.n_jobs,
            "points": self.points()[self.live()],
            **self.settings,
        }

    @classmethod
    def restore(cls, dataset: Dataset, state: State) -> Self:
        """Build an engine from an untrusted `state`, whose points have been validated."""
        return cls(dataset, **{name: state[name] for name in cls.SETTINGS})
