"""A point to measure rows from, that spoils none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats


def safe_origin(points: Floats) -> Doubles:
    """Return the point of the rows' bounding box that is nearest to 0.

    Subtracting it removes an offset that all rows share, and makes no value larger. A mean or a
    median could lie among fill values, and subtracting that would round the other rows away.
    """
    # NumPy reduces down a few long columns far faster one at a time.
    ranges = [(x.min(), x.max()) for x in points.T] if points.shape[1] <= 8 else None
    low, high = (points.min(0), points.max(0)) if ranges is None else np.transpose(ranges)
    return np.asarray(np.clip(0, low, high), np.float64)


def from_safe_origin(points: Any) -> Any:
    """Return a float64 copy of dense or sparse rows, less their `safe_origin`."""
    if isinstance(points, np.ndarray):
        return points - safe_origin(points)
    # The origin is 0 in any column that some row leaves out.
    moved = points.astype(np.float64)
    columns, counts = np.unique(moved.indices, return_counts=True)
    if (is_full := np.isin(moved.indices, columns[counts == len(moved)])).any():
        full = moved.data[is_full].reshape(len(moved), -1)
        moved.data[is_full] = (full - safe_origin(full)).ravel()
        moved.eliminate_zeros()
    return moved
