"""Symmetric matrices of similarity, for spectral clustering."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nnkit._core._limits import require_memory
from nnkit.cluster._distinct import Distinct
from nnkit.distances import pairwise_distances
from nnkit.index._auto import knn

if TYPE_CHECKING:
    from nnkit._core._types import Doubles, Ids
    from nnkit.index._source import Source

# Weights below this share of the greatest are lost in rounding, and count as no edge.
_FAINT = 1e-12


def from_neighbours(neighbours: Ids) -> Any:
    """Return 1 where two rows list each other, and 1/2 where one does. Each lists itself."""
    n, k = neighbours.shape[0], neighbours.shape[1] + 1
    columns = np.sort(np.column_stack([np.arange(n), neighbours]), axis=1).ravel()
    half = sparse.csr_array((np.full(n * k, 0.5), columns, np.arange(0, n * k + 1, k)), (n, n))
    return half + half.T


def gaussian(source: Source, gamma: float | None, k: int) -> tuple[Doubles, float]:
    """Return exp(-gamma d²), and gamma: by default 1 / r² for a typical k-th neighbour at r."""
    values, n, metric = source.values, len(source.values), source.metric
    options: dict[str, Any] = {**metric.options, "n_jobs": source.team.n_jobs}
    advice = "Use affinity='nearest_neighbors'."
    require_memory(17 * n * n, f"The {n:,} x {n:,} affinities and their Laplacian", advice)
    if gamma is None:
        distinct = values[Distinct.of(values, source.team).rows]
        reach = knn(distinct, distinct, k=min(k + 1, len(distinct)), **options).distances[:, -1]
        gamma = float(np.median(reach) or reach.max() or 1) ** -2
    matrix = np.empty((n, n))
    pairwise_distances(values, out=matrix, **options)
    with np.errstate(over="ignore", under="ignore"):
        matrix *= np.sqrt(gamma)
        np.exp(np.negative(np.square(matrix, out=matrix), out=matrix), out=matrix)
    return matrix, gamma


def edges_of(affinity: Any) -> tuple[Any, float]:
    """Return a float64 copy without loops or faint edges, over its greatest weight; and that."""
    if sparse.issparse(affinity):
        weights = (affinity - sparse.diags_array(affinity.diagonal())).tocsr().astype(np.float64)
        entries = weights.data
    else:
        weights = entries = np.array(affinity, np.float64)
        np.fill_diagonal(weights, 0)
    greatest = float(entries.max(initial=0)) or 1
    entries /= greatest
    entries[entries < _FAINT] = 0
    if sparse.issparse(weights):
        weights.eliminate_zeros()
    return weights, greatest
