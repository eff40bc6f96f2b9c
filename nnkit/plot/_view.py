"""Where rows of two columns lie on the page."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import Formatter

from nnkit._metrics.table import pole_of
from nnkit._validation import Names, are_positions, latitude_column
from nnkit.plot import _canvas as canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nnkit._core.runtime.types import Doubles, Floats, Mask

_MARGIN = 0.05
# A row is out of view if it is this many spans of the middle nine tenths beyond them.
_WILD = 50
# A map is centred off the prime meridian if that leaves at most this share of its width.
_NARROWER = 0.75
# Near a pole, a degree of longitude is drawn no shorter than this share of one of latitude.
_LEAST_DEGREE = 0.25


class View:
    """The box around some rows, without any wild ones.

    Places, which the metric or the columns' names may show them to be, have longitude across.
    """

    def __init__(self, rows: Doubles, names: Names, metric: Any = None) -> None:
        self._pole, latitude = pole_of(metric), latitude_column(names)
        names = names if names and not are_positions(names) else None
        self._is_map = bool(self._pole) or latitude is not None
        self._order = slice(None, None, -1 if self._pole or latitude == 0 else 1)
        unnamed = ("Latitude", "Longitude") if self._pole else ("Column 0", "Column 1")
        self._labels = (names or unnamed)[self._order]
        self._turn = 360 if self._pole in (None, 90) else 2 * math.pi
        self._meridian = _middle_longitude(rows[:, 1], self._turn) if self._pole else 0
        points = self.points(rows)
        low = np.quantile(points, 0.05, axis=0, method="higher")
        high = np.quantile(points, 0.95, axis=0, method="lower")
        reach = np.where(high > low, _WILD * (high - low), np.inf)
        is_tame = ((low - reach <= points) & (points <= high + reach)).all(axis=1)
        self.bounds, self._n_wild = _bounds_of(points[is_tame]), int(np.sum(~is_tame))

    def points(self, rows: Floats) -> Doubles:
        """Return where rows are drawn: across, and up."""
        points = np.array(rows[:, self._order], np.float64)
        if self._pole:
            points[:, 0] -= self._turn * np.round((points[:, 0] - self._meridian) / self._turn)
        return points

    def rows(self, points: Doubles) -> Doubles:
        """Return the rows that are drawn at these points. Beyond a pole, it is the pole."""
        rows = points[:, self._order].copy()
        if self._pole:
            rows[:, 0] = rows[:, 0].clip(-self._pole, self._pole)
        return rows

    def holds(self, points: Doubles) -> Mask:
        """Mark the points that are in view."""
        return np.asarray(((self.bounds[0] <= points) & (points <= self.bounds[1])).all(axis=1))

    def zoom(self, centre: Doubles, points: Doubles, factor: float) -> None:
        """Show a square around a point, which reaches `factor` times as far as these do."""
        scale = np.array([self._across(centre[1]), 1])
        reach = factor * np.abs((points - centre) * scale).max() / scale
        self.bounds, self._n_wild = _bounds_of(np.array([centre - reach, centre + reach])), 0

    def _across(self, latitude: float) -> float:
        """Return the length of a unit across the page, in units up it."""
        if not self._is_map or abs(latitude) > self._turn / 4:
            return 1
        return max(math.cos(latitude * 2 * math.pi / self._turn), _LEAST_DEGREE)

    def axes(self, ax: Axes | None) -> Axes:
        """Return `ax` or a new figure's, showing the box: undistorted, unless that is a sliver."""
        across = self._across(self.bounds[:, 1].mean())
        width, height = (self.bounds[1] - self.bounds[0]) * [across, 1]
        is_true = max(width, height) < 4 * min(width, height)
        is_wide = is_true and width > 1.8 * height
        ax = canvas.axes_for(ax, self._labels, (10, 1 + 8 * height / width) if is_wide else None)
        ax.set(xlim=self.bounds[:, 0], ylim=self.bounds[:, 1])
        if is_true:
            ax.set_aspect(1 / across)
        if self._pole and abs(self._meridian) > self._turn / 4:
            ax.xaxis.set_major_formatter(_Longitudes(self._turn))
        return ax

    def finish(self, ax: Axes, title: str | None = None) -> Axes:
        """Add the legend, with a count of any rows that are out of view."""
        if self._n_wild:
            canvas.note(ax, f"{self._n_wild:,} far out of view")
        return canvas.finish(ax, title)

    def pixels(self, size: int) -> Doubles:
        """Return the centres of the box's size x size pixels, line by line from the bottom."""
        low, high = self.bounds
        x, y = (low + np.outer(np.arange(0.5, size) / size, high - low)).T
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def line(self, ax: Axes, normal: Doubles, offset: float, **style: Any) -> None:
        """Draw the line on which normal @ row + offset = 0 across the box."""
        if not normal.any():
            return
        normal, ends = normal[self._order], self.bounds.copy()
        solved = int(np.argmax(np.abs(normal) * (ends[1] - ends[0])))
        ends[:, solved] = -(offset + normal[1 - solved] * ends[:, 1 - solved]) / normal[solved]
        ax.plot(*ends.T, color="black", linewidth=0.8, **style)


class _Longitudes(Formatter):
    """Counts down from 180 again, beyond the date line."""

    def __init__(self, turn: float) -> None:
        self._turn = turn

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{x - self._turn * round(x / self._turn):.8g}")


def _middle_longitude(longitudes: Doubles, turn: float) -> float:
    """Return the middle of the longitudes: across the date line, if that is much narrower."""
    around = np.sort(longitudes % turn)
    gaps = np.diff(around, append=around[0] + turn)
    widest = np.argmax(gaps)
    if turn - gaps[widest] >= _NARROWER * np.ptp(longitudes):
        return float(longitudes.min() + longitudes.max()) / 2
    return float(math.remainder(around[widest] + (gaps[widest] + turn) / 2, turn))


def _bounds_of(points: Doubles) -> Doubles:
    """Return the lower and upper corners of a box around the points, with a margin."""
    low, high = points.min(axis=0), points.max(axis=0)
    spans = np.where(high > low, high - low, (high - low).max() or np.abs(high).max() or 1)
    return np.array([low - _MARGIN * spans, high + _MARGIN * spans])
