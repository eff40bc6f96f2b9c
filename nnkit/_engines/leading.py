"""Predicting whether a scan gains by screening on leading axes first, and on how many.

Costs are nanoseconds on one core. A query sweeps every short row, and refines the pairs that are
left, whose share comes from a sample.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.brute.screen import refining_cost, shortening_cost, sweeping_cost
from nnkit._core.brute.survey import (
    LEAST_COLUMNS,
    MOST_COLUMNS,
    TRIAL_POINTS,
    TRIAL_QUERIES,
    Survey,
    trial_rows,
)
from nnkit._engines.sorting import sorting_pays

if TYPE_CHECKING:
    from nnkit._core.brute.axes import Axes
    from nnkit._core.metric.stored import StoredPoints
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

# The search that a lasting engine is built for, unless its k is known: this many, at every point.
TYPICAL_K = 10
# With fewer rows, most are near enough to be refined.
_LEAST_ROWS = 4096
# Fewer queries do not repay shortening the rows, and fewer pairs do not repay a survey.
_LEAST_QUERIES, _LEAST_PAIRS = 400, 20_000_000
# A search's limit starts loose. Over the scan, it leaves what the final one for this many k would.
_LOOSENESS = 3
# The share of pairs that are left grows about as this power of k.
_SHARE_POWER = 0.5
# The model is rough, so axes must promise to cost under this share of the plain screen.
_MOST_COST = 0.8


def queries_for_survey(n: int, d: int) -> float:
    """Return how many queries of n points repay looking for axes, which may be infinity."""
    suits = n >= _LEAST_ROWS and LEAST_COLUMNS < d <= MOST_COLUMNS
    return max(_LEAST_QUERIES, _LEAST_PAIRS / n) if suits else math.inf


def choose_axes(
    points: Floats | StoredPoints,
    centre: Doubles,
    unit: float,
    queries: Floats | None,
    n_queries: float,
    k: int,
    team: Team,
) -> Axes | None:
    """Return the best axes for `n_queries` like these, or like the points; or None if none pay."""
    n, d = points.shape
    rank = _LOOSENESS * k * TRIAL_POINTS / n
    if rank > TRIAL_POINTS / 8 or not (survey := Survey(points, centre, unit, team)).widths:
        return None
    like = points if queries is None or len(queries) < TRIAL_QUERIES else queries
    trial = trial_rows(like, points)
    shares = survey.shares(*trial, math.ceil(rank)) * (rank / math.ceil(rank)) ** _SHARE_POWER
    # A sorted scan sweeps about half the panels, so it affords wider rows.
    is_sorted = n_queries < math.inf and sorting_pays(n, n_queries, k, survey.widths[-1])
    return cheapest_axes(survey, shares, d, 0.5 if is_sorted else 1, n_queries, _MOST_COST)


def cheapest_axes(
    survey: Survey, shares: Doubles, d: int, sweeps: float, n_pairs: float, most_cost: float
) -> Axes | None:
    """Return the cheapest axes, if they cost under the share `most_cost` of the plain screen.

    Each width leaves its entry of `shares` of the pairs. A pair costs this many `sweeps` of its
    codes, and each row is shortened once for `n_pairs` of them.
    """
    costs = [
        sweeps * sweeping_cost(width)
        + share * refining_cost(d)
        + shortening_cost(d, width) / n_pairs
        for width, share in zip(survey.widths, shares, strict=True)
    ]
    best = int(np.argmin(costs))
    pays = costs[best] < most_cost * sweeps * sweeping_cost(d)
    return survey.axes(survey.widths[best]) if pays else None
