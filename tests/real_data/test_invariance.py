"""Whatever users do to some rows or columns, every estimator's answer for the rest stands.

The data is three clear blobs. An answer stands if it still tells them apart, or still finds the row
that lies between them.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier, is_clusterer, is_outlier_detector, is_regressor
from sklearn.metrics import adjusted_rand_score

import nnkit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ESTIMATORS = [
    nnkit.AgglomerativeClustering(),
    nnkit.AgglomerativeClustering(linkage="average"),
    nnkit.AgglomerativeClustering(linkage="single"),
    nnkit.DBSCAN(4),
    nnkit.FastICA(2, random_state=0),
    nnkit.HDBSCAN(),
    nnkit.HDBSCAN(25),
    nnkit.IsolationForest(random_state=0),
    nnkit.KMeans(n_init=5, random_state=0),
    nnkit.KMedoids(random_state=0),
    nnkit.KNNImputer(),
    nnkit.KNeighborsClassifier(),
    nnkit.KNeighborsClassifierCV(range(1, 6)),
    nnkit.KNeighborsRegressor(weights="distance"),
    nnkit.KNeighborsTransformer(),
    nnkit.LocalOutlierFactor(),
    nnkit.MiniBatchKMeans(n_init=5, random_state=0),
    nnkit.NMF(3, random_state=0),
    nnkit.NearestCentroid(),
    nnkit.NearestNeighbors(),
    nnkit.PCA(2),
    nnkit.RadiusNeighborsClassifier(4),
    nnkit.RadiusNeighborsRegressor(4),
    nnkit.RadiusNeighborsTransformer(radius=4),
    nnkit.SpectralClustering(random_state=0),
    nnkit.TSNE(max_iter=300, random_state=0),
    nnkit.TruncatedSVD(3),
    nnkit.UMAP(n_epochs=100, random_state=0),
]
each_estimator = pytest.mark.parametrize("template", ESTIMATORS, ids=repr)
few = settings(max_examples=max(settings().max_examples // 25, 5))
seeds = st.integers(0, 2**32)
N = 240
Y = np.arange(N) % 3


def blobs(rng, template):
    X = 10 + 24 * np.eye(3)[Y] + rng.normal(size=(N, 3))
    if is_outlier_detector(template):
        X[0] = 90
    return X


def check(template, X, y, n_groups=3):
    """Fit to all the rows, and judge the answer for the first N."""
    model = clone(template)
    if "n_clusters" in model.get_params():
        model.set_params(n_clusters=n_groups)
    model.fit(X, y)
    if is_clusterer(model):
        assert adjusted_rand_score(Y, model.labels_[:N]) > 0.95
    elif is_outlier_detector(model):
        assert model.outlier_scores_[:N].argmax() == 0
    elif is_classifier(model) or is_regressor(model):
        assert np.array_equal(np.rint(model.predict(X[:N])), Y)
        if hasattr(model, "predict_proba"):
            assert np.array_equal(model.predict_proba(X[:N]).argmax(axis=1), Y)
    elif isinstance(model, nnkit.KNNImputer):  # the other two columns tell a row's blob
        asked, rows = X[:N].copy(), np.asarray(X[:N])
        getattr(asked, "iloc", asked)[:, 0] = np.nan
        assert np.abs(model.transform(asked) - rows).max() < 12
    elif hasattr(model, "kneighbors"):
        assert (y[model.kneighbors(X[:N], return_distance=False)] == Y[:, None]).all()
    elif hasattr(model, "radius_neighbors"):
        links = model.transform(X[:N]).tocoo()
        assert np.array_equal(np.unique(links.row), range(N))
        assert np.array_equal(y[links.col], Y[links.row])
    else:
        places = model.transform(X[:N])
        assert (
            adjusted_rand_score(Y, nnkit.KMeans(3, n_init=5, random_state=0).fit_predict(places))
            > 0.95
        )


def test_every_estimator_is_here():
    public = {name for name in nnkit.__all__ if hasattr(getattr(nnkit, name), "get_params")}
    assert {type(model).__name__ for model in ESTIMATORS} == public


@each_estimator
@few
@given(seeds, st.sampled_from(["all", "each at random", "one"]), st.sampled_from([0, 1e-15]))
def test_repeating_rows(template, seed, which, noise):
    rng = np.random.default_rng(seed)
    counts = {
        "all": np.full(N, rng.integers(1, 12)),
        "each at random": rng.integers(12, size=N),
        "one": 300 * (np.arange(N) == 1),
    }[which]
    counts[0] = 0  # an outlier that recurs is not one
    rows = np.append(np.arange(N), np.repeat(np.arange(N), counts))
    check(
        template,
        blobs(rng, template)[rows] * (1 + noise * rng.normal(size=(len(rows), 3))),
        Y[rows],
    )


@each_estimator
@few
@given(seeds, st.sampled_from([0.1, 0.5, 1, 2]))
def test_rounding_rows(template, seed, step):
    rng = np.random.default_rng(seed)
    X = np.vstack([blobs(rng, template), *(blobs(rng, ESTIMATORS[0]) for _ in range(3))])
    check(template, step * np.round(X / step), np.tile(Y, 4))


@pytest.mark.filterwarnings("ignore:X has fill values")
@each_estimator
@few
@given(seeds, st.sampled_from([99_999, 1e9, 1e20, 3.4e38]), st.sampled_from([30, 500]))
def test_a_far_pile_of_fill_values(template, seed, fill, n_filled):
    X = np.vstack([blobs(np.random.default_rng(seed), template), np.full((n_filled, 3), fill)])
    if isinstance(template, nnkit.FastICA | nnkit.PCA) and fill < 1e9:
        template = clone(template).set_params(n_components=3)  # the pile takes one
    elif isinstance(template, nnkit.NMF):  # three columns leave it no component to take
        X[N:] = max(fill, 1e9)
    check(template, X, np.append(Y, np.full(n_filled, 3)), 4)


@each_estimator
@few
@given(seeds, st.permutations(range(3)), st.sampled_from([["a", "b", "c"], [2019, 2020, 2021]]))
def test_reordering_named_columns(template, seed, order, names):
    frame = pd.DataFrame(blobs(np.random.default_rng(seed), template), columns=names)
    check(template, frame.iloc[:, order], Y)
    model = clone(template).fit(frame, Y)
    for method in ("kneighbors", "predict", "transform"):
        if hasattr(model, method) and order != [0, 1, 2]:
            with pytest.raises(ValueError, match="same order"):
                getattr(model, method)(frame.iloc[:, order])
