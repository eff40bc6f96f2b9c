"""The plane, divided by the answer at each place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._metrics.metric import check_place_order
from nnkit._metrics.table import pole_of
from nnkit._validation import check_names, column_labels, unnamed_rows
from nnkit.index._auto import knn
from nnkit.neighbors._centroid import NearestCentroid
from nnkit.plot import _canvas as canvas
from nnkit.plot._groups import Groups, legend_title
from nnkit.plot._inputs import (
    check_plane,
    fitted,
    fitted_or_given,
    metric_options,
    names_of,
    one_for_each,
    require_two,
)
from nnkit.plot._pipelines import Step
from nnkit.plot._view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_PIXELS = 600
_TINT = 0.25
# With more classes than this, the bisectors would hide the regions.
_MOST_BISECTED = 5


def decision_boundary(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the region that a classifier gives to each class.

    A Euclidean `NearestCentroid` of up to five classes also shows the bisectors between them.

    Parameters
    ----------
    model : fitted classifier or Pipeline
        Of two columns.
    X : array-like of shape (n, 2)
        The points to show, which set the extent. A pipeline that reduces wider rows to two columns
        may be given those rows.
    y : array-like of shape (n,), optional
        Their classes; by default, those predicted.
    point_size : float, optional
        As for `clusters`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import NearestCentroid
    >>> X, y = [[0, 0], [1, 1], [8, 8], [9, 9]], ["a", "a", "b", "b"]
    >>> ax = decision_boundary(NearestCentroid().fit(X, y), X, y)
    >>> ax.get_legend().get_title().get_text()
    'Class'
    """
    step = Step.of(model)
    (rows, names), are_its_own = step.drawn(X)
    classifier, asked = step.model, step.model if are_its_own else model
    require_two(fitted(asked, "n_features_in_"), "the model's data")
    if not step.before or not are_its_own:
        check_names(names, names_of(asked), "X")
    metric = getattr(classifier, "metric", None) if are_its_own else None
    view, area = (
        View(rows, names or names_of(asked), metric),
        canvas.dot_area(len(rows), point_size),
    )
    grid = view.rows(pixels := view.pixels(_PIXELS))
    if names and not are_its_own:  # a step may pick its columns by name
        make: Any = getattr(X, "from_pydict", type(X))  # Arrow's, or else pandas's or polars's
        grid = make(dict(zip(column_labels(X), grid.T, strict=True)))
    with unnamed_rows():
        answers = asked.predict(grid)
        labels = model.predict(X) if y is None else one_for_each(y, len(rows), "y")
    if answers.ndim != 1 or not hasattr(classifier, "classes_"):
        raise TypeError("model must be a classifier with one output. For centres, use voronoi.")
    classes, codes = np.unique(np.concatenate([answers, labels]), return_inverse=True)
    regions = Groups(classes.tolist(), codes[: len(answers)])

    ax = view.axes(ax)
    colours = _paint(ax, regions, pixels, view)
    Groups(regions.names, codes[len(answers) :]).draw(
        ax, view.points(rows), area, "classes", colours
    )
    if isinstance(classifier, NearestCentroid):
        centroids = classifier.centroids_ if are_its_own else step.given_rows(classifier.centroids_)
        if centroids is not None:
            canvas.marks(ax, view.points(centroids), "Centroid")
        has_lines = metric in ("euclidean", "l2") and len(classes) <= _MOST_BISECTED
        for i, pair in enumerate(_touching(regions.codes) if has_lines else ()):
            label = None if i else "Bisector"
            view.line(ax, *classifier.hyperplane(*classes[pair]), linestyle="--", label=label)
    return view.finish(ax, legend_title("Class", len(classes)))


def voronoi(
    sites: Any,
    X: ArrayLike | None = None,
    *,
    metric: MetricLike | None = None,
    p: float | None = None,
    metric_params: MetricParams = None,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cell of the places that are nearest to each site.

    Parameters
    ----------
    sites : array-like of shape (k, 2), or fitted KMeans, NearestCentroid or Pipeline
    X : array-like of shape (n, 2), optional
        Points to show as well. A pipeline's are drawn as its last step sees them.
    metric, p, metric_params
        As for `knn`. By default, the model's, or Euclidean.
    point_size : float, optional
        As for `clusters`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> voronoi([[0, 0], [3, 4], [9, 1]], metric="manhattan").get_legend().get_title().get_text()
    'Manhattan'
    """
    step = Step.of(sites, "cluster_centers_", "centroids_")
    sites = step.model
    centres, names = check_plane(fitted_or_given(sites, "cluster_centers_", "centroids_"), "sites")
    rows, own_names = (centres[:0], None) if X is None else step.plane(X)
    names = None if step.before else names or names_of(sites)
    check_names(own_names, names, "X")
    options = metric_options(sites, metric, p, metric_params)
    for table, name in ((sites, "sites"), (X, "X")):
        check_place_order(options["metric"], table, name)
    view = View(np.vstack([centres, rows]), names or own_names, options["metric"])
    area, pixels = canvas.dot_area(len(rows), point_size), view.pixels(_PIXELS)
    nearest = knn(centres, np.vstack([view.rows(pixels), rows]), k=1, **options).indices[:, 0]
    ax = view.axes(ax)
    colours = _paint(ax, Groups(range(len(centres)), nearest[: len(pixels)]), pixels, view)
    if len(rows):
        canvas.dots(ax, view.points(rows), area, c=colours[nearest[len(pixels) :]])
    canvas.marks(ax, view.points(centres), "Site")
    name = options["metric"] if isinstance(options["metric"], str) else ""
    power = f", p = {options['p']:g}" if name == "minkowski" else ""
    return view.finish(ax, "Great circle" if pole_of(name) else name.capitalize() + power)


def _paint(ax: Axes, regions: Groups, pixels: Doubles, view: View) -> Doubles:
    """Tint and outline the region of each pixel, and return the regions' colours."""
    colours, codes = regions.colours(ax, pixels), regions.codes.reshape(_PIXELS, _PIXELS)
    image = 1 - _TINT * (1 - colours[codes, :3])
    image[1:][codes[1:] != codes[:-1]] = image[:, 1:][codes[:, 1:] != codes[:, :-1]] = 0.2
    (left, bottom), (right, top) = view.bounds
    ax.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect=ax.get_aspect())
    return colours


def _touching(codes: Ids) -> Ids:
    """Return the pairs of regions that share an edge."""
    regions = codes.reshape(_PIXELS, _PIXELS)
    sides = [np.stack([grid[1:], grid[:-1]], axis=-1) for grid in (regions, regions.T)]
    pairs = np.concatenate(sides).reshape(-1, 2)
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
