import numpy as np
import oracle
import pytest
from oracle import assert_same
from samples import curved_sheet

from nnkit import k_distances, knn, knn_graph, paired_distances, pairwise_distances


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


def with_stragglers(X):
    X[:300] *= 2.0 ** np.linspace(1, 40, 300)[:, None]
    return X


@pytest.mark.parametrize("spoil", [np.array, lambda X: X + 1e4, with_piles, with_stragglers])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_approximate_graphs(spoil, metric):
    X = spoil(curved_sheet(20_000, 24).astype(float))
    graph = knn_graph(X, 12, metric=metric, method="approximate", random_state=0)
    true = knn(X, k=12, metric=metric).distances
    assert 0.95 <= graph.recall < 1
    assert (graph.distances <= true[:, -1:]).mean() == pytest.approx(graph.recall, abs=0.01)

    for j in (0, 11):
        expected = paired_distances(X, X[graph.indices[:, j]], metric=metric)
        np.testing.assert_array_equal(graph.distances[:, j], expected)
    with_own = np.sort(np.column_stack([np.arange(len(X)), graph.indices]))
    assert (with_own[:, 0] >= 0).all()
    assert (np.diff(with_own) > 0).all()
    assert (np.lexsort((graph.indices, graph.distances)) == np.arange(12)).all()


def test_a_seed_gives_the_same_graph_on_any_number_of_threads():
    X = curved_sheet(13_000, 24)
    one, three = (knn_graph(X, 5, method="approximate", random_state=0, n_jobs=n) for n in (1, 3))
    assert one.recall == three.recall < 1
    assert_same((one.distances, one.indices), (three.distances, three.indices))


def test_structureless_data_is_searched_exactly():
    X = np.random.default_rng(0).normal(size=(13_000, 100))
    assert knn_graph(X, 5, method="approximate").recall == 1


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
