"""Search, clusters and maps of real sparse text: the TF-IDF of WordNet's glosses."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench import datasets
from bench.clusters import agreement, nnkit_linkage, same_heights
from bench.reduction import UMAPS, judge_map
from bench.text import close_to
from bench.workload import Contender, Run, Workload, both, estimator

_COSINE = {"metric": "cosine"}
_THREADS = ({"n_jobs": 1}, {"n_jobs": -1})


def _glosses(n: int, *settings: object) -> Callable:
    return lambda rng: (datasets.gloss_words()[:n], *settings)


def _clusterers(name: str, *variants: dict) -> dict[str, Contender]:
    return {
        "nnkit": estimator("nnkit", name, "fit_predict"),
        "scikit-learn": estimator("sklearn.cluster", name, "fit_predict", *variants),
    }


def _search(module: str) -> Contender:
    def prepare(X: Any, metric: str) -> Iterator[Run]:
        if metric == "jaccard":
            X = X.astype(bool)
            if module != "nnkit":  # which takes only dense booleans
                X = X[:, np.unique(X.indices)].toarray()
        for n_jobs in [-1] if module == "nnkit" else [1, -1]:
            model = import_module(module).NearestNeighbors(
                n_neighbors=10, metric=metric, algorithm="brute", n_jobs=n_jobs
            )
            yield lambda model=model: model.fit(X).kneighbors(X[: X.shape[0] // 10])[0]

    return prepare


def _silhouette(module: str) -> Contender:
    def prepare(X: Any, metric: str) -> Iterator[Run]:
        score, labels = import_module(module).silhouette_samples, np.arange(X.shape[0]) % 20
        for n_jobs in [-1] if module == "nnkit" else [1, -1]:
            yield partial(score, X, labels, metric=metric, n_jobs=n_jobs)

    return prepare


def _hdbscan(module: str, *variants: dict) -> Contender:
    # Unrelated rows all tie at 1, and the libraries' labels differ by how they treat ties. So the
    # answer is a cut below that.
    def prepare(X: Any, settings: dict) -> Iterator[Run]:
        for variant in variants:
            model = import_module(module).HDBSCAN(copy=False, **settings, **variant)
            yield lambda model=model: model.fit(X).dbscan_clustering(0.7)

    return prepare


def _judge_cut(X: Any, settings: dict) -> Callable[[np.ndarray], float]:
    """Score by scikit-learn's normalised cut over its own, without the edges that ties chose."""
    from sklearn.cluster import SpectralClustering

    model = SpectralClustering(**settings, eigen_solver="lobpcg").fit(X)
    graph = model.affinity_matrix_.tocoo()
    graph.data *= np.ravel(X[graph.row].multiply(X[graph.col]).sum(axis=1)) > 0

    def cut(labels: np.ndarray) -> float:
        members = np.eye(labels.max() + 1)[labels]
        between = members.T @ (graph @ members)
        return float((1 - between.diagonal() / between.sum(axis=0)).sum())

    return lambda labels: cut(model.labels_) / cut(labels)


def _fastcluster(X: Any, method: str) -> Iterator[Run]:
    from fastcluster import linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import euclidean_distances

    # No peer takes sparse rows. The matrix of distances is far quicker than making them dense.
    yield lambda: linkage(
        squareform(euclidean_distances(X), checks=False), method, preserve_input=False
    )[:, 2]


_SEARCHES = both(_search, "sklearn.neighbors")
_SILHOUETTES = both(_silhouette, "sklearn.metrics")
_LINKAGES = {"nnkit": nnkit_linkage, "fastcluster": _fastcluster}
_DBSCANS = _clusterers("DBSCAN", *_THREADS)
_HDBSCANS = {
    "nnkit": _hdbscan("nnkit", {}),
    "scikit-learn": _hdbscan("sklearn.cluster", *_THREADS),
}
_SPECTRAL = {"n_clusters": 10, "affinity": "nearest_neighbors", "random_state": 0}

# fmt: off
WORKLOADS = [
    Workload("text_manhattan", "5,000 queries among 50,000 glosses' TF-IDF, Manhattan, k 10", 2,
             _glosses(50_000, "manhattan"), _SEARCHES,
             close_to(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("text_jaccard", "300 among 3,000, Jaccard; the peer's rows are dense", 2,
             _glosses(3000, "jaccard"), _SEARCHES,
             close_to(_SEARCHES["scikit-learn"], 1e-9)),
    Workload("text_dbscan", "20,000 glosses' TF-IDF; cosine, eps 0.5", 2,
             _glosses(20_000, {"eps": 0.5, **_COSINE}), _DBSCANS,
             agreement(_DBSCANS["scikit-learn"]), 0.95),
    Workload("text_hdbscan", "10,000 of them; cosine, min_cluster_size 5", 2,
             _glosses(10_000, _COSINE), _HDBSCANS, agreement(_HDBSCANS["scikit-learn"]), 0.99),
    Workload("text_ward", "10,000 of them; Ward linkage", 2,
             _glosses(10_000, "ward"), _LINKAGES, same_heights(_fastcluster)),
    Workload("text_average", "10,000 of them; average linkage", 2,
             _glosses(10_000, "average"), _LINKAGES, same_heights(_fastcluster)),
    Workload("text_silhouette", "20,000 of them; Euclidean, 20 clusters", 2,
             _glosses(20_000, "euclidean"), _SILHOUETTES,
             close_to(_SILHOUETTES["scikit-learn"], 1e-9)),
    Workload("text_spectral", "20,000 of them; 10 clusters from 10 neighbours", 2,
             _glosses(20_000, _SPECTRAL),
             _clusterers("SpectralClustering", {"eigen_solver": "lobpcg", "n_jobs": -1}),
             _judge_cut, 0.98),
    Workload("text_umap", "10,000 of them; cosine, scored by trustworthiness", 2,
             _glosses(10_000, _COSINE), UMAPS, judge_map, 0.73),
]
# fmt: on
