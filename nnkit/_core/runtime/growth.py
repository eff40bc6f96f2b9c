"""Arrays that grow at one end."""

import math
from typing import Any, TypeVar, cast

import numpy as np

from nnkit._core.runtime.team import aligned_zeros

_Array = TypeVar("_Array", bound=np.ndarray[Any, Any])


def with_room(array: _Array, n: int) -> _Array:
    """Return `array` if it has n rows to write to, or else a copy followed by spare zeros."""
    if n <= len(array) and array.flags.writeable:
        return array
    shape = (max(n, len(array) + len(array) // 2), *array.shape[1:])
    longer = aligned_zeros(math.prod(shape), array.dtype).reshape(shape)
    longer[: len(array)] = array
    return cast(_Array, longer)


def read_only(array: _Array) -> _Array:
    """Return a view that `with_room` copies before anything is written."""
    view = array.view()
    view.flags.writeable = False
    return view
