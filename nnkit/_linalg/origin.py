"""A point to measure rows from, that spoils none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.linalg.moving import copied

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

_SAMPLE = 256


def safe_origin(points: Floats) -> Doubles:
    """Return the point of the rows' bounding box that is nearest to 0.

    Subtracting it removes an offset that all rows share, and makes no value larger. A mean or a
    median could lie among fill values, and subtracting that would round the other rows away.
    """
    if (
        len(points) > _SAMPLE
        and not (origin := safe_origin(points[:: len(points) // _SAMPLE + 1])).any()
    ):
        return origin  # a sample's box holds 0, and so the whole's does
    # NumPy reduces down a few long columns far faster one at a time.
    ranges = [(x.min(), x.max()) for x in points.T] if points.shape[1] <= 8 else None
    low, high = (points.min(0), points.max(0)) if ranges is None else np.transpose(ranges)
    return np.asarray(np.clip(0, low, high), np.float64)


def from_safe_origin(points: Any, team: Team) -> Any:
    """Return a float64 copy of dense or sparse rows, less their `safe_origin`."""
    if isinstance(points, np.ndarray):
        origin, moved = safe_origin(points), copied(points, np.empty(points.shape), team)
        return np.subtract(moved, origin, out=moved) if origin.any() else moved
    # The origin is 0 in any column that some row leaves out.
    moved = points.astype(np.float64)
    columns, counts = np.unique(moved.indices, return_counts=True)
    if (is_full := np.isin(moved.indices, columns[counts == len(moved)])).any():
        full = moved.data[is_full].reshape(len(moved), -1)
        moved.data[is_full] = (full - safe_origin(full)).ravel()
        moved.eliminate_zeros()
    return moved
