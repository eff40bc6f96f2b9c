import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nnkit._core.linalg.moments import gram, scatter
from nnkit._core.linalg.products import padded, product
from nnkit._core.linalg.projection import project
from nnkit._core.runtime.team import Team
from nnkit._linalg.orthogonal import nearest_orthonormal
from nnkit._linalg.symmetric import _by_halves, eigenpairs

precisions = st.sampled_from([np.float32, np.float64])


def integers(rng, *shape):
    """Return values whose products are exact, in either precision."""
    return rng.integers(-9, 9, shape).astype(np.float64)


@settings(max_examples=60)
@given(
    st.integers(0, 130),
    st.sampled_from([0, 1, 7, 97, 2100]),
    st.integers(1, 70) | st.just(500),
    precisions,
    st.sampled_from(["C", "F", "dots", "centred"]),
    st.booleans(),
)
def test_products_of_small_integers_are_exact(n, depth, width, dtype, form, add):
    rng = np.random.default_rng(n)
    a, b, old = integers(rng, n, depth), integers(rng, depth, width), integers(rng, n, width)
    centre = integers(rng, width) if form == "centred" else None
    if form == "centred":
        operands = a, (b + centre).astype(dtype)
    elif form == "dots":
        operands = a.astype(dtype), b.astype(dtype, "F")
    else:
        operands = a.astype(dtype, form), padded(b, dtype)
    out = padded(old, operands[0].dtype)
    product(*operands, Team(2), centre=centre, out=out, add=add)
    assert_array_equal(out, a @ b + add * old)


@pytest.mark.parametrize("shape", [(1, 1), (70, 143), (150, 5), (4200, 150)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_centred_products_are_exact(shape, dtype):
    rng = np.random.default_rng(0)
    Y, centre = integers(rng, *shape), integers(rng, shape[1])
    X, lifted = (2 * Y + centre).astype(dtype), np.column_stack([Y, np.ones(len(Y))])
    assert_array_equal(scatter(X, centre, 0.5, Team(3), False), lifted.T @ lifted)
    assert_array_equal(gram(X.T.copy(), np.zeros(len(X)), 1, Team(3)), X.T @ X.astype(float))


@settings(max_examples=25)
@given(st.integers(1, 60), st.sampled_from([1, 50, 200, 1027]), st.integers(1, 200), precisions)
def test_a_projection_does_not_depend_on_the_batch(n, d, k, dtype):
    rng = np.random.default_rng(n)
    X, centre, axes = rng.normal(size=(n, d)).astype(dtype), rng.random(d), rng.random((d, k))
    project(X, centre, axes, whole := np.empty((n, k)), Team(2))
    project(X[-1:], centre, axes, last := np.empty((1, k)), Team(1))
    assert_allclose(whole, (X - centre) @ axes, atol=1e-11)
    assert_array_equal(last[0], whole[-1])


@pytest.mark.parametrize(("size", "k"), [(161, 161), (193, 5), (290, 100)])
@pytest.mark.parametrize("kind", ["full", "low rank", "tiny", "diagonal", "zero"])
def test_eigenpairs(size, k, kind):
    root = np.random.default_rng(0).normal(size=(3 if kind == "low rank" else size, size))
    scales = {"tiny": 1e-250, "diagonal": np.eye(size), "zero": 0}
    matrix = root.T @ root * scales.get(kind, 1)
    values, rows = eigenpairs(np.tril(matrix), k, Team(3))
    expected = np.linalg.eigvalsh(matrix)[::-1]
    assert_allclose(values, expected[:k], 0, 1e-13 * expected[0])
    assert_allclose(rows @ matrix, values[:, None] * rows, 0, 1e-13 * expected[0])
    assert_allclose(rows @ rows.T, np.eye(k), 0, 1e-12)
    assert_array_equal(rows, eigenpairs(np.tril(matrix), k, Team(1))[1])


TRIDIAGONALS = {
    "close pairs": lambda i, rng: (abs(i - 60) / 60, np.full(len(i), 1 / 60)),
    "glued copies": lambda i, rng: (abs(i % 21 - 10) / 10, np.where(i % 21, 0.1, 1e-9)),
    "equal halves": lambda i, rng: (np.ones(len(i)), np.full(len(i), -0.5)),
    "graded": lambda i, rng: (0.01**i, 0.01**i),
    "clustered": lambda i, rng: (rng.normal(1, 1e-13, len(i)), 0.1 ** rng.uniform(8, 16, len(i))),
    "any size": lambda i, rng: (
        rng.normal(size=(2, len(i))) * 0.1 ** rng.integers(20, size=(2, len(i)))
    ),
    "split": lambda i, rng: rng.integers(-1, 2, (2, len(i))).astype(float),
}


@pytest.mark.parametrize("kind", TRIDIAGONALS)
@pytest.mark.parametrize("size", [49, 128])
def test_hard_tridiagonal_matrices(kind, size):
    diagonal, beside = TRIDIAGONALS[kind](np.arange(size), np.random.default_rng(0))
    matrix = np.diag(diagonal) + np.diag(beside[1:], 1) + np.diag(beside[1:], -1)
    values, rows = _by_halves(diagonal, beside[1:], size, Team(2))
    assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], 0, 2e-14)
    assert_allclose(rows @ matrix, values[:, None] * rows, 0, 2e-14)
    assert_allclose(rows @ rows.T, np.eye(size), 0, 2e-14)


@given(st.integers(1, 20), st.integers(0, 3), st.integers(0, 20), st.sampled_from([-140, 0, 140]))
def test_the_nearest_orthonormal_rows(k, n_more, n_decades, exponent):
    rng = np.random.default_rng(k)
    left, right = (np.linalg.qr(rng.normal(size=(d, k)))[0] for d in (k, k + n_more))
    matrix = left * np.logspace(exponent, exponent - n_decades, k) @ right.T
    found = nearest_orthonormal(matrix)
    assert_allclose(found @ found.T, np.eye(k), 0, 1e-13)
    assert_allclose(found, left @ right.T, 0, 1e-13 * 10.0**n_decades)
