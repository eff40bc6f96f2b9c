"""What engines are built from."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from nnkit._core.kdtree.build import empty_points
from nnkit._core.metric.embed import embed
from nnkit._metric import Metric, check_place_order
from nnkit._validation import check_table, check_team

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats
    from nnkit._validation import Columns


class Source(NamedTuple):
    """Validated points, with their metric and the threads to use."""

    team: Team
    metric: Metric
    values: Floats
    columns: Columns
    is_ours: bool = True
    """Whether `values` may be kept; otherwise it may be the user's memory."""
    is_embedded: bool = True
    """Whether `values` holds the points that kernels compare."""

    @property
    def n_rows(self) -> int:
        """The number of points."""
        return len(self.values)

    def kept(self) -> Floats:
        """Return `values`, not embedded any further, in memory that is ours."""
        return self.values if self.is_ours else self.values.copy()

    def by_row(self, *, borrow: bool = False) -> Floats:
        """Return the embedded points, in memory that is ours unless it may be borrowed."""
        if self.is_embedded and (self.is_ours or borrow):
            return self.values
        if self.columns.is_sparse:
            return self.metric.points(self.values, "X", self.team)
        return self.metric.new_points(self.values, self.team)

    def by_column(self) -> Floats:
        """Return the embedded points in new memory, laid out for a tree."""
        if not self.is_embedded:
            return self.metric.new_points(self.values, self.team, empty_points)
        points = empty_points(len(self.values), self.values.shape[1], self.values.dtype)
        embed(self.values, None, points, self.team)
        return points


def check_source(
    X: ArrayLike, metric: str, p: float, n_jobs: int | None, verbose: bool, *, sparse: bool = False
) -> Source:
    """Validate the arguments that any index is built from. X may be sparse only if `sparse`."""
    team = check_team(n_jobs, verbose)
    values, columns, is_copy = check_table(X, "X", team, sparse=sparse)
    rule = Metric(metric, p, columns.width)
    check_place_order(rule.name, X, "X")
    rule.check(values, "X")
    return Source(team, rule, values, columns, is_copy, not rule.is_angular)
