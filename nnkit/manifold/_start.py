"""Where a map's points begin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.kmeans.centres import own_distances
from nnkit._core.linalg.moments import project
from nnkit._core.metric.distance import Distance
from nnkit._linalg.laplacian import Laplacian, components_of
from nnkit._linalg.principal import principal_axes
from nnkit._metrics.dataset import Dataset
from nnkit._streaming import ArrayBlocks
from nnkit._validation import Columns

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats
    from nnkit._estimators.copies import Distinct
    from nnkit._estimators.matrices import Precomputed

_TOLERANCE = 0.03
# Before PCA, each row's distance from the median is capped at this many times the lower quartile.
_MOST_RADIUS = 10
# Starting coordinates are clipped at these multiples of the 90th percentile of their magnitudes:
# the first for a spectral start, the second for a PCA start.
_MOST_SPREAD, _MOST_PROJECTED = 1.5, 2.5


def start_of(
    init: str,
    width: int,
    data: Dataset | Precomputed,
    distinct: Distinct,
    links: Any,
    rng: np.random.Generator,
    team: Team,
) -> Doubles:
    """Return a start for the distinct rows, whose first column has a spread of about 1."""
    n = len(distinct.rows)
    noise, start = rng.standard_normal((n, width)), np.zeros((n, width))
    if init == "random" or n == 1:
        return noise
    parts = components_of(links) if init == "spectral" or not isinstance(data, Dataset) else None
    if parts is not None and not parts.any():
        k = min(width, n - 1)
        laplacian = Laplacian(links.astype(np.float64), parts, True, team)
        start[:, :k] = _without_tails(laplacian.lowest(k, _TOLERANCE, rng)[1])
    elif isinstance(data, Dataset):  # PCA, which also places the parts of a disconnected graph
        points = data.by_row(borrow=True)
        points = _drawn_in(points[distinct.rows] if distinct.has_copies else points, team)
        magnitude = float(max(points.max(), -points.min()))
        table = ArrayBlocks(points, Columns(points.shape[1], None, magnitude), team)
        mean, axes, lengths, _ = principal_axes(table, min(width, *points.shape))
        project(points, mean, axes.T / (lengths[0] or 1), start[:, : len(axes)], team)
        limit = _MOST_PROJECTED * np.quantile(np.abs(start[:, 0]), 0.9)
        start = start.clip(-limit, limit)
    elif parts is not None:
        start = noise[parts]
    return np.asarray(start / (start[:, 0].std() or 1) + 1e-3 * noise)


def _without_tails(vectors: Floats) -> Floats:
    """Clip eigenvectors, and scale them alike.

    One that is nearly all on a small, loosely tied group would put that far out, and leave the
    other rows in a heap.
    """
    vectors = vectors - np.median(vectors, axis=0)
    limits = _MOST_SPREAD * np.quantile(np.abs(vectors), 0.9, axis=0)
    return np.asarray(vectors.clip(-limits, limits) / np.where(limits > 0, limits, 1))


def _drawn_in(points: Floats, team: Team) -> Floats:
    """Move far rows towards the middle, so that they do not decide the principal axes."""
    n, d = points.shape
    sample = np.sort(points[:: n // 99 + 1], axis=0)
    middle = sample[None, len(sample) // 2].astype(np.float64)
    radii = own_distances(
        Distance("squares", "root", d), points, middle, np.zeros(n, np.int64), team
    )
    most = _MOST_RADIUS * np.quantile(radii, 0.25)
    if not 0 < most < radii.max():
        return points
    return np.asarray((points - middle) * (most / np.maximum(radii, most))[:, None])
