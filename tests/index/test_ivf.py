"""`IVFIndex` holds its recall on any data, for any query and after any history."""

import copy
import pickle
import tracemalloc
from functools import cache

import numpy as np
import oracle
import pytest
from oracle import assert_same
from process import run_python
from samples import curved_sheet

from nnkit import BruteForce, IVFIndex, NearestNeighbors, knn, load_index, paired_distances
from nnkit._core.runtime.team import SIMD_LEVEL, supported_levels

TARGET = 0.95
Q, X = np.split(curved_sheet(31_000, 32), [1000])
FEWER = X[:12_000]
NOISE = np.random.default_rng(1).normal(size=X.shape).astype(np.float32)


def with_cells(rows, target_recall=TARGET, **options):
    index = IVFIndex(rows, target_recall=target_recall, random_state=0, **options)
    assert_has_cells(index)
    return index


def assert_has_cells(index):
    assert index._engine.is_approximate


@cache
def shared(target_recall=TARGET):
    """Return an index of X, which no test may change."""
    return with_cells(X, target_recall)


def recall(found, true):
    """Return the share of the true distances that were found. Any of several ties will do."""
    limits = true[:, -1:]
    ties = np.minimum((found == limits).sum(axis=1), (true == limits).sum(axis=1))
    return ((found < limits).sum() + ties.sum()) / true.size


def assert_recall(index, queries, ks=(1, 10), target=TARGET, where=None):
    """Check the recall, and that each list is full, in order, and of distinct, allowed points."""
    exact = BruteForce(index.get(index.ids), ids=index.ids, metric=index.metric)
    recalls = {}
    for k in ks:
        distances, ids = index.query(queries, k, where=where)
        assert np.isin(ids, index.ids if where is None else where).all()
        assert (np.diff(np.sort(ids)) > 0).all(), "a point is listed twice"
        assert (np.diff(distances) >= 0).all(), "a list is out of order"
        recalls[k] = float(recall(distances, exact.query(queries, k, where=where).distances))
    assert min(recalls.values()) >= target, recalls


@pytest.mark.parametrize("target", [0.9, 0.95, 0.99])
def test_recall_meets_the_target(target):
    index = shared(target)
    assert_recall(index, Q, (1, 10, 100), target)
    assert target <= index.recall < 1
    measured = recall(index.query(Q, 10).distances, knn(X, Q, k=10).distances)
    assert index.measure_recall(Q) == measured == pytest.approx(index.recall, abs=0.015)


@pytest.mark.parametrize("target", [0.9, 0.95, 0.99])
def test_recall_between_the_tuned_ks(target):
    assert_recall(shared(target), Q, (3, 30), target)


def test_a_row_met_in_both_its_cells_is_listed_once():
    distances, ids = shared().query(Q, 100)
    assert (np.diff(np.sort(ids)) == 0).any(axis=1).sum() == 0
    assert (np.diff(distances) < 0).any(axis=1).sum() == 0


def test_recall_beyond_the_tuned_ks():
    assert_recall(shared(), Q[:100], (250, 2000))
    assert_same(shared().query(Q[:2], len(X)), knn(X, Q[:2], k=len(X)))


def varied_lengths(rows):
    return rows * np.random.default_rng(len(rows)).lognormal(0, 0.5, (len(rows), 1))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "inner_product"])
def test_each_metric_has_its_recall_and_canonical_distances(metric):
    rows, queries = varied_lengths(X[:20_000]), varied_lengths(Q)
    rows[::400], queries[::100] = 0, 0
    index = with_cells(rows, metric=metric)
    assert_recall(index, queries, (1, 10, 100))
    assert_recall(index, queries[::100], (10,))
    distances, ids = index.query(queries, 10)
    for j in (0, 9):
        assert_same([distances[:, j]], [paired_distances(queries, rows[ids[:, j]], metric=metric)])
    assert (np.lexsort((ids, distances)) == np.arange(10)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f2", "u1"])
def test_narrow_rows_stay_narrow(dtype, metric):
    rows, queries = ((100 * part + 128).astype(dtype) for part in (FEWER, Q))
    index = with_cells(rows[:-50], metric=metric)
    index.insert(rows[-50:])
    assert_same([index.get(index.ids)], [rows])
    assert_recall(index, queries)


UNLIKE = {
    "shifted": Q + 0.5,
    "far off": Q + 30,
    "shrunk": Q * 0.3,
    "stretched": Q * 3,
    "mixed": (Q + Q[::-1]) / 2,
    "noisy": Q + 0.3 * NOISE[:1000],
    "random": NOISE[:1000],
}


@pytest.mark.parametrize("kind", UNLIKE)
def test_queries_unlike_the_data(kind):
    assert_recall(shared(), UNLIKE[kind], (1, 10, 100))


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-2])
@pytest.mark.parametrize("n_copies", [2, 5])
def test_recall_beside_copies(n_copies, noise):
    rows = np.tile(X[: 20_000 // n_copies], (n_copies, 1)) + noise * NOISE[:20_000]
    index = with_cells(rows)
    assert_recall(index, Q)
    assert_recall(index, rows[:1000])


def test_a_pile_of_copies_gives_its_first_rows():
    rows = X[:20_000].copy()
    rows[::3] = rows[0]
    index = with_cells(rows)
    assert_recall(index, Q)
    assert index.query(rows[0], 5).indices.tolist() == [0, 3, 6, 9, 12]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_fill_values(metric):
    rows, queries = FEWER.copy(), Q.copy()
    rows[::500], rows[7::500, 3] = 1e20, -1e20
    queries[::50], queries[1::50, 3] = 1e20, -1e20
    index = IVFIndex(rows, metric=metric, random_state=0)
    if metric != "inner_product":  # under which the fill rows are every query's neighbours
        assert_has_cells(index)
    for asked in (Q, queries[::50], queries[1::50], queries):
        assert_recall(index, asked)


def test_fill_values_among_the_queries_alone():
    queries = Q[:300].copy()
    queries[::3], queries[1::3, 0] = 1e20, -1e20
    found = shared().query(queries, 10)
    assert_same([part[2::3] for part in found], shared().query(Q[2:300:3], 10))
    assert_recall(shared(), queries)


@pytest.mark.parametrize("gap", [1, 3, 10, 100, 1e6])
def test_far_clusters(gap):
    """The codes share one origin, so the farther ones are scanned."""
    centres = gap * NOISE[:4].astype(float)
    rows, queries = (part + centres[np.arange(len(part)) % 4] for part in (X[:20_000], Q))
    assert_recall(IVFIndex(rows, random_state=0), queries)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize(
    ("dtype", "unit"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-140), ("f8", 1e140)]
)
def test_tiny_and_huge_units(dtype, unit, metric):
    rows, queries = (part.astype(dtype) * unit for part in (FEWER, Q))
    assert_recall(with_cells(rows, metric=metric), queries)


@pytest.mark.parametrize("share", [0.9, 0.5, 0.2, 0.02])
@pytest.mark.parametrize("kind", ["random", "correlated"])
def test_recall_under_a_filter(kind, share):
    keys = NOISE[:, 0] if kind == "random" else X[:, 0]
    mask = keys <= np.quantile(keys, share)
    ids = np.flatnonzero(mask)
    assert_recall(shared(), Q, where=ids)
    assert_recall(shared(), Q[:200], (100,), where=ids)
    assert_same(shared().query(Q, 10, where=mask), shared().query(Q, 10, where=ids))
    # A batch may be scanned where one query is not.
    alone = np.array([shared().query(q, 10, where=mask).distances for q in Q[:200]])
    assert recall(alone, knn(X[mask], Q[:200], k=10).distances) >= TARGET


@pytest.mark.parametrize("n_allowed", [0, 4, 10])
def test_a_filter_that_leaves_few_rows_gives_them_all(n_allowed):
    where = np.argsort(X[:, 0])[:n_allowed]
    for queries in (Q[0], Q[:50]):
        expected = BruteForce(X).query(queries, 10, where=where)
        assert_same(shared().query(queries, 10, where=where), expected)


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_recall_after_deleting_a_region(share):
    index, edge = copy.deepcopy(shared()), np.quantile(X[:, 0], share)
    index.delete(np.flatnonzero(X[:, 0] < edge))
    assert_has_cells(index)
    assert_recall(index, Q)
    assert_recall(index, X[X[:, 0] < edge][:1000])


@pytest.mark.parametrize("shift", [3, 10, 30, 1000])
def test_recall_as_a_far_cluster_arrives_in_small_batches(shift):
    index = with_cells(FEWER)
    for part in np.split(X[-4000:] + shift, [200, 1500]):
        for batch in np.split(part, len(part) // 50):
            index.insert(batch)
        assert_has_cells(index)
        assert_recall(index, Q + shift)
        assert_recall(index, Q)


def test_recall_after_growing_from_nothing():
    index = IVFIndex(X[:0], random_state=0)
    for batch in np.split(X[:20_000], 40):
        index.insert(batch)
    assert_has_cells(index)
    assert_recall(index, Q, (1, 10, 100))


def test_memory_follows_the_live_rows():
    shared()  # for its imports
    tracemalloc.start()
    try:
        index = with_cells(X)
        full = tracemalloc.get_traced_memory()[0]
        for ids in np.split(np.arange(9000, len(X)), 21):
            index.delete(ids)
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert left < 1.5 * full * len(index) / len(X)
    assert_has_cells(index)
    assert_recall(index, Q)
    index.delete(np.arange(100, 9000))
    assert index.recall == 1
    assert_same(index.query(Q, 5), knn(X[:100], Q, k=5))


def updated(index):
    index.delete(np.arange(0, 900, 3))
    index.upsert(Q[:200] + 0.1, np.arange(800, 1000))
    return index


def test_threads_and_batches_change_no_answer():
    one, three = (updated(with_cells(FEWER, n_jobs=n_jobs)) for n_jobs in (1, 3))
    queries = np.vstack([Q[:300], *(each[:10] for each in UNLIKE.values())])
    for k in (1, 10, 100):
        expected = one.query(queries, k)
        assert_same(three.query(queries, k), expected)
        alone = zip(*(three.query(q, k) for q in queries), strict=True)
        assert_same([np.array(part) for part in alone], expected)
    assert_same(three.query(k=3), one.query(k=3))


@pytest.mark.parametrize("options", [{}, {"where": np.arange(0, len(X), 2), "max_distance": 1.0}])
def test_sorting_the_queries_changes_no_answer(options, monkeypatch):
    queries = np.vstack([Q[:300], *(each[:10] for each in UNLIKE.values())])
    expected = shared().query(queries, 10, **options)
    for name, value in {"_LEAST_SORTED": 2, "_CACHED_BYTES": 0, "_BATCH_VALUES": 5000}.items():
        monkeypatch.setattr(f"nnkit._engines.ivf.tuning.{name}", value)
    assert_same(shared().query(queries, 10, **options), expected)


@pytest.mark.parametrize("history", [copy.copy, updated])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_files_and_pickles_change_no_answer(metric, history, tmp_path):
    index, path = history(with_cells(FEWER, metric=metric)), tmp_path / "index"
    index.save(path)
    loaded = [load_index(path), load_index(path, mmap=True, verify=False)]
    for other in (*loaded, pickle.loads(pickle.dumps(index))):
        assert other.recall == index.recall
        for k in (1, 10):
            assert_same(other.query(Q, k), index.query(Q, k))


@pytest.mark.parametrize("level", [x for x in supported_levels() if x != SIMD_LEVEL])
def test_recall_on_other_instruction_sets(level, tmp_path):
    shared().save(tmp_path / "index")
    np.save(tmp_path / "queries.npy", Q)
    code = f"""
        import numpy as np, nnkit
        Q = np.load({str(tmp_path / "queries.npy")!r})
        loaded = nnkit.load_index({str(tmp_path / "index")!r})
        for index in (loaded, nnkit.IVFIndex(loaded.get(range(12_000)), random_state=0)):
            recalls = [index.measure_recall(Q, k) for k in (1, 10)]
            assert index.recall < 1 and min(recalls) >= {TARGET}, (index.recall, recalls)
    """
    run_python(code, NNKIT_SIMD=level)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_points_search_among_themselves(metric):
    index = updated(with_cells(FEWER, metric=metric))
    assert_recall(index, None)
    assert (index.query(k=10).indices != index.ids[:, None]).all()
    assert_recall(index, None, (5,), where=index.ids[::2])


def test_max_distance():
    true = knn(X, Q, k=10)
    limit = np.median(true.distances)
    found = shared().query(Q, 10, max_distance=limit)
    assert_same([found.found], [found.distances <= limit])
    assert np.isinf(found.distances[~found.found]).all()
    is_found = (true.indices[:, :, None] == found.indices[:, None]).any(axis=2)
    assert is_found[true.distances <= limit].mean() >= TARGET
    assert shared().query(X[5], 2, max_distance=0).indices.tolist() == [5, -1]


def test_the_other_searches_are_exact():
    D = oracle.distances(Q[:5], X)
    assert_same(oracle.parts(shared().query_radius(Q[:5], 1.5)), oracle.within(D, 1.5))
    outwards = shared().iter_nearest(Q[0])
    assert [next(outwards)[1] for _ in range(99)] == oracle.nearest(D, 99)[1][0].tolist()


@pytest.mark.parametrize(
    ("rows", "target"),
    [(X[:3000], 0.9), (NOISE.reshape(-1, 96), TARGET), (np.ones((7000, 8)), 0.9), (FEWER, 1)],
    ids=["small", "structureless", "constant", "full recall"],
)
def test_a_scan_is_used_where_cells_would_not_pay(rows, target):
    index, queries = IVFIndex(rows, target_recall=target, random_state=0), rows[:50] + 0.5
    assert index.recall == 1
    assert_same(index.query(queries, 10), knn(rows, queries, k=10))


@pytest.mark.parametrize("m", [40, 4000], ids=["in place", "rebalanced"])
def test_a_failed_update_changes_nothing(m, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    index, twin = with_cells(FEWER), with_cells(FEWER)
    new, ids = X[-m:], np.arange(m)
    with pytest.raises(ValueError, match="NaN"):
        index.upsert(np.vstack([new[1:], np.nan * new[:1]]), ids)
    with pytest.raises(ValueError, match="in the index already"):
        index.insert(new, ids)
    with monkeypatch.context() as late:
        # The ids are planned last, once the cells have been written to.
        late.setattr("nnkit.index._ids.RowIds.plan_update", fail)
        with pytest.raises(MemoryError):
            index.upsert(new, ids)
    for _ in range(2):
        assert_same([index.ids], [twin.ids])
        assert_same(index.query(new, 10), twin.query(new, 10))
        index.insert(Q[:70])
        twin.insert(Q[:70])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"metric": "manhattan"}, "takes the metrics"),
        ({"target_recall": 0}, "target_recall"),
        ({"target_recall": 1.5}, "target_recall"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(ValueError, match=message):
        IVFIndex(X[:9], **option)


def test_a_learner_searches_the_same_cells():
    model = NearestNeighbors(n_neighbors=10, algorithm="ivf").fit(X)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_same(each.kneighbors(Q), shared().query(Q, 10))
