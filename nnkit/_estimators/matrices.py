"""Telling a matrix of distances from a table of points."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from nnkit._engines.precomputed import SYMMETRY_SLACK
from nnkit._validation import Bits

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats


def refuse_distances_as_points(values: Floats) -> None:
    """Refuse points that are plainly a matrix of distances."""
    n, d = values.shape
    if isinstance(values, Bits):  # such as a graph's adjacency matrix, whose rows are sets
        return
    if n != d or n < 3 or values.diagonal().any() or values.min() < 0 or values.max() == 0:
        return
    if sparse.issparse(values):
        is_symmetric = (abs(values - values.T) - SYMMETRY_SLACK * values).max() <= 0
    else:
        is_symmetric = all(
            np.allclose(values[i], values[:, i], SYMMETRY_SLACK, 0) for i in range(n)
        )
    if is_symmetric:
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a matrix of distances. If it is "
            "one, pass metric='precomputed' (for similarities, affinity='precomputed'). If its "
            "rows are points, add a column of zeros."
        )
