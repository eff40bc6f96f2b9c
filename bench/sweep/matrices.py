"""Distance matrices, distances between matching rows, and the silhouette."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.sweep.calls import Call, function, paired, written
from bench.sweep.tables import N_GROUPS, Table
from bench.workload import Run

# scikit-learn's own threads help only with large jobs that are not for BLAS.
THREADED = {"n_jobs": -1}
WORDS = Table(3000, 20_000, "words")
# The table, the number of other rows if it is not compared with itself, and the settings.
MATRICES = [
    (Table(100, 3), None, {}),
    (Table(2000, 2, "repeated"), None, {}),
    (Table(2000, 12, "skewed", "frame"), 2000, {}),
    (Table(3000, 384, form="float32"), 2000, {}),
    (Table(2000, 384), None, {}),
    (Table(300, 20_000, form="float32"), 200, {}),
    (Table(20_000, 128), 1, {}),
    (Table(100_000, 50, form="float32"), 8, {"metric": "sqeuclidean"}),
    (Table(1000, 50), 1, {"metric": "cosine"}),
    (Table(2000, 50), 2000, {"metric": "cosine"}),
    (Table(3000, 384, form="float32"), None, {"metric": "cosine"}),
    (Table(20_000, 384, form="float32"), 10, {"metric": "cosine"}),
    (Table(1500, 768), 1000, {"metric": "cosine"}),
    (Table(1000, 200), None, {"metric": "correlation"}),
    (Table(1500, 128, form="float32"), 1000, {"metric": "manhattan", **THREADED}),
    (Table(1500, 12, "skewed"), None, {"metric": "chebyshev"}),
    (Table(500, 50), 500, {"metric": "minkowski", "p": 3, **THREADED}),
    (Table(1000, 20), None, {"metric": "seuclidean"}),
    (Table(500, 20), None, {"metric": "mahalanobis"}),
    (Table(1500, 50, "positive"), 1000, {"metric": "canberra", **THREADED}),
    (Table(1500, 50, "positive"), None, {"metric": "braycurtis"}),
    (Table(1000, 512, "bits", "bool"), None, {"metric": "jaccard"}),
    (Table(1500, 30, "gappy"), 1000, {"metric": "nan_euclidean"}),
    (WORDS, None, {"metric": "cosine"}),
    (WORDS, 1, {}),
    (WORDS, 300, {"metric": "manhattan"}),
]
NAMED = [
    ("euclidean", Table(2000, 50), 1000),
    ("cosine", Table(2000, 128, form="float32"), 2000),
    ("manhattan", Table(1000, 12, "skewed", "frame"), 100),
    ("haversine", Table(2000, 2, "globe"), 1000),
]
PAIRED = [
    (Table(100, 3), "euclidean"),
    (Table(500_000, 3), "euclidean"),
    (Table(20_000, 384, form="float32"), "cosine"),
    (Table(100_000, 12, "skewed", "frame"), "manhattan"),
    (Table(20_000, 20_000, "words"), "cosine"),
]
# The function, the table, the number of clusters and the settings.
SILHOUETTES = [
    ("score", Table(150, 4, "blobs"), 3, {}),
    ("score", Table(5000, 2, "repeated"), N_GROUPS, {}),
    ("samples", Table(4000, 12, "skewed", "frame"), 200, {}),
    ("score", Table(3000, 768, form="float32"), 40, {}),
    ("samples", Table(1000, 5000, "uniform"), N_GROUPS, {}),
    ("score", Table(4000, 384, form="float32"), N_GROUPS, {"metric": "cosine"}),
    ("samples", Table(2000, 50), N_GROUPS, {"metric": "manhattan", **THREADED}),
    ("score", Table(100_000, 50), N_GROUPS, {"sample_size": 3000, "random_state": 0}),
    ("score", Table(3000, 10), N_GROUPS, {"metric": "precomputed"}),
    ("score", WORDS, N_GROUPS, {}),
]


def _matching(table: Table, metric: str) -> Call:
    def ours(seed: int) -> Run:
        from nnkit import paired_distances

        return partial(paired_distances, *tables(seed), metric=metric)

    def theirs(seed: int) -> Run:
        from sklearn.metrics.pairwise import PAIRED_DISTANCES  # which take sparse rows too

        return partial(PAIRED_DISTANCES[metric], *tables(seed))

    def tables(seed: int) -> tuple:
        return table.rows(seed), table.others(seed, table.n)

    return Call(f"{written('paired_distances', {'metric': metric})}: {table}", ours, theirs)


def _silhouette(kind: str, table: Table, k: int, settings: dict) -> Call:
    def prepare(call: Callable, seed: int) -> Run:
        from scipy.spatial.distance import cdist

        X = table.rows(seed)
        X = cdist(X, X) if settings.get("metric") == "precomputed" else X
        return partial(call, X, np.arange(table.n) % k, **settings)

    path = f"metrics.silhouette_{kind}"
    return paired(f"{written(path, settings)}, {k} clusters: {table}", path, prepare)


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    for table, m, settings in MATRICES:
        yield function("metrics.pairwise_distances", table, m, **settings)
    for metric, table, m in NAMED:
        yield function(f"metrics.pairwise.{metric}_distances", table, m)
    yield from (_matching(*row) for row in PAIRED)
    yield from (_silhouette(*row) for row in SILHOUETTES)
