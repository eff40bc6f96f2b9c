"""Searches that keep no index."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.team import Team
from nnkit._progress import progress
from nnkit._streaming import block_rows
from nnkit.index._brute import BruteEngine
from nnkit.index._choice import tree_is_faster
from nnkit.index._kdtree import TreeEngine
from nnkit.index._results import Neighbors, merged
from nnkit.index._source import Source
from nnkit.index._sparse import SparseEngine

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats
    from nnkit._metric import Metric
    from nnkit._streaming import ArrayBlocks
    from nnkit.index._engine import Engine

# Merging holds about this many values for each neighbour.
_MERGE_VALUES = 12


def one_off_engine(source: Source, queries: Floats, k: int) -> Engine:
    """Return the faster engine for one search. It may borrow the user's data."""
    if source.columns.is_sparse:
        return SparseEngine(source)
    if tree_is_faster(source, queries, k):
        return TreeEngine(source)
    return BruteEngine(source, len(queries))


def nearest_by_blocks(
    data: ArrayBlocks, queries: ArrayBlocks | None, metric: Metric, k: int
) -> Neighbors:
    """Take each block of the data past all the queries, which are by default its own rows."""
    asking, team = queries or data, Team(data.team.n_jobs)
    best = Neighbors(
        np.full((asking.n_rows, k), math.inf), np.full((asking.n_rows, k), -1, np.int64)
    )
    run = block_rows(data.columns.width + _MERGE_VALUES * k)
    with progress(data.n_rows, data.team.verbose, "search") as show:
        for block in data:
            source = Source(team, metric, block.values, data.columns, False, not metric.is_angular)
            engine, width = None, min(k + (queries is None), len(block.values))
            for batch in asking.in_runs(run):
                engine = engine or one_off_engine(source, batch.values, k)
                points, shape = metric.points(batch.values, "Q", team), (len(batch.values), width)
                found = Neighbors(np.empty(shape), np.empty(shape, np.int64))
                known = Neighbors(best.distances[batch.rows], best.indices[batch.rows])
                reach = float(known.distances[:, -1].max())
                engine.nearest(points, asking.columns.magnitude, None, reach, *found)
                np.add(found.indices, block.first, out=found.indices, where=found.indices >= 0)
                if queries is None:
                    drop_own(found, batch.first)
                known.distances[:], known.indices[:] = merged(known, found, k)
            show(block.rows.stop)
    return best


def drop_own(found: Neighbors, first: int) -> None:
    """Mark each query's own row as missing, for queries that are the rows from `first` on."""
    own = found.indices == np.arange(first, first + len(found.indices))[:, None]
    found.distances[own], found.indices[own] = math.inf, -1
