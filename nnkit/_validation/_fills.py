"""Finding the rows that hold a fill value, such as 1e20, which would swamp a sum over all rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core.runtime.types import Doubles

FILL_RATIO = 1e6
"""A fill value is over this many times any ordinary value, in magnitude."""
LEAST_ORDINARY = 10
"""With fewer ordinary rows than this, there is no telling which values are the odd ones."""
# A marker is huge in itself too. Flags among rounding noise have the same ratio, and are data.
_LEAST_FILL = 1e9
# Markers are few. More distinct magnitudes than this are measurements, however large.
_MOST_FILLS = 3
_SAMPLE = 64


def may_hold_fills(magnitude: float) -> bool:
    """Say whether a table with this largest magnitude needs a closer look."""
    return magnitude >= _LEAST_FILL


def row_magnitudes(values: Any) -> Doubles:
    """Return the largest magnitude in each dense or sparse row."""
    if isinstance(values, np.ndarray):
        return np.asarray(np.maximum(values.max(axis=1), -values.min(axis=1)), np.float64)
    return np.asarray(abs(values).max(axis=1).toarray().ravel(), np.float64)


def top_magnitudes(values: Any, magnitude: float) -> Doubles:
    """Return what `least_fill` needs of some rows of a table with this largest magnitude."""
    tops = _tops(row_magnitudes(values[:_SAMPLE]))
    if len(tops) > _MOST_FILLS and FILL_RATIO * tops[0] >= magnitude:
        return tops  # which already rule out any fill value
    return _tops(row_magnitudes(values))


def _tops(magnitudes: Doubles) -> Doubles:
    return np.unique(magnitudes[magnitudes > 0])[-_MOST_FILLS - 1 :]


def least_fill(parts: Iterable[Doubles]) -> float:
    """Return a table's least fill value in magnitude, or infinity, from its `top_magnitudes`."""
    tops = _tops(np.concatenate(list(parts)))
    is_fill = (tops[1:] > FILL_RATIO * tops[:-1]) & (tops[1:] >= _LEAST_FILL)
    return float(tops[1:][is_fill].min(initial=np.inf))
