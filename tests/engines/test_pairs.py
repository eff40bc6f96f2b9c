"""A tree's pairs are those of the plain definition, however its leaves gather them."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS

from nnkit import KDTree


@settings(max_examples=100)
@given(
    st.sampled_from(list(KINDS)),
    st.integers(1, 4),
    st.sampled_from(oracle.BITWISE),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([None, 0.7, 3, 4e6]),
    st.integers(0, 2**32),
)
def test_pairs_at_and_beside_the_radius(kind, d, metric, dtype, box, seed):
    rng = np.random.default_rng(seed)
    X = KINDS[kind](rng, (260, d)).astype(dtype)
    D = oracle.distances(X, X, metric, boxsize=box)
    size = int(rng.choice([3, 64, 300]))
    tree = KDTree(X, metric=metric, metric_params={"boxsize": box}, leaf_size=size, n_jobs=2)
    edge = np.sort(D[0])[rng.choice([1, 5, 40, 259])]
    for r in (0, np.nextafter(edge, 0), edge, np.inf):
        np.testing.assert_array_equal(tree.query_pairs(r), oracle.pairs(D, r))


@pytest.mark.parametrize("stashed_words", [0, 1 << 22])
def test_a_leaf_with_more_points_around_it_than_it_can_hold(stashed_words, monkeypatch):
    monkeypatch.setattr("nnkit._core.runtime.hits.STASHED_WORDS", stashed_words)
    steps = np.random.default_rng(0).permutation(10_000)
    rows, n = np.argsort(steps), len(steps)
    expected = np.sort(np.vstack([np.c_[rows[: n - gap], rows[gap:]] for gap in range(1, 51)]))
    found = KDTree(steps[:, None], leaf_size=n).query_pairs(50)
    np.testing.assert_array_equal(found, expected[np.lexsort(expected.T[::-1])])
