"""Rows that share no column, which have no distance under `nan_euclidean`.

Kernels put them at infinity, so they come last in a search and are out of a cluster's reach. A
matrix shows NaN, as scikit-learn's does. A method that would sum or divide by one refuses it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import numpy as np

from nnkit._core.metric.pairwise import paired
from nnkit._core.runtime.copies import first_copies

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.metric import Metric

_BATCH_ENTRIES = 1 << 20


def self_distances(metric: Metric, points: Floats, team: Team) -> Doubles:
    """Return each point's distance to itself, which is not 0 if it has no value that counts."""
    distances = np.empty(len(points))
    paired(metric.distance, points, points, distances[:, None], team)
    return distances


def mark_unshared(metric: Metric, distances: Floats) -> None:
    """Turn a kernel's infinite distances into NaN."""
    if metric.record.may_be_infinite:
        for block in np.array_split(distances, distances.size // _BATCH_ENTRIES + 1):
            np.copyto(block, np.nan, where=np.isinf(block))


def require_neighbours(distances: Doubles, rows: Ids | None = None) -> None:
    """Refuse lists of neighbours, for these rows or else for all, that end at infinity."""
    if (is_short := np.isinf(distances[:, -1])).any():
        row = np.argmax(is_short) if rows is None else rows[np.argmax(is_short)]
        _refuse(f"Row {row} of X shares a column with fewer than {distances.shape[1]} other rows")


def require_every_pair(metric: Metric, points: Floats, team: Team, method: str) -> None:
    """Refuse points of which any two have no distance."""
    if not metric.record.may_be_infinite:
        return
    present = ~np.isnan(points)
    rows = np.unique(first_copies(present, team))
    patterns = present[rows].astype(np.float32)
    # Of two rows that share nothing, one has at most half of the columns.
    sparse = np.flatnonzero(2 * patterns.sum(axis=1) <= points.shape[1])
    for batch in np.array_split(sparse, len(sparse) * len(rows) // _BATCH_ENTRIES + 1):
        for i, j in np.argwhere(patterns[batch] @ patterns.T == 0)[:1]:
            first, second = rows[batch[i]], rows[j]
            fault = f"rows {first} and {second} of X share no column"
            fault = fault if present[first].any() else f"row {first} of X has no value"
            _refuse(f"{method} needs every distance, but {fault}")


def _refuse(fault: str) -> NoReturn:
    raise ValueError(
        f"{fault}. Drop such rows, fill them with KNNImputer, or use metric='gower', which puts "
        "rows that share nothing at 1."
    )
