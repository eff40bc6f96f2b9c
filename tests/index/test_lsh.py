import numpy as np
import oracle
import pytest
from oracle import assert_same, parts
from process import run_python
from samples import curved_sheet

from nnkit import BruteForce, LSHIndex, knn, load_index, paired_distances
from nnkit._core._runtime import supported_levels

X, Q = np.split(curved_sheet(61_000), [60_000])


def recall(found, X, Q, metric="euclidean"):
    true = knn(X, Q, k=found.distances.shape[1], metric=metric).distances
    return (found.distances <= true[:, -1:]).mean()


@pytest.fixture(scope="module")
def index():
    return LSHIndex(X, random_state=0)


@pytest.mark.parametrize("target", [0.6, 0.9, 0.97])
@pytest.mark.parametrize(("metric", "offset"), [("l2", 0), ("l2", 100), ("cosine", 0)])
def test_recall_is_met_and_truly_reported(target, metric, offset):
    index = LSHIndex(X + offset, metric=metric, target_recall=target, random_state=1)
    measured = recall(index.query(Q + offset, 10), X + offset, Q + offset, metric)
    assert target <= index.recall < 1
    assert measured >= target - 0.01
    assert measured == pytest.approx(index.recall, abs=0.03)


@pytest.mark.parametrize("k", [1, 30, 5000])
def test_any_k_gives_distinct_neighbours_at_true_distances(index, k):
    far = np.vstack([Q[:60], 1e3 * Q[:5], 1e30 * Q[:5], 0 * Q[:1]]).astype(float)
    found = index.query(far, k)
    D = oracle.distances(far, X)
    np.testing.assert_array_equal(found.distances, np.take_along_axis(D, found.indices, axis=1))
    assert (np.diff(found.distances) >= 0).all()
    assert all(len(set(row)) == k for row in found.indices)
    assert recall(found, X, far) > 0.8


def test_a_self_query_skips_each_point(index):
    found = index.query(k=3)
    assert (found.indices != np.arange(len(X))[:, None]).all()
    assert recall(found, X, None) > 0.9


def test_the_other_searches_are_exact(index):
    exact, where = BruteForce(X), np.arange(len(X)) % 3 == 0
    assert_same(index.query(Q, 5, where=where), exact.query(Q, 5, where=where))
    assert_same(parts(index.query_radius(Q, 2)), parts(exact.query_radius(Q, 2)))
    assert list(index.iter_nearest(Q[0])) == list(exact.iter_nearest(Q[0]))


def test_max_distance(index):
    found = index.query(Q, 10)
    limit = np.median(found.distances)
    expected = np.where(found.distances <= limit, found.indices, -1)
    np.testing.assert_array_equal(index.query(Q, 10, max_distance=limit).indices, expected)


@pytest.mark.parametrize(
    "data", [X[:500], np.random.default_rng(0).normal(size=(20_000, 96)), np.ones((20_000, 96))]
)
def test_hard_or_small_data_keeps_its_recall(data):
    index = LSHIndex(data, random_state=0)
    assert recall(index.query(data[:100], 10), data, data[:100]) >= index.recall - 0.03 > 0.87


def test_given_tables_and_bits_are_used():
    index = LSHIndex(X, target_recall=0.6, n_tables=40, n_bits=18, random_state=0)
    assert (index.n_tables, index.n_bits) == (40, 18)
    assert recall(index.query(Q, 10), X, Q) > 0.59


def test_recall_holds_while_the_index_grows_and_drifts():
    data = np.vstack([X, 0.3 + 0.02 * curved_sheet(12_000, rank=20, seed=1)])
    index = LSHIndex(data[:0], random_state=0)
    for stop in range(1000, len(data) + 1, 1000):
        index.insert(data[stop - 1000 : stop])
        if stop % 8000 == 0:
            queries = data[:stop:40]
            assert recall(index.query(queries, 10), data[:stop], queries) > 0.88
    assert len(index) == len(data)


def test_updates_show_at_once_and_survive_saving(tmp_path):
    index = LSHIndex(X, random_state=0)
    new = np.concatenate([index.insert(rows) for rows in np.split(Q, [900, 990])])
    dead = np.append(np.arange(0, 60_000, 7), new[::2])
    index.delete(dead)
    found = index.query(Q, 10)
    assert index.n_tables is not None
    assert not np.isin(found.indices, dead).any()
    np.testing.assert_array_equal(found.indices[1::2, 0], new[1::2])
    true = paired_distances(Q.astype(float), np.vstack([X, Q])[found.indices[:, 5]])
    np.testing.assert_array_equal(found.distances[:, 5], true)

    index.save(tmp_path / "index")
    loaded = load_index(tmp_path / "index")
    assert loaded.recall == index.recall
    assert_same(loaded.query(Q, 10), found)


def test_a_seed_gives_the_same_answers_on_any_threads_and_instruction_set():
    code = """
        import hashlib, nnkit, samples
        X = samples.curved_sheet(40_000)
        index = nnkit.LSHIndex(X, random_state=5, n_jobs={n_jobs})
        graph = nnkit.knn_graph(X, 5, method="approximate", random_state=5, n_jobs={n_jobs})
        assert index.recall < 1 and graph.recall < 1
        for found in (index.query(X[:2000], 9), graph):
            print(hashlib.sha256(found.indices).hexdigest())
    """
    levels = enumerate([*supported_levels(), "baseline"][:3], 1)
    assert (
        len({run_python(code.format(n_jobs=n), NNKIT_SIMD=level).stdout for n, level in levels})
        == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "takes the metrics euclidean"),
        ({"target_recall": 0}, "above 0"),
        ({"target_recall": 90}, "at most 1"),
        ({"n_tables": 0}, "n_tables must be at least 1"),
        ({"n_bits": 33}, "n_bits must be at most 32"),
        ({"random_state": "a"}, "random_state must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LSHIndex(Q, **options)
