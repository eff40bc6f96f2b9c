"""The KD-tree index."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from nnkit._core.kdtree.build import Tree, empty_points
from nnkit._core.kdtree.nearest import nearest
from nnkit._core.kdtree.points import live_slots, points_by_row
from nnkit._core.kdtree.update import Ledger, Update
from nnkit._core.kdtree.within import within
from nnkit._validation import check_choice, check_count
from nnkit.index._base import Index
from nnkit.index._source import Source, check_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps
    from nnkit.index._engine import Settings

# Putting a point in a new tree costs about as much as passing over this many that are masked.
_REBUILD_COST = 8
# Updates leave slots and nodes behind. Beyond this many slots for each row, a new tree is built.
_MOST_SLOTS = 3


def default_leaf_size(n_coordinates: int) -> int:
    """Balance boxes to test against points to scan. Boxes rule out less in more dimensions."""
    return 64 if n_coordinates <= 4 else 128


class KDTree(Index):
    """An exact index that skips whole regions of space: the fastest in few dimensions.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied.
    metric : str, default "euclidean"
        As for `knn`.
    p : float, default 2
        The power of ``metric="minkowski"``, at least 1.
    leaf_size : int, optional
        The most points in a leaf, unless they are all equal: by default 64, or 128 beyond four
        columns. It affects only speed.
    split : {"midpoint", "median"}, default "midpoint"
        Cut the widest side of each box in half, or cut at the median along each axis in turn,
        as textbooks do. It affects only speed.
    n_jobs : int, optional
        The number of threads for building and for queries; by default, every usable core.
    verbose : bool, default False
        Show a progress bar for each search.

    See Also
    --------
    Index : The search methods.
    build_index : Chooses between this and `BruteForce`.

    Examples
    --------
    >>> tree = KDTree([[0, 0], [3, 4], [9, 9]])
    >>> tree.insert([[8, 8]]).tolist()
    [3]
    >>> tree.query([7, 7], k=2).indices.tolist()
    [3, 2]
    """

    _KIND = "kd_tree"

    def __init__(
        self,
        X: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float = 2,
        leaf_size: int | None = None,
        split: Literal["midpoint", "median"] = "midpoint",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        settings = _check_settings(leaf_size, split)
        super().__init__(check_source(X, metric, p, n_jobs, verbose), settings)

    @classmethod
    def _restore(cls, source: Source, saved: Settings) -> Self:
        return cls._assemble(source, _check_settings(saved["leaf_size"], saved["split"]))

    def _new_engine(self, source: Source) -> TreeEngine:
        return TreeEngine(source, **self._settings)


def _check_settings(leaf_size: int | None, split: str) -> Settings:
    if leaf_size is not None:
        leaf_size = min(check_count(leaf_size, "leaf_size"), 2**48)
    return {"leaf_size": leaf_size, "split": check_choice(split, "split", ("midpoint", "median"))}


DEFAULT_SETTINGS = _check_settings(None, "midpoint")


class TreeEngine:
    """A KD-tree as an `Engine`."""

    most_deleted = 0.5  # they cost no time, and only a few bytes each

    def __init__(
        self, source: Source, leaf_size: int | None = None, split: str = "midpoint"
    ) -> None:
        self._team, self._distance = source.team, source.metric.distance
        self._shape = (
            leaf_size or default_leaf_size(source.metric.n_coordinates),
            split == "midpoint",
        )
        self._n_rows = len(source.values)
        self.tree = Tree(
            source.by_column(), np.arange(self._n_rows, dtype=np.int64), *self._shape, self._team
        )
        self.dtype = self.tree.points.dtype
        self._ledger: Ledger | None = None

    def nearest(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> None:
        tree, query_rows = self.tree, None
        if queries is None:
            queries, query_rows = self._own_points()
        if allowed is not None:
            # Each query passes over the masked points that are nearer than its k-th neighbour.
            n_kept = np.count_nonzero(allowed)
            share_seen = min(rows.shape[-1] / (n_kept + 1), 1)
            passed_over = len(queries) * share_seen * (len(allowed) - n_kept)
            if passed_over > _REBUILD_COST * n_kept + len(allowed):
                slots = live_slots(tree)
                slots = slots[allowed[tree.rows[slots]]]
                points, kept = self._take(slots[np.argsort(tree.rows[slots])])
                tree, allowed = Tree(points, kept, *self._shape, self._team), None
        nearest(
            tree,
            self._distance,
            queries,
            query_rows,
            allowed,
            max_distance,
            distances,
            rows,
            self._team,
        )

    def within(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        radii: Doubles,
        hits: Hits,
    ) -> None:
        query_rows = None
        if queries is None:
            queries, query_rows = self._own_points()
        within(self.tree, self._distance, queries, query_rows, allowed, radii, hits, self._team)

    def points(self) -> Floats:
        return points_by_row(self.tree, self._n_rows)

    def plan_insert(self, points: Floats, magnitude: float) -> Steps | None:
        n_rows = self._n_rows + len(points)
        return self._plan(points, np.arange(self._n_rows, n_rows, dtype=np.int64), n_rows)

    def plan_delete(self, rows: Ids) -> Steps | None:
        return self._plan(None, rows, self._n_rows)

    def _plan(self, points: Floats | None, rows: Ids, n_rows: int) -> Steps | None:
        if self.tree.n_slots > _MOST_SLOTS * n_rows:
            return None
        self._ledger = self._ledger or Ledger(self.tree)
        update = Update(self._ledger, points, rows, self._team)
        return [update.commit, partial(setattr, self, "_n_rows", n_rows)]

    def _own_points(self) -> tuple[Floats, Ids]:
        """Return the points in the tree's order, and their rows."""
        if self._ledger is None:
            return self.tree.points, self.tree.rows
        return self._take(live_slots(self.tree))

    def _take(self, slots: Ids) -> tuple[Floats, Ids]:
        points = empty_points(len(slots), self.tree.points.shape[1], self.dtype)
        for column, source in zip(points.T, self.tree.points.T, strict=True):
            source.take(slots, out=column, mode="clip")
        return points, self.tree.rows[slots]
