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


def distances_to(X: np.ndarray, Q: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each query to each of its rows."""
    differences = (X[column] - Q for column in ids.T)
    return np.sqrt([np.einsum("ij,ij->i", each, each) for each in differences]).T


def count_found(X: np.ndarray, Q: np.ndarray, ids: np.ndarray, kth: np.ndarray) -> np.ndarray:
    """Count each query's ids that are as near as its `kth` distance."""
    ids = np.sort(ids.astype(np.int64))
    counted = np.diff(ids, prepend=-1) > 0  # neither a repeat nor the -1 of an empty place
    return np.sum(counted & (distances_to(X, Q, ids) <= kth[:, None] * (1 + TOLERANCE)), axis=1)


def _sampled(X: np.ndarray, Q: np.ndarray | None, k: int, size: int) -> Callable:
    """Return a function from all the queries' ids to the sample's shares of true neighbours."""
    from scipy.spatial.distance import cdist

    X, queries = X.astype(np.float64), X if Q is None else Q
    rows, kth = sample_rows(len(queries), size), []
    for part in np.array_split(rows, size // 50):
        D = cdist(queries[part], X)
        if Q is None:
            D[np.arange(len(part)), part] = np.inf
        kth.extend(np.partition(D, k - 1, axis=1)[:, k - 1])

    def shares(ids: np.ndarray) -> np.ndarray:
        named = np.array([np.ravel(ids[row]) for row in rows], np.int64)
        if Q is None:  # a peer may list each row as its own neighbour, and then k more
            named[named == rows[:, None]] = -1
        return np.minimum(count_found(X, queries[rows], named, np.array(kth)), k) / k

    return shares


def exactness(X: np.ndarray, Q: np.ndarray | None, k: int) -> Callable[[np.ndarray], float]:
    """Score the share of the queries that got all their true neighbours."""
    shares = _sampled(X, Q, k, 100)
    return lambda ids: float((shares(ids) == 1).mean())


def recall(X: np.ndarray, Q: np.ndarray | None, k: int) -> Callable[[np.ndarray], float]:
    """Score the share of the true neighbours that were found."""
    shares = _sampled(X, Q, k, 1000)
    return lambda ids: float(shares(ids).mean())
