import numpy as np
import oracle
import pytest
from oracle import assert_same, parts
from process import run_python
from samples import curved_sheet

from nnkit import BruteForce, LSHIndex, knn, load_index, paired_distances
from nnkit._core.runtime.team import supported_levels
from nnkit.index import _loading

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
        assert index.recall < 1
        print(hashlib.sha256(index.query(X[:2000], 9).indices).hexdigest())
    """
    levels = enumerate(supported_levels() + ["baseline"] * (2 - len(supported_levels())), 1)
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


def near_a_subspace(rng):
    """Return a function that draws rows near a subspace of 12 of their 128 dimensions."""
    axes = rng.normal(size=(12, 128))
    return lambda n: rng.normal(size=(n, 12)) @ axes + 0.1 * rng.normal(size=(n, 128))


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("n_copies", [12, 300])
def test_recall_is_not_tuned_on_a_rows_own_copies(noise, n_copies):
    rng = np.random.default_rng(0)
    rows = near_a_subspace(rng)
    data = np.repeat(rows(96_000 // n_copies), n_copies, axis=0)
    data, queries = data + noise * rng.normal(size=data.shape), rows(1000)
    index = LSHIndex(data, random_state=0)
    assert recall(index.query(queries, 10), data, queries) >= max(0.9, index.recall - 0.04)


@pytest.fixture(scope="module")
def clustered():
    rng = np.random.default_rng(0)
    rows = near_a_subspace(rng)
    return np.split(2 * rows(200)[rng.integers(200, size=60_500)] + rows(60_500) / 2, [60_000])


@pytest.mark.parametrize("seed", range(3))
def test_recall_holds_for_queries_unlike_the_data(clustered, seed):
    data, queries = clustered
    index = LSHIndex(data, random_state=seed)
    assert index.n_tables is not None
    shifted = [queries + shift * data.std(axis=0) for shift in (0.25, 0.5, 1)]
    for strange in (*shifted, queries / 10, 3 * queries, (queries + queries[::-1]) / 2):
        for k in (1, 10):
            assert recall(index.query(strange, k), data, strange) >= 0.9


def test_recall_holds_where_a_region_was_deleted(clustered):
    data, queries = clustered[0], clustered[1][:30]
    index, dead = LSHIndex(data, random_state=0), np.unique(knn(data, queries, k=330).indices)
    index.delete(dead)
    assert index.n_tables is not None
    assert recall(index.query(queries, 10), np.delete(data, dead, axis=0), queries) >= 0.9


def test_a_query_that_is_scanned_still_skips_itself_and_keeps_its_limit():
    data = np.vstack([X, 0.01 * curved_sheet(50, seed=2) + X.mean(axis=0)])
    found, exact = (
        index.query(k=3, max_distance=0.045)
        for index in (LSHIndex(data, random_state=0), BruteForce(data))
    )
    assert 0 < np.mean(exact.indices[-50:] < 0) < 1
    assert_same([part[-50:] for part in found], [part[-50:] for part in exact])


def test_an_index_that_0_1_0_tuned_on_copies_keeps_its_target(clustered):
    data, queries = clustered
    content = LSHIndex(data, random_state=0).__getstate__()
    for name in ("most_offset", "most_reach", "shortest"):
        del content[name]
    index = _loading.index_from(
        content | {"n_candidates": 100, "n_finalists": 11, "recall": 1}, 1, 0
    )
    assert recall(index.query(queries, 10), data, queries) >= index.recall == 0.9
