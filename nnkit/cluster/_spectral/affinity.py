"""Symmetric matrices of similarity, for spectral clustering."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nnkit._core.graphs.mirror import mean_with_transpose, merged, to_gaussians
from nnkit._core.graphs.weights import pruned, row_peaks
from nnkit._core.system.limits import require_memory
from nnkit._estimators.distinct_graph import DistinctGraph, distinct_graph
from nnkit.metrics._distances import all_distances

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles
    from nnkit._metrics.dataset import Dataset

# Weights below this share of a typical row's greatest are lost in rounding, and count as no edge.
_FAINT = 1e-12
# A row's scale is its mean distance to this many nearest neighbours.
_SCALE_NEIGHBOURS = 5
# A neighbour's scale counts as at least this share of the row's own. Without that, a few outliers
# would be cut off more cheaply than any cluster.
_LEAST_SCALE_SHARE = 0.25


def from_neighbours(graph: DistinctGraph, locally_scaled: bool, team: Team) -> Any:
    """Return the mean of the weights that two distinct rows give each other.

    A row gives each neighbour 1 or, if `locally_scaled`, exp(-d² / (s s')) for the two rows'
    scales (Zelnik-Manor and Perona 2004). A weight is multiplied by the lesser of the two rows'
    numbers of copies.
    """
    distances, counts = graph.distances, graph.distinct.counts
    weights = np.ones(distances.shape)
    if locally_scaled:
        scales = distances[:, :_SCALE_NEIGHBOURS].mean(axis=1, keepdims=True)
        theirs = np.maximum(scales[graph.indices, 0], _LEAST_SCALE_SHARE * scales)
        with np.errstate(all="ignore"):  # some metrics put distinct rows at 0, and so scales too
            np.exp(-(distances / scales) * (distances / theirs), out=weights, where=distances > 0)
    if graph.distinct.has_copies:
        weights *= np.minimum(counts[:, None], counts[graph.indices])
    mean = mean_with_transpose(graph.weighted(weights), team)
    return merged(mean, sparse.eye_array(len(counts), format="csr"), 1, 0, team)


def gaussian(dataset: Dataset, gamma: float | None, k: int) -> tuple[Doubles, float]:
    """Return exp(-gamma d²), and gamma: by default 1 / r² for a typical k-th neighbour at r."""
    n = dataset.n_rows
    advice = "Use affinity='nearest_neighbors'."
    require_memory(17 * n * n, f"The {n:,} x {n:,} affinities and their Laplacian", advice)
    if gamma is None:
        distances = distinct_graph(dataset, k, None, dataset.team).distances
        reaches = distances[distances[:, -1] > 0, -1]
        gamma = float(np.median(reaches)) ** -2 if len(reaches) else 1.0
    return to_gaussians(all_distances(dataset), np.sqrt(gamma), dataset.team), gamma


def edges_of(affinity: Any, team: Team) -> tuple[Any, float]:
    """Return the weights divided by the greatest of them, and that divisor.

    The weights are a float64 copy, with the diagonal and negligible entries removed.
    """
    peaks = row_peaks(affinity, team)
    peaks = peaks[peaks > 0] if peaks.any() else np.ones(1)
    greatest = float(peaks.max())
    return pruned(affinity, _FAINT * float(np.median(peaks)), greatest, team), greatest
