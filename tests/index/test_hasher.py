import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import EDGES

from nnkit import HyperplaneHasher


def test_worked_example():
    P = [[1, 9], [2, 3], [4, 1], [3, 7], [5, 4], [6, 8], [7, 2], [8, 8], [7, 9], [9, 6]]
    R = [[-1.88973671, -0.41359218, 1], [-0.92412667, -1.42159783, 1], [1.14886176, 1.1694284, 1]]
    signs = HyperplaneHasher.from_planes(R).signs(P)
    words = ["".join("+" if sign > 0 else "-" for sign in row) for row in signs]
    assert " ".join(words) == "+++ -++ --+ +++ --+ +++ --+ --+ +++ --+"


@given(*[st.sampled_from(EDGES)] * 3, st.sampled_from(["f4", "f8"]))
def test_the_definition_with_its_zeros(n, d, n_bits, dtype):
    rng = np.random.default_rng(n)
    X, R = rng.integers(-2, 3, (n, d)).astype(dtype), rng.integers(-1, 2, (d + 1, n_bits))
    positive, hasher = R[0] + X @ R[1:] >= 0, HyperplaneHasher.from_planes(R)
    np.testing.assert_array_equal(hasher.signs(X), np.where(positive, 1, -1))
    np.testing.assert_array_equal(hasher.transform(X), np.packbits(positive, axis=1))
    np.testing.assert_array_equal(hasher.signs(X[0]), hasher.signs(X)[0])


def test_terms_that_cancel_count_as_plus():
    hasher = HyperplaneHasher.from_planes([[0, 0], [0.3, -0.3], [-0.3, 0.3]])
    assert hasher.signs([0.1, 0.1]).tolist() == [1, 1]


@pytest.mark.parametrize("scale", [1e-60, 1e-25, 1, 1e37, 1e60])
def test_a_large_batch_has_the_signs_of_its_rows_alone(scale):
    rng = np.random.default_rng(0)
    X, R = scale * rng.normal(size=(131, 70)), rng.normal(size=(71, 75))
    R[0] = -np.einsum("ij,ji->i", X[:75], R[1:]) * (1 + 1e-9)  # each plane grazes a row
    hasher = HyperplaneHasher.from_planes(R)
    np.testing.assert_array_equal(hasher.signs(X), [hasher.signs(x) for x in X])


@pytest.mark.parametrize("n", [1, 2, 101, 500])
def test_the_biases_are_medians(n):
    X = np.random.default_rng(n).exponential(size=(n, 9))
    planes = HyperplaneHasher(7, random_state=0).fit(X).planes_
    np.testing.assert_allclose(planes[0], -np.median(X @ planes[1:], axis=0))


@pytest.mark.parametrize("n", [1000, 20_000])
def test_fitted_planes_halve_the_data_wherever_it_lies(n):
    X = np.random.default_rng(0).exponential(size=(n, 5))
    signs = [HyperplaneHasher(20, random_state=1).fit(Y).signs(Y) for Y in (X, 1e3 * X + 1e6)]
    assert np.abs(signs[0].mean(axis=0)).max() < 0.04
    np.testing.assert_array_equal(*signs)


def test_without_bias_planes_pass_through_the_origin():
    planes = HyperplaneHasher(4, bias=False).fit(np.ones((3, 2))).planes_
    assert planes.shape == (3, 4)
    assert not planes[0].any()


def test_misuse():
    with pytest.raises(ValueError, match="call fit first"):
        HyperplaneHasher(4).signs([[1, 2]])
    with pytest.raises(ValueError, match="3 columns, but the data has 2"):
        HyperplaneHasher(4).fit(np.eye(2)).transform(np.eye(3))
    with pytest.raises(ValueError, match="row of biases"):
        HyperplaneHasher.from_planes([[1, 2]])
