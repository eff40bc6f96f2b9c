"""Neighbour search as scikit-learn estimators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._estimators.protocol import all_or_nothing
from nnkit._estimators.search import IndexedEstimator, KNeighborsSearch, RadiusSearch, check_mode
from nnkit._names import public

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


@public
class NearestNeighbors(KNeighborsSearch, RadiusSearch):
    """Find neighbours among the training rows.

    Parameters
    ----------
    n_neighbors : int, default 5
    radius : float, default 1.0
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"}, default "auto"
        The first four are exact and give the same answers; ``"ball_tree"`` uses the KD-tree.
        ``"ivf"`` is an `IVFIndex` with a recall of 0.95, and ``"lsh"`` an `LSHIndex` with a
        recall of 0.9. Both have a fixed seed.
    leaf_size : int, default 30
        Accepted for scikit-learn's sake. The tree chooses its own.
    metric : str or callable, default "minkowski"
        Any of `knn`'s, or ``"precomputed"`` for a dense or sparse matrix of distances.
    p : float, default 2
        The power of ``metric="minkowski"``, above 0.
    metric_params : dict, optional
        As for `knn`. It may also hold ``"p"``.
    n_jobs : int, optional
        The number of threads; by default, every usable core.

    Attributes
    ----------
    effective_metric_ : str
    effective_metric_params_ : dict
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    Examples
    --------
    >>> distances, rows = NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]]).kneighbors([[4]])
    >>> distances.tolist(), rows.tolist()
    ([[1.0, 3.0]], [[2, 1]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Index a copy of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
            Or a tree, an index or a fitted neighbours estimator with the same metric, whose rows
            are taken. An index's are in ascending order of id. The learners take these too.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        if self.radius is not None:
            self._default_radius()
        self._fit_index(X, 5 if self.n_neighbors is None else self._default_k())
        return self

    def _distance_user(self) -> str | None:
        return None


class GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, IndexedEstimator):
    """A transformer whose output has a column for each training row."""

    mode: str

    def _typical_count(self) -> int:
        """Validate the size of a neighbourhood, and return about how many rows it holds."""
        raise NotImplementedError

    def _edges(self, X: ArrayLike) -> Any:
        raise NotImplementedError

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Index a copy of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : None
            Ignored.

        Returns
        -------
        self
        """
        check_mode(self.mode)
        self._fit_index(X, self._typical_count())
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return the neighbours of each row among the training rows, as a sparse graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed

        Returns
        -------
        sparse matrix of shape (m, n)
            Distances or ones, according to ``mode``.
        """
        return self._edges(X)


@public
class KNeighborsTransformer(GraphTransformer, KNeighborsSearch):
    """Turn rows into a sparse graph of their nearest training rows, for ``metric="precomputed"``.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
    n_neighbors : int, default 5
        A training row is its own nearest neighbour, so ``"distance"`` gives one more than this.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    Examples
    --------
    >>> model = KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]])
    >>> model.transform([[4]]).toarray().tolist()
    [[0.0, 3.0, 1.0]]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _typical_count(self) -> int:
        return self._default_k()

    def _edges(self, X: ArrayLike) -> Any:
        return self.kneighbors_graph(X, self._default_k() + (self.mode == "distance"), self.mode)


@public
class RadiusNeighborsTransformer(GraphTransformer, RadiusSearch):
    """Turn rows into a sparse graph of the training rows within a radius, boundary included.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
    radius : float, default 1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    Examples
    --------
    >>> model = RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]])
    >>> model.transform([[4]]).toarray().tolist()
    [[0.0, 0.0, 1.0]]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _typical_count(self) -> int:
        self._default_radius()
        return 10

    def _edges(self, X: ArrayLike) -> Any:
        return self.radius_neighbors_graph(X, mode=self.mode)
