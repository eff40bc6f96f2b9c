"""HDBSCAN's condensed tree, and what is read from it, against plain definitions."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
import stored
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, col, problems
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn import cluster as peer
from sklearn.exceptions import NotFittedError

import nnkit
from nnkit import HDBSCAN
from nnkit._metrics.table import METRICS
from nnkit.cluster._density import soft

X = blobs(6, n=240, spread=1.2)[0]
NEW = np.vstack([X[:40] + 0.21, X[:5] * 3 + 1])


class PlainTree:
    """The hdbscan package's table of edges, read one row at a time."""

    def __init__(self, model):
        self.n, self.edges = len(model.labels_), model.condensed_tree_.to_numpy()
        self.selected = (self.n + model.condensed_tree_.selected).tolist()
        self.above = {child: (parent, density) for parent, child, density, _ in self.edges.tolist()}

    def path(self, node):
        return [node, *self.path(self.above[node][0])] if node != self.n else [node]

    def below(self, node):
        return self.edges[self.edges["parent"] == node]

    def peak(self, node):
        return self.below(node)["lambda_val"].max()

    def persistence(self, node):
        edges, birth = self.below(node), self.above.get(node, (0, 0))[1]
        spans = np.average(edges["lambda_val"] - birth, weights=edges["child_size"])
        return spans / self.edges["lambda_val"].max()

    def exemplars(self, node):
        edges = self.below(node)
        if (edges["child_size"] == 1).all():
            return edges["child"][edges["lambda_val"] == self.peak(node)].tolist()
        return [x for child in edges["child"] if child > self.n for x in self.exemplars(child)]

    def memberships(self, distances, row, density, gentle):
        home = self.above[row][0]
        partings = [
            [self.above[x][1] for x in self.path(node) if x not in self.path(home)] + [density]
            for node in self.selected
        ]
        meetings, peak = np.array([min(each) for each in partings]), self.peak(home)
        gaps = np.array([distances[self.exemplars(node)].min() for node in self.selected])
        if not gaps.all():
            weights = 1.0 * (gaps == 0)
        elif gentle:
            weights = np.exp(np.exp(-peak / meetings)) / gaps
        else:
            scores = peak / np.maximum(peak - meetings, 1e-30)
            weights = np.exp(2 * (scores - scores.max())) / np.sqrt(gaps)
        best = np.lexsort((gaps, -meetings))[0]
        return weights / weights.sum() * min(meetings[best] / self.peak(self.selected[best]), 1)


@settings(max_examples=settings().max_examples // 5)
@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from(["eom", "leaf"]), st.booleans())
def test_everything_follows_its_definition(seed, min_samples, method, single):
    rng = np.random.default_rng(seed)
    rows, new = np.split(rng.normal(size=(90, 2)) + 4 * rng.integers(2, size=(90, 2)), [70])
    model = HDBSCAN(4, min_samples, cluster_selection_method=method, allow_single_cluster=single)
    tree, D = PlainTree(model.fit(rows)), oracle.distances(rows, rows)
    assert_allclose(model.cluster_persistence_, [tree.persistence(x) for x in tree.selected])
    for node, found, points in zip(
        tree.selected, model.exemplar_indices_, model.exemplars_, strict=True
    ):
        assert found.tolist() == sorted(tree.exemplars(node))
        assert_array_equal(points, rows[found])
    if not tree.selected:
        return
    expected = [tree.memberships(D[i], i, tree.above[i][1], True) for i in range(70)]
    assert_allclose(nnkit.all_points_membership_vectors(model), expected, 1e-7, 1e-12)
    expected = []
    for distances in oracle.distances(new, rows):
        row, reach = distances.argmin(), np.sort(distances)[max(min_samples - 2, 0)]
        density = min(1 / reach, tree.above[row][1])
        expected.append(tree.memberships(distances, row, density, False))
    assert_allclose(model.predict_proba(new), expected, 1e-6, 1e-12)


def test_the_tree_holds_the_parts_at_each_density():
    model, D = HDBSCAN(8, 4).fit(X), oracle.distances(X, X)
    cores, tree = np.sort(D)[:, 3], PlainTree(model)
    reach = np.maximum(D, np.maximum.outer(cores, cores))
    assert sorted(tree.above) == [x for x in range(len(tree.edges) + 1) if x != len(X)]
    for _, node, density, size in tree.edges[tree.edges["child"] > len(X)].tolist():
        rows = [row for row in range(len(X)) if node in tree.path(row)]
        parts = connected_components(reach < (1 - 1e-12) / density)[1]
        assert rows == np.flatnonzero(parts == parts[rows[0]]).tolist()
        assert size == len(rows)
        if node in tree.selected:
            assert rows == np.flatnonzero(model.labels_ == tree.selected.index(node)).tolist()
    frame = model.condensed_tree_.to_pandas()
    assert list(frame) == ["parent", "child", "lambda_val", "child_size"]
    assert_array_equal(frame["child"], np.asarray(model.condensed_tree_)["child"])


@given(problems())
def test_memberships_sum_to_the_probabilities_under_any_metric(problem):
    rows = np.vstack([problem.X, problem.X[:1]])
    model = HDBSCAN(2, metric=problem.metric, metric_params={"p": problem.p}).fit(rows)
    clustered = model.labels_ >= 0
    for shares in (model.predict_proba(rows), nnkit.all_points_membership_vectors(model)):
        assert shares.shape == (len(rows), model.labels_.max() + 1)
        assert (shares >= 0).all()
        assert (shares.sum(axis=1) <= 1 + 1e-12).all()
        assert_allclose(shares.sum(axis=1)[clustered], model.probabilities_[clustered], 1e-9)
    assert ((model.cluster_persistence_ >= 0) & (model.cluster_persistence_ <= 1)).all()


def test_new_rows_get_labels_and_strengths():
    model = HDBSCAN(10, prediction_data=True).fit(X)
    labels, strengths = nnkit.approximate_predict(model, X)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(strengths, model.probabilities_)
    labels, strengths = nnkit.approximate_predict(model, NEW)
    totals = nnkit.membership_vector(model, NEW).sum(axis=1)
    assert_allclose(strengths, np.where(labels >= 0, totals, 0))
    assert model.predict_proba([[1e9, 1e9]]).sum() < 1e-8
    assert model.predict_proba(X[:0]).shape == (0, len(model.exemplars_))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_searches_batches_threads_and_matrices_agree(monkeypatch, metric):
    model = HDBSCAN(10, metric=metric, n_jobs=1).fit(X)
    expected = model.predict_proba(NEW)
    monkeypatch.setattr(soft, "_BATCH_ENTRIES", 500)
    monkeypatch.setattr(soft, "_MOST_MEASURED", 10)
    assert_allclose(model.set_params(n_jobs=3).predict_proba(NEW), expected, 1e-6, 1e-12)
    given = HDBSCAN(10, metric="precomputed").fit(oracle.distances(X, X, metric))
    assert_allclose(given.cluster_persistence_, model.cluster_persistence_)
    for form in (np.asarray, sparse.csr_array):
        found = given.predict_proba(form(oracle.distances(NEW, X, metric)))
        assert_allclose(found, expected, 1e-6, 1e-12)


@pytest.mark.parametrize("metric", [name for name, x in METRICS.items() if not x.instead])
def test_every_metric_gives_what_its_matrix_does(monkeypatch, metric):
    monkeypatch.setattr(soft, "_MOST_MEASURED", 12)
    rng, width = np.random.default_rng(0), 2 if metric in ("haversine", "geo_km") else 200
    rows = (rng.random((3, width))[np.arange(90) % 3] + 0.4 * rng.random((90, width))) / 1.4
    rows = np.vstack([rows, rows[:9]])
    rows = rows > 0.5 if METRICS[metric].counts_bits else rows
    rows = rows[:, :5] if metric == "mahalanobis" else rows
    D = nnkit.pairwise_distances(rows, metric=metric)
    given = HDBSCAN(12, 1, metric="precomputed").fit(D)
    assert len(given.exemplar_indices_) > 1
    for form in (np.asarray, sparse.csr_array)[: 1 + METRICS[metric].takes_sparse]:
        model = pickle.loads(pickle.dumps(HDBSCAN(12, 1, metric=metric).fit(form(rows))))
        assert_allclose(model.predict_proba(form(rows)), given.predict_proba(D), 1e-5, 1e-9)
        assert_allclose(model.cluster_persistence_, given.cluster_persistence_, 1e-6)
        totals = nnkit.all_points_membership_vectors(model).sum(axis=1)
        assert_allclose(totals, given.predict_proba(D).sum(axis=1), 1e-6)
        assert (model.predict(model.exemplars_[1]) == 1).all()


def test_the_users_own_metric():
    own = HDBSCAN(8, metric=lambda a, b: np.abs(a - b).sum()).fit(X[:60])
    named = HDBSCAN(8, metric="manhattan").fit(X[:60])
    assert len(named.exemplars_) > 1
    assert_allclose(own.predict_proba(NEW), named.predict_proba(NEW), 1e-6, 1e-12)


def test_a_graph_in_parts_gives_each_row_to_its_own():
    graph = nnkit.knn_graph(np.vstack([X[:60], X[:60] + 1e3]), 30).to_sparse()
    model = HDBSCAN(20, 5, metric="precomputed").fit(graph)
    shares, is_first = model.predict_proba(graph), np.isin(range(9), model.labels_[:60])
    assert shares[:60].any()
    assert not shares[:60, ~is_first[: shares.shape[1]]].any()
    assert not hasattr(model, "exemplars_")
    with pytest.raises(ValueError, match="Give its distances to predict_proba"):
        nnkit.all_points_membership_vectors(model)


def test_piles():
    model = HDBSCAN().fit(np.repeat(col(0, 50), 50_000, axis=0))
    assert model.cluster_persistence_.tolist() == [1, 1]
    assert_allclose(
        model.predict_proba(col(0, 1, 49, 1e9)), [[1, 0], [1, 0], [0, 1], [0, 0]], 0, 1e-7
    )
    assert_array_equal(nnkit.all_points_membership_vectors(model), np.eye(2)[model.labels_])


@pytest.mark.parametrize("rows", [X.round(), np.repeat(X, 9, 0), np.vstack([X, [[1e20, 0]] * 20])])
def test_real_data_keeps_its_memberships(rows):
    model = HDBSCAN(10).fit(rows)
    shares, clustered = model.predict_proba(rows), model.labels_ >= 0
    assert np.mean((shares.argmax(axis=1) == model.labels_)[clustered]) > 0.97
    assert_allclose(shares.sum(axis=1)[clustered], model.probabilities_[clustered])
    assert (model.cluster_persistence_ > 0).all()


def test_neither_units_nor_the_order_of_rows_matter():
    order = np.random.default_rng(0).permutation(len(X))
    model, other = HDBSCAN(10).fit(X), HDBSCAN(10).fit(X[order] * 2.0**-400)
    columns = other.predict([rows[0] * 2.0**-400 for rows in model.exemplars_])
    assert_allclose(other.cluster_persistence_[columns], model.cluster_persistence_, 1e-12)
    assert_allclose(other.predict_proba(NEW * 2.0**-400)[:, columns], model.predict_proba(NEW))


def test_no_clusters():
    model = HDBSCAN(200).fit(X)
    assert (model.exemplars_, model.cluster_persistence_.size) == ([], 0)
    assert model.predict_proba(NEW).shape == (len(NEW), 0)


def test_the_wrong_model_is_refused():
    with pytest.raises(NotFittedError):
        _ = HDBSCAN().condensed_tree_
    with pytest.raises(TypeError, match="nnkit's HDBSCAN, not sklearn"):
        nnkit.approximate_predict(peer.HDBSCAN(), X)


@pytest.mark.parametrize("name", ["HDBSCAN", "HDBSCAN cosine", "HDBSCAN precomputed"])
def test_a_model_from_the_first_release_has_it_all(name):
    with zipfile.ZipFile(Path(__file__).parents[2] / "stored" / "0.1.0.zip") as archive:
        old = pickle.loads(archive.read(f"{name}.pickle"))
    data = oracle.distances(stored.X, stored.X) if "precomputed" in name else stored.X
    new = HDBSCAN(**old.get_params()).fit(data)
    assert_array_equal(old.condensed_tree_.selected, new.condensed_tree_.selected)
    assert_allclose(old.cluster_persistence_, new.cluster_persistence_)
    assert_allclose(old.predict_proba(data), new.predict_proba(data), 1e-6, 1e-9)
