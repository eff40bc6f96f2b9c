"""HDBSCAN's tree of clusters, and the flat clustering that is read from it.

Density is 1 / height, so equal rows that merge at a height of 0 are infinitely dense. That makes
them the most stable cluster. Probabilities and outlier scores use the least height above 0
instead, since a ratio to an infinite density would make every score 0 or 1.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.density import flat
from nnkit._core.density.condense import condense
from nnkit._core.linkage.dendrogram import by_first_row
from nnkit._core.runtime.arrays import take
from nnkit.cluster._density.tree import CondensedTree

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Ids, Mask

# A pile is of fill values if it is this many times as far from the other rows as they are wide.
_REMOTE = 1e3


class ClusterTree:
    """The clusters of at least `min_cluster_size` points in a linkage matrix. 0 is the root."""

    def __init__(self, Z: Doubles, min_cluster_size: int, team: Team) -> None:
        self.homes, self.exits, self.parents, self.sizes, self.births, self.deaths, stabilities = (
            condense(Z, min(min_cluster_size, len(Z) + 2), team)
        )
        # If parts merge only at infinity, the root is not a real cluster and must not be chosen.
        self.is_connected = bool(self.births[1:].max(initial=0) < np.inf)
        self.stabilities = np.where(np.isnan(stabilities), 0, stabilities)
        self.lowest = flat.least_heights(self.parents, self.births, self.homes, self.exits, team)
        self._roots, self._team = np.arange(len(self.parents)) == 0, team

    def look_past_fills(self, is_ordinary: Mask | None) -> None:
        """Treat as the root each cluster that would be it, but for remote piles and fill values.

        Born at such a height, it would be more stable than all the clusters within it.
        """
        is_real, node = self.lowest < np.inf, 0
        if is_ordinary is not None:
            lacks_rows = np.ones(len(self.parents))
            lacks_rows[self.homes[is_ordinary]] = 0
            is_real &= flat.least_below(self.parents, lacks_rows) == 0
        while True:
            children = 1 + np.flatnonzero(self.parents[1:] == node)
            others = children[is_real[children]]
            if len(others) != 1 or others[0] not in self.parents:
                return
            if not self.births[node := others[0]] > _REMOTE * self.deaths[node]:
                return
            self._roots[node] = True

    def most_stable(self, most_points: float, with_root: bool) -> Mask:
        """Mark the clusters that are at least as stable as the best choice of their descendants."""
        eligible = self.sizes <= most_points
        eligible[self._roots] &= with_root
        return flat.most_stable(self.parents, self.stabilities, eligible)

    def leaves(self, with_root: bool) -> Mask:
        """Mark the clusters that never split."""
        marks = np.ones(len(self.parents), np.bool)
        marks[0], marks[self.parents[1:]] = with_root, False
        return marks

    def select(self, marks: Mask, epsilon: float, with_root: bool) -> Ids:
        """Return each cluster's highest marked ancestor, counting itself, or -1 if it has none.

        A marked cluster that splits off below epsilon first passes its mark to its parent.
        """
        passing = (self.births < epsilon) & (~self._roots[self.parents] | with_root)
        return flat.highest_marked(self.parents, marks, passing)

    def flatten(self, owners: Ids, epsilon: float) -> tuple[Ids, Doubles, Doubles, CondensedTree]:
        """Return labels, probabilities, the greatest height of each label, and the user's tree."""
        limits, team = np.nextafter(self.births, 0), self._team
        limits[0] = min(epsilon or self.deaths[0], limits[0])
        names = flat.owning_clusters(owners, limits, self.homes, self.exits, team)
        numbers = by_first_row(names, len(owners), team)
        chosen = np.flatnonzero(numbers >= 0)
        chosen = chosen[np.argsort(numbers[chosen])]
        probabilities = flat.shares_of_peak(self.lowest, names, self.exits, team)
        tree = CondensedTree(self.parents, self.sizes, self.births, self.homes, self.exits, chosen)
        return take(numbers, names, team), probabilities, limits[chosen], tree

    def outlier_scores(self) -> Doubles:
        """Return GLOSH: how far a point's density falls short of the peak of its last cluster."""
        peaks = flat.least_below(self.parents, self.lowest)
        shares = flat.shares_of_peak(peaks, self.homes, self.exits, self._team)
        return np.subtract(1, shares, out=shares)
