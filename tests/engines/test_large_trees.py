"""Trees that are large enough to be built and updated on threads keep a KD-tree's invariants."""

import pickle

import numpy as np
import oracle
import pytest
from oracle import assert_same, parts
from samples import KINDS

from nnkit import BruteForce, KDTree, neighbors, spatial
from nnkit._core.kdtree.build import Tree
from nnkit._core.runtime.team import Team

PILE = -2


def check_subtree(tree, at, X, leaf_size):
    """Return the rows under a node, having checked its count, its box and its cut."""
    split, link, count, axis, depth = tree.nodes[at].tolist()
    if axis < 0:
        rows = tree.rows[link : link + count]
        assert (tree.points[link : link + count] == X[rows]).all()
        assert count <= leaf_size or axis == PILE
        assert axis != PILE or ((np.diff(rows) > 0).all() and not np.ptp(X[rows], axis=0).any())
    else:
        left, right = (check_subtree(tree, link + side, X, leaf_size) for side in (0, 1))
        assert X[left, axis].max(initial=-np.inf) <= split <= X[right, axis].min(initial=np.inf)
        assert tree.nodes["depth"][link] == tree.nodes["depth"][link + 1] == depth + 1
        rows = np.concatenate([left, right])
    assert len(rows) == count
    box = X[rows].min(axis=0, initial=np.inf), X[rows].max(axis=0, initial=-np.inf)
    assert (tree.boxes[at] == box).all()
    return rows


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype", "order"), [(2, np.float64, "C"), (9, np.float32, "F")])
def test_a_tree_under_a_crown_is_the_same_on_any_threads(kind, d, dtype, order):
    X = np.asarray(KINDS[kind](np.random.default_rng(d), (6000, d)), dtype, order)
    tree, other = (Tree(X, None, 128, True, Team(n)) for n in (1, 64))
    assert_same([np.sort(check_subtree(tree, 0, X, 128))], [np.arange(len(X))])
    assert_same([tree.rows, tree.nodes], [other.rows, other.nodes])


@pytest.mark.parametrize("kind", ["normal", "half a pile", "exponential", "sorted"])
def test_updates_on_threads(kind):
    rng = np.random.default_rng(0)
    X = KINDS[kind](rng, (20_000, 2))
    tree, scan = KDTree(X[:10_000], leaf_size=16, n_jobs=5), BruteForce(X[:10_000])
    for new in np.split(X[10_000:], 5):
        doomed, replaced = np.split(rng.choice(scan.ids, 1700, replace=False), [900])
        for index in (tree, scan):
            index.insert(new[:1200])
            index.delete(doomed)
            index.upsert(new[1200:], replaced)
        assert_same(tree.query(X[::100], 5), scan.query(X[::100], 5))
    assert_same([tree.get(tree.ids)], [scan.get(scan.ids)])
    engine = tree._engine
    assert engine.n_rows == len(X)  # so it was never built afresh
    assert_same([np.sort(check_subtree(engine.tree, 0, X, 16))], [engine.live_rows()])


@pytest.mark.parametrize("box", [None, 7])
@pytest.mark.parametrize("metric", oracle.BITWISE)
def test_one_query_in_any_form(metric, box):
    rng = np.random.default_rng(0)
    X, ids = rng.integers(0, 28, (900, 3)) / 4, rng.permutation(900) * 3
    tree = KDTree(X, ids=ids, metric=metric, metric_params={"boxsize": box})
    for q in ([1.25, 0.0, 6.5], [-1.0, 3.5, 7.0]):
        D = oracle.distances([q], X, metric, boxsize=box)
        for form in (q, np.float32(q), np.array([q]), np.repeat([q], 2, axis=1)[:, ::2]):
            for k in (1, 40, 300):
                distances, rows = oracle.nearest(D, k)
                shape = (*np.shape(form)[:-1], k)
                expected = distances.reshape(shape), ids[rows].reshape(shape)
                assert_same(tree.query(form, k), expected)
                offsets, near, inside = oracle.within(D, r := float(distances[0, -1]))
                assert_same(parts(tree.query_radius(form, r)), (offsets, near, ids[inside]))
                assert_same([tree.count_radius(form, r)], [offsets[1:]])


@pytest.mark.parametrize(
    "build",
    [
        spatial.KDTree,
        lambda X: spatial.KDTree(X, boxsize=5),
        lambda X: neighbors.BallTree(X / 10, metric="haversine"),
    ],
)
@pytest.mark.parametrize("n", [1500, 9000])
def test_an_unpickled_tree_scans_at_first_and_gives_the_same_answers(build, n):
    rng = np.random.default_rng(0)
    tree = build(rng.integers(0, 40, (n, 2)) / 4)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(tree))))
    is_built = []
    for Q in rng.random((4, 3, 2)):
        assert_same(loaded.query(Q, 9), tree.query(Q, 9))
        is_built.append(isinstance(loaded._engine._contents, Tree))
    assert is_built == [False, False, True, True]


@pytest.mark.parametrize("r", [0, 0.001, 0.005, 0.1])
def test_a_set_of_pairs_is_an_ordinary_set(r):
    tree = spatial.KDTree(np.random.default_rng(0).random((1500, 2)))
    found = tree.query_pairs(r)
    expected = set(map(tuple, tree.query_pairs(r, output_type="ndarray").tolist()))
    assert found == expected == found.copy()
    assert r < 0.1 or len(found) > 30_000
    more = range(2 * len(found) + 20)  # so that it outgrows its table
    found.update(more)
    found -= expected
    assert found == set(more)


def test_one_tiny_query_among_zeros_is_refused():
    with pytest.raises(ValueError, match="Rescale"):
        spatial.KDTree(np.zeros((3, 2))).query_ball_point([1e-200, 0.0], 0)
