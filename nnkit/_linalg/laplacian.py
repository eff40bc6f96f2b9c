"""The lowest eigenvectors of a graph's Laplacian.

The null vectors are known, one for each component, and are projected out. The rest come from
Chebyshev-filtered subspace iteration (Zhou and Saad 2007). Where the gaps are too small for that,
as on curves, the graph usually has small separators, and the Laplacian is factorised instead.
A dense matrix goes to block Lanczos, which needs no bounds on the spectrum.
"""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.exceptions import ConvergenceWarning

from nnkit._core.graphs.walk import breadth_first
from nnkit._core.graphs.weights import laplacian, row_sums
from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.sparse_products import SparseProduct
from nnkit._core.runtime.arrays import put, take
from nnkit._linalg.cholesky import solver
from nnkit._linalg.lanczos import Eigensolver, TooSlowError
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids

# Up to this many vertices, and this many more for each vector, LAPACK finds them directly.
_DIRECT, _DIRECT_PER_VECTOR = 200, 6
# A filter may favour one vector over another by this much, before they are made orthogonal again.
_MOST_GAIN, _MOST_DEGREE = 1e4, 300
# Products before a factorisation is tried, and before giving up if that would be too large.
_PATIENCE, _MOST_PRODUCTS = 1200, 30_000
# A graph whose squared bandwidth is below this many times its size factorises about as a plane.
_PLANAR = 100
_SHIFT = 1e-10
# A starting block is dealt from this many random rows for each column, which are quicker to draw.
_DRAWN_ROWS = 64
# Lanczos's blocks. On a dense matrix itself it takes as long as factorising does with this many
# products and one more for so many rows, and it resolves eigenvalues down to this share of the top.
_WIDTH, _LEAST_PRODUCTS, _ROWS_PER_PRODUCT, _LEAST_SHARE = 8, 20, 40, 1e-3
# It needs up to this many products for each low eigenvalue that there is, over those it wants.
_CROWDING_PRODUCTS = 5


class Components(NamedTuple):
    """The vertices in the order that a search reached them, and each one's connected component."""

    reached: Ids
    labels: Ids


def components_of(weights: Any) -> Components:
    """Search a symmetric matrix, sparse or dense."""
    return Components(*breadth_first(weights, np.arange(weights.shape[0])))


class Laplacian:
    """The Laplacian of symmetric weights, with a zero diagonal and no isolated vertex.

    Dense weights are float64, and are overwritten. Eigenvectors of the symmetric form are divided
    by the roots of the degrees, so that in both forms a null vector is constant on its component.
    """

    def __init__(self, weights: Any, components: Components, normalised: bool, team: Team) -> None:
        n, self._team = weights.shape[0], team
        self._order: Ids = np.arange(n)
        if sparse.issparse(weights):  # neighbours are then near in memory
            # The last vertex that one search reaches is at an end, so the next has short levels.
            self._order = breadth_first(weights, components.reached[::-1].copy())[0]
        degrees = row_sums(weights, team)[self._order]
        self._roots = np.sqrt(degrees) if normalised else np.ones(n)
        self._diagonal = np.ones(n) if normalised else degrees
        self._top = 2 * self._diagonal.max()  # of the spectrum, by Gershgorin's theorem
        self._matrix = laplacian(weights, self._order, 1 / self._roots, self._diagonal, team)
        labels = components.labels[self._order]
        lengths = np.sqrt(np.bincount(labels, self._roots**2))
        null = sparse.csr_array((self._roots / lengths[labels], labels, np.arange(n + 1)))
        self._null, self._spread = null.toarray(), SparseProduct(null, team)

    def null_vectors(self) -> Floats:
        """Return one for each component."""
        return self._restored(self._null)

    def lowest(self, k: int, tol: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the k least eigenvalues after the zeros, and their vectors as columns."""
        n = len(self._order)
        if n <= _DIRECT + _DIRECT_PER_VECTOR * k:
            with serial_blas():
                lifted = self._matrix + 2 * self._top * (self._null @ self._null.T)
                values, vectors = (part[..., :k] for part in np.linalg.eigh(lifted))
        elif sparse.issparse(self._matrix):
            values, vectors = self._by_filtering(k, tol, rng)
        else:
            values, vectors = self._by_lanczos(k, tol) or self._by_factorising(k, tol)
        return np.maximum(values, 0), self._restored(vectors)

    def _restored(self, vectors: Floats) -> Floats:
        vectors = vectors / self._roots[:, None]
        vectors *= np.copysign(1, vectors[0])
        return put(np.empty(vectors.shape), self._order, vectors, self._team)

    def _deflate(self, block: Floats) -> Floats:
        """Take the null vectors out of a padded block, in place."""
        return self._spread.multiply(product(self._null.T, block, self._team), block, -1, 1)

    def _by_lanczos(self, k: int, tol: float) -> tuple[Floats, Floats] | None:
        """Return None if factorising the dense matrix would be faster."""

        def reflected(block: Floats) -> Floats:
            image = product(self._matrix, block, self._team)
            return self._deflate(np.subtract(self._top * block, image, out=image))

        n, squares = len(self._order), np.square(self._diagonal)
        # The weights' squares add up to their eigenvalues', and so count the large ones.
        n_low = (np.einsum("ij,ij", self._matrix, self._matrix) - squares.sum()) / squares.mean()
        if _CROWDING_PRODUCTS * n_low / k > n / _ROWS_PER_PRODUCT:
            return None
        most = _LEAST_PRODUCTS + n // _ROWS_PER_PRODUCT
        try:
            values, vectors = self._greatest(reflected, k, tol * _LEAST_SHARE, most)
        except TooSlowError:
            return None
        values = self._top - values
        return (values, vectors) if values[-1] >= _LEAST_SHARE * self._top else None

    def _greatest(
        self, times: Callable[[Floats], Floats], k: int, tol: float, most: float = math.inf
    ) -> tuple[Floats, Floats]:
        """Return the eigenpairs of a function of padded columns, with the vectors as columns."""

        def apply(rows: Floats, out: Floats) -> None:
            out[:] = times(padded(rows.T)).T

        found = Eigensolver(apply, len(self._order), _WIDTH, self._team, tol, most).greatest(k)
        return found.values, padded(found.vectors.T)

    @serial_blas()
    def _by_filtering(self, k: int, tol: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        n, width = len(self._order), 8 * math.ceil((k + max(4, k // 4)) / 8)
        apply = SparseProduct(self._matrix, self._team)
        block, spare = (padded_zeros((n, width), float) for _ in range(2))
        drawn = rng.random((min(n, _DRAWN_ROWS * width), width)) - 0.5
        take(drawn, rng.permutation(n) % len(drawn), self._team, block)
        n_products, edge, degree = 0, 0.05 * self._top, 20
        while True:
            block, spare = self._filtered(apply, block, spare, edge, degree)
            values, block, spare = self._ritz(apply, self._deflate(block), spare)
            residual = self._worst_residual(apply, values[:k], block[:, :k], spare[:, :k])
            n_products += degree
            edge = min(max(values[-1], 1e-12 * self._top), 0.9 * self._top)
            excess = residual / (tol * max(values[-1], 1e-6 * self._top))
            if excess <= 1:
                return values[:k], block[:, :k]
            if n_products > _MOST_PRODUCTS:
                message = "The graph's eigenvectors did not converge. More neighbours would help."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
                return values[:k], block[:, :k]
            # The logarithm of the filter's gain for each degree, at 0 and at the k-th value.
            most, least = (
                math.acosh(1 + 2 * max(edge - value, 1e-3 * edge) / (self._top - edge))
                for value in (0, values[k - 1])
            )
            wanted = math.log(4 * excess) / least
            is_slow = n_products + min(wanted, 4 * math.log(excess) / most) > _PATIENCE
            if is_slow and self._is_planar():
                return self._by_factorising(k, tol)
            degree = math.ceil(min(wanted, math.log(_MOST_GAIN) / most, _MOST_DEGREE))

    def _is_planar(self) -> bool:
        n = len(self._order)
        firsts = np.minimum.reduceat(self._matrix.indices, self._matrix.indptr[:-1])
        return bool(np.mean(np.square(np.arange(n) - firsts, dtype=np.float64)) < _PLANAR * n)

    def _filtered(
        self, apply: SparseProduct, block: Floats, spare: Floats, edge: float, degree: int
    ) -> tuple[Floats, Floats]:
        """Apply the polynomial that is small above `edge`, and grows fastest below it.

        Both blocks are overwritten. Return the one that holds the result, and then the other.
        """
        entries, on_diagonal = self._matrix.data, self._matrix.indptr[:-1]
        entries[on_diagonal], scale = (
            self._diagonal - (self._top + edge) / 2,
            -2 / (self._top - edge),
        )
        previous, block = block, apply.multiply(block, spare, scale)
        for _ in range(degree - 1):
            previous, block = block, apply.multiply(block, previous, 2 * scale, -1)
        entries[on_diagonal] = self._diagonal
        return block, previous

    def _ritz(
        self, apply: SparseProduct, block: Floats, spare: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the best eigenpairs within a block, and a spare one. Both are overwritten."""
        team, image = self._team, apply.multiply(block, spare)
        gram = product(block.T, block, team)
        lengths = np.sqrt(gram.diagonal())
        sizes, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
        kept = sizes > 1e-14
        white = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
        values, turn = np.linalg.eigh(white.T @ product(block.T, image, team) @ white)
        vectors = product(block, padded(white @ turn), team, out=spare[:, : len(values)])
        return values, vectors, block[:, : len(values)]

    def _worst_residual(
        self, apply: SparseProduct, values: Floats, vectors: Floats, spare: Floats
    ) -> float:
        scaled = product(vectors, padded(np.diag(values)), self._team, out=spare)
        misses = apply.multiply(vectors, scaled, 1, -1)
        return math.sqrt(product(misses.T, misses, self._team).diagonal().max())

    def _by_factorising(self, k: int, tol: float) -> tuple[Floats, Floats]:
        n, shift, matrix = len(self._order), _SHIFT * self._top, self._matrix
        if sparse.issparse(matrix):
            shifted = (matrix + shift * sparse.eye_array(n)).tocsc()
            options = {"SymmetricMode": True}
            solve = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
        else:
            matrix[np.diag_indices(n)] += shift
            solve = solver(matrix, self._team)

        def inverse(block: Floats) -> Floats:
            return self._deflate(padded(solve(self._deflate(block))))

        values, vectors = self._greatest(inverse, k, tol)
        return 1 / values - shift, vectors
