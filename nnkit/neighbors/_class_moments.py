"""The moments of labelled rows, dense or sparse, which arrive in batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.kmeans.centres import Means
from nnkit._core.learners.spreads import class_squares
from nnkit._core.sparse.rows import CsrRows
from nnkit._validation import is_sparse

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids


class ClassMoments(NamedTuple):
    """Each class's count, mean and first row, and each column's within-class sum of squares."""

    counts: Ids
    means: Doubles
    firsts: Ids
    squares: Doubles

    @classmethod
    def empty(cls, n_classes: int, d: int) -> ClassMoments:
        """Return the moments of no rows."""
        never = np.full(n_classes, np.iinfo(np.int64).max)
        means = np.broadcast_to(0.0, (n_classes, d))
        return cls(np.zeros(n_classes, np.int64), means, never, np.zeros(d))

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        return self._asdict()

    def joined(self, points: Floats, codes: Ids, team: Team) -> ClassMoments:
        """Return the moments with more points, by the update of Chan, Golub and LeVeque."""
        rows = CsrRows(points, measured=False) if is_sparse(points) else points
        tracker = Means(rows, None, len(self.counts), team)
        tracker.update(codes)
        means, weights = tracker.centres()
        counts = weights.astype(np.int64)
        squares = class_squares(rows, codes, counts, means, team)
        firsts, n_before = self.firsts.copy(), self.counts.sum()
        np.minimum.at(firsts, codes, np.arange(n_before, n_before + len(codes)))
        if self.counts.any():
            gaps, shares = means - self.means, counts / np.maximum(self.counts + counts, 1)
            squares += self.squares + np.einsum("i,ij,ij->j", self.counts * shares, gaps, gaps)
            means = self.means + shares[:, None] * gaps
        return ClassMoments(self.counts + counts, means, firsts, squares)
