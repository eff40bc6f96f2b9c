"""Repeated, rounded and nearly equal rows give the answer that the rows themselves would."""

import numpy as np
import oracle
import pytest
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import col
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from nnkit import (
    HDBSCAN,
    TSNE,
    UMAP,
    KMeans,
    KNeighborsClassifier,
    LocalOutlierFactor,
    SpectralClustering,
    knn_graph,
)

BLOBS, Y = make_blobs(3000, 2, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
NOISE = np.random.default_rng(0).normal(size=BLOBS.shape)
WITH_COPIES = {
    "rounded": (BLOBS.round(), Y),
    "rounded to halves": ((2 * BLOBS).round() / 2, Y),
    "rounded in float32": (BLOBS.round().astype(np.float32) / 10, Y),
    "rounded, with noise": (BLOBS.round() + 1e-9 * NOISE, Y),
    "tiled": (np.tile(BLOBS[:300], (60, 1)), Y[:300]),
    "tiled, with noise": (np.tile(BLOBS[:150], (20, 1)) * (1 + 1e-15 * NOISE), Y[:150]),
    "one pile": (np.vstack([BLOBS, np.tile(BLOBS[0], (2000, 1))]), Y),
}
GRAPH_METHODS = [
    SpectralClustering(3, random_state=0),
    SpectralClustering(3, affinity="nearest_neighbors", random_state=0),
    TSNE(max_iter=300, init="random", random_state=0),
    UMAP(n_epochs=200, init="random", random_state=0),
]


def fitted(model, X, **options):
    model.fit(X, **options)
    return model.labels_ if hasattr(model, "labels_") else model.embedding_


@pytest.mark.parametrize("kind", WITH_COPIES)
@pytest.mark.parametrize(
    "model",
    [*GRAPH_METHODS[:2], HDBSCAN(50), HDBSCAN(), TSNE(random_state=0), UMAP(random_state=0)],
    ids=repr,
)
def test_blobs_are_found(model, kind):
    X, y = WITH_COPIES[kind]
    found = fitted(model, X)[: len(y)]
    found = found if found.ndim == 1 else KMeans(3, n_init=5, random_state=0).fit_predict(found)
    assert adjusted_rand_score(y, found) > 0.95


@pytest.mark.parametrize("Map", [TSNE, UMAP])
@pytest.mark.parametrize("noise", [0, 1e-9])
def test_tiled_digits(Map, noise):
    X, y = (part[:300] for part in load_digits(return_X_y=True))
    tiled = np.tile(X, (20, 1)) + np.random.default_rng(0).normal(0, noise, (6000, 64))
    places = Map(random_state=0).fit_transform(tiled)
    assert_array_equal(places, np.tile(places[:300], (20, 1)))
    assert np.mean(KNeighborsClassifier().fit(places[:300], y).predict(None) == y) > 0.97


@pytest.mark.parametrize("template", GRAPH_METHODS, ids=repr)
def test_copies_are_set_aside_whatever_the_neighbours_come_from(template):
    X = BLOBS[np.append(np.arange(300), np.random.default_rng(0).geometric(0.02, 300) % 300)]
    model = type(template)(**template.get_params())
    expected = fitted(model, X)
    assert_array_equal(fitted(model, X, graph=knn_graph(X, 90)), expected)
    model.set_params(metric="precomputed")
    assert_array_equal(fitted(model, oracle.distances(X, X)), expected)
    assert_array_equal(fitted(model, knn_graph(X, 599).to_sparse()), expected)


def test_a_sparse_graph_that_copies_have_crowded():
    X = np.vstack([BLOBS[:300], np.tile(BLOBS[0], (5, 1))])
    model = SpectralClustering(3, metric="precomputed", random_state=0)
    assert same_partition(model.fit_predict(knn_graph(X, 9).to_sparse())[:300], Y[:300])
    with pytest.raises(ValueError, match="Row 0 of the sparse X stores only copies"):
        model.set_params(n_neighbors=5).fit(knn_graph(X, 4).to_sparse())


def test_a_fitted_graph_has_every_row():
    X = BLOBS[:400].round()
    firsts = (X[:, None] == X).all(axis=2).argmax(axis=1)
    for graph in (UMAP().fit(X).graph_, SpectralClustering(3).fit(X).affinity_matrix_):
        assert graph.shape == (400, 400)
        assert abs(graph - graph.T).max() == 0
        copies = np.flatnonzero(firsts != np.arange(400))
        assert_array_equal(graph[copies].toarray(), np.eye(400)[firsts[copies]])


@pytest.mark.parametrize(
    "places",
    [
        col(0, 10, 100),
        col(0, 10, 20),
        8 * np.eye(3),
        np.random.default_rng(0).random((12, 2)),
        np.random.default_rng(0).random((60, 5)),
    ],
)
def test_separate_piles_are_clusters(places):
    labels = np.repeat(np.arange(len(places)), 60 + 100 * (np.arange(len(places)) % 2 == 0))
    for model in (HDBSCAN(), HDBSCAN(50), SpectralClustering(len(places))):
        assert_array_equal(model.fit_predict(places[labels]), labels)


def test_piles_on_a_grid_are_cells_of_clusters():
    X = np.repeat(col(0, 1, 2, 50, 51), 20, axis=0)
    assert_array_equal(HDBSCAN().fit_predict(X), X[:, 0] > 9)


@pytest.mark.parametrize("kind", ["rounded", "tiled, with noise", "one pile"])
def test_hdbscan_with_piles_does_not_depend_on_order_or_form(kind):
    X = WITH_COPIES[kind][0][::3]
    order, expected = np.random.default_rng(0).permutation(len(X)), HDBSCAN(15).fit(X)
    assert same_partition(HDBSCAN(15).fit_predict(X[order]), expected.labels_[order])
    given = HDBSCAN(15, metric="precomputed").fit(oracle.distances(X, X))
    assert_array_equal(given.labels_, expected.labels_)
    assert_array_equal(expected.predict(X), expected.labels_)


@pytest.mark.parametrize("n_odd", [1, 15, 30])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_lof_beside_rows_that_rounding_tells_apart(n_odd, metric):
    exact = np.vstack([np.full((30 + n_odd, 2), 0.3), NOISE[:300], [[40, 40]]])
    near = exact.copy()
    near[:n_odd, 0] = 0.1 + 0.2
    found, expected = (
        LocalOutlierFactor(metric=metric)
        .fit(X if metric == "euclidean" else oracle.distances(X, X))
        .outlier_scores_
        for X in (near, exact)
    )
    assert found.argmax() == len(near) - 1
    assert_allclose(found, expected)


@pytest.mark.parametrize("n_multiples", [30, 600])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_lof_beside_multiples_of_one_direction(n_multiples, dtype, form):
    rng = np.random.default_rng(0)
    others, direction = rng.normal(size=(300, 5)), rng.normal(size=5)
    found, expected = (
        LocalOutlierFactor(metric="cosine")
        .fit(form(np.vstack([np.outer(lengths, direction), others]).astype(dtype)))
        .outlier_scores_
        for lengths in (rng.uniform(1, 9, n_multiples), np.ones(n_multiples))
    )
    assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize(
    "shifts",
    [
        np.outer(np.arange(30), [1e8, 0, 0]),
        np.outer([0, 1], [1e9] * 3),
        np.outer([1], [1e9] * 3),
    ],
)
def test_tight_groups_far_apart_are_not_copies(shifts):
    group = np.random.default_rng(0).integers(2**20, size=(60, 3)) / 2**20
    X = np.vstack([*(group + shift for shift in shifts), [[-1e20] * 3]])
    expected = np.tile(LocalOutlierFactor().fit(group).outlier_scores_, len(shifts))
    assert_allclose(LocalOutlierFactor().fit(X).outlier_scores_[:-1], expected)
    assert len(np.unique(UMAP(n_epochs=10, random_state=0).fit_transform(X), axis=0)) == len(X)
