"""Periodic boxes give the distance to the nearest image, through every method that takes one."""

import itertools
import pickle

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster, metrics, neighbors

import nnkit

NORMS = [*((name, 2) for name in oracle.BITWISE), ("minkowski", 3.5)]
each_norm = pytest.mark.parametrize(("metric", "p"), NORMS)
BOX = np.array([2.0, 3.0, 0.0])


def by_images(X, metric, p=2, **weights):
    """Return the least of SciPy's distances to the images in neighbouring boxes."""
    X = np.where(BOX > 0, X % np.where(BOX > 0, BOX, 1), X)
    name = {"manhattan": "cityblock"}.get(metric, metric)
    power = {"p": p} if metric == "minkowski" else {}
    shifts = itertools.product((-1, 0, 1), (-1, 0, 1), (0,))
    D = np.min([cdist(X, X + BOX * shift, name, **power, **weights) for shift in shifts], axis=0)
    return np.minimum(D, D.T)


def blobs(metric="euclidean", p=2):
    """Return three blobs that lie across a corner and two faces, with labels and options."""
    labels = np.arange(240) % 3
    centres = np.array([[0, 0, 0], [1, 3, 0.5], [-2, 1.5, -0.5]])
    X = centres[labels] + 0.08 * np.random.default_rng(0).normal(size=(240, 3))
    power = {"p": p} if metric == "minkowski" else {}
    return X, labels, {"metric": metric, "metric_params": {"boxsize": BOX, **power}}


@settings(max_examples=80)
@given(
    st.sampled_from(list(KINDS)),
    st.sampled_from([1, 2, 3, 3, 5, 11]),
    st.sampled_from(NORMS),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 2**32),
)
def test_tree_and_scan_are_exact_on_awkward_rows(kind, d, norm, dtype, seed):
    rng, (metric, p) = np.random.default_rng(seed), norm
    rows = KINDS[kind](rng, (330, d)).astype(dtype)
    X, Q, box = rows[:280], rows[270:], rng.choice([0, 0.5, 0.7, 3, 4e6], d)
    D, own = (oracle.distances(x, X, metric, p, box) for x in (Q, X))
    options = {"metric": metric, "p": p, "metric_params": {"boxsize": box}}
    tree = nnkit.KDTree(X, leaf_size=int(rng.choice([1, 5, 64])), n_jobs=3, **options)
    scan = nnkit.BruteForce(X, n_jobs=1, **options)
    matrix = nnkit.pairwise_distances(Q.astype(np.float64), X, **options)
    np.testing.assert_allclose(matrix, D, 1e-12)
    radii = np.sort(D)[np.arange(len(Q)), rng.integers(len(X), size=len(Q))]
    r = rng.choice(own.ravel())

    def answers(index):
        found = *index.query(Q, 7), *index.query(Q[0], 1), *index.query(k=3)
        near = oracle.parts(index.query_radius(Q, radii))
        return *found, *near, index.count_radius(Q, radii), index.query_pairs(r)

    oracle.assert_same(answers(tree), answers(scan))
    if metric == "minkowski":
        np.testing.assert_allclose(tree.query(Q, 7).distances, oracle.nearest(D, 7)[0], 1e-13)
        return
    oracle.assert_same(tree.query(Q, 7), oracle.nearest(D, 7))
    oracle.assert_same(oracle.parts(tree.query_radius(Q, radii)), oracle.within(D, radii))
    np.testing.assert_array_equal(tree.query_pairs(r), oracle.pairs(own, r))
    groups = connected_components(own <= (r := np.sort(own)[0, 4] or 1))[1]
    for algorithm in ("kd_tree", "brute"):
        friends = nnkit.DBSCAN(r, min_samples=1, algorithm=algorithm, **options).fit(X)
        np.testing.assert_array_equal(friends.labels_, groups)
    heights = hierarchy.linkage(squareform(own, checks=False))[:, 2]
    np.testing.assert_array_equal(nnkit.linkage(X, **options)[:, 2], heights)


@pytest.mark.parametrize(("metric", "p"), [*NORMS, ("minkowski", 0.5)])
def test_distances_with_weights(metric, p):
    X, _, options = blobs(metric, p)
    D = by_images(X, metric, p)
    np.testing.assert_allclose(nnkit.pairwise_distances(X, **options), D, 1e-9)
    np.testing.assert_allclose(nnkit.paired_distances(X[1:], X[0], **options), D[0, 1:], 1e-9)
    for w in ([4, 0.3, 2], [0, 1, 1]):
        options["metric_params"]["w"] = w
        expected = oracle.nearest(by_images(X, metric, p, w=w), 5, skip_own=True)[0]
        np.testing.assert_allclose(nnkit.knn(X, k=5, **options).distances, expected, 1e-9)


@pytest.mark.parametrize("kind", [nnkit.KDTree, nnkit.BruteForce])
def test_updates_and_files_keep_the_box_and_the_rows(kind, tmp_path):
    X, _, options = blobs()
    X = X.astype(np.float32)
    index = kind(X[:200], **options)
    index.insert(X[200:])
    index.delete(np.arange(20))
    index.save(tmp_path / "index")
    distances, rows = oracle.nearest(oracle.distances(X, X[20:], boxsize=BOX), 6)
    for each in (index, nnkit.load_index(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        oracle.assert_same(each.query(X, 6), (distances, rows + 20))
        oracle.assert_same([each.get(each.ids), each.metric_params["boxsize"]], [X[20:], BOX])


@each_norm
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_learners_and_density(metric, p, algorithm):
    X, labels, options = blobs(metric, p)
    D, y = by_images(X, metric, p), X[:, 0] + labels
    options["algorithm"] = algorithm
    theirs = neighbors.KNeighborsRegressor(metric="precomputed").fit(D, y).predict(D)
    np.testing.assert_allclose(nnkit.KNeighborsRegressor(**options).fit(X, y).predict(X), theirs)
    np.testing.assert_allclose(
        nnkit.LocalOutlierFactor(**options).fit(X).negative_outlier_factor_,
        neighbors.LocalOutlierFactor(metric="precomputed").fit(D).negative_outlier_factor_,
        1e-4,
    )
    eps = np.quantile(D, 0.03) * 1.000001
    ours, theirs = nnkit.DBSCAN(eps, **options).fit(X), cluster.DBSCAN(eps, metric="precomputed")
    cores = theirs.fit(D).core_sample_indices_
    np.testing.assert_array_equal(ours.core_sample_indices_, cores)
    np.testing.assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    np.testing.assert_array_equal(ours.predict(X + 3 * BOX), ours.labels_)
    reach = np.maximum(D, np.maximum.outer(*[np.sort(D)[:, 4]] * 2))
    heights = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    np.testing.assert_allclose(nnkit.HDBSCAN(**options).fit(X).linkage_matrix_[:, 2], heights, 1e-8)


@each_norm
def test_average_linkage_and_the_silhouette(metric, p):
    X, labels, options = blobs(metric, p)
    D = by_images(X, metric, p)
    expected = hierarchy.linkage(squareform(D, checks=False), "average")[:, 2]
    np.testing.assert_allclose(nnkit.linkage(X, "average", **options)[:, 2], expected, 1e-8)
    expected = metrics.silhouette_samples(D, labels, metric="precomputed")
    np.testing.assert_allclose(nnkit.silhouette_samples(X, labels, **options), expected, 1e-7)


@pytest.mark.parametrize(
    ("kind", "keyword"), [(nnkit.UMAP, "metric_kwds"), (nnkit.TSNE, "metric_params")]
)
def test_maps_keep_a_blob_whole(kind, keyword):
    X, labels, _ = blobs()
    X[:, :2] %= BOX[:2]
    for seed in range(8):
        places = kind(random_state=seed, **{keyword: {"boxsize": BOX}}).fit_transform(X)
        assert nnkit.silhouette_score(places, labels) > 0.7


def test_centroids_lie_among_their_members():
    X, labels, options = blobs()
    expected = np.array([X[labels == label].mean(axis=0) for label in range(3)])
    X[:, :2] %= BOX[:2]
    expected[:, :2] %= BOX[:2]
    model = nnkit.HDBSCAN(20, store_centers="centroid", **options).fit(X)
    gaps = oracle.distances(model.centroids_, expected, boxsize=BOX)
    assert (np.diag(gaps) < 0.03).all()


def test_the_approximate_graph_and_index_fall_back_on_exact_search():
    X, options = np.random.default_rng(0).random((6000, 6)), {"metric_params": {"boxsize": 1}}
    expected = oracle.nearest(oracle.distances(X[:50], X, boxsize=1), 6)[1]
    graph = nnkit.knn_graph(X, 5, method="approximate", **options)
    np.testing.assert_array_equal(graph.indices[:50], expected[:, 1:])
    index = nnkit.build_index(X, target_recall=0.5, **options)
    np.testing.assert_array_equal(index.query(X[:50], 6).indices, expected)


def test_what_cannot_work_in_a_box_is_refused():
    X, _, options = blobs()
    for call in (nnkit.IVFIndex, nnkit.LSHIndex, lambda X, **kw: nnkit.linkage(X, "ward", **kw)):
        with pytest.raises(ValueError, match="cannot work in a periodic box"):
            call(X, **options)
    with pytest.raises(ValueError, match="no parameter 'boxsize'"):
        nnkit.knn(X, k=1, metric="cosine", metric_params={"boxsize": 1})
    with pytest.raises(ValueError, match="sparse"):
        nnkit.knn(sparse.csr_array(X), k=1, **options)


@pytest.mark.parametrize("box", [-1, np.nan, np.inf, 1e-200, 1e200, [1, 2], np.eye(3)])
def test_a_bad_box_is_refused(box):
    with pytest.raises(ValueError, match="boxsize must"):
        nnkit.KDTree(np.eye(3), metric_params={"boxsize": box})
