"""Sparse rows, as a TF-IDF vectoriser gives them. The peer is scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.workload import Contender, Run, Workload, both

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


def _mini_batches(module: str) -> Contender:
    def prepare(X: Any, n_steps: int) -> Iterator[Run]:
        size = X.shape[0] // n_steps
        model = import_module(module).MiniBatchKMeans(
            50, batch_size=size, max_iter=1, max_no_improvement=None, random_state=0
        )
        yield lambda: model.fit(X).inertia_

    return prepare


def _stream(module: str) -> Contender:
    def prepare(X: Any, n_steps: int) -> Iterator[Run]:
        batches = [X[rows] for rows in np.array_split(np.arange(X.shape[0]), n_steps)]

        def run() -> float:
            model = import_module(module).MiniBatchKMeans(50, random_state=0)
            for batch in batches:
                model.partial_fit(batch)
            return -model.score(X)

        yield run

    return prepare


def _judge_inertia(X: Any, n_steps: int) -> Callable[[float], float]:
    reference = next(iter(_mini_batches("sklearn.cluster")(X, n_steps)))()
    return lambda inertia: reference / inertia


def _centres(module: str) -> Contender:
    def prepare(X: Any, start: np.ndarray) -> Iterator[Run]:
        model = import_module(module).MiniBatchKMeans(len(start), init=start).partial_fit(X[:100])
        model.cluster_centers_ = start
        yield lambda: np.column_stack([model.predict(X), model.transform(X)])

    return prepare


def _centroids(module: str) -> Contender:
    def prepare(X: Any, Q: Any, metric: str) -> Iterator[Run]:
        model, topics = import_module(module).NearestCentroid(metric), np.arange(X.shape[0])
        yield lambda: model.fit(X, topics % _TOPICS).predict(Q)

    return prepare


def _choose_k(X: Any, ks: range) -> Iterator[Run]:
    from nnkit import choose_k

    yield lambda: choose_k(X, ks, random_state=0).model.labels_


def _search_ks(X: Any, ks: range) -> Iterator[Run]:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def run() -> np.ndarray:
        fits = (KMeans(k, n_init=6, random_state=0).fit_predict(X) for k in ks)  # as many starts
        return max(fits, key=partial(silhouette_score, X))

    yield run


def _judge_k(X: Any, ks: range) -> Callable[[np.ndarray], float]:
    """Score one plus the silhouette, over the same for scikit-learn's choice."""
    from sklearn.metrics import silhouette_score

    reference = 1 + silhouette_score(X, next(_search_ks(X, ks))())
    return lambda labels: (1 + silhouette_score(X, labels)) / reference


def close_to(reference: Contender, rtol: float) -> Callable[..., Callable[[Any], float]]:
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


_SEARCHES = both(_search, "sklearn.neighbors")
_MATRICES = both(_matrix, "sklearn.metrics")
_KMEANS = both(_kmeans, "sklearn.cluster")

# fmt: off
WORKLOADS = [
    Workload("sparse_knn", "2,000 queries among 50,000 documents of 150 words, cosine, k 10", 2,
             partial(_queries, 50_000, 150, "cosine"), _SEARCHES,
             close_to(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("sparse_knn_short", "the same among 100,000 of 8 words, Euclidean", 2,
             partial(_queries, 100_000, 8, "euclidean"), _SEARCHES,
             close_to(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("sparse_pairwise", "5,000 x 5,000 documents of 150 words, cosine", 2,
             lambda rng: (documents(rng, 5000, 150),), _MATRICES,
             close_to(_MATRICES["scikit-learn"], 1e-9)),
    Workload("sparse_kmeans", "50,000 documents of 150 words, k 50, 10 iterations, same start", 2,
             _start, _KMEANS, close_to(_KMEANS["scikit-learn"], 1e-6)),
    Workload("sparse_minibatch", "the same documents, k 50, seeding and 50 mini-batches", 2,
             lambda rng: (documents(rng, 50_000, 150), 50), both(_mini_batches, "sklearn.cluster"),
             _judge_inertia, 0.99),
    Workload("sparse_stream", "the same by partial_fit", 2,
             lambda rng: (documents(rng, 50_000, 150), 50), both(_stream, "sklearn.cluster"),
             _judge_inertia, 0.99),
    Workload("sparse_centres", "the same documents' labels and distances, for 50 given centres", 2,
             _start, both(_centres, "sklearn.cluster"),
             close_to(_centres("sklearn.cluster"), 1e-9)),
    Workload("sparse_centroids", "centroids of 2,000 documents in 20 classes; 2,000 queries",
             2, partial(_queries, 2000, 150, "euclidean"), both(_centroids, "sklearn.neighbors"),
             close_to(_centroids("sklearn.neighbors"), 0)),
    Workload("sparse_choose_k", "3,000 documents, the best silhouette for k from 2 to 8", 2,
             lambda rng: (documents(rng, 3000, 150), range(2, 9)),
             {"nnkit": _choose_k, "scikit-learn": _search_ks}, _judge_k, 0.99),
]
# fmt: on
