"""Metrics by name, and the embeddings that turn the angular ones into Euclidean problems."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._core.metric.distance import Distance
from nnkit._core.metric.embed import embed
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats
from nnkit._core.sparse.rows import directions
from nnkit._validation import check_choice, check_latitude_first, check_real, is_sparse

METRIC_NAMES = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "manhattan": "manhattan",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "chebyshev": "chebyshev",
    "minkowski": "minkowski",
    "cosine": "cosine",
    "haversine": "haversine",
    "geo_km": "geo_km",
}
SPARSE_METRICS = ("euclidean", "sqeuclidean", "cosine")
_SPECIAL_POWERS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
# The pole in float32 radians is a little beyond the one in float64.
POLES = {"haversine": float(np.float32(math.pi / 2)), "geo_km": 90.0}


def check_place_order(metric: Any, data: Any, name: str) -> None:
    """Refuse a frame of longitudes and latitudes, if `metric` would read them the other way."""
    if isinstance(metric, str) and metric in POLES:
        check_latitude_first(data, name)


def _empty_rows(n: int, d: int, dtype: np.dtype[Any]) -> Floats:
    return np.empty((n, d), dtype=dtype)


class Metric:
    """A validated metric, for points of `n_features` columns."""

    def __init__(self, metric: Any, p: Any, n_features: int) -> None:
        self.name = METRIC_NAMES[check_choice(metric, "metric", METRIC_NAMES)]
        self.p = check_real(p, "p", 1)
        if self.name == "minkowski":
            self.name = _SPECIAL_POWERS.get(self.p, self.name)
        elif self.p != 2 and _SPECIAL_POWERS.get(self.p) != self.name:
            raise ValueError(f"p={p} needs metric='minkowski'; metric={metric!r} has no power.")

        if self.name in POLES and n_features != 2:
            raise ValueError(
                f"metric={metric!r} needs 2 columns, latitude and longitude, not {n_features}."
            )
        self.is_angular = self.name == "cosine" or self.name in POLES
        # A direction has one more coordinate, which marks zero rows; a place has three.
        self.n_coordinates = n_features + self.is_angular
        self.distance = Distance(self.name, self.p, self.n_coordinates)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that name this metric to a public function."""
        return {"metric": self.name, "p": self.p if self.name == "minkowski" else 2}

    def __reduce__(self) -> tuple[Any, ...]:
        return Metric, (*self.options.values(), self.n_coordinates - self.is_angular)

    def check(self, values: Floats, name: str, first_row: int = 0) -> None:
        """Refuse points that the metric has no meaning for."""
        if self.name not in SPARSE_METRICS and is_sparse(values):
            raise ValueError(
                f"{name} is sparse, which needs metric='euclidean', 'sqeuclidean' or 'cosine'. "
                f"For {self.name!r}, pass dense arrays."
            )
        if self.name not in POLES:
            return
        beyond = np.abs(values[:, 0]) > POLES[self.name]
        if beyond.any():
            row = np.argmax(beyond)
            expected = "-90 to 90 degrees. Are the columns swapped? Latitude comes first."
            if self.name == "haversine":
                expected = (
                    "-pi/2 to pi/2 radians. For degrees, use metric='geo_km'. "
                    "If the columns are swapped, put latitude first."
                )
            raise ValueError(
                f"{name} has latitude {values[row, 0]:g} at row {first_row + row}, column 0, "
                f"outside {expected}"
            )

    def points(self, values: Floats, name: str, team: Team) -> Floats:
        """Return the points that kernels compare: `values` itself, unless the metric embeds it."""
        if not self.is_angular:
            return values
        self.check(values, name)
        return directions(values) if is_sparse(values) else self.new_points(values, team)

    def new_points(
        self,
        values: Floats,
        team: Team,
        allocate: Callable[[int, int, np.dtype[Any]], Floats] = _empty_rows,
    ) -> Floats:
        """Return the points for checked `values` in new memory, laid out by `allocate`."""
        dtype = np.dtype(np.float64) if self.is_angular else values.dtype
        points = allocate(len(values), self.n_coordinates, dtype)
        embed(values, self.name, points, team)
        return points
