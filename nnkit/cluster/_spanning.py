"""Exact minimum spanning trees, under mutual reachability (Campello, Moulavi and Sander 2013).

A point's core distance is that to its `min_samples`-th nearest, counting itself. An edge weighs
the greatest of its ends' core distances and its length over `alpha`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.linkage import boruvka_remote, boruvka_scan, boruvka_tree
from nnkit._core.linkage.boruvka import Forest
from nnkit._core.linkage.dendrogram import from_edges
from nnkit._core.runtime.copies import reach_of
from nnkit._core.runtime.team import Team
from nnkit._estimators.copies import Distinct, listed_copies
from nnkit._progress import progress
from nnkit.cluster._self_search import (
    own_neighbours,
    slot_tree,
    wants_tree,
    with_points,
)
from nnkit.index._brute import BruteEngine, pack
from nnkit.index._kdtree import TreeEngine
from nnkit.index._results import Neighbors

if TYPE_CHECKING:
    from nnkit._core.metric.distance import Distance
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._estimators.precomputed import Precomputed
    from nnkit.index._source import Source

# The least and most neighbours listed for each point. A scan costs more than a walk to repeat.
_TREE_LIST, _SCAN_LIST = (4, 8), (16, 16)
# A component with this many searching points gets a scan of its own, which masks it out.
_OWN_SCAN = 96
# Across this many times the points' spacing, the slack of a tree's bounds hides that spacing.
_REMOTE = 1e5


class Spanning(NamedTuple):
    """A tree as a linkage matrix, with each row's core distance and the copy that stands for it.

    Copies with a core distance above 0 merge at that height, so the tree alone does not show them.
    """

    Z: Doubles
    cores: Doubles
    leaders: Ids


class _Neighbourhoods:
    """The distinct points in an engine's order, with their core distances and nearest others."""

    engine: TreeEngine | BruteEngine

    def __init__(self, source: Source, min_samples: int, algorithm: str) -> None:
        points = source.by_row(borrow=True)
        distinct = Distinct.of(points, source.team)
        n = len(distinct.rows)
        source = with_points(source, points if n == len(points) else points.take(distinct.rows, 0))
        if wants_tree(algorithm, source, max(min_samples, _TREE_LIST[1])):
            self.engine, order = slot_tree(source)
            distinct, (least, most) = distinct.reordered(order), _TREE_LIST
        else:
            self.engine, (least, most) = BruteEngine(source, n), _SCAN_LIST
        k = min(max(min_samples - 1, least), n - 1)
        self.distinct, self.cores = distinct, np.zeros(n)
        self.lengths = np.empty((n, min(k, most)))
        self.neighbours = np.empty(self.lengths.shape, np.int64)
        for batch, distances, rows in own_neighbours(self.engine, source, k) if k else ():
            self.lengths[batch], self.neighbours[batch] = distances[:, :most], rows[:, :most]
            if min_samples > 1:
                needed = min_samples - distinct.counts[batch]
                self.cores[batch] = reach_of(distances, rows, distinct.counts, needed)


def core_distances(source: Source, min_samples: int) -> Doubles:
    """Return each row's core distance."""
    found = _Neighbourhoods(source, min_samples, "auto")
    return found.cores[found.distinct.places]


def spanning_tree(
    source: Source, min_samples: int = 1, alpha: float = 1, algorithm: str = "auto"
) -> Spanning:
    """Return the tree of some points."""
    found, team = _Neighbourhoods(source, min_samples, algorithm), Team(source.team.n_jobs)
    distinct, cores, engine = found.distinct, found.cores, found.engine
    forest = Forest(alpha * cores, found.lengths, found.neighbours, team)
    distance = source.metric.distance
    remote = _remote_length(found, distance)
    with progress(forest.n_missing, source.team.verbose, "spanning tree") as show:
        while forest.n_missing:
            points = forest.begin_round()
            if isinstance(engine, TreeEngine):
                _walk(forest, engine, distance, points, remote, team)
            else:
                _scan(forest, engine, points, team)
            forest.end_round()
            show(len(cores) - 1 - forest.n_missing)
    ends, heights = forest.ends, forest.heights
    leaders = distinct.rows
    if min_samples > 1 and len(leaders) > 1:
        leaders = leaders[listed_copies(source, Neighbors(found.lengths, found.neighbours))]
    del found, engine, forest
    ends, heights = distinct.with_copies(ends, heights, alpha * cores)
    Z = sorted_merges(len(distinct.places), ends, heights / alpha)
    return Spanning(Z, cores[distinct.places], leaders[distinct.places])


def _remote_length(found: _Neighbourhoods, distance: Distance) -> float:
    """Return a length up to which edges do not tie, or infinity if the points span no more."""
    engine, lengths = found.engine, found.lengths
    if not isinstance(engine, TreeEngine) or lengths.size == 0:
        return np.inf
    sample = np.sort(lengths[:: len(lengths) // 99 + 1, -1])
    spacing, (low, high) = sample[len(sample) // 10], engine.tree.boxes[0].reshape(2, -1)
    return _REMOTE * spacing if (high - low).max() > _REMOTE * distance.span(spacing) else np.inf


def _walk(
    forest: Forest, engine: TreeEngine, distance: Distance, points: Ids, remote: float, team: Team
) -> None:
    if remote < np.inf:
        points = boruvka_remote.search(forest, engine.tree, distance, points, remote, team)
    if len(points):
        boruvka_tree.search(forest, engine.tree, distance, points, team)


def _scan(forest: Forest, engine: BruteEngine, points: Ids, team: Team) -> None:
    owners = forest.components[points]
    crowded = np.bincount(owners) >= _OWN_SCAN
    for component in np.flatnonzero(crowded):
        others = pack(forest.components != component)
        boruvka_scan.search(forest, engine.table, others, points[owners == component], team)
    if len(rest := points[~crowded[owners]]):
        boruvka_scan.search(forest, engine.table, engine.live, rest, team)


def sorted_merges(n: int, ends: Ids, heights: Doubles) -> Doubles:
    """Return the linkage matrix of these edges, lightest first, and equal ones in their order."""
    order = np.argsort(heights)  # several times as fast as a stable sort
    ascending = heights[order]
    ranks = np.cumsum(ascending > np.append(0, ascending[:-1]))
    order = np.sort(ranks * len(order) + order) % len(order)
    return from_edges(n, ends.take(order, axis=0), ascending)


def spanning_tree_of_matrix(
    matrix: Precomputed, team: Team, min_samples: int = 1, alpha: float = 1
) -> Spanning:
    """Do the same for symmetric distances: by Prim's method if dense, and Kruskal's if sparse.

    Parts that no finite distance connects are merged at a height of infinity.
    """
    n = matrix.shape[0]
    cores, leaders = np.zeros(n), np.arange(n)
    if min_samples > 1:
        # A row that stores too few distances is noise, but if all do, that is the user's mistake.
        search = matrix.smallest if np.diff(matrix.offsets).max() >= min_samples else matrix.nearest
        found = search(min_samples - 1, True, team)
        cores, leaders = found.distances[:, -1].copy(), listed_copies(matrix, found)
    if matrix.columns is not None:
        ends = np.column_stack([np.repeat(np.arange(n), np.diff(matrix.offsets)), matrix.columns])
        heights = np.maximum(matrix.values / np.float64(alpha), cores[ends].max(axis=1))
        chain = np.arange(n - 1)[:, None] + [0, 1]
        heights = np.append(heights, np.full(n - 1, np.inf))
        return Spanning(sorted_merges(n, np.vstack([ends, chain]), heights), cores, leaders)

    ends, heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    floors, best, origins, point = cores.copy(), np.full(n, np.inf), np.zeros(n, np.int64), 0
    outside = np.ones(n, np.bool)
    for i in range(n - 1):
        floors[point], best[point], outside[point] = np.inf, np.inf, False
        weights = np.maximum(matrix.values[point * n : (point + 1) * n] / np.float64(alpha), floors)
        better = np.maximum(weights, cores[point], out=weights) < best
        best[better], origins[better] = weights[better], point
        point = int(np.argmin(best))
        if best[point] == np.inf:
            point = int(np.argmax(outside))
        ends[i], heights[i] = (origins[point], point), best[point]
    return Spanning(sorted_merges(n, ends, heights), cores, leaders)
