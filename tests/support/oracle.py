"""The plain definitions that the kernels must agree with."""

import numpy as np

BITWISE = ("euclidean", "sqeuclidean", "manhattan", "chebyshev")


def canonical_sum(terms):
    """Add term j into accumulator j mod 8, then add the accumulators in order."""
    accumulators = np.zeros((8, *terms.shape[:-1]))
    for j in range(terms.shape[-1]):
        accumulators[j % 8] += terms[..., j]
    total = accumulators[0]
    for accumulator in accumulators[1:]:
        total = total + accumulator
    return total


def directions(X):
    X = X / np.maximum(np.abs(X).max(axis=1, keepdims=True), 5e-324)
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)


def on_sphere(radians):
    lat, lon = radians.T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def periodic_gaps(Q, X, boxsize):
    """Yield each query's gaps from all the rows, the shorter way round each closed column."""
    closed = np.asarray(boxsize) > 0
    sizes = np.where(closed, boxsize, 1)
    # A tiny negative value first wraps to the size itself.
    Q, X = (np.where(closed, rows % sizes % sizes, rows) for rows in (Q, X))
    for q in Q:
        yield np.minimum(np.abs(q - X), np.where(closed, sizes - np.abs(q - X), np.inf))


def distances(Q, X, metric="euclidean", p=2, boxsize=None):
    Q, X = np.asfortranarray(Q, np.float64), np.asfortranarray(X, np.float64)  # summed by column
    if boxsize is not None:
        return np.array([_from_gaps(gaps, metric, p) for gaps in periodic_gaps(Q, X, boxsize)])
    if metric == "cosine":
        D = distances(directions(Q), directions(X), "sqeuclidean") / 2
        return np.where(Q.any(axis=1)[:, None] != X.any(axis=1), 1.0, D)
    if metric == "inner_product":
        return np.array([0 - canonical_sum(q * X) for q in Q]).reshape(len(Q), len(X))
    if metric == "haversine":
        return 2 * np.arcsin(np.minimum(distances(on_sphere(Q), on_sphere(X)) / 2, 1))
    if metric == "geo_km":
        return 6371.0088 * distances(np.radians(Q), np.radians(X), "haversine")
    return np.array([_from_gaps(np.abs(q - X), metric, p) for q in Q]).reshape(len(Q), len(X))


def _from_gaps(gaps, metric, p):
    if metric == "manhattan":
        return canonical_sum(gaps)
    if metric in ("euclidean", "sqeuclidean"):
        total = canonical_sum(gaps * gaps)
        return np.sqrt(total) if metric == "euclidean" else total
    largest = gaps.max(axis=1)
    if metric == "chebyshev":
        return largest
    return largest * canonical_sum((gaps / np.maximum(largest, 5e-324)[:, None]) ** p) ** (1 / p)


def nearest(D, k, max_distance=np.inf, where=True, skip_own=False):
    D = np.where((max_distance >= D) & where, D, np.inf)
    if skip_own:
        np.fill_diagonal(D, np.inf)
    if 0 < k < D.shape[1]:  # which only speeds the sort
        D[np.partition(D, k - 1)[:, k - 1 : k] < D] = np.inf
    ids = np.argsort(D, axis=1, kind="stable")[:, :k]
    found = np.take_along_axis(D, ids, axis=1)
    return found, np.where(np.isinf(found), -1, ids)


def within(D, r, where=True):
    inside = (np.reshape(r, (-1, 1)) >= D) & where
    rows, ids = np.nonzero(inside)
    order = np.lexsort((ids, D[rows, ids], rows))
    return np.append(0, np.cumsum(inside.sum(axis=1))), D[rows, ids][order], ids[order]


def pairs(D, r):
    return np.argwhere(np.triu(r >= D, 1))


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        # NumPy's assertion is slow, so it gets only what is not plainly the same.
        is_plain = type(got) is type(wanted) is np.ndarray and got.dtype == wanted.dtype
        if not (is_plain and np.array_equal(got, wanted)):
            np.testing.assert_array_equal(got, wanted, strict=True)


def parts(found):
    return found.offsets, found.distances, found.indices


def assert_close(actual, expected, metric, rtol):
    """Compare distances. Angular ones are as accurate as a chord between unit vectors."""
    if metric == "cosine":
        np.testing.assert_allclose(np.sqrt(actual), np.sqrt(expected), rtol, atol=2e-15)
    elif metric in ("haversine", "geo_km"):
        diameter = 2 * (6371.0088 if metric == "geo_km" else 1)
        chords = np.sin(np.float64([actual, expected]) / diameter)
        np.testing.assert_allclose(*chords, rtol, atol=2e-15)
    else:
        np.testing.assert_allclose(actual, expected, rtol)
