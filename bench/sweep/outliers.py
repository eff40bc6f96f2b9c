"""The isolation forest, the local outlier factor and the imputer."""

from collections.abc import Iterator

from bench.sweep.calls import Call, Model
from bench.sweep.tables import Table

SMALL, FRAME = Table(1000, 3), Table(10_000, 12, "skewed", "frame")
WIDE, WORDS = Table(4000, 384, form="float32"), Table(3000, 20_000, "words")
GAPPY = Table(3000, 12, "gappy")


def _forests() -> Iterator[Call]:
    def forest(table: Table, **settings: object) -> Model:
        return Model("ensemble.IsolationForest", table, {"random_state": 0, **settings})

    for table in (SMALL, WIDE, WORDS, Table(30_000, 2, "repeated")):
        yield forest(table).fit("fit_predict")
    yield forest(Table(200_000, 10)).fit()
    yield forest(FRAME, max_samples=1.0, n_jobs=-1).fit()
    yield forest(GAPPY, contamination=0.05, max_features=0.5, bootstrap=True).fit()
    yield from forest(FRAME).use("predict", 1, 20_000)
    yield from forest(WORDS).use("score_samples", 1)
    yield from forest(FRAME, max_samples=1.0).use("score_samples", 1)
    yield forest(WIDE).load_and_use("predict")


def _factors() -> Iterator[Call]:
    def factor(table: Table, **settings: object) -> Model:
        return Model("neighbors.LocalOutlierFactor", table, settings)

    for table in (SMALL, FRAME, WIDE, WORDS, Table(30_000, 2, "repeated")):
        yield factor(table, n_jobs=-1).fit("fit_predict")
    yield factor(Table(2000, 50), n_neighbors=200, metric="cosine", contamination=0.05).fit()
    yield from factor(FRAME, novelty=True).use("predict", 1, 5000)
    yield factor(WIDE, novelty=True).load_and_use("score_samples")


def _imputers() -> Iterator[Call]:
    def imputer(table: Table, **settings: object) -> Model:
        return Model("impute.KNNImputer", table, settings)

    for table in (Table(200, 4, "gappy"), GAPPY, Table(500, 500, "gappy", "float32")):
        yield imputer(table).fit("fit_transform")
    frame = Table(2000, 30, "gappy", "frame")
    yield imputer(frame, n_neighbors=50, weights="distance", add_indicator=True).fit(
        "fit_transform"
    )
    yield imputer(Table(100_000, 12, "gappy")).fit_and_use("transform", 20)
    yield from imputer(frame).use("transform", 1, 1000)
    yield imputer(Table(20_000, 50, "gappy")).load_and_use("transform")


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    yield from (*_forests(), *_factors(), *_imputers())
