"""The blocks of a Dask array. Tasks are pure, so Dask can run any of them again.

An array that has crossed the network is a view of a message, at any offset. Kernels need theirs
aligned, so whatever arrives passes through `aligned`.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import futures_of

from nnkit._core.runtime.team import Team
from nnkit._linalg.serial import serial_blas
from nnkit._pickling import aligned
from nnkit._streaming import Block, Blocks, Result
from nnkit._validation import (
    GREATEST_MAGNITUDE,
    Columns,
    as_floats,
    check_dense,
    check_table,
    column_names,
    joint_magnitude,
    measure_block,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.types import Doubles, Floats, Ids

# Results that one task combines.
_FAN_IN = 8


class Opaque:
    """A function that Dask is not to look into, or to hash."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.function = aligned(state["function"])


def shared(function: Callable[..., Any]) -> Any:
    """Return a function, with all that it holds, as one entry of a graph for many tasks to use."""
    return dask.delayed(Opaque(function), traverse=False)


def task(function: Callable[..., Any], *args: Any) -> Any:
    """Return a call that is yet to be made."""
    return dask.delayed(function)(*args)


def combined(parts: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the results of tasks in order, by a tree of tasks."""
    function = shared(functools.partial(_fold, combine))
    while len(parts) > 1:
        groups = range(0, len(parts), _FAN_IN)
        parts = [task(call, function, *parts[first : first + _FAN_IN]) for first in groups]
    return parts[0]


def require_open_client(held: Any, what: str, advice: str) -> None:
    """Refuse to use what was held on the workers of a client that has closed."""
    if any(x.client is None or x.client.status == "closed" for x in futures_of(held)):
        raise RuntimeError(f"{what} were held by a Dask client that has closed. {advice}")


class _Part(NamedTuple):
    values: Any
    first: int
    size: int
    weights: Any = None


class DaskBlocks(Blocks):
    """A Dask array's chunks of whole rows. To `keep` them is to hold them on the workers.

    Dask gives each task one thread, so a kernel takes more only if `n_jobs` counts them.
    """

    def __init__(self, X: Any, team: Team, *, keep: bool, beside: float = 0) -> None:
        check_dense(X, "X")
        if column_names(X) is None:
            array = da.asanyarray(X)
        else:  # a frame's own conversion would round large integers beside floats
            is_lazy = dask.is_dask_collection(X)
            array = X.map_partitions(_values_of) if is_lazy else da.asanyarray(_values_of(X))
        if array.ndim != 2 or array.shape[1] == 0:
            check_table(np.broadcast_to(0.0, np.nan_to_num(array.shape).astype(int)), "X", team)
        array = array.rechunk({1: -1})
        array = array.persist() if keep else array
        self.array = array.compute_chunk_sizes() if np.isnan(array.shape).any() else array
        self.n_rows, self.team = self.array.shape[0], team
        self.threads = max(team.n_jobs, 1)

        sizes, chunks = self.array.chunks[0], _chunks(self.array)
        firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        self._parts = [_Part(*part) for part in zip(chunks, firsts, sizes, strict=True) if part[2]]
        found = dask.compute(*(task(_measure, part.values, part.first) for part in self._parts))
        magnitude = joint_magnitude([*found, beside], "X")
        self.columns = Columns(self.array.shape[1], column_names(X), magnitude)

    def each(self, function: Callable[[Block], Any]) -> list[Any]:
        """Return a task for each block."""
        work = shared(functools.partial(_on_block, function, self.columns, self.threads))
        return [task(call, work, part.values, part.first, part.weights) for part in self._parts]

    def reduce(
        self, function: Callable[[Block], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        result: Result = aligned(combined(self.each(function), combine).compute())
        return result

    def collect(self, function: Callable[[Block], Any]) -> Any:
        no_rows = as_floats(np.empty((0, self.columns.width), self.array.dtype), "X")[0]
        like = function(Block(no_rows, 0, None, self.columns, Team(1)))
        pieces = [
            da.from_delayed(result, (part.size, *like.shape[1:]), meta=like)
            for result, part in zip(self.each(function), self._parts, strict=True)
        ]
        return da.concatenate(pieces) if pieces else da.from_array(like)

    def take(self, rows: Ids) -> Floats:
        return as_floats(self.array[rows].compute(), "X")[0]

    def weigh(self, sample_weight: Any, check: Callable[[Any, int], Doubles | None]) -> float:
        if not dask.is_dask_collection(sample_weight):
            sample_weight = check(sample_weight, self.n_rows)
        weights = da.asanyarray(sample_weight).astype(np.float64)
        if np.isnan(weights.shape).any():
            weights.compute_chunk_sizes()
        if weights.shape != (self.n_rows,):
            raise ValueError(
                f"sample_weight must have shape ({self.n_rows},), not {weights.shape}."
            )
        weights = weights.rechunk((tuple(part.size for part in self._parts),)).persist()
        least, largest = dask.compute(weights.min(), weights.max())
        if not 0 <= least <= largest <= GREATEST_MAGNITUDE or largest == 0:
            raise ValueError(
                f"sample_weight must be from 0 to 1e150, and not all zero, but is from {least} to "
                f"{largest}."
            )
        chunks = zip(self._parts, _chunks(weights), strict=True)
        self._parts = [part._replace(weights=chunk) for part, chunk in chunks]
        return float(largest)


def _values_of(frame: Any) -> Floats:
    return as_floats(frame, "X")[0]


def _chunks(array: Any) -> Any:
    # An optimised graph would not keep persisted chunks alive.
    return array.to_delayed(optimize_graph=False).ravel()


def call(work: Opaque, *args: Any) -> Any:
    """Call a `shared` function."""
    return work.function(*aligned(args))


def _fold(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(combine, results)


def _measure(values: Any, first: int) -> float:
    return measure_block(values, first, "X", Team(1))


def _on_block(
    function: Callable[[Block], Any],
    columns: Columns,
    threads: int,
    values: Any,
    first: int,
    weights: Doubles | None,
) -> Any:
    with serial_blas():
        return function(Block(as_floats(values, "X")[0], first, weights, columns, Team(threads)))
