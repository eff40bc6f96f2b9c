"""Reading any container of numbers as floats, without changing a value unnoticed."""

import math
from numbers import Complex, Integral, Number, Real
from typing import Any

import numpy as np

from nnkit._core.metric.embed import embed
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats
from nnkit._core.system.limits import fits
from nnkit._validation._errors import WrongTypeError
from nnkit._validation._names import column_labels

_Array = np.ndarray[Any, np.dtype[Any]]

# Every integer up to this magnitude is a float64.
_EXACT_INTEGERS = 2**53
_SHORT_LIST = 32

_REFUSED_KINDS = {
    "m": "durations",
    "M": "dates",
    "S": "text",
    "T": "text",
    "U": "text",
    "V": "records",
}


def place(position: tuple[Any, ...]) -> str:
    """Describe an index into an array, for an error message."""
    if len(position) == 2:
        return f" at row {position[0]}, column {position[1]}"
    return f" at position {', '.join(map(str, position))}" if position else ""


def first_true(mask: _Array) -> tuple[Any, ...]:
    """Return the index of the first true entry."""
    return np.unravel_index(np.argmax(mask), mask.shape)


def is_stored(dtype: np.dtype[Any]) -> bool:
    """Say whether this is the native float32 or float64."""
    # Equality would admit a long double of 8 bytes, as on Windows, which `np.linalg` refuses.
    return dtype.char in "df" and dtype.isnative


def as_floats(data: Any, name: str, team: Team | None = None) -> tuple[Floats, bool]:
    """Return `data` as a C-contiguous float32 or float64 array, and whether that is a copy.

    Any `team` shares the copying of floats that are stored by column, as a frame's are.
    """
    if type(data) in (list, tuple) and len(data) < _SHORT_LIST and all(map(_is_plain, data)):
        return np.array(data, np.float64), True  # the checks below cost more than one query
    array = data if type(data) is np.ndarray else as_array(data, name)
    if is_stored(array.dtype) and array.flags.aligned:
        if array.flags.c_contiguous:
            return array, False
        if team is not None and array.ndim == 2:
            embed(array, None, rows := np.empty(array.shape, array.dtype), team)
            return rows, True
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "O":
        return _from_objects(array, name), True
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if kind in _REFUSED_KINDS:
        raise WrongTypeError(f"{name} holds {_REFUSED_KINDS[kind]}, but must hold real numbers.")

    narrow = size <= (4 if kind == "f" else 2)
    with np.errstate(over="ignore"):  # a long double that overflows is reported as infinite
        floats = np.require(array, np.float32 if narrow else np.float64, ["C", "A"])
    if kind in "iu" and size == 8:
        _check_integers(array, floats, name)
    return floats, floats.flags.owndata and not np.may_share_memory(floats, array)


def _is_plain(item: Any) -> bool:
    return isinstance(item, float) or (type(item) is int and abs(item) <= _EXACT_INTEGERS)


def is_sparse(data: Any) -> bool:
    """Say whether this is one of SciPy's sparse types, without importing them."""
    return hasattr(data, "tocsr") and hasattr(type(data), "nnz")


def check_dense(data: Any, name: str) -> None:
    """Refuse sparse data."""
    if is_sparse(data):
        raise WrongTypeError(
            f"{name} is sparse, but must be dense here. {dense_advice(data, name)} Sparse rows "
            "work in BruteForce and most estimators, with Euclidean, cosine, Manhattan or boolean "
            "metrics, and in PCA, TruncatedSVD and NMF."
        )


def dense_advice(matrix: Any, name: str) -> str:
    """Say how to get dense rows from sparse ones, given the memory that they would take."""
    n_bytes = 8 * math.prod(matrix.shape)  # most are read as float64
    if fits(2 * n_bytes):  # and copied once
        return f"Pass {name}.toarray()."
    return f"Its zeros would take {n_bytes / 1e9:,.1f} GB, so reduce it by TruncatedSVD first."


def as_array(data: Any, name: str) -> _Array:
    """Return any dense container as an array, of whatever dtype keeps its values."""
    check_dense(data, name)
    check_unmasked(data, name)
    if _has_mixed_types(data):
        return _from_columns(data, name)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None

    # NumPy finds one dtype for a mixed list, turning numbers into text or integers into floats.
    if isinstance(data, list | tuple) and (
        array.dtype.kind in "SUc"
        or (array.dtype == np.float64 and (np.abs(array) >= _EXACT_INTEGERS).any())
    ):
        return np.array(data, dtype=object)
    return array


def check_unmasked(data: Any, name: str) -> None:
    """Refuse masked entries, whose hidden values NumPy would otherwise read."""
    if isinstance(data, list | tuple):
        if any(type(row).__name__ == "MaskedArray" for row in data):
            check_unmasked(np.ma.array(data), name)
    elif isinstance(data, np.ndarray) and hasattr(data, "mask") and np.ma.is_masked(data):
        raise ValueError(f"{name} has a masked entry{place(first_true(np.ma.getmaskarray(data)))}.")


def columns_of(frame: Any) -> list[Any]:
    """Return the columns of a pandas, Dask, polars or Arrow frame."""
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return list(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def is_frame(data: Any) -> bool:
    """Say whether this is a table that `columns_of` can take apart."""
    return hasattr(type(data), "columns") and len(data.shape) == 2


def _has_mixed_types(data: Any) -> bool:
    if hasattr(type(data), "column_names"):
        return len(set(data.schema.types)) > 1
    return is_frame(data) and len(set(getattr(data, "dtypes", ()))) > 1


def _from_columns(frame: Any, name: str) -> _Array:
    """Convert a frame of mixed dtypes column by column: its own conversion would round."""
    labelled = zip(column_labels(frame), columns_of(frame), strict=True)
    return np.stack([as_floats(x, f"Column {label!r} of {name}")[0] for label, x in labelled]).T


def _check_integers(integers: _Array, floats: Floats, name: str) -> None:
    if floats.size == 0 or max(floats.max(), -floats.min()) < _EXACT_INTEGERS:
        return
    # The dtype's largest values round up to a float that does not convert back.
    too_large = floats >= float(np.iinfo(integers.dtype).max)
    changed = too_large | (np.where(too_large, 0, floats).astype(integers.dtype) != integers)
    if changed.any():
        position = first_true(changed)
        raise _inexact(name, integers[position], position)


def _inexact(name: str, integer: Any, position: tuple[Any, ...]) -> ValueError:
    shown = integer if abs(int(integer)) < 10**30 else "of over 30 digits"
    return ValueError(
        f"{name} has the integer {shown}{place(position)}, which float64 cannot hold exactly. "
        "Subtract an offset, or convert to float to accept the rounding."
    )


def _from_objects(array: _Array, name: str) -> Floats:
    floats = np.empty(array.shape)
    for position, item in np.ndenumerate(array):
        # Decimal is a Number, but neither Real nor Complex.
        real = isinstance(item, Real | np.bool) or (
            isinstance(item, Number) and not isinstance(item, Complex)
        )
        if not real or isinstance(item, np.timedelta64):
            kind = "text" if isinstance(item, str | bytes) else f"a {type(item).__name__}"
            raise WrongTypeError(
                f"{name} has {kind} ({item!r:.40}){place(position)}, but this argument must be "
                "real. Convert a string or any other object to a number first."
            )
        if isinstance(item, Integral):
            integer = int(item)
            if integer.bit_length() > 1023 or float(integer) != integer:
                raise _inexact(name, integer, position)
        floats[position] = item
    return floats
