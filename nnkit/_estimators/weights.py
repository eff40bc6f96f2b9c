"""How much each neighbour counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnkit._core.runtime.objects import as_arrays
from nnkit._engines.results import Neighbors, RadiusNeighbors
from nnkit._estimators.search import end_to_end
from nnkit._validation import check_choice

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids

Weights: TypeAlias = str | Callable[[Any], Any] | None


def check_weighting(weights: Weights) -> None:
    """Validate the `weights` parameter."""
    if weights is not None and not callable(weights):
        check_choice(weights, "weights", ("uniform", "distance"))


def weigh(found: Neighbors | RadiusNeighbors, weights: Weights) -> tuple[Ids, Ids, Doubles | None]:
    """Return the neighbours' offsets, rows and weights, which are None if they are equal."""
    check_weighting(weights)
    flat = end_to_end(found) if isinstance(found, Neighbors) else found
    if weights is None or weights == "uniform" or len(flat.indices) == 0:
        return flat.offsets, flat.indices, None
    counts = np.diff(flat.offsets)
    firsts, counts = flat.offsets[:-1][counts > 0], counts[counts > 0]
    if callable(weights):
        given = _call(weights, found)
        largest = np.repeat(np.maximum.reduceat(given, firsts), counts)
        if not largest.all():
            row = np.searchsorted(flat.offsets, np.argmin(largest), side="right") - 1
            raise ValueError(f"weights gave zero to every neighbour of row {row}.")
        above, below = given, largest
    elif (flat.distances[firsts] < 0).any():  # `weights` was set after fitting
        raise ValueError("weights='distance' needs a true distance. Use weights='uniform'.")
    else:
        above, below = np.repeat(flat.distances[firsts], counts), flat.distances
    # Each weight is divided by its row's largest, so that nothing overflows. An exact match, or an
    # infinite weight, then gets 1 and leaves 0 for the others.
    shares = np.divide(above, below, out=np.ones(len(above)), where=above != below)
    return flat.offsets, flat.indices, shares


def _call(weights: Callable[[Any], Any], found: Neighbors | RadiusNeighbors) -> Doubles:
    if isinstance(found, Neighbors):
        answer = weights(found.distances)  # None stands for equal ones, as in scikit-learn
        given = np.ones_like(found.distances) if answer is None else np.asarray(answer, np.float64)
    else:
        answer = weights(as_arrays(found.offsets, found.distances))
        given = np.concatenate(list(answer), dtype=float)
    if given.shape != found.distances.shape:
        raise ValueError("weights must return the shape of the distances that it is given.")
    if not (given >= 0).all():
        raise ValueError("weights returned a negative number or NaN.")
    return given.ravel()
