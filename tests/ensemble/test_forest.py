import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble as peer

from nnkit import IsolationForest

X = np.random.default_rng(0).standard_t(3, size=(700, 5))


def c(n):
    return 2 * sum(1 / i for i in range(1, n)) - 2 * (n - 1) / n


def scores(X, **options):
    return IsolationForest(**{"random_state": 0, **options}).fit(X).outlier_scores_


def test_two_piles_are_cut_once():
    points = np.repeat([[0.0, 7], [1, 7]], [40, 10], axis=0)
    assert_allclose(scores(points)[[0, -1]], 2 ** -((1 + np.array([c(40), c(10)])) / c(50)))


def test_cuts_are_uniform():
    """Of 0, 1 and 4, the first cut isolates 0 a quarter of the time, and 4 the rest."""
    lengths = -np.log2(scores([[0], [1], [4]], n_estimators=20_000)) * c(3)
    assert_allclose(lengths, [1.75, 2, 1.25], atol=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_samples": 0.9}, {"max_features": 2}, {"bootstrap": True, "max_samples": 64}],
)
def test_agrees_with_scikit_learn_on_average(options):
    theirs = peer.IsolationForest(n_estimators=400, random_state=0, **options).fit(X)
    gaps = scores(X, n_estimators=2000, **options) + theirs.score_samples(X)
    assert np.abs(gaps).mean() < 0.008


def test_units_do_not_matter():
    points = np.random.default_rng(0).normal(size=(256, 1))
    points[0] = 10
    assert scores(points).argmax() == 0
    assert_array_equal(scores(points * 1e-9), scores(points))
    assert_allclose(scores(points + 1e9), scores(points), atol=1e-3)


def test_neighbouring_floats_and_signed_zeros():
    points = np.repeat([1, np.nextafter(1, 2)], [49, 1])[:, None]
    assert IsolationForest().fit_predict(points)[-1] == -1
    model = IsolationForest().fit([[-5e-324, 1], [0, 1], [5e-324, 1], [1e-323, 1]])
    assert np.ptp(model.score_samples([[0.0, 1], [-0.0, 1]])) == 0


@pytest.mark.parametrize("n", [1, 2, 50, 1000])
def test_constant_data_has_no_outliers(n):
    assert (IsolationForest().fit_predict(np.ones((n, 2))) == 1).all()


def test_a_seed_fixes_the_bits_for_any_threads_dtype_or_batch():
    points = np.tile(X.astype(np.float32), (20, 1))
    model = IsolationForest(random_state=0, n_jobs=3).fit(points)
    assert_array_equal(model.outlier_scores_, scores(points.astype(float), n_jobs=1))
    assert_array_equal(model.score_samples(points[5:8]), -model.outlier_scores_[5:8])
    assert (scores(points, random_state=1) != model.outlier_scores_).any()


def test_a_tree_that_takes_many_steps_holds_every_row():
    points = np.random.default_rng(0).random((60_000, 2))
    model = IsolationForest(n_estimators=1, max_samples=1.0, random_state=0).fit(points)
    # With one tree a score gives the depth of its row's leaf, plus c of the leaf's size.
    c = np.append([0, 0], np.cumsum(2 / np.arange(2, len(points) + 1)))
    lengths, counts = np.unique(-np.log2(model.outlier_scores_) * c[-1], return_counts=True)
    # The largest leaves are as deep as a tree may go, and no two of them have one size.
    assert_allclose(lengths[-3:], 16 + c[counts[-3:]])


def test_contamination():
    assert (IsolationForest(contamination=0.1).fit_predict(X) == -1).sum() == 70


def test_rows_of_no_weight_are_never_drawn():
    model = IsolationForest().fit(X, sample_weight=np.arange(700) < 100)
    assert np.max(model.estimators_samples_) == 99


@pytest.mark.parametrize(
    "options", [{}, {"max_samples": 3}, {"n_estimators": 2100, "max_samples": 9}]
)
@pytest.mark.parametrize("step", [0, 1])
def test_large_and_small_batches_get_the_same_bits(options, step):
    points = np.random.default_rng(1).normal(size=(5000, 4)) * [1, 1, 0, 1e-300]
    points = points.round() if step else points
    model = IsolationForest(random_state=0, **options).fit(points)
    batches = [model.score_samples(rows) for rows in np.array_split(points, 7)]
    assert_array_equal(np.concatenate(batches), -model.outlier_scores_)


@pytest.mark.parametrize("options", [{}, {"bootstrap": True}, {"max_samples": 0.3}])
@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1, 500], [3, 0, 2, 0, 7, 1], [1] * 6])
def test_weights_count_as_copies(weights, options):
    points = np.array([[0], [1], [2], [3], [4], [50]])
    weighted, repeated = (
        IsolationForest(random_state=0, contamination=0.2, **options) for _ in "ab"
    )
    weighted.fit(points, sample_weight=weights)
    repeated.fit(np.repeat(points, weights, axis=0))
    assert_array_equal(weighted.score_samples(points), repeated.score_samples(points))
    assert weighted.offset_ == pytest.approx(repeated.offset_, 1e-12)


@pytest.mark.parametrize("unit", [1e-300, 1 / 505, 0.7, 1e140])
def test_a_heavy_row_is_ordinary_in_any_units(unit):
    weights = unit * np.array([1, 1, 1, 1, 1, 500])
    model = IsolationForest(random_state=0).fit([[0], [1], [2], [3], [4], [50]], None, weights)
    assert model.outlier_scores_.argmin() == 5


def with_gaps(points, share, seed=0):
    return np.where(np.random.default_rng(seed).random(points.shape) < share, np.nan, points)


@pytest.mark.parametrize("share", [0, 0.2])
def test_gaps_agree_with_scikit_learn_on_average(share):
    if share:  # earlier forests treat gaps in training otherwise
        pytest.importorskip("sklearn", "1.9")
    training, new = with_gaps(X, share), with_gaps(X, 0.3, 1)
    theirs = peer.IsolationForest(n_estimators=300, random_state=0).fit(training)
    ours = IsolationForest(n_estimators=2000, random_state=0).fit(training)
    assert np.abs(ours.score_samples(new) - theirs.score_samples(new)).mean() < 0.008


def test_a_rare_gap_in_a_constant_column_is_cut_off():
    points = np.repeat([[7, np.nan], [np.nan, np.nan]], [40, 10], axis=0)
    assert_allclose(scores(points)[[0, -1]], 2 ** -((1 + np.array([c(40), c(10)])) / c(50)))


def test_a_gap_takes_either_side_of_a_cut():
    """Beside 0 and 1, it joins one of them at the first cut, and is cut off at the second."""
    lengths = -np.log2(scores([[0], [1], [np.nan]], n_estimators=20_000)) * c(3)
    assert_allclose(lengths, [1.5, 1.5, 2], atol=0.01)


def test_gaps_get_the_same_bits_in_any_batch():
    points = with_gaps(np.tile(X, (8, 1)), 0.1)
    points[:5] = 1
    model = IsolationForest(random_state=0).fit(points)
    shares = model.explain(points)
    for rows in (slice(1), slice(5), slice(5, 900)):
        assert_array_equal(model.score_samples(points[rows]), -model.outlier_scores_[rows])
        assert_array_equal(model.explain(points[rows]), shares[rows])
    with pytest.raises(ValueError, match="infinite value at row 0, column 1"):
        model.predict([[np.nan, np.inf, 0, 0, 0]])


@settings(max_examples=30)
@given(st.sampled_from([1, 9, 600, 4500]), st.integers(1, 30), st.integers(0, 2**32), st.booleans())
def test_sparse_rows_get_the_bits_of_dense_ones(n, d, seed, gaps):
    rng = np.random.default_rng(seed)
    points = with_gaps(rng.integers(-3, 9, (n, d)), 0.2 * gaps, seed)
    points[rng.random((n, d)) > rng.random() ** 3] = 0
    options = {"n_estimators": 12, "random_state": seed, "max_features": rng.choice([0.5, 1])}
    dense, model = (IsolationForest(**options).fit(x) for x in (points, sparse.csc_array(points)))
    assert_array_equal(model.outlier_scores_, dense.outlier_scores_)
    assert_array_equal(model.score_samples(points), dense.score_samples(sparse.coo_matrix(points)))
    assert_array_equal(model.explain(sparse.csr_array(points)).toarray(), dense.explain(points))


def test_sparse_rows_are_never_made_dense():
    points = sparse.random_array((100_000, 1_000_000), density=1e-5, rng=np.random.default_rng(0))
    model = IsolationForest(n_estimators=5, random_state=0).fit(points)
    shares = model.explain(points.tocsr()[np.argsort(-model.outlier_scores_)[:3]])
    assert_allclose(shares.sum(axis=1), 1)


def test_shares_follow_the_path_length_that_each_column_saves():
    """Either column may be cut first, and the other then parts what is left."""
    points = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], [200, 6, 40, 4], axis=0)
    saved = np.mean([[c(250) - c(10), c(10) - c(4)], [c(44) - c(4), c(250) - c(44)]], axis=0) - 1
    shares = IsolationForest(n_estimators=5000, random_state=0).fit(points).explain(points[[0, -1]])
    assert_allclose(shares, [[0, 0], saved / saved.sum()], atol=0.01)


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_planted_column_is_named(share):
    rng, rows = np.random.default_rng(0), np.arange(24)
    points = with_gaps(rng.normal(size=(3000, 12)), share)
    points[rows] = points[rows].clip(-2, 2)  # to a tree, 3 is often as extreme as 7
    points[rows, rows % 12] = np.where(rows < 12, 7, -7)
    points *= 10.0 ** np.arange(12)
    shares = IsolationForest(n_estimators=500, random_state=0).fit(points).explain(points[rows])
    assert_array_equal(shares.argmax(axis=1), rows % 12)
    assert_allclose(shares.sum(axis=1), 1)


def test_a_warm_start_keeps_its_trees():
    model = IsolationForest(n_estimators=10, random_state=0, warm_start=True).fit(X)
    first, lengths = model.estimators_samples_, -np.log2(model.outlier_scores_)
    model.set_params(n_estimators=20).fit(np.ones_like(X))  # whose uncut trees each count 1
    assert_allclose(-np.log2(-model.score_samples(X)), (lengths + 1) / 2)
    assert_array_equal(model.estimators_samples_[:10], first)
    assert not np.array_equal(model.estimators_samples_[10:], first)
    with pytest.warns(UserWarning, match="grows no tree"):
        model.fit(X)
    with pytest.raises(ValueError, match="has 2 features"):
        model.set_params(n_estimators=30).fit(X[:, :2])
    with pytest.raises(ValueError, match="keeps 20 trees"):
        model.set_params(n_estimators=5).fit(X)
