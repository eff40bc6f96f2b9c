"""Predicting whether a KD-tree, brute force or an inverted file will be faster.

Brute force costs the same on any data, unless its screen is too coarse for the gaps between
neighbours. A tree's cost is the leaves that a query touches, which follows the data's intrinsic
dimension. Both are measured on growing samples, for as long as that is cheap beside the search.
Costs are nanoseconds on one core, fitted to ``python -m bench.choice``.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.brute.screen import Screen, choose_frame
from nnkit._core.brute.survey import scattered
from nnkit._core.kdtree.nearest import nearest
from nnkit._core.runtime.team import SIMD_LEVEL, Team
from nnkit._engines.brute import FEW_QUERIES
from nnkit._engines.costs import COARSE_SCREEN, screened_pair_cost
from nnkit._engines.ivf.engine import IVFEngine, suits_cells
from nnkit._engines.kdtree import TreeEngine, default_leaf_size
from nnkit._engines.leading import TYPICAL_K, queries_for_survey
from nnkit._engines.scans import scan_engine
from nnkit._validation import check_choice

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats
    from nnkit._engines.protocol import Engine
    from nnkit._metrics.dataset import Dataset

# The time that the screen, direct tiles and leaf scans take, against AVX-512's.
# Arm's figures are estimates, from the widths of its units.
_SLOWDOWNS = {
    "avx512": (1, 1, 1),
    "avxvnni": (1.6, 2, 1.3),
    "avx2": (2.6, 2, 1.3),
    "dotprod": (2.6, 3, 1.6),
}
_SCREEN, _DIRECT, _LEAF = _SLOWDOWNS.get(SIMD_LEVEL, (10, 5, 2))
# Up to this many coordinates, a query touches few leaves whatever the data.
_FEW_COORDINATES = 4
# Rows in the first sample, and how each sample compares with the last.
_FIRST_SAMPLE, _GROWTH = 512, 4
_TRIAL_QUERIES = 24
# Rows that show whether the screen of wide rows is coarse, before any larger trial.
_GLANCED_SAMPLE = 96
# The share of the search's time that one trial may take.
_TRIAL_SHARE = 0.04
# Wide rows that suit a tree lie near few axes, so a scan that seeks those sweeps about this many.
_SHORT_WIDTH = 32
# Very roughly, a query of cells costs this much, and a scan of this many times the root of n rows.
_CELL_QUERY, _CELL_ROWS_PER_ROOT = 5000, 12


def lasting_engine(dataset: Dataset, k: int = TYPICAL_K) -> Engine:
    """Return the faster exact engine for many searches."""
    return TreeEngine(dataset) if _tree_is_faster(dataset, None, k, False) else scan_engine(dataset)


def engine_for_recall(dataset: Dataset, target_recall: float, seed: int) -> Engine:
    """Return the fastest engine for many searches that need only this recall."""
    if (
        target_recall == 1
        or dataset.columns.is_sparse
        or not suits_cells(dataset.metric, dataset.n_rows)
    ):
        return lasting_engine(dataset)
    if not _tree_is_faster(dataset, None, TYPICAL_K, False, cells=True):
        engine = IVFEngine(dataset, target_recall, seed)
        if engine.is_approximate or not _tree_is_faster(dataset, None, TYPICAL_K, False):
            return engine
    return TreeEngine(dataset)


def one_off_engine(dataset: Dataset, queries: Floats | None, k: int) -> Engine:
    """Return the faster engine for one search, by embedded queries or the points themselves."""
    if _tree_is_faster(dataset, queries, k, True):
        return TreeEngine(dataset, one_off=True)
    return scan_engine(dataset, dataset.n_rows if queries is None else len(queries))


def wants_tree(algorithm: str, dataset: Dataset, k: int) -> bool:
    """Read scikit-learn's `algorithm`, for one search of the points among themselves."""
    if check_choice(algorithm, "algorithm", ("auto", "brute", "kd_tree", "ball_tree")) == "auto":
        return _tree_is_faster(dataset, None, min(k, dataset.n_rows), True)
    return algorithm != "brute" and allows_tree(dataset)


def allows_tree(dataset: Dataset) -> bool:
    """Say whether a tree can hold these rows."""
    return dataset.metric.allows_tree and not dataset.columns.is_sparse


class _Costs:
    """What each method costs for m queries of k neighbours."""

    def __init__(self, dataset: Dataset, m: int, k: int, one_off: bool, symmetric: bool) -> None:
        self.n, self.d = len(dataset.values), dataset.metric.n_coordinates
        self.m, self.k, self.one_off, self.symmetric = m, k, one_off, symmetric
        self.width = 2 if dataset.metric.embedding else max(dataset.values.itemsize // 4, 1)
        self.power = 1
        if dataset.metric.record.takes_p:
            self.width, self.power = 2, 12
        uncached = min(self.n * self.d * self.width / 2e6, 1)
        self.leaf = (18 + 5.5 * self.d) * (1 + uncached) * _LEAF * self.power
        self.screened = dataset.metric.allows_screen and m >= FEW_QUERIES and 8 * k < self.n
        self.swept = self.d  # the columns that a screen reads for every pair

    def build(self, n: int) -> float:
        """Return the cost of building a tree of n points."""
        return n * (self.d + 1) * (0.55 + 0.1 * self.width) * math.log2(n / 32 + 2)

    def walk(self, leaves: float) -> float:
        """Return the cost of one query that touches this many leaves."""
        return 100 + 25 * self.k + leaves * self.leaf

    def tree(self, leaves: float) -> float:
        """Return the cost of the whole search by tree."""
        return self.one_off * self.build(self.n) + self.m * self.walk(leaves)

    def rival(self, cells: bool) -> float:
        """Return the cost of the whole search by brute force, or by any `cells` if that is less."""
        if self.screened:
            setup = self.one_off * self.n * (45 + 0.6 * self.d)
            pair = screened_pair_cost(self.swept) * _SCREEN * (0.65 if self.symmetric else 1)
        else:
            setup = self.n * self.d * 0.5 * self.width
            pair = (0.04 + 0.017 * self.d) * self.width * _DIRECT * self.power
        overtaken = self.k * math.log(self.n / self.k + 2)
        scan = self.n * pair
        if cells:
            scan = min(scan, _CELL_QUERY + _CELL_ROWS_PER_ROOT * math.sqrt(self.n) * pair)
        return setup + self.m * (scan + 40 * overtaken + self.k * 0.3 * self.d)


def _tree_is_faster(
    dataset: Dataset, queries: Floats | None, k: int, one_off: bool, cells: bool = False
) -> bool:
    """Predict whether a tree beats a scan, and any `cells`. Only a `one_off` pays for building."""
    if not allows_tree(dataset):
        return False
    values = dataset.values
    m = len(values) if queries is None else len(queries)
    if dataset.metric.n_coordinates <= _FEW_COORDINATES and (not one_off or m >= FEW_QUERIES):
        return True
    if len(values) == 0 or m == 0:
        return False
    costs = _Costs(dataset, m, k, one_off, one_off and (queries is None or queries is values))

    seeks_axes = m >= queries_for_survey(costs.n, costs.d)
    if costs.screened and seeks_axes and costs.tree(1) < costs.rival(cells):
        costs.swept = _SHORT_WIDTH
        costs.screened = not _trial(dataset, queries, _GLANCED_SAMPLE, 1, True)[1]

    # With no trial, assume the worst: every leaf is touched.
    size, leaves, exponent = default_leaf_size(costs.d), 1.5, 1.0
    trial_size = _FIRST_SAMPLE
    while 2 * trial_size <= costs.n and costs.tree(leaves) < costs.rival(cells):
        at_most = _limited(leaves * costs.n / size, costs.d)
        trial_cost = costs.build(trial_size) + 2 * _TRIAL_QUERIES * costs.walk(_GROWTH * leaves)
        rival = costs.rival(cells)
        if costs.tree(at_most) < rival or trial_cost > _TRIAL_SHARE * rival:
            break
        touched, coarse = _trial(dataset, queries, trial_size, k, costs.screened)
        costs.screened &= not coarse
        exponent = min(max(math.log(touched / leaves, trial_size / size), 0), 1)
        size, leaves, trial_size = trial_size, touched, _GROWTH * trial_size
    # The growth slows as leaves shrink below the scale of the data, except where it is linear.
    growth = (costs.n / size) ** (exponent * (0.6 + 0.4 * exponent**4))
    return costs.tree(_limited(leaves * growth, costs.d)) < costs.rival(cells)


def _limited(leaves: float, d: int) -> float:
    """Temper a number of leaves by how many a ball touches in d dimensions, however large n is."""
    return leaves / (1 + leaves * 2.0 ** -min(d, 1000))


def _trial(
    dataset: Dataset, queries: Floats | None, size: int, k: int, screened: bool
) -> tuple[float, bool]:
    """Search a sample; return the leaves touched per query, and whether the screen is coarse."""
    sample = dataset._replace(values=scattered(dataset.values, size, 0), team=Team(1))
    points, team, distance = sample.by_row(borrow=True), sample.team, dataset.metric.distance
    tree = TreeEngine(sample.with_points(points)).tree
    if queries is None:
        asked = sample._replace(values=scattered(dataset.values, _TRIAL_QUERIES, 0.31)).by_row()
    else:
        asked = scattered(queries, _TRIAL_QUERIES, 0.31)
    shape = (_TRIAL_QUERIES, min(k + 1, size // 8))
    distances, rows = np.empty(shape), np.empty(shape, np.int64)
    n_leaves = nearest(tree, distance, asked, None, None, math.inf, distances, rows, team).n_scans
    is_coarse = False
    if screened:
        offsets = np.subtract(asked, points[rows[:, -1]], dtype=np.float64)
        gaps, coded = np.linalg.norm(offsets, axis=1), points[:_FIRST_SAMPLE]
        errors = Screen(*choose_frame(coded)).write(coded, 0, team).errors()
        is_coarse = bool(np.median(errors) > COARSE_SCREEN * np.median(gaps) > 0)
    return max(n_leaves / _TRIAL_QUERIES, 1), is_coarse
