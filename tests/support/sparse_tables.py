"""Dense tables that are mostly zeros, with repeated rows."""

import numpy as np

SQUARES = ["euclidean", "sqeuclidean", "cosine"]
BOOLEAN = ["jaccard", "dice", "sokalsneath", "rogerstanimoto", "russellrao", "yule"]
METRICS = [*SQUARES, "manhattan", "canberra", "inner_product", "hamming", *BOOLEAN]


def table(rng, n, d, kind="normal", density=0.2):
    values = {
        "normal": lambda: rng.normal(size=(n, d)),
        "single": lambda: rng.random((n, d), np.float32),
        "counts": lambda: rng.integers(1, 3, (n, d)),
        "offset": lambda: rng.normal(size=(n, d)) + 1e9,
        "scales": lambda: rng.normal(size=(n, d)) * 10.0 ** rng.integers(-100, 100, (n, 1)),
    }[kind]()
    X = values * (rng.random((n, d)) < density)
    X[rng.integers(n, size=n // 5)] = X[rng.integers(n, size=n // 5)]
    return X


def suited(X, metric):
    """Return the rows as the metric takes them without a warning."""
    return X != 0 if metric in BOOLEAN else X
