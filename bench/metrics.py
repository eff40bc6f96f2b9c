"""Search under other metrics. Inputs are points X, queries Q and the metric's keywords."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench import datasets
from bench.judges import sample_rows, true_neighbours
from bench.workload import CORES, Run, Workload

K = 10
Answer = tuple[dict, np.ndarray]
"""The keywords that a contender searched by, and the ids that it found."""


def _nnkit(X: np.ndarray, Q: np.ndarray, options: dict) -> Iterator[Run]:
    import nnkit

    yield lambda: (options, nnkit.knn(X, Q, k=K, **options).indices)


def _euclidean(X: np.ndarray, Q: np.ndarray, options: dict) -> Iterator[Run]:
    return _nnkit(X, Q, {"metric": "euclidean"})


def _sklearn(X: np.ndarray, Q: np.ndarray, options: dict) -> Iterator[Run]:
    from sklearn.neighbors import NearestNeighbors

    has_tree = options.get("p", 1) >= 1
    for algorithm in ("brute", "ball_tree")[: 1 + has_tree]:
        model = NearestNeighbors(n_neighbors=K, algorithm=algorithm, n_jobs=-1, **options)
        yield lambda model=model: (options, model.fit(X).kneighbors(Q)[1])


def _scipy(X: np.ndarray, Q: np.ndarray, options: dict) -> Iterator[Run]:
    def nearest(queries: np.ndarray) -> np.ndarray:
        return np.argpartition(_distances(queries, X, options), K, axis=1)[:, :K]

    def run() -> Answer:
        with ThreadPoolExecutor(CORES) as pool:
            return options, np.vstack(list(pool.map(nearest, np.array_split(Q, 4 * CORES))))

    yield run


def _distances(Q: np.ndarray, X: np.ndarray, options: dict) -> np.ndarray:
    from scipy.spatial.distance import cdist

    metric, params = options["metric"], dict(options.get("metric_params", {}))
    if metric == "inner_product":
        return -Q @ X.T
    if metric == "seuclidean":
        params["V"] = X.var(axis=0, ddof=1)
    elif metric == "mahalanobis":
        params["VI"] = np.linalg.inv(np.cov(X.T))
    elif metric == "minkowski":
        params["p"] = options["p"]
    return cdist(Q, X, metric, **params)


def _judge(X: np.ndarray, Q: np.ndarray, options: dict) -> Callable[[Answer], float]:
    """Score the share of a sample of the queries that got only true neighbours."""
    rows = sample_rows(len(Q), 20)

    def score(answer: Answer) -> float:
        D = _distances(Q[rows].astype(np.float64), X.astype(np.float64), answer[0])
        return float(true_neighbours(D, answer[1][rows]).all(axis=1).mean())

    return score


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Return the ink in each of 7 x 7 patches, which is often 0."""
    return images.reshape(-1, 7, 4, 7, 4).sum(axis=(2, 4), dtype=np.float64).reshape(-1, 49)


def _formula(name: str, summary: str, **options: object) -> Workload:
    def inputs(_: np.random.Generator) -> tuple:
        images = datasets.fashion_train()[:20_000], datasets.fashion_test()[:500]
        return (*map(_thumbnails, images), options)

    contenders = {"nnkit": _nnkit, "SciPy": _scipy, "scikit-learn": _sklearn}
    if name == "jensenshannon":
        del contenders["scikit-learn"]
    summary = f"20,000 x 49; 500 queries; {summary}"
    return Workload(f"knn_{name}", summary, 5, inputs, contenders, _judge)


def _screened(metric: str) -> Workload:
    def inputs(_: np.random.Generator) -> tuple:
        rows = datasets.sift()[:110_000].astype(np.float32)
        return rows[10_000:], rows[:10_000], {"metric": metric}

    contenders = {"nnkit": _nnkit, "nnkit's Euclidean search": _euclidean}
    summary = f"100,000 x 128; 10,000 queries; {metric}"
    return Workload(f"knn_{metric}", summary, 0.77, inputs, contenders, _judge)


_WEIGHTS = {"w": np.linspace(0.5, 2, 49)}

WORKLOADS = [
    _formula("canberra", "Canberra", metric="canberra"),
    _formula("braycurtis", "Bray-Curtis", metric="braycurtis"),
    _formula("jensenshannon", "Jensen-Shannon", metric="jensenshannon"),
    _formula("fractional", "Minkowski, p 0.7", metric="minkowski", p=0.7),
    _formula(
        "weighted", "weighted Minkowski, p 3", metric="minkowski", p=3, metric_params=_WEIGHTS
    ),
    *map(_screened, ("correlation", "seuclidean", "mahalanobis", "inner_product")),
]
