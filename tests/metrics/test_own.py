"""The user's own metric. test_table.py checks its values through every method."""

import pickle
import threading

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist, cosine, minkowski
from sklearn.metrics import DistanceMetric

import nnkit

X = np.random.default_rng(0).normal(size=(40, 3))
LABELS = np.arange(40) % 2
METHODS = [
    lambda metric: nnkit.pairwise_distances(X, metric=metric),
    lambda metric: nnkit.paired_distances(X, X[::-1], metric=metric),
    lambda metric: nnkit.knn(X, k=2, metric=metric),
    lambda metric: nnkit.build_index(X, metric=metric).query_radius(X, 1),
    lambda metric: nnkit.DBSCAN(metric=metric).fit(X),
    lambda metric: nnkit.HDBSCAN(metric=metric).fit(X),
    lambda metric: nnkit.linkage(X, "average", metric=metric),
    lambda metric: nnkit.silhouette_score(X, LABELS, metric=metric),
]


def manhattan(u, v):
    return np.abs(u - v).sum()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_its_exception_reaches_the_caller_and_stops_the_calls(method, error):
    calls = []

    def metric(u, v):
        calls.append(threading.get_ident())
        if len(calls) == 30:
            raise error
        return manhattan(u, v)

    with pytest.raises(error):
        method(metric)
    assert calls == [threading.get_ident()] * 30


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("answer", [np.nan, np.inf, -1, None, "1", [1, 2]])
def test_an_answer_that_is_no_distance(method, answer):
    error = ValueError if isinstance(answer, float | int) else TypeError
    with pytest.raises(error, match=r"must be finite|must return a number"):
        method(lambda u, v: answer)


def test_an_index_survives_its_errors_and_its_writes():
    def metric(u, v):
        distance = np.nan if u[0] == 99 else manhattan(u, v)
        u[:] = v[:] = 0
        return distance

    index = nnkit.BruteForce(X, metric=metric)
    with pytest.raises(ValueError, match="returned nan"):
        index.query([99, 0, 0])
    oracle.assert_same(index.query(X, 3), nnkit.knn(X, X, k=3, metric="manhattan"))


def test_keywords_are_passed_as_they_are_given():
    def metric(u, v, *, p, w, boxsize):
        assert (p, w, boxsize) == (-3, None, "large")
        return manhattan(u, v)

    params = {"p": -3, "w": None, "boxsize": "large"}
    model = nnkit.NearestNeighbors(metric=metric, metric_params=params).fit(X)
    assert (model.effective_metric_, model.effective_metric_params_) == (metric, params)
    oracle.assert_same(model.kneighbors(), nnkit.knn(X, k=5, metric="manhattan"))
    assert nnkit.paired_distances([0, 0], [1, 1], metric=minkowski, p=1) == 2
    with pytest.raises(ValueError, match="holds its own parameters"):
        nnkit.knn(X, k=1, metric=DistanceMetric.get_metric("minkowski"), metric_params={"p": 3})


def test_it_may_round_below_zero_and_may_call_nnkit():
    for metric in (
        cosine,
        lambda u, v: 1 - u @ v / np.linalg.norm(u) / np.linalg.norm(v),
        lambda u, v: nnkit.paired_distances(u, v, metric=cosine),
    ):
        D = nnkit.pairwise_distances(X[:15], metric=metric)
        np.testing.assert_allclose(D, cdist(X[:15], X[:15], "cosine"), atol=1e-15)
        assert D.min() >= 0


def test_a_matrix_asks_once_for_each_pair():
    calls = []
    nnkit.pairwise_distances(X, metric=lambda u, v: calls.append(1) or 1)
    assert len(calls) == 40 * 41 // 2


def test_a_pickle_holds_it_and_a_file_does_not(tmp_path):
    index = nnkit.BruteForce(X, metric=manhattan)
    assert pickle.loads(pickle.dumps(index)).metric is manhattan
    with pytest.raises(ValueError, match="Pickle the index"):
        index.save(tmp_path / "index")
    assert not list(tmp_path.iterdir())
