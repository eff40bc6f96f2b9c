"""Counts of the pairs between two trees, by distance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.kdtree.histogram import histogram
from nnkit._validation import as_floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles
    from nnkit._engines.kdtree import TreeEngine


def count_pairs(
    ours: TreeEngine, theirs: TreeEngine, r: ArrayLike, weights: Any, cumulative: bool
) -> Any:
    """Do as `KDTree.count_neighbors` describes."""
    given = as_floats(r, "r")[0].astype(np.float64)
    if given.ndim > 1 or np.isnan(given).any():
        raise ValueError("r must be a number or a 1-D array of numbers, with no NaN.")
    radii = given.reshape(-1)
    if not cumulative and (radii[1:] < radii[:-1]).any():
        raise ValueError("r must not decrease when cumulative is False.")
    is_own = ours.tree is theirs.tree
    if not isinstance(weights, tuple):
        if weights is not None and not is_own:
            raise ValueError("For two different trees, weights must be a tuple: one for each.")
        weights = weights, weights
    if len(weights) != 2:
        raise ValueError(f"A tuple of weights must hold one for each tree, not {len(weights)}.")
    left, right = _by_slot(weights[0], ours), _by_slot(weights[1], theirs)

    edges, firsts, places = np.unique(radii, return_index=True, return_inverse=True)
    sums = np.zeros(len(edges), np.int64 if left is None and right is None else np.float64)
    if ours.size and theirs.size and (reachable := edges >= 0).any():
        queries = None if is_own and weights[0] is weights[1] else ours.tree.points
        search = theirs.tree, ours.metric.distance, queries, edges[reachable]
        sums[reachable] = histogram(*search, right, left, ours.team).astype(sums.dtype).sum(axis=0)
    if cumulative:
        counts = np.cumsum(sums)[places]
    else:
        counts = np.zeros_like(sums, shape=len(radii))
        counts[firsts] = sums
    if given.ndim:
        return counts
    return int(counts[0]) if counts.dtype == np.int64 else counts[0]


def _by_slot(weights: ArrayLike | None, engine: TreeEngine) -> Doubles | None:
    if weights is None:
        return None
    values = as_floats(weights, "weights")[0]
    if values.shape != (engine.size,):
        raise ValueError(f"weights must have shape ({engine.size},), not {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("weights must be finite.")
    return values.astype(np.float64, copy=False)[engine.tree.rows]
