"""After any history of updates, an index answers as the plain definition does."""

import copy
import threading
import tracemalloc

import numpy as np
import oracle
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from oracle import assert_same, parts
from process import run_python
from samples import KINDS

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, knn


@pytest.fixture(params=[BruteForce, IVFIndex, KDTree, LSHIndex])
def index_type(request):
    return request.param


class History(RuleBasedStateMachine):
    @initialize(
        seed=st.integers(0, 2**32),
        kind=st.sampled_from(list(KINDS)),
        n=st.sampled_from([0, 1, 70, 300, 1500]),
        d=st.sampled_from([1, 2, 3, 9]),
        metric=st.sampled_from(["euclidean", "manhattan"]),
    )
    def start(self, seed, kind, n, d, metric):
        self.rng, self.metric = np.random.default_rng(seed), metric
        self.pool = KINDS[kind](self.rng, (4000, d)).astype(self.rng.choice(["f4", "f8"]))
        self.X, self.alive = self.pool[:n].astype(float), np.ones(n, bool)
        self.indexes = [
            BruteForce(self.pool[:n], metric=metric),
            KDTree(self.pool[:n], metric=metric),
            KDTree(self.pool[:n], metric=metric, leaf_size=int(self.rng.choice([1, 4, 9]))),
            KDTree(self.pool[:n], metric=metric, leaf_size=5, split="median"),
        ]

    @rule(m=st.sampled_from([1, 1, 2, 9, 60]), change=st.sampled_from([0, 0, 0, 0.1, 1e9, "pile"]))
    def insert(self, m, change):
        rows = self.pool[len(self.X) :][:m].astype(float)
        rows = rows * 0 + self.pool[0] if change == "pile" else rows + change
        for index in self.indexes:
            assert index.insert(rows).tolist() == list(range(len(self.X), len(self.X) + len(rows)))
        self.X, self.alive = np.vstack([self.X, rows]), np.append(self.alive, [True] * len(rows))

    @rule(m=st.sampled_from([1, 2, 9, 40, 200]), which=st.sampled_from(["any", "oldest", "near"]))
    def delete(self, m, which):
        ids = np.flatnonzero(self.alive)
        if which != "oldest":
            ids = ids[np.argsort(self.X[ids, 0] if which == "near" else self.rng.random(len(ids)))]
        for index in self.indexes:
            index.delete(ids[:m])
        self.alive[ids[:m]] = False

    @rule()
    def copy_one(self):
        i = self.rng.integers(len(self.indexes))
        self.indexes[i] = copy.deepcopy(self.indexes[i])

    @rule()
    def search_themselves(self):
        ids = np.flatnonzero(self.alive)
        if not 3 < len(ids) < 420:
            return
        D = oracle.distances(self.X[ids], self.X[ids], self.metric)
        distances, rows = oracle.nearest(D, 3, skip_own=True)
        pairs = ids[oracle.pairs(D, distances[0, 0])]
        for index in self.indexes:
            assert_same(index.query(k=3), (distances, ids[rows]))
            assert_same([index.query_pairs(distances[0, 0])], [pairs])

    @invariant()
    def answers_agree(self):
        Q = np.vstack([self.pool[self.rng.integers(4000, size=5)], self.pool[:1], self.X[-2:]])
        D, k = oracle.distances(Q, self.X, self.metric), min(7, self.alive.sum())
        r, where = self.rng.choice(np.append(D, 0), 3).min(), self.rng.random(len(self.X)) < 0.3
        inside = oracle.within(D, r, self.alive)
        filters = (None, self.alive), (where, self.alive & where)
        nearest = [(given, oracle.nearest(D, k, where=kept)) for given, kept in filters if k]
        for index in self.indexes:
            assert_same([index.ids], [np.flatnonzero(self.alive)])
            assert (len(index), index.next_id) == (self.alive.sum(), len(self.X))
            assert_same(parts(index.query_radius(Q, r)), inside)
            assert_same([index.count_radius(Q, r)], [np.diff(inside[0])])
            for given, expected in nearest:
                assert_same(index.query(Q, k, where=given), expected)


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=30)


@pytest.mark.parametrize("metric", ["cosine", "geo_km"])
@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_embedded_metrics_keep_their_bits(index_type, metric):
    X = np.random.default_rng(0).uniform(-80, 80, (600, 2)).astype(np.float32)
    index = index_type(X[:0], metric=metric)
    for rows in np.split(X, 60):
        index.insert(rows)
    index.delete(range(500, 600))
    assert_same(index.query(X, 5), knn(X[:500], X, k=5, metric=metric))


def test_a_sliding_window_of_sorted_points(index_type):
    X = np.arange(60_000.0)[:, None] * [1, 0.5]
    index = index_type(X[:2000])
    tracemalloc.start()
    for first in range(0, 58_000, 200):
        index.insert(X[first + 2000 : first + 2200])
        index.delete(range(first, first + 200))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2000 * 400
    assert index.query([[0, 0], [1e6, 1e6]], 2).indices.tolist() == [[58000, 58001], [59999, 59998]]


def test_churn_loses_nothing(index_type):
    rng = np.random.default_rng(0)
    X = rng.random((30, 2))
    index, ids = index_type(X), np.arange(30)
    for _ in range(20):
        half = rng.permutation(30)[:15]
        index.delete(ids[half])
        ids[half] = index.insert(X[half])
    assert index.count_radius([0.5, 0.5], 1).tolist() == [30]
    np.testing.assert_array_equal(index.query(X).indices[:, 0], ids)


@pytest.mark.parametrize("value", [0.1, 1e100, 1e-60, 2**24 + 1])
def test_an_inserted_row_is_never_rounded(index_type, value):
    index = index_type(np.arange(1, 100, dtype=np.float32)[:, None])
    (new,) = index.insert([value])
    assert_same(index.query([value]), (np.zeros(1), np.array([new])))


def test_inserted_rows_are_copied(index_type):
    index, rows = index_type(np.empty((0, 2))), np.ones((3, 2))
    index.insert(rows)
    rows[:] = 5
    assert not index.query([1, 1], 3).distances.any()


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("delete", [1, 100], "100.*never given"),
        ("delete", [1, -1], "-1.*never given"),
        ("delete", [1, 7], "7.*deleted already"),
        ("delete", [1, 2, 1], "1 more than once"),
        ("delete", [1.0], "integers"),
        ("delete", np.ones(100, bool), "flatnonzero"),
        ("delete", np.uint64([2**64 - 1]), "not in the index"),
        ("insert", [[1, 2], [3, np.nan]], "NaN at row 1, column 1"),
        ("insert", [[1, 2, 3]], "3 columns"),
    ],
)
def test_a_refused_update_changes_nothing(index_type, method, argument, message):
    index = index_type(np.random.default_rng(0).random((100, 2)))
    index.delete(7)
    before = index.query([0, 0], 99)
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(index, method)(argument)
    assert_same(index.query([0, 0], 99), before)
    assert (len(index), index.next_id) == (99, 100)


def test_queries_see_whole_updates(index_type):
    rng = np.random.default_rng(0)
    index = index_type(rng.random((3000, 3)))

    def update():
        for _ in range(150):
            index.delete(index.insert(rng.random((100, 3))))

    writers, counts = [threading.Thread(target=update) for _ in range(2)], set()
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers) or not counts:
        (count,) = set(index.count_radius(np.zeros((50, 3)), 2).tolist())
        counts.add(count)
    assert counts <= {3000, 3100, 3200}
    assert (len(index), index.next_id) == (3000, 33_000)


def test_ctrl_c_at_any_moment_leaves_an_index_whole():
    run_python("""
        import numpy as np, nnkit
        from process import ctrl_c_after
        rng = np.random.default_rng(0)
        X = rng.random((100_000, 2))
        for index in [nnkit.BruteForce(X[:3000]), nnkit.KDTree(X[:3000])] * 150:
            try:
                ctrl_c_after(rng.uniform(1e-5, 1e-3))
                while True:
                    index.insert(X[index.next_id :][: 40 * (len(index) < 3100)])
                    index.delete(index.ids[: 40 * (len(index) > 3000)])
            except KeyboardInterrupt:
                found = index.query_radius([0, 0], 2)
                assert (np.sort(found.indices) == index.ids).all() and len(index) % 40 == 0
                assert np.allclose(found.distances, np.hypot(*X[found.indices].T))
    """)


def test_ctrl_c_leaves_an_upsert_whole_or_undone():
    run_python("""
        import numpy as np, nnkit
        from process import ctrl_c_after
        rng = np.random.default_rng(0)
        ids = rng.permutation(600) << 40
        X = np.column_stack([ids, np.zeros(600)])
        for index in [nnkit.BruteForce(X, ids=ids), nnkit.KDTree(X, ids=ids)] * 150:
            try:
                ctrl_c_after(rng.uniform(1e-5, 1e-3))
                while True:
                    batch = rng.choice(ids.reshape(-1, 20))
                    index.upsert(np.column_stack([batch, np.full(20, rng.random())]), batch)
            except KeyboardInterrupt:
                rows = index.get(ids)
                assert len(index) == 600 and (rows[:, 0] == ids).all()
                assert not np.ptp(rows[:, 1].reshape(-1, 20), axis=1).any()
                assert (index.query(rows).indices[:, 0] == ids).all()
    """)


@pytest.mark.forks
def test_a_child_forked_during_a_query_can_update():
    run_python("""
        import os, signal, threading, time, numpy as np, nnkit
        X = np.random.default_rng(0).random((100_000, 40))
        index = nnkit.BruteForce(X, metric="minkowski", p=1.5, n_jobs=1)
        threading.Thread(target=index.query, daemon=True).start()
        time.sleep(0.1)
        if os.fork() == 0:
            signal.alarm(60)
            index.delete(0)
            os._exit(0)
        os._exit(os.wait()[1] != 0)
    """)


def test_iter_nearest_yields_every_point_in_order(index_type):
    X = np.random.default_rng(0).integers(0, 9, (400, 2))
    index = index_type(X)
    index.delete(range(0, 400, 9))
    distances, ids = oracle.nearest(
        oracle.distances([[4, 4]], X), len(index), where=np.arange(400) % 9 > 0
    )
    assert list(index.iter_nearest([4, 4])) == list(zip(distances[0], ids[0], strict=True))
    assert list(index_type(X[:0]).iter_nearest([4, 4])) == []
    with pytest.raises(ValueError, match="one point"):
        index.iter_nearest(X)


def test_an_update_during_iteration_raises(index_type):
    index = index_type([[0], [1], [2]])
    outwards = index.iter_nearest([0])
    assert next(outwards) == (0, 0)
    index.insert([5])
    with pytest.raises(RuntimeError, match="updated during iteration"):
        next(outwards)
