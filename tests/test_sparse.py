"""Sparse input gives what the dense array would, and is never made dense."""

import pickle

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sparse_tables import METRICS, SQUARES, suited, table

import nnkit
from nnkit._core.runtime.team import Team
from nnkit._core.sparse.rows import tidy_copy

FORMATS = [sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix]


@st.composite
def tables(draw, metrics=METRICS):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.sampled_from([2, 9, 70, 1100])), draw(st.sampled_from([1, 5, 19, 150]))
    kind = draw(st.sampled_from(["normal", "single", "counts", "offset", "scales"]))
    X = table(rng, n + 11, d, kind, draw(st.sampled_from([0.01, 0.2, 0.9])))
    metric = draw(st.sampled_from(metrics))
    X = suited(X, metric)
    return X[:n], X[n - 2 :], metric, draw(st.sampled_from(FORMATS)), rng


@given(tables(), st.sampled_from([1, 3, 60]))
def test_neighbours_are_the_dense_bits(case, k):
    X, Q, metric, form, _ = case
    k = min(k, len(X) - 1)
    expected = nnkit.knn(X, Q, k=k, metric=metric)
    if metric.endswith("euclidean"):
        assert_array_equal(expected, oracle.nearest(oracle.distances(Q, X, metric), k))
    for data, queries in [(form(X), form(Q)), (form(X), Q), (X, form(Q))]:
        assert_array_equal(nnkit.knn(data, queries, k=k, metric=metric), expected)
    graph = nnkit.knn_graph(form(X), k, metric=metric, method="approximate")
    assert_array_equal((graph.distances, graph.indices), nnkit.knn(X, k=k, metric=metric))


@settings(max_examples=60)
@given(tables())
def test_an_index_answers_as_a_dense_one_through_updates(case):
    X, Q, metric, form, rng = case
    dense, index = (nnkit.BruteForce(data, metric=metric) for data in (X, form(X)))
    doomed = rng.choice(len(X), len(X) // rng.choice([3, 9]), replace=False)
    for each, more in [(dense, suited(Q / 3, metric)), (index, form(suited(Q / 3, metric)))]:
        each.insert(more)
        each.delete(doomed)
    index = pickle.loads(pickle.dumps(index)) if rng.random() < 0.5 else index
    where, radii = rng.random(index.next_id) < 0.7, dense.query(Q, 5).distances[:, -1]
    limits = {"where": where, "max_distance": radii[0]}
    assert_array_equal(index.query(form(Q), 6, **limits), dense.query(form(Q), 6, **limits))
    assert_array_equal(index.query(None, 2), dense.query(None, 2))
    assert_array_equal(index.query(Q[0], 2), dense.query(Q[0], 2))
    assert_array_equal(index.count_radius(form(Q), radii), dense.count_radius(Q, radii))
    assert_array_equal(index.query_pairs(radii[0]), dense.query_pairs(radii[0]))
    found, expected = (each.query_radius(Q, radii, where=where) for each in (index, dense))
    for name in ("offsets", "distances", "indices"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert list(index.iter_nearest(form(Q[:1]))) == list(dense.iter_nearest(Q[0]))


@given(tables(SQUARES))
def test_distance_matrices(case):
    X, Q, metric, form, _ = case
    expected = oracle.distances(X, Q, metric)
    rtol, atol = 1e-5 if X.dtype == np.float32 else 1e-12, 1e-15 * (metric == "cosine")
    for left, right in [(form(X), form(Q)), (form(X), Q), (X, form(Q))]:
        found = nnkit.pairwise_distances(left, right, metric=metric)
        assert found.dtype == nnkit.pairwise_distances(X[:1], Q).dtype
        assert_allclose(found, expected, rtol, atol)
        assert not found[(X[:, None] == Q).all(axis=2)].any()
    own = nnkit.pairwise_distances(form(X[:80]), metric=metric)
    assert_array_equal(own, own.T)


@given(tables(METRICS[len(SQUARES) :]))
def test_other_distance_matrices_are_the_dense_ones(case):
    X, Q, metric, form, _ = case
    expected = nnkit.pairwise_distances(X, Q, metric=metric)
    rtol = 2e-5 if expected.dtype == np.float32 else 2e-12
    scales = np.abs(X * 1.0) @ np.abs(Q * 1.0).T if metric == "inner_product" else expected
    for left, right in [(form(X), form(Q)), (form(X), Q), (X, form(Q))]:
        found = nnkit.pairwise_distances(left, right, metric=metric)
        assert (np.abs(found - expected) <= rtol * scales).all()
    own = nnkit.pairwise_distances(form(X[:80]), metric=metric)
    assert_array_equal(own, own.T)


@pytest.mark.parametrize("metric", METRICS)
def test_paired_distances(metric):
    X, Y = np.split(suited(table(np.random.default_rng(0), 600, 30), metric), 2)
    for x, y in [(X, Y), (X[:1], Y), (X, Y[:1])]:
        expected, a, b = nnkit.paired_distances(x, y, metric=metric), *map(sparse.csr_array, (x, y))
        for pair in [(a, b), (a, y), (x, b)]:
            assert_allclose(nnkit.paired_distances(*pair, metric=metric), expected, 1e-12, 1e-15)


def test_a_boolean_metric_takes_any_stored_value_for_a_one():
    X = table(np.random.default_rng(0), 30, 20)
    with pytest.warns(UserWarning, match="other than 0 and 1"):
        found = nnkit.knn(sparse.csr_array(X), k=3, metric="jaccard")
    assert_array_equal(found, nnkit.knn(X != 0, k=3, metric="jaccard"))


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "inner_product", "jaccard"])
def test_rows_that_share_no_column_tie_as_dense_ones_do(metric):
    X = table(np.random.default_rng(0), 1500, 900, density=0.003)
    X = suited(X / np.maximum(np.abs(X).sum(axis=1, keepdims=True), 1e-9), metric)
    for k, n_jobs in [(2, 1), (40, 3)]:
        found = nnkit.knn(sparse.csr_array(X), k=k, metric=metric, n_jobs=n_jobs)
        assert_array_equal(found, nnkit.knn(X, k=k, metric=metric))


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "jaccard"])
def test_many_small_inserts_seldom_rebuild(metric):
    rng = np.random.default_rng(0)
    X = suited(table(rng, 500, 60), metric)
    dense, index = (nnkit.BruteForce(x[:200], metric=metric) for x in (X, sparse.csr_array(X)))
    engines = [index._engine]
    for step, rows in enumerate(np.split(X[200:], np.sort(rng.integers(300, size=80)))):
        saved, before = pickle.dumps(index), index.query(X[:3], 2)
        for each, more in [(dense, rows), (index, sparse.csr_array(rows))]:
            each.insert(more)
            each.delete([step] * (step % 4 == 0))
        assert_array_equal(index.query(X[::40], 4), dense.query(X[::40], 4))
        assert_array_equal(pickle.loads(saved).query(X[:3], 2), before)
        engines.append(index._engine)
    assert len(set(engines)) == 2
    assert_array_equal(index.query(None, 3), dense.query(None, 3))
    radius = np.median(dense.query(None, 3).distances)
    assert_array_equal(index.query_pairs(radius), dense.query_pairs(radius))
    assert_array_equal(index.get([499, 101, 310]).toarray(), X[[499, 101, 310]])


def test_a_rebuild_does_not_go_row_by_row(monkeypatch):
    X = sparse.eye_array(300, format="csr")
    index = nnkit.BruteForce(X[:10])
    monkeypatch.setattr(sparse.csr_array, "__iter__", lambda _: pytest.fail("read row by row"))
    index.insert(X[10:])
    assert_array_equal(index.get(index.ids).toarray(), np.eye(300))


def test_distances_that_underflow_or_do_not_fit():
    X = sparse.csr_array([[1, 0, 3e-200], [1, 4e-200, 0]])
    assert nnkit.pairwise_distances(X)[0, 1] == pytest.approx(5e-200, rel=1e-12, abs=0)
    with pytest.raises(ValueError, match="too large or too small for float64"):
        nnkit.pairwise_distances(X, metric="sqeuclidean")
    with pytest.raises(ValueError, match="too large or too small for float32"):
        nnkit.pairwise_distances(sparse.csr_array(np.float32([[3e38], [-3e38]])))


@pytest.mark.filterwarnings("ignore:Only . distinct")
@given(tables(SQUARES), st.booleans())
def test_kmeans_follows_the_dense_run(case, weighted):
    X, Q, metric, form, rng = case
    k, weights = min(len(X), 6), rng.integers(1, 4, len(X)) if weighted else None
    model = nnkit.KMeans(k, init=X[:k], metric=metric.replace("sq", ""), max_iter=6, tol=0)
    dense = clone(model).fit(X, sample_weight=weights)
    model.fit(form(X), sample_weight=weights)
    assert_array_equal(model.labels_, dense.labels_)
    assert_allclose(model.cluster_centers_, dense.cluster_centers_, 1e-14, 1e-25 * abs(X).max())
    assert model.inertia_ == pytest.approx(dense.inertia_, 1e-11, 1e-28)
    assert_array_equal(model.predict(form(X)), model.labels_)
    assert_array_equal(model.predict(form(Q)), model.predict(Q))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_seed_gives_the_dense_start_on_any_threads(metric, init):
    X = table(np.random.default_rng(0), 3000, 200)
    model = nnkit.KMeans(11, init=init, n_init=2, metric=metric, random_state=1)
    dense = clone(model).fit(X)
    fits = [clone(model).set_params(n_jobs=n).fit(sparse.csr_array(X)) for n in (1, 3)]
    assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)
    assert_array_equal(fits[0].labels_, dense.labels_)
    assert fits[0].n_iter_ == dense.n_iter_
    assert fits[0].score(sparse.csr_array(X)) == pytest.approx(-dense.inertia_)
    assert_allclose(fits[0].transform(sparse.csr_array(X)), dense.transform(X), 1e-11)


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (nnkit.KNeighborsClassifier(weights="distance", algorithm="kd_tree"), "predict_proba"),
        (nnkit.KNeighborsClassifierCV(range(1, 9), cv=3), "predict"),
        (nnkit.KNeighborsRegressor(), "predict"),
        (nnkit.RadiusNeighborsRegressor(3.0), "predict"),
        (nnkit.LocalOutlierFactor(2, novelty=True), "score_samples"),
    ],
)
def test_learners(model, method, metric):
    X, y = table(np.random.default_rng(1), 200, 30), np.arange(200) % 3
    model = clone(model).set_params(metric=metric)
    expected = getattr(clone(model).fit(X, y), method)(X[:40])
    for fitted, asked in [(sparse.csr_matrix, np.array), (np.array, sparse.coo_array)]:
        assert_array_equal(getattr(model.fit(fitted(X), y), method)(asked(X[:40])), expected)


@pytest.mark.parametrize("metric", [*SQUARES, "manhattan", "hamming", "jaccard"])
def test_a_graph_of_sparse_rows_feeds_lof(metric):
    X = sparse.csr_array(suited(table(np.random.default_rng(2), 100, 30), metric))
    lof, graph = nnkit.LocalOutlierFactor(5, metric=metric), nnkit.knn_graph(X, 5, metric=metric)
    assert_array_equal(clone(lof).fit(X, graph=graph).outlier_scores_, lof.fit(X).outlier_scores_)
    with pytest.raises(ValueError, match="other rows"):
        lof.fit(X[::-1], graph=graph)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "canberra", "hamming"])
def test_the_first_queries_read_rows_and_later_ones_read_lists(metric):
    X = sparse.random_array((4000, 30), density=0.5, format="csr", rng=0)
    X.data = np.ceil(4 * X.data)
    expected = nnkit.knn(X.toarray(), X[:8].toarray(), k=5, metric=metric)
    index = nnkit.BruteForce(X[:3990], metric=metric, n_jobs=3)
    index.insert(X[3990:])
    for _ in range(9):
        oracle.assert_same(index.query(X[:8], 5), expected)


def test_a_table_that_could_never_be_dense(tmp_path):
    n, d = 3000, 2**31 - 1
    columns = np.arange(n) // 2 * 1_000_003
    X = sparse.csr_array((np.arange(1.0, n + 1), columns, np.arange(n + 1)), (n, d))
    nnkit.BruteForce(X, metric="cosine").save(tmp_path / "index")
    assert_array_equal(nnkit.load_index(tmp_path / "index").query().indices[:, 0], np.arange(n) ^ 1)
    assert_array_equal(nnkit.KNeighborsClassifier(1).fit(X, columns).predict(X), columns)
    assert nnkit.pairwise_distances(X[2:3], X)[0, 2:4].tolist() == [0, 1]
    with pytest.raises(MemoryError, match="centres of 2,147,483,647 columns"):
        nnkit.KMeans(1000).fit(X)


def test_unsorted_repeated_and_zero_entries_are_read_and_left_alone():
    X = sparse.csr_array(([1.0, 2, 3, 0, 5, -5], [2, 0, 2, 1, 1, 1], [0, 3, 4, 6]), (3, 3))
    found = nnkit.pairwise_distances(X, metric="cosine")
    assert found.tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert X.indices.tolist() == [2, 0, 2, 1, 1, 1]


@given(st.lists(st.lists(st.integers(-1, 5), max_size=3), min_size=1, max_size=5))
def test_only_tidy_rows_are_copied_as_they_are(rows):
    X = sparse.csr_array((len(rows), 5))
    X.indices, X.indptr = (
        np.array([j for row in rows for j in row], np.int32),
        np.cumsum([0, *map(len, rows)]),
    )
    X.data = np.ones(len(X.indices))
    is_tidy = all(row == sorted(set(row) - {-1, 5}) for row in rows)
    assert (tidy_copy(X, Team(1)) is not None) == is_tidy


X = sparse.csr_array(np.eye(6))
REFUSALS = [
    (lambda: nnkit.knn(X, k=1, metric="seuclidean"), "must be dense"),
    (lambda: nnkit.knn(X, k=1, metric="chebyshev"), "needs metric='euclidean'"),
    (
        lambda: nnkit.pairwise_distances(np.eye(6), X, metric="chebyshev"),
        "Y is sparse, which needs",
    ),
    (lambda: nnkit.knn(X, X[:, :2], k=1), "Q has 2 columns"),
    (lambda: nnkit.knn(X.multiply([1, 1, np.nan, 1, 1, 1]), k=1), "NaN at row 2, column 2"),
    (lambda: nnkit.knn(X, X * 1e200, k=1), r"in Q is 1e\+200 at row 0, column 0"),
    (lambda: nnkit.knn(X * 1j, k=1), "complex"),
    (lambda: nnkit.KDTree(X), r"Pass X.toarray\(\).* work in BruteForce"),
    (lambda: nnkit.FastICA().fit(X), "work in .* NMF"),
    (lambda: nnkit.NearestNeighbors(algorithm="ivf").fit(X), "must be dense"),
    (lambda: nnkit.NearestNeighbors(algorithm="lsh").fit(X), "must be dense"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        nnkit.KDTree,
        nnkit.IVFIndex,
        nnkit.FastICA(2).fit,
        nnkit.DBSCAN(metric="chebyshev").fit,
        nnkit.NearestNeighbors(algorithm="lsh").fit,
        lambda X: nnkit.knn(X, k=1, metric="chebyshev"),
        lambda X: nnkit.linkage(X, metric="minkowski", p=3),
    ],
)
def test_toarray_is_advised_only_if_it_would_fit(call):
    with pytest.raises((TypeError, ValueError), match=r"Pass X\.toarray"):
        call(X)
    with pytest.raises((TypeError, ValueError), match=r"^(?!.*toarray).*8,000.0 GB.*TruncatedSVD"):
        call(sparse.eye_array(10**4, 10**8, format="csr"))
