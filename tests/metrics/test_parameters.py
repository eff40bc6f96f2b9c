"""Weights, and the metrics that are Euclidean after a transform."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import curved_sheet
from scipy.spatial.distance import cdist

import nnkit
from nnkit._core.runtime.team import Team
from nnkit._metrics import covariance as moments

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 5)) @ RNG.normal(size=(5, 5)) * [1, 10, 1e3, 1e-3, 1] + 7
Q = 3 * X[:20]
W = {"w": [1, 0, 2, 0.5, 3]}
DERIVED = {
    "seuclidean": {"V": X.var(axis=0, ddof=1)},
    "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
}
TRANSFORMS = [("seuclidean", {}), ("mahalanobis", {}), ("correlation", {}), ("euclidean", W)]


@pytest.mark.parametrize("metric", DERIVED)
@pytest.mark.parametrize("build", [nnkit.BruteForce, nnkit.KDTree])
def test_a_default_comes_from_the_first_rows_and_then_stays(metric, build, tmp_path):
    index, ((name, expected),) = build(X, metric=metric), DERIVED[metric].items()
    derived = index.metric_params[name]
    assert_allclose(derived, expected, 1e-9)
    index.metric_params[name][:] = 0
    index.insert(more := 5 * X[::-1].repeat(2, axis=0))  # enough to rebuild it
    index.save(tmp_path / "index")
    D = cdist(Q, np.vstack([X, more]), metric, **DERIVED[metric])
    for each in (
        index,
        pickle.loads(pickle.dumps(index)),
        nnkit.load_index(tmp_path / "index", mmap=True),
    ):
        assert_array_equal(each.metric_params[name], derived)
        assert_allclose(each.query(Q, 5).distances, oracle.nearest(D, 5)[0], 1e-9)
        assert_array_equal(each.get([0, 1]), X[:2])


@pytest.mark.parametrize("metric", DERIVED)
def test_queries_never_set_a_default(metric):
    expected = oracle.nearest(cdist(Q, X, metric, **DERIVED[metric]), 5)[0]
    assert_allclose(nnkit.knn(X, Q, k=5, metric=metric).distances, expected, 1e-9)
    model = pickle.loads(pickle.dumps(nnkit.NearestNeighbors(metric=metric).fit(X)))
    assert_allclose(model.kneighbors(Q)[0], expected, 1e-9)
    assert model.effective_metric_params_.keys() == DERIVED[metric].keys()
    with pytest.raises(ValueError, match="in metric_params"):
        nnkit.pairwise_distances(Q, X, metric=metric)


@pytest.mark.parametrize("metric", DERIVED)
@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400, 2.0 ** np.array([-60, 0, 60, 0, 0])])
def test_units_and_threads_do_not_matter(metric, scale):
    expected = nnkit.knn(X, k=5, metric=metric, n_jobs=1)
    oracle.assert_same(nnkit.knn(X * scale, k=5, metric=metric, n_jobs=3), expected)


@pytest.mark.parametrize(("n", "d"), [(2500, 1), (2500, 37), (300, 70)])
def test_moments_over_many_blocks_and_batches(n, d, monkeypatch):
    monkeypatch.setattr(moments, "_BATCH_VALUES", 50_000)
    rows = np.random.default_rng(0).integers(99, size=(n, d)).astype(np.uint8)
    for derive, expected in (
        (moments.variances, np.var(rows, axis=0, ddof=1)),
        (moments.covariance, np.cov(rows.T).reshape(d, d)),
    ):
        assert_allclose(found := derive(rows, Team(3)), expected, 1e-12, 1e-11)
        assert_array_equal(found, derive(np.asfortranarray(rows, np.float64), Team(1)))
        assert_allclose(derive(rows + 1e12, Team(2)), expected, 1e-12, 1e-11)


def test_a_covariance_may_be_given_and_an_inverse_may_be_singular():
    found = nnkit.pairwise_distances(Q, X, metric="mahalanobis", metric_params={"V": np.cov(X.T)})
    assert_allclose(found, cdist(Q, X, "mahalanobis", **DERIVED["mahalanobis"]), 1e-9)
    axes = np.random.default_rng(1).normal(size=(2, 5))
    found = nnkit.pairwise_distances(
        Q, X, metric="mahalanobis", metric_params={"VI": axes.T @ axes}
    )
    assert_allclose(found, cdist(Q @ axes.T, X @ axes.T), 1e-9)


@pytest.mark.parametrize(
    ("metric", "params", "rows", "message"),
    [
        ("mahalanobis", {}, X[:, [0, 1, 0]], "singular: column [02]"),
        ("mahalanobis", {}, np.column_stack([X, X[:, 0] - X[:, 1]]), "singular"),
        ("mahalanobis", {}, X[:4], "singular"),
        ("mahalanobis", {}, X[:1], "n_samples=1"),
        ("mahalanobis", {"VI": [[1, 2], [2, 1]]}, X[:, :2], "semidefinite"),
        ("mahalanobis", {"VI": [[1, 0], [0, -1]]}, X[:, :2], "semidefinite"),
        ("mahalanobis", {"VI": [[1, 0], [0, np.nan]]}, X[:, :2], "finite"),
        ("mahalanobis", {"VI": np.eye(3)}, X, r"shape \(5, 5\)"),
        ("seuclidean", {}, X * [1, 0, 1, 1, 1] + 0.1, "Column 1 has a variance of 0"),
        ("seuclidean", {"V": [1e-300] * 5}, X, "Rescale"),
        ("seuclidean", W, X, "no parameter 'w'"),
        ("canberra", W, X, "no parameter 'w'"),
        ("euclidean", {"w": [1, -1, 1, 1, 1]}, X, "-1.0 at column 1"),
        ("cosine", {"w": [1, np.nan, 1, 1, 1]}, X, "nan at column 1"),
        ("manhattan", {"w": [1, 1]}, X, r"shape \(5,\)"),
        ("minkowski", {"p": 0.01, "w": [1, 1e-9, 1, 1, 1]}, X, "column 1"),
        ("minkowski", {"p": 0.01, "w": [1, 1e9, 1, 1, 1]}, X, "column 1"),
        ("euclidean", [1, 2], X, "must be a dict"),
    ],
)
def test_bad_parameters(metric, params, rows, message):
    for call in (nnkit.BruteForce, nnkit.pairwise_distances):
        with pytest.raises(ValueError, match=message):
            call(rows, metric=metric, metric_params=params)


@pytest.mark.parametrize("build", [nnkit.BruteForce, nnkit.KDTree])
def test_an_insert_that_the_weights_put_out_of_range_changes_nothing(build):
    index = build(X, metric_params={"w": [1e200] * 5})
    with pytest.raises(ValueError, match="Rescale"):
        index.insert(np.full((1, 5), 1e100))
    assert index.query(X).indices.ravel().tolist() == list(range(len(index)))


@pytest.mark.parametrize("params", [{}, W])
def test_constant_rows_are_uncorrelated_with_all_but_each_other(params):
    rows = np.vstack([np.full(5, 0.1), np.full(5, -1e20), np.zeros(5), X[:4]])
    options = {"metric": "correlation", "metric_params": params}
    assert nnkit.pairwise_distances(rows, **options)[:3].tolist() == [[0, 0, 0, 1, 1, 1, 1]] * 3
    assert nnkit.BruteForce(rows, **options).query(rows[1], 4).distances.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("metric", "params"), [*DERIVED.items(), *TRANSFORMS[2:], ("cosine", W)])
def test_a_fill_value_leaves_the_other_rows_alone(metric, params):
    filled = np.vstack([X, np.where(np.eye(5), 1e20, X[:5])])
    options = {"metric": metric, "metric_params": params}
    found = nnkit.BruteForce(filled, **options).query(Q, 5, where=np.arange(305) < 300)
    oracle.assert_same(found, nnkit.knn(X, Q, k=5, **options))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_a_column_without_weight_may_hold_anything(metric):
    options = {"metric": metric, "metric_params": W}
    filled = np.where([0, 1, 0, 0, 0], 1e20, X)
    oracle.assert_same(nnkit.knn(filled, k=5, **options), nnkit.knn(X, k=5, **options))


@pytest.mark.parametrize(("metric", "params"), [*TRANSFORMS, ("jensenshannon", {})])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, np.float32])
def test_narrow_rows_give_the_bits_of_wide_ones(metric, params, dtype):
    rows = np.random.default_rng(0).integers(1, 120, (300, 5))
    options = {"metric": metric, "metric_params": params}
    expected = nnkit.KDTree if metric != "jensenshannon" else nnkit.BruteForce
    oracle.assert_same(
        nnkit.BruteForce(rows.astype(dtype), **options).query(k=5),
        expected(rows.astype(np.float64), **options).query(k=5),
    )


@pytest.mark.parametrize("kind", [nnkit.IVFIndex, nnkit.LSHIndex])
@pytest.mark.parametrize("metric", ["seuclidean", "correlation"])
def test_approximate_indexes_keep_their_recall(kind, metric, tmp_path):
    rows = curved_sheet(30_200, 48) * np.geomspace(1, 5, 48, dtype=np.float32) + 3
    index = kind(rows[:29_000], metric=metric, target_recall=0.9, random_state=0)
    assert index.recall < 1
    index.insert(rows[29_000:30_000])
    index.save(tmp_path / "index")
    options, queries = {"metric": metric, "metric_params": index.metric_params}, rows[30_000:]
    found, expected = index.query(queries, 10), nnkit.knn(rows[:30_000], queries, k=10, **options)
    assert (found.indices[:, :, None] == expected.indices[:, None]).sum() >= 0.88 * 2000
    true = nnkit.paired_distances(queries.astype(float), rows[found.indices[:, 0]], **options)
    assert_array_equal(found.distances[:, 0], true)
    oracle.assert_same(nnkit.load_index(tmp_path / "index").query(queries, 10), found)


def test_ward_takes_the_metrics_that_are_euclidean():
    expected = nnkit.linkage(X / X.std(axis=0, ddof=1), "ward")
    assert_allclose(nnkit.linkage(X, "ward", metric="seuclidean"), expected, 1e-9)
    with pytest.raises(ValueError, match="'average'"):
        nnkit.linkage(X, "ward", metric="correlation")
