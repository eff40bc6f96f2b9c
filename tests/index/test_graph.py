from unittest import mock

import numpy as np
import oracle
import pytest
from oracle import assert_same
from samples import curved_sheet

from nnkit import k_distances, knn, knn_graph, paired_distances, pairwise_distances
from nnkit._engines.ivf.join import Join
from nnkit._metrics.dataset import check_dataset


@pytest.mark.parametrize("method", ["exact", "approximate"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_small_graphs_are_exact(method, metric):
    X = np.random.default_rng(0).integers(0, 4, (300, 3))
    graph = knn_graph(X, 9, metric=metric, method=method)
    expected = oracle.nearest(oracle.distances(X, X, metric), 9, skip_own=True)
    assert_same((graph.distances, graph.indices), expected)
    assert (graph.metric, graph.recall) == (metric, 1)


def with_piles(X):
    X[::4], X[1::100] = X[0], X[1]
    return X


def mostly_one_row(X):
    X[::2], X[1::20] = X[0], X[0]
    return X


def with_fills(X):
    X[::100] = 1e20
    return X.astype(np.float32)


def with_stragglers(X):
    X[:300] *= 2.0 ** np.linspace(1, 40, 300)[:, None]
    return X


def with_ties(X):
    X = np.round(8 * X / X.std())
    X[:40] += 1e4 * np.eye(40, 24)
    return X


@pytest.mark.parametrize(
    ("spoil", "metric", "is_joined"),
    [
        (np.array, "sqeuclidean", True),
        (lambda X: 2.0**-400 * (X + 1e4), "euclidean", True),
        (lambda X: X + 1e4, "cosine", True),
        (with_ties, "euclidean", True),
        (with_fills, "euclidean", True),
        (with_piles, "cosine", True),
        (mostly_one_row, "euclidean", False),
        (with_stragglers, "euclidean", True),
    ],
)
def test_approximate_graphs(spoil, metric, is_joined):
    X = spoil(curved_sheet(14_000, 24).astype(float))
    with mock.patch.object(Join, "search", autospec=True, side_effect=Join.search) as search:
        graph = knn_graph(X, 12, metric=metric, method="approximate", random_state=0)
    assert search.called == is_joined
    true = knn(X, k=12, metric=metric).distances
    assert 0.95 <= graph.recall < 1
    assert (graph.distances <= true[:, -1:]).mean() == pytest.approx(graph.recall, abs=0.01)

    for j in (0, 11):
        expected = paired_distances(X, X[graph.indices[:, j]], metric=metric)
        np.testing.assert_array_equal(graph.distances[:, j].astype(X.dtype), expected)
    with_own = np.sort(np.column_stack([np.arange(len(X)), graph.indices]))
    assert (with_own[:, 0] >= 0).all()
    assert (np.diff(with_own) > 0).all()
    assert (np.lexsort((graph.indices, graph.distances)) == np.arange(12)).all()


@pytest.mark.parametrize("spoil", [with_piles, mostly_one_row])
def test_a_seed_gives_the_same_graph_on_any_number_of_threads(spoil):
    X = spoil(curved_sheet(13_000, 24))
    one, three = (knn_graph(X, 5, method="approximate", random_state=0, n_jobs=n) for n in (1, 3))
    assert one.recall == three.recall < 1
    assert_same((one.distances, one.indices), (three.distances, three.indices))


@pytest.mark.parametrize("k", [1, 60])
def test_a_join_searches_its_own_cell_and_then_as_far_as_it_reaches(k):
    line = np.eye(9)[0]
    X = np.random.default_rng(0).normal(size=(1000, 9)) + np.outer(np.arange(1000) / 60, line)
    centres = np.outer(np.arange(1, 17, 2), line)
    squares, D = oracle.distances(X, centres, "sqeuclidean"), pairwise_distances(X)
    labels, gaps = squares.argmin(axis=1), squares - squares.min(axis=1, keepdims=True)
    join = Join(
        check_dataset(X, "euclidean", 2, None, 3), centres, labels, k, np.empty((2, 0), int)
    )
    radii = np.sort(np.where(labels == labels[:, None], D, np.inf))[:, [k]]
    for reach in (0.1, 1e9):  # the longer leaves every row to the scan
        expected = np.sort(np.where((gaps <= reach * radii**2)[:, labels], D, np.inf))[:, 1 : k + 1]
        found = join.search(reach, False)
        assert np.isclose(found.distances, expected).mean() > 0.95
        np.testing.assert_allclose(found.distances, np.take_along_axis(D, found.indices, axis=1))


def test_structureless_data_is_searched_exactly():
    X = np.random.default_rng(0).normal(size=(13_000, 100))
    assert knn_graph(X, 5, method="approximate").recall == 1


def test_clusters_that_are_too_tight_for_the_codes_are_not_joined():
    X = curved_sheet(12_000, 24)
    X[::2] += 1000 * X.std()
    dataset, rows = check_dataset(X, "euclidean", 2, None, None), np.arange(len(X))
    assert Join.trained(dataset, 5, rows, np.random.default_rng(0), 2).tune(rows[:50], 0.95) is None


def test_to_sparse_keeps_edges_of_length_zero():
    graph = knn_graph([[0], [0], [3]], 1)
    matrix = graph.to_sparse()
    assert matrix.nnz == 3
    assert matrix.toarray().tolist() == [[0, 0, 0], [0, 0, 0], [3, 0, 0]]
    assert not np.shares_memory(matrix.data, graph.distances)


def test_precomputed_distances_give_the_graph_and_the_curve_of_their_metric():
    X = np.random.default_rng(0).integers(0, 9, (80, 3))
    D, expected = pairwise_distances(X), knn_graph(X, 4)
    for given in (D, knn_graph(X, 6).to_sparse()):
        graph = knn_graph(given, 4, metric="precomputed")
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_array_equal(graph.distances, expected.distances)
        curve = k_distances(given, 4, metric="precomputed")
        np.testing.assert_array_equal(curve, k_distances(X, 4))
    short = expected.to_sparse()
    assert np.isinf(k_distances(short, 5, metric="precomputed")).all()
    with pytest.raises(ValueError, match="stores only 4"):
        knn_graph(short, 5, metric="precomputed")
    with pytest.raises(ValueError, match="neither p nor metric_params"):
        knn_graph(D, 5, metric="precomputed", p=3)
