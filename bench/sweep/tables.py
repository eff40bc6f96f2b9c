"""Tables of any shape, content and container, made afresh from a seed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

N_GROUPS = 8
WORDS_IN_A_ROW = 40


def _embedded(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    """Return groups that overlap, with a spectrum that falls slowly along oblique axes."""
    rank = min(d, 96)
    points = shape.normal(size=(N_GROUPS, rank))[groups] + rng.normal(size=(len(groups), rank))
    axes = shape.normal(size=(rank, d)) / np.sqrt(np.arange(1, rank + 1))[:, None]
    return points @ axes + 0.3 * rng.standard_normal((len(groups), d), np.float32)


def _blobs(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    return 3 * shape.normal(size=(N_GROUPS, d))[groups] + rng.normal(size=(len(groups), d))


def _uniform(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    return rng.random((len(groups), d))


def _positive(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    return np.abs(_embedded(shape, rng, groups, d))


def _skewed(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    """Return columns with long tails, in units that differ a thousandfold."""
    return np.exp(_blobs(shape, rng, groups, d) / 3) * 1000 ** shape.random(d)


def _repeated(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    """Return blobs in which half the rows are copies of one in twenty."""
    X = _blobs(shape, rng, groups, d)
    X[1::2] = X[2 * rng.integers(len(X) // 20 + 1, size=len(X) // 2)]
    return X


def _gappy(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    X = _blobs(shape, rng, groups, d)
    return np.where(rng.random(X.shape) < 0.08, np.nan, X)


def _bits(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    return _embedded(shape, rng, groups, d) > 1


def _globe(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> np.ndarray:
    """Return latitudes and longitudes, in radians."""
    return np.arctan(_blobs(shape, rng, groups, 2) / 5) * [1, 2]


def _words(shape: Generator, rng: Generator, groups: np.ndarray, d: int) -> Any:
    """Return sparse unit rows. Words follow Zipf's law, and half of them are a group's own."""
    from scipy.sparse import csr_matrix
    from sklearn.preprocessing import normalize

    rows = np.repeat(np.arange(len(groups)), min(WORDS_IN_A_ROW, d // 4))
    words = (d ** rng.random(len(rows))).astype(int) - 1
    words[::2] += shape.integers(d, size=N_GROUPS)[groups[rows[::2]]]
    return normalize(csr_matrix((rng.random(len(rows)), (rows, words % d)), (len(groups), d)))


def _frame(X: np.ndarray) -> Any:
    from pandas import DataFrame

    return DataFrame(X, columns=[f"x{i}" for i in range(X.shape[1])])


CONTENTS = {
    make.__name__[1:]: make
    for make in (
        *(_embedded, _blobs, _uniform, _positive, _skewed),
        *(_repeated, _gappy, _bits, _globe, _words),
    )
}
FORMS: dict[str, Callable[[Any], Any]] = {
    "float64": lambda X: X.astype(np.float64),
    "float32": lambda X: X.astype(np.float32),
    "bool": lambda X: X.astype(bool),
    "frame": _frame,
}


@dataclass(frozen=True)
class Table:
    """A table of `n` rows and `d` columns, with one of the `CONTENTS` in one of the `FORMS`."""

    n: int
    d: int
    content: str = "embedded"
    form: str = "float64"

    def __str__(self) -> str:
        return f"{self.n:,} x {self.d:,} {self.content} {self.form}"

    def groups(self) -> np.ndarray:
        """Return the group that each row was drawn from."""
        return np.arange(self.n) % N_GROUPS

    def rows(self, seed: int) -> Any:
        """Return the table."""
        return self._draw(seed, 0, self.n)

    def others(self, seed: int, m: int) -> Any:
        """Return `m` more rows from the same source."""
        return self._draw(seed, 1, m)

    def radius(self, seed: int, n_within: int, metric: str = "euclidean") -> float:
        """Return the distance within which a typical row has this many others."""
        from sklearn.metrics import pairwise_distances

        distances = pairwise_distances(self.others(seed, 30), self.rows(seed), metric=metric)
        return float(np.median(np.partition(distances, n_within)[:, n_within]))

    def _draw(self, seed: int, stream: int, n: int) -> Any:
        shape, rng = default_rng(seed), default_rng([stream + 1, seed])
        return FORMS[self.form](CONTENTS[self.content](shape, rng, np.arange(n) % N_GROUPS, self.d))
