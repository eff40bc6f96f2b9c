"""Checks on ids, and on filters over them."""

from collections.abc import Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnkit._core.runtime.types import Ids

ID_LIMIT = 2**63
"""Every id is below this."""

IdCollection: TypeAlias = ArrayLike | Set[int]


def check_ids(ids: Any) -> Ids:
    """Validate ids to look up, in order and of any shape."""
    if isinstance(ids, Set):
        raise TypeError("ids must be in order, which a set is not. Pass a list or an array.")
    array = _as_array(ids, "ids")
    if array.size and array.dtype.kind not in "iu":
        hint = " For a mask, pass np.flatnonzero(mask)." if array.dtype == np.bool else ""
        raise TypeError(f"ids must be 64-bit integers, but has dtype {array.dtype}.{hint}")
    if array.size and array.dtype.kind == "u" and int(array.max()) >= ID_LIMIT:
        raise ValueError(
            f"ids holds {array.max()}, which is not in the index and cannot be: "
            "ids are below 2**63."
        )
    return array.astype(np.int64, order="C")


def check_distinct_ids(ids: Any) -> Ids:
    """Validate one id or any collection of distinct ones, and return them in 1-D."""
    flat = check_ids(list(ids) if isinstance(ids, Set) else ids).reshape(-1)
    _refuse_repeats(flat)
    return flat


def check_new_ids(ids: Any, n_rows: int) -> Ids:
    """Validate an id for each of some new rows, and return a copy of them."""
    array = check_ids(ids)
    if array.ndim > 1 or array.size != n_rows:
        raise ValueError(
            f"ids must have shape ({n_rows},), an id for each row of X, not {array.shape}."
        )
    flat = array.reshape(-1)
    if flat.min(initial=0) < 0:
        raise ValueError(f"ids must be at least 0, but holds {flat.min()}.")
    _refuse_repeats(flat)
    return flat


def check_where(where: Any, n_ids: int) -> np.ndarray[Any, Any]:
    """Validate a filter, and return it as a boolean mask over ids or as int64 ids, in 1-D."""
    array = _as_array(list(where) if isinstance(where, Set) else where, "where")
    if array.dtype == np.bool:
        if array.shape != (n_ids,):
            raise ValueError(
                f"where must have shape ({n_ids},), an entry for each id, not {array.shape}. "
                "It may also list the ids allowed, such as index.ids[mask]."
            )
        return np.ascontiguousarray(array)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(
            f"where must be a boolean mask over ids or integer ids, but has dtype {array.dtype}."
        )
    if array.ndim != 1:
        raise ValueError(
            f"where must be 1-D, one list of ids for all queries, but has shape {array.shape}."
        )
    if len(array) == n_ids > 2 and array.min() >= 0 and array.max() <= 1:
        raise ValueError(
            "where has a 0 or a 1 for each id, but integers are read as the ids allowed. "
            "For a mask, pass where.astype(bool)."
        )
    return array.astype(np.int64)  # too large an id turns negative, and so is still not found


def _as_array(values: Any, name: str) -> np.ndarray[Any, Any]:
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries.")
    return np.asarray(values)


def _refuse_repeats(ids: Ids) -> None:
    if len(ids) > 1:
        ascending = np.sort(ids)
        if (repeated := ascending[1:] == ascending[:-1]).any():
            raise ValueError(f"ids holds {ascending[np.argmax(repeated)]} more than once.")
