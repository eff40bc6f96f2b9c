import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS
from scipy.stats import multivariate_normal
from sklearn import decomposition as peer

from nnkit import PCA, TruncatedSVD
from nnkit._linalg.dense_axes import DenseProblem


def centred(X):
    X = X - X[0].astype(np.float64)
    return X - X.mean(axis=0)


@given(
    st.integers(0, 2**32),
    st.sampled_from(list(KINDS)),
    st.sampled_from([2, 5, 61, 130, 1025, 2200]),
    st.sampled_from([1, 2, 7, 63, 64, 65, 130]),
    st.sampled_from([("f8", 1), ("f8", 1e-120), ("f8", 1e120), ("f4", 1), ("f4", 1e20)]),
)
def test_equals_a_float64_svd(seed, kind, n, d, form):
    rng = np.random.default_rng(seed)
    X = (KINDS[kind](rng, (n, d)) * form[1]).astype(form[0])
    k, rtol = int(rng.integers(min(n, d))) + 1, 1e-5 if form[0] == "f4" else 1e-9
    model, lengths = PCA(k).fit(X), np.linalg.svd(centred(X), compute_uv=False)
    # Components are promised down to 1e-9 of the first. Far below that, rounding shows.
    slack = (1e-11 if form[0] == "f4" else 1e-13) * lengths[0]
    # The promise is for variances, and a square has twice the relative error of its root.
    assert_allclose(model.singular_values_, lengths[:k], rtol / 2, slack)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-10)
    along = centred(X) @ model.components_.T
    assert_allclose(np.linalg.norm(along, axis=0), lengths[:k], rtol / 2, slack)
    found = model.transform(X)
    assert found.dtype == X.dtype
    assert_allclose(found, along, rtol, rtol * lengths[0] + 1e-15 * d * np.abs(X).max())


@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)])
@pytest.mark.parametrize("options", [{"n_components": 5}, {"n_components": 0.95, "whiten": True}])
def test_agrees_with_scikit_learn(shape, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 40)) * 0.8 ** np.arange(40) @ rng.normal(size=(40, shape[1])) + 3
    model, expected = (cls(svd_solver="full", **options).fit(X) for cls in (PCA, peer.PCA))
    for name in vars(expected):
        if name.endswith("_"):
            assert_allclose(getattr(model, name), getattr(expected, name), 1e-8, 1e-10)
    Y = expected.transform(X)
    assert_allclose(model.transform(X), Y, atol=1e-8)
    assert_allclose(model.inverse_transform(Y), expected.inverse_transform(Y), atol=1e-8)
    assert_array_equal(
        PCA(n_jobs=3, **options).fit_transform(X), PCA(n_jobs=1, **options).fit_transform(X)
    )


def test_the_probabilistic_model():
    X = np.random.default_rng(0).normal(size=(200, 6)) * np.arange(1, 7)
    for k in (2, 6):
        model, expected = PCA(k).fit(X), peer.PCA(k).fit(X)
        assert_allclose(model.get_precision(), expected.get_precision(), atol=1e-12)
        assert_allclose(model.score_samples(X), expected.score_samples(X))


@pytest.mark.parametrize("decay", [0.9, 1])
def test_iteration_and_its_way_out(monkeypatch, decay):
    answers, iterate = [], DenseProblem.by_iteration

    def spy(problem, k):
        answers.append(iterate(problem, k))
        return answers[-1]

    monkeypatch.setattr(DenseProblem, "by_iteration", spy)
    X = np.random.default_rng(0).normal(size=(900, 800)) * decay ** np.arange(800) + 1e6
    model, (squares, axes) = PCA(4).fit(X), np.linalg.eigh(centred(X).T @ centred(X))
    assert (answers[0] is None) == (decay == 1)
    assert_allclose(model.singular_values_**2, squares[:-5:-1], 1e-10)
    assert_allclose(np.abs(model.components_), np.abs(axes[:, :-5:-1].T), atol=1e-6)


@pytest.mark.parametrize("Model", [PCA, TruncatedSVD])
@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 5e-6), ("f8", 1e-9)])
def test_a_few_hidden_axes_need_no_second_covariance(monkeypatch, Model, dtype, rtol):
    calls, covariance = [], DenseProblem._covariance
    monkeypatch.setattr(DenseProblem, "_covariance", lambda *x: calls.append(x) or covariance(*x))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 125)) + rng.normal(size=(700, 1))
    nearly = X[:, :3] - X[:, 3:6] + rng.normal(size=(700, 3)) * [1e-2, 1e-4, 1e-5]
    X = np.hstack([X, nearly, X[:, 6:8], np.ones((700, 1))]).astype(dtype)
    model, Y = Model(131).fit(X), centred(X) if Model is PCA else X.astype(float)
    lengths, axes = np.linalg.svd(Y, compute_uv=False), model.components_
    assert len(calls) == 1
    assert_allclose(model.singular_values_, lengths, rtol, 5e-15 * lengths[0])
    assert_allclose(np.linalg.norm(Y @ axes.T, axis=0), lengths, rtol, 5e-15 * lengths[0])
    assert_allclose(axes @ axes.T, np.eye(131), atol=1e-13)


@pytest.mark.parametrize("d", [40, 210])
@pytest.mark.parametrize(("least", "unit"), [(0.02, 1), (1e-5, 1), (0.02, 1e-36), (0.02, 1e36)])
def test_each_float32_coordinate_is_good_to_its_own_spread(d, least, unit):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(d, 20)))[0].T
    X = np.float32(unit * (rng.normal(size=(300, 20)) * np.geomspace(1, least, 20) @ axes + 3))
    model = PCA(20, whiten=True).fit(X)
    found, spreads = model.transform(X), np.sqrt(model.explained_variance_)
    assert_allclose(found, (X - model.mean_) @ model.components_.T / spreads, 0, 1e-5)
    assert_array_equal(model.transform(X[7:8]), found[7:8])
    assert_allclose(model.inverse_transform(found), X, 1e-6)


def test_float32_products_that_overflow_are_refused():
    model = PCA(20, whiten=True).fit(np.random.default_rng(0).normal(0, 1e-6, (200, 40)))
    with pytest.raises(ValueError, match="too large for float32"):
        model.transform(np.full((1, 40), 1e38, np.float32))


def test_far_from_the_origin():
    X = np.tile(np.float32([[1, 0], [-1, 0], [0, 2], [0, -2]]), (10, 1)) + np.float32(1e4)
    assert_allclose(PCA().fit(X).explained_variance_, [80 / 39, 20 / 39], 1e-12)


@pytest.mark.parametrize("shape", [(5000, 4), (5, 300)])
def test_components_a_billion_times_smaller(shape):
    rng, lengths = np.random.default_rng(0), np.array([1, 1e-4, 1e-9])
    left = np.linalg.qr(centred(rng.normal(size=(shape[0], 3))))[0]
    X = left * lengths @ np.linalg.qr(rng.normal(size=(shape[1], 3)))[0].T
    model = PCA(4, whiten=True).fit(X)
    assert_allclose(model.singular_values_[:3], lengths, 1e-5)
    assert_allclose(model.transform(X).std(axis=0, ddof=1), [1, 1, 1, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("wanted", "message"), [("all", "one of"), (1.0, "between 0 and 1"), (4, "at most 3")]
)
def test_bad_n_components(wanted, message):
    with pytest.raises(ValueError, match=message):
        PCA(wanted).fit(np.eye(3))


def test_no_components_leave_only_noise():
    X = np.random.default_rng(0).normal(size=(50, 4))
    model, noise = PCA(0, whiten=True).fit(X), X.var(axis=0, ddof=1).mean()
    assert model.transform(X).shape == (50, 0)
    assert_allclose(model.score_samples(X), multivariate_normal(X.mean(axis=0), noise).logpdf(X))


@pytest.mark.parametrize("k", [5, 6])
def test_wide_data_has_its_density_on_a_subspace(k):
    X, others = np.random.default_rng(0).normal(size=(2, 6, 40))
    model = PCA(k).fit(X)
    expected = multivariate_normal(X.mean(axis=0), np.cov(X.T), allow_singular=True)
    assert_allclose(model.score_samples(X), expected.logpdf(X))
    assert_array_equal(model.score_samples(others), -np.inf)


@given(st.integers(0, 2**32), st.integers(2, 12), st.sampled_from([1e-30, 1, 1e30]))
def test_the_likeliest_rank_is_scikit_learns_in_any_units(seed, d, unit):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, d)) * (1 + rng.exponential(size=d) * (rng.random(d) < 0.5))
    assert PCA("mle").fit(X * unit).n_components_ == peer.PCA("mle").fit(X).n_components_
    assert PCA("mle").fit(np.hstack([X, X]) * unit).n_components_ == d
