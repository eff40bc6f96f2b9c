"""The approximate neighbour graph: a join of cells, or an inverted file that searches itself.

The file serves wide rows, inner products, and the tight clusters that defeat the join.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._engines.brute import BruteEngine
from nnkit._engines.ivf.engine import SAMPLE_ROWS, suits_cells
from nnkit._engines.ivf.join import Join
from nnkit._engines.ivf.lists import Lists, Partition
from nnkit._engines.ivf.tuning import Effort, Prober
from nnkit._engines.recall import Sample
from nnkit._engines.results import Neighbors

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Ids
    from nnkit._metrics.dataset import Dataset

# A lucky sample can flatter the recall by half a point. A join buys a margin for that cheaply.
_TARGET_RECALL, _JOINED_RECALL = 0.95, 0.955
# Exact search is as fast with fewer rows, rows for each neighbour, or coordinates.
_LEAST_ROWS, _ROWS_PER_NEIGHBOUR, _LEAST_COORDINATES = 12_000, 100, 8
# Cells that serve only one search are this many times as large, and get as many times fewer rounds.
_THRIFT = 2
# For wider rows, the inverted file's short codes save more than its bookkeeping costs.
_MOST_JOINED_COLUMNS = 128


def approximate_graph(
    dataset: Dataset, k: int, rng: np.random.Generator, verbose: bool
) -> tuple[Neighbors, float] | None:
    """Return each row's k nearest others and their recall, or None to ask for exact search."""
    n, d = dataset.n_rows, dataset.metric.n_coordinates
    if n < max(_LEAST_ROWS, _ROWS_PER_NEIGHBOUR * k) or d < _LEAST_COORDINATES:
        return None
    if not suits_cells(dataset.metric, n, k):
        return None
    rows, graph = rng.permutation(n), None
    if dataset.metric.n_features <= _MOST_JOINED_COLUMNS and dataset.metric.is_distance:
        graph = _by_joining(dataset, k, rows, rng, verbose)
    return graph or _by_probing(dataset, k, rows, rng, verbose)


def _by_joining(
    dataset: Dataset, k: int, rows: Ids, rng: np.random.Generator, verbose: bool
) -> tuple[Neighbors, float] | None:
    join = Join.trained(dataset, k, rows[SAMPLE_ROWS:], rng, _THRIFT)
    if join is None or (tuned := join.tune(rows[:SAMPLE_ROWS], _JOINED_RECALL)) is None:
        return None
    return join.search(tuned.reach, verbose), tuned.recall


def _by_probing(
    dataset: Dataset, k: int, rows: Ids, rng: np.random.Generator, verbose: bool
) -> tuple[Neighbors, float] | None:
    n = dataset.n_rows
    engine = BruteEngine(dataset, n)
    partition = Partition.trained(engine, rows[SAMPLE_ROWS:], rng, _THRIFT)
    prober = Prober(engine, Lists.laid_out(engine, partition))
    tuned = prober.tune(Sample.of_rows(engine, rows[:SAMPLE_ROWS], k), k, _TARGET_RECALL)
    if tuned is None:
        return None
    found = Neighbors(np.empty((n, k)), np.empty((n, k), np.int64))
    prober.search(Effort(tuned.reach, tuned.deviations), None, None, math.inf, found, verbose)
    return found, tuned.recall
