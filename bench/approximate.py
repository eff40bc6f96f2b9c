"""Approximate search. Each contender offers settings, and the fastest that is good enough races."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench import datasets, tuning, vectors
from bench.judges import recall
from bench.peers import PEERS
from bench.workload import Run, Workload

IVF_RECALL = 0.95


def _nnkit_ivf(name: str) -> Iterator[Run]:
    import nnkit

    X, Q = vectors.split(name)
    index = nnkit.IVFIndex(X, target_recall=IVF_RECALL, random_state=0)
    yield lambda: index.query(Q, vectors.K).indices


def _tuned_peer(library: str, name: str) -> Iterator[Run]:
    search = tuning.searcher(name, library, tuning.fastest(name, library, IVF_RECALL))
    yield partial(search, vectors.split(name)[1])


def _ivf(name: str, target: float) -> Workload:
    return Workload(
        f"ivf_{name}",
        f"{vectors.SETS[name]}; {vectors.N_QUERIES:,} queries, k {vectors.K}, recall {IVF_RECALL}",
        target,
        lambda rng: (name,),
        {"nnkit": _nnkit_ivf} | {library: partial(_tuned_peer, library) for library in PEERS},
        lambda name: partial(vectors.recall, name),
        IVF_RECALL,
    )


def _nnkit_graph(X: np.ndarray, Q: None, k: int) -> Iterator[Run]:
    import nnkit

    yield lambda: nnkit.knn_graph(X, k, method="approximate", random_state=0).indices


def _pynndescent(X: np.ndarray, Q: None, k: int) -> Iterator[Run]:
    from pynndescent import NNDescent

    def graph(X: np.ndarray, **settings: object) -> np.ndarray:
        return NNDescent(X, n_neighbors=k + 1, n_jobs=-1, **settings).neighbor_graph[0]

    graph(X[:2000].copy())  # compiles
    for settings in ({}, {"n_trees": 4, "delta": 0.02}, {"n_trees": 8, "n_iters": 2}):
        yield partial(graph, X, **settings)


def _noisy_copies(rng: np.random.Generator) -> tuple:
    X = np.tile(datasets.fashion50(), (5, 1))
    return X + 60 * rng.standard_normal(X.shape, np.float32), None, 15


_GRAPHS = {"nnkit": _nnkit_graph, "pynndescent": _pynndescent}

# fmt: off
WORKLOADS = [
    _ivf("glosses", 2),
    _ivf("sift", 2),
    _ivf("fashion", 1.5),
    Workload("graph_300k", "300,000 x 50 noisy images; graph of k 15, recall 0.95", 4,
             _noisy_copies, _GRAPHS, recall, 0.95),
    Workload("graph_glosses", "181,436 x 384 sentence embeddings; graph of k 15, recall 0.95", 4,
             lambda rng: (datasets.glosses(), None, 15), _GRAPHS, recall, 0.95),
]
# fmt: on
