"""The look that all plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import to_rgba_array

from nnkit._metrics.table import pole_of
from nnkit._validation import Names, are_positions

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

    from nnkit._core.runtime.types import Doubles, Floats, Ids

# Ten colours that stay apart under the common kinds of colour blindness (Petroff 2021).
_HEX = "#3f90da #ffa90e #bd1f01 #832db6 #92dadd #a96b59 #e76300 #b9ac70 #717581 #94a4a2"
PALETTE = to_rgba_array(_HEX.split())
FAINT = "#cccccc"
GUIDE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
# Users' text is never read as mathematics.
AS_WRITTEN: dict[str, Any] = {"parse_math": False, "usetex": False}
# More marks than this are saved as an image, even in a vector format.
MOST_VECTOR_MARKS = 5000
_MARGIN = 0.05


def axes_for(ax: Axes | None, names: Names) -> Axes:
    """Return `ax` or a new figure's, labelled with these names or with column numbers."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="compressed")[1]
    x, y = names if names and not are_positions(names) else ("Column 0", "Column 1")
    ax.set_xlabel(x, **AS_WRITTEN)
    ax.set_ylabel(y, **AS_WRITTEN)
    return ax


def colours(codes: Any) -> Doubles:
    """Return the colour of each group number."""
    return np.asarray(PALETTE[codes % len(PALETTE)])


def dot_area(n: int) -> float:
    """Return the area at which each of n points is visible, and together they do not blot."""
    return float(np.clip(12_000 / n, 0.6, 30))


def dots(ax: Axes, points: Doubles, **style: Any) -> PathCollection:
    """Draw points in their own order, so that no group covers another."""
    style.setdefault("s", dot_area(len(points) or 1))
    return ax.scatter(*points.T, linewidths=0, rasterized=len(points) > MOST_VECTOR_MARKS, **style)


def key(ax: Axes, colour: Any, label: str) -> None:
    """Add a legend entry for dots, at a readable size."""
    ax.plot([], [], "o", color=colour, label=label)


def name_groups(ax: Axes, names: Sequence[Any], plural: str) -> None:
    """Add each group to the legend or, if they outnumber the colours, say so."""
    if len(names) > len(PALETTE):
        ax.plot([], [], " ", label=f"{len(names):,} {plural}\n(colours repeat)")
        return
    for code, name in enumerate(names):
        key(ax, PALETTE[code], f" {name}")  # matplotlib hides a label that starts with "_"


def groups(ax: Axes, points: Doubles, codes: Ids, names: Sequence[Any], plural: str) -> None:
    """Draw points in the colours of their groups."""
    dots(ax, points, c=colours(codes))
    name_groups(ax, names, plural)


def marks(ax: Axes, points: Floats, label: str) -> None:
    """Draw a few points that stand out."""
    area = 3 * dot_area(10 * len(points))
    x, y = points.T
    ax.scatter(x, y, area, "black", marker="X", label=label, zorder=3, ec="white", lw=area / 100)


def finish(ax: Axes, title: str | None = None) -> Axes:
    """Put the legend beside the plot, where it hides nothing."""
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**AS_WRITTEN)
    return ax


def bounds_of(points: Doubles) -> Doubles:
    """Return the lower and upper corners of a box around the points, with a margin."""
    low, high = points.min(axis=0), points.max(axis=0)
    spans = np.where(high > low, high - low, (high - low).max() or np.abs(high).max() or 1)
    return np.array([low - _MARGIN * spans, high + _MARGIN * spans])


def show_box(ax: Axes, bounds: Doubles) -> None:
    """Show just this box, undistorted unless that would make it a sliver."""
    ax.set(xlim=bounds[:, 0], ylim=bounds[:, 1])
    width, height = bounds[1] - bounds[0]
    if max(width, height) < 4 * min(width, height):
        ax.set_aspect("equal")


def pixels(bounds: Doubles, size: int, metric: Any) -> Doubles:
    """Return the centres of a box's size x size pixels, row by row from the bottom."""
    x, y = (bounds[0] + np.outer(np.arange(0.5, size) / size, bounds[1] - bounds[0])).T
    pole = pole_of(metric) or np.inf
    return np.stack(np.meshgrid(np.clip(x, -pole, pole), y), axis=-1).reshape(-1, 2)


def line(ax: Axes, normal: Doubles, offset: float, bounds: Doubles, **style: Any) -> None:
    """Draw the line normal @ x + offset = 0 across a box."""
    if not normal.any():
        return
    solved = int(np.argmax(np.abs(normal) * (bounds[1] - bounds[0])))
    ends = bounds.copy()
    ends[:, solved] = -(offset + normal[1 - solved] * bounds[:, 1 - solved]) / normal[solved]
    ax.plot(*ends.T, color="black", linewidth=0.8, **style)
