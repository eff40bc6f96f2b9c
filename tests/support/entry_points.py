"""Every public way in, as a function from a table to the arrays that it answers with."""

import numpy as np
from models import outcome
from sklearn.base import clone

import nnkit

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
    return np.concatenate(
        [np.ravel(part) for part in answer] if type(answer) is tuple else [np.ravel(answer)]
    )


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


CALLS = {
    **{repr(model): _estimator(model) for model in ESTIMATORS},
    "BruteForce": _index(nnkit.BruteForce),
    "IVFIndex": _index(nnkit.IVFIndex, random_state=0),
    "KDTree": _index(nnkit.KDTree),
    "LSHIndex": _index(nnkit.LSHIndex, random_state=0),
    "build_index": _index(nnkit.build_index),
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


def three_blobs(n, d=4):
    """Return positive rows on a grid of 2 ** -20, so that shifts and powers of two are exact."""
    rng = np.random.default_rng(0)
    X = rng.random((n, d)) + 4 * (np.arange(n)[:, None] % 3 == np.arange(d) % 3)
    return np.round(X * 2**20) / 2**20
