"""Scoring neighbours against float64 differences, on a sample of the queries."""

from collections.abc import Callable

import numpy as np

# Peers may round in float32.
TOLERANCE = 1e-4


def sample_rows(n: int, size: int) -> np.ndarray:
    """Return evenly spread row numbers."""
    return np.linspace(0, n - 1, size, dtype=int)


def true_neighbours(D: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Mark which of each query's k ids are as near as its k-th, given all its distances."""
    kth = np.sort(D)[:, ids.shape[1] - 1, None]
    return np.take_along_axis(D, ids, axis=1) <= kth + TOLERANCE * np.abs(kth)


def _shares_found(X: np.ndarray, Q: np.ndarray | None, k: int, size: int) -> Callable:
    """Return a function from all the queries' ids to the sample's shares of true neighbours."""
    from scipy.spatial.distance import cdist

    X, queries = X.astype(np.float64), X if Q is None else Q
    rows = sample_rows(len(queries), size)
    limits = []
    for part in np.array_split(rows, size // 50):
        D = cdist(queries[part], X)
        if Q is None:
            D[np.arange(len(part)), part] = np.inf
        limits.extend(np.partition(D, k - 1, axis=1)[:, k - 1] * (1 + TOLERANCE))

    def shares(ids: np.ndarray) -> np.ndarray:
        found = []
        for row, limit in zip(rows, limits, strict=True):
            named = np.setdiff1d(np.ravel(ids[row]).astype(np.int64), [row] if Q is None else [])
            found.append(np.sum(np.linalg.norm(X[named] - queries[row], axis=1) <= limit))
        return np.minimum(found, k) / k

    return shares


def exactness(X: np.ndarray, Q: np.ndarray | None, k: int) -> Callable[[np.ndarray], float]:
    """Score the share of the queries that got all their true neighbours."""
    shares = _shares_found(X, Q, k, 100)
    return lambda ids: float((shares(ids) == 1).mean())


def recall(X: np.ndarray, Q: np.ndarray | None, k: int) -> Callable[[np.ndarray], float]:
    """Score the share of the true neighbours that were found."""
    shares = _shares_found(X, Q, k, 1000)
    return lambda ids: float(shares(ids).mean())
