"""Clusters, scores and maps of sparse rows are those of the dense array."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import cophenet
from scipy.cluster.hierarchy import linkage as scipy_linkage
from sklearn.base import clone
from sparse_tables import METRICS, suited, table

import nnkit
from nnkit._estimators.copies import Distinct, coordinate_order
from nnkit._validation import as_sparse, check_team

DISTANCES = [metric for metric in METRICS if metric not in ("inner_product", "russellrao")]
USUAL = ["euclidean", "cosine", "manhattan", "jaccard"]
KINDS = ["normal", "single", "counts", "offset"]


@st.composite
def cases(draw, sizes=(12, 70, 300, 1100), kinds=KINDS, metrics=DISTANCES):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.sampled_from(sizes)), draw(st.sampled_from([5, 19, 150]))
    X = table(rng, n + 20, d, draw(st.sampled_from(kinds)), draw(st.sampled_from([0.03, 0.2, 1])))
    metric = draw(st.sampled_from(metrics))
    X = suited(X, metric)
    return X[:n], X[n - 5 :], metric, rng


def topics(n=300, d=120):
    """Three groups of documents with their own common words, and repeated and empty rows."""
    rng, labels = np.random.default_rng(0), np.arange(n) % 3
    odds = np.where(np.arange(d) // 10 == labels[:, None], 0.7, 0.02)
    X = (1 + rng.random((n, d))) * (rng.random((n, d)) < odds)
    X[30:60], X[-4:] = X[:30], 0
    return X, labels


@settings(max_examples=30)
@given(cases())
def test_copies_and_the_order_of_rows(case):
    X = case[0] + 0  # no negative zeros
    rows, team = as_sparse(X, "X"), check_team(1)
    assert_array_equal(Distinct.of(rows, team).places, Distinct.of(X, team).places)
    assert_array_equal(coordinate_order(rows), np.lexsort(X.T[::-1]))


@settings(max_examples=50)
@given(cases(), st.sampled_from([1, 3, 9]), st.booleans())
def test_dbscan(case, min_samples, weighted):
    X, Q, metric, rng = case
    eps = rng.choice(nnkit.knn(X, k=5, metric=metric).distances[:, -1]) or 0.5
    model = nnkit.DBSCAN(eps, min_samples=min_samples, metric=metric)
    weights = rng.random(len(X)) * 2 if weighted else None
    dense = clone(model).fit(X, sample_weight=weights)
    model = pickle.loads(pickle.dumps(model.fit(sparse.coo_matrix(X), sample_weight=weights)))
    assert_array_equal(model.labels_, dense.labels_)
    assert_array_equal(model.components_.toarray(), dense.components_)
    for fitted, asked in [(model, sparse.csr_array(Q)), (model, Q), (dense, sparse.csr_array(Q))]:
        assert_array_equal(fitted.predict(asked), dense.predict(Q))


@settings(max_examples=40)
@given(cases(), st.sampled_from([1, 4, 11]), st.sampled_from([1, 1.5]))
def test_hdbscan(case, k, alpha):
    X, Q, metric, _ = case
    model = nnkit.HDBSCAN(4, k, metric=metric, alpha=alpha, store_centers="centroid")
    dense = clone(model).fit(X)
    model = pickle.loads(pickle.dumps(model.fit(sparse.csr_array(X))))
    assert_array_equal(model.linkage_matrix_[:, 2], dense.linkage_matrix_[:, 2])
    assert_array_equal(model.labels_, dense.labels_)
    assert_array_equal(model.probabilities_, dense.probabilities_)
    assert_allclose(model.centroids_, dense.centroids_, 1e-6, 1e-12)
    assert_allclose(model.predict_proba(sparse.csr_array(Q)), dense.predict_proba(Q), 0, 1e-6)
    for fitted, asked in [(model, sparse.csr_array(Q)), (model, Q), (dense, sparse.csr_array(Q))]:
        assert_array_equal(fitted.predict(asked), dense.predict(Q))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("size", [2, 4, 5])
def test_empty_rows_share_a_label(form, size):
    X = table(np.random.default_rng(0), 70, 5)
    assert np.ptp(nnkit.HDBSCAN(size, 1).fit_predict(form(X))[~X.any(axis=1)]) == 0


def test_medoids():
    X, model = topics()[0], nnkit.HDBSCAN(10, metric="cosine", store_centers="medoid")
    assert_array_equal(clone(model).fit(sparse.csr_array(X)).medoids_, model.fit(X).medoids_)


@settings(max_examples=30)
@given(cases())
def test_single_linkage(case):
    X, _, metric, _ = case
    found, expected = (nnkit.linkage(x, metric=metric) for x in (sparse.csr_array(X), X))
    assert_array_equal(cophenet(found), cophenet(expected))


@pytest.mark.usefixtures("either_linkage")
@settings(max_examples=45)
@given(
    cases((3, 12, 70, 300), ["normal", "single"], ["euclidean"]),
    st.sampled_from(["complete", "average", "weighted", "ward", "centroid", "median"]),
    st.sampled_from([0, 2.0**30]),
)
def test_other_linkages_are_scipys(case, method, offset):
    X = case[0].astype(np.float64)
    X[:, 0] = X[:, 0] + offset - offset
    expected = scipy_linkage(X, method)
    X[:, 0] += offset
    found = nnkit.linkage(sparse.csr_array(X), method)
    assert_allclose(cophenet(found), cophenet(expected), 1e-9, 1e-15)


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
@pytest.mark.usefixtures("either_linkage")
def test_tied_centres_merge_as_dense_ones_on_any_threads(method):
    X = table(np.random.default_rng(0), 700, 200, "counts", 0.03)
    for n_jobs in (1, 3):
        found = nnkit.linkage(sparse.csr_array(X), method, n_jobs=n_jobs)
        assert_array_equal(found, nnkit.linkage(X, method))


@settings(max_examples=60)
@given(cases(), st.sampled_from([2, 5, 500]))
def test_the_silhouette(case, k):
    X, _, metric, rng = case
    labels = rng.permutation(len(X)) % min(k, len(X) - 1)
    found = nnkit.silhouette_samples(sparse.csr_array(X), labels, metric=metric)
    assert_allclose(found, nnkit.silhouette_samples(X, labels, metric=metric), 0, 1e-9)


@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
@pytest.mark.parametrize("metric", USUAL)
def test_spectral(affinity, metric):
    X = suited(topics()[0], metric)
    model = nnkit.SpectralClustering(3, affinity=affinity, metric=metric, random_state=0)
    assert_array_equal(clone(model).fit_predict(sparse.csr_array(X)), model.fit_predict(X))


@pytest.mark.parametrize("metric", USUAL)
@pytest.mark.parametrize(
    "model", [nnkit.UMAP(n_epochs=20, init="random"), nnkit.TSNE(max_iter=250, init="random")]
)
def test_maps(model, metric):
    X, model = (
        suited(topics(120)[0], metric),
        clone(model).set_params(metric=metric, random_state=0),
    )
    rows, dense = sparse.csr_matrix(X), clone(model).fit(X[10:])
    model = pickle.loads(pickle.dumps(model.fit(rows[10:])))
    assert_array_equal(model.embedding_, dense.embedding_)
    for asked in (rows[:20], X[:20]):
        assert_array_equal(model.transform(asked), dense.transform(X[:20]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("fill", [0, 1e20])
def test_a_map_starts_from_the_dense_principal_axes(metric, fill):
    X = topics()[0]
    X[7, 5] += fill
    model = nnkit.UMAP(n_epochs=0, init="pca", metric=metric, random_state=0)
    assert_allclose(model.fit_transform(sparse.csr_array(X)), model.fit_transform(X), 0, 1e-3)


@pytest.mark.parametrize(
    "model",
    [
        nnkit.DBSCAN(0.4, metric="cosine"),
        nnkit.HDBSCAN(),
        nnkit.AgglomerativeClustering(3),
        nnkit.AgglomerativeClustering(3, linkage="average", metric="cosine"),
        nnkit.SpectralClustering(3, random_state=0),
        nnkit.UMAP(n_epochs=10, init="pca", random_state=0),
    ],
)
def test_a_table_that_could_never_be_dense(model):
    narrow = sparse.csr_array(topics()[0])
    parts = narrow.data, narrow.indices * 17_000_001, narrow.indptr
    wide = sparse.csr_array(parts, (narrow.shape[0], 2**31 - 1))
    answer = "fit_predict" if hasattr(model, "fit_predict") else "fit_transform"
    assert_allclose(*(getattr(model, answer)(x) for x in (wide, narrow)), 0, 1e-3)
    assert b"nnkit._" not in pickle.dumps(model)
    labels = np.arange(narrow.shape[0]) % 3
    scores = [nnkit.silhouette_score(x, labels, metric="cosine") for x in (wide, narrow)]
    assert scores[0] == pytest.approx(scores[1])


def test_sparse_distances_are_not_taken_for_points():
    D = sparse.csr_array(nnkit.pairwise_distances(topics()[0][:30]))
    with pytest.raises(ValueError, match="metric='precomputed'"):
        nnkit.DBSCAN().fit(D)
