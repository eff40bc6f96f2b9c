"""The use of fitted centres, k-means on batches, files and sparse rows, medoids, and `choose_k`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.sweep.calls import Call, Model, function, paired
from bench.sweep.tables import Table
from bench.workload import Run

SMALL, PLANE = Table(1000, 50), Table(200_000, 2, "repeated")
FRAME, WIDE = Table(20_000, 12, "skewed", "frame"), Table(10_000, 768, form="float32")
WIDEST = Table(300, 20_000, form="float32")
WORDS, FEW_WORDS = Table(10_000, 20_000, "words"), Table(1000, 2000, "words")


def _fitted(name: str, table: Table, k: int, **settings: Any) -> Model:
    return Model(f"cluster.{name}", table, {"n_clusters": k, "random_state": 0, **settings})


def _inertia(model: Any, seed: int) -> float:
    return model.inertia_


def _first_rows(X: Any, k: int) -> np.ndarray:
    return X[:k].toarray() if hasattr(X, "toarray") else np.array(X[:k])


def _lloyd(table: Table, k: int, mapped: bool = False) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        X = rows = table.rows(seed)
        if mapped:
            with tempfile.TemporaryFile() as file:
                X = np.memmap(file, rows.dtype, "w+", shape=rows.shape)
            X[:] = rows
        return partial(cls(k, init=_first_rows(X, k), max_iter=5, tol=0).fit, X)

    name = f"KMeans({k}), 5 iterations from one start: {table}" + " in a file" * mapped
    return paired(name, "cluster.KMeans", prepare, loss=_inertia)


def _next_batch(table: Table, k: int, m: int) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        X = table.rows(seed)
        model = cls(k, init=_first_rows(X, k), random_state=0).partial_fit(X)
        return partial(model.partial_fit, table.others(seed, m))

    name = f"MiniBatchKMeans({k}), partial_fit of {m:,} more: {table}"
    return paired(name, "cluster.MiniBatchKMeans", prepare)


def _argmin(name: str, table: Table, k: int, **settings: Any) -> Call:
    centres = Table(k, table.d, table.content, table.form)
    return function(f"metrics.pairwise_distances_{name}", centres, table.n, **settings)


def _medoids(table: Table, k: int, metric: str, given: bool = False) -> Call:
    """Time three seeds, since the time and the loss of one depend much on its luck."""

    def prepare(library: str, seed: int) -> Run:
        from sklearn.metrics import pairwise_distances

        X, cls = table.rows(seed), import_module(library).KMedoids
        X, name = (pairwise_distances(X, metric=metric), "precomputed") if given else (X, metric)
        return lambda: [cls(k, metric=name, random_state=i).fit(X).inertia_ for i in range(3)]

    name = f"KMedoids({k}, metric={metric!r}), fit{' to a matrix' * given}: {table}"
    sides = partial(prepare, "nnkit"), partial(prepare, "kmedoids")
    return Call(name, *sides, lambda inertias, seed: sum(inertias))


def _choice(table: Table, method: str) -> Call:
    """Pair `choose_k` with a plain loop that takes as many starts."""
    ks = range(2, 9)

    def ours(seed: int) -> Run:
        choose_k = import_module("nnkit").choose_k
        return partial(choose_k, table.rows(seed), ks, method=method, random_state=0)

    def theirs(seed: int) -> Run:
        from sklearn.cluster import KMeans
        from sklearn.metrics import silhouette_score

        def score(k: int) -> float:
            model = KMeans(k, n_init=6, random_state=0).fit(X)
            return model.inertia_ if method == "elbow" else silhouette_score(X, model.labels_)

        X = table.rows(seed)
        return lambda: [score(k) for k in ks]

    return Call(f"choose_k(range(2, 9), method={method!r}): {table}", ours, theirs)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    for table, k, m in [
        (SMALL, 8, 1000),
        (PLANE, 5, 200_000),
        (FRAME, 30, 20_000),
        (WIDE, 4, 5000),
    ]:
        model = _fitted("KMeans", table, k, max_iter=3)
        yield from model.use("predict", 1, m)
        yield from model.use("transform", m)
    yield from _fitted("KMeans", WIDE, 256, max_iter=1, init="random", n_init=1).use(
        "predict", 5000
    )
    yield from _fitted("KMeans", WIDEST, 10, max_iter=2).use("predict", 300)
    yield from _fitted("KMeans", SMALL, 8).use("transform", 1)
    yield from _fitted("KMeans", SMALL, 8).use("score", 1000, 50_000)
    yield _fitted("KMeans", SMALL, 8).load_and_use("predict")
    yield from _fitted("KMeans", WORDS, 20, max_iter=2).use("predict", 1, 10_000)
    yield from _fitted("KMeans", WORDS, 20, max_iter=2).use("transform", 10_000)

    yield _lloyd(Table(100_000, 128, form="float32"), 50, mapped=True)
    yield _lloyd(Table(600_000, 8, "blobs"), 20, mapped=True)
    for table, k in [(WORDS, 5), (WORDS, 100), (Table(30_000, 200, "words"), 20)]:
        yield _lloyd(table, k)
    yield _fitted("KMeans", FEW_WORDS, 8).fit(loss=_inertia)

    for table, k in [(SMALL, 8), (PLANE, 100), (Table(3000, 384, form="float32"), 30), (WORDS, 8)]:
        yield _fitted("MiniBatchKMeans", table, k).fit(loss=_inertia)
    for table, k, m in [(SMALL, 8, 32), (FRAME, 30, 1024), (WIDE, 10, 1024), (WIDE, 200, 256)]:
        yield _next_batch(table, k, m)
    yield _next_batch(WORDS, 20, 1024)

    for table, k in [(SMALL, 10), (Table(200_000, 3, "uniform", "float32"), 64), (WIDE, 300)]:
        yield _argmin("argmin", table, k)
    yield _argmin("argmin_min", Table(20_000, 50), 100)
    yield _argmin("argmin_min", Table(5000, 50), 100, metric="cosine")
    yield _argmin("argmin", Table(20_000, 12), 20, metric="manhattan")

    for table in [Table(150, 4, "blobs"), SMALL, FRAME, WIDE, FEW_WORDS]:
        yield Model("neighbors.NearestCentroid", table, {}).fit_and_use("predict", 1000)
    yield from Model("neighbors.NearestCentroid", SMALL, {}).use("predict", 1)
    yield from Model("neighbors.NearestCentroid", SMALL, {}).use("predict_proba", 1000)
    yield Model("neighbors.NearestCentroid", SMALL, {"metric": "manhattan"}).fit()
    yield Model("neighbors.NearestCentroid", WIDEST, {"shrink_threshold": 0.5}).fit()

    yield _medoids(Table(500, 10), 5, "euclidean")
    yield _medoids(Table(2000, 50, form="float32"), 20, "euclidean")
    yield _medoids(Table(1500, 12), 10, "manhattan")
    yield _medoids(Table(500, 10), 5, "euclidean", given=True)
    yield _medoids(Table(2500, 50), 20, "euclidean", given=True)

    yield _choice(Table(300, 4, "blobs"), "silhouette")
    yield _choice(SMALL, "silhouette")
    yield _choice(Table(5000, 12), "elbow")
