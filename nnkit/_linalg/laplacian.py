"""The lowest eigenvectors of a graph's Laplacian.

The null vectors are known, one for each component, and are projected out. The rest come from
Chebyshev-filtered subspace iteration (Zhou and Saad 2007). Where the gaps are too small for that,
as on curves, the graph usually has small separators, and the Laplacian is factorised instead.
"""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from sklearn.exceptions import ConvergenceWarning

from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._core.linalg.sparse_products import SparseProduct
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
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


def components_of(weights: Any) -> Ids:
    """Label the connected components of a symmetric matrix, sparse or dense."""
    if sparse.issparse(weights):
        return np.asarray(connected_components(weights, connection="strong")[1], np.int64)
    labels, n_found = np.full(len(weights), -1), 0
    for start in range(len(weights)):
        stack = [start] if labels[start] < 0 else []
        labels[stack], n_found = n_found, n_found + len(stack)
        while stack:
            reached = np.flatnonzero((weights[stack.pop()] > 0) & (labels < 0))
            labels[reached] = n_found - 1
            stack.extend(reached.tolist())
    return labels


def renumbered(graph: Any, order: Ids) -> Any:
    """Return a copy of a CSR graph, with its vertices in this order."""
    graph = graph[order]
    graph.indices = np.argsort(order).astype(graph.indices.dtype)[graph.indices]
    graph.has_sorted_indices = False
    return graph


class Laplacian:
    """The Laplacian of symmetric float64 weights, with a zero diagonal and no isolated vertex.

    Dense weights are overwritten. Eigenvectors of the symmetric form are divided by the roots of
    the degrees, so that in both forms a null vector is constant on its component.
    """

    def __init__(self, weights: Any, components: Ids, normalised: bool, team: Team) -> None:
        n, self._team = weights.shape[0], team
        self._order: Ids = np.arange(n)
        if sparse.issparse(weights):  # neighbours are then near in memory
            self._order = reverse_cuthill_mckee(weights, symmetric_mode=True)
            weights = renumbered(weights, self._order)
        degrees = weights.sum(axis=1)
        self._roots = np.sqrt(degrees) if normalised else np.ones(n)
        diagonal = np.ones(n) if normalised else degrees
        self._top = 2 * diagonal.max()  # of the spectrum, by Gershgorin's theorem
        if sparse.issparse(weights):
            rows = np.repeat(self._roots, np.diff(weights.indptr))
            weights.data /= -rows * self._roots[weights.indices]
            self._matrix = weights + sparse.diags_array(diagonal, format="csr")
        else:
            weights /= -self._roots
            weights /= self._roots[:, None]
            np.fill_diagonal(weights, diagonal)
            self._matrix = weights
        labels = components[self._order]
        lengths = np.sqrt(np.bincount(labels, self._roots**2))
        self._null = sparse.csr_array((self._roots / lengths[labels], labels, np.arange(n + 1)))

    def null_vectors(self) -> Floats:
        """Return one for each component."""
        return self._restored(self._null.toarray())

    def lowest(self, k: int, tol: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the k least eigenvalues after the zeros, and their vectors as columns."""
        n = len(self._order)
        if n <= _DIRECT + _DIRECT_PER_VECTOR * k:
            lifted = self._matrix + 2 * self._top * (self._null @ self._null.T).toarray()
            with serial_blas():
                values, vectors = (part[..., :k] for part in np.linalg.eigh(lifted))
        elif sparse.issparse(self._matrix):
            values, vectors = self._by_filtering(k, tol, rng)
        else:
            values, vectors = self._by_factorising(k, rng)
        return np.maximum(values, 0), self._restored(vectors)

    def _restored(self, vectors: Floats) -> Floats:
        restored = np.empty(vectors.shape)
        restored[self._order] = vectors / self._roots[:, None]
        largest = restored[np.abs(restored).argmax(axis=0), np.arange(vectors.shape[1])]
        return np.asarray(restored * np.sign(largest))

    def _deflated(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - self._null @ (self._null.T @ vectors))

    @serial_blas()
    def _by_filtering(self, k: int, tol: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        n, width = len(self._order), 8 * math.ceil((k + max(4, k // 4)) / 8)
        apply = SparseProduct(self._matrix, self._team)
        block: Floats = rng.random((n, width)) - 0.5
        firsts = np.minimum.reduceat(self._matrix.indices, self._matrix.indptr[:-1])
        planar = np.mean(np.square(np.arange(n) - firsts, dtype=np.float64)) < _PLANAR * n
        n_products, edge, degree = 0, 0.05 * self._top, 20
        while True:
            block = self._filtered(padded(block), edge, degree)
            values, block, residual = self._ritz(apply, padded(self._deflated(block)), k)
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
            if planar and n_products + min(wanted, 4 * math.log(excess) / most) > _PATIENCE:
                return self._by_factorising(k, rng)
            degree = math.ceil(min(wanted, math.log(_MOST_GAIN) / most, _MOST_DEGREE))

    def _filtered(self, block: Floats, edge: float, degree: int) -> Floats:
        """Apply the polynomial that is small above `edge`, and grows fastest below it."""
        shifted = self._matrix.copy()
        shifted.setdiag(shifted.diagonal() - (self._top + edge) / 2)
        apply, scale = SparseProduct(shifted, self._team), -2 / (self._top - edge)
        previous, block = block, apply.multiply(block, padded_zeros(block.shape, float), scale)
        for _ in range(degree - 1):
            previous, block = block, apply.multiply(block, previous, 2 * scale, -1)
        return block

    def _ritz(self, apply: SparseProduct, block: Floats, k: int) -> tuple[Floats, Floats, float]:
        """Return the best eigenpairs within a block, and the worst residual of the first k."""
        team, image = self._team, apply.multiply(block, padded_zeros(block.shape, float))
        gram = product(block.T, block, team)
        lengths = np.sqrt(gram.diagonal())
        sizes, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
        kept = sizes > 1e-14
        white = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
        values, turn = np.linalg.eigh(white.T @ product(block.T, image, team) @ white)
        turn = padded(white @ turn)
        block, image = product(block, turn, team), product(image, turn[:, :k], team)
        image -= block[:, :k] * values[:k]
        return values, block, math.sqrt(np.einsum("ij,ij->j", image, image).max())

    def _by_factorising(self, k: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        n, shift, matrix = len(self._order), _SHIFT * self._top, self._matrix
        if sparse.issparse(matrix):
            shifted = (matrix + shift * sparse.eye_array(n)).tocsc()
            options = {"SymmetricMode": True}
            solve = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
        else:
            matrix[np.diag_indices(n)] += shift
            factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
            solve = partial(linalg.cho_solve, factor, check_finite=False)
        inverse = LinearOperator(
            (n, n), lambda x: self._deflated(solve(self._deflated(x))), dtype=np.float64
        )
        values, vectors = eigsh(inverse, k, which="LA", v0=rng.random(n) - 0.5, tol=1e-10)
        return 1 / values[::-1] - shift, vectors[:, ::-1]
