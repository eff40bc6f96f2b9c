"""HDBSCAN's tree of clusters, and the flat clustering that is read from it.

Density is 1 / height, so equal rows that merge at a height of 0 are infinitely dense. That makes
them the most stable cluster. Probabilities and outlier scores use the least height above 0
instead, since a ratio to an infinite density would make every score 0 or 1.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.linkage.dendrogram import by_first_row, condense
from nnkit.cluster._density.tree import CondensedTree

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids


class ClusterTree:
    """The clusters of at least `min_cluster_size` points in a linkage matrix. 0 is the root."""

    def __init__(self, Z: Doubles, min_cluster_size: int) -> None:
        self.homes, self.exits, parents, self.sizes, self.births, self.deaths, stabilities = (
            condense(Z, min(min_cluster_size, len(Z) + 2))
        )
        self.parents: list[int] = parents.tolist()
        # If parts merge only at infinity, the root is not a real cluster and must not be chosen.
        self.is_connected = self.births[1:].max(initial=0) < np.inf
        self.stabilities: list[float] = np.nan_to_num(stabilities, posinf=np.inf).tolist()
        self.lowest = least_heights(parents, self.births, self.homes, self.exits)

    def most_stable(self, most_points: float, with_root: bool) -> list[bool]:
        """Mark the clusters that are at least as stable as the best choice of their descendants."""
        marks, below = [], [[0.0] for _ in self.parents]
        fitting = (self.sizes <= most_points).tolist()
        for cluster in range(len(self.parents) - 1, -1, -1):
            own, theirs = self.stabilities[cluster], math.fsum(below[cluster])
            marks.append(fitting[cluster] and own >= theirs and (with_root or cluster > 0))
            below[self.parents[cluster]].append(own if marks[-1] else theirs)
        return marks[::-1]

    def leaves(self, with_root: bool) -> list[bool]:
        """Mark the clusters that never split."""
        inner = set(self.parents[1:]) | (set() if with_root else {0})
        return [cluster not in inner for cluster in range(len(self.parents))]

    def select(self, marks: list[bool], epsilon: float, with_root: bool) -> Ids:
        """Return each cluster's highest marked ancestor, counting itself, or -1 if it has none.

        A marked cluster that splits off below epsilon first passes its mark to its parent.
        """
        if epsilon > 0:
            marks, births = marks.copy(), self.births.tolist()
            for cluster in range(len(marks) - 1, 0, -1):
                parent = self.parents[cluster]
                if marks[cluster] and births[cluster] < epsilon and (parent > 0 or with_root):
                    marks[parent] = True
        owners = [-1] * len(marks)
        for cluster, parent in enumerate(self.parents):
            inherits = owners[parent] >= 0 or not marks[cluster]
            owners[cluster] = owners[parent] if inherits else cluster
        return np.array(owners)

    def flatten(self, owners: Ids, epsilon: float) -> tuple[Ids, Doubles, Doubles, CondensedTree]:
        """Return labels, probabilities, the greatest height of each label, and the user's tree."""
        limits = np.nextafter(self.births, 0)
        limits[0] = min(epsilon or self.deaths[0], limits[0])
        names = owners[self.homes]
        names[self.exits > limits[names]] = -1
        numbers = by_first_row(names, len(owners))
        chosen = np.flatnonzero(numbers >= 0)
        probabilities = np.where(names >= 0, share_of_peak(self.lowest[names], self.exits), 0)
        chosen = chosen[np.argsort(numbers[chosen])]
        nodes = np.array(self.parents), self.sizes.copy(), self.births.copy()
        tree = CondensedTree(*nodes, self.homes.copy(), self.exits.copy(), chosen)
        return numbers[names], probabilities, limits[chosen], tree

    def outlier_scores(self) -> Doubles:
        """Return GLOSH: how far a point's density falls short of the peak of its last cluster."""
        lowest = self.lowest.tolist()
        for cluster in range(len(lowest) - 1, 0, -1):
            parent = self.parents[cluster]
            lowest[parent] = min(lowest[parent], lowest[cluster])
        return 1 - share_of_peak(np.array(lowest)[self.homes], self.exits)


def least_heights(parents: Ids, births: Doubles, homes: Ids, exits: Doubles) -> Doubles:
    """Return the least height above 0 at which each cluster loses a point or splits."""
    lowest = np.full(len(parents), np.inf)
    lowest[parents[1:]] = births[1:]
    np.minimum.at(lowest, homes, np.where(exits > 0, exits, np.inf))
    return lowest


def share_of_peak(peaks: Doubles | float, heights: Doubles) -> Doubles:
    """Return the density at these heights over that at the `peaks`, up to 1."""
    shares: Doubles = (heights < np.inf).astype(np.float64)
    np.divide(peaks, heights, out=shares, where=heights > peaks)
    return shares
