"""Frames are read in the order that their names say, and to the last digit, or are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from entry_points import ESTIMATORS, labels, three_blobs
from models import outcome
from numpy.testing import assert_allclose, assert_array_equal
from optional import pl
from sklearn.base import clone

import nnkit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = three_blobs(60, 3)
FRAMES = {
    "pandas": lambda frame: frame.rename(columns="abc".__getitem__),
    "polars": lambda frame: pl.from_pandas(frame.add_prefix("x")),
    "arrow": lambda frame: pa.Table.from_pandas(frame.add_prefix("x")),
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame.add_prefix("x")),
    "dask": lambda frame: dd.from_pandas(frame.add_prefix("x"), 2),
    "years": lambda frame: frame.rename(columns=lambda j: 2019 + j),
    "dates": lambda frame: frame.rename(columns=lambda j: pd.Timestamp(2020, 1, 1 + j)),
    "pairs": lambda frame: frame.set_axis(pd.MultiIndex.from_product([["x"], frame]), axis=1),
    "positions": lambda frame: frame,
}
MISMATCH = r"(?s)feature names should match.*same order"
ASKED = [
    model
    for model in ESTIMATORS
    if not isinstance(model, nnkit.AgglomerativeClustering | nnkit.SpectralClustering)
]
PAIRED = {
    "knn": lambda X, Q: nnkit.knn(X, Q, k=1),
    "query": lambda X, Q: nnkit.KDTree(X).query(Q),
    "insert": lambda X, Q: nnkit.BruteForce(X).insert(Q),
    "pairwise": nnkit.pairwise_distances,
    "paired": nnkit.paired_distances,
    "hasher": lambda X, Q: nnkit.HyperplaneHasher(4).fit(X).signs(Q),
    "init": lambda X, Q: nnkit.KMeans(60, init=Q).fit(X),
    "minibatch init": lambda X, Q: nnkit.MiniBatchKMeans(60, init=Q).fit(X),
    "partial_fit": lambda X, Q: nnkit.MiniBatchKMeans(2).partial_fit(X).partial_fit(Q),
    "H": lambda X, Q: nnkit.NMF(init="custom", max_iter=2).fit(X, W=np.eye(60), H=Q),
    "sharded": lambda X, Q: nnkit.distributed.ShardedIndex(X).query(Q),
    "distributed": lambda X, Q: nnkit.distributed.PCA(2).fit(X).transform(Q),
}


@pytest.fixture(params=FRAMES)
def frames(request):
    """Return a frame, and the same with its columns in another order."""
    return [FRAMES[request.param](pd.DataFrame(X)[order]) for order in ([0, 1, 2], [2, 0, 1])]


@pytest.mark.parametrize("template", ASKED, ids=repr)
def test_an_estimator_refuses_reordered_columns(template, frames):
    model = clone(template).fit(frames[0], labels(X))
    assert model.n_features_in_ == 3
    expected = outcome(clone(template).fit(X, labels(X)), X)
    assert not np.any(np.sum(np.not_equal(*map(_dense, (outcome(model, frames[0]), expected)))))
    with pytest.raises(ValueError, match=MISMATCH):
        outcome(model, frames[1])


def _dense(answer):
    return answer.toarray() if hasattr(answer, "toarray") else answer


@pytest.mark.parametrize("name", PAIRED)
def test_so_does_every_call_that_takes_two_tables(name, frames):
    PAIRED[name](frames[0], frames[0])
    with pytest.raises(ValueError, match=MISMATCH):
        PAIRED[name](*frames)


def test_reordered_components_are_refused():
    model = nnkit.PCA(2).set_output(transform="pandas")
    with pytest.raises(ValueError, match=MISMATCH):
        model.inverse_transform(model.fit_transform(X).iloc[:, ::-1])


def test_a_frame_without_labels_goes_with_any_other():
    named, bare = pd.DataFrame(X, columns=[2019, 2020, 2021]), pd.DataFrame(X)
    for pair in ((named, bare), (bare, named), (X, bare[[2, 1, 0]][[0, 1, 2]])):
        assert_array_equal(nnkit.knn(*pair, k=1).indices.ravel(), np.arange(60))


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, lambda x: dd.from_dict(x, 1)]
)
@pytest.mark.parametrize("call", [nnkit.KDTree, nnkit.distributed.PCA(1).fit])
def test_a_large_integer_beside_floats_is_refused(frame, call):
    with pytest.raises(ValueError, match=f"Column 'id' of X has the integer {2**60 + 1}"):
        call(frame({"id": [2**60 + 1, 2**60], "x": [0.5, 1.5]}))


PLACES = np.array([[48.86, 2.35], [52.52, 13.40]])


@pytest.mark.parametrize(
    "names",
    [
        ["longitude", "latitude"],
        ["LON", "LAT"],
        ["Lng", "y"],
        ["pickup_long", "pickup_lat"],
        ["decimalLongitude", "decimalLatitude"],
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda X, Q, **geo: nnkit.pairwise_distances(X, Q, **geo),
        lambda X, Q, **geo: nnkit.paired_distances(X, Q, **geo),
        lambda X, Q, **geo: nnkit.knn(X, Q, k=1, **geo),
        lambda X, Q, **geo: nnkit.KDTree(X, **geo).insert(Q),
        lambda X, Q, **geo: nnkit.DBSCAN(**geo).fit(X).predict(Q),
        lambda X, Q, **geo: nnkit.distributed.ShardedIndex(X, **geo).query(Q),
    ],
)
def test_longitude_first_is_refused(names, call):
    swapped = pd.DataFrame(PLACES[:, ::-1], columns=names)
    for pair in ((swapped, PLACES), (PLACES, swapped)):
        with pytest.raises(ValueError, match="order must be latitude, longitude"):
            call(*pair, metric="geo_km")


@pytest.mark.parametrize("names", [["lat", "lon"], ["along", "flat"], ["lon_lat_0", "lon_lat_1"]])
def test_other_names_are_taken_as_given(names):
    found = nnkit.pairwise_distances(pd.DataFrame(PLACES, columns=names), metric="geo_km")
    assert_allclose(found[0, 1], 877, atol=1)


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", "category"])
def test_large_integer_labels_stay_as_they_are(dtype):
    y = pd.Series([2**60 + 1, 2**60 + 2] * 3, dtype=dtype)
    points = np.arange(6)[:, None] % 2 * 10 + np.arange(6)[:, None]
    for model in (nnkit.KNeighborsClassifier(1), nnkit.NearestCentroid()):
        assert model.fit(points, y).predict(points).tolist() == y.tolist()
    both = pd.DataFrame({"a": y, "b": y[::-1].array})
    assert nnkit.KNeighborsClassifier(1).fit(points, both).predict(points).tolist() == [
        list(pair) for pair in zip(y.tolist(), y.tolist()[::-1], strict=True)
    ]
    assert nnkit.silhouette_score(points, y) > 0.5


def test_missing_or_rounded_labels_are_refused():
    model = nnkit.KNeighborsClassifier(1)
    for y in (pd.Series([1, None], dtype="Int64"), pd.Series([True, None], dtype="boolean")):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            model.fit([[0], [1]], y)
    with pytest.raises(ValueError, match="cannot hold exactly"):
        model.fit([[0], [1]], pd.DataFrame({"a": [2**60 + 1, 2**60 + 2], "b": [0.0, 1.0]}))
