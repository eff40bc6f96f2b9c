"""The top of a linkage, as a tree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from nnkit._core.linkage.dendrogram import first_rows
from nnkit._validation import check_count
from nnkit.cluster._hierarchy.linkage import check_linkage, cut_tree
from nnkit.plot import _canvas as canvas
from nnkit.plot._groups import legend_title, name_groups
from nnkit.plot._inputs import fitted_or_given, one_for_each
from nnkit.plot._pipelines import Step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nnkit._core.runtime.types import Doubles, Ids

# The leaves that are drawn by default: of any tree, and of one whose rows can all be named.
_MOST_LEAVES, _MOST_NAMED = 40, 100
_INCHES_A_LEAF = 0.125
_LONGEST_NAME = 40


def dendrogram(
    model: Any,
    *,
    labels: Any = None,
    n_clusters: int | None = None,
    distance: float | None = None,
    max_leaves: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the last merges of a linkage, and its cut.

    Parameters
    ----------
    model : fitted AgglomerativeClustering or Pipeline, or array-like of shape (n - 1, 4)
        The linkage matrix. An `HDBSCAN` has one too, but `condensed_tree` shows its clusters.
    labels : array-like of shape (n,), or pandas.DataFrame, optional
        A name for each row. A frame gives its index.
    n_clusters, distance
        The cut, as for `cut_tree`. By default, an `AgglomerativeClustering`'s own.
    max_leaves : int, optional
        Earlier merges are folded into leaves, which show their sizes in brackets, after the name
        of their first row. By default 40, or every row if there are ``labels`` for up to 100.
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
    model = Step.of(model, "linkage_matrix_").model
    Z = check_linkage(fitted_or_given(model, "linkage_matrix_"))
    n = len(Z) + 1
    if labels is not None:
        is_frame = hasattr(labels, "iloc") and labels.ndim == 2
        labels = one_for_each(labels.index if is_frame else labels, n, "labels")
    if max_leaves is None:
        max_leaves = n if labels is not None and n <= _MOST_NAMED else _MOST_LEAVES
    first_shown = 2 * n - min(check_count(max_leaves, "max_leaves"), n)
    clusters = None
    if n_clusters is not None or distance is not None:
        clusters = cut_tree(Z, n_clusters=n_clusters, distance=distance)
    elif hasattr(model, "n_clusters_"):
        clusters, distance = model.labels_, model.distance_threshold
    children, sizes = Z[:, :2].astype(np.int64), np.append(np.ones(n), Z[:, 3])
    leaves, firsts = _leaves(children, first_shown), first_rows(Z)
    tops = {node: (float(x), 0.0) for x, node in enumerate(leaves)}
    links = []
    for node in range(first_shown, 2 * n - 1):
        left, right, height = *(tops[child] for child in children[node - n]), Z[node - n, 2]
        links.append([left, (left[0], height), (right[0], height), right])
        tops[node] = (left[0] + right[0]) / 2, height

    title = "Row, or (number of rows)" if labels is None else ""
    inches = (min(1.5 + _INCHES_A_LEAF * len(leaves), 30), 5)
    ax = canvas.axes_for(ax, (title, "Distance"), inches if len(leaves) > _MOST_LEAVES else None)
    lines = ax.add_collection(LineCollection(links, colors="0.3"))
    texts = [_caption(firsts[node], int(sizes[node]), labels) for node in leaves]
    ax.set_xticks(range(len(leaves)), texts, rotation=90, fontsize="x-small", **canvas.AS_WRITTEN)
    if clusters is not None:
        k = int(clusters.max()) + 1
        height = _height_for(Z, k) if distance is None else distance
        ax.update_datalim([(0, height)])
    ax.autoscale_view()
    ax.set(xlim=(-1, len(leaves)), ylim=(0, None))
    if clusters is None:
        return canvas.finish(ax)
    owners, counts = clusters[firsts], np.bincount(clusters)
    stems = sorted((*tops[x], owners[x]) for x in tops if sizes[x] == counts[owners[x]])
    # With few clusters, each keeps the colour that it has in other plots. Else neighbours differ.
    turns, shown = np.arange(k), [owner for _, _, owner in stems]
    if k > len(canvas.PALETTE):
        turns[shown] = range(len(shown))
    colours, is_within = canvas.colours(turns), sizes <= counts[owners]
    lines.set_color(
        [colours[owners[x]] if is_within[x] else "0.3" for x in range(first_shown, len(sizes))]
    )
    rises = [[(x, top), (x, max(top, height))] for x, top, _ in stems]
    ax.add_collection(LineCollection(rises, colors=colours[shown]), autolim=False)
    name_groups(ax, range(k), colours, ((j, (x, height)) for x, _, j in stems), "clusters")
    ax.axhline(height, label="Cut", **canvas.GUIDE)
    return canvas.finish(ax, legend_title("Cluster", k))


def _caption(row: int, size: int, labels: Any) -> str:
    """Return the text under a leaf of `size` rows, of which this is the first."""
    if labels is None:
        return str(row) if size == 1 else f"({size:,})"
    name = str(labels[row])
    name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return name if size == 1 else f"{name} ({size:,})"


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
