"""The exact searches that approximate engines need: to measure recall, and to fall back on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.runtime.copies import first_copies
from nnkit._core.runtime.hits import UNANSWERED
from nnkit._engines.results import Neighbors

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit._engines.protocol import Engine

# A row's near-copies are this many times as near as any other row, and at most so many.
_LEAP, _MOST_COPIES = 3, 118


def scan_for(
    engine: Engine,
    queries: Floats,
    own: Ids | None,
    k: int,
    max_distance: float = math.inf,
    allowed: Mask | None = None,
) -> Neighbors:
    """Search exactly, and once for all the copies of a query. Each skips any `own` row."""
    distinct, places = np.unique(first_copies(queries, engine.team), return_inverse=True)
    width = k + (own is not None)
    found = engine.nearest(queries[distinct], width, max_distance, allowed, exact=True)
    distances, rows = found.distances[places], found.indices[places]
    if own is None:
        return Neighbors(distances, rows)
    # Each query drops itself or, if lower duplicates crowd it out, its last neighbour.
    others = rows != own[:, None]
    others[others.all(axis=1), -1] = False
    return Neighbors(distances[others].reshape(-1, k), rows[others].reshape(-1, k))


def scan_unanswered(
    engine: Engine,
    queries: Floats | None,
    own: Ids | None,
    allowed: Mask | None,
    max_distance: float,
    found: Neighbors,
) -> None:
    """Complete what an approximate search left. `queries` of None are the engine's rows."""
    k = found.indices.shape[-1]
    distances, rows = found.distances.reshape(-1, k), found.indices.reshape(-1, k)
    left = np.flatnonzero(rows[:, 0] == UNANSWERED)
    if len(left):
        asking = engine.points_at(left) if queries is None else queries[left]
        own = left if queries is None else None if own is None else own[left]
        distances[left], rows[left] = scan_for(engine, asking, own, k, max_distance, allowed)


class Sample(NamedTuple):
    """Live rows as queries, the rows that each leaves out, and the true distances to the rest.

    A row of `skipped` ends in -1 if it is shorter than the others.
    """

    queries: Floats
    skipped: Ids
    distances: Doubles

    @staticmethod
    def of_rows(engine: Engine, rows: Ids, k: int) -> Sample:
        """Let each row leave out only itself."""
        queries = engine.points_at(rows)
        return Sample(queries, rows[:, None].copy(), scan_for(engine, queries, rows, k).distances)

    @staticmethod
    def fresh(engine: Engine, rows: Ids, k: int) -> Sample:
        """Let rows stand for new queries, and so leave out their own copies, near or exact.

        Those would be found at no cost. A row with too many to list is left out of the sample.
        """
        width, queries = min(_MOST_COPIES + k, engine.size - 1), engine.points_at(rows)
        (distances, near), places = scan_for(engine, queries, rows, width), np.arange(width)
        # The copies end at the last leap in distance that leaves k neighbours beyond it.
        leaps = distances[:, 1 : width - k + 1] > _LEAP * distances[:, : width - k]
        leaps &= engine.metric.is_distance  # under any other metric, copies are not the nearest
        n_copies = np.max(leaps * places[1 : width - k + 1], axis=1, initial=0)
        beyond = np.take_along_axis(distances, n_copies[:, None] + places[:k], axis=1)
        copies = np.where(places < n_copies[:, None], near, -1)[:, : n_copies.max()]
        kept = beyond[:, -1] > engine.metric.least
        return Sample(queries[kept], np.column_stack([rows, copies])[kept], beyond[kept])

    @staticmethod
    def between(engine: Engine, rows: Ids, k: int) -> list[Sample]:
        """Ask halfway from rows to other rows, and to their middle. Each leaves out its two rows.

        Such queries fall between the data's clusters, where neighbours are spread most thinly.
        """
        pairs, samples = np.column_stack([rows, np.roll(rows, 1)]), []
        halves = engine.rows_at(rows).astype(np.promote_types(engine.dtype, np.float32)) / 2
        for others in (np.roll(halves, 1, axis=0), np.median(halves, axis=0)):
            queries = engine.metric.points(halves + others, "X", engine.team)
            distances, near = engine.nearest(queries, k + 2, exact=True)
            distances[(near[:, :, None] == pairs[:, None]).any(axis=2)] = np.inf
            samples.append(Sample(queries, pairs, np.sort(distances)[:, :k]))
        return samples

    def recall(self, distances: Doubles) -> tuple[float, float]:
        """Return the share of these neighbours that are true or tie, and its standard error."""
        shares = (distances <= self.distances[:, distances.shape[1] - 1, None]).mean(axis=1)
        return float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))
