"""Scans that screen on leading axes first, and that put off coding their rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit._core.brute.screen import choose_frame
from nnkit._core.brute.survey import Survey
from nnkit._core.runtime.team import Team
from nnkit._engines import brute, leading

D = 131


def flat_rows(rng, n, d=D, noise=0.02):
    """Return rows near a space of six dimensions, which is the same for any generator."""
    axes = np.random.default_rng(0).standard_normal((6, d))
    return rng.standard_normal((n, 6)) @ axes + noise * rng.standard_normal((n, d))


def spoiled(X):
    X[3::40], X[5::50], X[7, 2], X[9] = X[3], 1e20, -1e9, 0
    return X


def axes_of(holder):
    return holder._engine.table.screen.axes


@pytest.fixture
def small(monkeypatch):
    """Let tables that are quick to check have axes."""
    monkeypatch.setattr(leading, "_LEAST_ROWS", 500)
    monkeypatch.setattr(leading, "_LEAST_PAIRS", 0)
    monkeypatch.setattr(leading, "_MOST_COST", 10)


@given(
    st.integers(0, 2**32),
    st.integers(64, 140),
    st.sampled_from([0, 1e-3, 0.3]),
    st.sampled_from([1e-140, 1e-9, 1, 1e100]),
)
def test_short_rows_bound_distances_from_below(seed, d, noise, unit):
    rng, team = np.random.default_rng(seed), Team(1)
    X = flat_rows(rng, 100, d, noise) * unit
    centre, scale = choose_frame(X)
    survey = Survey(X, centre, scale, team)
    others = centre + (X[:20] - centre) * 10.0 ** rng.integers(-20, 20, (20, 1))
    X = np.vstack([X[:20], others, X[:5] * (1 + 1e-4), rng.standard_normal((5, d)) * unit])
    short, errors = survey.axes(survey.widths[-1]).shorten(X, team)
    lower = oracle.distances(short, short) - errors - errors[:, None]
    exact = oracle.distances(X, X) * scale
    assert (lower <= exact).all()
    assert lower[:20, :20].sum() > 0.8 * exact[:20, :20].sum()


@pytest.mark.parametrize(
    ("metric", "dtype", "unit"),
    [("euclidean", "f4", 1), ("sqeuclidean", "f8", 1e-90), ("cosine", "f4", 1)],
)
def test_an_index_on_axes_is_exact(small, metric, dtype, unit, tmp_path):
    rng = np.random.default_rng(1)
    X = (spoiled(flat_rows(rng, 1500)) * unit).astype(dtype)
    # Axes rule out next to nothing for the last of these, which so take the full codes.
    Q = np.vstack([flat_rows(rng, 30), X[3:10] / unit, 3 * rng.standard_normal((30, D))]) * unit
    index = nnkit.BruteForce(X[:1000], metric=metric)
    index.insert(X[1000:1300])
    index.save(tmp_path / "index")
    index = nnkit.load_index(tmp_path / "index", mmap=True)
    index.insert(X[1300:])
    index.delete(np.arange(0, 1500, 11))
    assert axes_of(index) is not None

    alive = np.arange(1500) % 11 > 0
    exact = oracle.distances(Q, X, metric)
    if metric == "cosine":  # whose last bits NumPy may not share
        distances, ids = nnkit.KDTree(X, metric=metric).query(Q, len(X))
        np.put_along_axis(exact, ids, distances, axis=1)
    for rows in (slice(None), slice(None, None, -1), slice(3)):
        for k in (1, 8, 150):
            oracle.assert_same(index.query(Q[rows], k), oracle.nearest(exact[rows], k, where=alive))
        r = np.sort(exact[rows])[:, 20]
        found = oracle.parts(index.query_radius(Q[rows], r))
        oracle.assert_same(found, oracle.within(exact[rows], r, alive))


@pytest.mark.parametrize("n_jobs", [1, 7])
def test_self_searches_on_axes_are_exact(small, n_jobs, monkeypatch):
    monkeypatch.setattr(brute, "sort_search", lambda *_: None)
    X = spoiled(flat_rows(np.random.default_rng(2), 3200, 70))
    X[3::40], X[5::50] = X[4::40] + 1e-9, X[6::50] + 9999  # copies would take the ordinary search
    tree = nnkit.KDTree(X)
    oracle.assert_same(nnkit.BruteForce(X, n_jobs=n_jobs).query(k=5), tree.query(k=5))
    labels = [
        nnkit.DBSCAN(6, algorithm=name, n_jobs=n_jobs).fit_predict(X[:1500])
        for name in ("brute", "kd_tree")
    ]
    assert labels[0].max() > 0
    np.testing.assert_array_equal(*labels)


def test_axes_are_taken_only_where_they_pay():
    rng = np.random.default_rng(3)
    assert axes_of(nnkit.BruteForce(spoiled(flat_rows(rng, 4100, 500)))) is not None
    assert axes_of(nnkit.BruteForce(rng.standard_normal((4100, D)))) is None
    assert axes_of(nnkit.BruteForce(np.ones((4100, D)))) is None


@pytest.mark.parametrize("d", [63, 200, 20_000])
def test_codes_of_the_greatest_length_do_not_overflow(d):
    rng = np.random.default_rng(4)
    signs = rng.choice([-1, 1], (50, d)).astype("f4")
    X = np.vstack([signs, -signs, np.ones((1, d), "f4"), -np.ones((1, d), "f4")])
    found = nnkit.BruteForce(X).query(X[-10:], 2)
    oracle.assert_same(found, oracle.nearest(np.sqrt(2.0 * (d - X[-10:] @ X.T), dtype="f8"), 2))


def test_an_estimator_codes_its_rows_as_queries_come(small):
    rng = np.random.default_rng(5)
    X, Q = flat_rows(rng, 1000), flat_rows(rng, 80)
    model = nnkit.NearestNeighbors(n_neighbors=3, algorithm="brute").fit(X)
    model = pickle.loads(pickle.dumps(model))
    expected = oracle.nearest(oracle.distances(Q, X), 3)
    oracle.assert_same(model.kneighbors(Q[:2]), [part[:2] for part in expected])
    assert model._engine.table.screen is None
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.kneighbors, Q[:, None]))
    oracle.assert_same(map(np.vstack, zip(*found, strict=True)), expected)
    oracle.assert_same(model.kneighbors(Q), expected)
    assert axes_of(model) is not None
