"""Linkage of given distances, and the optimal order of leaves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import manhattan_distances

from nnkit import AgglomerativeClustering, linkage
from nnkit.cluster._hierarchy.linkage import METHODS

methods, seeds = st.sampled_from(METHODS), st.integers(0, 2**32)


@settings(max_examples=settings.default.max_examples // 2)
@given(seeds, methods, st.sampled_from([2, 3, 33, 70, 300]), st.booleans())
def test_any_distances_give_scipys_tree(seed, method, n, is_euclidean):
    rng = np.random.default_rng(seed)
    y = pdist(rng.normal(size=(n, 3))) if is_euclidean else rng.random(n * (n - 1) // 2)
    y.flags.writeable = False
    Z = linkage(y, method, n_jobs=3)
    assert_allclose(Z, hierarchy.linkage(y, method), 1e-9)
    assert_array_equal(linkage(squareform(y), method, "precomputed", n_jobs=1), Z)


@pytest.mark.parametrize("method", METHODS)
def test_copies_a_fill_value_and_other_containers(method):
    X = np.random.default_rng(0).normal(size=(40, 2))[np.arange(90) % 40]
    X[0] = 1e20
    y = pdist(X).astype(np.float32)
    Z = linkage(y, method)
    assert_allclose(Z[:, 2], linkage(X, method)[:, 2], 1e-5)
    for same in (y.tolist(), y.astype(">f8"), y.repeat(2)[::2]):
        assert_array_equal(linkage(same, method, "cosine"), Z)


def every_order(node):
    if node.is_leaf():
        return [[node.id]]
    lefts, rights = every_order(node.left), every_order(node.right)
    return [order for a in lefts for b in rights for order in (a + b, b + a)]


def length(D, order):
    return D[order[:-1], order[1:]].sum()


@settings(max_examples=settings.default.max_examples // 2)
@given(seeds, methods, st.integers(2, 9), st.booleans())
def test_no_order_of_the_leaves_is_shorter(seed, method, n, is_condensed):
    X = np.random.default_rng(seed).normal(size=(n, 3)).round()
    data, D = pdist(X) if is_condensed else X, squareform(pdist(X))
    Z, ordered = linkage(data, method), linkage(data, method, "euclidean", True)
    assert_array_equal(np.column_stack([np.sort(ordered[:, :2]), ordered[:, 2:]]), Z)
    least = min(length(D, order) for order in every_order(hierarchy.to_tree(Z)))
    assert length(D, hierarchy.leaves_list(ordered)) == pytest.approx(least)


def test_a_large_tree_is_ordered_at_least_as_well_as_by_scipy():
    X = np.random.default_rng(0).normal(size=(400, 5))
    D, Z = squareform(pdist(X)), linkage(X, "average", optimal_ordering=True, n_jobs=3)
    theirs = hierarchy.linkage(X, "average", optimal_ordering=True)
    assert length(D, hierarchy.leaves_list(Z)) <= length(D, hierarchy.leaves_list(theirs))
    assert_array_equal(linkage(X, "average", optimal_ordering=True, n_jobs=1), Z)
    line = hierarchy.leaves_list(linkage(X[:, :1], "ward", optimal_ordering=True))
    assert len(set(np.sign(np.diff(X[line, 0])))) == 1


def test_the_estimator_takes_a_function_of_the_table_or_of_two_rows():
    X = np.random.default_rng(0).normal(size=(30, 3))
    for metric in (
        manhattan_distances,
        lambda u, v: abs(u - v).sum(),
        lambda *x: pdist(x, "cityblock"),
    ):
        model = AgglomerativeClustering(linkage="average", metric=metric).fit(X)
        assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, "average", "cityblock"))
    with pytest.raises(ValueError, match="returned 2 rows"):
        AgglomerativeClustering(metric=lambda X: 1 - np.eye(2)).fit(X)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2], {}, r"reshape\(-1, 1\)"),
        (np.empty(0), {}, "has 0 values"),
        ([1, np.nan, 2], {}, "NaN"),
        ([1, -1, 2], {}, "negative distance"),
        ([1, 1, 2], {"metric": "nonsense"}, "must be one of"),
        ([1, 1, 2], {"metric": "minkowski", "p": 3}, "distances already"),
    ],
)
def test_bad_distances(y, options, message):
    with pytest.raises(ValueError, match=message):
        linkage(y, **options)
