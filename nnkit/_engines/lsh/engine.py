"""Hash tables, in front of a scan that does whatever they cannot."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._core.brute.screen import choose_frame
from nnkit._core.lsh.tables import N_PLANES, PLANE_LIMIT, HashTables, Sketches, draw_planes
from nnkit._engines.brute import BruteEngine, locate
from nnkit._engines.costs import scan_cost
from nnkit._engines.lsh.search import TUNED_K, Effort, Hashing, Searcher, may_pay
from nnkit._engines.recall import Sample, scan_unanswered
from nnkit._engines.results import Neighbors
from nnkit._metrics.table import EUCLIDEAN_METRICS
from nnkit._progress import progress
from nnkit._validation import GREATEST_MAGNITUDE, check_count, check_recall, check_seed

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps, Values
    from nnkit._engines.protocol import State
    from nnkit._metrics.dataset import Dataset

MOST_TABLES, MOST_BITS = 256, 32
# Tuning starts afresh once the rows have grown or shrunk by this share, or one batch adds that.
_MOST_GROWTH, _LARGEST_BATCH = 0.25, 0.03
# Rows that wait outside the tables may add this share to a query's candidates.
_WAITING_SHARE = 0.25
# Inserted rows on which recall is checked, each time that the tables are filled again.
_DRIFT_QUERIES = 96
# Coordinates that are decoded at once, when the rows search among themselves.
_BATCH_VALUES = 1 << 22
_LIMITS = ("most_reach", "most_offset")


class HashEngine(BruteEngine):
    """It tunes itself, unless a `saved` state holds its `hashing`. With none, it scans."""

    KIND = "lsh"
    SETTINGS = ("target_recall", "n_tables", "n_bits", "seed")
    LAYOUT = None
    _SEEKS_AXES = False  # it seldom scans

    def __init__(
        self,
        dataset: Dataset,
        target_recall: float,
        n_tables: int | None,
        n_bits: int | None,
        seed: Any,
        saved: State | None = None,
    ) -> None:
        dataset.metric.require_open("LSHIndex", "KDTree or build_index")
        if dataset.metric.name not in EUCLIDEAN_METRICS:
            raise ValueError(
                f"LSHIndex takes the metrics {', '.join(EUCLIDEAN_METRICS)}, "
                f"not {dataset.metric.name!r}. "
                "build_index takes them all."
            )
        super().__init__(
            dataset,
            target_recall=check_recall(target_recall),
            n_tables=None if n_tables is None else check_count(n_tables, "n_tables", MOST_TABLES),
            n_bits=None if n_bits is None else check_count(n_bits, "n_bits", MOST_BITS),
            seed=check_seed(seed),
        )
        self.hashing: Hashing | None = None
        self._n_tuned_rows = self.n_rows
        if saved is None:
            self._tune()
        elif "planes" in saved:
            self._take_hashing(saved)
        self.is_approximate = self.hashing is not None

    @property
    def _searcher(self) -> Searcher:
        return Searcher(self, self._sketches, self.settings["target_recall"])

    def _tune(self) -> None:
        """Find the cheapest way to meet the target."""
        points, settings = self.table.points, self.settings
        if settings["target_recall"] < 1 and self.table.screen and may_pay(*points.shape):
            rng = np.random.default_rng(settings["seed"])
            self._sketch(*choose_frame(points), draw_planes(rng, points.shape[1]))
            self.hashing = self._searcher.tune(settings["n_tables"], settings["n_bits"], rng)
            if self.hashing is None:
                del self._sketches

    def _sketch(self, centre: Doubles, unit: float, planes: Any) -> None:
        self._planes = {"centre": centre, "unit": unit, "planes": planes}
        self._sketches = Sketches(centre, unit, planes).write(self.table.points, 0, self.team)

    def state(self) -> State:
        if self.hashing is None:
            return super().state()
        picks, tables, effort, recall, n_tuned = self.hashing
        return {
            **super().state(),
            **self._planes,
            **effort._asdict(),
            "picks": picks,
            "slot_bits": tables.slot_bits,
            "n_waiting": int(np.count_nonzero(self.live_rows() >= tables.n_rows)),
            "recall": recall,
            "n_tuned": n_tuned,
            "shortest": self._sketches.shortest,
        }

    @classmethod
    def restore(cls, dataset: Dataset, state: State, layout: State | None = None) -> Self:
        return cls(dataset, **{name: state[name] for name in cls.SETTINGS}, saved=state)

    def _take_hashing(self, saved: State) -> None:
        n, d = self.table.points.shape
        centre, planes, picks = (
            np.array(saved[x], order="C") for x in ("centre", "planes", "picks")
        )
        if not (
            self.table.screen is not None
            and [centre.dtype, planes.dtype, picks.dtype] == list(map(np.dtype, ["f8", "i1", "i8"]))
            and (centre.shape, planes.shape, picks.ndim) == ((d,), (N_PLANES, d), 2)
            and (np.abs(centre) <= 2 * GREATEST_MAGNITUDE).all()
            and 2.0**-540 < saved["unit"] < 2.0**540
            and (np.abs(planes.astype(int)) <= PLANE_LIMIT).all()
            and ((picks >= 0) & (picks < N_PLANES)).all()
            and 0 <= saved["recall"] <= 1
            and all(0 <= saved[name] <= 1e300 for name in ("shortest", *_LIMITS))
            and saved["n_waiting"] in range(n + 1)
        ):
            raise ValueError("its hashing is out of range")
        check_count(len(picks), "n_tables", MOST_TABLES)
        n_bits = check_count(picks.shape[1], "n_bits", MOST_BITS)
        slot_bits = check_count(saved["slot_bits"], "slot_bits", min(n_bits, n.bit_length() + 1))
        n_candidates = check_count(saved["n_candidates"], "n_candidates", n)
        n_finalists = check_count(saved["n_finalists"], "n_finalists", n_candidates)
        effort = Effort(n_candidates, n_finalists, *(float(saved[name]) for name in _LIMITS))
        n_tuned = check_count(saved["n_tuned"], "n_tuned", 2 * n)
        self._sketch(centre, float(saved["unit"]), planes)
        self._sketches.shortest = min(self._sketches.shortest, saved["shortest"])
        n_listed = n - int(saved["n_waiting"])
        tables = HashTables(self._sketches, picks, slot_bits, self.live_bits, n_listed, self.team)
        self.hashing = Hashing(picks, tables, effort, float(saved["recall"]), n_tuned)
        self._n_tuned_rows = min(n_tuned, n)

    def _effort(self, hashing: Hashing, k: int) -> Effort | None:
        """Return the effort for k neighbours among today's rows, or None to scan."""
        n, d = self.size, self.metric.n_coordinates
        effort = hashing.effort.times(max(k / TUNED_K, 1) * max(n / hashing.n_tuned, 1))
        pays = k <= effort.n_finalists < n and effort.cost(d) < 1.5 * scan_cost(n, d)
        return effort if pays else None

    def _approximate(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        hashing, k = self.hashing, found.indices.shape[-1]
        if hashing is None or allowed is not None or not (effort := self._effort(hashing, k)):
            self._search(queries, allowed, max_distance, found, verbose)
            return
        if queries is not None:
            asked = (queries, None, max_distance)
            self._searcher.search(hashing.tables, effort, *asked, found, None, verbose)
        else:
            self._search_own(hashing.tables, effort, max_distance, found, verbose)
        scan_unanswered(self, queries, None, None, max_distance, found)

    def _search_own(
        self,
        tables: HashTables,
        effort: Effort,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        run, own = _BATCH_VALUES // self.metric.n_coordinates + 1, np.arange(self.n_rows)[:, None]
        with progress(self.n_rows, verbose, "search") as show:
            for first in range(0, self.n_rows, run):
                batch = slice(first, first + run)
                part = Neighbors(found.distances[batch], found.indices[batch])
                asked = (self.points_at(batch), own[batch], max_distance)
                self._searcher.search(tables, effort, *asked, part)
                show(first + len(part.indices))

    def _plan_update(self, rows: Ids, values: Values | None, magnitude: float) -> Steps | None:
        if self.hashing is None:
            return super()._plan_update(rows, values, magnitude)
        picks, tables, effort, _, n_tuned = self.hashing
        first, n_new = self.n_rows, 0 if values is None else len(values)
        n_rows = first + n_new
        refill = n_new and n_rows - tables.n_rows > _WAITING_SHARE * effort.n_candidates
        if len(rows) and self.size - len(rows) + n_new < (1 - _MOST_GROWTH) * n_tuned:
            return None
        if n_new and (n_rows > (1 + _MOST_GROWTH) * n_tuned or n_new > _LARGEST_BATCH * first):
            return None
        if refill and self._has_drifted(self.hashing):
            return None
        if values is not None:
            self._sketches.write(self._points_for(values), first, self.team)
        steps = super()._plan_update(rows, values, magnitude)
        if steps and refill:
            live = self.live_bits.copy()
            np.bitwise_xor.at(live, *locate(np.append(rows, np.arange(first, n_rows))))
            tables = HashTables(self._sketches, picks, tables.slot_bits, live, n_rows, self.team)
            steps.append(self._step(hashing=self.hashing._replace(tables=tables)))
        elif steps and len(rows):
            steps.append(partial(tables.remove, rows, self.live_bits))
        return steps

    def _has_drifted(self, hashing: Hashing) -> bool:
        """Say whether the rows inserted since tuning bring the recall below the target."""
        live, effort = self.live_rows(), self._effort(hashing, TUNED_K)
        new = live[live >= self._n_tuned_rows]
        if len(new) < _DRIFT_QUERIES or effort is None:
            return effort is None
        sample = Sample.fresh(self, new[:: len(new) // _DRIFT_QUERIES], TUNED_K)
        if len(sample.queries) == 0:
            return False
        recall = self._searcher.measure(hashing.tables, effort, sample).recall
        overall = hashing.recall + (recall - hashing.recall) * len(new) / len(live)
        return bool(overall < self.settings["target_recall"])
