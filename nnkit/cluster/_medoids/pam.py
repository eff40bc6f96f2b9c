"""FasterPAM (Schubert and Rousseeuw 2021), from one start.

Blocks of candidates are tried in turn, until a whole pass makes no swap. The order only affects
how soon that is, and which local optimum is found. It does not depend on the threads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core.kmeans.swaps import Swaps
    from nnkit._core.runtime.types import Ids
    from nnkit.cluster._kmeans.dense import DenseData
    from nnkit.cluster._medoids.rows import MedoidRows

# Candidates that threads weigh together. Tiles of 5 and of 6 rows divide it.
_BLOCK = 240
# This share of the rows is tried before any central ones. With fewer, the optimum found is worse.
_RANDOM_SHARE = 0.2
# Central rows that are tried at once. That pays with this many blocks, and two for each cluster.
_CENTRAL, _LEAST_BLOCKS = 120, 10


class Medoids(NamedTuple):
    """Medoids, their cost in the rows' scaled weights, and the passes that were begun."""

    medoids: Ids
    cost: float
    n_iter: int
    has_converged: bool


def faster_pam(
    rows: MedoidRows, start: Ids, passes: Iterable[int], rng: np.random.Generator
) -> Medoids:
    """Swap medoids until no swap lowers the cost, or `passes` runs out."""
    swaps, blocks = rows.swaps(start), _in_blocks(rng.permutation(len(rows.rows)))
    if centrality := _Centrality.of(rows, len(start)):
        for block in blocks[: int(_RANDOM_SHARE * len(blocks))]:
            swaps.improve(block)
        blocks = _in_blocks(centrality.polish(swaps))
        swaps = rows.swaps(swaps.result()[0])  # which lays the rows out by their clusters now
    n_iter = n_idle = 0
    for _ in passes:
        n_iter += 1
        for block in blocks:
            n_idle = 0 if swaps.improve(block) else n_idle + 1
            if n_idle == len(blocks):
                return Medoids(*swaps.result(), n_iter, True)
            if centrality and n_idle == 0:
                centrality.polish(swaps)
    return Medoids(*swaps.result(), n_iter, False)


def _in_blocks(order: Ids) -> list[Ids]:
    return np.split(order, range(_BLOCK, len(order), _BLOCK))


class _Centrality:
    """Ranks rows by their nearness to their cluster's mean.

    Most swaps are with such rows. Trying them first leaves few for the full passes to find, each
    of which would call for another pass.
    """

    def __init__(self, points: DenseData, k: int) -> None:
        self._points, self._means = points, points.means(k + 1)

    @classmethod
    def of(cls, rows: MedoidRows, k: int) -> _Centrality | None:
        """Return a ranking, if the rows have means and it costs less than it saves."""
        n = len(rows.rows)
        if n < _LEAST_BLOCKS * _BLOCK or 2 * k > _CENTRAL:
            return None
        points = rows.with_means()
        return cls(points, k) if points and k * points.values.shape[1] <= _BLOCK * n else None

    def polish(self, swaps: Swaps) -> Ids:
        """Try the most central rows until they make no swap. Return all, most central first."""
        order = self._order(swaps.labels())
        for _ in range(_CENTRAL):
            if not swaps.improve(order[:_CENTRAL]):
                break
            order = self._order(swaps.labels())
        return order

    def _order(self, labels: Ids) -> Ids:
        self._means.update(labels)
        distances = self._points.distances(self._means.centres()[0], labels)
        # Only the leading bits count, in which sparse and dense rows agree. A key holds the
        # cluster, those bits and the row, since sorting values is far faster than `lexsort`.
        n, sizes = len(labels), np.bincount(labels)
        keys = ((labels << 23) | ((distances.view(np.int64) + 2**39) >> 40)) * n + np.arange(n)
        ranks = np.arange(n) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        by_cluster: Ids = np.sort(keys) % n
        return by_cluster[np.argsort(ranks, kind="stable")]
