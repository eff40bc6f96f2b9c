"""Distances that the user has computed: a dense matrix, or a sparse one of the known ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._core.metric.select import select
from nnkit._core.metric.symmetry import asymmetric_entry
from nnkit._engines.results import Neighbors, RadiusNeighbors, check_k
from nnkit._metrics.dataset import Dataset, check_dataset
from nnkit._metrics.metric import is_precomputed
from nnkit._metrics.parameters import MetricParams, given_params
from nnkit._validation import as_floats, check_radii, check_table, check_team, is_sparse

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids

# Entries that a typical one is chosen from.
_SAMPLE = 4096
# As shares of a typical entry, these cover float32's rounding, even in 1 - u.v.
_ZERO_SLACK, SYMMETRY_SLACK = 1e-3, 1e-4


def _csr_array(*parts: Any, copy: bool = False) -> Any:
    from scipy.sparse import csr_array  # only now, since dense distances need NumPy alone

    return csr_array(*parts, copy=copy)


class Precomputed:
    """A validated matrix with a row for each query and a column for each point.

    Row i is the `values` from `offsets[i]` to `offsets[i + 1]`. `columns` is None if it is dense.
    """

    values: Floats
    offsets: Ids
    columns: Ids | None

    def __init__(
        self, X: Any, team: Team, *, square: bool = False, own: bool = False, infinite: bool = False
    ) -> None:
        """Validate X, which may hold infinity only if `infinite`. To `own` it is to copy it."""
        if is_sparse(X):
            matrix = _csr_array(X, copy=True)
            matrix.check_format()
            matrix.sum_duplicates()
            self.shape, self.values = matrix.shape, as_floats(matrix.data, "X")[0]
            self.offsets, self.columns = (
                a.astype(np.int64) for a in (matrix.indptr, matrix.indices)
            )
            if not (np.isfinite(self.values) | (infinite & (self.values > 0))).all():
                raise ValueError("X has NaN or an infinite value among its stored distances.")
        else:
            values, is_copy = as_floats(X, "X")
            has_infinity = infinite and values.max(initial=0) == np.inf
            check_table(
                np.where(values == np.inf, 0, values) if has_infinity else values, "X", team
            )
            self.shape, self.columns = values.shape, None
            self.values = values.flatten() if own and not is_copy else values.ravel()
            self.offsets = np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]
        if (least := self.values.min(initial=0)) < 0:
            if -least > self.zero_slack():
                row = np.searchsorted(self.offsets, np.argmin(self.values), side="right") - 1
                raise ValueError(
                    f"Negative values in data: X has a negative distance in row {row}."
                )
            self.values = np.maximum(self.values, 0)
        if square and self.shape[0] != self.shape[1]:
            raise ValueError(f"Precomputed distances must be square to fit, not {self.shape}.")

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        return dict(vars(self))

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Return the matrix that a `state` describes."""
        matrix = object.__new__(cls)
        vars(matrix).update(state)
        return matrix

    def typical(self, quantile: float = 0.25) -> float:
        """Return a low quantile of the positive entries, which far rows cannot raise."""
        values = self.values
        if len(values) > _SAMPLE:
            values = values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)]
        positive = np.sort(values[(values > 0) & (values < np.inf)])
        return float(positive[int(quantile * len(positive))]) if len(positive) else 0

    def zero_slack(self) -> float:
        """Return how far from 0 rounding may have left an entry that should be 0."""
        return _ZERO_SLACK * self.typical()

    @property
    def n_rows(self) -> int:
        """The number of queries."""
        return int(self.shape[0])

    def matrix(self) -> Any:
        """Return a view as an array, dense or sparse."""
        if self.columns is None:
            return self.values.reshape(self.shape)
        return _csr_array((self.values, self.columns, self.offsets), self.shape)

    def part(self, rows: Ids, columns: Ids, team: Team) -> Precomputed:
        """Return the distances from these rows to these columns."""
        return Precomputed(self.matrix()[np.ix_(rows, columns)], team, infinite=True)

    def symmetric(self, team: Team) -> Self:
        """Refuse a dense matrix that differs from its transpose by more than rounding."""
        slack = SYMMETRY_SLACK * self.typical()
        if self.columns is None and (
            entry := asymmetric_entry(self.matrix(), slack, SYMMETRY_SLACK, team)
        ):
            i, j = entry
            raise ValueError(f"X must be symmetric, but X[{i}, {j}] and X[{j}, {i}] differ.")
        return self

    def smallest(self, k: int, skip_own: bool, team: Team) -> Neighbors:
        """Return each row's k smallest entries. One that stores fewer ends in (inf, -1)."""
        m, n = self.shape
        k = check_k(k, n, m, skip_own)
        found = Neighbors(np.empty((m, k)), np.empty((m, k), np.int64))
        select(self.values, self.offsets, self.columns, skip_own, *found, team)
        return found

    def nearest(self, k: int, skip_own: bool, team: Team) -> Neighbors:
        """Do the same, and refuse a row that stores fewer."""
        found = self.smallest(k, skip_own, team)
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

    def least_above(self, limit: float, rows: Ids) -> Doubles:
        """Return the smallest entry above a limit in each of these rows, or infinity."""
        parts = (self.values[self.offsets[row] : self.offsets[row + 1]] for row in rows)
        return np.array(
            [part.min(where=part > limit, initial=np.inf) for part in parts], np.float64
        )


def check_points_or_matrix(
    X: Any, metric: Any, p: float, params: MetricParams, n_jobs: int | None, infinite: bool = False
) -> Dataset | Precomputed:
    """Validate dense or sparse rows, or the square matrix of their distances."""
    if not is_precomputed(metric):
        return check_dataset(X, metric, p, params, n_jobs, sparse=True)
    if p != 2 or given_params(params):
        raise ValueError("metric='precomputed' takes neither p nor metric_params.")
    return Precomputed(X, check_team(n_jobs), square=True, infinite=infinite)
