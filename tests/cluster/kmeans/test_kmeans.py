import math
from itertools import pairwise, zip_longest

import numpy as np
import oracle
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from process import run_python
from samples import EDGES, KINDS, blobs
from sklearn import cluster as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from nnkit import KMeans, MiniBatchKMeans, kmeans_plusplus
from nnkit._core.runtime.team import supported_levels

ALGORITHMS = ["lloyd", "elkan", "kdtree", "auto"]
OBJECTIVES = {"euclidean": "sqeuclidean", "cosine": "cosine", "manhattan": "manhattan"}
few_clusters = pytest.mark.filterwarnings("ignore:Only . distinct", "ignore:Only .. distinct")


def middle(rows, metric):
    if metric == "manhattan":
        return np.median(rows, axis=0)
    rows = oracle.directions(rows) if metric == "cosine" else rows
    mean = np.array([math.fsum(column) for column in rows.T]) / len(rows)
    return oracle.directions(mean[None])[0] if metric == "cosine" else mean


def plain_lloyd(X, centres, n_iter, metric="euclidean"):
    for _ in range(n_iter):
        labels = oracle.distances(centres, X, OBJECTIVES[metric]).argmin(axis=0)
        assume(len(set(labels)) == len(centres))
        centres = np.array([middle(X[labels == c], metric) for c in range(len(centres))])
    D = oracle.distances(centres, X, OBJECTIVES[metric]).T
    return centres, D.argmin(axis=1), D.min(axis=1).sum()


@given(
    st.integers(0, 2**32),
    st.sampled_from(["integers", "normal", "offset", "skewed", "far clusters", "one outlier"]),
    st.sampled_from([*EDGES[:18], 97]),
    st.sampled_from([1, 2, 5, 15, 16, 17, 33, 49, 65]),
)
def test_whole_runs_are_lloyds(seed, kind, d, k):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (200, d)) * 1.0 if kind == "integers" else KINDS[kind](rng, (200, d))
    start = rng.permutation(np.unique(X, axis=0))[:k]
    centres, labels, inertia = plain_lloyd(X, start, 5)
    for algorithm in ALGORITHMS:
        data = X.astype(np.uint8) if kind == "integers" and algorithm != "auto" else X
        model = KMeans(len(start), init=start, max_iter=5, tol=0, algorithm=algorithm).fit(data)
        assert_array_equal(model.labels_, labels)
        assert_allclose(model.cluster_centers_, centres, 1e-14)
        assert model.inertia_ == pytest.approx(inertia, rel=1e-9)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
@given(st.integers(0, 2**32), st.sampled_from([2, 3, 9, 33]), st.sampled_from([1, 4, 17]))
def test_other_metrics(metric, seed, d, k):
    X = np.random.default_rng(seed).normal(1, 2, (80, d))
    centres, labels, inertia = plain_lloyd(X, X[:k], 3, metric)
    model = KMeans(k, init=X[:k], max_iter=3, tol=0, metric=metric).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centres, atol=1e-14)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-9)
    assert_allclose(model.transform(X), oracle.distances(centres, X, metric).T, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_take_over_from_the_first_searches(metric):
    X = np.random.default_rng(0).random((1500, 100))
    auto, plain = (
        KMeans(12, init=X[:12], max_iter=10, tol=0, metric=metric, algorithm=algorithm).fit(X)
        for algorithm in ("auto", "lloyd")
    )
    assert auto.n_iter_ == 10
    assert_array_equal(auto.cluster_centers_, plain.cluster_centers_)
    assert_array_equal(auto.labels_, auto.predict(X))


@few_clusters
@given(st.integers(0, 2**32), st.sampled_from(list(KINDS)), st.sampled_from([1, 3, 20, 97]))
def test_on_awkward_data_the_algorithms_agree_and_labels_are_predictions(seed, kind, d):
    rng = np.random.default_rng(seed)
    X = KINDS[kind](rng, (200, d)) * rng.choice([1, 1e-130, 1e120])
    weights = rng.choice([0, 0.1, 3], 200) if rng.random() < 0.3 else None
    models = [
        KMeans(19, algorithm=algorithm, random_state=seed).fit(X, sample_weight=weights)
        for algorithm in ALGORITHMS[:3]
    ]
    D = oracle.distances(models[0].cluster_centers_, X, "sqeuclidean").T
    for model in models:
        assert_array_equal(model.cluster_centers_, models[0].cluster_centers_)
        assert_array_equal(model.labels_, D.argmin(axis=1))
        assert_array_equal(model.labels_, model.predict(X))
        assert model.score(X, sample_weight=weights) == -model.inertia_
        assert model.n_iter_ < 300


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.01}, {"max_iter": 3}])
def test_agrees_with_scikit_learn(options):
    X = np.random.default_rng(0).normal(size=(3000, 6))
    ours, theirs = (kind(9, init=X[:9], **options).fit(X) for kind in (KMeans, peer.KMeans))
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.transform(X), theirs.transform(X))


@pytest.mark.parametrize("metric", OBJECTIVES)
def test_weights_act_as_repeats(metric):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(300, 3)), rng.integers(0, 4, 300)
    weighted = KMeans(5, init=X[:5], metric=metric).fit(X, sample_weight=counts)
    repeated = KMeans(5, init=X[:5], metric=metric).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


def test_label_tol_stops_once_few_labels_change():
    X = np.random.default_rng(0).normal(size=(2000, 4))
    runs = [KMeans(9, init=X[:9], tol=0, max_iter=n).fit(X).labels_ for n in range(1, 30)]
    changed = [np.mean(a != b) for a, b in pairwise(runs)]
    expected = 3 + np.argmax(np.array(changed) <= 0.02)
    assert KMeans(9, init=X[:9], tol=0, label_tol=0.02).fit(X).n_iter_ == expected


@pytest.mark.parametrize("metric", OBJECTIVES)
@pytest.mark.parametrize("init", ["k-means++", "random", np.full((5, 2), 9.0)])
def test_fewer_distinct_points_than_clusters(metric, init):
    X = np.repeat([[0.1, 0.7], [0.3, -1], [-2, 0.2]], 33, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct"):
        model = KMeans(5, init=init, metric=metric, random_state=0).fit(X)
    assert model.inertia_ <= (1e-29 if metric == "cosine" else 0)
    assert model.n_iter_ < 6


def test_an_empty_cluster_is_reseeded():
    X, labels = blobs(4)
    model = KMeans(4, init=[[0, 0], [1e6, 0], [1e6, 1], [1e6, 2]]).fit(X)
    assert len(set(model.labels_)) == 4
    assert adjusted_rand_score(labels, model.labels_) > 0.6


def test_a_mean_forgets_an_outlier_that_has_left():
    X = np.array([0.1, 0.2, 0.3, 1e15, 1.2e15])[:, None]
    assert KMeans(2, init=[[0], [2.1e15]]).fit(X).cluster_centers_[0, 0] == pytest.approx(
        0.2, 1e-15
    )


def test_a_seed_gives_the_same_bits_on_any_threads_and_instruction_set():
    code = """
        import hashlib, numpy as np, nnkit
        for d, metric in [(3, "l2"), (40, "l2"), (130, "l2"), (9, "cosine"), (9, "l1")]:
            X = np.random.default_rng(0).normal(size=(6000, d)).astype("f4")
            for kind in (nnkit.KMeans, nnkit.MiniBatchKMeans)[: 1 + (metric != "l1")]:
                model = kind(30, metric=metric, max_iter=4, random_state=1, n_jobs={}).fit(X)
                print(hashlib.sha256(model.cluster_centers_).hexdigest(), model.inertia_)
    """
    levels = zip_longest([1, 2, 64], supported_levels())
    runs = [run_python(code.format(n), NNKIT_SIMD=level or "baseline") for n, level in levels]
    assert len({run.stdout for run in runs}) == 1


def test_ctrl_c_leaves_the_model_as_it_was():
    run_python("""
        import numpy as np, nnkit
        from process import ctrl_c_after
        X = np.random.default_rng(0).random((300_000, 20))
        model = nnkit.KMeans(500).fit(X[:600])
        ctrl_c_after(0.2)
        try:
            model.set_params(n_init=1000).fit(X)
        except KeyboardInterrupt:
            assert (model.labels_ == model.predict(X[:600])).all()
        else:
            raise SystemExit("not interrupted")
    """)


@pytest.mark.forks
def test_a_forked_child_can_fit():
    run_python("""
        import os, signal, numpy as np, nnkit
        X = np.random.default_rng(0).random((20_000, 9))
        expected = nnkit.KMeans(random_state=0, n_jobs=2).fit(X).inertia_
        child = os.fork()
        signal.alarm(60)
        assert nnkit.KMeans(random_state=0, n_jobs=2).fit(X).inertia_ == expected
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """)


def test_progress(capsys):
    KMeans(2, verbose=True).fit(np.eye(3))
    assert "k-means" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 9}, "n_samples=4.*needs 9"),
        ({"init": np.eye(4)}, "init has 4 rows"),
        ({"init": np.eye(2)}, "init has 2 columns"),
        ({"metric": "cosine", "algorithm": "elkan"}, "needs metric='euclidean'"),
        ({"metric": "chebyshev"}, "metric must be one of"),
        ({"label_tol": 2}, "at most 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2, **options}).fit(np.eye(4))


def test_one_trial_samples_by_weight_and_squared_distance():
    X, weights = np.array([[0.0], [1], [3], [7]]), np.array([2, 4, 1, 0])
    odds = weights * (X - X.T) ** 2
    expected = weights[:, None] / 7 * odds / odds.sum(axis=1, keepdims=True)
    counts = np.zeros((4, 4))
    for seed in range(2000):
        rows = kmeans_plusplus(X, 2, sample_weight=weights, n_local_trials=1, random_state=seed)[1]
        counts[tuple(rows)] += 1
    assert_allclose(counts / 2000, expected, atol=0.03)


@pytest.mark.parametrize("metric", OBJECTIVES)
def test_many_trials_take_the_best_row_each_time(metric):
    X = np.random.default_rng(0).normal(size=(70, 5))
    centres, rows = kmeans_plusplus(X, 6, n_local_trials=3000, metric=metric, random_state=0)
    assert_array_equal(centres, X[rows])
    D = oracle.distances(X, X, OBJECTIVES[metric])
    for i in range(1, 6):
        assert rows[i] == np.minimum(D[rows[:i]].min(axis=0), D).sum(axis=1).argmin()


def test_seeds_are_distinct_rows_even_among_duplicates():
    assert sorted(kmeans_plusplus(np.ones((6, 2)), 6)[1]) == list(range(6))


def test_mini_batches_come_close_to_the_optimum():
    X, _ = blobs(8, n=30_000, d=5)
    best = KMeans(8, n_init=5, random_state=0).fit(X).inertia_
    model = MiniBatchKMeans(8, n_init=3, random_state=0).fit(X)
    assert model.inertia_ < 1.01 * best
    assert model.n_iter_ < 10
    assert_array_equal(model.labels_, model.predict(X))


def test_a_streamed_centre_is_the_mean_of_all_that_it_has_won():
    X, labels = blobs(3, n=3000)
    X, weights = X + 1e9, np.random.default_rng(0).random(3000)
    model = MiniBatchKMeans(3, init=X[:3])
    for rows in np.array_split(np.arange(3000), [3, 4, 50, 1000]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    expected = [np.average(X[labels == c] - 1e9, 0, weights[labels == c]) for c in range(3)]
    assert_allclose(model.cluster_centers_ - 1e9, expected, atol=1e-6)


def test_a_starved_centre_moves_but_a_small_far_cluster_keeps_its_own():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 2)) + 1000 * (rng.random((20_000, 1)) < 0.002)
    model = MiniBatchKMeans(3, init=[[0, 0], [1000, 1000], [-500, 0]], random_state=0).fit(X)
    assert sorted(np.abs(model.cluster_centers_[:, 0]) > 5) == [False, False, True]
    assert model.inertia_ < 2 * len(X)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_weights_of_one_change_nothing(kind, init):
    X = np.random.default_rng(0).random((5000, 2))
    plain, weighted = (
        kind(5, init=init, random_state=0).fit(X, sample_weight=w) for w in (None, np.ones(5000))
    )
    np.testing.assert_array_equal(plain.cluster_centers_, weighted.cluster_centers_)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_given_centres_are_one_start_and_say_so(kind):
    with pytest.warns(RuntimeWarning, match="one start and not n_init=5") as caught:
        kind(2, init=np.eye(3)[:2], n_init=5).fit(np.eye(3))
    assert caught[0].filename == __file__


def test_a_start_is_drawn_from_init_size_rows_if_those_are_enough():
    X, seen = blobs(5)[0], []

    def init(rows, k, random_state):
        seen.append(len(rows))
        return rows[:k]

    model = MiniBatchKMeans(5, init=init, n_init=1, batch_size=20, init_size=7).fit(X)
    with pytest.warns(RuntimeWarning, match="init_size=4 should be larger"):
        model.set_params(init_size=4).fit(X)
    assert seen == [7, 60]


def test_no_patience_stops_at_the_first_batch_that_is_judged():
    assert MiniBatchKMeans(3, max_no_improvement=0).fit(blobs(3)[0]).n_steps_ == 2
    with pytest.raises(ValueError, match="max_no_improvement must be at least 0"):
        MiniBatchKMeans(3, max_no_improvement=-1).fit(blobs(3)[0])
