"""Linkage along the edges of a graph, as scikit-learn's `connectivity` defines it."""

from __future__ import annotations

import warnings
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nnkit._core.linkage.dendrogram import first_rows, from_edges, join_edges
from nnkit._core.linkage.merging_graph import GraphClusters
from nnkit._core.system.limits import require_memory
from nnkit._engines.choice import one_off_engine
from nnkit._estimators.copies import Distinct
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
    if method in OF_CENTRES and not isinstance(data, Dataset):
        raise ValueError(f"{method.title()} linkage with connectivity needs the points.")
    edges, sizes = _edges_of(connectivity, n), np.ones(n, np.int64)
    if not isinstance(data, Dataset):
        return _merge(data, edges, sizes, method, team)
    require_every_pair(data.metric, data.values, team, "Linkage")
    # Copies that touch merge first in any case. Left in, a pile would cost the square of its size.
    firsts = Distinct.under(data.metric, data.values, team).leaders
    ties = edges[firsts[edges[:, 0]] == firsts[edges[:, 1]]]
    if len(ties) == 0:
        return _merge(data, edges, sizes, method, team)
    piles = Distinct.led_by(_components(n, ties), team)
    m, ends = len(piles.rows), piles.places[edges.T]
    edges = _edges_of(sparse.coo_array((np.ones(len(edges), np.bool), tuple(ends)), (m, m)), m)
    del ends
    data = data._replace(values=data.values[piles.rows])
    Z, n_parts = _merge(data, edges, piles.counts, method, team)
    ends = np.vstack([ties, piles.rows[first_rows(Z)[Z[:, :2].astype(np.int64)]]])
    return from_edges(n, ends, np.append(np.zeros(len(ties)), Z[:, 2]), team), n_parts


def _merge(
    data: Dataset | Precomputed, edges: Ids, sizes: Ids, method: str, team: Team
) -> tuple[Doubles, int]:
    """Do the same along distinct edges, for rows that stand for these numbers of copies."""
    n, scale = data.n_rows, None
    if method in OF_CENTRES and isinstance(data, Dataset):
        values, scale = as_centres(data, method)
    parts = _components(n, edges)
    if (n_parts := len(np.unique(parts))) > 1:
        warnings.warn(
            f"The connectivity has {n_parts} connected components. Every two of them were joined "
            "where they are nearest, so that the tree is whole.",
            stacklevel=5,
        )
        edges = np.vstack([edges, _bridges(data, parts, n_parts)])

    if not isinstance(data, Dataset):
        values = data.matrix()[tuple(edges.T)].astype(np.float64)
    elif scale is None:
        values = edge_lengths(data.values, edges[:, 0], edges[:, 1], data.metric)
    if method == "single":
        return sorted_merges(n, edges, values, team), n_parts
    clusters = GraphClusters(sizes, edges, values, method, team)
    clusters.merge_cheapest()
    if scale is not None:
        clusters.take_roots(2, scale)
    return from_edges(n, clusters.ends, clusters.costs, team), n_parts


def _components(n: int, edges: Ids) -> Ids:
    """Return the first row of each row's connected component."""
    firsts = np.arange(n)
    join_edges(firsts, *np.ascontiguousarray(edges.T))
    return firsts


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
