import numpy as np
import oracle
import pytest
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn import cluster as peer
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from nnkit import SpectralClustering, knn_graph


@pytest.mark.parametrize("form", ["symmetric", "unnormalized"])
@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
@pytest.mark.parametrize(("n", "d"), [(60, 2), (900, 2), (900, 6)])
def test_eigenvalues_are_the_laplacians(form, affinity, n, d):
    X, _ = blobs(3, n=n, d=d, spread=0.9)
    model = SpectralClustering(5, affinity=affinity, laplacian=form, random_state=0).fit(X)
    W = sparse.coo_array(model.affinity_matrix_).toarray()
    expected = np.linalg.eigvalsh(laplacian(W, normed=form == "symmetric"))
    assert_allclose(model.eigenvalues_, expected[:6], 1e-4, 1e-9)


def test_the_embedding_holds_the_eigenvectors():
    X = np.random.default_rng(0).random((120, 2))
    model = SpectralClustering(3, laplacian="unnormalized", random_state=0).fit(X)
    vectors = model.embedding_
    images = laplacian(model.affinity_matrix_) @ vectors
    assert_allclose(images, vectors * model.eigenvalues_[:3], atol=1e-3)
    assert np.linalg.matrix_rank(vectors) == 3
    parts = np.vstack([X, X[:60] + 10, X[:40] + 30, X[:1]])
    vectors = SpectralClustering(2).fit(parts).embedding_
    assert_array_equal(
        vectors > 0, np.repeat([[1, 0], [0, 1], [0, 0], [1, 0]], [120, 60, 40, 1], 0)
    )


def test_a_factorised_matrix_gives_the_same_bits_on_any_threads():
    X = np.random.default_rng(0).random((500, 1))
    found = []
    for n_threads in (1, 3):
        model = SpectralClustering(4, gamma=3000, random_state=0, n_jobs=n_threads)
        with threadpool_limits(n_threads, "blas"):
            found.append(model.fit(X).eigenvalues_)
    np.testing.assert_array_equal(*found)
    expected = np.linalg.eigvalsh(laplacian(model.affinity_matrix_, normed=True))
    assert_allclose(found[0], expected[:5], 1e-4, 1e-9)


def test_a_long_path_whose_gaps_are_tiny():
    n = 30_000
    path = sparse.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1])
    model = SpectralClustering(2, affinity="precomputed", laplacian="unnormalized").fit(path)
    assert_allclose(model.eigenvalues_, 4 * np.sin(np.pi * np.arange(3) / (2 * n)) ** 2, 1e-4)
    assert np.count_nonzero(np.diff(model.labels_)) == 1


@pytest.mark.parametrize("assign_labels", ["kmeans", "discretize", "cluster_qr"])
def test_agrees_with_scikit_learn(assign_labels):
    X, _ = blobs(4, n=1000, spread=1.2, seed=3)
    options = {"affinity": "nearest_neighbors", "n_neighbors": 300, "assign_labels": assign_labels}
    model, expected = (
        cls(4, random_state=0, **options).fit(X)
        for cls in (SpectralClustering, peer.SpectralClustering)
    )
    assert abs(model.affinity_matrix_ - expected.affinity_matrix_).max() == 0
    assert adjusted_rand_score(model.labels_, expected.labels_) > 0.99


@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
@pytest.mark.parametrize("scale", [1e-9, 10, 1e9])
def test_shapes_in_any_units(affinity, scale):
    for X, labels in (
        blobs(2, n=300),
        make_moons(400, noise=0.05, random_state=0),
        make_circles(400, noise=0.04, factor=0.5, random_state=0),
    ):
        found = SpectralClustering(2, affinity=affinity, random_state=0).fit_predict(X * scale)
        assert same_partition(found, labels)


def test_the_default_graph_is_locally_scaled():
    X = np.random.default_rng(0).normal(size=(200, 3))
    distances, rows = oracle.nearest(oracle.distances(X, X), 9, skip_own=True)
    s, W = distances[:, :5].mean(axis=1, keepdims=True), np.eye(200)
    np.put_along_axis(W, rows, np.exp(-(distances**2) / (s * np.maximum(s[rows, 0], s / 4))), 1)
    assert_allclose(SpectralClustering(2).fit(X).affinity_matrix_.toarray(), (W + W.T) / 2)


@pytest.mark.parametrize("options", [{}, {"gamma": 1}])
def test_spirals_whose_points_thin_out(options):
    along, arms = np.tile(np.linspace(0, 1, 104) ** 1.5, 3), np.arange(312) // 104
    z = (3 + 11 * along) * np.exp(2j * np.pi * (0.9 * along + arms / 3))
    model = SpectralClustering(3, random_state=0, **options).fit(np.column_stack([z.real, z.imag]))
    assert same_partition(model.labels_, arms)
    assert getattr(model, "gamma_", None) == options.get("gamma")


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_rows_without_affinities_take_no_cluster(form):
    X, labels = blobs(3, n=300, spread=0.6)
    W = np.pad(np.exp(-oracle.distances(X, X)), (0, 2))
    found = SpectralClustering(3, affinity="precomputed", random_state=0).fit_predict(form(W))
    assert same_partition(found[:300], labels)


def test_noisy_affinities_are_averaged_with_their_transpose():
    X, labels = blobs(3, n=300, spread=0.6)
    W = np.exp(-oracle.distances(X, X)) * np.random.default_rng(0).normal(1, 0.01, (300, 300))
    model = SpectralClustering(3, affinity="precomputed", random_state=0).fit(W)
    assert_allclose(model.affinity_matrix_, (W + W.T) / 2)
    assert same_partition(model.labels_, labels)


def test_spare_parts_join_the_nearest_cluster():
    sizes, centres = [100, 20, 100, 20], [0, 30, 1000, 900]
    X = np.repeat(centres, sizes)[:, None] + np.random.default_rng(0).normal(size=(240, 2))
    model = SpectralClustering(2).fit(X)
    assert_array_equal(model.labels_, np.repeat([0, 0, 1, 1], sizes))
    assert not model.eigenvalues_.any()


@pytest.mark.parametrize(("k", "expected"), [(2, [0, 0, 0, 0, 1]), (3, [0, 0, 1, 1, 2])])
def test_an_isolated_vertex_is_a_part(k, expected):
    W = np.diag([1, 0.1, 1, 0], 1)
    assert SpectralClustering(k, affinity="precomputed").fit_predict(W + W.T).tolist() == expected


def test_a_lone_outlier_is_not_a_cluster():
    X = np.append(np.arange(100.0), 1e4)[:, None]
    labels = SpectralClustering(2, affinity="rbf", random_state=0).fit_predict(X)
    assert_array_equal(labels, X[:, 0] >= 50)


@pytest.mark.parametrize(
    ("affinity", "of_distances"),
    [
        ("auto", {"metric": "precomputed"}),
        ("nearest_neighbors", {"affinity": "precomputed_nearest_neighbors"}),
    ],
)
def test_every_source_of_neighbours_gives_the_same_labels(affinity, of_distances):
    X, _ = blobs(4, n=3000, d=5, spread=1.5)
    model = SpectralClustering(4, affinity=affinity, random_state=0, n_jobs=3)
    expected, affinity = model.fit_predict(X), model.affinity_matrix_
    assert_array_equal(model.set_params(n_jobs=1).fit(X, graph=knn_graph(X, 12)).labels_, expected)
    model.set_params(**of_distances)
    assert_array_equal(model.fit_predict(oracle.distances(X, X)), expected)
    assert_array_equal(model.set_params(affinity="precomputed").fit_predict(affinity), expected)


@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
@pytest.mark.parametrize("n", [3, 4, 500])
def test_constant_and_tiny_data(affinity, n):
    model = SpectralClustering(3, affinity=affinity, random_state=0).fit(np.ones((n, 2)))
    assert np.isfinite(model.eigenvalues_).all()
    assert set(model.labels_) <= {0, 1, 2}


@pytest.mark.parametrize("affinity", ["auto", "rbf"])
def test_distinct_rows_at_no_distance(affinity):
    labels = np.arange(60) % 2
    X = np.column_stack([labels, np.random.default_rng(0).random(60)])
    model = SpectralClustering(2, affinity=affinity, metric="gower", metric_params={"w": [1, 0]})
    assert len(set(zip(model.fit_predict(X), labels, strict=True))) == len(set(model.labels_)) == 2
