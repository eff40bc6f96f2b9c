"""One extreme value, or a pile of fill values, spoils nothing for the other rows."""

import numpy as np
import oracle
import pytest
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import nnkit
from nnkit._core.linkage import boruvka_tree

BLOBS, Y = blobs(4, n=400)
LABELS = np.append(Y, np.full(500, 4))
each_fill = pytest.mark.parametrize("fill", [1e20, -9999, -3.4e38])


def filled(fill, X=BLOBS):
    return np.vstack([X, np.full((500, X.shape[1]), fill)])


@each_fill
@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.usefixtures("either_linkage")
def test_linkages_of_centres(fill, method, d):
    X = blobs(4, n=400, d=d)[0]
    heights = nnkit.linkage(filled(fill, X), method)[:, 2]
    assert_allclose(np.sort(heights)[499:-1], np.sort(hierarchy.linkage(X, method)[:, 2]))


@each_fill
def test_agglomerative_clustering(fill):
    assert same_partition(nnkit.AgglomerativeClustering(5).fit_predict(filled(fill)), LABELS)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize(("offset", "fill"), [(0, 1e20), (1e12, 0), (1e12, -1e20)])
def test_the_silhouette(metric, offset, fill):
    X = BLOBS + offset
    found = nnkit.silhouette_samples(filled(fill, X), LABELS, metric=metric)
    assert_allclose(found[:400], nnkit.silhouette_samples(X - offset, Y, metric=metric), 1e-9)


@each_fill
def test_class_probabilities(fill):
    model = nnkit.NearestCentroid().fit(filled(fill), LABELS)
    assert_array_equal(model.predict_proba(filled(fill)).argmax(axis=1), LABELS)


@pytest.mark.parametrize("far", [99, 99_999, 1e20])
@pytest.mark.parametrize("seed", range(3))
def test_k_means_goes_on_until_the_other_centres_settle(far, seed):
    X = np.vstack([np.random.default_rng(0).random((5000, 2)), [[far, far]]])
    found, best = (nnkit.KMeans(21, tol=tol, random_state=seed).fit(X) for tol in (1e-4, 0))
    assert found.inertia_ < 1.01 * best.inertia_
    assert nnkit.MiniBatchKMeans(21, tol=1e-4, random_state=seed).fit(X).n_steps_ > 10


@pytest.mark.parametrize("gap", [1e7, 1e9, 1e20])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("n_groups", [2, 7])
def test_a_spanning_tree_crosses_a_huge_gap_without_the_usual_walk(
    gap, metric, n_groups, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    X[:, 0] = gap * rng.integers(n_groups, size=len(X))
    search, walked = boruvka_tree.search, []

    def spy(forest, tree, distance, points, team):
        walked.append(forest.bounds[forest.components[points]].max())
        search(forest, tree, distance, points, team)

    monkeypatch.setattr(boruvka_tree, "search", spy)
    one, many = (nnkit.linkage(X, metric=metric, n_jobs=n) for n in (1, 5))
    assert max(walked) < gap  # across the gap, it would compare all the pairs
    assert_array_equal(one, many)
    expected = hierarchy.linkage(squareform(oracle.distances(X, X, metric)))
    assert_array_equal(one[:, 2], expected[:, 2])


def test_one_huge_distance_does_not_hide_asymmetry():
    D = np.triu(oracle.distances(BLOBS, BLOBS))
    D[0, 1] = D[1, 0] = 1e9
    for call in (nnkit.HDBSCAN(metric="precomputed").fit, _average_linkage):
        with pytest.raises(ValueError, match="must be symmetric"):
            call(D)
    with pytest.raises(ValueError, match="zeros on their diagonal"):
        nnkit.silhouette_score(D + D.T + np.eye(400), Y, metric="precomputed")


def _average_linkage(D):
    return nnkit.linkage(D, "average", metric="precomputed")


def test_one_huge_affinity_does_not_erase_the_others():
    W = np.pad(np.exp(-oracle.distances(BLOBS, BLOBS)), (0, 2))
    W[-1, -2] = W[-2, -1] = 1e20
    labels = nnkit.SpectralClustering(5, affinity="precomputed", random_state=0).fit_predict(W)
    assert same_partition(labels, LABELS[:402])


def share_of_frame(places):
    return (np.ptp(np.percentile(places, [1, 99], axis=0), axis=0) / np.ptp(places, axis=0)).min()


def test_loosely_tied_rows_do_not_squeeze_umaps_start():
    rng = np.random.default_rng(0)
    bulk = rng.normal(size=(4000, 10))
    X = np.vstack([bulk, *(row * 1.6 + rng.normal(0, 0.05, (13, 10)) for row in bulk[:2])])
    assert share_of_frame(nnkit.UMAP(n_epochs=0, random_state=0).fit_transform(X)) > 0.5


@each_fill
@pytest.mark.parametrize("Map", [nnkit.TSNE, nnkit.UMAP])
def test_a_fill_value_does_not_squeeze_a_start_from_principal_axes(Map, fill):
    X = np.random.default_rng(0).random((600, 2)) * [3, 1]
    places = Map(init="pca", random_state=0).fit_transform(filled(fill, X))[:600]
    assert abs(np.corrcoef(X[:, 0], places[:, 0])[0, 1]) > 0.9
