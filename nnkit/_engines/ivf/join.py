"""Joining narrow rows with themselves: they are sorted into cells, and near cells meet."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.brute.screen import choose_frame
from nnkit._core.ivf.join import CellJoin
from nnkit._core.runtime.arrays import put, ramp, take
from nnkit._core.runtime.copies import first_copies
from nnkit._core.runtime.grouping import by_label
from nnkit._core.runtime.hits import UNANSWERED
from nnkit._engines.brute import BruteEngine
from nnkit._engines.centres import labels_of
from nnkit._engines.ivf.partition import ROWS_PER_CENTRE, count_cells, group, train
from nnkit._engines.ivf.tuning import Effort, Trial, Tuned, least_effort
from nnkit._engines.recall import Sample, scan_for
from nnkit._engines.results import Neighbors
from nnkit._metrics.dataset import in_batches

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.dataset import Dataset

# The usual cell has at least this many rows for each neighbour.
_CELL_ROWS_PER_NEIGHBOUR = 6
# The rows of a pile would all meet each other. Cells of so many times the usual size are searched
# for copies to set aside, and are too crowded if they stay this large.
_SUSPECT_CROWDING, _MOST_CROWDING = 3, 20
# The margin for the codes' errors. A wider one costs evaluations, and finds next to nothing more.
_DEVIATIONS = 2
# The codes are too coarse if they waste more evaluations than this, for each neighbour.
_MOST_WASTE = 3
# Centres are trained in the screen's frame. Far rows are clipped here, so that no square overflows.
_FARTHEST = 2.0**40
# Embedded values that are labelled at once.
_BATCH_VALUES = 1 << 22


class _PanelEngine(BruteEngine):
    """Its codes stay in panels, where the join reads them."""

    _SEEKS_AXES = False


class Join:
    """A copy of the rows in the order of their cells, each of which has more than k.

    It leaves out the rows in `spares[0]`, which take the neighbours of their copies in `spares[1]`.
    """

    def __init__(
        self, dataset: Dataset, centres: Doubles, labels: Ids, k: int, spares: Ids
    ) -> None:
        self._labels, self._k, self._spares, team = labels, k, spares, dataset.team
        labels[spares[0]] = len(centres)
        order, starts = by_label(labels, len(centres) + 1, team)
        self._order = order = order[: starts[-2]]
        self._starts = starts[:-1]
        ordered = dataset._replace(values=take(dataset.values, order, team), is_ours=True)
        self._engine = _PanelEngine(ordered, len(order))
        self._job = CellJoin(self._engine.table, centres, self._starts, order, k, _DEVIATIONS, team)

    @staticmethod
    def trained(
        dataset: Dataset, k: int, rows: Ids, rng: np.random.Generator, thrift: int
    ) -> Join | None:
        """Learn cells from some of these shuffled rows. Return None if one cell is crowded."""
        n = dataset.n_rows
        n_cells = min(count_cells(n, thrift), n // (_CELL_ROWS_PER_NEIGHBOUR * k))
        sample = take(dataset.values, np.sort(rows[: ROWS_PER_CENTRE * n_cells]), dataset.team)
        points = _embedded(dataset, sample).values
        origin, unit = choose_frame(points)
        framed = ((points - origin) * unit).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        centres = train(framed, n_cells, rng, dataset.team, thrift)
        centres = centres[np.argsort(group(centres, rng, dataset.team), kind="stable")]
        centres, labels = _cells(dataset, origin + centres.astype(np.float64) / unit, k)
        sizes = np.bincount(labels)
        suspects = np.flatnonzero((sizes > _SUSPECT_CROWDING * n / n_cells)[labels])
        spares = _spare_copies(dataset, suspects, k)
        sizes -= np.bincount(labels[spares[0]], minlength=len(sizes))
        # Tuning needs most of its sample.
        is_crowded = sizes.max() > _MOST_CROWDING * n / n_cells or sizes.sum() < n / 2
        return None if is_crowded else Join(dataset, centres, labels, k, spares)

    def tune(self, rows: Ids, target: float) -> Tuned | None:
        """Return the `least_effort` for these rows, or None if another method is better."""
        n, team = len(self._order), self._engine.team
        rows = rows[self._labels[rows] < len(self._starts) - 1]
        asked = put(np.empty_like(self._labels), self._order, ramp(n, team), team)[rows]
        blocks = np.column_stack([asked, np.ones_like(asked), self._labels[rows]])
        places = put(np.empty_like(self._order), asked, np.arange(len(rows)), team)
        measure = partial(
            self._measure, Sample.of_rows(self._engine, asked, self._k), blocks, places
        )
        tuned = least_effort(measure, n, target, margins=(_DEVIATIONS,))
        # The spare copies miss nothing.
        return tuned and tuned._replace(recall=1 - (1 - tuned.recall) * n / len(self._labels))

    def _measure(self, sample: Sample, blocks: Ids, places: Ids, effort: Effort) -> Trial:
        m, job = len(blocks), self._job
        found = Neighbors(np.empty((m, self._k)), np.empty((m, self._k), np.int64))
        job.run(blocks, places, effort.reach, *found, False)
        work = (job.n_pairs + job.n_unanswered * len(places)) / m + len(self._starts)
        is_coarse = job.n_wasted > _MOST_WASTE * found.indices.size
        return Trial.of(effort, sample, found, math.inf if is_coarse else work)

    def search(self, reach: float, verbose: bool) -> Neighbors:
        """Return every row's nearest others, in the rows' own order and numbers."""
        order, engine, shape = self._order, self._engine, (len(self._labels), self._k)
        found = Neighbors(np.empty(shape), np.empty(shape, np.int64))
        self._job.run(_blocks(self._starts, self._job.block_rows), order, reach, *found, verbose)
        if self._job.n_unanswered:
            left = np.flatnonzero(found.indices[order, 0] == UNANSWERED)
            distances, near = scan_for(engine, engine.points_at(left), left, self._k)
            ranks = np.lexsort((order[near], distances))  # ties go by the rows' own numbers
            found.distances[order[left]] = distances
            found.indices[order[left]] = np.take_along_axis(order[near], ranks, axis=1)
        for lists in found:
            lists[self._spares[0]] = lists[self._spares[1]]
        return found


def _spare_copies(dataset: Dataset, rows: Ids, k: int) -> Ids:
    """Return those of these rows that follow k + 1 of their copies, above the last of those."""
    if len(rows) == 0:
        return np.empty((2, 0), np.int64)
    firsts = first_copies(take(dataset.values, rows, dataset.team), dataset.team)
    order, starts = by_label(firsts, len(rows), dataset.team)
    lasts = np.repeat(starts[:-1] + k, np.diff(starts))
    places = np.flatnonzero(np.arange(len(rows)) > lasts)
    return rows[order[np.array([places, lasts[places]])]]


def _embedded(dataset: Dataset, values: Floats) -> Dataset:
    return dataset.with_points(dataset._replace(values=values).by_row(borrow=True))


def _cells(dataset: Dataset, centres: Doubles, k: int) -> tuple[Doubles, Ids]:
    """Return the centres that are nearest to more than k rows, and each row's nearest of those."""

    def labelled(values: Floats, centres: Doubles) -> Ids:
        batches = in_batches(values, _BATCH_VALUES // centres.shape[1])
        return np.concatenate([labels_of(_embedded(dataset, batch), centres) for batch in batches])

    labels = labelled(dataset.values, centres)
    is_kept = np.bincount(labels, minlength=len(centres)) > k
    strays = np.flatnonzero(~is_kept[labels])
    labels, centres = take(np.cumsum(is_kept) - 1, labels, dataset.team), centres[is_kept]
    if len(strays):
        labels[strays] = labelled(dataset.values[strays], centres)
    return centres, labels


def _blocks(starts: Ids, most_rows: int) -> Ids:
    """Cut each cell evenly. Return each block's first row, its number of rows and its cell."""
    sizes = np.diff(starts)
    n_parts = -(-sizes // most_rows)
    cells = np.repeat(np.arange(len(sizes)), n_parts)
    parts = np.arange(len(cells)) - (np.cumsum(n_parts) - n_parts)[cells]
    firsts = starts[cells] + parts * sizes[cells] // n_parts[cells]
    return np.column_stack([firsts, np.diff(firsts, append=starts[-1]), cells])
