"""After any history of ids, updates, copies and files, an index is a dict that can be searched."""

import pickle
from functools import partial
from uuid import uuid4

import numpy as np
import oracle
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from oracle import assert_same, parts
from process import WINDOWS
from samples import curved_sheet

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, load_index

INDEX_TYPES = [BruteForce, IVFIndex, KDTree, LSHIndex]
BATCHES = st.sampled_from([0, 1, 1, 2, 7, 40])


class Store(RuleBasedStateMachine):
    """The definition is `rows`, a dict from id to row in order of arrival."""

    def __init__(self, index_type, path):
        super().__init__()
        self.index_type, self.path, self.saved = index_type, path, None

    @initialize(
        seed=st.integers(0, 2**32),
        n=st.sampled_from([0, 1, 30, 300]),
        d=st.sampled_from([1, 3, 20]),
        metric=st.sampled_from(["euclidean", "cosine"]),
        dtype=st.sampled_from(["f2", "f4", "f8", "i1"]),
        limit=st.sampled_from([2000, 2000, 2**63]),
        own=st.booleans(),
    )
    def start(self, seed, n, d, metric, dtype, limit, own):
        self.rng, self.d, self.dtype = np.random.default_rng(seed), d, dtype
        self.metric, self.limit, self.rows, self.next_id = metric, limit, {}, 0
        self.deleted = []
        X, ids = self.new_rows(n), self.free_ids(n) if own else None
        self.index = self.index_type(X, ids=ids, metric=metric)
        self.add(X, ids if own else range(n))

    def new_rows(self, m):
        """Return rows of so few values that many distances tie."""
        return self.rng.integers(-3, 4, (m, self.d)).astype(self.dtype)

    def free_ids(self, m):
        drawn = self.rng.integers(self.limit - 1000, size=20 * m).tolist()
        free = [i for i in dict.fromkeys(self.deleted[-3:] + drawn) if i not in self.rows]
        return (free + list(range(self.next_id + 2000, self.next_id + 2000 + m)))[:m]

    def live_ids(self, m):
        return self.rng.permutation(np.array(list(self.rows), np.int64))[:m].tolist()

    def add(self, X, ids):
        for i, row in zip(ids, X, strict=True):
            self.rows.pop(i, None)
            self.rows[i], self.next_id = row.astype(float), max(self.next_id, i + 1)

    def table(self, ids):
        return np.array([self.rows[i] for i in ids]).reshape(-1, self.d)

    @rule(m=BATCHES, own=st.booleans(), widens=st.sampled_from([False] * 5 + [True]))
    def insert(self, m, own, widens):
        X = self.new_rows(m) + np.float64(0.1) if widens else self.new_rows(m)
        ids = self.free_ids(m) if own else list(range(self.next_id, self.next_id + m))
        assert self.index.insert(X, ids if own else None).tolist() == ids
        self.add(X, ids)

    @rule(n_old=BATCHES, n_new=BATCHES)
    def upsert(self, n_old, n_new):
        ids = self.live_ids(n_old) + self.free_ids(n_new)
        self.rng.shuffle(ids)
        X = self.new_rows(len(ids))
        self.index.upsert(X, ids)
        self.add(X, ids)

    @rule(m=BATCHES)
    def delete(self, m):
        ids = self.live_ids(m)
        self.index.delete(ids)
        self.deleted += ids
        for i in ids:
            del self.rows[i]

    @rule()
    def be_refused(self):
        X, spoiled, free = self.new_rows(2), np.full((2, self.d), np.nan), self.free_ids(1)
        for live in self.live_ids(1):
            for message, update, *arguments in [
                ("in the index already", self.index.insert, X, [*free, live]),
                ("more than once", self.index.upsert, X, [live, live]),
                ("NaN", self.index.upsert, spoiled, [live, *free]),
                ("not in the index", self.index.delete, [live, *free]),
            ]:
                with pytest.raises(ValueError, match=message):
                    update(*arguments)

    @rule()
    def pickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule(mmap=st.booleans(), verify=st.booleans())
    def save_and_load(self, mmap, verify):
        kind = type(self.index)
        if WINDOWS:  # which cannot replace a file that is mapped
            self.path = self.path.with_name(uuid4().hex)
        self.index.save(self.path)
        self.index, self.saved = load_index(self.path, mmap=mmap, verify=verify), self.file()
        assert type(self.index) is kind

    def file(self):
        return self.path.read_bytes()

    @precondition(lambda self: len(self.rows) < 2000)  # for the definition's n x n matrix
    @rule()
    def search_themselves(self):
        if len(self.rows) > 3:
            ids, D = np.array(list(self.rows)), self.distances(self.table(self.rows))
            np.fill_diagonal(D, np.inf)
            self.check_nearest(self.index.query(k=3), D, 3)
            r = D[0].min()
            pairs = sorted(sorted(pair) for pair in ids[oracle.pairs(D, r)].tolist())
            assert self.index.query_pairs(r).tolist() == pairs

    def distances(self, Q):
        X = self.table(self.rows)
        if self.metric == "euclidean":
            return oracle.distances(Q, X)
        # The last bits of an angle decide ties, so take them from an index with no history.
        D = np.empty((len(Q), len(X)))
        if len(X):
            distances, rows = BruteForce(X, metric="cosine").query(Q, len(X))
            np.put_along_axis(D, rows, distances, 1)
        oracle.assert_close(D, oracle.distances(Q, X, "cosine"), "cosine", 1e-12)
        return D

    def check_nearest(self, found, D, k, where=True):
        distances, rows = oracle.nearest(D, k, where=where)
        if self.index.recall == 1:
            assert_same(found, (distances, np.array([*self.rows, -1])[rows]))
            return
        assert_same([found.found], [rows >= 0])
        for i, true in enumerate(np.where(where, D, np.inf)):
            by_id = dict(zip(self.rows, true, strict=True)) | {-1: np.inf}
            assert [by_id[j] for j in found.indices[i]] == found.distances[i].tolist()

    @invariant()
    def holds_the_rows(self):
        assert self.index.ids.tolist() == list(self.rows)
        assert (len(self.index), self.index.next_id) == (len(self.rows), self.next_id)
        assert self.saved is None or self.saved == self.file()

    @rule()
    def look_up(self):
        asked = self.live_ids(5) * 2
        np.testing.assert_array_equal(self.index.get(asked), self.table(asked))
        for i in asked + self.free_ids(5):
            assert (i in self.index) == (i in self.rows)

    @invariant()
    def answers_agree(self):
        Q, ids = self.new_rows(4), np.array(list(self.rows), np.int64)
        D, k, filters = self.distances(Q), min(6, len(ids)), [(None, True)]
        if self.rng.random() < 0.5:  # otherwise updates also meet an index that was never asked
            chosen = self.live_ids(self.rng.choice([0, 2, 50])) + self.free_ids(4)
            filters.append((chosen, np.isin(ids, np.array(chosen, np.int64))))
        if self.next_id < 10**6:
            mask = self.rng.random(self.next_id) < 0.3
            filters.append((mask, mask[ids]))
        for where, allowed in filters:
            r = self.rng.choice(np.append(D, 0))
            offsets, distances, rows = oracle.within(D, r, allowed)
            inside = self.index.query_radius(Q, r, where=where)
            assert_same(parts(inside), (offsets, distances, ids[rows]))
            if k:
                self.check_nearest(self.index.query(Q, k, where=where), D, k, allowed)


class StoreInCells(Store):
    """Enough rows, with enough structure, that an `IVFIndex` never gives up its cells."""

    @initialize(
        seed=st.integers(0, 2**32),
        metric=st.sampled_from(["euclidean", "cosine"]),
        dtype=st.sampled_from(["f2", "f4", "f8", "i1"]),
        own=st.booleans(),
    )
    def start(self, seed, metric, dtype, own):
        self.pool = np.round(50 * curved_sheet(30_000, 16, rank=4))
        super().start(seed, 8000, 16, metric, dtype, 10**5, own)

    def new_rows(self, m):
        return self.rng.choice(self.pool, m).astype(self.dtype)

    @invariant()
    def has_cells(self):
        assert self.index.recall < 1


def test_any_history_in_cells(tmp_path, monkeypatch):
    # A few small updates then rebalance the cells.
    monkeypatch.setattr("nnkit._engines.ivf.engine._MOST_CHANGE", 0.005)
    # Shrinking a failure would build thousands of indexes.
    n_examples = settings().max_examples // 25
    few = settings(max_examples=n_examples, stateful_step_count=20, phases=[Phase.generate])
    seeded = partial(IVFIndex, target_recall=0.9, random_state=0)
    run_state_machine_as_test(lambda: StoreInCells(seeded, tmp_path / "index"), settings=few)


@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_any_history(index_type, tmp_path):
    quick = settings(max_examples=settings().max_examples // 3, stateful_step_count=25)
    run_state_machine_as_test(lambda: Store(index_type, tmp_path / "index"), settings=quick)
