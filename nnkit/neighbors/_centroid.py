"""Nearest centroids, shrunken as by Tibshirani, Hastie, Narasimhan and Chu (2002)."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from nnkit._estimators.protocol import Estimator, all_or_nothing
from nnkit._estimators.targets import check_labels
from nnkit._linalg.origin import safe_origin
from nnkit._metrics.metric import Metric
from nnkit._metrics.table import CENTRE_METRICS, main_name
from nnkit._names import public
from nnkit._pickling import Parts
from nnkit._validation import as_floats, check_choice, check_real
from nnkit.index._auto import knn
from nnkit.metrics._distances import pairwise_distances

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Floats, Ids

_BATCH_VALUES = 1 << 18


class _Moments(NamedTuple):
    """Each class's count, mean and first row, and each column's within-class sum of squares."""

    counts: Ids
    means: Doubles
    firsts: Ids
    squares: Doubles

    def state(self) -> dict[str, Any]:
        return self._asdict()


def _is_euclidean(model: NearestCentroid) -> bool:
    return main_name(model.metric) == "euclidean"


def _can_stream(model: NearestCentroid) -> bool:
    if main_name(model.metric) == "manhattan":
        raise AttributeError("partial_fit cannot update the medians of metric='manhattan'.")
    return True


@public
class NearestCentroid(ClassifierMixin, Estimator):
    """Classify by the nearest class centroid. A tie goes to the class that came first in ``y``.

    Parameters
    ----------
    metric : {"euclidean", "manhattan", "cosine"}, default "euclidean"
        Centroids are then means, medians or mean directions.
    shrink_threshold : float, optional
        Move each centroid towards the overall mean by this many standard errors in each column.
    priors : {"uniform", "empirical"} or array-like of shape (n_classes,), default "uniform"
        With unequal priors, `predict` takes the class with the best discriminant score.
    n_jobs : int, optional
        The number of threads; by default, every usable core.

    Attributes
    ----------
    centroids_ : ndarray of shape (n_classes, d)
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
    within_class_std_dev_ : ndarray of shape (d,)
    deviations_ : ndarray of shape (n_classes, d)
        From the overall mean, in standard errors, after shrinking.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Tibshirani, R., Hastie, T., Narasimhan, B. and Chu, G. (2002). Diagnosis of multiple cancer
    types by shrunken centroids of gene expression. Proceedings of the National Academy of Sciences
    99(10).

    Examples
    --------
    >>> model = NearestCentroid().fit([[16, 7], [20, 19]], ["civil", "military"])
    >>> model.predict([[18, 9]]).tolist()
    ['civil']
    >>> model.hyperplane("civil", "military")
    (array([ -4., -12.]), 228.0)
    """

    _PARTS: ClassVar[Parts] = {
        "_metric": Metric.restore,
        "_moments": lambda state: _Moments(**state),
    }

    def __init__(
        self,
        metric: str = "euclidean",
        *,
        shrink_threshold: float | None = None,
        priors: str | ArrayLike = "uniform",
        n_jobs: int | None = None,
    ) -> None:
        self.metric = metric
        self.shrink_threshold = shrink_threshold
        self.priors = priors
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the centroids of the classes.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
            Labels, of at least two classes.

        Returns
        -------
        self
        """
        values = self._check_training(X).values
        labels = column_or_1d(check_labels(y, len(values)), warn=True)
        self._start(np.unique(labels), values.shape[1])
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, but NearestCentroid needs at least two.")
        return self._learn(values, labels)

    @available_if(_can_stream)
    @all_or_nothing
    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Update the centroids with a batch. Not available for the Manhattan metric.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
        classes : array-like of shape (n_classes,), optional
            Every label, which the first call must give. A class with no rows is never predicted.

        Returns
        -------
        self
        """
        if hasattr(self, "classes_"):
            values, self._magnitude = self._check_new(X)
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes must stay {self.classes_.tolist()}.")
        elif classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        else:
            values = self._check_training(X).values
            self._start(np.unique(classes), values.shape[1])
        return self._learn(values, column_or_1d(check_labels(y, len(values)), warn=True))

    def _start(self, classes: NDArray[Any], d: int) -> None:
        self._metric = Metric(check_choice(self.metric, "metric", CENTRE_METRICS), 2, d)
        self.classes_, n = classes, len(classes)
        never = np.full(n, np.iinfo(np.int64).max)
        self._moments = _Moments(np.zeros(n, np.int64), np.zeros((n, d)), never, np.zeros(d))

    def _learn(self, values: Floats, labels: NDArray[Any]) -> Self:
        unknown = ~np.isin(labels, self.classes_)
        if unknown.any():
            raise ValueError(
                f"y has the label {labels[unknown][0]}, which is not among the classes."
            )
        codes = np.searchsorted(self.classes_, labels)
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        self._moments = counts, means, _, squares = self._merge(values, members)
        centroids = means
        if self._metric.name == "manhattan":
            centroids = np.array(
                [np.median(values[rows].astype(float), axis=0) for rows in members]
            )
            squares = squares + counts @ (centroids - means) ** 2

        n, seen = counts.sum(), counts > 0
        self.within_class_std_dev_ = spread = np.sqrt(squares / max(n - seen.sum(), 1))
        overall = counts / n @ means
        errors = np.outer(
            seen * np.sqrt(1 / np.maximum(counts, 1) - 1 / n), spread + np.median(spread)
        )
        deviations = np.divide(centroids - overall, errors, np.zeros_like(errors), where=errors > 0)
        if self.shrink_threshold is not None:
            threshold = check_real(self.shrink_threshold, "shrink_threshold", 0)
            pull = deviations.clip(-threshold, threshold)
            deviations = deviations - pull
            centroids = np.where(
                (errors > 0) & (deviations == 0), overall, centroids - errors * pull
            )
        self.centroids_, self.deviations_ = self._points(centroids), deviations
        self.class_prior_ = self._check_priors(counts)
        return self

    def _points(self, values: Floats) -> Doubles:
        """Return rows in float64, and for the cosine distance as unit vectors."""
        points = self._metric.points(values, "X", self._team())
        return points[:, : values.shape[1]].astype(np.float64)

    def _merge(self, values: Floats, members: list[Ids]) -> _Moments:
        """Add rows to the moments, by the pairwise update of Chan, Golub and LeVeque."""
        counts, means, firsts, squares = copy.deepcopy(self._moments)
        n_before, batch = counts.sum(), _BATCH_VALUES // values.shape[1] + 1
        for code, rows in enumerate(members):
            for first in range(0, len(rows), batch):
                points = self._points(values[rows[first : first + batch]])
                mean = points[0] + (points - points[0]).mean(axis=0)
                points -= mean
                gap, share = mean - means[code], len(points) / (counts[code] + len(points))
                squares += np.einsum("ij,ij->j", points, points) + gap**2 * counts[code] * share
                means[code] += share * gap
                counts[code] += len(points)
                firsts[code] = min(firsts[code], n_before + rows[0])
        return _Moments(counts, means, firsts, squares)

    def _check_priors(self, counts: Ids) -> Doubles:
        if isinstance(self.priors, str):
            empirical = check_choice(self.priors, "priors", ("uniform", "empirical")) == "empirical"
            priors = counts.astype(np.float64) if empirical else np.ones(len(counts))
        else:
            priors = as_floats(self.priors, "priors")[0].astype(np.float64)
        if priors.shape != counts.shape or not ((priors >= 0).all() and 0 < priors.sum() < np.inf):
            raise ValueError(f"priors must be {len(counts)} non-negative numbers, not all zero.")
        return priors / float(priors.sum())

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the label of each row of ``X``.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        values, _ = self._check_new(X)
        order = np.argsort(self._moments.firsts)[: np.count_nonzero(self._moments.counts)]
        if np.ptp(self.class_prior_) > 0:
            best = self._scores(values)[:, order].argmax(axis=1)
        else:
            best = knn(
                self.centroids_[order], values, k=1, metric=self._metric.name, n_jobs=self.n_jobs
            ).indices[:, 0]
        return np.asarray(self.classes_[order[best]])

    def _scores(self, values: Floats) -> Doubles:
        scale = np.where(self.within_class_std_dev_ > 0, self.within_class_std_dev_, 1)
        origin = safe_origin(self.centroids_[self._moments.counts > 0])
        starts, ends = ((self._points(rows) - origin) / scale for rows in (values, self.centroids_))
        metric = "manhattan" if self._metric.name == "manhattan" else "euclidean"
        distances = pairwise_distances(starts, ends, metric=metric, n_jobs=self.n_jobs)
        with np.errstate(divide="ignore"):
            odds = np.log(self.class_prior_ * (self._moments.counts > 0))
        return np.asarray(2 * odds - distances**2)

    @available_if(_is_euclidean)
    def decision_function(self, X: ArrayLike) -> Doubles:
        """Return the discriminant scores, with columns scaled by ``within_class_std_dev_``.

        Only for the Euclidean metric.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m, n_classes) or (m,)
            For two classes, the second's score less the first's.
        """
        scores = self._scores(self._check_new(X)[0])
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    @available_if(_is_euclidean)
    def predict_log_proba(self, X: ArrayLike) -> Doubles:
        """Return the logarithm of `predict_proba`. Only for the Euclidean metric.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m, n_classes)
            Columns follow ``classes_``.
        """
        return np.asarray(log_softmax(self._scores(self._check_new(X)[0]), axis=1))

    @available_if(_is_euclidean)
    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Return the softmax of the discriminant scores. Only for the Euclidean metric.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m, n_classes)
            Columns follow ``classes_``.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def hyperplane(self, a: Any, b: Any) -> tuple[Doubles, float]:
        """Return the Euclidean bisector of two classes' centroids.

        Parameters
        ----------
        a, b : labels

        Returns
        -------
        w : ndarray of shape (d,)
        c : float
            ``w @ x + c > 0`` on the side of ``a``.
        """
        check_is_fitted(self)
        labels = self.classes_[self._moments.counts > 0].tolist()
        if a == b or a not in labels or b not in labels:
            raise ValueError(f"a and b must be two of the classes {labels}, not {a!r} and {b!r}.")
        first, second = (self.centroids_[self.classes_.tolist().index(label)] for label in (a, b))
        return first - second, -float((first - second) @ (first + second)) / 2
