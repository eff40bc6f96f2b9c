"""Principal axes, as accurate as a float64 SVD of the centred data.

Products of the data with itself are the quick way, but they square its condition number. So each
route checks that its smallest answer stands clear of its rounding, and takes a longer way if not.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.projection import project
from nnkit._core.linalg.sparse_projection import project_sparse
from nnkit._core.system.limits import require_memory
from nnkit._linalg.dense_axes import DenseProblem, count_axes
from nnkit._linalg.sparse_axes import SparseProblem, partly_centred
from nnkit._validation import is_sparse

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids
    from nnkit._streaming import Blocks

# The search for a share of sparse rows' variance starts with this many axes, and doubles them.
_FIRST_COUNT = 32
_LONG_ROW = 4096


class Axes(NamedTuple):
    """The mean, axes as rows, the root of the squares along each, and of all about the mean."""

    mean: Floats
    axes: Floats
    lengths: Floats
    total: float


def principal_axes(data: Blocks, wanted: float, centred: bool = True) -> Axes:
    """Return an int number of axes, or enough to exceed a float share of the variance.

    The axes pass through the mean if `centred`, or else the origin. Each has its largest entry
    positive.
    """
    mean, axes, lengths, total = (_of_sparse if data.columns.is_sparse else _of_dense)(
        data, wanted or 1, centred
    )
    axes, lengths = (axes, lengths) if wanted else (axes[:0], lengths[:0])
    axes = copied(axes, np.empty(axes.shape), data.team)
    axes *= np.sign(axes[np.arange(len(axes)), _largest(axes)])[:, None]
    return Axes(mean, axes, lengths, total)


def _largest(rows: Floats) -> Ids:
    """Return the place of each row's largest magnitude. Long rows go one by one, in the cache."""
    if rows.shape[1] < _LONG_ROW:
        return np.asarray(np.abs(rows).argmax(axis=1))
    return np.array([np.abs(row).argmax() for row in rows], np.int64)


def projected(
    rows: Floats,
    centre: Floats,
    axes: Floats,
    dtype: DTypeLike,
    team: Team,
    offset: Floats | None = None,
    precise: bool = True,
) -> Floats:
    """Return `(rows - centre) @ axes - offset`. Sparse rows take no offset.

    It is worked in float64 if `precise`, and otherwise perhaps at the rows' precision.
    """
    n_bytes = len(rows) * axes.shape[1] * np.dtype(dtype).itemsize
    require_memory(n_bytes, "The result", "Work in batches.")
    out = np.empty((len(rows), axes.shape[1]), dtype)
    if is_sparse(rows):
        overflowed = project_sparse(*partly_centred(rows, centre), axes, out, team)
    else:
        overflowed = project(rows, centre, axes, out, team, offset, precise)
    if overflowed:
        raise ValueError("The result is too large for float32. Pass X as float64.")
    return out


def _of_sparse(data: Blocks, wanted: float, centred: bool) -> Axes:
    problem = SparseProblem(data.array, data.columns.magnitude, centred, data.team)
    most, n_tried = min(problem.shape), wanted if isinstance(wanted, int) else _FIRST_COUNT
    while True:
        lengths, axes = problem.greatest(min(n_tried, most))
        if (k := count_axes(wanted, lengths**2, problem.total, most)) <= len(lengths):
            unit = problem.unit
            return Axes(problem.mean, axes[:k], lengths[:k] / unit, math.sqrt(problem.total) / unit)
        n_tried *= 2


def _of_dense(data: Blocks, wanted: float, centred: bool) -> Axes:
    problem = DenseProblem(data, wanted, centred)
    lengths, axes = problem.solve()
    k, (shift, unit, rest) = problem.count(lengths**2), problem.frame
    return Axes(shift + rest / unit, axes[:k], lengths[:k] / unit, math.sqrt(problem.total) / unit)
