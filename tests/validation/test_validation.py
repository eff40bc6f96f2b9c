"""Data as users hold it gives the clean array's result, and bad input an error with its cause."""

import numpy as np
import pandas as pd
import pytest
from holders import HOLDERS
from optional import HAS_POLARS, pl
from oracle import assert_same

from nnkit import BruteForce, KDTree, build_index, knn, paired_distances, pairwise_distances

CLEAN = np.random.default_rng(0).integers(0, 100, size=(80, 3)).astype(np.float64)
TAKE_DATA = [
    BruteForce,
    KDTree,
    build_index,
    pairwise_distances,
    lambda X: knn(X, k=1),
    lambda X: paired_distances(X, X),
]
TAKE_QUERIES = [
    BruteForce(CLEAN).query,
    KDTree(CLEAN).query,
    lambda Q: KDTree(CLEAN).query_radius(Q, 1),
    lambda Q: BruteForce(CLEAN).count_radius(Q, 1),
    lambda Q: knn(CLEAN, Q, k=1),
    lambda Q: pairwise_distances(CLEAN, Q),
]


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_any_container(hold):
    expected = knn(CLEAN, CLEAN[:40], k=3)
    for index_type in (BruteForce, KDTree):
        assert_same(index_type(hold(CLEAN)).query(hold(CLEAN[:40]), 3), expected)
    assert_same(knn(hold(CLEAN), hold(CLEAN[:40]), k=3), expected)
    np.testing.assert_allclose(pairwise_distances(hold(CLEAN)), pairwise_distances(CLEAN), 1e-6)


def test_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", CLEAN)
    assert_same(knn(np.load(tmp_path / "X.npy", mmap_mode="r"), k=2), knn(CLEAN, k=2))


@pytest.mark.parametrize(
    ("dtype", "stored"), {"?": "f4", "u1": "f4", "i2": "f4", "f2": "f4", "i4": "f8"}.items()
)
def test_stored_precision(dtype, stored):
    assert pairwise_distances(CLEAN.astype(dtype)).dtype == stored


@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_queries_are_never_narrowed(index_type):
    found = index_type(np.float32([[0], [2]])).query([1 + 2.0**-40])
    assert (found.indices[0], found.distances[0]) == (1, 1 - 2.0**-40)


def with_entry(value, dtype=np.float64):
    X = CLEAN.astype(dtype)
    X[17, 2] = value
    return X


HERE = "row 17, column 2"
BAD_TABLES = {
    "NaN": (with_entry(np.nan), f"NaN at {HERE}"),
    "inf": (with_entry(-np.inf, np.float32), f"infinite value at {HERE}"),
    "huge": (with_entry(1e160), f"1e\\+160 at {HERE}"),
    "masked": (np.ma.masked_invalid(with_entry(np.nan)), f"masked entry at {HERE}"),
    "None": (with_entry(None, object), f"NoneType.* at {HERE}"),
    "text": (with_entry("7", object).tolist(), f"text.* at {HERE}"),
    "all text": (CLEAN.astype(str), "holds text"),
    "complex": (CLEAN + 0j, "complex numbers"),
    "dates": (CLEAN.astype(int).astype("datetime64[s]"), "dates"),
    "large integer": (with_entry(2**53 + 1, np.int64), f"9007199254740993 at {HERE}"),
    "large integer in a list": (with_entry(2**53 + 1, object).tolist(), f"0993 at {HERE}"),
    "large integer in a frame": (
        pd.DataFrame({"a": [0.5], "b": [0.5], "time": [2**62 + 1]}),
        "'time'.*cannot hold exactly",
    ),
    "missing in pandas": (pd.DataFrame(with_entry(np.nan)).astype("Int64"), "17"),
    "ragged": ([[1, 2, 3], [4, 5]], "equal length"),
    "3-D": (np.zeros((2, 2, 3)), "must be 2-D"),
    "scalar": (3.0, "must be 2-D"),
}
if HAS_POLARS:
    BAD_TABLES["missing in polars"] = (
        pl.DataFrame({"a": [1, 2], "b": [1, None], "c": [1, 2]}),
        "row 1",
    )


@pytest.mark.parametrize(("table", "message"), BAD_TABLES.values(), ids=BAD_TABLES)
def test_bad_tables(table, message):
    for call in TAKE_DATA + TAKE_QUERIES:
        with pytest.raises((TypeError, ValueError), match=message):
            call(table)


@pytest.mark.parametrize(
    ("table", "message"), [(CLEAN * 1e-160, "Rescale"), (np.empty((4, 0)), "no columns")]
)
def test_bad_data(table, message):
    for call in TAKE_DATA:
        with pytest.raises(ValueError, match=message):
            call(table)


def test_queries_of_another_width():
    for call in TAKE_QUERIES:
        with pytest.raises(ValueError, match="has 2 columns, but the data has 3"):
            call(CLEAN[:, :2])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_must_agree(frame):
    X, Q = frame({"lat": [1.0], "lon": [2.0]}), frame({"lon": [2.0], "lat": [1.0]})
    for call in (KDTree(X).query, lambda Q: knn(X, Q, k=1), lambda Q: pairwise_distances(X, Q)):
        with pytest.raises(ValueError, match=r"\['lon', 'lat'\].*\['lat', 'lon'\]"):
            call(Q)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "hammock"}, "metric must be one of 'euclidean'"),
        ({"metric": 3}, "metric must be one of"),
        ({"metric": "minkowski", "p": 0}, "p must be above 0"),
        ({"metric": "minkowski", "p": np.nan}, "p must be a number, not nan"),
        ({"p": 3}, "needs metric='minkowski'"),
        ({"metric": "geo_km"}, "needs 2 columns"),
        ({"n_jobs": 0}, "n_jobs must not be 0"),
        ({"n_jobs": 1.5}, "n_jobs must be an integer"),
        ({"leaf_size": 0}, "leaf_size must be at least 1"),
        ({"split": "mean"}, "split must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KDTree(CLEAN, **options)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("query", {"k": 0}, "k must be at least 1"),
        ("query", {"k": 2.0}, "k must be an integer"),
        ("query", {"k": True}, "k must be an integer"),
        ("query", {"k": 81}, "only 80 points"),
        ("query", {"max_distance": np.nan}, "max_distance must be a number, not nan"),
        ("query", {"where": [1.0, 5.0]}, "boolean mask"),
        ("query", {"where": [True]}, r"shape \(80,\)"),
        ("query_radius", {"r": -1}, "r must be at least 0"),
        ("count_radius", {"r": [1, np.nan]}, "nan at position 1"),
        ("count_radius", {"r": [1, 2, 3]}, "each of the 2 queries"),
    ],
)
def test_bad_search_options(method, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(BruteForce(CLEAN), method)(CLEAN[:2], **options)


def test_latitudes_out_of_range_name_the_likely_cause():
    with pytest.raises(ValueError, match="geo_km"):
        KDTree([[51.5, -0.1]], metric="haversine")
    with pytest.raises(ValueError, match="swapped"):
        knn([[35.7, 139.7]], [139.7, 35.7], k=1, metric="geo_km")
