"""The hdbscan package's functions for new rows and soft membership, over a fitted `HDBSCAN`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.cluster._density.hdbscan import HDBSCAN
from nnkit.cluster._density.soft import soft_memberships

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids


def _check_clusterer(clusterer: object) -> None:
    if not isinstance(clusterer, HDBSCAN):
        kind = type(clusterer)
        raise TypeError(
            f"clusterer must be nnkit's HDBSCAN, not {kind.__module__}.{kind.__name__}."
        )
    clusterer._check_fitted()


def approximate_predict(clusterer: HDBSCAN, points_to_predict: Any) -> tuple[Ids, Doubles]:
    """Return the labels of new rows, and how firmly each belongs.

    Parameters
    ----------
    clusterer : fitted HDBSCAN
    points_to_predict : array-like of shape (m, d), or (m, n) if precomputed

    Returns
    -------
    labels : ndarray of int64, shape (m,)
        Those of `HDBSCAN.predict`.
    probabilities : ndarray of shape (m,)
        On the scale of ``probabilities_``, and never above that of the nearest training row.

    References
    ----------
    McInnes, Healy and Astels (2017). hdbscan: hierarchical density based clustering. Journal of
    Open Source Software 2(11).

    Examples
    --------
    >>> from nnkit import HDBSCAN
    >>> model = HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [6], [7], [8]])
    >>> [part.tolist() for part in approximate_predict(model, [[-2], [7], [50]])]
    [[0, 1, -1], [0.5, 1.0, 0.0]]
    """
    _check_clusterer(clusterer)
    joins = clusterer._join(points_to_predict)
    return joins.labels, clusterer._selection.strengths(joins.labels, joins.heights)


def membership_vector(clusterer: HDBSCAN, points_to_predict: Any) -> Doubles:
    """Return `HDBSCAN.predict_proba`: each new row's membership of each cluster.

    Parameters
    ----------
    clusterer : fitted HDBSCAN
    points_to_predict : array-like of shape (m, d), or (m, n) if precomputed

    Returns
    -------
    ndarray of shape (m, n_clusters)

    References
    ----------
    McInnes, Healy and Astels (2017). hdbscan: hierarchical density based clustering. Journal of
    Open Source Software 2(11).

    Examples
    --------
    >>> from nnkit import HDBSCAN
    >>> model = HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [6], [7], [8]])
    >>> membership_vector(model, [[7]]).tolist()
    [[0.0, 1.0]]
    """
    _check_clusterer(clusterer)
    return clusterer.predict_proba(points_to_predict)


def all_points_membership_vectors(clusterer: HDBSCAN) -> Doubles:
    """Return each training row's membership of each cluster, mostly by distance to its exemplars.

    As in the hdbscan package, this spreads a row over the clusters more evenly than
    `HDBSCAN.predict_proba` does, with the same total.

    Parameters
    ----------
    clusterer : fitted HDBSCAN
        Of points, since a model does not keep precomputed distances.

    Returns
    -------
    ndarray of shape (n, n_clusters)

    References
    ----------
    McInnes, Healy and Astels (2017). hdbscan: hierarchical density based clustering. Journal of
    Open Source Software 2(11).

    Examples
    --------
    >>> from nnkit import HDBSCAN
    >>> model = HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [4], [6], [7], [8]])
    >>> all_points_membership_vectors(model)[2:5].round(2).tolist()
    [[1.0, 0.0], [0.25, 0.25], [0.0, 1.0]]
    """
    _check_clusterer(clusterer)
    selection, training = clusterer._selection, clusterer._training
    if training is None:
        raise ValueError("This model keeps no points. Give its distances to predict_proba instead.")
    exits, team = selection.tree.exits, clusterer._team()
    return soft_memberships(
        selection, training, training.values, np.arange(len(exits)), exits, team, gentle=True
    )
