"""Calls written for scikit-learn give its answers, with only the import changed."""

import importlib
import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, metrics, neighbors
from sklearn.pipeline import make_pipeline

import nnkit

RNG = np.random.default_rng(0)
y = np.arange(60) % 3
X, Q = RNG.random((60, 3)) + 2 * np.eye(3)[y], 2 * RNG.random((7, 3))
MODULES = ("cluster", "decomposition", "ensemble", "manifold", "metrics", "metrics.pairwise")
SHARED = [
    (module, name)
    for module in (*MODULES, "neighbors")
    for name in sorted({*nnkit.__all__} - {"KDTree"})
    if hasattr(importlib.import_module(f"sklearn.{module}"), name)
]


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize(("module", "name"), SHARED)
def test_arguments_have_the_same_places(module, name):
    ours, theirs = (
        getattr(importlib.import_module(f"{side}.{module}"), name) for side in ("nnkit", "sklearn")
    )
    methods = inspect.getmembers(theirs, inspect.isfunction) if inspect.isclass(theirs) else []
    public = [(getattr(ours, key), x) for key, x in methods if not key.startswith(("_", "set_"))]
    for our, their in [(ours, theirs), *public]:
        assert positional(our)[: len(positional(their))] == positional(their), our


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "haversine"])
def test_distances_by_name(metric):
    ours, theirs = (
        getattr(side.pairwise, f"{metric}_distances") for side in (nnkit.metrics, metrics)
    )
    A, B = X[:, :2] / 2, Q[:, :2] / 2
    assert_allclose(ours(A, B), theirs(A, B), atol=1e-12)
    assert_allclose(ours(A), theirs(A), atol=1e-12)


def test_a_metrics_keywords():
    squares, VI = cdist(X, Q, "sqeuclidean"), np.diag([1.0, 2, 3])
    assert_allclose(nnkit.euclidean_distances(X, Q, squared=True), squares)
    assert_allclose(nnkit.pairwise_distances(X, Q, "l2", squared=True), squares)
    D = cdist(X, X, "mahalanobis", VI=VI)
    options = {"metric": "mahalanobis", "VI": VI}
    assert_allclose(nnkit.pairwise_distances(X, **options), D)
    assert_allclose(nnkit.paired_distances(X, X[:1], **options), D[0])
    expected = metrics.silhouette_samples(D, y, metric="precomputed")
    assert_allclose(nnkit.silhouette_samples(X, y, **options), expected)
    assert_allclose(nnkit.silhouette_score(X, y, **options), expected.mean())
    with pytest.raises(ValueError, match="both"):
        nnkit.pairwise_distances(X, **options, metric_params={"VI": VI})
    with pytest.raises(ValueError, match="no parameter 'squared'"):
        nnkit.pairwise_distances(X, metric="manhattan", squared=True)
    with pytest.raises(ValueError, match="no parameter 'sample'"):
        nnkit.silhouette_score(D, y, metric="precomputed", sample=3)


def test_precomputed_distances_are_checked_and_returned():
    D = cdist(Q, X)
    assert_array_equal(nnkit.pairwise_distances(D, X, "precomputed"), D)
    assert nnkit.pairwise_distances([[0, 1], [1, 0]], metric="precomputed").dtype == np.float64
    graph = nnkit.KNeighborsTransformer().fit_transform(X)
    assert nnkit.pairwise_distances(graph, metric="precomputed").nnz == graph.nnz
    for bad, other, words in [(D, None, "7 rows of X"), (D, Q, "of Y"), (-D, X, "Negative")]:
        with pytest.raises(ValueError, match=words):
            nnkit.pairwise_distances(bad, other, "precomputed")
    with pytest.raises(ValueError, match="takes no"):
        nnkit.pairwise_distances(D, X, "precomputed", out=D)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.sampled_from([0, 1]),
    st.sampled_from([("euclidean", {}), ("cityblock", {}), ("minkowski", {"p": np.inf})]),
)
def test_argmin_is_the_first_least_entry(seed, axis, metric):
    rng = np.random.default_rng(seed)
    A, B = (rng.integers(4, size=(rng.integers(1, 80), 3)) for _ in range(2))
    D = cdist(A, B, metric[0], **metric[1])
    options = {"axis": axis, "metric": metric[0], "metric_kwargs": metric[1]}
    rows, distances = nnkit.pairwise_distances_argmin_min(A, B, **options)
    assert_array_equal(rows, D.argmin(axis))
    assert_array_equal(distances, D.min(axis))
    assert_array_equal(nnkit.pairwise_distances_argmin(A, B, **options), rows)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors", 4), ("radius_neighbors", 0.6)])
@pytest.mark.parametrize("fitted", [False, True])
def test_graphs(name, size, include_self, mode, fitted):
    ours, theirs = (
        getattr(side, f"{name}_graph")(
            side.NearestNeighbors(p=1).fit(X) if fitted else X,
            size,
            mode=mode,
            p=1,
            include_self=include_self,
        )
        for side in (nnkit, neighbors)
    )
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


def test_a_radius_transformer_feeds_dbscan():
    ours = nnkit.RadiusNeighborsTransformer(radius=0.4)
    theirs = neighbors.RadiusNeighborsTransformer(radius=0.4)
    assert_allclose(
        ours.fit(X).transform(X + 0.1).toarray(), theirs.fit(X).transform(X + 0.1).toarray()
    )
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    chain = make_pipeline(ours, nnkit.DBSCAN(0.4, metric="precomputed"))
    assert_array_equal(chain.fit_predict(X), nnkit.DBSCAN(0.4).fit_predict(X))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="a recent setting")
@pytest.mark.parametrize(
    ("interface", "kind"), [("spmatrix", sparse.csr_matrix), ("sparray", sparse.csr_array)]
)
def test_graphs_have_the_configured_type(interface, kind):
    with sklearn.config_context(sparse_interface=interface):
        graphs = [
            nnkit.kneighbors_graph(X, 3),
            nnkit.radius_neighbors_graph(X, 1),
            nnkit.KNeighborsTransformer().fit_transform(X),
            nnkit.SpectralClustering(3).fit(X).affinity_matrix_,
        ]
    assert {(type(graph), graph.indices.itemsize) for graph in graphs} == {(kind, 4)}


def with_deleted_ids(rows, metric):
    index = nnkit.KDTree(rows, ids=3 * np.arange(len(rows)) + 1, metric=metric)
    index.delete(index.insert(rows[:2] + 1, ids=[0, 5]))
    return index


HOLDERS = [
    with_deleted_ids,
    neighbors.KDTree,
    neighbors.BallTree,
    nnkit.neighbors.KDTree,
    nnkit.neighbors.BallTree,
    lambda rows, metric: neighbors.NearestNeighbors(metric=metric).fit(rows),
    lambda rows, metric: nnkit.NearestNeighbors(metric=metric).fit(
        pd.DataFrame(rows, None, [*"abc"])
    ),
    lambda rows, metric: nnkit.RadiusNeighborsRegressor(metric=metric).fit(rows, y),
]


@pytest.mark.parametrize("hold", HOLDERS)
def test_fitting_on_a_holder_of_rows(hold):
    holder, model = hold(X, metric="manhattan"), nnkit.KNeighborsRegressor(p=1)
    expected = neighbors.KNeighborsRegressor(p=1).fit(X, X[:, 0]).predict(Q)
    assert_allclose(model.fit(holder, X[:, 0]).predict(Q), expected)
    with pytest.raises(ValueError, match="same metric"):
        nnkit.NearestNeighbors().fit(holder)


@pytest.mark.parametrize(
    ("rows", "metric"), [(cdist(X, X), "precomputed"), (sparse.csr_array(X), "cosine")]
)
def test_fitting_on_a_model_of_a_matrix(rows, metric):
    model = nnkit.NearestNeighbors(metric=metric).fit(rows)
    again = nnkit.NearestNeighbors(metric=metric).fit(model)
    assert_array_equal(again.kneighbors(), model.kneighbors())
    with pytest.raises(ValueError, match="not fitted"):
        again.fit(nnkit.NearestNeighbors())


@pytest.mark.parametrize(
    "call",
    [
        lambda: nnkit.KMeans(2.5).fit(X),
        lambda: nnkit.KMeans(random_state="0").fit(X),
        lambda: nnkit.DBSCAN("1").fit(X),
        lambda: nnkit.NearestNeighbors(metric="haversine").fit(sparse.csr_array(X[:, :2])),
        lambda: nnkit.NearestNeighbors(algorithm=None).fit(X),
        lambda: nnkit.LocalOutlierFactor(novelty="yes").fit(X),
        lambda: nnkit.PCA().fit([["a", "b"], ["c", "d"]]),
        lambda: nnkit.PCA().fit(pd.DataFrame({"a": [1, 2], "b": ["c", "d"]})),
    ],
)
def test_a_wrong_type_is_both_kinds_of_error(call):
    with pytest.raises(TypeError) as caught:
        call()
    assert isinstance(caught.value, ValueError)


def test_a_power_that_is_overridden_gives_a_warning():
    with pytest.warns(SyntaxWarning, match="p=1 is unused") as caught:
        model = nnkit.NearestNeighbors(p=1, metric_params={"p": 3}).fit(X)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.effective_metric_params_ == {"p": 3}


def test_positional_weights():
    weights = 1 + 9.0 * (X[:, 0] > 2.5)
    ours, theirs = (side.KMeans(3, init=X[:3], n_init=1) for side in (nnkit, cluster))
    assert_allclose(ours.fit_transform(X, None, weights), theirs.fit_transform(X, None, weights))
    assert_array_equal(ours.fit_predict(X, None, weights), theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    labels = [
        side.DBSCAN(1, min_samples=25).fit_predict(X, None, weights) for side in (nnkit, cluster)
    ]
    assert same_partition(*labels)
    assert labels[0].max() == 0


def test_clustering_functions():
    weights = 1.0 + np.arange(60) % 2
    ours, theirs = (side.dbscan(X, 0.4, p=1, sample_weight=weights) for side in (nnkit, cluster))
    assert_array_equal(ours[0], theirs[0])
    assert same_partition(ours[1][ours[0]], theirs[1][ours[0]])
    options = {"init": X[:3], "n_init": 1, "sample_weight": weights}
    for our, their in zip(
        nnkit.k_means(X, 3, **options), cluster.k_means(X, 3, **options), strict=True
    ):
        assert_allclose(our, their)
    assert nnkit.k_means(X, 3, max_iter=1, return_n_iter=True)[3] == 1
    labels = nnkit.spectral_clustering(np.exp(-cdist(X, X)), n_clusters=3, random_state=0)
    assert_array_equal(labels, y)


MIXED = RNG.laplace(size=(2000, 3)) @ RNG.normal(size=(3, 3)) + 5


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_fastica_returns_the_factors_of_its_sources(whiten):
    options = {"whiten": whiten, "return_X_mean": True, "return_n_iter": True, "tol": 1e-12}
    K, W, S, mean, _ = nnkit.fastica(MIXED, random_state=0, **options)
    assert_allclose((MIXED - mean) @ (W @ K).T, S, atol=1e-9)
    their_K, _, their_S, _, _ = decomposition.fastica(MIXED, random_state=0, **options)
    assert_allclose(abs(K), abs(their_K))
    assert_allclose(np.sort(abs(S)), np.sort(abs(their_S)), atol=1e-4)


def test_fastica_without_whitening_warns_of_a_count():
    white = decomposition.PCA(whiten=True).fit_transform(MIXED)
    with pytest.warns(UserWarning, match="n_components is 2"):
        model = nnkit.FastICA(2, whiten=False, random_state=0).fit(white)
    sources = model.transform(white, copy=False)
    assert_allclose(model.inverse_transform(sources, copy=False), white, atol=1e-9)
    K, W, S = nnkit.fastica(white, whiten=False, compute_sources=False, random_state=0)
    assert (K, S) == (None, None)
    assert_array_equal(W, model.components_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("unit", [1, 1e-30, 1e30])
def test_factorising_with_fixed_components(form, unit):
    H = unit * Q[:2]
    W, same, _ = nnkit.non_negative_factorization(form(X), H=H, update_H=False)
    assert_allclose(unit * W, [nnls(Q[:2].T, row)[0] for row in X], atol=1e-6)
    assert_array_equal(same, H)
    for bad, count in [(None, "auto"), (-H, "auto"), (H[:, :2], "auto"), (H, 3)]:
        with pytest.raises(ValueError, match="H"):
            nnkit.non_negative_factorization(X, None, bad, count, update_H=False)


def test_factorising_is_the_estimators():
    W, H, n_iter = nnkit.non_negative_factorization(X, n_components=2, random_state=0)
    model = nnkit.NMF(2, random_state=0)
    assert_array_equal(W, model.fit_transform(X))
    assert_array_equal(H, model.components_)
    assert n_iter == model.n_iter_


def test_lof_predicts_its_training_rows_by_default():
    # With 20 neighbours, each group of 20 has tied scores, and rounding would pick the outliers.
    ours, theirs = (
        side.LocalOutlierFactor(5, novelty=True, contamination=0.1).fit(X)
        for side in (nnkit, neighbors)
    )
    assert_array_equal(ours.predict(), theirs.predict())


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize(("rows", "metric"), [(cdist(X, X), "precomputed"), (X, "euclidean")])
def test_core_rows_have_the_sparse_type_that_was_given(rows, metric, kind):
    assert type(nnkit.DBSCAN(metric=metric).fit(kind(rows)).components_) is kind


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bad", [np.nan * Q, Q[0], None])
def test_argmin_names_the_table_at_fault(bad, axis):
    for tables, name in [((bad, X), "X"), ((X, bad), "Y")]:
        with pytest.raises(ValueError, match=f"^{name} "):
            nnkit.pairwise_distances_argmin(*tables, axis=axis)
