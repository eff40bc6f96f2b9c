"""Points, coloured by what a model says of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._validation import are_positions, check_unshuffled
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import check_plane, fitted, fitted_or_given, names_of, one_for_each

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


def clusters(model: Any, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw clusters, with their centres and noise.

    Parameters
    ----------
    model : fitted clusterer, or array-like of shape (n,)
        The labels, in which -1 is noise.
    X : array-like of shape (n, 2)
        The rows that were clustered or, if they are wider, a map of them, which shows no centres.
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
    points, names = check_plane(X)
    labels = one_for_each(fitted_or_given(model, "labels_"), len(points), "labels")
    ax, noise, area = canvas.axes_for(ax, names), labels == -1, canvas.dot_area(len(points))
    found, codes = np.unique(labels[~noise], return_inverse=True)
    canvas.dots(ax, points[noise], color=canvas.FAINT, s=area)
    canvas.dots(ax, points[~noise], c=canvas.colours(codes), s=area)
    canvas.name_groups(ax, found.tolist(), "clusters")
    if noise.any():
        canvas.key(ax, canvas.FAINT, "Noise")
    for attribute in ("cluster_centers_", "centroids_", "medoids_"):
        centres = getattr(model, attribute, np.empty((0, 0)))
        if len(centres) and centres.shape[1] == 2:
            check_unshuffled(names, names_of(model), "X")
            canvas.marks(ax, centres, "Centre")
            break
    canvas.show_box(ax, canvas.bounds_of(points))
    return canvas.finish(ax, "Cluster")


def embedding(model: Any, labels: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a map.

    Parameters
    ----------
    model : fitted TSNE or UMAP, or array-like of shape (n, 2)
        The places, such as the output of ``PCA(2).fit_transform``.
    labels : array-like of shape (n,), optional
        Classes, which get a legend; or floats of more than ten values, which get a colour bar.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> embedding([[0, 0], [1, 1], [9, 9]], ["a", "a", "b"]).get_xlabel()
    'Component 1'
    """
    points, names = check_plane(fitted_or_given(model, "embedding_"), "the map")
    values = None if labels is None else one_for_each(labels, len(points), "labels")
    names = None if names and are_positions(names) else names
    stem = type(model).__name__ if hasattr(model, "fit") else "Component"
    ax, title = (
        canvas.axes_for(ax, names or (f"{stem} 1", f"{stem} 2")),
        getattr(labels, "name", ""),
    )
    if values is None:
        canvas.dots(ax, points, color=canvas.PALETTE[0])
    elif values.dtype.kind == "f" and len(np.unique(values)) > len(canvas.PALETTE):
        bar = ax.figure.colorbar(canvas.dots(ax, points, c=values, cmap="viridis"), ax=ax)
        bar.set_label(title, **canvas.AS_WRITTEN)
    else:
        values = values.astype(str) if values.dtype == object else values  # None cannot be sorted
        classes, codes = np.unique(values, return_inverse=True)
        canvas.groups(ax, points, codes, classes.tolist(), "classes")
    canvas.show_box(ax, canvas.bounds_of(points))
    return canvas.finish(ax, title or None)


def outliers(model: Any, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw outlier scores, and ring the rows that the model calls outliers.

    Parameters
    ----------
    model : fitted LocalOutlierFactor, IsolationForest or HDBSCAN
    X : array-like of shape (n, 2)
        The rows that it was fitted to, or a map of them.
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
    points, names = check_plane(X)
    scores = one_for_each(fitted(model, "outlier_scores_"), len(points), "outlier_scores_")
    ax, order = canvas.axes_for(ax, names), np.argsort(scores)
    drawn = canvas.dots(ax, points[order], c=scores[order], cmap="viridis")
    ax.figure.colorbar(drawn, ax=ax, label="Outlier score", location="bottom", shrink=0.6)
    strange = points[-scores < getattr(model, "offset_", -np.inf)]
    if len(strange):
        size = 2.2 * np.sqrt(canvas.dot_area(len(points))) + 1
        rings = {"markersize": size, "markeredgewidth": size / 14, "fillstyle": "none", "zorder": 0}
        many = len(strange) > canvas.MOST_VECTOR_MARKS
        ax.plot(*strange.T, "o", color=canvas.PALETTE[2], label="Outlier", rasterized=many, **rings)
    canvas.show_box(ax, canvas.bounds_of(points))
    return canvas.finish(ax)
