"""The kernels of the maps, against their plain sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import KINDS, blobs
from scipy import sparse
from scipy.special import xlogy

from nnkit import knn_graph
from nnkit._core.manifold.bandwidths import calibrate
from nnkit._core.manifold.layout import TsneLayout, UmapLayout
from nnkit._core.manifold.repulsion import Repulsion
from nnkit._core.runtime.team import Team


def gaps_and_similarities(Y):
    gaps = Y[:, None].astype(float) - Y
    return gaps, 1 / (1 + np.square(gaps).sum(axis=2)) - np.eye(len(Y))


def assert_near(found, expected, share):
    assert np.linalg.norm(found - expected) <= share * np.linalg.norm(expected)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["normal", "ties", "piles", "half a pile", "constant"]),
    st.sampled_from([2, 16, 17, 33, 300]),
    st.integers(1, 3),
    st.sampled_from([1e-4, 1, 10]),
)
def test_tsne_forces_are_the_exact_sums(seed, kind, n, d, scale):
    rng = np.random.default_rng(seed)
    Y = (scale * KINDS[kind](rng, (n, d))).astype(np.float32)
    P, (gaps, w) = rng.random((n, n)) * (rng.random((n, n)) < 0.9), gaps_and_similarities(Y)
    np.fill_diagonal(P, 0)
    layout = TsneLayout(sparse.csr_array(P), np.arange(n), Y.copy(), Team())
    assert_allclose(Repulsion(0, Team()).evaluate(Y, layout.pushes), w.sum(), 1e-3)
    assert_near(layout.pushes, np.einsum("ij,ijk->ik", w**2, gaps), 2e-3)
    loss, _ = layout.move(1, np.inf, 1e-6, 0, True)
    assert_near(layout.velocities / (4 * 0.8e-6), -np.einsum("ij,ijk->ik", P * w, gaps), 2e-3)
    assert_allclose(loss, -xlogy(P, w).sum(), 1e-4, 1e-6 * P.sum())


@pytest.mark.parametrize("d", [2, 3])
def test_barnes_hut_is_close_even_on_a_stale_tree(d):
    Y, repulsion = (
        4 * blobs(12, n=2500, d=d, spread=1)[0].astype(np.float32),
        Repulsion(0.5, Team()),
    )
    noise = np.random.default_rng(0).normal(size=Y.shape).astype(np.float32)
    for Z in (Y, Y + noise / 20, Y + noise):  # a fresh tree, a stale one, and one rebuilt
        forces, (gaps, w) = np.empty_like(Z), gaps_and_similarities(Z)
        assert_allclose(repulsion.evaluate(Z, forces), w.sum(), 0.01)
        assert_near(forces, np.einsum("ij,ijk->ik", w**2, gaps), 0.02)


@pytest.mark.parametrize("d", [1, 2, 7])
def test_umap_moves_with_its_gradient(d):
    rng, a, b = np.random.default_rng(0), 1.6, 0.9
    Y, W = rng.normal(size=(32, d)).astype(np.float32), rng.random((32, 32)) * (1 - np.eye(32))
    gaps = Y[:, None].astype(float) - Y
    squares = np.square(gaps).sum(axis=2, keepdims=True) + 1e-12
    pulls = np.clip(-2 * a * b * squares ** (b - 1) / (1 + a * squares**b) * gaps, -4, 4)
    pushes = np.clip(2 * b / (0.001 + squares) / (1 + a * squares**b) * gaps, -4, 4).mean(axis=1)
    # Adam's first step shows only a force's sign. These strengths make the sum turn it.
    balance = np.abs(np.einsum("ij,ij->i", W, pulls[..., 0]) / pushes[:, 0])
    for strengths in np.float32([0.99 * balance, 1.01 * balance]):
        layout = UmapLayout(sparse.csr_array(W), np.arange(32), Y.copy(), a, b, strengths, Team())
        layout.move(np.arange(32), 0, 1)
        expected = np.einsum("ij,ijk->ik", W, pulls) + strengths[:, None] * pushes
        assert (np.sign(layout.positions - Y) == np.sign(expected)).all()


@pytest.mark.parametrize("kind", ["normal", "skewed", "all sizes", "far clusters", "one outlier"])
def test_bandwidths_meet_their_targets(kind):
    distances = knn_graph(KINDS[kind](np.random.default_rng(0), (200, 5)), 60).distances
    rows = distances[distances[:, 0] < distances[:, 1] * (1 - 1e-9)]
    P = calibrate(rows, None, 20, Team())
    assert_allclose(P.sum(axis=1), 1, 1e-5)
    assert_allclose(np.exp(-xlogy(P, P).sum(axis=1)), 20, 1e-4)
    assert_allclose(calibrate(rows, rows[:, 0], 4, Team()).sum(axis=1), 4, 1e-4)
