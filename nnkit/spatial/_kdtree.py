"""SciPy's arguments, shapes and sentinels, over nnkit's KD-tree."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.growth import read_only
from nnkit._core.runtime.objects import as_dict, as_lists, as_pairs, as_set
from nnkit._engines import radius
from nnkit._engines.kdtree import TreeEngine
from nnkit._engines.results import check_k
from nnkit._metrics.dataset import check_dataset, check_queries
from nnkit._metrics.metric import metric_for
from nnkit._names import public
from nnkit._pickling import check_version, with_version
from nnkit._validation import (
    as_floats,
    broadcast_radii,
    check_choice,
    check_count,
    check_radii,
    check_real,
    check_team,
)
from nnkit.spatial._counting import count_pairs
from nnkit.spatial._nodes import Inner, Leaf, Node, node_at

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Ids

_SPARSE_TYPES = ("dok_matrix", "coo_matrix", "dok_array", "coo_array")
_ENTRY = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)
# A tree keeps this many views of its engine, each for one power and number of threads.
_KEPT_VIEWS = 16


@public
class KDTree:
    """A KD-tree with the interface of ``scipy.spatial.KDTree``.

    Every answer is exact, whatever ``eps`` is, and ties go to the lower row. For new code,
    `nnkit.KDTree` also takes updates, ids, filters and other metrics.

    Parameters
    ----------
    data : array-like of shape (n, m)
    leafsize, compact_nodes, balanced_tree
        Have no effect: they tune SciPy's layout, and this tree chooses its own.
    copy_data : bool, default False
        Has no effect: the tree never shares memory with its input.
    boxsize : float or array-like of shape (m,), optional
        The sides of a periodic box, with 0 for an open column. Points outside it are wrapped.

    Attributes
    ----------
    data : ndarray of float64, shape (n, m)
    n, m, leafsize : int
    boxsize : ndarray of shape (m,), or None
    mins, maxes : ndarray of shape (m,)
        The least and greatest value in each column.
    indices : ndarray of shape (n,)
        The rows, in the order of the leaves.
    size : int
        The number of nodes.
    tree : object
        A view of the root node.

    References
    ----------
    Maneewongvatana, S. and Mount, D. M. (1999). It's okay to be skinny, if your friends are fat.
    Center for Geometric Computing Workshop on Computational Geometry.

    Gray, A. G. and Moore, A. W. (2001). 'N-body' problems in statistical learning. Advances in
    Neural Information Processing Systems 13.

    Examples
    --------
    >>> tree = KDTree([[1, 1], [5, 5], [9, 1]], boxsize=10)
    >>> distance, row = tree.query([0.5, 1])
    >>> distance, int(row)
    (0.5, 0)
    >>> tree.query_ball_point([0, 1], 1), tree.query_pairs(2)
    ([0, 2], {(0, 2)})
    """

    node, leafnode, innernode = Node, Leaf, Inner
    _gives_int = False  # for a single row, or else a NumPy integer

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        self.leafsize = check_count(leafsize, "leafsize")
        self._index(data, boxsize, lazy=False)

    def _index(self, data: ArrayLike, boxsize: ArrayLike | None, *, lazy: bool) -> None:
        params = None if boxsize is None else {"boxsize": boxsize}
        dataset = check_dataset(data, "euclidean", 2, params, None)
        if lazy and dataset.is_ours:  # the rows become `data`, so the engine may not keep them
            dataset = dataset._replace(is_ours=False)
        self._engine = TreeEngine(dataset, one_off=True, lazy=lazy)
        self._views: dict[tuple[float, int | None], TreeEngine] = {(2, None): self._engine}
        if lazy or dataset.metric.is_periodic:  # the engine holds wrapped points
            self.data = dataset.values.astype(np.float64, copy=not lazy)
        self.n, self.m = dataset.values.shape
        self.boxsize = None if boxsize is None else dataset.metric.params["boxsize"].copy()

    def __getstate__(self) -> dict[str, Any]:
        # A subclass may have attributes of its own.
        rebuilt = ("_engine", "_views", "indices", "size", "mins", "maxes")
        state = dict(vars(self))  # to which another thread may be adding
        state["data"] = self.data
        return with_version({name: x for name, x in state.items() if name not in rebuilt})

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state)
        vars(self).update(state)
        self._index(self.data, self.boxsize, lazy=True)

    def __repr__(self) -> str:
        return f"<spatial.{type(self).__name__}: {self.n:,} points of {self.m} columns>"

    @cached_property
    def data(self) -> Doubles:
        """The points, as they were given."""
        return np.asarray(self._engine.rows_at(slice(None)), np.float64)

    @cached_property
    def mins(self) -> Doubles:
        """The least value in each column."""
        return np.asarray(self.data.min(axis=0)) if self.n else np.zeros(self.m)

    @cached_property
    def maxes(self) -> Doubles:
        """The greatest value in each column."""
        return np.asarray(self.data.max(axis=0)) if self.n else np.zeros(self.m)

    @cached_property
    def indices(self) -> Ids:
        """The rows, in the order of the leaves."""
        return read_only(self._engine.tree.rows)

    @cached_property
    def size(self) -> int:
        """The number of nodes."""
        return max(int(np.count_nonzero(self._engine.tree.nodes["count"])), 1)

    @property
    def tree(self) -> Node:
        """A view of the root node."""
        return node_at(self._engine.tree, self.data, 0, 0)

    def query(
        self,
        x: ArrayLike,
        k: ArrayLike = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int | None = None,
    ) -> tuple[Any, Any]:
        """Find the nearest points to each query.

        Parameters
        ----------
        x : array-like of shape (..., m)
        k : int or sequence of int, default 1
            The number of neighbours, or their ranks, counted from 1.
        eps : float, default 0
            The error allowed. None is made.
        p : float, default 2
            The power of the Minkowski distance, from 1 to infinity.
        distance_upper_bound : float, default inf
            Find only the points that are nearer than this.
        workers : int, optional
            The number of threads; by default, or for -1, every usable core.

        Returns
        -------
        distances : ndarray of shape (..., k)
            ``inf`` where a neighbour is missing. For ``k=1`` the last axis is dropped.
        rows : ndarray of shape (..., k)
            `n` where a neighbour is missing.
        """
        engine, bound, places = self._view(p, workers, eps), distance_upper_bound, None
        if bound is math.inf and (few := engine.nearest_few(x, k)):
            return few if k != 1 else self._without_last_axis(*few)
        queries, shape = self._check_queries(x)
        if bound is not math.inf:
            bound = math.nextafter(check_real(bound, "distance_upper_bound", -math.inf), -math.inf)
        if type(k) is int and 1 <= k <= self.n:
            most = check_k(k, k, len(queries), False)
        else:
            most, places = _check_ranks(k, self.n, len(queries))
        distances, rows = engine.nearest(queries, most, bound, flat=not shape)
        if bound is not math.inf or most > self.n:
            rows[rows < 0] = self.n
        if places is not None:
            distances, rows = distances.take(places, axis=-1), rows.take(places, axis=-1)
            shape += places.shape
        elif most > 1:
            shape += (most,)
        if not shape:
            return self._without_last_axis(distances, rows)
        return distances.reshape(shape), rows.reshape(shape)

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2,
        eps: float = 0,
        workers: int | None = None,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """Find the points within ``r`` of each query, boundary included.

        Parameters
        ----------
        x : array-like of shape (..., m)
        r : float or array-like
            It must broadcast to the queries' shape.
        p, eps, workers
            As for `query`.
        return_sorted : bool, optional
            Has no effect: rows always ascend.
        return_length : bool, default False
            Only count the points.

        Returns
        -------
        list of int, or ndarray of shape (...)
            The rows for a single query, and otherwise an array of such lists; or the counts.
        """
        engine = self._view(p, workers, eps)
        if (few := engine.rows_few(x, r)) is not None:
            return np.intp(len(few)) if return_length else few
        queries, shape = self._check_queries(x)
        radii = broadcast_radii(r, shape, len(queries))
        if return_length:
            return radius.count_within(engine, queries, radii).reshape(shape)[()]
        offsets, rows = radius.rows_within(engine, queries, radii)
        return as_lists(offsets, rows, self.n).reshape(shape) if shape else rows.tolist()

    def query_ball_tree(
        self, other: KDTree, r: float, p: float = 2, eps: float = 0
    ) -> list[list[int]]:
        """Find the other tree's points within ``r`` of each of this one's, in this one's box.

        Parameters
        ----------
        other : KDTree
        r : float
        p, eps
            As for `query`.

        Returns
        -------
        list of list of int
            For each of this tree's rows, the other's rows, ascending.
        """
        theirs, r = self._partner(other), check_real(r, "r", 0)
        lists: list[list[int]] = theirs.query_ball_point(self._points(), r, p, eps).tolist()
        return lists

    def query_pairs(
        self, r: float, p: float = 2, eps: float = 0, output_type: str = "set"
    ) -> set[tuple[int, int]] | Ids:
        """Find the pairs of points within ``r`` of each other, boundary included.

        Parameters
        ----------
        r : float
        p, eps
            As for `query`.
        output_type : {"set", "ndarray"}, default "set"
            An array is many times faster to make.

        Returns
        -------
        set of tuple, or ndarray of shape (n_pairs, 2)
            Rows ``i < j``. An array is sorted by ``i`` and then ``j``.
        """
        check_choice(output_type, "output_type", ("set", "ndarray"))
        pairs = radius.pairs(self._view(p, None, eps), check_real(r, "r", 0), False)
        return as_set(pairs, self.n) if output_type == "set" else pairs

    def count_neighbors(
        self,
        other: KDTree,
        r: ArrayLike,
        p: float = 2,
        weights: ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | None = None,
        cumulative: bool = True,
    ) -> Any:
        """Count the pairs of a point from each tree that are within each radius.

        Parameters
        ----------
        other : KDTree
            If it is this tree, each pair counts both ways, and each point pairs with itself.
        r : float or array-like of shape (n_radii,)
        p : float, default 2
            As for `query`.
        weights : tuple of two array-like or None, optional
            For this tree's points and the other's. A pair counts as the product of its weights.
            One array will do if the trees are the same.
        cumulative : bool, default True
            If False, count only the pairs beyond the radius before. The radii must then ascend.

        Returns
        -------
        int or float, or ndarray of shape (n_radii,)
            Floats if there are weights.
        """
        ours, theirs = self._view(p), self._partner(other)._view(p)  # noqa: SLF001
        return count_pairs(ours, theirs, r, weights, cumulative)

    def sparse_distance_matrix(
        self, other: KDTree, max_distance: float, p: float = 2, output_type: str = "dok_matrix"
    ) -> Any:
        """Return the distances from this tree's points to the other's, up to a limit.

        Parameters
        ----------
        other : KDTree
        max_distance : float
        p : float, default 2
            As for `query`.
        output_type : str, default "dok_matrix"
            ``"dok_matrix"``, ``"coo_matrix"``, ``"dok_array"`` or ``"coo_array"``; ``"dict"``,
            keyed by ``(i, j)``; or ``"ndarray"``, of records ``i``, ``j`` and ``v``.

        Returns
        -------
        sparse matrix of shape (n, other.n), dict or ndarray
            Distances of 0 are stored too.
        """
        check_choice(output_type, "output_type", (*_SPARSE_TYPES, "dict", "ndarray"))
        theirs = self._partner(other)._view(p)  # noqa: SLF001
        radii = check_radii(check_real(max_distance, "max_distance", 0), self.n)
        found = radius.within(theirs, self._points(), radii)
        size, v = max(self.n, theirs.size), found.distances
        is_narrow = output_type in _SPARSE_TYPES and size < 2**31  # as SciPy would make them
        i, j = pairs = as_pairs(found.offsets, found.indices, is_narrow, theirs.team)
        if output_type == "dict":
            return as_dict(np.ascontiguousarray(pairs.T), v, size)
        if output_type == "ndarray":
            return np.asarray(np.rec.fromarrays([i, j, v], _ENTRY)).view(_ENTRY)
        from scipy import sparse

        kind, shape = getattr(sparse, output_type), (self.n, theirs.size)
        if output_type.startswith("coo"):
            return kind((v, (i, j)), shape)
        matrix = kind(shape)
        enter = matrix.setdefault  # which keeps zeros. Ctrl-C would have to wait for `todok`.
        for key, distance in zip(zip(i.data, j.data, strict=True), v, strict=True):
            enter(key, distance)
        return matrix

    def _without_last_axis(self, distances: Doubles, rows: Ids) -> tuple[Any, Any]:
        """Return one query's nearest point: as numbers, if the query was 1-D."""
        if rows.ndim > 1:
            return distances[0], rows[0]
        return distances.item(), rows.item() if self._gives_int else rows[0]

    def _view(self, p: float, workers: int | None = None, eps: float = 0) -> TreeEngine:
        """Return the engine, searching under this power on these threads."""
        if eps != 0:
            check_real(eps, "eps", 0)
        if (view := self._views.get((p, workers))) is None:
            params = self._engine.metric.params
            metric = metric_for("minkowski", check_real(p, "p", 1), self.m, params)
            view = self._engine.viewed(metric, check_team(workers, "workers"))
            if len(self._views) < _KEPT_VIEWS:
                self._views[p, workers] = view
        return view

    def _check_queries(self, x: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        """Return the queries as a table of points, and their shape without its last axis."""
        engine, values = self._engine, x if type(x) is np.ndarray else as_floats(x, "x")[0]
        shape = values.shape[:-1]
        if not 1 <= values.ndim <= 2:
            values = values.reshape(math.prod(shape), *values.shape[-1:] or (1,))
        return check_queries(values, "x", engine.columns, engine.metric, engine.team)[0], shape

    def _points(self) -> Floats:
        """Return the tree's own points by row, which no change to `data` can reach."""
        return self._engine.points()

    def _partner(self, other: Any) -> KDTree:
        """Return a tree of another's points, in this one's box. The other may be SciPy's."""
        if not hasattr(other, "query_ball_tree"):
            raise TypeError(f"other must be a KDTree, not {type(other).__name__}.")
        if other.m != self.m:
            raise ValueError(f"other has {other.m} columns, but this tree has {self.m}.")
        if isinstance(other, KDTree) and np.array_equal(other.boxsize, self.boxsize):  # type: ignore[arg-type]
            return other
        return KDTree(other.data, boxsize=self.boxsize)


@public
class cKDTree(KDTree):
    """`KDTree` under SciPy's older name. For one query and ``k=1``, the row is a Python int.

    Parameters
    ----------
    data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize
        As for `KDTree`.

    Examples
    --------
    >>> cKDTree([[0, 0], [3, 4]]).query([3, 3])
    (1.0, 1)
    """

    _gives_int = True

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 16,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        super().__init__(data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize)


def _check_ranks(k: Any, n: int, n_queries: int) -> tuple[int, Ids | None]:
    """Return how many neighbours to find, and which of those `k` asks for, or None for all.

    The one after the n-th is missing, and stands for any later one.
    """
    ranks = np.asarray(k)
    if ranks.dtype.kind not in "iuf" or ranks.ndim > 1 or not (ranks == np.floor(ranks)).all():
        raise ValueError(f"k must be an integer or a sequence of integers, not {k!r}.")
    if not ((ranks >= 1) & (ranks < math.inf)).all():
        raise ValueError(f"k must be finite and at least 1, but is {k}.")
    width = len(ranks) if ranks.ndim else int(ranks)
    most = min(int(ranks.max(initial=1)), n + 1)
    check_k(max(width, most), max(width, most), n_queries, False)
    if ranks.ndim == 0 and width == most:
        return most, None
    places = ranks.astype(np.float64) - 1 if ranks.ndim else np.arange(width)
    return most, np.minimum(places, n).astype(np.int64)
