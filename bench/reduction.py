"""Decompositions and maps. An answer's score is its quality over the reference peer's."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench import datasets
from bench.workload import Contender, Run, Workload, estimator

_SKLEARN = "sklearn.decomposition"


def _judge_pca(X: np.ndarray, settings: dict) -> Callable:
    expected = np.linalg.eigvalsh(np.cov(X.T))[::-1][: settings["n_components"]]
    return lambda model: float(np.allclose(model.explained_variance_, expected, 1e-3, 0))


def _judge_singular(name: str, **solver: str) -> Callable:
    """Score the least share of a singular value that a model finds, against ARPACK's."""

    def judge(X: np.ndarray, settings: dict) -> Callable:
        expected = next(estimator(_SKLEARN, name, "fit", solver)(X, settings))().singular_values_
        return lambda model: float(np.min(model.singular_values_ / expected))

    return judge


def _judge_ica(X: np.ndarray, settings: dict) -> Callable:
    def negentropy(model: object) -> float:
        gaussian = 0.374567  # the mean of log cosh, for a standard normal
        sources = model.transform(X).astype(np.float64)
        return np.square(np.log(np.cosh(sources)).mean(axis=0) - gaussian).sum()

    reference = negentropy(next(estimator(_SKLEARN, "FastICA", "fit")(X, settings))())
    return lambda model: negentropy(model) / reference


def _judge_nmf(X: np.ndarray, settings: dict) -> Callable:
    reference = next(estimator(_SKLEARN, "NMF", "fit")(X, settings))().reconstruction_err_
    return lambda model: reference / model.reconstruction_err_


def judge_map(X: np.ndarray, settings: dict) -> Callable:
    """Score a map by its trustworthiness at 10 neighbours, on every tenth row."""
    from scipy.sparse import issparse
    from scipy.spatial import KDTree

    n, k, asked = X.shape[0], 10, np.arange(0, X.shape[0], 10)

    def trustworthiness(Y: np.ndarray) -> float:
        excess = 0
        for i, neighbours in zip(asked, KDTree(Y).query(Y[asked], k + 1)[1][:, 1:], strict=True):
            keys = squares - 2 * (X @ (X[i].toarray()[0] if issparse(X) else X[i]))
            excess += np.maximum(np.searchsorted(np.sort(keys), keys[neighbours]) - k, 0).sum()
        return 1 - 2 * excess / (len(asked) * k * (2 * n - 3 * k - 1))

    squares = np.ravel((X.power(2) if issparse(X) else np.square(X)).sum(axis=1))
    return trustworthiness


def _supervised(module: str, *variants: dict) -> Contender:
    def prepare(X: np.ndarray, settings: dict) -> Iterator[Run]:
        y = datasets.fashion_labels()[: len(X)]
        for run in estimator(module, "UMAP", "fit_transform", *variants)(X, settings):
            yield partial(run, y)

    return prepare


def _decompositions(name: str, *variants: dict) -> dict[str, Contender]:
    return {
        "nnkit": estimator("nnkit", name, "fit"),
        "scikit-learn": estimator(_SKLEARN, name, "fit", *variants),
    }


def _inputs(load: Callable[[], np.ndarray], n: int | None = None, **settings: object) -> Callable:
    return lambda rng: (load()[:n], settings)


# nnkit's default, the last of these, goes on to a lower error than the peer's.
_NMFS = _decompositions("NMF") | {
    "nnkit": estimator("nnkit", "NMF", "fit", *({"max_iter": n} for n in (10, 12, 14, 16, 20, 200)))
}
_KL = {"solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 50, "tol": 0}
_TSNES = {
    "nnkit": estimator("nnkit", "TSNE", "fit_transform"),
    "sklearnex": estimator("sklearnex.manifold", "TSNE", "fit_transform"),
    "openTSNE": estimator("openTSNE", "TSNE", "fit", {"n_jobs": -1}),
}
UMAPS = {
    "nnkit": estimator("nnkit", "UMAP", "fit_transform", {"random_state": 0}),
    "umap-learn": estimator("umap", "UMAP", "fit_transform", {}, {"compatibility_layout": False}),
}

# fmt: off
WORKLOADS = [
    Workload("pca", "Fashion-MNIST; 50 components", 1,
             _inputs(datasets.fashion_train, n_components=50), _decompositions("PCA"), _judge_pca),
    Workload("sparse_pca", "TF-IDF of 181,000 glosses, 55,000 words; 100 components", 3,
             _inputs(datasets.gloss_words, n_components=100), _decompositions("PCA"),
             _judge_singular("PCA", svd_solver="arpack"), 1 - 1e-9),
    Workload("sparse_svd", "the same, uncentred; the peer's random solver is 4% out, and counts", 3,
             _inputs(datasets.gloss_words, n_components=100),
             _decompositions("TruncatedSVD", {}, {"algorithm": "arpack"}),
             _judge_singular("TruncatedSVD", algorithm="arpack"), 0.95),
    Workload("ica", "60,000 x 50; 100 iterations", 2.5,
             _inputs(datasets.fashion50, max_iter=100, tol=0, random_state=0),
             _decompositions("FastICA", {}, {"whiten_solver": "eigh"}), _judge_ica, 0.97),
    Workload("nmf", "10,000 images; 20 components, to the peer's error", 3,
             _inputs(datasets.fashion_test, n_components=20, random_state=0),
             _NMFS, _judge_nmf, 0.999),
    Workload("nmf_kl", "the same; Kullback-Leibler, 50 multiplicative updates", 6,
             _inputs(datasets.fashion_test, n_components=20, random_state=0, **_KL),
             _decompositions("NMF"), _judge_nmf, 0.999),
    Workload("tsne", "30,000 x 50; scored by trustworthiness", 4,
             _inputs(datasets.fashion50, 30_000, random_state=0), _TSNES, judge_map, 0.996),
    Workload("umap", "the same; nnkit seeded, the peer not", 5,
             _inputs(datasets.fashion50, 30_000), UMAPS, judge_map, 0.983),
    Workload("umap_supervised", "half of those, guided by the classes", 2,
             _inputs(datasets.fashion50, 15_000),
             {"nnkit": _supervised("nnkit", {"random_state": 0}),
              "umap-learn": _supervised("umap", {}, {"compatibility_layout": False})},
             judge_map, 0.97),
]
# fmt: on
