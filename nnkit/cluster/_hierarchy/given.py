"""Distances that a linkage is given, square or condensed, and the matrix that it works on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._core.linkage.condensed import expand
from nnkit._core.system.limits import require_memory
from nnkit._engines.precomputed import Precomputed
from nnkit._metrics.dataset import Dataset
from nnkit._validation import as_floats
from nnkit.metrics._distances import all_distances

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats


class Condensed(NamedTuple):
    """The upper triangle of a matrix of distances, row by row, as SciPy's ``pdist`` gives it."""

    values: Floats
    n_rows: int


def check_condensed(X: Any, team: Team) -> Condensed:
    """Validate a 1-D array of distances."""
    values = as_floats(X, "X")[0]
    n = math.isqrt(2 * len(values)) + 1
    if n < 2 or n * (n - 1) // 2 != len(values):
        raise ValueError(
            f"X is 1-D, so it must hold the n (n - 1) / 2 distances between n >= 2 points, but has "
            f"{len(values)} values. If they are points, use reshape(-1, 1)."
        )
    return Condensed(Precomputed(values[None], team).values, n)


def square_matrix(
    data: Dataset | Precomputed | Condensed, team: Team, purpose: str, n_matrices: int = 1
) -> Doubles:
    """Return every distance in new memory, if there is room for this many such matrices."""
    if isinstance(data, Precomputed) and data.columns is not None:
        raise TypeError(f"X is sparse, but {purpose} needs every distance.")
    n, advice = data.n_rows, "Single, Ward, centroid and median linkage of points need none."
    require_memory(8 * n_matrices * n * n, f"The {n:,} x {n:,} distances for {purpose}", advice)
    if isinstance(data, Dataset):
        return all_distances(data)
    square = np.empty((n, n))
    if isinstance(data, Condensed):
        expand(data.values, square, team)
    else:
        square[:] = data.matrix()
    return square
