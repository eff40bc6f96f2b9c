"""Distance matrices."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from bench import datasets
from bench.judges import TOLERANCE, sample_rows
from bench.workload import CORES, Contender, Workload


def _nnkit(X: np.ndarray, Q: np.ndarray, metric: str) -> np.ndarray:
    import nnkit

    return nnkit.pairwise_distances(Q, X, metric=metric)


def _faiss(X: np.ndarray, Q: np.ndarray, metric: str) -> np.ndarray:
    import faiss

    # Its Euclidean distances come squared. The root is left out of its time.
    return faiss.pairwise_distances(
        Q, X, faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_L1
    )


def _numkong(X: np.ndarray, Q: np.ndarray, metric: str) -> np.ndarray:
    import numkong

    packed, out = numkong.dots_pack(X), numkong.empty((len(Q), len(X)), dtype="float64")
    edges = np.linspace(0, len(Q), CORES + 1, dtype=int).tolist()

    def band(start: int, end: int) -> None:
        numkong.euclideans_packed(Q, packed, out=out, start_row=start, end_row=end)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(band, edges, edges[1:]))
    return np.asarray(out)


def _sklearn(X: np.ndarray, Q: np.ndarray, metric: str) -> np.ndarray:
    from sklearn.metrics import pairwise_distances

    # BLAS has its own threads for the Euclidean case.
    return pairwise_distances(Q, X, metric=metric, n_jobs=None if metric == "euclidean" else -1)


def _whole(function: Callable) -> Contender:
    return lambda *inputs: [partial(function, *inputs)]


def _inputs(metric: str) -> Callable[[np.random.Generator], tuple]:
    return lambda rng: (
        datasets.tokens()[:4000].copy(),
        datasets.tokens()[4000:8000].copy(),
        metric,
    )


def _judge(X: np.ndarray, Q: np.ndarray, metric: str) -> Callable[[np.ndarray], float]:
    from scipy.spatial.distance import cdist

    rows = sample_rows(len(Q), 100)
    D = cdist(Q[rows], X, {"manhattan": "cityblock"}.get(metric, metric))
    return lambda found: max(
        float(np.isclose(found[rows], D**power, TOLERANCE, 0).all(axis=1).mean())
        for power in (1, 2)
    )


_ALL_METRICS = {"nnkit": _whole(_nnkit), "faiss": _whole(_faiss), "scikit-learn": _whole(_sklearn)}

WORKLOADS = [
    Workload(
        "pairwise_l2",
        "4,000 x 4,000 Euclidean matrix of word embeddings",
        1,
        _inputs("euclidean"),
        {**_ALL_METRICS, "numkong": _whole(_numkong)},
        _judge,
    ),
    Workload("pairwise_l1", "the same, Manhattan", 3, _inputs("manhattan"), _ALL_METRICS, _judge),
]
