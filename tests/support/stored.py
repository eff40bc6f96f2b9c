"""Every public estimator, index and result, with what it answers.

Run this file under a release to pickle them all, and to save each index as a file too:
`python stored.py tests/stored/<version>.zip`. Old archives need their names to keep their meanings.
"""

import dataclasses
import io
import pickle
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
from scipy import sparse

import nnkit

CLASSES = np.arange(36) % 3
X = (np.arange(108).reshape(36, 3) ** 3 % 211) / 211 + 2 * np.eye(3)[CLASSES]
NEW = X[:6] + 0.125
_DISTANCES = np.linalg.norm(X[:, None] - X, axis=2)
_IDS = 2**40 - 7 * np.arange(36)
_METHODS = (
    *("decision_function", "kneighbors", "predict", "predict_proba", "query", "score_samples"),
    *("signs", "transform"),
)
_ATTRIBUTES = ("ids", "next_id", "recall", "packed", "n_bits", "data", "boxsize")
# They have cells and hashes for fewer rows than a new index would.
_APPROXIMATE = Path(__file__).parents[1] / "index" / "saved"


def _flags(rows):
    return (rows[:, :, None] * np.arange(1, 24) % 1 < 0.4).reshape(len(rows), -1)


def _gaps(rows):
    return np.where(np.arange(rows.size).reshape(rows.shape) % 7 == 1, np.nan, rows)


# How rows are given to an object whose name ends in one of these words.
_FORMS = {
    "bits": lambda rows: nnkit.Bits(np.packbits(_flags(rows), axis=1), 69),
    "flags": _flags,
    "gaps": _gaps,
    "mixed": lambda rows: [
        [x, y, "abcd"[int(z)]] for x, y, z in np.c_[_gaps(rows)[:, :2], rows[:, 2]]
    ],
    "places": lambda rows: rows[:, :2] * [25, 100],
}


def _in_form(name, rows):
    return _FORMS.get(name.split()[-1], np.asarray)(rows)


def _updated(index):
    index.insert(NEW + 1)
    index.delete([0, 5])
    return index


def _estimators():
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
    yield "HDBSCAN sparse", nnkit.HDBSCAN(metric="cosine").fit(sparse.csr_array(X))
    yield "KMedoids precomputed", nnkit.KMedoids(3, metric="precomputed").fit(_DISTANCES)
    box = {"metric_params": {"boxsize": [3.5, 0, 4]}}
    for name, model in {
        "DBSCAN box": nnkit.DBSCAN(0.7, **box),
        "HDBSCAN bits": nnkit.HDBSCAN(metric="jaccard"),
        "IsolationForest gaps": nnkit.IsolationForest(n_estimators=5, random_state=0),
        "KMeans places": nnkit.KMeans(3, metric="geo_km", random_state=0),
        "KMedoids mixed": nnkit.KMedoids(3, metric="gower", random_state=0),
        "KNNImputer gaps": nnkit.KNNImputer(add_indicator=True),
        "KNeighborsClassifier mahalanobis": nnkit.KNeighborsClassifier(metric="mahalanobis"),
    }.items():
        yield name, model.fit(_in_form(name, X), CLASSES)


def _indexes():
    yield "BruteForce", _updated(nnkit.BruteForce(X, metric="minkowski", p=3))
    yield "BruteForce sparse", _updated(nnkit.BruteForce(sparse.csr_array(X), metric="cosine"))
    yield "BruteForce float16", nnkit.BruteForce(np.float16(X), metric="inner_product")
    yield "BruteForce uint8", nnkit.BruteForce(np.uint8(80 * X), metric="cosine")
    yield "BruteForce int8", nnkit.BruteForce(np.int8(40 * X - 20))
    for name, metric, params in [
        ("BruteForce bits", "jaccard", None),
        ("BruteForce flags", "hamming", None),
        ("BruteForce gaps", "nan_euclidean", None),
        ("BruteForce mixed", "gower", {"w": [1, 2, 3]}),
        ("BruteForce shares", "jensenshannon", None),
        ("BruteForce weights", "correlation", {"w": [1, 2, 3]}),
        ("KDTree box", "manhattan", {"boxsize": [3.5, 0, 4], "w": [1, 2, 3]}),
        ("KDTree mahalanobis", "mahalanobis", None),
        ("KDTree places", "geo_km", None),
        ("KDTree seuclidean", "seuclidean", None),
    ]:
        kind = getattr(nnkit, name.split()[0])
        index = kind(_in_form(name, X), ids=_IDS, metric=metric, metric_params=params)
        index.upsert(_in_form(name, NEW + 0.0625), _IDS[:6] + np.arange(6) % 2)
        yield name, index
    yield "IVFIndex", _updated(nnkit.IVFIndex(X, random_state=0))
    yield "IVFIndex cells", nnkit.load_index(_APPROXIMATE / "v2_ivf.nnkit")
    yield "KDTree", _updated(nnkit.KDTree(X, metric="cosine", leaf_size=4))
    yield "LSHIndex", _updated(nnkit.LSHIndex(X, random_state=0))
    yield "LSHIndex hashes", nnkit.load_index(_APPROXIMATE / "v2_lsh.nnkit")


def objects():
    """Yield a name and an object. The name says what form its queries take."""
    yield from _estimators()
    yield from _indexes()
    yield "neighbors BallTree", nnkit.neighbors.BallTree(X, metric="canberra")
    yield "neighbors KDTree", nnkit.neighbors.KDTree(X, 4, "chebyshev")
    yield "spatial KDTree", nnkit.spatial.KDTree(X, 4)
    yield "spatial cKDTree", nnkit.spatial.cKDTree(X, boxsize=4)
    yield "Bits", _in_form("bits", X)
    yield "CondensedTree", nnkit.HDBSCAN().fit(X).condensed_tree_
    yield "HyperplaneHasher", nnkit.HyperplaneHasher(12, random_state=0).fit(X)
    yield "KChoice", nnkit.choose_k(X, range(2, 5), random_state=0)
    yield "KnnGraph", nnkit.knn_graph(X, 3)
    yield "Neighbors", nnkit.knn(X, NEW, k=2)
    yield "RadiusNeighbors", nnkit.KDTree(X).query_radius(NEW, 0.5)


def answers(name, item):
    """Return an object's public arrays and numbers, and its answers for new rows."""
    queries = _DISTANCES[:6] + 0.125 if name.endswith("precomputed") else _in_form(name, NEW)
    if name.endswith(("cells", "hashes")):  # Any CPU finds these, though it may miss other rows.
        queries = item.get(item.ids[::20])
    if dataclasses.is_dataclass(item) or isinstance(item, tuple):
        keys = getattr(item, "_fields", None) or [field.name for field in dataclasses.fields(item)]
    else:
        keys = [key for key in getattr(item, "__dict__", ()) if key.endswith("_")] + [*_ATTRIBUTES]
    found = {key: getattr(item, key) for key in keys if hasattr(item, key)}
    found |= {key: getattr(item, key)(queries) for key in _METHODS if hasattr(item, key)}
    if isinstance(item, nnkit.Index):
        rows = item.get(item.ids[:9])
        found["get"] = getattr(rows, "packed", rows)
        found["exact"] = item.query_radius(queries, np.inf).distances[:: len(item) // 9]
        found |= {f"metric_{key}": value for key, value in (item.metric_params or {}).items()}
    if isinstance(item, nnkit.IsolationForest) and name.endswith("gaps"):
        found["explain"] = item.explain(queries)
    if hasattr(item, "partial_fit"):
        found["partial_fit"] = item.partial_fit(NEW, CLASSES[:6]).predict(X)
    arrays = {key: np.asarray(x.toarray() if sparse.issparse(x) else x) for key, x in found.items()}
    return {key: array for key, array in arrays.items() if array.dtype != object}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
        for name, item in objects():
            # Under protocol 5, NumPy may pickle an array in a way that older ones cannot read.
            archive.writestr(f"{name}.pickle", pickle.dumps(item, protocol=4))
            if isinstance(item, nnkit.Index):
                with tempfile.TemporaryDirectory() as folder:
                    item.save(path := Path(folder, "index"))
                    archive.writestr(f"{name}.nnkit", path.read_bytes())
            np.savez(buffer := io.BytesIO(), **answers(name, item))
            archive.writestr(f"{name}.npz", buffer.getvalue())
