"""Precomputed distances as users make them: rounded, infinite, sparse, or not declared."""

import numpy as np
import oracle
import pytest
from entry_points import ESTIMATORS, fit_and_ask
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy import sparse
from sklearn.base import clone

import nnkit

X, Y = blobs(3, n=150, d=20)
D = oracle.distances(X, X)
GIVEN = {"metric": "precomputed"}
OF_DISTANCES = [
    clone(model).set_params(**GIVEN)
    for model in ESTIMATORS
    if hasattr(model, "metric")
    and not isinstance(model, nnkit.KMeans | nnkit.MiniBatchKMeans | nnkit.NearestCentroid)
    and not isinstance(model, nnkit.KNNImputer)
    and getattr(model, "linkage", None) != "ward"
]


@pytest.mark.parametrize(
    "call",
    [
        *(lambda D, model=model: fit_and_ask(clone(model), D) for model in OF_DISTANCES),
        lambda D: nnkit.linkage(D, "average", **GIVEN),
        lambda D: nnkit.silhouette_samples(D, Y, **GIVEN),
    ],
)
def test_rounding_below_zero_is_zero(call):
    U = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    rounded = 1 - U @ U.T
    before = rounded.copy()
    assert -1e-6 < rounded.min() < 0
    assert_array_equal(call(rounded), call(np.maximum(rounded, 0)))
    assert_array_equal(rounded, before)
    rounded[3, 4] = rounded[4, 3] = -0.01
    with pytest.raises(ValueError, match="negative distance in row 3"):
        call(rounded)


def in_parts(form):
    """Return the distances within each blob, but with row 0 cut off from all the others."""
    known = Y[:, None] == Y
    known[0, 1:] = known[1:, 0] = False
    if form == "dense":
        return np.where(known, D, np.inf)
    return sparse.csr_array(D * known) if form == "sparse" else sparse.csr_array(in_parts("dense"))


@pytest.mark.parametrize("form", ["dense", "sparse", "stored infinities"])
@pytest.mark.parametrize(
    "model",
    [
        nnkit.HDBSCAN(20, **GIVEN),
        nnkit.HDBSCAN(20, 1, np.inf, allow_single_cluster=True, **GIVEN),
        nnkit.HDBSCAN(20, cluster_selection_method="leaf", **GIVEN),
        nnkit.DBSCAN(np.inf, **GIVEN),
    ],
    ids=repr,
)
def test_points_that_nothing_connects_are_never_joined(model, form):
    assert same_partition(model.fit_predict(in_parts(form)), np.append(-1, Y[1:]))
    assert_array_equal(model.predict(in_parts("dense"))[1:], model.labels_[1:])
    if isinstance(model, nnkit.HDBSCAN):
        assert (model.outlier_scores_[0], model.probabilities_[0]) == (1, 0)
        assert np.isfinite([model.outlier_scores_, model.probabilities_]).all()


def test_one_infinite_distance_changes_nothing():
    far = D.copy()
    far[0, 1] = far[1, 0] = np.inf
    assert_array_equal(*(nnkit.HDBSCAN(**GIVEN).fit_predict(matrix) for matrix in (far, D)))
    far[1, 0] = 1
    with pytest.raises(ValueError, match="must be symmetric"):
        nnkit.HDBSCAN(**GIVEN).fit(far)


def test_a_linkage_needs_its_parts_connected():
    with pytest.raises(ValueError, match="fall into 4 unconnected parts"):
        nnkit.linkage(in_parts("sparse"), **GIVEN)


def test_the_silhouette_of_sparse_distances():
    rows = np.append(np.arange(150), [0, 0, 7])
    found = nnkit.silhouette_samples(sparse.csr_array(D[np.ix_(rows, rows)]), Y[rows], **GIVEN)
    assert_allclose(found, nnkit.silhouette_samples(X[rows], Y[rows]))
    with pytest.raises(ValueError, match=r"needs every distance, but the sparse X lacks X\[0, "):
        nnkit.silhouette_score(nnkit.knn_graph(X, 20).to_sparse(), Y, **GIVEN)


@pytest.mark.parametrize(
    "call",
    [
        lambda D: nnkit.linkage(D, "average"),
        lambda D: nnkit.silhouette_score(D, Y),
        nnkit.AgglomerativeClustering().fit,
        nnkit.DBSCAN().fit,
        nnkit.HDBSCAN().fit,
        nnkit.SpectralClustering().fit,
    ],
)
def test_distances_are_not_taken_for_points(call):
    with pytest.raises(ValueError, match="pass metric='precomputed'"):
        call(D)
    call(np.pad(D, ((0, 0), (0, 1))))
