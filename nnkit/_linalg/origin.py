"""A point to measure rows from, that spoils none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
