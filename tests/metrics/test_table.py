"""Every metric in the table gives SciPy's distances, through every method that takes one.

To add a metric, or a way of using one, add a line to `CASES`.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gaps
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster, metrics, neighbors

import nnkit
from nnkit._metrics.table import METRICS


class Case(NamedTuple):
    metric: Any
    rows: Callable = np.asarray
    """Turns blobs of real numbers, about -1 to 1, into rows that the metric takes."""
    params: Callable = lambda _: {}
    """Gives its `metric_params`, for those rows."""
    definition: Callable | None = None
    """Gives the distances for (Q, X, **params), unless SciPy's `cdist` does."""
    width: int | None = None
    """The number of columns, unless any will do."""


def weights(X, **others):
    return {"w": np.arange(X.shape[1]) % 7 / 2, **others}


def plain(metric):
    return partial(oracle.distances, metric=metric)


def gappy(X):
    """Blank a tenth of the cells, by their values so that copies stay copies."""
    return np.where(X * 1000 % 1 < 0.1, np.nan, X)


def weighted_angle(Q, X, w, is_centred=False):
    """SciPy takes these one pair at a time, in Python."""
    Q, X = (rows - is_centred * np.average(rows, 1, w, keepdims=True) for rows in (Q, X))
    return cdist(Q * np.sqrt(w), X * np.sqrt(w), "cosine")


def bent(u, v, power):
    return np.abs(u - v).sum() ** power


CASES = {
    "euclidean": Case("euclidean"),
    "weighted euclidean": Case("euclidean", params=weights),
    "sqeuclidean": Case("sqeuclidean"),
    "weighted sqeuclidean": Case("sqeuclidean", params=weights),
    "manhattan": Case("cityblock"),
    "weighted manhattan": Case("cityblock", params=weights),
    "chebyshev": Case("chebyshev"),
    "weighted chebyshev": Case("chebyshev", params=weights),
    "minkowski": Case("minkowski", params=lambda _: {"p": 3}),
    "weighted minkowski": Case("minkowski", params=partial(weights, p=1.5)),
    "fractional": Case("minkowski", params=lambda _: {"p": 0.5}),
    "weighted fractional": Case("minkowski", params=partial(weights, p=0.3)),
    "seuclidean": Case("seuclidean", params=lambda X: {"V": np.var(X, axis=0)}),
    "mahalanobis": Case("mahalanobis", params=lambda X: {"VI": np.cov(X.T)}),
    "cosine": Case("cosine"),
    "weighted cosine": Case("cosine", params=weights, definition=weighted_angle),
    "correlation": Case("correlation"),
    "weighted correlation": Case(
        "correlation", params=weights, definition=partial(weighted_angle, is_centred=True)
    ),
    "inner_product": Case("inner_product", definition=plain("inner_product")),
    "canberra": Case("canberra"),
    "braycurtis": Case("braycurtis"),
    "weighted braycurtis": Case("braycurtis", np.exp, weights),
    "jensenshannon": Case("jensenshannon", lambda X: np.exp(3 * X) * (X > -0.8)),
    "nan_euclidean": Case("nan_euclidean", gappy, definition=gaps.nan_euclidean),
    "gower": Case(
        "gower", gappy, lambda X: weights(X, ranges=np.full(X.shape[1], 2.5)), gaps.gower
    ),
    "haversine": Case("haversine", definition=plain("haversine"), width=2),
    "geo_km": Case("geo_km", definition=plain("geo_km"), width=2),
    "callable": Case(
        bent,
        params=lambda _: {"power": 1.5},
        definition=lambda Q, X, power: cdist(Q, X, "cityblock") ** power,
    ),
    "DistanceMetric": Case(
        metrics.DistanceMetric.get_metric("chebyshev"), definition=plain("chebyshev")
    ),
}

RANKINGS = [name for name, record in METRICS.items() if record.instead]
each_case = pytest.mark.parametrize("name", CASES)
each_distance = pytest.mark.parametrize("name", [x for x in CASES if x not in RANKINGS])
few = settings(max_examples=max(settings.default.max_examples // 50, 1))
close = partial(assert_allclose, rtol=1e-8, atol=1e-13)


class Problem(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    D: np.ndarray
    options: dict

    def radius(self, share):
        """Return a radius with about this share of the pairs within it, and none near its edge."""
        values = np.unique(self.D.round(9))
        above = min(np.searchsorted(values, np.quantile(self.D, share) + 1e-8), len(values) - 1)
        return max(values[above - 1 : above + 1].mean(), 0)

    @property
    def has_ties(self):
        return (np.diff(np.sort(self.D)) < 1e-11).any()


def problem(name, seed, n, d, dtype=np.float64, n_copies=0):
    """Return three blobs, with their labels and their distances by the definition."""
    case, rng = CASES[name], np.random.default_rng(seed)
    n, d = n if isinstance(case.metric, str) else min(n, 60), case.width or d
    labels = np.arange(n) % 3
    blobs = rng.uniform(-1, 1, (3, d))[labels] + 0.08 * rng.normal(size=(n, d))
    blobs[n - n_copies :] = blobs[:n_copies]
    X = case.rows(blobs.astype(dtype))
    wide = X.astype(np.float64) if X.dtype == dtype else X
    params = case.params(wide)
    D = (case.definition or partial(cdist, metric=case.metric))(wide, wide, **params)
    if name not in RANKINGS:
        np.fill_diagonal(D, 0)
    return Problem(X, labels, D, {"metric": case.metric, "metric_params": params})


shapes = st.tuples(st.integers(0, 2**32), st.integers(70, 150), st.integers(11, 40))


def assert_nearest(found, D, skip_own=False):
    """Check distances, that they are those of the rows listed, and that ties go to the first."""
    distances, indices = found
    close(distances, oracle.nearest(D, indices.shape[1], skip_own=skip_own)[0])
    close(distances, np.take_along_axis(D, indices, axis=1))
    assert ((np.diff(distances) > 0) | (np.diff(indices) > 0)).all()
    assert not (skip_own and (indices == np.arange(len(D))[:, None]).any())


def test_every_metric_has_a_case():
    assert {x for x in METRICS if not METRICS[x].counts_bits} <= set(CASES)  # see test_bits.py


@pytest.mark.parametrize("name", ["weighted cosine", "weighted correlation"])
def test_quick_definitions_are_scipys(name):
    X, _, D, options = problem(name, 0, 9, 11)
    close(D, cdist(X, X, options["metric"], **options["metric_params"]))


@each_case
@few
@given(shapes, st.sampled_from([np.float32, np.float64]))
def test_distances_and_search(name, tmp_path_factory, shape, dtype):
    X, _, D, options = drawn = problem(name, *shape, dtype, n_copies=6)
    close(nnkit.pairwise_distances(X, out=np.empty_like(D), **options), D)
    close(nnkit.pairwise_distances(X[:7], X, out=np.empty_like(D[:7]), **options), D[:7])
    close(nnkit.paired_distances(X[1:], X[:1], **options), D[0, 1:], rtol=1e-6)
    expected = nnkit.knn(X, k=6, n_jobs=1, **options)
    assert_nearest(expected, D, skip_own=True)
    assert_nearest(nnkit.knn(X, X[:2], k=6, **options), D[:2])
    graph = nnkit.knn_graph(X, 6, method="approximate", **options)
    oracle.assert_same((graph.distances, graph.indices), expected)
    r, path = drawn.radius(0.1), tmp_path_factory.mktemp("saved") / "index"
    for build in (nnkit.BruteForce, nnkit.build_index):
        index = build(X[:50], n_jobs=3, **options)
        index.insert(X[50:])
        index.delete(index.insert(X[:3]))
        indexes = [index, pickle.loads(pickle.dumps(index))]
        if isinstance(options["metric"], str):
            index.save(path)
            indexes.append(nnkit.load_index(path))
        for each in indexes:
            oracle.assert_same(each.query(k=6), expected)
        assert_array_equal(index.query_pairs(r), oracle.pairs(D, r))
        assert_array_equal(index.count_radius(X[:9], r), (D[:9] <= r).sum(axis=1))


@each_distance
@few
@given(shapes, st.sampled_from(["auto", "brute", "ball_tree"]))
def test_learners(name, shape, algorithm):
    X, labels, D, options = drawn = problem(name, *shape)
    options, y = {**options, "algorithm": algorithm}, np.sin(np.arange(len(X))) + labels
    model = pickle.loads(pickle.dumps(nnkit.KNeighborsRegressor(**options).fit(X, y)))
    found = model.kneighbors(X)
    assert_nearest(found, D)
    close(model.predict(X), y[found[1]].mean(axis=1))
    r = drawn.radius(0.1)
    predicted = nnkit.RadiusNeighborsRegressor(r, **options).fit(X, y).predict(X)
    close(predicted, (r >= D) @ y / (r >= D).sum(axis=1))
    factors = nnkit.LocalOutlierFactor(**options).fit(X).negative_outlier_factor_
    # Tied neighbours and copies have rules of their own, which the learners' tests check.
    peer = nnkit if drawn.has_ties else neighbors
    theirs = peer.LocalOutlierFactor(metric="precomputed").fit(D).negative_outlier_factor_
    assert_allclose(factors, theirs, 1e-4)


@each_distance
@few
@given(shapes, st.sampled_from(["auto", "brute", "ball_tree"]))
def test_density(name, shape, algorithm):
    X, _, D, options = drawn = problem(name, *shape)
    close(nnkit.k_distances(X, 4, **options), np.sort(np.sort(D)[:, 4]))
    options, eps = {**options, "algorithm": algorithm}, drawn.radius(0.07)
    ours, theirs = nnkit.DBSCAN(eps, **options).fit(X), cluster.DBSCAN(eps, metric="precomputed")
    cores = theirs.fit(D).core_sample_indices_
    assert_array_equal(ours.core_sample_indices_, cores)
    assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.labels_)
    reach = np.maximum(D, np.maximum.outer(*[np.sort(D)[:, 4]] * 2))
    heights = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    close(nnkit.HDBSCAN(**options).fit(X).linkage_matrix_[:, 2], heights)


@each_distance
@few
@given(shapes)
def test_linkage_and_silhouette(name, shape):
    seed, n, d = shape  # the silhouette's bounds need three clusters of 64
    X, labels, D, options = drawn = problem(name, seed, 192 + n % 20, d)
    for method in ("single",) if drawn.has_ties else ("single", "average"):
        expected = hierarchy.linkage(squareform(D, checks=False), method)[:, 2]
        close(nnkit.linkage(X, method, **options)[:, 2], expected)
    for groups in (labels, np.arange(len(X)) * 3 // len(X)):
        expected = metrics.silhouette_samples(D, groups, metric="precomputed")
        assert_allclose(nnkit.silhouette_samples(X, groups, **options), expected, atol=1e-9)


@each_distance
def test_medoids_and_the_choice_of_k(name):
    X, _, D, options = problem(name, 0, 120, 11)
    model = nnkit.KMedoids(3, random_state=0, **options).fit(X)
    close(model.transform(X), D[:, model.medoid_indices_])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    clusters = (D[np.ix_(*[model.labels_ == c] * 2)] for c in range(3))
    assert model.inertia_ == pytest.approx(sum(part.sum(axis=0).min() for part in clusters))
    choice = nnkit.choose_k(X, [2, 3, 4], random_state=0, **options)
    expected = metrics.silhouette_score(D, choice.model.labels_, metric="precomputed")
    assert choice.scores.max() == pytest.approx(expected)


@each_distance
def test_maps(name):
    X, labels, D, options = problem(name, 0, 90, 24)
    nearest = labels[oracle.nearest(D, 1, skip_own=True)[1]]
    keywords = {"metric": options["metric"], "metric_kwds": options["metric_params"]}
    for model in (
        nnkit.UMAP(n_epochs=60, **keywords),
        nnkit.TSNE(perplexity=9, max_iter=300, **options),
    ):
        places = model.set_params(random_state=0).fit_transform(X)
        assert np.mean(labels[nnkit.knn(places, k=1).indices] == nearest) > 0.95


@pytest.mark.parametrize("size", [1e15, 3e19, 3e38])
def test_float32_queries_far_beyond_the_rows(size):
    X = np.random.default_rng(0).normal(size=(300, 20)).astype(np.float32)
    Q = np.where(np.eye(20) > 0, np.float32(size), X[:20])
    for metric in ("euclidean", "manhattan"):
        expected = oracle.nearest(oracle.distances(Q, X, metric), 50)
        oracle.assert_same(nnkit.BruteForce(X, metric=metric).query(Q, 50), expected)
