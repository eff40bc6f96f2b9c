"""Lloyd's iterations (1982), from one start."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core._kmeans_centres import own_distances
from nnkit._core._metric import Distance

if TYPE_CHECKING:
    from collections.abc import Iterable

    from nnkit._core._types import Doubles, Floats
    from nnkit.cluster._data import Data


class Solution(NamedTuple):
    """Centres, the labels that they give, and their objective."""

    centres: Doubles
    labels: Any
    inertia: float
    n_iter: int


def lloyd(
    data: Data,
    start: Floats,
    algorithm: str,
    iterations: Iterable[int],
    tol: float,
    label_tol: float,
) -> Solution:
    """Iterate until the centres or the labels have settled, or `iterations` runs out."""
    k, d = start.shape
    run, squared = data.run(algorithm, k, label_tol > 0), Distance("sqeuclidean", 2, d)
    centres, n_iter = data.as_centres(start), 0
    run.assign(centres)
    for _ in iterations:
        n_iter += 1
        n_moved = run.update()
        if n_moved == 0:
            break
        middles, weights = run.centres()
        previous, centres = centres, data.as_centres(middles)
        empty = np.flatnonzero(weights <= 0)
        centres[empty] = previous[empty]
        fresh = run.farthest(centres, len(empty)) if len(empty) else centres[:0]
        if len(fresh):
            centres[empty[: len(fresh)]] = data.as_centres(fresh)
        run.assign(centres)
        shift = own_distances(squared, centres, previous, np.arange(k), data.team).sum()
        labels_settled = n_iter > 1 and n_moved <= label_tol * data.n_rows
        if len(fresh) == 0 and (labels_settled or (tol > 0 and shift <= tol * data.variance)):
            break
    return Solution(centres, *run.finish(), n_iter)
