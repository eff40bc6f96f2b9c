"""k-means on rows that are read a block at a time.

A pass keeps nothing in the blocks, so any of it can be done again, and it returns only sums. A
process that reads the blocks itself also keeps the labels, and sums only the rows that move. Short
rows that it reads in place keep their bounds too.

Functions here take a `Block` last, and may be sent to another process.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.kmeans.centres import add_totals, means_of
from nnkit._core.kmeans.seed import GivenSeeding, Seeding
from nnkit._core.runtime.team import Team
from nnkit._estimators.protocol import check_weights
from nnkit.cluster._kmeans.data import (
    ClusterExamples,
    KMeansData,
    LocalData,
    RankedRows,
    distinct_rows,
)
from nnkit.cluster._kmeans.dense import Assigner, DenseData, suits_lanes
from nnkit.cluster._kmeans.sparse import SparseData, SparseMedianData

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit._metrics.metric import Metric
    from nnkit._streaming import ArrayBlocks, Block, Blocks

Moments = tuple[float, "Doubles", float]


class BlockReader(NamedTuple):
    """Turns any block of one table into `DenseData`, or `SparseData` if it is sparse."""

    metric: Metric
    weight_exponent: int | None = None

    def __call__(self, block: Block) -> DenseData:
        kind = DenseData
        if block.columns.is_sparse:
            self.metric.check(block.values, "X")
            kind = SparseMedianData if self.metric.name == "manhattan" else SparseData
        return kind(
            block.values,
            block.columns,
            self.metric,
            block.weights,
            block.team,
            self.weight_exponent,
        )


class BlockwiseData(KMeansData):
    """`KMeansData` in `Blocks`. It gives the labels and centres that it would in memory."""

    def __init__(self, blocks: Blocks, metric: Metric, sample_weight: Any) -> None:
        self.blocks, self.values, self.n_rows = blocks, blocks.array, blocks.n_rows
        self.metric, self.team = metric, blocks.team
        largest = 0 if sample_weight is None else blocks.weigh(sample_weight, check_weights)
        self.read = BlockReader(metric, math.frexp(largest)[1])

    @cached_property
    def variance(self) -> float:
        spread: float = self.blocks.reduce(partial(_moments, self.read), _pooled)[2]
        return spread / self.blocks.columns.width

    def run(self, algorithm: str, k: int, counts_moves: bool) -> _BlockwiseRun:
        return _BlockwiseRun(self, counts_moves)

    def objective(self, centres: Floats) -> float:
        """Return the objective, with each row at its nearest centre."""
        return float(self.blocks.reduce(partial(objective, self.read, centres), add))


class StreamedData(LocalData, BlockwiseData):
    """`BlockwiseData` that this process can read, so it picks the same starts as in memory."""

    blocks: ArrayBlocks

    def __init__(self, blocks: Blocks, metric: Metric, sample_weight: Any) -> None:
        super().__init__(blocks, metric, sample_weight)
        weights, exponent = self.blocks.weights, self.read.weight_exponent or 0
        self.weights = None if weights is None else np.ldexp(weights, -exponent)

    def take(self, rows: Ids) -> Floats:
        return self.blocks.take(rows)

    def run(self, algorithm: str, k: int, counts_moves: bool) -> _StreamedRun:
        return _StreamedRun(self, algorithm, k)

    def seeding(self, k: int, weights: Doubles, n_trials: int) -> Seeding:
        return GivenSeeding(
            self._distances_from, weights, self.metric.n_coordinates, n_trials, self.team
        )

    def _distances_from(self, rows: Ids) -> Iterator[tuple[int, Doubles]]:
        chosen = self.take(rows)
        return ((block.first, self.read(block).distances_from(chosen)) for block in self.blocks)


class _BlockwiseRun:
    """A `Run` that stores no labels: each pass computes them again from the centres."""

    def __init__(self, data: BlockwiseData, counts_moves: bool) -> None:
        self._data, self._counts_moves = data, counts_moves
        self._totals: Doubles = np.empty((0, 0))
        self._followed: Doubles | None = None

    def assign(self, centres: Doubles) -> None:
        self._centres = centres

    def update(self) -> int:
        data, before = self._data, self._totals
        earlier = self._followed if self._counts_moves else None
        tally = partial(_tally, data.read, self._centres, earlier)
        self._totals, n_moved = data.blocks.reduce(tally, _tallied)
        self._followed = self._centres
        return 0 if earlier is None and np.array_equal(self._totals, before) else n_moved

    def centres(self) -> tuple[Doubles, Doubles]:
        return means_of(self._totals, self._data.team)

    def farthest(self, centres: Doubles, most: int) -> Floats:
        blocks, read = self._data.blocks, self._data.read
        examples = partial(_examples, read, self._centres)
        giving = blocks.reduce(examples, partial(_pooled_examples, read.metric)).is_varied
        farthest = partial(_farthest, read, self._centres, centres, giving, most)
        found: RankedRows = blocks.reduce(farthest, partial(best_of, read.metric, most))
        return found.rows

    def finish(self) -> tuple[Any, float]:
        data = self._data
        found = data.blocks.collect(partial(labels, data.read, self._centres))
        return found, data.objective(self._centres)


class _StreamedRun(_BlockwiseRun):
    """A `Run` that keeps the labels, and updates its sums only for the rows that change theirs."""

    def __init__(self, data: StreamedData, algorithm: str, k: int) -> None:
        super().__init__(data, True)
        self._blocks, self._labels = data.blocks, np.full(data.n_rows, -1)
        self._means = data.read(next(iter(data.blocks))).means(k)
        # By a block's first row: its assigner, and the labels that this last gave.
        self._assigners: dict[int, tuple[Assigner, Ids]] = {}
        self._keeps_bounds = algorithm != "lloyd" and suits_lanes(k, data.metric.n_coordinates)

    def update(self) -> int:
        return sum(map(self._update_block, self._blocks))

    def _update_block(self, block: Block) -> int:
        points = self._data.read(block)
        labels = self._labels[block.rows], self._nearest(points, block.first)
        return self._means.update_block(points.embedded, points.weights, *labels)

    def _nearest(self, points: DenseData, first: int) -> Ids:
        # An assigner holds its points, so converted ones would add up to the whole table.
        if not (self._keeps_bounds and np.may_share_memory(points.embedded, self._blocks.array)):
            return points.nearest(self._centres)
        if first not in self._assigners:
            assigner = points.assigner("elkan", len(self._centres))
            self._assigners[first] = assigner, np.empty(points.n_rows, np.int64)
        assigner, labels = self._assigners[first]
        assigner.assign(points.embed(self._centres), labels)
        return labels

    def centres(self) -> tuple[Doubles, Doubles]:
        return self._means.centres()

    def finish(self) -> tuple[Ids, float]:
        return self._labels, sum(map(self._finish_block, self._blocks))

    def _finish_block(self, block: Block) -> float:
        self._labels[block.rows], objective = self._data.read(block).labelled(self._centres)
        return objective


def labels(read: BlockReader, centres: Floats, block: Block) -> Ids:
    """Return the nearest centre to each row."""
    return read(block).nearest(centres)


def objective(read: BlockReader, centres: Floats, block: Block) -> float:
    """Return a block's part of the objective."""
    return read(block).labelled(centres)[1]


def best_of(metric: Metric, most: int, a: RankedRows, b: RankedRows) -> RankedRows:
    """Return the distinct rows with the highest scores, and of equals the earlier."""
    scores, rows = np.append(a.scores, b.scores), np.concatenate([a.rows, b.rows])
    order = np.argsort(-scores, kind="stable")
    order = order[distinct_rows(rows[order], metric, Team(1))][:most]
    return RankedRows(scores[order], rows[order])


def _moments(read: BlockReader, block: Block) -> Moments:
    return read(block).moments()


def _pooled(a: Moments, b: Moments) -> Moments:
    if not (a[0] and b[0]):
        return a if a[0] else b
    share, gap = b[0] / (a[0] + b[0]), b[1] - a[1]
    between = share * (1 - share) * float(np.square(gap).sum())
    return a[0] + b[0], a[1] + share * gap, (1 - share) * a[2] + share * b[2] + between


def _tally(
    read: BlockReader, centres: Doubles, earlier: Doubles | None, block: Block
) -> tuple[Doubles, int]:
    points = read(block)
    found, means = points.nearest(centres), points.means(len(centres))
    n_moved = means.update(found)
    if earlier is not None:
        n_moved = int(np.count_nonzero(found != points.nearest(earlier)))
    return np.ascontiguousarray(means.totals()), n_moved


def _tallied(a: tuple[Doubles, int], b: tuple[Doubles, int]) -> tuple[Doubles, int]:
    return add_totals(a[0], b[0]), a[1] + b[1]


def _examples(read: BlockReader, centres: Doubles, block: Block) -> ClusterExamples:
    points = read(block)
    return points.examples(points.nearest(centres), len(centres))


def _pooled_examples(metric: Metric, a: ClusterExamples, b: ClusterExamples) -> ClusterExamples:
    first, second = (metric.points(side.examples, "X", Team(1)) for side in (a, b))
    differ = a.is_filled & b.is_filled & (first != second).any(axis=1)
    examples = np.where(a.is_filled[:, None], a.examples, b.examples)
    return ClusterExamples(examples, a.is_filled | b.is_filled, a.is_varied | b.is_varied | differ)


def _farthest(
    read: BlockReader, assigned: Doubles, centres: Doubles, giving: Mask, most: int, block: Block
) -> RankedRows:
    points = read(block)
    return points.farthest(centres, points.nearest(assigned), giving, most)
