"""Exact minimum spanning trees, under mutual reachability (Campello, Moulavi and Sander 2013).

A point's core distance is that to its `min_samples`-th nearest, counting itself. An edge weighs
the greatest of its ends' core distances and its length over `alpha`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.linkage import boruvka_remote, boruvka_scan, boruvka_sparse, boruvka_tree
from nnkit._core.linkage.boruvka import SpanningForest
from nnkit._core.linkage.dendrogram import from_edges
from nnkit._core.linkage.prim import spanning_edges
from nnkit._core.runtime.arrays import copy_to, take
from nnkit._core.runtime.copies import reach_of
from nnkit._core.runtime.sort import stable_order
from nnkit._core.runtime.team import Team
from nnkit._engines.brute import BruteEngine, pack
from nnkit._engines.choice import wants_tree
from nnkit._engines.kdtree import SlotTree
from nnkit._engines.results import Neighbors
from nnkit._engines.sparse import SparseEngine
from nnkit._estimators.copies import Distinct, listed_copies
from nnkit._metrics.dataset import take_rows
from nnkit._progress import progress

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.metric.distance import Distance
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._engines.precomputed import Precomputed
    from nnkit._metrics.dataset import Dataset

# The least and most neighbours stored for each point. Brute force stores more than a KD-tree does,
# because searching again when a list runs out costs it more.
_TREE_LIST, _SCAN_LIST = (4, 8), (16, 16)
# A component with this many searching points gets its own scan, which skips its members.
_OWN_SCAN = 96
# Beyond this many times the points' spacing, the rounding margin of a KD-tree's bounds exceeds the
# differences between candidate edges, so the ordinary search cannot prune.
_REMOTE = 1e5
# Neighbours that are held at once.
_BATCH_NEIGHBOURS = 1 << 22


class Spanning(NamedTuple):
    """A tree as a linkage matrix, with each row's core distance and the copy that stands for it.

    Copies with a core distance above 0 merge at that height, so the tree alone does not show them.
    """

    Z: Doubles
    cores: Doubles
    leaders: Ids


class _Neighbourhoods:
    """The distinct points in an engine's order, with their core distances and nearest others."""

    engine: SlotTree | BruteEngine | SparseEngine

    def __init__(self, dataset: Dataset, min_samples: int, algorithm: str) -> None:
        points, team = dataset.by_row(borrow=True), dataset.team
        distinct = Distinct.under(dataset.metric, points, team)
        n = len(distinct.rows)
        dataset = dataset.with_points(
            take_rows(points, distinct.rows, team) if distinct.has_copies else points
        )
        if wants_tree(algorithm, dataset, max(min_samples, _TREE_LIST[1])):
            self.engine = SlotTree(dataset)
            distinct, (least, most) = distinct.reordered(self.engine.order, team), _TREE_LIST
        elif dataset.columns.is_sparse:
            self.engine, (least, most) = SparseEngine(dataset), _SCAN_LIST
        else:
            self.engine, (least, most) = BruteEngine(dataset, n), _SCAN_LIST
        k = min(max(min_samples - 1, least), n - 1)
        self.distinct, self.cores, counts = distinct, np.zeros(n), distinct.counts
        self.lengths = np.empty((n, min(k, most)))
        self.neighbours = np.empty(self.lengths.shape, np.int64)
        for batch, distances, rows in _own_neighbours(self.engine, k, most) if k else ():
            if len(rows) == n:
                self.lengths, self.neighbours = distances[:, :most], rows[:, :most]
            else:
                copy_to(self.lengths[batch], distances[:, :most], team)
                copy_to(self.neighbours[batch], rows[:, :most], team)
            if min_samples > 1:
                own = counts[batch]
                self.cores[batch] = reach_of(distances, rows, counts, own, min_samples, team)


def _own_neighbours(
    engine: SlotTree | BruteEngine | SparseEngine, k: int, n_kept: int
) -> Iterator[tuple[slice, Doubles, Ids]]:
    """Yield each point's k nearest other points: a batch at a time, unless all will be kept."""
    points = engine.points()
    size = max(_BATCH_NEIGHBOURS, points.size) // k + 1
    if size >= len(points) or k <= n_kept:
        yield slice(None), *engine.nearest(None, k)
        return
    for first in range(0, len(points), size):
        distances, rows = engine.nearest(points[first : first + size], k + 1)
        # Each point found itself: first, unless another is also at 0.
        tied = np.flatnonzero(distances[:, 1] == 0)
        rows[tied] = np.where(rows[tied] == first + tied[:, None], rows[tied, :1], rows[tied])
        yield slice(first, first + size), distances[:, 1:], rows[:, 1:]


def core_distances(dataset: Dataset, min_samples: int) -> Doubles:
    """Return each row's core distance."""
    found = _Neighbourhoods(dataset, min_samples, "auto")
    return take(found.cores, found.distinct.places, dataset.team)


def spanning_tree(
    dataset: Dataset,
    min_samples: int = 1,
    alpha: float = 1,
    algorithm: str = "auto",
    verbose: bool = False,
) -> Spanning:
    """Return the minimum spanning tree of the points, under mutual reachability."""
    found, team = _Neighbourhoods(dataset, min_samples, algorithm), dataset.team
    distinct, cores, engine = found.distinct, found.cores, found.engine
    floors = cores if alpha == 1 else alpha * cores  # until the end, weights are times alpha
    forest = SpanningForest(floors, found.lengths, found.neighbours, team)
    distance = dataset.metric.distance
    remote = _remote_length(found, distance)
    with progress(forest.n_missing, verbose, "spanning tree") as show:
        while forest.n_missing:
            points = forest.begin_round()
            if isinstance(engine, SlotTree):
                _walk(forest, engine, distance, points, remote, team)
            elif isinstance(engine, BruteEngine):
                _scan(forest, engine, points, team)
            elif len(points):
                boruvka_sparse.search(forest, engine.postings, points, team)
            forest.end_round()
            show(len(cores) - 1 - forest.n_missing)
    ends, heights = forest.ends, forest.heights
    leaders = distinct.rows
    if min_samples > 1 and len(leaders) > 1 and dataset.metric.record.separates_rows:
        copies = listed_copies(dataset, Neighbors(found.lengths, found.neighbours))
        leaders = take(leaders, copies, team)
    del found, engine, forest
    ends, heights = distinct.with_copies(ends, heights, floors, team)
    Z = sorted_merges(len(distinct.places), ends, heights if alpha == 1 else heights / alpha, team)
    return Spanning(Z, take(cores, distinct.places, team), take(leaders, distinct.places, team))


def _remote_length(found: _Neighbourhoods, distance: Distance) -> float:
    """Return the edge length beyond which `boruvka_remote` is needed, or infinity if it is not."""
    engine, lengths = found.engine, found.lengths
    if not isinstance(engine, SlotTree) or lengths.size == 0:
        return np.inf
    sample = np.sort(lengths[:: len(lengths) // 99 + 1, -1])
    spacing, (low, high) = sample[len(sample) // 10], engine.tree.boxes[0].reshape(2, -1)
    return _REMOTE * spacing if (high - low).max() > _REMOTE * distance.span(spacing) else np.inf


def _walk(
    forest: SpanningForest,
    engine: SlotTree,
    distance: Distance,
    points: Ids,
    remote: float,
    team: Team,
) -> None:
    if remote < np.inf:
        points = boruvka_remote.search(forest, engine.tree, distance, points, remote, team)
    if len(points):
        boruvka_tree.search(forest, engine.tree, distance, points, team)


def _scan(forest: SpanningForest, engine: BruteEngine, points: Ids, team: Team) -> None:
    owners = forest.components[points]
    crowded = np.bincount(owners) >= _OWN_SCAN
    for component in np.flatnonzero(crowded):
        others = pack(forest.components != component)
        boruvka_scan.search(forest, engine.table, others, points[owners == component], team)
    if len(rest := points[~crowded[owners]]):
        boruvka_scan.search(forest, engine.table, engine.live_bits, rest, team)


def sorted_merges(n: int, ends: Ids, heights: Doubles, team: Team) -> Doubles:
    """Return the linkage matrix of these edges, lightest first, and equal ones in their order."""
    return from_edges(n, ends, heights, team, stable_order(heights, team))


def spanning_tree_of_matrix(
    matrix: Precomputed, team: Team, min_samples: int = 1, alpha: float = 1
) -> Spanning:
    """Return the spanning tree of symmetric distances: Prim's if dense, and Kruskal's if sparse.

    Parts that no finite distance connects are merged at a height of infinity.
    """
    n = matrix.shape[0]
    cores, leaders = np.zeros(n), np.arange(n)
    if min_samples > 1:
        # A row that stores too few distances becomes noise. If all do, `nearest` raises an error.
        search = matrix.smallest if np.diff(matrix.offsets).max() >= min_samples else matrix.nearest
        found = search(min_samples - 1, True, team)
        cores, leaders = found.distances[:, -1].copy(), listed_copies(matrix, found)
    if matrix.columns is not None:
        tails, heads = np.repeat(np.arange(n), np.diff(matrix.offsets)), matrix.columns
        heights = np.maximum(matrix.values / np.float64(alpha), cores[tails])
        ends, heights = np.column_stack([tails, heads]), np.maximum(heights, cores[heads])
        chain = np.arange(n - 1)[:, None] + [0, 1]
        heights = np.append(heights, np.full(n - 1, np.inf))
        ends = np.vstack([ends, chain])
    else:
        ends, heights = spanning_edges(matrix.values, cores, alpha, team)
    return Spanning(sorted_merges(n, ends, heights, team), cores, leaders)
