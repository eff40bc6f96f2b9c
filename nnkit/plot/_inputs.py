"""What the plots are given: points in the plane, labels and fitted models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nnkit._metrics.own import MetricLike
from nnkit._metrics.parameters import MetricParams, given_params
from nnkit._validation import Names, check_table, check_team, check_unmasked

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnkit._core.runtime.types import Doubles


class Plane(NamedTuple):
    """Points of two columns, and the columns' names if they have any."""

    points: Doubles
    names: Names


def require_two(width: int, name: str) -> None:
    """Refuse anything but two columns."""
    if width != 2:
        advice = "Pick two, or reduce it with PCA(2) or UMAP()." if width > 2 else "Add another."
        raise ValueError(f"This plot needs 2 columns, but {name} has {width}. {advice}")


def check_plane(X: Any, name: str = "X") -> Plane:
    """Validate the points to draw."""
    values, columns, _ = check_table(X, name, check_team(None))
    require_two(columns.width, name)
    if len(values) == 0:
        raise ValueError(f"{name} has no rows to draw.")
    return Plane(values.astype(np.float64), columns.names)


def fitted(model: Any, *attributes: str) -> Any:
    """Return the first of these attributes that a fitted model has."""
    check_is_fitted(model)
    for attribute in attributes:
        if hasattr(model, attribute):
            return getattr(model, attribute)
    raise TypeError(
        f"This plot needs {' or '.join(attributes)}, which a {type(model).__name__} lacks."
    )


def names_of(model: Any) -> Names:
    """Return the names of the columns that a model was fitted to, be it nnkit's or another's."""
    return getattr(model, "_column_names", tuple(getattr(model, "feature_names_in_", ())) or None)


def fitted_or_given(model: Any, *attributes: str) -> Any:
    """Return a model's first such attribute, as `fitted` does, or a non-model as it is."""
    return fitted(model, *attributes) if hasattr(model, "fit") else model


def one_for_each(values: Any, n: int, name: str) -> NDArray[Any]:
    """Validate a label or a score for each of n rows."""
    check_unmasked(values, name)
    array = np.asarray(values)
    if array.shape != (n,):
        raise ValueError(f"There are {n} rows to draw, but {name} has shape {array.shape}.")
    return array


def metric_options(
    model: Any, metric: MetricLike | None, p: float | None, params: MetricParams
) -> dict[str, Any]:
    """Return the keywords for the metric that is asked for, or else for the model's own."""
    if metric is None:
        metric = getattr(model, "metric", "euclidean")
        params = given_params(getattr(model, "metric_params", None)) | given_params(params)
        if isinstance(metric, str):
            own_p = params.pop("p", getattr(model, "p", None))
            p = own_p if metric == "minkowski" and p is None else p
    return {"metric": metric, "p": 2 if p is None else p, "metric_params": params}
