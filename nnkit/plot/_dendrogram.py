"""The top of a linkage, as a tree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from nnkit._core.linkage.dendrogram import first_rows
from nnkit._validation import check_count
from nnkit.cluster._hierarchy.linkage import check_linkage, cut_tree
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import fitted_or_given

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nnkit._core.runtime.types import Doubles, Ids


def dendrogram(
    model: Any,
    *,
    n_clusters: int | None = None,
    distance: float | None = None,
    max_leaves: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw the last merges of a linkage, and its cut.

    Parameters
    ----------
    model : fitted AgglomerativeClustering or HDBSCAN, or array-like of shape (n - 1, 4)
        The linkage matrix.
    n_clusters, distance
        The cut, as for `cut_tree`. By default, an `AgglomerativeClustering`'s own.
    max_leaves : int, default 40
        Earlier merges are folded into leaves, which show their sizes in brackets.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import AgglomerativeClustering
    >>> dendrogram(AgglomerativeClustering(2).fit([[0], [1], [8], [9]])).get_ylabel()
    'Distance'
    """
    Z = check_linkage(fitted_or_given(model, "linkage_matrix_"))
    n = len(Z) + 1
    first_shown = 2 * n - min(check_count(max_leaves, "max_leaves"), n)
    labels = None
    if n_clusters is not None or distance is not None:
        labels = cut_tree(Z, n_clusters=n_clusters, distance=distance)
    elif hasattr(model, "n_clusters_"):
        labels, distance = model.labels_, model.distance_threshold
    children, sizes = Z[:, :2].astype(np.int64), np.append(np.ones(n), Z[:, 3])
    leaves = _leaves(children, first_shown)
    tops = {node: (float(x), 0.0) for x, node in enumerate(leaves)}
    links = []
    for node in range(first_shown, 2 * n - 1):
        left, right, height = *(tops[child] for child in children[node - n]), Z[node - n, 2]
        links.append([left, (left[0], height), (right[0], height), right])
        tops[node] = (left[0] + right[0]) / 2, height

    ax = canvas.axes_for(ax, ("Row, or (number of rows)", "Distance"))
    colours = np.tile([0.3, 0.3, 0.3, 1], (len(links), 1))
    if labels is not None:
        owners, counts = labels[first_rows(Z)[first_shown:]], np.bincount(labels)
        whole = sizes[first_shown:] <= counts[owners]
        colours[whole] = canvas.colours(owners[whole])
        canvas.name_groups(ax, range(len(counts)), "clusters")
        height = _height_for(Z, len(counts)) if distance is None else distance
        ax.axhline(height, label="Cut", **canvas.GUIDE)
    ax.add_collection(LineCollection(links, colors=colours.tolist()))
    texts = [str(node) if node < n else f"({sizes[node]:,.0f})" for node in leaves]
    ax.set_xticks(range(len(leaves)), texts, rotation=90, fontsize="x-small")
    ax.autoscale_view()
    ax.set(xlim=(-1, len(leaves)), ylim=(0, None))
    return canvas.finish(ax, "Cluster")


def _leaves(children: Ids, first_shown: int) -> list[int]:
    """Return the drawn leaves, left to right: the topmost nodes numbered below `first_shown`."""
    leaves, stack = [], [2 * len(children)]
    while stack:
        if (node := stack.pop()) < first_shown:
            leaves.append(node)
        else:
            stack += children[node - len(children) - 1, ::-1].tolist()
    return leaves


def _height_for(Z: Doubles, n_clusters: int) -> float:
    """Return the height half way from the last merge that is made to the next."""
    heights = np.concatenate([[0], Z[:, 2], 1.1 * Z[-1:, 2]])
    return float(heights[len(Z) + 1 - n_clusters :][:2].mean())
