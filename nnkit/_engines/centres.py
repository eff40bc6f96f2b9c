"""Each point's nearest among a few others, such as centres, for which no index is worth making."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._core.kmeans.nearest import can_label, nearest_centres
from nnkit._engines.scans import scan_engine

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.dataset import Dataset

# With more centres than this for each coordinate, a tree of them may be faster.
_CENTRES_PER_COORDINATE = 128


def are_few(centres: Dataset, n_points: int) -> bool:
    """Say whether `nearest_of` beats any engine at finding so many points' nearest of these."""
    k, d = centres.n_rows, centres.metric.n_coordinates
    return k <= min(2 * n_points, _CENTRES_PER_COORDINATE * d) and _can_label(centres, k)


def nearest_of(points: Dataset, centres: Floats) -> tuple[Doubles, Ids]:
    """Return each embedded point's distance to its nearest centre, and the first such centre."""
    if _can_label(points, len(centres)):
        return nearest_centres(points.metric.distance, points.values, centres, True, points.team)
    found = scan_engine(points.with_points(centres), points.n_rows).nearest(points.values, 1)
    return found.distances.ravel(), found.indices.ravel()


def labels_of(points: Dataset, centres: Floats) -> Ids:
    """Do the same, without the distances."""
    if _can_label(points, len(centres)):
        distance = points.metric.distance
        return nearest_centres(distance, points.values, centres, False, points.team)[1]
    return nearest_of(points, centres)[1]


def _can_label(data: Dataset, k: int) -> bool:
    metric = data.metric
    return not data.columns.is_sparse and can_label(metric.distance, k, metric.n_coordinates)
