"""k-means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._estimators.protocol import all_or_nothing, check_weights
from nnkit._metrics.metric import check_place_order
from nnkit._names import public
from nnkit._streaming import Block
from nnkit._validation import (
    check_choice,
    check_count,
    check_flag,
    check_real,
    check_seed,
    check_table,
    check_team,
)
from nnkit.cluster._kmeans.blockwise import BlockReader
from nnkit.cluster._kmeans.centre_model import CentreModel
from nnkit.cluster._kmeans.data import KMeansData, between_points, check_objective
from nnkit.cluster._kmeans.lloyd import coarsely, lloyd

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Seed

_RANDOM_STARTS = 10


@public
class KMeans(CentreModel):
    """Cluster by Lloyd's iterations, exactly and on all the rows.

    Sparse data stays sparse. Except for medians, a large memory-mapped array is read in blocks.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random"}, array-like of shape (n_clusters, d) or callable
        Greedy k-means++ (the default), random rows, given centres, or a function of
        ``(X, n_clusters, random_state)`` that returns them.
    n_init : "auto" or int, default "auto"
        Starts to take the best of. ``"auto"`` is 10 for random rows or a callable, and otherwise 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop once the centres' squared movements sum to at most this share of the columns' mean
        variance. If outliers inflate that variance, each movement must also be small compared
        with the distance to the nearest other centre.
    label_tol : float, default 0
        Stop once at most this share of the labels has changed.
    metric : {"euclidean", "cosine", "manhattan", "geo_km", "haversine"}, default "euclidean"
        Centres are then means, mean directions (spherical k-means), medians (k-medians), or mean
        places on the globe, as latitude and longitude. `KMedoids` takes any other metric.
    algorithm : {"auto", "lloyd", "elkan", "kdtree"}, default "auto"
        Compare every point with every centre, skip points by bounds on their distances, or hand
        whole regions to a centre. All give the same labels. The last two need Euclidean
        distances or places.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no result.
    verbose : bool, default False
        Show a progress bar.
    copy_x : bool, default True
        Accepted for scikit-learn's sake. ``X`` is never changed.

    Attributes
    ----------
    cluster_centers_ : ndarray of float64, shape (n_clusters, d)
    labels_ : ndarray of shape (n,)
        Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of the distances to the centres. Euclidean and great-circle ones are
        squared.
    n_iter_ : int
        The iterations of the best start.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Lloyd (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory.

    Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. SODA.

    Elkan (2003). Using the triangle inequality to accelerate k-means. ICML.

    Kanungo, Mount, Netanyahu, Piatko, Silverman and Wu (2002). An efficient k-means clustering
    algorithm: analysis and implementation. IEEE Transactions on Pattern Analysis and Machine
    Intelligence.

    Examples
    --------
    >>> KMeans(2, init=[[0], [1]]).fit([[0], [2], [10], [12]]).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        label_tol: float = 0.0,
        metric: str = "euclidean",
        algorithm: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        copy_x: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.label_tol = label_tol
        self.metric = metric
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.copy_x = copy_x

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of ``X``.

        An empty cluster moves to the row farthest from its centre.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            Each row's weight in the centres and the inertia; by default 1.

        Returns
        -------
        self
        """
        self._fit_points(self._training_data(X, sample_weight))
        self._warn_if_short(self.labels_)
        return self

    def _training_data(self, X: ArrayLike, sample_weight: ArrayLike | None) -> KMeansData:
        k = check_count(self.n_clusters, "n_clusters")
        blocks = None if self._takes_medians() else self._training_blocks(X, k)
        if blocks is None:
            return self._training_points(X, sample_weight)
        self._metric = check_objective(self.metric, blocks.columns.width)
        return self._blockwise(blocks, sample_weight)

    def _fit_points(self, points: KMeansData) -> Self:
        algorithm = check_choice(self.algorithm, "algorithm", ("auto", "lloyd", "elkan", "kdtree"))
        if algorithm in ("elkan", "kdtree") and between_points(points.metric).name != "sqeuclidean":
            raise ValueError(
                f"algorithm={algorithm!r} needs metric='euclidean', or places. Use 'auto'."
            )
        check_flag(self.copy_x, "copy_x")
        max_iter = check_count(self.max_iter, "max_iter")
        tolerances = check_real(self.tol, "tol", 0), check_real(self.label_tol, "label_tol", 0)
        if tolerances[1] > 1:
            raise ValueError(
                f"label_tol is a share, so it must be at most 1, not {self.label_tol}."
            )
        rng = np.random.default_rng(check_seed(self.random_state))
        solutions = (
            lloyd(
                points, self._start(points, rng), algorithm, self._progress(max_iter), *tolerances
            )
            for _ in range(self._count_starts(_RANDOM_STARTS))
        )
        best = min(solutions, key=lambda solution: coarsely(solution.inertia))
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = best
        return self


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    n_local_trials: int | None = None,
    metric: str = "euclidean",
    random_state: Seed = None,
    n_jobs: int | None = None,
    x_squared_norms: ArrayLike | None = None,
) -> tuple[Floats, Ids]:
    """Choose rows that are well spread, as starting centres.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    n_clusters : int
    sample_weight : array-like of shape (n,), optional
    n_local_trials : int, optional
        Rows drawn for each centre, of which the best is kept: by default ``2 + ln(n_clusters)``.
        1 gives the textbook's sampling in proportion to squared distance.
    metric, random_state, n_jobs
        As for `KMeans`.
    x_squared_norms : array-like, optional
        Accepted for scikit-learn's sake. Distances here come from differences.

    Returns
    -------
    centers : ndarray of shape (n_clusters, d)
    indices : ndarray of shape (n_clusters,)
        Their distinct row numbers.

    References
    ----------
    Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. SODA.

    Examples
    --------
    >>> centers, _ = kmeans_plusplus([[0], [0], [0], [9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [9.0]]
    """
    team = check_team(n_jobs)
    values, columns, _ = check_table(X, "X", team, sparse=True)
    k = check_count(n_clusters, "n_clusters", len(values))
    if n_local_trials is not None:
        n_local_trials = check_count(n_local_trials, "n_local_trials", 10_000)
    objective, weights = (
        check_objective(metric, columns.width),
        check_weights(sample_weight, len(values)),
    )
    rng = np.random.default_rng(check_seed(random_state))
    check_place_order(metric, X, "X")
    objective.check(values, "X")
    points = BlockReader(objective)(Block(values, 0, weights, columns, team))
    rows = points.plus_plus(k, n_local_trials, rng)
    return points.take(rows), rows
