"""The user's own metric: a function of two rows, or a scikit-learn `DistanceMetric`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from nnkit._validation import GREATEST_MAGNITUDE

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles

# How far below 0 a formula such as 1 - u.v may round, even in float32.
_ROUNDING = 1e-6


class DistanceMetric(Protocol):
    """What is used of scikit-learn's class of this name."""

    def pairwise(self, X: Any, Y: Any, /) -> Any:
        """Return the distance from each row of X to each row of Y."""


MetricLike: TypeAlias = str | Callable[..., Any] | DistanceMetric
"""A user's `metric`."""


def is_own(metric: object) -> bool:
    """Say whether a metric is the user's own, and not the name of one."""
    return callable(metric) or hasattr(metric, "pairwise")


class OwnMetric:
    """Measures for the kernels, and checks every answer."""

    def __init__(self, metric: Any, keywords: dict[str, Any]) -> None:
        if keywords and not callable(metric):
            raise ValueError("A DistanceMetric holds its own parameters, so give no metric_params.")
        self._metric, self._keywords = metric, keywords

    def __call__(self, query: Doubles, rows: Doubles) -> Doubles:
        """Return the (n,) distances from a (d,) query to (n, d) rows. Both are copies."""
        metric, keywords = self._metric, self._keywords
        try:
            if callable(metric):
                answers = [metric(query.copy(), row, **keywords) for row in rows]
            else:
                answers = metric.pairwise(query[None], rows)[0]
        except Exception as error:
            error.add_note(f"This was raised by the metric {metric!r}, on the row {query}.")
            raise
        try:
            distances = np.asarray(answers).astype(np.float64, casting="same_kind")
            distances = distances.reshape(len(rows))
        except (TypeError, ValueError):
            distances = np.array([self._number(answer) for answer in answers])
        if not (distances.min() >= -_ROUNDING and distances.max() <= GREATEST_MAGNITUDE**2):
            i = np.argmin((distances >= -_ROUNDING) & (distances <= GREATEST_MAGNITUDE**2))
            raise ValueError(
                f"The metric {metric!r} returned {distances[i]} for the rows {query} and "
                f"{rows[i]}. A distance must be finite, and not negative or NaN."
            )
        return np.maximum(distances, 0) + 0

    def _number(self, answer: Any) -> float:
        if not hasattr(answer, "__float__") or np.size(answer) != 1:
            raise TypeError(f"The metric {self._metric!r} must return a number, not {answer!r}.")
        return float(np.ravel(answer)[0])
