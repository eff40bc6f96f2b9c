"""Every estimator against scikit-learn's on 1,000 rows: ``python -m bench.small``."""

import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import nnkit

# scikit-learn's module, the name in both libraries, the settings, and a method to call after `fit`.
ESTIMATORS = [
    ("neighbors", "NearestNeighbors", {}, "kneighbors"),
    ("neighbors", "KNeighborsClassifier", {}, "predict"),
    ("neighbors", "KNeighborsRegressor", {}, "predict"),
    ("neighbors", "KNeighborsTransformer", {}, "transform"),
    ("neighbors", "RadiusNeighborsClassifier", {}, "predict"),
    ("neighbors", "RadiusNeighborsRegressor", {}, "predict"),
    ("neighbors", "RadiusNeighborsTransformer", {}, "transform"),
    ("neighbors", "NearestCentroid", {}, "predict"),
    ("neighbors", "LocalOutlierFactor", {}, None),
    ("ensemble", "IsolationForest", {}, "predict"),
    ("cluster", "KMeans", {"random_state": 0}, "predict"),
    ("cluster", "MiniBatchKMeans", {"random_state": 0}, "predict"),
    ("cluster", "DBSCAN", {}, None),
    ("cluster", "HDBSCAN", {}, None),
    ("cluster", "AgglomerativeClustering", {}, None),
    ("cluster", "AgglomerativeClustering", {"linkage": "average"}, None),
    ("cluster", "SpectralClustering", {"affinity": "nearest_neighbors"}, None),
    ("decomposition", "PCA", {"n_components": 2}, "transform"),
    ("decomposition", "FastICA", {"n_components": 3, "random_state": 0}, "transform"),
    ("decomposition", "NMF", {"n_components": 3, "random_state": 0}, "transform"),
    ("manifold", "TSNE", {}, None),
]


def _seconds(job: Callable[[], object]) -> float:
    time.sleep(0.2)  # for the other library's threads to stop spinning
    first = timeit.timeit(job, number=1)
    return min([first, *timeit.repeat(job, number=1, repeat=min(int(0.3 / first), 50))])


def _use(model: Any, method: str | None, X: np.ndarray, y: np.ndarray) -> None:
    model.fit(X, y)
    if method:
        getattr(model, method)(X)


def main() -> None:
    """Print nnkit's lead for each estimator, on few columns and on more."""
    warnings.simplefilter("ignore")
    rng, y = np.random.default_rng(0), np.arange(1000) % 8
    tables = [2 * rng.random((8, d))[y] + rng.random((1000, d)) for d in (3, 50)]
    jobs = {}
    for module, name, settings, method in ESTIMATORS:
        sides = (nnkit, import_module(f"sklearn.{module}"))
        models = [getattr(side, name)(**settings) for side in sides]
        jobs[repr(models[0])] = [partial(_use, model, method, y=y) for model in models]
    sides = (nnkit, import_module("sklearn.metrics"))
    jobs["pairwise_distances"] = [side.pairwise_distances for side in sides]
    jobs["pairwise_distances_argmin"] = [
        lambda X, side=side: side.pairwise_distances_argmin(X, X[:8]) for side in sides
    ]
    jobs["silhouette_score"] = [partial(side.silhouette_score, labels=y) for side in sides]
    for name, pair in jobs.items():
        times = [[1000 * _seconds(partial(job, X)) for job in pair] for X in tables]
        cells = (f"{ours:.3g} ms, {theirs / ours:.1f}x" for ours, theirs in times)
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
