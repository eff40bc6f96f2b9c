"""Principal axes, as accurate as a float64 SVD of the centred data.

Products of the data with itself are the quick way, but they square its condition number. So each
route checks that its smallest answer stands clear of its rounding, and takes a longer way if not.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg

from nnkit._core._limits import require_memory
from nnkit._core._moments import scatter
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core._runtime import Team
    from nnkit._core._types import Floats

_BLOCK_VALUES = 1 << 20
# Eigenvalues above this share of the greatest are good to about 1e-5 (float32) and 1e-9 (float64).
_CLEAR_SHARE = {4: 3e-4, 8: 1e-7}
# Iteration needs both sides this long, and this many times its block's width.
_LONG_SIDE, _LEAST_WIDTHS = 1500, 40
# Smaller eigenproblems gain less from threads than their spinning costs the next kernel.
_THREADED_SIZE = 500
_MOST_BLOCKS, _RESIDUAL = 12, 1e-7


class Axes(NamedTuple):
    """The mean, axes as rows, the root of the sum of squares along each, and that of all."""

    mean: Floats
    axes: Floats
    lengths: Floats
    total: float


def principal_axes(values: Floats, magnitude: float, wanted: float, team: Team) -> Axes:
    """Return an int number of axes, or enough to exceed a float share of the variance.

    Each axis has its largest entry positive.
    """
    problem = _Problem(values, magnitude, wanted)
    (n, d), found = values.shape, None
    if isinstance(wanted, int) and min(n, d) >= max(_LONG_SIDE, _LEAST_WIDTHS * (wanted + 8)):
        found = problem.by_iteration(wanted)
    lengths, axes = found or (problem.by_covariance(team) if n >= d else problem.by_gram())
    k = problem.count(lengths**2)
    axes = axes[:k] * np.sign(axes[np.arange(k), np.abs(axes[:k]).argmax(axis=1)])[:, None]
    mean = problem.shift + problem.rest / problem.unit
    return Axes(mean, axes, lengths[:k] / problem.unit, math.sqrt(problem.total) / problem.unit)


class _Problem:
    """The centred data is `(values - shift) * unit - rest`, and `total` is its sum of squares."""

    rest: Floats
    total: float

    def __init__(self, values: Floats, magnitude: float, wanted: float) -> None:
        self.values, self.wanted = values, wanted
        sample = np.sort(values[:: len(values) // 127 + 1], axis=0)
        self.shift = sample[len(sample) // 2].astype(np.float64)
        self.unit = math.ldexp(1, -math.frexp(magnitude)[1])

    def count(self, squares: Floats) -> int:
        if isinstance(self.wanted, int):
            return self.wanted
        enough = np.searchsorted(np.cumsum(squares), self.wanted * self.total, side="right")
        return min(int(enough) + 1, len(squares)) if self.total else 1

    def _blocks(self, axis: int = 0) -> Iterator[Floats]:
        size = max(_BLOCK_VALUES // self.values.shape[1 - axis], 64)
        for first in range(0, self.values.shape[axis], size):
            rows, columns = (slice(first, first + size), slice(None))[:: 1 - 2 * axis]
            block = self.values[rows, columns] - self.shift[columns]
            block *= self.unit
            block -= self.rest[columns]
            yield block

    def _centre(self) -> None:
        self.rest = np.zeros(self.values.shape[1])
        self.rest = np.asarray(sum(block.sum(axis=0) for block in self._blocks())) / len(
            self.values
        )
        self.total = sum(float(np.einsum("ij,ij", block, block)) for block in self._blocks())

    def _greatest(self, matrix: Floats, itemsize: int) -> tuple[Floats, Floats] | None:
        """Return the wanted eigenpairs of a lower triangle, unless rounding hides some."""
        size = len(matrix)
        few = isinstance(self.wanted, int) and 5 * self.wanted < size
        with serial_blas() if size < _THREADED_SIZE else nullcontext():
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

    def by_covariance(self, team: Team) -> tuple[Floats, Floats]:
        n, d = self.values.shape
        require_memory(40 * d * d, f"The covariance of {d:,} columns", "Ask for fewer components.")
        sums = scatter(self.values, self.shift, self.unit, team)
        self.rest = sums[d, :d] / n
        covariance = sums[:d, :d] - n * np.outer(self.rest, self.rest)
        self.total = max(float(np.trace(covariance)), 0)
        if found := self._greatest(covariance, self.values.itemsize):
            return found

        # Along roughly the right axes, each product is accurate to its own size.
        turn = linalg.eigh(covariance, driver="evd")[1] if self._vectors is None else self._vectors
        self._centre()
        covariance[:] = 0
        for block in self._blocks():
            turned = block @ turn
            covariance += turned.T @ turned
        scales = np.sqrt(covariance.diagonal())
        divisors = np.where(scales > 0, scales, 1)
        squares, vectors = linalg.eigh(covariance / divisors / divisors[:, None], driver="evd")
        root = np.sqrt(np.maximum(squares, 0))[:, None] * vectors.T * scales
        _, lengths, axes = linalg.svd(root[:, ::-1])
        return lengths, axes @ turn[:, ::-1].T

    def by_gram(self) -> tuple[Floats, Floats]:
        n, d = self.values.shape
        require_memory(40 * n * n, f"The products of {n:,} rows", "Ask for fewer components.")
        self._centre()
        gram = np.zeros((n, n))
        for block in self._blocks(1):
            gram += block @ block.T
        found = self._greatest(gram, 8)
        if found is None:
            require_memory(32 * n * d, "The SVD of the data", "Ask for fewer components.")
        reduced = np.hstack([found[1] @ block if found else block for block in self._blocks(1)])
        axes, lengths, _ = linalg.svd(reduced.T, full_matrices=False, overwrite_a=True)
        return lengths, axes.T

    def by_iteration(self, k: int) -> tuple[Floats, Floats] | None:
        """Grow a block Krylov space, with restarts. Give up once a direct route would have won."""
        self._centre()
        d, width = self.values.shape[1], k + 8
        basis, images = np.empty((d, 0)), np.empty((d, 0))
        fresh = np.random.default_rng(0).standard_normal((d, width))
        for _ in range(min(self.values.shape) // (2 * width + 60)):
            for _ in range(2):
                fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0]
            image = sum(block.T @ (block @ fresh) for block in self._blocks())
            basis, images = np.hstack([basis, fresh]), np.hstack([images, image])
            squares, turn = np.linalg.eigh(basis.T @ images)
            squares, turn = squares[::-1], turn[:, ::-1]
            fresh = images @ turn[:, :width] - basis @ turn[:, :width] * squares[:width]
            if (np.linalg.norm(fresh[:, :k], axis=0) <= _RESIDUAL * squares[:k]).all():
                clear = squares[k - 1] > _CLEAR_SHARE[8] * squares[0]
                return (np.sqrt(squares[:k]), (basis @ turn[:, :k]).T) if clear else None
            if len(turn) >= _MOST_BLOCKS * width:
                basis, images = basis @ turn[:, : 3 * width], images @ turn[:, : 3 * width]
        return None
