"""Building an engine from its saved state, which is validated as a user's input would be.

Nothing of a layout is saved, so no file can hand a kernel a bad link or length.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.metric.embed import largest_magnitude
from nnkit._engines.brute import BruteEngine
from nnkit._engines.kdtree import TreeEngine
from nnkit._engines.lsh.engine import HashEngine
from nnkit._engines.sparse import SparseEngine, from_parts
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._migrations import upgrade_index
from nnkit._validation import GREATEST_MAGNITUDE, Columns, as_sparse, check_count, check_team

if TYPE_CHECKING:
    from nnkit._engines.protocol import Engine, State

_KINDS: dict[str, type[Engine]] = {x.KIND: x for x in (BruteEngine, TreeEngine, HashEngine)}


def restore_engine(state: State) -> Engine:
    """Return the engine that an untrusted `Engine.state` describes."""
    kind, dataset = _KINDS[state["kind"]], _dataset(state)
    if dataset.columns.is_sparse and kind is not BruteEngine:
        raise ValueError("only a brute-force index can be sparse")
    kind = SparseEngine if dataset.columns.is_sparse else kind
    return kind.restore(dataset, upgrade_index(state))


def _dataset(state: State) -> Dataset:
    team = check_team(state["n_jobs"])
    width, names = check_count(state["n_features"], "n_features"), state["column_names"]
    if names is not None and [type(name) for name in names] != [str] * len(names):
        raise ValueError("its column names are not text")
    metric = Metric.restore(state)
    points: Any = np.require(state["points"], None, ["C", "A", "W", "O", "E"])
    sparse = "offsets" in state
    if sparse:
        parts = points, np.asarray(state["columns"]), np.asarray(state["offsets"])
        points = from_parts(*parts, metric.n_coordinates)
    dtypes = (np.float64,) if metric.embedding else (np.float32, np.float64)
    if points.dtype not in dtypes or points.shape[1:] != (metric.n_coordinates,):
        raise ValueError("its points have the wrong shape or type")
    if sparse:
        points = as_sparse(points, "points", embedded=bool(metric.embedding))
        metric.check(points, "points")
    magnitude = largest_magnitude(points.data[:, None] if sparse else points, team)
    if not magnitude <= GREATEST_MAGNITUDE or (metric.embedding and not _are_unit(points)):
        raise ValueError("its points are out of range")
    columns = Columns(width, None if names is None else tuple(names), magnitude, sparse)
    return Dataset(team, metric, points, columns, True, True)


def _are_unit(points: Any) -> bool:
    dense = isinstance(points, np.ndarray)
    return np.allclose(
        np.einsum("ij,ij->i", points, points) if dense else points.power(2).sum(1), 1
    )
