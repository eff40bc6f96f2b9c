"""The sets that approximate indexes search, each with held-out queries and their true answers."""

from functools import cache

import numpy as np

from bench import datasets
from bench.judges import count_found, distances_to
from bench.processes import worker

K = 10
N_QUERIES = 10_000
SETS = {
    "glosses": "171,436 x 384 sentence embeddings",
    "sift": "1,000,000 x 128 SIFT descriptors",
    "fashion": "60,000 x 784 Fashion-MNIST images",
}
# Inner product ranks these sets' rows as Euclidean distance does.
UNIT_ROWS = {"glosses"}


@cache
def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a set's rows and its queries."""
    if name == "fashion":
        return datasets.fashion_train(), datasets.fashion_test()
    X = getattr(datasets, name)()
    return X[:-N_QUERIES], X[-N_QUERIES:]


def _scan(name: str) -> np.ndarray:
    import faiss

    X, Q = split(name)
    # Twice as many as needed, since faiss's products round more than differences do.
    return np.sort(distances_to(X, Q, faiss.knn(Q, X, 2 * K)[1]))[:, K - 1]


@cache
def kth_distances(name: str) -> np.ndarray:
    """Return each query's distance to its K-th nearest row."""

    def scan() -> np.ndarray:
        with worker("faiss") as process:
            return process.submit(_scan, name).result()

    return datasets.kept(f"{name}_kth_distances", scan)


def recall(name: str, ids: np.ndarray) -> float:
    """Score answers to the first queries by the share of true neighbours found, ties included."""
    (X, Q), m = split(name), len(ids)
    return float(count_found(X, Q[:m], ids, kth_distances(name)[:m]).mean() / K)
