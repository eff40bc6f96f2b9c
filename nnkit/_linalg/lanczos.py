"""The greatest eigenpairs, none being negative, of a symmetric matrix known by its products.

Block Lanczos, with full reorthogonalisation and thick restarts (Golub and Underwood 1977; Wu and
Simon 2000). Eigenvalues that the greatest one's rounding hides are found by a later stage, which
works at right angles to the vectors found so far.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg

from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.runtime.limits import require_memory
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

# Eigenvalues above this share of the greatest are good to about 1e-9 of themselves.
CLEAR_SHARE = 1e-7
# No residual truly falls below this share of the greatest eigenvalue.
_ROUNDING = 2.0**-53
# Products that are unsymmetric by 1 in this many of their size are only rounding.
_NOISE_MARGIN = 1e3
# Eigenvalues this near, relatively, may be copies of one; and this near, are as good as one.
_NEAR, _SAME = 1e-5, 1e-10
# A restart keeps the wanted vectors and this many blocks, and leaves room for at least this many.
_SPARE_BLOCKS, _FRESH_BLOCKS = 2, 10
# A block this near to dependent, once projected, is projected again.
_INDEPENDENT = 0.25
# Columns that a direct solution multiplies at once.
_DIRECT_WIDTH = 32


class Eigenpairs(NamedTuple):
    """Descending values, their vectors as columns, and the rounding seen in the products."""

    values: Floats
    vectors: Floats
    noise: float = 0


class TooSlowError(Exception):
    """Raised once a solver has taken as many products as it was allowed."""


class Eigensolver:
    """`apply` multiplies the matrix by a padded (size, b) block, which it may overwrite.

    Blocks are `width` wide at first. Narrow ones need the fewest columns in all, and wide ones the
    fewest products. Iteration ends at a `residual` that is a share of its eigenvalue, whose own
    error goes as the square of that.
    """

    def __init__(
        self,
        apply: Callable[[Floats], Floats],
        size: int,
        width: int,
        team: Team,
        residual: float = 1e-14,
        most_products: float = math.inf,
    ) -> None:
        self._apply, self._size, self._width, self._team = apply, size, width, team
        self._residual = residual
        self._products_left, self._rng = most_products, np.random.default_rng(0)

    def greatest(self, k: int) -> Eigenpairs:
        """Return the k greatest eigenpairs."""
        values, known = np.empty(0), np.empty((self._size, 0))
        while True:
            found = self.stage(k - len(values), known)
            n_clear = count_clear(found) or len(found.values)
            values = np.append(values, np.maximum(found.values[:n_clear], 0))
            if len(values) == k:
                vectors = np.hstack([known, found.vectors]) if known.size else found.vectors
                return Eigenpairs(np.minimum.accumulate(values), vectors)
            # One more product clears them of what is far smaller, which the next stage looks for.
            images = self._images(found.vectors[:, :n_clear], known)
            # Unlike reflections, this keeps each row's digits, however small the row is.
            images = linalg.solve_triangular(np.linalg.qr(images, "r"), images.T, trans="T").T
            known = np.hstack([known, images])

    def stage(self, k: int, known: Floats) -> Eigenpairs:
        """Return the k greatest at right angles to `known`. Only the clear ones have converged."""
        width = self._width
        while self.iterates(k + known.shape[1], width):
            found = self._iterated(k, width, known)
            values = found.values[: count_clear(found)]
            # A block meets only as many copies of an eigenvalue as it has columns.
            firsts, lasts = values[: max(len(values) - width, 0)], values[width - 1 : -1]
            if not ((lasts > (1 - _NEAR) * firsts) & (lasts > (1 + _SAME) * values[-1:])).any():
                return found
            width = min(4 * width, k)
        return self._direct(k, known)

    def iterates(self, k: int, width: int) -> bool:
        """Say whether the matrix is large enough for iteration to beat a direct solution."""
        return self._size > 2 * _capacity(k, width)

    def _deflated(self, block: Floats, known: Floats) -> Floats:
        if known.size == 0:
            return self._apply(block)
        return padded(_without(known, self._apply(padded(_without(known, block)))))

    def _images(self, vectors: Floats, known: Floats) -> Floats:
        images = np.empty(vectors.shape)
        for first in range(0, vectors.shape[1], _DIRECT_WIDTH):
            part = np.s_[:, first : first + _DIRECT_WIDTH]
            images[part] = self._deflated(padded(vectors[part]), known)
        return images

    def _direct(self, k: int, known: Floats) -> Eigenpairs:
        size, n_known = known.shape
        require_memory(40 * size**2, f"A matrix of side {size:,}", "Ask for fewer components.")
        if n_known:
            rest = np.linalg.qr(known, "complete")[0][:, n_known:]
            matrix: Floats = rest.T @ self._images(rest, known)
        else:
            matrix = self._images(np.eye(size), known)
        values, vectors, noise = _solved(matrix, k)
        return Eigenpairs(values, rest @ vectors if n_known else vectors, noise)

    @serial_blas()
    def _iterated(self, k: int, width: int, known: Floats) -> Eigenpairs:
        n_kept, most, first = k + _SPARE_BLOCKS * width, _capacity(k, width), known.shape[1]
        what = f"The search for {k:,} components"
        require_memory(8 * self._size * (first + most + n_kept), what, "Ask for fewer.")
        basis = padded_zeros((self._size, first + most + width), np.float64)
        basis[:, :first] = known
        block = padded(self._rng.random((self._size, width)) - 0.5)
        block = self._append(basis[:, : first + width], block, 0)[0]
        # The matrix, in the m vectors after the known ones. Its last rows are for the next block.
        matrix, m, near = np.zeros((most + width, most)), 0, 0
        while True:
            self._products_left -= 1
            if self._products_left < 0:
                raise TooSlowError
            m += width
            image = self._deflated(block, known)
            block, parts = self._append(basis[:, : first + m + width], image, near)
            matrix[: m + width, m - width : m] = parts[first:]
            near, is_full = first + m - width, m + width > most
            if m < k:
                continue
            found = _solved(matrix[:m, :m], n_kept)
            couplings = matrix[m : m + width, :m] @ found.vectors
            wanted = np.flatnonzero(np.abs(found.values[:k]) > _floor(found))
            residuals = np.linalg.norm(couplings[:, wanted], axis=0)
            limits = self._residual * found.values[wanted] + _ROUNDING * found.values[0]
            is_done = (residuals <= limits).all()
            if is_done or is_full:
                turn = padded(found.vectors[:, : k if is_done else n_kept])
                vectors = product(basis[:, first : first + m], turn, self._team)
                if is_done:
                    return Eigenpairs(found.values[:k], vectors, found.noise)
                m, near, matrix[:] = n_kept, 0, 0
                basis[:, first : first + m], basis[:, first + m :][:, :width] = vectors, block
                matrix[: m + width, :m] = np.vstack([np.diag(found.values), couplings])

    def _append(self, basis: Floats, block: Floats, near: int) -> tuple[Floats, Floats]:
        """Make a block orthonormal to the rest of `basis`, and store it in the last columns.

        Return it, and the old block's coordinates in the basis. It lies mostly in the columns from
        `near` on, which go first so that one pass over them all is usually enough.
        """
        m, width = basis.shape[1], block.shape[1]
        parts = np.eye(m, width, width - m)
        while True:
            basis[:, -width:] = block
            products = product(basis[:, near:].T, block, self._team)
            along, gram = products[:-width], products[-width:]
            lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
            sizes, axes = np.linalg.eigh((gram - along.T @ along) / lengths / lengths[:, None])
            is_lost, roots = sizes < 1e-14, np.sqrt(np.maximum(sizes, 1e-14))
            turn = axes / roots / lengths[:, None]
            block = product(basis[:, near:], padded(np.vstack([-along @ turn, turn])), self._team)
            parts[near:-width] += along @ parts[-width:]
            parts[-width:] = (axes * roots).T * lengths @ parts[-width:]
            if near == 0 and sizes[0] > _INDEPENDENT:
                basis[:, -width:] = block
                return block, parts
            if is_lost.any():  # a new direction, at the size of the old block's rounding
                noise = self._rng.random((len(block), is_lost.sum())) - 0.5
                block[:, is_lost] += noise * (1e-9 / math.sqrt(len(block)))
            near = 0


def count_clear(found: Eigenpairs) -> int:
    """Count the eigenvalues that stand clear of rounding."""
    return int(np.count_nonzero(found.values > _floor(found)))


def _floor(found: Eigenpairs) -> float:
    return float(max(CLEAR_SHARE * found.values[0], _NOISE_MARGIN * found.noise))


def _capacity(k: int, width: int) -> int:
    """Return the most vectors that are held between restarts."""
    return k + _SPARE_BLOCKS * width + max(_FRESH_BLOCKS * width, 3 * k // 2)


def _without(known: Floats, vectors: Floats) -> Floats:
    """Project out orthonormal columns, twice, which leaves the square of the rounding."""
    for _ in range(2):
        vectors = vectors - known @ (known.T @ vectors)
    return vectors


def _solved(matrix: Floats, k: int) -> Eigenpairs:
    """Return up to k eigenpairs of a matrix that is symmetric but for rounding."""
    values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
    noise = float(np.abs(matrix - matrix.T).max())
    return Eigenpairs(values[: -k - 1 : -1], vectors[:, : -k - 1 : -1], noise)
