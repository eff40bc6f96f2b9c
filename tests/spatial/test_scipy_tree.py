"""`spatial.KDTree` gives SciPy's answers, in SciPy's shapes and types."""

import gc
import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS
from scipy import spatial

import nnkit
from nnkit.spatial import KDTree, cKDTree

RNG = np.random.default_rng(0)
X, Y = RNG.random((300, 3)), RNG.random((150, 3))
POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
each_power = pytest.mark.parametrize("p", [*POWERS, 2.5])


@pytest.fixture(params=[None, (1, 0, 2)], scope="module")
def trees(request):
    """Return nnkit's trees of X and of Y, and then SciPy's."""
    kinds = (KDTree, spatial.KDTree)
    return [kind(rows, boxsize=request.param) for kind in kinds for rows in (X, Y)]


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    np.testing.assert_allclose(ours, theirs, 1e-12, strict=True)


@each_power
@pytest.mark.parametrize("k", [1, 4, np.int64(1), 3.0, [1], [3, 1, 500], 302])
def test_query(trees, k, p):
    for x in (Y[0], Y[0].tolist(), Y[:1], Y[:0], 3 * Y.reshape(5, 30, 3) - 1):
        for bound in (np.inf, 0.1):
            found = (tree.query(x, k, 0, p, bound) for tree in trees[::2])
            for ours, theirs in zip(*found, strict=True):
                assert_alike(ours, theirs)


def test_the_upper_bound_is_left_out_and_the_radius_is_not():
    tree = cKDTree([[0], [1], [3]])
    assert tree.query([2.5], distance_upper_bound=0.5) == (np.inf, 3)
    assert tree.query(0, distance_upper_bound=0) == (np.inf, 3)
    assert tree.query_ball_point([2], 1) == [1, 2]
    assert type(tree.query([2])[1]) is int


@each_power
def test_query_ball_point(trees, p):
    ours, theirs = trees[::2]
    for x, r in [(Y, 0.7), (Y.reshape(5, 30, 3), Y[:30, 0] / 3), (Y[:1], [0.2]), (Y[:0], 1)]:
        lists, expected = (tree.query_ball_point(x, r, p, workers=2) for tree in (ours, theirs))
        assert (lists.shape, lists.dtype) == (expected.shape, expected.dtype)
        assert lists.tolist() == expected.tolist()
        assert_alike(*(tree.query_ball_point(x, r, p, return_length=True) for tree in trees[::2]))
    assert ours.query_ball_point(Y[0], 0.3, p) == sorted(theirs.query_ball_point(Y[0], 0.3, p))
    assert_alike(*(tree.query_ball_point(Y[0], 0.3, return_length=True) for tree in trees[::2]))
    assert gc.isenabled()


@each_power
@pytest.mark.parametrize("box", [None, (1, 0, 2)])
def test_one_point_finds_what_a_batch_does(p, box):
    tree, queries = KDTree(np.vstack([X, X[:9].round(1)]), boxsize=box), 1.2 * Y[:40] - 0.1
    radii = tree.query(queries, [1, 9, 300], p=p)[0]
    for r in (*radii.T, np.nextafter(radii[:, 1], 0)):
        expected = tree.query_ball_point(queries, r, p).tolist()
        for rows in (queries, np.asfortranarray(queries), queries.tolist()):
            assert [
                tree.query_ball_point(x, y, p) for x, y in zip(rows, r, strict=True)
            ] == expected


@each_power
def test_pairs_within_and_between_trees(trees, p):
    ours, our_other, theirs, their_other = trees
    expected = theirs.query_ball_tree(their_other, 0.2, p)
    for other in (our_other, their_other, KDTree(Y)):
        assert ours.query_ball_tree(other, 0.2, p) == expected
    for r in (0, 0.05, 0.7):
        pairs = theirs.query_pairs(r, p)
        assert ours.query_pairs(r, p) == pairs
        expected = np.array(sorted(pairs), np.intp).reshape(-1, 2)
        assert_alike(ours.query_pairs(r, p, output_type="ndarray"), expected)


@pytest.mark.parametrize("output_type", ["dok_matrix", "coo_matrix", "dict", "ndarray"])
def test_sparse_distance_matrix(trees, output_type):
    for other in (0, 1):
        ours, theirs = (
            trees[i].sparse_distance_matrix(trees[i + other], 0.15, 1, output_type) for i in (0, 2)
        )
        assert type(ours) is type(theirs)
        if output_type == "ndarray":
            assert ours.dtype == theirs.dtype
            ours, theirs = ({(i, j): v for i, j, v in x.tolist()} for x in (ours, theirs))
        elif output_type != "dict":
            assert ours.shape == theirs.shape
            ours, theirs = (dict(x.todok().items()) for x in (ours, theirs))
        assert ours == pytest.approx(theirs, 1e-12)


@each_power
def test_count_neighbors(trees, p):
    ours, our_other, theirs, their_other = trees
    cases = [(0.2, True), ([0.3, 0, 0.1, 0.3, np.inf], True), ([0, 0.1, 0.1, 0.7], False)]
    for r, cumulative in cases:
        for weights in (None, (X[:, 0], None), (None, Y[:, 1]), (X[:, 0], Y[:, 1])):
            options = r, p, weights, cumulative
            counts = ours.count_neighbors(our_other, *options)
            assert_alike(counts, theirs.count_neighbors(their_other, *options))
        for weights in (None, X[:, 0], (X[:, 0], X[:, 1])):
            options = r, p, weights, cumulative
            counts = ours.count_neighbors(ours, *options)
            assert_alike(counts, theirs.count_neighbors(theirs, *options))


@settings(max_examples=60)
@given(
    st.sampled_from(list(KINDS)),
    st.integers(1, 5),
    st.sampled_from(list(POWERS)),
    st.sampled_from([0, 0.7, 3]),
    st.sampled_from([1, 3, 40]),
    st.integers(0, 2**32),
)
def test_counts_are_exact_on_awkward_rows(kind, d, p, box, n_radii, seed):
    rng = np.random.default_rng(seed)
    rows, weights = KINDS[kind](rng, (700, d)), rng.integers(-2, 9, 700)
    D = oracle.distances(rows, rows, POWERS[p], boxsize=box)
    radii = np.append(-1, rng.choice(D.ravel(), n_radii))
    tree, part = KDTree(rows, boxsize=box), KDTree(rows[:90], boxsize=box)
    counts = [
        tree.count_neighbors(tree, radii, p),
        part.count_neighbors(tree, radii, p),
        tree.count_neighbors(tree, radii, p, weights),
    ]
    for r, found in zip(radii, np.transpose(counts), strict=True):
        inside, w = r >= D, weights.astype(np.float32)  # in which these sums are exact
        expected = np.count_nonzero(inside), np.count_nonzero(inside[:90]), inside @ w @ weights
        assert tuple(found) == expected


def test_weighted_counts_do_not_depend_on_the_threads():
    from threadpoolctl import threadpool_limits

    rows, radii = np.random.default_rng(1).random((5000, 2)), np.linspace(0, 0.2, 9)
    tree = KDTree(rows)
    expected = tree.count_neighbors(tree, radii, weights=rows[:, 0])
    with threadpool_limits(1):
        oracle.assert_same([tree.count_neighbors(tree, radii, weights=rows[:, 0])], [expected])


def test_attributes_and_nodes(trees):
    ours, theirs = trees[::2]
    for name in ("n", "m", "leafsize", "data", "mins", "maxes", "boxsize"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    nodes, leaves = [ours.tree], []
    for node in nodes:
        if isinstance(node, KDTree.innernode):
            below, above = (x.data_points[:, node.split_dim] for x in (node.less, node.greater))
            assert below.max() <= node.split <= above.min()
            nodes += node.lesser, node.greater
        else:
            leaves.append(node)
    leaves.sort(key=lambda leaf: leaf.start_idx)
    assert len(nodes) == ours.size > 1
    np.testing.assert_array_equal(np.concatenate([leaf.idx for leaf in leaves]), ours.indices)
    np.testing.assert_array_equal(np.sort(ours.indices), np.arange(len(X)))


@pytest.mark.parametrize("kind", [KDTree, cKDTree])
def test_pickles(kind):
    tree = kind(X, 7, boxsize=1)
    tree.note = "kept"
    message = pickle.dumps(tree)
    loaded = pickle.loads(message)
    assert b"nnkit.spatial._" not in message
    assert (type(loaded), loaded.leafsize, loaded.note) == (kind, 7, "kept")
    oracle.assert_same(loaded.query(Y, 3), tree.query(Y, 3))


def test_any_container_gives_the_same_answers_and_the_tree_owns_its_points():
    narrow = X.astype(np.float32)
    rows = narrow.astype(np.float64)
    made = [KDTree(x) for x in (rows, narrow, pd.DataFrame(narrow), np.asfortranarray(narrow))]
    expected, pairs = made[0].query(Y, 3), made[0].query_ball_tree(made[0], 0.1)
    copied = KDTree(rows, boxsize=0.5)
    rows[:] = 0
    np.testing.assert_array_equal(copied.data, narrow)
    for tree in (*made, pickle.loads(pickle.dumps(made[0]))):
        np.testing.assert_array_equal(tree.data, narrow)
        oracle.assert_same(tree.query(pd.DataFrame(Y), 3), expected)
        assert tree.query_ball_tree(made[0], 0.1) == pairs


def test_an_empty_tree():
    empty, full = KDTree(X[:0]), KDTree(X)
    oracle.assert_same(empty.query(Y[:2], 3), (np.full((2, 3), np.inf), np.zeros((2, 3), int)))
    assert empty.query_ball_point(Y[0], 1) == empty.query_ball_tree(full, 1) == []
    assert empty.query_pairs(1) == set()
    assert full.count_neighbors(empty, 1) == 0
    assert full.sparse_distance_matrix(empty, 1).shape == (300, 0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda tree: tree.query([0, 0]), "2 columns"),
        (lambda tree: tree.query([0, 0, np.nan]), "NaN"),
        (lambda tree: tree.query(Y, 0), "at least 1"),
        (lambda tree: tree.query(Y, None), "k must be an integer"),
        (lambda tree: tree.query(Y, [1.5]), "k must be an integer"),
        (lambda tree: tree.query(Y, p=0.5), "p must be at least 1"),
        (lambda tree: tree.query(Y, eps=-1), "eps must"),
        (lambda tree: tree.query(Y, workers=0), "workers must"),
        (lambda tree: tree.query_ball_point(Y[0], -1.0), "r must"),
        (lambda tree: tree.query_ball_point([0.0, np.inf, 0.0], 1), "infinite"),
        (lambda tree: tree.query_ball_point(Y, [1, 2]), "r must"),
        (lambda tree: tree.query_pairs(1, output_type="list"), "output_type"),
        (lambda tree: tree.query_ball_tree(KDTree(Y[:, :2]), 1), "2 columns"),
        (lambda tree: tree.count_neighbors(tree, [2, 1], cumulative=False), "not decrease"),
        (lambda tree: tree.count_neighbors(tree, np.nan), "NaN"),
        (lambda tree: tree.count_neighbors(tree, 1, weights=[1]), "shape"),
        (lambda tree: tree.count_neighbors(KDTree(X), 1, weights=X[:, 0]), "tuple"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call(KDTree(X))


def test_outputs_that_cannot_fit_are_refused():
    for k in (10**12, np.broadcast_to(1, 10**6)):
        with pytest.raises(MemoryError, match="would take"):
            KDTree(X).query(np.zeros((10**6, 3)), k)


def test_ported_trees_live_only_in_their_modules():
    assert len({nnkit.KDTree, nnkit.spatial.KDTree, nnkit.neighbors.KDTree}) == 3
    assert issubclass(nnkit.KDTree, nnkit.Index)
    assert not {"cKDTree", "BallTree"} & set(dir(nnkit))
