"""`knn`, `knn_graph` and the indexes, against scikit-learn's exact search or faiss's indexes."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.sweep.calls import Call, written
from bench.sweep.tables import Table
from bench.workload import Run

K, N_WITHIN, N_CHANGED, N_PLANES = 10, 30, 100, 256
SMALL = Table(1000, 50)
VECTORS = Table(20_000, 384, form="float32")
MANY = Table(100_000, 64, form="float32")
WORDS = Table(10_000, 20_000, "words")
# scikit-learn's own threads help only with large jobs that its OpenMP loops do not take.
THREADED = {"n_jobs": -1}
# The table, the number of queries or None for its graph, and the settings.
SEARCHES = [
    (Table(100, 2), 1, {}),
    (Table(100_000, 3, "blobs"), 10, {}),
    (Table(20_000, 8, "skewed", "frame"), 2000, THREADED),
    (Table(10_000, 16, "uniform"), 2000, {}),
    (Table(500, 20_000, form="float32"), 100, {}),
    (Table(20_000, 2, "repeated"), None, THREADED),
    (Table(4000, 128), None, {}),
    (VECTORS, 1, {"metric": "cosine"}),
    (Table(3000, 768, form="float32"), None, {"metric": "cosine"}),
    (Table(5000, 100), 200, {"metric": "correlation", **THREADED}),
    (Table(10_000, 128, form="float32"), 200, {"metric": "manhattan"}),
    (Table(20_000, 128), 1, {"metric": "manhattan"}),
    (Table(10_000, 30), 500, {"metric": "chebyshev"}),
    (Table(5000, 20), 100, {"metric": "minkowski", "p": 3}),
    (Table(5000, 50, "positive"), 200, {"metric": "canberra"}),
    (Table(2000, 50, "positive"), None, {"metric": "braycurtis"}),
    (Table(20_000, 2, "globe"), 2000, {"metric": "haversine", **THREADED}),
    (Table(5000, 30, "gappy"), 500, {"metric": "nan_euclidean"}),
    (Table(5000, 256, "bits", "bool"), 200, {"metric": "jaccard", **THREADED}),
    (WORDS, 5, {"metric": "cosine"}),
    (Table(3000, 20_000, "words"), None, {}),
]
# The index, its table and metric, and what is done with it: each for so many rows.
INDEXES = [
    ("build_index", SMALL, "euclidean", {"build and query": 5, "query": 1}),
    ("build_index", Table(20_000, 6, "blobs"), "manhattan", {"build and query": 1000}),
    ("BruteForce", VECTORS, "cosine", {"query": 1, "query_radius": 300}),
    ("BruteForce", Table(20_000, 64), "manhattan", {"query": 1, "query_radius": 200}),
    ("BruteForce", WORDS, "euclidean", {"query": 1, "query_radius": 500}),
    ("IVFIndex", MANY, "euclidean", {"query": 1000}),
    ("IVFIndex", VECTORS, "cosine", {"query": 1, "build and query": 1000}),
    ("LSHIndex", MANY, "euclidean", {"query": 1}),
    ("LSHIndex", VECTORS, "cosine", {"query": 1000}),
]
# For faiss's flat indexes: the table, the metric, the action and the number of queries.
FLAT = [
    (MANY, "inner_product", "query", 500),
    (VECTORS, "euclidean", "query a tenth", 100),
    (VECTORS, "euclidean", "insert, query and delete", 1),
    (VECTORS, "euclidean", "save, load and query", 1),
    (Table(1000, 256, "bits", "bool"), "hamming", "query", 1),
    (Table(100_000, 128, "bits", "bool"), "hamming", "query", 1000),
]


def _learner(X: Any, **settings: Any) -> Any:
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=K, **settings).fit(X)


def _search(table: Table, m: int | None, settings: dict) -> Call:
    def ours(seed: int) -> Run:
        from nnkit import knn, knn_graph

        if m is None:
            return partial(knn_graph, table.rows(seed), K, **settings)
        return partial(knn, table.rows(seed), table.others(seed, m), k=K, **settings)

    def theirs(seed: int) -> Run:
        X, Q = table.rows(seed), m and table.others(seed, m)
        return lambda: _learner(X, **settings).kneighbors(Q)

    name = written("knn", settings) + f" of {m:,}" if m else written("knn_graph", settings)
    return Call(f"{name}: {table}", ours, theirs)


def _index(kind: str, table: Table, metric: str, action: str, m: int) -> Call:
    def prepare(build: Callable, nearest: str, within: str, seed: int) -> Run:
        X, Q = table.rows(seed), table.others(seed, m)
        if action == "build and query":
            return lambda: getattr(build(X, metric=metric), nearest)(Q, K)
        method, size = nearest, K
        if action == "query_radius":
            method, size = within, table.radius(seed, N_WITHIN, metric)
        return partial(getattr(build(X, metric=metric), method), Q, size)

    def ours(seed: int) -> Run:
        import nnkit

        return prepare(getattr(nnkit, kind), "query", "query_radius", seed)

    theirs = partial(prepare, _learner, "kneighbors", "radius_neighbors")
    return Call(f"{written(kind, {'metric': metric})}, {action} of {m:,}: {table}", ours, theirs)


def _through_a_file(save: Callable, load: Callable) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        save(path := str(Path(folder, "index")))
        return load(path)


def _our_flat(table: Table, metric: str, action: str, m: int, seed: int) -> Run:
    import nnkit

    X, Q, new = table.rows(seed), table.others(seed, m), table.others(seed, N_CHANGED)
    if metric == "hamming":
        X, Q = nnkit.Bits(np.packbits(X, axis=1)), nnkit.Bits(np.packbits(Q, axis=1))
    index = nnkit.BruteForce(X, metric=metric)

    def change() -> None:
        ids = index.insert(new)
        index.query(Q, K)
        index.delete(ids)

    return {
        "query": partial(index.query, Q, K),
        "query a tenth": partial(index.query, Q, K, where=np.arange(table.n) % 10 == 0),
        "insert, query and delete": change,
        "save, load and query": lambda: _through_a_file(index.save, nnkit.load_index).query(Q, K),
    }[action]


def _faiss_flat(table: Table, metric: str, action: str, m: int, seed: int) -> Run:
    import faiss

    X, Q, new = table.rows(seed), table.others(seed, m), table.others(seed, N_CHANGED)
    if metric == "hamming":
        X, Q = np.packbits(X, axis=1), np.packbits(Q, axis=1)
    kinds = {"hamming": faiss.IndexBinaryFlat, "inner_product": faiss.IndexFlatIP}
    index = kinds.get(metric, faiss.IndexFlatL2)(table.d)
    index.add(X)
    tenth = faiss.IDSelectorBitmap(np.packbits(np.arange(table.n) % 10 == 0, bitorder="little"))
    save = partial(faiss.write_index, index)

    def change() -> None:
        index.add(new)
        index.search(Q, K)
        index.remove_ids(faiss.IDSelectorRange(table.n, index.ntotal))

    return {
        "query": partial(index.search, Q, K),
        "query a tenth": partial(index.search, Q, K, params=faiss.SearchParameters(sel=tenth)),
        "insert, query and delete": change,
        "save, load and query": lambda: _through_a_file(save, faiss.read_index).search(Q, K),
    }[action]


def _our_hashes(seed: int) -> Run:
    from nnkit import HyperplaneHasher

    X = VECTORS.rows(seed)
    return lambda: HyperplaneHasher(N_PLANES).fit(X).transform(X)


def _faiss_hashes(seed: int) -> Run:
    import faiss

    X = VECTORS.rows(seed)

    def run() -> np.ndarray:
        hasher = faiss.IndexLSH(VECTORS.d, N_PLANES, True, True)  # rotated, and cut at medians
        hasher.train(X)
        return hasher.sa_encode(X)

    return run


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    yield from (_search(*row) for row in SEARCHES)
    for kind, table, metric, actions in INDEXES:
        yield from (_index(kind, table, metric, *action) for action in actions.items())
    for row in FLAT:
        table, metric, action, m = row
        name = f"{written('BruteForce', {'metric': metric})}, {action} of {m:,}: {table}"
        yield Call(name, partial(_our_flat, *row), partial(_faiss_flat, *row))
    yield Call(f"HyperplaneHasher, fit and transform: {VECTORS}", _our_hashes, _faiss_hashes)
