"""Each library's exact index, at its fastest settings and on all cores.

A builder takes points and returns a function from (queries, k) to neighbours' row numbers.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from bench.workload import CORES

Query = Callable[[np.ndarray, int], np.ndarray]


def _nnkit(X: np.ndarray, index_type: str) -> Query:
    import nnkit

    index = getattr(nnkit, index_type)(X)
    return lambda Q, k: index.query(Q, k).indices


def _faiss(X: np.ndarray) -> Query:
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return lambda Q, k: index.search(Q, k)[1]


def _sklearn(X: np.ndarray, package: str) -> Query:
    model = import_module(f"{package}.neighbors").NearestNeighbors(algorithm="brute", n_jobs=-1)
    model.fit(X)
    return lambda Q, k: model.kneighbors(Q, k)[1]


def _threads(Q: np.ndarray) -> int:
    """Spare a lone query the cost of starting threads."""
    return CORES if len(Q) > 1 else 1


def _napf(X: np.ndarray, leaf_size: int) -> Query:
    import napf

    tree = napf.KDT(X, leaf_size=leaf_size, nthread=CORES)
    return lambda Q, k: tree.knn_search(Q, k, nthread=_threads(Q))[1]


def _pykdtree(X: np.ndarray, leaf_size: int) -> Query:
    from pykdtree.kdtree import KDTree

    tree = KDTree(X, leafsize=leaf_size)
    return lambda Q, k: tree.query(Q, k)[1]


def _scipy(X: np.ndarray, leaf_size: int) -> Query:
    from scipy.spatial import cKDTree

    tree = cKDTree(X, leafsize=leaf_size, balanced_tree=False, compact_nodes=False)
    return lambda Q, k: tree.query(Q, k, workers=_threads(Q))[1]


def _leaf_sizes(builder: Callable[[np.ndarray, int], Query]) -> list[Callable[[np.ndarray], Query]]:
    return [partial(builder, leaf_size=size) for size in (10, 16, 32, 64)]


# Each library's settings; the race keeps whichever is fastest.
SCANS = {
    "nnkit": [partial(_nnkit, index_type="BruteForce")],
    "faiss": [_faiss],
    "scikit-learn": [partial(_sklearn, package="sklearn")],
    "sklearnex": [partial(_sklearn, package="sklearnex")],
}
TREES = {
    "nnkit": [partial(_nnkit, index_type="KDTree")],
    "napf": _leaf_sizes(_napf),
    "pykdtree": _leaf_sizes(_pykdtree),
    "scipy": _leaf_sizes(_scipy),
}
