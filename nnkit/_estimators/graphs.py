"""The neighbours of an estimator's training rows, from a search or from a `KnnGraph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.metric.pairwise import paired
from nnkit._core.runtime.team import Team
from nnkit._core.sparse.pairwise import paired as sparse_paired
from nnkit._engines.precomputed import Precomputed
from nnkit._engines.results import Neighbors
from nnkit._validation import is_sparse
from nnkit.index._graph import KnnGraph, graph_of

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._metrics.dataset import Dataset
    from nnkit._metrics.metric import Metric

# Values that are compared at once.
_BATCH_VALUES = 1 << 20


def neighbours_of(
    data: Dataset | Precomputed,
    k: int,
    graph: KnnGraph | None,
    team: Team,
    seed: int | None,
    verbose: bool,
) -> Neighbors:
    """Return each row's k nearest others. A `seed` allows an approximate search."""
    if isinstance(data, Precomputed):
        if graph is not None:
            raise ValueError("graph cannot be used with precomputed distances.")
        return data.nearest(k, True, team)
    if graph is not None:
        return check_graph(graph, data.values, data.metric, k)
    graph = graph_of(data, k, seed, verbose)
    return Neighbors(graph.distances, graph.indices)


def check_graph(graph: KnnGraph, values: Floats, metric: Metric, k: int) -> Neighbors:
    """Return the first k neighbours of each row. Every row's last edge is measured again."""
    if not isinstance(graph, KnnGraph):
        raise TypeError(f"graph must come from knn_graph, but is a {type(graph).__name__}.")
    n = len(values)
    if graph.metric != metric.name or (metric.record.takes_p and graph.p != metric.p):
        raise ValueError(
            f"graph has metric={graph.metric!r} (p={graph.p:g}), but the estimator has "
            f"metric={metric.name!r} (p={metric.p:g})."
        )
    if len(graph.indices) != n or graph.distances.shape != graph.indices.shape:
        raise ValueError(f"graph has {len(graph.indices)} rows, but X has {n}.")
    if graph.indices.shape[1] < k:
        raise ValueError(f"graph has {graph.indices.shape[1]} neighbours, but {k} are needed.")
    distances = np.ascontiguousarray(graph.distances[:, :k], dtype=np.float64)
    indices = np.ascontiguousarray(graph.indices[:, :k], dtype=np.int64)
    if not (
        ((indices >= 0) & (indices < n) & (indices != np.arange(n)[:, None])).all()
        and (distances[:, 0] >= 0).all()
        and (distances[:, 1:] >= distances[:, :-1]).all()
    ):
        raise ValueError("graph must list other rows of X, nearest first.")

    measured = edge_lengths(values, np.arange(n), indices[:, -1], metric)
    if (wrong := ~np.isclose(distances[:, -1], measured, rtol=1e-6, atol=0)).any():
        raise ValueError(
            f"graph was made from other rows than X's: they disagree at row {np.argmax(wrong)}."
        )
    return Neighbors(distances, indices)


def edge_lengths(values: Floats, tails: Ids, heads: Ids, metric: Metric) -> Doubles:
    """Return the distances between these pairs of rows."""
    n_batches = len(tails) * values.size // len(values) // _BATCH_VALUES + 1
    batches = zip(np.array_split(tails, n_batches), np.array_split(heads, n_batches), strict=True)
    return np.concatenate([_lengths(values[a], values[b], metric) for a, b in batches])


def _lengths(starts: Any, ends: Any, metric: Metric) -> Floats:
    team, lengths = Team(), np.empty(len(starts))
    starts, ends = (metric.points(rows, "X", team) for rows in (starts, ends))
    kernel = sparse_paired if is_sparse(starts) else paired
    kernel(metric.distance, starts, ends, lengths[:, None], team)
    return lengths
