"""How searches see the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from nnkit._metrics.metric import check_place_order
from nnkit._metrics.table import METRICS
from nnkit._validation import Columns, check_companion, check_count, check_team
from nnkit.index._auto import knn
from nnkit.index._base import Index, points_of
from nnkit.index._kdtree import KDTree, nodes_of
from nnkit.metrics._distances import pairwise_distances
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import Plane, check_plane, metric_options, require_two

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from nnkit._metrics.parameters import MetricParams
    from nnkit.index._hasher import HyperplaneHasher

_PIXELS = 300
# The view reaches this many times as far from the query as its neighbours do.
_ZOOM = 2.5


def neighbors(
    X: Any,
    q: ArrayLike,
    k: int = 5,
    *,
    metric: str | None = None,
    p: float | None = None,
    metric_params: MetricParams = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a query, its exact neighbours, and the ball that holds them.

    Parameters
    ----------
    X : Index, or array-like of shape (n, 2)
    q : array-like of shape (2,)
    k : int, default 5
    metric, p, metric_params
        As for `knn`. By default, the index's, or Euclidean.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> neighbors([[0, 0], [3, 4], [9, 9]], [3, 0], k=2).get_xlabel()
    'Column 0'
    """
    points, names = _plane_of(X) if isinstance(X, Index) else check_plane(X)
    options = metric_options(X if isinstance(X, Index) else None, metric, p, metric_params)
    for table, name in ((X, "X"), (q, "q")):
        check_place_order(options["metric"], table, name)
    query = check_companion(q, "q", Columns(2, names, 1), check_team(None))[0]
    if len(query) != 1:
        raise ValueError(f"q must be one point, not {len(query)}.")
    distances, rows = knn(points, query, k=k, **options)
    near = points[rows[0]]
    reach = _ZOOM * np.abs(near - query).max() or np.ptp(points, axis=0).max()
    bounds = canvas.bounds_of(np.vstack([query - reach, query + reach]))
    seen = points[((bounds[0] <= points) & (points <= bounds[1])).all(axis=1)]

    ax, area = canvas.axes_for(ax, names), canvas.dot_area(len(seen))
    canvas.dots(ax, seen, color=canvas.FAINT, s=area)
    canvas.dots(ax, near, color=canvas.PALETTE[0], s=area)
    canvas.key(ax, canvas.FAINT, "Point")
    canvas.key(ax, canvas.PALETTE[0], "Neighbour")
    canvas.marks(ax, query, "Query")
    grid = canvas.pixels(bounds, _PIXELS, options["metric"])
    field = np.column_stack([grid, pairwise_distances(grid, query, **options)])
    ax.contour(*field.T.reshape(3, _PIXELS, -1), [distances.max()], colors="black", linewidths=0.8)
    ax.plot([], [], color="black", linewidth=0.8, label=f"Distance {distances.max():.3g}")
    canvas.show_box(ax, bounds)
    return canvas.finish(ax)


def kdtree(tree: KDTree, *, max_depth: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw a KD-tree's points and cells. Earlier cuts are thicker.

    Parameters
    ----------
    tree : KDTree
        Of two columns. A small ``leaf_size`` gives more cells.
    max_depth : int, optional
        The number of levels to draw; by default, all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import KDTree
    >>> kdtree(KDTree([[0, 0], [3, 4], [9, 9]], leaf_size=1)).get_xlabel()
    'Column 0'
    """
    if not isinstance(tree, KDTree):
        raise TypeError(f"tree must be a KDTree, not a {type(tree).__name__}.")
    deepest = np.inf if max_depth is None else check_count(max_depth, "max_depth")
    nodes = nodes_of(tree)
    points, names = _plane_of(tree)
    bounds, cuts, widths = canvas.bounds_of(points), [], []
    cells = [(0, 0, bounds)]
    while cells:
        node, depth, box = cells.pop()
        split, left, _, axis, _ = nodes[node]
        if axis >= 0 and depth < deepest:
            lower, upper, cut = box.copy(), box.copy(), box.copy()
            lower[1, axis] = upper[0, axis] = cut[:, axis] = np.clip(split, *box[:, axis])
            cells += [(left, depth + 1, lower), (left + 1, depth + 1, upper)]
            cuts.append(cut)
            widths.append(max(2.2 * 0.8**depth, 0.3))

    ax = canvas.axes_for(ax, names)
    canvas.dots(ax, points, color=canvas.PALETTE[0])
    canvas.key(ax, canvas.PALETTE[0], "Point")
    ax.add_collection(LineCollection(cuts, colors="black", linewidths=widths))
    ax.plot([], [], color="black", label="Cut")
    canvas.show_box(ax, bounds)
    return canvas.finish(ax)


def hyperplanes(hasher: HyperplaneHasher, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a hasher's planes over points, which are coloured by bucket.

    Parameters
    ----------
    hasher : HyperplaneHasher
        Fitted to two columns.
    X : array-like of shape (n, 2)
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import HyperplaneHasher
    >>> X = [[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]]
    >>> hasher = HyperplaneHasher(2, random_state=0).fit(X)
    >>> hyperplanes(hasher, X).get_legend().get_title().get_text()
    'Bucket'
    """
    points, names = check_plane(X)
    buckets, codes = np.unique(hasher.transform(X), axis=0, return_inverse=True)
    bits = np.unpackbits(buckets, axis=1, count=hasher.planes_.shape[1])
    ax, bounds = canvas.axes_for(ax, names), canvas.bounds_of(points)
    canvas.groups(ax, points, codes.ravel(), ["".join(map(str, row)) for row in bits], "buckets")
    for i, plane in enumerate(hasher.planes_.T):
        canvas.line(ax, plane[1:], plane[0], bounds, label=None if i else "Plane")
    canvas.show_box(ax, bounds)
    return canvas.finish(ax, "Bucket")


def _plane_of(index: Index) -> Plane:
    require_two(index.n_features, "the index")
    if METRICS[index.metric].embedding or index.metric_params:
        raise ValueError(
            f"An index with metric={index.metric!r} does not hold points as they lie in the plane. "
            "Give plot.neighbors the rows themselves, and the metric."
        )
    points, names = points_of(index)
    return Plane(check_plane(points, "The index").points, names)
