"""The data that NMF factorises, dense or sparse, scaled by a power of four to at most 1."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy import sparse

from nnkit._core.graphs.mirror import transposed
from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.nmf import LEAST_ENTRY, Divergence, misfit, scaled_copy
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.sparse_products import SparseProduct, row_moments

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

    Steps = Callable[[Floats, int], tuple[Floats, Floats]]

_FAR = 10


def scaled(values: Any, magnitude: float, team: Team) -> Dense | Sparse:
    """Refuse negative entries, and return a scaled copy of validated data."""
    exponent = math.ceil(math.frexp(magnitude)[1] / 2)
    return (Dense if isinstance(values, np.ndarray) else Sparse)(values, exponent, team)


def refuse_negative(values: Any) -> None:
    """Refuse a negative entry, by its place among these rows."""
    if values.min() < 0:
        _raise_negative(values)


def _raise_negative(values: Any) -> NoReturn:
    row, column = np.unravel_index(values.argmin(), values.shape)
    raise ValueError(
        f"Negative values in data passed to NMF: X has {values[row, column]:g} at row {row}, "
        f"column {column}."
    )


def rescaled(values: Floats, exponent: int, out: Floats) -> Floats:
    """Fill `out` with the values times 2 ** `exponent`, which may be beyond their own range."""
    return np.asarray(np.multiply(values, np.float64(2.0**exponent), out=out))


def multiplicative(factor: Floats, numerators: Floats, denominators: Floats) -> None:
    """Take a multiplicative step in place."""
    factor *= numerators / np.maximum(denominators, LEAST_ENTRY**2)
    np.maximum(factor, LEAST_ENTRY, out=factor)


class _Scaled:
    """Factors of the original data are this one's times 2 ** `exponent`.

    Both factors have a row for each component: they are W' and H.
    """

    sizes: Floats
    """The sum of each row, and of its squares."""

    def __init__(self, values: Any, exponent: int, team: Team) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        self.exponent, self.team = exponent, team

    @cached_property
    def total(self) -> float:
        """The sum of the entries."""
        return float(self.sizes[0].sum())

    @cached_property
    def square(self) -> float:
        """The sum of the squared entries."""
        return float(self.sizes[1].sum())

    def typical(self, squared: bool) -> float:
        """Return `square` or `total`, capping each row's part at `_FAR` lower quartiles."""
        sizes = self.sizes[int(squared)]
        if not len(sizes := sizes[sizes > 0]):
            return 0
        quartile = np.partition(sizes, len(sizes) // 4)[len(sizes) // 4]
        return float(np.minimum(sizes, _FAR * quartile).sum())

    def padded(self, matrix: Floats) -> Floats:
        """Return a copy, as the kernels take it."""
        return copied(matrix, padded_zeros(matrix.shape, self.dtype), self.team)


class Dense(_Scaled):
    """A scaled copy of an array."""

    def __init__(self, values: Floats, exponent: int, team: Team) -> None:
        super().__init__(values, exponent, team)
        self.X, self.sizes, has_negative = scaled_copy(values, 4.0**-exponent, team)
        if has_negative:
            _raise_negative(values)

    def times(self, H: Floats) -> Floats:
        """Return H X'."""
        return product(self.padded(H), self.X.T, self.team)

    def after(self, Wt: Floats) -> Floats:
        """Return W'X."""
        return product(self.padded(Wt), self.X, self.team)

    def squared_error(self, Wt: Floats, H: Floats) -> float:
        """Return |X - W H|²."""
        return misfit(self.X, Wt, H, True, self.team)

    def log_ratios(self, Wt: Floats, H: Floats) -> float:
        """Return the sum of X log(X / W H)."""
        return misfit(self.X, Wt, H, False, self.team)

    def divergence_steps(
        self, Wt: Floats, l1: float, l2: float, learns: bool
    ) -> tuple[Floats, Steps]:
        """Return a copy of W', and a function of H and a count that takes so many steps in it.

        If it `learns`, that returns W'(X / W H), and the sums of W' as a column.
        """
        Wt = self.padded(Wt)
        return Wt, Divergence(self.X, Wt, l1, l2, learns, self.team)


class Sparse(_Scaled):
    """As `Dense`, with work in proportion to the stored entries."""

    def __init__(self, values: Any, exponent: int, team: Team) -> None:
        super().__init__(values, exponent, team)
        if values.data.min(initial=0) < 0:
            _raise_negative(values)
        entries = rescaled(values.data, -2 * exponent, np.empty_like(values.data))
        self._matrix = sparse.csr_array((entries, values.indices, values.indptr), values.shape)
        self._rows, self.sizes = SparseProduct(self._matrix, team), row_moments(self._matrix, team)

    @cached_property
    def _columns(self) -> SparseProduct:
        return SparseProduct(transposed(self._matrix, self.team), self.team)

    def _zeros(self, axis: int, k: int) -> Floats:
        return padded_zeros((self.shape[axis], k), self.dtype)

    def times(self, H: Floats) -> Floats:
        return self._rows.multiply(self.padded(H.T), self._zeros(0, len(H))).T

    def after(self, Wt: Floats) -> Floats:
        return self._columns.multiply(self.padded(Wt.T), self._zeros(1, len(Wt))).T

    def squared_error(self, Wt: Floats, H: Floats) -> float:
        Wt, H = padded(Wt, np.float64), padded(H, np.float64)
        cross = np.einsum("ij,ji", self._matrix @ H.T, Wt)
        model = (product(Wt, Wt.T, self.team) * product(H, H.T, self.team)).sum()
        return max(self.square - 2 * float(cross) + float(model), 0)

    def log_ratios(self, Wt: Floats, H: Floats) -> float:
        ratios = np.maximum(self._rows.ratios(self.padded(Wt.T), self.padded(H.T)), LEAST_ENTRY**2)
        return float((self._matrix.data * np.log(ratios)).sum(dtype=np.float64))

    def divergence_steps(
        self, Wt: Floats, l1: float, l2: float, learns: bool
    ) -> tuple[Floats, Steps]:
        W = self.padded(Wt.T)
        return W.T, partial(self._steps, W, l1, l2, learns)

    def _steps(
        self, W: Floats, l1: float, l2: float, learns: bool, H: Floats, n_steps: int
    ) -> tuple[Floats, Floats]:
        Ht, floors, numerators = self.padded(H.T), H.sum(axis=1) + l1, self._zeros(0, len(H))
        for _ in range(n_steps):
            self._rows.multiply_ratios(W, Ht, numerators)
            multiplicative(W, numerators, floors + l2 * W if l2 else floors)
        sums = self._columns.multiply_ratios(Ht, W, self._zeros(1, len(H))).T if learns else H
        return sums, np.einsum("ij->j", W, dtype=np.float64)[:, None]
