"""The data that NMF factorises, dense or sparse, scaled by a power of four to at most 1."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nnkit._core.linalg.nmf import LEAST_ENTRY, divergence_pass
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.sparse_products import SparseProduct

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

_BLOCK_VALUES = 1 << 18
_FAR = 10


def scaled(values: Any, magnitude: float, team: Team) -> Dense | Sparse:
    """Refuse negative entries, and return a scaled copy of validated data."""
    if values.shape[0] and values.min() < 0:
        row, column = np.unravel_index(values.argmin(), values.shape)
        raise ValueError(
            f"Negative values in data passed to NMF: X has {values[row, column]:g} at row {row}, "
            f"column {column}."
        )
    exponent = math.ceil(math.frexp(magnitude)[1] / 2)
    return (Sparse if sparse.issparse(values) else Dense)(values, exponent, team)


def multiplicative(factor: Floats, numerators: Floats, denominators: Floats) -> None:
    """Take a multiplicative step in place."""
    factor *= numerators / np.maximum(denominators, LEAST_ENTRY**2)
    np.maximum(factor, LEAST_ENTRY, out=factor)


class _Scaled:
    """Factors of the original data are this one's times 2 ** `exponent`."""

    entries: Floats
    matrix: Any

    def __init__(self, values: Any, exponent: int, team: Team) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        self.exponent, self.team = exponent, team

    @cached_property
    def total(self) -> float:
        """The sum of the entries: each row's at its own precision, and the rows' in float64."""
        return float(self.entries.sum(axis=1).sum(dtype=np.float64))

    @cached_property
    def square(self) -> float:
        """The sum of the squared entries."""
        return sum_of_squares(self.entries)

    def typical(self, squared: bool) -> float:
        """Return `square` or `total`, capping each row's part at `_FAR` lower quartiles."""
        if sparse.issparse(matrix := self.matrix):
            sizes = (matrix.power(2) if squared else matrix).sum(axis=1)
        else:
            sizes = np.einsum("ij,ij->i", matrix, matrix) if squared else matrix.sum(axis=1)
        sizes = sizes[sizes > 0].astype(np.float64)
        return float(np.minimum(sizes, _FAR * np.quantile(sizes, 0.25)).sum()) if len(sizes) else 0


class Dense(_Scaled):
    """A scaled copy of an array."""

    def __init__(self, values: Floats, exponent: int, team: Team) -> None:
        super().__init__(values, exponent, team)
        self.matrix = self.entries = padded_zeros(values.shape, values.dtype)
        for factor in _factors(exponent):
            values = np.multiply(values, factor, out=self.matrix)

    def times(self, B: Floats) -> Floats:
        """Return X B."""
        return product(self.matrix, padded(B, self.dtype), self.team)

    def after(self, A: Floats) -> Floats:
        """Return A X."""
        return product(A.astype(self.dtype, copy=False), self.matrix, self.team)

    def squared_error(self, W: Floats, H: Floats) -> float:
        """Return |X - W H|²."""
        H, size, total = padded(H, self.dtype), _BLOCK_VALUES // self.shape[1] + 1, 0.0
        for first in range(0, len(W), size):
            errors = product(W[first : first + size], H, self.team)
            errors -= self.matrix[first : first + size]
            total += sum_of_squares(errors)
        return total

    def divergence_step(
        self, W: Floats, H: Floats, l1: float, l2: float, sums_for_H: bool
    ) -> Floats:
        """Improve the padded W in place. If asked, then return W'(X / W H)."""
        totals = np.maximum(H.sum(axis=1, dtype=np.float64) + l1, LEAST_ENTRY)
        return divergence_pass(self.matrix, W, H, totals, l2, sums_for_H, False, self.team)[0]

    def log_ratios(self, W: Floats, H: Floats) -> float:
        """Return the sum of X log(X / W H)."""
        return divergence_pass(self.matrix, W, H, None, 0, False, True, self.team)[1]


class Sparse(_Scaled):
    """As `Dense`, with work in proportion to the stored entries."""

    def __init__(self, values: Any, exponent: int, team: Team) -> None:
        super().__init__(values, exponent, team)
        self.matrix = values  # the validator's copy
        for factor in _factors(exponent):
            self.matrix.data *= factor
        self.entries, self._rows = self.matrix.data[:, None], SparseProduct(self.matrix, team)

    @cached_property
    def _columns(self) -> SparseProduct:
        return SparseProduct(self.matrix.T.tocsr(), self.team)

    def _zeros(self, axis: int, k: int) -> Floats:
        return padded_zeros((self.shape[axis], k), self.dtype)

    def times(self, B: Floats) -> Floats:
        return self._rows.multiply(padded(B, self.dtype), self._zeros(0, B.shape[1]))

    def after(self, A: Floats) -> Floats:
        return padded(self._columns.multiply(padded(A.T, self.dtype), self._zeros(1, len(A))).T)

    def squared_error(self, W: Floats, H: Floats) -> float:
        W, H = W.astype(np.float64), H.astype(np.float64)
        cross, model = np.vdot(self.matrix @ H.T, W), np.vdot(W.T @ W, H @ H.T)
        return max(self.square - 2 * float(cross) + float(model), 0)

    def divergence_step(
        self, W: Floats, H: Floats, l1: float, l2: float, sums_for_H: bool
    ) -> Floats:
        Ht = padded(H.T, self.dtype)
        numerators = self._rows.multiply_ratios(W, Ht, self._zeros(0, len(H)))
        multiplicative(W, numerators, H.sum(axis=1) + l1 + l2 * W)
        return self._columns.multiply_ratios(Ht, W, self._zeros(1, len(H))).T if sums_for_H else H

    def log_ratios(self, W: Floats, H: Floats) -> float:
        ratios = np.maximum(self._rows.ratios(W, padded(H.T, self.dtype)), LEAST_ENTRY**2)
        return float((self.matrix.data * np.log(ratios)).sum(dtype=np.float64))


def _factors(exponent: int) -> list[float]:
    """Return numbers within float32's range whose product is 4 ** -exponent."""
    return [4.0**-exponent] if abs(exponent) < 60 else [2.0**-exponent] * 2


def sum_of_squares(matrix: Floats) -> float:
    """Sum each row at its own precision, and the rows in float64."""
    return float(np.einsum("ij,ij->i", matrix, matrix).sum(dtype=np.float64))
