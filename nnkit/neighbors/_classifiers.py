"""Classifying by the neighbours' vote (Cover and Hart 1967)."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from nnkit._core.learners.votes import vote
from nnkit._core.system.limits import require_memory
from nnkit._estimators.protocol import all_or_nothing
from nnkit._estimators.search import IndexedEstimator, KNeighborsSearch, RadiusSearch
from nnkit._estimators.targets import check_labels, encoded, one_output
from nnkit._estimators.weights import Weights, check_weighting, weigh
from nnkit._names import public

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


class Voter(ClassifierMixin, IndexedEstimator):
    """A classifier whose subclass supplies `_neighbourhoods`."""

    weights: Weights

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def _fit_labels(self, y: ArrayLike) -> None:
        check_weighting(self.weights)
        labels = check_labels(y, self.n_samples_fit_)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        columns = labels.T if self.outputs_2d_ else [one_output(labels)]
        self._outputs = [encoded(column) for column in columns]
        if max(len(classes) for classes, _ in self._outputs) > len(labels) / 2:
            check_classification_targets(labels)  # which warns that this may be a regression
        self.classes_ = self._one_or_all([classes for classes, _ in self._outputs])

    def _one_or_all(self, by_output: list[Any]) -> Any:
        return by_output if self.outputs_2d_ else by_output[0]

    def _fallback(self, output: int, lonely: Ids) -> Any:
        """Return the label for rows without neighbours."""
        raise NotImplementedError

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Predict labels. A tie goes to the tied class with the nearest member.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, n) if precomputed, or None
            None stands for the training rows, each leaving itself out.

        Returns
        -------
        ndarray of shape (m,) or (m, n_outputs)
        """
        ballots, predictions = weigh(self._neighbourhoods(X), self.weights), []
        for output, (classes, codes) in enumerate(self._outputs):
            winners = vote(*ballots, codes, len(classes), None, self._team())
            if (winners < 0).any():
                classes = np.append(classes, self._fallback(output, np.flatnonzero(winners < 0)))
            predictions.append(classes[winners])
        return np.column_stack(predictions) if self.outputs_2d_ else predictions[0]

    def predict_proba(self, X: ArrayLike | None) -> Doubles | list[Doubles]:
        """Return each class's share of the vote.

        The winner of a tie is ahead by one rounding step, so the largest share matches `predict`.

        Parameters
        ----------
        X : array-like or None
            As for `predict`.

        Returns
        -------
        ndarray of shape (m, n_classes), or a list of one for each output
        """
        ballots, by_output = weigh(self._neighbourhoods(X), self.weights), []
        for output, (classes, codes) in enumerate(self._outputs):
            m, n_classes = len(ballots[0]) - 1, len(classes)
            what = f"Probabilities of {n_classes:,} classes for {m:,} rows"
            require_memory(8 * m * n_classes, what, "Predict in batches.")
            shares = np.zeros((m, n_classes))
            lonely = np.flatnonzero(vote(*ballots, codes, n_classes, shares, self._team()) < 0)
            if len(lonely):
                shares[lonely] = classes == self._fallback(output, lonely)
                if not shares[lonely[0]].any():
                    message = "outlier_label is not a class, so its rows have probabilities of 0."
                    warnings.warn(message, stacklevel=2)
            by_output.append(shares)
        return by_output if self.outputs_2d_ else by_output[0]


@public
class KNeighborsClassifier(Voter, KNeighborsSearch):
    """Classify by the vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights : {"uniform", "distance"} or callable, default "uniform"
        ``"distance"`` weighs by its inverse, and exact matches then take all the weight.
        A callable maps an array of distances to weights of the same shape.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray, or a list of one for each output
    outputs_2d_ : bool
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Cover, T. and Hart, P. (1967). Nearest neighbor pattern classification. IEEE Transactions on
    Information Theory 13(1).

    Examples
    --------
    >>> KNeighborsClassifier(2).fit([[0], [10]], ["a", "b"]).predict([[9]]).tolist()
    ['b']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index a copy of ``X``, with labels ``y``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs)

        Returns
        -------
        self
        """
        self._fit_index(X, self._default_k())
        self._fit_labels(y)
        return self


@public
class RadiusNeighborsClassifier(Voter, RadiusSearch):
    """Classify by the vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default 1.0
    weights
        As for `KNeighborsClassifier`. A callable gets an array of arrays.
    outlier_label : label, list of one for each output, or "most_frequent", optional
        The answer for a row without neighbours, which is otherwise an error. Of equally frequent
        classes, the one that comes first in ``y`` is taken.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray, or a list of one for each output
    outlier_label_ : list or None
    outputs_2d_ : bool
    effective_metric_, effective_metric_params_, n_samples_fit_
        As for `NearestNeighbors`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(2, outlier_label="none").fit([[0], [5]], ["a", "b"])
    >>> model.predict([[1], [50]]).tolist()
    ['a', 'none']
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        outlier_label: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.outlier_label = outlier_label
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index a copy of ``X``, with labels ``y``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs)

        Returns
        -------
        self
        """
        self._default_radius()
        self._fit_index(X, 10)
        self._fit_labels(y)
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels()
        return self

    def _outlier_labels(self) -> list[Any]:
        given = self.outlier_label
        if isinstance(given, str) and given == "most_frequent":
            return [
                classes[codes[np.argmax(np.bincount(codes)[codes])]]
                for classes, codes in self._outputs
            ]
        labels = [given] * len(self._outputs) if np.isscalar(given) else list(given)
        if len(labels) != len(self._outputs):
            raise ValueError(
                f"outlier_label must be one label, or {len(self._outputs)}: one an output."
            )
        for label, (classes, _) in zip(labels, self._outputs, strict=True):
            if not np.isscalar(label) or isinstance(label, str) != isinstance(classes[0], str):
                raise TypeError(f"outlier_label {label!r} is of another type than the labels in y.")
        return labels

    def _fallback(self, output: int, lonely: Ids) -> Any:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for {len(lonely)} row(s), the first being row {lonely[0]}. "
                "Raise radius, or set outlier_label."
            )
        return self.outlier_label_[output]


def training_of(voter: Voter) -> tuple[Any, NDArray[Any]]:
    """Return the rows and the labels that a classifier was fitted to."""
    if voter._engine is None or voter.outputs_2d_:
        raise ValueError("The classifier must have points, not distances, and one output.")
    classes, codes = voter._outputs[0]
    return voter._engine.rows_at(slice(len(codes))), classes[codes]
