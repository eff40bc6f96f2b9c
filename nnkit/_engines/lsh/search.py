"""Searching hash tables with a given effort, and finding the least effort that meets a recall.

Costs are nanoseconds on one core, from a model and not from a clock, so that a seed gives the same
index on every machine.
"""

from __future__ import annotations

import heapq
import math
from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.lsh.query import nearest
from nnkit._core.lsh.tables import N_PLANES, HashTables, Sketches
from nnkit._core.runtime.hits import UNANSWERED
from nnkit._engines.costs import scan_cost
from nnkit._engines.recall import Sample
from nnkit._engines.results import Neighbors

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._engines.brute import BruteEngine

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
# The tuned effort is trusted up to this quantile of each measure of a sample's strangeness.
_FAMILIAR = 0.96
# A stranger query's chances in the sift and in the buckets may fall to these powers of the target.
# They leave room for bad luck in the planes, which queries that are strange in one way all share.
_SIFT_POWER, _BUCKET_POWER = 0.5, 0.4
# It is scanned once it has cost this many scans. `scan_cost` is for the fastest CPUs.
_MOST_SCANS = 2
# To read a candidate from a bucket, and as much again to sift it.
_CANDIDATE_COST = 3.5


class Effort(NamedTuple):
    """What one query spends, unless it is stranger than these limits, which the kernel defines."""

    n_candidates: int
    n_finalists: int
    most_reach: float = 1e300
    most_offset: float = 1e300

    def times(self, factor: float) -> Effort:
        """Scale both budgets."""
        return Effort(math.ceil(factor * self[0]), math.ceil(factor * self[1]), *self[2:])

    def cost(self, d: int, n_sifted: float | None = None) -> float:
        """Predict a query's time."""
        n_steps = self.n_candidates + (self.n_candidates if n_sifted is None else n_sifted)
        return 3000 + 10 * d + _CANDIDATE_COST * n_steps + self.n_finalists * _finalist_cost(d)


def _finalist_cost(d: int) -> float:
    return 20 + 0.06 * d


class Hashing(NamedTuple):
    """Filled tables, with the effort that reached `recall` when they held `n_tuned` rows."""

    picks: Ids
    tables: HashTables
    effort: Effort
    recall: float
    n_tuned: int


class Measured(NamedTuple):
    """A sample's recall with its standard error, a query's cost, and limits of strangeness."""

    recall: float
    error: float
    cost: float
    limits: list[float]


class Searcher(NamedTuple):
    """Points with their sketches, and the recall to reach."""

    scan: BruteEngine
    sketches: Sketches
    target: float

    def search(
        self,
        tables: HashTables,
        effort: Effort,
        queries: Floats,
        skipped: Ids | None,
        max_distance: float,
        found: Neighbors,
        strangeness: Doubles | None = None,
        verbose: bool = False,
    ) -> int:
        """Do as the kernel `nearest` does, and return the number of sketches compared."""
        d = self.scan.metric.n_coordinates
        dearest = _MOST_SCANS * scan_cost(self.scan.size, d)
        per_probe = _CANDIDATES_PER_PROBE * tables.n_tables
        most = max(int(dearest / (2 * _CANDIDATE_COST)), effort.n_candidates)
        plan = {
            **effort._asdict(),
            "most_missed": 1 - self.target**_BUCKET_POWER,
            "most_candidates": most,
            "most_finalists": effort.n_finalists + int(dearest / _finalist_cost(d)),
            "per_probe": per_probe,
        }
        flips = _flips(tables.n_bits, 1 << (most // per_probe).bit_length())
        index = self.scan.table, self.scan.live_bits, self.sketches, tables, plan
        inputs = flips, _cosines(self.target**_SIFT_POWER), queries, skipped, max_distance
        return nearest(*index, *inputs, *found, strangeness, self.scan.team, verbose)

    def measure(self, tables: HashTables, effort: Effort, sample: Sample) -> Measured:
        """Search for a sample."""
        m, d = sample.queries.shape
        distances, rows = found = Neighbors(np.empty((m, TUNED_K)), np.empty((m, TUNED_K), int))
        asked, strangeness = (sample.queries, sample.skipped, math.inf), np.empty((m, 2))
        n_sifted = self.search(tables, effort, *asked, found, strangeness)
        distances[rows[:, 0] == UNANSWERED] = 0  # a scan would miss none
        limits = np.minimum(np.quantile(strangeness, _FAMILIAR, axis=0, method="lower"), 1e300)
        return Measured(*sample.recall(distances), effort.cost(d, n_sifted / m), limits.tolist())

    def tune(
        self, n_tables: int | None, n_bits: int | None, rng: np.random.Generator
    ) -> Hashing | None:
        """Return the cheapest hashing that meets the target, or None if a scan is cheaper."""
        n, d = self.scan.table.points.shape
        rows = rng.choice(n, _DESIGN_QUERIES + _CHECK_QUERIES, replace=False)
        sample, target = Sample.fresh(self.scan, rows[:_DESIGN_QUERIES], TUNED_K), self.target
        if len(sample.queries) < _DESIGN_QUERIES // 4:
            return None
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
                    recall, _, cost, _ = self.measure(tables, ladder[rung], sample)
                    low, high = (low, rung) if recall >= target else (rung + 1, high)
                    if recall >= target and cost < least_cost:
                        best, least_cost = (picks, ladder[rung]), cost
                    rung = (low + high) // 2
            del tables  # they outweigh short rows, so only one design is held at a time
        if best is None:
            return None

        picks, effort = best
        tables, sample = self._fill(picks), Sample.fresh(self.scan, rows[_DESIGN_QUERIES:], TUNED_K)
        # The queries that search on raise the recall, which leaves the others less to do.
        effort = effort.times(1 / _RUNG) if effort.n_finalists > 2 * TUNED_K else effort
        while effort.n_candidates < n // 2 and len(sample.queries):
            _, _, cost, limits = self.measure(tables, Effort(*effort[:2]), sample)
            effort = Effort(*effort[:2], *limits)
            recall, error, _, _ = self.measure(tables, effort, sample)
            if cost > scan_cost(n, d):
                break
            if recall - 2 * error >= target:
                return Hashing(picks, tables, effort, recall, n)
            effort = effort.times(_RUNG**0.5)
        return None

    def _fill(self, picks: Ids) -> HashTables:
        n = len(self.scan.table.points)
        slot_bits = min(picks.shape[1], n.bit_length() - 1)
        return HashTables(self.sketches, picks, slot_bits, self.scan.live_bits, n, self.scan.team)


def may_pay(n: int, d: int) -> bool:
    """Say whether there are enough points for hashing to beat a scan at any recall."""
    fits = 2 * (_DESIGN_QUERIES + _CHECK_QUERIES) <= n < 2**30  # tables count rows in 31 bits
    return fits and bool(_ladder(10, n, d, scan_cost(n, d)))


def _ladder(sifting: int, n: int, d: int, most_cost: float) -> list[Effort]:
    ladder, size = [], float(_LEAST_CANDIDATES)
    while size < n // 2:
        ladder.append(Effort(int(size), TUNED_K + int(size / sifting)))
        size *= _RUNG
    return [effort for effort in ladder if effort.cost(d) < most_cost]


@lru_cache(32)
def _cosines(confidence: float) -> Floats:
    """For each number of differing bits, return the expected cosine, and the greatest likely one.

    The share of the planes that part two points is their angle over pi. The bound is Wilson's.
    """
    z, n = NormalDist().inv_cdf(min(max(confidence, 0.5), 1 - 1e-12)), N_PLANES
    shares = np.arange(n + 1) / n
    least = shares + z * z / (2 * n) - z * np.sqrt((shares * (1 - shares) + z * z / (4 * n)) / n)
    return np.cos(np.pi * np.array([shares, least / (1 + z * z / n)])).astype(np.float32)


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
