"""Spectral clustering (Shi and Malik 2000; von Luxburg 2007)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from nnkit._core._dendrogram import by_first_row
from nnkit._estimators.graphs import neighbours_of
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._linalg.laplacian import Laplacian, components_of
from nnkit._validation import check_choice, check_count, check_positive, check_real, check_seed
from nnkit.cluster import _affinity, _rounding
from nnkit.cluster._kmeans import KMeans
from nnkit.index._auto import knn
from nnkit.index._source import Source

if TYPE_CHECKING:
    from nnkit._core._types import Floats, Ids, Mask, Seed
    from nnkit.index._graph import KnnGraph

_AFFINITIES = ("nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors")
_TOLERANCE = 1e-3


class SpectralClustering(ClusterMixin, DistanceEstimator):
    """Cut a graph of similarities where it is thinnest, by its Laplacian's eigenvectors.

    Unconnected parts of the graph never share a cluster, unless there are more parts than clusters.
    The largest are then the clusters, and each other part joins the one nearest to it.

    Parameters
    ----------
    n_clusters : int, default 8
    affinity : {"nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors"}
        Link each row to its nearest (the default); weigh all pairs by ``exp(-gamma * d ** 2)``;
        take ``X`` as symmetric similarities; or take it as distances to find the nearest in.
    n_neighbors : int, default 10
        It counts the row itself.
    gamma : float, optional
        By default ``1 / r ** 2``, for the median radius r that holds ``n_neighbors`` others.
    metric : str, default "euclidean"
    p : float, optional
        As for `knn`.
    laplacian : {"symmetric", "unnormalized"}, default "symmetric"
        Balance the clusters' total similarity, or their numbers of rows.
    n_components : int, optional
        The eigenvectors to use; by default ``n_clusters``.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default "kmeans"
    n_init : int, default 10
        Starts for k-means.
    eigen_tol : float or "auto", default "auto"
        The residual, as a share of the first unused eigenvalues. ``"auto"`` is 1e-3.
    random_state, n_jobs, verbose
        As for `KMeans`.
    eigen_solver, degree, coef0, kernel_params
        Accepted for scikit-learn's sake, except that ``kernel_params`` must be None.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered in the order of their first rows.
    eigenvalues_ : ndarray of shape (n_components + 1,)
        The Laplacian's least. A wide gap after the k-th suggests k clusters.
    affinity_matrix_ : ndarray or sparse array of shape (n, n)
    gamma_ : float
        Only for ``"rbf"``.
    """

    eigenvalues_: Floats

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        gamma: float | None = None,
        metric: str = "euclidean",
        p: float | None = None,
        laplacian: str = "symmetric",
        n_components: int | None = None,
        assign_labels: str = "kmeans",
        n_init: int = 10,
        eigen_tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        eigen_solver: str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.gamma = gamma
        self.metric = metric
        self.p = p
        self.laplacian = laplacian
        self.n_components = n_components
        self.assign_labels = assign_labels
        self.n_init = n_init
        self.eigen_tol = eigen_tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.eigen_solver = eigen_solver
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params

    def _takes_matrix(self) -> bool:
        return self.affinity in _AFFINITIES[2:] or super()._takes_matrix()

    @all_or_nothing
    def fit(self, X: Any, y: None = None, *, graph: KnnGraph | None = None) -> Self:
        """Cluster the rows of ``X``, whose neighbours may be given as a ``graph``."""
        k, width, tol = self._check_parameters()
        data = self._check_data(X, max(k, width, 2), symmetric=self.affinity == "precomputed")
        self.affinity_matrix_ = self._affinities(data, graph)
        weights, unit = _affinity.edges_of(self.affinity_matrix_)
        parts = components_of(weights)
        sizes = np.bincount(parts)
        linked = sizes[parts] > 1
        # A Gaussian links every pair, so a row that rounding leaves alone is only an outlier.
        strays = self.affinity == "rbf" and np.count_nonzero(linked) > k
        n_parts = int(np.count_nonzero(sizes > strays))
        inside = np.isin(parts, np.argsort(-sizes, kind="stable")[: min(n_parts, k)])

        labels, self.eigenvalues_ = parts.copy(), np.zeros(min(width + 1, len(parts)))
        if (n_parts <= width or n_parts < k) and linked.any():
            rng = np.random.default_rng(check_seed(self.random_state))
            names, numbers = np.unique(parts[linked], return_inverse=True)
            weights = weights if linked.all() else weights[np.ix_(linked, linked)]
            laplacian = Laplacian(weights, numbers, self.laplacian == "symmetric", self._team())
            n_more = min(width + 1 - n_parts, len(numbers) - len(names))
            values, vectors = laplacian.lowest(max(n_more, 1), tol, rng)
            values *= 1 if self.laplacian == "symmetric" else unit
            self.eigenvalues_ = np.append(np.zeros(n_parts), values)[: width + 1]
            if n_parts < k:
                used = [laplacian.null_vectors(), vectors[:, : max(width - n_parts, 0)]]
                found = self._assign(np.hstack(used), k - n_parts + len(names), rng)
                labels[linked] = len(sizes) + found
        if not inside.all():
            labels[~inside] = _adopted(data, parts, inside, labels)
        self.labels_ = by_first_row(labels, len(sizes) + k)[labels]
        return self

    def _check_parameters(self) -> tuple[int, int, float]:
        self._refuse("kernel_params", "its one kernel is rbf, which takes gamma.")
        check_choice(self.affinity, "affinity", _AFFINITIES)
        check_choice(self.laplacian, "laplacian", ("symmetric", "unnormalized"))
        check_choice(self.assign_labels, "assign_labels", ("kmeans", "discretize", "cluster_qr"))
        if self.eigen_solver is not None:
            check_choice(self.eigen_solver, "eigen_solver", ("arpack", "lobpcg", "amg"))
        check_count(self.n_init, "n_init")
        check_real(self.degree, "degree", 0)
        check_real(self.coef0, "coef0", -np.inf)
        k = check_count(self.n_clusters, "n_clusters")
        width = k if self.n_components is None else check_count(self.n_components, "n_components")
        if width != k and self.assign_labels != "kmeans":
            raise ValueError(f"assign_labels={self.assign_labels!r} needs n_components=n_clusters.")
        tol = _TOLERANCE if self.eigen_tol == "auto" else check_real(self.eigen_tol, "eigen_tol", 0)
        return k, width, max(tol, 1e-7)

    def _affinities(self, data: Any, graph: KnnGraph | None) -> Any:
        k = check_count(self.n_neighbors, "n_neighbors")
        gamma = None if self.gamma is None else check_positive(self.gamma, "gamma", most=1e308)
        vars(self).pop("gamma_", None)
        if self.affinity.endswith("nearest_neighbors"):
            if k < 2:
                raise ValueError("n_neighbors counts the row itself, so it must be at least 2.")
            n = data.n_rows
            found = neighbours_of(data, min(k, n) - 1, graph, self._team())
            return _affinity.from_neighbours(found.indices)
        if graph is not None:
            raise ValueError("graph needs affinity='nearest_neighbors'.")
        if self.affinity == "precomputed":
            matrix = data.matrix()
            return matrix.copy() if data.columns is None else (matrix + matrix.T) / 2
        if not isinstance(data, Source):
            raise ValueError("affinity='rbf' needs points, not metric='precomputed'.")
        matrix, self.gamma_ = _affinity.gaussian(data, gamma, k)
        return matrix

    def _assign(self, embedding: Floats, k: int, rng: np.random.Generator) -> Ids:
        if self.assign_labels == "cluster_qr":
            return _rounding.by_pivots(embedding)
        if self.assign_labels == "discretize":
            return _rounding.by_rotation(embedding)
        model = KMeans(k, n_init=self.n_init, random_state=rng, n_jobs=self.n_jobs)
        return model.fit(embedding).labels_


def _adopted(data: Any, parts: Ids, inside: Mask, labels: Ids) -> Ids:
    """Give each part that is left out the label of the nearest row, or else the commonest."""
    if not isinstance(data, Source):
        return np.full(np.count_nonzero(~inside), np.bincount(labels[inside]).argmax())
    values, options = data.values, data.metric.options
    found = knn(values[inside], values[~inside], k=1, n_jobs=data.team.n_jobs, **options)
    order = np.argsort(found.distances[:, 0], kind="stable")
    names, firsts = np.unique(parts[~inside][order], return_index=True)
    nearest = labels[inside][found.indices[order[firsts], 0]]
    return np.asarray(nearest[np.searchsorted(names, parts[~inside])])
