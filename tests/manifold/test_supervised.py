"""UMAP with a target."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optional import HAS_POLARS, pl
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

from nnkit import TSNE, UMAP, KNeighborsClassifier, KNeighborsRegressor

X, y = (part[:120] for part in load_digits(return_X_y=True))
SOME = np.where(np.arange(120) % 3, y, -1)
AMOUNTS = np.random.default_rng(0).normal(size=120)


def graph(target, rows=X, **options):
    return UMAP(n_epochs=0, init="random", **options).fit(rows, target).graph_.toarray()


@settings(max_examples=settings().max_examples // 5)
@given(st.integers(0, 2**32), st.floats(0, 0.95))
def test_the_graph_follows_its_definition(seed, weight):
    labels = np.random.default_rng(seed).integers(-1, 3, len(X))
    unknown, unlike = np.minimum.outer(labels, labels) < 0, labels[:, None] != labels
    W = graph(None) * np.exp(-np.where(unknown, 1, unlike * 2.5 / (1 - weight)))
    W /= W.max(axis=1, keepdims=True)
    assert_allclose(graph(labels, target_weight=weight), W + W.T - W * W.T, atol=1e-5)


TEXT = np.array([*"abcdefghij", None])[SOME]


@pytest.mark.parametrize(
    "labels",
    [
        TEXT,
        [-1 if x is None else x for x in TEXT],
        pd.Series(TEXT, dtype="string"),
        pd.Categorical(TEXT),
        *([pl.Series(TEXT.tolist())] if HAS_POLARS else []),
        pd.Series(SOME, dtype="Int64").mask(SOME < 0),
        np.where(SOME < 0, np.nan, SOME),
        np.column_stack([SOME, SOME]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_type_give_one_graph(labels):
    assert_array_equal(graph(labels), graph(SOME))


@pytest.mark.parametrize("weight", [0.5, 1])
def test_classes_that_the_rows_hardly_show_are_parted(weight):
    labels = np.random.default_rng(0).integers(2, size=len(X))
    model = UMAP(target_weight=weight, random_state=0)
    plain, guided = (model.fit_transform(X, target) for target in (None, labels))
    found = [KNeighborsClassifier().fit(Y, labels).predict(None) for Y in (plain, guided)]
    assert np.mean(found[0] == labels) < 0.7 < 0.95 < np.mean(found[1] == labels)
    assert_array_equal(model.transform(X), guided)
    assert_array_equal(model.set_params(n_jobs=1).fit_transform(X, labels), guided)


@pytest.mark.parametrize("weight", [0.5, 1])
def test_so_are_numbers(weight):
    model = UMAP(target_weight=weight, random_state=0)
    maps = (model.fit_transform(X, target) for target in (None, AMOUNTS))
    plain, guided = (KNeighborsRegressor().fit(Y, AMOUNTS).predict(None) for Y in maps)
    assert np.var(guided - AMOUNTS) < np.var(plain - AMOUNTS) / 2


def test_numbers_have_no_units_and_one_wild_one_changes_little():
    expected = graph(AMOUNTS)
    assert_array_equal(graph(AMOUNTS * 2.0**-300), expected)
    assert_array_equal(graph(pd.Series(AMOUNTS * 2.0**300), target_metric="l1"), expected)
    assert np.abs(graph(np.append(1e20, AMOUNTS[1:])) - expected).sum() < 0.1 * expected.sum()
    assert_array_equal(graph(np.full(120, np.nan), target_metric="l2"), graph(np.full(120, -1)))
    weighted = {"target_metric": "l2", "target_metric_kwds": {"w": [1, 0]}}
    assert_array_equal(graph(np.column_stack([AMOUNTS, y]), **weighted), expected)


def test_copies_pool_what_is_known_of_them():
    twice, first = np.vstack([X, X]), np.s_[:120, :120]
    assert_array_equal(graph(np.append(np.full(120, -1), y), twice)[first], graph(y))
    assert_array_equal(graph(np.append(y, np.where(SOME < 0, 99, y)), twice)[first], graph(SOME))
    assert_array_equal(graph(np.append(AMOUNTS, AMOUNTS * np.nan), twice)[first], graph(AMOUNTS))


def test_the_target_can_be_ignored():
    pipeline = make_pipeline(UMAP(target_metric=None, n_epochs=0), KNeighborsClassifier())
    assert_array_equal(pipeline.fit(X, y)[0].graph_.toarray(), graph(None))
    model = TSNE(perplexity=5, max_iter=250, random_state=0)
    assert_array_equal(model.fit_transform(X, y), model.fit_transform(X))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (y[:5], {}, r"a row for each of the 120 of X, but has shape \(5,\)"),
        (sparse.csr_array(X), {}, "y must be dense"),
        (np.append(AMOUNTS[1:], np.inf), {}, "y is infinite at row 119"),
        (y, {"target_metric": "geo_km"}, "y does not suit target_metric='geo_km'"),
        (y, {"target_metric": "ordinal"}, "target_metric must be one of"),
        (y, {"target_metric_kwds": {"p": 3}}, "target_metric_kwds"),
        (y, {"target_weight": 1.5}, "target_weight"),
    ],
)
def test_bad_targets_are_refused(target, options, message):
    with pytest.raises(ValueError, match=message):
        graph(target, **options)
