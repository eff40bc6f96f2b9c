"""`nan_euclidean` and `gower` on numbers with gaps, through every method that takes a metric."""

import pickle

import gaps
import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optional import HAS_POLARS, pl
from samples import KINDS
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn import cluster, metrics, neighbors
from sklearn.utils import get_tags

import nnkit

BOTH = ["nan_euclidean", "gower"]
each_metric = pytest.mark.parametrize("metric", BOTH)


def definition(Q, X, metric):
    if metric == "gower":
        return gaps.gower(Q, X, np.nanmax(X, axis=0) - np.nanmin(X, axis=0))
    return gaps.nan_euclidean(Q, X)


def blobs(d=9, share=0.15, n_blank=0):
    """Return rows with gaps, some of them repeated, and their labels."""
    rng, labels = np.random.default_rng(0), np.arange(240) % 3
    X = rng.uniform(-1, 1, (3, d))[labels] + 0.08 * rng.normal(size=(240, d))
    X = gaps.with_gaps(X, share, rng)
    X[210:216], X[240 - n_blank :] = X[:6], np.nan
    return X, labels


@settings(max_examples=80)
@given(
    st.sampled_from(BOTH),
    st.sampled_from(list(KINDS)),
    st.sampled_from([1, 2, 5, 12, 150]),
    st.sampled_from([0, 0.1, 0.7]),
    st.integers(0, 2**32),
    st.booleans(),
)
def test_search_and_matrices_have_the_bits_of_the_definition(metric, kind, d, share, seed, single):
    rng = np.random.default_rng(seed)
    rows = gaps.with_gaps(KINDS[kind](rng, (170, d)), share, rng)
    X, Q = rows[:140].astype(np.float32 if single else np.float64), rows[rng.choice([130, 169]) :]
    params = {}
    if metric == "gower":
        params = {"ranges": rng.choice([0, 0.25, 4, 2.0**40], d), "w": rng.choice([0, 1, 3.0], d)}
        params["w"][0] = 0.5
    D = getattr(gaps, metric)(Q, X, **params)
    options = {"metric": metric, "metric_params": params, "n_jobs": rng.integers(1, 4)}
    oracle.assert_same(nnkit.knn(X, Q, k=9, **options), gaps.nearest(D, 9))
    assert_array_equal(nnkit.pairwise_distances(Q, X, **options), np.where(np.isinf(D), np.nan, D))
    r = np.sort(D, axis=None)[D.size // 10]
    assert_array_equal(nnkit.BruteForce(X, **options).count_radius(Q, r), (r >= D).sum(axis=1))


@settings(max_examples=25)
@given(
    st.sampled_from(BOTH),
    st.sampled_from([1e-140, 1e-42, 1e-20, 1, 1e18, 1e36, 1e140]),
    st.sampled_from([0, 30, 1e3, 1e5, 1e9]),
    st.integers(0, 2**32),
)
def test_the_float32_screen_loses_nothing(metric, unit, offset, seed):
    """On a grid that float32 cannot hold, many distances differ only in their last bits."""
    rng = np.random.default_rng(seed)
    rows = gaps.with_gaps(unit * (offset + rng.integers(0, 12, (4200, 4)) / 7), 0.03, rng)
    rows[rng.integers(0, 4200, 40), 1] = min(1e20 * unit, 5e149)
    X, Q = rows, rows[:70] + unit / 21
    index = nnkit.BruteForce(X, metric=metric)
    D = getattr(gaps, metric)(Q, X, **index.metric_params)
    expected = gaps.nearest(D, 12)
    oracle.assert_same(index.query(Q, 12), expected)
    radii = expected[0][:, -1]
    assert_array_equal(index.count_radius(Q, radii), (radii[:, None] >= D).sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_euclidean_is_scikit_learns(dtype):
    X = blobs(4, 0.4, 2)[0].astype(dtype)
    expected = metrics.pairwise.nan_euclidean_distances(X.astype(float))
    D = nnkit.pairwise_distances(X, metric="nan_euclidean")
    assert D.dtype == dtype
    assert_allclose(D, expected, 1e-6, 1e-7)
    assert_array_equal(nnkit.paired_distances(X, X[3], metric="nan_euclidean"), D[3])


def test_any_mark_of_a_gap_will_do():
    X = np.array([[1, np.nan, 1], [4, 2, np.nan], [np.nan, 7, 0]])
    cells = np.where(np.isnan(X), None, X)
    frame = pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "boolean"})
    masked = np.ma.array(np.nan_to_num(X).astype(np.int8), mask=np.isnan(X))
    polars = [pl.DataFrame(cells.tolist(), orient="row")] if HAS_POLARS else []
    for table in (cells, cells.tolist(), frame, frame.to_numpy(), masked, *polars, X.astype("f2")):
        D = nnkit.pairwise_distances(table, X, metric="nan_euclidean")
        assert_array_equal(D, gaps.nan_euclidean(X, X))


@each_metric
def test_indexes_take_updates_and_keep_their_parameters(metric, tmp_path):
    X = blobs(4, 0.3, 3)[0]
    X[200:205] *= 3
    index = nnkit.build_index(X[:100], metric=metric)
    options = {"metric": metric, "metric_params": index.metric_params}
    D = definition(X[:100], X[:100], metric)
    assert_allclose(nnkit.pairwise_distances(X[:100], **options), np.where(np.inf > D, D, np.nan))
    index.insert(X[100:110])
    index.insert(X[110:])  # which rebuilds it
    index.delete(np.arange(5))
    index.save(tmp_path / "index")
    D = np.nan_to_num(nnkit.pairwise_distances(X, X[5:], **options), nan=np.inf)
    distances, rows = gaps.nearest(D, 100)
    loaded = (nnkit.load_index(tmp_path / "index", mmap=mmap) for mmap in (False, True))
    for each in (index, *loaded, pickle.loads(pickle.dumps(index))):
        oracle.assert_same(each.query(X, 100), (distances, rows + 5))
        assert_array_equal(each.get([7, 239]), X[[7, 239]])


@each_metric
def test_a_memory_map_may_have_gaps(metric, tmp_path):
    X = blobs()[0]
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    oracle.assert_same(nnkit.knn(mapped, k=3, metric=metric), nnkit.knn(X, k=3, metric=metric))


@each_metric
def test_learners(metric):
    X, labels = blobs()
    D, y = definition(X, X, metric), np.nan_to_num(X[:, 0]) + labels
    model = nnkit.KNeighborsRegressor(metric=metric).fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), y[gaps.nearest(D, 5)[1]].mean(1))
    assert get_tags(model).input_tags.allow_nan
    assert not get_tags(model.set_params(metric="euclidean")).input_tags.allow_nan
    theirs = neighbors.LocalOutlierFactor(metric="precomputed").fit(D).negative_outlier_factor_
    graph = nnkit.knn_graph(X, 20, metric=metric, method="approximate")
    for known in (None, graph):
        model = nnkit.LocalOutlierFactor(metric=metric).fit(X, graph=known)
        assert_allclose(model.negative_outlier_factor_, theirs, 1e-6)


def test_a_row_that_shares_nothing_has_no_weight():
    X = [[np.nan, 0], [1, np.nan], [3, np.nan]]
    model = nnkit.KNeighborsRegressor(3, weights="distance", metric="nan_euclidean")
    assert_allclose(model.fit(X, [90, 4, 8]).predict([[0, np.nan], [np.nan] * 2]), [5, 34])


@each_metric
@pytest.mark.parametrize("min_samples", [1, 5])
@pytest.mark.parametrize("apart", [False, True])
def test_density_with_blank_rows_and_groups_that_share_nothing(metric, min_samples, apart):
    X, labels = blobs(4, 0.2, 8)
    if apart:
        X[labels == 0, :2] = X[labels != 0, 2:] = np.nan
    D = np.minimum(definition(X, X, metric), 1e9)
    np.fill_diagonal(D, 0)
    eps = np.quantile(D, 0.03) * 1.000001
    ours = nnkit.DBSCAN(eps, min_samples=min_samples, metric=metric).fit(X)
    theirs = cluster.DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit(D)
    cores = theirs.core_sample_indices_
    assert_array_equal(ours.core_sample_indices_, cores)
    assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    assert_array_equal(ours.predict(X[:232])[cores[:9]], ours.labels_[cores[:9]])

    model = nnkit.HDBSCAN(min_samples=min_samples, metric=metric, store_centers="medoid").fit(X)
    reach = np.maximum(D, np.maximum.outer(*[np.sort(D)[:, min_samples - 1]] * 2))
    heights = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    assert_allclose(np.minimum(model.linkage_matrix_[:, 2], 1e9), heights)
    assert np.isfinite([model.probabilities_, model.outlier_scores_]).all()
    assert np.isfinite(model.predict_proba(X)).all()
    if metric == "nan_euclidean":
        assert (model.labels_[232:] == -1).all()
        assert (model.predict(X[232:]) == -1).all()


def test_centres_of_clusters_leave_out_gaps():
    X = blobs()[0]
    model = nnkit.HDBSCAN(20, metric="nan_euclidean", store_centers="centroid").fit(X)
    rows, shares = X[model.labels_ == 0], model.probabilities_[model.labels_ == 0]
    assert_allclose(model.centroids_[0], shares @ np.nan_to_num(rows) / (shares @ ~np.isnan(rows)))
    with pytest.raises(ValueError, match="store_centers='medoid'"):
        model.set_params(metric="gower").fit(X)


@each_metric
def test_linkage_silhouette_and_maps(metric):
    X, labels = blobs(n_blank=2 * (metric == "gower"))
    D = definition(X, X, metric)
    np.fill_diagonal(D, 0)
    for method in ("single", "average", "complete"):
        expected = hierarchy.linkage(squareform(D, checks=False), method)[:, 2]
        assert_allclose(nnkit.linkage(X, method, metric=metric)[:, 2], expected)
    expected = metrics.silhouette_samples(D, labels, metric="precomputed")
    assert_allclose(nnkit.silhouette_samples(X, labels, metric=metric), expected, atol=1e-12)
    for kind in (nnkit.UMAP, nnkit.TSNE):
        model = kind(metric=metric, random_state=0).fit(X[20:])
        found = nnkit.knn(model.embedding_, model.transform(X[:20]), k=5)
        assert np.mean(labels[20:][found.indices] == labels[:20, None]) > 0.95


@each_metric
def test_rows_at_zero_are_not_copies(metric):
    """The first row is at 0 from a row of each group, which are far from each other."""
    X, labels = blobs(30, 0)
    X[:4, 0], X[0, 1:], X[103] = 0, np.nan, X[100]
    for graph in (None, nnkit.knn_graph(X, 15, metric=metric)):
        places = nnkit.UMAP(metric=metric, random_state=0).fit_transform(X, graph=graph)
        assert_array_equal(
            labels[nnkit.knn(places[4:], places[1:4], k=1).indices[:, 0] + 4], [1, 2, 0]
        )
        assert_array_equal(places[100], places[103])


@each_metric
def test_lof_reaches_past_rows_at_zero(metric):
    X = blobs(share=0)[0]
    X[:, 0], X[0, 1:] = np.arange(240) % 2, np.nan
    scores = nnkit.LocalOutlierFactor(metric=metric).fit(X).outlier_scores_
    assert 0.1 < scores.min() <= scores.max() < 10


def test_a_method_that_needs_a_distance_names_the_rows_without_one():
    X, labels = blobs()
    X[7, :4] = X[30, 4:] = np.nan
    options = {"metric": "nan_euclidean"}
    with pytest.raises(ValueError, match=r"rows \d+ and \d+ of X share no column.*KNNImputer"):
        nnkit.linkage(X, "average", **options)
    with pytest.raises(ValueError, match="k-medoids needs every distance"):
        nnkit.KMedoids(3, **options).fit(X)
    fitted = nnkit.UMAP(**options).fit(X), nnkit.LocalOutlierFactor(novelty=True, **options).fit(X)
    X[5] = np.nan
    with pytest.raises(ValueError, match="row 5 of X has no value"):
        nnkit.silhouette_score(X, labels, **options)
    for call in (*(x.fit for x in fitted), fitted[0].transform, fitted[1].predict):
        with pytest.raises(ValueError, match="Row 5 of X shares a column with fewer than"):
            call(X)


@each_metric
def test_what_is_still_refused(metric):
    X = blobs()[0]
    with pytest.raises(ValueError, match=r"NaN at row 1.*KNNImputer.*'nan_euclidean' or 'gower'"):
        nnkit.knn(X, k=1)
    with pytest.raises(ValueError, match="Use BruteForce"):
        nnkit.KDTree(X, metric=metric)
    with pytest.raises(ValueError, match="Ward linkage needs"):
        nnkit.linkage(X, "ward", metric=metric)
    X[9, 1] = -np.inf
    with pytest.raises(ValueError, match="infinite value at row 9, column 1"):
        nnkit.knn(X, k=1, metric=metric)
