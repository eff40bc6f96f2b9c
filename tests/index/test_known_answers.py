"""Worked examples, and inputs on which a careless search goes wrong."""

import numpy as np
import pytest
from oracle import assert_same, pairs, parts, within

from nnkit import BruteForce, KDTree, knn, paired_distances, pairwise_distances

P = [[1, 9], [2, 3], [4, 1], [3, 7], [5, 4], [6, 8], [7, 2], [8, 8], [7, 9], [9, 6]]


@pytest.fixture(params=[BruteForce, KDTree])
def index_type(request):
    return request.param


def test_worked_example(index_type):
    index = index_type(P)
    assert_same(index.query([7, 4], 2), (np.array([2.0, 2.0]), np.array([4, 6])))
    squares = [4, 4, 8, 17, 17, 18, 25, 25, 26, 61]
    np.testing.assert_array_equal(index.query([7, 4], 10).distances, np.sqrt(squares))
    assert paired_distances(P[0], P[1])[0] == 6.082762530298219


def test_timestamps_do_not_cancel(index_type):
    X = 1.7e9 + np.array([[3.0], [1.0], [10.0]])
    assert pairwise_distances([[1.7e9]], X).tolist() == [[3, 1, 10]]
    assert index_type(X).query([1.7e9], 3).distances.tolist() == [1, 3, 10]


def test_cosine_has_no_epsilon(index_type):
    tiny, unit = np.float32([[1e-7, 0]]), np.float32([[1, 0]])
    assert pairwise_distances(tiny, unit, metric="cosine")[0, 0] == 0
    assert index_type(tiny, metric="cosine").query(unit).distances[0, 0] == 0


def test_ties_go_to_the_lowest_ids(index_type):
    assert index_type(np.zeros((100, 2))).query([0, 0], 3).indices.tolist() == [0, 1, 2]


def test_a_radius_includes_its_boundary(index_type):
    assert index_type([[1, 1, 1]]).query_radius([0, 0, 0], np.sqrt(3)).indices.tolist() == [0]


def test_a_large_pile_is_not_searched_pair_by_pair(index_type):
    """Were each point compared with each, this would run for many minutes."""
    found = index_type(np.ones((200_000, 3))).query(k=2)
    assert not found.distances.any()
    assert found.indices[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    assert (found.indices[2:] == [0, 1]).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_index_owns_its_data(index_type, dtype):
    X, Q = np.random.default_rng(0).normal(size=(2, 200, 5)).astype(dtype)
    index, expected = index_type(X), knn(X, Q, k=4)
    X[:] = 0
    assert_same(index.query(Q, 4), expected)


def test_an_empty_index(index_type):
    index = index_type(np.empty((0, 2)))
    assert len(index) == len(index.ids) == 0
    assert index.count_radius([[0, 0]], 1).tolist() == [0]
    assert len(index.query_radius([0, 0], 1)[0].indices) == 0
    assert index.query_pairs(1).shape == (0, 2)
    with pytest.raises(ValueError, match="only 0 points"):
        index.query([0, 0])


def test_no_queries(index_type):
    assert index_type(P).query(np.empty((0, 2)), 3).indices.shape == (0, 3)
    assert len(index_type(P).query_radius(np.empty((0, 2)), 3)) == 0


def test_radius_results_are_a_sequence(index_type):
    found = index_type(P).query_radius([[7, 4], [0, 0]], [2, 4])
    assert [item.indices.tolist() for item in found] == [[4, 6], [1]]
    assert found[-1].distances.tolist() == [np.sqrt(13)]
    with pytest.raises(IndexError):
        found[2]


def test_outputs_too_large_for_memory_are_refused_with_their_size():
    X = np.random.default_rng(0).random((1_000_000, 1))
    index = KDTree(X)
    with pytest.raises(MemoryError, match=r"16,000\.0 GB"):
        index.query(X, len(X))
    with pytest.raises(MemoryError, match=r"16,000\.0 GB"):
        index.query_radius(X, 2)
    with pytest.raises(MemoryError, match=r"499,999,500,000 pairs"):
        index.query_pairs(2)


@pytest.mark.parametrize("r", [-40, -3, 0, 5])
def test_a_radius_of_inner_products_may_be_negative(r):
    X = np.random.default_rng(0).integers(-4, 5, (400, 9))
    index, D = BruteForce(X, metric="inner_product"), -1.0 * (X @ X.T)
    assert_same(parts(index.query_radius(X, r)), within(D, r))
    assert_same([index.count_radius(X, r), index.query_pairs(r)], [(r >= D).sum(1), pairs(D, r)])
