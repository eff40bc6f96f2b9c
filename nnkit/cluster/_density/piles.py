"""Adjusts HDBSCAN's tree for piles, which are sets of equal rows.

A pile of `min_cluster_size` copies is infinitely dense, so it would be a cluster of its own and
break up the one around it. But rounding, or recording a row many times, makes piles out of
ordinary clusters. So a pile stays a cluster only if it is far from other rows.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.linkage.dendrogram import first_rows, inherited, join_edges, peaks, subtree_sums
from nnkit._engines.choice import lasting_engine
from nnkit._engines.precomputed import Precomputed
from nnkit._engines.radius import within
from nnkit._estimators.copies import noise_limit
from nnkit.cluster._density.condensed import ClusterTree
from nnkit.cluster._hierarchy.spanning import sorted_merges

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Ids, Mask
    from nnkit._engines.results import RadiusNeighbors
    from nnkit._metrics.dataset import Dataset
    from nnkit.cluster._hierarchy.spanning import Spanning

# Near-copies are this many times as far from other rows as from each other.
_CLEARANCE = 64
# Relative tolerances within which two gaps are the same grid step, and two merge heights tie.
_SAME_STEP, _SAME_HEIGHT = 1e-3, 1e-4
# On a grid, piles within _TOUCHING steps are adjacent. A pile is far from other rows if the gap
# exceeds _FAR times the median height of the merges between distinct rows.
_TOUCHING, _FAR = 1.5, 3
# Fewer copies than this can occur by chance, so they are not treated as a pile.
_LEAST_PILE = 5
# On a grid, the lower of two density peaks is a cluster only if it is this many times as dense as
# the level at which they merge.
_LEAST_PEAK = 1.5
# With fewer distinct rows than this, piles are separate values, not a sample of one cluster.
_LEAST_SAMPLE = 10
# If the copies of this many typical rows reach min_cluster_size, that size is raised in proportion
# to the typical number of copies, so that a cluster needs several distinct rows.
_FEW_ROWS = 4


class Piles:
    """The copies in a linkage matrix whose heights ascend."""

    def __init__(self, spanning: Spanning, data: Dataset | Precomputed, team: Team) -> None:
        Z, heights, leaders = spanning.Z, spanning.Z[:, 2], spanning.leaders
        n_zeros = int(np.searchsorted(heights, 0, "right"))
        least = heights[n_zeros] if n_zeros < len(Z) else np.inf
        if least <= (limit := noise_limit(data, least)):
            is_top = (heights <= limit) & (_above(Z) > _CLEARANCE * heights)
            Z = _with_heights(Z, np.where(_with_descendants(Z, is_top), 0, heights))
            n_zeros = int(np.count_nonzero(Z[:, 2] == 0))
        self._Z, self._data, self._team, self._has_zeros = Z, data, team, n_zeros > 0
        if not self._has_zeros:
            self._leaders = leaders
            return
        self._leaders = np.arange(len(leaders))
        ends = first_rows(Z)[Z[Z[:, 2] == 0, :2].astype(np.int64)]
        join_edges(
            self._leaders, np.append(ends[:, 0], self._leaders), np.append(ends[:, 1], leaders)
        )

    @cached_property
    def _counts(self) -> Ids:
        """The number of copies of each distinct row."""
        counts = np.bincount(self._leaders)
        return counts[counts > 0]

    @cached_property
    def _n_distinct(self) -> Doubles:
        """The number of distinct rows on each side of each merge, of shape (n - 1, 2)."""
        n, children = len(self._leaders), self._Z[:, :2].astype(np.int64)
        leads = np.append(self._leaders == np.arange(n), np.zeros(n - 1))
        leads[n:] = subtree_sums(self._Z, leads[children].sum(axis=1))
        return leads[children]

    def condense(self, size: int, min_samples: int, alpha: float, single: bool) -> ClusterTree:
        """Return the condensed tree, with piles absorbed into the rows near them.

        If that leaves only the root, and a single cluster is not acceptable, the piles are kept.
        """
        step, least = self._step(min(size, min_samples)), size
        are_few = len(self._counts) < 2 * _LEAST_SAMPLE
        if step:
            Z = self._on_a_grid(step, min_samples, alpha)
        elif are_few:
            Z = self._Z
        else:
            least = self._least_rows(size)
            Z = self._off_a_grid(least, max(size, _LEAST_SAMPLE)) if least else self._Z
        tree = ClusterTree(Z, least or size, self._team)
        if len(tree.parents) > 1 or (single and not are_few) or (Z is self._Z and least == size):
            return tree
        return ClusterTree(self._Z, size, self._team)

    def _holds_pile(self, size: int) -> Mask | None:
        """Mark the merges that contain a pile of at least `size` rows.

        Return None if there is no such pile, or if no two distinct rows are joined.
        """
        if not self._has_zeros:
            return None
        is_pile = (self._Z[:, 2] == 0) & (self._Z[:, 3] >= max(size, _LEAST_PILE))
        return subtree_sums(self._Z, is_pile) > 0 if is_pile.any() and self._far < np.inf else None

    @cached_property
    def _far(self) -> float:
        """The gap beyond which a pile stands apart; infinity if no distinct rows are joined."""
        heights = self._Z[:, 2]
        apart = heights[self._n_distinct.all(axis=1) & (heights < np.inf)]
        return _FAR * float(np.median(apart)) if len(apart) else np.inf

    def _step(self, size: int) -> float:
        """Return the grid's step: the least gap beside a pile if that recurs; or else 0."""
        if (holds_pile := self._holds_pile(size)) is None:
            return 0
        gaps = self._Z[holds_pile & self._n_distinct.all(axis=1), 2]
        step = float(gaps.min(initial=np.inf))
        recurs = np.count_nonzero(gaps <= (1 + _SAME_STEP) * step) > 1
        return step if recurs and step <= self._far else 0

    def _on_a_grid(self, step: float, min_samples: int, alpha: float) -> Doubles:
        """Give each pile the core distance that its rows would have if they filled its cell."""
        Z, n = self._Z, len(self._Z) + 1
        is_top, firsts = self._is_top() & (Z[:, 3] >= min_samples), first_rows(Z)
        # Spread over a 2-D cell, rows have core distances in proportion to 1 / sqrt(count). With
        # few distinct rows, counts do not estimate density, so all piles are treated alike.
        counts = Z[:, 3] if len(self._counts) >= _LEAST_SAMPLE else np.full(n - 1, min_samples)
        shares = np.sqrt(min_samples / counts)
        heights = inherited(Z, np.where(is_top, step * shares, Z[:, 2]), _above(Z) == 0)
        rows, shares = firsts[n:][is_top], shares[is_top]
        found = self._within(rows, _TOUCHING * step * alpha)
        tails, heads = np.repeat(np.arange(len(rows)), np.diff(found.offsets)), found.indices
        ends = np.vstack([firsts[Z[:, :2].astype(np.int64)], rows[np.column_stack([tails, heads])]])
        links = np.maximum(found.distances / alpha, step) * np.maximum(shares[tails], shares[heads])
        return _levelled(sorted_merges(n, ends, np.append(heights, links), self._team), step)

    def _least_rows(self, size: int) -> int:
        """Return the rows that a cluster needs; or 0, if the data is only some separate piles."""
        counts = self._counts
        if 2 * np.count_nonzero(counts > 1) <= len(counts):
            return size
        usual = int(np.median(counts))
        if len(counts) < _LEAST_SAMPLE**2:
            return size if usual < size else 0
        return size if size > _FEW_ROWS * usual else max(size, usual * min(size, _LEAST_SAMPLE))

    def _off_a_grid(self, size: int, n_distinct: int) -> Doubles:
        """Raise merges that hold a pile and under `n_distinct` distinct rows to the height above.

        The pile then forms no cluster of its own. One that is far from other rows is left alone.
        """
        Z, heights = self._Z, self._Z[:, 2]
        if (holds_pile := self._holds_pile(size)) is None:
            return Z
        is_small = holds_pile & (self._n_distinct.sum(axis=1) < n_distinct)
        is_small |= _with_descendants(Z, holds_pile & (heights == 0))  # so that a pile stays whole
        return _with_heights(Z, inherited(Z, heights, is_small & (_above(Z) <= self._far)))

    def _within(self, rows: Ids, radius: float) -> RadiusNeighbors:
        """Return the neighbours of these rows among themselves."""
        data = self._data
        if isinstance(data, Precomputed):
            return data.part(rows, rows, self._team).within(radius)
        points = data.metric.points(data.values[rows], "X", self._team)
        return within(lasting_engine(data.with_points(points)), points, np.full(len(rows), radius))

    def _is_top(self) -> Mask:
        """Mark the merge that completes each set of copies."""
        return np.asarray((self._Z[:, 2] == 0) & (_above(self._Z) > 0))


def _levelled(Z: Doubles, step: float) -> Doubles:
    """Equalise heights that differ only by rounding, and remove shallow secondary density peaks."""
    is_new = Z[:, 2] > (1 + _SAME_HEIGHT) * np.append(0, Z[:-1, 2])
    Z = _with_heights(Z, np.maximum.accumulate(np.where(is_new, Z[:, 2], 0)))
    lowest = -peaks(_with_heights(Z, -Z[:, 2]))
    is_lesser = lowest > _above(_with_heights(Z, lowest))
    is_slight = _with_descendants(
        Z, is_lesser & (lowest < step) & (_above(Z) < _LEAST_PEAK * lowest)
    )
    return _with_heights(Z, inherited(Z, Z[:, 2], is_slight))


def _with_descendants(Z: Doubles, marks: Mask) -> Mask:
    return inherited(Z, marks.astype(np.float64), ~marks) > 0


def _above(Z: Doubles) -> Doubles:
    """Return the height of each merge's parent, or infinity."""
    heights = np.full(2 * len(Z) + 1, np.inf)
    heights[Z[:, :2].astype(np.int64)] = Z[:, 2:3]
    return heights[len(Z) + 1 :]


def _with_heights(Z: Doubles, heights: Doubles) -> Doubles:
    return np.column_stack([Z[:, :2], heights, Z[:, 3]])
