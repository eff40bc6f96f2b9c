"""Filling gaps from the nearest rows (Troyanskaya and others 2001)."""

from __future__ import annotations

from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nnkit._core.learners.donors import nearest_donors
from nnkit._core.learners.fills import donor_means, present_sums
from nnkit._core.runtime.arrays import marked, take
from nnkit._engines.brute import BruteEngine
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import Neighbors
from nnkit._estimators.protocol import Estimator, all_or_nothing
from nnkit._estimators.weights import Weights, check_weighting, weigh
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._names import public
from nnkit._pickling import Parts
from nnkit._validation import Cells, check_choice, check_count, check_flag, is_gap

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Floats, Ids

# Donors, and values of the rows that ask for them, that are held at once.
_BATCH_ENTRIES = 1 << 20


@public
class KNNImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fill each gap with the mean of its column among the nearest rows that have a value there.

    Those rows are the gap's donors, and of equally near ones the first are taken. A gap with no
    donor that shares a column with its row gets the column's mean. Memory is linear in the rows.

    Parameters
    ----------
    missing_values : float or None, default nan
        What marks a gap. NaN, None and ``pandas.NA`` each stand for all three.
    n_neighbors : int, default 5
        The donors for each gap, or as many as there are.
    weights : {"uniform", "distance"} or callable, default "uniform"
        As for `KNeighborsRegressor`. A callable is given infinity for a donor that is lacking.
    metric : {"nan_euclidean", "gower"} or callable, default "nan_euclidean"
        ``"gower"`` divides each column by its range, so their units do not matter. A callable is
        given two rows and ``missing_values``, and returns NaN if they cannot be compared.
    copy : bool, default True
        If False, `transform` fills a writable array of floats in place.
    add_indicator : bool, default False
        Append a column of 1 at the gaps and 0 elsewhere, for each that had gaps in training.
    keep_empty_features : bool, default False
        Return zeros for a column that had no value in training, instead of dropping it.
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no result.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None
        With ``add_indicator``, its ``features_`` are the columns that are marked.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names that are all strings.

    References
    ----------
    Troyanskaya, Cantor, Sherlock, Brown, Hastie, Tibshirani, Botstein and Altman (2001). Missing
    value estimation methods for DNA microarrays. Bioinformatics.

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit_transform([[0, 2], [1, None], [2, 4], [9, 50]]).tolist()
    [[0.0, 2.0], [1.0, 3.0], [2.0, 4.0], [9.0, 50.0]]
    """

    _PARTS: ClassVar[Parts] = {"_engine": restore_engine}
    metric: Any

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    def _takes_cells(self) -> Cells:
        return "gaps"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = is_gap(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep a copy of the rows that will be the donors.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : None
            Ignored.

        Returns
        -------
        self
        """
        check_count(self.n_neighbors, "n_neighbors")
        check_weighting(self.weights)
        for flag in ("copy", "add_indicator", "keep_empty_features"):
            check_flag(getattr(self, flag), flag)
        if not (is_gap(self.missing_values) or isinstance(self.missing_values, Real)):
            raise ValueError(f"missing_values must be a number, not {self.missing_values!r}.")
        name = "nan_euclidean" if callable(self.metric) else self.metric
        check_choice(name, "metric", ("nan_euclidean", "gower"))

        given, columns, is_copy = self._check_training(X)
        values, team = self._with_nan(given), self._team()
        metric = Metric(name, 2, columns.width, None, (values, team))
        self._engine = BruteEngine(Dataset(team, metric, values, columns, is_copy))
        self._n_present, totals = present_sums(values, team)
        self._means = totals / np.maximum(self._n_present, 1)
        self._marked = np.flatnonzero(self._n_present < len(values)) if self.add_indicator else None
        return self

    @property
    def indicator_(self) -> Any:
        """Scikit-learn's marker of the gaps. It is made on request, so that no pickle holds it."""
        self._check_fitted()
        if self._marked is None:
            return None
        from sklearn.impute import MissingIndicator

        marker = np.nan if is_gap(self.missing_values) else self.missing_values
        row = np.full((1, self.n_features_in_), float(marker == 0))
        row[:, self._marked] = marker
        return MissingIndicator(missing_values=marker, error_on_new=False).fit(row)

    def _with_nan(self, values: Floats) -> Floats:
        """Return validated rows with NaN at their gaps."""
        if is_gap(self.missing_values):
            return values
        for row, column in np.argwhere(np.isnan(values))[:1]:
            raise ValueError(
                f"X contains NaN at row {row}, column {column}, but missing_values is "
                f"{self.missing_values!r}."
            )
        return np.where(values == float(self.missing_values), np.nan, values)

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows with their gaps filled. No row's values depend on the others in ``X``.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m, n_features_out)
            float32 if ``X`` is stored as float32, else float64.
        """
        values = self._with_nan(self._check_new(X)[0])
        gaps, is_empty = np.isnan(values), self._n_present == 0
        out, wanted = self._output(X, values), gaps & ~is_empty if is_empty.any() else gaps
        rows, columns = np.divmod(marked(wanted.ravel(), self._team()), values.shape[1])
        # Nothing is written until all is known, since `out` may be the user's array.
        fills = self._means[columns]
        asking = np.flatnonzero(np.logical_not(gaps.all(axis=1))[rows])
        fills[asking] = self._fills(values, rows[asking], columns[asking])
        out[rows, columns] = fills
        if self.keep_empty_features:
            out[:, is_empty] = 0
        elif is_empty.any():
            out = out[:, ~is_empty]
        if self._marked is not None:
            out = np.hstack([out, gaps[:, self._marked]])
        return out

    def _output(self, X: Any, values: Floats) -> Floats:
        """Return the array to fill, which holds the rows' values."""
        if not isinstance(X, np.ndarray):
            return values.copy()
        if X.dtype.kind != "f":
            return values.astype(np.float64)
        in_place = not self.copy and type(X) is np.ndarray and X.flags.writeable
        return X if in_place and X.dtype == values.dtype else values.copy()

    def _fills(self, values: Floats, rows: Ids, columns: Ids) -> Doubles:
        """Return a value for each of these gaps, whose rows ascend."""
        k = min(check_count(self.n_neighbors, "n_neighbors"), self._engine.n_rows)
        fills: Doubles = self._means[columns]
        offsets = np.flatnonzero(np.diff(rows, prepend=-1, append=-1))  # of each row's gaps
        loads = k * offsets + values.shape[1] * np.arange(len(offsets))
        ends = np.flatnonzero(np.diff(loads // _BATCH_ENTRIES, prepend=-1)[:-1])
        for first, last in pairwise([*ends, len(offsets) - 1]):
            own, batch = offsets[first : last + 1], slice(offsets[first], offsets[last])
            queries = take(values, rows[own[:-1]], self._team())
            found = self._donors(queries, own - own[0], columns[batch], k)
            is_served = found.indices[:, 0] >= 0
            served = slice(None) if is_served.all() else is_served
            found = Neighbors(found.distances[served], found.indices[served])
            given = weigh(found, self.weights)[2]
            weights = None if given is None else given.reshape(-1, k)
            fills[batch][served] = donor_means(
                self._engine.points(), found.indices, columns[batch][served], weights, self._team()
            )
        return fills

    def _donors(self, queries: Floats, offsets: Ids, columns: Ids, k: int) -> Neighbors:
        """Return each gap's donors. Row i has the gaps from `offsets[i]` to the next."""
        engine, shape = self._engine, (len(columns), k)
        found = Neighbors(np.empty(shape), np.empty(shape, np.int64))
        if not callable(self.metric):
            gaps = offsets, columns, np.minimum(self._n_present[columns], k)
            allowed = engine.contenders(None, k)
            nearest_donors(engine.table, allowed, queries, *gaps, *found, self._team())
            return found

        found.distances[:], found.indices[:] = np.inf, -1
        marker, points = self.missing_values, engine.points()
        shown, asking = (
            np.where(np.isnan(x), np.nan if is_gap(marker) else marker, x)
            for x in (points, queries)
        )
        for i, query in enumerate(asking):
            lengths = np.array([self.metric(query, x, missing_values=marker) for x in shown], float)
            order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths < np.inf)]
            for gap in range(offsets[i], offsets[i + 1]):
                donors = order[~np.isnan(points[order, columns[gap]])][:k]
                found.distances[gap, : len(donors)] = lengths[donors]
                found.indices[gap, : len(donors)] = donors
        return found

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, optional
            By default ``feature_names_in_``, or else ``x0``, ``x1`` and so on.

        Returns
        -------
        ndarray of str objects
        """
        self._check_fitted()
        names = super().get_feature_names_out(input_features)
        marked = () if self._marked is None else names[self._marked]
        kept = names[(self._n_present > 0) | self.keep_empty_features]
        return np.array([*kept, *(f"missingindicator_{name}" for name in marked)], object)
