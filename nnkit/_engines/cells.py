"""The approximate neighbour graph: an inverted file (Sivic and Zisserman 2003) searching itself.

Points are grouped into about sqrt(n) cells by a rough k-means, and each looks for neighbours only
in the cells with the nearest centres. A sample's exact neighbours show beforehand how many cells
that must be. The work grows as n ** 1.5.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.ivf.cells import nearest_in_cells
from nnkit._core.kmeans.centres import Means
from nnkit._engines.brute import BruteEngine
from nnkit._engines.recall import RecallSample, mean_and_error
from nnkit._engines.results import Neighbors

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids
    from nnkit._metrics.dataset import Dataset

_TARGET_RECALL = 0.95
_SAMPLE_ROWS = 1500
# Exact search is as fast with fewer rows or columns, or if more of the pairs must be compared.
_LEAST_ROWS, _LEAST_COORDINATES, _MOST_PAIRS = 12_000, 8, 0.25
# Rough centres halve the pairs that random ones would need.
_ITERATIONS, _ROWS_PER_CENTRE = 3, 24
# Probes that are held at once.
_BATCH_PROBES = 1 << 21


def approximate_graph(
    dataset: Dataset, k: int, rng: np.random.Generator, verbose: bool
) -> tuple[Neighbors, float] | None:
    """Return each row's k nearest others and their recall, or None to ask for exact search."""
    n, d = dataset.n_rows, dataset.metric.n_coordinates
    if n < max(_LEAST_ROWS, 100 * k) or d < _LEAST_COORDINATES or not dataset.metric.allows_screen:
        return None
    if not dataset.metric.is_distance:
        return None
    scan = BruteEngine(dataset, n)
    points = scan.points()
    if scan.table.screen is None:
        return None
    centres = _centres(dataset, points, int(1.2 * math.sqrt(n)), rng)
    homes = centres.nearest(points, 1).indices[:, 0]
    sizes = np.bincount(homes, minlength=centres.size)
    sample = RecallSample(scan, rng.choice(n, _SAMPLE_ROWS, replace=False), k)
    n_probes = _count_probes(centres, homes, sizes, sample)
    if n_probes is None:
        return None

    names, starts = np.argsort(homes, kind="stable"), np.append(0, np.cumsum(sizes))
    cells = BruteEngine(dataset.with_points(points[names]))
    allowed, batch = cells.contenders(None, k + 1), _BATCH_PROBES // n_probes + 1
    found = Neighbors(np.empty((n, k)), np.empty((n, k), np.int64))
    for first in range(0, n, batch):
        probes = centres.nearest(cells.points()[first : first + batch], n_probes).indices
        where = (allowed, starts, first, probes, names)
        nearest_in_cells(cells.table, *where, *found, dataset.team, verbose)
    short = np.flatnonzero(found.indices[:, -1] < 0)  # their cells held fewer than k points
    if len(short):
        complete = RecallSample(scan, short, k)
        found.distances[short], found.indices[short] = complete.distances, complete.neighbours
    return found, sample.recall(found.distances[sample.rows])[0]


def _centres(
    dataset: Dataset, points: Floats, n_cells: int, rng: np.random.Generator
) -> BruteEngine:
    centres = BruteEngine(dataset.with_points(points[rng.choice(len(points), n_cells, False)]))
    for _ in range(_ITERATIONS):
        batch = points[rng.integers(len(points), size=_ROWS_PER_CENTRE * n_cells)]
        means = Means(batch, None, centres.size, dataset.team)
        means.update(centres.nearest(batch, 1).indices.ravel())
        middles, weights = means.centres()
        centres = BruteEngine(dataset.with_points(middles[weights > 0].astype(points.dtype)))
    return centres


def _count_probes(centres: BruteEngine, homes: Ids, sizes: Ids, sample: RecallSample) -> int | None:
    """Return the fewest cells that surely meet the target, or None if they hold too many points."""
    by_rank = centres.nearest(sample.queries, len(sizes)).indices
    ranks = np.take_along_axis(by_rank.argsort(axis=1), homes[sample.neighbours], axis=1)
    n_pairs = np.cumsum(sizes[by_rank].mean(axis=0))
    for n_probes in range(1, int(np.searchsorted(n_pairs, _MOST_PAIRS * len(homes))) + 1):
        recall, error = mean_and_error((ranks < n_probes).mean(axis=1))
        if recall - 3 * error >= _TARGET_RECALL:
            return n_probes
    return None
