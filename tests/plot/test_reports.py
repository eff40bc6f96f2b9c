"""What makes a plot fit to print: maps, colours, names, scales and pipelines."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import LogNorm, rgb_to_hsv
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from optional import pl
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.metrics import silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nnkit
from nnkit import plot

rng = np.random.default_rng(0)
y = np.arange(150) % 3
X = rng.normal(size=(150, 2)) + np.array([[0, 0], [8, 0], [3, 7]])[y]
WIDE = np.hstack([X, rng.normal(size=(150, 3)) / 9])
PLACES = X + np.array([50, 100])
GRID = np.arange(480) % 24
CROWD = rng.normal(size=(480, 2)) / 9 + np.column_stack(np.divmod(GRID, 6))

OF_PLACES = {
    "clusters": lambda X, on, **to: plot.clusters(nnkit.DBSCAN(1e3, **on).fit(X), X, **to),
    "decision_boundary": lambda X, on, **to: plot.decision_boundary(
        nnkit.KNeighborsClassifier(1, **on).fit(X, y), X, y, **to
    ),
    "neighbors": lambda X, on, **to: plot.neighbors(
        nnkit.KDTree(X, **on), np.asarray(X)[0], 150, **to
    ),
    "outliers": lambda X, on, **to: plot.outliers(nnkit.HDBSCAN(**on).fit(X), X, **to),
    "voronoi": lambda X, on, **to: plot.voronoi(X[:4], X, **on, **to),
}
OF_NAMED_PLACES = OF_PLACES | {
    "embedding": lambda X, on, **to: plot.embedding(X, **to),
    "hyperplanes": lambda X, on, **to: plot.hyperplanes(nnkit.HyperplaneHasher(2).fit(X), X, **to),
    "kdtree": lambda X, on, **to: plot.kdtree(nnkit.KDTree(X), **to),
}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def main_dots(ax):
    return max(ax.collections, key=lambda dots: len(dots.get_offsets()))


def assert_shows(ax, points):
    assert_allclose(np.sort(main_dots(ax).get_offsets(), axis=0), np.sort(points, axis=0))
    assert Path.unit_rectangle().contains_points(ax.transLimits.transform(points)).all()


def are_grey(colours):
    return rgb_to_hsv(np.asarray(colours)[..., :3])[..., 1] < 0.2


@pytest.mark.parametrize("name", OF_PLACES)
def test_a_metric_of_places_puts_longitude_across(name):
    ax = OF_PLACES[name](PLACES, {"metric": "geo_km"})
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Longitude", "Latitude")
    assert_shows(ax, PLACES[:, ::-1])
    assert_allclose(ax.get_aspect(), 1 / np.cos(np.radians(np.mean(ax.get_ylim()))))


@pytest.mark.parametrize("name", OF_NAMED_PLACES)
def test_so_do_the_columns_names_and_points_take_a_size(name):
    ax = OF_NAMED_PLACES[name](pd.DataFrame(PLACES, columns=["lat", "lng"]), {}, point_size=7)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lng", "lat")
    assert_shows(ax, PLACES[:, ::-1])
    assert set(main_dots(ax).get_sizes()) == {7}
    pyplot.close()
    with pytest.raises(ValueError, match="point_size"):
        OF_NAMED_PLACES[name](PLACES, {}, point_size=-1)
    assert not pyplot.get_fignums()


def test_lines_and_regions_turn_with_the_map():
    frame = pd.DataFrame(PLACES, columns=["latitude", "longitude"])
    model = nnkit.NearestCentroid().fit(frame, y)
    ax = plot.decision_boundary(model, frame)
    bisector = next(line for line in ax.lines if line.get_label() == "Bisector")
    assert_allclose(*cdist(model.centroids_[:2, ::-1], bisector.get_xydata()))
    image = np.asarray(ax.images[0].get_array())
    across, up = (len(image) * ax.transLimits.transform(model.centroids_[:, ::-1])).astype(int).T
    hues = rgb_to_hsv([image[up, across], main_dots(ax).get_facecolors()[:3, :3]])[..., 0]
    assert_allclose(*hues)


@pytest.mark.parametrize(("metric", "unit"), [("geo_km", 1), ("haversine", np.pi / 180)])
def test_a_map_stays_whole_across_the_date_line(metric, unit):
    places = unit * np.column_stack([X[:, 0], (X[:, 1] + 357) % 360 - 180])
    ax = OF_PLACES["clusters"](places, {"metric": metric})
    assert np.ptp(ax.get_xlim()) < 20 * unit
    assert_allclose(np.ptp(main_dots(ax).get_offsets()[:, 0]), unit * np.ptp(X[:, 1]))
    assert float(ax.xaxis.get_major_formatter()(-185 * unit)) == pytest.approx(175 * unit)


def test_a_fill_value_is_left_out_of_view():
    rows = np.vstack([X, [[1e20, 0]]])
    ax = plot.clusters(np.append(y, -1), rows)
    assert ax.get_xlim()[1] < 20
    assert legend(ax)[-1] == "1 far out of view"


@pytest.mark.parametrize("blank", [-1, None, np.nan])
def test_only_rows_without_a_class_are_grey(blank):
    labels = [blank if x == 10 else x for x in np.arange(150) % 11]
    for ax in (plot.clusters(labels, X), plot.embedding(X, labels)):
        noise, rest = ax.collections
        assert_array_equal(noise.get_offsets(), X[10::11])
        assert are_grey(noise.get_facecolors()).all()
        assert not are_grey(rest.get_facecolors()).any()
        assert len(np.unique(rest.get_facecolors(), axis=0)) == 10


def test_minus_one_may_be_a_class():
    assert legend(plot.embedding(X, np.where(y, 1, -1))) == ["-1", "1"]
    assert legend(plot.embedding(X, y - 2)) == ["-2", "-1", "0"]


@pytest.mark.parametrize(
    ("labels", "numeric", "has_bar"),
    [
        (GRID + 18, None, True),
        (GRID * 0.5, None, True),
        (np.arange(480), None, True),
        (pd.Series(GRID + 18, dtype="Int64").mask(GRID == 3), None, True),
        (pd.Series(pd.date_range("2020", periods=480)).mask(GRID == 3), None, True),
        (GRID, True, True),
        (GRID, None, False),
        (pd.Series(GRID + 18, dtype="category"), None, False),
        (GRID + 18, False, False),
    ],
)
def test_numbers_get_a_colour_bar(labels, numeric, has_bar):
    ax = plot.embedding(CROWD, labels, numeric=numeric)
    assert (len(ax.figure.axes), len(ax.texts)) == ((2, 0) if has_bar else (1, 24))


def test_a_colour_bar_survives_skew_and_fill_values():
    norm = main_dots(plot.embedding(X, np.append(X[1:, 0], 1e20))).norm
    assert (norm.vmin, norm.vmax) == (X[1:, 0].min(), X[1:, 0].max())
    assert isinstance(main_dots(plot.embedding(X, np.exp(X[:, 0]).round())).norm, LogNorm)


def test_many_classes_are_named_in_place_and_differ_from_their_neighbours():
    names = np.array([f"${x}$" for x in range(24)])
    ax = plot.embedding(CROWD, names[GRID])
    assert sorted(text.get_text() for text in ax.texts) == sorted(names)
    for text in ax.texts:
        assert text.xy in CROWD[names[GRID] == text.get_text()]
        assert not text.get_parse_math()
    colours = main_dots(ax).get_facecolors()[:24]
    assert cdist(colours, colours)[cdist(CROWD[:24], CROWD[:24]).round() == 1].all()


def test_long_names_widen_only_a_new_figure():
    names, (usual, _) = np.array(["a" * 40, "b", "c"])[y], pyplot.rcParams["figure.figsize"]
    assert plot.embedding(X, names).figure.get_figwidth() > usual + 2
    assert plot.embedding(X, names, ax=plot.embedding(X)).figure.get_figwidth() == usual


def test_a_dendrogram_takes_names():
    frame = pd.DataFrame(X[:60], index=[f"${x}_" for x in range(60)])
    model = make_pipeline(StandardScaler(), nnkit.AgglomerativeClustering(3)).fit(frame)
    rows = [int(x.get_text()) for x in plot.dendrogram(model, max_leaves=60).get_xticklabels()]
    for labels in (frame, frame.index, list(frame.index)):
        texts = plot.dendrogram(model, labels=labels).get_xticklabels()
        assert [text.get_text() for text in texts] == list(frame.index[rows])
        assert not any(text.get_parse_math() for text in texts)
    folded = plot.dendrogram(model, labels=frame, max_leaves=3).get_xticklabels()
    assert sorted(text.get_text() for text in folded) == [f"${x}_ (20)" for x in range(3)]
    with pytest.raises(ValueError, match="60 rows to draw, but labels"):
        plot.dendrogram(model, labels=["a"])


def test_icicles_are_as_wide_as_the_clusters_at_each_distance():
    model = nnkit.HDBSCAN(10).fit(X)
    ax = plot.condensed_tree(make_pipeline("passthrough", model))
    assert legend(ax) == ["0", "1", "2", "Not selected"]
    (icicles,) = ax.collections
    assert are_grey(icicles.get_facecolors()).sum() == 2
    for distance in np.geomspace(*ax.get_ylim(), 8)[1:-1]:
        line = np.column_stack([np.arange(0.1, 150, 0.25), np.full(600, distance)])
        width = sum(path.contains_points(line) for path in icicles.get_paths())
        assert width.max() == 1
        assert width.sum() / 4 == np.count_nonzero(model.dbscan_clustering(distance, 10) >= 0)


@pytest.mark.parametrize("rows", [0 * X, X[y], X[:12], np.vstack([X, X[:20] + 1e20]), CROWD])
def test_any_condensed_tree_can_be_drawn(rows):
    ax = plot.condensed_tree(nnkit.HDBSCAN(10).fit(rows).condensed_tree_)
    ax.figure.draw_without_rendering()
    assert 1e-3 < ax.get_ylim()[0] < ax.get_ylim()[1] < 1e3


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_neighbours_show_their_vote(weights):
    names, q = np.array(["a", "b", "c"]), [4, 0]
    model = nnkit.KNeighborsClassifier(9, weights=weights).fit(X, names[y])
    near = np.argsort(cdist([q], X)[0])[:9]
    for ax in [plot.neighbors(model, q)] + [plot.neighbors(X, q, 9, y=names[y])] * (weights < "e"):
        votes = dict(text.split(" of 9")[0].split(": ") for text in legend(ax) if " of 9" in text)
        assert [int(votes.get(name, 0)) for name in names] == [*np.bincount(y[near], minlength=3)]
        assert_array_equal(ax.collections[1].get_offsets(), X[near])
    ax = plot.neighbors(model, q)
    assert ax.get_legend().get_title().get_text() == f"Vote: {model.predict([q])[0]}"
    assert (f"{model.predict_proba([q]).max():.0%}" in legend(ax)[0]) == (weights == "distance")
    by_class = main_dots(plot.embedding(X, y)).get_facecolors()
    assert_array_equal(ax.collections[1].get_facecolors(), by_class[near])


def test_skewed_distances_get_a_logarithmic_axis():
    assert plot.k_distances(X, 4).get_yscale() == "linear"
    rows = np.vstack([np.exp(X), np.zeros((9, 2)), [[1e20, 0]]])
    ax = plot.k_distances(rows, 4)
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[1] < 1e6
    assert legend(ax) == ["9 rows at 0", "1 above,\nup to 1e+20"]


def test_a_pipeline_is_drawn_in_the_units_that_it_was_given():
    model = make_pipeline(StandardScaler(), nnkit.KMeans(3, random_state=0)).fit(X)
    ax = plot.clusters(model, X)
    assert_shows(ax, X)
    means = [X[model[-1].labels_ == j].mean(axis=0) for j in range(3)]
    assert_allclose(ax.collections[-1].get_offsets(), means)
    score = silhouette_score(model[0].transform(X), model[-1].labels_)
    assert_allclose(plot.silhouette(model, X).lines[0].get_xdata(), score)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_its_steps_may_pick_columns_by_name(kind):
    frame, picker = kind({"a": X[:, 0], "b": X[:, 1]}), (StandardScaler(), ["b", "a"])
    model = make_pipeline(make_column_transformer(picker), nnkit.NearestCentroid()).fit(frame, y)
    assert_shows(plot.decision_boundary(model, frame), X)


@pytest.mark.parametrize(
    ("last", "draw"),
    [
        (nnkit.KMeans(3), plot.clusters),
        (nnkit.KMeans(3), plot.voronoi),
        (nnkit.LocalOutlierFactor(), plot.outliers),
        (nnkit.NearestCentroid(), plot.decision_boundary),
        (nnkit.KNeighborsClassifier(150), lambda model, rows: plot.neighbors(model, rows.iloc[0])),
    ],
)
def test_wider_rows_are_drawn_as_it_reduces_them(last, draw):
    frame = pd.DataFrame(WIDE, columns=[*"abcde"])
    model = make_pipeline(make_pipeline(StandardScaler(), nnkit.PCA(2)), last).fit(frame, y)
    ax = draw(model, frame)
    assert ax.get_xlabel() == "PCA 1"
    assert_shows(ax, model[0].transform(frame))


def test_the_step_to_draw_may_be_in_the_middle():
    model = make_pipeline(nnkit.PCA(3), nnkit.UMAP(n_epochs=5), nnkit.HDBSCAN()).fit(WIDE)
    assert_shows(plot.embedding(model), model[1].embedding_)
    totals = plot.explained_variance(model).lines[0].get_ydata()
    assert_allclose(totals, np.cumsum(model[0].explained_variance_ratio_))
