"""DBSCAN's three steps (Ester and others 1996): core points, their clusters, and border points.

`in_tree`, `by_scan`, `by_postings` and `from_matrix` each return a mask of the core rows, and each
row's cluster as an arbitrary number below n, or -1 for noise.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.density import given as dbscan_given
from nnkit._core.density import scan as dbscan_scan
from nnkit._core.density import sparse as dbscan_sparse
from nnkit._core.density import tree as dbscan_tree
from nnkit._core.density.borders import attach_borders
from nnkit._core.runtime.arrays import marked, put, ramp, take
from nnkit._core.runtime.sort import stable_order
from nnkit._engines.brute import BruteEngine
from nnkit._engines.kdtree import SlotTree
from nnkit._engines.sparse import SparseEngine
from nnkit._estimators.copies import Distinct, coordinate_order
from nnkit._metrics.dataset import take_rows
from nnkit.cluster._density.training import nearest_by_coordinates

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit._engines.precomputed import Precomputed
    from nnkit._metrics.dataset import Dataset

_LEAF_SIZE = 32
# Rows and iterations that find a direction along which the points are spread.
_AXIS_SAMPLE, _AXIS_ITERATIONS = 256, 6
# Sampling more than one row in this many would cost more than it saves.
_AXIS_STRIDE = 16


class IntegerWeights(NamedTuple):
    """Weights as integers, so that sums are exact, and the total that makes a core point."""

    weights: Ids
    needed: int

    @classmethod
    def of(cls, weights: Doubles | None, n: int, min_samples: int, team: Team) -> IntegerWeights:
        """Scale by a power of two. Rounding is upward, so that ten weights of 0.1 reach 1."""
        if weights is None:
            return cls(ramp(n, team, 1, 0), min(min_samples, n + 1))
        shift = 62 - (n * min_samples).bit_length()
        scaled = np.ceil(np.ldexp(np.minimum(weights, min_samples), shift))
        return cls(scaled.astype(np.int64), math.ceil(math.ldexp(min_samples, shift)))

    def of_distinct(self, distinct: Distinct) -> Ids:
        """Return the total weight of each distinct row's copies."""
        weights = np.zeros(len(distinct.rows), np.int64)
        np.add.at(weights, distinct.places, self.weights)
        return weights


def in_tree(
    dataset: Dataset, eps: float, counted: IntegerWeights, verbose: bool
) -> tuple[Mask, Ids]:
    """Cluster in a KD-tree."""
    engine = SlotTree(dataset, _LEAF_SIZE)
    tree, order, distance, team = engine.tree, engine.order, dataset.metric.distance, dataset.team
    weights = take(counted.weights, order, team)
    cores = dbscan_tree.find_cores(tree, distance, eps, weights, counted.needed, team, verbose)
    others = marked(~cores, team)
    points = take(tree.points, others, team)
    names = dbscan_tree.link_cores(tree, distance, eps, cores, team, verbose)
    if len(others):
        attach_borders(tree, distance, eps, points, others, names, team)
    cores = put(np.empty_like(cores), order, cores, team)
    return cores, put(np.empty_like(names), order, names, team)


def by_scan(
    dataset: Dataset, eps: float, counted: IntegerWeights, verbose: bool
) -> tuple[Mask, Ids]:
    """Cluster by brute force, comparing only rows whose projections on a line are close enough."""
    points, team = dataset.by_row(borrow=True), dataset.team
    distinct = Distinct.under(dataset.metric, points, team)
    line, reach = _project(points, dataset, eps)
    distinct = distinct.reordered(stable_order(take(line, distinct.rows, team), team), team)
    weights = counted.of_distinct(distinct)

    def prepare(rows: Ids) -> tuple[BruteEngine, Doubles]:
        chosen = dataset.with_points(take_rows(points, rows, team))
        return BruteEngine(chosen), take(line, rows, team)

    engine, along = prepare(distinct.rows)
    cores = dbscan_scan.find_cores(
        engine.table, engine.live_bits, along, reach, eps, weights, counted.needed, team, verbose
    )
    cores |= weights >= counted.needed  # a row with no values counts itself, but cannot find it
    names = np.full(len(cores), -1)
    if cores.any():
        del engine
        engine, along = prepare(distinct.rows[cores])
        names[cores] = roots = dbscan_scan.link_cores(
            engine.table, engine.live_bits, along, reach, eps, team, verbose
        )
        queries = take_rows(points, distinct.rows[~cores], team)
        coordinates = engine.points().__getitem__
        search = partial(engine.nearest, max_distance=eps)
        nearest = nearest_by_coordinates(search, coordinates, len(roots), queries)[1]
        names[~cores] = np.append(roots, -1)[nearest]
    return cores[distinct.places], names[distinct.places]


def by_postings(
    dataset: Dataset, eps: float, counted: IntegerWeights, verbose: bool
) -> tuple[Mask, Ids]:
    """Cluster sparse rows. Cores are sorted by their coordinates, which settles a border's ties."""
    points, team = dataset.by_row(borrow=True), dataset.team
    distinct = Distinct.of(points, team)
    if distinct.has_copies:
        points = points[distinct.rows]
    engine, weights = SparseEngine(dataset.with_points(points)), counted.of_distinct(distinct)
    cores = dbscan_sparse.find_cores(engine.postings, eps, weights, counted.needed, team, verbose)
    names, rows = np.full(len(cores), -1), np.flatnonzero(cores)
    if len(rows):
        rows = rows[coordinate_order(points[rows])]
        engine = SparseEngine(dataset.with_points(points[rows]))
        names[rows] = roots = dbscan_sparse.link_cores(engine.postings, eps, team, verbose)
        names[~cores] = np.append(roots, -1)[engine.nearest(points[~cores], 1, eps).indices[:, 0]]
    return cores[distinct.places], names[distinct.places]


def _project(points: Floats, dataset: Dataset, eps: float) -> tuple[Doubles, float]:
    """Return the points' places along a line, and how far apart neighbours can be on it."""
    if dataset.metric.power is None:  # a projection gives no lower bound on this metric
        return np.arange(len(points), dtype=np.float64), math.inf
    sample = points[:: max(len(points) // _AXIS_SAMPLE + 1, _AXIS_STRIDE)].astype(np.float64)
    sample -= sample.mean(axis=0)
    sample /= np.abs(sample).max() or 1
    d = points.shape[1]
    axis = np.eye(1, d, int(np.argmax(np.square(sample).sum(axis=0))))[0]
    # Up to p = 2, a distance is at least the Euclidean one, so any direction will do.
    if dataset.metric.power <= 2 and sample.any():
        for _ in range(_AXIS_ITERATIONS):
            axis = np.einsum("ij,i", sample, np.einsum("ij,j", sample, axis))
            axis /= np.linalg.norm(axis)
    magnitude = dataset.metric.extent(dataset.columns.magnitude)
    rounding = (d + 4) * math.sqrt(d) * 2.0**-50 * magnitude + 1e-150
    return np.einsum("ij,j", points, axis), dataset.metric.distance.span(eps) + rounding


def from_matrix(
    matrix: Precomputed, eps: float, counted: IntegerWeights, team: Team
) -> tuple[Mask, Ids]:
    """Cluster by given distances."""
    return dbscan_given.cluster(matrix, eps, counted.weights, counted.needed, team)
