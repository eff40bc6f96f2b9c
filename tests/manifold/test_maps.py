from functools import partial

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import METRICS, blobs
from scipy.spatial.distance import squareform
from scipy.special import rel_entr
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities

from nnkit import TSNE, UMAP, KNeighborsClassifier, knn_graph
from nnkit._estimators import distinct_graph

DIGITS, CLASSES = load_digits(return_X_y=True)
each_map = pytest.mark.parametrize(
    "Map", [partial(TSNE, random_state=0), partial(UMAP, random_state=0)], ids=["tsne", "umap"]
)


def accuracy(Y, labels):
    return np.mean(KNeighborsClassifier().fit(Y, labels).predict(None) == labels)


@each_map
@pytest.mark.parametrize(("d", "init"), [(2, "pca"), (2, "spectral"), (3, "random")])
def test_digits(Map, d, init):
    model = Map(n_components=d, init=init, n_jobs=3)
    is_new = np.arange(len(DIGITS)) % 9 == 0
    X, new, labels = DIGITS[~is_new], DIGITS[is_new], CLASSES[~is_new]
    Y = model.fit_transform(X)
    assert trustworthiness(X, Y) > 0.985
    assert accuracy(Y, labels) > 0.98
    assert_array_equal(Y, model.set_params(n_jobs=1).fit_transform(X))
    placed = model.transform(new)
    assert KNeighborsClassifier().fit(Y, labels).score(placed, CLASSES[is_new]) > 0.975
    assert_array_equal(placed[:40], np.vstack([model.transform([row]) for row in new[:40]]))
    assert_array_equal(model.transform(X), Y)


def test_kl_divergence_is_that_of_the_map():
    X = DIGITS[:300]
    model = TSNE(method="exact", random_state=0).fit(X)
    P = squareform(_joint_probabilities(oracle.distances(X, X, "sqeuclidean"), 30, 0))
    w = 1 / (1 + oracle.distances(model.embedding_, model.embedding_, "sqeuclidean")) - np.eye(300)
    assert_allclose(model.kl_divergence_, rel_entr(P, w / w.sum()).sum(), 2e-3)


@each_map
def test_a_graph_or_distances_stand_in_for_the_search(Map):
    X = DIGITS[:300]
    expected = Map(init="random").fit_transform(X)
    assert_array_equal(Map(init="random").fit_transform(X, graph=knn_graph(X, 100)), expected)
    given = Map(init="random", metric="precomputed").fit(oracle.distances(X, X))
    assert_array_equal(given.embedding_, expected)
    assert_array_equal(given.transform(oracle.distances(X[:9], X)), expected[:9])
    with pytest.raises(ValueError, match="graph has 5 neighbours"):
        Map().fit(X, graph=knn_graph(X, 5))


@each_map
def test_units_do_not_matter(Map):
    X = DIGITS[:200]
    assert_array_equal(Map().fit_transform(X * 2.0**-400), Map().fit_transform(X))


@each_map
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_disconnected_graph_with_copies(Map, metric):
    X, labels = blobs(4, n=500, spread=0.01)
    X, labels = np.vstack([X, np.tile(X[:2], (120, 1))]), np.append(labels, [0, 1] * 120)
    data = X if metric == "euclidean" else oracle.distances(X, X)
    model = Map(metric=metric).fit(data)
    assert accuracy(model.embedding_, labels) == 1
    assert_array_equal(model.transform(data), model.embedding_)


@pytest.mark.parametrize("model", [TSNE(perplexity=1.5), UMAP(), UMAP(n_components=5)], ids=repr)
@pytest.mark.parametrize(
    "X", [np.ones((30, 3)), np.zeros((2, 1)), np.eye(2), np.eye(3), np.eye(50)]
)
def test_degenerate_data_gives_a_finite_map(model, X):
    assert np.isfinite(model.fit_transform(X)).all()
    assert np.isfinite(model.transform(X + 0.5)).all()


def test_data_without_structure_does_not_collapse():
    X = np.random.default_rng(0).normal(size=(400, 30))
    assert trustworthiness(X, TSNE(random_state=0).fit_transform(X)) > 0.8


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_umap_takes_every_metric(metric, p):
    labels = np.arange(150) % 3
    X = np.array([[1, 0], [0, 1], [-1, -1]])[labels] + np.random.default_rng(0).random((150, 2)) / 9
    assert accuracy(UMAP(metric=metric, metric_kwds={"p": p}).fit_transform(X), labels) == 1


def test_umap_scales_with_spread():
    small, large = (
        UMAP(spread=s, min_dist=s / 4, random_state=0).fit(DIGITS[:200]) for s in (1, 8)
    )
    assert_allclose(large.embedding_, 8 * small.embedding_, atol=1e-3)


def test_large_data_is_searched_approximately(monkeypatch):
    monkeypatch.setattr(distinct_graph, "MOST_EXACT_ROWS", 100)
    X = np.tile(DIGITS, (8, 1)) + np.random.default_rng(0).normal(0, 3, (8 * len(DIGITS), 64))
    model = UMAP(n_epochs=100, random_state=0)
    assert accuracy(model.fit_transform(X), np.tile(CLASSES, 8)) > 0.97
    approximate = model.graph_
    assert 0 < abs(model.fit(X, graph=knn_graph(X, 14)).graph_ - approximate).mean() < 1e-4


def test_umap_repels_harder_only_in_a_crowded_map():
    def maps(X):
        return (UMAP(random_state=0, repulsion_strength=s).fit_transform(X) for s in ("auto", 1))

    X = np.random.default_rng(0).normal(size=(1000, 10))
    auto, plain = (trustworthiness(X, Y) for Y in maps(X))
    assert auto > plain + 0.02
    auto, plain = (Y.std() for Y in maps(blobs(40, n=1000, d=10, spread=0.01)[0]))
    assert_allclose(auto, plain, 0.05)
