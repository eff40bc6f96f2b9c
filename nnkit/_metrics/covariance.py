"""Variances and covariances of rows, and their factors, in the same bits on any machine."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.metric.offsets import powers, products
from nnkit._validation import (
    LEAST_ORDINARY,
    as_floats,
    least_fill,
    magnitude_of,
    may_hold_fills,
    row_magnitudes,
    top_magnitudes,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Values

# Values that are summed at once, and so are converted at once if they are not floats.
_BATCH_VALUES = 1 << 22
# In a matrix with a unit diagonal, what is left below this is rounding.
_NEGLIGIBLE = 1e-13


def _batches(rows: Values, team: Team) -> Iterator[Floats]:
    step = _BATCH_VALUES // rows.shape[1] + 1
    return (as_floats(rows[i : i + step], "X", team)[0] for i in range(0, len(rows), step))


def _ordinary(rows: Values, team: Team) -> Values:
    """Return the rows that hold no fill value, unless that leaves too few."""
    magnitude = max((magnitude_of(x, team) for x in _batches(rows, team)), default=0)
    if not may_hold_fills(magnitude):
        return rows
    if (least := least_fill(top_magnitudes(x, magnitude) for x in _batches(rows, team))) == np.inf:
        return rows
    kept = np.concatenate([row_magnitudes(x) < least for x in _batches(rows, team)])
    return rows[kept] if np.count_nonzero(kept) >= LEAST_ORDINARY else rows


def _about_mean(add_up: Callable[..., Doubles], rows: Values, name: str, team: Team) -> Doubles:
    """Return an unbiased moment. Rows first lose the first, which leaves a constant column 0."""
    rows = _ordinary(rows, team)
    if (n := len(rows)) < 2:
        raise ValueError(f"{name} cannot be derived from n_samples={n}. Give it in metric_params.")
    first, zeros = as_floats(rows[:1], "X")[0][0].astype(np.float64), np.zeros(rows.shape[1])
    mean = sum((powers(x, first, zeros, 1, team) for x in _batches(rows, team)), zeros) / n
    return sum((add_up(x, first, mean, 1 / (n - 1), team) for x in _batches(rows, team)), zeros)


def variances(rows: Values, team: Team) -> Doubles:
    """Return the unbiased variance of each column."""
    return _about_mean(partial(powers, squared=True), rows, "V", team)


def covariance(rows: Values, team: Team) -> Doubles:
    """Return the unbiased covariance of the columns."""
    upper = np.triu(_about_mean(products, rows, "VI", team))
    return upper + np.triu(upper, 1).T


def root_of(matrix: Doubles, name: str) -> tuple[Doubles, list[int]]:
    """Return R, with R.T @ R a semidefinite matrix, and the columns that it is triangular in.

    R has as many rows that are not 0 as the matrix's rank. This is Cholesky's method with pivots,
    written out because LAPACK's bits depend on the machine and its threads.
    """
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales[scales == 0] = 1
    left = (matrix / 2 + matrix.T / 2) / scales / scales[:, None]
    root, pivots = np.zeros_like(left), list[int]()
    for row in root:
        pivot = int(np.argmax(left.diagonal()))
        if left[pivot, pivot] <= _NEGLIGIBLE:
            break
        row[:] = left[pivot] / np.sqrt(left[pivot, pivot])
        left -= np.outer(row, row)
        left[pivot] = left[:, pivot] = 0
        pivots.append(pivot)
    if not np.abs(left).max() <= np.sqrt(_NEGLIGIBLE):
        raise ValueError(f"{name} must be positive semidefinite, or some distances are not real.")
    return root * scales, pivots


def inverse_of(matrix: Doubles) -> Doubles:
    """Return the inverse of a covariance matrix."""
    root, pivots = root_of(matrix, "The covariance")
    if others := set(range(len(matrix))) - set(pivots):
        raise ValueError(
            f"The covariance is singular: column {min(others)} is constant, or follows from the "
            "others. Drop such columns, reduce them by PCA, or give VI in metric_params."
        )
    # Solve root.T @ whitener = identity. Then whitener.T @ whitener is the inverse.
    left, inverse = np.eye(len(matrix)), np.zeros_like(matrix)
    for row, pivot in zip(root, pivots, strict=True):
        whitener = left[pivot] / row[pivot]
        left -= np.outer(row, whitener)
        inverse += np.outer(whitener, whitener)
    return inverse
