import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from nnkit import KMedoids, choose_k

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
    ("ks", "message"),
    [
        (5, "candidates"),
        ([1], "at least 2"),
        ([2, 9], "only 3"),
        (range(2, 10**12), "at most 100,000"),
    ],
)
def test_bad_candidates(ks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        choose_k(np.eye(4), ks)


@pytest.mark.parametrize("stop", [11, 21, 41])
@pytest.mark.parametrize("seed", range(3))
def test_the_elbow_does_not_follow_the_luck_of_large_ks(stop, seed):
    assert choose_k(load_iris().data, range(1, stop), method="elbow", random_state=seed).k in (2, 3)


@pytest.mark.parametrize(
    ("ks", "k", "weak"),
    [(range(2, 11), 10, True), (range(18, 22), 18, True), (range(15, 20), 15, False)],
)
def test_a_choice_at_the_end_of_the_candidates_is_weak(ks, k, weak):
    centres = 5 * np.column_stack(np.divmod(np.arange(15), 5))
    X = np.repeat(centres, 50, axis=0) + np.random.default_rng(0).normal(0, 0.4, (750, 2))
    choice = choose_k(X, ks, random_state=0)
    assert (choice.k, choice.weak) == (k, weak)


OTHER_METRICS = [
    {"metric": "chebyshev"},
    {"metric": "canberra"},
    {"metric": "minkowski", "p": 3},
    {"metric": "euclidean", "metric_params": {"w": [1, 2, 0]}},
    {"metric": "seuclidean"},
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", OTHER_METRICS, ids=str)
def test_a_metric_without_centres_is_judged_by_medoids(method, options):
    X = 3 + 9 * np.eye(3)[np.arange(150) % 3] + np.random.default_rng(0).normal(0, 0.3, (150, 3))
    choice = choose_k(X, range(2, 6), method=method, random_state=0, **options)
    assert (choice.k, choice.weak, type(choice.model)) == (3, False, KMedoids)
    assert_array_equal(choice.model.predict(X), choice.model.labels_)


@pytest.mark.parametrize("method", ["silhouette", "elbow", "cv"])
def test_a_matrix_gives_the_scores_of_its_metric(method):
    X, options = blobs(4, 200)[0], {"method": method, "random_state": 0}
    expected = choose_k(X, range(2, 7), metric="chebyshev", **options)
    choice = choose_k(cdist(X, X, "chebyshev"), range(2, 7), metric="precomputed", **options)
    assert (choice.k, choice.weak) == (4, False)
    assert_allclose(choice.scores, expected.scores, 1e-12)


def test_structureless_distances_are_weak():
    X = np.random.default_rng(0).random((300, 4))
    assert choose_k(X, range(2, 12), metric="canberra", random_state=0).weak
    assert choose_k(cdist(X, X), range(2, 12), metric="precomputed", random_state=0).weak


def test_what_a_metric_cannot_do_is_refused():
    with pytest.raises(ValueError, match="Use 'silhouette'"):
        choose_k(1 - np.eye(5), [2], method="gap", metric="precomputed")
    with pytest.raises(ValueError, match="p=3 needs metric='minkowski'"):
        choose_k(np.eye(5), [2], p=3)


@pytest.mark.parametrize(
    ("sizes", "gap", "weak"),
    [([700, 700, 700], 20, False), ([1050, 1047, 3], 200, False), ([700, 700, 700], 0, True)],
)
def test_many_rows_are_judged_by_a_sample_that_has_every_cluster(sizes, gap, weak):
    places = gap * np.repeat([[0, 0], [1, 0], [0, 30 if sizes[2] < 20 else 1]], sizes, axis=0)
    X = places + np.random.default_rng(0).random((2100, 2))
    choice = choose_k(X, range(2, 6), method="elbow", random_state=0)
    assert choice.weak == weak
    assert weak or choice.k == 3
