"""Density, hierarchical and spectral clustering. Answers are scored against a reference's."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import numpy as np

from bench import datasets
from bench.workload import CORES, Contender, Run, Workload, estimator


def _rows(load: Callable[[], np.ndarray], n: int | None, *settings: object) -> Callable:
    def inputs(rng: np.random.Generator) -> tuple:
        X = load()
        return (X if n is None else X[rng.choice(len(X), n, replace=False)], *settings)

    return inputs


def agreement(reference: Contender) -> Callable:
    """Score labels by their adjusted Rand index."""

    def judge(*inputs: object) -> Callable[[np.ndarray], float]:
        from sklearn.metrics import adjusted_rand_score

        return partial(adjusted_rand_score, next(iter(reference(*inputs)))())

    return judge


def _dbscan(X: np.ndarray, settings: dict) -> Iterator[Run]:
    from dbscan import DBSCAN

    yield lambda: DBSCAN(X, **settings)[0]


def _fast_hdbscan(X: np.ndarray, settings: dict) -> Iterator[Run]:
    from fast_hdbscan import HDBSCAN

    # Its min_samples leaves the point itself out.
    model = HDBSCAN(min_samples=settings["min_cluster_size"] - 1, **settings)
    yield partial(model.fit_predict, X)


def _soft(module: str, function: str, **settings: object) -> Contender:
    """Time soft membership alone: of the training rows, or of every fifth row, held out."""

    def prepare(X: np.ndarray, size: int) -> Iterator[Run]:
        library, is_new = import_module(module), np.arange(len(X)) % 5 == 0
        own_row = module == "nnkit"  # the peer's min_samples leaves the point itself out
        model = library.HDBSCAN(size, size - 1 + own_row, prediction_data=True, **settings)
        new = [X[is_new]] if function == "membership_vector" else []
        yield partial(getattr(library, function), model.fit(X[~is_new]), *new)

    return prepare


def _soft_workload(name: str, summary: str, function: str) -> Workload:
    """Score memberships by the adjusted Rand index of the likeliest clusters, leaving out noise."""
    # Only its fit, which is not timed, uses processes, and they would outlive the race.
    peer = _soft("hdbscan", function, approx_min_span_tree=False, core_dist_n_jobs=1)

    def judge(*inputs: object) -> Callable[[np.ndarray], float]:
        from sklearn.metrics import adjusted_rand_score

        run = next(peer(*inputs))
        model, *new = run.args
        labels = (
            import_module("hdbscan").approximate_predict(model, *new)[0] if new else model.labels_
        )
        theirs = run().argmax(axis=1)[labels >= 0]
        return lambda shares: adjusted_rand_score(theirs, shares.argmax(axis=1)[labels >= 0])

    contenders = {"nnkit": _soft("nnkit", function), "hdbscan": peer}
    return Workload(name, summary, 2, _rows(datasets.cities, 25_000, 25), contenders, judge, 0.9)


def nnkit_linkage(X: np.ndarray, method: str) -> Iterator[Run]:
    """Enter nnkit's `linkage`, whose answer is its heights."""
    import nnkit

    yield lambda: nnkit.linkage(X, method)[:, 2]


def _quitefastmst(X: np.ndarray, method: str) -> Iterator[Run]:
    import quitefastmst

    # It stops at the sorted spanning tree, without the linkage matrix.
    quitefastmst.omp_set_num_threads(CORES)
    yield lambda: quitefastmst.mst_euclid(X)[0]


def _fastcluster(X: np.ndarray, method: str) -> Iterator[Run]:
    import fastcluster

    if method == "ward":
        yield lambda: fastcluster.linkage_vector(X, method)[:, 2]
    if X.shape[1] > 2:
        yield lambda: fastcluster.linkage(X, method)[:, 2]


def same_heights(reference: Contender) -> Callable:
    """Score a linkage by the sum of its heights, which ties can move a little."""

    def judge(*inputs: object) -> Callable[[np.ndarray], float]:
        expected = list(reference(*inputs))[-1]().sum()
        return lambda heights: float(abs(heights.sum() / expected - 1) < 1e-5)

    return judge


def _judge_cut(X: np.ndarray, settings: dict) -> Callable[[np.ndarray], float]:
    """Score a spectral clustering by the normalised cut of scikit-learn's over its own."""
    from sklearn.cluster import SpectralClustering

    model = SpectralClustering(**settings, eigen_solver="lobpcg").fit(X)

    def cut(labels: np.ndarray) -> float:
        members = np.eye(labels.max() + 1)[labels]
        between = members.T @ (model.affinity_matrix_ @ members)
        return float((1 - between.diagonal() / between.sum(axis=0)).sum())

    return lambda labels: cut(model.labels_) / cut(labels)


_ALL_CORES = {"n_jobs": -1}
_DBSCANS = {
    "nnkit": estimator("nnkit", "DBSCAN", "fit_predict"),
    "scikit-learn": estimator("sklearn.cluster", "DBSCAN", "fit_predict", _ALL_CORES),
}
_SKLEARNEX_DBSCAN = estimator("sklearnex.cluster", "DBSCAN", "fit_predict")
_LINKAGES = {"nnkit": nnkit_linkage, "fastcluster": _fastcluster}
_SPECTRAL = {"n_clusters": 10, "affinity": "nearest_neighbors", "random_state": 0}
_LOBPCG = {"eigen_solver": "lobpcg", **_ALL_CORES}

# fmt: off
WORKLOADS = [
    Workload("dbscan_cities", "234,908 cities; eps 0.3, min_samples 10", 3,
             _rows(datasets.cities, None, {"eps": 0.3, "min_samples": 10}),
             {**_DBSCANS, "dbscan": _dbscan}, agreement(_dbscan), 0.99),
    Workload("dbscan_fashion50", "30,000 x 50; eps 600, min_samples 10", 4,
             _rows(datasets.fashion50, 30_000, {"eps": 600, "min_samples": 10}),
             {**_DBSCANS, "sklearnex": _SKLEARNEX_DBSCAN},
             agreement(_DBSCANS["scikit-learn"]), 0.99),
    Workload("hdbscan_cities", "the cities; min_cluster_size 15", 10,
             _rows(datasets.cities, None, {"min_cluster_size": 15}),
             {"nnkit": estimator("nnkit", "HDBSCAN", "fit_predict"),
              "fast-hdbscan": _fast_hdbscan},
             agreement(_fast_hdbscan), 0.9),
    _soft_workload("hdbscan_soft", "soft membership of 20,000 cities; min_cluster_size 25",
                   "all_points_membership_vectors"),
    _soft_workload("hdbscan_soft_new", "the same model, and 5,000 new cities", "membership_vector"),
    Workload("single_cities", "the cities; single linkage", 1.5,
             _rows(datasets.cities, None, "single"),
             {"nnkit": nnkit_linkage, "quitefastmst": _quitefastmst},
             same_heights(_quitefastmst)),
    Workload("ward_cities", "40,000 cities; Ward linkage", 20,
             _rows(datasets.cities, 40_000, "ward"), _LINKAGES, same_heights(_fastcluster)),
    Workload("ward_fashion50", "10,000 x 50; Ward linkage", 8,
             _rows(datasets.fashion50, 10_000, "ward"), _LINKAGES, same_heights(_fastcluster)),
    Workload("average_fashion50", "10,000 x 50; average linkage", 4,
             _rows(datasets.fashion50, 10_000, "average"), _LINKAGES, same_heights(_fastcluster)),
    Workload("spectral", "30,000 x 50; 10 clusters from 10 neighbours", 4,
             _rows(datasets.fashion50, 30_000, _SPECTRAL),
             {"nnkit": estimator("nnkit", "SpectralClustering", "fit_predict"),
              "scikit-learn": estimator("sklearn.cluster", "SpectralClustering", "fit_predict",
                                        _LOBPCG)},
             _judge_cut, 0.98),
]
# fmt: on
