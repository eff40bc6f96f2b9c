"""Variances and covariances of rows, and their factors, in the same bits on any machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.metric.distance import Distance
from nnkit._core.metric.pairwise import pairwise

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Values

# Rows that are summed at once. Their columns are then short enough for the tiles.
# A power of 2 would put them all in the same sets of the cache.
_BLOCK_ROWS = 1000
# In a matrix with a unit diagonal, what is left below this is rounding.
_NEGLIGIBLE = 1e-13


def _offsets(rows: Values) -> Iterator[Doubles]:
    """Yield blocks of the rows less the first, which is exactly 0 in a constant column."""
    first = rows[0].astype(np.float64)
    return (rows[i : i + _BLOCK_ROWS] - first for i in range(0, len(rows), _BLOCK_ROWS))


def _mean_offset(rows: Values, name: str) -> Doubles:
    if len(rows) < 2:
        raise ValueError(
            f"{name} cannot be derived from n_samples={len(rows)}. Give it in metric_params."
        )
    return np.asarray(sum(block.sum(axis=0) for block in _offsets(rows)) / len(rows))


def variances(rows: Values, team: Team) -> Doubles:
    """Return the unbiased variance of each column."""
    mean, total = _mean_offset(rows, "V"), np.zeros(rows.shape[1])
    for block in _offsets(rows):
        block -= mean
        total += np.einsum("ij,ij->j", block, block) / (len(rows) - 1)
    return total


def covariance(rows: Values, team: Team) -> Doubles:
    """Return the unbiased covariance of the columns."""
    mean, d = _mean_offset(rows, "VI"), rows.shape[1]
    total, part = np.zeros((2, d, d))
    for block in _offsets(rows):
        columns = np.subtract(block.T, mean[:, None], order="C")
        # Unlike other products, this one is not fused on some CPUs and rounded twice on others.
        pairwise(Distance("minus_product", "key", len(block)), columns, columns, 1, part, team)
        total -= part / (len(rows) - 1)
    return np.asarray(total)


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
