import numpy as np
import oracle
import pytest

from nnkit import BruteForce, KDTree, build_index, knn


def test_the_choice_follows_intrinsic_dimension():
    rng = np.random.default_rng(0)
    sheet = np.sin(rng.random((100_000, 2)) @ rng.normal(size=(2, 32)))
    assert type(build_index(sheet)) is KDTree
    assert type(build_index(rng.normal(size=sheet.shape))) is BruteForce
    assert type(build_index(rng.normal(size=(1000, 3)))) is KDTree


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("rank", [0, 2, 9])
def test_answers_after_a_trial(metric, rank):
    rng = np.random.default_rng(rank)
    X, Q = np.split(1 + rng.normal(size=(40_000, rank)) @ rng.normal(size=(rank, 9)), [37_000])
    expected = oracle.nearest(oracle.distances(Q[:20], X, metric), 4)[1]
    np.testing.assert_array_equal(knn(X, Q, k=4, metric=metric).indices[:20], expected)
    found = build_index(X, metric=metric).query(Q[:20], 4)
    np.testing.assert_array_equal(found.indices, expected)


@pytest.mark.parametrize("d", [2, 20])
def test_no_rows(d):
    assert len(build_index(np.empty((0, d)))) == 0
    assert knn(np.ones((3, d)), np.empty((0, d)), k=2).indices.shape == (0, 2)
