"""Mini-batch k-means (Sculley 2010)."""

from __future__ import annotations

import copy
import math
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._core.runtime.arrays import put
from nnkit._estimators.protocol import all_or_nothing
from nnkit._names import public
from nnkit._validation import check_count, check_flag, check_integer, check_real, check_seed
from nnkit.cluster._kmeans.centre_model import CentreModel
from nnkit.cluster._kmeans.lloyd import coarsely, have_settled

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Seed
    from nnkit.cluster._kmeans.dense import DenseData

_RANDOM_STARTS = 3
# Centres that win too little weight are looked for after every n_clusters times this many rows.
_ROWS_BETWEEN_CHECKS = 10


@public
class MiniBatchKMeans(CentreModel):
    """Cluster from small random batches, or from a stream. A centre is the mean of all it has won.

    On data that fits in memory, `KMeans` finds better centres, often as quickly. Sparse rows stay
    sparse, and give the centres that dense ones would.

    Parameters
    ----------
    n_clusters, init, random_state, n_jobs, verbose
        As for `KMeans`.
    metric : {"euclidean", "cosine", "geo_km", "haversine"}, default "euclidean"
        As for `KMeans`.
    n_init : "auto" or int, default "auto"
        Starts to compare, of which the best is run. ``"auto"`` is 3 for random rows, otherwise 1.
    init_size : int, optional
        The rows that a start is drawn from; by default three batches, and at least three
        for each cluster.
    batch_size : int, default 1024
    max_iter : int, default 100
        Passes over the data, at most.
    tol : float, default 0
        As for `KMeans`, over one batch.
    max_no_improvement : int or None, default 10
        Stop after this many batches without a new low in their smoothed inertia.
    reassignment_ratio : float, default 0.01
        A centre that has won less than this share of the greatest weight moves to a poorly served
        row, unless it is the only centre near its own rows.
    compute_labels : bool, default True
        Set ``labels_`` and ``inertia_`` from all the rows at the end.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As for `KMeans`. After `partial_fit`, labels and inertia are the last batch's. ``n_iter_``
        counts passes over the data, and only `fit` sets it.
    n_steps_ : int
        The number of batches.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Sculley (2010). Web-scale k-means clustering. WWW.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0], [10]]).partial_fit([[0], [10]])
    >>> model.partial_fit([[2], [12]]).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    n_steps_: int
    _rng: np.random.Generator

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        metric: str = "euclidean",
        n_init: int | str = "auto",
        init_size: int | None = None,
        batch_size: int = 1024,
        max_iter: int = 100,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        reassignment_ratio: float = 0.01,
        compute_labels: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.metric = metric
        self.n_init = n_init
        self.init_size = init_size
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.reassignment_ratio = reassignment_ratio
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of ``X``, drawing batches in proportion to ``sample_weight``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            By default, rows are equally likely.

        Returns
        -------
        self
        """
        points = self._training_points(X, sample_weight)
        self._begin(points)
        n, tol = len(points.values), check_real(self.tol, "tol", 0)
        size, patience = min(self.batch_size, n), math.inf
        if self.max_no_improvement is not None:
            patience = check_integer(self.max_no_improvement, "max_no_improvement")
            check_real(patience, "max_no_improvement", 0)
        smoothed, lowest, n_stale = math.nan, math.inf, 0
        for step in self._progress(check_count(self.max_iter, "max_iter") * n // size):
            previous = self.cluster_centers_.copy() if tol else self.cluster_centers_
            cost = self._step(points.sample(size, self._rng), self._means)
            if step == 0:  # this cost is of the starting centres, so it would skew the average
                continue
            smoothed = cost if step == 1 else smoothed + (cost - smoothed) * min(2 * size / n, 1)
            lowest, n_stale = min(lowest, smoothed), 0 if smoothed < lowest else n_stale + 1
            if n_stale >= patience or have_settled(points, previous, self.cluster_centers_, tol):
                break
        self.n_iter_, self.inertia_ = math.ceil(self.n_steps_ * size / n), smoothed * n / size
        self._label(points)
        return self

    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one batch. The first needs at least ``n_clusters`` rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            All its rows make one step, whatever ``batch_size`` is.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            Each row's weight in its centre's mean; by default 1.

        Returns
        -------
        self
        """
        if hasattr(self, "cluster_centers_"):
            points = self._new_points(X, sample_weight)
            self._require_rows(len(points.values), 1)
        else:
            points = self._training_points(X, sample_weight)
            self._begin(points)
        self._step(points, np.empty_like(self._means))
        self._label(points)
        return self

    def _begin(self, points: DenseData) -> None:
        if points.metric.name == "manhattan":
            raise ValueError("metric='manhattan' needs KMeans: medians need all their rows.")
        check_flag(self.compute_labels, "compute_labels")
        check_real(self.reassignment_ratio, "reassignment_ratio", 0)
        size = self._count_init_rows()
        self._rng = np.random.default_rng(check_seed(self.random_state))
        sample = points if size >= len(points.values) else points.sample(size, self._rng)
        starts = [self._start(sample, self._rng) for _ in range(self._count_starts(_RANDOM_STARTS))]
        best = starts[0]
        if len(starts) > 1:
            best = min(starts, key=lambda x: coarsely(sample.labelled(x)[1]))
        self.cluster_centers_ = points.as_centres(best)
        self._means, self._weights = (
            points.as_means(self.cluster_centers_),
            np.zeros(self.n_clusters),
        )
        self.n_steps_ = self._n_unchecked = 0

    def _count_init_rows(self) -> int:
        usual = 3 * max(check_count(self.batch_size, "batch_size"), self.n_clusters)
        if self.init_size is None:
            return usual
        if check_count(self.init_size, "init_size") >= self.n_clusters:
            return int(self.init_size)
        warnings.warn(
            f"init_size={self.init_size} should be larger than n_clusters={self.n_clusters}, "
            f"so {usual} rows are used.",
            RuntimeWarning,
            stacklevel=5,
        )
        return usual

    def _step(self, batch: DenseData, means: Doubles) -> float:
        """Move the centres, and return the batch's objective from before that.

        Their `means` go in that array, which may be the last ones' if no fitted model holds those.
        """
        (labels, cost), k = batch.labelled(self.cluster_centers_), len(self._weights)
        self._weights, self._means = batch.absorb(self._means, self._weights, labels, means), means
        self.n_steps_, self._n_unchecked = self.n_steps_ + 1, self._n_unchecked + len(labels)
        if self._n_unchecked >= _ROWS_BETWEEN_CHECKS * k:
            self._n_unchecked = 0
            self._move_starved(batch, labels)
        self.cluster_centers_ = batch.centres_at(self._means)
        return cost

    def _move_starved(self, batch: DenseData, labels: Any) -> None:
        starved = np.flatnonzero(self._weights < self.reassignment_ratio * self._weights.max())
        if len(starved) == 0:
            return
        centres = batch.centres_at(self._means)
        costs = batch.distances(centres, labels) * (1 if batch.weights is None else batch.weights)
        # A small cluster that is far from all others would cost more to lose than a move gains.
        per_centre = costs.sum() * self.n_steps_ * 2.0**batch.weight_exponent / len(centres)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            gaps = per_centre / self._weights[starved]
        alone = batch.are_apart(centres, starved, gaps, int(self._weights.argmax()))
        starved = starved[~alone][: np.count_nonzero(costs) // 2]
        if len(starved):
            self._rng = copy.deepcopy(self._rng)  # a fitted model may share it
            rows = self._rng.choice(len(costs), len(starved), replace=False, p=costs / costs.sum())
            fresh = batch.as_means(batch.as_centres(batch.take(rows)))
            put(self._means, starved, fresh, batch.team)
            self._weights[starved] = np.delete(self._weights, starved).min(
                initial=self._weights.max()
            )

    def _label(self, points: DenseData) -> None:
        vars(self).pop("labels_", None)
        if self.compute_labels:
            self.labels_, self.inertia_ = points.labelled(self.cluster_centers_)
