"""Validated rows under a metric: what engines and clusterings are built from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from nnkit._core.metric.embed import embed
from nnkit._core.runtime.arrays import copy_to, take
from nnkit._core.runtime.team import Team
from nnkit._core.sparse.gather import sparse_rows
from nnkit._metrics.gower import with_ranges
from nnkit._metrics.metric import Metric, check_place_order, metric_for, widened
from nnkit._metrics.parameters import given_params
from nnkit._metrics.table import cells_of
from nnkit._validation import (
    Bits,
    check_companion,
    check_latitude_first,
    check_table,
    check_team,
    from_words,
    is_sparse,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams
    from nnkit._validation import Columns


class Dataset(NamedTuple):
    """Validated rows, with their metric and the threads to use."""

    team: Team
    metric: Metric
    values: Floats
    """Of one of the `NARROW_DTYPES` only if `check_dataset` was asked to keep those. Under a metric
    that counts bits, zeros and ones are `Bits`, and their points are words."""
    columns: Columns
    is_ours: bool
    """Whether `values` may be kept; otherwise it may be the user's memory."""
    is_embedded: bool = False
    """Whether `values` has been through the metric's embedding already, if it has one."""

    @property
    def n_rows(self) -> int:
        """The number of points."""
        return len(self.values)

    def with_points(self, points: Floats) -> Dataset:
        """Return a dataset of these embedded points, which it may keep."""
        return self._replace(values=points, is_ours=True, is_embedded=True)

    def kept(self) -> Floats:
        """Return `values`, not embedded any further, in memory that is ours."""
        if self.is_ours:
            return self.values
        if self.columns.is_sparse:
            return self.values.copy()
        if self.metric.is_packed:
            bits: Any = self.values
            words = copy_to(np.empty(bits.words.shape, np.uint64), bits.words, self.team)
            return cast("Floats", from_words(words, bits.n_bits))
        copy = np.empty(self.values.shape, self.values.dtype)
        if self.values.itemsize < 4:
            return copy_to(copy, self.values, self.team)
        embed(self.values, None, copy, self.team)
        return copy

    def by_row(self, *, borrow: bool = False) -> Floats:
        """Return the embedded points, in memory that is ours unless it may be borrowed."""
        if self.metric.is_packed:
            return self.metric.points(self.values if borrow else self.kept(), "X", self.team)
        are_points = self.is_embedded or not self.metric.embedding
        if are_points and self.values.dtype.itemsize >= 4 and (self.is_ours or borrow):
            return self.values
        if self.columns.is_sparse:
            return self.metric.points(self.values, "X", self.team)
        return self.metric.new_points(self.values, self.team)


def check_dataset(
    X: ArrayLike,
    metric: MetricLike,
    p: float,
    params: MetricParams,
    n_jobs: int | None,
    *,
    sparse: bool = False,
    narrow: bool = False,
    name: str = "X",
) -> Dataset:
    """Validate the rows to search or to cluster. They may be sparse only if `sparse`.

    With `narrow`, which only an engine can take, float16 and 8-bit arrays are not widened.
    """
    team = check_team(n_jobs)
    values, columns, is_copy = table = check_table(
        X, name, team, sparse=sparse, narrow=narrow, cells=cells_of(metric)
    )
    if columns.cells == "mixed":
        params = with_ranges(given_params(params), [table])
    rule = metric_for(metric, p, columns.width, params, (values, team))
    if rule.takes_gaps:
        columns = columns._replace(categorical=rule.categorical)
    if rule.pole:
        check_latitude_first(X, name)
    rule.check(values, name)
    return Dataset(team, rule, values, columns, is_copy)


def joint_params(metric: str, params: MetricParams, X: Any, Y: Any, team: Team) -> MetricParams:
    """Return the parameters for comparing two tables, neither of which is the data.

    Gower's ranges and categories come from both.
    """
    if cells_of(metric) != "mixed":
        return params
    x, y = (
        check_table(*given, team, accept_point=True, cells="mixed")
        for given in ((X, "X"), (Y, "Y"))
    )
    check_companion(y.values, "Y", x.columns, team)
    return with_ranges(given_params(params), [x, y])


def check_queries(
    data: ArrayLike, name: str, columns: Columns, metric: Metric, team: Team, sparse: bool = True
) -> tuple[Floats, float, bool]:
    """Do as `check_companion` does, for rows that a metric will compare, and embed them."""
    values, magnitude, is_point = check_companion(data, name, columns, team, sparse)
    if metric.embedding or metric.record.counts_bits:
        check_place_order(metric.name, data, name)
        values = metric.points(values, name, team)
    return values, magnitude, is_point


def check_rows(
    data: ArrayLike, name: str, columns: Columns, metric: Metric, team: Team
) -> tuple[Floats, float]:
    """Validate rows that will join a table. Return them as given, and the joint magnitude."""
    values, magnitude, _ = check_companion(data, name, columns, team, True)
    if isinstance(values, Bits) and not metric.is_packed:
        values = widened(values)
    check_place_order(metric.name, data, name)
    metric.check(values, name)
    return values, magnitude


def take_rows(values: Floats, rows: Ids, team: Team | None = None) -> Floats:
    """Return some rows of a table of any kind."""
    if is_sparse(values):
        return sparse_rows(values, rows, team or Team(1))
    return take(values, rows, team or Team(1)) if type(values) is np.ndarray else values[rows]


def in_batches(values: Floats, size: int) -> Iterator[Floats]:
    """Yield a dense or sparse table in runs of rows: at least one run, of at least one row."""
    size = max(size, 1)
    return (values[first : first + size] for first in range(0, len(values) or 1, size))
