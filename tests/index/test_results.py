"""Using what a search returns, and measuring how much of the truth that is."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from optional import pl
from samples import curved_sheet

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, Neighbors

BIG = 2**60 + 1
FOUND = Neighbors(np.array([[0, np.inf], [0, 1]]), np.array([[1, -1], [2, 0]]))
COLUMNS = {"n": [BIG, 1, 2], "x": [0.0, 1.0, 2.0], "flag": [True, False, True], "s": list("abc")}


def test_found():
    assert FOUND.found.tolist() == [[True, False], [True, True]]


def test_take_from_lists_and_dicts():
    assert FOUND.take(["a", ["b"], "c"]) == [[["b"], None], ["c", "a"]]
    assert KDTree([[0], [1]], ids=[BIG, 4]).query([0], 2).take({4: "b", BIG: "a"}) == ["a", "b"]


def test_take_from_arrays():
    assert FOUND.take(np.array(COLUMNS["n"])).tolist() == [[1, None], [2, BIG]]
    assert FOUND.take(np.array(COLUMNS["s"])).tolist() == [["b", None], ["c", "a"]]
    assert np.isnat(FOUND.take(np.arange(3).astype("M8[D]"))).tolist() == [[0, 1], [0, 0]]
    expected = np.float32([[[2, 3], [np.nan, np.nan]], [[4, 5], [0, 1]]])
    assert_array_equal(FOUND.take(np.arange(6, dtype="f4").reshape(3, 2)), expected, strict=True)
    whole = Neighbors(FOUND.distances[1], FOUND.indices[1])
    assert_array_equal(whole.take(np.int8([5, 6, 7])), np.int8([7, 5]), strict=True)


def test_take_from_pandas_by_position():
    frame = pd.DataFrame(COLUMNS, index=[2, 2, -1]).astype({"s": "category"})
    taken = FOUND.take(frame)
    assert taken.loc[(0, 1)].isna().all()
    assert taken.loc[1].to_dict("list") == {key: [x[2], x[0]] for key, x in COLUMNS.items()}
    assert taken.index.names == ["query", "rank"]
    for name in frame:
        pd.testing.assert_series_equal(FOUND.take(frame[name]), taken[name])


def test_take_from_polars():
    frame = pl.DataFrame(COLUMNS)
    expected = {key: [x[1], None, x[2], x[0]] for key, x in COLUMNS.items()}
    assert FOUND.take(frame).to_dict(as_series=False) == expected
    assert FOUND.take(frame["n"]).to_list() == expected["n"]


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pd.DataFrame])
def test_take_needs_a_value_for_each_id(form):
    with pytest.raises(ValueError, match="id 2 was found"):
        FOUND.take(form([1.0, 2.0]))
    nothing = Neighbors(np.full(2, np.inf), np.full(2, -1))
    assert pd.isna(np.asarray(nothing.take(form([1.0])))).ravel().tolist() == [True, True]


def test_take_refuses_a_scalar():
    with pytest.raises(TypeError, match="not str"):
        FOUND.take("abc")


@pytest.mark.parametrize("index_type", [BruteForce, IVFIndex, KDTree, LSHIndex])
def test_an_exact_search_has_full_recall(index_type):
    index = index_type(np.zeros((20, 2)))
    assert index.recall == index.measure_recall([[0, 1]]) == 1
    with pytest.raises(ValueError, match="at least one query"):
        index.measure_recall(np.empty((0, 2)))
    with pytest.raises(ValueError, match="only 20 points"):
        index.measure_recall([0, 1], 21)


def test_measured_recall_is_the_share_of_true_neighbours():
    Q, X = np.split(curved_sheet(40_000), [40])
    index = LSHIndex(X, target_recall=0.7, random_state=0)
    true = oracle.nearest(oracle.distances(Q, X), 10)[1]
    share = np.mean([np.isin(*pair) for pair in zip(true, index.query(Q, 10).indices, strict=True)])
    assert index.measure_recall(Q) == share < 1
