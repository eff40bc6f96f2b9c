"""Tables with gaps and categories: searching them, filling them and scoring their outliers."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import numpy as np

from bench.judges import true_neighbours
from bench.workload import Contender, Run, Workload, both

K, N_JUDGED, N_PLANTED = 10, 50, 2000
N_NUMBERS, N_CATEGORIES = 7, 5


def _with_gaps(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Return correlated columns, with 8% of their cells missing."""
    X = rng.standard_normal((n, 6)) @ rng.standard_normal((6, d)) + rng.standard_normal((n, d))
    return np.where(rng.random((n, d)) < 0.08, np.nan, X)


def _split(n: int, m: int, d: int) -> Callable[[np.random.Generator], tuple]:
    return lambda rng: tuple(np.split(_with_gaps(rng, n + m, d), [n]))


def _search(module: str, metric: str) -> Contender:
    def prepare(X: np.ndarray, Q: np.ndarray) -> Iterator[Run]:
        kind = import_module(module).NearestNeighbors
        for n_jobs in (-1,) if module == "nnkit" else (None, -1):
            model = kind(n_neighbors=K, metric=metric, n_jobs=n_jobs)
            yield lambda model=model: model.fit(X).kneighbors(Q)[1]

    return prepare


def _exactness(D: np.ndarray) -> Callable[[np.ndarray], float]:
    """Score the share of the first queries that got only true neighbours."""
    return lambda ids: float(true_neighbours(D, ids[: len(D)]).all(axis=1).mean())


def _judge_nan_euclidean(X: np.ndarray, Q: np.ndarray) -> Callable[[np.ndarray], float]:
    return _exactness(np.array([np.nanmean((X - q) ** 2, axis=1) for q in Q[:N_JUDGED]]))


def _mixed(rng: np.random.Generator) -> tuple:
    """Return a frame and some of its rows. It has no gaps, which the peers do not skip."""
    import pandas as pd

    numbers = pd.DataFrame(rng.random((30_000, N_NUMBERS))).add_prefix("number ")
    words = rng.choice(["a", "b", "c", "d"], (30_000, N_CATEGORIES))
    X = numbers.join(pd.DataFrame(words).add_prefix("category "))
    return X, X[:1000]


def _gower_peer(module: str, *variants: dict) -> Contender:
    """Give a peer the categories as numbers, on which it is several times as fast."""

    def prepare(X: object, Q: object) -> Iterator[Run]:
        matrix = import_module(module).gower_matrix
        is_category = np.arange(X.shape[1]) >= N_NUMBERS
        coded = np.column_stack([X[c].factorize()[0] if "cat" in c else X[c] for c in X.columns])

        def search(**options: int) -> np.ndarray:
            D = matrix(coded[: len(Q)], coded, cat_features=is_category, **options)
            return np.argpartition(D, K)[:, :K]

        return (partial(search, **options) for options in variants)

    return prepare


def _judge_gower(X: object, Q: object) -> Callable[[np.ndarray], float]:
    numbers, words = X.iloc[:, :N_NUMBERS].to_numpy(), X.iloc[:, N_NUMBERS:].to_numpy("U1")
    numbers = numbers / np.ptp(numbers, axis=0)
    rows = zip(numbers[:N_JUDGED], words, strict=False)
    return _exactness(np.array([abs(numbers - x).sum(1) + (words != w).sum(1) for x, w in rows]))


def _impute(module: str) -> Contender:
    def prepare(X: np.ndarray) -> Iterator[Run]:
        yield partial(import_module(module).KNNImputer().fit_transform, X)

    return prepare


def _impute_singly(module: str) -> Contender:
    def prepare(X: np.ndarray) -> Iterator[Run]:
        model = import_module(module).KNNImputer().fit(X)
        rows = X[np.isnan(X).any(axis=1)][:N_JUDGED]
        yield lambda: np.vstack([model.transform(row[None]) for row in rows])

    return prepare


def _judge_filled(X: np.ndarray) -> Callable[[np.ndarray], float]:
    """Score the share of the first rows with gaps that are filled as scikit-learn fills them."""
    from sklearn.impute import KNNImputer

    rows = np.flatnonzero(np.isnan(X).any(axis=1))[:N_JUDGED]
    expected = KNNImputer().fit(X).transform(X[rows])
    return lambda out: float(
        np.isclose(out[rows] if len(out) == len(X) else out, expected).all(1).mean()
    )


def _forest(module: str) -> Contender:
    def prepare(X: np.ndarray) -> Iterator[Run]:
        model = import_module(module).IsolationForest(n_jobs=-1)
        yield lambda: model.fit(X).score_samples(X)

    return prepare


def _planted_gaps(rng: np.random.Generator) -> tuple:
    X = _with_gaps(rng, 200_000, 10)
    X[:N_PLANTED] *= 4
    return (X,)


def _planted_sparse(rng: np.random.Generator) -> tuple:
    from scipy import sparse

    shapes = ((N_PLANTED, 0.1), (98_000, 0.005))
    parts = [sparse.random_array((n, 2000), density=share, rng=rng) for n, share in shapes]
    return (sparse.vstack(parts, "csr"),)


def _judge_forest(X: np.ndarray) -> Callable[[np.ndarray], float]:
    from sklearn.metrics import roc_auc_score

    return lambda scores: roc_auc_score(np.arange(X.shape[0]) >= N_PLANTED, scores)


_NAN_SEARCH = both(_search, "sklearn.neighbors", "nan_euclidean")
_GOWER = {
    "nnkit": _search("nnkit", "gower"),
    "gower": _gower_peer("gower", {}),
    "gower-exp": _gower_peer("gower_exp", {"n_jobs": 1}, {"n_jobs": -1}),
}

# fmt: off
WORKLOADS = [
    Workload("knn_nan", "2,000 queries among 30,000 x 12 with 8% missing, k 10", 5,
             _split(30_000, 2000, 12), _NAN_SEARCH, _judge_nan_euclidean),
    Workload("knn_nan_wide", "1,000 queries among 20,000 x 200 with 8% missing, k 10", 5,
             _split(20_000, 1000, 200), _NAN_SEARCH, _judge_nan_euclidean),
    Workload("knn_gower", "1,000 queries among 30,000 rows of 7 numbers and 5 categories, k 10", 5,
             _mixed, _GOWER, _judge_gower),
    Workload("impute", "fill 15,000 x 12 with 8% missing", 10,
             lambda rng: (_with_gaps(rng, 15_000, 12),), both(_impute, "sklearn.impute"),
             _judge_filled),
    Workload("impute_wide", "fill 2,000 x 500 with 8% missing", 2,
             lambda rng: (_with_gaps(rng, 2000, 500),), both(_impute, "sklearn.impute"),
             _judge_filled),
    Workload("impute_one", "fill 50 rows one at a time, from 15,000 x 12", 2,
             lambda rng: (_with_gaps(rng, 15_000, 12),), both(_impute_singly, "sklearn.impute"),
             _judge_filled),
    Workload("iforest_nan", "fit and score 200,000 x 10 with 8% missing; the score is ROC AUC", 2,
             _planted_gaps, both(_forest, "sklearn.ensemble"), _judge_forest, 0.97),
    Workload("iforest_sparse", "fit and score sparse 100,000 x 2,000; the score is ROC AUC", 2,
             _planted_sparse, both(_forest, "sklearn.ensemble"), _judge_forest, 0.97),
]
# fmt: on
