"""Time `knn` against both forced indexes on many shapes of data: ``python -m bench.choice``."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import nnkit
from bench import datasets

# How much slower than the better forced index `knn` may be.
TARGET = 1.5


def _tables(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for n, d in [(3000, 3), (3000, 8), (3000, 32), (30_000, 5), (30_000, 8), (30_000, 12)]:
        yield f"normal {d}", rng.standard_normal((n, d))
    for d in (2, 6, 8, 10, 12, 16):
        yield f"normal {d}", rng.standard_normal((300_000, d), np.float32)
    for rank, d in [(2, 16), (4, 16), (3, 64), (6, 32), (2, 256)]:
        flat = rng.random((200_000, rank)) @ rng.standard_normal((rank, d))
        yield f"rank {rank} in {d}", np.sin(flat).astype(np.float32)
    yield "skewed 20", rng.standard_normal((200_000, 20)) * 0.6 ** np.arange(20)
    centres = 100 * rng.standard_normal((300, 24))
    yield "clusters 24", centres[rng.integers(300, size=200_000)] + rng.normal(size=(200_000, 24))
    yield "fashion", datasets.fashion_train()[:20_000]


def _seconds(run: Callable[[], object]) -> float:
    first = timeit.timeit(run, number=1)
    return min(first, *timeit.repeat(run, number=1, repeat=4)) if first < 0.3 else first


def _forced(index_type: type, X: np.ndarray, Q: np.ndarray, metric: str) -> object:
    return index_type(X, metric=metric).query(Q, 10)


def main() -> None:
    """Print a row for each case, and the worst ratio."""
    worst = 0.0
    print("data, rows, queries, metric: tree, brute force and knn in ms; knn over the better")
    for name, X in _tables(np.random.default_rng(0)):
        for m, metric in [(10, "l2"), (300, "l2"), (5000, "l2"), (1000, "l1")]:
            m = min(m, len(X) // 2, 500_000 // X.shape[1])
            data, Q = X[m:], X[:m]
            tree, brute = (
                _seconds(partial(_forced, index_type, data, Q, metric))
                for index_type in (nnkit.KDTree, nnkit.BruteForce)
            )
            chosen = _seconds(partial(nnkit.knn, data, Q, k=10, metric=metric))
            ratio = chosen / min(tree, brute)
            worst = max(worst, ratio)
            times = "".join(f"{1000 * seconds:9.2f}" for seconds in (tree, brute, chosen))
            missed = " missed" if ratio > TARGET else ""
            print(f"{name:13}{len(data):8}{m:6} {metric}{times}{ratio:6.2f}{missed}", flush=True)
    print(f"Worst: {worst:.2f}")


if __name__ == "__main__":
    main()
