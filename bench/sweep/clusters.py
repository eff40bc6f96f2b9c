"""DBSCAN, HDBSCAN and every linkage."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.sweep.calls import Call, Holding, Model, function, paired, written
from bench.sweep.tables import Table
from bench.workload import Run

TINY, SMALL, SMALL_WIDE = Table(100, 4, "blobs"), Table(1000, 3), Table(1000, 50)
FRAME, REPEATED = Table(3000, 12, "skewed", "frame"), Table(4000, 2, "repeated")
WIDE, WIDEST = Table(1500, 384, form="float32"), Table(200, 20_000, form="float32")
WORDS, FEW_WORDS = Table(3000, 20_000, "words"), Table(500, 2000, "words")
NEAR = {"eps": Holding(8), "n_jobs": -1}
DBSCANS = [
    *((table, NEAR) for table in (TINY, SMALL, SMALL_WIDE, FRAME, WIDE, WIDEST)),
    (Table(50_000, 2, "repeated"), NEAR),
    (Table(10_000, 3), {**NEAR, "eps": Holding(300), "min_samples": 100}),
    (Table(5000, 2, "globe"), {**NEAR, "metric": "haversine"}),
    (Table(3000, 30), {**NEAR, "metric": "manhattan"}),
    (WORDS, {**NEAR, "metric": "cosine"}),
]
HDBSCANS = [
    *((table, {}) for table in (TINY, SMALL_WIDE, FRAME, REPEATED, Table(600, 384))),
    (SMALL, {"min_cluster_size": 50, "cluster_selection_method": "leaf"}),
    (SMALL, {"store_centers": "both"}),
    (Table(1000, 20_000, "words"), {"metric": "cosine"}),
]
AGGLOMERATIONS = [
    *((table, {}) for table in (TINY, FRAME, WIDE)),
    *((SMALL, {"linkage": method}) for method in ("ward", "complete", "average", "single")),
    (WIDE, {"linkage": "average", "metric": "cosine"}),
    (REPEATED, {"linkage": "single", "n_clusters": None, "distance_threshold": 0.3}),
]
LINKAGES = [
    *((SMALL, method) for method in ("weighted", "centroid")),
    *((SMALL_WIDE, method) for method in ("single", "median")),
    *((TINY, method) for method in ("single", "average", "ward")),
    (Table(40, 8000), "single"),
    (REPEATED, "complete"),
    (WIDEST, "ward"),
    *((FEW_WORDS, method) for method in ("ward", "centroid")),
]


def _distances(table: Table, seed: int, form: str) -> Any:
    from scipy.spatial.distance import pdist, squareform
    from sklearn.neighbors import kneighbors_graph

    if form == "graph":
        graph = kneighbors_graph(table.rows(seed), 30, mode="distance")
        return graph.maximum(graph.T)
    condensed = pdist(table.rows(seed))
    return squareform(condensed) if form == "matrix" else condensed


def _precomputed(name: str, table: Table, form: str, **settings: Any) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        eps = {"eps": table.radius(seed, 8)} if name == "DBSCAN" else {}
        model = cls(metric="precomputed", **eps, **settings)
        return partial(model.fit, _distances(table, seed, form))

    return paired(f"{written(name, settings)}, fit: {form} of {table}", f"cluster.{name}", prepare)


def _connected(table: Table, method: str) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        model = cls(linkage=method, connectivity=_distances(table, seed, "graph"))
        return partial(model.fit, table.rows(seed))

    name = f"AgglomerativeClustering(linkage={method!r}, connectivity), fit: {table}"
    return paired(name, "cluster.AgglomerativeClustering", prepare)


def _against(peer: str, name: str, prepare: Callable[[Any, int], Run]) -> Call:
    """Pair nnkit with a module that has the same names. `prepare` takes either, and the seed."""

    def side(module: str, seed: int) -> Run:
        return prepare(import_module(module), seed)

    return Call(name, partial(side, "nnkit"), partial(side, peer))


def _linkage(table: Table, method: str, form: str = "rows", **settings: Any) -> Call:
    def prepare(library: Any, seed: int) -> Run:
        X = table.rows(seed) if form == "rows" else _distances(table, seed, form)
        if table.content == "words" and library.__name__ != "nnkit":  # SciPy needs dense rows
            X = X.toarray()
        return partial(library.linkage, X, method, **settings)

    name = f"{written('linkage', {'method': method, **settings})}: {form} of {table}"
    return _against("scipy.cluster.hierarchy", name, prepare)


def _cut(table: Table) -> Call:
    def prepare(library: Any, seed: int) -> Run:
        Z = library.linkage(table.rows(seed))
        if library.__name__ == "nnkit":
            return partial(library.cut_tree, Z, n_clusters=8)
        return partial(library.fcluster, Z, 8, "maxclust")  # far faster than SciPy's cut_tree

    return _against("scipy.cluster.hierarchy", f"cut_tree(n_clusters=8): {table}", prepare)


def _soft(name: str, table: Table, *sizes: int) -> Call:
    def prepare(library: Any, seed: int) -> Run:
        own_row = library.__name__ == "nnkit"  # the peer's min_samples leaves the row itself out
        serial = {} if own_row else {"core_dist_n_jobs": 1}  # the fit is not timed
        model = library.HDBSCAN(15, 14 + own_row, prediction_data=True, **serial)
        new = [table.others(seed, m) for m in sizes]
        return partial(getattr(library, name), model.fit(table.rows(seed)), *new)

    return _against("hdbscan", name + "".join(f" of {m:,}" for m in sizes) + f": {table}", prepare)


def _k_distances(table: Table) -> Call:
    def ours(seed: int) -> Run:
        return partial(import_module("nnkit").k_distances, table.rows(seed), 4)

    def theirs(seed: int) -> Run:
        model = import_module("sklearn.neighbors").NearestNeighbors(n_neighbors=4, n_jobs=-1)
        X = table.rows(seed)
        return lambda: np.sort(model.fit(X).kneighbors()[0][:, -1])

    return Call(f"k_distances(k=4): {table}", ours, theirs)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    cases = {"DBSCAN": DBSCANS, "HDBSCAN": HDBSCANS, "AgglomerativeClustering": AGGLOMERATIONS}
    for name, listed in cases.items():
        yield from (Model(f"cluster.{name}", *case).fit() for case in listed)
    yield function("cluster.dbscan", SMALL, eps=Holding(8))
    yield from (_k_distances(table) for table in (SMALL, WIDE))
    yield from (_precomputed("DBSCAN", Table(2000, 3), form) for form in ("matrix", "graph"))
    yield _precomputed("HDBSCAN", Table(2000, 3), "matrix", copy=True)
    yield _precomputed("HDBSCAN", Table(2000, 3, "uniform"), "graph", copy=True)
    for method in ("single", "average"):
        yield _precomputed("AgglomerativeClustering", Table(2000, 3), "matrix", linkage=method)
    for method in ("ward", "average", "single"):
        yield _connected(Table(2000, 3, "uniform"), method)
    yield from (_linkage(*case) for case in LINKAGES)
    for method in ("single", "complete", "ward", "centroid"):
        yield _linkage(Table(2000, 3), method, "condensed")
    yield _linkage(Table(500, 3), "average", optimal_ordering=True)
    yield from (_cut(table) for table in (TINY, REPEATED))
    for name in ("approximate_predict", "membership_vector"):
        yield from (_soft(name, Table(2000, 3, "blobs"), m) for m in (1, 1000))
    yield _soft("all_points_membership_vectors", Table(2000, 20, "blobs"))
