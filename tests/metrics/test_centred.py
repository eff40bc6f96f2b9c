"""Matrices that are large enough to be filled from centred points."""

import tracemalloc

import numpy as np
import pytest
from process import run_python
from scipy.spatial.distance import cdist

from nnkit import paired_distances, pairwise_distances
from nnkit._core.runtime.team import record_regions, supported_levels

RTOL = {"f4": 1e-5, "f8": 1e-12}


def with_near_pairs(rng, n, d):
    """Return rows away from the origin, some of them at every distance from another."""
    X = rng.normal(size=(n, d)) + 3
    m = min(n // 4, 30)
    X[:m] = X[-m:] + np.geomspace(1e-3, 1, m)[:, None] * rng.normal(size=(m, d))
    X[m] = X[m + 1]
    return X


def expected_for(X, Y, metric):
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    if metric != "cosine":
        return cdist(X, Y, metric)
    units = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X, Y))
    return cdist(*units, "sqeuclidean") / 2


def jobs_of(compute):
    record_regions(regions := [])
    try:
        return compute(), {region[0] for region in regions}
    finally:
        record_regions(None)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(
    ("metric", "n", "m", "d"),
    [
        ("euclidean", 501, 403, 77),
        ("sqeuclidean", 131, 150, 1100),
        ("cosine", 3, 1501, 100),
        ("cosine", 1501, 3, 100),
        ("cosine", 1003, 1001, 5),
        ("cityblock", 259, 263, 530),
    ],
)
def test_accuracy_and_bits(metric, n, m, d, dtype):
    rows = with_near_pairs(np.random.default_rng(d), n + m, d).astype(dtype)
    X, Y = rows[:n], rows[n:]
    D = pairwise_distances(X, Y, metric, n_jobs=3)
    np.testing.assert_allclose(D, expected_for(X, Y, metric), RTOL[dtype])
    np.testing.assert_array_equal(D, pairwise_distances(X, Y, metric, n_jobs=1))
    own = pairwise_distances(rows[:700], metric=metric)
    np.testing.assert_array_equal(own, own.T)
    np.testing.assert_array_equal(own == 0, (rows[:700, 0, None] == rows[:700, 0]) & (own < 1e-3))


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(
    ("gap", "job"), [(0, "CentredMatrix"), (3, "CentredMatrix"), (1e5, "Pairwise")]
)
def test_tight_clusters_and_a_fill_value(gap, job, dtype):
    """As the gap grows, products give way to differences, and those to the plain tiles."""
    rng = np.random.default_rng(0)
    X = gap * rng.normal(size=(3, 48))[np.arange(600) % 3] + rng.normal(size=(600, 48))
    X[452], X[451] = 1e15, 1e20
    X = X.astype(dtype)
    D, jobs = jobs_of(lambda: pairwise_distances(X, n_jobs=2))
    np.testing.assert_allclose(D, cdist(X, X), RTOL[dtype])
    assert jobs <= {job}


def test_whole_numbers_keep_their_ties():
    X = np.random.default_rng(0).integers(17, size=(600, 64))
    np.testing.assert_array_equal(pairwise_distances(X), cdist(X, X))


@pytest.mark.parametrize("shape", [(700, 200), (130, 1100)])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_directions_that_are_decoded_as_needed(metric, shape):
    X, Y = np.random.default_rng(0).normal(size=(2, *shape))
    X[5], Y[5], Y[6] = 0, 0, 0
    expected = np.nan_to_num(cdist(X[:9], Y, metric), nan=1)
    expected[5, 5:7] = 0
    np.testing.assert_allclose(pairwise_distances(X[:9], Y.astype("f4"), metric), expected, 1e-6)
    np.testing.assert_allclose(paired_distances(X, Y, metric=metric)[:9], expected.diagonal())
    np.testing.assert_allclose(paired_distances(X[2], Y, metric=metric), expected[2])


def test_wide_directions_that_are_held_with_a_zero_row():
    X, w = np.random.default_rng(0).normal(size=(190, 530)), np.linspace(1, 2, 530)
    X[5:7] = 0
    expected = np.nan_to_num(cdist(X * w**0.5, X * w**0.5, "cosine"), nan=1)
    expected[5:7, 5:7] = 0
    np.testing.assert_allclose(pairwise_distances(X, metric="cosine", w=w), expected, atol=1e-14)


def test_wide_rows_are_held_a_slab_at_a_time():
    X = np.random.default_rng(0).random((130, 12_000), np.float32)
    out = np.empty((130, 130))
    tracemalloc.start()
    pairwise_distances(X, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    np.testing.assert_allclose(out[:2], cdist(X[:2], X), 1e-12)


@pytest.mark.parametrize("level", supported_levels()[:-1])
def test_each_instruction_set(level):
    code = """
        import numpy as np, nnkit, oracle
        X = np.random.default_rng(0).normal(size=(259, 520)).astype(np.float32)
        for metric in ("euclidean", "manhattan", "cosine"):
            for dtype, rtol in (("f4", 1e-5), ("f8", 1e-12)):
                D = nnkit.pairwise_distances(X.astype(dtype), metric=metric)
                np.testing.assert_allclose(D[-9:], oracle.distances(X[-9:], X, metric), rtol)
    """
    run_python(code, NNKIT_SIMD=level)
