"""Sparse rows, as a TF-IDF vectoriser gives them. The peer is scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.workload import Contender, Run, Workload

_TOPICS, _WORDS = 20, 100_000


def documents(rng: np.random.Generator, n: int, length: int) -> Any:
    """Draw documents whose words follow Zipf's law, a third of them in their topic's order."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfTransformer

    odds = 1 / (np.arange(_WORDS) + 2.7)
    rows = np.repeat(np.arange(n), np.ceil(length * rng.lognormal(-0.3, 0.8, n)).astype(int))
    words = rng.choice(_WORDS, len(rows), p=odds / odds.sum())
    orders = np.array([rng.permutation(_WORDS) for _ in range(_TOPICS)])
    words = np.where(rng.random(len(rows)) < 1 / 3, orders[rows % _TOPICS, words], words)
    counts = csr_matrix((np.ones(len(rows)), (rows, words)), (n, _WORDS))
    return TfidfTransformer().fit_transform(counts)


def _search(module: str) -> Contender:
    def prepare(X: Any, Q: Any, metric: str) -> Iterator[Run]:
        for n_jobs in [-1] if module == "nnkit" else [1, -1]:
            model = import_module(module).NearestNeighbors(
                n_neighbors=10, metric=metric, n_jobs=n_jobs
            )
            yield lambda model=model: model.fit(X).kneighbors(Q)[0]

    return prepare


def _matrix(module: str) -> Contender:
    def prepare(X: Any) -> Iterator[Run]:
        for n_jobs in [-1] if module == "nnkit" else [1, -1]:
            yield partial(
                import_module(module).pairwise_distances, X, metric="cosine", n_jobs=n_jobs
            )

    return prepare


def _kmeans(module: str) -> Contender:
    def prepare(X: Any, start: np.ndarray) -> Iterator[Run]:
        model = import_module(module).KMeans(len(start), init=start, max_iter=10, tol=0)
        yield lambda: model.fit(X).inertia_

    return prepare


def _like(reference: Contender, rtol: float) -> Callable[..., Callable[[Any], float]]:
    """Score the share of an answer that matches scikit-learn's."""

    def judge(*inputs: Any) -> Callable[[Any], float]:
        expected = next(iter(reference(*inputs)))()
        return lambda found: float(np.isclose(found, expected, rtol, 1e-7).mean())

    return judge


def _queries(n: int, length: int, metric: str, rng: np.random.Generator) -> tuple:
    X = documents(rng, n + 2000, length)
    return X[:n], X[n:], metric


def _start(rng: np.random.Generator) -> tuple:
    X = documents(rng, 50_000, 150)
    return X, np.vstack([X[rng.choice(50_000, 20)].mean(axis=0).A for _ in range(50)])


_SEARCHES = {"nnkit": _search("nnkit"), "scikit-learn": _search("sklearn.neighbors")}
_MATRICES = {"nnkit": _matrix("nnkit"), "scikit-learn": _matrix("sklearn.metrics")}
_KMEANS = {"nnkit": _kmeans("nnkit"), "scikit-learn": _kmeans("sklearn.cluster")}

# fmt: off
WORKLOADS = [
    Workload("sparse_knn", "2,000 queries among 50,000 documents of 150 words, cosine, k 10", 2,
             partial(_queries, 50_000, 150, "cosine"), _SEARCHES,
             _like(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("sparse_knn_short", "the same among 100,000 of 8 words, Euclidean", 2,
             partial(_queries, 100_000, 8, "euclidean"), _SEARCHES,
             _like(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("sparse_pairwise", "5,000 x 5,000 documents of 150 words, cosine", 2,
             lambda rng: (documents(rng, 5000, 150),), _MATRICES,
             _like(_MATRICES["scikit-learn"], 1e-9)),
    Workload("sparse_kmeans", "50,000 documents of 150 words, k 50, 10 iterations, same start", 2,
             _start, _KMEANS, _like(_KMEANS["scikit-learn"], 1e-6)),
]
# fmt: on
