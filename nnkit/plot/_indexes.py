"""How searches see the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.collections import LineCollection

from nnkit._metrics.table import METRICS, main_name
from nnkit._validation import check_count
from nnkit.index._base import Index, points_of
from nnkit.index._kdtree import KDTree, nodes_of
from nnkit.plot import _canvas as canvas
from nnkit.plot._groups import Groups, legend_title
from nnkit.plot._inputs import Plane, check_plane, require_two
from nnkit.plot._view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from nnkit.index._hasher import HyperplaneHasher


def kdtree(
    tree: KDTree,
    *,
    max_depth: int | None = None,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a KD-tree's points and cells. Earlier cuts are thicker.

    Parameters
    ----------
    tree : KDTree
        Of two columns. A small ``leaf_size`` gives more cells.
    max_depth : int, optional
        The number of levels to draw; by default, all.
    point_size : float, optional
        As for `clusters`.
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
    rows, names = _plane_of(tree)
    view, area, cuts, widths = View(rows, names), canvas.dot_area(len(rows), point_size), [], []
    cells = [(0, 0, view.rows(view.bounds))]
    while cells:
        node, depth, box = cells.pop()
        split, left, _, axis, _ = nodes[node]
        if axis >= 0 and depth < deepest:
            lower, upper, cut = box.copy(), box.copy(), box.copy()
            lower[1, axis] = upper[0, axis] = cut[:, axis] = np.clip(split, *box[:, axis])
            cells += [(left, depth + 1, lower), (left + 1, depth + 1, upper)]
            cuts.append(view.points(cut))
            widths.append(max(2.2 * 0.8**depth, 0.3))

    ax = view.axes(ax)
    canvas.dots(ax, view.points(rows), area, color=canvas.PALETTE[0])
    canvas.key(ax, canvas.PALETTE[0], "Point")
    ax.add_collection(LineCollection(cuts, colors="black", linewidths=widths))
    ax.plot([], [], color="black", label="Cut")
    return view.finish(ax)


def hyperplanes(
    hasher: HyperplaneHasher,
    X: ArrayLike,
    *,
    point_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a hasher's planes over points, which are coloured by bucket.

    Parameters
    ----------
    hasher : HyperplaneHasher
        Fitted to two columns.
    X : array-like of shape (n, 2)
    point_size : float, optional
        As for `clusters`.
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
    rows, names = check_plane(X)
    buckets, codes = np.unique(hasher.transform(X), axis=0, return_inverse=True)
    bits = np.unpackbits(buckets, axis=1, count=hasher.planes_.shape[1])
    view, area = View(rows, names), canvas.dot_area(len(rows), point_size)
    ax, groups = view.axes(ax), Groups(["".join(map(str, row)) for row in bits], codes.ravel())
    groups.draw(ax, view.points(rows), area, "buckets")
    for i, plane in enumerate(hasher.planes_.T):
        view.line(ax, plane[1:], plane[0], label=None if i else "Plane")
    return view.finish(ax, legend_title("Bucket", len(bits)))


def _plane_of(index: Index) -> Plane:
    require_two(index.n_features, "the index")
    if main_name(index.metric) and (METRICS[index.metric].embedding or index.metric_params):
        raise ValueError(
            f"An index with metric={index.metric!r} does not hold points as they lie in the plane. "
            "Build it with metric='euclidean'."
        )
    points, names = points_of(index)
    return Plane(check_plane(points, "The index").points, names)
