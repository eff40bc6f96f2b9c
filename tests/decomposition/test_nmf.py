import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn import decomposition as peer
from sklearn.datasets import load_digits, load_iris, load_wine

from nnkit import NMF

rng = np.random.default_rng(0)
COUNTS = rng.poisson(rng.gamma(0.3, size=(701, 5)) @ rng.gamma(0.3, 3, size=(5, 131))).astype(float)
SOLVERS = [{}, {"solver": "mu"}, {"solver": "mu", "beta_loss": "kullback-leibler"}]
PENALTIES = {"alpha_W": 0.01, "alpha_H": 0.002, "l1_ratio": 0.3}
each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=["cd", "mu", "kl"])


def error(X, W, H, solver):
    if "beta_loss" in solver:
        return np.sqrt(2 * kl_div(X, np.maximum(W @ H, 1e-30)).sum())
    return np.linalg.norm(X - W @ H)


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("penalties", [{}, PENALTIES])
@pytest.mark.parametrize("container", [np.array, np.float32, sparse.csc_matrix])
def test_multiplicative_updates_follow_scikit_learn(solver, penalties, container):
    W, H = np.random.default_rng(1).random((701, 18)), np.random.default_rng(2).random((18, 131))
    options = {"init": "custom", "max_iter": 12, "tol": 0, **solver, **penalties}
    model = NMF(**options).fit(container(COUNTS), W=W, H=H)
    expected = peer.NMF(**options).fit(COUNTS, W=W.copy(), H=H.copy())
    assert_allclose(model.components_, expected.components_, 1e-3, 1e-6)


@each_solver
@pytest.mark.parametrize("init", ["nndsvda", "nndsvdar", "random"])
@pytest.mark.parametrize("container", [np.array, np.float32, sparse.csr_array])
def test_fits_as_well_as_scikit_learn(solver, init, container):
    X, options = container(COUNTS), {"init": init, "random_state": 0, "max_iter": 999, **solver}
    model = NMF(5, **options, n_jobs=3)
    W = model.fit_transform(X)
    assert min(W.min(), model.components_.min()) >= 0
    assert_allclose(model.reconstruction_err_, error(COUNTS, W, model.components_, solver), 1e-4)
    assert model.reconstruction_err_ < 1.01 * peer.NMF(5, **options).fit(COUNTS).reconstruction_err_
    assert_array_equal(W, model.transform(X))
    assert_array_equal(W, NMF(5, **options, n_jobs=1).fit_transform(X))
    assert_allclose(W[5:9], model.transform(COUNTS[5:9]), 1e-3, 1e-3)


def test_transform_solves_non_negative_least_squares():
    model = NMF(8).fit(COUNTS)
    expected = [nnls(model.components_.T, row)[0] for row in COUNTS[:50]]
    assert_allclose(model.transform(COUNTS[:50]), expected, atol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_transform_that_takes_several_runs_of_sweeps(container):
    model = NMF(90, init="random", max_iter=1, tol=0, random_state=0).fit(COUNTS[:100, :120])
    # Components this alike take hundreds of sweeps to tell apart.
    model.components_ = np.random.default_rng(0).random((90, 120))
    X = np.random.default_rng(1).random((20, 90)) ** 9 @ model.components_
    found = model.transform(container(X))
    assert_allclose(found, [nnls(model.components_.T, row)[0] for row in X], atol=1e-4)
    assert_array_equal(found[3:4], model.transform(container(X[3:4])))


def test_penalised_descent_reaches_a_stationary_point():
    model = NMF(5, tol=0, max_iter=3000, **PENALTIES)
    W, H = model.fit_transform(COUNTS), model.components_
    residual = W @ H - COUNTS
    for factor, slope, weight in (
        (W, residual @ H.T, 0.01 * 131),
        (H, W.T @ residual, 0.002 * 701),
    ):
        assert np.abs(np.minimum(slope + weight * (0.3 + 0.7 * factor), factor)).max() < 1e-3


@each_solver
@pytest.mark.parametrize(("dtype", "scale"), [("f8", 4.0**-240), ("f8", 1e140), ("f4", 3e-30)])
def test_units_do_not_matter(solver, dtype, scale):
    fits = [
        NMF(5, random_state=0, max_iter=20, tol=0, **solver).fit((COUNTS * s).astype(dtype))
        for s in (1, scale)
    ]
    assert_allclose(fits[1].components_ / np.sqrt(scale), fits[0].components_, 1e-2, 1e-2)


@each_solver
@pytest.mark.parametrize("X", [np.zeros((9, 4)), np.ones((9, 4)), np.eye(4)[:1], np.eye(4)[:, :1]])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_degenerate_data_is_reproduced(solver, X, container):
    model = NMF(3, random_state=0, **solver)
    assert_allclose(model.inverse_transform(model.fit_transform(container(X))), X, atol=1e-3)


def test_a_sparse_matrix_that_could_not_be_dense():
    n = 300_000
    X = sparse.csr_array((np.ones(n), (np.arange(n), np.arange(n) % 2)), (n, n))
    assert NMF(2, random_state=0).fit(X).reconstruction_err_ < 1e-3


@pytest.mark.parametrize("container", [np.array, sparse.coo_array])
@pytest.mark.parametrize(
    ("bad", "message"), [(-1, "has -1"), (np.nan, "NaN"), (np.inf, "infinite value")]
)
def test_a_bad_entry_is_placed(container, bad, message):
    with pytest.raises(ValueError, match=f"{message} at row 1, column 2"):
        NMF().fit(container([[1, 0, 2], [3, 0, bad]]))


def test_itakura_saito_is_refused():
    with pytest.raises(ValueError, match="beta_loss must be one of"):
        NMF(solver="mu", beta_loss="itakura-saito").fit(COUNTS)


def test_float32_goes_on_to_its_own_precision():
    X = np.abs(np.random.default_rng(0).normal(size=(50, 7))).astype(np.float32)
    model = NMF(tol=1e-8, max_iter=2000, random_state=0).fit(X)
    assert model.reconstruction_err_ < 4e-5


@pytest.mark.parametrize(("load", "error"), [(load_iris, 0.95), (load_wine, 57), (load_digits, 81)])
def test_the_default_stops_at_less_than_scikit_learns_error(load, error):
    model = NMF(random_state=0).fit(load().data)  # a warning would fail the test
    assert model.reconstruction_err_ < error


@each_solver
def test_rows_of_several_panels_are_fitted_as_sparse_ones_are(solver):
    X = np.random.default_rng(0).poisson(1.0, (70, 2100)).astype(float)
    options = {"init": "random", "random_state": 0, "max_iter": 5, "tol": 0, **solver}
    dense, expected = (NMF(4, **options).fit(form(X)) for form in (np.array, sparse.csr_array))
    assert_allclose(dense.components_, expected.components_, 1e-6, 1e-9)
    assert_allclose(dense.reconstruction_err_, expected.reconstruction_err_, 1e-9)
