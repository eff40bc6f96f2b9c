"""Tables that are worked on a block of rows at a time, so that they need not fit in memory."""

from __future__ import annotations

import functools
import mmap
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from nnkit._core.system.limits import require_memory
from nnkit._validation import Columns, as_floats, joint_magnitude, measure_block

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids

Result = TypeVar("Result")

# 64 MB of float64. Kernels keep about as much for each row as it would take to add 8 columns.
BLOCK_VALUES, _ROW_OVERHEAD = 1 << 23, 8
# Blocks of whole slabs leave the moments kernel's float32 sums as they are for a whole array.
_SLAB = 2048


class Block(NamedTuple):
    """Some validated rows, with what a kernel needs to know of their table."""

    values: Floats
    first: int
    weights: Doubles | None
    columns: Columns
    team: Team

    @property
    def rows(self) -> slice:
        """Its place in the table."""
        return slice(self.first, self.first + len(self.values))


class Blocks(ABC):
    """A validated table, wherever its rows are."""

    array: Any
    """The table as it was given."""
    n_rows: int
    columns: Columns
    team: Team

    @abstractmethod
    def reduce(
        self, function: Callable[[Block], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply a function to each block, none being empty, and combine the results in order."""

    @abstractmethod
    def collect(self, function: Callable[[Block], Any]) -> Any:
        """Return the array that has a function's row of results for each row of the table."""

    @abstractmethod
    def take(self, rows: Ids) -> Floats:
        """Return a few rows."""

    @abstractmethod
    def weigh(self, sample_weight: Any, check: Callable[[Any, int], Doubles | None]) -> float:
        """Give the blocks weights, which `check` validates for n rows, and return the largest."""


class ArrayBlocks(Blocks):
    """The blocks of a NumPy array, of any dtype and order. Each is converted when it is read.

    Validated sparse rows are one block.
    """

    def __init__(self, array: Any, columns: Columns, team: Team, size: int | None = None) -> None:
        self.array, self.n_rows, self.columns, self.team = array, len(array), columns, team
        self.size = size or max(len(array), 1)
        self.weights: Doubles | None = None

    def __iter__(self) -> Iterator[Block]:
        return self.in_runs(self.size)

    def in_runs(self, size: int) -> Iterator[Block]:
        """Yield blocks of this many rows."""
        for first in range(0, self.n_rows, size):
            rows = slice(first, first + size)
            weights = None if self.weights is None else self.weights[rows]
            values = self.array
            if not self.columns.is_sparse:
                values = as_floats(values[rows], "X", self.team)[0]
            yield Block(values, first, weights, self.columns, self.team)

    def reduce(
        self, function: Callable[[Block], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        return functools.reduce(combine, map(function, self))

    def collect(self, function: Callable[[Block], Any]) -> Any:
        out = None
        for block in self:
            part = function(block)
            if out is None:
                require_memory(self.n_rows * part[0].nbytes, "The result", "Work in batches.")
                out = np.empty((self.n_rows, *part.shape[1:]), part.dtype)
            out[block.rows] = part
        return out

    def take(self, rows: Ids) -> Floats:
        return as_floats(self.array[rows], "X")[0]

    def weigh(self, sample_weight: Any, check: Callable[[Any, int], Doubles | None]) -> float:
        self.weights = check(sample_weight, self.n_rows)
        return 0 if self.weights is None else float(self.weights.max())


def block_rows(width: int) -> int:
    """Return the rows in a block of this many columns."""
    rows = max(BLOCK_VALUES // (width + _ROW_OVERHEAD), 1)
    return rows - rows % _SLAB or rows


def is_streamed(data: Any) -> bool:
    """Say whether this is a memory-mapped table of more than one block, or a view of one."""
    if not isinstance(data, np.ndarray) or data.base is None or data.ndim != 2:
        return False
    if data.size == 0 or len(data) <= block_rows(data.shape[1]):
        return False
    while isinstance(data, np.ndarray | memoryview):
        data = data.obj if isinstance(data, memoryview) else data.base
    return isinstance(data, mmap.mmap)


def stream(array: Any, name: str, team: Team, beside: float = 0) -> ArrayBlocks:
    """Validate a table that `is_streamed`, in one pass. `beside` is another table's magnitude."""
    n, d = array.shape
    size = block_rows(d)
    found = [measure_block(array[i : i + size], i, name, team) for i in range(0, n, size)]
    return ArrayBlocks(array, Columns(d, None, joint_magnitude([*found, beside], name)), team, size)
