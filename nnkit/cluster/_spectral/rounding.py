"""Alternatives to k-means for labelling a spectral embedding that has a column for each cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from nnkit._linalg.orthogonal import nearest_orthonormal
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids

_MOST_ROTATIONS = 30


@serial_blas()
def by_pivots(embedding: Floats) -> Ids:
    """Turn the rows that a pivoted QR picks onto the axes (Damle, Minden and Ying 2019)."""
    pivots = linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return np.asarray(np.abs(embedding @ nearest_orthonormal(embedding[pivots].T)).argmax(axis=1))


@serial_blas()
def by_rotation(embedding: Floats) -> Ids:
    """Alternate between labels and the rotation that fits them best (Yu and Shi 2003)."""
    labels, (n, k) = by_pivots(embedding), embedding.shape
    directions = embedding / np.linalg.norm(embedding, axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for _ in range(_MOST_ROTATIONS):
        members = sparse.csc_array((np.ones(n), labels, np.arange(n + 1)), (k, n))
        previous = labels
        labels = (directions @ nearest_orthonormal((members @ directions).T)).argmax(axis=1)
        if np.array_equal(labels, previous):
            break
    return labels
