"""Searching an inverted file with a given effort, and finding the least effort that meets a recall.

Work is counted in pairs that a scan would compare in the same time, and never timed, so a seed
gives the same index on every run.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.ivf.search import CellSearch
from nnkit._core.runtime.arrays import put
from nnkit._core.runtime.hits import UNANSWERED
from nnkit._core.runtime.sort import stable_order
from nnkit._engines.recall import scan_unanswered
from nnkit._engines.results import Neighbors
from nnkit._progress import counted

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import BitMask, Floats, Ids, Mask
    from nnkit._engines.brute import BruteEngine
    from nnkit._engines.ivf.lists import Lists
    from nnkit._engines.recall import Sample

# A slot costs this much, and the rest of a query about this many pairs for each neighbour.
_SLOT_WORK, _NEIGHBOUR_WORK = 0.4, 60
# Cells are used only if they take at most this share of a scan's time.
_MOST_WORK = 0.5
_FIRST_REACH, _REACH_STEP, _LEAST_REACH, _MOST_REACH, _BISECTIONS = 0.25, 1.4, 0.01, 20, 3
_MOST_WIDENING = 4
# The margins to try, for as long as each spares this share of the misses that are allowed.
_DEVIATIONS, _LEAST_GAIN = (1.2, 1.7, 2.3, 3, 4), 0.04
# Sorting pays for this many queries, of cells that are too large for a cache.
_LEAST_SORTED, _CACHED_BYTES = 2000, 32 << 20
# Embedded values of sorted queries that are gathered at once.
_BATCH_VALUES = 1 << 23


class Effort(NamedTuple):
    """How far a query probes, and how many deviations of the short codes' error it allows for."""

    reach: float
    deviations: float


class Tuned(NamedTuple):
    """An `Effort`, with the recall that a sample had at it and the work for each of its queries."""

    reach: float
    deviations: float
    recall: float
    work: float


class Trial(NamedTuple):
    """How a sample fared at one effort."""

    tuned: Tuned
    error: float
    """The standard error of its recall, which is never taken as less than one miss."""

    @staticmethod
    def of(effort: Effort, sample: Sample, found: Neighbors, work: float) -> Trial:
        """Score what a sample `found`. A scan would miss nothing for the queries left to it."""
        found.distances[found.indices[:, 0] == UNANSWERED] = -math.inf
        recall, error = sample.recall(found.distances)
        return Trial(Tuned(*effort, recall, work), max(error, 1 / found.indices.size))


def least_effort(
    measure: Callable[[Effort], Trial],
    n_rows: int,
    target: float,
    reach: float = _FIRST_REACH,
    margins: tuple[float, ...] = _DEVIATIONS,
) -> Tuned | None:
    """Return the least effort that surely meets the target, or None if a scan is better."""
    most_work, allowed, untried = _MOST_WORK * n_rows, 1 - target, list(margins)
    trial = measure(Effort(reach, untried.pop(0)))
    low, best, n_bisections = 0.0, None, 0
    while True:
        # Until the reach is bracketed, take each wider margin that pays. One that overflows
        # the lists gains only by leaving queries to the scan, and is dearer than its gain.
        while untried and best is None:
            wider = measure(Effort(reach, untried[0]))
            gain = (wider.tuned.recall - trial.tuned.recall) / allowed
            if gain < _LEAST_GAIN or wider.tuned.work > (1 + gain) * trial.tuned.work:
                break
            trial, low = wider, 0
            del untried[0]
        if trial.tuned.recall - 2 * trial.error >= target:
            best = trial.tuned
        elif trial.tuned.work > most_work:
            return None
        else:
            low = reach
        if best and low:
            reach, n_bisections = math.sqrt(low * best.reach), n_bisections + 1
        else:
            reach = reach / _REACH_STEP if best else reach * _REACH_STEP
        if n_bisections > _BISECTIONS or not _LEAST_REACH <= reach <= _MOST_REACH:
            return best if best and best.work <= most_work else None
        trial = measure(Effort(reach, trial.tuned.deviations))


class Prober:
    """Searches an engine's rows through their lists."""

    def __init__(self, engine: BruteEngine, lists: Lists) -> None:
        self._engine, self._lists = engine, lists

    def _probe(
        self,
        effort: Effort,
        queries: Floats,
        skipped: Ids | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> CellSearch:
        engine, (partition, cells, homes, codes, loads) = self._engine, self._lists
        ranking = partition.mixer, partition.groups, partition.centre_offsets
        job = CellSearch(*ranking, cells, homes, codes, loads, *effort)
        n_skipped = 0 if skipped is None else skipped.shape[1]
        bits: BitMask | None = engine.contenders(allowed, found.indices.shape[-1] + n_skipped)
        if bits is engine.live_bits and engine.alive is None:
            bits = None
        job.run(engine.table, bits, queries, skipped, max_distance, *found, engine.team, verbose)
        return job

    def _answer(
        self,
        effort: Effort,
        queries: Floats,
        own: Ids | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Fill `found`, scanning for the queries that need it. Each skips any `own` row."""
        skipped = None if own is None else own[:, None]
        if self._probe(
            effort, queries, skipped, allowed, max_distance, found, verbose
        ).n_unanswered:
            scan_unanswered(self._engine, queries, own, allowed, max_distance, found)

    def search(
        self,
        effort: Effort,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        """Fill `found` for queries, or else for the live rows, each without itself.

        Many are taken in an order that lets those of a block share cells.
        """
        engine, lists, k = self._engine, self._lists, found.indices.shape[-1]
        if queries is None:
            order = engine.live_rows()
            order = order[stable_order(lists.homes[order, 0].astype(np.int64), engine.team)]
        elif len(queries) >= _LEAST_SORTED and lists.cells.panels.nbytes > _CACHED_BYTES:
            order = stable_order(lists.partition.groups_of(queries), engine.team)
        else:
            self._answer(effort, queries, None, allowed, max_distance, found, verbose)
            return
        size = _BATCH_VALUES // (engine.metric.n_coordinates + k) + 1
        for first in counted(range(0, len(order), size), verbose, "search"):
            some = order[first : first + size]
            asking, own = (
                (engine.points_at(some), some) if queries is None else (queries[some], None)
            )
            part = Neighbors(np.empty((len(some), k)), np.empty((len(some), k), np.int64))
            self._answer(effort, asking, own, allowed, max_distance, part, False)
            for whole, values in zip(found, part, strict=True):
                put(whole, some, values, engine.team)

    def tune(
        self, sample: Sample, k: int, target: float, guess: Tuned | None = None
    ) -> Tuned | None:
        """Return the `least_effort` for a sample, starting from any `guess`."""
        measure, reach = partial(self._measure, sample, k), guess.reach if guess else _FIRST_REACH
        return least_effort(measure, self._engine.size, target, reach)

    def widen(
        self, tuned: Tuned, sample: Sample, strange: list[Sample], k: int, target: float
    ) -> Tuned:
        """Return a tuning for `sample`, with the reach that `strange` queries need too."""
        effort = Effort(tuned.reach, tuned.deviations)
        for queries in strange:
            while effort.reach < _MOST_WIDENING * tuned.reach:
                trial = self._measure(queries, k, effort)
                if trial.tuned.recall - trial.error >= target:
                    break
                effort = Effort(effort.reach * _REACH_STEP**0.5, effort.deviations)
        return tuned if effort.reach == tuned.reach else self._measure(sample, k, effort).tuned

    def _measure(self, sample: Sample, k: int, effort: Effort) -> Trial:
        m, n_cells = len(sample.queries), len(self._lists.partition.centres)
        found = Neighbors(np.empty((m, k)), np.empty((m, k), np.int64))
        job = self._probe(effort, sample.queries, sample.skipped, None, math.inf, found, False)
        scanned = job.n_unanswered / m * self._engine.size
        work = _SLOT_WORK * (job.n_slots / m + n_cells) + _NEIGHBOUR_WORK * k + scanned
        return Trial.of(effort, sample, found, work)
