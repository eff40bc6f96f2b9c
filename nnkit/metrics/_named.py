"""`pairwise_distances` under one metric each, as scikit-learn names them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit.metrics._distances import pairwise_distances

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats


def euclidean_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    Y_norm_squared: ArrayLike | None = None,
    squared: bool = False,
    X_norm_squared: ArrayLike | None = None,
) -> Floats:
    """Compute the Euclidean distance from every row of ``X`` to every row of ``Y``.

    Parameters
    ----------
    X, Y
        As for `pairwise_distances`.
    squared : bool, default False
        Return the squares of the distances.
    X_norm_squared, Y_norm_squared : array-like, optional
        Accepted for scikit-learn's sake.

    Returns
    -------
    ndarray of shape (n, m)

    Examples
    --------
    >>> euclidean_distances([[0, 0]], [[3, 4], [0, 1]]).tolist()
    [[5.0, 1.0]]
    """
    return pairwise_distances(X, Y, squared=squared)


def manhattan_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
    """Compute the sum of absolute differences from every row of ``X`` to every row of ``Y``.

    Parameters
    ----------
    X, Y
        As for `pairwise_distances`.

    Returns
    -------
    ndarray of shape (n, m)

    Examples
    --------
    >>> manhattan_distances([[0, 0]], [[3, 4], [0, 1]]).tolist()
    [[7.0, 1.0]]
    """
    return pairwise_distances(X, Y, "manhattan")


def cosine_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
    """Compute one minus the cosine from every row of ``X`` to every row of ``Y``.

    Parameters
    ----------
    X, Y
        As for `pairwise_distances`.

    Returns
    -------
    ndarray of shape (n, m)
        From 0 to 2. A zero row is at 0 from another, and at 1 from any other row.

    Examples
    --------
    >>> cosine_distances([[1, 0]], [[5, 0], [0, 1], [-1, 0]]).tolist()
    [[0.0, 1.0, 2.0]]
    """
    return pairwise_distances(X, Y, "cosine")


def haversine_distances(X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
    """Compute the angle on a sphere from every place in ``X`` to every place in ``Y``.

    Parameters
    ----------
    X, Y
        Rows of latitude and longitude, in radians. For degrees in and kilometres out, use
        `pairwise_distances` with ``metric="geo_km"``.

    Returns
    -------
    ndarray of shape (n, m)
        In radians.

    Examples
    --------
    >>> haversine_distances([[0, 0]], [[0, 1], [0.5, 0]]).round(9).tolist()
    [[1.0, 0.5]]
    """
    return pairwise_distances(X, Y, "haversine")
