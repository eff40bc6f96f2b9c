"""Searching hash tables with a given effort, and finding the least effort that meets a recall.

Costs are nanoseconds on one core, from a model and not from a clock, so that a seed gives the same
index on every machine.
"""

from __future__ import annotations

import heapq
import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core._lsh_query import nearest
from nnkit._core._lsh_tables import N_PLANES, Sketches, Tables
from nnkit.index._recall import RecallSample

if TYPE_CHECKING:
    from nnkit._core._runtime import Team
    from nnkit._core._types import Doubles, Floats, Ids
    from nnkit.index._brute import BruteEngine

# Recall is tuned and reported for this many neighbours.
TUNED_K = 10
# Queries that compare the designs, and fresh ones that settle the winner's effort.
_DESIGN_QUERIES, _CHECK_QUERIES = 192, 800
# Each rung of the ladder of efforts takes this many times the candidates of the last.
_RUNG, _LEAST_CANDIDATES = 1.15, 100
# The designs: bits beyond log2(n), and candidates for each finalist.
_EXTRA_BITS, _SIFTING = (-1, -4, 2), (30, 10, 90)
_CANDIDATES_PER_PROBE = 8
_MOST_DEFAULT_TABLES = 32


class Effort(NamedTuple):
    """What one query may spend."""

    n_candidates: int
    n_finalists: int

    def times(self, factor: float) -> Effort:
        """Scale both budgets."""
        return Effort(*(math.ceil(factor * budget) for budget in self))

    def cost(self, d: int, n_sifted: float | None = None) -> float:
        """Predict a query's time."""
        sifting = 3.5 * (self.n_candidates if n_sifted is None else n_sifted)
        return (
            3000 + 10 * d + 3.5 * self.n_candidates + sifting + self.n_finalists * (20 + 0.06 * d)
        )


def scan_cost(n: int, d: int) -> float:
    """Predict the time of one query in a batch, by brute force."""
    return 2500 + 6 * d + n * (0.07 + 0.0026 * d)


class Hashing(NamedTuple):
    """Filled tables, with the effort that reached `recall` when they held `n_tuned` rows."""

    picks: Ids
    tables: Tables
    effort: Effort
    recall: float
    n_tuned: int


class Searcher(NamedTuple):
    """Points with their sketches."""

    scan: BruteEngine
    sketches: Sketches
    team: Team

    def search(
        self,
        tables: Tables,
        effort: Effort,
        queries: Floats,
        own_rows: Ids | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> int:
        """Fill the outputs, and return the number of sketches compared."""
        n_probes = effort.n_candidates // (_CANDIDATES_PER_PROBE * tables.n_tables) + 1
        index = (self.scan.table, self.scan.live, self.sketches, tables)
        flips = _flips(tables.n_bits, n_probes)
        return nearest(
            *index, flips, *effort, queries, own_rows, max_distance, distances, rows, self.team
        )

    def measure(
        self, tables: Tables, effort: Effort, sample: RecallSample
    ) -> tuple[float, float, float]:
        """Return the recall, its standard error and the cost of a query."""
        m, d = sample.queries.shape
        distances, rows = np.empty((m, TUNED_K)), np.empty((m, TUNED_K), np.int64)
        n_sifted = self.search(
            tables, effort, sample.queries, sample.rows, math.inf, distances, rows
        )
        return (*sample.recall(distances), effort.cost(d, n_sifted / m))

    def tune(
        self, target: float, n_tables: int | None, n_bits: int | None, rng: np.random.Generator
    ) -> Hashing | None:
        """Return the cheapest hashing that meets the target, or None if a scan is cheaper."""
        n, d = self.scan.table.points.shape
        rows = rng.choice(n, _DESIGN_QUERIES + _CHECK_QUERIES, replace=False)
        sample = RecallSample(self.scan, rows[:_DESIGN_QUERIES], TUNED_K)
        best, least_cost = None, scan_cost(n, d)
        for bits in [n_bits] if n_bits else [min(n.bit_length() + x, 32) for x in _EXTRA_BITS]:
            picks = _draw_picks(n_tables or min(N_PLANES // bits, _MOST_DEFAULT_TABLES), bits, rng)
            tables = self._fill(picks)
            for sifting in _SIFTING:
                # Bisect the efforts that could beat the best so far, trying the dearest first.
                ladder = _ladder(sifting, n, d, least_cost)
                low, rung = 0, len(ladder) - 1
                high = len(ladder)
                while low < high:
                    recall, _, cost = self.measure(tables, ladder[rung], sample)
                    low, high = (low, rung) if recall >= target else (rung + 1, high)
                    if recall >= target and cost < least_cost:
                        best, least_cost = (picks, ladder[rung]), cost
                    rung = (low + high) // 2
            del tables  # they outweigh short rows, so only one design is held at a time
        if best is None:
            return None

        picks, effort = best
        tables, sample = self._fill(picks), RecallSample(self.scan, rows[_DESIGN_QUERIES:], TUNED_K)
        while effort.n_candidates < n // 2:
            recall, error, cost = self.measure(tables, effort, sample)
            if cost > scan_cost(n, d):
                break
            if recall - 2 * error >= target:
                return Hashing(picks, tables, effort, recall, n)
            effort = effort.times(_RUNG**0.5)
        return None

    def _fill(self, picks: Ids) -> Tables:
        n = len(self.scan.table.points)
        slot_bits = min(picks.shape[1], n.bit_length() - 1)
        return Tables(self.sketches, picks, slot_bits, self.scan.live, n, self.team)


def may_pay(n: int, d: int) -> bool:
    """Say whether there are enough points for hashing to beat a scan at any recall."""
    return n >= 2 * (_DESIGN_QUERIES + _CHECK_QUERIES) and bool(_ladder(10, n, d, scan_cost(n, d)))


def _ladder(sifting: int, n: int, d: int, most_cost: float) -> list[Effort]:
    ladder, size = [], float(_LEAST_CANDIDATES)
    while size < n // 2:
        ladder.append(Effort(int(size), TUNED_K + int(size / sifting)))
        size *= _RUNG
    return [effort for effort in ladder if effort.cost(d) < most_cost]


def _draw_picks(n_tables: int, n_bits: int, rng: np.random.Generator) -> Ids:
    """Deal the sketch's bits out to the tables, and shuffle again whenever they run out."""
    per_deal = N_PLANES // n_bits
    deals = [rng.permutation(N_PLANES)[: per_deal * n_bits] for _ in range(0, n_tables, per_deal)]
    return np.concatenate(deals).reshape(-1, n_bits)[:n_tables].astype(np.int64)


@lru_cache(32)
def _flips(n_bits: int, n_probes: int) -> Ids:
    """List the likeliest sets of bits to flip, each as an earlier set and one more rank.

    The margin of the r-th least certain bit is about proportional to r + 1.
    """
    found: list[tuple[int, int]] = []
    waiting = [(0, 0, -1)]
    while waiting and len(found) < n_probes:
        cost, parent, rank = heapq.heappop(waiting)
        for later in range(rank + 1, n_bits):
            heapq.heappush(waiting, (cost + later + 1, len(found), later))
        found.append((parent, rank))
    return np.array(found, dtype=np.int64)
