"""The jobs, each with its usual number of rows."""

import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator
from scipy.spatial.distance import pdist
from sklearn.base import clone

import nnkit
from bench import datasets
from bench.limits import checks
from bench.limits.checks import labelled, nearest, paired, scipy
from bench.limits.inputs import (
    Inputs,
    alone,
    blends,
    codes,
    cube,
    gappy,
    mixed,
    normal,
    places,
    queried,
    untidy,
)
from bench.text import documents
from nnkit import plot

K = 10
# Each of a row's neighbours takes an index and a float64, both as found and in the graph.
EDGE_BYTES = 32
_BOX = {"metric_params": {"boxsize": 1}}


class Job(NamedTuple):
    """What `run` returns is its output. `graph_bytes` for each row are added to its budget."""

    n: int
    inputs: Inputs
    run: Callable[..., Any]
    check: Callable[..., float] | None = None
    graph_bytes: int = 0


def _knn(**options: Any) -> Callable[..., Any]:
    return partial(nnkit.knn, k=K, **options)


def _index(kind: type, **options: Any) -> Callable[..., Any]:
    return lambda X, Q: kind(X, **options).query(Q, K)


def _bits(metric: str) -> Callable[..., Any]:
    return lambda X, Q: nnkit.BruteForce(nnkit.Bits(X), metric=metric).query(nnkit.Bits(Q), K)


def _fit(model: Any, *outputs: str) -> Callable[..., tuple]:
    def run(*inputs: Any) -> tuple:
        fitted = clone(model).fit(*inputs)
        return tuple(getattr(fitted, name) for name in outputs)

    return run


def _centres(model: Any) -> Callable[..., tuple]:
    return _fit(model, "cluster_centers_", "labels_")


def _axes(model: Any) -> Callable[..., tuple]:
    return _fit(model, "components_", "explained_variance_")


def _upserts(X: np.ndarray, Q: np.ndarray) -> tuple:
    """Index rows under scattered ids, and replace a fifth of them, 5,000 at a time."""
    factor, rows = 1_000_003, np.random.default_rng(0).permutation(len(X))
    ids = np.argsort(rows) * factor
    index = nnkit.KDTree(X, ids=ids)
    for batch in np.array_split(rows[: len(X) // 5], len(X) // 25_000 + 1):
        index.upsert(X[batch], ids[batch])
    distances, found = index.query(Q, K)
    return distances, rows[found // factor]


def _mapped(X: np.ndarray, Q: np.ndarray) -> tuple:
    with tempfile.TemporaryDirectory() as folder:
        nnkit.BruteForce(X).save(path := Path(folder, "index"))
        return nnkit.load_index(path, mmap=True, verify=False).query(Q, K)


def _radius(n: int) -> float:
    """Return the radius that holds 20 of n points in the unit cube."""
    return (15 / (np.pi * n)) ** (1 / 3)


def _ported_pairs(X: np.ndarray) -> np.ndarray:
    return nnkit.spatial.cKDTree(X).query_pairs(_radius(len(X)), output_type="ndarray")


def _ported_counts(X: np.ndarray) -> np.ndarray:
    tree = nnkit.spatial.cKDTree(X, boxsize=1)
    return tree.count_neighbors(tree, np.linspace(0.15, 3, 20) * _radius(len(X)))


def _with_graph(rng: Generator, n: int) -> tuple:
    X = _PLACES(rng, n)
    return X, nnkit.kneighbors_graph(X, K)


def _connected(linkage: str) -> Callable[..., Any]:
    return lambda X, graph: nnkit.AgglomerativeClustering(
        10, linkage=linkage, connectivity=graph
    ).fit_predict(X)


def _condensed(rng: Generator, n_pairs: int) -> tuple:
    return (pdist(_PLACES(rng, max(int((2 * n_pairs) ** 0.5), 1000)))[None],)


def _with_classes(rng: Generator, n: int) -> tuple:
    X = _COMPONENTS(rng, n)
    return X, (X[:, :3] > 0) @ [1, 2, 4]


def _drawn(draw: Callable[..., Any]) -> Callable[..., None]:
    def run(X: np.ndarray, model: Any) -> None:
        draw(X, model, Figure().subplots()).figure.savefig(io.BytesIO(), format="png")

    return run


def _with_model(model: Any) -> Inputs:
    return lambda rng, n: (X := _PLACES(rng, n), model.fit(X))


_PLACES = untidy(places)
_CUBE = untidy(cube, None)
_COMPONENTS = untidy(blends(datasets.fashion50))
_SIFT = blends(lambda: datasets.sift()[:100_000].astype(np.float32))
_PIXELS = untidy(blends(datasets.fashion_train, np.uint8), 255)
_INK = untidy(blends(lambda: datasets.fashion_train()[:, 8::16] + 1, np.float64))
_GAPPY = untidy(gappy)
_WORDS = untidy(partial(documents, length=8))
_DOCUMENTS = untidy(partial(documents, length=40))
_EUCLIDEAN, _RECALL = nearest(scipy("euclidean")), nearest(scipy("euclidean"), 40)
_HIERARCHY = ("labels_", "probabilities_", "outlier_scores_", "linkage_matrix_")
_MAP = ("embedding_", "graph_")
_SEED = {"random_state": 0}

# fmt: off
JOBS = {
    "Every row's 10 nearest": Job(300_000, alone(untidy(normal(3))), _knn(), _EUCLIDEAN),
    "Every row's 10 nearest, wide": Job(20_000, alone(untidy(normal(64))), _knn(), _EUCLIDEAN),
    "`knn`": Job(100_000, queried(untidy(_SIFT), 1000), _knn(), _EUCLIDEAN),
    "`knn`, correlation": Job(100_000, queried(untidy(_SIFT, None), 1000),
                              _knn(metric="correlation"), nearest(scipy("correlation"))),
    "`knn`, `seuclidean`": Job(100_000, queried(untidy(_SIFT, None), 1000),
                               _knn(metric="seuclidean")),
    "`knn`, Mahalanobis": Job(100_000, queried(untidy(_SIFT, None), 1000),
                              _knn(metric="mahalanobis")),
    "`knn`, inner product": Job(100_000, queried(untidy(_SIFT, -1e20), 1000),
                                _knn(metric="inner_product"), nearest(checks.products)),
    "`knn`, Canberra": Job(20_000, queried(_INK, 500), _knn(metric="canberra"),
                           nearest(scipy("canberra"))),
    "`knn`, Jensen-Shannon": Job(20_000, queried(_INK, 500), _knn(metric="jensenshannon"),
                                 nearest(scipy("jensenshannon"))),
    "`knn`, `nan_euclidean`": Job(30_000, queried(_GAPPY, 2000), _knn(metric="nan_euclidean"),
                                  nearest(checks.with_gaps)),
    "`knn`, Gower": Job(30_000, queried(mixed, 1000), _knn(metric="gower")),
    "`knn`, sparse": Job(100_000, queried(_WORDS, 2000), _knn(metric="cosine"),
                         nearest(checks.sparse_cosine)),
    "`BruteForce`, cosine": Job(100_000, queried(untidy(_SIFT), 1000),
                                _index(nnkit.BruteForce, metric="cosine"),
                                nearest(scipy("cosine"))),
    "`BruteForce`, 8-bit rows": Job(60_000, queried(_PIXELS, 1000), _index(nnkit.BruteForce),
                                    _EUCLIDEAN),
    "`BruteForce`, Hamming": Job(250_000, queried(untidy(codes, 0), 5000), _bits("hamming"),
                                 nearest(checks.hamming)),
    "`BruteForce`, Tanimoto": Job(250_000, queried(untidy(codes, 0), 1000), _bits("jaccard"),
                                  nearest(checks.tanimoto)),
    "`BruteForce`, saved and mapped": Job(100_000, queried(untidy(_SIFT), 1000), _mapped,
                                          _EUCLIDEAN),
    "`KDTree`, own ids and upserts": Job(500_000, queried(untidy(cube), 5000), _upserts,
                                         _EUCLIDEAN),
    "`IVFIndex`, 8-bit rows": Job(60_000, queried(_PIXELS, 10_000),
                                  _index(nnkit.IVFIndex, **_SEED), nearest(scipy("euclidean"), 16)),
    "`IVFIndex`": Job(100_000, queried(untidy(_SIFT), 10_000), _index(nnkit.IVFIndex, **_SEED),
                      _RECALL),
    "`LSHIndex`": Job(60_000, queried(untidy(normal(32)), 1000), _index(nnkit.LSHIndex, **_SEED),
                      _RECALL),
    "Approximate `knn_graph`": Job(
        300_000, alone(_COMPONENTS),
        lambda X: ((g := nnkit.knn_graph(X, 15, method="approximate", **_SEED)).distances,
                   g.indices), _RECALL),
    "Periodic pairs": Job(300_000, alone(_CUBE),
                          lambda X: nnkit.KDTree(X, **_BOX).query_pairs(_radius(len(X))),
                          paired(checks.periodic, _radius)),
    "Periodic 10 nearest": Job(300_000, alone(_CUBE), _knn(**_BOX), nearest(checks.periodic)),
    "`cKDTree.query_pairs`": Job(200_000, alone(_CUBE), _ported_pairs,
                                 paired(scipy("euclidean"), _radius)),
    "`cKDTree.count_neighbors`": Job(50_000, alone(_CUBE), _ported_counts),
    "`KNeighborsClassifier`": Job(
        200_000, alone(untidy(normal(3))),
        lambda X: nnkit.KNeighborsClassifier().fit(X, X[:, 0] > 0).predict(X)),
    "`KNNImputer`": Job(15_000, alone(_GAPPY), nnkit.KNNImputer().fit_transform, checks.filled),
    "`LocalOutlierFactor`": Job(100_000, alone(untidy(normal(3))),
                                nnkit.LocalOutlierFactor().fit_predict, None, 20 * EDGE_BYTES),
    "`IsolationForest`, gaps": Job(200_000, alone(_GAPPY), nnkit.IsolationForest().fit_predict),
    "`IsolationForest`, sparse": Job(100_000, alone(_WORDS), nnkit.IsolationForest().fit_predict),
    "`IsolationForest.explain`": Job(200_000, alone(_GAPPY),
                                     lambda X: nnkit.IsolationForest().fit(X).explain(X)),
    "`KMeans(50)`": Job(100_000, alone(_COMPONENTS),
                        _centres(nnkit.KMeans(50, max_iter=20, tol=0, **_SEED)),
                        labelled(scipy("euclidean"))),
    "`KMeans(50)`, places": Job(
        235_000, alone(untidy(places, 0)),
        _centres(nnkit.KMeans(50, metric="geo_km", max_iter=20, tol=0, **_SEED)),
        labelled(checks.chords)),
    "`MiniBatchKMeans(50)`, sparse": Job(50_000, alone(_DOCUMENTS),
                                         _centres(nnkit.MiniBatchKMeans(50, **_SEED))),
    "`KMedoids(30)`": Job(12_000, alone(_COMPONENTS), _centres(nnkit.KMedoids(30, **_SEED)),
                          labelled(scipy("euclidean"))),
    "`silhouette_score`": Job(10_000, _with_classes, nnkit.silhouette_score),
    "`DBSCAN`": Job(235_000, alone(_PLACES), nnkit.DBSCAN(0.1).fit_predict),
    "`DBSCAN`, sparse": Job(20_000, alone(_WORDS), nnkit.DBSCAN(0.5, metric="cosine").fit_predict),
    "`HDBSCAN`": Job(235_000, alone(_PLACES), _fit(nnkit.HDBSCAN(15), *_HIERARCHY)),
    "`HDBSCAN`, sparse": Job(10_000, alone(_WORDS),
                             _fit(nnkit.HDBSCAN(metric="cosine"), *_HIERARCHY)),
    "`HDBSCAN.predict_proba`": Job(20_000, queried(_PLACES, 5000),
                                   lambda X, Q: nnkit.HDBSCAN(25).fit(X).predict_proba(Q)),
    "Ward linkage": Job(200_000, alone(_PLACES), partial(nnkit.linkage, method="ward")),
    "Ward linkage, sparse": Job(3000, alone(_WORDS), partial(nnkit.linkage, method="ward")),
    "Ward linkage, connectivity": Job(40_000, _with_graph, _connected("ward"), None,
                                      K * EDGE_BYTES),
    "Average linkage, connectivity": Job(40_000, _with_graph, _connected("average"), None,
                                         K * EDGE_BYTES),
    "Ward linkage, given distances": Job(10_000_000, _condensed,
                                         lambda D: nnkit.linkage(D[0], "ward")),
    "`SpectralClustering`": Job(30_000, alone(untidy(normal(3))),
                                _fit(nnkit.SpectralClustering(**_SEED), "affinity_matrix_"), None,
                                K * EDGE_BYTES),
    "`PCA(10)`": Job(60_000, alone(untidy(blends(datasets.fashion_train), None)),
                     _axes(nnkit.PCA(10))),
    "`PCA(100)`, sparse": Job(181_000, alone(_WORDS), _axes(nnkit.PCA(100)), checks.principal),
    "`TruncatedSVD(10)`, sparse": Job(181_000, alone(_WORDS), _axes(nnkit.TruncatedSVD(10)),
                                      checks.principal),
    "`FastICA`": Job(60_000, alone(untidy(blends(datasets.fashion50), None)),
                     _fit(nnkit.FastICA(max_iter=20, **_SEED))),
    "`NMF(10)`": Job(10_000, alone(untidy(blends(datasets.fashion_train), None)),
                     nnkit.NMF(10, max_iter=20, tol=0).fit_transform),
    "`UMAP`, supervised": Job(15_000, _with_classes, _fit(nnkit.UMAP(**_SEED), *_MAP), None,
                              15 * EDGE_BYTES),
    "`UMAP`, sparse": Job(10_000, alone(_WORDS),
                          _fit(nnkit.UMAP(metric="cosine", **_SEED), *_MAP), None, 15 * EDGE_BYTES),
    "`TSNE`": Job(10_000, alone(untidy(normal(5))), nnkit.TSNE(**_SEED).fit_transform, None,
                  90 * EDGE_BYTES),
    "`plot.clusters`": Job(50_000, _with_model(nnkit.HDBSCAN(25)),
                           _drawn(lambda X, model, ax: plot.clusters(model, X, ax=ax))),
    "`plot.condensed_tree`": Job(50_000, _with_model(nnkit.HDBSCAN(25)),
                                 _drawn(lambda X, model, ax: plot.condensed_tree(model, ax=ax))),
    "`plot.dendrogram`": Job(50_000, _with_model(nnkit.AgglomerativeClustering(10)),
                             _drawn(lambda X, model, ax: plot.dendrogram(model, ax=ax))),
}
# fmt: on
