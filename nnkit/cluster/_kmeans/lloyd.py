"""Lloyd's iterations (1982), from one start."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.kmeans.centres import own_distances
from nnkit._core.metric.distance import squared_euclidean
from nnkit._core.metric.pairwise import pairwise

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core.runtime.types import Doubles, Floats
    from nnkit.cluster._kmeans.data import KMeansData, Run

_WATCHED_CENTRES = 32
# A total variance above this many times the centres' squared gaps is taken to come from outliers.
_MOST_INFLATION = 20


class Solution(NamedTuple):
    """Centres, the labels that they give, and their objective."""

    centres: Doubles
    labels: Any
    inertia: float
    n_iter: int


def lloyd(
    data: KMeansData,
    start: Floats,
    algorithm: str,
    iterations: Iterable[int],
    tol: float,
    label_tol: float,
) -> Solution:
    """Iterate until the centres or the labels have settled, or `iterations` runs out."""
    run = data.run(algorithm, len(start), label_tol > 0)
    centres, n_iter = data.as_centres(start), 0
    run.assign(centres)
    for _ in iterations:
        n_iter += 1
        n_moved = run.update()
        if n_moved == 0:
            break
        middles, weights = run.centres()
        previous, centres = centres, data.centres_at(middles)
        n_restarted = 0 if weights.min() > 0 else _restart(data, run, weights, previous, centres)
        run.assign(centres)
        labels_settled = n_iter > 1 and n_moved <= label_tol * data.n_rows
        if n_restarted == 0 and (labels_settled or have_settled(data, previous, centres, tol)):
            break
    return Solution(centres, *run.finish(), n_iter)


def _restart(data: KMeansData, run: Run, weights: Doubles, last: Doubles, centres: Doubles) -> int:
    """Move empty clusters' centres to far rows, or else back. Return how many found a row."""
    empty = np.flatnonzero(weights <= 0)
    centres[empty] = last[empty]
    fresh = run.farthest(centres, len(empty))
    if len(fresh):
        centres[empty[: len(fresh)]] = data.as_centres(fresh)
    return len(fresh)


def coarsely(inertia: float) -> float:
    """Round an inertia, so that of starts which tie but for rounding the first is the best."""
    return float(f"{inertia:.11e}")


def have_settled(data: KMeansData, previous: Doubles, centres: Doubles, tol: float) -> bool:
    """Say whether the centres have moved little, compared with the spread of the data.

    A few far rows can make up nearly all of the variance. It then dwarfs the distances between
    most centres, and each centre's movement is also judged against its distance to the next.
    """
    if tol == 0:
        return False
    previous, centres = data.as_means(previous), data.as_means(centres)
    (k, d), team = centres.shape, data.team
    squared = squared_euclidean(d)
    shifts = own_distances(squared, centres, previous, np.arange(k), team)
    if not shifts.sum() <= tol * data.variance:
        return False
    if k < 3:
        return True
    fastest = np.argsort(-shifts, kind="stable")[:_WATCHED_CENTRES]
    gaps = np.empty((len(fastest), k))
    pairwise(squared, centres[fastest], centres, np.abs(centres).max(), gaps, team)
    gaps.sort(axis=1)
    is_inflated = d * data.variance > _MOST_INFLATION * gaps[:, 1 + k // 4].min()
    return not is_inflated or bool((shifts[fastest] <= 0.1 * tol * gaps[:, 1]).all())
