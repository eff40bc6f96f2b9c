"""Checks on what supervised estimators learn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array

from nnkit._validation import as_floats, check_unmasked, column_labels, columns_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Ids


def _check_rows(y: Any, n: int, name: str = "y") -> None:
    if y.ndim not in (1, 2) or len(y) != n or y.size == 0:
        raise ValueError(
            f"{name} must have a row for each of the {n} of X, but has shape {y.shape}."
        )


def _require(y: ArrayLike | None) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _unrounded(y: Any, name: str) -> Any:
    """Return a series or frame as an array. scikit-learn would read nullable types as floats."""
    if column_labels(y) is None:
        return y
    if hasattr(y, "isna") and np.any(np.asarray(y.isna())):
        raise ValueError(f"{name} has missing values, such as NaN.")
    if len(y.shape) == 1:
        return np.asarray(y)
    columns = [np.asarray(column) for column in columns_of(y)]
    if (
        all(column.dtype.kind in "iuf" for column in columns)
        and np.result_type(*columns).kind == "f"
    ):
        return as_floats(y, name)[0]
    return np.stack(columns, axis=1)


def check_labels(y: ArrayLike | None, n: int, name: str = "y") -> NDArray[Any]:
    """Validate class labels of any type, of shape (n,) or (n, n_outputs). `y` must be discrete."""
    _require(y)
    check_unmasked(y, name)
    labels: NDArray[Any] = check_array(
        _unrounded(y, name), ensure_2d=False, dtype=None, input_name=name
    )
    _check_rows(labels, n, name)
    if labels.dtype == object and len({isinstance(label, str) for label in labels.flat}) > 1:
        raise ValueError(
            f"{name} mixes text with missing values or other labels that are not text."
        )
    if name == "y":
        check_classification_targets(labels)
    return labels


def partial_labels(
    labels: NDArray[Any], blanks: tuple[Any, ...] = (-1, "-1")
) -> tuple[list[Any], Ids]:
    """Return the classes in order of appearance, and each label's number, or -1 if it has none.

    Missing values and `blanks` have none. NumPy turns a -1 that is among text into "-1".
    """
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(label, len(numbers)) for label in labels.tolist()]
    # NaN does not equal itself, and pandas's NA gives no answer.
    known = [
        isinstance(same := x == x, bool | np.bool) and bool(same) and x not in (None, *blanks)
        for x in numbers
    ]
    classes = [label for label, is_known in zip(numbers, known, strict=True) if is_known]
    return classes, np.where(known, np.cumsum(known) - 1, -1)[codes]


def check_responses(y: ArrayLike | None, n: int) -> Doubles:
    """Validate numbers to predict, of shape (n,) or (n, n_outputs), and return a copy."""
    _require(y)
    responses = as_floats(y, "y")[0].astype(np.float64)
    _check_rows(responses, n)
    bad = ~(np.abs(responses) <= 1e290)  # so that sums of them are finite
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        raise ValueError(f"y has NaN, infinity or a value too large to average at row {row}.")
    return responses
