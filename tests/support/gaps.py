"""The plain definitions of the metrics that take gaps, adding columns from left to right."""

import numpy as np


def with_gaps(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def nan_euclidean(Q, X):
    """Rows that share no column are at infinity."""
    gaps = Q.astype(float)[:, None] - X
    total, count = np.nancumsum(gaps**2, axis=2)[..., -1], (~np.isnan(gaps)).sum(axis=2)
    return np.where(count > 0, np.sqrt(total * (X.shape[1] / np.maximum(count, 1))), np.inf)


def gower(Q, X, ranges, w=1.0):
    gaps = np.abs(Q.astype(float)[:, None] - X)
    terms = np.where(ranges > 0, np.minimum(gaps, ranges) * (w / np.where(ranges, ranges, 1)), 0)
    terms = np.where(gaps > ranges, w, terms)
    total, shared = (np.cumsum(np.where(np.isnan(gaps), 0, x), 2)[..., -1] for x in (terms, w))
    return np.divide(total, shared, out=np.ones_like(total), where=shared > 0)


def nearest(D, k):
    """Return each row's k least entries and their columns. Infinite ones come last."""
    columns = np.argsort(D, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(D, columns, axis=1), columns
