"""Scans that sort their points and queries, and skip the boxes that are out of reach."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from process import run_python
from samples import KINDS, curved_sheet

import nnkit
from nnkit._core.runtime.team import supported_levels
from nnkit._engines import brute, leading, sorting


@pytest.fixture
def jobs(monkeypatch):
    """Gather the sorted searches that are made."""
    made, search = [], brute.nearest_sorted
    monkeypatch.setattr(brute, "nearest_sorted", lambda *args: made.append(search(*args)))
    return made


@pytest.fixture
def eager(monkeypatch):
    """Sort any search whose rows have leading axes, and shorten any wide rows."""
    monkeypatch.setattr(sorting, "sorting_pays", lambda *_: True)
    monkeypatch.setattr(sorting, "COARSE_SCREEN", np.inf)
    monkeypatch.setattr(sorting, "_LEAST_QUERIES", 1)
    monkeypatch.setattr(leading, "_LEAST_ROWS", 500)
    monkeypatch.setattr(leading, "_LEAST_PAIRS", 0)
    monkeypatch.setattr(leading, "_MOST_COST", 10)


def check_searches(index, X, Q, rng, alive=True):
    D = oracle.distances(Q, X)
    where, limit = rng.random(len(X)) < 0.7, np.median(np.partition(D, 3)[:, 3])
    for k in (1, 60):
        assert_same(index.query(Q, k), oracle.nearest(D, k, where=alive))
    found = index.query(Q, 6, max_distance=limit, where=where)
    assert_same(found, oracle.nearest(D, 6, limit, where & alive))


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_rows(kind, eager, jobs):
    rng = np.random.default_rng(0)
    X, Q = np.split(KINDS[kind](rng, (2700, 5)), [2600])
    index = nnkit.BruteForce(X, n_jobs=3)
    check_searches(index, X, Q, rng)
    assert_same(index.query(k=4), nnkit.KDTree(X).query(k=4))
    assert len(jobs) == 4 or kind in ("constant", "piles")
    if kind == "far clusters":  # whose codes are too coarse
        assert jobs[-1].left_order


@pytest.mark.parametrize("d", [30, 131])
def test_an_updated_index_with_fill_values_and_foreign_queries(d, eager, jobs):
    rng = np.random.default_rng(d)
    X, Q = np.split(curved_sheet(3070, d, 3), [3000])
    X[3::40], X[5::50], X[7, 2], Q[0] = X[3], 1e20, -1e9, 1e20
    Q[40:] = 9 * rng.standard_normal((30, d))
    index = nnkit.BruteForce(X[:2500], n_jobs=2)
    index.insert(X[2500:])
    index.delete(np.arange(0, 3000, 11))
    check_searches(index, X, Q.astype("f8"), rng, np.arange(3000) % 11 > 0)
    assert len(jobs) == 3
    assert (index._engine.table.screen.axes is None) == (d == 30)


@pytest.mark.parametrize(("metric", "dtype", "n_jobs"), [("cosine", "f4", 64), ("l2", "f2", 1)])
def test_self_searches_of_rows_that_are_decoded(metric, dtype, n_jobs, eager, jobs):
    X = curved_sheet(2100, 70, 2).astype(dtype)
    X[::100] = X[0]  # most of these are not among their own four nearest
    found = nnkit.BruteForce(X, metric=metric, n_jobs=n_jobs).query(k=3)
    assert_same(found, nnkit.KDTree(X, metric=metric).query(k=3))
    assert jobs


def test_only_searches_that_gain_are_sorted(jobs):
    rng = np.random.default_rng(1)
    sheet, noise = curved_sheet(9000, 40, 3), rng.standard_normal((9000, 40), "f4")
    for X, Q in [(noise, None), (KINDS["far clusters"](rng, (9000, 4)), None), (sheet, sheet[:99])]:
        nnkit.BruteForce(X).query(Q, 10)
    nnkit.BruteForce(sheet, metric="inner_product").query(k=10)
    assert not jobs
    nnkit.BruteForce(sheet).query(k=10)
    assert not jobs[0].left_order


@pytest.mark.parametrize("level", supported_levels()[:-1])
def test_the_other_instruction_sets(level):
    # With few columns, the places' bound is nearly the distance itself.
    code = """
        import nnkit, oracle, samples
        from nnkit._engines import brute, leading, sorting
        del brute.nearest, brute.nearest_symmetric  # so that no other search can answer
        sorting.sorting_pays, sorting.COARSE_SCREEN = lambda *_: True, 1e9
        leading._LEAST_PAIRS, leading._MOST_COST = 0, 10
        for d in (3, 70):
            X = samples.curved_sheet(4100, d, 3)
            oracle.assert_same(nnkit.BruteForce(X).query(k=7), nnkit.KDTree(X).query(k=7))
    """
    run_python(code, NNKIT_SIMD=level)
