"""Reading tables that have gaps, and those that also hold categories, as floats.

A gap becomes NaN. A piece of text becomes a code that depends on nothing but the text, so there is
no list of categories to keep, and two that were never seen before still differ from each other.
"""

from collections.abc import Container
from datetime import date, datetime, timedelta
from hashlib import blake2b
from typing import Any, Literal, TypeAlias

import numpy as np

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats
from nnkit._validation._bits import as_bits_or_floats
from nnkit._validation._names import column_labels
from nnkit._validation._numbers import as_array, as_floats, columns_of, is_frame

Cells: TypeAlias = Literal["numbers", "gaps", "mixed", "bits"]
"""What a table may hold: numbers; numbers and gaps; those, categories, text and dates; or numbers
that become `Bits` if they are all 0 and 1."""


_GAP_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
# How the categorical dtypes of pandas, polars and Arrow begin, in lower case.
_CATEGORY_TYPES = ("categor", "enum", "dictionary")
_CODE_BITS = 52
# A shorter column is read faster than pandas finds its distinct values.
_LEAST_CODED = 1000


def has_gaps(cells: Cells) -> bool:
    """Say whether such cells may be missing."""
    return cells in ("gaps", "mixed")


def read_cells(
    data: Any,
    name: str,
    cells: Cells,
    categorical: Container[int] | None = None,
    team: Team | None = None,
) -> tuple[Floats, bool, tuple[int, ...]]:
    """Do as `as_floats` does, and also return the columns that hold text or categories.

    If the `categorical` columns are known already, no other may hold text.
    """
    if cells == "numbers":
        return *as_floats(data, name, team), ()
    if cells == "bits":
        return *as_bits_or_floats(data, name), ()
    if is_frame(data) and len(column_labels(data)) and not _is_plain(data):
        labels, columns, shape = list(column_labels(data)), columns_of(data), data.shape
    else:
        array = (_unmasked if type(data).__name__ == "MaskedArray" else as_array)(data, name)
        if array.dtype.kind not in "OSTUmM" or array.ndim not in (1, 2) or array.size == 0:
            return *as_floats(array, name, team), ()
        labels, shape = list(range(array.shape[-1])), array.shape
        columns = list(np.atleast_2d(array).T)

    parts, found = [], []
    for j, (label, column) in enumerate(zip(labels, columns, strict=True)):
        where = f"Column {label!r} of {name}"
        numbers, has_text = _read_coded(column, where, cells == "mixed")
        if has_text and categorical is not None and j not in categorical:
            raise TypeError(f"{where} has text, but the data has numbers there.")
        kind = getattr(column, "dtype", None) or column.type
        if has_text or str(kind).lower().startswith(_CATEGORY_TYPES):
            found.append(j)
        parts.append(numbers)
    return np.stack(parts, 1).reshape(shape), True, tuple(found)


def is_gap(item: Any) -> bool:
    """Say whether this is NaN, None, or another library's mark for a missing value."""
    is_float = isinstance(item, float | np.floating)
    return bool(np.isnan(item)) if is_float else type(item).__name__ in _GAP_TYPES


def _is_plain(frame: Any) -> bool:
    """Say whether a frame is one NumPy array of numbers, which need not be read by column."""
    kinds = set(frame.dtypes) if hasattr(frame, "iloc") else ()
    return len(kinds) == 1 and all(isinstance(x, np.dtype) and x.kind in "biuf" for x in kinds)


def _unmasked(array: Any, name: str) -> Any:
    is_numeric = array.dtype.kind in "biuf"
    values = as_floats(array.filled(0), name)[0] if is_numeric else array.data.astype(object)
    return np.where(array.mask, np.float32("nan"), values)


def _read_coded(column: Any, where: str, mixed: bool) -> tuple[Floats, bool]:
    """Do as `_read_column` does. pandas' own text and categories need no object for each cell."""
    is_own = hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype)
    if not (is_own and column.dtype.kind == "O" and len(column) >= _LEAST_CODED):
        return _read_column(np.asarray(column), where, mixed)
    codes, distinct = column.array.factorize(use_na_sentinel=False)
    numbers, has_text = _read_column(np.asarray(distinct), where, mixed)
    return numbers[codes], has_text


def _read_column(column: Any, where: str, mixed: bool) -> tuple[Floats, bool]:
    """Return a 1-D array as floats, and whether it held text."""
    if column.dtype.kind in "mM" and mixed:
        return _seconds(column), False
    if column.dtype.kind not in "OSTU":
        return as_floats(column, where)[0], False
    items = column.tolist()
    try:
        distinct = set(items)
    except TypeError as error:
        raise TypeError(
            f"{where} has an unhashable value. Each cell of this argument must be "
            f"{'a string or a number' if mixed else 'no string or container, but a number'}."
        ) from error
    numbers = {item: _read_item(item, where, mixed) for item in distinct}
    has_text = any(isinstance(item, str | bytes) for item in distinct)
    return np.fromiter(map(numbers.__getitem__, items), np.float64, len(items)), has_text


def _read_item(item: Any, where: str, mixed: bool) -> float:
    if type(item) is float:
        return item
    if is_gap(item):
        return np.nan
    if mixed and isinstance(item, str | bytes):
        text = item.encode(errors="surrogatepass") if isinstance(item, str) else item
        digest = int.from_bytes(blake2b(text, digest_size=8).digest())
        return float(1 << _CODE_BITS | digest >> 64 - _CODE_BITS)
    if mixed and isinstance(item, datetime) and item.tzinfo is not None:
        return item.timestamp()
    if mixed and isinstance(item, date | np.datetime64):
        return float(_seconds(np.datetime64(item)))
    if mixed and isinstance(item, timedelta | np.timedelta64):
        return float(_seconds(np.timedelta64(item)))
    return float(as_floats(np.array(item, object), where)[0])


def _seconds(times: Any) -> Floats:
    """Return durations, or dates since 1970, in seconds."""
    spans = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(spans / np.timedelta64(1, "s"))
