"""The assigners, means and seedings, on shapes and moves that a fit seldom gives them."""

import math
import tracemalloc

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS

from nnkit import kmeans_plusplus
from nnkit._core.brute.screen import Screen, choose_frame
from nnkit._core.brute.survey import Survey
from nnkit._core.kmeans.centres import Means, medians
from nnkit._core.kmeans.lanes import LaneAssigner
from nnkit._core.kmeans.screened import ScreenedAssigner
from nnkit._core.metric.distance import squared_euclidean
from nnkit._core.runtime.team import Team


def assigners_of(X, k):
    frame, team, rest = choose_frame(X), Team(2), (k, squared_euclidean(X.shape[1]))
    yield LaneAssigner(X, *frame, *rest, True, team)
    survey = Survey(X, *frame, team)
    for axes in [None, *map(survey.axes, survey.widths[:1])]:
        codes = Screen(*frame, by_row=True, as_queries=True, axes=axes).write(X, 0, team)
        yield ScreenedAssigner(X, codes, *rest, True, team)
    yield ScreenedAssigner(X, codes, *rest, False, team)


def follow(X, centres, moves):
    assigners = [(each, np.empty(len(X), np.int64)) for each in assigners_of(X, len(centres))]
    for move in moves:
        centres = move(centres)
        # The oracle loops over its first argument.
        pair, axis = ((centres, X), 0) if len(centres) < len(X) else ((X, centres), 1)
        expected = oracle.distances(*pair, "sqeuclidean").argmin(axis=axis)
        for assigner, labels in assigners:
            assigner.assign(centres, labels)
            assert_array_equal(labels, expected)
    return len(assigners)


@given(
    st.integers(0, 2**32),
    st.sampled_from(list(KINDS)),
    st.sampled_from([(1, 70), (3, 5), (2, 301), (20, 1), (33, 32), (33, 65), (70, 33)]),
)
def test_labels_follow_centres_that_creep_jump_and_coincide(seed, kind, shape):
    rng, (d, k) = np.random.default_rng(seed), shape
    X = np.ascontiguousarray(KINDS[kind](rng, (70, d)))

    def move(centres):
        share = rng.choice([0, 1e-4, 0.01, 0.05, 0.3])
        centres = centres + share * (X[rng.integers(len(X), size=k)] - centres)
        if rng.random() < 0.4:
            centres[rng.integers(k)] = rng.choice([X[0], centres[0], centres[0] + 1e20])
        return centres

    follow(X, X[rng.integers(len(X), size=k)].astype(np.float64), [move] * 6)


@pytest.mark.parametrize(("k", "dtype"), [(5, "f4"), (40, "f8"), (1400, "f4")])
def test_labels_follow_centres_that_drift_across_rows_near_a_plane(k, dtype):
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(2, 70))
    X = (rng.random((min(20_000 // k + 100, 1000), 2)) @ plane).astype(dtype)
    X += 1e-3 * rng.normal(size=X.shape)
    velocities = rng.normal(size=(k, 2)) @ plane * rng.choice([0, 1e-3, 0.01], (k, 1))
    n_assigners = follow(X, rng.random((k, 2)) @ plane, [lambda centres: centres + velocities] * 8)
    assert n_assigners == 4  # of which one has axes


@pytest.mark.parametrize("offset", [0, 1e6])
def test_rows_all_but_midway_between_two_centres_go_to_the_nearer(offset):
    rng = np.random.default_rng(0)
    centres, across = offset + rng.normal(size=(2, 64)), rng.normal(size=(600, 64))
    along = (centres[1] - centres[0]) / np.linalg.norm(centres[1] - centres[0])
    leads = np.logspace(-17, 0, 600) * rng.choice([-1, 1], 600)
    X = centres.mean(axis=0) + across + np.outer(leads - across @ along, along)
    follow(X, centres, [np.copy] * 3)


@pytest.mark.parametrize(("n", "d", "k"), [(9000, 2, 3), (9000, 37, 70), (700, 64, 600)])
def test_means_follow_moves_with_the_same_bits_on_any_threads(n, d, k):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(n, d)), rng.choice([0, 0.125, 1], n)
    trackers, labels = [Means(X, weights, k, Team(n_jobs)) for n_jobs in (1, 7)], np.full(n, -1)
    for share in (1, 0.5, 0.01, 0):
        last, labels = labels, np.where(rng.random(n) < share, rng.integers(k, size=n), labels)
        assert {tracker.update(labels) for tracker in trackers} == {(labels != last).sum()}
    assert_array_equal(trackers[0].totals(), trackers[1].totals())
    means, totals = trackers[0].centres()
    assert_array_equal(totals, np.bincount(labels, weights, k))
    sums = [math.fsum((X[:, -1] * weights)[labels == c]) for c in range(k)]
    assert_allclose(means[:, -1] * totals, sums, 1e-15)


def test_the_medians_scratch_does_not_grow_with_the_threads():
    X, out = np.tile(np.arange(100_001, dtype="f4")[:, None], 64), np.empty((1, 64))
    order, starts, clusters = np.arange(len(X)), np.array([0, len(X)]), np.array([0])
    tracemalloc.start()
    try:
        medians(X, None, order, starts, clusters, out, Team(64))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(out, 50_000)
    assert peak < X.nbytes + 2**25 + 2**20


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 3, 12), (3000, 40, 12), (4200, 256, 60)])
def test_seeds_are_those_of_the_plain_greedy_method(n, d, k):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 6)) @ rng.normal(size=(6, d)) + 0.1 * rng.normal(size=(n, d))
    weights, squares = rng.random(n), np.square(X).sum(axis=1)
    rng, costs, expected = np.random.default_rng(0), np.ones(n), []
    for n_trials in [1] + [6] * (k - 1):
        sums = np.cumsum(weights * costs)
        trials = np.searchsorted(sums, rng.random(n_trials) * sums[-1])
        after = np.maximum(squares[trials, None] + squares - 2 * X[trials] @ X.T, 0)
        after = np.minimum(after, costs) if expected else after
        best = np.argmin(after @ weights)
        costs, expected = after[best], [*expected, trials[best]]
    found = kmeans_plusplus(X, k, sample_weight=weights, n_local_trials=6, random_state=0)
    assert_array_equal(found[1], expected)
