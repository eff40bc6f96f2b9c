"""What searches return."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nnkit._core.runtime.types import Doubles, Ids, Mask
from nnkit._core.system.limits import fits, require_memory
from nnkit._engines.gathering import gather
from nnkit._names import public
from nnkit._validation import check_count

# A distance and an id, or a pair of ids.
HIT_BYTES = 16


@public
class Neighbors(NamedTuple):
    """Neighbours, nearest first. Ties go to the point that came first.

    Attributes
    ----------
    distances : ndarray of float64
        ``inf`` where a neighbour is missing.
    indices : ndarray of int64
        Their ids; -1 where a neighbour is missing.
    found : ndarray of bool
        False where a neighbour is missing.

    Examples
    --------
    >>> from nnkit import knn
    >>> distances, indices = knn([[0], [1], [5]], [[4]], k=2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 1]])
    """

    distances: Doubles
    indices: Ids

    @property
    def found(self) -> Mask:
        """Whether each neighbour was found: ``indices >= 0``."""
        return self.indices >= 0

    def take(self, values: Any) -> Any:
        """Gather the neighbours' values, with a missing value where none was found.

        ``values[indices]`` would silently give the last row for each -1.

        Parameters
        ----------
        values : array-like, list, dict, or pandas or polars series or frame
            Id ``i``'s value is at position ``i``, whatever a frame's labels are. For ids that are
            not positions, pass a dict keyed by id.

        Returns
        -------
        ndarray, list, series or frame
            An array has the shape of `indices`, and then that of a value. Missing values are NaN
            or NaT; a dtype that has neither becomes ``object`` if any is missing, with None.
            A list or a dict gives lists, with None. A series or a frame has a row for each entry
            of `indices`, query by query, which pandas labels by ``query`` and ``rank``.

        Raises
        ------
        ValueError
            If an id is beyond the end of ``values``.
        KeyError
            If a dict lacks an id.

        Examples
        --------
        >>> from nnkit import KDTree
        >>> KDTree([[0], [1], [5]]).query([4], k=2, max_distance=2).take(["a", "b", "c"])
        ['c', None]
        """
        return gather(values, self.indices)


def check_k(k: int, n_points: int, n_queries: int, skips_own: bool) -> int:
    """Validate a number of neighbours, and the size of the output that it asks for."""
    k = check_count(k, "k")
    if k > n_points - skips_own:
        others = ", and each leaves itself out" if skips_own else ""
        raise ValueError(f"k is {k}, but there are only {n_points} points{others}.")
    if not fits(HIT_BYTES * n_queries * k):
        require_memory(
            HIT_BYTES * n_queries * k,
            f"{k:,} neighbours for each of {n_queries:,} queries",
            "Lower k, or query in batches.",
        )
    return k


def merged(earlier: Neighbors, later: Neighbors, k: int) -> Neighbors:
    """Return up to k of two lists for the same queries, where `later` has the greater ids."""
    distances = np.hstack([earlier.distances, later.distances])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    indices = np.hstack([earlier.indices, later.indices])
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1))


@public
class RadiusNeighbors:
    """The neighbours of several queries, end to end. Item ``i`` is query i's `Neighbors`.

    Attributes
    ----------
    offsets : ndarray of int64, shape (m + 1,)
        Query i owns the entries from ``offsets[i]`` to ``offsets[i + 1]``.
    distances : ndarray of float64, shape (offsets[-1],)
    indices : ndarray of int64, shape (offsets[-1],)

    Examples
    --------
    >>> from nnkit import KDTree
    >>> found = KDTree([[0], [1], [5]]).query_radius([[0], [4]], 1)
    >>> found.offsets.tolist(), found[1].indices.tolist()
    ([0, 2, 3], [2])
    """

    def __init__(self, offsets: Ids, distances: Doubles, indices: Ids) -> None:
        self.offsets = offsets
        self.distances = distances
        self.indices = indices

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Neighbors:
        if not -len(self) <= query < len(self):
            raise IndexError(f"There is no query {query} among {len(self)}.")
        first = query % len(self)
        own = slice(self.offsets[first], self.offsets[first + 1])
        return Neighbors(self.distances[own], self.indices[own])

    def __iter__(self) -> Iterator[Neighbors]:
        return (self[query] for query in range(len(self)))

    def __repr__(self) -> str:
        return f"<RadiusNeighbors: {len(self.indices):,} neighbours of {len(self):,} queries>"
