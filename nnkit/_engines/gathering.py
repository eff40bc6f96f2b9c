"""Gathering the user's values by id, with a missing value for each -1."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit._core.runtime.types import Ids

# What stands for a missing value, in each kind of dtype that has one.
_MISSING = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}


def gather(values: Any, ids: Ids) -> Any:
    """Do as `Neighbors.take` describes."""
    if isinstance(values, Mapping):
        return _from_items(values, ids)
    if isinstance(values, list | tuple):
        return _from_items(_covering(values, ids), ids)
    for name, from_frame in (("pandas", _from_pandas), ("polars", _from_polars)):
        library = sys.modules.get(name)
        if library and isinstance(values, library.Series | library.DataFrame):
            return from_frame(library, _covering(values, ids), ids)
    array = np.asanyarray(values)
    if array.ndim == 0:
        raise TypeError(
            f"values must be an array, list, dict, series or frame, not {type(values).__name__}."
        )
    return _from_array(_covering(array, ids), ids)


def _covering(values: Any, ids: Ids) -> Any:
    if ids.max(initial=-1) >= len(values):
        raise ValueError(
            f"values has {len(values):,} rows, but must have one at the position of each id, and "
            f"id {ids.max()} was found. For ids that are not positions, pass a dict."
        )
    return values


def _from_items(values: Any, ids: Ids) -> list[Any]:
    if ids.ndim > 1:
        return [_from_items(values, row) for row in ids]
    return [None if i < 0 else values[i] for i in ids.tolist()]


def _from_array(values: Any, ids: Ids) -> Any:
    found = ids >= 0
    if found.all():
        return values[ids]
    missing, shape = _MISSING.get(values.dtype.kind), ids.shape + values.shape[1:]
    taken = np.full_like(values, missing, object if missing is None else None, shape=shape)
    taken[found] = values[ids[found]]
    return taken


def _from_pandas(pandas: Any, values: Any, ids: Ids) -> Any:
    flat = ids.reshape(-1)
    places = np.flatnonzero(flat >= 0)
    taken = values.iloc[flat[places]].set_axis(places)
    if len(places) < len(flat):
        # Left to itself, pandas would round integers to floats to make room for NaN.
        def nullable(dtype: Any) -> Any:
            is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iub"
            return pandas.array(np.empty(0, dtype)).dtype if is_plain else dtype

        dtypes = nullable(taken.dtype) if taken.ndim == 1 else taken.dtypes.map(nullable).to_dict()
        taken = taken.astype(dtypes).reindex(range(len(flat)))
    if ids.ndim == 1:
        return taken.set_axis(pandas.RangeIndex(len(ids), name="rank"))
    levels = [range(n) for n in ids.shape]
    return taken.set_axis(pandas.MultiIndex.from_product(levels, names=["query", "rank"]))


def _from_polars(polars: Any, values: Any, ids: Ids) -> Any:
    positions = polars.Series(ids.reshape(-1)).replace(-1, None)
    if isinstance(values, polars.Series):
        return values.gather(positions)
    return values.select(polars.all().gather(positions))
