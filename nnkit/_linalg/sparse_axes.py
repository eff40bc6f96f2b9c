"""Singular vectors and projections of sparse rows, which are centred without being made dense."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from nnkit._core.linalg.products import padded, padded_zeros
from nnkit._core.linalg.sparse_products import SparseProduct
from nnkit._core.runtime.limits import require_memory
from nnkit._linalg.lanczos import CLEAR_SHARE, Eigenpairs, Eigensolver, count_clear
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids, Sparse

# A block's row is one cache line.
_WIDTH = 8
# The most products in a filter, and the most that it may favour one wanted vector over another.
_MOST_DEGREE, _MOST_GAIN = 3, 0.3 / CLEAR_SHARE
# Fewer wanted vectors make a shorter basis, which is worth fewer products.
_VECTORS_PER_DEGREE = 16
# A filter damps eigenvalues up to this share of a lower bound on the least one that is wanted.
_DAMPED_SHARE = 0.95
_PROJECTED_VALUES = 1 << 20


class SparseProblem:
    """Sparse rows, less their `mean` if `centred`. `total` is the sum of squares about the mean."""

    def __init__(self, rows: Sparse, magnitude: float, centred: bool, team: Team) -> None:
        self.shape, self._team, n = rows.shape, team, rows.shape[0]
        self.unit = math.ldexp(1, -math.frexp(magnitude)[1])
        self._used, rows = _used_columns(rows)
        rows.data = np.multiply(rows.data, self.unit, dtype=np.float64)
        mean = rows.sum(axis=0) / n
        shifted, rest = _shifted(rows, mean)
        mean, rest = mean - rest, shifted.sum(axis=0) / n
        self.mean = self._widened(mean + rest) / self.unit
        self.total = max(float(np.square(shifted.data).sum() - n * np.square(rest).sum()), 0)
        self._rows, self._rest = (shifted, rest) if centred else (rows, 0 * rest)
        self._columns = self._rows.T.tocsr()
        self._by_rows, self._centred = n < rows.shape[1], centred
        if self._by_rows:
            inner, outer = self._columns, self._rows
        else:  # for the filter, the mean is one more row, with the opposite sign on the way back
            term = sparse.csr_array(math.sqrt(n) * self._rest[None])
            inner = sparse.vstack([self._rows, term], "csr")
            outer = sparse.hstack([self._columns, -term.T.tocsr()], "csr")
        self._inner, self._outer = SparseProduct(inner, team), SparseProduct(outer, team)
        self._scratch = padded_zeros((inner.shape[0], _WIDTH), np.float64)

    def _widened(self, values: Floats) -> Floats:
        """Return values for every column, given those for the used ones along the last axis."""
        if len(self._used) == self.shape[1]:
            return values
        wide = np.zeros((*values.shape[:-1], self.shape[1]))
        wide[..., self._used] = values
        return wide

    def _apply(self, block: Floats) -> Floats:
        """Multiply in place by G, the smaller product of the rows with themselves."""
        half = self._halfway(block)
        if self._by_rows:
            return self._centre(self._outer.multiply(half, block))
        self._centre(half[:-1])
        half[-1] = 0
        return self._outer.multiply(half, block)

    def _halfway(self, block: Floats) -> Floats:
        """Multiply by G's first factor, into scratch memory."""
        if self._scratch.shape[1] != block.shape[1]:
            self._scratch = padded_zeros((len(self._scratch), block.shape[1]), np.float64)
        return self._inner.multiply(self._centre(block) if self._by_rows else block, self._scratch)

    def _centre(self, block: Floats) -> Floats:
        """Subtract each column's mean, twice, which leaves the square of the rounding."""
        for _ in range(2 * self._centred):
            block -= np.einsum("ij->j", block) / len(block)
        return block

    def _filter(self, roots: Floats, scale: float, block: Floats) -> Floats:
        """Multiply in place by `scale * (G - root)` for each root, to the rounding of G's size."""
        for root in roots:
            self._outer.multiply(self._halfway(block), block, scale, -scale * root)
        return self._centre(block) if self._by_rows else block

    def greatest(self, k: int) -> tuple[Floats, Floats]:
        """Return k singular values, in units of `unit`, and their right vectors as rows."""
        require_memory(16 * k * self.shape[1], "The components", "Ask for fewer.")
        size = min(self._rows.shape)
        n_found = min(k, size)
        lengths, axes = np.zeros(k), np.zeros((0, size))
        if n_found:
            solver = Eigensolver(self._apply, size, _WIDTH, self._team)
            found = self._filtered(n_found, size) if solver.iterates(n_found, _WIDTH) else None
            squares, vectors, _ = found or solver.greatest(n_found)
            lengths[:n_found] = np.sqrt(squares)
            axes = (self._right(vectors, squares) if self._by_rows else vectors).T
        axes = self._widened(axes)
        if k > n_found:  # the rest lie along columns of zeros
            spare = np.zeros((k - n_found, self.shape[1]))
            unused = np.setdiff1d(np.arange(self.shape[1]), self._used)
            spare[np.arange(len(spare)), unused[: len(spare)]] = 1
            axes = np.vstack([axes, spare])
        return lengths, axes

    def _right(self, left: Floats, squares: Floats) -> Floats:
        right = self._halfway(padded(left))
        if squares[-1] > CLEAR_SHARE * squares[0]:
            return right / np.sqrt(squares)
        return np.linalg.qr(right)[0]

    def _filtered(self, k: int, size: int) -> Eigenpairs | None:
        """Iterate on a Chebyshev polynomial of the matrix, if one is safe.

        That takes a few more sparse products, and far fewer passes over the basis.
        """
        least, most = self._bounds(k)
        if not least > CLEAR_SHARE * most:
            return None
        edge = _DAMPED_SHARE * least
        safe = int(math.acosh(_MOST_GAIN) / math.acosh(2 * most / edge - 1))
        degree = max(min(safe, _MOST_DEGREE, 1 + k // _VECTORS_PER_DEGREE), 1)
        roots = edge / 2 * (1 + np.cos(np.pi * (np.arange(degree) + 0.5) / degree))
        # This is 2 T(2 G / edge - 1), which is within 2 of 0 up to the edge, and then rises.
        apply = partial(self._filter, roots, 4 / edge)
        found = Eigensolver(apply, size, _WIDTH, self._team).stage(k, np.empty((size, 0)))
        if count_clear(found) < k or found.values[-1] <= 2:
            return None
        return found._replace(
            values=edge / 2 * (1 + np.cosh(np.arccosh(found.values / 2) / degree))
        )

    @serial_blas()
    def _bounds(self, k: int) -> tuple[float, float]:
        """Return lower bounds on the k-th and the first eigenvalue, from the heaviest columns."""
        n, columns = self.shape[0], self._columns
        weights = np.bincount(self._rows.indices, np.square(self._rows.data)) - n * self._rest**2
        heavy = np.argsort(-weights, kind="stable")[: 2 * k + _WIDTH]
        products = (columns[heavy] @ columns[heavy].T).toarray()
        values = linalg.eigvalsh(products - n * np.outer(self._rest[heavy], self._rest[heavy]))
        return values[-k], values[-1]


def project_sparse(rows: Sparse, centre: Floats, axes: Floats, out: Floats, team: Team) -> Floats:
    """Fill `out` with `(rows - centre) @ axes`, worked in float64."""
    rows, rest = _shifted(rows.astype(np.float64, copy=False), centre)
    offset = np.einsum("j,jk->k", rest, axes) if rest.any() else 0
    if rows.nnz < len(axes):
        used, rows = _used_columns(rows)
        axes = axes[used]
    axes, run = padded(axes, np.float64), _PROJECTED_VALUES // max(out.shape[1], 1) + 1
    sums = padded_zeros((min(run, len(out)), out.shape[1]), np.float64)
    for first in range(0, len(out), run):
        part = out[first : first + run]
        block = rows if len(part) == len(out) else rows[first : first + run]
        with np.errstate(over="ignore"):
            np.subtract(
                SparseProduct(block, team).multiply(axes, sums[: len(part)]), offset, out=part
            )
    return out


def squared_lengths(rows: Sparse, centre: Floats) -> Floats:
    """Return each row's squared distance from the centre."""
    rows, rest = _shifted(rows.astype(np.float64, copy=False), centre)
    return np.asarray(rows.power(2).sum(axis=1) - 2 * (rows @ rest) + rest @ rest)


def _used_columns(rows: Sparse) -> tuple[Ids, Sparse]:
    """Return the columns that hold anything, and a matrix of those alone, with the same values."""
    is_used = np.zeros(rows.shape[1], np.bool)
    is_used[rows.indices] = True
    used, places = np.flatnonzero(is_used), np.empty(rows.shape[1], rows.indices.dtype)
    places[used] = np.arange(len(used))
    parts = (rows.data, places[rows.indices], rows.indptr)
    return used, sparse.csr_array(parts, shape=(rows.shape[0], len(used)))


def _shifted(rows: Sparse, centre: Floats) -> tuple[Sparse, Floats]:
    """Subtract the centre from columns that are over half full. Return them all, and what is left.

    Any other column's mean is below its spread, so subtracting it later cancels no digits.
    """
    (n, d), rest = rows.shape, np.array(centre, np.float64)
    if rest.any() and len(full := np.flatnonzero(2 * np.bincount(rows.indices) > n)):
        parts = (np.tile(rest[full], n), np.tile(full, n), np.arange(n + 1) * len(full))
        rows, rest[full] = rows - sparse.csr_array(parts, shape=(n, d)), 0
    return rows, rest
