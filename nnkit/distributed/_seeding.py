"""k-means|| (Bahmani and others 2012): a start as good as k-means++'s, in a few passes.

Each pass draws many rows at once, in proportion to their cost. A row's random number depends only
on its place in the table, so the start does not depend on the blocks.
"""

from __future__ import annotations

from functools import partial
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from nnkit.cluster._kmeans.blockwise import BlockReader, BlockwiseData, best_of
from nnkit.cluster._kmeans.data import RankedRows
from nnkit.cluster._kmeans.dense import DenseData
from nnkit.cluster._kmeans.lloyd import lloyd

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats
    from nnkit._streaming import Block

_ROUNDS, _DRAWS_PER_CENTRE = 5, 2
# The candidates are clustered on the client, where starts cost next to nothing.
_LOCAL_STARTS, _LOCAL_ITERATIONS = 3, 100


class ParallelStart(BlockwiseData):
    """`BlockwiseData` whose starts bring only their candidates to the client."""

    def start(self, k: int, spread: bool, rng: np.random.Generator) -> Floats:
        found = self._draw(None, 1 if spread else k, rng)
        rounds = 0
        while (spread and rounds < _ROUNDS) or len(found) < k:
            more = self._draw(found, _DRAWS_PER_CENTRE * k if spread else k - len(found), rng)
            if len(more) == 0:
                break
            found, rounds = np.concatenate([found, more]), rounds + 1
        if len(found) <= k:
            return found[np.arange(k) % len(found)]

        weights = self.blocks.reduce(partial(_weights, self.read, found), add)
        points = DenseData(found, self.blocks.columns, self.metric, weights, self.team)
        solutions = (
            lloyd(points, points.start(k, True, rng), "auto", range(_LOCAL_ITERATIONS), 0, 0)
            for _ in range(_LOCAL_STARTS)
        )
        return min(solutions, key=lambda solution: solution.inertia).centres

    def _draw(self, found: Floats | None, size: int, rng: np.random.Generator) -> Floats:
        draw = partial(_draw, self.read, found, size, int(rng.integers(2**63)))
        drawn: RankedRows = self.blocks.reduce(draw, partial(best_of, self.metric, size))
        return drawn.rows


def _draw(
    read: BlockReader, found: Floats | None, size: int, seed: int, block: Block
) -> RankedRows:
    """Race the rows, each at a rate in proportion to its cost (Efraimidis and Spirakis 2006)."""
    points = read(block)
    costs = np.ones(points.n_rows) if points.weights is None else points.weights
    if found is not None:
        costs = costs * points.distances(found, points.nearest(found))
    shares = np.random.Generator(np.random.PCG64(seed).advance(block.first)).random(len(costs))
    rows = np.flatnonzero(costs)
    with np.errstate(divide="ignore"):
        return points.highest(rows, np.log(costs[rows]) - np.log(-np.log1p(-shares[rows])), size)


def _weights(read: BlockReader, centres: Floats, block: Block) -> Doubles:
    points = read(block)
    return np.bincount(points.nearest(centres), points.weights, len(centres)).astype(np.float64)
