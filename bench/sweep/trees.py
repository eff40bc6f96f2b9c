"""The KD-tree through its three interfaces: nnkit's own, SciPy's and scikit-learn's."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.sweep.calls import Call, Holding, paired, resolved, written
from bench.sweep.tables import Table
from bench.workload import Run

TINY, SMALL = Table(100, 3, "uniform"), Table(2000, 2, "blobs", "float32")
CUBE, PLACES = Table(20_000, 3, "uniform"), Table(200_000, 2, "repeated")
SKEWED, WIDE = Table(20_000, 8, "skewed", "frame"), Table(5000, 64, form="float32")
FEW, MANY = Holding(10), Holding(80)


@dataclass(frozen=True)
class Tree:
    """A class that is built from a table, and its settings."""

    path: str
    table: Table
    settings: dict = field(default_factory=dict)

    def build(self) -> Call:
        """Build it."""
        return self._call(
            "build", lambda cls, seed: partial(cls, self.table.rows(seed), **self.settings)
        )

    def use(self, method: str, m: int | str | None, after: str = "", **settings: Any) -> Call:
        """Call a method on `m` new rows, on the tree "itself", or with None on nothing.

        That may be `after` a "build" or an "unpickle", which is then timed too.
        """

        def prepare(cls: type, seed: int) -> Run:
            build = partial(cls, self.table.rows(seed), **self.settings)
            tree, given = build(), resolved(settings, self.table, seed)
            rows = [self.table.others(seed, m)] if isinstance(m, int) else [tree] * bool(m)
            if m == 1 and self.path.startswith("spatial"):
                rows = [np.asarray(rows[0])[0]]
            if not after:
                return partial(getattr(tree, method), *rows, **given)
            make = build if after == "build" else partial(pickle.loads, pickle.dumps(tree))
            return lambda: getattr(make(), method)(*rows, **given)

        action = f"{after} and " * bool(after) + written(method, settings) + f" of {m}" * bool(m)
        return self._call(action, prepare)

    def _call(self, action: str, prepare: Callable) -> Call:
        name = f"{self.path.partition('.')[0]}.{written(self.path, self.settings)}, {action}"
        peer = "scipy" if self.path.startswith("spatial") else "sklearn"
        return paired(f"{name}: {self.table}", self.path, prepare, peer)


def _own(action: str, table: Table, m: int, ours: Callable, theirs: Callable) -> Call:
    """Pair jobs for `nnkit.KDTree` and SciPy's. Each takes the class, a tree, X, Q and a radius."""

    def side(module: str, name: str, job: Callable, seed: int) -> Run:
        cls, X = getattr(import_module(module), name), table.rows(seed)
        return partial(job, cls, cls(X), X, table.others(seed, m), table.radius(seed, 10))

    sides = (
        partial(side, "nnkit", "KDTree", ours),
        partial(side, "scipy.spatial", "cKDTree", theirs),
    )
    return Call(f"KDTree(), {action} of {m:,}: {table}", *sides)


def _insert(cls: type, tree: Any, X: Any, Q: Any, r: float) -> None:
    tree.delete(tree.insert(Q))


def _rebuild(cls: type, tree: Any, X: Any, Q: Any, r: float) -> None:
    cls(np.vstack([X, Q]), balanced_tree=False)  # and SciPy deletes by keeping its old tree


def _scipy_calls() -> Iterator[Call]:
    tiny, small, cube, places, skewed = (
        Tree("spatial.KDTree", table) for table in (TINY, SMALL, CUBE, PLACES, SKEWED)
    )
    box, threads = Tree("spatial.cKDTree", CUBE, {"boxsize": 1}), {"workers": -1}
    yield from (tree.build() for tree in (tiny, small, places, skewed, box))
    yield tiny.use("query", 100, "build", k=5)
    yield cube.use("query", 5, "build")
    yield from (tree.use("query", 1, "unpickle") for tree in (small, places))
    yield from (tree.use("query", 1, k=5) for tree in (small, box))
    yield from (tree.use("query", 10_000, k=10, **threads) for tree in (places, skewed, box))
    yield cube.use("query", 10_000, p=1, distance_upper_bound=0.02, **threads)
    yield cube.use("query", 1000, k=200, p=3, **threads)
    yield from (tree.use("query_ball_point", 1, r=FEW) for tree in (small, skewed))
    yield from (tree.use("query_ball_point", 5000, r=MANY, **threads) for tree in (places, box))
    yield cube.use("query_ball_point", 10_000, r=MANY, return_length=True, **threads)
    yield cube.use("query_ball_tree", "itself", r=FEW)
    yield from (tree.use("query_pairs", None, r=FEW) for tree in (tiny, cube))
    yield from (t.use("query_pairs", None, r=MANY, output_type="ndarray") for t in (small, cube))
    yield from (tree.use("count_neighbors", "itself", r=MANY) for tree in (small, box))
    yield small.use("sparse_distance_matrix", "itself", max_distance=FEW)
    yield cube.use("sparse_distance_matrix", "itself", max_distance=FEW, output_type="coo_matrix")


def _sklearn_calls() -> Iterator[Call]:
    tiny, cube, places, skewed = (
        Tree("neighbors.KDTree", table) for table in (TINY, CUBE, PLACES, SKEWED)
    )
    wide = Tree("neighbors.BallTree", WIDE)
    globe = Tree("neighbors.BallTree", Table(50_000, 2, "globe"), {"metric": "haversine"})
    yield from (tree.build() for tree in (tiny, places, wide))
    yield skewed.use("query", 5, "build", k=5)
    yield from (tree.use("query", 1, "unpickle") for tree in (cube, wide))
    yield from (tree.use("query", 1, k=5) for tree in (cube, globe))
    yield from (tree.use("query", 500, k=10) for tree in (skewed, wide, globe))
    yield from (tree.use("query_radius", 1, r=FEW) for tree in (cube, wide))
    yield places.use("query_radius", 5000, r=MANY, return_distance=True, sort_results=True)
    yield cube.use("query_radius", 5000, r=MANY, count_only=True)
    yield cube.use("two_point_correlation", 2000, r=[0.01, 0.02, 0.05, 0.1])


def _own_calls() -> Iterator[Call]:
    yield _own("build", TINY, 1, *[lambda cls, tree, X, Q, r: cls(X)] * 2)
    yield _own("query", CUBE, 1, *[lambda cls, tree, X, Q, r: tree.query(Q[0], 5)] * 2)
    for m in (1, 30):
        yield _own(
            "query_radius",
            CUBE,
            m,
            lambda cls, tree, X, Q, r: tree.query_radius(Q, r),
            lambda cls, tree, X, Q, r: tree.query_ball_point(Q, r),
        )
    yield _own(
        "count_radius",
        PLACES,
        1,
        lambda cls, tree, X, Q, r: tree.count_radius(Q, r),
        lambda cls, tree, X, Q, r: tree.query_ball_point(Q, r, return_length=True),
    )
    yield _own("insert and delete", SMALL, 1, _insert, _rebuild)
    yield _own("insert and delete", PLACES, 5000, _insert, _rebuild)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    yield from (*_scipy_calls(), *_sklearn_calls(), *_own_calls())
