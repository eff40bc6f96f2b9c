import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_array_equal
from samples import blobs, col, problems
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn import cluster as peer

from nnkit import DBSCAN, k_distances, knn


def distance_matrix(problem):
    """The canonical distances, which the searches' own tests check against the definition."""
    X = problem.X
    distances, ids = knn(X, X, k=len(X), **problem.options)
    return np.take_along_axis(distances, np.argsort(ids), axis=1)


def plain_dbscan(D, eps, min_samples, weights, ranks):
    near = eps >= D
    cores = np.flatnonzero(near @ weights >= min_samples)
    if len(cores) == 0:
        return cores, np.full(len(D), -1)
    clusters = connected_components(near[np.ix_(cores, cores)])[1]
    by_rank = np.argsort(ranks[cores])
    nearest = by_rank[D[:, cores[by_rank]].argmin(axis=1)]
    return cores, np.where(near[:, cores].any(axis=1), clusters[nearest], -1)


@given(problems(), st.sampled_from([1, 2, 4, 9, 70]), st.booleans())
def test_the_definition(problem, min_samples, weighted):
    X, rng, D = problem.X, problem.rng, distance_matrix(problem)
    eps = np.quantile(D, rng.random() ** 4, method="lower") or 1e-300
    weights = rng.choice([0, 0.25, 1, 3], len(X)) + np.eye(1, len(X))[0] * 0.5
    weights, given = (weights, weights) if weighted else (np.ones(len(X)), None)
    ranks = np.argsort(np.lexsort(X.T[::-1]))
    cores, labels = plain_dbscan(D, eps, min_samples, weights, ranks)
    models = [
        DBSCAN(eps, min_samples=min_samples, algorithm=name, **problem.options).fit(X, None, given)
        for name in ("kd_tree", "brute")
    ]
    # The angular metrics settle ties on their own coordinates.
    checked = slice(None) if problem.metric in (*oracle.BITWISE, "minkowski") else cores
    for model in models:
        assert_array_equal(model.core_sample_indices_, cores)
        assert_array_equal(model.labels_[checked], labels[checked])
        assert_array_equal(model.labels_ < 0, labels < 0)
        assert_array_equal(model.labels_, models[0].labels_)
    if not 0 < np.abs(X[cores]).max(initial=0) < 1e-150:
        assert_array_equal(model.predict(X), model.labels_)

    if not 0 < D.max() < 1e-150 and D.max() < 1e150:
        labels = plain_dbscan(D, eps, min_samples, weights, np.arange(len(X)))[1]
        stored = sparse.coo_array((D[eps >= D], np.nonzero(eps >= D)), D.shape)
        for matrix in (D, stored):
            model = DBSCAN(eps, min_samples=min_samples, metric="precomputed")
            assert_array_equal(model.fit(matrix, None, given).labels_, labels)
            assert_array_equal(model.predict(matrix), labels)


@pytest.mark.parametrize(("d", "eps"), [(2, 0.05), (3, 0.2), (20, 1.3), (2, 5)])
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_agrees_with_scikit_learn_on_many_threads(d, eps, algorithm):
    X, _ = blobs(6, n=6000, d=d)
    model, expected = DBSCAN(eps, algorithm=algorithm, n_jobs=4).fit(X), peer.DBSCAN(eps).fit(X)
    cores = expected.core_sample_indices_
    assert_array_equal(model.components_, expected.components_)
    assert_array_equal(model.labels_[cores], expected.labels_[cores])
    assert_array_equal(model.labels_ < 0, expected.labels_ < 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_order_of_rows_does_not_matter(metric):
    rng = np.random.default_rng(0)
    X, order = rng.integers(40, size=(900, 2)) - 20, rng.permutation(900)
    model = DBSCAN(1 if metric == "euclidean" else 1e-4, metric=metric)
    assert same_partition(model.fit_predict(X)[order], model.fit_predict(X[order]))


def test_known_answers():
    far = 1.7e9 + col(0, 1, 2, 10, 11, 12)
    assert DBSCAN(1.5, min_samples=2).fit_predict(far).tolist() == [0, 0, 0, 1, 1, 1]
    between = DBSCAN(10, min_samples=4).fit(col(0, 1, 2, 4, 14, 23, 25, 26, 27))
    assert between.labels_.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]
    assert between.predict(col(-10, -10.1, 13.5, 13.6)).tolist() == [0, -1, 0, 1]
    tenths = DBSCAN(min_samples=1).fit(np.zeros((10, 1)), sample_weight=0.1)
    assert not tenths.labels_.any()


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_piles_whose_pairs_could_never_be_listed(algorithm):
    X = np.repeat([[0.0, 0], [1, 0], [5, 5]], 150_000, axis=0)
    model = DBSCAN(1, algorithm=algorithm).fit(X)
    assert_array_equal(model.labels_, X[:, 1] > 0)
    assert_array_equal(model.predict(X + 0.1), model.labels_)


def test_a_radius_that_covers_everything():
    assert not DBSCAN(2).fit_predict(np.random.default_rng(0).random((400_000, 2))).any()


def test_k_distances_count_the_core_points():
    X = np.random.default_rng(0).integers(30, size=(700, 2))
    curve = k_distances(X, 3)
    assert_array_equal(curve, np.sort(np.sort(oracle.distances(X, X))[:, 3]))
    model = DBSCAN(curve[400], min_samples=4).fit(X)
    assert len(model.components_) == np.count_nonzero(curve <= curve[400])
