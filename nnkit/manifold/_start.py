"""Where a map's points begin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.kmeans.centres import own_distances
from nnkit._core.metric.distance import Distance
from nnkit._linalg.laplacian import Laplacian, components_of
from nnkit._linalg.principal import principal_axes, projected
from nnkit._metrics.dataset import Dataset, in_batches
from nnkit._metrics.metric import widened
from nnkit._metrics.packing import are_words
from nnkit._streaming import ArrayBlocks, block_rows
from nnkit._validation import Columns, from_words, is_sparse, magnitude_of, narrowed

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Sparse
    from nnkit._engines.precomputed import Precomputed
    from nnkit._estimators.copies import Distinct

_TOLERANCE = 0.03
# Before PCA, each row's distance from the median is capped at this many times the lower quartile.
_MOST_RADIUS, _MIDDLE_SAMPLE = 10, 99
# Starting coordinates are clipped at these multiples of the 90th percentile of their magnitudes:
# the first for a spectral start, the second for a PCA start.
_MOST_SPREAD, _MOST_PROJECTED = 1.5, 2.5
# Packed rows that are unpacked together, however wide they are.
_LEAST_SAMPLE = 64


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
    has_axes = isinstance(data, Dataset) and not data.metric.takes_gaps
    parts = components_of(links) if init == "spectral" or not has_axes else None
    if parts is not None and not parts.labels.any():
        k = min(width, n - 1)
        laplacian = Laplacian(links, parts, True, team)
        start[:, :k] = _without_tails(laplacian.lowest(k, _TOLERANCE, rng)[1])
    elif has_axes:  # PCA, which also places the parts of a disconnected graph
        assert isinstance(data, Dataset)
        points = data.by_row(borrow=True)
        points = points[distinct.rows] if distinct.has_copies else points
        points = _on_circles(points, data.metric.periods) if data.metric.is_periodic else points
        coordinates = (
            _coordinates_of_bits(from_words(points, data.columns.width), width, team)
            if are_words(points)
            else _principal_coordinates(points, width, team)
        )
        start[:, : coordinates.shape[1]] = coordinates
        limit = _MOST_PROJECTED * np.quantile(np.abs(start[:, 0]), 0.9)
        start = start.clip(-limit, limit)
    elif parts is not None:
        start = noise[parts.labels]
    return np.asarray(start / (start[:, 0].std() or 1) + 1e-3 * noise)


def _on_circles(points: Floats, periods: Doubles) -> Floats:
    """Bend each periodic coordinate into a circle, so that a group across a face starts whole."""
    is_open = periods == 0
    radii = periods[~is_open] / (2 * np.pi)
    angles = points[:, ~is_open] / radii
    bent = np.hstack([points[:, is_open], radii * np.cos(angles), radii * np.sin(angles)])
    return np.ascontiguousarray(bent)


def _principal_coordinates(points: Floats, width: int, team: Team) -> Floats:
    """Project dense or sparse points on up to `width` principal axes."""
    points = _sparse_drawn_in(narrowed(points)) if is_sparse(points) else _drawn_in(points, team)
    return projected(points, *_leading_axes(points, width, team), np.float64, team)


def _coordinates_of_bits(bits: Any, width: int, team: Team) -> Floats:
    """Project packed rows on the axes of a sample, a block at a time."""
    size = max(block_rows(bits.n_bits), _LEAST_SAMPLE)
    frame = _leading_axes(widened(bits[:: len(bits) // size + 1]), width, team)
    blocks = map(widened, in_batches(bits, size))
    return np.vstack([projected(block, *frame, np.float64, team) for block in blocks])


def _leading_axes(points: Floats, width: int, team: Team) -> tuple[Floats, Floats]:
    """Return the mean, and up to `width` principal axes as columns, in units of the first."""
    columns = Columns(points.shape[1], None, magnitude_of(points, team), is_sparse(points))
    mean, axes, lengths, _ = principal_axes(
        ArrayBlocks(points, columns, team), min(width, *points.shape)
    )
    return mean, axes.T / (lengths[0] or 1)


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
    middle = _middle(points[:: n // _MIDDLE_SAMPLE + 1])
    radii = own_distances(
        Distance("squares", "root", d), points, middle, np.zeros(n, np.int64), team
    )
    if (shares := _kept_shares(radii)) is None:
        return points
    drawn, far = points.copy(), np.flatnonzero(shares < 1)
    for rows in np.array_split(far, len(far) // block_rows(d) + 1):
        drawn[rows] = middle + (points[rows] - middle) * shares[rows, None]
    return drawn


def _sparse_drawn_in(points: Sparse) -> Sparse:
    """Do the same for sparse rows. The middle is 0 in a column that most of them leave out."""
    n, d = points.shape
    sample = points[:: n // _MIDDLE_SAMPLE + 1]
    common, middle = np.flatnonzero(2 * np.bincount(sample.indices) >= len(sample)), np.zeros(d)
    middle[common] = _middle(sample[:, common].toarray())[0]
    table = type(points)
    offsets = table(points - table(np.ones((n, 1))) @ table(middle[None]))
    shares = _kept_shares(np.sqrt(offsets.power(2).sum(axis=1)))
    if shares is None:
        return points
    offsets.data *= np.repeat(shares, np.diff(offsets.indptr))
    return offsets


def _middle(sample: Floats) -> Doubles:
    return np.sort(sample, axis=0)[None, len(sample) // 2].astype(np.float64)


def _kept_shares(radii: Doubles) -> Doubles | None:
    """Return the share of its distance from the middle that each row keeps, unless all keep all."""
    most = _MOST_RADIUS * np.quantile(radii, 0.25)
    return most / np.maximum(radii, most) if 0 < most < radii.max() else None
