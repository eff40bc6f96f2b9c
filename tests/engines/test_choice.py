import numpy as np
import oracle
import pytest
from samples import curved_sheet
from scipy import sparse

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, build_index, knn


def test_the_choice_follows_intrinsic_dimension():
    rng = np.random.default_rng(0)
    sheet = np.sin(rng.random((100_000, 2)) @ rng.normal(size=(2, 32)))
    assert type(build_index(sheet)) is KDTree
    assert type(build_index(rng.normal(size=sheet.shape))) is BruteForce
    assert type(build_index(rng.normal(size=(1000, 3)))) is KDTree


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_a_lower_recall_gets_cells(metric):
    X, options = curved_sheet(20_000, 48, rank=10), {"target_recall": 0.9, "random_state": 3}
    index = build_index(X, metric=metric, **options)
    assert type(index) is IVFIndex
    assert 0.9 <= index.recall < 1
    expected = IVFIndex(X, metric=metric, **options).query(X[:99], 10)
    oracle.assert_same(index.query(X[:99], 10), expected)


def test_a_lower_recall_gets_an_exact_index_where_cells_do_not_serve():
    X = curved_sheet(10_000, 48, rank=10)
    assert type(build_index(X[:, :3], target_recall=0.9)) is KDTree
    assert type(build_index(curved_sheet(30_000, 8, rank=2), target_recall=0.9)) is KDTree
    assert type(build_index(X[:900], target_recall=0.9)) is BruteForce
    assert type(build_index(X, metric="canberra", target_recall=0.9)) is BruteForce
    assert type(build_index(sparse.csr_array(X), target_recall=0.9)) is BruteForce


def test_a_tree_is_chosen_if_cells_come_to_nothing(monkeypatch):
    monkeypatch.setattr("nnkit._engines.choice._CELL_QUERY", -1e9)
    monkeypatch.setattr("nnkit._engines.ivf.tuning._MOST_WORK", 0)
    assert type(build_index(curved_sheet(30_000, 8, rank=2), target_recall=0.9)) is KDTree


@pytest.mark.parametrize("option", [{"target_recall": 0}, {"random_state": -1}])
def test_bad_options_are_refused_even_for_an_exact_index(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        build_index([[0]], **option)


@pytest.mark.parametrize("dtype", ["f2", "u1", "i1"])
@pytest.mark.parametrize("make", [BruteForce, LSHIndex, build_index])
def test_narrow_rows_stay_narrow(make, dtype):
    X = np.random.default_rng(0).integers(100, size=(3000, 40)).astype(dtype)
    index = make(X)
    oracle.assert_same([index.get(index.ids)], [X])
    oracle.assert_same(index.query(X[:40], 3), knn(X, X[:40], k=3))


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


def test_a_trial_takes_fill_values_whose_squares_overflow_float32():
    X = np.random.default_rng(0).random((100_000, 32), np.float32)
    X[50_000:] = 1e20 * np.sign(X[50_000:] - 0.5)
    assert len(build_index(X)) == len(X)
