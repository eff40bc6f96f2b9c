"""Singular vectors of sparse rows, which are centred without being made dense."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from nnkit._core.graphs.mirror import transposed
from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.rank_one import subtract_outer, weighted_sums
from nnkit._core.linalg.sparse_products import SparseProduct, block_zeros, row_moments
from nnkit._core.linalg.sparse_projection import steady_columns
from nnkit._core.system.limits import require_memory
from nnkit._linalg.lanczos import CLEAR_SHARE, Eigenpairs, Eigensolver, count_clear
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids, Sparse

# Wide blocks and filters take more products, but fewer passes over the basis, which grows with k.
_NARROW, _WIDE, _MOST_FOR_NARROW = 4, 8, 40
# Subtracting a mean late cancels digits, if it has over this share of its column's squares.
_STEADY_SHARE = 15 / 16
# The most products in a filter, and the most that it may favour one wanted vector over another.
_MOST_DEGREE, _MOST_GAIN = 3, 0.3 / CLEAR_SHARE
# A filter damps eigenvalues up to this share of a lower bound on the least one that is wanted.
_DAMPED_SHARE = 0.95


class SparseProblem:
    """Sparse rows, less their `mean` if `centred`. `total` is the sum of squares about the mean."""

    def __init__(self, rows: Sparse, magnitude: float, centred: bool, team: Team) -> None:
        self.shape, self._team, n = rows.shape, team, rows.shape[0]
        self.unit = unit = math.ldexp(1, -math.frexp(magnitude)[1])
        self._used, rows, columns = _used_columns(rows, team)
        sums, squares = row_moments(columns, team, unit)
        mean = sums / n
        if len(steady := np.flatnonzero(sums * mean > _STEADY_SHARE * squares)):
            shifted = _shifted(rows, mean / unit, steady)
            shifted_columns = transposed(shifted, team)
            sums, squares = row_moments(shifted_columns, team, unit)
            mean[steady] += sums[steady] / n
            rows, columns = (shifted, shifted_columns) if centred else (rows, columns)
        self.mean, squares = self._widened(mean) / self.unit, squares - sums * sums / n
        self.total = max(float(squares.sum()), 0)
        self._rest, self._columns = sums / n * centred, columns
        self._weights = squares if centred else squares + n * mean**2
        self._by_rows, self._centred = n < rows.shape[1], centred
        inner, outer = (columns, rows) if self._by_rows else (rows, columns)
        self._inner, self._outer = (SparseProduct(x, team, unit) for x in (inner, outer))
        self._sides, self._ones = inner.shape, np.ones(n)
        self._half: Floats = np.empty((0, 0))
        self._block: Floats = self._half

    def _widened(self, values: Floats) -> Floats:
        """Return values for every column, given those for the used ones along the last axis."""
        if len(self._used) == self.shape[1]:
            return values
        wide = np.zeros((*values.shape[:-1], self.shape[1]))
        wide[..., self._used] = values
        return wide

    def _as_columns(self, rows: Floats) -> Floats:
        """Return a block in scratch memory, as sparse products take it."""
        if self._block.shape[1] != len(rows):
            self._half, self._block = (block_zeros(side, len(rows)) for side in self._sides)
        return copied(rows.T, self._block, self._team)

    def _apply(self, rows: Floats, out: Floats) -> None:
        """Multiply by G, the smaller product of the rows with themselves."""
        block = self._as_columns(rows)
        half = self._halfway(block, 2)
        self._outer.multiply(half if self._by_rows else self._centre(half, 2), block)
        copied((self._centre(block, 2) if self._by_rows else block).T, out, self._team)

    def _halfway(self, block: Floats, n_times: int) -> Floats:
        """Multiply by G's first factor, into scratch memory."""
        block = self._centre(block, n_times) if self._by_rows else block
        return self._inner.multiply(block, self._half)

    def _centre(self, block: Floats, n_times: int) -> Floats:
        """Subtract each column's mean. Twice leaves the square of the rounding."""
        for _ in range(n_times * self._centred):
            means = weighted_sums(self._ones, block, self._team) / len(block)
            subtract_outer(block, self._ones, means, self._team)
        return block

    def _filter(self, roots: Floats, scale: float, rows: Floats, out: Floats) -> None:
        """Multiply by `scale * (G - root)` for each root, to the rounding of G's size."""
        block, rest, team = self._as_columns(rows), self._rest, self._team
        for root in roots:
            half = self._halfway(block, 1)
            along = (
                weighted_sums(rest, block, team) if self._centred and not self._by_rows else None
            )
            self._outer.multiply(half, block, scale, -scale * root)
            if along is not None:
                subtract_outer(block, rest, along * (scale * self.shape[0]), team)
        copied((self._centre(block, 1) if self._by_rows else block).T, out, team)

    def greatest(self, k: int) -> tuple[Floats, Floats]:
        """Return k singular values, in units of `unit`, and their right vectors as rows."""
        require_memory(16 * k * self.shape[1], "The components", "Ask for fewer.")
        size = self._sides[1]
        n_found = min(k, size)
        lengths, axes = np.zeros(k), np.zeros((0, size))
        if n_found:
            width = _NARROW if n_found <= _MOST_FOR_NARROW else _WIDE
            solver = Eigensolver(self._apply, size, width, self._team)
            is_filtered = width == _WIDE and solver.iterates(n_found, width)
            found = self._filtered(n_found) if is_filtered else None
            squares, vectors, _ = found or solver.greatest(n_found)
            lengths[:n_found] = np.sqrt(squares)
            axes = self._right(vectors, squares) if self._by_rows else vectors
        axes = self._widened(axes)
        if k > n_found:  # the rest lie along columns of zeros
            spare = np.zeros((k - n_found, self.shape[1]))
            unused = np.setdiff1d(np.arange(self.shape[1]), self._used)
            spare[np.arange(len(spare)), unused[: len(spare)]] = 1
            axes = np.vstack([axes, spare])
        return lengths, axes

    def _right(self, left: Floats, squares: Floats) -> Floats:
        right = self._halfway(self._as_columns(left), 2)
        if squares[-1] > CLEAR_SHARE * squares[0]:
            rows = copied(right.T, np.empty(right.shape[::-1]), self._team)
            return np.divide(rows, np.sqrt(squares)[:, None], out=rows)
        with serial_blas():
            return np.linalg.qr(right)[0].T

    def _filtered(self, k: int) -> Eigenpairs | None:
        """Iterate on a Chebyshev polynomial of the matrix, if one is safe.

        That takes a few more sparse products, and far fewer passes over the basis.
        """
        least, most = self._bounds(k)
        if not least > CLEAR_SHARE * most:
            return None
        edge = _DAMPED_SHARE * least
        safe = int(math.acosh(_MOST_GAIN) / math.acosh(2 * most / edge - 1))
        degree = max(min(safe, _MOST_DEGREE), 1)
        roots = edge / 2 * (1 + np.cos(np.pi * (np.arange(degree) + 0.5) / degree))
        # This is 2 T(2 G / edge - 1), which is within 2 of 0 up to the edge, and then rises.
        apply = partial(self._filter, roots, 4 / edge)
        found = Eigensolver(apply, self._sides[1], _WIDE, self._team).stage(k)
        if count_clear(found) < k or found.values[-1] <= 2:
            return None
        return found._replace(
            values=edge / 2 * (1 + np.cosh(np.arccosh(found.values / 2) / degree))
        )

    @serial_blas()
    def _bounds(self, k: int) -> tuple[float, float]:
        """Return lower bounds on the k-th and the first eigenvalue, from the heaviest columns."""
        n, heavy = self.shape[0], np.argsort(-self._weights, kind="stable")[: 2 * k + _WIDE]
        columns = self._columns[heavy] * self.unit
        products = (columns @ columns.T).toarray()
        values = linalg.eigvalsh(products - n * np.outer(self._rest[heavy], self._rest[heavy]))
        return values[-k], values[-1]


def partly_centred(rows: Sparse, centre: Floats) -> tuple[Sparse, Floats]:
    """Subtract the centre where doing so later would cancel digits. Return what is left of it."""
    if not len(steady := steady_columns(rows, centre)):
        return rows, centre
    rest = centre.copy()
    rest[steady] = 0
    return _shifted(rows.astype(np.float64, copy=False), centre, steady), rest


def squared_lengths(rows: Sparse, centre: Floats, team: Team) -> Floats:
    """Return each row's squared distance from the centre."""
    rows, rest = partly_centred(rows, centre)
    return np.asarray(row_moments(rows, team)[1] - 2 * (rows @ rest) + np.square(rest).sum())


def _used_columns(rows: Sparse, team: Team) -> tuple[Ids, Sparse, Sparse]:
    """Return the columns to work with, and a float64 matrix of those alone, and its transpose.

    Empty ones are left out, unless they are few and iteration is along the rows.
    """
    (n, d), values = rows.shape, rows.data.astype(np.float64, copy=False)
    rows = sparse.csr_array((values, rows.indices, rows.indptr), shape=(n, d))
    columns = transposed(rows, team)
    used = np.flatnonzero(columns.indptr[1:] > columns.indptr[:-1])
    if len(used) == d or len(used) > max(n, d // 2):
        return np.arange(d), rows, columns
    places = np.empty(d, rows.indices.dtype)
    places[used] = np.arange(len(used))
    rows = sparse.csr_array((values, places.take(rows.indices), rows.indptr), shape=(n, len(used)))
    parts = (columns.data, columns.indices, columns.indptr[np.append(used, d)])
    return used, rows, sparse.csr_array(parts, shape=(len(used), n))


def _shifted(rows: Sparse, centre: Floats, columns: Ids) -> Sparse:
    """Subtract the centre from some columns."""
    n = rows.shape[0]
    parts = (np.tile(centre[columns], n), np.tile(columns, n), np.arange(n + 1) * len(columns))
    return rows - sparse.csr_array(parts, shape=rows.shape)
