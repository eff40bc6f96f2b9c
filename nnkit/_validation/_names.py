"""The names of a frame's columns, which say whether it is being read in the right order."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Names = tuple[str, ...] | None

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE, _LONGITUDE = {"lat", "latitude"}, {"lng", "lon", "long", "longitude"}


def column_labels(data: Any) -> Any:
    """Return the labels of a frame's columns, or those that a pandas row carries; or None."""
    if hasattr(type(data), "column_names"):  # Arrow's `columns` are the values
        return data.column_names
    if hasattr(type(data), "columns"):
        return data.columns
    return data.index if hasattr(data, "iloc") else None


def column_names(data: Any) -> Names:
    """Return `column_labels` as text."""
    labels = column_labels(data)
    return None if labels is None else tuple(map(str, labels))


def are_positions(names: tuple[str, ...]) -> bool:
    """Say whether these are 0, 1, 2 and so on: the labels of a frame that was given none."""
    return all(name == str(j) for j, name in enumerate(names))


def names_clash(names: Names, known: Names) -> bool:
    """Say whether two tables have other columns. Positions clash only with their own shuffles."""
    if names is None or known is None or names == known:
        return False
    return sorted(names) == sorted(known) or not (are_positions(names) or are_positions(known))


def check_names(names: Names, known: Names, name: str) -> None:
    """Refuse a table whose columns are not the known ones."""
    if names and known and names_clash(names, known):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the data has {list(known)}. "
            "The feature names should match, and be in the same order."
        )


def check_unshuffled(names: Names, known: Names, name: str) -> None:
    """Refuse the known columns in another order. Other columns altogether may pass."""
    if names and known and set(names) == set(known):
        check_names(names, known, name)


@contextmanager
def unnamed_rows() -> Iterator[None]:
    """Silence scikit-learn's warning that only one of a model and its input has column names.

    Threads that share the filters can leave one another's in force, so this one hides no more.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        yield


def _mention(names: tuple[str, ...], words: set[str]) -> list[bool]:
    return [any(word.lower() in words for word in _WORD.findall(label)) for label in names]


def latitude_column(names: Names) -> int | None:
    """Return which of two columns is named as the latitude, if the other is as the longitude."""
    is_latitude, is_longitude = (_mention(names or (), x) for x in (_LATITUDE, _LONGITUDE))
    are_places = sorted(is_latitude) == [False, True] and is_longitude == is_latitude[::-1]
    return is_latitude.index(True) if are_places else None


def check_latitude_first(data: Any, name: str) -> None:
    """Refuse a frame of places whose names say that longitude comes first."""
    names = column_names(data) or ()
    if _mention(names, _LATITUDE) == [False, True] or _mention(names, _LONGITUDE) == [True, False]:
        raise ValueError(
            f"{name} has the columns {list(names)}, but their order must be latitude, longitude. "
            f"Pass {name}[{list(names[::-1])}]."
        )
