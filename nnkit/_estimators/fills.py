"""Sets aside the rows that hold fill values, beside which the others would round to nothing."""

from __future__ import annotations

import math
import warnings
from functools import partial
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from nnkit._metrics.dataset import Dataset
from nnkit._streaming import ArrayBlocks
from nnkit._validation import (
    FILL_RATIO,
    LEAST_ORDINARY,
    least_fill,
    may_hold_fills,
    row_magnitudes,
    top_magnitudes,
)

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids, Mask
    from nnkit._streaming import Block, Blocks


def without_fills(
    data: Blocks, *, unless_one_column: bool = False, stacklevel: int | None = 5
) -> tuple[Blocks, Mask | None]:
    """Return the rows that hold no fill value and their mask, or else `data` itself and None.

    Fill values in one column take one singular vector, and leave the others accurate. There is
    no warning if `stacklevel` is None.
    """
    if not may_hold_fills(data.columns.magnitude):
        return data, None
    if (least := least_fill(data.reduce(_tops, add))) == math.inf:
        return data, None
    counts, firsts, columns, are_marked = zip(
        *data.reduce(partial(_places, least), add), strict=True
    )
    n_filled, n_columns = sum(counts), len(np.unique(np.concatenate(columns)))
    are_fills = all(are_marked) and data.n_rows - n_filled >= LEAST_ORDINARY
    if not are_fills or (unless_one_column and n_columns == 1):
        return data, None
    fault = (
        f"X has fill values of magnitude {least:g} or more in {n_filled:,} of its rows, starting "
        f"with row {min(firsts)}. They would swamp the other rows"
    )
    if not (isinstance(data, ArrayBlocks) and data.size >= data.n_rows):
        raise ValueError(f"{fault}. Drop or replace them first.")
    if stacklevel is not None:
        warnings.warn(f"{fault}, so those rows are left out of the fit.", stacklevel=stacklevel)
    magnitudes = row_magnitudes(data.array)
    kept = magnitudes < least
    ordinary = data.columns._replace(magnitude=float(magnitudes[kept].max()))
    return ArrayBlocks(data.array[kept], ordinary, data.team), kept


def is_ordinary(data: object, *, warns: bool = False) -> Mask | None:
    """Mark a dataset's rows without fill values, if others have any that its metric makes far."""
    if not isinstance(data, Dataset) or data.metric.power is None or data.metric.is_unit:
        return None
    blocks = ArrayBlocks(data.values, data.columns, data.team)
    return without_fills(blocks, stacklevel=4 if warns else None)[1]


def _tops(block: Block) -> list[Doubles]:
    return [top_magnitudes(block.values, block.columns.magnitude)]


def _places(least: float, block: Block) -> list[tuple[int, int, Ids, bool]]:
    """Describe the rows with a fill value, if there are any: their number, the first, the columns.

    Also say whether their other values are ordinary. A row that is merely large has some between.
    """
    rows = np.flatnonzero(row_magnitudes(block.values) >= least)
    if not len(rows):
        return []
    sizes = abs(block.values[rows])
    columns = (sizes >= least).nonzero()[1]
    are_marked = bool((sizes >= least / FILL_RATIO).sum() == len(columns))
    return [(len(rows), block.first + int(rows[0]), np.unique(columns), are_marked)]
