"""Search by inner product is exact, and what needs a true distance refuses it."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS

import nnkit
from nnkit._engines import radius

METRIC = {"metric": "inner_product"}


@settings(max_examples=150)
@given(
    st.sampled_from(list(KINDS)),
    st.integers(1, 70),
    st.integers(0, 2**32),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 7, 100]),
)
def test_search_is_exact_on_awkward_rows(kind, d, seed, dtype, k):
    rng = np.random.default_rng(seed)
    rows = KINDS[kind](rng, (700, d))
    X, Q = rows[:660].astype(dtype), rows[650:] * rng.choice([1, -1, 0, 1e-9, 1e-310], (50, 1))
    D, index = oracle.distances(Q, X, "inner_product"), nnkit.BruteForce(X[:500], **METRIC)
    index.insert(X[500:])
    oracle.assert_same(index.query(Q, k), oracle.nearest(D, k))
    oracle.assert_same(index.query(Q[:1], k), oracle.nearest(D[:1], k))
    oracle.assert_same(nnkit.knn(X, Q, k=k, n_jobs=3, **METRIC), oracle.nearest(D, k))
    radii = np.sort(D)[:, k]
    limit = float(radii[0])
    oracle.assert_same(index.query(Q, k, max_distance=limit), oracle.nearest(D, k, limit))
    found = radius.within(index._engine, Q, radii)
    oracle.assert_same(oracle.parts(found), oracle.within(D, radii))
    own = oracle.nearest(oracle.distances(X, X, "inner_product"), k, skip_own=True)
    oracle.assert_same(index.query(k=k), own)


@pytest.mark.parametrize("size", [1e-140, 1e-30, 1e30, 1e140])
@pytest.mark.parametrize("offset", [0, 1e4, 1e14])
def test_any_scale_and_offset(size, offset):
    rng = np.random.default_rng(0)
    X = (offset + rng.normal(size=(900, 24)) * rng.lognormal(size=(900, 1))) * size / (1 + offset)
    Q = rng.normal(size=(40, 24)) * rng.choice([size, 1 / size, 1], (40, 1))
    expected = oracle.nearest(oracle.distances(Q, X, "inner_product"), 5)
    oracle.assert_same(nnkit.BruteForce(X, **METRIC).query(Q, 5), expected)


def test_streamed_search_and_learners(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 12))
    D = oracle.distances(X, X, "inner_product")
    expected = oracle.nearest(D, 5, skip_own=True)
    np.save(tmp_path / "X.npy", X)
    oracle.assert_same(nnkit.knn(np.load(tmp_path / "X.npy", "r"), k=5, **METRIC), expected)
    oracle.assert_same(nnkit.NearestNeighbors(**METRIC).fit(X).kneighbors(), expected)
    predicted = nnkit.KNeighborsRegressor(**METRIC).fit(X, X[:, 0]).predict(X)
    np.testing.assert_allclose(predicted, X[oracle.nearest(D, 5)[1], 0].mean(axis=1))


def test_float32_matrices_hold_negative_products_or_refuse():
    X = np.float32([[1, 2], [-2, 1], [1e-30, 0]])
    expected = oracle.distances(X, X, "inner_product").astype(np.float32)
    np.testing.assert_array_equal(nnkit.pairwise_distances(X, **METRIC), expected, strict=True)
    with pytest.raises(ValueError, match="float32"):
        nnkit.pairwise_distances(X * 1e30, **METRIC)


@pytest.mark.parametrize(
    "method",
    [
        nnkit.DBSCAN(**METRIC).fit,
        nnkit.HDBSCAN(**METRIC).fit,
        nnkit.AgglomerativeClustering(linkage="single", **METRIC).fit,
        nnkit.LocalOutlierFactor(**METRIC).fit,
        nnkit.UMAP(**METRIC).fit,
        nnkit.TSNE(**METRIC).fit,
        nnkit.KNeighborsTransformer(**METRIC).fit,
        nnkit.KNeighborsClassifier(weights="distance", **METRIC).fit,
        nnkit.RadiusNeighborsRegressor(**METRIC).fit,
        lambda X, y: nnkit.silhouette_samples(X, y, **METRIC),
        lambda X, y: nnkit.linkage(X, "average", **METRIC),
        lambda X, y: nnkit.KMeans(**METRIC).fit(X),
        lambda X, y: nnkit.KDTree(X, **METRIC),
        lambda X, y: nnkit.LSHIndex(X, **METRIC),
    ],
)
def test_what_needs_a_distance_says_what_to_use(method):
    with pytest.raises(ValueError, match=r"cosine|BruteForce"):
        method(np.random.default_rng(0).normal(size=(120, 3)), np.arange(120) % 2)
