"""Checks on what supervised estimators learn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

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


def _are_plain(labels: Any) -> bool:
    """Say whether this is an array of integers or of text, any of which is a valid label."""
    kind = labels.dtype.kind if type(labels) is np.ndarray else None
    return set(map(type, labels.flat)) == {str} if kind == "O" else kind in ("b", "i", "u", "U")


def check_labels(y: ArrayLike | None, n: int, name: str = "y") -> NDArray[Any]:
    """Validate class labels of any type, of shape (n,) or (n, n_outputs). `y` must be discrete."""
    _require(y)
    check_unmasked(y, name)
    labels: NDArray[Any] = _unrounded(y, name)
    if _are_plain(labels):  # scikit-learn's checks would take longer than a small fit
        _check_rows(labels, n, name)
        return labels
    labels = check_array(labels, ensure_2d=False, dtype=None, input_name=name)
    _check_rows(labels, n, name)
    if labels.dtype == object and len({isinstance(label, str) for label in labels.flat}) > 1:
        raise ValueError(
            f"{name} mixes text with missing values or other labels that are not text."
        )
    if name == "y":
        check_classification_targets(labels)
    return labels


def one_output(labels: NDArray[Any]) -> NDArray[Any]:
    """Return validated labels in 1-D, and refuse more than one column of them."""
    return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)


def encoded(labels: NDArray[Any]) -> tuple[NDArray[Any], Ids]:
    """Return the sorted classes among 1-D labels, and each label's place among those."""
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < len(labels):
        is_used = np.bincount(numbers := labels.astype(np.int64, copy=False)) > 0
        return np.flatnonzero(is_used).astype(labels.dtype), (np.cumsum(is_used) - 1)[numbers]
    if labels.dtype == object:  # hashing them is much faster than sorting them
        items = labels.tolist()
        places = {label: i for i, label in enumerate(sorted(set(items)))}
        codes = np.fromiter(map(places.__getitem__, items), np.int64, len(items))
        return np.fromiter(places, object, len(places)), codes
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)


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
