"""Scales on which numbers stay readable, however skewed or wild some are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize

from nnkit.plot import _canvas as canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar

    from nnkit._core.runtime.types import Doubles

# Positive numbers are skewed if the top of the scale is this many times their median.
_SKEWED = 15
# A scale reaches beyond the middle 98% by at most this factor, or if it is linear this many spans.
_LOG_REACH, _LINEAR_REACH = 100, 2


class Scale(NamedTuple):
    """The range of values to show, and whether to show their logarithms."""

    low: float
    high: float
    is_log: bool

    @classmethod
    def of(cls, values: Doubles) -> Scale:
        """Choose a scale for the finite values."""
        values = np.sort(values[np.isfinite(values)])
        if len(values) == 0:
            return cls(0, 1, False)
        positive = values[values > 0]
        if values[0] >= 0 and len(positive):
            low, high = _middle(positive)
            high = positive[positive <= _LOG_REACH * high][-1]
            if high > _SKEWED * positive[len(positive) // 2]:
                return cls(low, high, True)
        low, high = _middle(values)
        reach = _LINEAR_REACH * (high - low) or np.inf
        tame = values[(low - reach <= values) & (values <= high + reach)]
        return cls(tame[0], tame[-1], False)


def _middle(ascending: Doubles) -> tuple[float, float]:
    """Return the ends of the middle 98%, which leaves out one value at each end of ten or more."""
    tail = (len(ascending) + 90) // 100
    return ascending[tail], ascending[-1 - tail]


def shaded_dots(
    ax: Axes, points: Doubles, area: float | Doubles, values: Doubles, label: str, **placing: Any
) -> Colorbar:
    """Draw points in the colours of their values, or grey for NaN, and add a colour bar."""
    low, high, is_log = Scale.of(values)
    drawn = canvas.dots(
        ax,
        points,
        area,
        c=np.maximum(values, low / 2) if is_log else values,
        norm=(LogNorm if is_log else Normalize)(low, high),
        cmap=colormaps["viridis"].with_extremes(bad=canvas.FAINT),
        plotnonfinite=True,
    )
    beyond = ("neither", "min", "max", "both")[(values < low).any() + 2 * (values > high).any()]
    bar = ax.figure.colorbar(drawn, ax=ax, extend=beyond, **placing)
    if is_log:
        canvas.plain_log(bar.ax.yaxis if bar.orientation == "vertical" else bar.ax.xaxis)
    bar.set_label(label, **canvas.AS_WRITTEN)
    return bar
