"""The isolation forest (Liu, Ting and Zhou 2008)."""

from __future__ import annotations

import math
import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OutlierMixin

from nnkit._core.learners.forest_grow import grow
from nnkit._core.learners.forest_score import savings, score
from nnkit._core.system.limits import require_memory
from nnkit._estimators.contamination import check_contamination, offset, verdicts
from nnkit._estimators.protocol import Estimator, all_or_nothing, check_weights
from nnkit._names import public
from nnkit._validation import (
    Cells,
    check_choice,
    check_count,
    check_flag,
    check_real,
    check_seed,
    is_sparse,
    magnitude_of,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask, Seed

_USUAL_SAMPLES, _USUAL_LIMIT = 256, 0.5
# Trees grow in batches of about this many sampled rows and columns, to bound the working memory.
_BATCH_SAMPLES = 1 << 20
# Rows are explained in batches of about this many rows and columns, or else of the least size.
_BATCH_SHARES, _LEAST_BATCH = 1 << 20, 512
# A fractional max_samples applies to the total weight, capped at the larger of this and len(X).
_MOST_WEIGHTED_ROWS = 1 << 16
# These limits keep a node's child index, and its offset into a block of rows, within 32 bits.
_MOST_SAMPLES, _MOST_COLUMNS = 2**30, 2**23


@public
class IsolationForest(OutlierMixin, Estimator):
    """Score rows by how few random cuts isolate them: ``2 ** (-E[h] / c(max_samples))``.

    Rows may be sparse, and may have gaps. A cut sends all the gaps in its column to one side,
    chosen at random. If it met none while growing, it sends them with most of the rows.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of trees.
    max_samples : "auto", int or float, default "auto"
        The rows for each tree, as a count or a share. ``"auto"`` is 256, or all if fewer.
    contamination : "auto" or float, default "auto"
        The share of the training rows to call outliers. ``"auto"`` calls those above 0.5.
    max_features : int or float, default 1.0
        The columns for each tree, as a count or a share.
    bootstrap : bool, default False
        Draw rows with replacement.
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no result.
    random_state : None, int, Generator or RandomState
    verbose : bool, default False
        Show a progress bar while scoring.
    warm_start : bool, default False
        Keep the trees of the last fit, and grow only as many more as make ``n_estimators``.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n,)
        The training rows' scores, from 0 to 1: higher is stranger.
    offset_ : float
        A negated score below this is an outlier.
    max_samples_ : int
    estimators_samples_, estimators_features_ : list of ndarray
        The rows and the columns that each tree was given.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Liu, F. T., Ting, K. M. and Zhou, Z.-H. (2008). Isolation forest. Proceedings of the IEEE
    International Conference on Data Mining.

    Examples
    --------
    >>> forest = IsolationForest(random_state=0).fit([[0], [1], [2], [3], [50]])
    >>> int(forest.outlier_scores_.argmax()), forest.predict([[2], [60]]).tolist()
    (4, [1, -1])
    """

    _gaps_right: Mask | None = None  # of each node; a forest from 0.1.0 has none

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: str | float = "auto",
        contamination: str | float = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.contamination = contamination
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def _takes_sparse(self) -> bool:
        return True

    def _takes_cells(self) -> Cells:
        return "gaps"

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees and score ``X``. A row of weight w counts as w copies of it.

        Weights that average below 1, among those that are not 0, are first scaled up to that.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        self
        """
        contamination = check_contamination(self.contamination)
        n_trees = check_count(self.n_estimators, "n_estimators")
        n_kept = self._count_kept(X, n_trees)
        values = self._check_training(X).values
        n, d = values.shape
        check_count(d, "The number of columns", _MOST_COLUMNS)
        counts = _as_counts(check_weights(sample_weight, n))
        total = n if counts is None else round(counts.sum())
        self.max_samples_ = size = self._check_max_samples(total, max(n, _MOST_WEIGHTED_ROWS))
        n_columns = _count_or_share(self.max_features, "max_features", d)
        check_count(n_columns, "max_features", d)
        n_bytes = n_trees * (200 + 16 * (size + n_columns))
        require_memory(n_bytes, f"{n_trees:,} trees", "Lower n_estimators or max_samples.")

        rng, replace = np.random.default_rng(check_seed(self.random_state)), self.bootstrap
        check_flag(replace, "bootstrap")
        if n_kept:  # the same seed must not draw the same rows again
            rng = np.random.default_rng([check_seed(rng), n_kept])
        if n_new := n_trees - n_kept:
            if size == total and not replace:
                samples = [np.arange(size)] * n_new
            else:
                samples = [rng.choice(total, size, replace, shuffle=False) for _ in range(n_new)]
            samples = samples if counts is None else _rows_at(samples, counts, rng)
            columns = [np.arange(d)] * n_new
            if n_columns < d:
                columns = [rng.choice(d, n_columns, False) for _ in range(n_new)]
            self._grow(values, samples, columns, rng, n_kept > 0)
        self.outlier_scores_ = self._score(values)
        self.offset_ = offset(self.outlier_scores_, contamination, _USUAL_LIMIT, counts)
        return self

    def _count_kept(self, X: ArrayLike, n_trees: int) -> int:
        """Return the number of trees that a warm start keeps."""
        if not check_flag(self.warm_start, "warm_start") or self._gaps_right is None:
            return 0
        self._check_new(X)
        if (n_kept := len(self.estimators_samples_)) > n_trees:
            raise ValueError(f"n_estimators is {n_trees}, but warm_start keeps {n_kept} trees.")
        if n_kept == n_trees:
            warnings.warn("warm_start grows no tree unless n_estimators is raised.", stacklevel=4)
        return n_kept

    def _check_max_samples(self, n: int, most_whole: int) -> int:
        if isinstance(self.max_samples, str):
            check_choice(self.max_samples, "max_samples", ("auto",))
            return min(_USUAL_SAMPLES, n)
        size = _count_or_share(self.max_samples, "max_samples", min(n, most_whole))
        if size > n:
            warnings.warn(f"max_samples is {size}, but there are only {n} rows.", stacklevel=4)
        return check_count(min(size, n), "max_samples", _MOST_SAMPLES)

    def _grow(
        self,
        values: Floats,
        samples: list[Ids],
        columns: list[Ids],
        rng: np.random.Generator,
        keep: bool,
    ) -> None:
        size, team = self.max_samples_, self._team()
        # c(n), the mean path length among n rows, is 2 H(n - 1) - 2 (n - 1) / n = 2 (H(n) - 1).
        averages = np.append([0, 0], np.cumsum(2 / np.arange(2, size + 1)))
        depth, batch = (size - 1).bit_length(), max(_BATCH_SAMPLES // (size + len(columns[0])), 4)
        parts = []
        for first in range(0, len(samples), batch):
            given = (np.array(lists[first : first + batch]) for lists in (samples, columns))
            parts.append(
                grow(values, next(given), next(given), averages, depth, check_seed(rng), team)
            )
        joined = map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
        nodes, lengths, sizes, gaps_right = joined
        # Dividing first makes an uncut tree count exactly 1, so that constant data scores 0.5.
        lengths = lengths / averages[size] if size > 1 else np.ones_like(lengths)
        if keep:
            pairs: Any = zip(
                (*self._trees[:3], self._gaps_right),
                (nodes, lengths, sizes, gaps_right),
                strict=True,
            )
            nodes, lengths, sizes, gaps_right = map(np.concatenate, pairs)
            depth = max(depth, self._trees[3])
            samples = self.estimators_samples_ + samples
            columns = self.estimators_features_ + columns
        self._trees: tuple[Any, Doubles, Ids, int] = (nodes, lengths, sizes, depth)
        self._gaps_right = gaps_right
        self.estimators_samples_: list[Ids] = samples
        self.estimators_features_: list[Ids] = columns

    def _sides(self, values: Floats) -> Mask | None:
        """Return the way that each node sends a gap, if these rows have any."""
        return self._gaps_right if math.isnan(magnitude_of(values, self._team())) else None

    def _score(self, values: Floats) -> Doubles:
        return score(values, *self._trees, self._sides(values), self._team(), self._verbose())

    def explain(self, X: ArrayLike) -> Any:
        """Return each column's share of each row's score: why the row is strange.

        A row scores high because its paths are short. Each cut on a path changes the length that is
        expected of it, and that change is credited to the cut's column. The shares are those of the
        columns that, over all the trees, shorten the row's paths.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m, d)
            A ``csr_array`` if ``X`` is sparse. No share is negative, and a row's add up to 1. They
            are all 0 for a row that is ordinary in every column.

        Examples
        --------
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(500, 4))
        >>> X[7, 2] = 9
        >>> int(IsolationForest(random_state=0).fit(X).explain(X)[7].argmax())
        2
        """
        values = self._check_new(X)[0]
        if self._gaps_right is None:
            raise ValueError("This forest was fitted by nnkit 0.1.0. Fit it again to explain rows.")
        (m, d), sides = values.shape, self._sides(values)
        size = max(_BATCH_SHARES // min(d, len(self._gaps_right)), _LEAST_BATCH)
        out, parts = None if is_sparse(values) else np.zeros((m, d)), []
        for first in range(0, m or 1, size):
            columns, saved = savings(
                values[first : first + size], *self._trees, sides, self._team()
            )
            totals = np.maximum(saved, 0, out=saved).cumsum(axis=0)[-1]  # in order, for any batch
            shares = np.divide(saved, np.where(totals > 0, totals, 1), out=saved).T
            if out is None:
                part = sparse.csr_array(shares)
                parts.append(
                    sparse.csr_array(
                        (part.data, columns[part.indices], part.indptr), (len(shares), d)
                    )
                )
            else:
                out[first : first + size, columns] = shares
        return sparse.vstack(parts, "csr") if out is None else out

    def score_samples(self, X: ArrayLike) -> Doubles:
        """Return the negated score of each row: lower is stranger.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m,)
        """
        return -self._score(self._check_new(X)[0])

    def decision_function(self, X: ArrayLike) -> Doubles:
        """Return `score_samples` less ``offset_``: negative for outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Ids:
        """Return -1 for each outlier and 1 for each other row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of int64, shape (m,)
        """
        return verdicts(self.decision_function(X))

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Ids:
        """Fit, and return `predict` for the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            As for `fit`.

        Returns
        -------
        ndarray of int64, shape (n,)
        """
        self.fit(X, sample_weight=sample_weight)
        return verdicts(-self.outlier_scores_ - self.offset_)


def _as_counts(weights: Doubles | None) -> Doubles | None:
    """Scale weights so that the non-zero ones average at least 1 and total at most 2 ** 52."""
    if weights is None:
        return None
    total = float(weights.sum())
    wanted = min(max(total, int(np.count_nonzero(weights))), 2.0**52)
    return weights if wanted == total else weights / total * wanted


def _rows_at(samples: list[Ids], counts: Doubles, rng: np.random.Generator) -> list[Ids]:
    """Map sampled positions to rows, where row i takes up `counts[i]` positions, whole or not."""
    ends, places = np.cumsum(counts), np.array(samples, np.float64)
    if (counts % 1).any():
        places = (places + rng.random((len(samples), 1))) * (ends[-1] / round(ends[-1]))
    return list(np.searchsorted(ends, np.minimum(places, np.nextafter(ends[-1], 0)), "right"))


def _count_or_share(value: Any, name: str, whole: int) -> int:
    if isinstance(value, Integral):
        return check_count(value, name)
    if not 0 < check_real(value, name, 0) <= 1:
        raise ValueError(f"{name} must be a count, or a share above 0 and at most 1, not {value}.")
    return max(int(value * whole), 1)
