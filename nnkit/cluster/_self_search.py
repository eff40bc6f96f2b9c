"""Points, laid out for searching among themselves."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.team import Team
from nnkit._validation import check_choice
from nnkit.index._brute import BruteEngine
from nnkit.index._choice import tree_is_faster
from nnkit.index._kdtree import TreeEngine

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.index._source import Source

# Neighbours that are held at once.
_BATCH_NEIGHBOURS = 1 << 22
# In few coordinates, points that search among themselves prefer smaller leaves than an index has.
_NARROW_LEAF_SIZE = 32


def with_points(source: Source, points: Floats) -> Source:
    """Return a source of these embedded points, which shows no progress."""
    return source._replace(
        values=points, is_ours=True, is_embedded=True, team=Team(source.team.n_jobs)
    )


def wants_tree(algorithm: str, source: Source, k: int) -> bool:
    """Read scikit-learn's `algorithm`, for a search of the points among themselves."""
    if check_choice(algorithm, "algorithm", ("auto", "brute", "kd_tree", "ball_tree")) == "auto":
        return tree_is_faster(source, source.values, min(k, len(source.values)))
    return algorithm != "brute"


def slot_tree(source: Source, leaf_size: int | None = None) -> tuple[TreeEngine, Ids]:
    """Build a tree whose rows are its slots, and return it with the source's row for each."""
    if leaf_size is None and source.metric.n_coordinates <= 4:
        leaf_size = _NARROW_LEAF_SIZE
    engine = TreeEngine(source, leaf_size)
    order = engine.tree.rows.copy()
    engine.tree.rows[:] = np.arange(len(order))
    return engine, order


def own_neighbours(
    engine: TreeEngine | BruteEngine, source: Source, k: int
) -> Iterator[tuple[slice, Doubles, Ids]]:
    """Yield each point's k nearest other points, a batch at a time."""
    points = engine.tree.points if isinstance(engine, TreeEngine) else engine.points()
    n, magnitude = len(points), source.columns.magnitude
    size = max(_BATCH_NEIGHBOURS, points.size) // k + 1
    for first in range(0, n, size):
        queries, extra = (None, 0) if size >= n else (points[first : first + size], 1)
        shape = (min(size, n - first), k + extra)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        engine.nearest(queries, magnitude, None, math.inf, distances, rows)
        if extra:  # the point found itself: first, unless another is also at 0
            own = np.arange(first, first + len(rows))[:, None]
            np.copyto(rows, rows[:, :1].copy(), where=rows == own)
        yield slice(first, first + size), distances[:, extra:], rows[:, extra:]
