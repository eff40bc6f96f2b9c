"""The public methods of every index, written once over an `Engine`."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from nnkit._core.runtime.lock import SharedLock
from nnkit._metric import check_place_order
from nnkit._validation import check_companion, check_ids, check_radii, check_real
from nnkit.index import _searches
from nnkit.index._contents import Contents
from nnkit.index._source import Source

if TYPE_CHECKING:
    from collections.abc import Iterator
    from os import PathLike

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Steps
    from nnkit._validation import Columns
    from nnkit.index._engine import Engine, Settings
    from nnkit.index._results import Neighbors, RadiusNeighbors

# `iter_nearest` fetches this many neighbours, and then this many times more whenever they run out.
_FIRST_FETCH, _FETCH_GROWTH = 16, 4


class Index:
    """The methods that `BruteForce`, `KDTree` and `LSHIndex` share.

    An index keeps its own copy of the data. Ids are the row numbers of that data, count on from
    there as points are inserted, and are never moved or reused. Neighbours are ordered by
    distance, and then by id. The exact indexes give the same answers, bit for bit.

    Several threads may query and update an index at once. A query sees the state before an
    update or after it, and an update that fails or is interrupted changes nothing.

    Examples
    --------
    >>> from nnkit import build_index
    >>> index = build_index([[0], [1], [5]])
    >>> isinstance(index, Index), index.count_radius([[0]], 1).tolist()
    (True, [2])
    """

    _KIND: ClassVar[str]
    """The name of this kind of index in saved files."""

    def __init__(self, source: Source, settings: Settings, engine: Engine | None = None) -> None:
        self._team, self._metric, self._settings = source.team, source.metric, settings
        self._lock = SharedLock()
        engine = engine or self._new_engine(source)
        self._contents = Contents.fresh(engine, source.columns, len(source.values))

    @classmethod
    def _assemble(cls, source: Source, settings: Settings, engine: Engine | None = None) -> Self:
        """Make an index from parts that are validated already."""
        index = cls.__new__(cls)
        Index.__init__(index, source, settings, engine)
        return index

    @classmethod
    def _restore(cls, source: Source, saved: Settings) -> Self:
        """Make an index from the untrusted output of `_saved_settings`."""
        raise NotImplementedError

    def _saved_settings(self) -> Settings:
        return self._settings

    def _new_engine(self, source: Source) -> Engine:
        raise NotImplementedError

    def __len__(self) -> int:
        return self._contents.size

    def __reduce__(self) -> tuple[Any, ...]:
        from nnkit.index import _saving

        return _saving.restore, (_saving.snapshot(self), self._team.n_jobs, self._team.verbose)

    def __repr__(self) -> str:
        shape = f"{len(self):,} points of {self.n_features} columns"
        return f"<{type(self).__name__}: {shape}, metric={self.metric!r}>"

    @property
    def ids(self) -> Ids:
        """The ids of the indexed points, ascending."""
        with self._lock:
            return self._contents.live_ids()

    @property
    def next_id(self) -> int:
        """The id that the next inserted point will get, and the length of a mask over ids."""
        return self._contents.next_id

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._contents.columns.width

    @property
    def metric(self) -> str:
        """The metric's main name: ``"manhattan"`` for ``"l1"``, or for Minkowski with p=1."""
        return self._metric.name

    @property
    def p(self) -> float:
        """The power of the Minkowski metric; 2 for any other."""
        return float(self._metric.options["p"])

    def query(
        self,
        Q: ArrayLike | None = None,
        k: int = 1,
        *,
        max_distance: float = math.inf,
        where: ArrayLike | None = None,
    ) -> Neighbors:
        """Find the ``k`` nearest indexed points to each query.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,), optional
            By default, the indexed points, in the order of `ids`. Each is then left out of its
            own neighbours by id, so its duplicates still count.
        k : int, default 1
            At most ``len(index)``, or one fewer without ``Q``.
        max_distance : float, default inf
            Leave out points that are further away than this.
        where : array-like of bool, optional
            A mask over ids, `next_id` long: only those that are true can be neighbours.

        Returns
        -------
        Neighbors
            Of shape (m, k), or (k,) for a 1-D ``Q``. If ``max_distance`` or ``where`` leaves
            too few, the rest are ``(inf, -1)``.
        """
        if max_distance is not math.inf:
            max_distance = check_real(max_distance, "max_distance", 0)
        with self._lock:
            contents = self._contents
            if Q is None:
                magnitude = contents.columns.magnitude
                return _searches.nearest(contents, None, magnitude, False, k, max_distance, where)
            queries, magnitude, is_point = self._check_points(Q, "Q")
            return _searches.nearest(contents, queries, magnitude, is_point, k, max_distance, where)

    def iter_nearest(self, q: ArrayLike) -> Iterator[tuple[float, int]]:
        """Yield the indexed points from the nearest outwards, searching only as far as is read.

        Parameters
        ----------
        q : array-like of shape (d,)

        Yields
        ------
        distance : float
        id : int

        Raises
        ------
        RuntimeError
            If the index is updated during the iteration.
        """
        contents = self._contents
        query, magnitude, _ = self._check_points(q, "q")
        if len(query) != 1:
            raise ValueError(f"q must be one point, but has {len(query)} rows.")
        return self._outwards(contents, query.copy(), magnitude)

    def _outwards(
        self, contents: Contents, query: Floats, magnitude: float
    ) -> Iterator[tuple[float, int]]:
        # The order is total, so each longer list of neighbours begins with the last one.
        found: list[tuple[float, int]] = []
        for rank in range(contents.size + 1):
            with self._lock:
                if self._contents is not contents:
                    raise RuntimeError("The index was updated during iteration.")
                if rank == contents.size:
                    return
                if not found:
                    k = min(max(_FIRST_FETCH, _FETCH_GROWTH * rank), contents.size)
                    exact = contents._replace(engine=self._exact_engine())
                    lists = _searches.nearest(exact, query, magnitude, True, k, math.inf, None)
                    found = list(zip(*(part[rank:][::-1].tolist() for part in lists), strict=True))
            yield found.pop()

    def _exact_engine(self) -> Engine:
        return self._contents.engine

    def query_radius(
        self, Q: ArrayLike, r: ArrayLike, *, where: ArrayLike | None = None
    ) -> RadiusNeighbors:
        """Find the indexed points within ``r`` of each query, boundary included.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,)
            A 1-D ``Q`` is one query.
        r : float or array-like of shape (m,)
            A distance that `query` returned finds that neighbour.
        where : array-like of bool, optional
            A mask over ids, `next_id` long: only those that are true can be neighbours.

        Returns
        -------
        RadiusNeighbors

        Raises
        ------
        MemoryError
            If the neighbours would not fit.
        """
        if Q is None:
            raise TypeError("Q must be points. For the indexed points themselves, use query_pairs.")
        return self._query_radius(Q, r, where)

    def _query_radius(
        self, Q: ArrayLike | None, r: ArrayLike, where: ArrayLike | None
    ) -> RadiusNeighbors:
        """Search, with None for the points of an index that was never updated."""
        with self._lock:
            contents = self._contents
            if Q is None:
                queries, magnitude = contents.engine.points(), contents.columns.magnitude
            else:
                queries, magnitude, _ = self._check_points(Q, "Q")
            radii = check_radii(r, len(queries))
            return _searches.within(contents, queries, magnitude, radii, where, self._team)

    def count_radius(self, Q: ArrayLike, r: ArrayLike) -> Ids:
        """Count the indexed points within ``r`` of each query, boundary included.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,)
            A 1-D ``Q`` is one query.
        r : float or array-like of shape (m,)

        Returns
        -------
        ndarray of int64, shape (m,)
        """
        with self._lock:
            queries, magnitude, _ = self._check_points(Q, "Q")
            radii = check_radii(r, len(queries))
            return _searches.count_within(self._contents, queries, magnitude, radii)

    def query_pairs(self, r: float) -> Ids:
        """Find the pairs of indexed points within ``r`` of each other, boundary included.

        Parameters
        ----------
        r : float

        Returns
        -------
        ndarray of int64, shape (n_pairs, 2)
            Ids ``i < j``, sorted by ``i`` and then ``j``.

        Raises
        ------
        MemoryError
            If the pairs would not fit.
        """
        with self._lock:
            return _searches.pairs(self._contents, check_real(r, "r", 0), self._team)

    def insert(self, X: ArrayLike) -> Ids:
        """Add points.

        No value is rounded: a float32 index becomes float64 if it must.

        Parameters
        ----------
        X : array-like of shape (m, d) or (d,)
            If any row is refused, none is added.

        Returns
        -------
        ndarray of int64, shape (m,)
            The new points' ids.
        """
        return self._lock.update(partial(self._plan_insert, X))

    def delete(self, ids: ArrayLike) -> None:
        """Remove points.

        Parameters
        ----------
        ids : int or array-like of int

        Raises
        ------
        ValueError
            If an id is repeated or is not in the index. None is then removed.
        """
        doomed = check_ids(ids)
        if len(doomed):
            self._lock.update(
                lambda: (None, self._become(*self._contents.plan_delete(doomed, self._rebuild)))
            )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the index to a file that `load_index` opens, on any machine.

        Parameters
        ----------
        path : str or path-like
            A file that is there already is replaced only once the new one is complete.

        Raises
        ------
        OSError
            If the path cannot be written, or is not a regular file. It is then left as it was.
        """
        from nnkit.index import _file, _saving

        _file.write(path, _saving.snapshot(self))

    def _check_points(self, data: ArrayLike, name: str) -> tuple[Floats, float, bool]:
        if self._metric.is_angular:  # the call alone would slow a single query by a twentieth
            check_place_order(self._metric.name, data, name)
        values, magnitude, is_point = check_companion(
            data, name, self._contents.columns, self._team, True
        )
        return self._metric.points(values, name, self._team), magnitude, is_point

    def _plan_insert(self, X: ArrayLike) -> tuple[Ids, Steps]:
        contents = self._contents
        points, magnitude, _ = self._check_points(X, "X")
        ids = np.arange(contents.next_id, contents.next_id + len(points), dtype=np.int64)
        if len(ids) == 0:
            return ids, []
        columns = contents.columns._replace(magnitude=magnitude)
        return ids, self._become(*contents.plan_insert(points, ids, columns, self._rebuild))

    def _rebuild(self, points: Floats, columns: Columns) -> Engine:
        return self._new_engine(Source(self._team, self._metric, points, columns))

    def _become(self, contents: Contents, steps: Steps) -> Steps:
        return [*steps, partial(setattr, self, "_contents", contents)]
