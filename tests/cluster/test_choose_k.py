import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

from nnkit import choose_k

METHODS = ["silhouette", "elbow", "gap", "cv"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("k", "scale", "shift"), [(3, 1, 0), (6, 1e-9, 0), (4, 1, 1e9)])
def test_choose_k_finds_clear_clusters(method, k, scale, shift):
    X = scale * blobs(k, d=3)[0] + shift
    choice = choose_k(X, range(1, 9), method=method, random_state=0)
    assert (choice.k, choice.weak, choice.model.n_clusters) == (k, False, k)
    assert choice.ks.tolist() == list(range(1, 9))
    assert choice.scores.shape == (8,)
    assert_array_equal(choice.model.predict(X), choice.model.labels_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", ["normal", "uniform", "constant"])
def test_choose_k_owns_up_to_structureless_data(method, shape):
    rng = np.random.default_rng(0)
    X = np.ones((500, 4)) if shape == "constant" else getattr(rng, shape)(size=(500, 4))
    choice = choose_k(X, range(1, 7), method=method, random_state=0)
    assert choice.weak
    if method in ("gap", "cv") and shape != "uniform":
        assert choice.k == 1


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_choose_k_with_other_metrics_and_threads(metric):
    rng = np.random.default_rng(0)
    X = np.eye(5)[rng.integers(4, size=400)] + 0.05 * rng.normal(size=(400, 5))
    one, other = (choose_k(X, [6, 2, 4], metric=metric, random_state=1, n_jobs=n) for n in (1, 3))
    assert (one.k, one.weak) == (4, False)
    assert_array_equal(one.scores, other.scores)


@pytest.mark.parametrize(
    ("ks", "message"), [(5, "candidates"), ([1], "at least 2"), ([2, 9], "only 3")]
)
def test_bad_candidates(ks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        choose_k(np.eye(4), ks)
