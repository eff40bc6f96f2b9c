"""k-means, k-medoids and the silhouette. A clustering scores a peer's inertia over its own."""

from collections.abc import Callable, Iterator
from importlib import import_module

import numpy as np

from bench import datasets
from bench.processes import cpu_info
from bench.workload import CORES, Contender, Run, Workload

# The time and the loss of one search for medoids depend much on its luck.
_SEEDS = range(5)


def _estimator(module: str, algorithms: tuple[str, ...]) -> Contender:
    def prepare(X: np.ndarray, start: np.ndarray | int, n_iter: int | None) -> Iterator[Run]:
        KMeans = import_module(module).KMeans
        for algorithm in algorithms:
            if n_iter is None:
                model = KMeans(start, random_state=0, algorithm=algorithm)
            else:
                model = KMeans(
                    len(start), init=start, n_init=1, max_iter=n_iter, tol=0, algorithm=algorithm
                )
            yield lambda model=model: model.fit(X).cluster_centers_

    return prepare


def _faiss(X: np.ndarray, start: np.ndarray, n_iter: int) -> Iterator[Run]:
    import faiss

    def run() -> np.ndarray:
        model = faiss.Kmeans(
            X.shape[1],
            len(start),
            niter=n_iter,
            max_points_per_centroid=len(X),
            min_points_per_centroid=1,
        )
        model.train(X, init_centroids=start)
        return model.centroids

    yield run


def _judge(X: np.ndarray, start: np.ndarray | int, n_iter: int | None) -> Callable:
    from sklearn.metrics import pairwise_distances_argmin_min

    def inertia(centres: np.ndarray) -> float:
        return float(np.square(pairwise_distances_argmin_min(X, centres)[1], dtype=float).sum())

    reference = inertia(next(_estimator("sklearn.cluster", ("lloyd",))(X, start, n_iter))())
    return lambda centres: reference / inertia(centres.astype(X.dtype))


def _same_start(load: Callable[[], np.ndarray], k: int, n_iter: int) -> Callable:
    def inputs(rng: np.random.Generator) -> tuple:
        X = load()
        distinct = np.unique(X[rng.choice(len(X), 2 * k, replace=False)], axis=0)
        return X, rng.permutation(distinct)[:k], n_iter

    return inputs


def _own_start(X: np.ndarray, k: int, n_iter: int) -> Iterator[Run]:
    from nnkit import KMeans

    model = KMeans(k, init="random", n_init=1, max_iter=n_iter, tol=0, random_state=0)
    yield lambda: model.fit(X).cluster_centers_


def _rabitq(X: np.ndarray, k: int, n_iter: int) -> Iterator[Run]:
    from rabitqlib import RaBitQKMeans

    def run() -> np.ndarray:
        model = RaBitQKMeans(X.shape[1], k, niter=n_iter, max_points_per_centroid=0)
        model.train(X)
        return model.centroids

    yield run


def _superkmeans(X: np.ndarray, k: int, n_iter: int) -> Iterator[Run]:
    """By default it samples the rows and stops early. Its `sq8` needs VNNI to be fast."""
    from superkmeans import SuperKMeans

    whole = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "hierarchical": False}
    for quantizer in ("f32", "rabitq", *["sq8"] * ("vnni" in cpu_info())):
        yield lambda quantizer=quantizer: SuperKMeans(
            k, X.shape[1], quantizer=quantizer, iters=n_iter, early_termination=False, **whole
        ).train(X)


def _judge_own_start(X: np.ndarray, k: int, n_iter: int) -> Callable:
    return _judge(X, X[np.random.default_rng(0).choice(len(X), k, replace=False)], n_iter)


def _medoids(X: np.ndarray, k: int) -> Iterator[Run]:
    from nnkit import KMedoids

    yield lambda: [KMedoids(k, random_state=seed).fit(X).medoid_indices_ for seed in _SEEDS]


def _fasterpam(X: np.ndarray, k: int) -> Iterator[Run]:
    from kmedoids import fasterpam

    def distances() -> np.ndarray:
        """Take one float32 product, which is about three times as fast as scikit-learn."""
        squares, ones = np.vecdot(X, X), np.ones(len(X), X.dtype)
        D = np.column_stack([X, squares, ones]) @ np.column_stack([-2 * X, ones, squares]).T
        np.fill_diagonal(D, 0)
        return np.sqrt(np.abs(D, out=D), out=D).T  # it reads columns, which are then contiguous

    for n_cpu in (1, CORES):
        yield lambda n_cpu=n_cpu: [
            fasterpam(distances(), k, random_state=seed, n_cpu=n_cpu).medoids for seed in _SEEDS
        ]


def _judge_medoids(X: np.ndarray, k: int) -> Callable:
    from scipy.spatial.distance import cdist

    def loss(fits: list[np.ndarray]) -> float:
        return sum(cdist(X, X[medoids]).min(axis=1).sum() for medoids in fits)

    reference = loss(next(_fasterpam(X, k))())
    return lambda fits: reference / loss(fits)


def _silhouette(module: str) -> Contender:
    def prepare(X: np.ndarray, labels: np.ndarray) -> Iterator[Run]:
        score = import_module(module).silhouette_score
        yield lambda: score(X, labels)

    return prepare


def _judge_silhouette(X: np.ndarray, labels: np.ndarray) -> Callable[[float], float]:
    expected = next(_silhouette("sklearn.metrics")(X.astype(np.float64), labels))()
    return lambda found: float(abs(found - expected) < 1e-6)


_ESTIMATORS = {
    "nnkit": _estimator("nnkit", ("auto",)),
    "scikit-learn": _estimator("sklearn.cluster", ("lloyd", "elkan")),
    "sklearnex": _estimator("sklearnex.cluster", ("lloyd",)),
}
_ALL = {**_ESTIMATORS, "faiss": _faiss}
# These peers take no given start, so each library draws its own random rows.
_QUANTISED = {"nnkit": _own_start, "RaBitQ": _rabitq, "SuperKMeans": _superkmeans}

# fmt: off
WORKLOADS = [
    Workload("kmeans_china", "273,280 pixels; k 256, 30 iterations from one start", 3,
             _same_start(datasets.china, 256, 30), _ALL, _judge, 0.99),
    Workload("kmeans_fashion", "Fashion-MNIST; k 100, 30 iterations from one start", 5,
             _same_start(datasets.fashion_train, 100, 30), _ALL, _judge, 0.99),
    Workload("kmeans_tokens", "word embeddings; k 1,024, 20 iterations from one start", 3,
             _same_start(datasets.tokens, 1024, 20), _ALL, _judge, 0.99),
    Workload("kmeans_glosses", "sentence embeddings; k 1,024, 25 iterations from random rows", 3,
             lambda rng: (datasets.glosses(), 1024, 25), _QUANTISED, _judge_own_start, 0.99),
    Workload("kmeans_images", "Fashion-MNIST; k 100, 25 iterations from random rows", 3,
             lambda rng: (datasets.fashion_train(), 100, 25), _QUANTISED, _judge_own_start, 0.99),
    Workload("kmeans_default", "Fashion-MNIST; k 100, seeding included", 10,
             lambda rng: (datasets.fashion_train(), 100, None), _ESTIMATORS, _judge, 0.99),
    Workload("kmedoids", "12,000 x 50 principal components; k 30, distances included, 5 seeds", 3,
             lambda rng: (datasets.fashion50()[:12_000], 30),
             {"nnkit": _medoids, "kmedoids": _fasterpam}, _judge_medoids, 0.999),
    Workload("silhouette", "20,000 x 50 principal components of images, 10 classes", 20,
             lambda rng: (datasets.fashion50()[:20_000], datasets.fashion_labels()[:20_000]),
             {"nnkit": _silhouette("nnkit"), "scikit-learn": _silhouette("sklearn.metrics")},
             _judge_silhouette),
]
# fmt: on
