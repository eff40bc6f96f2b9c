import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition as peer

from nnkit import FastICA

rng = np.random.default_rng(0)
t = np.linspace(0, 40, 4001)
SOURCES = np.column_stack([np.sin(2 * t), np.sign(np.sin(3.1 * t)), rng.laplace(size=len(t))])
MIXED = SOURCES @ rng.normal(size=(3, 3))


def assert_unmixed(found, sources=SOURCES):
    k = sources.shape[1]
    assert found.shape == sources.shape
    assert np.abs(np.corrcoef(found.T, sources.T)[:k, k:]).max(axis=0).min() > 0.995
    assert_allclose(np.cov(found.T, ddof=0), np.eye(k), atol=1e-3)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unmixes_known_sources(algorithm, fun, dtype):
    X, options = MIXED.astype(dtype), {"algorithm": algorithm, "fun": fun, "random_state": 0}
    model = FastICA(**options, n_jobs=3)
    found = model.fit_transform(X)
    assert_unmixed(found)
    assert_allclose(model.inverse_transform(found), X, atol=1e-4)
    assert_array_equal(found, FastICA(**options, n_jobs=1).fit_transform(X))


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize(
    "options",
    [
        {"fun_args": {"alpha": 1.5}},
        {"fun": "exp"},
        {"fun": "cube"},
        {"fun": lambda x: (x**3, (3 * x**2).mean(axis=-1))},
    ],
)
def test_follows_scikit_learn_on_white_data(algorithm, options):
    X = peer.PCA(whiten=True).fit_transform(MIXED)
    common = {"whiten": False, "w_init": np.eye(3), "algorithm": algorithm, "tol": 1e-12}
    common |= options
    model, expected = FastICA(**common).fit(X), peer.FastICA(**common).fit(X)
    assert_allclose(np.abs(model.components_), np.abs(expected.components_), atol=1e-5)


@pytest.mark.parametrize(
    "X",
    [
        MIXED + 1e9,
        MIXED * 1e-100,
        MIXED * [1, 1e-9, 1e3],
        np.column_stack([MIXED, np.full(len(t), 1e12)]),
        (SOURCES @ rng.normal(size=(3, 8)) + 100).astype(np.float32),
    ],
    ids=["offset", "tiny", "units", "constant column", "float32 of rank 3"],
)
def test_awkward_data(X):
    assert_unmixed(FastICA(random_state=0).fit_transform(X))
    with pytest.raises(ValueError, match="has rank 3"):
        FastICA(4).fit(X)


def test_constant_data_has_no_sources():
    with pytest.raises(ValueError, match="has rank 0"):
        FastICA().fit(np.ones((9, 2)))
