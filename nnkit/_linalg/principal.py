"""Principal axes, as accurate as a float64 SVD of the centred data.

Products of the data with itself are the quick way, but they square its condition number. So each
route checks that its smallest answer stands clear of its rounding, and takes a longer way if not.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import linalg

from nnkit._core.linalg.moments import project, scatter
from nnkit._core.linalg.products import padded, product
from nnkit._core.runtime.limits import require_memory
from nnkit._linalg.lanczos import CLEAR_SHARE, Eigensolver, TooSlowError
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.sparse_axes import SparseProblem, project_sparse
from nnkit._streaming import ArrayBlocks, Block, Blocks
from nnkit._validation import as_floats, is_sparse

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import DTypeLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

_PIECE_VALUES = 1 << 20
# Eigenvalues above this share of the greatest are good to about 1e-5 (float32) and 1e-9 (float64).
_CLEAR_SHARE = {4: 3e-4, 8: CLEAR_SHARE}
# Iteration needs both sides this long, and this many times its block's width.
_LONG_SIDE, _LEAST_WIDTHS = 1500, 40
# Smaller eigenproblems gain less from threads than their spinning costs the next kernel.
_THREADED_SIZE = 500
# Up to this size LAPACK starts no threads, and limiting them takes longer than it does.
_UNTHREADED_SIZE = 12
# The search for a share of sparse rows' variance starts with this many axes, and doubles them.
_FIRST_COUNT = 32
# Each further digit of a vector takes more passes over dense rows.
_RESIDUAL = 1e-7


class Axes(NamedTuple):
    """The mean, axes as rows, the root of the squares along each, and of all about the mean."""

    mean: Floats
    axes: Floats
    lengths: Floats
    total: float


def principal_axes(data: Blocks, wanted: float, centred: bool = True) -> Axes:
    """Return an int number of axes, or enough to exceed a float share of the variance.

    The axes pass through the mean if `centred`, or else the origin. Each has its largest entry
    positive.
    """
    mean, axes, lengths, total = (_of_sparse if data.columns.is_sparse else _of_dense)(
        data, wanted or 1, centred
    )
    axes, lengths = (axes, lengths) if wanted else (axes[:0], lengths[:0])
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return Axes(mean, axes * signs[:, None], lengths, total)


def projected(rows: Floats, centre: Floats, axes: Floats, dtype: DTypeLike, team: Team) -> Floats:
    """Return `(rows - centre) @ axes`, worked in float64, for dense or sparse rows."""
    shape = (len(rows), axes.shape[1])
    require_memory(math.prod(shape) * np.dtype(dtype).itemsize, "The result", "Work in batches.")
    kernel = project_sparse if is_sparse(rows) else project
    return kernel(rows, centre, axes, np.empty(shape, dtype), team)


def _count(wanted: float, squares: Floats, total: float, most: int) -> int:
    """Return how many axes are wanted, which is one more than there are if they fall short."""
    if isinstance(wanted, int):
        return wanted
    enough = np.searchsorted(np.cumsum(squares), wanted * total, side="right")
    return min(int(enough) + 1, most) if total else 1


def _of_sparse(data: Blocks, wanted: float, centred: bool) -> Axes:
    problem = SparseProblem(data.array, data.columns.magnitude, centred, data.team)
    most, n_tried = min(problem.shape), wanted if isinstance(wanted, int) else _FIRST_COUNT
    while True:
        lengths, axes = problem.greatest(min(n_tried, most))
        if (k := _count(wanted, lengths**2, problem.total, most)) <= len(lengths):
            unit = problem.unit
            return Axes(problem.mean, axes[:k], lengths[:k] / unit, math.sqrt(problem.total) / unit)
        n_tried *= 2


def _of_dense(data: Blocks, wanted: float, centred: bool) -> Axes:
    problem = _Problem(data, wanted, centred)
    n, d, found = data.n_rows, data.columns.width, None
    if isinstance(wanted, int) and min(n, d) >= max(_LONG_SIDE, _LEAST_WIDTHS * (wanted + 8)):
        found = problem.by_iteration(wanted)
    by_columns = n < d and isinstance(data, ArrayBlocks)
    lengths, axes = found or (problem.by_gram() if by_columns else problem.by_covariance())
    k, (shift, unit, rest) = problem.count(lengths**2), problem.frame
    return Axes(shift + rest / unit, axes[:k], lengths[:k] / unit, math.sqrt(problem.total) / unit)


class _Frame(NamedTuple):
    """The centred data is `(values - shift) * unit - rest`. Methods may run in other processes."""

    shift: Floats
    unit: float
    rest: Floats

    def pieces(self, values: Any, axis: int = 0) -> Iterator[Floats]:
        size = max(_PIECE_VALUES // values.shape[1 - axis], 64)
        for first in range(0, values.shape[axis], size):
            rows, columns = (slice(first, first + size), slice(None))[:: 1 - 2 * axis]
            piece = as_floats(values[rows, columns], "X")[0] - self.shift[columns]
            piece *= self.unit
            piece -= self.rest[columns]
            yield piece

    def summed(self, term: Callable[[Floats], Any], block: Block) -> Any:
        return sum(map(term, self.pieces(block.values)))

    def image(self, vectors: Floats, block: Block) -> Any:
        team, vectors = block.team, padded(vectors)
        pieces = self.pieces(block.values)
        return sum(product(piece.T, product(piece, vectors, team), team) for piece in pieces)

    def scatter(self, block: Block) -> Floats:
        return scatter(block.values, self.shift, self.unit, block.team)


def _column_sums(piece: Floats) -> Any:
    return piece.sum(axis=0)


def _sum_of_squares(piece: Floats) -> float:
    return float(np.einsum("ij,ij", piece, piece))


def _turned_products(turn: Floats, piece: Floats) -> Floats:
    turned = piece @ turn
    return turned.T @ turned


class _Problem:
    """`total` is the centred data's sum of squares."""

    total: float

    def __init__(self, data: Blocks, wanted: float, centred: bool) -> None:
        self.data, self.wanted, self._about_mean, self._is_centred = data, wanted, centred, False
        self.shape = n, d = data.n_rows, data.columns.width
        sample = np.sort(data.take(np.arange(0, n, n // 127 + 1)), axis=0)
        unit = math.ldexp(1, -math.frexp(data.columns.magnitude)[1])
        self.frame = _Frame(sample[len(sample) // 2].astype(np.float64), unit, np.zeros(d))
        self._itemsize = sample.itemsize

    def count(self, squares: Floats) -> int:
        return _count(self.wanted, squares, self.total, min(self.shape))

    def _lift(self) -> Floats:
        """Return the row that, with the centred ones, has the products of those to decompose."""
        shift, unit, rest = self.frame
        return (shift * unit + rest) * (0 if self._about_mean else math.sqrt(self.shape[0]))

    def _sum(self, term: Callable[[Floats], Any]) -> Any:
        return self.data.reduce(partial(self.frame.summed, term), add)

    def _centre(self) -> None:
        if not self._is_centred:
            self.frame = self.frame._replace(rest=np.zeros(self.shape[1]))
            self.frame = self.frame._replace(rest=self._sum(_column_sums) / self.shape[0])
            self.total, self._is_centred = self._sum(_sum_of_squares), True

    def _greatest(self, matrix: Floats, itemsize: int) -> tuple[Floats, Floats] | None:
        """Return the wanted eigenpairs of a lower triangle, unless rounding hides some."""
        size = len(matrix)
        few = isinstance(self.wanted, int) and 5 * self.wanted < size
        with serial_blas() if _UNTHREADED_SIZE < size < _THREADED_SIZE else nullcontext():
            if few:
                subset = (size - self.wanted, size - 1)
                squares, vectors = linalg.eigh(matrix, subset_by_index=subset, check_finite=False)
                few = len(squares) == self.wanted  # LAPACK can come back short among equal values
            if not few:
                squares, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
        self._vectors = None if few else vectors
        k = self.count(squares[::-1])
        if squares[-k] <= _CLEAR_SHARE[itemsize] * squares[-1] or squares[-1] < 1e-24:
            return None
        return np.sqrt(squares[: -k - 1 : -1]), vectors[:, : -k - 1 : -1].T

    def by_covariance(self) -> tuple[Floats, Floats]:
        n, d = self.shape
        require_memory(40 * d * d, f"The covariance of {d:,} columns", "Ask for fewer components.")
        sums = self.data.reduce(self.frame.scatter, add)
        rest = sums[d, :d] / n
        covariance = sums[:d, :d] - n * np.outer(rest, rest)
        if not self._is_centred:
            self.frame, self.total = self.frame._replace(rest=rest), max(np.trace(covariance), 0)
        if not self._about_mean:
            covariance += np.outer(self._lift(), self._lift())
        if found := self._greatest(covariance, self._itemsize):
            return found

        # Along roughly the right axes, each product is accurate to its own size.
        turn = linalg.eigh(covariance, driver="evd")[1] if self._vectors is None else self._vectors
        self._centre()
        covariance = self._sum(partial(_turned_products, turn))
        covariance += _turned_products(turn, self._lift()[None])
        scales = np.sqrt(covariance.diagonal())
        divisors = np.where(scales > 0, scales, 1)
        squares, vectors = linalg.eigh(covariance / divisors / divisors[:, None], driver="evd")
        root = np.sqrt(np.maximum(squares, 0))[:, None] * vectors.T * scales
        _, lengths, axes = linalg.svd(root[:, ::-1])
        return lengths, axes @ turn[:, ::-1].T

    def by_gram(self) -> tuple[Floats, Floats]:
        n, d = self.shape
        require_memory(40 * n * n, f"The products of {n:,} rows", "Ask for fewer components.")
        self._centre()
        gram = np.zeros((n, n))
        frame = (
            self.frame if self._about_mean else _Frame(np.zeros(d), self.frame.unit, np.zeros(d))
        )
        pieces = partial(frame.pieces, self.data.array, 1)
        for piece in pieces():
            gram += piece @ piece.T
        found = self._greatest(gram, 8)
        if found is None:
            require_memory(32 * n * d, "The SVD of the data", "Ask for fewer components.")
        reduced = np.hstack([found[1] @ piece if found else piece for piece in pieces()])
        axes, lengths, _ = linalg.svd(reduced.T, full_matrices=False, overwrite_a=True)
        return lengths, axes.T

    def by_iteration(self, k: int) -> tuple[Floats, Floats] | None:
        """Iterate on wide blocks, for few passes. Give up once a direct route would have won."""
        self._centre()
        width, lift = k + 8, self._lift()

        def apply(vectors: Floats) -> Floats:
            image = self.data.reduce(partial(self.frame.image, vectors), add)
            return padded(image + np.outer(lift, lift @ vectors))

        most = min(self.shape) // (2 * width + 60)
        solver = Eigensolver(apply, self.shape[1], width, self.data.team, _RESIDUAL, most)
        try:
            found = solver.greatest(k)
        except TooSlowError:
            return None
        return np.sqrt(found.values), found.vectors.T
