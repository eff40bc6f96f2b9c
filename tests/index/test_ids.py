"""The user's own ids: their limits, the forms that they come in, and what is refused."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from optional import pl
from oracle import assert_same
from scipy import sparse

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, build_index, load_index

LAST = 2**63 - 1
X = np.arange(8.0).reshape(4, 2)


@pytest.fixture(params=[BruteForce, IVFIndex, KDTree, LSHIndex, build_index])
def make(request):
    return request.param


def test_ties_go_to_the_point_that_came_first(make):
    index = make(np.zeros((4, 2)), ids=[9, 2, LAST, 0])
    assert index.query([0, 0], 4).indices.tolist() == [9, 2, LAST, 0]
    index.upsert([0, 0], 2)
    assert [i for _, i in index.iter_nearest([0, 0])] == index.ids.tolist() == [9, LAST, 0, 2]
    assert index.query_pairs(0).tolist() == [
        [0, 2],
        [0, 9],
        [0, LAST],
        [2, 9],
        [2, LAST],
        [9, LAST],
    ]


def test_ids_that_permute_the_rows_are_kept(make):
    index = pickle.loads(pickle.dumps(make(X, ids=[0, 2, 1, 3])))
    assert index.query(X).indices.ravel().tolist() == [0, 2, 1, 3]


def test_default_ids_continue_above_every_id_ever_given(make):
    index = make(X, ids=[5, 70, 1, 2])
    index.delete(70)
    assert index.insert(X[:2]).tolist() == [71, 72]
    assert index.insert(X[0], 70).tolist() == [70]
    assert index.next_id == 73


def test_default_ids_run_out_at_the_last(make, tmp_path):
    index = make(X[:1], ids=[LAST - 1])
    assert index.insert(X[1]).tolist() == [LAST]
    index.save(tmp_path / "index")
    for full in (index, load_index(tmp_path / "index")):
        with pytest.raises(ValueError, match="Pass ids of your own"):
            full.insert(X[2])
        assert full.insert(X[:0]).tolist() == []
        assert full.insert(X[2], [0]).tolist() == [0]


@pytest.mark.parametrize("form", [tuple, np.uint8, np.uint64, pd.Series, pd.Index, pl.Series])
def test_ids_in_any_form(form):
    index = KDTree(X, ids=form([7, 5, 3, 1]))
    assert_same([index.get(form([3, 7]))], [X[[2, 0]]])
    assert index.query(X[0], 3, where=form([1, 5, 200])).indices.tolist() == [5, 1, -1]


def test_an_index_owns_its_ids(make):
    ids, more = np.array([7, 5, 3, 1]), np.array([9])
    index = make(X, ids=ids)
    returned = index.insert(X[0], more)
    for array in (ids, more, returned, index.ids, index.get([7])):
        array[:] = 8
    assert index.ids.tolist() == [7, 5, 3, 1, 9]
    assert index.get(7).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2, 3], r"shape \(4,\)"),
        ([[1, 2], [3, 4]], r"shape \(4,\)"),
        ([1, 2, 3, -1], "at least 0"),
        ([1, 2, 3, 2], "2 more than once"),
        ([1.0, 2.0, 3.0, 4.0], "integers"),
        (list("abcd"), "integers"),
        ([True, False, True, True], "integers"),
        ([1, 2, 3, 2**64], "64-bit integers"),
        (np.uint64([1, 2, 3, 2**63]), r"below 2\*\*63"),
        ({1, 2, 3, 4}, "in order"),
        (np.ma.masked_equal([1, 2, 3, 4], 2), "masked"),
    ],
)
def test_bad_ids_are_refused(make, ids, message):
    index = make(X, ids=[10, 11, 12, 13])
    for call in (make, index.insert, index.upsert):
        with pytest.raises((TypeError, ValueError), match=message):
            call(X, ids=ids)
    assert (index.ids.tolist(), index.next_id) == ([10, 11, 12, 13], 14)


@pytest.mark.parametrize("ids", [None, [0, 7, 5, 3]])
def test_membership(make, ids):
    index = make(X, ids=ids)
    index.delete(3)
    assert np.uint8(0) in index
    assert not any(i in index for i in (3, 4, -1, LAST, 2**70))
    for wrong in ("0", 0.0, True, [0], None):
        with pytest.raises(TypeError, match="must be an integer"):
            _ = wrong in index


@pytest.mark.parametrize("metric", ["cosine", "geo_km"])
@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_get_returns_rows_as_given(index_type, metric, tmp_path):
    rows = np.random.default_rng(0).uniform(-80, 80, (50, 2)).astype(np.float32)
    index = index_type(rows[:40], metric=metric)
    index.insert(rows[40:])
    index.save(tmp_path / "index")
    for each in (index, load_index(tmp_path / "index")):
        for ids in (45, [], [3, 45, 3], [[1, 2], [4, 49]]):
            assert_same([each.get(ids)], [rows[ids]])
        with pytest.raises(ValueError, match="50, which is not in the index"):
            each.get([0, 50])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sparse_index_takes_ids(metric):
    index = BruteForce(sparse.csr_array(X), ids=[7, 5, 3, 1], metric=metric)
    index.upsert(sparse.csr_array([[9.0, 0], [0, 9]]), [5, 2])
    assert index.get([5, 7, 5]).toarray().tolist() == [[9, 0], [0, 1], [9, 0]]
    assert index.query([9, 0], 2, where={5}).indices.tolist() == [5, -1]


@pytest.mark.parametrize("ids", [None, [3, 2, 1, 0]])
def test_filters_by_id(make, ids):
    index = make(X, ids=ids)
    for nothing in ([], set(), range(0), [-1, 4, LAST], np.uint64([2**64 - 1])):
        assert not index.query(X, 2, where=nothing).found.any()
        assert len(index.query_radius(X, 99, where=nothing).indices) == 0
    assert index.query(X[0], 2, where=[2, 2]).indices.tolist() == [2, -1]
    for wrong, message in [([[1], [2]], "1-D"), (2, "1-D"), ([0.5], "integer"), ([True], "list")]:
        with pytest.raises((TypeError, ValueError), match=message):
            index.query(X, where=wrong)


def test_a_mask_of_integers_is_not_taken_for_ids(make):
    with pytest.raises(ValueError, match=r"astype\(bool\)"):
        make(X).query(X, where=[0, 0, 1, 1])


def test_a_few_ids_cost_no_pass_over_the_rest():
    """Any such pass in NumPy would allocate in proportion to the index."""
    rng = np.random.default_rng(0)
    index = BruteForce(rng.random((200_000, 2)), ids=rng.permutation(200_000) << 40)

    def use(i):
        index.insert([0.5, 0.5], i)
        index.upsert([0.25, 0.5], i)
        assert i in index
        assert index.get(i).tolist() == [0.25, 0.5]
        index.delete(i)

    for _ in range(2):  # until every array has grown
        use(1)
    tracemalloc.start()
    for i in range(2, 50):
        use(i)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
