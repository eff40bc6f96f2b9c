"""What is derived from all the rows is, beside fill values, what the other rows alone give."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine

import nnkit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
WINE = load_wine().data
WINE /= WINE.std(axis=0)
N = len(WINE)
MODELS = [
    nnkit.PCA(3),
    nnkit.TruncatedSVD(3),
    nnkit.FastICA(3, random_state=0),
    nnkit.NMF(3, random_state=0),
    nnkit.NMF(3, solver="mu", beta_loss=1, max_iter=30, random_state=0),
]


def filled(kind, fill=1e20):
    extra = np.tile(WINE, (2, 1))[: {"pile": 300, "cells": 4, "column": 300, "cell": 1}[kind]]
    if kind == "cells":
        extra[range(4), range(4)] = fill, fill, fill, 2**31 - 1
    else:
        extra[:, slice(None) if kind == "pile" else 3] = fill
    return np.vstack([WINE, extra])


@pytest.mark.parametrize("kind", ["pile", "cells", "column", "cell"])
@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_derived_variances(metric, kind):
    found = nnkit.knn(filled(kind, -1e20), k=3, metric=metric)
    for ours, expected in zip(found, nnkit.knn(WINE, k=3, metric=metric), strict=True):
        assert_array_equal(ours[:N], expected)


@pytest.mark.parametrize("kind", ["pile", "cells"])
@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
@pytest.mark.parametrize("template", MODELS, ids=repr)
def test_decompositions_leave_the_rows_out(template, form, kind):
    if form is sparse.csr_array and isinstance(template, nnkit.FastICA):
        pytest.skip("needs dense rows")
    model, clean, X = clone(template), clone(template), form(filled(kind))
    with pytest.warns(UserWarning, match=f"starting with row {N}"):
        places = model.fit_transform(X)
    assert_allclose(places[:N], clean.fit_transform(form(WINE)), atol=1e-4)
    assert_array_equal(model.components_, clean.components_)
    assert_array_equal(model.transform(X), places)
    assert np.abs(places[N:]).max(axis=1).min() > 1e6


@pytest.mark.parametrize("kind", ["column", "cell"])
def test_fill_values_in_one_column(kind):
    X = filled(kind)
    rest = np.delete(X, 3, 1)
    rest[:N] -= rest[:N].mean(axis=0)
    rest[N:] -= rest[N:].mean(axis=0)
    expected = np.linalg.svd(rest, compute_uv=False)[:3]
    assert_allclose(nnkit.PCA(4).fit(X).singular_values_[1:], expected, 1e-8)
    for template in (nnkit.PCA(0.9), nnkit.PCA(3, whiten=True)):
        with pytest.warns(UserWarning, match="fill values"):
            places = clone(template).fit_transform(X)
        assert_allclose(places[:N], template.fit_transform(WINE), atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_choosing_k(metric):
    X = filled("cells")[::-1]
    expected = nnkit.choose_k(X[4:], range(2, 5), metric=metric, random_state=0)
    with pytest.warns(UserWarning, match="fill values"):
        choice = nnkit.choose_k(X, range(2, 5), metric=metric, random_state=0)
    assert_allclose(choice.scores, expected.scores)
    assert_array_equal(choice.model.labels_[4:], expected.model.labels_)
    assert_array_equal(choice.model.labels_, choice.model.predict(X))
    if metric == "chebyshev":
        assert_array_equal(X[choice.model.medoid_indices_], choice.model.cluster_centers_)


def test_a_table_in_blocks_is_refused():
    with pytest.raises(ValueError, match=f"300 of its rows, starting with row {N}"):
        nnkit.distributed.PCA(3).fit(da.from_array(filled("pile"), (150, -1)))


def test_large_measurements_and_flags_among_noise_are_data():
    times, flags = WINE.copy(), 1e-17 * WINE
    times[::9, :2], flags[::9, :2] = 1.7e12 + np.arange(20)[:, None], 1
    for X in (times, flags, 1e30 * WINE, np.vstack([WINE[1:], 1e12 * WINE[0]])):
        assert nnkit.PCA(0.9).fit(X).n_samples_ == N


@pytest.mark.parametrize("fills", [[1e20], [-9999], [99_999, -1e20]])
@pytest.mark.parametrize("epsilon", [0, 100])
def test_hdbscan_does_not_merge_all_the_other_rows(fills, epsilon):
    model = nnkit.HDBSCAN(cluster_selection_epsilon=epsilon)
    expected = model.fit_predict(WINE)
    labels = model.fit_predict(np.vstack([WINE, *(np.full((9, 13), fill) for fill in fills)]))
    assert_array_equal(labels[:N], expected)
    assert labels.max() == expected.max() + len(fills)


def test_nor_beside_fill_values_in_one_column():
    labels = nnkit.HDBSCAN().fit_predict(filled("column"))
    assert_array_equal(labels[:N], nnkit.HDBSCAN().fit_predict(WINE))
