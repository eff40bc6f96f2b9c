"""Every public estimator, index and result, with what it answers.

Run this file under a release to pickle them all: `python stored.py tests/stored/<version>.zip`.
"""

import dataclasses
import io
import pickle
import sys
import warnings
import zipfile

import numpy as np
from scipy import sparse

import nnkit

CLASSES = np.arange(36) % 3
X = (np.arange(108).reshape(36, 3) ** 3 % 211) / 211 + 2 * np.eye(3)[CLASSES]
NEW = X[:6] + 0.125
_DISTANCES = np.linalg.norm(X[:, None] - X, axis=2)
_METHODS = (
    *("decision_function", "kneighbors", "predict", "predict_proba", "query", "score_samples"),
    *("signs", "transform"),
)


def _updated(index):
    index.insert(NEW + 1)
    index.delete([0, 5])
    return index


def objects():
    """Yield a name and an object. The name says what form its queries take."""
    for name in nnkit.__all__:
        kind = getattr(nnkit, name)
        if not hasattr(kind, "get_params"):
            continue
        known = kind().get_params()
        wanted = {"n_clusters": 3, "n_components": 2, "n_estimators": 5, "novelty": True}
        wanted |= {"perplexity": 5, "random_state": 0, "store_centers": "both"}
        options = {key: value for key, value in wanted.items() if key in known}
        yield name, kind(**options).fit(X, CLASSES)
        if name in ("DBSCAN", "HDBSCAN", "KNeighborsClassifier", "LocalOutlierFactor", "UMAP"):
            options.pop("store_centers", None)
            yield (
                f"{name} precomputed",
                kind(metric="precomputed", **options).fit(_DISTANCES, CLASSES),
            )
        if name in ("HDBSCAN", "KMeans", "KNeighborsRegressor", "NearestCentroid", "TSNE"):
            yield f"{name} cosine", kind(metric="cosine", **options).fit(X, CLASSES)
    yield "NearestNeighbors sparse", nnkit.NearestNeighbors().fit(sparse.csr_array(X))
    yield "NearestNeighbors ivf", nnkit.NearestNeighbors(algorithm="ivf").fit(X)
    yield "NearestNeighbors lsh", nnkit.NearestNeighbors(algorithm="lsh").fit(X)
    yield "distributed KMeans", nnkit.distributed.KMeans(3, random_state=0).fit(X)
    yield "distributed PCA", nnkit.distributed.PCA(2).fit(X)
    yield "BruteForce", _updated(nnkit.BruteForce(X, metric="minkowski", p=3))
    yield "BruteForce sparse", _updated(nnkit.BruteForce(sparse.csr_array(X), metric="cosine"))
    yield "BruteForce bits", nnkit.BruteForce(X > 0.5, metric="hamming")
    yield "IVFIndex", _updated(nnkit.IVFIndex(X, random_state=0))
    yield "KDTree", _updated(nnkit.KDTree(X, metric="cosine", leaf_size=4))
    yield "LSHIndex", _updated(nnkit.LSHIndex(X, random_state=0))
    yield "HyperplaneHasher", nnkit.HyperplaneHasher(12, random_state=0).fit(X)
    yield "KChoice", nnkit.choose_k(X, range(2, 5), random_state=0)
    yield "KnnGraph", nnkit.knn_graph(X, 3)
    yield "Neighbors", nnkit.knn(X, NEW, k=2)
    yield "RadiusNeighbors", nnkit.KDTree(X).query_radius(NEW, 0.5)


def answers(name, item):
    """Return an object's public arrays and numbers, and its answers for new rows."""
    queries = _DISTANCES[:6] + 0.125 if name.endswith("precomputed") else NEW
    if dataclasses.is_dataclass(item) or isinstance(item, tuple):
        keys = getattr(item, "_fields", None) or [field.name for field in dataclasses.fields(item)]
    else:
        keys = [key for key in vars(item) if key.endswith("_")] + ["ids", "next_id"]
    found = {key: getattr(item, key) for key in keys if hasattr(item, key)}
    found |= {key: getattr(item, key)(queries) for key in _METHODS if hasattr(item, key)}
    if hasattr(item, "partial_fit"):
        found["partial_fit"] = item.partial_fit(NEW, CLASSES[:6]).predict(X)
    arrays = {key: np.asarray(x.toarray() if sparse.issparse(x) else x) for key, x in found.items()}
    return {key: array for key, array in arrays.items() if array.dtype != object}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
        for name, item in objects():
            archive.writestr(f"{name}.pickle", pickle.dumps(item))
            np.savez(buffer := io.BytesIO(), **answers(name, item))
            archive.writestr(f"{name}.npz", buffer.getvalue())
