"""What an index needs of its data structure."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Steps

Settings: TypeAlias = dict[str, Any]
"""Named JSON values and arrays."""


class Engine(Protocol):
    """A searchable set of embedded points. Arguments are valid, and neither side is empty.

    Points are known by row: 0, 1, 2 and on, in order of arrival. `queries` of None stands for the
    points themselves, and the answers for deleted rows then mean nothing. `magnitude` is the
    largest coordinate on either side, and `allowed` is a mask over rows.
    """

    dtype: np.dtype[Any]
    most_deleted: float
    """The share of deleted rows beyond which a new engine is better."""

    def nearest(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
    ) -> None:
        """Fill the (m, k) outputs. The points themselves each skip their own row."""

    def within(
        self,
        queries: Floats | None,
        magnitude: float,
        allowed: Mask | None,
        radii: Doubles,
        hits: Hits,
    ) -> None:
        """Give `hits` the points within each query's radius."""

    def points(self) -> Floats:
        """Return every row's point, perhaps as a view."""

    def plan_insert(self, points: Floats, magnitude: float) -> Steps | None:
        """Get ready to add rows of the engine's dtype, changing no answer until the steps run.

        None asks for a new engine instead.
        """

    def plan_delete(self, rows: Ids) -> Steps | None:
        """Likewise, for deleting ascending rows."""
