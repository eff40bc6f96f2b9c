"""Every index gives the bits that the plain definition does."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from oracle import assert_same, parts
from process import run_python
from samples import KINDS, problems

from nnkit import BruteForce, KDTree, knn
from nnkit._core.runtime.team import OPENMP, supported_levels
from nnkit._engines import brute, kdtree, radius


def indexes(problem):
    X, rng, options = problem.X, problem.rng, problem.options
    yield BruteForce(X, n_jobs=int(rng.integers(1, 4)), **options)
    yield KDTree(X, **options)
    yield KDTree(X, leaf_size=int(rng.choice([1, 3, 9, 300])), n_jobs=3, **options)
    yield KDTree(X, leaf_size=int(rng.choice([1, 8, 32])), split="median", **options)


def matrix(Q, problem):
    """Return the canonical distances, which searches must then reproduce exactly.

    Where NumPy's may differ by rounding, nnkit's own are checked against them and then used.
    """
    expected = oracle.distances(Q, problem.X, **problem.options)
    if problem.metric in oracle.BITWISE:
        return expected
    found = BruteForce(problem.X, **problem.options).query(Q, len(problem.X))
    D = np.full_like(expected, np.nan)
    np.put_along_axis(D, found.indices, found.distances, axis=1)
    oracle.assert_close(D, expected, problem.metric, 1e-13)
    return D


def spy(monkeypatch, module, name):
    """Return a list that gathers what a function returns."""
    function, results = getattr(module, name), []

    def recorded(*args):
        results.append(function(*args))
        return results[-1]

    monkeypatch.setattr(module, name, recorded)
    return results


def some_k(rng, most):
    return min(int(rng.choice([1, 2, 5, 10, 16, 17, 32, 33, 100, most])), most)


def some_mask(rng, n):
    return rng.random(n) < rng.choice([0, 0.02, 0.5, 0.95])


@given(problems())
def test_query(problem):
    D, k = matrix(problem.Q, problem), some_k(problem.rng, len(problem.X))
    expected = oracle.nearest(D, k)
    for index in indexes(problem):
        assert_same(index.query(problem.Q, k), expected)
        assert_same(index.query(problem.Q[-1], k), (expected[0][-1], expected[1][-1]))
    assert_same(knn(problem.X, problem.Q, k=k, **problem.options), expected)


@given(problems())
def test_query_with_limits(problem):
    rng, n = problem.rng, len(problem.X)
    D, k = matrix(problem.Q, problem), some_k(rng, n)
    limit, where = rng.choice(D.ravel()), some_mask(rng, n)
    for index in indexes(problem):
        for limits in (
            {"max_distance": limit},
            {"where": where},
            {"max_distance": limit, "where": where},
        ):
            assert_same(index.query(problem.Q, k, **limits), oracle.nearest(D, k, **limits))


@given(problems().filter(lambda problem: len(problem.X) > 1))
def test_self_query_and_pairs(problem):
    problem = problem._replace(X=problem.X[:200])
    if not np.abs(problem.X).max() >= 1e-150:
        problem = problem._replace(X=np.zeros_like(problem.X))
    rng, n = problem.rng, len(problem.X)
    D, k = matrix(problem.X, problem), some_k(rng, n - 1)
    r, where = rng.choice(D.ravel()), some_mask(rng, n)
    expected = oracle.nearest(D, k, skip_own=True)
    for index in indexes(problem):
        assert_same(index.query(k=k), expected)
        assert_same(
            index.query(k=k, max_distance=r, where=where), oracle.nearest(D, k, r, where, True)
        )
        assert_same([index.query_pairs(r)], [oracle.pairs(D, r)])
    assert_same(knn(problem.X, k=k, **problem.options), expected)


@given(problems())
def test_radius(problem):
    rng, Q = problem.rng, problem.Q
    D = matrix(Q, problem)
    boundary = np.array([rng.choice(row) for row in D])
    where = some_mask(rng, len(problem.X))
    for index in indexes(problem):
        for r in (boundary, np.nextafter(boundary, 0), 0, np.inf):
            expected = oracle.within(D, r)
            assert_same(parts(index.query_radius(Q, r)), expected)
            assert_same([index.count_radius(Q, r)], [np.diff(expected[0])])
        found = index.query_radius(Q, boundary, where=where)
        assert_same(parts(found), oracle.within(D, boundary, where))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(3, np.float64), (21, np.float32)])
def test_many_blocks_and_threads(kind, d, dtype, monkeypatch):
    """Large enough for ordered queries, symmetric rounds and giving up on the screen."""
    scans, walks = spy(monkeypatch, brute, "nearest"), spy(monkeypatch, kdtree, "nearest")
    symmetric = spy(monkeypatch, brute, "nearest_symmetric")
    monkeypatch.setattr(brute, "sort_search", lambda *_: None)
    rng = np.random.default_rng(d)
    X, Q = np.split(KINDS[kind](rng, (4_600, d)).astype(dtype), [4_300])
    D = oracle.distances(Q, X)
    expected = oracle.nearest(D, 70)
    rows = rng.choice(len(X), 100, replace=False)
    own = oracle.distances(X[rows], X)
    own[np.arange(100), rows] = np.inf
    own_expected = oracle.nearest(own, 7)

    first = None
    for index in (BruteForce(X, n_jobs=1), BruteForce(X, n_jobs=3), KDTree(X, n_jobs=3)):
        for m, k in ((300, 70), (300, 3), (40, 70), (7, 1)):
            assert_same(index.query(Q[:m], k), [part[:m, :k] for part in expected])
        r = expected[0][:50, -1]
        assert_same(parts(index.query_radius(Q[:50], r)), oracle.within(D[:50], r))
        found = index.query(k=7)
        assert_same([part[rows] for part in found], own_expected)
        first = first or found
        assert_same(found, first)
    assert_same(
        [part[rows] for part in knn(X, X, k=5)], oracle.nearest(oracle.distances(X[rows], X), 5)
    )
    assert any(walk.is_reordered for walk in walks)
    if kind == "normal":
        assert symmetric
        assert all(symmetric)
    if kind == "far clusters":  # whose codes are too coarse
        assert any(scan.left_screen for scan in scans)


@pytest.mark.skipif(not OPENMP, reason="one thread takes all the points")
@pytest.mark.parametrize("kind", KINDS)
def test_a_few_queries_share_out_the_points(kind, monkeypatch):
    scans = spy(monkeypatch, brute, "nearest")
    X, Q = np.split(KINDS[kind](np.random.default_rng(0), (50_040, 9)), [50_000])
    assert_same(BruteForce(X, n_jobs=3).query(Q, 70), oracle.nearest(oracle.distances(Q, X), 70))
    assert scans[0].n_slices > 1


@pytest.mark.parametrize("level", supported_levels())
def test_the_symmetric_search_on_each_instruction_set(level):
    # With few columns, a pair's error comes nearest to its bound.
    code = """
        import numpy as np, nnkit, oracle
        from nnkit._engines import brute
        del brute.nearest  # so that no other search can answer
        brute.sort_search = lambda *_: None
        for d in (2, 3, 4):
            X = np.random.default_rng(d).normal(size=(4_300, d))
            oracle.assert_same(nnkit.BruteForce(X, n_jobs=2).query(k=7), nnkit.KDTree(X).query(k=7))
    """
    run_python(code, NNKIT_SIMD=level)


@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_radius_outputs_larger_than_the_stash(index_type, monkeypatch):
    monkeypatch.setattr("nnkit._core.runtime.hits.STASHED_WORDS", 1000)
    passes = spy(monkeypatch, radius, "_search")
    X = np.random.default_rng(0).integers(0, 30, size=(900, 2))
    D = oracle.distances(X, X)
    index = index_type(X)
    assert_same([index.query_pairs(20)], [oracle.pairs(D, 20)])
    assert_same(parts(index.query_radius(X[:400], 15)), oracle.within(D[:400], 15))
    assert len(passes) == 4  # each search counted, and then searched again to fill its output


def test_one_thread_may_take_most_of_the_stash(monkeypatch):
    monkeypatch.setattr("nnkit._core.runtime.hits.STASHED_WORDS", 100_000)
    passes = spy(monkeypatch, radius, "_search")
    X, radii = np.random.default_rng(0).random((9000, 2)), np.zeros(9000)
    radii[0] = 2
    found = KDTree(X, n_jobs=64).query_radius(X, radii)
    assert np.diff(found.offsets).tolist() == [9000] + [1] * 8999
    assert len(passes) == 1


@pytest.mark.parametrize("d", [16_384, 16_385, 70_001])
@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_very_wide_rows(index_type, d):
    # Codes of the largest size throughout bring the integer sums closest to overflow.
    X = np.random.default_rng(d).choice(np.float32([-1, 1]), size=(70, d))
    expected = np.sqrt(2.0 * d - 2 * X[:9].astype(float) @ X.T.astype(float))
    assert_same(index_type(X).query(X[:9], 3), oracle.nearest(expected, 3))
