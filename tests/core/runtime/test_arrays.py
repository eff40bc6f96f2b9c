"""The threaded forms of NumPy's steps, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nnkit._core.runtime.arrays import copy_to, inverse, marked, put, ramp, take, to_roots
from nnkit._core.runtime.copies import first_copies, groups_of
from nnkit._core.runtime.grouping import by_label
from nnkit._core.runtime.sort import stable_order
from nnkit._core.runtime.team import Team

pytestmark = pytest.mark.parametrize(("n", "n_jobs"), [(0, 1), (1, 1), (700, 1), (40_001, 5)])


def test_sort_is_stable_on_any_spread_of_keys(n, n_jobs):
    rng = np.random.default_rng(0)
    for keys in (
        rng.normal(size=n),
        np.exp(rng.normal(size=n) * 100) * rng.choice([-1, 0.0, -0.0, 1], n),
        np.where(rng.random(n) < 0.6, np.inf, rng.integers(9, size=n) + rng.random(n) * 1e-14),
        rng.integers(-3, 50, n),
        rng.choice([-(2**63), 0, 2**63 - 2, 2**63 - 1], n),
        np.arange(n)[::-1],
    ):
        assert_array_equal(stable_order(keys, Team(n_jobs)), np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("k", [1, 7, 3000, 300_000])
def test_labels_are_grouped_in_order(n, n_jobs, k):
    labels = np.random.default_rng(0).integers(k, size=n)
    order, starts = by_label(labels, k, Team(n_jobs))
    assert_array_equal(order, np.argsort(labels, kind="stable"))
    assert_array_equal(starts, np.searchsorted(labels[order], np.arange(k + 1)))


def test_rows_move_between_any_layouts(n, n_jobs):
    rng, team = np.random.default_rng(0), Team(n_jobs)
    X, order = rng.random((n, 3)), rng.permutation(n)
    for values in (X, X[:, :2], X[::-1, 0], X[:, 0] < 0.5, np.asfortranarray(X, np.float32)):
        assert_array_equal(take(values, order - n // 2, team), values[order - n // 2])
        assert_array_equal(put(np.empty_like(values), order, values, team)[order], values)
        assert_array_equal(copy_to(np.empty_like(values)[::-1], values, team), values)
    assert_array_equal(inverse(order, team), np.argsort(order))


def test_marks_and_roots(n, n_jobs):
    rng, team = np.random.default_rng(0), Team(n_jobs)
    for share in (0, 0.001, 0.5, 1):
        mask = rng.random(n) < share
        assert_array_equal(marked(mask, team), np.flatnonzero(mask))
        parents = np.where(mask, ramp(n, team), np.maximum(ramp(n, team, -1), 0))
        assert_array_equal(to_roots(parents, team), np.maximum.accumulate(mask * np.arange(n)))


@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_copies_lead_to_their_first(n, n_jobs, container):
    rng, team = np.random.default_rng(0), Team(n_jobs)
    X = rng.integers(40, size=(n, 3)) * (rng.random((n, 3)) < 0.6) * 1.0
    _, firsts, kinds = np.unique(X @ [1, 40, 1600], return_index=True, return_inverse=True)
    assert_array_equal(first_copies(container(X), team), firsts[kinds])
    rows, counts, places = groups_of(firsts[kinds], team)
    assert_array_equal(rows, np.sort(firsts))
    assert_array_equal(rows[places], firsts[kinds])
    assert_array_equal(counts, np.bincount(places))
