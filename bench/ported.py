"""Functions that have the same name and arguments in scikit-learn."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench import datasets
from bench.judges import exactness
from bench.workload import Contender, Workload


def _both(module: str, name: str, **settings: Any) -> dict[str, Contender]:
    def contender(library: str) -> Contender:
        return lambda *inputs: [
            partial(getattr(import_module(f"{library}.{module}"), name), *inputs, **settings)
        ]

    return {"nnkit": contender("nnkit"), "scikit-learn": contender("sklearn")}


def _judge_argmin(Q: np.ndarray, X: np.ndarray) -> Callable[[np.ndarray], float]:
    score = exactness(X, Q, 1)
    return lambda rows: score(rows[:, None])


def _judge_graph(X: np.ndarray, k: int) -> Callable[[Any], float]:
    score = exactness(X, None, k)
    return lambda graph: score(graph.indices.reshape(-1, k))


def _with_centres(X: np.ndarray, k: int, rng: np.random.Generator) -> tuple:
    return X, X[rng.choice(len(X), k, replace=False)]


WORKLOADS = [
    Workload(
        "argmin_palette",
        "`pairwise_distances_argmin`: a photograph's pixels, to 64 colours",
        2,
        lambda rng: _with_centres(datasets.china(), 64, rng),
        _both("metrics", "pairwise_distances_argmin"),
        _judge_argmin,
    ),
    Workload(
        "argmin_codebook",
        "the same: word embeddings, to 1,000 of them",
        2,
        lambda rng: _with_centres(datasets.tokens(), 1000, rng),
        _both("metrics", "pairwise_distances_argmin"),
        _judge_argmin,
    ),
    Workload(
        "kneighbors_graph",
        "`kneighbors_graph`: 20,000 images in 50 columns, k = 10",
        2,
        lambda rng: (datasets.fashion50()[:20_000].copy(), 10),
        _both("neighbors", "kneighbors_graph", n_jobs=-1),
        _judge_graph,
    ),
]
