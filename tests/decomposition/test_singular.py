"""Sparse PCA and TruncatedSVD give a float64 SVD's answer, by every route."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS
from scipy import sparse
from sklearn import decomposition as peer

from nnkit import PCA, TruncatedSVD

each_model = pytest.mark.parametrize("Model", [PCA, TruncatedSVD])


def words(rng, shape, length=8):
    """Return counts of words that follow Zipf's law. Some rows repeat, and some are empty."""
    n, d = shape
    odds = 1 / np.arange(2, d + 2)
    rows = np.repeat(np.arange(n), rng.poisson(length * rng.random(n)))
    columns = rng.choice(d, len(rows), p=odds / odds.sum())
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)[rng.integers(n, size=n)]


def assert_is_svd(model, X, rtol=1e-9, slack=1e-13):
    dense = (X.toarray() if sparse.issparse(X) else X).astype(np.float64)
    if isinstance(model, PCA):
        dense -= dense[0].copy()
        dense -= dense.mean(axis=0)
    k, lengths = len(model.components_), np.linalg.svd(dense, compute_uv=False)
    along, slack = dense @ model.components_.T, slack * lengths[0]
    assert_allclose(model.singular_values_, lengths[:k], rtol, slack)
    assert_allclose(np.linalg.norm(along, axis=0), lengths[:k], rtol, slack)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-9)
    assert_allclose(model.transform(X), along, 1e-6, 1e-6 * lengths[0] + 1e-14 * abs(X).max())
    variances = (along - along[0]).var(axis=0, ddof=isinstance(model, PCA))
    assert_allclose(np.sqrt(model.explained_variance_), np.sqrt(variances), 1e3 * rtol, slack)


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from([PCA, TruncatedSVD]),
    st.sampled_from([2, 5, 70, 400]),
    st.sampled_from([1, 3, 60, 500]),
    st.sampled_from([("f8", 1), ("f8", 1e-120), ("f8", 1e120), ("f4", 1)]),
)
def test_sparse_rows(seed, Model, n, d, form):
    rng = np.random.default_rng(seed)
    X = (words(rng, (n, d), rng.choice([2, 8, 60])) * form[1]).astype(form[0])
    k = int(rng.integers(min(n, d, rng.choice([12, 500])))) + 1
    assert_is_svd(Model(k).fit(X), X)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.sampled_from(list(KINDS)),
    st.sampled_from([1, 5, 130]),
    st.sampled_from([1, 7, 65]),
)
def test_dense_rows_about_the_origin(seed, kind, n, d):
    rng = np.random.default_rng(seed)
    X = KINDS[kind](rng, (n, d))
    assert_is_svd(TruncatedSVD(int(rng.integers(min(n, d))) + 1).fit(X), X)


def test_dense_iteration_about_the_origin():
    X = np.random.default_rng(0).normal(size=(900, 800)) * 0.9 ** np.arange(800) + 3
    squares = np.linalg.eigvalsh(X.T @ X)[:-4:-1]
    assert_allclose(TruncatedSVD(3).fit(X).singular_values_ ** 2, squares, 1e-9)


@each_model
@pytest.mark.parametrize("shape", [(1500, 700), (500, 2500)])
def test_iteration_restarts_and_repeats_on_any_threads(Model, shape):
    rng = np.random.default_rng(0)
    # More components take wider blocks, and a filter.
    for X, k in (
        (words(rng, shape, 30), 45),
        (sparse.random_array(shape, density=0.02, rng=rng), 20),
    ):
        model = Model(k, n_jobs=1).fit(X)
        assert_is_svd(model, X)
        assert_array_equal(Model(k, n_jobs=3).fit_transform(X), model.transform(X))


@each_model
def test_a_value_with_more_copies_than_a_block_has_columns(Model):
    categories = np.repeat(np.arange(800), np.repeat([3, 2, 1], [30, 30, 740]))
    X = sparse.eye_array(800, format="csr")[categories]
    assert_is_svd(Model(40).fit(X), X)


@each_model
@pytest.mark.parametrize("shape", [(900, 600), (400, 900)])
def test_more_components_than_the_rank(Model, shape):
    X = words(np.random.default_rng(0), (6, shape[1]), 2000)[np.arange(shape[0]) % 6]
    assert_is_svd(Model(12).fit(X), X)


@each_model
@pytest.mark.parametrize("shape", [(900, 40), (900, 600), (400, 900)])
def test_a_column_of_timestamps_beside_counts(Model, shape):
    rng = np.random.default_rng(0)
    times = 1.7e9 + 1e6 * rng.random((shape[0], 1))
    X = sparse.hstack([words(rng, shape, 30), sparse.csr_array(times)], "csr")
    assert_is_svd(Model(6).fit(X), X, slack=1e-15)


@each_model
@pytest.mark.parametrize("d", [40, 600])
def test_a_fill_value_leaves_the_other_components(Model, d):
    X = words(np.random.default_rng(0), (900, d), 30).tolil()
    X[5, 7] = 1e20
    rest = np.delete(np.delete(X.toarray(), 5, 0), 7, 1)
    expected = Model(4).fit(rest).singular_values_
    assert_allclose(Model(5).fit(X).singular_values_[1:], expected, 1e-8)


def test_a_share_of_sparse_variance_and_the_likelihood():
    X = words(np.random.default_rng(0), (600, 300), 30)
    model, expected = PCA(0.8).fit(X), PCA(0.8).fit(X.toarray())
    assert model.n_components_ == expected.n_components_ > 32
    for name in ("mean_", "components_", "explained_variance_ratio_", "noise_variance_"):
        assert_allclose(getattr(model, name), getattr(expected, name), 1e-7, 1e-6)
    assert_allclose(model.score_samples(X), expected.score_samples(X.toarray()), 1e-6)


def test_hashed_words_are_not_made_dense():
    narrow = words(np.random.default_rng(0), (40_000, 200))
    X = sparse.csr_array((narrow.data, narrow.indices * 5000, narrow.indptr), (40_000, 10**6))
    assert_allclose(PCA(2).fit_transform(X), PCA(2).fit_transform(narrow.toarray()), atol=1e-8)


def test_truncated_svd_agrees_with_scikit_learn():
    X = words(np.random.default_rng(0), (500, 300), 30)
    model, expected = (
        cls(7, algorithm="arpack").fit(X) for cls in (TruncatedSVD, peer.TruncatedSVD)
    )
    for name in vars(expected):
        if name.endswith("_"):
            assert_allclose(getattr(model, name), getattr(expected, name), 1e-8, 1e-7)
    Y = expected.transform(X)
    assert_allclose(model.inverse_transform(Y), expected.inverse_transform(Y), atol=1e-5)
