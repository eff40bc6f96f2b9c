"""The graph of every point's nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnkit._engines.choice import one_off_engine
from nnkit._engines.ivf.graph import approximate_graph
from nnkit._engines.precomputed import check_points_or_matrix
from nnkit._engines.results import check_k
from nnkit._metrics.dataset import Dataset
from nnkit._names import public
from nnkit._validation import check_choice, check_seed, check_team

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids, Seed
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


@public
@dataclass(frozen=True, eq=False)
class KnnGraph:
    """Each row's k nearest among the other rows, nearest first.

    `knn_graph` returns one. The constructor takes the attributes below, in order.

    Attributes
    ----------
    distances : ndarray of float64, shape (n, k)
        True distances, even in an approximate graph.
    indices : ndarray of int64, shape (n, k)
    metric : str
        The metric's main name.
    recall : float
        The share of the true neighbours that a sample of rows has; 1 if the graph is exact.
    p : float
        The power of ``metric="minkowski"``.

    Examples
    --------
    >>> from nnkit import knn_graph
    >>> knn_graph([[0], [1], [5]], 1).to_sparse().toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    distances: Doubles = field(repr=False)
    indices: Ids = field(repr=False)
    metric: str = "euclidean"
    recall: float = 1.0
    p: float = 2.0

    def to_sparse(self) -> Any:
        """Return the distances as a SciPy sparse array.

        Returns
        -------
        scipy.sparse.csr_array of shape (n, n)
            Row i holds its neighbours, nearest first. A distance of 0 is stored explicitly.
        """
        from scipy.sparse import csr_array

        n, k = self.indices.shape
        parts = (self.distances.ravel(), self.indices.ravel(), np.arange(0, n * k + 1, k))
        return csr_array(parts, shape=(n, n), copy=True)


def knn_graph(
    X: ArrayLike,
    k: int,
    *,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    method: Literal["exact", "approximate"] = "exact",
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> KnnGraph:
    """Find the ``k`` nearest other rows to every row.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
    k : int
        At most n - 1. No row is its own neighbour, but its duplicates are.
    metric, p, metric_params
        As for `knn`, or ``"precomputed"``. Each row of a sparse matrix must then store k others.
    method : {"exact", "approximate"}, default "exact"
        The approximate method finds at least 95% of the neighbours, as measured on a sample.
        It gives the exact graph wherever that is as fast, for sparse data, and for the metrics
        that `IVFIndex` does not take.
    random_state : None, int, Generator or RandomState
        A seed gives the same approximate graph for any ``n_jobs``.
    n_jobs, verbose
        As for `knn`.

    Returns
    -------
    KnnGraph

    Examples
    --------
    >>> knn_graph([[0], [1], [5]], 1).indices.tolist()
    [[1], [0], [1]]
    """
    exact = check_choice(method, "method", ("exact", "approximate")) == "exact"
    data = check_points_or_matrix(X, metric, p, metric_params, n_jobs)
    seed = check_seed(random_state)
    if isinstance(data, Dataset):
        return graph_of(data, k, None if exact else seed, verbose)
    return KnnGraph(*data.nearest(k, True, check_team(n_jobs)), "precomputed")


def graph_of(dataset: Dataset, k: int, seed: int | None, verbose: bool) -> KnnGraph:
    """Return the graph of validated rows: the exact one, unless there is a seed."""
    k, graph = check_k(k, dataset.n_rows, dataset.n_rows, True), None
    if seed is not None and not dataset.columns.is_sparse:
        graph = approximate_graph(dataset, k, np.random.default_rng(seed), verbose)
    found, recall = graph or (one_off_engine(dataset, None, k).nearest(None, k, verbose=verbose), 1)
    return KnnGraph(*found, dataset.metric.name, float(recall), dataset.metric.p)
