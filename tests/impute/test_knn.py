import pickle
import tracemalloc

import gaps
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS
from sklearn import impute as peer

from nnkit import KNNImputer

RNG = np.random.default_rng(0)
X = gaps.with_gaps(RNG.normal(size=(300, 6)), 0.25, RNG)
X[:, 1], X[2:, 4], X[9], X[:, 5] = np.nan, np.nan, np.nan, RNG.normal(size=300)
X[9, 5] = np.nan


def definition(Q, X, k, D):
    filled = Q.copy()
    for i, j in np.argwhere(np.isnan(Q)):
        order = np.argsort(D[i], kind="stable")
        present = order[~np.isnan(X[order, j])]
        donors = present[D[i, present] < np.inf][:k]
        filled[i, j] = X[donors if len(donors) else present, j].mean() if len(present) else 0
    filled[:, np.isnan(X).all(axis=0)] = 0
    return filled


@settings(max_examples=60)
@given(
    st.sampled_from(list(KINDS)),
    st.sampled_from([1, 3, 8, 40]),
    st.sampled_from([0.05, 0.5, 0.95]),
    st.sampled_from([1, 5, 40, 10**9]),
    st.integers(0, 2**32),
)
def test_ties_go_to_the_first_donors(kind, d, share, k, seed):
    rng = np.random.default_rng(seed)
    rows = gaps.with_gaps(KINDS[kind](rng, (140, d)).astype(float), share, rng)
    X, Q = rows[:120], rows[110:]
    filled = KNNImputer(n_neighbors=k, keep_empty_features=True).fit(X).transform(Q)
    expected = definition(Q, X, k, gaps.nan_euclidean(Q, X))
    assert_allclose(filled, expected, 0, 1e-14 * np.nanmax(np.abs(rows), initial=0))


def manhattan(x, y, missing_values):
    is_shared = (x != missing_values) & (y != missing_values)
    return np.abs(x - y)[is_shared].mean() if is_shared.any() else np.nan


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "distance", "add_indicator": True},
        {"weights": lambda d: 1 / (1 + d), "n_neighbors": 400},
        {"weights": lambda d: None},
        {"missing_values": -9, "add_indicator": True},
        {"missing_values": -9, "metric": manhattan},
    ],
)
def test_agrees_with_scikit_learn(options):
    table = pd.DataFrame(X[:90], columns=list("abcdef")).fillna(
        options.get("missing_values", np.nan)
    )
    ours, theirs = (
        kind(**options).set_output(transform="pandas").fit(table[:70])
        for kind in (KNNImputer, peer.KNNImputer)
    )
    for rows in (table[5:], table[80:81]):
        pd.testing.assert_frame_equal(ours.transform(rows), theirs.transform(rows), atol=1e-6)


def test_empty_columns_can_be_kept():
    options = {"keep_empty_features": True, "add_indicator": True}
    model = KNNImputer(**options).fit(X)
    assert_allclose(model.transform(X), peer.KNNImputer(**options).fit_transform(X), atol=1e-12)
    assert model.get_feature_names_out()[[1, 7]].tolist() == ["x1", "missingindicator_x1"]


def test_gower_makes_units_irrelevant():
    points = X[:, [0, 2, 3, 5]]
    D = gaps.gower(points, points, np.nanmax(points, axis=0) - np.nanmin(points, axis=0))
    units = 2.0 ** np.array([0, 30, -30, 5])
    filled = KNNImputer(metric="gower").fit_transform(points * units) / units
    assert_allclose(np.delete(filled, 9, 0), np.delete(definition(points, points, 5, D), 9, 0))
    assert_allclose(filled[9], np.nanmean(points, axis=0))


def test_the_same_bits_on_any_threads_batch_or_pickle():
    points = gaps.with_gaps(RNG.integers(0, 4, (3000, 5)), 0.2, RNG)
    model = KNNImputer(n_neighbors=500, weights="distance", n_jobs=3).fit(points)
    filled = model.transform(points)
    model = pickle.loads(pickle.dumps(model.set_params(n_jobs=1)))
    for rows in (slice(1), slice(2900, None)):
        assert_array_equal(model.transform(points[rows]), filled[rows])


def test_only_copy_false_changes_the_input():
    points = np.asfortranarray(X[:, [0, 2, 3]], np.float32)
    before = points.copy()
    filled = KNNImputer().fit_transform(points)
    assert_array_equal(points, before)
    model = KNNImputer(copy=False).fit(points)
    assert model.transform(points) is points
    assert_array_equal(points, filled, strict=True)
    assert_array_equal(model.transform(before), filled)


def test_memory_is_linear():
    points = gaps.with_gaps(RNG.normal(size=(6000, 4)), 0.2, RNG)
    tracemalloc.start()
    KNNImputer().fit_transform(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * points.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing_values": -1}, "NaN at row 0, column 1, but missing_values is -1"),
        ({"missing_values": "?"}, "must be a number"),
        ({"metric": "euclidean"}, "nan_euclidean"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"weights": "near"}, "weights"),
        ({"weights": lambda d: -d - 1}, "negative"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**options).fit_transform([[1, np.nan], [2, 3]])


@pytest.mark.parametrize("gap", [np.nan, 0, 1])
def test_the_indicator_marks_what_transform_does(gap):
    X = np.array([[2, gap, 3], [4, 5, 6], [7, 8, gap]])
    model = KNNImputer(missing_values=gap, add_indicator=True).fit(X)
    assert model.indicator_.features_.tolist() == [1, 2]
    assert (model.indicator_.transform(X) == model.transform(X)[:, 3:]).all()
    assert KNNImputer(missing_values=gap).fit(X).indicator_ is None
