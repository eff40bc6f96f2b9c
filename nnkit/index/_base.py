"""The public methods of every index, written once over an `Engine`."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.lock import SharedLock
from nnkit._engines import radius
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import check_k
from nnkit._metrics.dataset import check_queries, check_rows
from nnkit._names import public
from nnkit._pickling import check_version, with_version
from nnkit._validation import Names, check_ids, check_radii, check_real
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from collections.abc import Iterator
    from os import PathLike

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Steps
    from nnkit._engines.protocol import Engine, State
    from nnkit._engines.results import Neighbors, RadiusNeighbors

# `iter_nearest` fetches this many neighbours, and then this many times more whenever they run out.
_FIRST_FETCH, _FETCH_GROWTH = 16, 4


@public
class Index:
    """The methods that `BruteForce`, `KDTree` and `LSHIndex` share.

    It is not constructed directly: use one of those, `build_index` or `load_index`.

    An index keeps its own copy of the data. Ids are the row numbers of that data, count on from
    there as points are inserted, and are never moved or reused. Neighbours are ordered by
    distance, and then by id. The exact indexes give the same answers, bit for bit.

    Several threads may query and update an index at once. A query sees the state before an
    update or after it, and an update that fails or is interrupted changes nothing.

    Attributes
    ----------
    ids : ndarray of int64
        The ids of the indexed points, ascending.
    next_id : int
        The id that the next inserted point gets.
    n_features : int
    metric : str
        The metric's main name.
    p : float
        The power of the Minkowski metric; 2 for any other.

    Examples
    --------
    >>> from nnkit import build_index
    >>> index = build_index([[0], [1], [5]])
    >>> isinstance(index, Index), index.count_radius([[0]], 1).tolist()
    (True, [2])
    """

    def __init__(self, engine: Engine, verbose: bool, ids: RowIds | None = None) -> None:
        self._engine, self._ids = engine, ids or RowIds(engine.n_rows)
        self._lock, self._verbose = SharedLock(), bool(verbose)

    def __getstate__(self) -> dict[str, Any]:
        return with_version(self._state() | {"verbose": self._verbose})

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state)
        engine, ids = restored_parts(state)
        Index.__init__(self, engine, state["verbose"], ids)

    def _state(self) -> State:
        with self._lock:
            ids = {"ids": self._ids.live(self._engine), "next_id": self._ids.next_id}
            return self._engine.state() | ids

    def __len__(self) -> int:
        return self._engine.size

    def __repr__(self) -> str:
        shape = f"{len(self):,} points of {self.n_features} columns"
        return f"<{type(self).__name__}: {shape}, metric={self.metric!r}>"

    @property
    def ids(self) -> Ids:
        """The ids of the indexed points, ascending."""
        with self._lock:
            return self._ids.live(self._engine)

    @property
    def next_id(self) -> int:
        """The id that the next inserted point will get, and the length of a mask over ids."""
        return self._ids.next_id

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._engine.columns.width

    @property
    def metric(self) -> str:
        """The metric's main name: ``"manhattan"`` for ``"l1"``, or for Minkowski with p=1."""
        return self._engine.metric.name

    @property
    def p(self) -> float:
        """The power of the Minkowski metric; 2 for any other."""
        return self._engine.metric.p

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
            max_distance = check_real(max_distance, "max_distance", self._engine.metric.least)
        with self._lock:
            engine, ids, queries, is_point = self._engine, self._ids, None, False
            if Q is not None:
                queries, _, is_point = check_queries(
                    Q, "Q", engine.columns, engine.metric, engine.team
                )
            k = check_k(
                k, engine.size, engine.n_rows if queries is None else len(queries), Q is None
            )
            allowed = None if where is None else ids.allowed_rows(where, engine)
            found = engine.nearest(queries, k, max_distance, allowed, self._verbose, is_point)
            if ids.of_rows is not None:
                ids.name(found.indices)
            return found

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
        query = self._check_points(q, "q")[0]
        if len(query) != 1:
            raise ValueError(f"q must be one point, but has {len(query)} rows.")
        return self._outwards(self._ids, query.copy())

    def _outwards(self, ids: RowIds, query: Floats) -> Iterator[tuple[float, int]]:
        # The order is total, so each longer list of neighbours begins with the last one.
        found: list[tuple[float, int]] = []
        for rank in itertools.count():
            with self._lock:
                if self._ids is not ids:
                    raise RuntimeError("The index was updated during iteration.")
                if rank == len(self):
                    return
                if not found:
                    k = min(max(_FIRST_FETCH, _FETCH_GROWTH * rank), len(self))
                    distances, rows = self._engine.nearest(query, k, flat=True, exact=True)
                    lists = distances[rank:].tolist(), ids.name(rows[rank:]).tolist()
                    found = list(zip(*lists, strict=True))[::-1]
            yield found.pop()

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
        with self._lock:
            queries = self._check_points(Q, "Q")[0]
            radii = check_radii(r, len(queries))
            allowed = None if where is None else self._ids.allowed_rows(where, self._engine)
            found = radius.within(self._engine, queries, radii, allowed, self._verbose)
            self._ids.name(found.indices)
            return found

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
            queries = self._check_points(Q, "Q")[0]
            radii = check_radii(r, len(queries))
            return radius.count_within(self._engine, queries, radii, self._verbose)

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
            return self._ids.name(radius.pairs(self._engine, check_real(r, "r", 0), self._verbose))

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
            self._lock.update(partial(self._plan_delete, doomed))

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
        from nnkit.index import _file

        content = self._state()
        del content["n_jobs"]
        _file.write(path, content)

    def _check_points(self, data: ArrayLike, name: str) -> tuple[Floats, float, bool]:
        engine = self._engine
        return check_queries(data, name, engine.columns, engine.metric, engine.team)

    def _plan_insert(self, X: ArrayLike) -> tuple[Ids, Steps]:
        engine = self._engine
        points, magnitude = check_rows(X, "X", engine.columns, engine.metric, engine.team)
        ids = np.arange(self.next_id, self.next_id + len(points), dtype=np.int64)
        if len(ids) == 0:
            return ids, []
        engine, steps = self._engine.plan_insert(points, magnitude)
        return ids, self._become(engine, self._ids.after_insert(ids, self._engine, engine), steps)

    def _plan_delete(self, ids: Ids) -> tuple[None, Steps]:
        engine, steps = self._engine.plan_delete(self._ids.rows_of(ids, self._engine))
        return None, self._become(engine, self._ids.after_delete(ids, self._engine, engine), steps)

    def _become(self, engine: Engine, ids: RowIds, steps: Steps) -> Steps:
        return [*steps, partial(vars(self).update, _engine=engine, _ids=ids)]


def restored_parts(state: State) -> tuple[Engine, RowIds]:
    """Return the engine and the ids that an untrusted file or pickle describes."""
    try:
        engine = restore_engine(state)
        return engine, RowIds.restore(state["ids"], state["next_id"], engine.n_rows)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The saved index is invalid: {error}") from None


def points_of(index: Index) -> tuple[Floats, Names]:
    """Return an index's points in the order of its ids, and the names of their columns."""
    state = index._state()
    return state["rows"], state["column_names"]
