"""Every public way in, as a function from a table to the numbers that it answers with.

`CALLS` hand the table on as it is, and have one answer in any unit and at any offset. `FORMS` have
those of other kinds of row and other metrics. `CROWDS` ignore it, for methods that need many rows.
"""

import pickle
import tempfile
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from models import outcome
from samples import curved_sheet, places
from scipy import sparse
from sklearn.base import clone

import nnkit
from nnkit._metrics.table import METRICS

# Methods that take time for every pair are given only so many rows.
_FEW = 400
ESTIMATORS = [
    nnkit.AgglomerativeClustering(3),
    nnkit.AgglomerativeClustering(3, linkage="average"),
    nnkit.DBSCAN(),
    nnkit.FastICA(random_state=0),
    nnkit.HDBSCAN(),
    nnkit.IsolationForest(n_estimators=20, random_state=0),
    nnkit.KMeans(3, random_state=0),
    nnkit.KMedoids(3, random_state=0),
    nnkit.KNNImputer(),
    nnkit.KNeighborsClassifier(),
    nnkit.KNeighborsClassifierCV(range(1, 6)),
    nnkit.KNeighborsRegressor(weights="distance"),
    nnkit.KNeighborsTransformer(),
    nnkit.LocalOutlierFactor(5, novelty=True),
    nnkit.MiniBatchKMeans(3, random_state=0),
    nnkit.NMF(2, random_state=0, max_iter=20),
    nnkit.NearestCentroid(),
    nnkit.NearestNeighbors(),
    nnkit.PCA(2),
    nnkit.TruncatedSVD(2),
    nnkit.RadiusNeighborsClassifier(0.5),
    nnkit.RadiusNeighborsRegressor(0.5),
    nnkit.RadiusNeighborsTransformer(radius=0.5),
    nnkit.SpectralClustering(3, random_state=0),
    nnkit.TSNE(perplexity=5, max_iter=250, random_state=0),
    nnkit.UMAP(5, n_epochs=20, random_state=0),
]


def labels(X):
    return np.arange(len(X)) % 3


def _numbers(answer):
    if isinstance(answer, tuple):
        return np.concatenate([_numbers(part) for part in answer])
    if sparse.issparse(answer):
        return _numbers((answer.tocsr().indices, answer.tocsr().data))
    if isinstance(answer, np.ndarray) and answer.dtype == object:  # a list for each query
        return np.concatenate([[], *answer])
    return np.ravel(answer)


def fit_and_ask(model, X):
    model.fit(X, labels(X))
    return _numbers(
        model.transform(X)
        if isinstance(model, nnkit.PCA | nnkit.TruncatedSVD)
        else outcome(model, X)
    )


def _estimator(template):
    def call(X, unit=1.0):
        model = clone(template)
        lengths = model.get_params().keys() & {"eps", "radius"}
        return fit_and_ask(
            model.set_params(**{name: unit * getattr(model, name) for name in lengths}), X
        )

    return call


def _index(kind, **options):
    def call(X, unit=1.0):
        index = kind(X, **options)
        index.delete(np.arange(len(X) // 2))
        index.insert(X[: len(X) // 3])
        parts = (
            index.query(X, 2).indices,
            index.query_radius(X, unit / 4).indices,
            index.query_pairs(unit / 4),
        )
        return _numbers((*parts, index.count_radius(X, unit / 4)))

    return call


def _reopened(index, Q):
    """Return the answers of a file, of a mapped file and of a pickle."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        index.save(path := Path(folder, "index"))
        found = [nnkit.load_index(path, mmap=mmap).query(Q).indices for mmap in (False, True)]
    return _numbers((*found, pickle.loads(pickle.dumps(index)).query(Q).indices))


def _store(X, kind=nnkit.BruteForce, **options):
    """Use an index as a store of rows under ids of one's own."""
    ids = 7 * np.arange(np.shape(X)[0])[::-1]
    index, Q = kind(X, ids=ids, **options), X[:40]
    index.upsert(Q, ids[:40] + 7)
    index.insert(Q, ids[:40] + 1)
    index.delete(ids[1::9])
    found = index.query(Q, 2, where=ids[2::9][:50] if len(ids) > 2 else None)
    nearest = [id_ for _, id_ in islice(index.iter_nearest(index.get(index.ids[:1])), 3)]
    sizes = (len(index), 8 in index, index.measure_recall(Q, 1))
    return _numbers((found.indices, found.found, nearest, sizes, _reopened(index, Q)))


def _scipy_tree(X, unit=1.0, kind=nnkit.spatial.KDTree, **options):
    tree, r = kind(X, **options), unit / 4
    return _numbers(
        (
            tree.query(X, 1, p=1)[1],
            tree.query_ball_point(X, r, return_sorted=True),
            [len(near) for near in tree.query_ball_tree(tree, r)],
            tree.query_pairs(r, output_type="ndarray"),
            tree.count_neighbors(tree, [r, 2 * r]),
            tree.sparse_distance_matrix(tree, r, output_type="coo_matrix").nnz,
            tree.tree.children,
        )
    )


def _sklearn_tree(X, unit=1.0, kind=nnkit.neighbors.KDTree, **options):
    tree, r = kind(X, **options), unit / 4
    return _numbers((tree.query(X)[1], tree.query_radius(X, r), tree.two_point_correlation(X, r)))


def _inside_hdbscan(X, unit=1.0):
    model = nnkit.HDBSCAN().fit(X)
    sizes = model.condensed_tree_.to_numpy()["child_size"], len(model.condensed_tree_.to_pandas())
    parts = (model.cluster_persistence_, *model.exemplar_indices_, len(model.exemplars_))
    return _numbers((*sizes, *parts, model.dbscan_clustering(unit)))


def _explained(X, unit=1.0):
    forest = nnkit.IsolationForest(n_estimators=3, warm_start=True, random_state=0).fit(X)
    return _numbers(forest.set_params(n_estimators=6).fit(X).explain(X))


def _connected(X, unit=1.0):
    path = sparse.eye_array(len(X) or 1, k=min(len(X), 1))
    return nnkit.AgglomerativeClustering(3, connectivity=path).fit_predict(X)


CALLS = {
    **{repr(model): _estimator(model) for model in ESTIMATORS},
    "BruteForce": _index(nnkit.BruteForce),
    "IVFIndex": _index(nnkit.IVFIndex, random_state=0),
    "KDTree": _index(nnkit.KDTree),
    "LSHIndex": _index(nnkit.LSHIndex, random_state=0),
    "build_index": _index(nnkit.build_index),
    "own ids": lambda X, unit=1: _store(X),
    "own ids in a tree": lambda X, unit=1: _store(X, nnkit.KDTree),
    "SciPy's tree": _scipy_tree,
    "scikit-learn's tree": _sklearn_tree,
    "inside HDBSCAN": _inside_hdbscan,
    "explained forest": _explained,
    "connectivity": _connected,
    "HyperplaneHasher": lambda X, unit=1: nnkit.HyperplaneHasher(8, random_state=0).fit(X).signs(X),
    "all_points_membership_vectors": lambda X, unit=1: nnkit.all_points_membership_vectors(
        nnkit.HDBSCAN().fit(X)
    ),
    "approximate_predict": lambda X, unit=1: _numbers(
        nnkit.approximate_predict(nnkit.HDBSCAN().fit(X), X)
    ),
    "membership_vector": lambda X, unit=1: nnkit.membership_vector(nnkit.HDBSCAN().fit(X), X),
    "choose_k": lambda X, unit=1: nnkit.choose_k(X, [2, 3, 4], random_state=0).model.labels_,
    "cut_tree": lambda X, unit=1: nnkit.cut_tree(nnkit.linkage(X, "single"), distance=unit),
    "k_distances": lambda X, unit=1: nnkit.k_distances(X, 3) / unit,
    "kmeans_plusplus": lambda X, unit=1: nnkit.kmeans_plusplus(X, 3, random_state=0)[1],
    "knn": lambda X, unit=1: nnkit.knn(X, k=3).distances / unit,
    "knn_graph": lambda X, unit=1: (
        nnkit.knn_graph(X, 3, method="approximate", random_state=0).indices
    ),
    "linkage": lambda X, unit=1: nnkit.linkage(X, "centroid") / [1, 1, unit, 1],
    "paired_distances": lambda X, unit=1: nnkit.paired_distances(X, X[:1]) / unit,
    "pairwise_distances": lambda X, unit=1: nnkit.pairwise_distances(X) / unit,
    "dbscan": lambda X, unit=1: nnkit.dbscan(X, unit / 2)[1],
    "euclidean_distances": lambda X, unit=1: nnkit.euclidean_distances(X) / unit,
    "fastica": lambda X, unit=1: nnkit.fastica(X, random_state=0)[1],
    "k_means": lambda X, unit=1: nnkit.k_means(X, 3, random_state=0)[1],
    "kneighbors_graph": lambda X, unit=1: nnkit.kneighbors_graph(X, 3, include_self=True).indices,
    "manhattan_distances": lambda X, unit=1: nnkit.manhattan_distances(X) / unit,
    "pairwise_distances_argmin": lambda X, unit=1: nnkit.pairwise_distances_argmin(X, X[:5]),
    "radius_neighbors_graph": lambda X, unit=1: nnkit.radius_neighbors_graph(X, unit / 2).indices,
    "silhouette_samples": lambda X, unit=1: nnkit.silhouette_samples(X, labels(X)),
    "silhouette_score": lambda X, unit=1: nnkit.silhouette_score(X, labels(X)),
}


def _flags(X):
    return 7 * X % 1 < 0.5


def _bits(X):
    return nnkit.Bits(np.packbits(_flags(X), axis=1), X.shape[1])


def _sparse(X):
    return sparse.csr_array(X * _flags(X))


def _gaps(X):
    """Leave the first column whole, so that every pair shares one."""
    return np.where((7 * X % 1 < 0.2) & (np.arange(X.shape[1]) > 0), np.nan, X)


def _places(X):
    return places(np.column_stack([X[:, 0], X[:, -1]]), "geo_km")


def _distances(X):
    return nnkit.pairwise_distances(X[:_FEW])


def _asked(form, *templates, **options):
    """Return a call that fits each model on a form of the table's first rows."""

    def call(X):
        rows, answers = form(X[:_FEW]), []
        for template in templates:
            model = clone(template).set_params(**options).fit(rows, labels(X[:_FEW]))
            answers.append(outcome(model, rows))
        return _numbers(tuple(answers))

    return call


def _every_method(template, X):
    """Call whichever methods a model has, on the table's first rows."""
    model, X = clone(template), X[:100]
    y, answers = labels(X), []
    for name in ("fit_transform", "fit_predict", "fit", "partial_fit"):
        if hasattr(model, name):
            answers.append(getattr(model, name)(X, y))
    if hasattr(model, "score") and len(X) > 1:  # R² needs two rows
        answers.append(model.score(X, y))
    answers += [getattr(model, name)(X) for name in _QUESTIONS if hasattr(model, name)]
    answers += [getattr(model, name)() for name in _REPORTS if hasattr(model, name)]
    if hasattr(model, "inverse_transform"):
        answers.append(model.inverse_transform(model.transform(X)))
    if hasattr(model, "hyperplane"):
        answers.append(model.hyperplane(0, 1))
    if hasattr(model, "get_feature_names_out"):
        answers.append(len(model.get_feature_names_out()))
    answers.append(outcome(pickle.loads(pickle.dumps(model)), X))
    # A log-probability may be -inf.
    return np.nan_to_num(_numbers(tuple(x for x in answers if x is not model)), nan=np.nan)


def _results(X):
    graph, hasher = (
        nnkit.knn_graph(X, 1),
        nnkit.HyperplaneHasher.from_planes(np.eye(X.shape[1] + 1)),
    )
    rows = nnkit.knn(X, k=1).take(X)
    return _numbers((graph.to_sparse(), rows, hasher.transform(X), _bits(X).copy().unpack()))


def _in_every_metric(X):
    answers = []
    for metric in METRICS:
        rows = _flags(X) if METRICS[metric].counts_bits else X
        if metric in ("haversine", "geo_km"):
            rows = np.radians(_places(X))
        ones = np.ones(rows.shape[1])
        params = {"seuclidean": {"V": ones}, "mahalanobis": {"VI": np.diag(ones)}}.get(metric)
        power = 0.5 if metric == "minkowski" else 2
        rows, options = rows[:150], {"metric": metric, "p": power, "metric_params": params}
        answers += [nnkit.knn(rows, k=1, **options), nnkit.pairwise_distances(rows, **options)]
    return _numbers(tuple(answers))


def _condensed(X):
    D = _distances(X)
    return nnkit.linkage(D[np.triu_indices(len(D), 1)], "ward", optimal_ordering=True)


def _with_components(X):
    H = nnkit.non_negative_factorization(X[:100], n_components=2, max_iter=5, random_state=0)[1]
    return nnkit.non_negative_factorization(X, H=H, n_components=2, update_H=False)[0]


_QUESTIONS = (
    *("decision_function", "kneighbors_graph", "predict", "predict_log_proba", "predict_proba"),
    *("radius_neighbors", "radius_neighbors_graph", "transform"),
)
_REPORTS = ("get_covariance", "get_precision")
_BOX = {"metric_params": {"boxsize": 3}}
_DENSITIES = (nnkit.DBSCAN(0.3), nnkit.HDBSCAN())
_CENTRES = (
    nnkit.KMeans(3, random_state=0),
    nnkit.MiniBatchKMeans(3, max_iter=2, random_state=0),
    nnkit.NearestCentroid(),
)
_MEDOIDS = nnkit.KMedoids(3, random_state=0)
FORMS = {
    **{f"methods of {type(x).__name__}": partial(_every_method, x) for x in ESTIMATORS},
    "outliers among the rows": lambda X: nnkit.LocalOutlierFactor(5).fit_predict(X[:_FEW]),
    "results": _results,
    "every metric": _in_every_metric,
    "own metric": lambda X: nnkit.knn(X[:12], k=1, metric=lambda u, v: abs(u - v).max()).indices,
    "named distances": lambda X: _numbers(
        (
            nnkit.cosine_distances(X, X[:5]),
            nnkit.haversine_distances(np.radians(_places(X[:50]))),
            nnkit.pairwise_distances_argmin_min(X, X[:5], metric="canberra"),
        )
    ),
    "narrow rows": lambda X: _store((X % 8 * 30).astype(np.uint8), metric="cosine"),
    "inner products": lambda X: _store(X, metric="inner_product"),
    "bits": lambda X: _store(_bits(X), metric="jaccard"),
    "clusters of bits": _asked(_flags, *_DENSITIES, _MEDOIDS, metric="hamming"),
    "sparse rows": lambda X: _store(_sparse(X), metric="manhattan"),
    "sparse densities": _asked(_sparse, *_DENSITIES),
    "sparse centres": _asked(_sparse, *_CENTRES, nnkit.KMeans(3, metric="l1", random_state=0)),
    "sparse linkage": lambda X: nnkit.linkage(_sparse(X[:_FEW]), "ward"),
    "sparse silhouette": lambda X: nnkit.silhouette_score(_sparse(X), labels(X)),
    "sparse decompositions": _asked(
        _sparse, nnkit.TruncatedSVD(2), nnkit.NMF(2, max_iter=5), random_state=0
    ),
    "sparse PCA": lambda X: nnkit.PCA(2).fit_transform(_sparse(X)),
    "sparse forest": lambda X: _explained(_sparse(X)),
    "gaps in a forest": lambda X: _explained(_gaps(X)),
    "gaps filled": lambda X: nnkit.KNNImputer(add_indicator=True).fit_transform(_gaps(X[:_FEW])),
    "gaps in clusters": _asked(_gaps, *_DENSITIES, metric="nan_euclidean"),
    "mixed table": lambda X: _store(_gaps(X), metric="gower", metric_params={"categorical": [0]}),
    "box": lambda X: _store(X[:, :3], nnkit.KDTree, **_BOX),
    "clusters in a box": _asked(lambda X: X[:, :3], *_DENSITIES, **_BOX),
    "SciPy's tree in a box": lambda X: _scipy_tree(
        X[:_FEW] % 3, 1, nnkit.spatial.cKDTree, boxsize=3
    ),
    "BallTree": partial(
        _sklearn_tree, unit=0.1, kind=nnkit.neighbors.BallTree, metric="braycurtis"
    ),
    "centres of places": _asked(_places, *_CENTRES, metric="geo_km"),
    "medoids of a matrix": _asked(_distances, _MEDOIDS, metric="precomputed"),
    "condensed distances": _condensed,
    "affinities": lambda X: nnkit.spectral_clustering(
        1 / (1 + _distances(X[:100])), n_clusters=3, random_state=0
    ),
    "PCA by likelihood": lambda X: nnkit.PCA("mle").fit_transform(X),
    "given components": _with_components,
}


@cache
def crowd(n, d):
    return curved_sheet(n, d, rank=3)


def approximate(kind, X, **options):
    index = kind(X, target_recall=0.8, random_state=0, **options)
    assert index.recall < 1  # or else it only scans
    return index


CROWDS = {
    "cells": lambda _: _store(crowd(7000, 16), partial(approximate, nnkit.IVFIndex)),
    "hashes": lambda _: _store(crowd(6000, 200), partial(approximate, nnkit.LSHIndex)),
    "joined cells": lambda _: (
        nnkit.knn_graph(crowd(12_000, 8), 3, method="approximate", random_state=0).indices
    ),
}
EVERY_CALL = CALLS | FORMS | CROWDS


def three_blobs(n, d=4):
    """Return positive rows on a grid of 2 ** -20, so that shifts and powers of two are exact."""
    rng = np.random.default_rng(0)
    X = rng.random((n, d)) + 4 * (np.arange(n)[:, None] % 3 == np.arange(d) % 3)
    return np.round(X * 2**20) / 2**20
