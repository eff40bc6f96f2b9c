from collections import Counter

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import METRICS
from sklearn import neighbors as peer
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut
from sklearn.pipeline import make_pipeline

import nnkit

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(300, 4)), rng.normal(size=(50, 4)) / 2
LABELS = np.array(["ant", "bee", "cat"])[
    (X[:, 0] + rng.normal(size=300)).round().clip(-1, 1).astype(int)
]
WEIGHTS = ["uniform", "distance", lambda distances: 1 / (1 + distances)]


def both(name, *arguments, y=None, **options):
    return [getattr(library, name)(*arguments, **options).fit(X, y) for library in (nnkit, peer)]


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("kind", "size"), [("K", 7), ("Radius", 3.0)])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_learners_agree_with_scikit_learn(kind, size, weights, queries):
    for y in (LABELS, np.column_stack([LABELS, LABELS[::-1]])):
        ours, theirs = both(f"{kind}NeighborsClassifier", size, weights=weights, y=y)
        shares = np.array(ours.predict_proba(queries))
        assert_allclose(shares, theirs.predict_proba(queries), 1e-10)
        clear = (np.diff(np.sort(shares))[..., -1] > 1e-9).T
        assert_array_equal(ours.predict(queries)[clear], theirs.predict(queries)[clear])
    for y in (X[:, 0], X[:, :1], X[:, :2]):
        ours, theirs = both(f"{kind}NeighborsRegressor", size, weights=weights, y=y)
        assert_allclose(ours.predict(queries), theirs.predict(queries), 1e-10, strict=True)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_searches_agree_with_scikit_learn(algorithm, queries):
    ours, theirs = (
        nnkit.NearestNeighbors(algorithm=algorithm).fit(X),
        peer.NearestNeighbors().fit(X),
    )
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))
    found = [model.radius_neighbors(queries, sort_results=True) for model in (ours, theirs)]
    for got, wanted in zip(*map(np.concatenate, found), strict=True):
        assert_allclose(got, wanted)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            graphs = [getattr(model, method)(queries, mode=mode) for model in (ours, theirs)]
            assert_allclose(*(graph.toarray() for graph in graphs))
    for mode in ("connectivity", "distance"):
        graphs = [
            model.transform(Q).toarray() for model in both("KNeighborsTransformer", mode=mode)
        ]
        assert_allclose(*graphs)


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_every_metric_matches_its_precomputed_distances(metric, p):
    A, B = X[:, :2] / 3, Q[:, :2] / 3
    direct = nnkit.KNeighborsRegressor(metric=metric, p=p).fit(A, X[:, 3])
    D, E = oracle.distances(A, A, metric, p), oracle.distances(B, A, metric, p)
    given = nnkit.KNeighborsRegressor(metric="precomputed").fit(D, X[:, 3])
    assert_allclose(direct.predict(B), given.predict(E))
    assert_allclose(direct.predict(None), given.predict(None))


def test_a_sparse_graph_feeds_the_learners():
    for model in (
        nnkit.KNeighborsClassifier(9),
        nnkit.RadiusNeighborsClassifier(1, outlier_label="no"),
    ):
        expected = model.fit(X, LABELS).predict(Q)
        model.set_params(metric="precomputed")
        pipeline = make_pipeline(nnkit.KNeighborsTransformer(n_neighbors=60), model)
        assert_array_equal(pipeline.fit(X, LABELS).predict(Q), expected)
    graph = nnkit.knn_graph(X, 3).to_sparse()
    with pytest.raises(ValueError, match=r"5 neighbours are needed.*only 3"):
        nnkit.NearestNeighbors(metric="precomputed").fit(graph).kneighbors()


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from(["uniform", "distance"]))
def test_ties_go_to_the_nearest_member_whatever_the_names(seed, k, weights):
    rng = np.random.default_rng(seed)
    X, Q, y = rng.integers(0, 7, (30, 2)), rng.integers(0, 7, (10, 2)), rng.integers(0, 4, 30)
    model = nnkit.KNeighborsClassifier(k, weights=weights).fit(X, y)
    predicted, names = model.predict(Q), rng.permutation(list("wxyz"))
    assert_array_equal(model.classes_[model.predict_proba(Q).argmax(axis=1)], predicted)
    assert_array_equal(model.fit(X, names[y]).predict(Q), names[predicted])
    if weights == "uniform":  # of equal counts, Counter takes the first that it met
        rows = oracle.nearest(oracle.distances(Q, X), k)[1]
        assert predicted.tolist() == [Counter(y[row]).most_common(1)[0][0] for row in rows]


def test_the_aircraft():
    model = nnkit.KNeighborsClassifier(1).fit([[16, 7], [20, 19]], ["civil", "military"])
    assert model.predict([[18, 9]]) == ["civil"]


@pytest.mark.parametrize("unit", [1, 1e-140, 1e140])
def test_exact_matches_take_all_the_weight(unit):
    model = nnkit.KNeighborsRegressor(3, weights="distance", metric="sqeuclidean")
    model.fit(np.array([[0], [0], [1]]) * unit, [2, 4, 100])
    assert_allclose(model.predict(np.array([[0], [0.5], [1]]) * unit), [3, 106 / 3, 100])


def test_rows_without_neighbours():
    regressor = nnkit.RadiusNeighborsRegressor().fit([[0], [1]], [1, 2])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(regressor.predict([[9], [0]]), [np.nan, 1.5])
    rows, y = [[0], [1], [2], [3]], ["b", "a", "a", "b"]
    with pytest.raises(ValueError, match=r"No neighbors found.*row 1"):
        nnkit.RadiusNeighborsClassifier().fit(rows, y).predict([[0], [9]])
    model = nnkit.RadiusNeighborsClassifier(outlier_label="most_frequent").fit(rows, y)
    assert (model.predict([[9]]), model.predict_proba([[9]]).tolist()) == (["b"], [[0, 1]])
    assert model.set_params(outlier_label="unknown").fit(rows, y).predict([[9]]) == ["unknown"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.negative, "negative"), (np.zeros_like, "zero to every"), (np.transpose, "shape")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        nnkit.KNeighborsClassifier(weights=weights).fit(X, LABELS).predict(Q)


@pytest.mark.parametrize(
    "y", [["a", None, "b"], [0, np.nan, 1], np.ma.array([0, 1, 1], mask=[0, 1, 0])]
)
def test_missing_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"missing|NaN|masked"):
        nnkit.KNeighborsClassifier(1).fit(X[:3], y)


@pytest.mark.parametrize("weights", WEIGHTS[:2])
@pytest.mark.parametrize("metric", ["l2", "precomputed"])
@pytest.mark.parametrize("cv", ["loo", 3, GroupKFold(4)], ids=str)
def test_cv_equals_a_grid_search(cv, metric, weights):
    data, y, ks = X[:60].round(), LABELS[:60], [1, 2, 4, 9]
    data = data if metric == "l2" else oracle.distances(data, data)
    groups = np.arange(60) % 7 if isinstance(cv, GroupKFold) else None
    options = {"weights": weights, "metric": metric}
    model = nnkit.KNeighborsClassifierCV([*ks, 60], cv=cv, **options).fit(data, y, groups)
    splitter = LeaveOneOut() if cv == "loo" else cv
    search = GridSearchCV(nnkit.KNeighborsClassifier(**options), {"n_neighbors": ks}, cv=splitter)
    search.fit(data, y, groups=groups)
    for name in ("param_n_neighbors", "mean_test_score", "std_test_score"):
        assert_allclose(model.cv_results_[name], search.cv_results_[name])
    assert model.n_neighbors_ == search.best_params_["n_neighbors"]
    assert_array_equal(model.predict(data), search.predict(data))


def test_endless_candidates_are_refused():
    with pytest.raises(ValueError, match="at most 100,000 candidates"):
        nnkit.KNeighborsClassifierCV(range(2, 10**12)).fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize(
    "names",
    [
        np.array([7, 0, 3], np.uint8),
        np.array([2, -1, 5]),
        np.array([2**63 + 1, 4, 2**63], np.uint64),
        np.array([True, False, True]),
        np.array([2.0, 9.0, 1.0]),
        np.array(["b", "B", "a"]),
        np.array(["b", "B", "a"], object),
    ],
    ids=repr,
)
def test_labels_of_any_type_keep_it_and_are_sorted(names):
    y = names[np.arange(len(X)) % 3]
    model = nnkit.KNeighborsClassifier(1).fit(X, y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert_array_equal(model.predict(X), y, strict=True)


def test_a_class_for_nearly_every_row_is_warned_of():
    with pytest.warns(UserWarning, match="unique classes"):
        nnkit.KNeighborsClassifier().fit(X, np.arange(len(X)))
