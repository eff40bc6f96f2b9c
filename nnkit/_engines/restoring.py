"""Building an engine from its saved state, which is validated as a user's input would be.

A layout holds only values, whose shapes follow from the state's. So even one that is not verified
can hand a kernel no bad link or length.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.runtime.growth import read_only
from nnkit._engines.bits import BitsEngine
from nnkit._engines.brute import BruteEngine
from nnkit._engines.ivf.engine import IVFEngine
from nnkit._engines.kdtree import TreeEngine
from nnkit._engines.lsh.engine import HashEngine
from nnkit._engines.protocol import check_held
from nnkit._engines.sparse import SparseEngine, from_parts
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._migrations import upgrade_index
from nnkit._validation import (
    GREATEST_MAGNITUDE,
    NARROW_DTYPES,
    Columns,
    as_sparse,
    check_count,
    check_team,
    count_words,
)

if TYPE_CHECKING:
    from nnkit._engines.protocol import Engine, State

_KINDS: dict[str, type[Engine]] = {
    x.KIND: x for x in (BruteEngine, TreeEngine, HashEngine, IVFEngine)
}


def restore_engine(state: State, layout: State | None = None, verify: bool = True) -> Engine:
    """Return the engine that an untrusted `Engine.state` describes.

    Given any `layout`, the caller's arrays are used in place, and never written. If the layout
    suits this engine and machine, nothing is rebuilt and, unless `verify`, no row is read.
    """
    state = upgrade_index(state)
    kind, sparse = _KINDS[state["kind"]], "offsets" in state
    if sparse and kind is not BruteEngine:
        raise ValueError("only a brute-force index can be sparse")
    kind = SparseEngine if sparse else kind
    dataset = _dataset(state, in_place=layout is not None)
    if kind is BruteEngine and dataset.metric.is_packed:
        kind = BitsEngine
    if layout is None or kind.LAYOUT is None or layout.get("tag") != kind.LAYOUT:
        return kind.restore(_verified(dataset), state)
    if verify:
        return kind.restore(_verified(dataset), state, layout)
    if not 0 <= layout["magnitude"] <= GREATEST_MAGNITUDE:
        raise ValueError("its layout's magnitude is out of range")
    columns = dataset.columns._replace(magnitude=float(layout["magnitude"]))
    return kind.restore(dataset._replace(columns=columns), state, layout)


def _dataset(state: State, in_place: bool) -> Dataset:
    """Return rows of a valid shape and type, whose values and magnitude are not known yet."""
    team = check_team(state["n_jobs"])
    width, names = check_count(state["n_features"], "n_features"), state["column_names"]
    if names is not None and [type(name) for name in names] != [str] * len(names):
        raise ValueError("its column names are not text")
    metric, sparse = Metric.restore(state), "offsets" in state
    embedded = "rows" not in state and metric.embedding is not None
    values: Any = state["points" if embedded else "rows"]
    if in_place and not sparse:
        values = read_only(np.require(values, None, ["C", "A", "E"]))
    else:
        # An array that pickle made around its own bytes shares them with nothing.
        is_alone = type(getattr(values, "base", None)) is bytes
        needs: list[Any] = ["C", "A", "W", "E"] if is_alone else ["C", "A", "W", "E", "O"]
        values = np.require(values, None, needs)
    d = metric.n_coordinates if embedded else width
    given: list[Any] = [np.float32, np.float64, *NARROW_DTYPES * (not sparse)]
    dtypes: list[Any] = [np.float64] if embedded else given
    if metric.is_packed and not sparse:
        d, dtypes = count_words(width), [np.uint64]
    is_valid = values.dtype in dtypes
    if sparse and is_valid:
        values = from_parts(values, np.asarray(state["columns"]), np.asarray(state["offsets"]), d)
    if not is_valid or values.shape[1:] != (d,):
        raise ValueError("its points have the wrong shape or type")
    if sparse:
        values = as_sparse(values, "points", embedded=embedded)
    names = None if names is None else tuple(names)
    columns = Columns(width, names, 0, sparse, metric.record.cells, metric.categorical)
    columns = columns._replace(were_bits=bool(state.get("were_bits")))
    return Dataset(team, metric, values, columns, True, embedded)


def _verified(dataset: Dataset) -> Dataset:
    magnitude = check_held(dataset.values, dataset.team, dataset.metric.takes_gaps)
    if dataset.columns.is_sparse or not dataset.is_embedded:
        dataset.metric.check(dataset.values, "points")
    if dataset.is_embedded and not _are_unit(dataset.values):
        raise ValueError("its points are out of range")
    return dataset._replace(columns=dataset.columns._replace(magnitude=magnitude))


def _are_unit(points: Any) -> bool:
    dense = isinstance(points, np.ndarray)
    return np.allclose(
        np.einsum("ij,ij->i", points, points) if dense else points.power(2).sum(1), 1
    )
