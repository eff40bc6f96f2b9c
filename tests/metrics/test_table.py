"""Every metric in the table gives SciPy's distances, through every method that takes one."""

import pickle

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster, metrics, neighbors

import nnkit
from nnkit._metrics.table import METRICS

SCIPY_NAMES = {"manhattan": "cityblock"}
OF_NUMBERS = [x for x in METRICS if not METRICS[x].counts_bits]  # test_bits.py has the others
each_metric = pytest.mark.parametrize("metric", OF_NUMBERS)
each_distance = pytest.mark.parametrize("metric", [x for x in OF_NUMBERS if not METRICS[x].instead])


def definition(Q, X, metric):
    if metric in ("haversine", "geo_km", "inner_product"):
        return oracle.distances(Q, X, metric)
    defaults = {
        "seuclidean": {"V": X.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
    }
    return cdist(Q, X, SCIPY_NAMES.get(metric, metric), **defaults.get(metric, {}))


def rows_for(metric):
    """Return three blobs in general position, their labels, and their distances."""
    rng, labels = np.random.default_rng(0), np.arange(240) % 3
    d = 2 if metric in ("haversine", "geo_km") else 11
    X = rng.uniform(-1, 1, (3, d))[labels] + 0.08 * rng.normal(size=(240, d))
    D = definition(X, X, metric)
    if not METRICS[metric].instead:
        np.fill_diagonal(D, 0)
    return X, labels, D


@each_metric
def test_distances_and_search(metric, tmp_path):
    X, _, D = rows_for(metric)
    np.testing.assert_allclose(nnkit.pairwise_distances(X, metric=metric), D, 1e-8)
    options = {"metric": metric, "metric_params": nnkit.BruteForce(X, metric=metric).metric_params}
    np.testing.assert_allclose(nnkit.paired_distances(X[1:], X[0], **options), D[0, 1:], 1e-8)
    expected = oracle.nearest(D, 6, skip_own=True)[1]
    np.testing.assert_array_equal(nnkit.knn(X, k=6, metric=metric).indices, expected)
    graph = nnkit.knn_graph(X, 6, metric=metric, method="approximate")
    np.testing.assert_array_equal(graph.indices, expected)
    index = nnkit.build_index(X[:200], **options)
    index.insert(X[200:])
    index.save(tmp_path / "index")
    r = max(np.quantile(D, 0.1), 0) * 1.000001
    for each in (index, nnkit.load_index(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(each.query(k=6).indices, expected)
        np.testing.assert_array_equal(each.query_pairs(r), oracle.pairs(D, r))


@each_distance
@pytest.mark.parametrize("algorithm", ["auto", "brute", "ball_tree"])
def test_learners_and_density(metric, algorithm):
    X, labels, D = rows_for(metric)
    options, y = {"metric": metric, "algorithm": algorithm}, X[:, 0] + labels
    theirs = neighbors.KNeighborsRegressor(metric="precomputed").fit(D, y).predict(D)
    np.testing.assert_allclose(nnkit.KNeighborsRegressor(**options).fit(X, y).predict(X), theirs)
    np.testing.assert_allclose(
        nnkit.LocalOutlierFactor(**options).fit(X).negative_outlier_factor_,
        neighbors.LocalOutlierFactor(metric="precomputed").fit(D).negative_outlier_factor_,
        1e-4,
    )
    eps = np.quantile(D, 0.03) * 1.000001
    ours, theirs = nnkit.DBSCAN(eps, **options).fit(X), cluster.DBSCAN(eps, metric="precomputed")
    cores = theirs.fit(D).core_sample_indices_
    np.testing.assert_array_equal(ours.core_sample_indices_, cores)
    np.testing.assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    reach = np.maximum(D, np.maximum.outer(*[np.sort(D)[:, 4]] * 2))
    heights = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    np.testing.assert_allclose(nnkit.HDBSCAN(**options).fit(X).linkage_matrix_[:, 2], heights, 1e-8)


@each_distance
def test_linkage_silhouette_and_maps(metric):
    X, labels, D = rows_for(metric)
    for method in ("single", "average"):
        expected = hierarchy.linkage(squareform(D, checks=False), method)[:, 2]
        np.testing.assert_allclose(nnkit.linkage(X, method, metric=metric)[:, 2], expected, 1e-8)
    expected = metrics.silhouette_samples(D, labels, metric="precomputed")
    np.testing.assert_allclose(nnkit.silhouette_samples(X, labels, metric=metric), expected, 1e-7)
    nearest = labels[oracle.nearest(D, 1, skip_own=True)[1]]
    for kind in (nnkit.UMAP, nnkit.TSNE):
        places = kind(metric=metric, random_state=0).fit_transform(X)
        assert np.mean(labels[nnkit.knn(places, k=1).indices] == nearest) > 0.95


@settings(max_examples=60)
@given(st.sampled_from(list(KINDS)), st.integers(1, 40), st.integers(0, 2**32), st.booleans())
def test_the_plain_scan_is_exact_on_awkward_rows(kind, d, seed, single):
    rows = KINDS[kind](np.random.default_rng(seed), (150, d))
    X, Q = rows[:120].astype(np.float32 if single else np.float64), rows[110:]
    sizes = np.abs(Q[:, None]) + np.abs(X)
    D = oracle.canonical_sum(np.abs(Q[:, None] - X) / np.where(sizes > 0, sizes, 1))
    oracle.assert_same(nnkit.knn(X, Q, k=9, metric="canberra", n_jobs=3), oracle.nearest(D, 9))


def test_a_method_without_bounds_for_a_metric_says_what_to_use():
    with pytest.raises(ValueError, match="Use BruteForce"):
        nnkit.KDTree(np.eye(3), metric="canberra")
    with pytest.raises(ValueError, match="build_index takes them all"):
        nnkit.LSHIndex(np.eye(3), metric="canberra")


@pytest.mark.parametrize("size", [1e15, 3e19, 3e38])
def test_float32_queries_far_beyond_the_rows(size):
    X = np.random.default_rng(0).normal(size=(300, 20)).astype(np.float32)
    Q = np.where(np.eye(20) > 0, np.float32(size), X[:20])
    for metric in ("euclidean", "manhattan"):
        expected = oracle.nearest(oracle.distances(Q, X, metric), 50)
        oracle.assert_same(nnkit.BruteForce(X, metric=metric).query(Q, 50), expected)


@each_distance
def test_medoids_and_the_choice_of_k(metric):
    X, _, D = rows_for(metric)
    model = nnkit.KMedoids(3, metric=metric, random_state=0).fit(X)
    own = D[:, model.medoid_indices_]
    np.testing.assert_allclose(model.transform(X), own, 1e-8, 1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    clusters = (D[np.ix_(*[model.labels_ == c] * 2)] for c in range(3))
    assert model.inertia_ == pytest.approx(sum(part.sum(axis=0).min() for part in clusters))
    choice = nnkit.choose_k(X, [2, 3, 4], metric=metric, random_state=0)
    expected = metrics.silhouette_score(D, choice.model.labels_, metric="precomputed")
    assert choice.scores.max() == pytest.approx(expected)
    np.testing.assert_allclose(
        nnkit.k_distances(X, 4, metric=metric), np.sort(np.sort(D)[:, 4]), 1e-8
    )
