"""The public methods of every index, written once over an `Engine`."""

from __future__ import annotations

import itertools
import math
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.lock import SharedLock
from nnkit._engines import radius
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import Neighbors, RadiusNeighbors, check_k
from nnkit._metrics.dataset import check_queries, check_rows
from nnkit._names import public
from nnkit._pickling import check_version, with_version
from nnkit._validation import (
    ID_LIMIT,
    Bits,
    Names,
    check_distinct_ids,
    check_ids,
    check_integer,
    check_new_ids,
    check_radii,
    check_real,
    from_words,
)
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from collections.abc import Iterator
    from os import PathLike

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Steps, Values
    from nnkit._engines.protocol import Engine, State
    from nnkit._validation import IdCollection

# `iter_nearest` fetches this many neighbours, and then this many times more whenever they run out.
_FIRST_FETCH, _FETCH_GROWTH = 16, 4
_NONE: Ids = np.empty(0, np.int64)


@public
class Index:
    """The methods that `BruteForce`, `KDTree`, `IVFIndex` and `LSHIndex` share.

    It is not constructed directly: use one of those, `build_index` or `load_index`.

    An index keeps its own copy of the data. Each point has an id: your own, or by default its row
    number, counting on from there as points are inserted. Neighbours are ordered by distance, and
    ties go to the point that came first, which with default ids is the lower id. The exact
    indexes give the same answers, bit for bit.

    ``len(index)`` is the number of points, and ``id in index`` says whether an id has one.

    Several threads may query and update an index at once. A query sees the state before an
    update or after it, and an update that fails or is interrupted changes nothing.

    Attributes
    ----------
    ids : ndarray of int64
        The ids of the indexed points, in order of arrival.
    next_id : int
        The next default id, which is above every id ever given.
    n_features : int
    metric : str or callable
        The metric's main name, or the user's own metric.
    p : float
        The power of the Minkowski metric; 2 for any other.
    metric_params : dict
        The metric's parameters, with any that were derived from the first rows.
    recall : float
        The share of the true neighbours that `query` is expected to find; 1 for an exact index.

    Examples
    --------
    >>> from nnkit import build_index
    >>> index = build_index([[0], [1], [5]])
    >>> isinstance(index, Index), index.count_radius([[0]], 1).tolist()
    (True, [2])
    """

    def __init__(self, engine: Engine, verbose: bool, ids: RowIds | None = None) -> None:
        engine.prepare()
        self._engine, self._ids = engine, ids or RowIds(engine.n_rows)
        self._lock, self._verbose = SharedLock(), bool(verbose)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock.reading():
            return with_version(self._state() | {"verbose": self._verbose})

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state)
        engine, ids = restored_parts(state)
        Index.__init__(self, engine, state["verbose"], ids)

    def _state(self) -> State:
        """Return the logical content. The caller holds the lock."""
        return self._engine.state() | self._ids.state(self._engine)

    def __len__(self) -> int:
        return self._engine.size

    def __contains__(self, id: int) -> bool:
        wanted = check_integer(id, "An id")
        if not 0 <= wanted < ID_LIMIT:
            return False
        with self._lock.reading():
            return bool(self._ids.find(np.array([wanted], np.int64), self._engine)[0] >= 0)

    def __repr__(self) -> str:
        shape = f"{len(self):,} points of {self.n_features} columns"
        return f"<{type(self).__name__}: {shape}, metric={self.metric!r}>"

    @property
    def ids(self) -> Ids:
        """The ids of the indexed points, in order of arrival."""
        with self._lock.reading():
            return self._ids.live(self._engine)

    @property
    def next_id(self) -> int:
        """The next default id, above every id ever given, and the length of a mask over ids."""
        return self._ids.next_id

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self._engine.columns.width

    @property
    def metric(self) -> Any:
        """The metric's main name, such as ``"manhattan"`` for ``"l1"``; or the user's own."""
        return self._engine.metric.given

    @property
    def p(self) -> float:
        """The power of the Minkowski metric; 2 for any other."""
        return self._engine.metric.p

    @property
    def metric_params(self) -> dict[str, Any]:
        """Copies of the metric's parameters. Updates never change them."""
        return {name: copy(x) for name, x in self._engine.metric.options["metric_params"].items()}

    @property
    def recall(self) -> float:
        """The share of the true neighbours that `query` is expected to find; 1 if it is exact."""
        return 1.0

    def query(
        self,
        Q: ArrayLike | None = None,
        k: int = 1,
        *,
        max_distance: float = math.inf,
        where: IdCollection | None = None,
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
        where : array-like of bool or int, or set of int, optional
            The only points that can be neighbours: a mask over ids, `next_id` long, or the ids
            themselves. Ids that are not in the index are simply not found.

        Returns
        -------
        Neighbors
            Of shape (m, k), or (k,) for a 1-D ``Q``. If ``max_distance`` or ``where`` leaves
            too few, the rest are ``(inf, -1)``.
        """
        if max_distance is not math.inf:
            max_distance = check_real(max_distance, "max_distance", self._engine.metric.least)
        with self._lock.reading():
            engine, ids, queries, is_point = self._engine, self._ids, None, False
            is_usual = max_distance is math.inf and where is None and not self._verbose
            if is_usual and (few := engine.nearest_few(Q, k)):
                return Neighbors(few[0], ids.name(few[1]))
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

    def measure_recall(self, Q: ArrayLike, k: int = 10) -> float:
        """Measure the share of the true neighbours that `query` finds for your own queries.

        It costs an exact search, so a few hundred queries are enough.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,)
            At least one query.
        k : int, default 10
            At most ``len(index)``.

        Returns
        -------
        float
            From 0 to 1. A point at the same distance as a true neighbour may stand in for it.
        """
        with self._lock.reading():
            engine, queries = self._engine, self._check_points(Q, "Q")[0]
            if len(queries) == 0:
                raise ValueError("Q has no rows, but a recall needs at least one query.")
            k = check_k(k, engine.size, len(queries), False)
            if not engine.is_approximate:
                return 1.0
            found = engine.nearest(queries, k, verbose=self._verbose).distances
            true = engine.nearest(queries, k, verbose=self._verbose, exact=True).distances
        # Ties with the k-th neighbour count only as often as they occur among the true ones.
        limits = true[:, -1:]
        ties = np.minimum((found == limits).sum(axis=1), (true == limits).sum(axis=1))
        return float(((found < limits).sum() + ties.sum()) / true.size)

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
            with self._lock.reading():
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
        self, Q: ArrayLike, r: ArrayLike, *, where: IdCollection | None = None
    ) -> RadiusNeighbors:
        """Find the indexed points within ``r`` of each query, boundary included.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,)
            A 1-D ``Q`` is one query.
        r : float or array-like of shape (m,)
            A distance that `query` returned finds that neighbour.
        where : array-like of bool or int, or set of int, optional
            The only points that can be neighbours: a mask over ids, `next_id` long, or the ids
            themselves. Ids that are not in the index are simply not found.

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
        with self._lock.reading():
            if where is None and not self._verbose and (few := self._engine.within_few(Q, r)):
                self._ids.name(few[2])
                return RadiusNeighbors(*few)
            queries = self._check_points(Q, "Q")[0]
            radii = check_radii(r, len(queries), self._engine.metric.least)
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
        with self._lock.reading():
            if not self._verbose and (count := self._engine.count_few(Q, r)) is not None:
                return count
            queries = self._check_points(Q, "Q")[0]
            radii = check_radii(r, len(queries), self._engine.metric.least)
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
        with self._lock.reading():
            r = check_real(r, "r", self._engine.metric.least)
            pairs = radius.pairs(self._engine, r, self._verbose)
            return self._ids.name_pairs(pairs, self._engine)

    def get(self, ids: ArrayLike) -> Any:
        """Return a copy of the rows that some ids were given with.

        Parameters
        ----------
        ids : int or array-like of int
            In any order, and perhaps repeated.

        Returns
        -------
        ndarray of shape (*ids.shape, d)
            The same values, in the dtype that the index stores. A sparse index returns a sparse
            matrix, with a row for each id. Packed rows are booleans, or `Bits` if the index was
            built from those. An index with an angular metric that was read from a version-1 file
            has only directions.

        Raises
        ------
        ValueError
            If an id is not in the index.

        Examples
        --------
        >>> from nnkit import KDTree
        >>> KDTree([[0, 0], [3, 4]], ids=[70, 50]).get(50).tolist()
        [3.0, 4.0]
        """
        wanted = check_ids(ids)
        with self._lock.reading():
            engine = self._engine
            rows = engine.rows_at(self._ids.rows_of(wanted.reshape(-1), engine))
        if engine.columns.is_sparse:
            return rows
        if isinstance(rows, Bits):
            return from_words(rows.words.reshape(*wanted.shape, rows.words.shape[1]), rows.n_bits)
        return rows.reshape(*wanted.shape, engine.columns.width)

    def insert(self, X: ArrayLike, ids: ArrayLike | None = None) -> Ids:
        """Add points.

        No value is rounded: a float32 index becomes float64 if it must.

        Parameters
        ----------
        X : array-like of shape (m, d) or (d,)
            If any row is refused, none is added.
        ids : int or array-like of int of shape (m,), optional
            An id for each row: distinct, from 0 to ``2**63 - 1``, and not in the index, though
            it may have been deleted. By default they count on from `next_id`.

        Returns
        -------
        ndarray of int64, shape (m,)
            The new points' ids.

        Raises
        ------
        ValueError
            If an id is repeated or is in the index already. No point is then added.
        """
        return self._lock.update(partial(self._plan_insert, X, ids))

    def upsert(self, X: ArrayLike, ids: ArrayLike) -> None:
        """Add points, in place of any that have the same ids, as one update.

        A point that replaces another counts as a new arrival: it moves to the end of `ids`.

        Parameters
        ----------
        X : array-like of shape (m, d) or (d,)
            If any row is refused, nothing changes.
        ids : int or array-like of int of shape (m,)
            An id for each row: distinct, and from 0 to ``2**63 - 1``.

        Examples
        --------
        >>> from nnkit import KDTree
        >>> index = KDTree([[0], [1]], ids=[70, 50])
        >>> index.upsert([[8], [9]], [70, 60])
        >>> index.ids.tolist(), index.query([7]).indices.tolist()
        ([50, 70, 60], [70])
        """
        self._lock.update(partial(self._plan_upsert, X, ids))

    def delete(self, ids: IdCollection) -> None:
        """Remove points.

        Parameters
        ----------
        ids : int, or array-like or set of int

        Raises
        ------
        ValueError
            If an id is repeated or is not in the index. None is then removed.
        """
        doomed = check_distinct_ids(ids)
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
            If the path cannot be written, or is not a regular file, or on Windows is open or
            mapped. It is then left as it was.
        ValueError
            If the metric is the user's own.
        """
        from nnkit.index import _file

        if self._engine.metric.own is not None:
            raise ValueError(
                f"A file holds no code, so it cannot hold metric={self.metric!r}. Pickle the index."
            )
        with self._lock.reading():
            # After deletes each of these copies the rows, and only the content keeps its copy.
            layout, content = self._engine.layout(), self._state()
        del content["n_jobs"]
        _file.write(path, content, layout)

    def _check_points(self, data: ArrayLike, name: str) -> tuple[Floats, float, bool]:
        engine = self._engine
        return check_queries(data, name, engine.columns, engine.metric, engine.team)

    def _check_rows(self, X: ArrayLike) -> tuple[Values, float]:
        engine = self._engine
        return check_rows(X, "X", engine.columns, engine.metric, engine.team)

    def _plan_insert(self, X: ArrayLike, ids: ArrayLike | None) -> tuple[Ids, Steps]:
        values, magnitude = self._check_rows(X)
        added = self._ids.unused(ids, len(values), self._engine)
        if len(added) == 0:
            return added, []
        return added, self._become(*self._engine.plan_insert(values, magnitude), _NONE, added)

    def _plan_upsert(self, X: ArrayLike, ids: ArrayLike) -> tuple[None, Steps]:
        values, magnitude = self._check_rows(X)
        engine, added = self._engine, check_new_ids(ids, len(values))
        if len(added) == 0:
            return None, []
        rows = self._ids.find(added, engine)
        rows = np.sort(rows[rows >= 0])
        return None, self._become(*engine.plan_upsert(rows, values, magnitude), rows, added)

    def _plan_delete(self, ids: Ids) -> tuple[None, Steps]:
        rows = np.sort(self._ids.rows_of(ids, self._engine))
        return None, self._become(*self._engine.plan_delete(rows), rows, _NONE)

    def _become(self, engine: Engine, steps: Steps, removed: Ids, added: Ids) -> Steps:
        """Return an engine's steps, and then those that bring the ids and the index into line."""
        ids, id_steps = self._ids.plan_update(removed, added, self._engine, engine)
        return [*steps, *id_steps, partial(vars(self).update, _engine=engine, _ids=ids)]


def restored_parts(
    state: State, layout: State | None = None, verify: bool = True
) -> tuple[Engine, RowIds]:
    """Return the engine and the ids that an untrusted file or pickle describes."""
    try:
        engine = restore_engine(state, layout, verify)
        return engine, RowIds.restore(state, engine.n_rows, verify)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The saved index is invalid: {error}") from None


def points_of(index: Index) -> tuple[Floats, Names]:
    """Return an index's points in the order of its ids, and the names of their columns."""
    state = index.__getstate__()
    return state["rows"], state["column_names"]
