import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer

from nnkit import NearestCentroid

rng = np.random.default_rng(0)
y = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
X, Q = rng.normal(size=(200, 5)) * [1, 2, 3, 4, 5] + y[:, None], rng.normal(1, 2, (80, 5))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("threshold", [None, 0.4])
@pytest.mark.parametrize("priors", ["uniform", "empirical", [0.2, 0.3, 0.5]])
def test_agrees_with_scikit_learn(metric, threshold, priors):
    ours, theirs = (
        kind(metric, shrink_threshold=threshold, priors=priors).fit(X, y)
        for kind in (NearestCentroid, peer.NearestCentroid)
    )
    for name in ("centroids_", "deviations_", "within_class_std_dev_", "class_prior_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    assert_array_equal(ours.predict(Q), theirs.predict(Q))
    if metric == "euclidean":
        assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q))


def test_cosine_centroids_are_mean_directions():
    model = NearestCentroid("cosine").fit([[100, 0], [0, 1], [-1, 0]], ["a", "a", "b"])
    assert_allclose(model.centroids_, [[0.5**0.5, 0.5**0.5], [-1, 0]])
    assert model.predict([[-1e-9, 3e-9], [-5, 5]]).tolist() == ["a", "b"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches_equal_one_fit(metric):
    order, streamed = np.argsort(-y), NearestCentroid(metric, shrink_threshold=0.2)
    for rows in np.array_split(order, 20):
        streamed.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        assert set(streamed.predict(Q)) <= set(range(y[rows].min(), 3))
    whole = NearestCentroid(metric, shrink_threshold=0.2).fit(X, y)
    assert_allclose(streamed.centroids_, whole.centroids_)
    with pytest.raises(ValueError, match="label 7"):
        streamed.partial_fit(X[:2], [0, 7])
    assert_allclose(streamed.centroids_, whole.centroids_)


def test_medians_cannot_stream():
    assert not hasattr(NearestCentroid("manhattan"), "partial_fit")


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-100, 0), (1e100, 0)])
def test_units_do_not_matter(scale, shift):
    model = NearestCentroid(shrink_threshold=0.3, priors="empirical")
    expected = model.fit(X, y).predict_proba(Q)
    assert_allclose(
        model.fit(X * scale + shift, y).predict_proba(Q * scale + shift), expected, 1e-5
    )


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]])
def test_a_tie_goes_to_the_first_class_seen(names):
    assert NearestCentroid().fit([[0], [2]], names).predict([[1]]) == names[:1]


def test_the_bisector():
    model = NearestCentroid().fit([[16, 7], [20, 19]], ["civil", "military"])
    w, c = model.hyperplane("civil", "military")
    assert w @ [18, 13] + c == 0
    assert w @ [18, 9] + c > 0
    with pytest.raises(ValueError, match="two of the classes"):
        model.hyperplane("civil", "glider")


def test_priors_that_do_not_sum_to_one_are_scaled_with_a_warning():
    with pytest.warns(UserWarning, match="priors sum to 8") as caught:
        model = NearestCentroid(priors=[2, 2, 4]).fit(X, y)
    assert (model.class_prior_.tolist(), caught[0].filename) == ([0.25, 0.25, 0.5], __file__)
