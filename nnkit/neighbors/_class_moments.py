"""The moments of labelled rows, dense or sparse, which arrive in batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.kmeans.centres import Means
from nnkit._core.sparse.rows import CsrRows
from nnkit._validation import is_sparse

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Sparse

_BATCH_VALUES = 1 << 16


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
        return cls(np.zeros(n_classes, np.int64), np.zeros((n_classes, d)), never, np.zeros(d))

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        return self._asdict()

    def joined(self, points: Floats, codes: Ids, team: Team) -> ClassMoments:
        """Return the moments with more points, by the update of Chan, Golub and LeVeque."""
        k, sparse = len(self.counts), is_sparse(points)
        tracker = Means(CsrRows(points) if sparse else points, None, k, team)
        tracker.update(codes)
        means, counts = tracker.centres()[0], np.bincount(codes, minlength=k)
        squares = (_sparse_squares if sparse else _dense_squares)(points, codes, means)
        firsts, (present, rows) = self.firsts.copy(), np.unique(codes, return_index=True)
        firsts[present] = np.minimum(firsts[present], self.counts.sum() + rows)
        if self.counts.any():
            gaps, shares = means - self.means, counts / np.maximum(self.counts + counts, 1)
            squares += self.squares + np.einsum("i,ij,ij->j", self.counts * shares, gaps, gaps)
            means = self.means + shares[:, None] * gaps
        return ClassMoments(self.counts + counts, means, firsts, squares)


def _dense_squares(points: Floats, codes: Ids, means: Doubles) -> Doubles:
    squares, batch = np.zeros(points.shape[1]), _BATCH_VALUES // points.shape[1] + 1
    for first in range(0, len(points), batch):
        gaps = means.take(codes[first : first + batch], axis=0)
        gaps -= points[first : first + batch]
        squares += np.einsum("ij,ij->j", gaps, gaps)
    return squares


def _sparse_squares(points: Sparse, codes: Ids, means: Doubles) -> Doubles:
    """Sum over the stored entries, and then over each class's zeros in each column."""
    k, d = means.shape
    cells = np.repeat(codes * d, np.diff(points.indptr)) + points.indices
    stored = np.bincount(points.indices, np.square(points.data - means.take(cells)), d)
    n_stored = np.bincount(cells, minlength=k * d).reshape(k, d)
    n_zeros = np.bincount(codes, minlength=k)[:, None] - n_stored
    return np.asarray(stored + np.einsum("ij,ij,ij->j", n_zeros, means, means))
