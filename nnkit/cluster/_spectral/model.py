"""Spectral clustering (Shi and Malik 2000; von Luxburg 2007)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from nnkit._core.graphs.mirror import mean_with_transpose
from nnkit._core.linkage.dendrogram import by_first_row
from nnkit._estimators.copies import Distinct
from nnkit._estimators.distinct_graph import distinct_graph
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._estimators.sparse_interface import configured
from nnkit._linalg.laplacian import Laplacian, components_of
from nnkit._metrics.dataset import Dataset
from nnkit._names import public
from nnkit._validation import check_choice, check_count, check_positive, check_real, check_seed
from nnkit.cluster._kmeans.model import KMeans
from nnkit.cluster._spectral.affinity import edges_of, from_neighbours, gaussian
from nnkit.cluster._spectral.rounding import by_pivots, by_rotation
from nnkit.index._auto import knn

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats, Ids, Mask, Seed
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams
    from nnkit.index._graph import KnnGraph

_AFFINITIES = ("auto", "nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors")
_TOLERANCE = 1e-3


@public
class SpectralClustering(ClusterMixin, DistanceEstimator):
    """Cut a graph of similarities where it is thinnest, by its Laplacian's eigenvectors.

    Unconnected parts of the graph never share a cluster, unless there are more parts than clusters.
    The largest are then the clusters, and each other part joins the one nearest to it. So does a
    row with no edge at all.

    Parameters
    ----------
    n_clusters : int, default 8
    affinity : {"auto", "nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors"}
        The default links each row to its nearest, with weights that fade at its own scale; or is
        ``"rbf"`` if ``gamma`` is given. The others link each row to its nearest equally; weigh all
        pairs by ``exp(-gamma * d ** 2)``; take ``X`` as similarities, averaged with their
        transpose; or take it as distances to find the nearest in.
    n_neighbors : int, default 10
        It counts the row itself, but not copies of any row.
    gamma : float, optional
        By default ``1 / r ** 2``, for the median radius r that holds ``n_neighbors`` others.
    metric : str or callable, default "euclidean"
    p : float, optional
    metric_params : dict, optional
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
        The Laplacian's smallest eigenvalues. A wide gap after the k-th suggests k clusters.
    embedding_ : ndarray of shape (n, n_components)
        The eigenvectors, in which the rows are clustered. The first are constant on each
        unconnected part. A row is 0 if it has no edge, or if its part has no eigenvector here.
    affinity_matrix_ : ndarray or sparse matrix of shape (n, n)
        In a graph of neighbours, a row's later copies are linked only to it.
    gamma_ : float
        Only for ``"rbf"``.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Shi and Malik (2000). Normalized cuts and image segmentation. IEEE Transactions on Pattern
    Analysis and Machine Intelligence.

    Yu and Shi (2003). Multiclass spectral clustering. ICCV.

    Zelnik-Manor and Perona (2004). Self-tuning spectral clustering. NIPS.

    von Luxburg (2007). A tutorial on spectral clustering. Statistics and Computing.

    Damle, Minden and Ying (2019). Simple, direct and efficient multi-way spectral clustering.
    Information and Inference.

    Examples
    --------
    >>> model = SpectralClustering(2, n_neighbors=3, random_state=0)
    >>> model.fit_predict([[0], [1], [2], [7], [8], [9]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    eigenvalues_: Floats

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: str = "auto",
        n_neighbors: int = 10,
        gamma: float | None = None,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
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
        self.metric_params = metric_params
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
        return self.affinity in _AFFINITIES[3:] or super()._takes_matrix()

    @all_or_nothing
    def fit(self, X: Any, y: None = None, *, graph: KnnGraph | None = None) -> Self:
        """Cluster the rows of ``X``, whose neighbours may be given as a ``graph``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
            With ``affinity="precomputed"``, it holds similarities.
        y : None
            Ignored.
        graph : KnnGraph, optional
            The nearest neighbours of the rows of ``X``, which saves a search. It is refused with
            ``"rbf"`` or ``"precomputed"`` affinities.

        Returns
        -------
        self
        """
        k, width, tol = self._check_parameters()
        data = self._check_data(X, max(k, width, 2))
        distinct, affinities = self._affinities(data, graph)
        self.affinity_matrix_ = configured(distinct.full_graph(affinities))
        weights, unit = edges_of(affinities, self._team())
        del affinities
        components = components_of(weights)
        parts = components.labels
        sizes, linked = np.bincount(parts, distinct.counts), np.bincount(parts)[parts] > 1
        # A row with no edge is an outlier and gets no cluster of its own, unless it has many
        # copies or fewer than k rows would be left.
        is_stray = ~linked & (distinct.counts < min(self.n_neighbors, data.n_rows / (4 * k)))
        sizes[parts[is_stray & (np.count_nonzero(~is_stray) >= k)]] = 0
        n_parts = int(np.count_nonzero(sizes))
        largest = np.argsort(-sizes, kind="stable")[:n_parts]
        inside, embedding = np.isin(parts, largest[:k]), np.zeros((len(parts), width))

        labels, self.eigenvalues_ = parts.copy(), np.zeros(min(width + 1, len(parts)))
        if (n_parts <= width or n_parts < k) and linked.any():
            rng = np.random.default_rng(check_seed(self.random_state))
            if not linked.all():
                weights = weights[np.ix_(linked, linked)]
                components = components_of(weights)
            n_linked = int(components.labels.max()) + 1
            is_normalised = self.laplacian == "symmetric"
            laplacian = Laplacian(weights, components, is_normalised, self._team())
            n_more = min(width + 1 - n_parts, weights.shape[0] - n_linked)
            values, vectors = laplacian.lowest(max(n_more, 1), tol, rng)
            values *= 1 if is_normalised else unit
            self.eigenvalues_ = np.append(np.zeros(n_parts), values)[: width + 1]
            used = np.hstack([laplacian.null_vectors(), vectors[:, : max(width - n_parts, 0)]])
            embedding[linked, : used.shape[1]] = used[:, :width]
            if len(parts) <= k:
                labels = np.arange(len(parts))
            elif n_parts < k:
                labels[linked] = len(sizes) + self._assign(used, k - n_parts + n_linked, rng)
        else:
            for column, part in zip(embedding.T, largest, strict=False):
                column[(parts == part) & linked] = sizes[part] ** -0.5
        self.embedding_ = embedding[distinct.places]
        if not inside.all():
            labels[~inside] = _adopted(data, distinct, parts, inside, labels)
        self.labels_ = by_first_row(labels, len(sizes) + k, self._team())[labels][distinct.places]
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

    def _affinities(self, data: Any, graph: KnnGraph | None) -> tuple[Distinct, Any]:
        """Return the rows that are the graph's vertices, and its weights."""
        k, n = check_count(self.n_neighbors, "n_neighbors"), data.n_rows
        gamma = None if self.gamma is None else check_positive(self.gamma, "gamma", most=1e308)
        affinity = "rbf" if self.affinity == "auto" and gamma is not None else self.affinity
        vars(self).pop("gamma_", None)
        if affinity not in ("rbf", "precomputed"):
            if k < 2:
                raise ValueError("n_neighbors counts the row itself, so it must be at least 2.")
            found = distinct_graph(data, min(k, n) - 1, graph, self._team(), None, self._verbose())
            # With few distinct rows, n_neighbors of them would reach into other clusters, so the
            # lists are shortened.
            m = len(found.indices)
            found = found.first(max(m // self.n_clusters, -(-min(k, n) * m // n), 2) - 1)
            return found.distinct, from_neighbours(found, affinity == "auto", self._team())
        if graph is not None:
            raise ValueError("graph needs affinity='nearest_neighbors', or 'auto' with no gamma.")
        if affinity == "precomputed":
            matrix = mean_with_transpose(data.matrix(), self._team())
        elif isinstance(data, Dataset):
            matrix, self.gamma_ = gaussian(data, gamma, k)
        else:
            raise ValueError("affinity='rbf', or gamma, needs points and not metric='precomputed'.")
        return Distinct.led_by(np.arange(n)), matrix

    def _assign(self, embedding: Floats, k: int, rng: np.random.Generator) -> Ids:
        if self.assign_labels == "cluster_qr":
            return by_pivots(embedding)
        if self.assign_labels == "discretize":
            return by_rotation(embedding)
        model = KMeans(k, n_init=self.n_init, random_state=rng, n_jobs=self.n_jobs)
        return model.fit(embedding).labels_


def _adopted(data: Any, distinct: Distinct, parts: Ids, inside: Mask, labels: Ids) -> Ids:
    """Label the parts that are not `inside`, each as the inside row that is nearest to it.

    A precomputed matrix has no points to search, so they all take the commonest label.
    """
    if not isinstance(data, Dataset):
        return np.full(np.count_nonzero(~inside), np.bincount(labels[inside]).argmax())
    values, options = data.values[distinct.rows], data.metric.options
    found = knn(values[inside], values[~inside], k=1, n_jobs=data.team.n_jobs, **options)
    order = np.argsort(found.distances[:, 0], kind="stable")
    names, firsts = np.unique(parts[~inside][order], return_index=True)
    nearest = labels[inside][found.indices[order[firsts], 0]]
    return np.asarray(nearest[np.searchsorted(names, parts[~inside])])
