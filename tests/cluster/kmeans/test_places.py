"""Centres of places lie on the sphere, wherever the date line and the poles are."""

import numpy as np
import oracle
import pandas as pd
import pytest
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal

from nnkit import KMeans, MiniBatchKMeans, NearestCentroid, choose_k, kmeans_plusplus

SITES = np.array([[-17, 180], [90, 0], [-90, 0], [48, 2]])
rng, y = np.random.default_rng(0), np.arange(800) % 4


def as_places(vectors):
    x, y, z = vectors.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


VECTORS = oracle.on_sphere(np.radians(SITES))[y] + 0.05 * rng.normal(size=(800, 3))
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
X = as_places(VECTORS)
MIDDLES = as_places(np.array([VECTORS[y == c].mean(axis=0) for c in range(4)]))
each_metric = pytest.mark.parametrize(
    ("metric", "unit"), [("geo_km", 1), ("haversine", np.pi / 180)]
)


@each_metric
@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan", "kdtree"])
def test_k_means(metric, unit, algorithm):
    model = KMeans(4, metric=metric, algorithm=algorithm, random_state=0).fit(X * unit)
    assert same_partition(model.labels_, y)
    assert_allclose(model.cluster_centers_[model.labels_[:4]], MIDDLES * unit, 1e-10)
    D = oracle.distances(X * unit, model.cluster_centers_, metric)
    assert_allclose(model.transform(X * unit), D, 1e-9)
    assert_array_equal(model.predict(X * unit), D.argmin(axis=1))
    assert model.inertia_ == -model.score(X * unit) == pytest.approx((D.min(axis=1) ** 2).sum())


def test_turning_the_globe_turns_the_clusters():
    places = as_places(np.random.default_rng(1).normal(size=(3000, 3)))
    fits = [
        KMeans(12, metric="geo_km", random_state=0).fit(np.add(places, [0, x]))
        for x in (0, 137, 360)
    ]
    for model in fits[1:]:
        assert_array_equal(model.labels_, fits[0].labels_)
        assert model.n_iter_ == fits[0].n_iter_


def test_a_memory_map_and_an_empty_cluster(tmp_path):
    np.save(tmp_path / "places.npy", X)
    model = KMeans(4, metric="geo_km", init=SITES[[0, 0, 1, 2]])
    for rows in (X, np.load(tmp_path / "places.npy", mmap_mode="r")):
        assert same_partition(model.fit(rows).labels_, y)


@each_metric
def test_mini_batches(metric, unit):
    model = MiniBatchKMeans(4, metric=metric, init=SITES * unit)
    for rows in np.array_split(X * unit, 5):
        model.partial_fit(rows)
    assert_allclose(model.cluster_centers_, MIDDLES * unit, 1e-10)
    model = MiniBatchKMeans(4, metric=metric, batch_size=64, tol=1e-6, random_state=0)
    assert same_partition(model.fit(X * unit).labels_, y)


@each_metric
@pytest.mark.parametrize("priors", ["uniform", [0.1, 0.2, 0.3, 0.4]])
def test_nearest_centroids(metric, unit, priors):
    whole, streamed = (NearestCentroid(metric, priors=priors) for _ in range(2))
    for rows in np.array_split(np.arange(800), 3):
        streamed.partial_fit(X[rows] * unit, y[rows], classes=range(4))
    for model in (whole.fit(X * unit, y), streamed):
        assert_allclose(model.centroids_, MIDDLES * unit, 1e-10)
        assert_array_equal(model.predict(X * unit), y)


@pytest.mark.parametrize("method", ["silhouette", "elbow", "gap"])
def test_choosing_k(method):
    choice = choose_k(X[:300], range(2, 7), method=method, metric="geo_km", random_state=0)
    assert (choice.k, choice.weak, type(choice.model)) == (4, False, KMeans)


SWAPPED = pd.DataFrame(X / 2, columns=["lon", "lat"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans(metric="geo_km").fit(X[:, ::-1]), "X has latitude"),
        (lambda: KMeans(1, metric="geo_km", init=[[100, 0]]).fit(X), "init has latitude 100"),
        (lambda: KMeans(metric="geo_km").fit(VECTORS), "needs 2 columns"),
        (lambda: KMeans(metric="geo_km").fit(SWAPPED), "atitude"),
        (lambda: kmeans_plusplus(SWAPPED, 2, metric="geo_km"), "atitude"),
        (lambda: NearestCentroid("geo_km", shrink_threshold=1).fit(X, y), "shrink_threshold"),
        (lambda: NearestCentroid("geo_km").fit(X, y).hyperplane(0, 1), "great circle"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
