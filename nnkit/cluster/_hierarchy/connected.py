"""Linkage along the edges of a graph, as scikit-learn's `connectivity` defines it."""

from __future__ import annotations

import warnings
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nnkit._core.linkage.dendrogram import from_edges, join_edges
from nnkit._core.linkage.merging_graph import GraphClusters
from nnkit._core.system.limits import require_memory
from nnkit._engines.choice import one_off_engine
from nnkit._estimators.graphs import edge_lengths
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.gaps import require_every_pair
from nnkit._validation import as_floats
from nnkit.cluster._hierarchy.linkage import OF_CENTRES, as_centres
from nnkit.cluster._hierarchy.spanning import sorted_merges

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._engines.precomputed import Precomputed

# What an edge takes, in the graph and in its lists.
_EDGE_BYTES = 80


def merge_connected(
    data: Dataset | Precomputed, connectivity: Any, method: str, team: Team
) -> tuple[Doubles, int]:
    """Return the linkage matrix, and the number of parts that the graph was in."""
    n = data.n_rows
    if data.columns.is_sparse if isinstance(data, Dataset) else data.columns is not None:
        raise TypeError("X is sparse, but connectivity needs dense rows, or every distance.")
    if method in OF_CENTRES:
        if not isinstance(data, Dataset):
            raise ValueError(f"{method.title()} linkage with connectivity needs the points.")
        centres, scale = as_centres(data, method)
    edges, parts = _edges_of(connectivity, n), np.arange(n)
    join_edges(parts, *np.ascontiguousarray(edges.T))
    if (n_parts := len(np.unique(parts))) > 1:
        warnings.warn(
            f"The connectivity has {n_parts} connected components. Every two of them were joined "
            "where they are nearest, so that the tree is whole.",
            stacklevel=4,
        )
        edges = np.vstack([edges, _bridges(data, parts, n_parts)])

    if method in OF_CENTRES:
        clusters = GraphClusters(n, edges, centres, method, team)
        clusters.merge_cheapest()
        clusters.take_roots(2, scale)
        return from_edges(n, clusters.ends, clusters.costs, team), n_parts
    if isinstance(data, Dataset):
        require_every_pair(data.metric, data.values, team, "Linkage")
        lengths = edge_lengths(data.values, edges[:, 0], edges[:, 1], data.metric)
    else:
        lengths = data.matrix()[tuple(edges.T)].astype(np.float64)
    if method == "single":
        return sorted_merges(n, edges, lengths, team), n_parts
    clusters = GraphClusters(n, edges, lengths, method, team)
    clusters.merge_cheapest()
    return from_edges(n, clusters.ends, clusters.costs, team), n_parts


def _edges_of(connectivity: Any, n: int) -> Ids:
    """Return the distinct pairs of rows that have an entry other than 0, either way round."""
    graph = connectivity
    if not sparse.issparse(graph):
        graph = as_floats(graph, "connectivity")[0]
    if graph.shape != (n, n):
        raise ValueError(f"connectivity must have shape ({n}, {n}), not {graph.shape}.")
    graph = sparse.csr_array(graph)
    if not np.isfinite(graph.data).all():
        raise ValueError("connectivity must be finite.")
    graph = graph.astype(np.bool)
    return np.column_stack(sparse.triu(graph + graph.T, 1).nonzero()).astype(np.int64)


def _bridges(data: Dataset | Precomputed, parts: Ids, n_parts: int) -> Ids:
    """Return the nearest pair of rows between every two parts."""
    require_memory(
        _EDGE_BYTES * n_parts**2 // 2,
        f"The edges between {n_parts:,} connected components",
        "Give connectivity more edges.",
    )
    # The largest come first, so that each search is of a large part by few queries.
    order = np.lexsort((parts, -np.bincount(parts)[parts]))
    starts, bridges = np.flatnonzero(np.diff(parts[order], prepend=-1)), []
    if isinstance(data, Dataset):
        points = data.by_row(borrow=True)[order]
    for part, (start, stop) in enumerate(pairwise(starts), 1):
        own, later = order[start:stop], order[stop:]
        if isinstance(data, Dataset):
            engine = one_off_engine(data.with_points(points[start:stop]), points[stop:], 1)
            found = engine.nearest(points[stop:], 1)
            gaps, nearest = found.distances[:, 0], found.indices[:, 0]
        else:
            block = data.matrix()[np.ix_(later, own)]
            gaps, nearest = block.min(axis=1), block.argmin(axis=1)
        firsts = starts[part:] - stop
        least = np.repeat(np.minimum.reduceat(gaps, firsts), np.diff(firsts, append=len(gaps)))
        best = np.flatnonzero(gaps == least)
        best = best[np.searchsorted(best, firsts)]
        bridges.append(np.column_stack([own[nearest[best]], later[best]]))
    return np.vstack(bridges)
