"""Fitting on what already holds rows: a tree, an index or a fitted neighbours estimator.

Each may be nnkit's or scikit-learn's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nnkit._validation import unnamed_rows
from nnkit.index._base import Index

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids

# A holder's metric is told from this many neighbours of a row.
_PROBED = 32


def held_rows(X: Any) -> Any:
    """Return the rows that X holds, or X itself if it is no holder."""
    if isinstance(X, Index):
        return X.get(np.sort(X.ids))
    if hasattr(type(X), "query_radius"):
        return np.asarray(X.data)
    if hasattr(type(X), "kneighbors") or hasattr(type(X), "radius_neighbors"):
        check_is_fitted(X)
        return X._training_rows() if hasattr(X, "_training_rows") else X._fit_X  # noqa: SLF001
    return X


def probe(holder: Any, query: Any, n: int) -> tuple[Doubles, Ids]:
    """Return the distances to some of a holder's n rows, ascending, and their `held_rows`."""
    k = min(n, _PROBED)
    with unnamed_rows():
        if hasattr(holder, "query"):
            distances, rows = holder.query(query, k)
        elif hasattr(holder, "kneighbors"):
            distances, rows = holder.kneighbors(query, k)
        else:
            distances, rows = holder.radius_neighbors(query, np.inf, sort_results=True)
    distances, rows = distances[0][:k], rows[0][:k]
    if isinstance(holder, Index):
        rows = np.searchsorted(np.sort(holder.ids), rows)
    return distances, rows
