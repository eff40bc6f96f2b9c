"""Predicting whether k-means gains by screening on leading axes first, and on how many."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from nnkit._core.brute.survey import LEAST_COLUMNS, MOST_COLUMNS, Survey, scattered
from nnkit._engines.leading import cheapest_axes

if TYPE_CHECKING:
    from nnkit._core.brute.axes import Axes
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

# Less work than this does not repay a survey. Fewer pairs for each row do not repay shortening it.
_LEAST_PAIRS, _LEAST_PAIRS_PER_ROW = 8_000_000, 300
_TRIAL_ROWS, _TRIAL_CENTRES = 64, 512
# The model is rough, so axes must promise to cost under this share of the plain screen.
_MOST_COST = 0.7


class Sweeps(NamedTuple):
    """Comparisons of every row with some others, of which only the nearest matter."""

    n_pairs: int
    """For each row, in all."""
    n_rivals: int
    """A pair matters if it is nearer than the nearest of about this many."""
    slowdown: float
    """Of a sweep, against one whose tiles are full and in cache."""


def seeding_sweeps(k: int, n_trials: int) -> Sweeps:
    """Describe k-means++, whose early rounds leave the most pairs."""
    return Sweeps(k * n_trials, k // 4, 2.5)


def lloyd_sweeps(k: int) -> Sweeps:
    """Describe Lloyd's iterations, where bounds spare most pairs after the first two."""
    return Sweeps(2 * k, k // 2, 1)


class LeadingAxes:
    """The axes of (n, d) points in a frame. They are sought once, and only if they may pay."""

    def __init__(self, points: Floats, frame: tuple[Doubles, float], team: Team) -> None:
        self._points, self._frame, self._team = points, frame, team

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._points, *self._frame, self._team)

    def best_for(self, sweeps: Sweeps) -> Axes | None:
        """Return the best axes for these sweeps, or None if none pay."""
        n, d = self._points.shape
        is_large = sweeps.n_pairs >= max(_LEAST_PAIRS_PER_ROW, _LEAST_PAIRS / n)
        if not (is_large and sweeps.n_rivals and LEAST_COLUMNS < d <= MOST_COLUMNS):
            return None
        if not self._survey.widths:
            return None
        rivals = scattered(self._points, min(sweeps.n_rivals, _TRIAL_CENTRES), 0.77)
        shares = self._survey.shares(scattered(self._points, _TRIAL_ROWS, 0.31), rivals, 1)
        return cheapest_axes(self._survey, shares, d, sweeps.slowdown, sweeps.n_pairs, _MOST_COST)
