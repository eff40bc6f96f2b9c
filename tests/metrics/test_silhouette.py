import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import METRICS, blobs
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics as peer

from nnkit import silhouette_samples, silhouette_score
from nnkit.metrics import _mean_distances


def plain_silhouettes(D, labels):
    members = labels[:, None] == np.unique(labels)
    sums, sizes = D @ members, members.sum(axis=0)
    a = sums[members] / np.maximum(members @ sizes - 1, 1)
    b = np.where(members, np.inf, sums / sizes).min(axis=1)
    return np.where(members @ sizes > 1, (b - a) / np.maximum(np.maximum(a, b), 1e-300), 0)


@given(
    st.integers(0, 2**32),
    st.sampled_from(METRICS),
    st.lists(st.sampled_from([1, 2, 7, 63, 64, 100, 150]), min_size=2, max_size=6),
)
def test_the_definition(seed, rule, sizes):
    (metric, p), rng = rule, np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes) + 1), [*sizes, 3]))
    d = 2 if metric in ("haversine", "geo_km") else rng.choice([1, 3, 9])
    X = (rng.uniform(-1, 1, (7, d))[labels] + rng.uniform(-0.4, 0.4, (len(labels), d))).round(1)
    X += 1e8 * (metric in oracle.BITWISE and rng.random() < 0.3)
    D = oracle.distances(X, X, metric, p)
    expected = plain_silhouettes(D, labels)
    assert_allclose(silhouette_samples(X, labels, metric=metric, p=p), expected, atol=1e-10)
    assert_allclose(silhouette_samples(D, labels, metric="precomputed"), expected, atol=1e-10)


def test_agrees_with_scikit_learn_at_any_thread_count():
    X, labels = blobs(5, n=4000, d=70, spread=1)
    names = np.array(list("vwxyz"))[labels]
    scores = silhouette_samples(X, names, n_jobs=3)
    assert_allclose(scores, peer.silhouette_samples(X, names), atol=1e-9)
    assert_array_equal(scores, silhouette_samples(X, names, n_jobs=1))
    assert silhouette_score(X, names) == scores.mean()
    sampled = silhouette_score(X, names, sample_size=1000, random_state=0)
    assert 0 < abs(sampled - scores.mean()) < 0.02


@pytest.mark.parametrize(("d", "spread"), [(3, 0.3), (3, 30), (26, 0.5), (26, 30)])
def test_large_clusters_whether_or_not_bounds_rule_them_out(d, spread, monkeypatch):
    monkeypatch.setattr(_mean_distances, "_HALVED_ROWS", 440)
    monkeypatch.setattr(_mean_distances, "_HALVED_TERMS", 1)
    monkeypatch.setattr(_mean_distances, "_SMALL_SIDE", 200)
    rng, sizes = np.random.default_rng(d), [450, 430, *[70] * 12, 9, 2, 1]
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(sizes), d))[labels] + spread * rng.normal(size=(len(labels), d))
    X[:40], X[labels == 3] = X[-40:], X[np.argmax(labels == 3)]
    scores = silhouette_samples(X, labels, n_jobs=3)
    assert_allclose(scores, plain_silhouettes(cdist(X, X), labels), atol=1e-11)
    assert_array_equal(scores, silhouette_samples(X, labels, n_jobs=1))


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f4"), ("cityblock", "f8")])
@pytest.mark.parametrize("spread", [0.5, 30])
def test_more_columns_than_rows(metric, dtype, spread):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.append(np.arange(384) % 6, 6))
    centres = rng.normal(size=(7, 1)) * rng.normal(size=800)
    X = (centres[labels] + spread * rng.normal(size=(385, 800))).astype(dtype)
    X[0] = X[1]
    expected = plain_silhouettes(squareform(pdist(X, metric)), labels)
    assert_allclose(silhouette_samples(X, labels, metric=metric), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 0, 0], "labels is 1"), ([0, 1, 2], "labels is 3"), ([0, 1], "a row for each")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(np.eye(3), labels)
