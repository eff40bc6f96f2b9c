"""k-medoids."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing

from nnkit._engines.centres import nearest_of
from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing, check_weights
from nnkit._metrics.dataset import Dataset, take_rows
from nnkit._metrics.gaps import mark_unshared
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import (
    Columns,
    as_given,
    as_public,
    check_choice,
    check_companion,
    check_count,
    check_seed,
    is_sparse,
)
from nnkit.cluster._kmeans.centre_model import CentreClusterer
from nnkit.cluster._kmeans.data import completed, plus_plus, random_rows
from nnkit.cluster._medoids.pam import faster_pam
from nnkit.cluster._medoids.rows import (
    MedoidRows,
    least_in_rows,
    medoid_rows,
)
from nnkit.metrics._distances import distances_to

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Seed
    from nnkit._metrics.metric import Metric
    from nnkit._metrics.parameters import MetricParams


@public
class KMedoids(CentreClusterer, DistanceEstimator):
    """Cluster around k of the rows, under any metric.

    A fit ends when no swap of one medoid for another row lowers the sum of the distances. Its time
    grows with the square of the distinct rows.

    Parameters
    ----------
    n_clusters : int, default 8
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"`` for a dense, symmetric matrix.
    p : float, optional
        The power of ``metric="minkowski"``, which may also be in ``metric_params``.
    metric_params : dict, optional
    init : {"k-medoids++", "random"} or array-like of shape (n_clusters,), default "k-medoids++"
        Rows drawn in proportion to their distance from those before, as by greedy k-means++;
        random rows; or distinct row numbers.
    n_init : int, default 1
        Starts to take the best of.
    max_iter : int, default 300
        Passes over the rows, at most.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no result.
    verbose : bool, default False
        Show a progress bar.

    Attributes
    ----------
    medoid_indices_ : ndarray of int64, shape (n_clusters,)
        The medoids' row numbers, ascending.
    cluster_centers_ : ndarray or sparse array of shape (n_clusters, d)
        Those rows of ``X``, or None if precomputed. Under ``"gower"``, a frame gives a frame.
    labels_ : ndarray of int64, shape (n,)
        Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of the distances to the medoids. They are not squared.
    n_iter_ : int
        The passes that the best start began.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Kaufman and Rousseeuw (1990). Finding Groups in Data, chapter 2. Wiley.

    Schubert and Rousseeuw (2021). Fast and eager k-medoids clustering: O(k) runtime improvement of
    the PAM, CLARA, and CLARANS algorithms. Information Systems 101.

    Examples
    --------
    >>> model = KMedoids(2, metric="manhattan").fit([[0], [1], [3], [20], [22], [23]])
    >>> model.medoid_indices_.tolist(), model.inertia_
    ([1, 4], 6.0)
    """

    cluster_centers_: Any
    _metric: Metric | None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
        init: str | ArrayLike = "k-medoids++",
        n_init: int = 1,
        max_iter: int = 300,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse()
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    @all_or_nothing
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or array-like of shape (n, n)
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How many times each row counts; by default 1. A row of weight 0 is not a medoid.

        Returns
        -------
        self
        """
        data = self._training_data(X)
        weights = check_weights(sample_weight, data.n_rows)
        self._fit_rows(data, medoid_rows(data, weights, self._team()), weights)
        self._show_text(X)
        self._warn_if_short(self.labels_)
        return self

    def _show_text(self, X: Any) -> None:
        """Give the medoids of a mixed table as they were written, and not as codes."""
        if self._cells == "mixed":
            self.cluster_centers_ = _safe_indexing(X, self.medoid_indices_)

    def _training_data(self, X: Any) -> Dataset | Precomputed:
        self._refuse_sparse_matrix(X)
        data = self._check_data(X, check_count(self.n_clusters, "n_clusters"), symmetric=True)
        self._metric = data.metric if isinstance(data, Dataset) else None
        return data

    def _refuse_sparse_matrix(self, X: Any) -> None:
        if self._takes_matrix() and is_sparse(X):
            raise TypeError(
                "KMedoids needs every distance, so a precomputed X must be dense, not sparse. "
                "Pass the rows and their metric instead."
            )

    def _fit_rows(
        self, data: Dataset | Precomputed, rows: MedoidRows, weights: Doubles | None = None
    ) -> Self:
        passes = range(check_count(self.max_iter, "max_iter"))
        rng = np.random.default_rng(check_seed(self.random_state))
        solutions = (
            faster_pam(
                rows, self._start(rows, rng), counted(passes, self.verbose, "k-medoids"), rng
            )
            for _ in range(check_count(self.n_init, "n_init"))
        )
        best = min(solutions, key=lambda solution: solution.cost)
        if not best.has_converged:
            warnings.warn(
                f"After max_iter={self.max_iter} passes, a swap may still improve the medoids.",
                ConvergenceWarning,
                stacklevel=4,
            )
        medoids = np.sort(completed(rows.rows[best.medoids], int(self.n_clusters)))
        self.medoid_indices_, self.cluster_centers_ = medoids, None
        if isinstance(data, Dataset):
            centres = as_public(take_rows(data.values, medoids))
            self.cluster_centers_ = as_given(centres, data.columns.were_bits)
        distances, self.labels_ = rows.nearest(medoids)
        self.inertia_, self.n_iter_ = _total(distances, weights), best.n_iter
        return self

    def _start(self, rows: MedoidRows, rng: np.random.Generator) -> Ids:
        """Return as many of the `rows` as there are clusters, or else all of them."""
        k, n = min(int(self.n_clusters), len(rows.rows)), len(rows.places)
        if isinstance(self.init, str):
            if check_choice(self.init, "init", ("k-medoids++", "random")) == "random":
                return random_rows(rows.weights, k, rng)
            return plus_plus(rows.seeding, rows.weights, k, None, rng)
        given = np.asarray(self.init)
        if given.dtype.kind not in "iu" or given.shape != (self.n_clusters,):
            raise ValueError(
                f"init must be 'k-medoids++', 'random' or {self.n_clusters} row numbers, "
                f"not an array of {given.dtype} with shape {given.shape}."
            )
        if given.min() < 0 or given.max() >= n or len(np.unique(given)) < len(given):
            raise ValueError(f"init must hold distinct row numbers, from 0 to {n - 1}.")
        places = rows.places[given]
        return completed(np.unique(places[places >= 0]), k)

    def _new_points(self, X: Any, metric: Metric) -> tuple[Dataset, Floats]:
        """Return new rows and the medoids as points, both dense or both sparse."""
        (values, magnitude), team = self._check_new(X), self._team()
        columns = Columns(
            values.shape[1], None, magnitude, is_sparse(values), self._cells, self._categorical
        )
        medoids = check_companion(self.cluster_centers_, "cluster_centers_", columns, team, True)[0]
        points = Dataset(team, metric, metric.points(values, "X", team), columns, True, True)
        return points, metric.points(medoids, "cluster_centers_", team)

    def _given_distances(self, X: Any) -> Doubles:
        self._refuse_sparse_matrix(X)
        matrix: Floats = self._check_new_distances(X).matrix()
        return matrix[:, self.medoid_indices_].astype(np.float64)

    def _nearest(self, X: Any) -> tuple[Doubles, Ids]:
        self._check_fitted()
        if self._metric is None:
            return least_in_rows(self._given_distances(X))
        return nearest_of(*self._new_points(X, self._metric))

    def predict(self, X: Any) -> Ids:
        """Return the nearest medoid to each row, and of equals the first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or array-like of shape (m, n)
            Precomputed distances are from the new rows to all the training rows.

        Returns
        -------
        ndarray of int64, shape (m,)
            Places in ``medoid_indices_``; or -1, for a row with gaps that no medoid can be
            compared with.
        """
        distances, labels = self._nearest(X)
        return np.where(distances < np.inf, labels, -1)

    def transform(self, X: Any) -> Doubles:
        """Return the distance from each row to each medoid.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or array-like of shape (m, n)
            As for `predict`.

        Returns
        -------
        ndarray of float64, shape (m, n_clusters)
        """
        self._check_fitted()
        if self._metric is None:
            return self._given_distances(X)
        distances = distances_to(*self._new_points(X, self._metric))
        mark_unshared(self._metric, distances)
        return distances

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the sum of the distances from the rows of ``X`` to their medoids.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or array-like of shape (m, n)
            As for `predict`.
        y : None
            Ignored.
        sample_weight : array-like of shape (m,), optional
            Each row's weight in the sum; by default 1.

        Returns
        -------
        float
            Higher is better.
        """
        distances = self._nearest(X)[0]
        return -_total(distances, check_weights(sample_weight, len(distances)))


def _total(distances: Doubles, weights: Doubles | None) -> float:
    return float(distances.sum() if weights is None else (distances * weights).sum())
