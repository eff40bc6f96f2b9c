"""Predicting whether a large scan gains by sorting its points and queries, and sorting them.

Costs are nanoseconds on one core. Sorting takes a pass over every row's codes. It spares the
panels whose boxes a tile of queries does not reach, and the survivors of bounds that are loose.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.brute.axes import MOST_WIDTH
from nnkit._core.brute.places import N_COORDINATES, Decoded, Places, SortedPanels
from nnkit._core.brute.screen import sweeping_cost
from nnkit._core.brute.survey import TRIAL_POINTS, TRIAL_QUERIES, Survey, scattered, trial_rows
from nnkit._core.kdtree.build import Tree
from nnkit._engines.costs import COARSE_SCREEN

if TYPE_CHECKING:
    from nnkit._core.brute.scan import ScanPoints
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import BitMask, Floats, Ids

# Fewer rows fill too few chunks to skip any, and fewer queries are too far apart to share a tile.
_LEAST_ROWS, _LEAST_QUERIES = 4096, 1000
# The share of pairs that places leave on data that suits them well.
_GOOD_SHARE = 0.04
# Leaves are smaller than a box and about as large as a tile, which are cut from their order.
_POINT_LEAF_SIZE, _QUERY_LEAF_SIZE = 32, 8


class Sorting(NamedTuple):
    """The points' panels, and the queries' places and order."""

    panels: SortedPanels
    places: Places
    order: Ids


def sorting_pays(
    n: int, m: float, k: int, width: int, is_own: bool = False, share: float = _GOOD_SHARE
) -> bool:
    """Say whether to sort a search by m queries, if places leave this share of its pairs.

    `width` is that of the swept codes. The queries are the n points if it `is_own`.
    """
    if n < max(_LEAST_ROWS, 16 * k) or m < _LEAST_QUERIES or width > MOST_WIDTH:
        return False
    # Boxes and tiles leave more pairs than single places do. A self-search would take each once.
    spared = 0.5 - 1.3 * math.sqrt(share) if is_own else max(1 - 2 * math.sqrt(share), 0)
    saving = n * spared * sweeping_cost(width) + 30 * min(k, 20) * math.log(n / 512)
    return m * saving > 4e6 + (n if is_own else n + m) * (330 + width)


def sort_search(
    table: ScanPoints, queries: Floats | None, allowed: BitMask, k: int, team: Team
) -> Sorting | None:
    """Sort a Euclidean search by `queries`, or by the points; or return None if it does not pay."""
    screen, n, is_own = table.screen, len(table.points), queries is None
    m = n if queries is None else len(queries)
    if screen is None or m < _LEAST_QUERIES:
        return None
    points = Decoded(screen, n)
    if not sorting_pays(n, m, k, points.width, is_own):
        return None
    if not (survey := Survey(points, np.zeros(points.width), 1, team, N_COORDINATES)).widths:
        return None

    def decoded(rows: Floats) -> Decoded:
        return Decoded(screen.alike().write(rows, 0, team), len(rows))

    like = points if queries is None else decoded(scattered(queries, 2 * TRIAL_QUERIES, 0))
    trial = trial_rows(like, points)
    error = np.median(scattered(points.errors(), TRIAL_POINTS, 0.77))
    if not error < COARSE_SCREEN * np.median(survey.limits(*trial, 1)):
        return None
    if not sorting_pays(n, m, k, points.width, is_own, survey.shares(*trial, 1)[0]):
        return None

    axes = survey.axes(survey.widths[0])
    places = Places(points, axes, team)
    order = _order(places, _QUERY_LEAF_SIZE if is_own else _POINT_LEAF_SIZE, team)
    panels = SortedPanels(points, places, order, allowed, team)
    if queries is not None:
        places = Places(decoded(queries), axes, team)
        order = _order(places, _QUERY_LEAF_SIZE, team)
    return Sorting(panels, places, order)


def _order(places: Places, leaf_size: int, team: Team) -> Ids:
    return Tree(places.coordinates, None, leaf_size, True, team).rows
