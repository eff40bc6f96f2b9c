"""The approximate neighbour graph: an inverted file that searches itself."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._engines.brute import BruteEngine
from nnkit._engines.ivf.engine import SAMPLE_ROWS, suits_cells
from nnkit._engines.ivf.lists import Lists, Partition
from nnkit._engines.ivf.tuning import Effort, Prober
from nnkit._engines.recall import Sample
from nnkit._engines.results import Neighbors

if TYPE_CHECKING:
    from nnkit._metrics.dataset import Dataset

_TARGET_RECALL = 0.95
# Exact search is as fast with fewer rows, rows for each neighbour, or coordinates.
_LEAST_ROWS, _ROWS_PER_NEIGHBOUR, _LEAST_COORDINATES = 12_000, 100, 8
# Cells that serve only one search are this many times as large, and get as many times fewer rounds.
_THRIFT = 2


def approximate_graph(
    dataset: Dataset, k: int, rng: np.random.Generator, verbose: bool
) -> tuple[Neighbors, float] | None:
    """Return each row's k nearest others and their recall, or None to ask for exact search."""
    n, d = dataset.n_rows, dataset.metric.n_coordinates
    if n < max(_LEAST_ROWS, _ROWS_PER_NEIGHBOUR * k) or d < _LEAST_COORDINATES:
        return None
    if not suits_cells(dataset.metric, n, k):
        return None
    engine, rows = BruteEngine(dataset, n), rng.permutation(n)
    partition = Partition.trained(engine, rows[SAMPLE_ROWS:], rng, _THRIFT)
    prober = Prober(engine, Lists.laid_out(engine, partition))
    tuned = prober.tune(Sample.of_rows(engine, rows[:SAMPLE_ROWS], k), k, _TARGET_RECALL)
    if tuned is None:
        return None
    found = Neighbors(np.empty((n, k)), np.empty((n, k), np.int64))
    prober.search_own(Effort(tuned.reach, tuned.deviations), None, math.inf, found, verbose)
    return found, tuned.recall
