import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer

from nnkit import LocalOutlierFactor, knn_graph

X, Q = np.random.default_rng(0).standard_t(3, size=(2, 300, 4))


def plain_lof(D, k):
    distances, rows = oracle.nearest(D, k, skip_own=True)
    reach = np.maximum(
        distances[:, -1], D.min(axis=1, where=D > 0, initial=np.inf) * (distances[:, -1] == 0)
    )
    density = 1 / np.maximum(distances, reach[rows]).mean(axis=1)
    return density[rows].mean(axis=1) / density


@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([1e-100, 1, 1e100]))
def test_the_definition_on_data_with_piles(seed, k, unit):
    points = np.random.default_rng(seed).geometric(0.6, (60, 2))
    D = oracle.distances(points, points, "manhattan")
    for data, metric in (
        (points * 2.0 ** np.round(np.log2(unit)), "manhattan"),
        (D, "precomputed"),
    ):
        scores = LocalOutlierFactor(k, metric=metric).fit(data).outlier_scores_
        assert_allclose(scores, plain_lof(D, k))


@pytest.mark.parametrize("contamination", ["auto", 0.1])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_agrees_with_scikit_learn(contamination, metric):
    options = {"contamination": contamination, "metric": metric}
    ours, theirs = LocalOutlierFactor(**options), peer.LocalOutlierFactor(**options)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, 1e-6)
    ours, theirs = (model.set_params(novelty=True).fit(X) for model in (ours, theirs))
    assert_allclose(ours.score_samples(Q), theirs.score_samples(Q), 1e-6)
    assert_array_equal(ours.predict(Q), theirs.predict(Q))


def test_a_row_beside_a_pile_is_ordinary():
    points = np.concatenate([np.zeros(6), [0.01], np.linspace(1, 2, 10), [100]])[:, None]
    scores = LocalOutlierFactor(5).fit(points).outlier_scores_
    assert scores.argmax() == 17
    assert_allclose(scores[:7], 1)


def test_constant_data():
    model = LocalOutlierFactor(novelty=True).fit(np.ones((50, 2)))
    assert_array_equal(model.outlier_scores_, 1)
    assert model.predict([[1, 1], [1, 1.001]]).tolist() == [1, -1]
    assert np.isfinite(model.score_samples([[1e150, 0]]))


def test_a_graph_gives_the_same_scores():
    expected = LocalOutlierFactor().fit(X).outlier_scores_
    assert_array_equal(
        LocalOutlierFactor().fit(X, graph=knn_graph(X, 30)).outlier_scores_, expected
    )


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (knn_graph(X, 19), "19 neighbours, but 20"),
        (knn_graph(X[1:], 20), "299 rows"),
        (knn_graph(X[::-1], 20), "other rows"),
        (knn_graph(X, 20, metric="l1"), "metric='manhattan'"),
        (knn_graph(X, 20).to_sparse(), "must come from knn_graph"),
    ],
)
def test_a_graph_that_does_not_fit_is_refused(graph, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LocalOutlierFactor().fit(X, graph=graph)
