"""Periodic boxes, and the trees for ported code. Inputs are points X, and a radius or k."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench import datasets
from bench.workload import Contender, Run, Workload

Job = Callable[..., Any]

SINGLE_QUERIES = 10_000


def _cube(n: int, neighbours: float) -> Callable[[np.random.Generator], tuple]:
    """Return points in the unit cube, and the radius that holds so many on average."""
    return lambda rng: (rng.random((n, 3)), (3 * neighbours / (4 * np.pi * n)) ** (1 / 3))


def _cities(value: float) -> Callable[[np.random.Generator], tuple]:
    return lambda rng: (np.ascontiguousarray(datasets.cities(), np.float64), value)


def _scipy_trees(X: np.ndarray, boxsize: float | None) -> Iterator[Callable[[], Any]]:
    from scipy.spatial import cKDTree

    for leafsize in (16, 32):
        yield partial(cKDTree, X, leafsize, balanced_tree=False, boxsize=boxsize)


def _nnkit_trees(X: np.ndarray, boxsize: float | None) -> Iterator[Callable[[], Any]]:
    from nnkit.spatial import cKDTree

    yield partial(cKDTree, X, boxsize=boxsize)


def _spatial(job: Job, boxsize: float | None = None, built: bool = True) -> dict[str, Contender]:
    """Run the same code on SciPy's tree and on nnkit's. Building is timed unless it is `built`."""

    def prepare(trees: Callable, X: np.ndarray, value: float) -> Iterator[Run]:
        for build in trees(X, boxsize):
            if built:
                yield partial(job, build(), X, value)
            else:
                yield lambda build=build: job(build(), X, value)

    return {"scipy": partial(prepare, _scipy_trees), "nnkit": partial(prepare, _nnkit_trees)}


def _neighbors(job: Job) -> dict[str, Contender]:
    def prepare(library: str, X: np.ndarray, value: float) -> Iterator[Run]:
        yield partial(job, import_module(f"{library}.neighbors").KDTree(X), X, value)

    return {"scikit-learn": partial(prepare, "sklearn"), "nnkit": partial(prepare, "nnkit")}


def _pairs(tree: Any, X: np.ndarray, r: float) -> np.ndarray:
    return tree.query_pairs(r, output_type="ndarray")


def _vesin_pairs(X: np.ndarray, r: float) -> Iterator[Run]:
    from vesin import NeighborList

    # It keeps its buffers between calls, and returns a view of them.
    lists = NeighborList(cutoff=r, full_list=False)
    yield lambda: lists.compute(X, np.eye(3), True, "P", copy=False)[0]


def _nnkit_pairs(X: np.ndarray, r: float) -> Iterator[Run]:
    from nnkit import KDTree

    yield lambda: KDTree(X, metric_params={"boxsize": 1}).query_pairs(r)


def _scipy_groups(tree: Any, X: np.ndarray, r: float) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    pairs = _pairs(tree, X, r)
    graph = coo_array((np.ones(len(pairs), np.bool), tuple(pairs.T)), (len(X), len(X)))
    return csgraph.connected_components(graph, directed=False)[1]


def _nnkit_groups(X: np.ndarray, r: float) -> Iterator[Run]:
    from nnkit import DBSCAN

    yield partial(DBSCAN(r, min_samples=1, metric_params={"boxsize": 1}).fit_predict, X)


def _nearest(tree: Any, X: np.ndarray, k: int) -> np.ndarray:
    return tree.query(X, k, workers=-1)[0]


def _nearest_singly(tree: Any, X: np.ndarray, _: float) -> list:
    return [tree.query(x)[0] for x in X[:SINGLE_QUERIES] * 0.99]


def _balls(tree: Any, X: np.ndarray, r: float) -> np.ndarray:
    return tree.query_ball_point(X, r, workers=-1)


def _balls_singly(tree: Any, X: np.ndarray, r: float) -> list:
    return [tree.query_ball_point(x, r) for x in X[:SINGLE_QUERIES]]


def _pair_set(tree: Any, X: np.ndarray, r: float) -> set:
    return tree.query_pairs(r)


def _pair_counts(tree: Any, X: np.ndarray, r: float) -> np.ndarray:
    return tree.count_neighbors(tree, np.linspace(r / 20, r, 20), cumulative=False)


def _matrix(tree: Any, X: np.ndarray, r: float) -> Any:
    return tree.sparse_distance_matrix(tree, r, output_type="coo_matrix")


def _radius_arrays(tree: Any, X: np.ndarray, r: float) -> np.ndarray:
    return tree.query_radius(X, r)


def _as_scipy(job: Job, digest: Callable[[Any], Any], boxsize: float | None = None) -> Callable:
    """Score 1 for an answer with the same digest as SciPy's."""

    def judge(X: np.ndarray, value: float) -> Callable[[Any], float]:
        expected = digest(job(next(_scipy_trees(X, boxsize))(), X, value))
        return lambda answer: float(np.allclose(digest(answer), expected, rtol=1e-12, atol=0))

    return judge


def _degrees(pairs: np.ndarray) -> np.ndarray:
    return np.bincount(pairs.astype(np.int64).ravel())


def _sums(lists: Any) -> list:
    return [np.sum(rows) + len(rows) for rows in lists[:SINGLE_QUERIES]]


def _group_sizes(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels)[labels]


_PAIRS = {**_spatial(_pairs, 1, built=False), "vesin": _vesin_pairs, "nnkit": _nnkit_pairs}
_GROUPS = {**_spatial(_scipy_groups, 1, built=False), "nnkit": _nnkit_groups}

# fmt: off
WORKLOADS = [
    Workload("periodic_pairs", "300,000 points in a periodic cube; build, pairs with 50 each", 2,
             _cube(300_000, 50), _PAIRS, _as_scipy(_pairs, _degrees, 1)),
    Workload("periodic_knn", "the same; build, and every point's 12 nearest", 2,
             lambda rng: (rng.random((300_000, 3)), 12), _spatial(_nearest, 1, built=False),
             _as_scipy(_nearest, np.asarray, 1)),
    Workload("periodic_groups", "the same; friends of friends, with 2.5 each", 2,
             _cube(300_000, 2.5), _GROUPS, _as_scipy(_scipy_groups, _group_sizes, 1)),
    Workload("spatial_query", "SciPy's interface: every city's 10 nearest", 2,
             _cities(10), _spatial(_nearest), _as_scipy(_nearest, np.asarray)),
    Workload("spatial_single", "10,000 of 200,000 3-D points; the nearest, one at a time", 2,
             _cube(200_000, 20), _spatial(_nearest_singly), _as_scipy(_nearest_singly, np.asarray)),
    Workload("spatial_ball_single", "the same; lists of about 20, one at a time", 2,
             _cube(200_000, 20), _spatial(_balls_singly), _as_scipy(_balls_singly, _sums)),
    Workload("spatial_lists", "200,000 3-D points; a list of about 20 for each", 2,
             _cube(200_000, 20), _spatial(_balls), _as_scipy(_balls, _sums)),
    Workload("spatial_set", "the same; the set of pairs, with 10 each", 2,
             _cube(200_000, 10), _spatial(_pair_set), _as_scipy(_pair_set, len)),
    Workload("spatial_matrix", "the same; a sparse matrix of distances, with 20 each", 2,
             _cube(200_000, 20), _spatial(_matrix), _as_scipy(_matrix, lambda M: M.sum(axis=1))),
    Workload("spatial_counts", "50,000 periodic points; pairs in 20 bins, with 500 each", 2,
             _cube(50_000, 500), _spatial(_pair_counts, 1), _as_scipy(_pair_counts, np.asarray, 1)),
    Workload("neighbors_radius", "scikit-learn's interface: an array of about 20 for 200,000", 2,
             _cube(200_000, 20), _neighbors(_radius_arrays), _as_scipy(_balls, _sums)),
]
# fmt: on
