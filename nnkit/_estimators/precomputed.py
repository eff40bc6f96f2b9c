"""Distances that the user has computed: a dense matrix, or a sparse one of the known ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from nnkit._core._select import select
from nnkit._validation import as_floats, check_radii, check_table
from nnkit.index._results import Neighbors, RadiusNeighbors
from nnkit.index._searches import check_k

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core._runtime import Team
    from nnkit._core._types import Doubles, Floats, Ids

# Rows that are compared with their mirror image at once.
_BAND = 64


class Precomputed:
    """A validated matrix with a row for each query and a column for each point.

    Row i is the `values` from `offsets[i]` to `offsets[i + 1]`. `columns` is None if it is dense.
    """

    values: Floats
    offsets: Ids
    columns: Ids | None

    def __init__(self, X: Any, team: Team, *, square: bool = False, own: bool = False) -> None:
        if sparse.issparse(X):
            matrix = sparse.csr_array(X, copy=True)
            matrix.check_format()
            matrix.sum_duplicates()
            self.shape, self.values = matrix.shape, as_floats(matrix.data, "X")[0]
            self.offsets, self.columns = (
                a.astype(np.int64) for a in (matrix.indptr, matrix.indices)
            )
            if not np.isfinite(self.values).all():
                raise ValueError("X has NaN or an infinite value among its stored distances.")
        else:
            values, _, is_copy = check_table(X, "X", team)
            self.shape, self.columns = values.shape, None
            self.values = values.flatten() if own and not is_copy else values.ravel()
            self.offsets = np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]
        if self.values.min(initial=0) < 0:
            row = np.searchsorted(self.offsets, np.argmin(self.values), side="right") - 1
            raise ValueError(f"Negative values in data: X has a negative distance in row {row}.")
        if square and self.shape[0] != self.shape[1]:
            raise ValueError(f"Precomputed distances must be square to fit, not {self.shape}.")

    @property
    def n_rows(self) -> int:
        """The number of queries."""
        return int(self.shape[0])

    def matrix(self) -> Any:
        """Return a view as an array, dense or sparse."""
        if self.columns is None:
            return self.values.reshape(self.shape)
        return sparse.csr_array((self.values, self.columns, self.offsets), self.shape)

    def symmetric(self) -> Self:
        """Refuse a dense matrix that differs from its transpose by more than rounding."""
        matrix, n = self.matrix(), self.n_rows
        slack = 1e-5 * self.values.max(initial=0)
        for top in range(0, n if self.columns is None else 0, _BAND):
            apart = np.abs(matrix[top : top + _BAND, top:] - matrix[top:, top : top + _BAND].T)
            if apart.max() > slack:
                i, j = top + np.argwhere(apart > slack)[0]
                raise ValueError(f"X must be symmetric, but X[{i}, {j}] and X[{j}, {i}] differ.")
        return self

    def nearest(self, k: int, skip_own: bool, team: Team) -> Neighbors:
        """Return each row's k smallest entries."""
        m, n = self.shape
        k = check_k(k, n, m, skip_own)
        found = Neighbors(np.empty((m, k)), np.empty((m, k), np.int64))
        select(self.values, self.offsets, self.columns, skip_own, *found, team)
        if (found.indices[:, -1] < 0).any():
            row = np.argmin(found.indices[:, -1])
            raise ValueError(
                f"{k} neighbours are needed, but row {row} of the sparse X stores only "
                f"{np.count_nonzero(found.indices[row] >= 0)}. Compute it with more neighbours."
            )
        return found

    def within(self, r: ArrayLike) -> RadiusNeighbors:
        """Return each row's entries up to its radius."""
        radii, m = check_radii(r, self.shape[0]), self.shape[0]
        if self.columns is None:
            rows, columns = np.nonzero(self.values.reshape(self.shape) <= radii[:, None])
            distances = self.values.reshape(self.shape)[rows, columns]
        else:
            rows = np.repeat(np.arange(m), np.diff(self.offsets))
            inside = self.values <= radii[rows]
            rows, columns, distances = rows[inside], self.columns[inside], self.values[inside]
        order = np.lexsort((columns, distances, rows))
        offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=m)))
        return RadiusNeighbors(offsets, distances[order].astype(np.float64), columns[order])

    def least_positive(self, rows: Ids) -> Doubles:
        """Return the smallest entry above 0 in each of these rows, or infinity."""
        parts = (self.values[self.offsets[row] : self.offsets[row + 1]] for row in rows)
        return np.array([part.min(where=part > 0, initial=np.inf) for part in parts], np.float64)
