"""Exact, repeatable and fast nearest neighbours, and the methods built on them."""

from importlib import import_module

from nnkit import _core  # noqa: F401

# Names load on first use, so that a program pays only for what it calls.
# __init__.pyi lists the same names for editors and type checkers.
_MODULES = {
    "AgglomerativeClustering": "nnkit.cluster._agglomerative",
    "BruteForce": "nnkit.index._brute",
    "DBSCAN": "nnkit.cluster._dbscan",
    "FastICA": "nnkit.decomposition._ica",
    "HDBSCAN": "nnkit.cluster._hdbscan",
    "HyperplaneHasher": "nnkit.index._hasher",
    "Index": "nnkit.index._base",
    "IsolationForest": "nnkit.outliers._forest",
    "KChoice": "nnkit.cluster._choose_k",
    "KDTree": "nnkit.index._kdtree",
    "KMeans": "nnkit.cluster._kmeans",
    "KNeighborsClassifier": "nnkit.neighbors._classifiers",
    "KNeighborsClassifierCV": "nnkit.neighbors._classifier_cv",
    "KNeighborsRegressor": "nnkit.neighbors._regressors",
    "KNeighborsTransformer": "nnkit.neighbors._unsupervised",
    "KnnGraph": "nnkit.index._graph",
    "LSHIndex": "nnkit.index._lsh",
    "LocalOutlierFactor": "nnkit.outliers._lof",
    "MiniBatchKMeans": "nnkit.cluster._minibatch",
    "NMF": "nnkit.decomposition._nmf",
    "NearestCentroid": "nnkit.neighbors._centroid",
    "NearestNeighbors": "nnkit.neighbors._unsupervised",
    "Neighbors": "nnkit.index._results",
    "PCA": "nnkit.decomposition._pca",
    "RadiusNeighbors": "nnkit.index._results",
    "RadiusNeighborsClassifier": "nnkit.neighbors._classifiers",
    "RadiusNeighborsRegressor": "nnkit.neighbors._regressors",
    "SpectralClustering": "nnkit.cluster._spectral",
    "TSNE": "nnkit.manifold._tsne",
    "UMAP": "nnkit.manifold._umap",
    "build_index": "nnkit.index._auto",
    "choose_k": "nnkit.cluster._choose_k",
    "cut_tree": "nnkit.cluster._linkage",
    "k_distances": "nnkit.cluster._dbscan",
    "kmeans_plusplus": "nnkit.cluster._kmeans",
    "knn": "nnkit.index._auto",
    "knn_graph": "nnkit.index._graph",
    "linkage": "nnkit.cluster._linkage",
    "load_index": "nnkit.index._saving",
    "paired_distances": "nnkit.distances",
    "pairwise_distances": "nnkit.distances",
    "show_config": "nnkit._config",
    "silhouette_samples": "nnkit.cluster._silhouette",
    "silhouette_score": "nnkit.cluster._silhouette",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("nnkit")
    if name in ("distributed", "plot"):
        return import_module(f"nnkit.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
