"""Gower's distance on frames of numbers, categories, text, flags and dates."""

import pickle
from datetime import date

import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import HAS_POLARS, pl
from scipy import sparse

import nnkit

COLUMNS = {
    "age": [20, 30, None, 60],
    "city": ["Oslo", "Lima", "Oslo", None],
    "member": [True, None, False, True],
    "joined": [date(2020, 1, 1), date(2020, 1, 2), date(2020, 1, 5), None],
    "units": [7.5, 7.5, 7.5, None],
}
# The mean of each pair's terms, over the columns that both rows have.
EXPECTED = np.array([(1 / 4 + 1 + 1 / 4) / 4, 2 / 4, 1 / 2, (1 + 3 / 4) / 3, 3 / 4, 1])
FRAME = pd.DataFrame(COLUMNS)
TABLES = {
    "pandas": FRAME,
    "nullable": FRAME.convert_dtypes().astype({"joined": "datetime64[ms]"}),
    "categories": FRAME.astype({"city": "category", "member": "category"}),
    "zoned": FRAME.assign(joined=pd.to_datetime(FRAME["joined"], utc=True)),
    "arrow": pa.table(COLUMNS),
    "objects": FRAME.to_numpy(),
    "lists": [list(row) for row in zip(*COLUMNS.values(), strict=True)],
}
if HAS_POLARS:
    TABLES["polars"] = pl.DataFrame(COLUMNS)
    TABLES["enum"] = TABLES["polars"].cast({"city": pl.Enum(["Rome", "Oslo", "Lima"])})


def gower(X, Y=None, **params):
    return nnkit.pairwise_distances(X, Y, metric="gower", metric_params=params)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_container_gives_the_worked_answer(table):
    D = gower(table)
    assert_allclose(D[np.triu_indices(4, 1)], EXPECTED)
    assert_array_equal(gower(FRAME, table), D)
    assert_array_equal(
        nnkit.paired_distances(table, FRAME[::-1], metric="gower"), D[::-1].diagonal()
    )
    oracle.assert_same(
        nnkit.BruteForce(FRAME, metric="gower").query(table, 4), oracle.nearest(D, 4)
    )


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_a_long_column_of_pandas_text_reads_as_objects_do(dtype):
    words = np.random.default_rng(0).choice(np.array(["a", "b", "", None]), 1200)
    frame = pd.DataFrame({"word": pd.Series(words, dtype=object), "size": np.arange(1200.0)})
    frame["rank"] = pd.Categorical(np.where(words == "a", np.nan, np.arange(1200) % 3))
    index = nnkit.BruteForce(frame.astype({"word": dtype}), metric="gower")
    D = nnkit.pairwise_distances(frame[:9], frame[:900], "gower", metric_params=index.metric_params)
    found = index.query(frame[:9], 900, where=np.arange(1200) < 900)
    np.testing.assert_array_equal(found.distances, np.sort(D))


def test_one_row_as_a_series_or_a_list():
    index = nnkit.BruteForce(FRAME, metric="gower")
    for row in (FRAME.iloc[1], TABLES["lists"][1]):
        assert_array_equal(index.query(row, 4).distances, np.sort(gower(FRAME)[1]))


def test_unseen_categories_differ_from_all_but_themselves(tmp_path):
    index = nnkit.BruteForce([["a"], ["b"]], metric="gower")
    index.insert([["c"], ["d"]])
    index.save(tmp_path / "index")
    for each in (index, nnkit.load_index(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        found = each.query([["d"], ["e"]], 2)
        oracle.assert_same(found, (np.array([[0.0, 1], [1, 1]]), np.array([[3, 0], [0, 1]])))
        assert each.query(each.get(2), 1).indices == 2


def test_ranges_are_fixed_and_a_term_is_at_most_one():
    index = nnkit.BruteForce([[0, 5], [8, 5]], metric="gower")
    index.insert([[12, 5 + 1e-9]])
    assert_array_equal(index.metric_params["ranges"], [8, 0])
    assert_array_equal(index.query([10, 5], 3).distances, [1 / 8, 1 / 2, 5 / 8])
    assert_array_equal(gower([[0], [2]], [[8]]), [[1], [3 / 4]])


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_fill_values_change_nothing_for_the_other_rows(unit):
    X = unit * np.random.default_rng(0).integers(0, 5, (40, 3))
    filled = np.vstack([X, unit * np.array([[1e20, 1, -1e20], [1e20, 1, 1e30]])])
    D = gower(filled)
    assert_array_equal(D[:40, :40], gower(X))
    assert_allclose(D[40, 41], 1 / 3)
    assert_allclose(gower(unit * np.array([[0], [1e-17], [1], [2]]))[0, 2], 1 / 2)


def test_numbers_as_categories():
    frame = pd.DataFrame({"size": [0, 1, 4], "zip": [10, 11, 90]})
    expected = [0, (1 / 4 + 1) / 2, 1]
    assert_array_equal(gower(frame.astype({"zip": "category"}))[0], expected)
    if HAS_POLARS:
        assert_array_equal(gower(pl.DataFrame(frame).cast({"zip": str}))[0], expected)
    for listed in (["zip"], "zip", [1], [False, True], frame.columns[1:], frame.columns == "zip"):
        assert_array_equal(gower(frame, categorical=listed)[0], expected)
    assert_array_equal(gower(frame, ranges=[4, 0])[0], expected)
    assert_array_equal(gower(frame, categorical=[1], w=[3, 1])[0], [0, (3 / 4 + 1) / 4, 1])


def test_estimators_take_frames():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame({"kind": np.array(["a", "b", "c"])[y], "size": y + rng.random(90)})
    frame.loc[::7, "noise"] = rng.choice(["x", "y"], 13)
    model = nnkit.KNeighborsClassifier(metric="gower").fit(frame, y)
    asked = pl.DataFrame(frame) if HAS_POLARS else frame
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(asked), y)
    with pytest.raises(TypeError, match="Column 'size' of X has text"):
        model.predict(frame.astype({"size": str}))
    for clusterer in (nnkit.DBSCAN(0.2, metric="gower"), nnkit.HDBSCAN(20, metric="gower")):
        assert_array_equal(clusterer.fit_predict(frame), y)
        assert_array_equal(clusterer.predict(frame[:9]), y[:9])
    assert_array_equal(nnkit.cut_tree(nnkit.linkage(frame, metric="gower"), n_clusters=3), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gower(FRAME, w=[1, 1, -1, 1, 1]), "w must be finite and not negative"),
        (lambda: gower(FRAME, w=[0] * 5), "w is zero for every column"),
        (lambda: gower(FRAME, ranges=[1]), r"ranges must have shape \(5,\)"),
        (lambda: gower(FRAME, categorical=["town"]), "but has 'town'"),
        (lambda: gower(FRAME, categorical=[5]), "but has 5"),
        (lambda: gower(FRAME[:1]), "ranges cannot be derived from n_samples=1"),
        (lambda: gower(FRAME, FRAME[FRAME.columns[::-1]]), "feature names should match"),
        (lambda: gower(FRAME, [[1, 2]]), "has 2 columns"),
        (lambda: gower(pd.DataFrame({"a": [[1], [2]]})), "Column 'a' of X has an unhashable"),
        (lambda: gower(sparse.eye_array(3)), "sparse"),
        (lambda: nnkit.knn(FRAME, k=1, metric="nan_euclidean"), "Column 'city' of X has text"),
        (lambda: nnkit.knn([[1], [2]], [["1"]], k=1, metric="gower"), "Column 0 of Q has text"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
