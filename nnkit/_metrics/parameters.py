"""What `metric_params` may hold: validating each entry, and deriving its default from the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from nnkit._metrics.covariance import covariance, inverse_of, variances
from nnkit._metrics.gower import ranges_of
from nnkit._validation import GREATEST_MAGNITUDE, LEAST_MAGNITUDE, as_floats

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Values

MetricParams: TypeAlias = Mapping[str, Any] | None
"""A user's `metric_params`."""
Source: TypeAlias = "tuple[Values, Team] | None"
"""Rows to derive defaults from, and the threads to do so on."""


class Parameter(NamedTuple):
    """One entry of `metric_params`."""

    check: Callable[[Any, int], Doubles]
    """Validates a value for rows of so many columns, and returns a copy."""
    default: Callable[[Values, Team], Doubles] | None = None
    """Derives a value from the rows, if the metric cannot do without one."""


def _for_each_column(value: Any, name: str, d: int) -> Doubles:
    numbers = np.array(as_floats(value, name)[0], np.float64)
    if numbers.shape != (d,):
        raise ValueError(f"{name} must have shape ({d},), not {numbers.shape}.")
    if (bad := ~((numbers >= 0) & (numbers <= GREATEST_MAGNITUDE**2))).any():
        column = np.argmax(bad)
        raise ValueError(
            f"{name} must be finite and not negative, but is {numbers[column]} at column {column}."
        )
    return numbers


def _weights(value: Any, d: int) -> Doubles:
    return _for_each_column(value, "w", d)


def _box_sizes(value: Any, d: int) -> Doubles:
    given = as_floats(value, "boxsize")[0]
    sizes = _for_each_column(np.full(d, given) if given.size == 1 else given, "boxsize", d)
    if not ((sizes == 0) | ((sizes >= LEAST_MAGNITUDE) & (sizes <= GREATEST_MAGNITUDE))).all():
        raise ValueError(
            f"boxsize must be 0, for an open column, or between {LEAST_MAGNITUDE} and "
            f"{GREATEST_MAGNITUDE}, but is {value}."
        )
    return sizes


def _variances(value: Any, d: int) -> Doubles:
    numbers = _for_each_column(value, "V", d)
    if not numbers.all():
        raise ValueError(
            f"Column {np.argmin(numbers)} has a variance of 0, so it cannot be standardised. "
            "Drop it, or give it another in metric_params' V."
        )
    return numbers


def _square(value: Any, d: int, name: str = "VI") -> Doubles:
    matrix = np.array(as_floats(value, name)[0], np.float64, ndmin=2)
    if matrix.shape != (d, d):
        raise ValueError(f"{name} must have shape ({d}, {d}), not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be finite.")
    return matrix


def _needs_table(value: Any, d: int) -> Doubles:
    """Refuse "categorical", which `gower.with_ranges` takes out wherever it can be read."""
    raise ValueError("categorical cannot be used here. Give those columns ranges of 0.")


PARAMETERS = {
    "w": Parameter(_weights),
    "boxsize": Parameter(_box_sizes),
    "V": Parameter(_variances, variances),
    "ranges": Parameter(lambda value, d: _for_each_column(value, "ranges", d), ranges_of),
    "categorical": Parameter(_needs_table),
    "VI": Parameter(_square, lambda rows, team: inverse_of(covariance(rows, team))),
}


def given_params(
    params: MetricParams, name: str = "metric_params", *, keeps_none: bool = False
) -> dict[str, Any]:
    """Return the entries of `metric_params`: by default, only those that are not None."""
    if not (params is None or type(params) is dict or isinstance(params, Mapping)):
        raise ValueError(f"{name} must be a dict, not {params!r}.")
    return {key: x for key, x in (params or {}).items() if keeps_none or x is not None}


def check_params(
    given: dict[str, Any], names: tuple[str, ...], metric: str, d: int, source: Source
) -> dict[str, Doubles]:
    """Validate the parameters of a metric that takes these `names`, and fill in its defaults."""
    if "VI" in names and given.keys() == {"V"}:  # as scikit-learn allows
        given = {"VI": inverse_of(_square(given["V"], d, "V"))}
    if unknown := [name for name in given if name not in names]:
        known = " and ".join(map(repr, names)) or "none"
        raise ValueError(f"metric={metric!r} has no parameter {unknown[0]!r}. It takes {known}.")
    params = {}
    for name in names:
        check, default = PARAMETERS[name]
        if name in given:
            params[name] = check(given[name], d)
        elif default is not None:
            if source is None:
                raise ValueError(
                    f"metric={metric!r} needs {name!r} in metric_params, since there is no one "
                    "table of rows in memory to derive it from."
                )
            params[name] = check(default(*source), d)
    return params
