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
from nnkit._core.runtime.team import Team
from nnkit.index._brute import BruteEngine
from nnkit.index._recall import RecallSample, mean_and_error

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.index._source import Source

_TARGET_RECALL = 0.95
_SAMPLE_ROWS = 1500
# Exact search is as fast with fewer rows or columns, or if more of the pairs must be compared.
_LEAST_ROWS, _LEAST_COORDINATES, _MOST_PAIRS = 12_000, 8, 0.25
# Rough centres halve the pairs that random ones would need.
_ITERATIONS, _ROWS_PER_CENTRE = 3, 24
# Probes that are held at once.
_BATCH_PROBES = 1 << 21


def approximate(
    source: Source, distances: Doubles, rows: Ids, rng: np.random.Generator
) -> float | None:
    """Fill the (n, k) outputs and return their recall, or return None to ask for exact search."""
    (n, k), d = rows.shape, source.metric.n_coordinates
    if n < max(_LEAST_ROWS, 100 * k) or d < _LEAST_COORDINATES:
        return None
    scan = BruteEngine(source._replace(team=Team(source.team.n_jobs)), n)
    points = scan.points()
    if scan.table.screen is None:
        return None
    quiet = source._replace(team=Team(source.team.n_jobs), is_ours=True, is_embedded=True)
    centres = _centres(quiet, points, int(1.2 * math.sqrt(n)), rng)
    homes = _nearest(centres, points, 1)[:, 0]
    sizes = np.bincount(homes, minlength=len(centres.points()))
    sample = RecallSample(scan, rng.choice(n, _SAMPLE_ROWS, replace=False), k)
    n_probes = _count_probes(centres, homes, sizes, sample)
    if n_probes is None:
        return None

    names, starts = np.argsort(homes, kind="stable"), np.append(0, np.cumsum(sizes))
    cells = BruteEngine(quiet._replace(values=points[names]))
    allowed, batch = cells.contenders(None, k + 1), _BATCH_PROBES // n_probes + 1
    for first in range(0, n, batch):
        probes = _nearest(centres, cells.points()[first : first + batch], n_probes)
        nearest_in_cells(
            cells.table, allowed, starts, first, probes, names, distances, rows, source.team
        )

    short = np.flatnonzero(rows[:, -1] < 0)  # their cells held fewer than k points
    if len(short):
        complete = RecallSample(scan, short, k)
        distances[short], rows[short] = complete.distances, complete.neighbours
    return sample.recall(distances[sample.rows])[0]


def _nearest(centres: BruteEngine, queries: Floats, k: int) -> Ids:
    distances, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    centres.nearest(queries, centres.table.magnitude, None, math.inf, distances, found)
    return found


def _centres(source: Source, points: Floats, n_cells: int, rng: np.random.Generator) -> BruteEngine:
    centres = points[rng.choice(len(points), n_cells, replace=False)]
    for _ in range(_ITERATIONS):
        batch = points[rng.integers(len(points), size=_ROWS_PER_CENTRE * n_cells)]
        homes = _nearest(BruteEngine(source._replace(values=centres)), batch, 1)[:, 0]
        order = np.argsort(homes, kind="stable")
        _, firsts, counts = np.unique(homes[order], return_index=True, return_counts=True)
        sums = np.add.reduceat(batch[order], firsts, axis=0, dtype=np.float64)
        centres = (sums / counts[:, None]).astype(points.dtype)
    return BruteEngine(source._replace(values=centres))


def _count_probes(centres: BruteEngine, homes: Ids, sizes: Ids, sample: RecallSample) -> int | None:
    """Return the fewest cells that surely meet the target, or None if they hold too many points."""
    by_rank = _nearest(centres, sample.queries, len(sizes))
    ranks = np.take_along_axis(by_rank.argsort(axis=1), homes[sample.neighbours], axis=1)
    n_pairs = np.cumsum(sizes[by_rank].mean(axis=0))
    for n_probes in range(1, int(np.searchsorted(n_pairs, _MOST_PAIRS * len(homes))) + 1):
        recall, error = mean_and_error((ranks < n_probes).mean(axis=1))
        if recall - 3 * error >= _TARGET_RECALL:
            return n_probes
    return None
