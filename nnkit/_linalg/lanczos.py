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

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.system.limits import require_memory
from nnkit._linalg.orthogonal import without
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.symmetric import eigenpairs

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
# Vectors that a direct solution multiplies at once.
_DIRECT_WIDTH = 32
# A look at the residuals is put off while steps that gain this many digits could not be enough,
# but only for this share of the steps so far.
_STEP_DIGITS, _MOST_WAIT = 2, 1 / 3


class Eigenpairs(NamedTuple):
    """Descending values, their vectors as rows, and the rounding seen in the products."""

    values: Floats
    vectors: Floats
    noise: float = 0


class TooSlowError(Exception):
    """Raised once a solver has taken as many products as it was allowed."""


class Eigensolver:
    """`apply` takes a padded (b, size) block of rows, and fills another with their images.

    Blocks have `width` rows at first. Narrow ones need the fewest rows in all, and wide ones the
    fewest products. Iteration ends at a `residual` that is a share of its eigenvalue, whose own
    error goes as the square of that.
    """

    def __init__(
        self,
        apply: Callable[[Floats, Floats], object],
        size: int,
        width: int,
        team: Team,
        residual: float = 1e-14,
        most_products: float = math.inf,
    ) -> None:
        self._apply, self._size, self._width, self._team = apply, size, width, team
        self._residual = residual
        self._products_left, self._rng = most_products, np.random.default_rng(0)

    @serial_blas()
    def greatest(self, k: int) -> Eigenpairs:
        """Return the k greatest eigenpairs."""
        values, known = np.empty(0), self._zeros(0)
        while True:
            found = self.stage(k - len(values), known)
            n_clear = count_clear(found) or len(found.values)
            values = np.append(values, np.maximum(found.values[:n_clear], 0))
            if len(values) == k:
                vectors = np.vstack([known, found.vectors]) if known.size else found.vectors
                return Eigenpairs(np.minimum.accumulate(values), vectors)
            # One more product clears them of what is far smaller, which the next stage looks for.
            images = self._images(found.vectors[:n_clear], known)
            # Unlike reflections, this keeps each column's digits, however small the column is.
            images = linalg.solve_triangular(np.linalg.qr(images.T, "r"), images, trans="T")
            known = padded(np.vstack([known, images]))

    @serial_blas()
    def stage(self, k: int, known: Floats | None = None) -> Eigenpairs:
        """Return the k greatest at right angles to `known`. Only the clear ones have converged."""
        width, known = self._width, self._zeros(0) if known is None else known
        while self.iterates(k + len(known), width):
            found = self._iterated(k, width, known)
            values = found.values[: count_clear(found)]
            # A block meets only as many copies of an eigenvalue as it has rows.
            firsts, lasts = values[: max(len(values) - width, 0)], values[width - 1 : -1]
            if not ((lasts > (1 - _NEAR) * firsts) & (lasts > (1 + _SAME) * values[-1:])).any():
                return found
            width = min(4 * width, k)
        return self._direct(k, known)

    def iterates(self, k: int, width: int) -> bool:
        """Say whether the matrix is large enough for iteration to beat a direct solution."""
        return self._size > 2 * _capacity(k, width)

    def _zeros(self, n_rows: int) -> Floats:
        return padded_zeros((n_rows, self._size), np.float64)

    def _deflated(self, block: Floats, known: Floats, out: Floats) -> None:
        self._apply(without(known, block, self._team) if len(known) else block, out)
        if len(known):
            out[:] = without(known, out, self._team)

    def _images(self, vectors: Floats, known: Floats) -> Floats:
        images = self._zeros(len(vectors))
        for first in range(0, len(vectors), _DIRECT_WIDTH):
            rows = slice(first, first + _DIRECT_WIDTH)
            self._deflated(padded(vectors[rows]), known, images[rows])
        return images

    def _direct(self, k: int, known: Floats) -> Eigenpairs:
        size, team = self._size, self._team
        require_memory(40 * size**2, f"A matrix of side {size:,}", "Ask for fewer components.")
        if not len(known):
            return _solved(self._images(np.eye(size), known), k, team)
        rest = padded(np.linalg.qr(known.T, "complete")[0].T[len(known) :])
        found = _solved(product(rest, self._images(rest, known).T, team), k, team)
        return found._replace(vectors=product(found.vectors, rest, team))

    def _iterated(self, k: int, width: int, known: Floats) -> Eigenpairs:
        n_kept, most, first = k + _SPARE_BLOCKS * width, _capacity(k, width), len(known)
        what, team = f"The search for {k:,} components", self._team
        require_memory(8 * self._size * (first + most + n_kept), what, "Ask for fewer.")
        whole, spare = self._zeros(first + most + width), self._zeros(width)
        whole[:first], basis = known, whole[first:]
        np.subtract(self._rng.random(spare.shape), 0.5, out=basis[:width])
        self._append(whole[: first + width], 0, spare)
        # The matrix, in the m vectors after the known ones. Its last rows are for the next block.
        matrix, m, near, wait = np.zeros((most + width, most)), 0, 0, 0
        while self._products_left > 0:
            m, wait, self._products_left = m + width, wait - 1, self._products_left - 1
            self._deflated(basis[m - width : m], known, block := basis[m : m + width])
            parts = self._append(whole[: first + m + width], near, spare)
            matrix[: m + width, m - width : m] = parts[first:]
            near, is_full = first + m - width, m + width > most
            if m < k or (wait > 0 and not is_full and self._products_left > 0):
                continue
            found = _solved(matrix[:m, :m], n_kept, team)
            couplings = matrix[m : m + width, :m] @ found.vectors.T
            if (excess := self._excess(found, couplings, k)) <= 1:
                vectors = product(found.vectors[:k], basis[:m], team)
                return Eigenpairs(found.values[:k], vectors, found.noise)
            wait = int(min(math.log10(excess) / _STEP_DIGITS, _MOST_WAIT * m / width))
            if is_full:
                copied(product(found.vectors, basis[:m], team), basis[:n_kept], team)
                m, near, matrix[:] = n_kept, 0, 0
                basis[m : m + width] = block
                matrix[: m + width, :m] = np.vstack([np.diag(found.values), couplings])
        raise TooSlowError

    def _excess(self, found: Eigenpairs, couplings: Floats, k: int) -> float:
        """Return the worst of the clear pairs' residuals, over its limit."""
        wanted = np.flatnonzero(np.abs(found.values[:k]) > _floor(found))
        limits = self._residual * found.values[wanted] + _ROUNDING * found.values[0]
        residuals = np.linalg.norm(couplings[:, wanted], axis=0)
        return float((residuals / np.maximum(limits, 1e-300)).max(initial=0))

    def _append(self, basis: Floats, near: int, spare: Floats) -> Floats:
        """Make the last block of `basis` orthonormal to the rest, and return its old coordinates.

        It lies mostly in the rows from `near` on, which go first so that one pass over them all is
        usually enough.
        """
        m, width, team = len(basis), len(spare), self._team
        parts, block = np.eye(m, width, width - m), basis[-width:]
        while True:
            products = product(basis[near:], block.T, team)
            along, gram = products[:-width], products[-width:]
            lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
            sizes, axes = np.linalg.eigh((gram - along.T @ along) / lengths / lengths[:, None])
            roots = np.sqrt(np.maximum(sizes, 1e-14))
            turn = axes / roots / lengths[:, None]
            parts[near:-width] += along @ parts[-width:]
            parts[-width:] = (axes * roots).T * lengths @ parts[-width:]
            weights = np.concatenate([-along @ turn, turn]).T
            copied(product(weights, basis[near:], team, out=spare), block, team)
            if near == 0 and sizes[0] > _INDEPENDENT:
                return parts
            if sizes[0] < 1e-14:  # new directions, at the size of the old block's rounding
                noise = self._rng.random((np.count_nonzero(sizes < 1e-14), self._size)) - 0.5
                block[: len(noise)] += noise * (1e-9 / math.sqrt(self._size))
            near = 0


def count_clear(found: Eigenpairs) -> int:
    """Count the eigenvalues that stand clear of rounding."""
    return int(np.count_nonzero(found.values > _floor(found)))


def _floor(found: Eigenpairs) -> float:
    return float(max(CLEAR_SHARE * found.values[0], _NOISE_MARGIN * found.noise))


def _capacity(k: int, width: int) -> int:
    """Return the most vectors that are held between restarts."""
    return k + _SPARE_BLOCKS * width + max(_FRESH_BLOCKS * width, 3 * k // 2)


def _solved(matrix: Floats, k: int, team: Team) -> Eigenpairs:
    """Return up to k eigenpairs of a matrix that is symmetric but for rounding."""
    return Eigenpairs(*eigenpairs(matrix, k, team), float(np.abs(matrix - matrix.T).max()))
