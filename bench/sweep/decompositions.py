"""The estimators and functions of `nnkit.decomposition`.

nnkit's singular vectors are exact, and scikit-learn's are by default often rough.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.sweep.calls import Call, Model, function, paired, written
from bench.sweep.tables import Table
from bench.workload import Run

TINY, SMALL = Table(1000, 3), Table(1000, 50)
FRAME, TALL = Table(20_000, 12, "skewed", "frame"), Table(200_000, 8, "blobs")
VECTORS = Table(10_000, 768, form="float32")
WIDE, SQUARE = Table(200, 20_000, form="float32"), Table(3000, 2000, form="float32")
WORDS = Table(10_000, 20_000, "words")
NARROW, COUNTS = Table(1000, 3, "positive"), Table(2000, 200, "positive", "float32")
# FastICA's iterations are the same on both sides, and their number depends on the start.
STEPS = {"max_iter": 20, "tol": 0}
DIVERGENCE = {"solver": "mu", "beta_loss": "kullback-leibler", **STEPS}


def _model(name: str, table: Table, k: Any = None, **settings: Any) -> Model:
    counts = {} if k is None else {"n_components": k}
    return Model(f"decomposition.{name}", table, {**counts, **settings, "random_state": 0})


def _inverse(model: Model, m: int) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        fitted = cls(**model.settings).fit(model.table.rows(seed))
        return partial(fitted.inverse_transform, fitted.transform(model.table.others(seed, m)))

    name = f"{written(model.path, model.settings)}, inverse_transform of {m:,}: {model.table}"
    return paired(name, model.path, prepare)


def _error(model: Any, seed: int) -> float:
    return float(model.reconstruction_err_)


def _singular() -> Iterator[Call]:
    pca, svd = partial(_model, "PCA"), partial(_model, "TruncatedSVD")
    for table, k in [(TINY, 2), (SMALL, None), (FRAME, 0.95), (TALL, 2), (WORDS, 2)]:
        yield pca(table, k).fit("fit_transform")
    for table, k in [(VECTORS, None), (VECTORS, 2), (VECTORS, 50), (SQUARE, 2), (SQUARE, 50)]:
        yield pca(table, k).fit()
    for table, k in [(WIDE, 10), (Table(100, 5000), None), (SMALL, "mle"), (WORDS, 20)]:
        yield pca(table, k).fit()
    for table, k in [(SMALL, 2), (VECTORS, 10), (WORDS, 2), (WORDS, 30)]:
        yield svd(table, k).fit("fit_transform")
    yield from pca(VECTORS, 50, whiten=True).use("transform", 1, 10_000)
    yield from pca(FRAME, 2).use("transform", 1, 20_000)
    yield from pca(WORDS, 2).use("transform", 1, 10_000)
    yield from svd(WORDS, 2).use("transform", 10_000)
    yield from svd(WORDS, 100).use("transform", 1, 10_000)
    yield from pca(SMALL, 10).use("score_samples", 1000)
    yield pca(SMALL, 10).load_and_use("transform")
    yield _inverse(pca(VECTORS, 50), 5000)


def _independent() -> Iterator[Call]:
    ica = partial(_model, "FastICA")
    for table, k in [(TINY, None), (SMALL, 10), (FRAME, None), (VECTORS, 20)]:
        yield ica(table, k, **STEPS).fit("fit_transform")
    yield ica(Table(50_000, 4, "uniform"), fun="cube", **STEPS).fit()
    yield ica(Table(5000, 8, "uniform"), algorithm="deflation", fun="exp", **STEPS).fit()
    yield from ica(SMALL, 10, **STEPS).use("transform", 1, 10_000)
    yield function("decomposition.fastica", Table(2000, 5, "uniform"), random_state=0)


def _non_negative() -> Iterator[Call]:
    nmf, words = partial(_model, "NMF"), Table(3000, 5000, "words")
    for table, k in [(NARROW, 3), (FRAME, 4), (COUNTS, 10), (words, 10)]:
        yield nmf(table, k).fit(loss=_error)
    yield nmf(Table(50_000, 6, "positive"), 2).fit(loss=_error)
    yield nmf(COUNTS, 10, alpha_W=1e-3, l1_ratio=0.5, init="random", **STEPS).fit()
    yield nmf(COUNTS, 10, solver="mu", **STEPS).fit()
    for table, k in [(NARROW, 2), (COUNTS, 10), (words, 10)]:
        yield nmf(table, k, **DIVERGENCE).fit()
    yield from nmf(COUNTS, 10).use("transform", 1, 2000)
    yield from nmf(words, 10).use("transform", 1, 3000)
    yield from nmf(COUNTS, 10, **DIVERGENCE).use("transform", 1)
    path = "decomposition.non_negative_factorization"
    yield function(path, Table(1000, 50, "positive"), n_components=5, random_state=0)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    return (call for part in (_singular, _independent, _non_negative) for call in part())
