"""The graph of the nearest distinct rows, on which maps and spectral clusters are built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from nnkit._engines.precomputed import Precomputed
from nnkit._engines.results import Neighbors
from nnkit._estimators.copies import Distinct, listed_copies
from nnkit._estimators.graphs import neighbours_of
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.gaps import require_neighbours
from nnkit.index._auto import knn

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.index._graph import KnnGraph

# With more distinct rows than this, a seed allows approximate neighbours wherever that is faster.
MOST_EXACT_ROWS = 50_000
# More copies than this are a pile, which is no neighbour of a row whose own are far nearer.
_MOST_ATTACHED, _FAR = 8, 4


class DistinctGraph(NamedTuple):
    """Each distinct row's nearest others.

    A list that is too short repeats its last entry, and the only distinct row lists itself.
    """

    distinct: Distinct
    distances: Doubles
    indices: Ids

    def first(self, k: int) -> DistinctGraph:
        """Return the graph of fewer neighbours."""
        return DistinctGraph(self.distinct, self.distances[:, :k], self.indices[:, :k])

    def weighted(self, weights: Floats) -> Any:
        """Return the directed graph with these weights, which it takes over.

        A pile could have filled its list with copies, so it is not tied to rows far from it.
        """
        m, k = self.indices.shape
        if self.distinct.has_copies:
            piles = np.flatnonzero(self.distinct.counts > _MOST_ATTACHED)
            weights[piles] *= (
                self.distances[piles] <= _FAR * self.distances[self.indices[piles], -1]
            )
            weights[:, 1:] *= self.indices[:, 1:] != self.indices[:, :-1]
        offsets = np.arange(m + 1, dtype=np.int32 if weights.size < 2**30 else np.int64) * k
        columns = self.indices.astype(offsets.dtype).ravel()
        return sparse.csr_array((weights.ravel(), columns, offsets), (m, m))


def distinct_graph(
    data: Dataset | Precomputed,
    k: int,
    graph: KnnGraph | None,
    team: Team,
    seed: int | None = None,
    verbose: bool = False,
) -> DistinctGraph:
    """Set copies aside, and list k neighbours for each other row, or as many as there are."""
    distinct = Distinct.led_by(np.arange(data.n_rows))
    searched = data
    if isinstance(data, Dataset) and graph is None:
        distinct = Distinct.under(data.metric, data.values, team)
        searched = data._replace(values=data.values[distinct.rows]) if distinct.has_copies else data
    if searched.n_rows > 1:
        seed = seed if searched.n_rows > MOST_EXACT_ROWS else None
        found = neighbours_of(searched, min(k, searched.n_rows - 1), graph, team, seed, verbose)
    while len(distinct.rows) > 1:
        groups = Distinct.led_by(listed_copies(searched, found))
        if not groups.has_copies:
            require_neighbours(found.distances, distinct.rows)
            return DistinctGraph(distinct, *found)
        distinct = Distinct.led_by(distinct.rows[groups.rows][groups.places[distinct.places]])
        if len(distinct.rows) > 1:
            found = _among_leaders(data, distinct.rows, found, groups, team)
            if isinstance(data, Dataset) and not data.metric.record.separates_rows:
                searched = data._replace(values=data.values[distinct.rows])
    return DistinctGraph(distinct, np.ones((1, 1)), np.zeros((1, 1), np.int64))


def _among_leaders(
    data: Dataset | Precomputed, rows: Ids, found: Neighbors, groups: Distinct, team: Team
) -> Neighbors:
    """Keep the lists of these rows, the groups' firsts. Those that list a copy search again."""
    k = min(found.indices.shape[1], len(rows) - 1)
    distances, listed = found.distances[groups.rows, :k], found.indices[groups.rows, :k]
    indices = groups.places[listed]
    stale = np.flatnonzero((groups.rows[indices] != listed).any(axis=1))
    if len(stale) == 0:
        return Neighbors(distances, indices)
    if isinstance(data, Dataset):
        points = data.values[rows]
        fresh = knn(points, points[stale], k=k + 1, n_jobs=team.n_jobs, **data.metric.options)
    else:
        fresh = data.part(rows[stale], rows, team).smallest(k + 1, False, team)
    is_other = (fresh.indices != stale[:, None]) & (fresh.indices >= 0)
    n_others = np.count_nonzero(is_other, axis=1)
    if not n_others.all():
        raise ValueError(
            f"Row {rows[stale[np.argmin(n_others)]]} of the sparse X stores only copies of itself. "
            "Compute it with more neighbours, or from the distinct rows."
        )
    order = np.argsort(~is_other, axis=1, kind="stable")
    order = np.take_along_axis(order, np.minimum(np.arange(k), n_others[:, None] - 1), axis=1)
    distances[stale], indices[stale] = (np.take_along_axis(x, order, axis=1) for x in fresh)
    return Neighbors(distances, indices)
