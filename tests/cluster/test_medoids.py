"""A fit ends where no swap helps, whatever the metric and wherever its distances come from."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from process import run_python
from samples import blobs, col, problems
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import nnkit
from nnkit import KMedoids
from nnkit._core.runtime.team import supported_levels
from nnkit.cluster._medoids import rows as medoid_rows

METHODS = ["silhouette", "elbow", "gap", "cv"]


@pytest.fixture(autouse=True)
def _screen_small_tables(monkeypatch):
    monkeypatch.setattr(medoid_rows, "_UNSCREENED_ROWS", 0)


def best_swap(D, medoids, weights):
    """Return the least cost after swapping one medoid for a row that has any weight."""
    rests = (D[:, np.delete(medoids, i)].min(axis=1, initial=np.inf) for i in range(len(medoids)))
    return min((weights @ np.minimum(D[:, weights > 0], rest[:, None])).min() for rest in rests)


def assert_settled(model, D, weights=None, atol=0):
    weights = np.ones(len(D)) if weights is None else weights
    to_medoids = D[:, model.medoid_indices_]
    cost = weights @ to_medoids.min(axis=1)
    assert_allclose(model.inertia_, cost, 1e-9, atol)
    assert_allclose(
        to_medoids[np.arange(len(D)), model.labels_], to_medoids.min(axis=1), 1e-9, atol
    )
    assert best_swap(D, model.medoid_indices_, weights) >= cost * (1 - 1e-8) - atol
    assert (np.diff(model.medoid_indices_) > 0).all()


@pytest.mark.filterwarnings("ignore:Only .* distinct")
@settings(max_examples=80)
@given(problems(), st.sampled_from([1, 2, 3, 8]), st.booleans())
def test_no_swap_lowers_the_cost_on_awkward_rows(case, k, weighted):
    X, n = case.X[:260], len(case.X[:260])
    weights = np.append(1, case.rng.integers(0, 4, n - 1)) if weighted else None
    init = case.rng.choice(["k-medoids++", "random"])
    model = KMedoids(min(k, n), **case.options, init=init, random_state=0)
    model.fit(X, sample_weight=weights)
    D = oracle.distances(X, X, **case.options)
    assert_settled(model, D, weights, 1e-9 * (case.metric in ("cosine", "haversine", "geo_km")))
    assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_every_source_of_distances_gives_the_same_medoids(metric, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.float32(rng.random((600, 30)) * (rng.random((600, 30)) < 0.4))
    weights, D = rng.integers(0, 3, 600), cdist(X, X, metric)

    def fit(data, metric=metric, **options):
        return KMedoids(7, metric=metric, random_state=0, **options).fit(data, None, weights)

    expected = fit(X, n_jobs=1)
    assert_settled(expected, D, weights)
    others = [
        fit(X, n_jobs=3),
        fit(X.astype(float)),
        fit(sparse.csr_array(X)),
        fit(D, "precomputed"),
    ]
    monkeypatch.undo()
    others.append(fit(X))
    monkeypatch.setattr(medoid_rows, "_MATRIX_BYTES", 0)
    for model in [*others, fit(X), fit(sparse.csr_array(X))]:
        assert_array_equal(model.medoid_indices_, expected.medoid_indices_)
        assert_array_equal(model.labels_, expected.labels_)
    for model in (expected, others[2]):
        for Q in (X[:9], sparse.csr_array(X[:9])):
            assert_allclose(model.transform(Q), D[:9, model.medoid_indices_], 1e-9, 1e-15)
    assert_array_equal(others[3].transform(D[:9]), D[:9, expected.medoid_indices_])
    assert others[3].cluster_centers_ is None
    assert others[3].score(D, None, weights) == pytest.approx(-expected.inertia_)
    assert expected.score(X, None, weights) == -expected.inertia_


def test_trying_central_rows_first_still_ends_where_no_swap_helps():
    rng = np.random.default_rng(0)
    X = rng.random((2500, 6)) * (rng.random((2500, 6)) < 0.9)
    dense, thin = (KMedoids(4, random_state=0).fit(x) for x in (X, sparse.csr_array(X)))
    assert_settled(dense, cdist(X, X))
    assert_array_equal(thin.medoid_indices_, dense.medoid_indices_)


def test_a_seed_gives_the_same_medoids_on_any_instruction_set():
    code = """
        import numpy as np, nnkit
        X = np.random.default_rng(0).integers(0, 9, (2600, 12)) / 7
        for metric in ("euclidean", "manhattan"):
            model = nnkit.KMedoids(9, metric=metric, random_state=0, n_jobs={}).fit(X)
            print(model.medoid_indices_, model.inertia_.hex())
    """
    levels = enumerate({"baseline", supported_levels()[-1]}, 1)
    assert len({run_python(code.format(n), NNKIT_SIMD=level).stdout for n, level in levels}) == 1


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("fill", [1e20, -3e38, 1e140])
@pytest.mark.parametrize("k", [1, 4])
def test_a_fill_value_takes_one_medoid_and_leaves_the_rest_alone(metric, fill, k):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = KMedoids(k + 1, metric=metric, random_state=0).fit(np.vstack([X, [[fill] * 3] * 500]))
    assert model.medoid_indices_[-1] == 300
    D = oracle.distances(X, X, metric)
    assert best_swap(D, model.medoid_indices_[:-1], np.ones(300)) >= model.inertia_ * (1 - 1e-9)


def test_a_weight_counts_as_copies_of_the_row():
    X, counts = blobs(5, 200, spread=2)[0], np.random.default_rng(0).integers(0, 4, 200)
    weighted = KMedoids(5, random_state=0).fit(X, sample_weight=counts)
    repeated = KMedoids(5, random_state=0).fit(np.repeat(X, counts, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_array_equal(
        repeated.medoid_indices_, (np.cumsum(counts) - counts)[weighted.medoid_indices_]
    )


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        model = KMedoids(3).fit(col(5, 5, 5, 7))
    assert (model.inertia_, model.medoid_indices_.tolist()) == (0, [0, 1, 3])


def test_starts_and_limits():
    X = np.random.default_rng(0).random((700, 2))
    one, many = (KMedoids(20, n_init=n, random_state=0).fit(X) for n in (1, 8))
    assert many.inertia_ < one.inertia_
    again = KMedoids(20, init=one.medoid_indices_[::-1]).fit(X)
    assert (again.medoid_indices_.tolist(), again.n_iter_) == (one.medoid_indices_.tolist(), 1)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        KMedoids(20, max_iter=1, random_state=0).fit(X)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"init": [0, 0]}, np.eye(4), "distinct row numbers"),
        ({"init": [0, 4]}, np.eye(4), "from 0 to 3"),
        ({"init": np.eye(4)[:2]}, np.eye(4), "2 row numbers"),
        ({"metric": "inner_product"}, np.eye(4), "needs a true distance"),
        ({"metric": "precomputed"}, np.triu(np.ones((4, 4)), 1), "symmetric"),
        ({"metric": "precomputed"}, sparse.csr_array(1 - np.eye(4)), "must be dense"),
        ({}, 1 - np.eye(4), "metric='precomputed'"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KMedoids(2, **options).fit(X)


@pytest.mark.parametrize("kind", [nnkit.KMeans, nnkit.MiniBatchKMeans, nnkit.NearestCentroid])
@pytest.mark.parametrize("metric", ["canberra", "precomputed", lambda a, b: 0])
def test_a_method_that_needs_centres_names_this_one(kind, metric):
    with pytest.raises(ValueError, match="KMedoids clusters"):
        kind(metric=metric).fit(np.eye(9), np.arange(9) % 2)


def circular(a, b):
    return np.minimum(abs(a - b), 1 - abs(a - b)).sum()


def kinds_of_table():
    """Yield rows in three groups, of each kind that only some metrics take, with their options."""
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    flags = (np.arange(48) % 3 == groups[:, None]) ^ (rng.random((60, 48)) < 0.05)
    wrapped = (groups[:, None] / 3 + rng.normal(0, 0.02, (60, 2))) % 1
    gappy = np.where(rng.random((60, 6)) < 0.15, np.nan, groups[:, None] + rng.random((60, 6)) / 4)
    plans = pd.Categorical(np.array(["free", "team", "firm"])[groups])
    frame = pd.DataFrame({"plan": plans, "town": np.array([*"abc"])[groups], "spend": gappy[:, 0]})
    frame["age"] = 20 * groups + rng.normal(30, 3, 60)
    yield pytest.param(nnkit.Bits(np.packbits(flags, axis=1)), {"metric": "hamming"}, id="Bits")
    yield pytest.param(flags, {"metric": "dice"}, id="flags")
    yield pytest.param(sparse.csr_array(flags), {"metric": "jaccard"}, id="sparse flags")
    yield pytest.param(wrapped, {"metric_params": {"boxsize": 1}}, id="box")
    yield pytest.param(wrapped, {"metric": circular}, id="callable")
    yield pytest.param(gappy, {"metric": "nan_euclidean"}, id="gaps")
    yield pytest.param(frame, {"metric": "gower"}, id="frame")


@pytest.mark.parametrize(("X", "options"), list(kinds_of_table()))
def test_each_kind_of_table(X, options):
    D = nnkit.pairwise_distances(X, **options)
    choices = (nnkit.choose_k(X, [2, 3, 4], method=x, random_state=0, **options) for x in METHODS)
    for model in (KMedoids(3, random_state=0, **options).fit(X), *(x.model for x in choices)):
        assert same_partition(model.labels_, np.arange(60) % 3)
        assert_settled(model, D)
        assert_array_equal(model.predict(X), model.labels_)
        assert_allclose(model.transform(X), D[:, model.medoid_indices_], 1e-12)
        assert type(model.cluster_centers_) is type(X)
    nearest = np.sort(D)[:, 1:3]
    assert_allclose(nnkit.knn_graph(X, 2, **options).distances, nearest, 1e-12)
    assert_allclose(nnkit.k_distances(X, 2, **options), np.sort(nearest[:, 1]), 1e-12)


def test_rows_that_share_no_column():
    X = [[0, np.nan, 1], [1, np.nan, 1], [8, np.nan, np.nan], [9, np.nan, 1]]
    model = KMedoids(2, metric="nan_euclidean", random_state=0).fit(X)
    assert model.predict([[np.nan, 1, np.nan]]).tolist() == [-1]
    assert np.isnan(model.transform([[np.nan, 1, np.nan]])).all()
    with pytest.raises(ValueError, match="k-medoids"):
        model.fit([*X, [np.nan, 1, np.nan]])


def test_a_metric_that_raises_leaves_the_model_as_it_was():
    X = blobs(3, 30)[0]
    model = KMedoids(3, random_state=0).fit(X)
    with pytest.raises(ZeroDivisionError):
        model.set_params(metric=lambda a, b: 1 / 0).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
