import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, col, problems
from scipy.sparse.csgraph import connected_components
from sklearn import cluster as peer

from nnkit import DBSCAN, HDBSCAN, knn_graph
from nnkit._engines.precomputed import Precomputed
from nnkit.cluster._hierarchy import spanning


def reachability(D, min_samples):
    cores = np.sort(D)[:, min_samples - 1]
    return np.maximum(D, np.maximum.outer(cores, cores))


def prim(W):
    best, outside, weights = W[0].copy(), np.arange(len(W)) > 0, []
    while outside.any():
        point = np.flatnonzero(outside)[best[outside].argmin()]
        weights.append(best[point])
        best, outside[point] = np.minimum(best, W[point]), False
    return np.sort(weights)


def plain_clusters(W, rows, birth, size):
    """Return the greatest total stability within a cluster, and the clusters that give it."""
    own, live = 0, rows
    for height in np.unique(W[np.ix_(rows, rows)])[::-1]:
        labels = connected_components(W[np.ix_(live, live)] < height)[1]
        parts = [live[labels == c] for c in np.flatnonzero(np.bincount(labels) >= size)]
        leaving = len(live) - (len(parts[0]) if len(parts) == 1 else 0)
        own += leaving * ((1 / height if height else np.inf) - 1 / birth) if leaving else 0
        if len(parts) != 1:
            break
        live = parts[0]
    found = [plain_clusters(W, part, height, size) for part in parts]
    theirs, below = sum(total for total, _ in found), [c for _, best in found for c in best]
    return (own, [rows]) if own >= theirs and birth < np.inf else (theirs, below)


@given(problems(), st.sampled_from([1, 2, 5, 20]), st.sampled_from(["kd_tree", "brute"]))
def test_the_spanning_tree_weighs_what_prims_does(problem, min_samples, algorithm):
    X = np.vstack([problem.X, problem.X[:1]])
    k = min(min_samples, len(X))
    model = HDBSCAN(
        2, k, metric=problem.metric, metric_params={"p": problem.p}, algorithm=algorithm
    )
    expected = prim(reachability(oracle.distances(X, X, **problem.options), k))
    oracle.assert_close(model.fit(X).linkage_matrix_[:, 2], expected, problem.metric, 1e-12)
    for scores in (model.probabilities_, model.outlier_scores_):
        assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize(("d", "alpha"), [(2, 1), (30, 1), (3, 0.5)])
def test_large_trees_in_batches_and_on_many_threads(monkeypatch, algorithm, d, alpha):
    monkeypatch.setattr(spanning, "_BATCH_NEIGHBOURS", 1000)
    X = blobs(7, n=2000, d=d)[0].round(1)
    model = HDBSCAN(18, alpha=alpha, algorithm=algorithm, n_jobs=4).fit(X)
    given = HDBSCAN(18, alpha=alpha, metric="precomputed").fit(oracle.distances(X, X))
    assert_array_equal(model.linkage_matrix_[:, 2], given.linkage_matrix_[:, 2])
    assert_array_equal(model.labels_, given.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    serial = HDBSCAN(18, alpha=alpha, algorithm=algorithm, n_jobs=1).fit(X)
    assert_array_equal(model.linkage_matrix_, serial.linkage_matrix_)


@settings(max_examples=settings().max_examples // 4)
@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(1, 4))
def test_the_definition_on_data_with_ties(seed, size, min_samples):
    rng = np.random.default_rng(seed)
    X, order = rng.integers(rng.choice([6, 15, 60]), size=(40, 2)), rng.permutation(40)
    assume(np.unique(X, axis=0, return_counts=True)[1].max() < 5)  # more copies are a pile
    W, expected = reachability(oracle.distances(X, X), min_samples), np.full(40, -1)
    for label, rows in enumerate(plain_clusters(W, np.arange(40), np.inf, size)[1]):
        expected[rows] = label
    model, shuffled = (HDBSCAN(size, min_samples).fit(data) for data in (X, X[order]))
    assert same_partition(model.labels_, expected)
    assert same_partition(model.labels_[order], shuffled.labels_)
    assert_array_equal(model.probabilities_[order], shuffled.probabilities_)
    assert_array_equal(model.outlier_scores_[order], shuffled.outlier_scores_)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 60},
        {"allow_single_cluster": True},
        {"metric": "manhattan"},
    ],
)
def test_agrees_with_scikit_learn_where_no_edges_tie(options):
    X, _ = blobs(5, spread=0.6)
    common = {"min_cluster_size": 8, "min_samples": 1, "store_centers": "both", "copy": True}
    model, expected = (cls(**common, **options).fit(X) for cls in (HDBSCAN, peer.HDBSCAN))
    assert same_partition(model.labels_, expected.labels_)
    assert_allclose(model.probabilities_, expected.probabilities_)
    for name in ("centroids_", "medoids_"):
        assert_allclose(*(np.sort(getattr(fit, name), axis=0) for fit in (model, expected)))


def test_known_answers():
    model = HDBSCAN(3, min_samples=1).fit(col(0, 1, 2, 4, 6, 7, 8))
    assert model.labels_.tolist() == [0, 0, 0, -1, 1, 1, 1]
    assert model.outlier_scores_.tolist() == [0, 0, 0, 0.5, 0, 0, 0]
    assert model.predict(col(-1.9, -2, 4, 6.5)).tolist() == [0, -1, -1, 1]


@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (9, False, [0, 1, 2]),
        (9.1, False, [0, 0, 1]),
        (1e3, False, [0, 0, 1]),
        (1e3, True, [0, 0, 0]),
    ],
)
def test_clusters_that_part_below_epsilon_stay_together(epsilon, single, expected):
    model = HDBSCAN(2, 1, epsilon, allow_single_cluster=single)
    assert_array_equal(model.fit_predict(col(0, 1, 10, 11, 100, 101)), np.repeat(expected, 2))


def test_piles_are_clusters_with_finite_scores():
    X = np.vstack([np.repeat(col(0, 50), 100_000, axis=0), col(1, 2, 400)])
    model = HDBSCAN().fit(X)
    assert_array_equal(model.labels_, np.append(np.repeat([0, 1], 100_000), [0, 0, -1]))
    assert model.probabilities_[[0, -3, -2, -1]].tolist() == [1, 1, 0.5, 0]
    assert model.outlier_scores_.argmax() == len(X) - 1


def test_a_cut_gives_dbscans_core_points():
    X, _ = blobs(4, spread=0.8)
    expected = DBSCAN(0.3).fit(X)
    cores = expected.core_sample_indices_
    labels = HDBSCAN().fit(X).dbscan_clustering(0.3, 1)
    assert same_partition(labels[cores], expected.labels_[cores])


def test_sparse_distances():
    X, _ = blobs(2, n=200, spread=1.5)
    model = HDBSCAN(10, metric="precomputed")
    assert_array_equal(model.fit_predict(knn_graph(X, 150).to_sparse()), HDBSCAN(10).fit_predict(X))
    with pytest.raises(ValueError, match="Compute it with more neighbours"):
        model.fit(knn_graph(X, 5).to_sparse())


def test_precomputed_distances_are_searched_on_the_models_threads(monkeypatch):
    asked, nearest = [], Precomputed.smallest

    def spy(matrix, k, skip_own, team):
        asked.append(team.n_jobs)
        return nearest(matrix, k, skip_own, team)

    monkeypatch.setattr(Precomputed, "smallest", spy)
    HDBSCAN(metric="precomputed", n_jobs=1).fit(1 - np.eye(9))
    assert set(asked) == {1}


@pytest.mark.parametrize(("metric", "unit"), [("geo_km", 1), ("haversine", np.pi / 180)])
def test_centres_on_the_date_line(metric, unit):
    places = np.random.default_rng(0).normal(size=(200, 2)) / 5 + [[-17, 180], [60, 10]] * 100
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    model = HDBSCAN(20, metric=metric, store_centers="both").fit(unit * places)
    for centres in (model.centroids_, model.medoids_):
        assert_allclose(np.abs(centres) / unit, [[17, 180], [60, 10]], atol=0.2)
