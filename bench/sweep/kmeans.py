"""Fitting k-means and k-medians to dense rows in memory, and k-means++."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.sweep.calls import Call, paired, written
from bench.sweep.tables import Table
from bench.workload import Run

N_ITERATIONS = 10
# Luck moves one start's loss by up to a tenth. So this many are judged, on a corner of the table.
JUDGED_STARTS, JUDGED_CORNER = 300, np.s_[:300, :128]
TINY, SMALL = Table(150, 4, "blobs"), Table(1000, 50)
PLANE, FEW_COLUMNS = Table(100_000, 2, "uniform"), Table(100_000, 8, "uniform", "float32")
SKEWED, REPEATED = Table(50_000, 12, "skewed", "frame"), Table(50_000, 20, "repeated")
MEDIUM, EMBEDDINGS = Table(30_000, 50), Table(10_000, 384, form="float32")
WIDE, WIDEST = Table(3000, 2000, form="float32"), Table(300, 20_000)
# Each table, and numbers of centres that suit it.
SHAPES = {
    TINY: (3,),
    Table(1000, 2, "uniform"): (8,),
    SMALL: (2, 20),
    PLANE: (3, 50),
    FEW_COLUMNS: (4, 64),
    SKEWED: (5, 50),
    REPEATED: (20,),
    MEDIUM: (3, 100),
    EMBEDDINGS: (4, 100),
    WIDE: (20,),
    WIDEST: (8,),
}


def _weights(table: Table, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).exponential(size=table.n)


def _first_rows(X: Any, k: int) -> dict:
    """Return settings under which both libraries take the same steps."""
    return {"init": np.asarray(X)[: 2 * k : 2], "n_init": 1, "max_iter": N_ITERATIONS, "tol": 0}


def _same_start(table: Table, k: int, weighted: bool = False, **settings: Any) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        X, weights = table.rows(seed), _weights(table, seed) if weighted else None
        return partial(cls(k, **_first_rows(X, k), **settings).fit, X, sample_weight=weights)

    name = written("KMeans", {"n_clusters": k, **settings})
    return paired(f"{name}, {'weighted, ' * weighted}one start: {table}", "cluster.KMeans", prepare)


def _cosine(table: Table, k: int) -> Call:
    """scikit-learn's users normalise the rows, and take plain means."""

    def ours(seed: int) -> Run:
        from nnkit import KMeans

        X = table.rows(seed)
        return partial(KMeans(k, metric="cosine", **_first_rows(X, k)).fit, X)

    def theirs(seed: int) -> Run:
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import normalize

        X = table.rows(seed)
        model = KMeans(k, **_first_rows(normalize(X), k))
        return lambda: model.fit(normalize(X))

    return Call(f"KMeans(n_clusters={k}, metric='cosine'), one start: {table}", ours, theirs)


def _own_start(name: str, table: Table, k: int, n_seeds: int = 3, **settings: Any) -> Call:
    """Luck decides much of one start's time, so several are taken."""
    settings = {"n_clusters": k, **settings}

    def centres(call: Callable, X: Any, state: int) -> np.ndarray:
        if name == "KMeans":
            return call(random_state=state, **settings).fit(X).cluster_centers_
        return call(X, random_state=state, **settings)[0]

    def prepare(call: Callable, seed: int) -> Run:
        X = np.asarray(table.rows(seed)) if name == "kmeans_plusplus" else table.rows(seed)
        return lambda: (call, [centres(call, X, state) for state in range(n_seeds)])

    def loss(answer: tuple[Callable, list], seed: int) -> float:
        from scipy.spatial.distance import cdist

        X = np.ascontiguousarray(np.asarray(table.rows(seed))[JUDGED_CORNER])
        n_starts = settings.get("n_init", 10 if "init" in settings else 1)
        fits = (centres(answer[0], X, state) for state in range(JUDGED_STARTS // n_starts))
        return sum(cdist(X, fit, "sqeuclidean").min(axis=1).sum() for fit in fits)

    title = f"{written(name, settings)}, {n_seeds} seeds: {table}"
    return paired(title, f"cluster.{name}", prepare, loss=loss)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    for table, counts in SHAPES.items():
        yield from (_same_start(table, k) for k in counts)
    for table in SMALL, PLANE, MEDIUM, EMBEDDINGS:
        yield _same_start(table, 16, weighted=True)
    for table in SMALL, MEDIUM, EMBEDDINGS:
        yield _cosine(table, 16)
    for table in FEW_COLUMNS, MEDIUM:
        yield from (_same_start(table, 16, algorithm=name) for name in ("lloyd", "elkan"))
    for table in TINY, SMALL, SKEWED, REPEATED, EMBEDDINGS:
        yield _own_start("KMeans", table, 8)
    for table in TINY, SMALL, Table(5000, 12, "skewed"):
        yield _own_start("KMeans", table, 8, init="random")
        yield _own_start("KMeans", table, 5, n_init=10)
    for table in TINY, Table(20_000, 3, "uniform"), MEDIUM:
        yield _own_start("k_means", table, 8)
    for table in TINY, SMALL, PLANE, SKEWED, Table(5000, 384, form="float32"), WIDEST:
        yield _own_start("kmeans_plusplus", table, 16)
    yield _own_start("kmeans_plusplus", MEDIUM, 50, n_local_trials=1)
