"""The KD-tree."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Self

import numpy as np

from nnkit._core.kdtree.build import Tree
from nnkit._core.kdtree.nearest import nearest
from nnkit._core.kdtree.pairs import near_pairs, suits_pairs
from nnkit._core.kdtree.points import live_slots
from nnkit._core.kdtree.single import few_count, few_hits, few_nearest, few_rows
from nnkit._core.kdtree.update import Ledger, Update
from nnkit._core.kdtree.within import within
from nnkit._core.runtime.arrays import copy_to, put, ramp, take
from nnkit._core.runtime.growth import with_room
from nnkit._engines.brute import BruteEngine
from nnkit._engines.protocol import Engine
from nnkit._validation import check_choice, check_count

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps, Values
    from nnkit._engines.protocol import State
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset
    from nnkit._metrics.metric import Metric

# Putting a point in a new tree costs about as much as passing over this many that are masked.
_REBUILD_COST = 8
# Finding one row's slot costs about as much as putting this many points back in order of row.
_LOOKUP_COST = 8
# Updates leave slots and nodes behind. Beyond this many slots for each row, a new tree is built.
_MOST_SLOTS = 3
# In few coordinates, points that search among themselves prefer smaller leaves than an index has.
_NARROW_LEAF_SIZE = 32
# A tree costs about as much to build as this many scans, unless it has fewer rows than this.
_SCANS_PER_BUILD, _LEAST_SCANNED = 8, 1024
# Up to this many values, the cheapest scan to set up is a tree of one leaf.
_MOST_IN_ONE_LEAF = 1 << 14


def default_leaf_size(n_coordinates: int) -> int:
    """Balance boxes to test against points to scan. Boxes rule out less in more dimensions."""
    return 64 if n_coordinates <= 4 else 128


class TreeEngine(Engine):
    """Points by column in the order of a tree's leaves. A place in that order is a slot.

    Under an embedding it also keeps the rows as given, unless it serves a search that is `one_off`.
    If it is `lazy`, it scans for its first few neighbours, and builds the tree for anything more.
    """

    KIND = "kd_tree"
    SETTINGS = ("leaf_size", "split")
    MOST_DELETED = 0.5  # they cost no time, and only a few bytes each

    def __init__(
        self,
        dataset: Dataset,
        leaf_size: int | None = None,
        split: str = "midpoint",
        one_off: bool = False,
        lazy: bool = False,
    ) -> None:
        if not dataset.metric.allows_tree:
            raise ValueError(
                f"A KDTree has no bounds for metric={dataset.metric.name!r}. Use BruteForce."
            )
        if leaf_size is not None:
            leaf_size = min(check_count(leaf_size, "leaf_size"), 2**48)
        check_choice(split, "split", ("midpoint", "median"))
        super().__init__(dataset, leaf_size=leaf_size, split=split)
        self._shape = leaf_size or default_leaf_size(self.metric.n_coordinates), split == "midpoint"
        self._n_scans, self._contents = 0, self._first_contents(dataset, lazy)
        self.is_embedded |= one_off and self.metric.embedding is not None
        self._given = dataset.kept() if self.metric.embedding and not self.is_embedded else None
        contents = self._contents
        points = contents.points if isinstance(contents, Tree) else contents.values
        self.dtype = (points if self._given is None else self._given).dtype
        self._ledger: Ledger | None = None
        self._is_as_built = True

    def _first_contents(self, dataset: Dataset, lazy: bool) -> Tree | Dataset:
        if lazy and dataset.n_rows >= _LEAST_SCANNED:
            return dataset.with_points(dataset.by_row())
        return Tree(dataset.by_row(borrow=True), None, *self._shape, self.team)

    @classmethod
    def restore(cls, dataset: Dataset, state: State, layout: State | None = None) -> Self:
        return cls(dataset, state["leaf_size"], state["split"], lazy=True)

    @property
    def tree(self) -> Tree:
        """The tree, which is built now if that was put off. Threads that race build equal ones."""
        if not isinstance(contents := self._contents, Tree):
            self._contents = contents = Tree(contents.values, None, *self._shape, self.team)
        return contents

    def prepare(self) -> None:
        self._contents = self.tree

    def _held(self, rows: Ids | slice) -> Values:
        if self._given is not None:
            return np.ascontiguousarray(self._given[: self.n_rows][rows])
        if not isinstance(contents := self._contents, Tree):
            return np.ascontiguousarray(contents.values[rows])
        if isinstance(rows, slice):
            if rows == slice(None):
                return self._by_row()
            rows = np.arange(*rows.indices(self.n_rows))
        if len(rows) * _LOOKUP_COST >= self.n_rows:
            return take(self._by_row(), rows, self.team)
        slots = self._kept_ledger().slots_of(np.ascontiguousarray(rows, np.int64))
        return np.ascontiguousarray(self.tree.points[slots])

    def _by_row(self) -> Floats:
        """Return the points in order of row, with zeros for the deleted rows."""
        points, rows = self._own_points()
        by_row = np.zeros((self.n_rows, points.shape[1]), points.dtype)
        return put(by_row, rows, points, self.team)

    def spaced_points(self, step: int) -> Floats:
        return np.ascontiguousarray(self._own_points()[0][::step])

    def viewed(self, metric: Metric, team: Team) -> TreeEngine:
        """Return this tree, for searches by another metric of the same points, on other threads."""
        self.prepare()
        view = copy.copy(self)
        view.metric, view.team = metric, team
        return view

    def _kept_ledger(self) -> Ledger:
        self._ledger = self._ledger or Ledger(self.tree, self.team)
        return self._ledger

    def _searched(self, queries: Floats | None) -> Tree | BruteEngine:
        """Return the tree or, until enough queries have come to repay building it, a scan."""
        if isinstance(contents := self._contents, Tree) or queries is None:
            return self.tree
        self._n_scans += len(queries)
        if self._n_scans > _SCANS_PER_BUILD:
            return self.tree
        if contents.values.size > _MOST_IN_ONE_LEAF:
            return BruteEngine(contents, len(queries))
        return Tree(contents.values, None, contents.n_rows, True, self.team)

    def _search(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        tree, query_rows = self._searched(queries), None
        if not isinstance(tree, Tree):
            tree._search(queries, allowed, max_distance, found, verbose)  # noqa: SLF001
            return
        if queries is None:
            queries, query_rows = self._own_points()
        if allowed is not None:
            # Each query passes over the masked points that are nearer than its k-th neighbour.
            n_kept = np.count_nonzero(allowed)
            share_seen = min(found.indices.shape[-1] / (n_kept + 1), 1)
            passed_over = len(queries) * share_seen * (len(allowed) - n_kept)
            if passed_over > _REBUILD_COST * n_kept + len(allowed):
                slots = live_slots(tree)
                slots = slots[allowed[tree.rows[slots]]]
                points, kept = self._take(slots[np.argsort(tree.rows[slots])])
                tree, allowed = Tree(points, kept, *self._shape, self.team), None
        distance, (distances, rows), team = self.metric.distance, found, self.team
        nearest(
            tree,
            distance,
            queries,
            query_rows,
            allowed,
            max_distance,
            distances,
            rows,
            team,
            verbose,
        )

    def collect(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        radii: Doubles,
        verbose: bool,
        hits: Hits,
    ) -> None:
        distance, query_rows = self.metric.distance, None
        if hits.pairs and suits_pairs(self.tree, distance, self.n_rows):
            near_pairs(self.tree, distance, radii[0], self.n_rows, hits, self.team, verbose)
            return
        if queries is None:
            queries, query_rows = self._own_points()
        within(self.tree, distance, queries, query_rows, allowed, radii, hits, self.team, verbose)

    def nearest_few(self, point: object, k: object) -> tuple[Doubles, Ids] | None:
        tree = self._plain_tree()
        if tree is None:
            return None
        return few_nearest(tree, self.metric.distance, point, k, self.team)

    def within_few(self, point: object, r: object) -> tuple[Ids, Doubles, Ids] | None:
        tree = self._plain_tree()
        return None if tree is None else few_hits(tree, self.metric.distance, point, r)

    def count_few(self, point: object, r: object) -> Ids | None:
        tree = self._plain_tree()
        return None if tree is None else few_count(tree, self.metric.distance, point, r)

    def rows_few(self, point: object, r: object) -> list[int] | None:
        """Do as `within_few` does, for a 1-D point's rows alone, in ascending order."""
        tree = self._plain_tree()
        return None if tree is None else few_rows(tree, self.metric.distance, point, r)

    def _plain_tree(self) -> Tree | None:
        """Return any tree, if a query in range needs no embedding and no check of its size."""
        metric, contents = self.metric, self._contents
        is_plain = metric.embedding is None or (metric.is_periodic and "w" not in metric.params)
        return contents if is_plain and self.columns.magnitude and type(contents) is Tree else None

    def _plan_update(self, rows: Ids, values: Values | None, magnitude: float) -> Steps | None:
        if self.tree.n_slots > _MOST_SLOTS * (self.n_rows + (0 if values is None else len(values))):
            return None
        self._is_as_built = False
        if values is None or len(rows) == 0:
            return super()._plan_update(rows, values, magnitude)
        inserting = self._plan_insert(values, magnitude)
        return [*inserting, Update(self._kept_ledger(), None, rows, self.team, True).commit]

    def _plan_insert(self, values: Values, magnitude: float) -> Steps:
        first, n = self.n_rows, self.n_rows + len(values)
        rows, given = np.arange(first, n, dtype=np.int64), self._given
        if given is not None:
            given = with_room(given, n)
            given[first:n] = values
        update = Update(self._kept_ledger(), self._points_for(values), rows, self.team)
        return [update.commit, self._step(_given=given)]

    def _plan_delete(self, rows: Ids) -> Steps:
        return [Update(self._kept_ledger(), None, rows, self.team).commit]

    def _own_points(self) -> tuple[Floats, Ids]:
        """Return the points in the tree's order, and their rows."""
        if self._is_as_built:
            return self.tree.points, self.tree.rows
        return self._take(live_slots(self.tree))

    def _take(self, slots: Ids) -> tuple[Floats, Ids]:
        return take(self.tree.points, slots, self.team), take(self.tree.rows, slots, self.team)


class SlotTree(TreeEngine):
    """A tree for one job among its own points, whose rows are its slots.

    Row i is the dataset's row `order[i]`.
    """

    def __init__(self, dataset: Dataset, leaf_size: int | None = None) -> None:
        if leaf_size is None and dataset.metric.n_coordinates <= 4:
            leaf_size = _NARROW_LEAF_SIZE
        super().__init__(dataset, leaf_size, one_off=True)
        self.order = copy_to(np.empty_like(self.tree.rows), self.tree.rows, self.team)
        copy_to(self.tree.rows, ramp(self.n_rows, self.team), self.team)

    def points(self) -> Floats:
        return self.tree.points
