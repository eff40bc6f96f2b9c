"""The parameters of Gower's distance (1971): which columns are categories, and the others' ranges.

A column's term is min(|x - y| / range, 1). A range of 0 leaves only equal or not, which serves both
categories and constant columns.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Container, Sequence

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Ids, Values
    from nnkit._validation import Columns, Table

# Magnitudes this many times all the others' are fill values, if those have this many values.
_WILD, _LEAST_ORDINARY = 1e9, 3


def ranges_of(rows: Values, team: Team | None = None, categorical: Container[int] = ()) -> Doubles:
    """Return the range of each column, without its gaps and fill values, or 0 for categories."""
    if len(rows) < 2:
        raise ValueError(
            f"ranges cannot be derived from n_samples={len(rows)}. Give them in metric_params."
        )
    return np.array([0.0 if j in categorical else _range_of(x) for j, x in enumerate(rows.T)])


def _range_of(column: Values) -> float:
    values = column.astype(np.float64)
    if (are_gaps := np.isnan(values)).any():
        values = values[~are_gaps]
    sizes = np.abs(values)
    if ((sizes > 0) & (_WILD * sizes < sizes.max(initial=0))).any():
        values = np.unique(values)
        values = values[np.argsort(np.abs(values))]
        n_below = 1 + np.flatnonzero(np.abs(values[1:]) > _WILD * np.abs(values[:-1]))
        n_below = n_below[(n_below >= _LEAST_ORDINARY) & (2 * n_below > len(values))]
        values = values[: n_below.min(initial=len(values))]
    return float(np.ptp(values)) if len(values) else 0


def with_ranges(given: dict[str, Any], tables: Sequence[Table]) -> dict[str, Any]:
    """Return `metric_params` with "ranges", which are 0 for the categories of these tables."""
    params, columns = dict(given), tables[0].columns
    categorical = [j for table in tables for j in table.columns.categorical]
    categorical += _positions(params.pop("categorical", ()), columns).tolist()
    if "ranges" not in params:
        parts = [table.values for table in tables]
        rows = np.concatenate(parts) if parts[1:] else parts[0]
        params["ranges"] = ranges_of(rows, categorical=categorical)
    if np.shape(params["ranges"]) == (columns.width,):  # or else `Metric` refuses them
        is_category = np.isin(np.arange(columns.width), categorical)
        params["ranges"] = np.where(is_category, 0, params["ranges"])
    return params


def _positions(listed: Any, columns: Columns) -> Ids:
    """Read "categorical": names, positions or a mask."""
    items, d = np.atleast_1d(np.asarray(listed, object)).tolist(), columns.width
    if len(items) == d and all(isinstance(item, bool | np.bool) for item in items):
        return np.flatnonzero(items)
    known: dict[Any, int] = {name: j for j, name in enumerate(columns.names or ())}
    known |= {j: j for j in range(d)}
    for item in items:
        if (
            isinstance(item, bool)
            or not isinstance(item, str | int | np.integer)
            or item not in known
        ):
            raise ValueError(
                f"categorical must be names or positions of columns, or a mask of {d}, but has "
                f"{item!r}."
            )
    return np.array([known[item] for item in items], np.int64)


def scales_of(params: dict[str, Doubles]) -> tuple[Doubles, Doubles]:
    """Return each column's factor and weight, for a term of min(|x - y| * factor, weight)."""
    ranges = params["ranges"]
    weights = params.get("w", np.ones(len(ranges)))
    if not weights.any():
        raise ValueError("w is zero for every column: one weight must be above zero.")
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # so that no sum overflows
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return np.fmin(weights / ranges, sys.float_info.max), weights
