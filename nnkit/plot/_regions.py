"""The plane, divided by the answer at each place."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._metrics.metric import check_place_order
from nnkit._validation import check_names
from nnkit.index._auto import knn
from nnkit.neighbors._centroid import NearestCentroid
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import (
    check_plane,
    fitted,
    fitted_or_given,
    metric_options,
    names_of,
    one_for_each,
    require_two,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.parameters import MetricParams

_PIXELS = 600
_TINT = 0.25


def decision_boundary(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the region that a classifier gives to each class.

    A Euclidean `NearestCentroid` also shows the bisectors between neighbouring classes.

    Parameters
    ----------
    model : fitted classifier
        Of two columns.
    X : array-like of shape (n, 2)
        The points to show, which set the extent.
    y : array-like of shape (n,), optional
        Their classes; by default, those predicted.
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
    require_two(fitted(model, "n_features_in_"), "the model's data")
    points, names = check_plane(X)
    own_names = names_of(model)
    check_names(names, own_names, "X")
    bounds, metric = canvas.bounds_of(points), getattr(model, "metric", None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        answers = model.predict(canvas.pixels(bounds, _PIXELS, metric))
        labels = model.predict(points) if y is None else one_for_each(y, len(points), "y")
    if answers.ndim != 1 or not hasattr(model, "classes_"):
        raise TypeError("model must be a classifier with one output. For centres, use voronoi.")
    classes, codes = np.unique(np.concatenate([answers, labels]), return_inverse=True)
    regions = codes[: len(answers)].reshape(_PIXELS, _PIXELS)

    ax = canvas.axes_for(ax, names or own_names)
    _paint(ax, regions, bounds)
    canvas.groups(ax, points, codes[len(answers) :], classes.tolist(), "classes")
    if isinstance(model, NearestCentroid):
        canvas.marks(ax, model.centroids_, "Centroid")
        for i, pair in enumerate(_touching(regions) if metric in ("euclidean", "l2") else ()):
            label = None if i else "Bisector"
            canvas.line(ax, *model.hyperplane(*classes[pair]), bounds, linestyle="--", label=label)
    return canvas.finish(ax, "Class")


def voronoi(
    sites: Any,
    X: ArrayLike | None = None,
    *,
    metric: str | None = None,
    p: float | None = None,
    metric_params: MetricParams = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cell of the places that are nearest to each site.

    Parameters
    ----------
    sites : array-like of shape (k, 2), or fitted KMeans or NearestCentroid
    X : array-like of shape (n, 2), optional
        Points to show as well.
    metric, p, metric_params
        As for `knn`. By default, the model's, or Euclidean.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> voronoi([[0, 0], [3, 4], [9, 1]], metric="manhattan").get_legend().get_title().get_text()
    'Manhattan'
    """
    centres, names = check_plane(fitted_or_given(sites, "cluster_centers_", "centroids_"), "sites")
    points, own_names = (centres[:0], None) if X is None else check_plane(X)
    names = names or names_of(sites)
    check_names(own_names, names, "X")
    options, bounds = (
        metric_options(sites, metric, p, metric_params),
        canvas.bounds_of(np.vstack([centres, points])),
    )
    for table, name in ((sites, "sites"), (X, "X")):
        check_place_order(options["metric"], table, name)
    nearest = knn(
        centres, canvas.pixels(bounds, _PIXELS, options["metric"]), k=1, **options
    ).indices
    ax = canvas.axes_for(ax, names or own_names)
    _paint(ax, nearest.reshape(_PIXELS, _PIXELS), bounds)
    if len(points):
        canvas.dots(
            ax, points, c=canvas.colours(knn(centres, points, k=1, **options).indices[:, 0])
        )
    canvas.marks(ax, centres, "Site")
    power = f", p = {options['p']:g}" if options["metric"] == "minkowski" else ""
    return canvas.finish(ax, options["metric"].capitalize() + power)


def _paint(ax: Axes, regions: Ids, bounds: Doubles) -> None:
    image = 1 - _TINT * (1 - canvas.colours(regions)[..., :3])
    image[1:][regions[1:] != regions[:-1]] = image[:, 1:][regions[:, 1:] != regions[:, :-1]] = 0.2
    (left, bottom), (right, top) = bounds
    ax.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect="auto")
    canvas.show_box(ax, bounds)


def _touching(regions: Ids) -> Ids:
    """Return the pairs of regions that share an edge."""
    sides = [np.stack([grid[1:], grid[:-1]], axis=-1) for grid in (regions, regions.T)]
    pairs = np.concatenate(sides).reshape(-1, 2)
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
