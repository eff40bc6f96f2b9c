"""An inverted file, in front of a scan that does whatever it cannot."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._engines.brute import GATHER_WORK, BruteEngine
from nnkit._engines.ivf.lists import Lists, Partition
from nnkit._engines.ivf.tuning import Effort, Prober, Tuned
from nnkit._engines.protocol import saved_array
from nnkit._engines.recall import Sample
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.table import EUCLIDEAN_METRICS
from nnkit._validation import check_count, check_recall, check_seed

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids, Mask, Steps, Values
    from nnkit._engines.protocol import State
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.metric import Metric

METRICS = (*EUCLIDEAN_METRICS, "inner_product")
# The numbers of neighbours that are tuned for, with the queries that they need. Longer lists vary
# less from one query to the next.
SAMPLE_ROWS, _STRANGE_ROWS = 1200, 200
_SAMPLES = ((1, 10), SAMPLE_ROWS), ((100,), 200)
_TUNED_KS = [k for ks, _ in _SAMPLES for k in ks]
# A scan of fewer rows is as fast, as is one for more neighbours. Wider rows would overflow the
# codes' 16-bit sums.
_LEAST_ROWS, _MOST_COLUMNS, _MOST_NEIGHBOURS = 6000, 8192, 4000
# Cells are rebalanced and tuned again once this share of the rows has come or gone, or a cell has
# grown by this many usual cells.
_MOST_CHANGE, _MOST_CELL_GROWTH = 0.2, 8
# Beyond the last tuned k, the reach grows as at least this power of k, and the work as this one.
_LEAST_REACH_POWER, _WORK_POWER = 0.08, 0.6
# Any other k, and so any filter, reaches this much farther than the tuned ones beside it.
_UNTUNED_MARGIN = 1.15


def suits_cells(metric: Metric, n: int, k: int = 1) -> bool:
    """Say whether cells can serve this search."""
    fits = _LEAST_ROWS <= n < 2**30 and metric.n_features <= _MOST_COLUMNS and k <= _MOST_NEIGHBOURS
    return fits and metric.name in METRICS and not metric.is_periodic


class IVFEngine(BruteEngine):
    """It builds and tunes its `lists`, unless it is told not to `train`. With none, it scans.

    `tuned` has an entry for each tuned k, from the least up, as long as cells beat a scan.
    """

    KIND = "ivf"
    SETTINGS = ("target_recall", "seed")
    LAYOUT = f"cells 3, {BruteEngine.LAYOUT}"
    _SEEKS_AXES = False  # it seldom scans

    def __init__(
        self,
        dataset: Dataset,
        target_recall: float,
        seed: Any,
        layout: State | None = None,
        train: bool = True,
    ) -> None:
        dataset.metric.require_open("IVFIndex", "KDTree or build_index")
        if dataset.metric.name not in METRICS:
            raise ValueError(
                f"IVFIndex takes the metrics {', '.join(METRICS)}, not {dataset.metric.name!r}. "
                "build_index takes them all."
            )
        settings = {"target_recall": check_recall(target_recall), "seed": check_seed(seed)}
        super().__init__(dataset, None, layout, False, **settings)
        self.lists: Lists | None = None
        self.tuned: list[Tuned] = []
        self._n_tuned, self._n_changed = self.size, 0
        if train and target_recall < 1 and suits_cells(self.metric, self.size):
            rng = np.random.default_rng(self.settings["seed"])
            rows = rng.permutation(self.n_rows)
            # A row that helped to place a centre is easier to search for than a new query.
            partition = Partition.trained(self, rows[SAMPLE_ROWS:], rng)
            self._tune(Lists.laid_out(self, partition), rows[:SAMPLE_ROWS])

    def _tune(self, lists: Lists, rows: Ids) -> None:
        self._take(lists, self._tunings(lists, rows), self.size, 0)

    def _tunings(self, lists: Lists, rows: Ids) -> list[Tuned]:
        prober, tuned, target = Prober(self, lists), list[Tuned](), self.settings["target_recall"]
        strange = Sample.between(self, rows[:_STRANGE_ROWS], _TUNED_KS[-1])
        for ks, m in _SAMPLES:
            sample = Sample.fresh(self, rows[:m], ks[-1])
            for k in ks:
                is_enough = len(sample.queries) >= m / 10
                found = prober.tune(sample, k, target, *tuned[-1:]) if is_enough else None
                if found is None:
                    return tuned
                tuned.append(prober.widen(found, sample, strange, k, target))
        return tuned

    def _take(self, lists: Lists, tuned: list[Tuned], n_tuned: int, n_changed: int) -> None:
        self.lists, self.tuned, self.is_approximate = lists if tuned else None, tuned, bool(tuned)
        self._n_tuned, self._n_changed = n_tuned, n_changed
        self._usual_sizes = lists.cells.sizes
        self._efforts: dict[int, Effort | None] = {}

    def _effort(self, k: float) -> Effort | None:
        """Return the effort for k neighbours, or None if they are best found by a scan."""
        tuned, level = self.tuned, math.log10(k)
        if level <= len(tuned) - 1:
            low, high = tuned[math.floor(level)], tuned[math.ceil(level)]
            reach = low.reach if low is high else _UNTUNED_MARGIN * max(low.reach, high.reach)
            return Effort(reach, max(low.deviations, high.deviations))
        if len(tuned) < len(_TUNED_KS) or self._work(k) > self.size / 2:
            return None
        power = max(math.log10(tuned[-1].reach / tuned[-2].reach), _LEAST_REACH_POWER)
        reach = _UNTUNED_MARGIN * tuned[-1].reach * (k / _TUNED_KS[-1]) ** power
        return Effort(reach, tuned[-1].deviations)

    def _work(self, k: float) -> float:
        """Predict the work for k neighbours, in pairs of a scan."""
        level = min(round(math.log10(k)), len(self.tuned) - 1)
        return float(self.tuned[level].work * (k / 10**level) ** _WORK_POWER)

    def _approximate(
        self,
        queries: Floats | None,
        allowed: Mask | None,
        max_distance: float,
        found: Neighbors,
        verbose: bool,
    ) -> None:
        k = found.indices.shape[-1]
        if allowed is None:
            effort = self._efforts.get(k) or self._efforts.setdefault(k, self._effort(k))
        else:
            # The k nearest of the allowed rows lie about as far as this many of all the rows.
            n_allowed = np.count_nonzero(allowed)
            spread, m = k * self.n_rows / max(n_allowed, 1), found.indices.size // k
            is_few = n_allowed * (1 + GATHER_WORK / m) <= self._work(spread)
            effort = None if is_few else self._effort(spread)
        if effort is None or self.lists is None or k > _MOST_NEIGHBOURS:
            self._search(queries, allowed, max_distance, found, verbose)
            return
        Prober(self, self.lists).search(effort, queries, allowed, max_distance, found, verbose)

    def _plan_update(self, rows: Ids, values: Values | None, magnitude: float) -> Steps | None:
        lists, n_changed = self.lists, self._n_changed + len(rows)
        if lists is not None:
            n_changed += 0 if values is None else len(values)
            if n_changed > _MOST_CHANGE * self._n_tuned:
                return None
            lists = lists.without_rows(rows) if len(rows) else lists
            if values is not None:
                lists = lists.with_rows(self._points_for(values), self.n_rows)
                if self._has_swollen(lists):
                    return None
        steps = super()._plan_update(rows, values, magnitude)
        return None if steps is None else [*steps, self._step(lists=lists, _n_changed=n_changed)]

    def _has_swollen(self, lists: Lists) -> bool:
        growth = (lists.cells.sizes - self._usual_sizes).max()
        return bool(growth > _MOST_CELL_GROWTH * self._usual_sizes.mean())

    def _rebuilt(self, dataset: Dataset, kept: Ids) -> Self:
        """Keep the cells, and mend only those that have grown or shrunk too far."""
        if self.lists is None or not suits_cells(self.metric, dataset.n_rows):
            return super()._rebuilt(dataset, kept)
        engine = type(self)(dataset, **self.settings, train=False)
        rng = np.random.default_rng([self.settings["seed"], dataset.n_rows])
        lists = self.lists.rebalanced(engine, kept, rng)
        engine._tune(lists, rng.choice(engine.n_rows, SAMPLE_ROWS, replace=False))
        # The rows may have left the frame that the cells were made in.
        return engine if engine.tuned else super()._rebuilt(dataset, kept)

    def state(self) -> State:
        if self.lists is None:
            return super().state()
        return {
            **super().state(),
            **self.lists.partition.state(),
            "homes": self.lists.homes[: self.n_rows][self.live()],
            "tuned": np.array(self.tuned),
            "n_tuned": self._n_tuned,
            "n_changed": self._n_changed,
        }

    def _layout(self) -> State:
        return super()._layout() | ({} if self.lists is None else self.lists.layout(self.n_rows))

    @classmethod
    def restore(cls, dataset: Dataset, state: State, layout: State | None = None) -> Self:
        engine = cls(dataset, state["target_recall"], state["seed"], layout, train=False)
        if "centres" not in state:
            return engine
        n_levels = check_count(len(state["tuned"]), "tuned", len(_TUNED_KS))
        tuned = saved_array(state, "tuned", np.float64, (n_levels, len(Tuned._fields)))
        n_tuned, n_changed = check_count(state["n_tuned"], "n_tuned", 2**31), state["n_changed"]
        partition = Partition.restore(state, engine.metric.n_features, engine.team, layout)
        if not (
            ((tuned > 1e-9) & (tuned <= [100, 100, 1, 2**31])).all()
            and n_changed in range(n_tuned)
            and engine.metric.n_features <= _MOST_COLUMNS
            and (partition.mixer.length == 0) == engine.metric.is_distance
        ):
            raise ValueError("its tuning is out of range")
        homes = saved_array(state, "homes", np.int32, (engine.n_rows, 2))
        if layout is None:
            lists = Lists.laid_out(engine, partition, homes)
        else:
            lists = Lists.adopt(partition, homes, layout)
        engine._take(lists, [Tuned(*row) for row in tuned.tolist()], n_tuned, int(n_changed))
        return engine
