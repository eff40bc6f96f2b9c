"""Tables of any length. Each function takes a generator and a number of rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from bench import datasets

Rows = Callable[[Generator, int], Any]
Inputs = Callable[[Generator, int], tuple]

FILL = 1e20
_BLOCK_ROWS = 2000


def alone(rows: Rows) -> Inputs:
    """Give a job only the rows."""
    return lambda rng, n: (rows(rng, n),)


def queried(rows: Rows, m: int) -> Inputs:
    """Give a job the rows, and m more as queries."""

    def inputs(rng: Generator, n: int) -> tuple:
        X = rows(rng, n + m)
        return X[:n], X[n:]

    return inputs


def untidy(rows: Rows, fill: float | None = FILL) -> Rows:
    """Make one row in twenty a copy of one in a thousand, and one in a hundred all `fill`."""

    def spoilt(rng: Generator, n: int) -> Any:
        X, copied = rows(rng, n), 1000 * rng.integers(n // 1000, size=len(range(7, n, 20)))
        if not isinstance(X, np.ndarray):
            order = np.arange(n)
            order[7::20] = copied
            return X[order]
        X[7::20] = X[copied]
        if fill is not None:
            X[13::100] = fill
        return X

    return spoilt


def normal(d: int) -> Rows:
    """Draw standard normal float32 rows."""
    return lambda rng, n: rng.standard_normal((n, d), np.float32)


def blends(load: Callable[[], np.ndarray], dtype: type = np.float32) -> Rows:
    """Draw real rows, each moved up to a third of the way to another."""
    load = cache(load)

    def rows(rng: Generator, n: int) -> np.ndarray:
        real = load()
        X = np.empty((n, real.shape[1]), dtype)
        for block in np.array_split(X, n // _BLOCK_ROWS + 1):
            own, other = real[rng.integers(len(real), size=(2, len(block)))]
            block[:] = own + rng.random((len(block), 1), np.float32) / 3 * (other - own)
        return X

    return rows


def places(rng: Generator, n: int) -> np.ndarray:
    """Draw latitudes and longitudes, a few kilometres from real cities."""
    near = rng.choice(datasets.cities(), n) + rng.normal(0, 0.05, (n, 2))
    return near.clip([-90, -180], [90, 180])


def cube(rng: Generator, n: int) -> np.ndarray:
    """Draw points in the unit cube."""
    return rng.random((n, 3))


def codes(rng: Generator, n: int) -> np.ndarray:
    """Draw the packed signs of sentence embeddings, each with a quarter of another's bits."""
    real = np.packbits(datasets.glosses() > 0, axis=1)
    own, other, *masks = real[rng.integers(len(real), size=(4, n))]
    return own ^ ((own ^ other) & masks[0] & masks[1])


def gappy(rng: Generator, n: int) -> np.ndarray:
    """Draw 12 principal components of images, with 8% of the cells missing."""
    X = blends(lambda: datasets.fashion50()[:, :12], np.float64)(rng, n)
    return np.where(rng.random(X.shape) < 0.08, np.nan, X)


def mixed(rng: Generator, n: int) -> Any:
    """Draw a frame of 7 numbers with gaps, and 5 categories."""
    from pandas import DataFrame

    X = untidy(gappy, None)(rng, n)
    words = np.array(list("abcd"))[np.digitize(X[:, 7:], [-200, 0, 200])]
    return DataFrame(X[:, :7]).add_prefix("x").join(DataFrame(words).add_prefix("word"))
