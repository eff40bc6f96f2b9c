"""Exact search. Inputs are points X, queries Q (None for the points themselves) and k."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench import datasets
from bench.indexes import SCANS, TREES, Query
from bench.judges import exactness
from bench.workload import Contender, Run, Workload

Build = Callable[[np.ndarray], Query]
Inputs = Callable[[np.random.Generator], tuple]

CHURN_ROUNDS, CHURN_BATCH = 40, 5000


def _build_and_query(build: Build, X: np.ndarray, Q: np.ndarray | None, k: int) -> Run:
    return lambda: build(X)(X, k + 1) if Q is None else build(X)(Q, k)


def _build(build: Build, X: np.ndarray, Q: np.ndarray, k: int) -> Run:
    return partial(build, X)


def _query(build: Build, X: np.ndarray, Q: np.ndarray, k: int) -> Run:
    return partial(build(X), Q, k)


def _one_by_one(build: Build, X: np.ndarray, Q: np.ndarray, k: int) -> Run:
    query, rows = build(X), list(Q[:, None])
    return lambda: [query(row, k) for row in rows]


def _churn_by_rebuilding(build: Build, X: np.ndarray, Q: np.ndarray, k: int) -> Run:
    """Slide a window over X, so that a peer gets its points as a view, without a copy."""
    n = len(X) - CHURN_ROUNDS * CHURN_BATCH

    def run() -> np.ndarray:
        for first in range(CHURN_BATCH, (CHURN_ROUNDS + 1) * CHURN_BATCH, CHURN_BATCH):
            ids = build(X[first : first + n])(Q, k)
        return ids

    return run


def _nnkit_churn(X: np.ndarray, Q: np.ndarray, k: int) -> Iterator[Run]:
    import nnkit

    n = len(X) - CHURN_ROUNDS * CHURN_BATCH

    def run() -> np.ndarray:
        tree = nnkit.KDTree(X[:n])
        for first in range(0, CHURN_ROUNDS * CHURN_BATCH, CHURN_BATCH):
            tree.insert(X[n + first : n + first + CHURN_BATCH])
            tree.delete(np.arange(first, first + CHURN_BATCH))
            ids = tree.query(Q, k).indices
        return ids - CHURN_ROUNDS * CHURN_BATCH

    yield run


def _nnkit_knn(X: np.ndarray, Q: np.ndarray | None, k: int) -> Iterator[Run]:
    import nnkit

    yield lambda: nnkit.knn(X, Q, k=k).indices


def _each(timed: Callable[..., Run], libraries: dict[str, list[Build]]) -> dict[str, Contender]:
    return {
        name: lambda *inputs, builds=builds: (timed(build, *inputs) for build in builds)
        for name, builds in libraries.items()
    }


def _judge_churn(X: np.ndarray, Q: np.ndarray, k: int) -> Callable[[np.ndarray], float]:
    return exactness(X[CHURN_ROUNDS * CHURN_BATCH :], Q, k)


def fashion(m: int, k: int = 10) -> Inputs:
    """Query Fashion-MNIST's training images with m of its test images."""
    return lambda rng: (datasets.fashion_train(), datasets.fashion_test()[:m].copy(), k)


def _unit_tokens(rng: np.random.Generator) -> tuple:
    X = datasets.tokens()
    return X / np.linalg.norm(X, axis=1, keepdims=True), None, 10


def _gauss(m: int, d: int, dtype: type) -> Inputs:
    return lambda rng: (*(rng.standard_normal((n, d), dtype) for n in (200_000, m)), 10)


def _uniform3(m: int, k: int, n: int = 1_000_000) -> Inputs:
    return lambda rng: (rng.random((n, 3)), rng.random((m, 3)), k)


def _cities(m: int | None, k: int) -> Inputs:
    def inputs(rng: np.random.Generator) -> tuple:
        X = datasets.cities()
        return X, (rng.permutation(X) + rng.normal(0, 0.05, X.shape))[:m].copy(), k

    return inputs


def _split(X: np.ndarray) -> tuple:
    return X[5000:].astype(np.float32), X[:5000].astype(np.float32), 10


def _skewed(rng: np.random.Generator) -> tuple:
    X = rng.standard_normal((105_000, 128))
    X[:, 0] *= 300
    return _split(X)


def _far_clusters(rng: np.random.Generator) -> tuple:
    centres = 100 * rng.standard_normal((10, 128))
    return _split(centres[rng.integers(10, size=105_000)] + rng.standard_normal((105_000, 128)))


def _half_equal(n: int, d: int) -> Inputs:
    return lambda rng: _split(
        rng.normal(size=(n + 5000, d)) * (rng.random((n + 5000, 1)) < 0.5) + 0
    )


_SCAN = {**_each(_build_and_query, SCANS), "nnkit": _nnkit_knn}
_TREE = {**_each(_build_and_query, TREES), "nnkit": _nnkit_knn}
_CHURN = {**_each(_churn_by_rebuilding, TREES), "nnkit": _nnkit_churn}

# fmt: off
WORKLOADS = [
    Workload("knn_fashion", "Fashion-MNIST, 60,000 x 784; build and 5,000 queries, k 10", 10,
             fashion(5000), _SCAN, exactness),
    Workload("knn_tokens", "30,522 x 384 word embeddings; every row's 10 nearest", 8,
             _unit_tokens, _SCAN, exactness),
    Workload("knn_gauss32", "200,000 x 32 normal; build and 10,000 queries, k 10", 4,
             _gauss(10_000, 32, np.float32), _SCAN, exactness),
    Workload("knn_single", "Fashion-MNIST; 100 queries one at a time, k 10", 4,
             fashion(100), _each(_one_by_one, SCANS), exactness),
    Workload("kd_build", "build on 1,000,000 uniform 3-D points", 3,
             _uniform3(1000, 1), _each(_build, TREES), exactness,
             answer=lambda query, X, Q, k: query(Q, k)),
    Workload("kd_uniform3", "1,000,000 queries on those, k 1", 5,
             _uniform3(1_000_000, 1), _each(_query, TREES), exactness),
    Workload("kd_cities", "234,908 cities; as many queries near them, k 10", 3,
             _cities(None, 10), _each(_query, TREES), exactness),
    Workload("kd_gauss8", "200,000 x 8 normal; 20,000 queries, k 10", 4,
             _gauss(20_000, 8, np.float64), _each(_query, TREES), exactness),
    Workload("kd_single", "1,000,000 3-D points; 10,000 queries one at a time, k 1", 1,
             _uniform3(10_000, 1), _each(_one_by_one, TREES), exactness),
    Workload("kd_churn", "500,000 3-D points; 40 times, insert, delete and query 5,000, k 5", 10,
             _uniform3(CHURN_BATCH, 5, 700_000), _CHURN, _judge_churn),
    Workload("hard_skewed", "100,000 x 128, one column 300 times the rest; 5,000 queries", 1,
             _skewed, _SCAN, exactness),
    Workload("hard_clusters", "100,000 x 128 in ten tight, far clusters; 5,000 queries", 1,
             _far_clusters, _SCAN, exactness),
    Workload("hard_duplicates", "100,000 x 128, half of them equal; 5,000 queries", 1,
             _half_equal(100_000, 128), _SCAN, exactness),
    Workload("hard_pile3", "400,000 3-D points, half of them equal; 5,000 queries", 1,
             _half_equal(400_000, 3), _TREE, exactness),
    Workload("hard_k1000", "Fashion-MNIST; 5,000 queries, k 1,000", 1,
             fashion(5000, 1000), _SCAN, exactness),
    Workload("hard_k1000_cities", "cities; 10,000 queries, k 1,000", 1,
             _cities(10_000, 1000), _TREE, exactness),
]
# fmt: on
