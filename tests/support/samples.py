"""Awkward data, and Hypothesis strategies that draw it."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


def _piles(rng, shape):
    return rng.normal(size=(4, shape[1]))[rng.integers(4, size=shape[0])]


def _one_outlier(rng, shape):
    X = rng.normal(size=shape)
    X[rng.integers(shape[0])] *= 1e15
    return X


KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(-1, 2, size=shape).astype(float),
    "near ties": lambda rng, shape: rng.integers(0, 6, size=shape) * 0.1,
    "piles": _piles,
    "half a pile": lambda rng, shape: rng.normal(size=shape) * rng.integers(2, size=(shape[0], 1)),
    "constant": lambda rng, shape: np.full(shape, 3.0),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e6,
    "last bits": lambda rng, shape: 1 + rng.integers(0, 9, size=shape) * 2.0**-52,
    "skewed": lambda rng, shape: rng.normal(size=shape) * 10.0 ** np.linspace(4, -4, shape[1]),
    "far clusters": lambda rng, shape: 1e5 * _piles(rng, shape) + rng.normal(size=shape),
    "exponential": lambda rng, shape: (
        2.0 ** rng.uniform(-60, 0, size=(shape[0], 1)) + np.zeros(shape)
    ),
    "all sizes": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.uniform(-40, 0, (shape[0], 1))
    ),
    "one outlier": _one_outlier,
    "sorted": lambda rng, shape: np.cumsum(rng.random(shape), axis=0)[::-1],
}

# Around the edges of vectors, tiles, panels, leaves, runs of columns and blocks.
EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
METRICS = [
    ("euclidean", 2),
    ("sqeuclidean", 2),
    ("manhattan", 2),
    ("chebyshev", 2),
    ("minkowski", 3),
    ("minkowski", 1.5),
    ("minkowski", 200.5),
    ("cosine", 2),
    ("haversine", 2),
    ("geo_km", 2),
]


class Problem(NamedTuple):
    X: np.ndarray
    Q: np.ndarray
    metric: str
    p: float
    rng: np.random.Generator

    @property
    def options(self):
        return {"metric": self.metric, "p": self.p}


def places(values, metric):
    """Fold any two columns into latitudes and longitudes, keeping their ties."""
    degrees = np.column_stack([(values[:, 0] * 45 + 90) % 180.5 - 90, values[:, 1] * 90 % 720])
    degrees[:, 0] = np.minimum(degrees[:, 0], 90)
    return np.radians(degrees) if metric == "haversine" else degrees


@st.composite
def problems(draw):
    """Draw points and queries of one kind, size, scale and metric."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    metric, p = METRICS[0] if rng.random() < 0.3 else METRICS[rng.integers(len(METRICS))]
    geographic = metric in ("haversine", "geo_km")
    n = draw(st.sampled_from([*EDGES, 191, 193, 257, 400, 513, 700]))
    m = draw(st.sampled_from([1, 2, 4, 5, 6, 7, 13, 33, 49]))
    d = 2 if geographic else draw(st.sampled_from(EDGES))
    values = KINDS[draw(st.sampled_from(list(KINDS)))](rng, (n + m, d))
    dtypes = list(rng.choice(["float32", "float64"], 2))
    if geographic:
        values = places(values, metric)
    elif values.any():
        exponents = [-148, -60, 149] if "float32" not in dtypes else [-36, -12, 16, 37]
        if rng.random() < 0.4:
            values = values / np.abs(values).max() * 10.0 ** rng.choice(exponents)
    X = values[:n]
    if np.abs(X).max() < 1e-150:
        X = np.zeros_like(X)
    Q = np.where(rng.random((m, 1)) < 0.3, X[rng.integers(n, size=m)], values[n:])
    if not X.any() and np.abs(Q).max() < 1e-150:
        Q = np.zeros_like(Q)
    return Problem(X.astype(dtypes[0]), Q.astype(dtypes[1]), metric, p, rng)


def curved_sheet(n, d=96, rank=7, seed=0):
    """Return points on a curved surface of few dimensions, where approximate methods pay."""
    rng = np.random.default_rng(seed)
    return np.sin(rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) / 3).astype(np.float32)


def blobs(k, n=600, d=2, spread=0.3, seed=0):
    """Return points around k centres that are at least 4 apart, and their labels."""
    rng = np.random.default_rng(seed)
    centres = np.zeros((k, d))
    centres[:, :2] = 5 * np.column_stack(np.divmod(rng.permutation(4 * k)[:k], k))
    labels = np.arange(n) % k
    return centres[labels] + rng.uniform(size=(k, d))[labels] + spread * rng.normal(
        size=(n, d)
    ), labels


def col(*values):
    return np.array(values, np.float64)[:, None]
