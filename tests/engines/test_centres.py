"""The nearest of a few centres has the bits of any other search."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from samples import problems

import nnkit
from nnkit._engines.centres import labels_of, nearest_of
from nnkit._metrics.dataset import check_dataset


def found(X, centres, metric="euclidean", p=2):
    data = check_dataset(X, metric, p, None, None)
    points, centres = data.with_points(data.by_row()), data.metric.points(centres, "C", data.team)
    distances, labels = nearest_of(points, centres)
    assert_array_equal(labels_of(points, centres), labels)
    return distances, labels


@given(problems())
def test_agrees_with_a_scan(problem):
    X, Q, metric, p, _ = problem
    for rows, centres in [(X, Q), (Q, X)]:
        if np.abs(rows).max() >= 1e-150 and np.abs(centres).max() >= 1e-150:
            expected = nnkit.BruteForce(centres, **problem.options).query(rows, 1)
            assert_array_equal(found(rows, centres, metric, p), np.squeeze(expected, 2))


@pytest.mark.parametrize("d", [3, 40, 300])
@pytest.mark.parametrize("fill", [0, 1e13, 1e20, 1e140])
def test_rows_beside_bisectors_and_fill_values(d, fill):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(130, d)) * 2.0 ** rng.integers(-2, 3, (130, 1))
    centres[[0, 77], 0] += fill
    a = rng.integers(130, size=300)
    b = oracle.distances(centres[a], centres).argsort(axis=1)[:, 1]
    shares = 0.5 + rng.normal(size=(300, 1)) * 10.0 ** rng.integers(-17, -2, (300, 1))
    X = shares * centres[a] + (1 - shares) * centres[b]
    D = oracle.distances(X, centres)
    assert_array_equal(found(X, centres), [D.min(axis=1), D.argmin(axis=1)])


@pytest.mark.parametrize("scale", [1e-42, 1, 3e38])
@pytest.mark.parametrize("far", [1, 1e60])
def test_float32_rows_at_the_ends_of_their_range(scale, far):
    rng = np.random.default_rng(0)
    X, centres = (
        np.float32(scale * rng.uniform(-1, 1, (70, 43))),
        scale * rng.uniform(-1, 1, (9, 43)),
    )
    centres[2:] *= far
    assert_array_equal(found(X, centres)[1], oracle.distances(X, centres).argmin(axis=1))


def test_rounding_that_all_goes_one_way():
    # Each of the first centre's codes rounds down by nearly a half, and the second's round up.
    centres = np.zeros((9, 1024))
    centres[1, :1000], centres[2, :1000] = 1000.49, 1000.51
    centres[1:3, -1] = np.sqrt(32000.0**2 - np.square(centres[1:3]).sum(axis=1)) * [1, -1]
    X = np.zeros((200, 1024))
    X[:, :1000], X[:, -1] = 1000, np.linspace(-4, 4, 200)
    labels = oracle.distances(X, centres).argmin(axis=1)
    assert set(labels) == {1, 2}
    assert_array_equal(found(X, centres)[1], labels)


def test_keys_that_share_a_root_tie():
    centres = np.array([[1, 2.0**-26], [1, 0]])
    assert_array_equal(found(np.zeros((9, 2)), centres)[1], 0)
    assert_array_equal(found(np.zeros((9, 2)), centres, "sqeuclidean")[1], 1)


@pytest.mark.parametrize("k", [2, 3, 4, 5, 8, 9])
def test_few_long_centres_of_any_width(k):
    rng = np.random.default_rng(k)
    for d in (129, 130, 131, 132, 160):
        X, centres = rng.normal(size=(67, d)), rng.normal(size=(k, d))
        D = oracle.distances(X, centres)
        assert_array_equal(found(X, centres), [D.min(axis=1), D.argmin(axis=1)])
