"""What HDBSCAN's tree says of the clusters that were selected from it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.density.flat import least_heights, shares_of_peak
from nnkit._core.runtime.team import Team
from nnkit.cluster._density.tree import CondensedTree

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._estimators.copies import Distinct


class Selection:
    """A condensed tree and its labels. All else is worked out when it is first asked for."""

    def __init__(self, tree: CondensedTree, labels: Ids) -> None:
        self.tree, self._labels = tree, labels
        self._distinct_exemplars: list[Ids] | None = None

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        return {"tree": dict(vars(self.tree)), "labels": self._labels}

    @staticmethod
    def restore(state: dict[str, Any]) -> Selection:
        """Rebuild a `Selection` from its `state`."""
        return Selection(CondensedTree(**state["tree"]), state["labels"])

    @cached_property
    def _lowest(self) -> Doubles:
        tree = self.tree
        return least_heights(tree.parents, tree.births, tree.homes, tree.exits, Team(1))

    @cached_property
    def peaks(self) -> Doubles:
        """Each node's least height above 0. One that is only a pile is at its peak from birth."""
        return np.minimum(self._lowest, np.nextafter(self.tree.births, 0))

    @cached_property
    def _label_peaks(self) -> Doubles:
        return self.peaks[self.tree.selected]

    def strengths(self, labels: Ids, heights: Doubles) -> Doubles:
        """Return how near its cluster's peak each row is that hangs at these heights."""
        return shares_of_peak(self._label_peaks, labels, heights, Team(1))

    def persistence(self) -> Doubles:
        """Return each cluster's stability per row, as a share of the greatest finite density."""
        tree, tops = self.tree, np.full(len(self._lowest), self._lowest.min())
        born = shares_of_peak(tops, tree.parents, tree.births, Team(1))
        homes, exits = (
            np.append(tree.homes, tree.parents[1:]),
            np.append(tree.exits, tree.births[1:]),
        )
        spans = shares_of_peak(tops, homes, exits, Team(1)) - born[homes]
        stabilities = np.bincount(
            homes, spans * np.append(np.ones(len(tree.homes)), tree.sizes[1:])
        )
        shares = np.where(self._lowest < np.inf, np.minimum(stabilities / tree.sizes, 1), 1)
        return shares[tree.selected]

    @cached_property
    def exemplars(self) -> list[Ids]:
        """For each cluster, the rows that are the last to leave each leaf under it."""
        tree = self.tree
        deaths = np.full(len(tree.parents), np.inf)
        np.minimum.at(deaths, tree.homes, tree.exits)
        deaths[tree.parents[1:]] = -1
        rows = np.flatnonzero((tree.exits == deaths[tree.homes]) & (self._labels >= 0))
        rows = rows[np.argsort(self._labels[rows], kind="stable")]
        return np.split(rows, np.searchsorted(self._labels[rows], range(len(tree.selected))))[1:]

    def distinct_exemplars(self, distinct: Distinct) -> list[Ids]:
        """Return the exemplars without their copies, which `distinct` finds among all the rows."""
        if self._distinct_exemplars is None:
            self._distinct_exemplars = [
                distinct.rows[np.unique(distinct.places[rows])] for rows in self.exemplars
            ]
        return self._distinct_exemplars
