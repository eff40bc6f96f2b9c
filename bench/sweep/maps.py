"""t-SNE, UMAP and spectral clustering. The maps' peers are slow, and so their tables are small."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.sweep.calls import Call, paired, written
from bench.sweep.tables import N_GROUPS, Table
from bench.workload import Run

NEAR = {"affinity": "nearest_neighbors", "n_jobs": -1}
BLOBS = Table(1500, 3, "blobs")


def _neighbours(X: Any, metric: str = "euclidean") -> Any:
    from sklearn.neighbors import kneighbors_graph

    return kneighbors_graph(X, 10, metric=metric)


def _map(path: str, peer: str, table: Table, guided: bool = False, **settings: Any) -> Call:
    """Fit a map. The loss is the share of each row's ten nearest that are not so in the map."""

    def prepare(cls: type, seed: int) -> Run:
        y = table.groups() if guided else None
        return partial(cls(**settings).fit_transform, table.rows(seed), y)

    def loss(Y: np.ndarray, seed: int) -> float:
        near = _neighbours(table.rows(seed), settings.get("metric", "euclidean"))
        return 1 - near.multiply(_neighbours(Y)).sum() / near.sum()

    name = f"{written(path, settings)}, fit{' with classes' * guided}: {table}"
    return paired(name, path, prepare, peer, loss)


def _placing(path: str, peer: str, table: Table, m: int) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        return partial(cls().fit(table.rows(seed)).transform, table.others(seed, m))

    return paired(f"{path}(), transform of {m:,}: {table}", path, prepare, peer)


def _affinities(table: Table, seed: int, gamma: float | None) -> Any:
    from sklearn.metrics.pairwise import rbf_kernel

    if gamma:
        return rbf_kernel(table.rows(seed), gamma=gamma)
    near = _neighbours(table.rows(seed))
    return (near + near.T) / 2


def _cut(table: Table, gamma: float | None, labels: np.ndarray, seed: int) -> float:
    """Return the normalised cut."""
    members = np.eye(N_GROUPS)[labels][:, np.unique(labels)]
    between = members.T @ (_affinities(table, seed, gamma) @ members)
    return N_GROUPS - (between.diagonal() / between.sum(axis=0)).sum().round(6)


def _spectral(table: Table, **settings: Any) -> Call:
    def prepare(cls: type, seed: int) -> Run:
        return partial(cls(N_GROUPS, random_state=0, **settings).fit_predict, table.rows(seed))

    path, loss = "cluster.SpectralClustering", partial(_cut, table, settings.get("gamma"))
    return paired(f"{written(path, settings)}, fit: {table}", path, prepare, loss=loss)


def _of_affinities(table: Table, gamma: float | None) -> Call:
    def prepare(call: Any, seed: int) -> Run:
        return partial(call, _affinities(table, seed, gamma), n_clusters=N_GROUPS, random_state=0)

    name = f"spectral_clustering(), {'dense' if gamma else 'sparse'} affinities: {table}"
    return paired(name, "cluster.spectral_clustering", prepare, loss=partial(_cut, table, gamma))


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    tsne = partial(_map, "manifold.TSNE", "sklearn", random_state=0)
    yield tsne(Table(100, 4, "skewed", "frame"), perplexity=10)
    yield tsne(Table(300, 384, form="float32"), metric="cosine")
    yield tsne(Table(200, 20_000, "words"), init="random")
    yield tsne(Table(200, 50), n_components=3)
    yield tsne(Table(200, 50), method="exact")
    yield from (_placing("TSNE", "openTSNE", Table(200, 50), m) for m in (1, 500))

    umap = partial(_map, "UMAP", "umap")
    yield umap(Table(200, 12, "skewed", "frame"))
    yield umap(Table(1000, 384, form="float32"), n_components=5, min_dist=0.0, metric="cosine")
    yield umap(Table(1000, 50), True, n_neighbors=50)
    yield from (_placing("UMAP", "umap", Table(500, 50), m) for m in (1, 500))

    for table in (Table(200, 4), Table(10_000, 2, "uniform"), Table(2000, 12, "skewed", "frame")):
        yield _spectral(table, **NEAR)
    yield _spectral(Table(2000, 384, form="float32"), **NEAR)
    yield _spectral(Table(1500, 20_000, "words"), **NEAR)
    for rounding in ("discretize", "cluster_qr"):
        yield _spectral(Table(5000, 3), assign_labels=rounding, **NEAR)
    for table, gamma in ((Table(200, 4), 0.1), (BLOBS, 1.0), (Table(1500, 50, "blobs"), 0.003)):
        yield _spectral(table, affinity="rbf", gamma=gamma)
    yield _spectral(Table(1500, 2, "uniform", "float32"), affinity="rbf", gamma=300.0)
    yield _of_affinities(BLOBS, 0.2)
    yield _of_affinities(Table(5000, 3), None)
