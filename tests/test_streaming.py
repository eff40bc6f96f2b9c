"""A memory-mapped array is read in blocks, and gives what it would in memory."""

import sys
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from process import SANITIZED, run_python
from scipy.spatial.distance import cdist
from sklearn.base import clone

import nnkit
from nnkit import _streaming


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_streaming, "BLOCK_VALUES", 900)


def mapped(X, order="C"):
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, X.dtype, "w+", shape=X.shape, order=order)
    array[:] = X
    array.flags.writeable = False
    assert _streaming.is_streamed(array)
    return array


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.integers(101, 200)), draw(st.sampled_from([2, 7, 24]))
    X = rng.normal(size=(n, d)) + 4 * rng.integers(3, size=(n, 1)) + 20
    X = X.astype(draw(st.sampled_from(["f4", ">f8", "u1", "f2", "i8"])))
    return X, mapped(X, draw(st.sampled_from("CF"))), rng


@settings(max_examples=40)
@given(tables(), st.sampled_from(["euclidean", "cosine", "l1", "geo_km"]), st.integers(1, 100))
def test_knn(case, metric, k):
    X, file, rng = case
    Q = X[rng.integers(len(X), size=101)] + 1
    options = {"k": k, "metric": metric if X.shape[1] == 2 else metric.replace("geo_km", "l2")}
    assert_array_equal(nnkit.knn(file, **options), nnkit.knn(X, **options))
    assert_array_equal(nnkit.knn(file, Q[0], **options), nnkit.knn(X, Q[0], **options))
    for data, queries in [(file, Q), (file, mapped(Q)), (X, mapped(Q))]:
        assert_array_equal(nnkit.knn(data, queries, **options), nnkit.knn(X, Q, **options))


@settings(max_examples=40)
@given(
    tables(),
    st.sampled_from(["euclidean", "cosine", "manhattan"]),
    st.sampled_from(["k-means++", "random", "far"]),
    st.sampled_from([{}, {"tol": 0}, {"tol": 0, "label_tol": 0.03}]),
    st.booleans(),
)
def test_kmeans(case, metric, init, stopping, weighted):
    X, file, rng = case
    weights = rng.random(len(X)) * (np.arange(len(X)) > 60) if weighted else None
    init = -99 * rng.random((4, X.shape[1])) if init == "far" else init
    model = nnkit.KMeans(4, init=init, n_init=1, metric=metric, random_state=0, **stopping)
    expected = clone(model).fit(X, sample_weight=weights)
    model.fit(file, sample_weight=weights)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-14)
    assert model.inertia_ == pytest.approx(expected.inertia_, 1e-12)
    assert weighted or model.n_iter_ == expected.n_iter_
    assert_array_equal(model.predict(file), model.labels_)
    assert_allclose(model.transform(file), model.transform(X), 1e-12)
    assert model.score(file, sample_weight=weights) == pytest.approx(-model.inertia_, 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_kmeans_of_short_rows_that_are_read_in_place(dtype, algorithm):
    X = np.random.default_rng(0).random((500, 3)).astype(dtype)
    model = nnkit.KMeans(9, init=np.vstack([X[:8], [9, 9, 9]]), tol=0, algorithm=algorithm)
    expected = clone(model).fit(X)
    assert model.fit(mapped(X)).n_iter_ == expected.n_iter_ > 10
    assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize(("n", "d"), [(400, 6), (30, 70)])
@pytest.mark.parametrize("last", [1, 1e-9])
def test_pca(n, d, last):
    X = np.random.default_rng(0).normal(size=(n, d)) * np.geomspace(1, last, d) + 100
    model, expected = nnkit.PCA(5).fit(mapped(X, "F")), nnkit.PCA(5).fit(X)
    assert_allclose(model.singular_values_, np.linalg.svd(X - X.mean(axis=0))[1][:5], 1e-6)
    assert_allclose(model.components_, expected.components_, atol=1e-7)
    for method, rows in [("transform", X), ("inverse_transform", np.tile(X[:, :5], (9, 1)))]:
        assert_array_equal(getattr(model, method)(mapped(rows)), getattr(model, method)(rows))


def test_errors_name_the_row_in_the_whole_file():
    X = np.full((500, 2), 1e-200)
    with pytest.raises(ValueError, match="largest magnitude in X is 1e-200"):
        nnkit.PCA().fit(mapped(X))
    X[400] = 95, 0
    assert nnkit.knn(mapped(X), [90, 0], k=1).indices == 400
    with pytest.raises(ValueError, match="latitude 95 at row 400"):
        nnkit.knn(mapped(X), k=1, metric="geo_km")
    with pytest.raises(ValueError, match="X has 2 features"):
        nnkit.KMeans(1).fit(np.eye(3)).predict(mapped(X))
    X[450, 1] = np.nan
    with pytest.raises(ValueError, match="Q has NaN at row 450, column 1"):
        nnkit.knn(np.eye(2), mapped(X), k=1)


@pytest.mark.skipif(sys.platform != "linux" or SANITIZED, reason="needs Linux's RLIMIT_DATA")
def test_a_file_larger_than_the_memory_that_the_process_may_allocate(tmp_path):
    run_python(f"""
        import numpy as np, nnkit
        from nnkit import _streaming
        from process import limit_memory

        _streaming.BLOCK_VALUES //= 4
        X = np.memmap({str(tmp_path / "rows")!r}, np.uint8, "w+", shape=(375_000, 200))
        X[-3:] = np.arange(250, 253)[:, None]  # the rest of the file is a hole, which reads as 0
        kmeans, pca = nnkit.KMeans(2, init=X[[0, -1]]).fit(X[-9000:]), nnkit.PCA(1).fit(X[-9000:])
        limit_memory(2 * X.nbytes // 3)
        assert nnkit.knn(X, X[-1], k=3).indices.tolist() == [374_999, 374_998, 374_997]
        assert kmeans.fit(X).cluster_centers_[:, 0].tolist() == [0, 251]
        assert np.allclose(pca.fit(X).mean_, 753 / len(X))
        try:
            X.copy()
        except MemoryError:
            raise SystemExit(0)
        raise SystemExit("The limit did not hold.")
    """)
