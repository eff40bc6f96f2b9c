"""Scoring outliers, each library by its scikit-learn interface."""

from collections.abc import Callable, Iterator
from importlib import import_module

import numpy as np

from bench import datasets
from bench.workload import Contender, Run, Workload

N_PLANTED = 4800


def _lof(module: str) -> Contender:
    def prepare(X: np.ndarray) -> Iterator[Run]:
        model = import_module(module).LocalOutlierFactor(20, n_jobs=-1)
        yield lambda: model.fit(X).negative_outlier_factor_

    return prepare


def _judge_lof(X: np.ndarray) -> Callable[[np.ndarray], float]:
    """Score the share of the factors that match scikit-learn's in float64."""
    expected = next(_lof("sklearn.neighbors")(X.astype(np.float64)))()
    return lambda factors: float(np.isclose(factors, expected, 1e-2).mean())


def _forest(module: str) -> Contender:
    def prepare(X: np.ndarray) -> Iterator[Run]:
        model = import_module(module).IsolationForest(n_jobs=-1)
        yield lambda: model.fit(X).score_samples(X)

    return prepare


def _planted(rng: np.random.Generator) -> tuple:
    X = rng.standard_normal((480_000, 10))
    X[:N_PLANTED] *= 3
    return (X,)


def _judge_forest(X: np.ndarray) -> Callable[[np.ndarray], float]:
    from sklearn.metrics import roc_auc_score

    return lambda scores: roc_auc_score(np.arange(len(X)) >= N_PLANTED, scores)


_LOF = {"nnkit": "nnkit", "scikit-learn": "sklearn.neighbors", "sklearnex": "sklearnex.neighbors"}
_FORESTS = {
    "nnkit": "nnkit",
    "coniferest": "coniferest.isoforest",
    "scikit-learn": "sklearn.ensemble",
}

# fmt: off
WORKLOADS = [
    Workload("lof", "60,000 x 50 principal components of images, k 20", 6,
             lambda rng: (datasets.fashion50(),),
             {name: _lof(module) for name, module in _LOF.items()}, _judge_lof, 0.999),
    Workload("iforest", "fit 100 trees and score 480,000 x 10; the score is ROC AUC", 4, _planted,
             {name: _forest(module) for name, module in _FORESTS.items()}, _judge_forest, 0.98),
]
# fmt: on
