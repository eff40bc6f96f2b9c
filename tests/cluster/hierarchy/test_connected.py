"""Agglomerative clustering along the edges of a graph."""

import warnings
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from scipy.spatial.distance import cdist
from sklearn import cluster as peer
from sklearn.feature_extraction.image import grid_to_graph

from nnkit import AgglomerativeClustering, kneighbors_graph, linkage
from nnkit.cluster._hierarchy.linkage import METHODS

X = np.random.default_rng(0).normal(size=(60, 3))


@settings(max_examples=settings.default.max_examples // 2)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["ward", "single", "complete", "average"]),
    st.sampled_from(["euclidean", "manhattan", "precomputed"]),
    st.sampled_from([0, 0.02, 0.2]),
    st.sampled_from([{"n_clusters": 4}, {"n_clusters": None, "distance_threshold": 1.5}]),
)
def test_it_agrees_with_scikit_learn(seed, method, metric, density, stop):
    rng, metric = np.random.default_rng(seed), "euclidean" if method == "ward" else metric
    rows, graph = rng.normal(size=(30, 3)), sparse.csr_array(rng.random((30, 30)) < density)
    rows = cdist(rows, rows) if metric == "precomputed" else rows
    options = {"linkage": method, "metric": metric, "connectivity": graph, **stop}
    with warnings.catch_warnings(action="ignore"):
        expected = peer.AgglomerativeClustering(compute_distances=True, **options).fit(rows)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = AgglomerativeClustering(**options).fit(rows)
    assert model.n_connected_components_ == expected.n_connected_components_
    assert len(caught) == (model.n_connected_components_ > 1)
    assert_allclose(model.distances_, expected.distances_)
    assert_array_equal(model.children_, np.sort(expected.children_))
    assert same_partition(model.labels_, expected.labels_)


@pytest.mark.parametrize("method", METHODS)
def test_a_complete_graph_changes_nothing(method):
    model = AgglomerativeClustering(linkage=method, connectivity=np.ones((60, 60))).fit(X)
    assert_allclose(model.linkage_matrix_, linkage(X, method))


@pytest.mark.parametrize("method", METHODS)
def test_segments_of_an_image_with_flat_areas_and_a_fill_value(method):
    image = np.zeros((60, 60))
    image[5:20, 5:20], image[30:50, 30:50], image[55:, :5] = 1, 1, 1e20
    model = AgglomerativeClustering(4, linkage=method, connectivity=grid_to_graph(60, 60))
    assert same_partition(model.fit_predict(image.reshape(-1, 1)), ndimage.label(image)[0].ravel())


@pytest.mark.parametrize("method", METHODS)
def test_copies_count_as_rows_that_nearly_coincide(method):
    rows, rng = X[np.arange(150) % 60], np.random.default_rng(0)
    graph = kneighbors_graph(rows, 9) + sparse.eye_array(150, k=1)
    model = AgglomerativeClustering(linkage=method, connectivity=graph)
    found = model.fit(rows).linkage_matrix_
    expected = model.fit(rows + 1e-12 * rng.random(rows.shape)).linkage_matrix_
    assert_allclose(found[90:, 2:], expected[90:, 2:])
    assert not found[:90, 2].any()
    assert not model.fit(np.ones((150, 3))).linkage_matrix_[:, 2].any()


def test_any_form_of_the_graph_serves():
    graph = kneighbors_graph(X, 5)
    expected = AgglomerativeClustering(connectivity=graph).fit(X).linkage_matrix_
    dense = graph.toarray()
    stored_zeros = sparse.csr_array(np.ones((60, 60)))
    stored_zeros.data[:] = dense.ravel()
    others = (dense.T > 0, dense.tolist(), graph.tolil(), stored_zeros, dense + np.eye(60))
    for same in (*others, partial(kneighbors_graph, n_neighbors=5)):
        model = AgglomerativeClustering(connectivity=same).fit(X)
        assert_array_equal(model.linkage_matrix_, expected)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X, {"connectivity": np.eye(3)}, r"shape \(60, 60\)"),
        (X, {"connectivity": np.full((60, 60), np.nan)}, "finite"),
        (X, {"metric": "cosine"}, "'average'"),
        (cdist(X, X), {"metric": "precomputed"}, "needs the points"),
        (sparse.csr_array(X), {}, "dense rows"),
    ],
)
def test_bad_input(rows, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AgglomerativeClustering(**{"connectivity": np.ones((60, 60)), **options}).fit(rows)
