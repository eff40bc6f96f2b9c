"""HDBSCAN's tree of clusters, as icicles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from nnkit.cluster._density.tree import CondensedTree
from nnkit.plot import _canvas as canvas
from nnkit.plot._groups import legend_title, name_groups
from nnkit.plot._inputs import fitted_or_given
from nnkit.plot._pipelines import Step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nnkit._core.runtime.types import Doubles

# An icicle's side has at most this many steps.
_MOST_STEPS = 100
# The picture reaches beyond the first split and the last row by this share of the range between.
_MARGIN = 0.08
# A split is out of view if it is this many times as high as nine tenths of the rows leave.
_WILD = 1000


def condensed_tree(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how `HDBSCAN`'s clusters split and shed rows as the radius shrinks.

    Each cluster is an icicle, as wide as the rows that it still holds. A long, broad one is a
    cluster to trust. Those that were selected are coloured, with all that they split into.

    Parameters
    ----------
    model : fitted HDBSCAN or Pipeline, or CondensedTree
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    Campello, Moulavi, Zimek and Sander (2015). Hierarchical density estimates for data clustering,
    visualization, and outlier detection. ACM Transactions on Knowledge Discovery from Data.

    Examples
    --------
    >>> from nnkit import HDBSCAN
    >>> condensed_tree(HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [6], [7], [8]])).get_xlabel()
    'Rows'
    """
    tree = fitted_or_given(Step.of(model, "condensed_tree_").model, "condensed_tree_")
    if not isinstance(tree, CondensedTree):
        raise TypeError(f"model must be nnkit's HDBSCAN or its tree, not a {type(model).__name__}.")
    bottom, top = _heights_shown(tree)
    births, centres, k = tree.births.clip(bottom, top), _centres(tree), len(tree.selected)
    order = np.lexsort((-tree.exits, tree.homes))
    cuts = np.searchsorted(tree.homes[order], range(1, len(births)))
    exits, splits = (
        np.split(tree.exits[order].clip(bottom, top), cuts),
        np.full(len(births), np.inf),
    )
    splits[tree.parents[1:]] = births[1:]
    icicles = list(map(_icicle, centres, tree.sizes, births, exits, splits))

    labels = np.full(len(births), -1)
    labels[tree.selected] = range(k)
    for node, parent in enumerate(tree.parents.tolist()):
        labels[node] = max(labels[node], labels[parent])
    # With few clusters, each keeps the colour that it has in other plots. Else neighbours differ.
    turns = np.argsort(np.argsort(centres[tree.selected])) if k > len(canvas.PALETTE) else range(k)
    colours = np.vstack([canvas.colours(np.array(turns, np.int64)), to_rgba(canvas.FAINT)])

    ax = canvas.axes_for(ax, ("Rows", "Distance"))
    faces = colours[labels].tolist()
    ax.add_collection(PolyCollection(icicles, facecolors=faces, edgecolors=faces, linewidths=0.3))
    ax.set(xlim=(0, len(tree.homes)), yscale="log", ylim=(bottom, top))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    canvas.plain_log(ax.yaxis)
    largest = np.argsort(-tree.sizes[tree.selected], kind="stable")
    nodes = tree.selected[largest]
    places = zip(largest.tolist(), zip(centres[nodes], births[nodes], strict=True), strict=True)
    name_groups(ax, range(k), colours[:-1], places, "clusters")
    if (labels < 0).any():
        canvas.key(ax, canvas.FAINT, "Not selected")
    return canvas.finish(ax, legend_title("Cluster", k))


def _heights_shown(tree: CondensedTree) -> tuple[float, float]:
    """Return the least and greatest distances to show. Copies leave at 0, which is below both."""
    heights = np.append(tree.exits, tree.births)
    heights = np.sort(heights[(heights > 0) & (heights < np.inf)])
    if len(heights) == 0:
        return 0.1, 10
    low, high = heights[len(heights) // 1000], heights[9 * len(heights) // 10]
    first_split = tree.births.max(where=tree.births / _WILD <= high, initial=high)
    margin = max(first_split / low, 2) ** _MARGIN
    return low / margin, first_split * margin


def _centres(tree: CondensedTree) -> Doubles:
    """Return the middle of each icicle. Children lie side by side under the middle of a parent."""
    parents, sizes = tree.parents.tolist(), tree.sizes.tolist()
    edges = (-np.bincount(tree.parents[1:], tree.sizes[1:], len(sizes)) / 2).tolist()
    centres = [sizes[0] / 2]
    for parent, size in zip(parents[1:], sizes[1:], strict=True):
        centres.append(centres[parent] + edges[parent] + size / 2)
        edges[parent] += size
    return np.array(centres)


def _icicle(centre: float, size: int, birth: float, exits: Doubles, split: float) -> Doubles:
    """Return the outline of a cluster that loses rows at descending `exits`, until any `split`."""
    gone = np.linspace(0, len(exits) - 1, min(len(exits), _MOST_STEPS)).astype(np.int64)
    heights = np.concatenate([[birth], exits[gone], [split] * int(split < np.inf)])
    halves = (size - np.append(0, gone + 1)[: len(heights) - 1]) / 2
    across, down = np.repeat(halves, 2), np.repeat(heights, 2)[1:-1]
    return np.column_stack([centre + np.append(across, -across[::-1]), np.append(down, down[::-1])])
