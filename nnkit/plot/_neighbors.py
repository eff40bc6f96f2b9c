"""One query, and what its neighbours say of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from nnkit._metrics.dataset import check_dataset
from nnkit._metrics.metric import check_place_order
from nnkit._validation import Columns, check_companion, check_team, unnamed_rows
from nnkit.index._auto import knn
from nnkit.index._base import Index, points_of
from nnkit.metrics._distances import pairwise_distances
from nnkit.neighbors._classifier_cv import KNeighborsClassifierCV
from nnkit.neighbors._classifiers import KNeighborsClassifier, training_of
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import (
    Plane,
    check_plane,
    fitted,
    metric_options,
    names_of,
    one_for_each,
    require_two,
)
from nnkit.plot._pipelines import Step
from nnkit.plot._view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_PIXELS = 300
# The view reaches this many times as far from the query as its neighbours do.
_ZOOM = 2.5
# Other points are paler than the neighbours, and have this share of their area.
_PALE, _SMALLER = 0.55, 0.6


def neighbors(
    X: Any,
    q: ArrayLike,
    k: int | None = None,
    *,
    y: ArrayLike | None = None,
    metric: MetricLike | None = None,
    p: float | None = None,
    metric_params: MetricParams = None,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a query, its exact neighbours, the ball that holds them, and their vote.

    Parameters
    ----------
    X : array-like of shape (n, 2), Index, or fitted KNeighborsClassifier or Pipeline
        A classifier brings its rows, classes and settings. A pipeline's are drawn as its
        classifier sees them, after the other steps.
    q : array-like of shape (2,)
        For a pipeline, one row of its input.
    k : int, optional
        By default the classifier's, or 5.
    y : array-like of shape (n,), optional
        The rows' classes; for an index, in the order of its ``ids``.
    metric, p, metric_params
        As for `knn`. By default, the index's or the classifier's, or Euclidean.
    point_size : float, optional
        As for `clusters`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = neighbors([[0, 0], [3, 4], [4, 4], [9, 9]], [3, 0], k=3, y=["a", "b", "b", "c"])
    >>> ax.get_legend().get_title().get_text()
    'Vote: b'
    """
    step = Step.of(X)
    source, own_k, weights = step.model if hasattr(X, "fit") else None, 5, "uniform"
    if source is not None:
        (rows, names), own_y, q = _unpacked(step, q)
        y, weights = own_y if y is None else y, source.weights
        own_k = fitted(source, "n_neighbors_", "n_neighbors")
    elif isinstance(X, Index):
        require_two(X.n_features, "the index")
        source, rows, names = X, check_plane(X.get(X.ids), "The index").points, points_of(X)[1]
    else:
        rows, names = check_plane(X)
    k, options = own_k if k is None else k, metric_options(source, metric, p, metric_params)
    for table, name in ((X, "X"), (q, "q")):
        check_place_order(options["metric"], table, name)
    query = check_companion(q, "q", Columns(2, names, 1), check_team(None))[0]
    if len(query) != 1:
        raise ValueError(f"q must be one point, not {len(query)}.")
    # A parameter that the metric takes from the rows must hold for the outline too.
    data = check_dataset(rows, options["metric"], options["p"], options["metric_params"], None)
    options = data.metric.options
    distances, (found,) = knn(rows, query, k=k, **options)
    labels = None if y is None else one_for_each(y, len(rows), "y")
    voter = None if y is None else KNeighborsClassifier(k, weights=weights, **options).fit(rows, y)

    view = View(np.vstack([query, rows[found]]), names, options["metric"])
    points, (centre,) = view.points(rows), view.points(query)
    view.zoom(centre, points[found] if (points[found] != centre).any() else points, _ZOOM)
    others = np.setdiff1d(np.flatnonzero(view.holds(points)), found)
    area = canvas.dot_area(len(others) + k, point_size) * (1.5 if point_size is None else 1)
    ax, title = view.axes(ax), None
    if voter is None or labels is None:
        canvas.dots(ax, points[others], _SMALLER * area, color=canvas.FAINT)
        canvas.dots(ax, points[found], area, color=canvas.PALETTE[0])
        canvas.key(ax, canvas.FAINT, "Point")
        canvas.key(ax, canvas.PALETTE[0], "Neighbour")
    else:
        colours = _show_vote(ax, voter, query, labels, found, others)
        canvas.dots(ax, points[others], _SMALLER * area, c=colours[others], alpha=_PALE)
        canvas.dots(ax, points[found], area, c=colours[found])
        spokes = [(centre, point) for point in points[found]]
        ax.add_collection(LineCollection(spokes, colors=colours[found], linewidths=0.7, zorder=0))
        title = f"Vote: {voter.predict(query)[0]}"
    canvas.marks(ax, centre[None], "Query")
    _outline(ax, view, query, distances.max(), options)
    return view.finish(ax, title)


def _unpacked(step: Step, q: Any) -> tuple[Plane, NDArray[Any], Any]:
    """Return a classifier's rows and their classes, and the query as it sees it."""
    if not isinstance(step.model, KNeighborsClassifier | KNeighborsClassifierCV):
        raise TypeError(
            f"X must be rows, an index or a kNN classifier, not a {type(step.model).__name__}."
        )
    require_two(fitted(step.model, "n_features_in_"), "the classifier's data")
    rows, labels = training_of(step.model)
    names = names_of(step.model)
    if step.before:
        if np.ndim(q) == 1:
            q = q.to_frame().T.infer_objects() if hasattr(q, "iloc") else [list(q)]
        with unnamed_rows():
            q, names = step.plane(q)
    return Plane(check_plane(rows).points, names), labels, q


def _show_vote(
    ax: Axes,
    voter: KNeighborsClassifier,
    query: Floats,
    labels: NDArray[Any],
    found: Ids,
    others: Ids,
) -> Doubles:
    """List the classes in view with their votes, most first, and return each row's colour."""
    names, codes = voter.classes_, np.searchsorted(voter.classes_, labels)
    votes, seen = (np.bincount(codes[rows], minlength=len(names)) for rows in (found, others))
    shares = np.ravel(voter.predict_proba(query))
    ranked = np.lexsort((-seen, -shares))
    # With few classes, each keeps the colour that it has in other plots.
    colours = canvas.colours(
        np.argsort(ranked) if len(names) > len(canvas.PALETTE) else np.arange(len(names))
    )
    listed = ranked[: min(np.count_nonzero(votes + seen), len(canvas.PALETTE))]
    for code in listed:
        weight = "" if voter.weights in ("uniform", None) else f", {shares[code]:.0%} by weight"
        canvas.key(ax, colours[code], f"{names[code]}: {votes[code]} of {len(found)}{weight}")
    if (n_more := np.count_nonzero(votes + seen) - len(listed)) > 0:
        canvas.note(ax, f"and {n_more:,} more")
    return np.asarray(colours[codes])


def _outline(ax: Axes, view: View, query: Floats, radius: float, options: dict[str, Any]) -> None:
    """Draw the places that are this far from the query."""
    grid = view.pixels(_PIXELS)
    field = np.column_stack([grid, pairwise_distances(view.rows(grid), query, **options)])
    ax.contour(*field.T.reshape(3, _PIXELS, -1), [radius], colors="black", linewidths=0.8)
    unit = " km" * (options["metric"] == "geo_km")
    ax.plot([], [], color="black", linewidth=0.8, label=f"Distance {radius:.3g}{unit}")
