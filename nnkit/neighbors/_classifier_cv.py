"""Choosing the number of neighbours by cross-validation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.model_selection import LeaveOneOut, check_cv

from nnkit._core.learners.votes import vote
from nnkit._engines.results import Neighbors
from nnkit._estimators.protocol import all_or_nothing
from nnkit._estimators.search import KNeighborsSearch
from nnkit._estimators.weights import Weights, weigh
from nnkit._metrics.dataset import Dataset
from nnkit._names import public
from nnkit._validation import Bits, check_candidates, check_choice
from nnkit.neighbors._classifiers import Voter
from nnkit.neighbors._unsupervised import NearestNeighbors

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_ONE_TO_THIRTY = tuple(range(1, 31))


@public
class KNeighborsClassifierCV(Voter, KNeighborsSearch):
    """A `KNeighborsClassifier` that chooses its k, scoring every candidate from one search.

    Parameters
    ----------
    n_neighbors : iterable of int, default 1 to 30
        At most 100,000 candidates. Those too large for the smallest training fold are left out.
    cv : "loo", int, splitter or iterable of splits, default "loo"
        Leave-one-out needs one search in all, and any other way one for each fold.
    weights
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    n_neighbors_ : int
        The most accurate candidate, and of equals the smallest.
    best_score_ : float
    cv_results_ : dict of arrays
        ``param_n_neighbors``, ``mean_test_score``, ``std_test_score``, ``rank_test_score`` and,
        but for leave-one-out, ``split0_test_score`` and so on.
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

    Stone, M. (1974). Cross-validatory choice and assessment of statistical predictions. Journal of
    the Royal Statistical Society, Series B 36(2).

    Examples
    --------
    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3
    >>> model = KNeighborsClassifierCV([1, 3, 5]).fit(X, y)
    >>> model.n_neighbors_, model.cv_results_["mean_test_score"].tolist()
    (1, [1.0, 1.0, 0.0])
    """

    def __init__(
        self,
        n_neighbors: Iterable[int] = _ONE_TO_THIRTY,
        *,
        cv: Any = "loo",
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.cv = cv
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score the candidates and keep the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs)
        groups : array-like of shape (n,), optional
            Passed to the splitter. Leave-one-out refuses it.

        Returns
        -------
        self
        """
        given = self.n_neighbors if np.iterable(self.n_neighbors) else [self.n_neighbors]
        ks = check_candidates(given, "n_neighbors")
        if not ks:
            raise ValueError("n_neighbors has no candidates.")
        data = self._fit_index(X, ks[-1], least_rows=2)
        self._fit_labels(y)

        results = {}
        if isinstance(self.cv, str | LeaveOneOut):
            if isinstance(self.cv, str):
                check_choice(self.cv, "cv", ("loo",))
            if groups is not None:
                raise ValueError(
                    "Leave-one-out takes no groups: pass a splitter such as GroupKFold."
                )
            ks = _up_to(ks, self.n_samples_fit_ - 1)
            means = self._accuracies(self._nearest(None, ks[-1]), slice(None), ks)
            spreads = np.sqrt(means * (1 - means))
        else:
            ks, scores = self._score_folds(
                data.values if isinstance(data, Dataset) else X, groups, ks
            )
            means, spreads = scores.mean(axis=0), scores.std(axis=0)
            results = {f"split{fold}_test_score": row for fold, row in enumerate(scores)}
        self.cv_results_ = {
            "param_n_neighbors": np.array(ks),
            **results,
            "mean_test_score": means,
            "std_test_score": spreads,
            "rank_test_score": 1 + np.searchsorted(np.sort(-means), -means),
        }
        self.n_neighbors_, self.best_score_ = ks[np.argmax(means)], float(means.max())
        return self

    def _default_k(self) -> int:
        return self.n_neighbors_

    def _score_folds(self, X: Any, groups: Any, ks: list[int]) -> tuple[list[int], Doubles]:
        labels = np.column_stack([codes for _, codes in self._outputs])
        labels = labels if self.outputs_2d_ else labels[:, 0]
        if not isinstance(X, Bits):
            X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
        rows = np.arange(len(labels))
        splits = check_cv(self.cv, labels, classifier=True).split(X, labels, groups)
        try:
            folds = [(rows[train], rows[test]) for train, test in splits]
        except (IndexError, TypeError) as error:
            raise ValueError(f"cv must give pairs of training and test rows: {error}") from None
        if not folds or not all(len(test) for _, test in folds):
            raise ValueError("cv gave no splits, or one without rows to test.")
        ks = _up_to(ks, min(len(train) for train, _ in folds))
        shared = ("algorithm", "metric", "p", "metric_params", "n_jobs")
        search = NearestNeighbors(
            n_neighbors=ks[-1], **{name: getattr(self, name) for name in shared}
        )
        scores = []
        for train, test in folds:
            known, new = X[train], X[test]
            if self.metric == "precomputed":
                known, new = known[:, train], new[:, train]
            distances, found = search.fit(known).kneighbors(new)
            scores.append(self._accuracies(Neighbors(distances, train[found]), test, ks))
        return ks, np.array(scores)

    def _accuracies(self, found: Neighbors, rows: Ids | slice, ks: list[int]) -> Doubles:
        accuracies = []
        for k in ks:
            nearest = Neighbors(found.distances[:, :k].copy(), found.indices[:, :k].copy())
            ballots = weigh(nearest, self.weights)
            right = [
                vote(*ballots, codes, len(classes), None, self._team()) == codes[rows]
                for classes, codes in self._outputs
            ]
            accuracies.append(np.all(right, axis=0).mean())
        return np.array(accuracies)


def _up_to(ks: list[int], most: int) -> list[int]:
    if ks[0] > most:
        raise ValueError(
            f"n_neighbors starts at {ks[0]}, but a training fold has only {most} rows."
        )
    return [k for k in ks if k <= most]
