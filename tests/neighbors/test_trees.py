"""`neighbors.KDTree` and `BallTree` give scikit-learn's answers, in its shapes and types."""

import math
import pickle

import numpy as np
import oracle
import pytest
from sklearn import neighbors

import nnkit
from nnkit.neighbors import BallTree, KDTree

RNG = np.random.default_rng(0)
X, Q = RNG.random((300, 2)), RNG.random((12, 2))
CASES = [
    ("KDTree", {}),
    ("KDTree", {"metric": "p", "p": 3}),
    ("KDTree", {"metric": "infinity"}),
    ("KDTree", {"metric": "cityblock", "leaf_size": 2}),
    ("BallTree", {"metric": "haversine"}),
    ("BallTree", {"metric": "canberra"}),
    ("BallTree", {"metric": "pyfunc", "func": math.dist}),
    ("BallTree", {"metric": "minkowski", "p": 3, "w": [1, 2]}),
    ("BallTree", {"metric": "seuclidean", "V": np.array([1.0, 2])}),
    ("BallTree", {"metric": "mahalanobis", "V": np.array([[2.0, 1], [1, 3]])}),
]


@pytest.fixture(params=CASES, ids=str)
def trees(request):
    name, options = request.param
    return [getattr(module, name)(X, **options) for module in (nnkit.neighbors, neighbors)]


def assert_same_arrays(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, 1e-9, strict=True)


def test_query(trees):
    for k in (1, 5):
        for ours, theirs in zip(*(tree.query(Q, k) for tree in trees), strict=True):
            assert_same_arrays(ours, theirs)
    assert_same_arrays(*(tree.query(Q[:1], return_distance=False) for tree in trees))


@pytest.mark.parametrize("r", [0, 0.1, [0.2], Q[:, 0], 9], ids=np.size)
def test_query_radius(trees, r):
    found = (tree.query_radius(Q, r, return_distance=True, sort_results=True) for tree in trees)
    for ours, theirs in zip(*found, strict=True):
        assert_same_arrays(ours, theirs)
    ours, theirs = (tree.query_radius(Q, r) for tree in trees)
    for rows in theirs:
        rows.sort()
    assert_same_arrays(ours, theirs)
    assert_same_arrays(*(tree.query_radius(Q, r, count_only=True) for tree in trees))


def test_two_point_correlation(trees):
    assert_same_arrays(*(tree.two_point_correlation(Q, [0.05, 0.1, 0.4]) for tree in trees))


def test_data_and_pickles(trees):
    tree = trees[0]
    oracle.assert_same([tree.data], [X])
    loaded = pickle.loads(pickle.dumps(tree))
    assert type(loaded) is type(tree)
    oracle.assert_same([loaded.data, *loaded.query(Q, 3)], [X, *tree.query(Q, 3)])


def test_wide_rows_and_a_box():
    rows = np.random.default_rng(1).random((400, 60)).astype(np.float32)
    for box in (None, 1):
        D = oracle.distances(rows[:50], rows, boxsize=box)
        tree = KDTree(rows, boxsize=box)
        oracle.assert_same(tree.query(rows[:50], 4), oracle.nearest(D, 4))
        found = tree.query_radius(rows[:50], r := np.median(D))
        oracle.assert_same(found, [np.flatnonzero(row <= r) for row in D])


def test_an_estimator_fits_on_a_tree():
    found = nnkit.NearestNeighbors(n_neighbors=3).fit(BallTree(X)).kneighbors(Q)
    oracle.assert_same(found, oracle.nearest(oracle.distances(Q, X), 3))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: KDTree(X).query(Q, 301), "only 300 points"),
        (lambda: KDTree(X).query(Q[:, :1]), "1 columns"),
        (lambda: KDTree(X).query_radius(Q, [1, 2]), "r must"),
        (lambda: KDTree(X).query_radius(Q, 1, True, True), "cannot both"),
        (lambda: KDTree(X, 0), "leaf_size"),
        (lambda: KDTree(X, sample_weight=X[:, 0]), "sample_weight"),
        (lambda: BallTree(X, metric="pyfunc"), "func="),
        (lambda: BallTree(X, metric="inner_product"), "true distance"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call()
