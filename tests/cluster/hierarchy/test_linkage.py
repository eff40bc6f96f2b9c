import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import same_partition
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, blobs, col
from scipy import ndimage
from scipy.cluster import hierarchy
from sklearn import cluster as peer

from nnkit import AgglomerativeClustering, cut_tree, linkage

METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]


def merged_distances(method, x, y, gap, m, n, sizes):
    """Lance and Williams's formulas: from two parts of m and n points to their union."""
    share = 0.5 if method in ("weighted", "median") else m / (m + n)
    if method in ("single", "complete"):
        return np.minimum(x, y) if method == "single" else np.maximum(x, y)
    if method in ("average", "weighted"):
        return share * x + (1 - share) * y
    if method == "ward":
        squares = ((m + sizes) * x**2 + (n + sizes) * y**2 - sizes * gap**2) / (m + n + sizes)
    else:
        squares = share * x**2 + (1 - share) * y**2 - share * (1 - share) * gap**2
    return np.sqrt(np.maximum(squares, 0))


@pytest.mark.usefixtures("either_linkage")
@settings(max_examples=settings().max_examples * 2 // 3)
@given(
    st.integers(0, 2**32),
    st.sampled_from(METHODS),
    st.sampled_from(list(KINDS)),
    st.sampled_from([2, 3, 33, 150]),
    st.sampled_from([1, 2, 9, 70]),
)
def test_every_merge_is_of_a_nearest_pair(seed, method, kind, n, d):
    X = KINDS[kind](np.random.default_rng(seed), (n, d))
    Z, D, sizes = linkage(X, method), np.zeros((2 * n, 2 * n)), np.ones(2 * n)
    D[:n, :n], live = oracle.distances(X, X), list(range(n))
    assert hierarchy.is_valid_linkage(Z)
    slack = 1e-14 * D.max()
    for new, (a, b, height, size) in enumerate(Z.tolist(), n):
        a, b = int(a), int(b)
        least = D[np.ix_(live, live)][np.triu_indices(len(live), 1)].min()
        assert_allclose([height, D[a, b]], least, 1e-7, slack)
        assert size == sizes[a] + sizes[b]
        D[new] = D[:, new] = merged_distances(method, D[a], D[b], D[a, b], *sizes[[a, b]], sizes)
        sizes[new], live = size, [*(c for c in live if c not in (a, b)), new]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", ["plane", "wide", "widening gaps", "offset"])
def test_equals_scipy_without_ties(method, data):
    rng = np.random.default_rng(0)
    X = {
        "plane": blobs(5, n=2500)[0],
        "wide": rng.normal(size=(1200, 30)).astype(np.float32),
        "widening gaps": 1.01 ** np.arange(1500)[:, None],
        "offset": rng.normal(size=(300, 3)) + 1.7e9,
    }[data]
    Z = linkage(X, method, n_jobs=3)
    assert_allclose(Z, hierarchy.linkage(X, method), 1e-9)
    assert_array_equal(Z, linkage(X, method, n_jobs=1))


@pytest.mark.parametrize("method", ["single", "ward"])
def test_many_ties_merge_alike_on_any_threads(method):
    X = np.random.default_rng(0).integers(150, size=(20_000, 2))
    Z = linkage(X, method, n_jobs=5)
    assert_array_equal(Z, linkage(X, method, n_jobs=1))
    if method == "ward":  # each merge adds half its squared height to the sum of squares
        assert_allclose(np.square(Z[:, 2]).sum() / 2, len(X) * X.var(axis=0).sum())
    else:
        image = np.zeros((150, 150), bool)
        image[tuple(X.T)] = True
        assert same_partition(cut_tree(Z, distance=1), ndimage.label(image)[0][tuple(X.T)])


@pytest.mark.parametrize("method", METHODS[:4])
@pytest.mark.parametrize("metric", ["manhattan", "cosine", "geo_km"])
def test_other_metrics(method, metric):
    X = np.random.default_rng(0).uniform(-80, 80, (200, 2))
    D = oracle.distances(X, X, metric)
    expected = hierarchy.linkage(D[np.triu_indices(200, 1)], method)
    assert_allclose(linkage(X, method, metric=metric), expected, 1e-8)
    assert_allclose(linkage(D, method, metric="precomputed"), expected)


@pytest.mark.parametrize("d", [3, 20, 70])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"metric": "minkowski", "p": 3}])
def test_single_linkage_of_few_rows_has_the_heights_of_many(d, options):
    X = np.random.default_rng(0).normal(size=(170, d)).astype(np.float32)
    X[::9] = 0
    heights = linkage(np.tile(X, (3, 1)), **options)[340:, 2]
    assert_array_equal(linkage(X, **options)[:, 2], heights)


@pytest.mark.parametrize("method", METHODS)
def test_cuts(method):
    X = np.random.default_rng(0).integers(9, size=(120, 2))
    Z = linkage(X, method)
    for k in range(1, 121):
        assert_array_equal(np.unique(cut_tree(Z, n_clusters=k)), np.arange(k))
    for height in Z[:, 2]:
        expected = hierarchy.fcluster(Z, height, "distance")
        assert same_partition(cut_tree(Z, distance=height), expected)


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
@pytest.mark.parametrize("stop", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 1}])
def test_the_estimator_agrees_with_scikit_learn(method, stop):
    X, _ = blobs(4)
    model, expected = (
        cls(linkage=method, compute_distances=True, compute_full_tree=True, **stop).fit(X)
        for cls in (AgglomerativeClustering, peer.AgglomerativeClustering)
    )
    assert same_partition(model.labels_, expected.labels_)
    assert model.n_clusters_ == expected.n_clusters_
    assert_allclose(model.distances_, expected.distances_)
    assert_array_equal(model.children_, np.sort(expected.children_))


@pytest.mark.usefixtures("either_linkage")
def test_known_answers():
    inverted = linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")
    assert cut_tree(inverted, n_clusters=2).tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match=r"1e\+?150"):
        linkage(col(0, 1, 10, 11) * 1e160)
    for scale in (2.0**-490, 2.0**490):
        X = np.repeat(col(0, 1, 10, 12), 1000, axis=0)
        assert_array_equal(linkage(X * scale, "ward")[:, 2], linkage(X, "ward")[:, 2] * scale)


@pytest.mark.parametrize("method", METHODS)
def test_piles_whose_matrix_would_not_fit(method):
    labels = np.arange(300_000) % 3
    assert_array_equal(cut_tree(linkage(col(0, 1, 5)[labels], method), distance=0), labels)


def test_a_matrix_that_would_not_fit_is_refused():
    with pytest.raises(MemoryError, match=r"8,000\.0 GB.*Ward"):
        linkage(np.arange(1e6)[:, None], "average")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linkage(np.eye(3), "ward", metric="cosine"), "metric='euclidean'"),
        (lambda: linkage([[1]]), "needs 2"),
        (lambda: linkage([[0, 1], [2, 0]], metric="precomputed"), r"X\[0, 1\] and X\[1, 0\]"),
        (lambda: cut_tree([[0, 1, 1, 2]]), "exactly one"),
        (lambda: cut_tree([[0, 1, 1, 2]], n_clusters=3), "at most 2"),
        (lambda: cut_tree([[0, 7, 1, 2]], n_clusters=1), "exactly once"),
        (lambda: cut_tree([[0, 0.5, 1, 2]], n_clusters=1), "exactly once"),
        (lambda: cut_tree([[1, 1, 1, 2]], n_clusters=1), "exactly once"),
        (lambda: cut_tree([[0, 1, np.nan, 2]], n_clusters=1), "Row 0 .* NaN"),
        (lambda: cut_tree([[0, 3, 1, 2], [1, 2, 1, 3]], n_clusters=1), "before it is made"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
