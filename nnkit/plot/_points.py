"""Points, coloured by what a model says of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib.dates
import numpy as np

from nnkit._validation import are_positions, as_floats, check_flag, check_unshuffled
from nnkit.plot import _canvas as canvas
from nnkit.plot._groups import Groups, legend_title
from nnkit.plot._inputs import check_plane, fitted, fitted_or_given, names_of, one_for_each
from nnkit.plot._pipelines import Step
from nnkit.plot._scales import shaded_dots
from nnkit.plot._view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles


def clusters(
    model: Any, X: ArrayLike, *, point_size: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw clusters, with their centres and noise.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, or array-like of shape (n,)
        The labels, in which -1 is noise.
    X : array-like of shape (n, 2)
        The rows that were clustered or, if they are wider, a map of them, which shows no centres.
        A pipeline that reduces wider rows to two columns may be given those rows.
    point_size : float, optional
        A point's area in square points, as matplotlib's ``s``. By default, less for more points.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = clusters([0, 0, -1], [[0, 0], [1, 1], [9, 9]])
    >>> ax.get_legend().get_texts()[-1].get_text()
    'Noise'
    """
    step = Step.of(model, "labels_")
    labels = fitted_or_given(step.model, "labels_")
    (rows, names), are_its_own = step.drawn(X)
    groups = Groups.of(one_for_each(labels, len(rows), "labels"))
    centres, area = _centres(step, are_its_own), canvas.dot_area(len(rows), point_size)
    if centres is not None:
        check_unshuffled(names, names_of(model), "X")
    view = View(rows, names, getattr(step.model, "metric", None) if are_its_own else None)
    ax = view.axes(ax)
    groups.draw(ax, view.points(rows), area, "clusters", aside=centres is not None)
    if (groups.codes < 0).any():
        canvas.key(ax, canvas.FAINT, "Noise")
    if centres is not None:
        canvas.marks(ax, view.points(centres), "Centre")
    return view.finish(ax, legend_title("Cluster", len(groups.names)))


def _centres(step: Step, are_its_own: bool) -> Doubles | None:
    """Return the model's centres, if it has any in the plane of the points."""
    for attribute in ("cluster_centers_", "centroids_", "medoids_"):
        centres = getattr(step.model, attribute, None)
        if centres is not None and np.shape(centres)[0] and np.shape(centres)[1] == 2:
            centres = centres if are_its_own else step.given_rows(centres)
            return None if np.shape(centres)[1:] != (2,) else np.asarray(centres)
    return None


def embedding(
    model: Any,
    labels: ArrayLike | None = None,
    *,
    numeric: bool | None = None,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a map.

    Parameters
    ----------
    model : fitted TSNE, UMAP or Pipeline, or array-like of shape (n, 2)
        The places, such as the output of ``PCA(2).fit_transform``.
    labels : array-like of shape (n,), optional
        Classes, which get a legend or their names in place; or numbers or dates, which get a
        colour bar. Missing values are grey, as is -1 among classes that count from 0.
    numeric : bool, optional
        Whether ``labels`` are numbers. By default they are if they have more than ten values,
        unless they are categorical, or integers that count up from 0 or 1 as classes do.
    point_size : float, optional
        As for `clusters`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> embedding([[0, 0], [1, 1], [9, 9]], ["a", "a", "b"]).get_xlabel()
    'Component 1'
    """
    model = Step.of(model, "embedding_").model
    rows, names = check_plane(fitted_or_given(model, "embedding_"), "the map")
    values = None if labels is None else one_for_each(labels, len(rows), "labels")
    if numeric is None:
        numeric = values is not None and _are_numbers(labels, values)
    elif check_flag(numeric, "numeric") and values is not None and values.dtype.kind != "M":
        values = as_floats(values, "labels")[0]
    if not names or are_positions(names):
        stem = type(model).__name__ if hasattr(model, "fit") else "Component"
        names = (f"{stem} 1", f"{stem} 2")
    view, area = View(rows, names), canvas.dot_area(len(rows), point_size)
    ax, points, title = view.axes(ax), view.points(rows), getattr(labels, "name", None)
    title = "" if title is None else str(title)
    if values is None:
        canvas.dots(ax, points, area, color=canvas.PALETTE[0])
    elif numeric:
        _draw_numbers(ax, points, area, values, title)
        title = ""
    else:
        groups = Groups.of(values, ()) if _are_signed(values) else Groups.of(values)
        groups.draw(ax, points, area, "classes")
        if (groups.codes < 0).any():
            canvas.key(ax, canvas.FAINT, "No class")
    return view.finish(ax, title or None)


def _are_numbers(labels: Any, values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iufM" or str(getattr(labels, "dtype", "")) == "category":
        return False
    found = np.unique(values[values == values])
    if len(found) <= len(canvas.PALETTE):
        return False
    is_counting = values.dtype.kind in "iu" and -1 <= found[0] <= 1 and (np.diff(found) == 1).all()
    return not is_counting or 2 * len(found) > len(values)


def _are_signed(values: NDArray[Any]) -> bool:
    """Say whether -1 is a class like any other: one of -1 and 1, or above the least."""
    if values.dtype.kind not in "if":
        return False
    return bool((values < -1).any() or (np.abs(values) == 1).all())


def _draw_numbers(ax: Axes, points: Doubles, area: float, values: NDArray[Any], label: str) -> None:
    if values.dtype.kind != "M":
        shaded_dots(ax, points, area, values.astype(np.float64), label)
        return
    dates: Any = matplotlib.dates  # it has no types
    days = dates.date2num(values)
    bar = shaded_dots(ax, points, area, days, label)
    bar.locator = ticks = dates.AutoDateLocator()
    bar.formatter = dates.ConciseDateFormatter(ticks)


def outliers(
    model: Any, X: ArrayLike, *, point_size: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw outlier scores, and ring the rows that the model calls outliers.

    Parameters
    ----------
    model : fitted LocalOutlierFactor, IsolationForest, HDBSCAN or Pipeline
    X : array-like of shape (n, 2)
        The rows that it was fitted to, or a map of them, as for `clusters`.
    point_size : float, optional
        As for `clusters`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import LocalOutlierFactor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1], [9, 9]]
    >>> outliers(LocalOutlierFactor(2).fit(X), X).get_legend().get_texts()[0].get_text()
    'Outlier'
    """
    step = Step.of(model, "outlier_scores_")
    (rows, names), are_its_own = step.drawn(X)
    scores = one_for_each(fitted(step.model, "outlier_scores_"), len(rows), "outlier_scores_")
    view = View(rows, names, getattr(step.model, "metric", None) if are_its_own else None)
    area, points, order = (
        canvas.dot_area(len(rows), point_size),
        view.points(rows),
        scores.argsort(),
    )
    ax, below = view.axes(ax), {"location": "bottom", "shrink": 0.6}
    is_strange = -scores < getattr(step.model, "offset_", -np.inf)
    # A few outliers among many rows are drawn larger, so that their colours can be read.
    large = canvas.dot_area(min(len(rows), 20 * int(is_strange.sum())), point_size)
    areas = np.where(is_strange, large, area)
    shaded_dots(ax, points[order], areas[order], scores[order], "Outlier score", **below)
    if len(strange := points[is_strange]):
        size = 1.8 * np.sqrt(large) + 1
        rings = {"markersize": size, "markeredgewidth": size / 14, "fillstyle": "none", "zorder": 0}
        many = len(strange) > canvas.MOST_VECTOR_MARKS
        ax.plot(*strange.T, "o", color=canvas.PALETTE[2], rasterized=many, **rings)
        ax.plot([], [], "o", color=canvas.PALETTE[2], fillstyle="none", label="Outlier")
    return view.finish(ax)
