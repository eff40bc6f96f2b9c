"""What every estimator promises: scikit-learn's protocol, and clear errors that lose nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from models import outcome, spread
from optional import pl
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import nnkit

ESTIMATORS = [
    nnkit.AgglomerativeClustering(),
    nnkit.DBSCAN(),
    nnkit.FastICA(random_state=0, max_iter=2000),
    nnkit.HDBSCAN(),
    nnkit.IsolationForest(random_state=0),
    nnkit.KMeans(3, random_state=0),
    nnkit.KMedoids(3, random_state=0),
    nnkit.KNNImputer(),
    nnkit.KNeighborsClassifier(),
    nnkit.KNeighborsClassifierCV(),
    nnkit.KNeighborsRegressor(),
    nnkit.KNeighborsTransformer(),
    nnkit.LocalOutlierFactor(5),
    nnkit.LocalOutlierFactor(5, novelty=True),
    nnkit.MiniBatchKMeans(3, random_state=0),
    nnkit.NMF(2, random_state=0, max_iter=500),
    nnkit.NearestCentroid(),
    nnkit.NearestNeighbors(),
    nnkit.PCA(),
    nnkit.TruncatedSVD(1),
    nnkit.RadiusNeighborsClassifier(outlier_label="most_frequent"),
    nnkit.RadiusNeighborsRegressor(2.0, weights="distance"),
    nnkit.RadiusNeighborsTransformer(),
    nnkit.SpectralClustering(3, random_state=0),
    nnkit.TSNE(perplexity=2, max_iter=300, random_state=0),
    nnkit.UMAP(5, n_epochs=50, random_state=0),
]
VARIANTS = [
    nnkit.NMF(2, solver="mu", beta_loss="kullback-leibler"),
    nnkit.AgglomerativeClustering(linkage="average"),
    nnkit.SpectralClustering(3, affinity="rbf"),
    nnkit.KMeans(3, metric="manhattan", n_init=2),
    nnkit.KMeans(3, metric="cosine", n_init=2),
    nnkit.KMedoids(3, metric="manhattan", random_state=0),
    nnkit.KNeighborsClassifier(metric="precomputed"),
    nnkit.KNeighborsRegressor(metric="precomputed"),
    nnkit.NearestNeighbors(metric="precomputed"),
    nnkit.KNeighborsRegressor(metric="nan_euclidean"),
    nnkit.DBSCAN(0.1, metric="gower"),
]
RANDOM_DRAWS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeating rows changes the random draws."
    for kind in ("dense", "sparse")
}
EXPECTED_FAILURES = dict.fromkeys(
    ["IsolationForest", "KMeans", "KMedoids", "MiniBatchKMeans"], RANDOM_DRAWS
)
EXPECTED_FAILURES["HDBSCAN"] = {
    f"check_estimator_sparse_{kind}": "It takes any model with predict_proba for a classifier."
    for kind in ("array", "matrix")
}

X = np.random.default_rng(0).normal(size=(90, 3)) / 3 + np.arange(90)[:, None] % 3 + 2
y = np.arange(90) % 3
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    ESTIMATORS + VARIANTS,
    expected_failed_checks=lambda model: EXPECTED_FAILURES.get(type(model).__name__, {}),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_estimator
@pytest.mark.filterwarnings("ignore:FastICA did not converge")  # the check's data has no sources
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@each_estimator
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_and_pickles(estimator, frame):
    table = frame(dict(zip("abc", X.T, strict=True)))
    model = pickle.loads(pickle.dumps(clone(estimator).fit(table, y)))
    np.testing.assert_array_equal(outcome(model, table), outcome(clone(estimator).fit(X, y), X))


@each_estimator
def test_a_pickle_whose_arrays_arrive_misaligned(estimator):
    model, buffers = clone(estimator).fit(X, y), []
    message = pickle.dumps(model, 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(1) + buffer.raw())[1:] for buffer in buffers]
    copy = pickle.loads(message, buffers=shifted)
    assert all(a.flags.aligned for a in vars(copy).values() if isinstance(a, np.ndarray))
    pickle.dumps(copy, 5, buffer_callback=(held := []).append)
    records = [buffer.raw() for buffer in held if memoryview(buffer).format.startswith("T{")]
    assert all(np.asarray(raw).ctypes.data % 8 == 0 for raw in records)
    np.testing.assert_array_equal(outcome(copy, X), outcome(model, X))


@each_estimator
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_grid_search_in_processes(estimator, frame):
    pipeline = make_pipeline(StandardScaler(with_mean=False), estimator)
    grid = {f"{pipeline.steps[1][0]}__n_jobs": [1, 2]}
    scoring = None if is_classifier(estimator) or is_regressor(estimator) else spread
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=2, n_jobs=2, error_score="raise")
    search.fit(frame(dict(zip("abc", X.T, strict=True))), y)
    assert np.ptp(search.cv_results_["mean_test_score"]) == 0


@each_estimator
def test_a_failed_fit_leaves_the_model_as_it_was(estimator):
    model = clone(estimator).fit(X, y)
    before = outcome(model, X)
    with pytest.raises(ValueError, match="infinite value at row 0, column 1"):
        model.fit([[1, np.inf]] * 90, y)
    if is_classifier(model) or is_regressor(model):
        with pytest.raises(ValueError, match="a row for each"):
            model.fit(X[:, :2], y[:5])
    np.testing.assert_array_equal(outcome(model, X), before)


@each_estimator
def test_a_model_does_not_depend_on_the_arrays_that_it_was_given(estimator):
    rows, labels = X.copy(), y.astype(float)
    model = clone(estimator).fit(rows, labels)
    before = np.copy(outcome(model, X))
    np.testing.assert_array_equal(rows, X)
    rows[:], labels[:] = 0, 0
    np.testing.assert_array_equal(outcome(model, X), before)


@each_estimator
def test_every_parameter_is_validated(estimator):
    for name in estimator.get_params().keys() - {"verbose", "memory"}:
        with pytest.raises((TypeError, ValueError), match=name):
            clone(estimator).set_params(**{name: [object()]}).fit(X, y)


@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(e, "metric")], ids=repr)
@pytest.mark.parametrize("metric", ["mahalanobi", 3])
def test_an_unknown_metric_is_refused_with_the_known_ones(estimator, metric):
    with pytest.raises((TypeError, ValueError), match=r"metric must be one of '\w*euclidean'"):
        clone(estimator).set_params(metric=metric).fit(X, y)
