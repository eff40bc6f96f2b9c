"""Checks on tables of points. Some messages hold phrases that scikit-learn's checks look for."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nnkit._core._embed import largest_magnitude
from nnkit._core._runtime import Team
from nnkit._core._types import Floats
from nnkit._validation._numbers import as_floats, first_true, is_sparse, place

# Between these, squared distances neither overflow nor all underflow.
_LEAST_MAGNITUDE = 1e-150
GREATEST_MAGNITUDE = 1e150

_STORED_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))


class Columns(NamedTuple):
    """What other points are checked against."""

    width: int
    names: tuple[str, ...] | None
    magnitude: float


class Table(NamedTuple):
    """Finite points, as a 2-D C-contiguous float32 or float64 array."""

    values: Floats
    columns: Columns
    is_copy: bool
    """Whether `values` is ours to keep; otherwise it may be the user's memory."""


def check_table(
    data: Any, name: str, team: Team, *, accept_point: bool = False, sparse: bool = False
) -> Table:
    """Validate a table of points, with a row for each. If it may be `sparse`, that gives CSR."""
    if sparse and is_sparse(data):
        return _check_sparse(data, name, team)
    values, is_copy = as_floats(data, name)
    if accept_point and values.ndim == 1:
        values = values[None]
    _check_shape(values, name)
    magnitude = largest_magnitude(values, team)
    if not _LEAST_MAGNITUDE <= magnitude <= GREATEST_MAGNITUDE and magnitude != 0:
        _refuse_magnitude(values, magnitude, name)
    return Table(values, Columns(values.shape[1], _names(data), magnitude), is_copy)


def _check_shape(values: Floats, name: str) -> None:
    if values.ndim != 2:
        _refuse_shape(values, name)
    if values.shape[1] == 0:
        raise ValueError(
            f"{name} has no columns: 0 feature(s) (shape={values.shape}) while a minimum of 1 "
            "is required."
        )


def _check_sparse(data: Any, name: str, team: Team) -> Table:
    from scipy.sparse import csr_array

    _check_shape(data, name)
    if data.shape[1] >= 2**31:
        raise ValueError(f"{name} has {data.shape[1]:,} columns, but must have fewer than 2 ** 31.")
    matrix = csr_array(data, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.data = as_floats(matrix.data, name)[0]
    magnitude = largest_magnitude(matrix.data[:, None], team)
    if not _LEAST_MAGNITUDE <= magnitude <= GREATEST_MAGNITUDE and magnitude != 0:
        entry = np.argmax(
            ~(np.abs(matrix.data) < magnitude) if magnitude > 0 else np.isnan(matrix.data)
        )
        row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        _refuse_magnitude(matrix[[row]].toarray(), magnitude, name, row)
    return Table(matrix, Columns(matrix.shape[1], None, magnitude), True)


def check_companion(data: Any, name: str, other: Columns, team: Team) -> tuple[Floats, float, bool]:
    """Validate points that will be compared with a table's.

    Returns them as a 2-D array, with the largest magnitude on either side, and whether they
    were a single 1-D point.
    """
    # Clean arrays skip the conversion, which would double the time of a single query.
    if type(data) is np.ndarray and data.dtype in _STORED_DTYPES and data.flags.carray:
        values = data
    else:
        values, _ = as_floats(data, name)
        names = _names(data)
        if names is not None and other.names is not None and names != other.names:
            raise ValueError(
                f"{name} has the columns {list(names)}, but the data has {list(other.names)}."
            )

    is_point = values.ndim == 1
    if is_point:
        values = values[None]
    elif values.ndim != 2:
        _refuse_shape(values, name)
    if values.shape[1] != other.width:
        hint = " A 1-D array is one point." if is_point else ""
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but the data has {other.width}.{hint}"
        )

    # A tiny point among ordinary data is as good as the origin, so only the joint size matters.
    magnitude = largest_magnitude(values, team)
    if magnitude < other.magnitude:
        magnitude = other.magnitude
    elif not _LEAST_MAGNITUDE <= magnitude <= GREATEST_MAGNITUDE and magnitude != 0:
        _refuse_magnitude(values, magnitude, name)
    return values, magnitude, is_point


def _names(data: Any) -> tuple[str, ...] | None:
    """Return a frame's column names, or those that one of its pandas rows carries."""
    labels = getattr(data, "columns", None)
    if labels is None and hasattr(data, "iloc"):
        labels = data.index
    if labels is None or not any(isinstance(label, str) for label in labels):
        return None
    return tuple(map(str, labels))


def _refuse_shape(values: Floats, name: str) -> NoReturn:
    hint = ""
    if values.ndim == 1:
        hint = " Reshape your data: to (-1, 1) for points of one column, or (1, -1) for one point."
    raise ValueError(
        f"{name} must be 2-D, a row for each point, but has shape {values.shape}.{hint}"
    )


def _refuse_magnitude(values: Floats, magnitude: float, name: str, first_row: int = 0) -> NoReturn:
    finite = math.isfinite(magnitude)
    row, column = first_true(np.abs(values) == magnitude if finite else ~np.isfinite(values))
    where = place((first_row + row, column))
    if not finite:
        what = "NaN" if np.isnan(values[row, column]) else "an infinite value"
        raise ValueError(f"{name} has {what}{where}.")
    raise ValueError(
        f"The largest magnitude in {name} is {magnitude:.3g}{where}, but must be between "
        f"{_LEAST_MAGNITUDE} and {GREATEST_MAGNITUDE}. Rescale the data."
    )
