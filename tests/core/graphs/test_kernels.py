"""The kernels for graphs, against their dense definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnkit._core.graphs.mirror import mean_with_transpose, symmetrised
from nnkit._core.graphs.walk import breadth_first
from nnkit._core.graphs.weights import laplacian, pruned, row_peaks, row_sums
from nnkit._core.runtime.team import Team

TEAM = Team(3)
few = settings(max_examples=settings().max_examples // 4)


@st.composite
def matrices(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([1, 17, 300]))
    W = rng.random((n, n)) * (rng.random((n, n)) < draw(st.sampled_from([0, 0.003, 0.4])))
    W[:, n // 2] += draw(st.booleans())  # a hub
    return W.astype(draw(st.sampled_from([np.float32, np.float64])))


def dense(graph):
    return graph.toarray() if sparse.issparse(graph) else graph


@few
@given(matrices(), st.sampled_from([0, 0.3, 1]), st.booleans())
def test_symmetrising_rows_in_any_order(W, mix, overwrite):
    graph = sparse.csr_array(W[:, ::-1])
    graph = sparse.csr_array((graph.data, len(W) - 1 - graph.indices, graph.indptr), W.shape)
    found = symmetrised(graph, mix, 1 - 2 * mix, TEAM, overwrite)
    assert_allclose(found.toarray(), mix * (W + W.T) + (1 - 2 * mix) * W * W.T, 1e-5)
    assert found.has_canonical_format
    assert found.data.all()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@few
@given(matrices())
def test_the_steps_to_a_laplacian(form, W):
    n, graph = len(W), mean_with_transpose(form(W), TEAM)
    assert_array_equal(dense(graph), W := (W + W.T) / 2)
    W = W * (1 - np.eye(n))
    assert_array_equal(row_peaks(graph, TEAM), W.max(axis=1))
    graph, W = pruned(graph, 0.1, 4, TEAM), W * (W > 0.1) / 4
    assert_allclose(row_sums(graph, TEAM), W.sum(axis=1))
    order, parts = breadth_first(graph, np.arange(n))
    assert same_partition(parts, connected_components(W)[1])
    assert_array_equal(np.sort(order), np.arange(n))
    order, scales = order if sparse.issparse(graph) else np.arange(n), 1.0 + np.arange(n)
    expected = np.diag(scales) - W[np.ix_(order, order)] * np.outer(scales, scales)
    assert_allclose(dense(laplacian(graph, order, scales, scales, TEAM)), expected)
