"""Searching an inverted file at a given reach, and finding the least reach that meets a recall.

Work is counted in pairs that a scan would compare in the same time, and never timed, so a seed
gives the same index on every run.
"""

from __future__ import annotations

import math
from functools import cache
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.ivf.search import CellSearch
from nnkit._core.runtime.hits import UNANSWERED
from nnkit._engines.recall import scan_unanswered
from nnkit._engines.results import Neighbors
from nnkit._progress import counted

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids, Mask
    from nnkit._engines.brute import BruteEngine
    from nnkit._engines.ivf.lists import Lists
    from nnkit._engines.recall import Sample

# A slot costs this much, and the rest of a query about this many pairs for each neighbour.
_SLOT_WORK, _NEIGHBOUR_WORK = 0.7, 60
# Cells are used only if they take at most this share of a scan's time.
_MOST_WORK = 0.5
_FIRST_REACH, _REACH_STEP, _LEAST_REACH, _MOST_REACH, _BISECTIONS = 0.25, 1.4, 0.01, 20, 4
# Embedded values of its own rows that an engine asks for at once.
_BATCH_VALUES = 1 << 23


class Tuned(NamedTuple):
    """A reach, with the recall that a sample had at it and the work for each of its queries."""

    reach: float
    recall: float
    work: float


class Prober:
    """Searches an engine's rows through their lists, for a target recall."""

    def __init__(self, engine: BruteEngine, lists: Lists, target: float) -> None:
        self._engine, self._lists, self._target = engine, lists, target

    def _probe(
        self,
        reach: float,
        queries: Floats,
        skipped: Ids | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> CellSearch:
        engine, partition = self._engine, self._lists.partition
        deviations = _deviations(self._target)
        job = CellSearch(partition.mixer, partition.groups, self._lists.cells, reach, deviations)
        n_skipped = 0 if skipped is None else skipped.shape[1]
        bits = engine.contenders(allowed, found.indices.shape[-1] + n_skipped)
        job.run(engine.table, bits, queries, skipped, max_distance, *found, engine.team, verbose)
        return job

    def search(
        self,
        reach: float,
        queries: Floats,
        own: Ids | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Fill `found`, scanning for the queries that need it. Each skips any `own` row."""
        skipped = None if own is None else own[:, None]
        if self._probe(reach, queries, skipped, allowed, max_distance, found, verbose).n_unanswered:
            scan_unanswered(self._engine, queries, own, allowed, max_distance, found)

    def search_own(
        self,
        reach: float,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Do the same for the live rows, cell by cell, so that a block's queries share cells."""
        engine, k = self._engine, found.indices.shape[1]
        rows = engine.live_rows()
        rows = rows[np.argsort(self._lists.homes[rows, 0], kind="stable")]
        size = _BATCH_VALUES // (engine.metric.n_coordinates + k) + 1
        for first in counted(range(0, len(rows), size), verbose, "search"):
            own = rows[first : first + size]
            part = Neighbors(np.empty((len(own), k)), np.empty((len(own), k), np.int64))
            self.search(reach, engine.points_at(own), own, allowed, max_distance, part, False)
            found.distances[own], found.indices[own] = part

    def tune(self, sample: Sample, k: int, guess: float = _FIRST_REACH) -> Tuned | None:
        """Return the least reach that surely meets the target, or None if a scan is better."""
        best, low, reach, n_bisections = None, 0.0, guess, 0
        most_work = _MOST_WORK * self._engine.size
        while n_bisections <= _BISECTIONS and _LEAST_REACH <= reach <= _MOST_REACH:
            tried, is_enough = self._measure(sample, k, reach)
            if is_enough:
                best = tried
            elif tried.work > most_work:
                return None
            else:
                low = reach
            if best and low:
                reach, n_bisections = math.sqrt(low * best.reach), n_bisections + 1
            else:
                reach = reach / _REACH_STEP if best else reach * _REACH_STEP
        return best if best and best.work <= most_work else None

    def _measure(self, sample: Sample, k: int, reach: float) -> tuple[Tuned, bool]:
        m, n_cells = len(sample.queries), len(self._lists.partition.centres)
        found = Neighbors(np.empty((m, k)), np.empty((m, k), np.int64))
        job = self._probe(reach, sample.queries, sample.skipped, None, math.inf, found, False)
        found.distances[found.indices[:, 0] == UNANSWERED] = -math.inf  # a scan would miss none
        recall, error = sample.recall(found.distances)
        scanned = job.n_unanswered / m * self._engine.size
        work = _SLOT_WORK * (job.n_slots / m + n_cells) + _NEIGHBOUR_WORK * k + scanned
        return Tuned(reach, recall, work), recall - 2 * max(error, 1 / (m * k)) >= self._target


@cache
def _deviations(target: float) -> float:
    """Return a margin at which the codes' errors cause about a tenth of the misses allowed."""
    return NormalDist().inv_cdf(min(max(0.5 + target / 2, 0.8), 1 - 1e-9))
