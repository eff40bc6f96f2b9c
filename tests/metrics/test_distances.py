import numpy as np
import oracle
import pytest
from hypothesis import given
from samples import METRICS, problems
from scipy.spatial.distance import cdist

from nnkit import paired_distances, pairwise_distances

RTOL = {np.dtype("f4"): 1e-5, np.dtype("f8"): 1e-12}
ANGULAR = ("cosine", "haversine", "geo_km")


def true_distances(Q, X, metric, p):
    """Return the distances, of which none underflows to zero."""
    if metric not in ("euclidean", "sqeuclidean"):
        return oracle.distances(Q, X, metric, p)
    gaps = np.abs(Q.astype(np.float64)[:, None] - X)
    largest = gaps.max(axis=2)
    shares = ((gaps / np.maximum(largest, 5e-324)[..., None]) ** 2).sum(axis=2)
    lengths = largest * np.sqrt(shares)
    return lengths if metric == "euclidean" else np.maximum(lengths**2, 5e-324 * (lengths > 0))


def check(compute, expected, dtype, metric):
    """The result is accurate, or refused because some distance is outside the dtype's range."""
    info = np.finfo(dtype)
    try:
        found = compute()
    except ValueError as error:
        message = str(error)
    else:
        assert found.dtype == dtype
        oracle.assert_close(np.float64(found), np.float64(expected), metric, RTOL[dtype])
        assert metric in ANGULAR or ((found == 0) == (expected == 0)).all()
        return
    assert "too large or too small" in message
    assert ((expected > info.max) | ((expected > 0) & (expected < info.tiny))).any()


@given(problems())
def test_accuracy(problem):
    X, Q = problem.X, problem.Q
    if not np.abs(Q).max() >= 1e-150:
        Q = np.zeros_like(Q)
    expected, dtype = true_distances(Q, X, **problem.options), np.result_type(Q, X)
    check(lambda: pairwise_distances(Q, X, **problem.options), expected, dtype, problem.metric)
    check(lambda: pairwise_distances(X, Q, **problem.options), expected.T, dtype, problem.metric)
    check(lambda: paired_distances(X, Q[0], **problem.options), expected[0], dtype, problem.metric)


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_table_against_itself_is_symmetric_at_any_thread_count(metric, p, dtype):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 2 if metric in ("haversine", "geo_km") else 70)).astype(dtype)
    X[7] = X[599]
    D = pairwise_distances(X, metric=metric, p=p, n_jobs=3)
    np.testing.assert_array_equal(D, D.T)
    np.testing.assert_array_equal(D, pairwise_distances(X, metric=metric, p=p, n_jobs=1))
    assert not D.diagonal().any()
    assert D[7, 599] == 0
    expected = oracle.distances(X[::50], X, metric, p)
    oracle.assert_close(np.float64(D[::50]), expected, metric, RTOL[D.dtype])


@pytest.mark.parametrize(
    ("metric", "options"),
    [(name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine")]
    + [("minkowski", {"p": p}) for p in (1, 2, 2.5, 4, np.inf)],
)
def test_agrees_with_scipy(metric, options):
    X, Y = np.random.default_rng(1).normal(size=(2, 40, 300))
    expected = cdist(X, Y, metric, **options)
    np.testing.assert_allclose(pairwise_distances(X, Y, metric=metric, **options), expected, 1e-12)
    paired = paired_distances(X, Y, metric=metric, **options)
    np.testing.assert_allclose(paired, expected.diagonal(), 1e-12)


def test_float32_stays_accurate_over_many_equal_terms():
    X = np.full((8, 16_000), 0.1, dtype=np.float32)
    expected = np.sqrt(16_000) * float(X[0, 0])
    np.testing.assert_allclose(pairwise_distances(X, np.zeros_like(X)), expected, 1e-5)


def test_great_circles():
    london, paris = [51.5074, -0.1278], [48.8566, 2.3522]
    assert paired_distances(london, paris, metric="geo_km") == pytest.approx(343.56, abs=0.01)
    across_the_date_line = paired_distances([0, 179.5], [0, -179.5], metric="geo_km")
    assert across_the_date_line == pytest.approx(np.radians(1) * 6371.0088)
    poles = paired_distances([np.pi / 2, 0], [-np.pi / 2, 1], metric="haversine")
    assert poles == pytest.approx(np.pi)


def test_cosine_of_zero_rows():
    D = pairwise_distances([[0, 0], [0, 0], [3, 4], [-6, -8]], metric="cosine")
    np.testing.assert_allclose(D, [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 2], [1, 1, 2, 0]], 1e-15)


def test_out_may_be_strided_or_overlap_the_input():
    X = np.random.default_rng(2).normal(size=(30, 30))
    expected = pairwise_distances(X)
    for out in (np.empty((30, 30)), np.empty((30, 60))[:, ::2], np.empty((30, 30), "f4")):
        assert pairwise_distances(X, out=out) is out
        np.testing.assert_allclose(out, expected, 1e-6)
    np.testing.assert_array_equal(pairwise_distances(X, out=X), expected)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((2, 3)), r"shape \(2, 2\)"),
        (np.empty((2, 2), int), "float32 or float64"),
        (np.broadcast_to(0.0, (2, 2)), "read-only"),
    ],
)
def test_bad_out(out, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairwise_distances(np.eye(2), out=out)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_a_distance_that_float32_cannot_hold_is_an_error(size):
    X = np.float32([[0], [size]])
    assert pairwise_distances(X)[0, 1] == X[1, 0]
    with pytest.raises(ValueError, match="too large or too small for float32"):
        pairwise_distances(X, metric="sqeuclidean")


def test_a_matrix_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"32,000\.0 GB"):
        pairwise_distances(np.zeros((2_000_000, 1)))


def test_empty_tables():
    assert pairwise_distances(np.empty((0, 3)), np.ones((2, 3))).shape == (0, 2)
    assert paired_distances(np.empty((0, 3)), np.ones(3)).shape == (0,)


def test_paired_rows_must_match():
    with pytest.raises(ValueError, match="X has 2 rows and Y has 3"):
        paired_distances(np.ones((2, 2)), np.ones((3, 2)))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("d", [24, 200])
def test_large_float32_matrices_keep_their_accuracy_on_close_pairs(metric, offset, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(701, d)) + offset
    X[:40] = X[-40:] + np.geomspace(1e-7, 1, 40)[:, None] * rng.normal(size=(40, d))
    X = X.astype(np.float32)
    for Y in (X, X[:533].copy()):
        found = pairwise_distances(X, Y, metric=metric)
        np.testing.assert_allclose(found, cdist(X, Y, metric), rtol=1e-5, atol=0)
        np.testing.assert_array_equal(found, pairwise_distances(X, Y, metric=metric, n_jobs=1))
        np.testing.assert_array_equal(found[:333, :333], found[:333, :333].T)


@pytest.mark.parametrize("reach", [0, 1, 5, 1e3, 1e12])
def test_large_manhattan_matrices_with_two_far_and_opposite_rows(reach):
    X = np.random.default_rng(0).normal(size=(520, 50)).astype(np.float32)
    X[1], X[2], X[3:] = reach, -reach, X[3:] * (reach > 0)
    expected = cdist(X, X, "cityblock")
    np.testing.assert_allclose(pairwise_distances(X, metric="l1"), expected, rtol=1e-5, atol=0)


def test_large_manhattan_matrices_of_whole_numbers_are_exact():
    X, Y = np.random.default_rng(0).integers(256, size=(2, 520, 99), dtype=np.uint8)
    np.testing.assert_array_equal(pairwise_distances(X, Y, metric="l1"), cdist(X, Y, "cityblock"))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("d", [24, 300])
def test_large_float32_angles_keep_their_accuracy_at_every_size(metric, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, d)).astype(np.float32)
    X[300:] = X[:300] + np.geomspace(1e-4, 1, 300)[:, None] * X[300:]
    X[0], X[1], X[2] = 0, 0, X[3]
    D, expected = pairwise_distances(X, metric=metric), cdist(X[2:], X[2:], metric)
    np.testing.assert_allclose(D[2:, 2:], expected, 1e-5, 1e-15)
    assert np.array_equal(D, D.T)
    assert np.array_equal(D[:2], np.tile(np.arange(600) > 1, (2, 1)))
    assert D[2, 3] == 0
    assert np.array_equal(pairwise_distances(X, X.copy(), metric), D)
