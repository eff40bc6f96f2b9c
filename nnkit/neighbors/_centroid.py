"""Nearest centroids, shrunken as by Tibshirani, Hastie, Narasimhan and Chu (2002)."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from nnkit._core.learners.spreads import shrink
from nnkit._core.linalg.products import product
from nnkit._core.system.limits import require_memory
from nnkit._engines.centres import labels_of
from nnkit._estimators.centres import SparsePoints, check_centre_metric, class_medians, medians_of
from nnkit._estimators.protocol import Estimator, all_or_nothing
from nnkit._estimators.targets import check_labels, encoded, one_output
from nnkit._linalg.origin import safe_origin
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._metrics.table import main_name, pole_of
from nnkit._migrations import moved_names
from nnkit._names import public
from nnkit._pickling import Parts
from nnkit._validation import (
    Columns,
    as_floats,
    check_choice,
    check_companion,
    check_real,
    is_sparse,
)
from nnkit.metrics._distances import pairwise_distances
from nnkit.neighbors._class_moments import ClassMoments

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Floats, Ids

__getattr__ = moved_names(__name__)

# A fit holds this many arrays of the centroids' size at once.
_CENTROID_COPIES = 6


def _is_euclidean(model: NearestCentroid) -> bool:
    return main_name(model.metric) == "euclidean"


def _can_stream(model: NearestCentroid) -> bool:
    if main_name(model.metric) == "manhattan":
        raise AttributeError("partial_fit cannot update the medians of metric='manhattan'.")
    return True


def _places(labels: NDArray[Any], classes: NDArray[Any]) -> Ids:
    """Return each label's place among the sorted classes."""
    unknown = ~np.isin(labels, classes)
    if unknown.any():
        raise ValueError(f"y has the label {labels[unknown][0]}, which is not among the classes.")
    return np.searchsorted(classes, labels)


@public
class NearestCentroid(ClassifierMixin, Estimator):
    """Classify by the nearest class centroid. A tie goes to the class that came first in ``y``.

    Parameters
    ----------
    metric : {"euclidean", "manhattan", "cosine", "geo_km", "haversine"}, default "euclidean"
        Centroids are then means, medians, mean directions, or mean places on the globe.
    shrink_threshold : float, optional
        Move each centroid towards the overall mean by this many standard errors in each column.
        Not for places.
    priors : {"uniform", "empirical"} or array-like of shape (n_classes,), default "uniform"
        With unequal priors, `predict` takes the class with the best discriminant score.
        Given ones are scaled to sum to 1, with a warning if they do not.
    n_jobs : int, optional
        The number of threads; by default, every usable core.

    Attributes
    ----------
    centroids_ : ndarray of shape (n_classes, d)
        Dense, even for sparse rows.
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
    within_class_std_dev_ : ndarray of shape (d,)
    deviations_ : ndarray of shape (n_classes, d)
        From the overall mean, in standard errors, after shrinking. For places, these two
        attributes are of the three coordinates of unit vectors.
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
        "_moments": lambda state: ClassMoments(**state),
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
        X : array-like or sparse matrix of shape (n, d)
        y : array-like of shape (n,)
            Labels, of at least two classes.

        Returns
        -------
        self
        """
        values = self._check_training(X).values
        classes, codes = encoded(one_output(check_labels(y, len(values))))
        self._start(classes, values.shape[1])
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, but NearestCentroid needs at least two.")
        return self._learn(values, codes)

    @available_if(_can_stream)
    @all_or_nothing
    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Update the centroids with a batch. Not available for the Manhattan metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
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
        labels = one_output(check_labels(y, len(values)))
        return self._learn(values, _places(labels, self.classes_))

    def _takes_sparse(self) -> bool:
        return not pole_of(self.metric)

    def _start(self, classes: NDArray[Any], d: int) -> None:
        self._metric = Metric(check_centre_metric(self.metric), 2, d)
        width = self._metric.n_coordinates if self._metric.pole else d
        n_bytes = _CENTROID_COPIES * 8 * len(classes) * d
        require_memory(
            n_bytes, f"{len(classes):,} centroids of {d:,} columns", "Use fewer columns."
        )
        self.classes_, self._moments = classes, ClassMoments.empty(len(classes), width)

    def _learn(self, values: Floats, codes: Ids) -> Self:
        self._moments = self._moments.joined(self._points(values), codes, self._team())
        counts, means, _, squares = self._moments
        centroids = means
        if self._metric.name == "manhattan":
            centroids = class_medians(values, codes, counts, self._team())
            squares = squares + counts @ (centroids - means) ** 2
        if self._metric.pole:  # the globe has two dimensions, and no axis of its own
            squares = np.full_like(squares, squares.sum() / 2)

        n, seen = counts.sum(), counts > 0
        self.within_class_std_dev_ = spread = np.sqrt(squares / max(n - seen.sum(), 1))
        threshold = self.shrink_threshold
        if threshold is not None:
            threshold = check_real(threshold, "shrink_threshold", 0)
            if self._metric.pole:
                raise ValueError("shrink_threshold selects columns, which places do not have.")
        errors = (
            seen * np.sqrt(1 / np.maximum(counts, 1) - 1 / n),
            spread + medians_of(spread[:, None], None, self._team()),
        )
        origin = np.zeros(len(spread))  # given one, the product takes rows that are not padded
        overall = product((counts / n)[None], means, self._team(), centre=origin)[0]
        centroids, deviations = shrink(centroids, overall, *errors, threshold, self._team())
        self.centroids_ = (self._metric.rows_for if self._metric.pole else self._points)(centroids)
        self.deviations_ = deviations
        self.class_prior_ = self._check_priors(counts)
        return self

    def _points(self, values: Floats) -> Any:
        """Return rows as they are averaged: for directions and places, as unit vectors."""
        points, width = self._metric.points(values, "X", self._team()), len(self._moments.squares)
        return points if points.shape[1] == width else points[:, :width].copy()

    def _check_priors(self, counts: Ids) -> Doubles:
        if isinstance(self.priors, str):
            empirical = check_choice(self.priors, "priors", ("uniform", "empirical")) == "empirical"
            priors = counts.astype(np.float64) if empirical else np.ones(len(counts))
        else:
            priors = as_floats(self.priors, "priors")[0].astype(np.float64)
        if priors.shape != counts.shape or not ((priors >= 0).all() and 0 < priors.sum() < np.inf):
            raise ValueError(f"priors must be {len(counts)} non-negative numbers, not all zero.")
        if not (isinstance(self.priors, str) or math.isclose(priors.sum(), 1, rel_tol=1e-5)):
            message = f"The priors sum to {priors.sum():g}, so they are scaled to sum to 1."
            warnings.warn(message, UserWarning, stacklevel=5)
        return priors / float(priors.sum())

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the label of each row of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        values, magnitude = self._check_new(X)
        order = np.argsort(self._moments.firsts)[: np.count_nonzero(self._moments.counts)]
        if np.ptp(self.class_prior_) > 0:
            best = self._scores(values)[:, order].argmax(axis=1)
        else:
            best = self._nearest(values, magnitude, self._in_order(order))
        return np.asarray(self.classes_[order[best]])

    def _in_order(self, order: Ids) -> Floats:
        """Validate and return some of `centroids_`, which a user may have replaced."""
        columns = Columns(self.n_features_in_, self._column_names, self._magnitude)
        centroids = check_companion(self.centroids_, "centroids_", columns, self._team())[0]
        return centroids if np.array_equal(order, np.arange(len(centroids))) else centroids[order]

    def _nearest(self, values: Floats, magnitude: float, centroids: Floats) -> Ids:
        metric, team = self._metric, self._team()
        points, centroids = (
            metric.points(values, "X", team),
            metric.points(centroids, "centroids_", team),
        )
        if not is_sparse(points):
            columns = Columns(metric.n_features, None, magnitude)
            return labels_of(Dataset(team, metric, points, columns, True, True), centroids)
        rows = SparsePoints(points, metric, team)
        return (
            rows.search(centroids, slice(None))
            if metric.name == "manhattan"
            else rows.nearest(centroids)
        )

    def _scaled_distances(self, values: Floats) -> Floats:
        """Return the distances to the centroids, in each column's within-class deviations."""
        scale = np.where(self.within_class_std_dev_ > 0, self.within_class_std_dev_, 1)
        points, centroids = self._points(values), self._points(self.centroids_)
        metric = "manhattan" if self._metric.name == "manhattan" else "euclidean"
        if not is_sparse(points):
            origin = safe_origin(centroids[self._moments.counts > 0])
            points, centroids = points - origin, centroids - origin
            points /= scale
        else:
            points = points.astype(np.float64)
            points.data /= scale[points.indices]
            if metric == "euclidean":
                rule = Metric(metric, 2, len(scale))
                return SparsePoints(points, rule, self._team()).distances(centroids / scale)
        return pairwise_distances(points, centroids / scale, metric=metric, n_jobs=self.n_jobs)

    def _scores(self, values: Floats) -> Doubles:
        with np.errstate(divide="ignore"):
            odds = np.log(self.class_prior_ * (self._moments.counts > 0))
        return np.asarray(2 * odds - self._scaled_distances(values) ** 2)

    @available_if(_is_euclidean)
    def decision_function(self, X: ArrayLike) -> Doubles:
        """Return the discriminant scores, with columns scaled by ``within_class_std_dev_``.

        Only for the Euclidean metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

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
        X : array-like or sparse matrix of shape (m, d)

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
        X : array-like or sparse matrix of shape (m, d)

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
        self._check_fitted()
        if self._metric.pole:
            raise ValueError("The bisector of two places is a great circle, not a hyperplane.")
        labels = self.classes_[self._moments.counts > 0].tolist()
        if a == b or a not in labels or b not in labels:
            raise ValueError(f"a and b must be two of the classes {labels}, not {a!r} and {b!r}.")
        first, second = (self.centroids_[self.classes_.tolist().index(label)] for label in (a, b))
        return first - second, -float((first - second) @ (first + second)) / 2
