"""The points that kernels compare under the metrics that count bits."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnkit._validation import Bits, is_sparse, pack_binary

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Sparse, Values


def are_words(values: Any) -> bool:
    """Say whether these are packed points already. No validated table has their dtype."""
    return bool(values.dtype == np.uint64)


def packed_points(values: Values | Bits, name: str, metric: str, keeps_values: bool) -> Values:
    """Return the words of dense rows, or sparse rows of ones.

    If the metric `keeps_values` and the rows are not all 0 and 1, they become float32 instead, with
    a 2 for each other value.
    """
    if isinstance(values, Bits):
        return values.words
    if are_words(values):
        return values
    if is_sparse(values):
        if keeps_values or (cast("Sparse", values).data == 1).all():
            return values
    elif (bits := pack_binary(values)) is not None:
        return bits.words
    if keeps_values:
        return np.where((values == 0) | (values == 1), values, 2).astype(np.float32)
    warnings.warn(
        f"{name} has values other than 0 and 1, and metric={metric!r} takes each for a 1. Pass "
        f"{name} != 0 if that is meant, or Bits({name}) if its bytes are packed bits.",
        stacklevel=1,
    )
    if is_sparse(values):
        return cast("Values", abs(cast("Sparse", values).sign()))
    return packed_points(values != 0, name, metric, False)


def check_padding(words: Any, n_bits: int) -> None:
    """Refuse saved words that have bits beyond the end of a row."""
    spare = np.packbits(np.arange(64) > (n_bits - 1) % 64).view(np.uint64)
    if spare and (words[:, -1] & spare).any():
        raise ValueError("its rows have more bits than columns")
