"""The plots, by the geometry and the words that they draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from process import run_python
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.metrics import silhouette_score

import nnkit
from nnkit import plot

rng = np.random.default_rng(0)
y = np.arange(150) % 3
X = rng.normal(size=(150, 2)) + np.array([[0, 0], [8, 0], [3, 7]])[y]

OF_POINTS = {
    "clusters": lambda X, **to: plot.clusters(nnkit.KMeans(1).fit(X), X, **to),
    "decision_boundary": lambda X, **to: plot.decision_boundary(
        nnkit.KNeighborsClassifier().fit(X, y), X, y, **to
    ),
    "embedding": lambda X, **to: plot.embedding(X, y, **to),
    "hyperplanes": lambda X, **to: plot.hyperplanes(nnkit.HyperplaneHasher(6).fit(X), X, **to),
    "kdtree": lambda X, **to: plot.kdtree(nnkit.KDTree(X), **to),
    "neighbors": lambda X, **to: plot.neighbors(nnkit.BruteForce(X), np.asarray(X)[0], **to),
    "outliers": lambda X, **to: plot.outliers(nnkit.LocalOutlierFactor().fit(X), X, **to),
    "voronoi": lambda X, **to: plot.voronoi(X, **to),
}
each_plot_of_points = pytest.mark.parametrize("draw", OF_POINTS.values(), ids=OF_POINTS)


def legend(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def black_lines(ax):
    return [
        line.get_xydata()
        for line in ax.lines
        if str(line.get_color()) == "black" and len(line.get_xdata())
    ]


@each_plot_of_points
def test_axes_are_named_after_the_columns(draw):
    ax = Figure().subplots()
    assert draw(pd.DataFrame(X, columns=["width", "height"]), ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    assert not pyplot.get_fignums()


@each_plot_of_points
@pytest.mark.parametrize(
    "data", [X * 0 + 3, X * [1, 0], X * [1e-9, 1e9]], ids=["dot", "line", "units"]
)
def test_degenerate_data_is_in_view(draw, data):
    ax = draw(data)
    ax.figure.canvas.draw()
    for (low, high), value in zip((ax.get_xlim(), ax.get_ylim()), data[0], strict=True):
        assert low < value < high


@each_plot_of_points
def test_wide_data_is_refused_with_advice(draw):
    with pytest.raises(ValueError, match=r"needs 2 columns, but .* has 4\. .*PCA\(2\)"):
        draw(np.hstack([X, X]))
    assert not pyplot.get_fignums()


def test_the_wrong_model_is_refused():
    with pytest.raises(NotFittedError):
        plot.clusters(nnkit.DBSCAN(), X)
    with pytest.raises(TypeError, match="outlier_scores_, which a KMeans lacks"):
        plot.outliers(nnkit.KMeans(2).fit(X), X)
    with pytest.raises(ValueError, match=r"10 rows to draw, but labels has shape \(150,\)"):
        plot.clusters(y, X[:10])
    with pytest.raises(ValueError, match="does not hold points as they lie"):
        plot.kdtree(nnkit.KDTree(X, metric="cosine"))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_neighbours_and_their_ball(p):
    index = nnkit.KDTree(X, metric="minkowski", p=p)
    index.delete(range(0, 150, 2))
    ax, distances = plot.neighbors(index, [0.1, 0], 7), cdist([[0.1, 0]], X[1::2], "minkowski", p=p)
    assert_array_equal(ax.collections[1].get_offsets(), X[1::2][np.argsort(distances[0])[:7]])
    outline = ax.collections[-1].get_paths()[0].vertices
    assert_allclose(cdist([[0.1, 0]], outline, "minkowski", p=p), np.sort(distances[0])[6], 0.02)


def test_median_cuts_halve_their_cells():
    cuts = plot.kdtree(nnkit.KDTree(X[:128], leaf_size=8, split="median"), max_depth=2)
    first, *others = cuts.collections[-1].get_segments()
    left = X[:128, 0] < first[0, 0]
    assert abs(left.sum() - 64) <= 1
    for cut, side in zip(sorted(others, key=lambda ends: ends[0, 0]), (left, ~left), strict=True):
        assert first[0, 0] in cut[:, 0]
        assert abs((X[:128][side, 1] < cut[0, 1]).sum() - 32) <= 1


def test_hyperplanes_and_buckets():
    planes = np.array([[-4, -3.5], [1, 0], [0.1, 1]])
    ax = plot.hyperplanes(nnkit.HyperplaneHasher.from_planes(planes), X)
    for ends, plane in zip(black_lines(ax), planes.T, strict=True):
        assert_allclose(ends @ plane[1:], -plane[0])
    assert legend(ax) == ["00", "01", "10", "11", "Plane"]


def test_bisectors_are_as_far_from_both_centroids():
    model = nnkit.NearestCentroid().fit(X, np.array(["_a", "b", "c"])[y])
    ax = plot.decision_boundary(model, X)
    for ends, pair in zip(black_lines(ax), [[0, 1], [0, 2], [1, 2]], strict=True):
        assert_allclose(*cdist(model.centroids_[pair], ends))
    assert legend(ax) == ["_a", "b", "c", "Centroid", "Bisector"]


@pytest.mark.parametrize("p", [1, 2, 4])
def test_voronoi_cells_have_one_colour_each(p):
    (image,) = plot.voronoi(X[:6], metric="minkowski", p=p).images
    colours, (left, right, bottom, top) = np.asarray(image.get_array()), image.get_extent()
    rows, columns = rng.integers(len(colours), size=(2, 3000))
    shares = (np.column_stack([columns, rows]) + 0.5) / len(colours)
    places = [left, bottom] + shares * [right - left, top - bottom]
    seen = np.column_stack(
        [colours[rows, columns], cdist(places, X[:6], "minkowski", p=p).argmin(1)]
    )
    inside = seen[seen[:, 0] > 0.5]
    assert len(np.unique(inside, axis=0)) == len(np.unique(inside[:, :3], axis=0)) == 6


def test_clusters_show_noise_and_centres():
    data = np.vstack([X, [[30, 30]]])
    model = nnkit.HDBSCAN(20, store_centers="centroid").fit(data)
    ax = plot.clusters(model, data)
    assert legend(ax) == ["0", "1", "2", "Noise", "Centre"]
    assert_array_equal(ax.collections[0].get_offsets(), data[model.labels_ < 0])
    assert_array_equal(ax.collections[2].get_offsets(), model.centroids_)


def test_a_map_takes_classes_or_values():
    model = nnkit.UMAP(n_epochs=5).fit(X)
    ax = plot.embedding(model, pd.Series(y, name="kind"))
    assert (ax.get_xlabel(), legend(ax)) == ("UMAP 1", ["0", "1", "2"])
    assert_array_equal(plot.embedding(model, X[:, 0]).collections[0].get_array(), X[:, 0])
    assert legend(plot.embedding(model, np.arange(150) // 10))[0].startswith("15 classes")


def test_outliers_are_ringed():
    model = nnkit.LocalOutlierFactor(contamination=0.1)
    strange = model.fit_predict(X) < 0
    assert_array_equal(plot.outliers(model, X).lines[0].get_xydata(), X[strange])


def test_the_curves():
    assert legend(plot.k_selection(nnkit.choose_k(X, range(2, 6), random_state=0))) == ["k = 3"]
    ax = plot.k_distances(X, 4, eps=0.5)
    assert_allclose(ax.lines[0].get_ydata(), np.sort(np.sort(cdist(X, X))[:, 4]))
    assert f"{len(nnkit.DBSCAN(0.5).fit(X).core_sample_indices_) / 150:.0%} core" in legend(ax)[0]
    variances = np.linalg.eigvalsh(np.cov(X.T))
    totals = plot.explained_variance(nnkit.PCA().fit(X)).lines[0].get_ydata()
    assert_allclose(totals, [variances[1] / variances.sum(), 1])


def test_silhouettes_follow_the_models_metric():
    model = nnkit.KMeans(3, metric="manhattan", random_state=0).fit(X)
    ax = plot.silhouette(model, X)
    assert_allclose(ax.lines[0].get_xdata(), silhouette_score(X, model.labels_, metric="manhattan"))
    assert len(ax.collections) == 3


@pytest.mark.parametrize("method", ["single", "ward"])
@pytest.mark.parametrize("max_leaves", [12, 500])
def test_the_dendrogram_is_scipys(method, max_leaves):
    model = nnkit.AgglomerativeClustering(3, linkage=method).fit(X)
    ax = plot.dendrogram(model, max_leaves=max_leaves)
    theirs = hierarchy.dendrogram(model.linkage_matrix_, max_leaves, "lastp", no_plot=True)
    assert [label.get_text() for label in ax.get_xticklabels()] == theirs["ivl"]
    links = np.array(ax.collections[0].get_segments())
    assert_allclose(np.sort(links[..., 0], axis=0) * 10 + 5, np.sort(theirs["icoord"], axis=0))
    assert_allclose(np.sort(links[..., 1], axis=0), np.sort(theirs["dcoord"], axis=0))
    assert (links[:, 1, 1] > black_lines(ax)[0][0, 1]).sum() == 2


def test_a_missing_extra_is_named():
    code = "import sys, nnkit; sys.modules['matplotlib'] = None; nnkit.plot"
    assert "install nnkit's 'plot' extra" in run_python(code, check=False).stderr


@pytest.mark.parametrize("name", OF_POINTS)
def test_dollars_in_column_names_are_not_mathematics(name):
    ax = OF_POINTS[name](pd.DataFrame(X, columns=["$ in_$", r"$\out$"]), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$ in_$", r"$\out$")


@pytest.mark.parametrize(
    "draw",
    [
        lambda y, ax: plot.embedding(X, y, ax=ax),
        lambda y, ax: plot.embedding(X, pd.Series(X[:, 0], name=y.name), ax=ax),
        lambda y, ax: plot.clusters(y, X, ax=ax),
        lambda y, ax: plot.silhouette(y, X, ax=ax),
        lambda y, ax: plot.decision_boundary(nnkit.NearestCentroid().fit(X, y), X, y, ax=ax),
    ],
)
def test_nor_are_those_in_labels(draw):
    bands = pd.Series(np.array(["$10-$20", "$_$", "$^$"])[y], name="$ in_$")
    figure = draw(bands, Figure().subplots()).figure
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert texts
    assert not any(text.get_parse_math() for text in texts)
