"""Hash tables as an `Engine`, in front of a scan that does whatever they cannot."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._core.brute.screen import choose_frame
from nnkit._core.lsh.query import UNANSWERED
from nnkit._core.lsh.tables import N_PLANES, PLANE_LIMIT, Sketches, Tables, draw_planes
from nnkit._core.runtime.growth import with_room
from nnkit._core.runtime.team import Team
from nnkit._validation import GREATEST_MAGNITUDE, check_count
from nnkit.index._brute import BruteEngine, locate
from nnkit.index._lsh_search import TUNED_K, Effort, Hashing, Searcher, may_pay, scan_cost
from nnkit.index._recall import FreshSample, RecallSample
from nnkit.index._source import Source

if TYPE_CHECKING:
    from nnkit._core.runtime.hits import Hits
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps
    from nnkit.index._engine import Settings

MOST_TABLES, MOST_BITS = 256, 32
# Tuning starts afresh once the rows have grown or shrunk by this share, or one batch adds that.
_MOST_GROWTH, _LARGEST_BATCH = 0.25, 0.03
# Rows that wait outside the tables may add this share to a query's candidates.
_WAITING_SHARE = 0.25
# Inserted rows on which recall is checked, each time that the tables are filled again.
_DRIFT_QUERIES = 96
_LIMITS = ("most_reach", "most_offset")
_RECALL_OF_COPIES = 0.99


class HashEngine:
    """A scan, until `tune` or `restore` gives it a `hashing`."""

    most_deleted = BruteEngine.most_deleted

    def __init__(self, source: Source, settings: Settings) -> None:
        self.scan = BruteEngine(source)
        self.dtype = self.scan.dtype
        self.hashing: Hashing | None = None
        self._team, self._settings = source.team, settings
        self._n_tuned_rows = len(source.values)

    def tune(self) -> Self:
        """Find the cheapest way to meet the target."""
        points, settings = self.scan.points(), self._settings
        target = settings["target_recall"]
        if target < 1 and self.scan.table.screen is not None and may_pay(*points.shape):
            rng = np.random.default_rng(settings["seed"])
            self._sketch(*choose_frame(points), draw_planes(rng, points.shape[1]))
            quiet = self._searcher._replace(team=Team(self._team.n_jobs))
            self.hashing = quiet.tune(settings["n_tables"], settings["n_bits"], rng)
            if self.hashing is None:
                del self._searcher
        return self

    def _sketch(self, centre: Doubles, unit: float, planes: Any) -> None:
        self._planes = {"centre": centre, "unit": unit, "planes": planes}
        sketches = Sketches(centre, unit, planes).write(self.scan.points(), 0, self._team)
        self._searcher = Searcher(self.scan, sketches, self._settings["target_recall"], self._team)

    def saved_hashing(self) -> Settings:
        """Return what `restore` needs to give the same answers."""
        if self.hashing is None:
            return {}
        picks, tables, effort, recall, n_tuned = self.hashing
        return {
            **self._planes,
            **effort._asdict(),
            "picks": picks,
            "slot_bits": tables.slot_bits,
            "n_waiting": int(np.count_nonzero(self.scan.live_rows() >= tables.n_rows)),
            "recall": recall,
            "n_tuned": n_tuned,
            "shortest": self._searcher.sketches.shortest,
        }

    def restore(self, saved: Settings) -> Self:
        """Take the hashing from untrusted `saved_hashing`."""
        if "planes" not in saved:
            return self
        n, d = self.scan.points().shape
        centre, planes, picks = (
            np.array(saved[x], order="C") for x in ("centre", "planes", "picks")
        )
        if not (
            self.scan.table.screen is not None
            and [centre.dtype, planes.dtype, picks.dtype] == list(map(np.dtype, ["f8", "i1", "i8"]))
            and (centre.shape, planes.shape, picks.ndim) == ((d,), (N_PLANES, d), 2)
            and (np.abs(centre) <= 2 * GREATEST_MAGNITUDE).all()
            and 2.0**-540 < saved["unit"] < 2.0**540
            and (np.abs(planes.astype(int)) <= PLANE_LIMIT).all()
            and ((picks >= 0) & (picks < N_PLANES)).all()
            and 0 <= saved["recall"] <= 1
            and all(0 <= saved.get(name, 0) <= 1e300 for name in ("shortest", *_LIMITS))
            and saved["n_waiting"] in range(n + 1)
        ):
            raise ValueError("its hashing is out of range")
        check_count(len(picks), "n_tables", MOST_TABLES)
        n_bits = check_count(picks.shape[1], "n_bits", MOST_BITS)
        slot_bits = check_count(saved["slot_bits"], "slot_bits", min(n_bits, n.bit_length() + 1))
        n_candidates = check_count(saved["n_candidates"], "n_candidates", n)
        n_finalists = check_count(saved["n_finalists"], "n_finalists", n_candidates)
        # 0.1.0 stored no limits, so its effort is trusted for no query. Nor is a recall that it
        # measured on the rows' own copies.
        effort = Effort(n_candidates, n_finalists, *(float(saved.get(x, 0)) for x in _LIMITS))
        recall = float(saved["recall"])
        if "most_reach" not in saved and recall > _RECALL_OF_COPIES:
            recall = self._settings["target_recall"]
        n_tuned = check_count(saved["n_tuned"], "n_tuned", 2 * n)

        self._sketch(centre, float(saved["unit"]), planes)
        sketches = self._searcher.sketches
        sketches.shortest = min(sketches.shortest, saved.get("shortest", math.inf))
        n_listed = n - int(saved["n_waiting"])
        tables = Tables(sketches, picks, slot_bits, self.scan.live, n_listed, self._team)
        self.hashing = Hashing(picks, tables, effort, recall, n_tuned)
        self._n_tuned_rows = min(n_tuned, n)
        return self

    def _effort(self, k: int) -> Effort | None:
        """Return the effort for k neighbours among today's rows, or None to scan."""
        if self.hashing is None:
            return None
        n, d = self.scan.points().shape
        n -= self.scan.n_deleted
        effort = self.hashing.effort.times(max(k / TUNED_K, 1) * max(n / self.hashing.n_tuned, 1))
        return (
            effort
            if k <= effort.n_finalists < n and effort.cost(d) < 1.5 * scan_cost(n, d)
            else None
        )

    def nearest(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> None:
        k = rows.shape[-1]
        effort = self._effort(k)
        if self.hashing is None or effort is None or allowed is not None:
            self.scan.nearest(queries, magnitude, allowed, max_distance, distances, rows)
            return
        asking = self.scan.points() if queries is None else queries
        own = np.arange(len(asking))[:, None] if queries is None else None
        tables = self.hashing.tables
        self._searcher.search(tables, effort, asking, own, max_distance, distances, rows)
        distances, rows = distances.reshape(-1, k), rows.reshape(-1, k)
        left = np.flatnonzero(rows[:, 0] == UNANSWERED)
        if len(left) == 0:
            return
        if queries is None:
            exact = RecallSample(self.scan, left, k)
            is_near = exact.distances <= max_distance
            found = (
                np.where(is_near, exact.distances, np.inf),
                np.where(is_near, exact.neighbours, -1),
            )
        else:
            found = np.empty((len(left), k)), np.empty((len(left), k), np.int64)
            self.scan.nearest(queries[left], magnitude, None, max_distance, *found)
        distances[left], rows[left] = found

    def within(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        radii: Doubles,
        hits: Hits,
    ) -> None:
        self.scan.within(queries, magnitude, allowed, radii, hits)

    def points(self) -> Floats:
        return self.scan.points()

    def plan_insert(self, points: Floats, magnitude: float) -> Steps | None:
        if self.hashing is None:
            return self.scan.plan_insert(points, magnitude)
        picks, tables, effort, _, n_tuned = self.hashing
        first, sketches = len(self.scan.points()), self._searcher.sketches
        n_rows = first + len(points)
        refill = n_rows - tables.n_rows > _WAITING_SHARE * effort.n_candidates
        if n_rows > (1 + _MOST_GROWTH) * n_tuned or len(points) > _LARGEST_BATCH * first:
            return None
        if refill and self._has_drifted(self.hashing):
            return None

        sketches.write(points, first, self._team)
        steps = self.scan.plan_insert(points, magnitude)
        if refill:
            live = with_room(self.scan.live.copy(), n_rows // 64 + 1)
            np.bitwise_or.at(live, *locate(np.arange(first, n_rows)))
            tables = Tables(sketches, picks, tables.slot_bits, live, n_rows, self._team)
            steps.append(partial(setattr, self, "hashing", self.hashing._replace(tables=tables)))
        return steps

    def _has_drifted(self, hashing: Hashing) -> bool:
        """Say whether the rows inserted since tuning bring the recall below the target."""
        live, effort = self.scan.live_rows(), self._effort(TUNED_K)
        new = live[live >= self._n_tuned_rows]
        if len(new) < _DRIFT_QUERIES or effort is None:
            return effort is None
        sample = FreshSample(self.scan, new[:: len(new) // _DRIFT_QUERIES], TUNED_K)
        if len(sample.queries) == 0:
            return False
        recall = self._searcher.measure(hashing.tables, effort, sample).recall
        overall = hashing.recall + (recall - hashing.recall) * len(new) / len(live)
        return bool(overall < self._settings["target_recall"])

    def plan_delete(self, rows: Ids) -> Steps | None:
        n_left = len(self.scan.points()) - self.scan.n_deleted - len(rows)
        if self.hashing is not None and n_left < (1 - _MOST_GROWTH) * self.hashing.n_tuned:
            return None
        steps = self.scan.plan_delete(rows)
        if self.hashing is not None:
            steps.append(partial(self.hashing.tables.remove, rows, self.scan.live))
        return steps
