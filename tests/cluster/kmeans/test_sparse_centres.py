"""Centres of sparse rows are those of the dense array."""

import tracemalloc

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from nnkit import KMeans, MiniBatchKMeans, NearestCentroid, choose_k


def documents(n, d, density, seed=0):
    """Return rows on three topics, with copies and an empty row, and their topics."""
    rng, topics = np.random.default_rng(seed), np.arange(n) % 3
    odds = density * np.where(np.arange(d) % 3 == topics[:, None], 2.6, 0.2)
    X = rng.integers(1, 4, (n, d)) * (rng.random((n, d)) < odds) / 7
    X[-6:-3], X[-1] = X[-9:-6], 0
    return X, topics


cases = st.builds(
    documents,
    st.sampled_from([12, 150]),
    st.sampled_from([3, 40, 1100]),
    st.sampled_from([0.003, 0.05, 0.35]),
    st.integers(0, 2**32),
)


@settings(max_examples=40)
@given(cases, st.sampled_from(["euclidean", "cosine"]), st.booleans())
def test_mini_batches(case, metric, weighted):
    X, rows = case[0], sparse.csr_array(case[0])
    weights = np.random.default_rng(0).random(len(X)) * 1e3 if weighted else None
    template = MiniBatchKMeans(
        5,
        metric=metric,
        init=X[:5],
        batch_size=32,
        max_iter=3,
        reassignment_ratio=0.3,
        random_state=0,
    )
    dense, model = (clone(template).fit(data, None, weights) for data in (X, rows))
    for each, data in ((dense, X), (model, rows)):
        each.partial_fit(data, None, weights)
    assert_array_equal(model.cluster_centers_, dense.cluster_centers_)
    assert_array_equal(model.labels_, dense.labels_)
    assert_array_equal(model.predict(rows), dense.labels_)
    assert model.inertia_ == pytest.approx(dense.inertia_, 1e-11, 1e-25)
    D = oracle.distances(X, dense.cluster_centers_, metric)
    assert_allclose(model.transform(rows), D, 1e-12, 1e-15 * (metric == "cosine"))


@pytest.mark.parametrize("scale", [1e-149, 1e-30, 1, 1e45])
@pytest.mark.parametrize("fill", [0, 1e4, 1e20, 1e100])
def test_labels_that_float32_cannot_tell(scale, fill):
    rng = np.random.default_rng(0)
    centres = documents(40, 1100, 0.05)[0][:20]
    centres[[3, 7], 5] += fill
    a = rng.integers(20, size=200)
    b = oracle.distances(centres[a], centres).argsort(axis=1)[:, 1]
    shares = 0.5 + rng.normal(size=(200, 1)) * 10.0 ** rng.integers(-17, -1, (200, 1))
    X, centres = scale * (shares * centres[a] + (1 - shares) * centres[b]), scale * centres
    model = KMeans(1).fit(scale * np.ones((1, 1100)))
    model.cluster_centers_ = centres
    expected = oracle.distances(X, centres, "sqeuclidean").argmin(axis=1)
    assert_array_equal(model.predict(sparse.csr_array(X)), expected)
    mostly_clear = sparse.csr_array(np.vstack([X[:5], centres[a]]))
    assert_array_equal(model.predict(mostly_clear)[:5], expected[:5])


def test_distances_to_centres_far_from_the_origin():
    X = documents(60, 20, 0.3)[0]
    X[:, 3] += 1e9
    model = KMeans(4, random_state=0).fit(X)
    D = oracle.distances(X, model.cluster_centers_)
    assert_allclose(model.transform(sparse.csr_array(X)), D, 1e-12)


@settings(max_examples=40)
@given(
    cases,
    st.sampled_from(["euclidean", "cosine", "manhattan"]),
    st.sampled_from([None, 0.3]),
    st.sampled_from(["uniform", [0.2, 0.3, 0.5]]),
)
def test_nearest_centroids(case, metric, threshold, priors):
    (X, y), rows = case, sparse.csc_matrix(case[0])
    template = NearestCentroid(metric, shrink_threshold=threshold, priors=priors)
    dense, model = (clone(template).fit(data, y) for data in (X, rows))
    for name in ("centroids_", "deviations_", "within_class_std_dev_"):
        assert_allclose(getattr(model, name), getattr(dense, name), 1e-9, 1e-12)
    assert_array_equal(model.predict(rows), model.predict(X))
    if metric == "euclidean":
        assert_allclose(model.decision_function(rows), dense.decision_function(X), 1e-9)
    if metric != "manhattan":
        streamed = clone(template).partial_fit(rows[:5], y[:5], [0, 1, 2]).partial_fit(X[5:], y[5:])
        assert_allclose(streamed.within_class_std_dev_, dense.within_class_std_dev_, 1e-9, 1e-12)


@pytest.mark.parametrize("density", [0.05, 0.3])
@pytest.mark.parametrize(
    ("method", "metric"),
    [("silhouette", "cosine"), ("gap", "euclidean"), ("cv", "cosine"), ("elbow", "manhattan")],
)
def test_choosing_k(density, method, metric):
    X = documents(90, 240, density)[0]
    dense, found = (
        choose_k(data, [2, 3, 4], method=method, metric=metric, random_state=0)
        for data in (X, sparse.csr_array(X))
    )
    assert (found.k, found.weak) == (dense.k, dense.weak)
    assert_allclose(found.scores, dense.scores, 1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: MiniBatchKMeans(3, max_iter=1).fit(X).partial_fit(X).transform(X),
        lambda X, y: NearestCentroid(shrink_threshold=0.1).fit(X, y).predict_proba(X),
        lambda X, y: NearestCentroid("manhattan", priors="empirical").fit(X, y).predict(X),
        lambda X, y: choose_k(X, [2, 3], metric="cosine", random_state=0),
    ],
)
def test_rows_are_never_made_dense(call):
    n, d, rng = 1000, 50_000, np.random.default_rng(0)
    entries = rng.random(8 * n), (np.arange(8 * n) // 8, rng.zipf(1.3, 8 * n) % d)
    tracemalloc.start()
    call(sparse.csr_array(entries, (n, d)), np.arange(n) % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * d
