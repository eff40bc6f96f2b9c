"""Spot checks against NumPy and SciPy. Each takes a result and its inputs, and 1 is right."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from bench.judges import sample_rows, true_neighbours

Distances = Callable[[Any, Any], np.ndarray]
"""Given a few queries and the rows, returns a matrix that ranks as the metric does."""

N_CHECKED = 8
_BLOCK_ROWS = 20_000


def scipy(metric: str, **params: Any) -> Distances:
    """Measure by `cdist`."""
    return lambda Q, X: cdist(Q, X, metric, **params)


def products(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Rank by the inner product."""
    return -Q.astype(np.float64) @ X.T


def hamming(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Count the packed bits that differ."""
    return np.bitwise_count(Q.view(np.uint64)[:, None] ^ X.view(np.uint64)).sum(axis=2)


def tanimoto(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Measure packed bits by Jaccard's distance."""
    return hamming(Q, X) / np.bitwise_count(Q[:, None] | X).sum(axis=2).clip(1)


def periodic(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Measure to the nearest image in the unit cube."""
    return np.linalg.norm((Q[:, None] - X + 0.5) % 1 - 0.5, axis=2)


def with_gaps(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Rank by the mean square over shared columns."""
    return np.nanmean((Q[:, None] - X) ** 2, axis=2)


def sparse_cosine(Q: Any, X: Any) -> np.ndarray:
    """Rank sparse unit rows."""
    return 2 - (X @ Q.T).toarray().T


def chords(Q: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Rank latitudes and longitudes, in degrees."""
    from sklearn.metrics.pairwise import haversine_distances

    return haversine_distances(np.radians(Q), np.radians(X))


def _matrix(distances: Distances, Q: Any, X: Any) -> np.ndarray:
    firsts = range(0, X.shape[0], _BLOCK_ROWS)
    return np.hstack([distances(Q, X[first : first + _BLOCK_ROWS]) for first in firsts])


def nearest(distances: Distances, m: int = N_CHECKED) -> Callable[..., float]:
    """Score the share of true neighbours found, for m queries or rows."""

    def check(found: tuple, X: Any, Q: Any = None) -> float:
        rows = sample_rows(len(found[1]), m)
        D = _matrix(distances, (X if Q is None else Q)[rows], X)
        if Q is None:
            D[np.arange(m), rows] = np.inf
        return float(true_neighbours(D, found[1][rows]).mean())

    return check


def labelled(distances: Distances) -> Callable[..., float]:
    """Score the share of the last rows whose label is that of their nearest centre."""

    def check(fit: tuple, X: Any) -> float:
        centres, labels = fit
        return float(true_neighbours(distances(X[-1000:], centres), labels[-1000:, None]).mean())

    return check


def paired(distances: Distances, radius: Callable[[int], float]) -> Callable[..., float]:
    """Score the share of some rows that are in as many pairs as they should be."""

    def check(pairs: np.ndarray, X: np.ndarray) -> float:
        rows = sample_rows(len(X), N_CHECKED)
        counts = (_matrix(distances, X[rows], X) <= radius(len(X))).sum(axis=1) - 1
        return float(np.mean(np.bincount(pairs.ravel(), minlength=len(X))[rows] == counts))

    return check


def filled(out: np.ndarray, X: np.ndarray) -> float:
    """Score the share of the last gaps that hold the mean of their five nearest donors."""
    rows, columns = np.argwhere(np.isnan(X))[-N_CHECKED:].T
    D = np.where(np.isnan(X[:, columns].T), np.inf, _matrix(with_gaps, X[rows], X))
    donors = np.argsort(D, kind="stable")[:, :5]
    return float(np.isclose(X[donors, columns[:, None]].mean(axis=1), out[rows, columns]).mean())


def principal(fit: tuple, X: Any) -> float:
    """Score the share of the last axes whose scores have the variance that the model reports."""
    axes, variances = fit
    return float(np.isclose((X @ axes[-3:].T).var(axis=0), variances[-3:], 1e-4).mean())
