"""Exact search in a table that is read a block at a time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._engines.choice import one_off_engine
from nnkit._engines.results import Neighbors, merged
from nnkit._metrics.dataset import Dataset
from nnkit._progress import progress
from nnkit._streaming import block_rows

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats
    from nnkit._engines.protocol import Engine
    from nnkit._metrics.metric import Metric
    from nnkit._streaming import ArrayBlocks

# Merging holds about this many values for each neighbour.
_MERGE_VALUES = 12


def nearest_by_blocks(
    data: ArrayBlocks, queries: ArrayBlocks | None, metric: Metric, k: int, verbose: bool
) -> Neighbors:
    """Take each block of the data past all the queries, which are by default its own rows."""
    asking, team = queries or data, data.team
    best = Neighbors(
        np.full((asking.n_rows, k), math.inf), np.full((asking.n_rows, k), -1, np.int64)
    )
    run = block_rows(data.columns.width + _MERGE_VALUES * k)
    with progress(data.n_rows, verbose, "search") as show:
        for block in data:
            dataset, engine = Dataset(team, metric, block.values, data.columns, False), None
            for batch in asking.in_runs(run):
                points = metric.points(batch.values, "Q", team)
                engine = engine or one_off_engine(dataset, points, k)
                known = Neighbors(best.distances[batch.rows], best.indices[batch.rows])
                reach, own = known.distances[:, -1].max(), batch.first if queries is None else None
                found = nearest_in_block(engine, block.first, k, reach, points, own)
                known.distances[:], known.indices[:] = merged(known, found, k)
            show(block.rows.stop)
    return best


def nearest_in_block(
    engine: Engine, first: int, k: int, max_distance: float, queries: Floats, own: int | None
) -> Neighbors:
    """Search the rows of a table from `first` on, for lists that are yet to be `merged`.

    If the queries are the table's rows from `own` on, each one's own row is marked as missing.
    """
    found = engine.nearest(queries, min(k + (own is not None), engine.size), max_distance)
    np.add(found.indices, first, out=found.indices, where=found.indices >= 0)
    if own is not None:
        is_own = found.indices == np.arange(own, own + len(queries))[:, None]
        found.distances[is_own], found.indices[is_own] = math.inf, -1
    return found
