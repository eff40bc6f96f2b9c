"""Checks on tables of points. Some messages hold phrases that scikit-learn's checks look for."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nnkit._core.metric.embed import largest_magnitude
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Sparse, Values
from nnkit._core.system.limits import require_memory
from nnkit._validation._bits import Bits
from nnkit._validation._cells import Cells, has_gaps, read_cells
from nnkit._validation._names import Names, check_names, column_names
from nnkit._validation._numbers import check_unmasked, first_true, is_sparse, is_stored, place

# Between these, squared distances neither overflow nor all underflow.
LEAST_MAGNITUDE = 1e-150
GREATEST_MAGNITUDE = 1e150

# A scan can hold rows of these types as they are. float32 holds each of their values.
NARROW_DTYPES = (np.dtype(np.float16), np.dtype(np.uint8), np.dtype(np.int8))


class Columns(NamedTuple):
    """What other points are checked against."""

    width: int
    names: Names
    magnitude: float
    is_sparse: bool = False
    cells: Cells = "numbers"
    categorical: tuple[int, ...] = ()
    """The columns of mixed cells whose values are only equal or not."""
    were_bits: bool = False
    """Whether the rows were given as `Bits`, and so are given back that way."""

    def state(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        return self._asdict()


class Table(NamedTuple):
    """Finite points, as a 2-D C-contiguous float32 or float64 array, a `SparseTable` or `Bits`."""

    values: Floats
    columns: Columns
    is_copy: bool
    """Whether `values` is ours to keep; otherwise it may be the user's memory."""


def check_table(
    data: Any,
    name: str,
    team: Team,
    *,
    accept_point: bool = False,
    sparse: bool = False,
    narrow: bool = False,
    cells: Cells = "numbers",
) -> Table:
    """Validate a table of points, with a row for each. It may be sparse only if `sparse`.

    With `narrow`, an array of one of the `NARROW_DTYPES` keeps its type. If the `cells` may be
    gaps, those become NaN.
    """
    gaps = has_gaps(cells)
    categorical: tuple[int, ...] = ()
    if sparse and is_sparse(data) and cells != "mixed":
        _check_shape(data, name)
        matrix = as_sparse(data, name, team)
        magnitude = check_magnitude(matrix, name, team, gaps=gaps)
        return Table(matrix, Columns(matrix.shape[1], None, magnitude, True, cells), True)
    if (
        narrow
        and cells == "numbers"
        and isinstance(data, np.ndarray)
        and data.dtype in NARROW_DTYPES
    ):
        check_unmasked(data, name)
        values = np.require(data, None, ["C", "A", "E"])
        is_copy = not np.may_share_memory(values, data)
    else:
        values, is_copy, categorical = read_cells(data, name, cells, None, team)
    if accept_point and values.ndim == 1:
        values = values[None]
    _check_shape(values, name)
    magnitude = check_magnitude(values, name, team, gaps=gaps)
    names, were_bits = None if data is values else column_names(data), isinstance(data, Bits)
    columns = Columns(values.shape[1], names, magnitude, False, cells, categorical, were_bits)
    return Table(values, columns, is_copy)


def magnitude_of(values: Values, team: Team, gaps: bool = False) -> float:
    """Return the largest magnitude in a dense or sparse table; NaN for a NaN, unless `gaps`."""
    if isinstance(values, Bits) or values.dtype == np.uint64:  # or their words
        return 1.0
    if not isinstance(values, np.ndarray):
        return largest_magnitude(values.data[:, None], team, gaps)
    if values.itemsize >= 4:
        return largest_magnitude(values, team, gaps)
    if values.dtype.kind != "f":
        return float(max(int(values.max(initial=0)), -int(values.min(initial=0))))
    if gaps:
        return largest_magnitude(values.astype(np.float32), team, gaps)
    # NumPy compares float16 slowly, but the values of each sign order as their bits do.
    bits = (int(values.view(x).max(initial=0)) & 0x7FFF for x in (np.int16, np.uint16))
    return float(np.uint16(max(bits)).view(np.float16))


def check_magnitude(
    values: Any, name: str, team: Team, beside: float = 0, first_row: int = 0, gaps: bool = False
) -> float:
    """Validate and return the largest magnitude in a table, or `beside` if that is larger.

    A tiny point among ordinary data is as good as the origin, so only the joint size matters.
    """
    magnitude = magnitude_of(values, team, gaps)
    if magnitude < beside:
        return beside
    if not LEAST_MAGNITUDE <= magnitude <= GREATEST_MAGNITUDE and magnitude != 0:
        _refuse_magnitude(values, magnitude, name, first_row)
    return magnitude


def as_sparse(data: Any, name: str, team: Team | None = None, *, embedded: bool = False) -> Sparse:
    """Return a 2-D table as a `SparseTable`."""
    from nnkit._validation._sparse import as_sparse_table

    table = data.unpack() if isinstance(data, Bits) else data
    return as_sparse_table(table, name, embedded, team or Team(1))


def narrowed(table: Sparse) -> Sparse:
    """Return a `SparseTable` without its empty columns, but for the last."""
    indices = np.concatenate([table.indices, [table.shape[1] - 1]])
    used, columns = np.unique(indices, return_inverse=True)
    return type(table)((table.data, columns[:-1], table.indptr), shape=(len(table), len(used)))


def as_public(values: Floats) -> Any:
    """Return a table as a model may hold it: an array as it is, or SciPy's own sparse type."""
    if not is_sparse(values):
        return values
    from nnkit._validation._sparse import as_csr_array

    return as_csr_array(values)


def as_dense(matrix: Sparse, name: str, advice: str = "Pass it in batches.") -> Floats:
    """Return a `SparseTable` as an array, if that fits."""
    n_bytes = matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize
    require_memory(n_bytes, f"{name} as a dense array", advice)
    return np.asarray(matrix.toarray())


def _check_shape(values: Floats, name: str) -> None:
    if values.ndim != 2:
        _refuse_shape(values, name)
    if values.shape[1] == 0:
        raise ValueError(
            f"{name} has no columns: 0 feature(s) (shape={values.shape}) while a minimum of 1 "
            "is required."
        )


def check_companion(
    data: Any, name: str, other: Columns, team: Team, sparse: bool = False
) -> tuple[Floats, float, bool]:
    """Validate points that will be compared with a table's. They may be sparse only if `sparse`.

    Returns them in 2-D and as dense or sparse as the table, with the largest magnitude on either
    side, and whether they were a single 1-D point.
    """
    # Clean arrays skip the conversion, which would double the time of a single query.
    if type(data) is np.ndarray and is_stored(data.dtype) and data.flags.carray:
        values, sparse = data, False
    elif sparse := sparse and is_sparse(data):
        values = data
    else:
        check_names(column_names(data), other.names, name)
        values = read_cells(data, name, other.cells, other.categorical, team)[0]

    is_point = values.ndim == 1
    if is_point:
        values = values.reshape(1, values.shape[0]) if sparse else values[None]
    elif values.ndim != 2:
        _refuse_shape(values, name)
    if values.shape[1] != other.width:
        hint = " A 1-D array is one point." if is_point else ""
        unit = "bits in a row" if isinstance(data, Bits) else "columns"
        if other.were_bits and not isinstance(data, Bits):
            hint = " Packed bytes must be wrapped in Bits."
        raise ValueError(
            f"{name} has {values.shape[1]} {unit}, but the data has {other.width}.{hint}"
        )

    if sparse or other.is_sparse:
        values = as_sparse(values, name, team)
        if not other.is_sparse:
            values = as_dense(values, name)
    gaps = has_gaps(other.cells)
    return values, check_magnitude(values, name, team, other.magnitude, 0, gaps), is_point


def _refuse_shape(values: Floats, name: str) -> NoReturn:
    hint = ""
    if values.ndim == 1:
        hint = " Reshape your data: to (-1, 1) for points of one column, or (1, -1) for one point."
    raise ValueError(
        f"{name} must be 2-D, a row for each point, but has shape {values.shape}.{hint}"
    )


def _refuse_magnitude(values: Any, magnitude: float, name: str, first_row: int) -> NoReturn:
    is_gap, entries = math.isnan(magnitude), values.data if is_sparse(values) else values
    position = first_true(np.isnan(entries) if is_gap else np.abs(entries) == magnitude)
    if is_sparse(values):
        position = (
            np.searchsorted(values.indptr, position[0], "right") - 1,
            values.indices[position],
        )
    where = place((first_row + position[0], position[1]))
    if is_gap:
        raise ValueError(
            f"{name} has NaN{where}. Fill the gaps with KNNImputer or, where a method takes any "
            "metric, use metric='nan_euclidean' or 'gower'."
        )
    if math.isinf(magnitude):
        raise ValueError(f"{name} has an infinite value{where}.")
    refuse_range(magnitude, name, where)


def refuse_range(magnitude: float, name: str, where: str = "") -> NoReturn:
    """Refuse data that is too large or too small."""
    raise ValueError(
        f"The largest magnitude in {name} is {magnitude:.3g}{where}, but must be between "
        f"{LEAST_MAGNITUDE} and {GREATEST_MAGNITUDE}. Rescale the data."
    )
