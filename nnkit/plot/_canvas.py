"""The look that all plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from nnkit._validation import check_positive

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.collections import PathCollection

    from nnkit._core.runtime.types import Doubles, Floats

# Eight colours that stay apart under the common kinds of colour blindness (Petroff 2021), then a
# dark green and a pink in place of his greys. Grey is kept for noise.
_HEX = "#3f90da #ffa90e #bd1f01 #832db6 #92dadd #a96b59 #e76300 #b9ac70 #00694f #f79ad3"
PALETTE = to_rgba_array(_HEX.split())
FAINT = "#cccccc"
GUIDE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
# Users' text is never read as mathematics.
AS_WRITTEN: dict[str, Any] = {"parse_math": False, "usetex": False}
# More marks than this are saved as an image, even in a vector format.
MOST_VECTOR_MARKS = 5000
# A new figure widens for a legend of more inches than this. A user's figure keeps its size.
_LEGEND_INCHES = 1.2
_MAY_GROW: WeakSet[Axes] = WeakSet()


def axes_for(
    ax: Axes | None, labels: Sequence[str], inches: tuple[float, float] | None = None
) -> Axes:
    """Return `ax`, or a new figure's, which may be sized in `inches`, with these labels."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=inches, layout="compressed")[1]
        _MAY_GROW.add(ax)
    ax.set_xlabel(labels[0], **AS_WRITTEN)
    ax.set_ylabel(labels[1], **AS_WRITTEN)
    return ax


def colours(codes: Any) -> Doubles:
    """Return the colour of each group number."""
    return np.asarray(PALETTE[codes % len(PALETTE)])


def dot_area(n: int, point_size: float | None = None) -> float:
    """Return the user's `point_size`, or an area at which n points are visible and do not blot."""
    if point_size is not None:
        return check_positive(point_size, "point_size", most=1e6)
    return float(np.clip(12_000 / max(n, 1), 0.6, 30))


def dots(ax: Axes, points: Doubles, area: float | Doubles, **style: Any) -> PathCollection:
    """Draw points in their own order, so that no group covers another."""
    is_image = len(points) > MOST_VECTOR_MARKS
    return ax.scatter(points[:, 0], points[:, 1], area, linewidths=0, rasterized=is_image, **style)


def key(ax: Axes, colour: Any, label: str) -> None:
    """Add a legend entry for dots, at a readable size."""
    is_hidden = label[:1] in ("", "_")  # matplotlib would leave it out
    ax.plot([], [], "o", color=colour, label=" " * is_hidden + label)


def note(ax: Axes, text: str) -> None:
    """Add a legend entry that is only words."""
    ax.plot([], [], " ", label=text)


def marks(ax: Axes, points: Floats, label: str) -> None:
    """Draw a few points that stand out."""
    area = 3 * dot_area(10 * len(points) * (1 + len(points) // 20))
    x, y = points.T
    ax.scatter(x, y, area, "black", marker="X", label=label, zorder=3, ec="white", lw=area / 100)


def plain_log(axis: Axis) -> None:
    """Give a logarithmic axis plain numbers, and more of them if its range is short."""
    low, high = axis.get_view_interval()
    if high < 1e6 * low:
        steps = range(1, 10) if high < 8 * low else (1, 2, 5) if high < 1e3 * low else (1,)
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_formatter(NullFormatter())


def finish(ax: Axes, title: str | None = None) -> Axes:
    """Put the legend beside the plot, where it hides nothing."""
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**AS_WRITTEN)
        if ax in _MAY_GROW and isinstance(figure := ax.figure, Figure):
            excess = legend.get_window_extent().width / figure.dpi - _LEGEND_INCHES
            figure.set_figwidth(figure.get_figwidth() + max(excess, 0))
    _MAY_GROW.discard(ax)
    return ax
